//! `cargo xtask crash`: what survives `kill -9`.

mod hdfs;
mod kafka;
pub mod kills;
mod local;
mod relay;
mod tiers;

use crate::scenario::Scenario;

/// Every crash run. The first is the default.
#[rustfmt::skip]
pub const ALL: &[Scenario] = &[
    local::FILE,
    local::ROLLS,
    local::MEMORY,
    hdfs::SCENARIO,
    tiers::HOP,
    tiers::FAILOVER,
    kafka::SINK,
    kafka::CHANNEL,
    kafka::SOURCE,
    kafka::TAKEOVER,
];
