//! Drives sources and sinks, and owns the commit protocol.
//!
//! [`SourceDriver`] and [`SinkDriver`] are state machines that do one step when called, and know
//! neither threads nor the real clock. [`Agent`] gives each a thread; the model test calls them in a
//! seeded order on a simulated disk. The runtime knows no connector.

mod agent;
mod backoff;
pub mod dead_letters;
mod group;
pub mod instruments;
mod orphans;
mod pipeline;
mod port;
mod router;
mod running;
mod sink_driver;
mod source_driver;
mod trail;
mod worker;

use std::time::Duration;

pub use agent::{Agent, Options, Report, SourceReport};
pub use group::Gate;
pub use pipeline::Pipeline;
pub use port::Port;
pub use sink_driver::SinkDriver;
pub use source_driver::SourceDriver;

/// What is asked of a driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Go on.
    Run,
    /// A source takes no new input and stores what it has read. A sink delivers what the channel
    /// holds and closes its files.
    Drain,
    /// End now. A sink commits what it has taken.
    Stop,
}

/// What came of one step of a driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// It worked or waited, and wants the next step at once.
    Busy,
    /// It has failed, and will try again after this long.
    Failing(Duration),
    /// It has nothing left to do in this mode. A draining sink may get more.
    Done,
}
