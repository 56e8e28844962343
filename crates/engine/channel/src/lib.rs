//! The file and memory channels and the log under them.
//!
//! Both are one [`LocalChannel`]. They differ in when the log is synced, and a memory channel with
//! `persist = false` logs only state. `docs/channel.md` gives the format and the
//! guarantees. From the bottom up:
//!
//! | Module | Job |
//! |---|---|
//! | `frame`, `segment` | Checksummed frames in numbered files |
//! | `config` | How a channel behaves |
//! | `folders` | Locks, membership and free space of the data folders |
//! | `relocation` | Moving a closed channel's files to other folders |
//! | `log` | The queue of unsynced frames, and writing it out |
//! | `summary` | What the frames mean: the channel's durable state |
//! | `possible` | Refusing numbers that no channel writes |
//! | `recovery` | From what is on disk to a summary and a place to append |
//! | `migration` | Reading the logs of earlier releases |
//! | `reader` | Finding events on disk |
//! | `cache` | The batches that are in memory |
//! | `accounts` | The summary as the ledger needs it, also of a stopped channel |
//! | `local` | The [`Channel`](tailrace_core::channel::Channel) contract over all of that |
//! | `plan`, `keys` | From `flume.conf` to a channel |

mod accounts;
mod cache;
mod config;
mod folders;
mod frame;
mod keys;
mod local;
mod log;
mod migration;
mod plan;
mod possible;
mod ranges;
mod reader;
mod recovery;
mod relocation;
mod segment;
mod summary;
#[cfg(test)]
mod tests;
pub mod tools;

pub use accounts::{Stored, lock_file, read_stored};
pub use config::{Acceptance, Config, DEAD_LETTERS_DIR};
pub use folders::{ROSTER_FILE, channel_in, own_files, release_checkpoint_dir};
pub use keys::register;
pub use local::LocalChannel;
pub use recovery::DAMAGED_POSITIONS;
pub use relocation::{copy_tree, gather, remove_tree};
