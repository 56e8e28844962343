//! What a stopped Flume's sinks may have written without committing it.
//!
//! Flume rolls an interrupted batch back and leaves the part that it had written. The import of its
//! backlog asks each sink's plan which of those events are in the output already.

use std::sync::Arc;

use crate::{Batch, Host, Result};

/// The last take transactions of one Flume channel, whichever of its sinks made them.
#[derive(Debug, Clone, Default)]
pub struct LastTakes {
    /// The newest that were committed, with none missing between them.
    pub committed: Vec<Batch>,
    /// Those that were rolled back or left open. No event is in two of them.
    pub interrupted: Vec<Batch>,
    /// When Flume last wrote to the channel, in milliseconds since 1970.
    pub unix_millis: i64,
}

/// Returns the interrupted events that the destination is certain to hold, each as the index of its
/// batch and its index within that. They will not be delivered, so any doubt leaves an event out.
/// It only reads, and may run while the sink does.
pub type FindWritten = Arc<dyn Fn(&LastTakes, &Arc<dyn Host>) -> Result<Vec<(usize, usize)>> + Send + Sync>;
