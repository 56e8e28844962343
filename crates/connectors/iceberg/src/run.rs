//! Events that wait to become rows.

use tailrace_core::{Batch, Event};

/// Some events of a batch, which all go to one table.
pub(crate) struct Run {
    batch: Batch,
    /// Their indexes, unless they are all of the batch.
    picked: Option<Vec<usize>>,
    /// When the sink got them, which is the time of those that state none.
    pub millis: i64,
}

impl Run {
    pub fn all(batch: &Batch, millis: i64) -> Self {
        Self { batch: batch.clone(), picked: None, millis }
    }

    pub fn picked(batch: &Batch, indexes: Vec<usize>, millis: i64) -> Self {
        Self { batch: batch.clone(), picked: Some(indexes), millis }
    }

    /// The run of only the event at `index` in the batch.
    pub fn only(&self, index: usize) -> Self {
        Self::all(&self.batch.slice(index..index + 1), self.millis)
    }

    /// The events, each with its index in the batch.
    pub fn indexed(&self) -> impl Iterator<Item = (usize, Event<'_>)> {
        let all = if self.picked.is_some() { 0..0 } else { 0..self.batch.len() };
        let indexes = all.chain(self.picked.iter().flatten().copied());
        indexes.filter_map(|index| Some((index, self.batch.get(index)?)))
    }

    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        self.indexed().map(|(_, event)| event)
    }
}
