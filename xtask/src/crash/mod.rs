//! `cargo xtask crash`: what survives `kill -9`.

mod consumer;
mod databases;
mod hdfs;
mod iceberg;
mod kafka;
pub mod kills;
mod ledger;
mod local;
mod paimon;
mod relay;
mod rocketmq;
mod s3;
mod soak;
mod stateful;
mod tiers;
pub mod usual;

use crate::scenario::Scenario;

/// Every crash run. The first is the default.
#[rustfmt::skip]
pub const ALL: &[&[Scenario]] = &[
    &[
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
        soak::SCENARIO,
    ],
    usual::ALL,
    iceberg::ALL,
    s3::ALL,
    ledger::ALL,
    databases::ALL,
    stateful::ALL,
    paimon::ALL,
    rocketmq::ALL,
];
