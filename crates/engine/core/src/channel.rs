//! The contract of a channel. Only the runtime calls it.
//!
//! No call sleeps for longer than the `wait` it is given, and a call that needs a sync performs it
//! if nobody else is. With every `wait` at zero, one thread can therefore drive a whole agent.

mod accounts;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use accounts::{Accounts, Gauges, Latency, REPLAY_SOURCE, SinkAccount};
use serde::{Deserialize, Serialize};

use crate::sink::{Changes, Checkpoint, Intent, Outcome, Prepared, State};
use crate::source::{Cursor, StreamName};
use crate::{Batch, Counts, Host, Result};

/// Holds events between sources and sinks, and the durable state of both.
pub trait Channel: Send + Sync {
    /// The channel's incarnation.
    fn id(&self) -> u128;

    /// What the channel holds for a source, if it has ever stored anything.
    fn source(&self, source: &str) -> Option<SourceRecord>;

    /// How many of a batch's first events fit now.
    fn room(&self, batch: &Batch) -> usize;

    /// Stores a deposit, waiting at most `wait` for room. `None` means that nothing was stored.
    fn put(&self, source: &str, deposit: &Deposit, wait: Duration) -> Result<Option<Ticket>>;

    /// Like [`put`](Self::put), but goes beyond the capacity, for a few events that cannot wait for room.
    fn overfill(&self, source: &str, deposit: &Deposit, wait: Duration) -> Result<Option<Ticket>> {
        self.put(source, deposit, wait)
    }

    /// Stands for everything put so far.
    fn latest(&self) -> Ticket;

    /// Calls `then` once a client may be told that the put is stored. It may run on any thread.
    fn when_accepted(&self, ticket: Ticket, then: Box<dyn FnOnce() + Send>);

    /// Whether the put would survive a power cut, here or at its destination.
    fn is_safe(&self, ticket: Ticket) -> bool;

    /// Syncs everything recorded so far.
    fn sync(&self) -> Result<()>;

    /// What the channel holds for each sink that has ever stored anything.
    fn sinks(&self) -> BTreeMap<String, SinkRecord>;

    /// Lends a sink the oldest events that nobody holds, at most `limit`. It writes nothing.
    fn take(&self, sink: &str, limit: usize, wait: Duration) -> Result<Option<Batch>>;

    /// Whether the sink holds so much that it should checkpoint before taking more.
    fn needs_checkpoint(&self, sink: &str) -> bool;

    /// Gives back what a sink took since its last intent. It writes nothing.
    fn rollback(&self, sink: &str);

    /// Changes a sink's state, and returns once that is synced.
    fn record(&self, sink: &str, destination: &Destination, changes: Changes) -> Result<()>;

    /// The checkpoint that [`intend`](Self::intend) would record now.
    fn next_checkpoint(&self, sink: &str) -> Checkpoint;

    /// Binds what a sink took to a proposal, and returns once that and the events are synced. After
    /// an error the intent may be open all the same.
    fn intend(&self, sink: &str, destination: &Destination, proposal: Proposal) -> Result<Intent>;

    /// Ends a sink's open intent.
    fn settle(&self, sink: &str, outcome: Outcome) -> Result<()>;

    /// Releases what a sink took without an intent, for a sink that has already delivered it.
    fn release(&self, sink: &str, counts: Counts) -> Result<()>;

    /// Gives the events of a sink's open intent back to be taken again, and returns how many there
    /// are. The intent stays open, so they may be delivered twice.
    fn hand_over(&self, sink: &str) -> Result<u64>;

    /// The first events of a sink's open intent from index `from` on, and the index of the first.
    fn replay(&self, sink: &str, from: u64) -> Result<Option<(u64, Batch)>>;

    /// Does background work (writing, syncing, deleting), waiting at most `wait` for some.
    fn maintain(&self, wait: Duration) -> Result<()>;

    /// Ends every wait in progress, so that the callers can look at their stop signals.
    fn wake(&self);

    /// Syncs and marks a clean stop.
    fn close(&self) -> Result<()>;

    /// How full the channel is.
    fn status(&self) -> Status;

    /// Every count at one moment, without the sinks' state or the sources' cursors.
    fn accounts(&self) -> Accounts {
        Accounts::default()
    }

    /// How its partitions move, if they do.
    fn partitioned(&self) -> Option<&dyn crate::takeover::Partitioned> {
        None
    }
}

/// What a channel gets when it is opened.
#[derive(Clone)]
pub struct ChannelContext {
    /// The channel's name in the configuration.
    pub name: String,
    /// Where to keep state if the channel's keys name no folder.
    pub default_dir: std::path::PathBuf,
    /// Time and randomness.
    pub host: Arc<dyn Host>,
}

/// Names a put, and all puts before it, within one run of a channel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    /// How many records the log had.
    pub records: u64,
    /// How many events had been put.
    pub events: u64,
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

/// What a sink writes to. State recorded for one destination is never handed to a sink for another.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    /// The sink's type.
    pub kind: String,
    /// The cluster, table or peer, without secrets. It names only what an instance must share with
    /// its predecessor in order to settle that one's intent and state.
    pub address: String,
}

/// What the runtime asks a channel to record as an intent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    /// What the sink prepared.
    pub prepared: Prepared,
    /// Increases to the sink's counts.
    pub counts: Counts,
    /// The events that the sink rejected, as the index and bodies of an encoded [`Batch`].
    pub dead_letters: Option<(Vec<u8>, bytes::Bytes)>,
}

/// What a channel holds for a sink.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkRecord {
    /// Where the state and the open intent belong.
    pub destination: Destination,
    /// The sink's state.
    pub state: State,
    /// The number of the last intent.
    pub attempted: u64,
    /// The number of the last committed intent.
    pub committed: u64,
    /// The intent that is not yet settled.
    pub open: Option<(Checkpoint, Proposal)>,
    /// The sink's counts over the channel's life.
    pub counts: Counts,
}

/// How full a channel is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Status {
    /// Events that no sink holds.
    pub queued: u64,
    /// Events that sinks have taken and not yet released.
    pub taken: u64,
    /// Events that were put, over the channel's life.
    pub accepted: u64,
    /// Those of them that damage destroyed.
    pub lost: u64,
    /// Those of them that were only in memory when a process ended.
    pub forgotten: u64,
    /// Other counts, since the channel was opened.
    pub counts: Counts,
}
