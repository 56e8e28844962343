//! One run of content: what is known about it, and whether a file still holds it.

use std::io;
use std::ops::Range;
use std::time::Duration;

use tailrace_core::Result;
use tailrace_core::source::Cursor;
use tailrace_core::stored::Stored;

use super::content::{Content, SAMPLE_BYTES, Sample, Stat};
use super::framing::{Encoding, Seam};
use super::reading::Holes;
use super::state::{Role, State};
use crate::compressed::MAGIC_BYTES;

/// What is known about the file at a stream's path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Whereabouts {
    /// It held the content when last looked at.
    Present,
    /// It may not. The stream is not read until a scan has decided.
    Suspect,
    /// It does not, since this time. A descriptor that was open before can still be read.
    Missing(Duration),
}

pub struct Stream {
    pub state: State,
    pub position: u64,
    pub whereabouts: Whereabouts,
    /// The group that matches the label. Without one the stream is remembered, but not read.
    pub group: Option<usize>,
    /// Whether a group matches the file where it is now.
    pub is_matched: bool,
    pub content: Option<Content>,
    /// When the file was last seen to be written.
    pub active_at: Duration,
    /// How far it must be read before younger generations of its log are.
    pub ahead_until: u64,
    /// The length at which reading ends, if the source is to finish.
    pub stop_at: Option<u64>,
    /// Whether the state has changed in a way that must be stored even without events.
    pub unsaved: bool,
    /// The position and the length in the last cursor that the channels are known to have.
    pub stored: Range<u64>,
    pub beyond: Beyond,
    /// The file time at which its open file was deleted.
    pub deleted_at: Option<i64>,
    /// Whether the last turn met an error, which has been reported.
    pub is_failing: bool,
    /// Known once the file is long enough to show a byte order mark.
    pub encoding: Option<Encoding>,
    pub holes: Holes,
}

/// What a stream's file holds beyond the known length. It decides what is reported if the file vanishes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Beyond {
    /// Nothing at the last look, and no write has been noticed since.
    Nothing,
    Unknown,
    /// It was written to. These are the bytes that it is known to have gained.
    Written(u64),
}

pub fn cursor(position: u64, state: &State) -> Result<Cursor> {
    Ok(Cursor { position, state: state.to_bytes()? })
}

impl Stream {
    pub fn new(state: State, position: u64, group: Option<usize>, now: Duration) -> Self {
        Self {
            ahead_until: if state.path == state.home { 0 } else { state.length },
            state,
            position,
            whereabouts: Whereabouts::Present,
            group,
            is_matched: false,
            content: None,
            active_at: now,
            stop_at: None,
            unsaved: false,
            stored: 0..0,
            beyond: Beyond::Unknown,
            deleted_at: None,
            is_failing: false,
            encoding: None,
            holes: Holes::default(),
        }
    }

    pub fn is_read(&self) -> bool {
        self.state.role == Role::Followed && self.group.is_some()
    }

    pub fn unread_bytes(&self) -> u64 {
        if self.is_read() { self.state.length.saturating_sub(self.position) } else { 0 }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.whereabouts, Whereabouts::Missing(_))
    }

    /// Whether it is the generation that is being written.
    pub fn is_at_home(&self) -> bool {
        self.state.role == Role::Followed && !self.is_missing() && self.state.path == self.state.home
    }

    /// Whether its file is still there, under a name other than the log's.
    pub fn is_rotated(&self) -> bool {
        !self.is_missing() && self.state.path != self.state.home
    }

    /// Sorts the generations of a log, oldest first.
    pub fn order(&self) -> (bool, u64, i64) {
        (self.is_at_home(), self.state.lineage.number, self.state.stat.modified)
    }

    /// Whether it is read from a file that has been deleted, so that a later start will not find it.
    pub fn is_at_risk(&self) -> bool {
        self.is_read() && self.content.as_ref().map_or(self.is_missing(), Content::is_deleted)
    }

    /// Whether it has neither a file nor a descriptor.
    pub fn is_orphan(&self) -> bool {
        self.is_missing() && self.content.is_none()
    }

    /// Whether this is the file that held its content, and may still.
    pub fn owns(&self, stat: &Stat) -> bool {
        !self.state.overwritten && stat.id.is(self.state.stat.id)
    }

    /// Calls `with` on the file that the stream was last seen in, or returns `None` if that is gone.
    /// A file opened for the call is kept only if `keep` says so.
    pub fn with_content<T>(
        &mut self,
        keep: bool,
        with: impl FnOnce(&mut Self, &mut Content, Stat) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let (mut content, stat, keep) = match self.content.take() {
            Some(content) => {
                let stat = content.stat()?;
                (content, stat, true)
            }
            None => match Content::open(&self.state.path) {
                Ok((content, stat)) if self.owns(&stat) => (content, stat, keep),
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                _ => return Ok(None),
            },
        };
        let outcome = with(self, &mut content, stat);
        self.content = keep.then_some(content);
        outcome.map(Some)
    }

    /// Whether `content` is still all that the stream has seen.
    pub fn is_intact(&self, content: &mut Content, stat: &Stat) -> io::Result<bool> {
        let state = &self.state;
        if content.is_compressed() && stat.is_unwritten_since(&state.stat) {
            return content.holds(state.head.whole);
        }
        Ok(!self.has_turned_compressed(content, stat)?
            && content.holds(state.head.whole)?
            && content.length(stat)? >= state.length
            && content.holds(state.tail)?
            && content.holds(state.witness)?)
    }

    /// Whether a file that was too short to show its format has turned out to be compressed.
    pub fn has_turned_compressed(&self, content: &Content, stat: &Stat) -> io::Result<bool> {
        let known = &self.state.stat;
        Ok(known.size < MAGIC_BYTES as u64
            && !stat.is_unwritten_since(known)
            && content.format_now()?.is_some())
    }

    /// Extends a short head. The caller must find the stream intact afterwards, or the new head is dropped.
    pub fn with_longer_head<T>(
        &mut self,
        content: &mut Content,
        check: impl FnOnce(&mut Self, &mut Content) -> io::Result<Option<T>>,
    ) -> io::Result<Option<T>> {
        let known = self.state.head;
        // The hole before a head may be filled for as long as it has not been skipped.
        let may_move = known.whole.start > self.position;
        if (known.whole.len < SAMPLE_BYTES || may_move) && !content.is_compressed() {
            let head = content.head()?;
            if !content.holds(known.whole)? {
                return Ok(None);
            }
            self.state.head = head;
        }
        let outcome = check(self, content);
        match outcome {
            Ok(Some(_)) => self.unsaved |= self.state.head != known,
            _ => self.state.head = known,
        }
        outcome
    }

    pub fn advance(&mut self, tail: Sample, seam: Seam) {
        self.position = tail.end();
        (self.state.tail, self.state.seam) = (tail, seam);
        self.state.cut.take_if(|cut| *cut <= tail.end());
        if self.state.witness.end() <= tail.end() {
            self.state.witness = Sample::default();
        }
    }
}
