//! The sink without transactions. It connects at its first write, so that a channel which is only read
//! needs no producer.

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
}

impl Plain {
    pub fn new(config: Arc<Config>) -> Self {
        Self { encoding: config.encoding.clone(), config, producer: None, has_written: false }
    }
}

impl Sink for Plain {
    fn write(&mut self, batch: &Batch, journal: &mut dyn Journal) -> Result<()> {
        let producer = match &mut self.producer {
            Some(producer) => producer,
            unopened => {
                // The configured topic may be one that no event goes to, and asking could create it.
                let first =
                    batch.iter().find_map(|event| Some(self.encoding.record(event).ok()?.topic.to_owned()));
                let Config { cluster, learned, marker_topic, .. } = &*self.config;
                unopened.insert(Producer::open(
                    cluster,
                    cluster.config()?,
                    learned,
                    first.as_ref().unwrap_or(marker_topic),
                )?)
            }
        };
        self.has_written = true;
        send(producer, &mut self.encoding, batch, journal).map(drop)
    }

    fn poll(&mut self, idle: bool, _journal: &mut dyn Journal) -> Result<Urgency> {
        Ok(if idle && self.has_written { Urgency::Now } else { Urgency::Normal })
    }

    fn prepare(&mut self, _: &Checkpoint, _last: bool, _journal: &mut dyn Journal) -> Result<Prepared> {
        self.has_written = false;
        self.producer.iter().try_for_each(Producer::flush).map(|()| Prepared::default())
    }

    fn resolve(&mut self, intent: &Intent, _events: &mut dyn Replay) -> Result<Outcome> {
        transactional::resolve(&self.config, intent)
    }
}
