//! This agent's members of the channel's consumer group: who reads which partition, and how far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tailrace_core::channel::{Channel, Status};
use tailrace_core::sink::Span;
use tailrace_core::takeover::{Move, Partitions};
use tailrace_core::{Result, Tally};

use super::progress::{self, Known, Taken};
use super::replay::Replayed;
use super::taker::Taker;
use crate::reader::{History, Notes, Partition, Positions, Reader, Reset, Run, Subscription};

/// How often a sink's lag is measured.
const LAG_EVERY: Duration = Duration::from_secs(1);

pub struct Group {
    pub journal: Box<dyn Channel>,
    pub subscription: Arc<Subscription>,
    pub tally: Tally,
    /// When the channel was opened, which is before its writer has sent anything.
    pub opened_unix_millis: i64,
    /// Never held during a call to Kafka.
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    members: BTreeMap<String, Arc<Member>>,
    /// How far this process has delivered or claimed, which includes sinks that write no intents.
    reached: Positions,
    /// Sinks whose open intent no longer holds its partitions back.
    pub handed_over: BTreeSet<String>,
    /// The events of each sink's open intent, once they have been asked for.
    pub replayed: BTreeMap<String, Replayed>,
}

/// A sink's place in the group, from when it joins or takes until it leaves.
#[derive(Default)]
pub struct Member {
    /// Held during calls to Kafka.
    taker: Mutex<Taker>,
    pub gauge: Mutex<Gauge>,
}

/// A member's figures, readable while it waits for Kafka.
#[derive(Clone, Copy, Default)]
pub struct Gauge {
    /// The events of its lease.
    pub taken: u64,
    pub lag: Option<Lag>,
    /// Its lag for monitoring, which is also known while it never runs out of events.
    pub known_lag: Option<u64>,
}

/// How far a member was behind when it last ran out of events.
#[derive(Clone, Copy)]
pub struct Lag {
    pub events: u64,
    measured: Instant,
    /// How many events the writer had released by then.
    pub written: u64,
}

/// One sink's handle on the group.
#[derive(Clone)]
pub struct Subscriber {
    pub group: Arc<Group>,
    pub sink: String,
}

impl Group {
    pub fn gauges(&self) -> Vec<Gauge> {
        self.state.lock().members.values().map(|member| *member.gauge.lock()).collect()
    }

    /// How far this agent has got, unless another sink's commit to one of these partitions is in doubt.
    fn known(&self, partitions: &[Partition]) -> Result<Option<Known>> {
        let records = self.journal.sinks();
        let state = self.state.lock();
        for (_, record) in records.iter().filter(|(sink, _)| !state.handed_over.contains(*sink)) {
            if Taken::intended(record)?.ends.keys().any(|held| partitions.contains(held)) {
                return Ok(None);
            }
        }
        progress::delivered(&records, &self.subscription.group, state.reached.clone()).map(Some)
    }
}

impl Subscriber {
    /// `None` if the sink has left the group, or the configuration.
    pub fn member(&self) -> Option<Arc<Member>> {
        self.group.state.lock().members.get(&self.sink).cloned()
    }

    fn enrol(&self) -> Arc<Member> {
        self.group.state.lock().members.entry(self.sink.clone()).or_default().clone()
    }

    /// The next events of one of the sink's partitions, with the offsets that they cover.
    pub fn take(&self, limit: usize, wait: Duration) -> Result<Option<(Run, Span)>> {
        let started = Instant::now();
        let member = self.enrol();
        let mut taker = member.taker.lock();
        let taken = taker.take(|| self.open_reader(), limit, wait)?;
        let mut gauge = *member.gauge.lock();
        gauge.known_lag = taker.known_lag();
        if let Some((Run { events: batch, .. }, _)) = &taken {
            gauge.taken += batch.len() as u64;
            if let Some(lag) = &mut gauge.lag {
                // Only a measurement may say that nothing is left.
                lag.events = lag.events.saturating_sub(batch.len() as u64).max(1);
            }
        } else if !wait.is_zero() {
            gauge.lag = Some(self.measure_if_due(&taker, gauge.lag));
            // While a move waits for another sink, the taker returns at once.
            std::thread::sleep(wait.min(Duration::from_millis(2)).saturating_sub(started.elapsed()));
        }
        *member.gauge.lock() = gauge;
        Ok(taken)
    }

    fn open_reader(&self) -> Result<Reader> {
        let mut own = Subscription::clone(&self.group.subscription);
        // Each sink is a member, and two of one id would fence each other for ever.
        if let Some(id) = own.cluster.properties.get_mut("group.instance.id") {
            *id = format!("{id}.{}", self.sink);
        }
        let delivered = progress::delivered(&self.group.journal.sinks(), &own.group, Positions::new())?;
        let history = if delivered.positions.is_empty() { History::None } else { History::Some };
        own.latest_as_of = self.first_start()?;
        Reader::open(&Arc::new(own), history, self.group.tally.clone())
    }

    /// The time that `latest` stands for. The writer may be far ahead of the first reader, even by a restart, and
    /// what it has sent by then must not be passed over.
    fn first_start(&self) -> Result<Option<i64>> {
        let Group { journal, subscription, opened_unix_millis, .. } = &*self.group;
        if subscription.reset != Reset::Latest {
            return Ok(None);
        }
        if let Some(stored) = progress::first_start(&journal.sinks(), &subscription.group)? {
            return Ok(Some(stored));
        }
        let own = journal.consumer(&self.sink);
        own.record(&own.stored().destination, progress::start_at(&subscription.group, *opened_unix_millis)?)?;
        Ok(Some(*opened_unix_millis))
    }

    /// The notes of the sink's partitions.
    pub fn notes(&self) -> Notes {
        self.member().map(|member| member.taker.lock().notes()).unwrap_or_default()
    }

    /// Measuring asks the brokers, so it is done often only while the sink seems to be behind.
    fn measure_if_due(&self, taker: &Taker, last: Option<Lag>) -> Lag {
        let Status { queued, taken, accepted, .. } = self.group.journal.status();
        let written = accepted.saturating_sub(queued + taken);
        let period =
            |lag: Lag| if lag.events == 0 && lag.written == written { LAG_EVERY } else { LAG_EVERY / 10 };
        match last {
            Some(lag) if lag.measured.elapsed() < period(lag) => lag,
            _ => Lag { events: taker.lag().unwrap_or(1), measured: Instant::now(), written },
        }
    }

    /// Tells the group that the sink has delivered everything below these offsets.
    pub fn commit(&self, ends: Positions) {
        if let Some(member) = self.member() {
            member.taker.lock().commit(&ends);
        }
        self.group.state.lock().reached.extend(ends);
    }

    /// Forgets the sink's claims. Its next ones go back to what was committed.
    pub fn rewind(&self) {
        if let Some(member) = self.member() {
            member.taker.lock().forget_claims();
            let mut gauge = member.gauge.lock();
            *gauge = Gauge { known_lag: gauge.known_lag, ..Gauge::default() };
        }
    }
}

impl Partitions for Subscriber {
    fn join(&self) {
        self.enrol();
        self.rewind();
        // A sink whose destination is down never takes. If it does take, that tries again and reports the error.
        _ = self.first_start();
    }

    fn next_move(&self, offsets_at: Option<&str>) -> Result<Option<Move>> {
        let Some(member) = self.member() else { return Ok(None) };
        let known = |offered: &[Partition]| self.group.known(offered);
        member.taker.lock().next_move(&self.group.subscription.group, offsets_at, known)
    }

    fn moved(&self, made: Move) -> Result<()> {
        let member = self.enrol();
        let claimed = member.taker.lock().moved(made)?;
        self.group.state.lock().reached.extend(claimed);
        member.gauge.lock().lag = None;
        Ok(())
    }

    fn leave(&self) {
        // Closing the consumer takes a while, so it happens after the lock is free.
        let member = self.group.state.lock().members.remove(&self.sink);
        drop(member);
    }
}
