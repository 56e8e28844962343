//! One run of content, and reading on in it.

use std::io;
use std::time::Duration;

use tailrace_core::source::Cursor;
use tailrace_core::stored::Stored;
use tailrace_core::{BatchBuilder, Result, Tally};

use super::config::Config;
use super::content::{Content, SAMPLE_BYTES, Sample, Stat, without_trailing_nuls};
use super::framing::{Encoding, HOLE_BYTES, Seam};
use super::state::{Role, State};
use crate::shown;

/// How much a file may read in one turn, unless a single event is longer.
const TURN_BYTES: u64 = 512 << 10;
/// Below this position, the bytes read so far may be a banner that every generation starts with.
const BANNER_BYTES: u64 = 64 << 10;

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
    /// Whether nothing is thought to have been written beyond the known length.
    pub saw_end: bool,
    /// Whether the last turn met an error, which has been reported.
    pub is_failing: bool,
    encoding: Option<Encoding>,
}

/// The result of a turn.
pub enum Turn {
    Events(Box<Events>),
    /// No events, but the cursor has changed and another turn is due.
    Moved,
    /// Nothing until the file is written or, if given, this time comes.
    Waiting(Option<Duration>),
    /// The file no longer holds this content.
    Replaced,
}

/// What a turn has read.
pub struct Events {
    pub batch: BatchBuilder,
    /// A position and state to store before the events.
    pub before: Option<(u64, State)>,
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
            saw_end: false,
            is_failing: false,
            encoding: None,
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
        if content.is_gzip() && stat.is_unwritten_since(&state.stat) {
            return Ok(true);
        }
        Ok(content.holds(state.head.whole)?
            && content.length(stat)? >= state.length
            && content.holds(state.tail)?
            && content.holds(state.witness)?)
    }

    /// Extends a short head. The caller must find the stream intact afterwards, or the new head is dropped.
    pub fn with_longer_head<T>(
        &mut self,
        content: &mut Content,
        check: impl FnOnce(&mut Self, &mut Content) -> io::Result<Option<T>>,
    ) -> io::Result<Option<T>> {
        let known = self.state.head;
        if known.whole.len < SAMPLE_BYTES && !content.is_gzip() {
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

    /// Reads the next events. `finishing` says that the source is to end with what is there now.
    pub fn turn(
        &mut self,
        config: &Config,
        tally: &Tally,
        now: Duration,
        finishing: bool,
    ) -> io::Result<Turn> {
        let head = self.state.head;
        let turn = self.with_content(true, |stream, content, stat| {
            stream.with_longer_head(content, |stream, content| {
                let head_grew = stream.state.head != head;
                Reading { stream, content, stat, config, tally, now, finishing, head_grew }.run()
            })
        })?;
        Ok(turn.flatten().unwrap_or(Turn::Replaced))
    }

    fn advance(&mut self, tail: Sample, seam: Seam) {
        self.position = tail.end();
        (self.state.tail, self.state.seam) = (tail, seam);
        self.state.cut.take_if(|cut| *cut <= tail.end());
        if self.state.witness.end() <= tail.end() {
            self.state.witness = Sample::default();
        }
    }
}

/// One turn in progress.
struct Reading<'a> {
    stream: &'a mut Stream,
    content: &'a mut Content,
    stat: Stat,
    config: &'a Config,
    tally: &'a Tally,
    now: Duration,
    finishing: bool,
    /// Whether the stored head may say less than the events will.
    head_grew: bool,
}

impl Reading<'_> {
    /// Returns `None` if the file holds other content.
    fn run(mut self) -> io::Result<Option<Turn>> {
        let known = &self.stream.state;
        let is_known_gzip = self.content.is_gzip() && self.stat.is_unwritten_since(&known.stat);
        let mut length = if is_known_gzip { known.length } else { self.content.length(&self.stat)? };
        if length < known.length {
            return Ok(None);
        }
        let (position, cut) = (self.stream.position, known.cut);
        let (base, start) = (position.saturating_sub(known.tail.len), known.tail.len as usize);
        if self.finishing && position >= *self.stream.stop_at.get_or_insert(length) && length > position {
            return Ok(Some(Turn::Waiting(None)));
        }
        let encoding = self.encoding()?;
        let unit = encoding.unit();
        let mut wanted = TURN_BYTES;
        loop {
            let limit = cut.map_or(length, |cut| cut.min(length));
            let end = limit.min(position.saturating_add(wanted)).max(position);
            let mut buffer = self.content.read(base, end - base)?;
            if buffer.len() as u64 != end - base || !self.is_same_content(&buffer)? {
                return Ok(None);
            }
            // NULs at the end are room that the writer has reserved, and will be read once it is filled.
            let written = without_trailing_nuls(&buffer[start..]).len().next_multiple_of(unit);
            let padding = (buffer.len() - start).saturating_sub(written);
            if (padding >= HOLE_BYTES || padding > 0 && written == 0)
                && self.content.next_data(end)?.is_none()
            {
                buffer.truncate(start + written);
                length = position + written as u64;
            }
            let at_limit = base + buffer.len() as u64 >= limit.min(length);
            buffer.truncate(buffer.len() - (buffer.len() - start) % unit);
            self.note_growth(length);

            if self.skip(&buffer[start..], encoding)? {
                return Ok(Some(Turn::Moved));
            }
            let framed = self.config.framing.frame(&buffer, start, encoding, at_limit && cut.is_some());
            if let Some((end, seam)) = framed.end() {
                let tail = Sample::ending(base + end as u64, &buffer[..end]);
                let (after, dialect) = (self.stream.state.seam, self.config.framing.dialect);
                let batch = framed.into_events(buffer, base, after, dialect, self.tally);
                let before = self.cursor_before(tail, batch.len());
                self.stream.advance(tail, seam);
                return Ok(Some(Turn::Events(Box::new(Events { batch, before }))));
            }
            if at_limit {
                return Ok(Some(self.wait(base + buffer.len() as u64, framed.ends_mid_line)));
            }
            wanted = wanted.saturating_mul(2);
        }
    }

    /// Checked after the read, so that a truncation at any moment before it is noticed.
    fn is_same_content(&mut self, buffer: &[u8]) -> io::Result<bool> {
        let state = &self.stream.state;
        Ok(state.tail.begins(buffer)
            && (self.content.is_gzip()
                || self.content.holds(state.head.whole)? && self.content.holds(state.witness)?))
    }

    fn note_growth(&mut self, length: u64) {
        if !self.stat.is_unwritten_since(&self.stream.state.stat) {
            self.stream.active_at = self.now;
        }
        (self.stream.state.stat, self.stream.state.length) = (self.stat, length);
    }

    fn encoding(&mut self) -> io::Result<Encoding> {
        if let Some(encoding) = self.stream.encoding {
            return Ok(encoding);
        }
        let (start, charset) = (self.content.read(0, 3)?, self.config.framing.charset);
        let encoding = Encoding::of(charset, &start);
        if start.len() == 3 {
            self.stream.encoding = Some(encoding);
            if let Some((name, _)) = Encoding::marked(&start).filter(|_| charset.is_none()) {
                tracing::warn!(
                    "{} starts with a {name} byte order mark and its bytes pass unchanged; set inputCharset = {name} \
                     to drop the mark and get UTF-8",
                    shown(&self.stream.state.path)
                );
            }
        }
        Ok(encoding)
    }

    /// Steps over what belongs to no event: a byte order mark, a late newline or a hole.
    fn skip(&mut self, unread: &[u8], encoding: Encoding) -> io::Result<bool> {
        let (position, unit) = (self.stream.position, encoding.unit());
        let late_newline =
            if self.stream.state.seam == Seam::Unterminated { encoding.ending_at(unread) } else { 0 };
        let to = if position == 0 && encoding.mark_bytes > 0 && unread.len() >= encoding.mark_bytes {
            encoding.mark_bytes as u64
        } else if late_newline > 0 {
            position + late_newline as u64
        } else if unread.starts_with(&[0; HOLE_BYTES][..if position == 0 { unit } else { HOLE_BYTES }]) {
            let data = self.content.next_data(position)?.unwrap_or(position).min(self.stream.state.length);
            data - data.saturating_sub(position) % unit as u64
        } else {
            position
        };
        if to <= position {
            return Ok(false);
        }
        let tail = self.content.sample_before(to)?;
        // A truncation since the read must not leave the old head with a tail from the new content.
        if tail.end() == to && self.stream.is_intact(self.content, &self.stat)? {
            if unread.starts_with(&[0, 0][..unit]) {
                self.tally.add("skipped_nul_bytes", to - position);
            }
            self.stream.advance(tail, Seam::Whole);
            self.stream.unsaved = true;
        }
        Ok(true)
    }

    /// A channel may keep only the first of these events. While the stored cursor cannot tell this
    /// generation from the next, that would make it ignore lines of the next one.
    fn cursor_before(&mut self, end: Sample, events: usize) -> Option<(u64, State)> {
        let Stream { state, position, .. } = self.stream;
        (self.head_grew || *position < BANNER_BYTES && events > 1).then(|| {
            let witness = if state.witness.end() > end.end() { state.witness } else { end };
            (*position, State { witness, ..state.clone() })
        })
    }

    /// Decides how long the bytes up to `end`, which are no whole event, wait for their rest.
    fn wait(&mut self, end: u64, mid_line: bool) -> Turn {
        if end == self.stream.position || self.stream.state.cut.is_some() {
            return if self.stream.state.cut.take().is_some() { Turn::Moved } else { Turn::Waiting(None) };
        }
        let multiline = self.config.framing.multiline.as_ref().filter(|_| !mid_line);
        let patience = multiline.map_or(self.config.idle_timeout, |multiline| multiline.timeout);
        let due = self.stream.active_at.saturating_add(patience);
        // A file that grew during a finishing run has a writer, and the next run gets the whole event.
        let is_final =
            self.content.is_gzip() || self.stream.stop_at.is_some_and(|stop| self.stat.size <= stop);
        if !is_final && (self.finishing || self.now < due) {
            return Turn::Waiting(Some(due));
        }
        (self.stream.state.cut, self.stream.unsaved) = (Some(end), true);
        Turn::Moved
    }
}
