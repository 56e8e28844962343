//! Files that no stream has yet, and leaving them for a later scan.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Scan;
use crate::compressed::MAGIC_BYTES;
use crate::taildir::content::{Content, Opening, Stat};
use crate::taildir::hold::{Held, Origin};
use crate::taildir::rotation::{STAMP_DIGITS, is_compressed_name, is_named_after};
use crate::taildir::state::{Role, State, StreamId};
use crate::taildir::survey::{Match, Owners};
use crate::writers::Writers;

/// A compressed file that was written this lately and is still open is not worth unpacking yet.
const PACKING: Duration = Duration::from_secs(1);
/// A finishing source leaves a file for its next run only where it would wait this long.
pub const LONG_WAIT: Duration = Duration::from_secs(60);
/// No file is left in doubt for longer than this.
pub const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// A file that a scan has not given to a stream.
#[derive(Default)]
pub struct Stray {
    pub path: PathBuf,
    pub stat: Stat,
    pub matched: Option<Match>,
    pub owners: Owners,
    /// The files of which it could be a rotation, going by its name.
    pub originals: Vec<PathBuf>,
    pub held: Option<Held>,
    /// The group that matches the name that the watcher saw it under.
    pub once_matched: Option<Match>,
    /// Whether it has left the folders, so that `path` is only the last name that it had there.
    pub is_removed: bool,
    /// Set once it is known to repeat a stream.
    pub copy_of: Option<StreamId>,
    /// Set if it could become the replacement of a stream's file by growing.
    pub refill: Option<Wait>,
    pub decision: Decision,
    opening: Option<Opening>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Decision {
    #[default]
    Open,
    /// It has a stream now, or will never need one.
    Done,
    /// It is left for a later scan.
    Later,
}

/// How long a file may take to show what it is.
#[derive(Debug, Clone, Copy)]
pub struct Wait {
    /// Since it was last written.
    pub silence: Duration,
    /// Since it was first in doubt.
    pub total: Duration,
}

impl Wait {
    pub fn at_most(total: Duration) -> Self {
        Self { silence: total, total }
    }
}

/// How long a file has been waited for.
#[derive(Debug, Clone, Copy)]
pub struct Doubt {
    since: Duration,
    written_at: Duration,
    stat: Stat,
}

impl Stray {
    pub fn new(path: PathBuf, stat: Stat, matched: Option<Match>, owners: Owners) -> Self {
        Self { originals: owners.originals(&path), path, stat, matched, owners, ..Self::default() }
    }

    /// Opens the file. If another has taken its name, it counts as not found.
    pub fn open(&self) -> io::Result<(Content, Stat)> {
        let (content, stat) = match &self.held {
            Some(held) => Content::of(held.file.clone())?,
            None => open_seen(&self.path, self.stat)?,
        };
        if content.is_compressed() && stat.age() < PACKING && content.writers() == Writers::Yes {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it is still being compressed"));
        }
        Ok((content, stat))
    }

    pub fn opening(&mut self) -> io::Result<&Opening> {
        let opening = match self.opening.take() {
            Some(opening) => opening,
            None => self.open()?.0.opening()?,
        };
        Ok(self.opening.insert(opening))
    }

    /// Whether it says by its name that it is compressed, and is too short to show it.
    pub fn is_barely_begun(&self, content: &Content) -> bool {
        is_compressed_name(&self.path) && !content.is_compressed() && self.stat.size < MAGIC_BYTES as u64
    }

    /// Whether it started with other bytes, or fewer, when it was offered to the streams without a file.
    pub fn was_offered_without(&self, opening: &Opening) -> bool {
        self.opening.as_ref().is_some_and(|offered| offered.bytes != opening.bytes)
    }

    /// Whether its first line has enough digits to hold a time, which a header has not.
    pub fn starts_with_time(&self) -> bool {
        let bytes = self.opening.iter().flat_map(|opening| &opening.bytes);
        bytes.take_while(|byte| **byte != b'\n').filter(|byte| byte.is_ascii_digit()).count() >= STAMP_DIGITS
    }

    /// The log's name that the watcher saw it under.
    pub fn origin(&self) -> Option<&Origin> {
        self.held.as_ref()?.origin.as_ref()
    }

    /// Whether a group matches it, or did so under an earlier name.
    pub fn is_asked_for(&self) -> bool {
        self.matched.is_some() || self.origin().is_some()
    }

    pub fn is_at(&self, path: &Path) -> bool {
        !self.is_removed && self.path == path
    }

    /// Whether the watcher saw it under this log's name.
    pub fn was_at(&self, home: &Path) -> bool {
        self.origin().is_some_and(|origin| origin.path == home)
    }

    /// Whether the watcher saw it made at `home` and renamed. It is then a generation, whatever it holds.
    pub fn was_rotated_from(&self, home: &Path) -> bool {
        self.path != home && self.origin().is_some_and(|origin| origin.is_created && origin.path == home)
    }

    /// Whether it is in a place that the stream's file may have been rotated to.
    pub fn is_near(&self, state: &State) -> bool {
        self.path.parent() == state.path.parent() || self.owners.include(&state.home)
    }

    /// Whether its name says that it comes from the stream's log.
    pub fn is_named_for(&self, state: &State) -> bool {
        let is_original = |path: &PathBuf| **path == *state.home || **path == *state.path;
        // Far away, the same name is that of the same program's log on another host or in another container.
        let may_mention = self.is_near(state) || self.path.file_name() != state.home.file_name();
        *self.path == *state.path
            || self.originals.iter().any(is_original)
            || self.was_at(&state.home)
            || (may_mention && is_named_after(&self.path, &state.home))
    }
}

/// Opens the file that `seen` describes. If another has taken its name, it counts as not found.
pub fn open_seen(path: &Path, seen: Stat) -> io::Result<(Content, Stat)> {
    let (content, stat) = Content::open(path)?;
    if stat.id.is(seen.id) { Ok((content, stat)) } else { Err(io::ErrorKind::NotFound.into()) }
}

impl Scan<'_> {
    /// Leaves a stray until it changes.
    pub(super) fn leave(&mut self, index: usize) {
        let stray = &mut self.strays[index];
        stray.decision = Decision::Later;
        if !stray.is_removed {
            self.outcome.undecided.insert(stray.path.clone(), stray.stat);
        }
    }

    /// Leaves a stray because of an error. Half a compressed file is normal during a rotation.
    pub(super) fn postpone(&mut self, index: usize, cause: &io::Error) {
        let stray = &mut self.strays[index];
        if stray.is_removed && cause.raw_os_error().is_none() {
            // It will never be any better. What it was made from is judged on its own.
            stray.decision = Decision::Done;
            return;
        }
        let (path, age) = (stray.path.clone(), stray.stat.age());
        self.leave(index);
        let is_unfinished = cause.kind() == io::ErrorKind::UnexpectedEof;
        if !is_unfinished || self.context.until_idle {
            self.note_error(&path, cause);
        }
        if is_unfinished {
            self.unreadable.push(path);
            // No notification says that the compressor has closed it.
            if age < 2 * PACKING && !self.context.until_idle {
                self.outcome.scan_by(self.now + PACKING);
            }
        }
    }

    /// Leaves a stray that may be about to show what it is, and returns true, unless it has had its time.
    pub(super) fn wait_for(&mut self, index: usize, Wait { silence, total }: Wait) -> bool {
        let Stray { stat, is_removed, .. } = self.strays[index];
        let cannot_wait = self.context.until_idle && silence < LONG_WAIT;
        if is_removed || stat.age() >= silence || cannot_wait {
            return false;
        }
        let fresh = Doubt { since: self.now, written_at: self.now, stat };
        let doubt = match self.before.doubts.get(&stat.id) {
            Some(known) if stat.is_unwritten_since(&known.stat) => *known,
            Some(known) => Doubt { since: known.since, ..fresh },
            None => fresh,
        };
        self.outcome.doubts.insert(stat.id, doubt);
        let due = (doubt.written_at + silence).min(doubt.since + total);
        if self.now >= due {
            return false;
        }
        self.leave(index);
        self.outcome.scan_by(due);
        true
    }

    /// Keeps hold of the strays that were left for later, and of the copies that a stream may have to move to.
    pub(super) fn keep_held_files(&mut self) {
        // Rotation may delete a copy before the scan that finds its original truncated.
        let mut copies = HashSet::new();
        for copy in self.table.streams.values() {
            if let Role::CopyOf(original) = copy.state.role
                && let Some(original) = self.table.streams.get(&original)
                && (original.is_live() || original.unread_bytes() > 0)
                && self.now < copy.active_at + self.config.idle_timeout
            {
                copies.insert(copy.state.stat.id);
            }
        }
        let kept = &mut self.outcome.held;
        kept.extend(self.held_by_streams.drain(..).filter(|held| copies.contains(&held.stat.id)));
        for stray in self.strays.drain(..) {
            let Some(held) = stray.held else { continue };
            if stray.decision == Decision::Later || copies.contains(&stray.stat.id) {
                kept.push(Held { path: stray.path, is_removed: stray.is_removed, ..held });
            }
        }
    }
}
