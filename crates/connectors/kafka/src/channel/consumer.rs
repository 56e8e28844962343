//! Taking events from the topic, and committing them.
//!
//! Each step is also a step of the sink's consumer of the journal. That one never takes events: it numbers
//! the checkpoints and keeps the intents, with the [offsets](super::progress) in them.

use std::time::Duration;

use tailrace_core::channel::{Consumer, Destination, Lease, OpenIntent, Proposal, Resumed, SinkRecord};
use tailrace_core::sink::{Changes, Checkpoint, Outcome};
use tailrace_core::takeover::Partitions;
use tailrace_core::{Batch, Counts, ErrorKind, Fate, Result, counted_as};

use super::group::Subscriber;
use super::progress::{self, Taken};
use super::replay;

/// Bounds on what a sink takes between checkpoints: an intent's size, and the work lost to a failure.
const MOST_SPANS: usize = 10_000;
const MOST_BYTES: usize = 1 << 30;

struct TopicLease {
    journal: Box<dyn Lease>,
    held: Held,
    bytes: usize,
}

struct TopicIntent {
    journal: Box<dyn OpenIntent>,
    held: Held,
    /// With the topic's spans.
    checkpoint: Checkpoint,
    /// Without the channel's own keys.
    proposal: Proposal,
}

/// The events of a lease or an intent. Unless they are committed, the sink's member reads them again.
struct Held {
    subscriber: Subscriber,
    taken: Taken,
}

impl Subscriber {
    fn journal(&self) -> Box<dyn Consumer> {
        self.group.journal.consumer(&self.sink)
    }

    /// Reports the events of a committed intent that could not be sent again, and takes them out of `delivered`.
    fn write_off(&self, lost: &Counts, proposal: &Proposal) -> Result<()> {
        let events: u64 = lost.values().sum();
        if events == 0 {
            return Ok(());
        }
        tracing::error!(
            kind = ErrorKind::Loss.field(),
            "{} gone from Kafka before sink {}'s commit was confirmed; they are lost unless its receiver already \
             has them",
            counted_as(events, "event was", "events were"),
            self.sink
        );
        for (count, amount) in lost.iter() {
            self.group.tally.add(count.clone(), *amount);
        }
        self.journal()
            .save_counts(Counts::of(Fate::WrittenOff, events.min(proposal.counts.get(Fate::Delivered))))
    }
}

impl Consumer for Subscriber {
    fn stored(&self) -> SinkRecord {
        progress::for_sink(self.journal().stored())
    }

    fn resume(&self) -> Result<Resumed> {
        let held = Held { subscriber: self.clone(), taken: Taken::intended(&self.journal().stored())? };
        Ok(match self.journal().resume()? {
            Resumed::Ready(journal) => Resumed::Ready(held.into_lease(journal)),
            Resumed::InDoubt(journal) => Resumed::InDoubt(held.into_intent(journal)),
        })
    }

    fn record(&self, destination: &Destination, changes: Changes) -> Result<()> {
        self.journal().record(destination, changes)
    }

    fn save_counts(&self, counts: Counts) -> Result<()> {
        self.journal().save_counts(counts)
    }

    fn hand_over(&self) -> Result<u64> {
        self.leave();
        let spans = Taken::intended(&self.journal().stored())?.spans;
        let is_first = !spans.is_empty() && self.group.state.lock().handed_over.insert(self.sink.clone());
        Ok(if is_first { spans.iter().map(|span| span.end - span.start).sum() } else { 0 })
    }

    fn partitions(&self) -> Option<&dyn Partitions> {
        Some(self)
    }
}

impl Lease for TopicLease {
    fn take(&mut self, limit: usize, wait: Duration) -> Result<Option<Batch>> {
        let Some((run, span)) = self.held.subscriber.take(limit, wait)? else { return Ok(None) };
        self.held.taken.add(&run, span);
        self.bytes += run.events.size();
        Ok(Some(run.events.in_partition(Some(span.partition))))
    }

    fn is_full(&self) -> bool {
        self.held.taken.spans.len() >= MOST_SPANS || self.bytes >= MOST_BYTES
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint { spans: self.held.taken.spans.clone(), ..self.journal.checkpoint() }
    }

    fn intend(self: Box<Self>, to: &Destination, mut proposal: Proposal) -> Result<Box<dyn OpenIntent>> {
        let group = &self.held.subscriber.group.subscription.group;
        proposal.prepared.changes.extend(self.held.taken.changes(group, &self.held.subscriber.notes())?);
        let journal = self.journal.intend(to, proposal)?;
        Ok(self.held.into_intent(journal))
    }

    fn release(mut self: Box<Self>, counts: Counts) -> Result<Box<dyn Lease>> {
        let journal = self.journal.release(counts)?;
        self.held.commit();
        Ok(self.held.into_lease(journal))
    }
}

impl OpenIntent for TopicIntent {
    fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    fn proposal(&self) -> &Proposal {
        &self.proposal
    }

    fn replay(&self, from: u64) -> Result<Option<(u64, Batch)>> {
        let Held { subscriber: Subscriber { group, sink }, taken } = &self.held;
        // They are read once and kept, since retention may delete them while the receiver is down.
        if !taken.spans.is_empty() && !group.state.lock().replayed.contains_key(sink) {
            let replayed = replay::read(&group.subscription, taken)?;
            group.state.lock().replayed.insert(sink.clone(), replayed);
        }
        Ok(group.state.lock().replayed.get_mut(sink).and_then(|replayed| replayed.read_from(from)))
    }

    fn keep_part(&mut self, partitions: &[u32]) -> Result<()> {
        let Held { subscriber, taken } = &self.held;
        let changes = progress::part_of(&self.journal.proposal().prepared.changes, partitions);
        let journal = subscriber.journal();
        journal.record(&journal.stored().destination, changes)?;
        let mut ends = taken.ends.clone();
        ends.retain(|partition, _| partitions.contains(&(partition.number as u32)));
        subscriber.commit(ends);
        Ok(())
    }

    fn settle(self: Box<Self>, outcome: Outcome) -> Result<Box<dyn Lease>> {
        let Self { journal, mut held, proposal, .. } = *self;
        let journal = journal.settle(outcome)?;
        match outcome {
            Outcome::Committed => held.commit(),
            Outcome::Aborted => held.give_back(),
        }
        let Subscriber { group, sink } = &held.subscriber;
        group.state.lock().handed_over.remove(sink);
        let replayed = group.state.lock().replayed.remove(sink);
        // After an abort the events are taken again, and the reader finds what is missing.
        if let Some(replayed) =
            replayed.filter(|replayed| replayed.is_exhausted && outcome == Outcome::Committed)
        {
            held.subscriber.write_off(&replayed.lost, &proposal)?;
        }
        Ok(held.into_lease(journal))
    }
}

impl Held {
    fn into_lease(self, journal: Box<dyn Lease>) -> Box<dyn Lease> {
        self.note_lease_ended();
        Box::new(TopicLease { journal, held: self, bytes: 0 })
    }

    fn into_intent(self, journal: Box<dyn OpenIntent>) -> Box<dyn OpenIntent> {
        self.note_lease_ended();
        let checkpoint = Checkpoint { spans: self.taken.spans.clone(), ..journal.checkpoint().clone() };
        let mut proposal = journal.proposal().clone();
        progress::hide(&mut proposal.prepared.changes);
        Box::new(TopicIntent { journal, held: self, checkpoint, proposal })
    }

    fn note_lease_ended(&self) {
        if let Some(member) = self.subscriber.member() {
            member.gauge.lock().taken = 0;
        }
    }

    fn commit(&mut self) {
        self.subscriber.commit(std::mem::take(&mut self.taken).ends);
    }

    fn give_back(&mut self) {
        // A sink that ends with nothing in hand keeps its claims and its lag, and so still counts as idle.
        if !std::mem::take(&mut self.taken).spans.is_empty() {
            self.subscriber.rewind();
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.give_back();
    }
}
