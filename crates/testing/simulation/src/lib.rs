//! A seeded simulation of a whole agent.
//!
//! One thread steps the real source drivers, channels, sink drivers, groups, `dedup`, `window` and
//! `hdfs` sink in a random order, on a simulated disk, clock and remote destination. The seed also picks
//! the topology.
//!
//! | Where | Faults |
//! |---|---|
//! | Disk | Power cuts that tear and reorder writes, failed writes and fsyncs, a full disk, a flipped bit |
//! | Process | Kills at any change to the disk, also during recovery |
//! | Every remote call | Failed, applied with the reply lost, applied late |
//! | Configuration | Renames, other types and folders, parts added and removed, and reverts, by restart and by reload |
//!
//! The ledger must add up throughout. Then the faults stop and the agent must drain. The output must
//! equal the input as far as each flow promises, and must be what the ledger says. The agent's own
//! verdict must be clean exactly when that count is.
//!
//! `cargo test -p tailrace-simulation` runs a few hundred seeds. `SEEDS=0..100000` picks others.

mod bugs;
mod edits;
mod ledger;
mod process;
mod remote;
mod sources;
#[cfg(test)]
mod tests;
mod topology;
mod verdict;
mod world;

pub use bugs::Bug;
pub use world::{Run, run, run_with_bug};
