//! The sink without transactions. It connects at its first write, so that a channel which is only read
//! needs no producer.
//!
//! After a failure the channel gives it everything since the last checkpoint again. It [passes over](super::sent)
//! what Kafka already has. Once a topic has failed, it also commits after every batch, and sends a batch's other
//! events only when that topic has taken its own, so that a restart during the outage repeats little.
//!
//! It stages nothing. It is [`Transactional`] only to resolve an intent from before `exactlyOnce` was turned off.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tailrace_core::sink::{
    Checkpoint, InDoubt, Outcome, Preparation, Recorder, SinkContext, Transactional, Urgency,
};
use tailrace_core::{Batch, Event, Result};

use super::encode::Encoding;
use super::producer::Producer;
use super::receipts::Committer;
use super::sent::Sent;
use super::topics::Topics;
use super::transactional::{self, Swaps};
use super::{Config, send};

pub struct Plain {
    config: Arc<Config>,
    encoding: Encoding,
    topics: Topics,
    committer: Committer,
    producer: Option<Producer>,
    sent: Sent,
    has_written: bool,
    /// Whether a topic was in doubt at the last write.
    is_retrying: bool,
}

impl Plain {
    pub fn new(config: Arc<Config>, context: &SinkContext) -> Self {
        Self {
            encoding: config.encoding.clone(),
            topics: Topics::new(&config.cluster, &config.learned),
            committer: Committer::of(context),
            config,
            producer: None,
            sent: Sent::default(),
            has_written: false,
            is_retrying: false,
        }
    }
}

fn open(Config { cluster, learned, needs_idempotence, .. }: &Config, topic: &str) -> Result<Producer> {
    let mut settings = cluster.config()?;
    // Flume's producers never asked for idempotence, so a cluster that served them may not allow it.
    if learned.refuses_idempotence.load(Ordering::Relaxed) && !needs_idempotence {
        tracing::warn!(
            "Kafka refuses an idempotent producer, so this one is not; its retries can repeat records"
        );
        const IN_FLIGHT: &str = "max.in.flight.requests.per.connection";
        let in_flight = settings.get(IN_FLIGHT).unwrap_or("5").to_owned();
        settings.set("enable.idempotence", "false").set(IN_FLIGHT, in_flight);
    }
    Producer::open(cluster, settings, learned, topic)
}

impl Drop for Plain {
    fn drop(&mut self) {
        if let Some(producer) = self.producer.take() {
            *self.config.delivered.lock() = std::mem::take(&mut self.sent).settle(producer);
        }
    }
}

impl Transactional for Plain {
    type Staged = Swaps;

    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        let Config { cluster, learned, marker_topic, .. } = &*self.config;
        let producer = match &mut self.producer {
            Some(producer) => producer,
            unopened => {
                // The configured topic may be one that no event goes to, and asking could create it.
                let first =
                    batch.iter().find_map(|event| Some(self.encoding.record(event).ok()?.topic.to_owned()));
                let topic = first.as_ref().unwrap_or(marker_topic);
                let producer = open(&self.config, topic)?;
                self.sent = Sent::after(std::mem::take(&mut self.config.delivered.lock()));
                unopened.insert(producer)
            }
        };
        self.sent.forget_if_stale();
        self.encoding.note_input(batch, |topic, id| producer.has_topic(topic, id))?;
        let failed_topic = learned.failed_topic.lock().clone();
        self.has_written = true;
        self.is_retrying = failed_topic.is_some();
        let Some(topic) = failed_topic else {
            return send(
                producer,
                &mut self.encoding,
                &mut self.topics,
                Some(&mut self.sent),
                batch,
                recorder,
            )
            .map(drop);
        };

        let mut is_doubtful =
            |event: Event<'_>| self.encoding.record(event).is_ok_and(|record| record.topic == topic);
        let doubtful = batch.filter(&mut is_doubtful);
        let others = batch.filter(|event| !is_doubtful(event));
        if !doubtful.is_empty() {
            let is_configured = doubtful
                .iter()
                .any(|event| self.encoding.record(event).is_ok_and(|record| !record.is_routed));
            // The client itself would wait half a minute for the topic to appear.
            if is_configured && producer.width(&topic)? == 0 {
                let why = "it does not exist, or this client may not see it";
                return Err(cluster.error(format!("write to topic {topic}"), why));
            }
            send(producer, &mut self.encoding, &mut self.topics, Some(&mut self.sent), &doubtful, recorder)?;
            producer.flush()?;
            *learned.failed_topic.lock() = None;
        }
        send(producer, &mut self.encoding, &mut self.topics, Some(&mut self.sent), &others, recorder)
            .map(drop)
    }

    fn poll(&mut self, idle: bool, _recorder: &mut dyn Recorder) -> Result<Urgency> {
        let is_urgent = self.has_written && (idle || self.is_retrying || self.sent.is_full());
        Ok(if is_urgent { Urgency::Now } else { Urgency::Normal })
    }

    fn prepare(&mut self, _: &mut Preparation<'_>) -> Result<Option<Swaps>> {
        self.has_written = false;
        if let Some(producer) = &self.producer {
            producer.flush()?;
        }
        self.sent.end_checkpoint();
        Ok(None)
    }

    fn commit(&mut self, _: &Checkpoint, _: Swaps) -> Result<()> {
        Ok(())
    }

    fn resolve(&mut self, doubt: InDoubt<'_>, swaps: Swaps) -> Result<Outcome> {
        transactional::resolve(&self.config, self.committer, doubt, swaps)
    }
}
