//! The contract of a sink.
//!
//! The runtime owns the commit protocol. It calls a sink in this order:
//!
//! ```text
//! open ▸ resolve (if an intent is open) ▸ recover ▸ { write* ▸ prepare ▸ [intent synced] ▸ commit ▸ [release] }*
//! ```
//!
//! Any error ends that sequence: the runtime drops the sink, rolls back what it took since the last
//! intent, backs off and starts again from `open`. A failure therefore runs the same code as a crash.
//!
//! A sink with [`Delivery::AtLeastOnce`](crate::plan::Delivery) needs only [`Sink::write`], and
//! [`Sink::prepare`] if it buffers. Its events are released without an intent once `prepare` returns,
//! unless it prepared something or rejected an event: then it gets an intent and a commit like any other.
//!
//! Interceptors may stand between the channel and a sink. So a checkpoint can have spans but no write,
//! or writes but no spans, and `commit` and `resolve` can follow a `prepare` that returned nothing. That
//! checkpoint is the next one's `previous` all the same.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Batch, Event, Host, Result, Tally};

/// Delivers events. It runs on a thread of its own and may block, within its own timeouts.
pub trait Sink: Send {
    /// Stages or sends events.
    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()>;

    /// Runs timers, and says whether a checkpoint should come before its time. It is called after
    /// every write, and with `idle` set when the channel runs empty and every 100 ms while it stays so.
    fn poll(&mut self, _idle: bool, _recorder: &mut dyn Recorder) -> Result<Urgency> {
        Ok(Urgency::Normal)
    }

    /// Makes everything written since the last checkpoint durable or ready, but not yet visible.
    /// With `last` set no write will follow, so open files should be closed.
    fn prepare(
        &mut self,
        _checkpoint: &Checkpoint,
        _last: bool,
        _recorder: &mut dyn Recorder,
    ) -> Result<Prepared> {
        Ok(Prepared::default())
    }

    /// Publishes what was prepared. The intent is on disk by now.
    fn commit(&mut self, _intent: &Intent) -> Result<()> {
        Ok(())
    }

    /// Settles an intent whose commit may have happened wholly, partly or not at all, and may itself
    /// be interrupted and called again. It fences the old attempt before it looks. `events` reads the
    /// intent's events again, for a sink that rolls forward by sending them.
    fn resolve(&mut self, intent: &Intent, _events: &mut dyn Replay) -> Result<Outcome> {
        self.commit(intent).map(|()| Outcome::Committed)
    }

    /// Tidies up after the previous instance, from the state that it left. No intent is open.
    fn recover(&mut self, _state: &State, _recorder: &mut dyn Recorder) -> Result<()> {
        Ok(())
    }

    /// Takes a partition over, between checkpoints, and returns where to go on. A destination that
    /// holds no offset for it yet accepts the claim's. See [`takeover`](crate::takeover).
    fn claim(&mut self, claim: &crate::takeover::Claim) -> Result<u64> {
        Ok(claim.offset)
    }

    /// Gives up a partition, between checkpoints.
    fn disown(&mut self, _partition: u32) {}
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
    /// checkpoint. `reason` says why and holds no event text.
    fn reject(&mut self, event: Event<'_>, reason: &str);

    /// Whether the current checkpoint has dead letters, from the sink or from its interceptors.
    fn has_rejected(&self) -> bool;
}

/// A sink's durable state: [`Stored`](crate::stored::Stored) values by key.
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

/// When a sink wants its next checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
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
    /// What commit and resolve need: a small [`Stored`](crate::stored::Stored) value.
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
    /// another sink of a group, or were in a memory channel that has since restarted.
    fn next(&mut self) -> Result<Option<(u64, Batch)>>;
}
