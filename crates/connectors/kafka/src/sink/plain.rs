//! The sink without transactions. It connects at its first write, so that a channel which is only read
//! needs no producer.
//!
//! A failure sends everything since the last checkpoint again, so one event for a topic that keeps failing
//! would repeat its neighbours at every retry. Therefore, once a topic has failed, the sink commits after
//! every batch, and sends a batch's other events only when that topic has taken its own.

use std::sync::Arc;

use tailrace_core::sink::{Checkpoint, Intent, Outcome, Prepared, Recorder, Replay, Sink, Urgency};
use tailrace_core::{Batch, Event, Result};

use super::encode::Encoding;
use super::producer::Producer;
use super::{Config, send, transactional};

pub struct Plain {
    config: Arc<Config>,
    encoding: Encoding,
    producer: Option<Producer>,
    has_written: bool,
    /// Whether a topic was in doubt at the last write.
    is_retrying: bool,
}

impl Plain {
    pub fn new(config: Arc<Config>) -> Self {
        let encoding = config.encoding.clone();
        Self { encoding, config, producer: None, has_written: false, is_retrying: false }
    }
}

impl Sink for Plain {
    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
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
        let failed_topic = learned.failed_topic.lock().clone();
        (self.has_written, self.is_retrying) = (true, failed_topic.is_some());
        let Some(topic) = failed_topic else {
            return send(producer, &mut self.encoding, batch, recorder).map(drop);
        };

        let mut is_doubtful =
            |event: Event<'_>| self.encoding.record(event).is_ok_and(|record| record.topic == topic);
        let doubtful = batch.filter(&mut is_doubtful);
        let others = batch.filter(|event| !is_doubtful(event));
        if !doubtful.is_empty() {
            // The client itself would wait half a minute for the topic to appear.
            if producer.width(&topic)? == 0 {
                let why = "it does not exist, or this client may not see it";
                return Err(cluster.error(format!("write to topic {topic}"), why));
            }
            send(producer, &mut self.encoding, &doubtful, recorder)?;
            producer.flush()?;
            *learned.failed_topic.lock() = None;
        }
        send(producer, &mut self.encoding, &others, recorder).map(drop)
    }

    fn poll(&mut self, idle: bool, _recorder: &mut dyn Recorder) -> Result<Urgency> {
        let is_urgent = self.has_written && (idle || self.is_retrying);
        Ok(if is_urgent { Urgency::Now } else { Urgency::Normal })
    }

    fn prepare(&mut self, _: &Checkpoint, _last: bool, _recorder: &mut dyn Recorder) -> Result<Prepared> {
        self.has_written = false;
        self.producer.iter().try_for_each(Producer::flush).map(|()| Prepared::default())
    }

    fn resolve(&mut self, intent: &Intent, _events: &mut dyn Replay) -> Result<Outcome> {
        transactional::resolve(&self.config, intent)
    }
}
