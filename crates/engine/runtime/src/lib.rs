//! Drives sources and sinks, and owns the commit protocol.
//!
//! [`SourceDriver`] and [`SinkDriver`] are state machines that do one step when called, and know
//! neither threads nor the real clock. [`Agent`] gives each a thread; the simulation calls them in a
//! seeded order on a simulated disk. The runtime knows no connector.
//!
//! The commit protocol is in `sink_driver/commit.rs`.

mod agent;
mod backoff;
mod by_hand;
pub mod crashes;
pub mod dead_letters;
mod edit;
mod exposure;
mod group;
mod guarded;
pub mod instruments;
mod open_channel;
mod orphans;
mod own_record;
mod pipeline;
mod replay;
mod router;
mod running;
mod sink_driver;
mod source_driver;
mod stand_in;
mod stop_request;
mod trail;
mod unread;
mod worker;

use std::sync::Arc;
use std::time::Duration;

pub use agent::Agent;
pub use by_hand::settle_by_hand;
pub use edit::{Changeover, Departure, Leaving, departures, settle_sinks};
pub use exposure::count_crash;
pub use group::Gate;
pub use guarded::explanation;
pub use open_channel::OpenChannel;
pub use pipeline::Pipeline;
pub use replay::{Flows, continued_sources};
pub use running::Report;
pub use sink_driver::{Rehearsal, Rehearsed, SinkDriver};
pub use source_driver::SourceDriver;
pub use stop_request::StopRequest;
use tailrace_core::Host;
use tailrace_disk::{Disk, OsDisk};
pub use unread::context_at_next_start;

/// How to run an agent.
#[derive(Clone)]
pub struct Options {
    /// Time and randomness.
    pub host: Arc<dyn Host>,
    /// The disk that the channels' folders are on.
    pub disk: Arc<dyn Disk>,
    /// Whether to end once the input that exists now is delivered.
    pub until_idle: bool,
    /// Sinks of an earlier configuration whose unsettled commit is to be given up, and sources that may read
    /// again what only some of their channels have.
    pub abandon: Vec<String>,
    /// Channels of an earlier configuration whose events may stay where they are.
    pub leave: Vec<String>,
    /// How another thread begins the stop.
    pub stop: StopRequest,
    /// Called when the agent should be stopped: it is idle as asked, or failures have left it nothing to do.
    pub on_end: Arc<dyn Fn() + Send + Sync>,
}

impl Options {
    /// For an agent on the real disk that runs until it is stopped, and gives nothing up.
    pub fn new(host: Arc<dyn Host>, on_end: Arc<dyn Fn() + Send + Sync>) -> Self {
        let (abandon, leave, stop) = Default::default();
        Self { host, disk: Arc::new(OsDisk), until_idle: false, abandon, leave, stop, on_end }
    }
}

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
