//! The files that are next, in `consumeOrder`.

use std::path::PathBuf;
use std::time::Duration;

use super::place::Stamp;

/// A larger spool is listed again after this many files.
const FILES_MAX: usize = 50_000;

#[derive(Default)]
pub(super) struct Queue {
    /// Once sorted, the next is last.
    files: Vec<(Rank, PathBuf, Stamp)>,
    /// Whether files were left out for lack of room.
    pub is_partial: bool,
    /// Whether a file has been taken.
    pub is_begun: bool,
    /// Until then, no younger file goes ahead of these.
    pub closed_until: Duration,
    /// The size of all that were listed and not yet taken, left out or not.
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// A file that was begun comes first, which keeps its events together.
    Begun,
    New(i64),
}

impl Queue {
    /// Adds a file. [`sort`](Self::sort) must follow the last.
    pub fn push(&mut self, rank: Rank, path: PathBuf, stamp: Stamp) {
        self.bytes = self.bytes.saturating_add(stamp.size);
        self.files.push((rank, path, stamp));
        if self.files.len() >= 2 * FILES_MAX {
            self.sort();
            self.files.drain(..FILES_MAX);
            self.is_partial = true;
        }
    }

    pub fn sort(&mut self) {
        self.files.sort_unstable_by(|a, b| b.cmp(a));
        // After a cut, a file added later may rank behind one that was left out.
        if self.is_partial && self.files.len() < 2 * FILES_MAX {
            self.files.drain(..self.files.len().saturating_sub(FILES_MAX));
        }
    }

    /// The next file as it was when it was listed.
    pub fn peek(&self) -> Option<Stamp> {
        self.files.last().map(|(_, _, stamp)| *stamp)
    }

    pub fn pop(&mut self) -> Option<(PathBuf, Stamp)> {
        let (_, path, stamp) = self.files.pop()?;
        self.bytes = self.bytes.saturating_sub(stamp.size);
        self.is_begun = true;
        Some((path, stamp))
    }
}
