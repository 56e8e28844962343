//! A memory channel's `byteCapacity`.
//!
//! Like `capacity`, it limits the events that no sink holds. They may be on disk only, so what each sink holds
//! is kept as a sum, and giving it back reads nothing.

use std::collections::BTreeMap;

use tailrace_core::{Batch, Event};

/// Without a limit it counts nothing.
pub(super) struct ByteCapacity {
    limit: Option<u64>,
    /// The charge for the events that wait. The size of those that damage destroyed is unknown, so they stay
    /// charged until no event waits.
    pub waiting: u64,
    /// By sink, the events of its open intent.
    intended: BTreeMap<String, u64>,
}

/// Flume charges a body in whole hundreds of bytes.
fn charge(event: Event<'_>) -> u64 {
    (event.body().len() as u64).max(1).next_multiple_of(100)
}

impl ByteCapacity {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit, waiting: 0, intended: BTreeMap::new() }
    }

    /// After a time without a limit, the caller must charge what the channel holds.
    pub fn set_limit(&mut self, limit: Option<u64>) {
        if self.limit.is_none() {
            *self = Self::new(None);
        }
        self.limit = limit;
    }

    /// How many of a batch's first events fit, if that is below `most`.
    pub fn room(&self, batch: &Batch, most: usize) -> usize {
        let Some(limit) = self.limit else { return most };
        let mut used = self.waiting;
        for (index, event) in batch.iter().take(most).enumerate() {
            used += charge(event);
            if used > limit {
                return index;
            }
        }
        most
    }

    /// How full it is, where 1 is the limit.
    pub fn fill(&self) -> f64 {
        self.limit.map_or(0.0, |limit| self.waiting as f64 / limit.max(1) as f64)
    }

    /// Remembers the charge for an intent's events, which come back if it is aborted or handed over.
    pub fn begin_intent(&mut self, sink: &str, charge: u64) {
        self.intended.insert(sink.to_owned(), charge);
    }

    pub fn end_intent(&mut self, sink: &str) -> u64 {
        self.intended.remove(sink).unwrap_or(0)
    }

    pub fn charge_of(&self, batch: &Batch) -> u64 {
        if self.limit.is_some() { batch.iter().map(charge).sum() } else { 0 }
    }
}
