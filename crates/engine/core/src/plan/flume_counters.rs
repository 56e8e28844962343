//! The counters that only some of Flume's components have.

/// Each counter's name in Flume's `/metrics`, and what it shows.
pub type FlumeCounters = &'static [(&'static str, Measure)];

/// Something that the runtime measures of a source, a sink, or a channel's [writer](super::Broker::writer).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    /// Always 0, for a step that Tailrace does not have.
    Zero,
    /// The time that it has worked, or waited for the other side.
    BusyMillis,
    /// How often it had nothing to do.
    IdlePolls,
    /// How often it failed. For a channel, the failures of its sinks count too.
    Failures,
    /// For a channel, the time that its sinks have spent in checkpoints.
    SinksCommitMillis,
}
