//! What a release stored on real servers opens whole in this build and is carried on.
//!
//! These work like the tests in `agent/release`. A fixture holds only the agent's side, so after a restore each
//! test gives its server what the release had left there.

#[cfg(feature = "jdbc")]
pub mod jdbc;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "rocketmq")]
pub mod rocketmq;
#[cfg(any(feature = "iceberg", feature = "paimon", feature = "s3"))]
mod stores;
