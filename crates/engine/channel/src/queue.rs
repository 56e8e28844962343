//! Who holds which events, and which of them are in memory. None of this is durable: taking and
//! rolling back only move numbers between sets.

use std::collections::BTreeMap;
use std::ops::Range;

use tailrace_core::Batch;
use tailrace_core::sink::Span;

use crate::books::events;
use crate::ranges::Ranges;

/// What a held batch costs beside its events.
const BATCH_OVERHEAD: u64 = 512;

#[derive(Default)]
pub(crate) struct Queue {
    /// The events that nobody holds.
    waiting: Ranges,
    leases: BTreeMap<String, Lease>,
    /// Batches in memory, by the number of their first event.
    held: BTreeMap<u64, Batch>,
    held_bytes: u64,
}

/// What a sink has taken since its last intent.
#[derive(Default)]
pub(crate) struct Lease {
    pub spans: Vec<Span>,
    pub bytes: u64,
}

impl Queue {
    pub fn new(waiting: Ranges) -> Self {
        Self { waiting, ..Self::default() }
    }

    pub fn waiting(&self) -> u64 {
        self.waiting.len()
    }

    /// The oldest run of events that nobody holds.
    pub fn front(&self) -> Option<Range<u64>> {
        self.waiting.iter().next()
    }

    pub fn offer(&mut self, events: Range<u64>) {
        self.waiting.insert(events);
    }

    pub fn withdraw(&mut self, events: Range<u64>) {
        self.waiting.remove(events);
    }

    /// Puts events back, but for those that are `done`.
    pub fn give_back(&mut self, spans: &[Span], done: &Ranges) {
        for span in spans {
            done.missing_from(events(span)).iter().for_each(|range| self.waiting.insert(range));
        }
    }

    pub fn lend(&mut self, sink: &str, start: u64, batch: &Batch) {
        let end = start + batch.len() as u64;
        self.waiting.remove(start..end);
        let lease = self.leases.entry(sink.to_owned()).or_default();
        lease.bytes += batch.size() as u64;
        match lease.spans.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => lease.spans.push(Span { partition: 0, start, end }),
        }
    }

    pub fn lease(&self, sink: &str) -> Option<&Lease> {
        self.leases.get(sink)
    }

    pub fn end_lease(&mut self, sink: &str) -> Vec<Span> {
        self.leases.remove(sink).unwrap_or_default().spans
    }

    pub fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    pub fn hold(&mut self, first: u64, batch: Batch) {
        self.held_bytes += weight(&batch);
        if let Some(replaced) = self.held.insert(first, batch) {
            self.held_bytes -= weight(&replaced);
        }
    }

    /// The first events of `range`, if they are in memory.
    pub fn peek(&self, range: Range<u64>) -> Option<Batch> {
        let (first, batch) = self.held.range(..=range.start).next_back()?;
        Some(part(*first, batch, range)).filter(|part| !part.is_empty())
    }

    /// Forgets the batches that touch `range` and have no event waiting.
    pub fn drop_taken(&mut self, range: Range<u64>) {
        Self::drop_held(&mut self.held, &mut self.held_bytes, range, |events| !self.waiting.overlaps(events));
    }

    /// Forgets the batches that touch `range` and are wholly `done`.
    pub fn drop_done(&mut self, range: Range<u64>, done: &Ranges) {
        Self::drop_held(&mut self.held, &mut self.held_bytes, range, |events| done.covers(events));
    }

    fn drop_held(
        held: &mut BTreeMap<u64, Batch>,
        held_bytes: &mut u64,
        range: Range<u64>,
        unneeded: impl Fn(&Range<u64>) -> bool,
    ) {
        let from = held.range(..=range.start).next_back().map_or(range.start, |(first, _)| *first);
        let dropped =
            held.extract_if(from..range.end, |first, batch| unneeded(&(*first..*first + batch.len() as u64)));
        *held_bytes -= dropped.map(|(_, batch)| weight(&batch)).sum::<u64>();
    }
}

/// The events in `range` of a batch whose first event has the number `first`.
pub(crate) fn part(first: u64, batch: &Batch, range: Range<u64>) -> Batch {
    batch.slice(range.start.saturating_sub(first) as usize..range.end.saturating_sub(first) as usize)
}

fn weight(batch: &Batch) -> u64 {
    batch.size() as u64 + BATCH_OVERHEAD
}
