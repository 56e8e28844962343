//! A channel as one sink sees it.
//!
//! A sink holds either a [`Lease`] or an [`OpenIntent`]. Each step of a commit consumes the one and
//! returns the next, so the steps cannot be taken out of order:
//!
//! ```text
//! Consumer::resume ▸ Lease, or the OpenIntent that a crash or a failure left
//! Lease            ▸ take* ▸ intend  ▸ OpenIntent
//! Lease            ▸ take* ▸ release ▸ Lease
//! OpenIntent       ▸ settle          ▸ Lease
//! ```
//!
//! ```
//! # use std::time::Duration;
//! # use tailrace_core::{Result, channel::*, sink::Outcome};
//! fn commit(mut lease: Box<dyn Lease>, to: &Destination) -> Result<Box<dyn Lease>> {
//!     lease.take(100, Duration::ZERO)?;
//!     let open = lease.intend(to, Proposal::default())?;
//!     open.settle(Outcome::Committed)
//! }
//! ```
//!
//! Nothing can be taken while an intent is open:
//!
//! ```compile_fail,E0382
//! # use std::time::Duration;
//! # use tailrace_core::{Result, channel::*, sink::Outcome};
//! fn commit(mut lease: Box<dyn Lease>, to: &Destination) -> Result<Box<dyn Lease>> {
//!     let open = lease.intend(to, Proposal::default())?;
//!     lease.take(100, Duration::ZERO)?;
//!     open.settle(Outcome::Committed)
//! }
//! ```
//!
//! Nor can an intent end twice:
//!
//! ```compile_fail,E0382
//! # use tailrace_core::{Result, channel::*, sink::Outcome};
//! fn commit(lease: Box<dyn Lease>, to: &Destination) -> Result<Box<dyn Lease>> {
//!     let open = lease.intend(to, Proposal::default())?;
//!     open.settle(Outcome::Aborted)?;
//!     open.settle(Outcome::Committed)
//! }
//! ```

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sink::{Changes, Checkpoint, Intent, Outcome, Prepared, State};
use crate::takeover::Partitions;
use crate::{Batch, Counts, Result};

/// Keeps one sink's state, and leads to its events.
pub trait Consumer: Send + Sync {
    /// What the channel holds for the sink. It is empty if the sink has never stored anything.
    fn stored(&self) -> SinkRecord;

    /// Goes on where the sink left off. It writes nothing. Whatever an earlier call led to must have
    /// been dropped.
    fn resume(&self) -> Result<Resumed>;

    /// Changes the sink's state, and returns once that is synced.
    fn record(&self, destination: &Destination, changes: Changes) -> Result<()>;

    /// Raises the sink's counts, outside any checkpoint. It does not wait for a sync.
    fn save_counts(&self, counts: Counts) -> Result<()>;

    /// Leaves the work of a failed sink to the rest of its group: its partitions, and the events of its
    /// open intent. It returns how many of those there are. The intent stays open, so they may be
    /// delivered twice.
    fn hand_over(&self) -> Result<u64>;

    /// How the sink's partitions move, if they do.
    fn partitions(&self) -> Option<&dyn Partitions> {
        None
    }
}

/// Where a sink left off.
pub enum Resumed {
    /// All its commits are settled.
    Ready(Box<dyn Lease>),
    /// It must find out how this commit ended before it takes anything.
    InDoubt(Box<dyn OpenIntent>),
}

/// The events that a sink has taken since its last checkpoint. Dropping it gives them back to be taken
/// again, which writes nothing.
pub trait Lease: Send {
    /// Adds the oldest events that nobody holds, at most `limit`. It writes nothing.
    fn take(&mut self, limit: usize, wait: Duration) -> Result<Option<Batch>>;

    /// Whether it holds so much that the sink should checkpoint before taking more.
    fn is_full(&self) -> bool;

    /// The checkpoint that [`intend`](Self::intend) would record now.
    fn checkpoint(&self) -> Checkpoint;

    /// Binds the events to a proposal, and returns once that and the events are synced. After an error
    /// the intent may be open all the same, and [`Consumer::resume`] finds it.
    fn intend(self: Box<Self>, destination: &Destination, proposal: Proposal) -> Result<Box<dyn OpenIntent>>;

    /// Releases the events without an intent, for a sink that has already delivered them, and returns the
    /// next lease.
    fn release(self: Box<Self>, counts: Counts) -> Result<Box<dyn Lease>>;
}

/// An intent that is recorded and not yet settled. Dropping it leaves it open, as a crash does.
pub trait OpenIntent: Send {
    /// Which attempt it is, and what the sink took.
    fn checkpoint(&self) -> &Checkpoint;

    /// What takes effect if it commits.
    fn proposal(&self) -> &Proposal;

    /// Its first events from index `from` on, and the index of the first.
    fn replay(&self, from: u64) -> Result<Option<(u64, Batch)>>;

    /// Stores that the spans of these partitions were delivered, before it is settled as aborted.
    fn keep_part(&mut self, _partitions: &[u32]) -> Result<()> {
        Ok(())
    }

    /// Ends it, and returns the next lease.
    fn settle(self: Box<Self>, outcome: Outcome) -> Result<Box<dyn Lease>>;

    /// The part of it that the sink is shown.
    fn intent(&self) -> Intent {
        Intent { checkpoint: self.checkpoint().clone(), prepared: self.proposal().prepared.clone() }
    }
}

/// What a sink writes to. Its state for one destination is [put away](crate::sink::former) while it has another.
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
    /// The events that the sink rejected, as an index and bodies that only the runtime reads.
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
