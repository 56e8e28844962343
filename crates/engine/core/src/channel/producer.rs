//! A channel as one source sees it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::source::{Cursor, StreamName};
use crate::{Batch, Counts, Result};

/// Stores one source's events, together with its position.
pub trait Producer: Send + Sync {
    /// What the channel holds for the source. It is empty if the source has never stored anything.
    fn stored(&self) -> SourceRecord;

    /// How many of a batch's first events fit now.
    fn room(&self, batch: &Batch) -> usize;

    /// Stores a deposit, waiting at most `wait` for room. `None` means that nothing was stored.
    fn put(&self, deposit: &Deposit, wait: Duration) -> Result<Option<Ticket>>;

    /// Like [`put`](Self::put), but goes beyond the capacity, for a few events that cannot wait for room.
    fn overfill(&self, deposit: &Deposit, wait: Duration) -> Result<Option<Ticket>>;

    /// Stands for everything put so far, by any source.
    fn latest(&self) -> Ticket;

    /// Calls `then` once a client may be told that the put is stored. It may run on any thread.
    fn when_accepted(&self, ticket: Ticket, then: Box<dyn FnOnce() + Send>);

    /// Whether the put would survive a power cut, here or at its destination.
    fn is_safe(&self, ticket: Ticket) -> bool;
}

/// Names a put, and all puts before it, within one run of a channel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    /// How many records the log had.
    pub records: u64,
    /// How many events had been put.
    pub events: u64,
}

impl Ticket {
    /// Whether `other` is no further on than this, in records and in events.
    pub fn covers(self, other: Self) -> bool {
        other.records <= self.records && other.events <= self.events
    }
}

/// Events and the source's position after them, stored together or not at all.
#[derive(Debug, Clone, Default)]
pub struct Deposit {
    /// The events, if any.
    pub batch: Batch,
    /// What changes for the source.
    pub update: SourceUpdate,
}

/// A change to a [`SourceRecord`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceUpdate {
    /// Changes to streams, in order.
    pub streams: Vec<(StreamName, StreamUpdate)>,
    /// Increases to the source's counts.
    pub counts: Counts,
}

/// A change to one stream.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamUpdate {
    /// Stores a cursor, and raises the mark to its position.
    Cursor(Cursor),
    /// Raises the mark only, after a part of a put that was cut.
    Mark(u64),
    /// Forgets the stream.
    Retire,
}

/// What a channel holds for a source.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceRecord {
    /// The streams that were announced and not retired.
    pub streams: BTreeMap<StreamName, Stream>,
    /// The source's counts over the channel's life.
    pub counts: Counts,
}

/// What a channel holds for a stream.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    /// Where the source can continue. It is at or below the mark.
    pub cursor: Cursor,
    /// The channel has seen everything below this position, and ignores it if it comes again.
    pub mark: u64,
}

impl SourceRecord {
    /// Applies a change.
    pub fn apply(&mut self, update: &SourceUpdate) {
        for (name, change) in &update.streams {
            match change {
                StreamUpdate::Cursor(cursor) => {
                    let stream = self.streams.entry(name.clone()).or_default();
                    stream.mark = stream.mark.max(cursor.position);
                    if cursor.position >= stream.cursor.position {
                        stream.cursor.clone_from(cursor);
                    }
                }
                StreamUpdate::Mark(mark) => {
                    if let Some(stream) = self.streams.get_mut(name) {
                        stream.mark = stream.mark.max(*mark);
                    }
                }
                StreamUpdate::Retire => drop(self.streams.remove(name)),
            }
        }
        self.counts.add_all(&update.counts);
    }
}
