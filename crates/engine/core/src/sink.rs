//! The contract of a sink.
//!
//! A connector implements one of two traits:
//!
//! - [`AtLeastOnce`] delivers events as it gets them. A crash repeats those since the last checkpoint.
//! - [`Transactional`] stages events and then commits them, so it can deliver exactly once.
//!
//! Either becomes a [`Sink`], which is what the runtime drives. The runtime owns the commit protocol, and
//! calls in this order:
//!
//! ```text
//! open ▸ resolve (if an intent is open) ▸ recover ▸ { write* ▸ prepare ▸ [intent synced] ▸ commit ▸ [release] }*
//! ```
//!
//! Any error ends that sequence: the runtime drops the sink, rolls back what it took since the last
//! intent, backs off and starts again from `open`. A failure therefore runs the same code as a crash.
//!
//! If the plan promises only [`Delivery::AtLeastOnce`](crate::plan::Delivery), events are released without
//! an intent once `prepare` returns, unless the sink staged something or rejected an event.
//!
//! Interceptors may stand between the channel and a sink. So a checkpoint can have spans but no write,
//! or writes but no spans, and it can get an intent although the sink staged nothing. That checkpoint is
//! the next one's `previous` all the same.
//!
//! A sink runs on a thread of its own and may block, within its own timeouts.

mod adapter;
pub mod former;
pub mod marker;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::stored::Stored;
use crate::takeover::Claim;
use crate::{Batch, Event, Host, Reason, Result, Tally};

/// A sink that delivers events as it gets them. [`SinkPlan::at_least_once`](crate::plan::SinkPlan::at_least_once)
/// makes its plan.
pub trait AtLeastOnce: Send {
    /// Sends events, or buffers them.
    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()>;

    /// Called when the channel runs empty, and every 100 ms while it stays so.
    fn on_idle(&mut self, _recorder: &mut dyn Recorder) -> Result<()> {
        Ok(())
    }

    /// Returns once the destination has everything that was written. The channel then releases those events.
    fn flush(&mut self, _recorder: &mut dyn Recorder) -> Result<()> {
        Ok(())
    }
}

/// A sink that commits in two phases. [`SinkPlan::transactional`](crate::plan::SinkPlan::transactional) makes
/// its plan.
///
/// This is the least that it must implement:
///
/// ```
/// # use tailrace_core::{Batch, Result, sink::*};
/// struct Table;
///
/// impl Transactional for Table {
///     type Staged = ();
///     fn write(&mut self, _: &Batch, _: &mut dyn Recorder) -> Result<()> { Ok(()) }
///     fn prepare(&mut self, _: &mut Preparation<'_>) -> Result<Option<()>> { Ok(Some(())) }
///     fn commit(&mut self, _: &Checkpoint, _: ()) -> Result<()> { Ok(()) }
///     fn resolve(&mut self, _: InDoubt<'_>, _: ()) -> Result<Outcome> { Ok(Outcome::Aborted) }
/// }
/// ```
///
/// It does not compile without `commit`:
///
/// ```compile_fail,E0046
/// # use tailrace_core::{Batch, Result, sink::*};
/// # struct Table;
/// impl Transactional for Table {
/// #     type Staged = ();
/// #     fn write(&mut self, _: &Batch, _: &mut dyn Recorder) -> Result<()> { Ok(()) }
/// #     fn prepare(&mut self, _: &mut Preparation<'_>) -> Result<Option<()>> { Ok(Some(())) }
///     // ...
///     fn resolve(&mut self, _: InDoubt<'_>, _: ()) -> Result<Outcome> { Ok(Outcome::Aborted) }
/// }
/// ```
///
/// Nor without `resolve`:
///
/// ```compile_fail,E0046
/// # use tailrace_core::{Batch, Result, sink::*};
/// # struct Table;
/// impl Transactional for Table {
/// #     type Staged = ();
/// #     fn write(&mut self, _: &Batch, _: &mut dyn Recorder) -> Result<()> { Ok(()) }
/// #     fn prepare(&mut self, _: &mut Preparation<'_>) -> Result<Option<()>> { Ok(Some(())) }
///     // ...
///     fn commit(&mut self, _: &Checkpoint, _: ()) -> Result<()> { Ok(()) }
/// }
/// ```
pub trait Transactional: Send {
    /// What `commit` and `resolve` need to know of a checkpoint. The intent stores it, so it should be small.
    type Staged: Stored;

    /// What `commit` and `resolve` get for an intent in which nothing was staged. With `None` they are not
    /// called, and the intent counts as committed. A sink that must see every intent sets a value, as when its
    /// marker moves from [`Checkpoint::previous`] to [`Checkpoint::number`].
    const WHEN_EMPTY: Option<Self::Staged> = None;

    /// Stages events.
    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()>;

    /// Runs timers, and says whether a checkpoint should come before its time. It is called after
    /// every write, and with `idle` set when the channel runs empty and every 100 ms while it stays so.
    fn poll(&mut self, _idle: bool, _recorder: &mut dyn Recorder) -> Result<Urgency> {
        Ok(Urgency::Normal)
    }

    /// Makes everything written since the last checkpoint durable or ready, but not yet visible. Returns `None`
    /// if there is nothing to commit. A sink that holds offsets has something whenever the checkpoint has spans.
    fn prepare(&mut self, preparation: &mut Preparation<'_>) -> Result<Option<Self::Staged>>;

    /// Publishes what was staged. The intent is on disk by now.
    fn commit(&mut self, checkpoint: &Checkpoint, staged: Self::Staged) -> Result<()>;

    /// Settles an intent whose commit may have happened wholly, partly or not at all. It fences the old attempt
    /// before it looks, and may itself be interrupted and called again.
    fn resolve(&mut self, doubt: InDoubt<'_>, staged: Self::Staged) -> Result<Outcome>;

    /// Tidies up after the previous instance, from the state that it left. No intent is open.
    fn recover(&mut self, _state: &State, _recorder: &mut dyn Recorder) -> Result<()> {
        Ok(())
    }

    /// Names the place where the destination holds offsets, if it does: the same on every agent, and different for
    /// any other set of offsets. The channel knows by it when a partition comes back to a destination. The name may
    /// change once, when the sink creates its table.
    fn offsets_at(&self) -> Option<&str> {
        None
    }

    /// Takes a partition over, between checkpoints, and returns where to go on, as [`Claim::start`] decides.
    /// See [`takeover`](crate::takeover).
    fn claim(&mut self, claim: &Claim) -> Result<u64> {
        Ok(claim.offset)
    }

    /// Gives up a partition, between checkpoints.
    fn disown(&mut self, _partition: u32) {}
}

/// The checkpoint that a sink is asked to [prepare](Transactional::prepare).
pub struct Preparation<'a> {
    /// Which attempt this is, and what the sink took for it.
    pub checkpoint: &'a Checkpoint,
    /// Whether no write will follow, so that open files should be closed.
    pub is_last: bool,
    /// The sink's share of its channel's log.
    pub recorder: &'a mut dyn Recorder,
    /// The sink adds changes to its state here. They apply only if the checkpoint commits.
    pub changes: Changes,
}

/// The checkpoint that a sink is asked to [resolve](Transactional::resolve).
pub struct InDoubt<'a> {
    /// Which attempt it was, and what the sink took for it.
    pub checkpoint: &'a Checkpoint,
    /// Its events, for a sink that rolls forward by sending them again.
    pub events: &'a mut dyn Replay,
}

/// A sink of either kind, with its staged value as bytes. The runtime drives this trait, and only wrappers
/// implement it by hand. [`Transactional`] describes each method.
pub trait Sink: Send {
    /// Stages or sends events.
    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()>;

    /// Runs timers, and says whether a checkpoint should come before its time.
    fn poll(&mut self, idle: bool, recorder: &mut dyn Recorder) -> Result<Urgency>;

    /// Makes everything written durable or ready. With `last` set no write will follow.
    fn prepare(
        &mut self,
        checkpoint: &Checkpoint,
        last: bool,
        recorder: &mut dyn Recorder,
    ) -> Result<Prepared>;

    /// Publishes what was prepared.
    fn commit(&mut self, intent: &Intent) -> Result<()>;

    /// Settles an intent whose commit is in doubt.
    fn resolve(&mut self, intent: &Intent, events: &mut dyn Replay) -> Result<Outcome>;

    /// Tidies up after the previous instance.
    fn recover(&mut self, state: &State, recorder: &mut dyn Recorder) -> Result<()>;

    /// Names the place where the destination holds offsets, if it does.
    fn offsets_at(&self) -> Option<&str> {
        None
    }

    /// Takes a partition over, and returns where to go on.
    fn claim(&mut self, claim: &Claim) -> Result<u64>;

    /// Gives up a partition.
    fn disown(&mut self, partition: u32);
}

/// What a sink gets when it is opened.
#[derive(Clone)]
pub struct SinkContext {
    /// The sink's name in the configuration.
    pub name: String,
    /// The incarnation of its channel, which changes when the channel's folders are wiped.
    pub channel_id: u128,
    /// Whether interceptors stand in front of it. What it is given then differs from what a [`Replay`] reads.
    pub is_intercepted: bool,
    /// Whether its channel keeps event text off the disk. What the sink stages or records must then hold none.
    pub is_volatile: bool,
    /// Time and randomness.
    pub host: Arc<dyn Host>,
    /// The sink's counts.
    pub tally: Tally,
}

/// The sink's share of its channel's log.
pub trait Recorder {
    /// Changes the sink's state now, outside any checkpoint, and returns once that is synced. Use it
    /// to name a thing before making it. Changes that change nothing cost nothing.
    fn record(&mut self, changes: Changes) -> Result<()>;

    /// Sends an event that can never be delivered to the dead-letter store, as part of the current
    /// checkpoint.
    fn reject(&mut self, event: Event<'_>, reason: &Reason);

    /// Whether the current checkpoint has dead letters, from the sink or from its interceptors.
    fn has_rejected(&self) -> bool;
}

/// A sink's durable state: [`Stored`] values by key. Keys that start with `tailrace.` are the runtime's.
pub type State = BTreeMap<String, Vec<u8>>;

/// Keys of a [`State`] to set, or with `None` to remove.
pub type Changes = BTreeMap<String, Option<Vec<u8>>>;

/// Applies `changes` to `state`.
pub fn apply_changes(state: &mut State, changes: Changes) {
    for (key, value) in changes {
        match value {
            Some(value) => state.insert(key, value),
            None => state.remove(&key),
        };
    }
}

/// The values in `state` whose keys start with `prefix`, each with the rest of its key.
pub fn values_under<'a, T: Stored>(state: &'a State, prefix: &str) -> Result<Vec<(&'a str, T)>> {
    let entries = state.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, value)));
    entries.map(|(rest, value)| Ok((rest, T::from_bytes(value)?))).collect()
}

/// When a sink wants its next checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// Not at the interval, as when commits are costly for now. A full lease or a stop still makes one.
    Later,
    /// At the configured interval.
    Normal,
    /// Now, even with no new events, as when a file is due to be published.
    Now,
}

/// Names one attempt to commit. A destination that stores markers commits by compare-and-swap from
/// `previous` to `number`, under the channel's id and the sink's name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Counts from 1. An aborted number is never used again.
    pub number: u64,
    /// The number of the last committed checkpoint, or 0.
    pub previous: u64,
    /// What the sink took, in the order it was written.
    pub spans: Vec<Span>,
}

/// A run of consecutive events in a channel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The partition, for a channel that has several. File and memory channels have only 0.
    pub partition: u32,
    /// The number of the first event.
    pub start: u64,
    /// The number after the last.
    pub end: u64,
}

/// What [`Sink::prepare`] returns.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepared {
    /// The sink's [`Transactional::Staged`] value. It is empty if nothing was staged.
    pub value: Vec<u8>,
    /// Changes to the sink's state, which apply only if the checkpoint commits.
    pub changes: Changes,
}

/// A checkpoint that is recorded in the channel and not yet settled.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    /// Which attempt this is.
    pub checkpoint: Checkpoint,
    /// What the sink prepared.
    pub prepared: Prepared,
}

/// How an intent ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The destination has the events, and the channel may delete them.
    Committed,
    /// It has none of them and never will, so they are taken again.
    Aborted,
}

/// Reads an intent's events again, in the order they were written.
pub trait Replay {
    /// The next events, with the index of their first within the checkpoint. Batch boundaries may
    /// differ from the first time. Events are missing if they were damaged on disk, were handed to
    /// another sink of a group, or were in a memory channel that has since restarted. If the channel
    /// has lost them all, it may give one empty batch, so that a copy in the intent is still sent.
    fn next(&mut self) -> Result<Option<(u64, Batch)>>;

    /// For a sink that commits one partition after another: this partition's spans did commit, with so many events.
    /// If the checkpoint is [aborted](Outcome::Aborted), they count as delivered and are not taken again.
    fn note_committed(&mut self, _partition: u32, _events: u64) {}
}
