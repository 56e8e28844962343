//! One generation of a log: how far it has been read, and what is known about the file that holds it.
//!
//! Scans, polls and turns all learn things about a stream. They report them through the methods here, which
//! alone change its [`Presence`], [`Precedence`] and [`Unseen`].

use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::content::{Content, SAMPLE_BYTES, Sample, Stat};
use super::framing::{Encoding, Seam};
use super::holes::Holes;
use super::rotation::is_rotated_to;
use super::state::{Role, State};
use crate::compressed::MAGIC_BYTES;
use crate::writers::Writers;

pub struct Stream {
    /// What the cursor stores. A change that must be stored even without events goes through [`Self::edit`].
    pub state: State,
    pub position: u64,
    /// The group that matches the label. Without one the stream is remembered, but not read.
    pub group: Option<usize>,
    /// Whether a group matches the file where it is now.
    pub is_matched: bool,
    /// The open file, which stays readable after it is deleted.
    pub content: Option<Content>,
    /// When the file was last seen to be written.
    pub active_at: Duration,
    /// The length at which reading ends, if the source is to finish.
    pub stop_at: Option<u64>,
    /// The position and the length in the last cursor that the channels are known to have.
    pub stored: Range<u64>,
    /// Known once the file is long enough to show a byte order mark.
    pub encoding: Option<Encoding>,
    pub holes: Holes,
    presence: Presence,
    precedence: Precedence,
    unseen: Unseen,
    last_turn: TurnEnd,
    is_edited: bool,
}

/// Whether the file at a stream's path holds its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// It did at the last look.
    Present,
    /// It may not. The stream is not read until a scan has decided.
    Suspect,
    /// It does not. A file that was open can still be read, and shows the file time at which it was deleted.
    Missing { since: Duration, deleted_at: Option<i64> },
}

/// How much of a stream is read before the younger generations of its log, so that lines stay in order.
#[derive(Debug, Clone, Copy)]
enum Precedence {
    None,
    UpTo(u64),
    /// All that its next turn finds in the file. It has just been rotated, and may have grown before that.
    ToEnd,
}

/// What a stream's file may hold beyond the known length. It decides what is reported if the file vanishes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unseen {
    /// Nothing at the last look, and no write has been noticed since.
    Nothing,
    Unknown,
    /// It was written to, and gained at least this many bytes.
    Written(u64),
}

/// How a stream's turn ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TurnEnd {
    Advanced,
    /// The file was measured, and has nothing that can be sent now.
    Waiting,
    /// The file holds other content.
    Replaced,
    Failed,
}

/// What is known about a stream.
impl Stream {
    pub fn presence(&self) -> Presence {
        self.presence
    }

    pub fn unseen(&self) -> Unseen {
        self.unseen
    }

    pub fn last_turn(&self) -> TurnEnd {
        self.last_turn
    }

    pub fn is_read(&self) -> bool {
        self.state.role == Role::Followed && self.group.is_some()
    }

    pub fn unread_bytes(&self) -> u64 {
        if self.is_read() { self.state.length.saturating_sub(self.position) } else { 0 }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.presence, Presence::Missing { .. })
    }

    /// Whether it has neither a file in the folders nor an open one.
    pub fn is_orphan(&self) -> bool {
        self.is_missing() && self.content.is_none()
    }

    /// Whether it is the generation that is being written.
    pub fn is_live(&self) -> bool {
        self.state.role == Role::Followed && !self.is_missing() && self.state.path == self.state.home
    }

    /// Whether its file is still there, under a name other than the log's.
    pub fn is_rotated(&self) -> bool {
        !self.is_missing() && self.state.path != self.state.home
    }

    /// Sorts the generations of a log, oldest first.
    pub fn order(&self) -> (bool, u64, i64) {
        (self.is_live(), self.state.generation.number, self.state.stat.modified)
    }

    /// Whether the younger generations of its log must wait for it.
    pub fn goes_first(&self) -> bool {
        match self.precedence {
            Precedence::None => false,
            Precedence::UpTo(end) => self.position < end,
            Precedence::ToEnd => true,
        }
    }

    /// Whether its open file is as it was at the last look. A file that cannot be asked may not be.
    pub fn is_open_and_unwritten(&self) -> bool {
        let stat = self.content.as_ref().and_then(|content| content.stat().ok());
        stat.is_some_and(|stat| stat.is_unwritten_since(&self.state.stat))
    }

    /// Whether it is read, and a later start will not find its file.
    pub fn ends_at_stop(&self) -> bool {
        self.is_read() && self.content.as_ref().map_or(self.is_missing(), Content::is_deleted)
    }

    /// Whether a stop could lose lines: it ends then, and the channels lack part of it.
    pub fn is_at_risk(&self) -> bool {
        let is_unstored = self.position > self.stored.start || self.state.length > self.stored.end;
        let has_more = || self.unread_bytes() > 0 || !self.is_open_and_unwritten();
        self.ends_at_stop() && (is_unstored || (self.content.is_some() && has_more()))
    }

    /// Whether this is the file that held its content, and may still.
    pub fn owns(&self, stat: &Stat) -> bool {
        !self.state.overwritten && stat.id.is(self.state.stat.id)
    }

    /// Whether `content` is still all that the stream has seen. After `copytruncate` the inode is the same and the
    /// file may have regrown, so only the samples can tell.
    pub fn is_intact(&self, content: &mut Content, stat: &Stat) -> io::Result<bool> {
        let state = &self.state;
        // Checking the other samples would unpack the whole file.
        if content.is_compressed() && stat.is_unwritten_since(&state.stat) {
            return content.holds(state.head.whole);
        }
        Ok(!self.has_turned_compressed(content, stat)?
            && content.holds(state.head.whole)?
            && content.length(stat)? >= state.length
            && content.holds(state.tail)?
            && content.holds(state.lookahead)?)
    }

    /// Whether a file that was too short to show its format has turned out to be compressed.
    pub fn has_turned_compressed(&self, content: &Content, stat: &Stat) -> io::Result<bool> {
        let known = &self.state.stat;
        Ok(known.size < MAGIC_BYTES as u64
            && !stat.is_unwritten_since(known)
            && content.format_now()?.is_some())
    }
}

/// What happens to a stream.
impl Stream {
    pub fn new(state: State, position: u64, group: Option<usize>, now: Duration) -> Self {
        let missing = Presence::Missing { since: now, deleted_at: None };
        Self {
            presence: if state.role == Role::Gone { missing } else { Presence::Present },
            precedence: if state.path == state.home {
                Precedence::None
            } else {
                Precedence::UpTo(state.length)
            },
            state,
            position,
            group,
            is_matched: false,
            content: None,
            active_at: now,
            stop_at: None,
            stored: 0..0,
            encoding: None,
            holes: Holes::default(),
            unseen: Unseen::Unknown,
            last_turn: TurnEnd::Waiting,
            is_edited: false,
        }
    }

    /// The state, for a change that the next put must store even if it has no events.
    pub fn edit(&mut self) -> &mut State {
        self.is_edited = true;
        &mut self.state
    }

    /// Whether the state was edited since the last call. The caller must have it stored.
    pub fn take_edited(&mut self) -> bool {
        std::mem::take(&mut self.is_edited)
    }

    /// Notes that the file holds nothing beyond the known length.
    pub fn seen_to_end(&mut self) {
        self.unseen = Unseen::Nothing;
    }

    /// Notes that the file may have been written since it was measured.
    pub fn may_have_grown(&mut self) {
        if self.unseen == Unseen::Nothing {
            self.unseen = Unseen::Unknown;
        }
    }

    /// Notes that the file was written, and had reached at least this size, before its content vanished.
    pub fn had_grown_to(&mut self, size: u64) {
        self.unseen = Unseen::Written(size.saturating_sub(self.state.stat.size));
    }

    /// Stops reading until a scan has checked the file.
    pub fn suspect(&mut self) {
        if !self.is_missing() {
            self.presence = Presence::Suspect;
        }
    }

    /// Notes that its file is at `path`, and returns whether that is a new place.
    pub fn found_at(&mut self, path: &Path, is_matched: bool, now: Duration) -> bool {
        self.presence = Presence::Present;
        if self.state.path.as_os_str() == path.as_os_str() {
            return false;
        }
        let state = self.edit();
        state.path = path.into();
        // `mv a.log b.log` moves the log itself, whose next rotation will be named after `b.log`.
        if is_matched && state.role == Role::Followed && !is_rotated_to(path, &state.home) {
            state.home = state.path.clone();
        }
        self.precedence = if state.path == state.home { Precedence::None } else { Precedence::ToEnd };
        self.active_at = now;
        true
    }

    /// Notes that no file in the folders holds its content.
    pub fn lose_file(&mut self, now: Duration) {
        // Unlinking is the last thing that moves a file's time of change.
        let deleted_at = self.content.as_ref().and_then(|open| open.stat().ok()).map(|stat| stat.changed);
        self.presence = Presence::Missing { since: now, deleted_at };
        self.precedence = Precedence::ToEnd;
    }

    /// Notes that the watcher holds the file which the stream has lost, and saw it last at `path`.
    pub fn found_deleted(&mut self, path: &Path, stat: &Stat, now: Duration) {
        if *self.state.path != *path {
            self.edit().path = path.into();
        }
        if let Presence::Missing { deleted_at, .. } = &mut self.presence {
            *deleted_at = Some(stat.changed);
        }
        self.precedence = Precedence::ToEnd;
        self.active_at = now;
    }

    /// Goes on in another file, which has `length` bytes of the same content. [`Self::found_at`] must follow.
    pub fn change_file(&mut self, path: &Path, stat: Stat, length: u64) {
        let state = self.edit();
        // A copy may end within the head, or before a place where the original had paused.
        if length < state.head.whole.end() {
            state.head.whole = state.head.first_line;
        }
        state.cut = state.cut.filter(|cut| *cut <= length);
        if state.role == Role::Gone {
            state.role = Role::Followed;
        }
        state.stat = stat;
        state.length = length;
        state.overwritten = false;
        state.lookahead = Sample::default();
        self.precedence = if *state.home == *path { Precedence::None } else { Precedence::UpTo(length) };
        self.unseen = Unseen::Unknown;
        self.stop_at = None;
    }

    /// Stops waiting for the content of an orphan. It is only remembered, as far as it was read.
    pub fn give_up(&mut self) {
        if self.state.role != Role::Gone {
            self.edit().role = Role::Gone;
            self.state.length = self.position;
            self.state.carried = Vec::new();
            self.is_matched = false;
        }
    }

    /// Moves the position to the end of `tail`.
    pub fn advance(&mut self, tail: Sample, seam: Seam) {
        self.position = tail.end();
        self.state.tail = tail;
        self.state.seam = seam;
        self.state.cut = self.state.cut.filter(|cut| *cut > tail.end());
        if self.state.lookahead.end() <= tail.end() {
            self.state.lookahead = Sample::default();
        }
    }

    /// Like [`Self::advance`], over bytes that make no event of this stream.
    pub fn skip(&mut self, tail: Sample) {
        self.advance(tail, Seam::Whole);
        self.is_edited = true;
    }

    pub fn end_turn(&mut self, end: TurnEnd) {
        self.precedence = match (end, self.precedence) {
            // A writer that stays with a rotated file must not hold up the next generation for ever.
            (TurnEnd::Advanced, Precedence::ToEnd) => Precedence::UpTo(self.state.length),
            (TurnEnd::Advanced, Precedence::UpTo(end)) => Precedence::UpTo(end.min(self.state.length)),
            _ => Precedence::None,
        };
        match end {
            TurnEnd::Advanced | TurnEnd::Waiting => self.seen_to_end(),
            TurnEnd::Replaced | TurnEnd::Failed => self.may_have_grown(),
        }
        self.last_turn = end;
    }

    /// Calls `with` on the file that the stream was last seen in, or returns `None` if that is gone.
    /// A file opened for the call is kept only if `keep` says so.
    pub fn with_content<T>(
        &mut self,
        keep: bool,
        with: impl FnOnce(&mut Self, &mut Content, Stat) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let keep = keep || self.content.is_some();
        let (stat, mut content) = match self.content.take() {
            Some(content) => (content.stat()?, content),
            None => match Content::open(&self.state.path) {
                Ok((content, stat)) if self.owns(&stat) => (stat, content),
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                _ => return Ok(None),
            },
        };
        let outcome = with(self, &mut content, stat);
        self.content = keep.then_some(content);
        outcome.map(Some)
    }

    /// Extends a short head, and calls `check`, which returns `None` unless it finds the stream intact. The new
    /// head is then dropped, since the file may have been truncated just before that was read.
    pub fn with_longer_head<T>(
        &mut self,
        content: &mut Content,
        check: impl FnOnce(&mut Self, &mut Content) -> io::Result<Option<T>>,
    ) -> io::Result<Option<T>> {
        let known = self.state.head;
        // The hole before a head may be filled for as long as it has not been skipped.
        let may_change = known.whole.len < SAMPLE_BYTES || known.whole.start > self.position;
        if may_change && !content.is_compressed() {
            let head = content.head()?;
            if !content.holds(known.whole)? {
                return Ok(None);
            }
            self.state.head = head;
        }
        let outcome = check(self, content);
        match outcome {
            Ok(Some(_)) => self.is_edited |= self.state.head != known,
            _ => self.state.head = known,
        }
        outcome
    }

    /// What the kernel says about the writers of its file, or `None` if that cannot be opened.
    pub fn writers(&mut self) -> Option<Writers> {
        self.with_content(false, |_, content, _| Ok(content.writers())).ok().flatten()
    }
}
