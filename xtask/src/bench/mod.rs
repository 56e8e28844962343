//! `cargo xtask bench`: speed, memory and latency against their targets.

mod backlog;
mod batch_size;
mod defaults;
pub mod limit;
mod quiet;
mod reference;
mod routing;
pub mod timing;

use crate::scenario::Scenario;

/// Every benchmark. The first is the default.
#[rustfmt::skip]
pub const ALL: &[Scenario] = &[
    reference::SCENARIO,
    batch_size::SCENARIO,
    routing::SCENARIO,
    defaults::LOCAL,
    defaults::HDFS,
    backlog::FAILING_SINK,
    backlog::HELD,
    quiet::IDLE,
    quiet::LATENCY,
];
