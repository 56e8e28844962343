//! The sink without transactions. It connects at its first write, so that a channel which is only read
//! needs no producer.
//!
//! A failure sends everything since the last checkpoint again. One event for a missing topic would so
//! repeat its neighbours at every retry. Therefore, once a topic has failed, the sink commits after every
//! batch, and sends no part of a batch that needs that topic until the topic is there.

use std::sync::Arc;

use tailrace_core::sink::{Checkpoint, Intent, Journal, Outcome, Prepared, Replay, Sink, Urgency};
use tailrace_core::{Batch, Result};

use super::encode::Encoding;
use super::producer::Producer;
use super::{Config, send, transactional};

pub struct Plain {
    config: Arc<Config>,
    encoding: Encoding,
    producer: Option<Producer>,
    has_written: bool,
    /// The topic at which an earlier instance failed, until it is known to exist.
    doubtful_topic: Option<String>,
}

impl Plain {
    pub fn new(config: Arc<Config>) -> Self {
        let doubtful_topic = config.learned.failed_topic.lock().clone();
        Self { encoding: config.encoding.clone(), config, producer: None, has_written: false, doubtful_topic }
    }
}

impl Sink for Plain {
    fn write(&mut self, batch: &Batch, journal: &mut dyn Journal) -> Result<()> {
        let Config { cluster, learned, marker_topic, .. } = &*self.config;
        let producer = match &mut self.producer {
            Some(producer) => producer,
            unopened => {
                // The configured topic may be one that no event goes to, and asking could create it.
                let first =
                    batch.iter().find_map(|event| Some(self.encoding.record(event).ok()?.topic.to_owned()));
                unopened.insert(Producer::open(
                    cluster,
                    cluster.config()?,
                    learned,
                    first.as_ref().unwrap_or(marker_topic),
                )?)
            }
        };
        self.encoding.note_input(batch, producer)?;
        if let Some(topic) = &self.doubtful_topic
            && batch.iter().any(|event| self.encoding.record(event).is_ok_and(|record| record.topic == topic))
        {
            if producer.width(topic)? == 0 {
                let why = "it does not exist, or this client may not see it";
                return Err(cluster.error(format!("write to topic {topic}"), why));
            }
            self.doubtful_topic = None;
            *learned.failed_topic.lock() = None;
        }
        self.has_written = true;
        send(producer, &mut self.encoding, batch, journal).map(drop)
    }

    fn poll(&mut self, idle: bool, _journal: &mut dyn Journal) -> Result<Urgency> {
        let is_urgent = self.has_written && (idle || self.doubtful_topic.is_some());
        Ok(if is_urgent { Urgency::Now } else { Urgency::Normal })
    }

    fn prepare(&mut self, _: &Checkpoint, _last: bool, _journal: &mut dyn Journal) -> Result<Prepared> {
        self.has_written = false;
        self.producer.iter().try_for_each(Producer::flush).map(|()| Prepared::default())
    }

    fn resolve(&mut self, intent: &Intent, _events: &mut dyn Replay) -> Result<Outcome> {
        transactional::resolve(&self.config, intent)
    }
}
