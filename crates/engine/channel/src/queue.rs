//! Which events wait to be taken, and which are in memory. None of this is durable: taking and
//! rolling back only move numbers between sets.

use std::collections::BTreeMap;
use std::ops::Range;

use tailrace_core::Batch;

use crate::ranges::Ranges;

/// What a held batch costs beside its events.
const BATCH_OVERHEAD: u64 = 512;

#[derive(Default)]
pub(crate) struct Queue {
    /// The events that nobody holds.
    waiting: Ranges,
    /// Batches in memory, by the number of their first event.
    held: BTreeMap<u64, Batch>,
    held_bytes: u64,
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
