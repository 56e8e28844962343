//! The channel: a topic, with a local file channel as its journal.
//!
//! Puts go to the journal, together with their sources' positions. The channel's *writer*, an ordinary
//! Kafka sink that the runtime drives, consumes the journal and carries them to the topic. That way the
//! writer's transactions, retries and dead letters are the sink's, and a put counts as accepted once the
//! writer has released it.
//!
//! Every other sink takes from the topic through a group member of its own. Its intents go to the
//! journal with the offsets that they cover, so a restart is exact whatever the group was last told.

mod consumer;
mod group;
mod keys;
mod progress;
mod replay;
mod taker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use group::{Group, Subscriber};
pub use keys::COMPONENT;
use tailrace_core::Result;
use tailrace_core::channel::{Accounts, Channel, Consumer, Producer, SinkRecord, Status};

struct KafkaChannel {
    group: Arc<Group>,
    /// The name of the sink that carries events from the journal to the topic.
    writer: String,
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

    fn sync(&self) -> Result<()> {
        self.group.journal.sync()
    }

    fn maintain(&self, wait: Duration) -> Result<()> {
        self.group.journal.maintain(wait)
    }

    fn wake(&self) {
        self.group.journal.wake();
    }

    fn close(&self) -> Result<()> {
        self.group.journal.close()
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
        Accounts { lag_events, counts: self.group.tally.counts(), ..self.group.journal.accounts() }
    }
}
