//! One turn of a stream: reading its next events, or deciding how long what is there must wait.

mod structured;

use std::io;
use std::time::Duration;

use tailrace_core::{BatchBuilder, ErrorKind, Tally};
use tailrace_records::{Awaited, Progress, Stop};

use super::config::Config;
use super::content::{Content, SAMPLE_BYTES, Sample, Stat, without_trailing_nuls};
use super::framing::{Encoding, HOLE, Place};
use super::joins::Join;
use super::state::State;
use super::stream::{Stream, TurnEnd};
use crate::writers::Writers;
use crate::{lost, shown};

/// How much a file may read in one turn, unless a single event is longer.
const TURN_BYTES: u64 = 512 << 10;
/// Below this position, the bytes read so far may be a banner that every generation starts with.
pub const BANNER_BYTES: u64 = 64 << 10;
/// How long a rotated file that nobody has open must be silent before its unfinished line is sent.
const FINISHED_SILENCE: Duration = Duration::from_secs(2);
/// The same for a file that may have a writer of which the kernel cannot tell.
const DOUBTFUL_SILENCE: Duration = Duration::from_secs(3600);
/// How long a CSV file must be silent before a few rows are enough to show its header.
const HEADER_SILENCE: Duration = Duration::from_secs(5);
/// How often the kernel is asked whether the writer of an unfinished line has gone.
const WRITER_POLL: Duration = Duration::from_secs(2);
/// How long a hole may take to be filled. NFS clients write their pages in any order, within about 30 s.
const HOLE_WAIT: Duration = Duration::from_secs(40);
/// The same at the start of a file, and in one that nobody has open.
const HOLE_WAIT_SHORT: Duration = Duration::from_secs(3);
/// A hole further than this from the end of its file is not waited for, so a backlog is not searched for holes.
const HOLE_REACH_BYTES: u64 = 64 << 20;

/// The result of a turn.
pub enum Turn {
    Events(Box<Events>),
    /// No events, but the cursor has changed and another turn is due.
    Moved,
    /// Nothing until the file is written or, if given, this time comes.
    Waiting(Option<Duration>),
    /// The next bytes are a hole, which has until this time to be filled.
    AtHole(Duration),
    /// It has bytes to read, once the generation before it has ended.
    Behind,
    /// It has ended with these bytes, which the next generation must take.
    Carry(Vec<u8>),
    /// The file no longer holds this content.
    Replaced,
    /// It met an error, which has been reported.
    Failed,
}

/// What a turn has read.
pub struct Events {
    pub batch: BatchBuilder,
    /// A position and state to store before the events.
    pub before: Option<(u64, State)>,
}

/// What a turn depends on besides its stream.
#[derive(Clone, Copy)]
pub struct TurnContext<'a> {
    pub config: &'a Config,
    pub tally: &'a Tally,
    pub now: Duration,
    /// Whether the source is to end with what is there now.
    pub finishing: bool,
    pub join: Join,
    /// How far the generation before was read as CSV, since this one may lack a header.
    pub earlier: Option<&'a Progress>,
}

/// Reads a stream's next events.
pub fn turn(stream: &mut Stream, at: TurnContext<'_>) -> Turn {
    let head = stream.state.head;
    let turn = stream.with_content(true, |stream, content, stat| {
        if stream.has_turned_compressed(content, &stat)? {
            return Ok(None);
        }
        stream.with_longer_head(content, |stream, content| {
            let head_grew = stream.state.head != head;
            Reading { stream, content, stat, at, head_grew }.run()
        })
    });
    if let Err(cause) = &turn
        && stream.last_turn() != TurnEnd::Failed
    {
        let (path, position) = (shown(&stream.state.path), stream.position);
        let is_stop = cause.get_ref().is_some_and(|inner| inner.is::<Stop>());
        let kind = if is_stop { ErrorKind::BadInput } else { cause.kind().into() };
        tracing::warn!(
            kind = kind.field(),
            "cannot read {path} at offset {position}: {cause}; it will be tried again, and other files go on"
        );
        at.tally.add_figure("read_errors", 1);
    }
    let turn = turn.map_or(Turn::Failed, |turn| turn.flatten().unwrap_or(Turn::Replaced));
    stream.end_turn(match turn {
        Turn::Events(_) | Turn::Moved => TurnEnd::Advanced,
        Turn::Waiting(_) | Turn::AtHole(_) | Turn::Behind | Turn::Carry(_) => TurnEnd::Waiting,
        Turn::Replaced => TurnEnd::Replaced,
        Turn::Failed => TurnEnd::Failed,
    });
    turn
}

/// One turn in progress.
struct Reading<'a> {
    stream: &'a mut Stream,
    content: &'a mut Content,
    stat: Stat,
    at: TurnContext<'a>,
    /// Whether the stored head may say less than the events will.
    head_grew: bool,
}

impl Reading<'_> {
    /// Returns `None` if the file holds other content.
    fn run(mut self) -> io::Result<Option<Turn>> {
        let (known, position) = (&self.stream.state, self.stream.position);
        // Measuring a compressed file means unpacking it.
        let is_measured = self.content.is_compressed() && self.stat.is_unwritten_since(&known.stat);
        let mut length = if is_measured { known.length } else { self.content.length(&self.stat)? };
        if length < known.length {
            return Ok(None);
        }
        // Each read begins with the tail, so that one and the same read shows that the content is unchanged.
        let (base, start) = (position.saturating_sub(known.tail.len), known.tail.len as usize);
        let cut = known.cut;
        // A finishing source does not chase a writer beyond the length that it first found.
        let stop_at = if self.at.finishing { *self.stream.stop_at.get_or_insert(length) } else { u64::MAX };
        let is_past_stop = position >= stop_at && length > position;
        if is_past_stop || (is_measured && position == length) {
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
            let may_be_reserved = padding >= HOLE.len() || (padding > 0 && written == 0);
            if may_be_reserved && self.content.next_data(end)?.is_none() {
                buffer.truncate(start + written);
                length = position + written as u64;
            }
            let at_limit = base + buffer.len() as u64 >= limit.min(length);
            self.note_growth(length)?;
            if self.at.join == Join::Behind {
                return Ok(Some(if length > 0 { Turn::Behind } else { Turn::Waiting(None) }));
            }
            let hole = self.fresh_hole(&buffer[start..]);
            let whole = hole.map_or(buffer.len() - start, |(index, _)| index);
            buffer.truncate(start + whole - whole % unit);

            if self.skip(buffer.split_at(start), encoding)? {
                return Ok(Some(Turn::Moved));
            }
            let is_end = at_limit && cut.is_some();
            let framed = match &self.at.config.framing.structured {
                Some(deserializer) => self
                    .frame_records(deserializer, &buffer, encoding, is_end)?
                    .map_err(|awaited| (buffer, awaited == Awaited::Rest)),
                None => self.frame(buffer, encoding, is_end).map(Turn::Events),
            };
            let (buffer, ends_mid_line) = match framed {
                Ok(turn) => return Ok(Some(turn)),
                Err(unfinished) => unfinished,
            };
            if let Some((_, due)) = hole {
                return Ok(Some(Turn::AtHole(due)));
            }
            if at_limit {
                return Ok(Some(self.end_unfinished(&buffer, encoding, ends_mid_line)));
            }
            // The first event is longer than what was read.
            wanted = wanted.saturating_mul(2);
        }
    }

    /// Makes events of `buffer`, which starts with the stream's tail, and moves the stream past them. If it holds
    /// no whole event it is given back, with whether it ends inside a line.
    fn frame(
        &mut self,
        buffer: Vec<u8>,
        encoding: Encoding,
        is_end: bool,
    ) -> Result<Box<Events>, (Vec<u8>, bool)> {
        let (framing, state) = (&self.at.config.framing, &self.stream.state);
        let (position, start) = (self.stream.position, state.tail.len as usize);
        let joined = (!state.carried.is_empty()).then(|| [&state.carried, &buffer[start..]].concat());
        let (text, from, base) = match &joined {
            Some(joined) => (joined, 0, position),
            None => (&buffer, start, position - start as u64),
        };
        let place = Place { carried: state.carried.len(), base, seam: state.seam };
        let framed = framing.frame(text, from, encoding, is_end);
        // Events that lie wholly in the carried bytes wait for one that moves the position.
        let Some((end, seam)) = framed.end().filter(|(end, _)| *end > place.carried) else {
            return Err((buffer, framed.ends_mid_line));
        };
        let end = place.offset_of(end);
        let tail = Sample::ending(end, &buffer[..start + (end - position) as usize]);
        let batch = framed.into_events(joined.unwrap_or(buffer), place, framing.dialect, self.at.tally);
        let before = self.cursor_before(tail, batch.len());
        self.stream.advance(tail, seam);
        (self.stream.state.carried, self.stream.state.progress) = (Vec::new(), None);
        Ok(Box::new(Events { batch, before }))
    }

    /// Checked after the read, so that a truncation at any moment before it is noticed.
    fn is_same_content(&mut self, buffer: &[u8]) -> io::Result<bool> {
        let state = &self.stream.state;
        if !state.tail.begins(buffer) {
            return Ok(false);
        }
        // In a compressed file, looking elsewhere would start the unpacking over.
        Ok(self.content.is_compressed()
            || (self.content.holds(state.head.whole)? && self.content.holds(state.lookahead)?))
    }

    fn note_growth(&mut self, length: u64) -> io::Result<()> {
        let Stream { state, active_at, holes, .. } = self.stream;
        let is_written = !self.stat.is_unwritten_since(&state.stat);
        state.stat = self.stat;
        state.length = length;
        if length > 0 {
            state.close_gap();
        }
        if !is_written {
            return Ok(());
        }
        *active_at = self.at.now;
        if let Some(hole) = holes.skipped.clone()
            && self.content.read(hole.start, HOLE.len() as u64)? != HOLE
        {
            let (path, bytes) = (shown(&state.path), hole.end - hole.start);
            let message = format!(
                "{path} had {bytes} NUL bytes at offset {} that were overwritten after they had been skipped; the \
                 text that is there now is lost",
                hole.start
            );
            lost(self.at.tally, 0, bytes, &message);
            holes.skipped = None;
        }
        Ok(())
    }

    fn encoding(&mut self) -> io::Result<Encoding> {
        if let Some(encoding) = self.stream.encoding {
            return Ok(encoding);
        }
        let start = self.content.read(0, 3)?;
        let encoding = Encoding::of(self.at.config.framing.charset, &start);
        // A shorter file may yet turn out to start with a byte order mark.
        if start.len() == 3 {
            self.stream.encoding = Some(encoding);
        }
        Ok(encoding)
    }

    /// Where in `unread` a hole starts that may still be filled, and until when that is waited for.
    fn fresh_hole(&mut self, unread: &[u8]) -> Option<(usize, Duration)> {
        let Stream { state, position, holes, .. } = self.stream;
        let is_near_end = state.length.saturating_sub(*position) <= HOLE_REACH_BYTES;
        let may_be_filled =
            state.cut.is_none() && !self.content.is_compressed() && self.stat.age() < HOLE_WAIT;
        if !is_near_end || !may_be_filled {
            return None;
        }
        let short_wait = if self.at.finishing { Duration::ZERO } else { HOLE_WAIT_SHORT };
        holes.first_fresh(unread, *position..state.length, self.at.now, |offset| match offset {
            // A writer without append mode leaves this hole after each truncation.
            0 if state.generation.is_seamless => Duration::ZERO,
            0 => short_wait,
            _ if self.content.writers() == Writers::No => short_wait,
            _ => HOLE_WAIT,
        })
    }

    /// Steps over what belongs to no event: a byte order mark, a late newline or a hole.
    fn skip(&mut self, (tail, unread): (&[u8], &[u8]), encoding: Encoding) -> io::Result<bool> {
        let (position, unit) = (self.stream.position, encoding.unit());
        let late_newline =
            encoding.late_ending(tail, unread, self.stream.state.seam, self.at.config.framing.dialect);
        let is_hole = unread.starts_with(if position == 0 { &HOLE[..unit] } else { HOLE });
        let to = if position == 0 && encoding.bom_bytes > 0 && unread.len() >= encoding.bom_bytes {
            encoding.bom_bytes as u64
        } else if !position.is_multiple_of(unit as u64) && !unread.is_empty() {
            // Flume, and a release that took UTF-16 for bytes, stopped in the middle of a line feed.
            position + 1
        } else if late_newline > 0 {
            position + late_newline as u64
        } else if is_hole {
            let data = self.content.next_data(position)?.unwrap_or(position).min(self.stream.state.length);
            data - data.saturating_sub(position) % unit as u64
        } else {
            position
        };
        if to <= position {
            return Ok(false);
        }
        let len = to.min(SAMPLE_BYTES);
        let before = self.content.read(to - len, len)?;
        // A truncation since the read must not leave the old head with a tail from the new content.
        if before.len() as u64 == len && self.stream.is_intact(self.content, &self.stat)? {
            if is_hole {
                self.at.tally.add_figure("skipped_nul_bytes", to - position);
                self.stream.holes.skipped = (to - position >= HOLE.len() as u64).then_some(position..to);
            }
            self.stream.skip(Sample::ending(to, &before));
        }
        Ok(true)
    }

    /// A channel may keep only the first of these events. While the stored cursor cannot tell this
    /// generation from the next, that would make it ignore lines of the next one.
    fn cursor_before(&mut self, end: Sample, events: usize) -> Option<(u64, State)> {
        let Stream { state, position, .. } = self.stream;
        let may_end_in_banner = *position < BANNER_BYTES && events > 1;
        if !self.head_grew && !may_end_in_banner {
            return None;
        }
        let lookahead = if state.lookahead.end() > end.end() { state.lookahead } else { end };
        Some((*position, State { lookahead, ..state.clone() }))
    }

    /// Decides what becomes of the bytes in `buffer` after the tail, which end the file and are no whole event.
    fn end_unfinished(&mut self, buffer: &[u8], encoding: Encoding, is_mid_line: bool) -> Turn {
        let state = &mut self.stream.state;
        let unread = &buffer[state.tail.len as usize..];
        // What is left before a cut is too little for an event, such as half of a UTF-16 code unit.
        if state.cut.take().is_some() {
            return Turn::Moved;
        }
        if unread.is_empty() {
            return Turn::Waiting(None);
        }
        let end = self.stream.position + unread.len() as u64;
        let is_container = self.at.config.framing.container.is_some();
        let rest = [&state.carried, unread].concat();
        let goes_on = encoding.unit() == 1 && self.at.join.takes(&rest, is_container, is_mid_line);
        if goes_on && matches!(self.at.join, Join::Begun { .. }) {
            self.stream.skip(Sample::ending(end, buffer));
            self.stream.state.carried = Vec::new();
            return Turn::Carry(rest);
        }
        // A container's record is ended in the next generation, even if that has yet to be made.
        let may_go_on = goes_on || (is_container && unread.ends_with(b"\n"));
        if let Some(due) = self.rest_may_come_until(is_mid_line, may_go_on) {
            return Turn::Waiting(Some(due));
        }
        // The cut is stored before the event that it ends.
        self.stream.edit().cut = Some(end);
        Turn::Moved
    }

    /// When to look again at an unfinished line or record, or `None` if it is to be sent as it is.
    fn rest_may_come_until(&self, is_mid_line: bool, may_go_on: bool) -> Option<Duration> {
        let TurnContext { config, now, finishing, join, .. } = self.at;
        // Nobody appends to a compressed file.
        if self.content.is_compressed() && !may_go_on {
            return None;
        }
        // A file that grew during a finishing run has a writer, and the next run gets the whole event.
        if finishing && self.stream.stop_at.is_none_or(|stop| self.stream.state.length > stop) {
            return Some(now);
        }
        let after = |silence: Duration| {
            let due = self.stream.active_at.saturating_add(silence);
            (now < due && !finishing).then_some(due)
        };
        if !is_mid_line && let Some(multiline) = &config.framing.multiline {
            return after(multiline.timeout);
        }
        if !is_mid_line && config.framing.structured.is_some() {
            // The next generation may need this one's header, and so does not go first.
            return after(HEADER_SILENCE).filter(|_| self.stream.is_live());
        }
        let is_rotated = self.stream.is_rotated() && !may_go_on;
        let least = if is_rotated { config.idle_timeout.min(FINISHED_SILENCE) } else { config.idle_timeout };
        if let Some(due) = after(least) {
            return Some(due);
        }
        // After `copytruncate`, the writer of this line has the next generation open, and not this copy.
        let writers = match (self.content.writers(), join) {
            (Writers::No, Join::Awaited { writers, .. }) if may_go_on => writers,
            (writers, _) => writers,
        };
        match writers {
            Writers::No => None,
            Writers::Yes => Some(now + WRITER_POLL),
            Writers::Unknown if is_rotated => after(config.idle_timeout),
            Writers::Unknown => after(config.idle_timeout.max(DOUBTFUL_SILENCE)),
        }
    }
}
