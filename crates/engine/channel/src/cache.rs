//! The batches that are in memory. None of this is durable.

use std::collections::BTreeMap;
use std::ops::Range;

use tailrace_core::Batch;

/// What a held batch costs beside its events.
const BATCH_OVERHEAD: u64 = 512;

#[derive(Default)]
pub(crate) struct Cache {
    /// By the number of their first event.
    held: BTreeMap<u64, Batch>,
    pub bytes: u64,
}

impl Cache {
    pub fn hold(&mut self, first: u64, batch: Batch) {
        self.bytes += weight(&batch);
        if let Some(replaced) = self.held.insert(first, batch) {
            self.bytes -= weight(&replaced);
        }
    }

    /// The first events of `range`, if they are in memory.
    pub fn peek(&self, range: Range<u64>) -> Option<Batch> {
        let (first, batch) = self.held.range(..=range.start).next_back()?;
        Some(part(*first, batch, range)).filter(|part| !part.is_empty())
    }

    /// The number of the first batch in memory that starts at `from` or later, or `u64::MAX` if there is none.
    pub fn first_held(&self, from: u64) -> u64 {
        self.held.range(from..).next().map_or(u64::MAX, |(first, _)| *first)
    }

    /// Forgets the batches that touch `range` and whose events are `unneeded`.
    pub fn forget(&mut self, range: Range<u64>, unneeded: impl Fn(&Range<u64>) -> bool) {
        let from = self.held.range(..=range.start).next_back().map_or(range.start, |(first, _)| *first);
        let is_unneeded = |first: &u64, batch: &mut Batch| unneeded(&(*first..*first + batch.len() as u64));
        for (_, batch) in self.held.extract_if(from..range.end, is_unneeded) {
            self.bytes -= weight(&batch);
        }
    }
}

/// The events in `range` of a batch whose first event has the number `first`.
pub(crate) fn part(first: u64, batch: &Batch, range: Range<u64>) -> Batch {
    batch.slice(range.start.saturating_sub(first) as usize..range.end.saturating_sub(first) as usize)
}

fn weight(batch: &Batch) -> u64 {
    batch.size() as u64 + BATCH_OVERHEAD
}
