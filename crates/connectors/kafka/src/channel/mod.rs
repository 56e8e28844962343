//! The channel: a topic, with a local file channel as its journal.
//!
//! Puts go to the journal, together with their sources' positions. The channel's *writer*, an ordinary
//! Kafka sink that the runtime drives, consumes the journal and carries them to the topic. That way the
//! writer's transactions, retries and dead letters are the sink's, and a put counts as accepted once the
//! writer has released it.
//!
//! Every other sink takes from the topic through a group member of its own. Its intents go to the
//! journal with the offsets that they cover, so a restart is exact whatever the group was last told.

mod claims;
mod consumer;
mod group;
mod itinerary;
mod keys;
mod note;
mod progress;
mod replay;
mod taker;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use group::{Group, Subscriber};
pub use keys::COMPONENT;
use parking_lot::Mutex;
use tailrace_core::channel::{
    Accounts, BROKER_SOURCE, Channel, Consumer, Deposit, Limits, Producer, Rewrite, SinkRecord, SourceRecord,
    Status,
};
use tailrace_core::{Count, Counts, Result};

struct KafkaChannel {
    group: Arc<Group>,
    /// The name of the sink that carries events from the journal to the topic.
    writer: String,
    /// The losses in the group's tally that the journal has.
    saved: Mutex<Counts>,
}

impl KafkaChannel {
    /// Stores new losses in the journal, so that a restart does not make the agent look well.
    fn save_losses(&self) -> Result<()> {
        let mut saved = self.saved.lock();
        let mut deposit = Deposit::default();
        deposit.update.counts = self.group.tally.since(&mut saved.clone()).extract(Count::is_bad_news);
        if !deposit.update.counts.is_empty()
            && self.group.journal.producer(BROKER_SOURCE).overfill(&deposit, Duration::ZERO)?.is_some()
        {
            saved.add_all(&deposit.update.counts);
        }
        Ok(())
    }
}

impl Channel for KafkaChannel {
    fn id(&self) -> u128 {
        self.group.journal.id()
    }

    fn producer(&self, source: &str) -> Box<dyn Producer> {
        self.group.journal.producer(source)
    }

    fn consumer(&self, sink: &str) -> Box<dyn Consumer> {
        if sink == self.writer {
            return self.group.journal.consumer(sink);
        }
        Box::new(Subscriber { group: self.group.clone(), sink: sink.to_owned() })
    }

    fn sinks(&self) -> BTreeMap<String, SinkRecord> {
        let records = self.group.journal.sinks().into_iter();
        records.map(|(sink, record)| (sink, progress::for_sink(record))).collect()
    }

    fn set_limits(&self, limits: &Limits) -> Result<()> {
        self.group.journal.set_limits(limits)
    }

    fn sources(&self) -> BTreeMap<String, SourceRecord> {
        self.group.journal.sources()
    }

    fn rewrite(&self, rewrite: Rewrite) -> Result<()> {
        self.group.journal.rewrite(rewrite)
    }

    fn sync(&self) -> Result<()> {
        self.group.journal.sync()
    }

    fn maintain(&self, wait: Duration) -> Result<()> {
        self.save_losses().and(self.group.journal.maintain(wait))
    }

    fn wake(&self) {
        self.group.journal.wake();
    }

    fn close(&self) -> Result<()> {
        self.save_losses().and(self.group.journal.close())
    }

    fn status(&self) -> Status {
        let mut status = self.group.journal.status();
        for gauge in self.group.gauges() {
            status.taken += gauge.taken;
            // A sink counts as behind if its lag is not known, or if the writer has had work since it was measured.
            status.queued += match gauge.lag {
                Some(lag) if lag.written == status.accepted => lag.events,
                Some(lag) => lag.events.max(1),
                None => 1,
            };
        }
        status.counts.add_all(&self.group.tally.counts());
        status
    }

    fn accounts(&self) -> Accounts {
        let lags = self.group.gauges().into_iter().filter_map(|gauge| gauge.known_lag);
        let lag_events = lags.reduce(u64::saturating_add);
        // Held, so that a loss which is being saved counts once.
        let saved = self.saved.lock();
        let mut accounts = Accounts { lag_events, ..self.group.journal.accounts() };
        accounts.counts.add_all(&self.group.tally.since(&mut saved.clone()));
        accounts
    }
}
