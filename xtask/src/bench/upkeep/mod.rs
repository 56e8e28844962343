//! The upkeep of an Iceberg table while an agent writes to it at a very short checkpoint interval.
//! In these scenarios `--lines` is the number of checkpoints.

mod history;
mod small_files;
mod spark;
mod stream;

use crate::scenario::Scenario;

pub const ALL: &[Scenario] = &[small_files::SCENARIO, history::SCENARIO, spark::SCENARIO];
