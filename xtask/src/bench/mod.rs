//! `cargo xtask bench`: speed, memory and latency against their targets.

mod backlog;
mod batch_size;
mod dedup;
mod defaults;
mod fluent_bit;
mod forecast;
mod hop;
mod iceberg;
mod jdbc;
mod kafka;
pub mod limit;
mod monitoring;
mod percentiles;
mod persist;
mod quiet;
mod reference;
mod routing;
mod shapes;
mod tailing;
pub mod timing;
mod upkeep;

use crate::scenario::Scenario;

/// Every benchmark. The first is the default.
#[rustfmt::skip]
pub const ALL: &[&[Scenario]] = &[
    &[
        reference::SCENARIO,
        shapes::SIZES,
        shapes::SCALE,
        percentiles::SCENARIO,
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
        forecast::SCENARIO,
    ],
    persist::ALL,
    iceberg::ALL,
    upkeep::ALL,
    monitoring::ALL,
    jdbc::ALL,
    dedup::ALL,
];
