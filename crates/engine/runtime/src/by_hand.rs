//! Settling an open intent on the operator's word.

use tailrace_core::Result;
use tailrace_core::channel::{Channel, Resumed};
use tailrace_core::sink::{Checkpoint, Outcome};

use crate::dead_letters::Store;

/// Records how a sink's commit in doubt ended, and returns its checkpoint if there was one. No instance of the sink
/// may be running.
pub fn settle_by_hand(
    channel: &dyn Channel,
    dead_letters: &Store,
    sink: &str,
    outcome: Outcome,
) -> Result<Option<Checkpoint>> {
    let Resumed::InDoubt(open) = channel.consumer(sink).resume()? else { return Ok(None) };
    let checkpoint = open.checkpoint().clone();
    if outcome == Outcome::Committed {
        dead_letters.keep(channel.id(), sink, checkpoint.number, open.proposal())?;
    }
    open.settle(outcome)?;
    channel.sync()?;
    Ok(Some(checkpoint))
}
