//! How a local channel behaves, whichever keys said so.

use std::path::PathBuf;
use std::time::Duration;

use tailrace_core::ErrorKind;
pub use tailrace_core::channel::DEAD_LETTERS_DIR;
use tailrace_core::plan::{ChannelKind, Durability};

use crate::log::WINDOW_BYTES;

/// Larger segments would only delay the return of disk space and lengthen the start.
pub(crate) const SEGMENT_BYTES: u64 = 64 << 20;
/// How often a memory channel syncs. With the time that a sync takes, a power cut costs at most a second.
const MEMORY_SYNC_EVERY: Duration = Duration::from_millis(500);

/// How a [`LocalChannel`](crate::LocalChannel) behaves.
#[derive(Debug, Clone)]
pub struct Config {
    /// Its type.
    pub kind: ChannelKind,
    /// Where segments go, in turn. If empty, [`Config::plan`] uses the channel's default folder.
    pub dirs: Vec<PathBuf>,
    /// A folder that notices when all the others are gone.
    pub checkpoint_dir: Option<PathBuf>,
    /// What events survive.
    pub durability: Durability,
    /// When clients are acknowledged.
    pub acceptance: Acceptance,
    /// The most events that wait to be taken.
    pub capacity: u64,
    /// For a memory channel, the most body bytes that wait to be taken.
    pub byte_capacity: Option<u64>,
    /// How many bytes a sink may take before it must checkpoint.
    pub taken_bytes: u64,
    /// The size from which a new segment is started.
    pub segment_bytes: u64,
    /// A segment holds at least this many times its summary. 50 keeps the two copies under 5%.
    pub summary_factor: u64,
    /// The free space below which puts wait. Zero turns the check off.
    pub minimum_free_bytes: u64,
    /// The most dead letters.
    pub dead_letter_capacity: u64,
}

/// When a channel tells a client that its events are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Acceptance {
    /// Once they are as durable as [`Config::durability`] asks.
    Stored,
    /// Once a sink has released them, for the journal of a channel whose real store is that sink's destination.
    Released,
}

impl Config {
    /// A file channel with Flume's defaults.
    pub fn file(dirs: Vec<PathBuf>) -> Self {
        Self {
            kind: ChannelKind::File,
            dirs,
            checkpoint_dir: None,
            durability: Durability::SyncBeforeAck,
            acceptance: Acceptance::Stored,
            capacity: 1_000_000,
            byte_capacity: None,
            taken_bytes: 1 << 30,
            segment_bytes: SEGMENT_BYTES,
            summary_factor: 50,
            minimum_free_bytes: 524_288_000,
            dead_letter_capacity: 100_000,
        }
    }

    /// A memory channel with Flume's defaults, whose log is in `dirs`.
    pub fn memory(dirs: Vec<PathBuf>) -> Self {
        Self {
            kind: ChannelKind::Memory,
            durability: Durability::SyncEvery(MEMORY_SYNC_EVERY),
            capacity: 100,
            taken_bytes: 8 << 20,
            segment_bytes: WINDOW_BYTES,
            // With a reserve of the same size, that is enough for the frames that are queued and a commit.
            minimum_free_bytes: 5 << 20,
            ..Self::file(dirs)
        }
    }

    /// Enough for the puts that may be queued ahead of a sink's commit, and for the commit.
    pub(crate) fn reserve_bytes(&self) -> u64 {
        self.minimum_free_bytes.min(WINDOW_BYTES + (2 << 20))
    }

    pub(crate) fn warn_of_full_disk(&self) {
        tracing::warn!(
            kind = ErrorKind::LowSpace.field(),
            "less than minimumRequiredSpace ({} bytes) is free in {}; sources wait and sinks go on until there is",
            self.minimum_free_bytes,
            self.dirs.iter().map(|dir| dir.display().to_string()).collect::<Vec<_>>().join(" and "),
        );
    }
}
