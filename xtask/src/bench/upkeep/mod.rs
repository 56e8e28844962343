//! The upkeep of an Iceberg table while an agent writes to it at a very short checkpoint interval.
//! In these scenarios `--lines` is the number of checkpoints.

pub mod history;
pub mod small_files;
pub mod spark;
mod stream;
