//! The channel: a topic, with a local file channel as its journal.
//!
//! Puts go to the journal, together with their sources' positions. The channel's *writer*, an ordinary
//! Kafka sink that the runtime drives, carries them to the topic. That way the writer's transactions,
//! retries and dead letters are the sink's, and a put counts as accepted once the writer has released it.
//!
//! Every other sink takes from the topic through a group member of its own. Its intents go to the
//! journal with the offsets that they cover, so a restart is exact whatever the group was last told.

mod books;
mod keys;
mod replay;
mod taker;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use books::Taken;
pub use keys::COMPONENT;
use parking_lot::Mutex;
use tailrace_core::channel::{
    Accounts, Channel, Deposit, Destination, Proposal, SinkRecord, SourceRecord, Status, Ticket,
};
use tailrace_core::plan::writer_name;
use tailrace_core::sink::{Changes, Checkpoint, Intent, Outcome};
use tailrace_core::takeover::{Move, Partitioned};
use tailrace_core::{Batch, Counts, Result, Tally};
use taker::Taker;

use crate::reader::{Offsets, Partition, Reader, Subscription};

/// How often a sink's lag is measured.
const LAG_EVERY: Duration = Duration::from_secs(1);
/// Bounds on what a sink takes between checkpoints: an intent's size, and the work lost to a failure.
const MOST_SPANS: usize = 10_000;
const MOST_BYTES: usize = 1 << 30;

type Acknowledgement = Box<dyn FnOnce() + Send>;

struct KafkaChannel {
    journal: Box<dyn Channel>,
    writer: String,
    subscription: Arc<Subscription>,
    tally: Tally,
    /// Never held during a call to Kafka. A taker's own lock is.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    takers: BTreeMap<String, (Arc<Mutex<Taker>>, Gauge)>,
    /// How far this process has delivered or claimed, which includes sinks that write no intents.
    reached: Offsets,
    /// Sinks whose open intent no longer holds its partitions back.
    handed_over: BTreeSet<String>,
    /// How many events of each sink's open intent have been counted as lost.
    lost: BTreeMap<String, u64>,
    /// Each waits until the writer has released this many events.
    acknowledgements: Vec<(u64, Acknowledgement)>,
}

/// A taker's figures, readable while it waits for Kafka.
#[derive(Default)]
struct Gauge {
    taken: u64,
    /// Its lag, when that was measured, and how many events the writer had released by then.
    lag: Option<(u64, Instant, u64)>,
    /// Its lag for monitoring, which is also known while it never runs out of events.
    known_lag: Option<u64>,
}

impl KafkaChannel {
    fn new(journal: Box<dyn Channel>, name: &str, subscription: Arc<Subscription>) -> Self {
        Self {
            journal,
            writer: writer_name(name),
            subscription,
            tally: Tally::default(),
            state: Mutex::default(),
        }
    }

    fn with_taker<T>(&self, sink: &str, act: impl FnOnce(&mut Taker) -> T) -> T {
        let taker = self.state.lock().takers.entry(sink.to_owned()).or_default().0.clone();
        let taker = &mut *taker.lock();
        let outcome = act(taker);
        self.gauge(sink, |gauge| gauge.taken = taker.lease_events);
        outcome
    }

    fn gauge<T>(&self, sink: &str, act: impl FnOnce(&mut Gauge) -> T) -> Option<T> {
        self.state.lock().takers.get_mut(sink).map(|(_, gauge)| act(gauge))
    }

    /// Acts on a taker without making one, as for a sink that has left the configuration.
    fn if_taking<T>(&self, sink: &str, act: impl FnOnce(&mut Taker) -> T) -> Option<T> {
        let is_taking = self.state.lock().takers.contains_key(sink);
        is_taking.then(|| self.with_taker(sink, act))
    }

    /// How many of the journal's events have reached Kafka. The one writer takes them in order.
    fn written(&self) -> u64 {
        let Status { queued, taken, accepted, .. } = self.journal.status();
        accepted.saturating_sub(queued + taken)
    }

    fn acknowledge(&self) {
        let written = self.written();
        let due: Vec<_> =
            self.state.lock().acknowledgements.extract_if(.., |(events, _)| *events <= written).collect();
        due.into_iter().for_each(|(_, acknowledge)| acknowledge());
    }

    /// Follows a commit of the writer, or of a sink that took this.
    fn after_commit(&self, sink: &str, taken: Option<Taken>) {
        let Some(ends) = taken.as_ref().map(Taken::ends) else { return self.acknowledge() };
        self.if_taking(sink, |taker| taker.commit(&ends));
        self.state.lock().reached.extend(ends);
    }

    fn intended(&self, sink: &str) -> Result<Option<Taken>> {
        self.journal.sinks().get(sink).map_or(Ok(None), Taken::intended)
    }

    /// How far this agent has got, unless another sink's commit to one of these partitions is in doubt.
    fn known(&self, partitions: &[Partition]) -> Result<Option<Offsets>> {
        let (records, state) = (self.journal.sinks(), self.state.lock());
        for (_, record) in records.iter().filter(|(sink, _)| !state.handed_over.contains(*sink)) {
            if Taken::intended(record)?
                .is_some_and(|taken| taken.ends().keys().any(|held| partitions.contains(held)))
            {
                return Ok(None);
            }
        }
        let mut known = books::delivered(records.values(), &self.subscription.group)?;
        for (partition, reached) in &state.reached {
            let offset = known.entry(partition.clone()).or_default();
            *offset = *reached.max(offset);
        }
        Ok(Some(known))
    }

    fn take_from_topic(
        &self,
        sink: &str,
        taker: &mut Taker,
        limit: usize,
        wait: Duration,
    ) -> Result<Option<Batch>> {
        let started = Instant::now();
        let open = || {
            let mut own = Subscription::clone(&self.subscription);
            // Each sink is a member, and two of one id would fence each other for ever.
            own.cluster
                .properties
                .entry("group.instance.id".into())
                .and_modify(|id| *id = format!("{id}.{sink}"));
            Reader::open(&Arc::new(own), self.tally.clone())
        };
        let batch = taker.take(open, limit, wait)?;
        let known_lag = taker.known_lag();
        self.gauge(sink, |gauge| gauge.known_lag = known_lag);
        let (lag, written) = (self.gauge(sink, |gauge| gauge.lag).flatten(), self.written());
        if let Some(batch) = &batch {
            // Only a measurement may say that nothing is left.
            let less = |(lag, at, written): (u64, _, _)| {
                (lag.saturating_sub(batch.len() as u64).max(1), at, written)
            };
            self.gauge(sink, |gauge| gauge.lag = lag.map(less));
        } else if !wait.is_zero() {
            let period = |lag, then| if lag == 0 && then == written { LAG_EVERY } else { LAG_EVERY / 10 };
            if lag.is_none_or(|(lag, at, then)| at.elapsed() >= period(lag, then)) {
                let measured = taker.lag().unwrap_or(1);
                self.gauge(sink, |gauge| gauge.lag = Some((measured, Instant::now(), written)));
            }
            // While a move waits for another sink, the taker returns at once.
            std::thread::sleep(wait.min(Duration::from_millis(2)).saturating_sub(started.elapsed()));
        }
        Ok(batch)
    }
}

impl Channel for KafkaChannel {
    fn id(&self) -> u128 {
        self.journal.id()
    }

    fn source(&self, source: &str) -> Option<SourceRecord> {
        self.journal.source(source)
    }

    fn room(&self, batch: &Batch) -> usize {
        self.journal.room(batch)
    }

    fn put(&self, source: &str, deposit: &Deposit, wait: Duration) -> Result<Option<Ticket>> {
        self.journal.put(source, deposit, wait)
    }

    fn overfill(&self, source: &str, deposit: &Deposit, wait: Duration) -> Result<Option<Ticket>> {
        self.journal.overfill(source, deposit, wait)
    }

    fn latest(&self) -> Ticket {
        self.journal.latest()
    }

    fn when_accepted(&self, ticket: Ticket, then: Box<dyn FnOnce() + Send>) {
        self.state.lock().acknowledgements.push((ticket.events, then));
        self.acknowledge();
    }

    fn is_safe(&self, ticket: Ticket) -> bool {
        self.journal.is_safe(ticket) && ticket.events <= self.written()
    }

    fn sync(&self) -> Result<()> {
        self.journal.sync()
    }

    fn sinks(&self) -> BTreeMap<String, SinkRecord> {
        let mut records = self.journal.sinks();
        records.values_mut().for_each(books::reveal);
        records
    }

    fn take(&self, sink: &str, limit: usize, wait: Duration) -> Result<Option<Batch>> {
        match sink == self.writer {
            true => self.journal.take(sink, limit, wait),
            false => self.with_taker(sink, |taker| self.take_from_topic(sink, taker, limit, wait)),
        }
    }

    fn needs_checkpoint(&self, sink: &str) -> bool {
        self.if_taking(sink, |taker| taker.lease.spans.len() >= MOST_SPANS || taker.lease_bytes >= MOST_BYTES)
            .unwrap_or_else(|| self.journal.needs_checkpoint(sink))
    }

    fn rollback(&self, sink: &str) {
        self.journal.rollback(sink);
        self.if_taking(sink, Taker::reset);
        self.gauge(sink, |gauge| gauge.lag = None);
    }

    fn record(&self, sink: &str, destination: &Destination, changes: Changes) -> Result<()> {
        self.journal.record(sink, destination, changes)
    }

    fn next_checkpoint(&self, sink: &str) -> Checkpoint {
        let checkpoint = self.journal.next_checkpoint(sink);
        Checkpoint {
            spans: self.if_taking(sink, |taker| taker.lease.spans.clone()).unwrap_or(checkpoint.spans),
            ..checkpoint
        }
    }

    fn intend(&self, sink: &str, destination: &Destination, mut proposal: Proposal) -> Result<Intent> {
        let Some(taken) = self.if_taking(sink, |taker| taker.lease.clone()) else {
            return self.journal.intend(sink, destination, proposal);
        };
        let prepared = proposal.prepared.clone();
        proposal.prepared.changes.extend(taken.changes(&self.subscription.group)?);
        let checkpoint = self.journal.intend(sink, destination, proposal)?.checkpoint;
        self.with_taker(sink, Taker::end_lease);
        Ok(Intent { checkpoint: Checkpoint { spans: taken.spans, ..checkpoint }, prepared })
    }

    fn settle(&self, sink: &str, outcome: Outcome) -> Result<()> {
        let taken = self.intended(sink)?;
        self.journal.settle(sink, outcome)?;
        self.state.lock().handed_over.remove(sink);
        self.state.lock().lost.remove(sink);
        self.if_taking(sink, |taker| taker.replayed.clear());
        if outcome == Outcome::Committed {
            self.after_commit(sink, taken);
        }
        Ok(())
    }

    fn release(&self, sink: &str, counts: Counts) -> Result<()> {
        self.journal.release(sink, counts)?;
        self.after_commit(sink, self.if_taking(sink, Taker::end_lease));
        Ok(())
    }

    fn hand_over(&self, sink: &str) -> Result<u64> {
        self.leave(sink);
        let Some(taken) = self.intended(sink)? else { return self.journal.hand_over(sink) };
        let is_first = self.state.lock().handed_over.insert(sink.to_owned());
        Ok(taken.spans.iter().filter(|_| is_first).map(|span| span.end - span.start).sum())
    }

    fn replay(&self, sink: &str, from: u64) -> Result<Option<(u64, Batch)>> {
        let Some(taken) = self.intended(sink)? else { return self.journal.replay(sink, from) };
        let mut batches = self.if_taking(sink, |taker| taker.replayed.clone()).unwrap_or_default();
        if batches.is_empty() {
            let lost;
            (batches, lost) = replay::read(&self.subscription, &taken)?;
            let counted = self.state.lock().lost.insert(sink.to_owned(), lost).unwrap_or(0);
            if lost > counted {
                tracing::error!(
                    "{lost} events of sink {sink}'s unconfirmed commit were deleted from topic {}; they are \
                     lost unless its receiver already has them",
                    taken.topic
                );
                self.tally.add_loss("to_retention", lost - counted);
            }
            self.if_taking(sink, |taker| taker.replayed.clone_from(&batches));
        }
        let mut rest = batches.iter().map(|(index, batch)| {
            (from.max(*index), batch.slice(from.saturating_sub(*index) as usize..usize::MAX))
        });
        Ok(rest.find(|(_, batch)| !batch.is_empty()))
    }

    fn maintain(&self, wait: Duration) -> Result<()> {
        self.journal.maintain(wait)
    }

    fn wake(&self) {
        self.journal.wake();
    }

    fn close(&self) -> Result<()> {
        self.journal.close()
    }

    /// A sink whose lag is not known, or was measured before the writer's last commit, counts as behind.
    fn status(&self) -> Status {
        let (mut status, written) = (self.journal.status(), self.written());
        let is_writing = status.queued + status.taken > 0;
        for (_, gauge) in self.state.lock().takers.values() {
            status.taken += gauge.taken;
            status.queued +=
                gauge.lag.map_or(1, |(lag, _, then)| lag.max(u64::from(is_writing || then != written)));
        }
        status.counts.add_all(&self.tally.counts());
        status
    }

    fn accounts(&self) -> Accounts {
        let lags = self
            .state
            .lock()
            .takers
            .values()
            .filter_map(|(_, gauge)| gauge.known_lag)
            .reduce(u64::saturating_add);
        Accounts { lag_events: lags, counts: self.tally.counts(), ..self.journal.accounts() }
    }

    fn partitioned(&self) -> Option<&dyn Partitioned> {
        Some(self)
    }
}

impl Partitioned for KafkaChannel {
    fn join(&self, sink: &str) {
        self.with_taker(sink, Taker::reset);
    }

    fn next_move(&self, sink: &str) -> Result<Option<Move>> {
        let next = |taker: &mut Taker| {
            taker.next_move(&self.subscription.group, |partitions| self.known(partitions))
        };
        self.if_taking(sink, next).unwrap_or(Ok(None))
    }

    fn moved(&self, sink: &str, made: Move) -> Result<()> {
        let claimed = self.with_taker(sink, |taker| taker.moved(made))?;
        self.state.lock().reached.extend(claimed);
        self.gauge(sink, |gauge| gauge.lag = None);
        Ok(())
    }

    fn taken_from(&self, sink: &str) -> u32 {
        self.with_taker(sink, |taker| taker.lease.spans.last().map_or(0, |span| span.partition))
    }

    fn leave(&self, sink: &str) {
        // Closing the consumer takes a while, so it happens after the lock is free.
        let taker = self.state.lock().takers.remove(sink);
        drop(taker);
    }
}
