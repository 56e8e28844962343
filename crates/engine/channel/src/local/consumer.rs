//! Taking events from a local channel, and committing them.

use std::sync::Arc;
use std::time::Duration;

use tailrace_core::channel::{Consumer, Destination, Lease, OpenIntent, Proposal, Resumed, SinkRecord};
use tailrace_core::sink::{Changes, Checkpoint, Outcome, Span};
use tailrace_core::{Batch, Counts, Result};

use super::shared::Shared;
use crate::summary::{Record, events};

/// Bounds an intent's size when sinks compete for small batches.
const MOST_SPANS: usize = 10_000;

#[derive(Clone)]
pub(super) struct LocalConsumer {
    pub channel: Arc<Shared>,
    pub sink: String,
}

struct LocalLease {
    consumer: LocalConsumer,
    taken: Taken,
}

#[derive(Default)]
struct Taken {
    spans: Vec<Span>,
    bytes: u64,
    /// What the events count against `byteCapacity` if they go back.
    charge: u64,
}

struct LocalIntent {
    consumer: LocalConsumer,
    checkpoint: Checkpoint,
    proposal: Proposal,
}

impl Consumer for LocalConsumer {
    fn stored(&self) -> SinkRecord {
        self.channel.lock().summary.sinks.get(&self.sink).cloned().unwrap_or_default()
    }

    fn resume(&self) -> Result<Resumed> {
        let consumer = self.clone();
        let Some((checkpoint, proposal)) = self.stored().open else {
            return Ok(Resumed::Ready(Box::new(LocalLease { consumer, taken: Taken::default() })));
        };
        Ok(Resumed::InDoubt(Box::new(LocalIntent { consumer, checkpoint, proposal })))
    }

    fn record(&self, destination: &Destination, mut changes: Changes) -> Result<()> {
        let mut state = self.channel.lock();
        let stored = state.summary.sinks.get(&self.sink);
        changes.retain(|key, value| stored.and_then(|stored| stored.state.get(key)) != value.as_ref());
        if !changes.is_empty() {
            let destination = destination.clone();
            state.record(Record::State { sink: self.sink.clone(), destination, changes })?;
        }
        // Even without changes: the same ones may have been recorded by a call whose sync failed.
        self.channel.sync_all(&mut state)
    }

    fn save_counts(&self, counts: Counts) -> Result<()> {
        let record = Record::Release { sink: self.sink.clone(), spans: Vec::new(), counts };
        self.channel.change(|state| state.record(record))
    }

    fn hand_over(&self) -> Result<u64> {
        self.channel.change(|state| {
            let spans = state.summary.intended(&self.sink).to_vec();
            if !spans.is_empty() {
                state.record(Record::HandOver { sink: self.sink.clone() })?;
                let charge = state.byte_capacity.end_intent(&self.sink);
                state.give_back(&spans, charge);
            }
            Ok(spans.iter().map(|span| span.end - span.start).sum())
        })
    }
}

impl Lease for LocalLease {
    fn take(&mut self, limit: usize, wait: Duration) -> Result<Option<Batch>> {
        let channel = &*self.consumer.channel;
        let mut state = channel.lock();
        if state.waiting.first().is_none() {
            channel.sleep(&mut state, &channel.filled, wait);
        }
        while let Some(front) = state.waiting.first() {
            let wanted = front.start..front.end.min(front.start.saturating_add(limit.max(1) as u64));
            let fetched = channel.fetch(&mut state, wanted)?;
            // While this sink read the disk, another may have taken some of the same events.
            if let (Some(batch), Some(rest)) = (fetched, state.waiting.first())
                && (front.start..front.start + batch.len() as u64).contains(&rest.start)
            {
                let batch = crate::cache::part(front.start, &batch, rest.clone());
                let span = Span { partition: 0, start: rest.start, end: rest.start + batch.len() as u64 };
                self.taken.charge += state.lend(events(&span), &batch, channel.host.now());
                drop(state);
                channel.freed.notify_all();
                self.taken.bytes += batch.size() as u64;
                match self.taken.spans.last_mut() {
                    Some(last) if last.end == span.start => last.end = span.end,
                    _ => self.taken.spans.push(span),
                }
                return Ok(Some(batch));
            }
        }
        state.meter.gauges.empty_takes += 1;
        Ok(None)
    }

    fn is_full(&self) -> bool {
        let most_bytes = self.consumer.channel.lock().config.taken_bytes;
        self.taken.bytes >= most_bytes || self.taken.spans.len() >= MOST_SPANS
    }

    fn checkpoint(&self) -> Checkpoint {
        let state = self.consumer.channel.lock();
        let stored = state.summary.sinks.get(&self.consumer.sink);
        let (attempted, previous) = stored.map_or((0, 0), |sink| (sink.attempted, sink.committed));
        Checkpoint { number: attempted + 1, previous, spans: self.taken.spans.clone() }
    }

    fn intend(mut self: Box<Self>, to: &Destination, proposal: Proposal) -> Result<Box<dyn OpenIntent>> {
        let open = LocalIntent { consumer: self.consumer.clone(), checkpoint: self.checkpoint(), proposal };
        let LocalConsumer { channel, sink } = &self.consumer;
        let mut state = channel.lock();
        state.record(Record::Intent {
            sink: sink.clone(),
            destination: to.clone(),
            checkpoint: open.checkpoint.clone(),
            proposal: open.proposal.clone(),
        })?;
        // The events are the intent's from here on. Even if the sync fails, they must not go back.
        state.byte_capacity.begin_intent(sink, std::mem::take(&mut self.taken).charge);
        channel.sync_all(&mut state)?;
        Ok(Box::new(open))
    }

    fn release(mut self: Box<Self>, counts: Counts) -> Result<Box<dyn Lease>> {
        let LocalConsumer { channel, sink } = &self.consumer;
        channel.change(|state| {
            state.record(Record::Release { sink: sink.clone(), spans: self.taken.spans.clone(), counts })?;
            state.after_release(&std::mem::take(&mut self.taken).spans)
        })?;
        Ok(self)
    }
}

impl Drop for LocalLease {
    fn drop(&mut self) {
        self.consumer.channel.change(|state| state.give_back(&self.taken.spans, self.taken.charge));
    }
}

impl OpenIntent for LocalIntent {
    fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    fn proposal(&self) -> &Proposal {
        &self.proposal
    }

    fn replay(&self, from: u64) -> Result<Option<(u64, Batch)>> {
        let channel = &*self.consumer.channel;
        let mut state = channel.lock();
        let mut index = 0;
        // Not the checkpoint's own spans, which may have been handed over since.
        let spans = state.summary.intended(&self.consumer.sink).to_vec();
        for span in spans {
            let rest = span.start + from.saturating_sub(index)..span.end;
            if let Some((first, batch)) = channel.fetch_undelivered(&mut state, rest)? {
                return Ok(Some((index + first - span.start, batch)));
            }
            index += span.end - span.start;
        }
        Ok(None)
    }

    fn settle(self: Box<Self>, outcome: Outcome) -> Result<Box<dyn Lease>> {
        let LocalConsumer { channel, sink } = &self.consumer;
        channel.change(|state| {
            // Not the checkpoint's own spans, which may have been handed over since.
            let spans = state.summary.intended(sink).to_vec();
            state.record(Record::Settle { sink: sink.clone(), number: self.checkpoint.number, outcome })?;
            let charge = state.byte_capacity.end_intent(sink);
            if outcome == Outcome::Aborted {
                state.give_back(&spans, charge);
            }
            if let Some((index, bodies)) = &self.proposal.dead_letters {
                state.roll_if_summary_held((index.len() + bodies.len()) as u64)?;
            }
            state.after_release(&spans)
        })?;
        Ok(Box::new(LocalLease { consumer: self.consumer, taken: Taken::default() }))
    }
}
