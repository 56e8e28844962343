//! Files that no stream has yet, and leaving them for a later scan.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::Scan;
use crate::compressed::MAGIC_BYTES;
use crate::taildir::content::{Content, Opening, Stat};
use crate::taildir::hold::{Held, Origin};
use crate::taildir::rotation::{STAMP_DIGITS, is_compressed_name, is_named_after, originals};
use crate::taildir::state::{Role, State, StreamId};
use crate::taildir::stream::Stream;
use crate::taildir::survey::Match;
use crate::writers::Writers;

/// A compressed file that was written this lately and is still open is not worth unpacking yet.
const PACKING: Duration = Duration::from_secs(1);
/// A finishing source leaves a file for its next run only where it would wait this long.
pub const LONG_WAIT: Duration = Duration::from_secs(60);
/// No file is left in doubt for longer than this.
pub const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct Stray {
    pub path: PathBuf,
    pub stat: Stat,
    pub matched: Option<Match>,
    /// The folders whose logs may have been rotated to here, nearest first.
    pub owners: Rc<[PathBuf]>,
    /// The files of which it could be a rotation, going by its name.
    pub originals: Vec<PathBuf>,
    pub held: Option<Held>,
    /// A group's claim to the name that the watcher saw it under.
    pub claimed: Option<Match>,
    /// Whether it has left the folders, so that `path` is only the last name that it had there.
    pub is_removed: bool,
    /// Set once it is known to repeat a stream.
    pub copy_of: Option<StreamId>,
    /// Set if it could become the heir of a stream by growing.
    pub refill: Option<Patience>,
    pub fate: Fate,
    opening: Option<Opening>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Open,
    /// It has a stream now.
    Taken,
    /// It is left for a later scan.
    Later,
}

/// How long a file may take to show what it is.
#[derive(Debug, Clone, Copy)]
pub struct Patience {
    /// Since it was last written.
    pub silence: Duration,
    /// Since it was first in doubt.
    pub total: Duration,
}

#[derive(Debug, Clone, Copy)]
pub struct Doubt {
    since: Duration,
    written_at: Duration,
    stat: Stat,
}

impl Stray {
    pub fn new(path: PathBuf, stat: Stat, matched: Option<Match>, owners: Rc<[PathBuf]>) -> Self {
        let originals = originals_in(&path, &owners);
        Self {
            path,
            stat,
            matched,
            owners,
            originals,
            held: None,
            claimed: None,
            is_removed: false,
            copy_of: None,
            refill: None,
            fate: Fate::Open,
            opening: None,
        }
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

    /// Whether the watcher saw it made at `home` and renamed. It is then a generation, whatever it holds.
    pub fn was_rotated_from(&self, home: &Path) -> bool {
        self.path != home && self.origin().is_some_and(|origin| origin.is_created && origin.path == home)
    }

    /// Whether it is in a place that the stream's file may have been rotated to.
    pub fn is_near(&self, state: &State) -> bool {
        self.path.parent() == state.path.parent()
            || self.owners.iter().any(|owner| Some(owner.as_path()) == state.home.parent())
    }

    /// Whether its name says that it comes from the stream's log.
    pub fn is_named_for(&self, state: &State) -> bool {
        let is_original = |path: &PathBuf| **path == *state.home || **path == *state.path;
        // Far away, the same name is that of the same program's log on another host or in another container.
        let may_mention = self.is_near(state) || self.path.file_name() != state.home.file_name();
        *self.path == *state.path
            || self.originals.iter().any(is_original)
            || self.origin().is_some_and(|origin| *origin.path == *state.home)
            || (may_mention && is_named_after(&self.path, &state.home))
    }
}

/// The files of which `path` could be a rotation, in its own folder and then in those that own it.
pub fn originals_in(path: &Path, owners: &[PathBuf]) -> Vec<PathBuf> {
    let mut found = originals(path);
    let names: Vec<_> =
        found.iter().filter_map(|original| original.file_name().map(ToOwned::to_owned)).collect();
    for owner in owners.iter().filter(|owner| Some(owner.as_path()) != path.parent()) {
        found.extend(names.iter().map(|name| owner.join(name)));
    }
    found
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
        stray.fate = Fate::Later;
        if !stray.is_removed {
            self.outcome.undecided.insert(stray.path.clone(), stray.stat);
        }
    }

    /// Leaves a stray because of an error. Half a compressed file is normal during a rotation.
    pub(super) fn postpone(&mut self, index: usize, cause: &io::Error) {
        let stray = &mut self.strays[index];
        if stray.is_removed && cause.raw_os_error().is_none() {
            // It will never be any better. What it was made from is judged on its own.
            stray.fate = Fate::Taken;
            return;
        }
        let (path, age) = (stray.path.clone(), stray.stat.age());
        self.leave(index);
        if cause.kind() != io::ErrorKind::UnexpectedEof || self.context.until_idle {
            self.trouble(&path, cause);
        }
        if cause.kind() == io::ErrorKind::UnexpectedEof {
            self.unreadable.push(path);
            // No notification says that the compressor has closed it.
            if age < 2 * PACKING && !self.context.until_idle {
                self.again_at(self.now + PACKING);
            }
        }
    }

    /// Leaves a stray that may be about to show what it is, and returns true, unless it has had its time.
    pub(super) fn doubt(&mut self, index: usize, Patience { silence, total }: Patience) -> bool {
        let Stray { stat, is_removed, .. } = self.strays[index];
        if is_removed || stat.age() >= silence || (self.context.until_idle && silence < LONG_WAIT) {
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
        self.again_at(due);
        true
    }

    /// Keeps hold of the strays that were left for later, and of the copies that a stream may have to move to.
    pub(super) fn keep_strays(&mut self) {
        let streams = &self.table.streams;
        let is_needed = |original: StreamId| {
            streams
                .get(&original)
                .is_some_and(|original| original.is_at_home() || original.unread_bytes() > 0)
        };
        let is_fresh = |stream: &&Stream| self.now < stream.active_at + self.config.idle_timeout;
        let copies: HashSet<_> = streams
            .values()
            .filter(|copy| matches!(copy.state.role, Role::CopyOf(original) if is_needed(original)))
            .filter(is_fresh)
            .map(|copy| copy.state.stat.id)
            .collect();
        self.outcome
            .held
            .extend(self.held_by_streams.drain(..).filter(|held| copies.contains(&held.stat.id)));
        for stray in std::mem::take(&mut self.strays) {
            let Some(mut held) = stray.held else { continue };
            if stray.fate == Fate::Later || copies.contains(&stray.stat.id) {
                (held.path, held.is_removed) = (stray.path, stray.is_removed);
                self.outcome.held.push(held);
            }
        }
    }
}
