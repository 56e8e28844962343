//! From bytes to events: lines, then the charset, then container wrappers, then multiline records.
//!
//! Framing keeps no state between calls. Whatever is not yet a whole event stays in the file and is read
//! again, so a crash cannot break a record and a replay finds the same events at the same offsets.

mod container;
pub mod decoded;
mod lines;
mod multiline;

use std::ops::Range;

pub use container::ContainerFormat;
pub use lines::{Encoding, HOLE};
pub use multiline::Multiline;
use serde::{Deserialize, Serialize};
use tailrace_core::{BatchBuilder, Tally};
use tailrace_java::Charset;
use tailrace_records::Deserializer;

/// How a source's files are divided into events.
#[derive(Debug, Clone, Default)]
pub struct Framing {
    pub max_bytes: usize,
    pub charset: Option<Charset>,
    pub dialect: Dialect,
    pub container: Option<ContainerFormat>,
    pub multiline: Option<Multiline>,
    /// Takes the place of lines and their stages, for CSV and JSON.
    pub structured: Option<Deserializer>,
}

/// Whose lines the events must look like.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    /// Each part of a long line but the last has the header `split=true`.
    #[default]
    Taildir,
    /// A lone CR ends a line too, and `split` is `more` or `last`.
    Exec,
}

/// How the event before a position ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seam {
    #[default]
    Whole,
    /// At a limit.
    Split,
    /// Without its newline, which may still come.
    Unterminated,
}

/// Where a buffer stands in its stream.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    /// How many bytes at its start come from the generation before.
    pub carried: usize,
    /// The offset of the byte after those.
    pub base: u64,
    /// How the event before the buffer's first one ended.
    pub seam: Seam,
}

impl Place {
    pub fn offset_of(self, index: usize) -> u64 {
        self.base + index.saturating_sub(self.carried) as u64
    }

    /// The offset of the event in these bytes of the buffer. `next` is the lowest that no earlier event has.
    pub fn event_offset(self, raw: Range<usize>, next: &mut u64) -> u64 {
        let mut offset = self.offset_of(raw.start);
        if self.carried > 0 {
            // Events that began in the generation before have no offset here, and each needs an id of its own.
            offset = offset.max(*next).min(self.offset_of(raw.end - 1));
            *next = offset + 1;
        }
        offset
    }
}

/// A line on its way through the stages.
#[derive(Debug, Clone, Default)]
struct Line {
    /// Its bytes in the buffer that was read, with the line ending.
    raw: Range<usize>,
    /// Its body in the text of the latest stage.
    body: Range<usize>,
    seam: Seam,
    /// Whether it belongs to the event of the line before.
    continues: bool,
    /// Whether its bytes are mixed with those of the next line, so that reading cannot resume between them.
    entangled: bool,
    malformed: bool,
    output: Option<container::Output>,
}

/// The whole events at the start of a buffer.
#[derive(Debug, Default)]
pub struct Framed {
    lines: Vec<Line>,
    /// The bodies, unless they are still in the buffer.
    text: Option<Vec<u8>>,
    /// The container runtime's timestamps.
    times: String,
    /// Whether the buffer ends in a part of a line, and not just in a record that may go on.
    pub ends_mid_line: bool,
}

impl Framing {
    /// Frames `buffer` from `start` on. `is_end` says that nothing in it is to wait for more.
    pub fn frame(&self, buffer: &[u8], start: usize, encoding: Encoding, is_end: bool) -> Framed {
        // A buffer of empty lines would otherwise take many times its own size.
        let mut max_lines = (buffer.len() / 16).max(4096);
        loop {
            let mut framed = Framed::default();
            let is_end = lines::split(&mut framed, buffer, start, encoding, self, max_lines, is_end);
            let is_capped = framed.lines.len() == max_lines;
            lines::decode(&mut framed, buffer, encoding);
            if let Some(format) = self.container {
                container::unwrap(&mut framed, buffer, format, self.max_bytes, is_end);
            }
            if let Some(multiline) = &self.multiline {
                multiline.join(&mut framed, buffer, self.max_bytes, is_end);
            }
            if !is_capped || !framed.lines.is_empty() {
                return framed;
            }
            // The first event alone has more lines than that.
            max_lines *= 2;
        }
    }
}

impl Framed {
    /// Where in the buffer the last event ends, and how, if there is one.
    pub fn end(&self) -> Option<(usize, Seam)> {
        self.lines.last().map(|line| (line.raw.end, line.seam))
    }

    /// The events. `place` says where `buffer` stands in its stream.
    pub fn into_events(self, buffer: Vec<u8>, place: Place, dialect: Dialect, tally: &Tally) -> BatchBuilder {
        let Self { mut lines, text, times, .. } = self;
        let mut text = text.unwrap_or(buffer);
        tally.add_figure("malformed_lines", lines.iter().filter(|line| line.malformed).count() as u64);
        lines.dedup_by(|line, record| {
            if line.continues {
                record.append(line, &mut text);
            }
            line.continues
        });
        let (mut events, mut splits) = (BatchBuilder::over(text), 0);
        let (mut seam, mut next_offset) = (place.seam, place.base);
        for line in lines {
            events.push_range(line.body, place.event_offset(line.raw, &mut next_offset));
            if let Some(output) = line.output {
                events.header("stream", output.name());
                events.header("time", &times[output.time]);
            }
            if line.seam == Seam::Split {
                events.header("split", if dialect == Dialect::Exec { "more" } else { "true" });
                splits += 1;
            } else if seam == Seam::Split && dialect == Dialect::Exec {
                events.header("split", "last");
            }
            seam = line.seam;
        }
        tally.add_figure("lines_split", splits);
        events
    }
}

impl Line {
    /// Adds a later line after a line feed. Its bytes move only if a CR stood between the two.
    fn append(&mut self, line: &Self, text: &mut [u8]) {
        let start = self.body.end + 1;
        text[self.body.end] = b'\n';
        if start != line.body.start {
            text.copy_within(line.body.clone(), start);
        }
        self.body.end = start + line.body.len();
        self.seam = line.seam;
    }
}
