//! The contract of an interceptor that remembers, and so runs in front of a sink.
//!
//! Its memory is part of that sink's checkpoints. The runtime calls it in this order:
//!
//! ```text
//! open (with the last committed value) ▸ { intercept* ▸ prepare ▸ [the sink commits] ▸ commit }*
//! ```
//!
//! Any error, its own or the sink's, drops it. The next instance must behave as if nothing had
//! happened since the checkpoint whose value it is opened with.

use std::path::PathBuf;
use std::sync::Arc;

use crate::{Batch, Event, Host, Result};

/// Drops or merges events by what it has seen before.
pub trait Stateful: Send {
    /// Gives each event one fate: it is passed on, rejected, or counted as dropped or merged.
    fn intercept(&mut self, batch: &Batch, outlet: &mut dyn Outlet) -> Result<()>;

    /// Says that the input has run out, as under `--until-idle`. More may come in a later run.
    fn drain(&mut self, _outlet: &mut dyn Outlet) -> Result<()> {
        Ok(())
    }

    /// Whether it holds so many changes that the checkpoint should come now.
    fn needs_checkpoint(&self) -> bool;

    /// Makes the changes since the last checkpoint durable, without applying them. Returns a small
    /// [`Stored`](crate::stored::Stored) value that leads to them, or `None` if nothing changed.
    fn prepare(&mut self, checkpoint: u64) -> Result<Option<Vec<u8>>>;

    /// Says that what it prepared is committed, and that the channel has synced that outcome.
    fn commit(&mut self) -> Result<()>;
}

/// Where a [`Stateful`] interceptor's events go.
pub trait Outlet {
    /// Hands events, or results made from them, to the next interceptor or the sink.
    fn pass(&mut self, batch: Batch) -> Result<()>;

    /// Sends an event to the dead-letter store. `reason` holds no event text.
    fn reject(&mut self, event: Event<'_>, reason: &str);

    /// Counts events under the interceptor's name, if the checkpoint commits.
    fn count(&mut self, effect: Effect, events: u64);
}

/// What a [`Stateful`] interceptor counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It removed the events.
    Dropped,
    /// It took them in, and will pass on results in their place.
    Merged,
    /// A plain figure, shown as `WHAT_by_NAME`. The events get a fate besides.
    Noted(&'static str),
}

/// What a [`Stateful`] interceptor gets when it is opened.
#[derive(Clone)]
pub struct StatefulContext {
    /// The interceptor's name in the configuration.
    pub name: String,
    /// A folder of its own, which may not exist yet.
    pub dir: PathBuf,
    /// What it prepared for the last committed checkpoint that changed it.
    pub committed: Option<Vec<u8>>,
    /// Its channel's incarnation and its sink's name, for the ids of events that it makes.
    pub owner: String,
    /// Time and randomness.
    pub host: Arc<dyn Host>,
}
