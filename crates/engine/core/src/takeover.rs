//! How partitions move between sinks, on one agent or several.
//!
//! Agents that share a channel share nothing else, so only the destination can say what has been
//! delivered. A sink that stores offsets there follows three rules:
//!
//! 1. [`Sink::claim`](crate::sink::Sink::claim) fences the partition's former owner, and only then
//!    reads where to go on.
//! 2. A commit stores each [`Span`](crate::sink::Span)'s end together with its events, and succeeds
//!    only if the span starts at the stored offset and nobody has claimed the partition since.
//! 3. After any failure it claims again.
//!
//! Who ought to own a partition is then only a matter of efficiency: two sinks that both believe
//! they do take turns, and deliver nothing twice.

use crate::Result;

/// A partition that a sink has been given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    /// Names the partitioned log and its readers, the same on every agent. A log that starts over
    /// has a new name.
    pub log: String,
    /// The partition.
    pub partition: u32,
    /// Where to go on.
    pub offset: u64,
}

/// A change to what a sink reads. It takes nothing until it has made it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Move {
    /// It gets these partitions, at the offsets that the channel knows of.
    Claim(Vec<Claim>),
    /// It commits what it has taken, and gives these partitions up.
    Yield(Vec<u32>),
}

/// One sink's share of a channel whose partitions come and go.
pub trait Partitions {
    /// A new instance of the sink has been opened, which has claimed nothing.
    fn join(&self);

    /// The move that the sink must make next.
    fn next_move(&self) -> Result<Option<Move>>;

    /// The sink has made the move. The offsets of claims are now the destination's.
    fn moved(&self, made: Move) -> Result<()>;

    /// The sink has stopped taking and its lease is empty, so others may have its partitions. Its next
    /// take asks for a share again.
    fn leave(&self);
}
