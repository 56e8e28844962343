//! The `hdfs` and `file_roll` sinks.
//!
//! Both are one exactly-once sink (`sink.rs`) over a [`tailrace_storage::Storage`], and differ only in
//! their keys and in how they name files (`naming.rs`). What they keep in the channel is in
//! `records.rs`, and what they do with it after a crash is in `recovery.rs`. For Parquet and ORC,
//! `table` makes rows for that sink to spool, and `converter.rs` makes the files.

mod converter;
mod draft;
mod file_roll;
mod flume_output;
mod folders;
mod hdfs;
mod naming;
mod partitions;
mod preview;
mod publish;
mod records;
mod recovery;
mod rolls;
mod sink;
#[cfg(feature = "columnar")]
mod spool_file;
#[cfg(feature = "columnar")]
mod table;
mod task;

use std::time::Duration;

pub use file_roll::FILE_ROLL;
pub use hdfs::{HDFS, hdfs_on_disk};
use tailrace_core::plan::Registry;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

#[cfg(not(feature = "columnar"))]
const NO_COLUMNAR: &str = "this build has no Parquet or ORC; build with --features columnar";

/// Adds this crate's sinks.
pub fn register(registry: &mut Registry) {
    registry.sinks.extend([HDFS, FILE_ROLL]);
}
