//! `cargo xtask bench`: speed, memory and latency against their targets.

mod backlog;
mod batch_size;
mod defaults;
mod hop;
mod kafka;
pub mod limit;
mod quiet;
mod reference;
mod routing;
mod tailing;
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
    tailing::MANY_FILES,
    tailing::CHURN,
    tailing::MULTILINE,
    hop::ONE_HOP,
    hop::CONNECTIONS,
    kafka::SCENARIO,
];
