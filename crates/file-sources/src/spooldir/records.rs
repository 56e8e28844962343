//! Cuts a file's content into events, and keeps a checksum of all that it has handed over.

use std::io;
use std::ops::Range;

use tailrace_core::{BatchBuilder, Tally};
use tailrace_java::Charset;

use super::config::Deserializer;
use super::content::{Content, LENGTH_BYTES};

const PUT_BYTES: usize = 512 << 10;
/// Keeps a put small when its lines are nearly empty.
const PUT_EVENTS_MAX: usize = 32 << 10;

pub(super) struct Records {
    content: Content,
    deserializer: Deserializer,
    /// Content that is read and not yet handed over.
    pending: Vec<u8>,
    /// How the content ended, once it has.
    end: Option<io::Result<()>>,
    /// The position of the first pending byte.
    pub position: u64,
    /// The CRC-32 of the content before that.
    pub checksum: u32,
    /// Whether an event was cut at its size limit.
    pub has_split: bool,
}

/// One event within the pending bytes.
struct Cut {
    body: Range<usize>,
    /// Where the next begins.
    next: usize,
    is_split: bool,
}

impl Records {
    pub fn new(content: Content, deserializer: Deserializer) -> Self {
        Self {
            content,
            deserializer,
            pending: Vec::new(),
            end: None,
            position: 0,
            checksum: 0,
            has_split: false,
        }
    }

    /// Whether all the content has been handed over.
    pub fn is_exhausted(&self) -> bool {
        self.pending.is_empty() && matches!(self.end, Some(Ok(())))
    }

    /// Passes over one piece of content, but not beyond `position`.
    pub fn skip_towards(&mut self, position: u64) -> io::Result<()> {
        if self.pending.is_empty() {
            self.end.take_if(|end| end.is_err()).transpose()?;
            self.fill();
        }
        let count = position.saturating_sub(self.position).min(self.pending.len() as u64) as usize;
        let rest = self.pending.split_off(count);
        let passed = std::mem::replace(&mut self.pending, rest);
        self.advance(&passed);
        Ok(())
    }

    /// The next events, or none at the end. A fault is reported after the events that precede it.
    pub fn read(&mut self, tally: &Tally) -> io::Result<BatchBuilder> {
        let malformed_before = self.content.malformed_count();
        while self.end.is_none() && (self.pending.len() < PUT_BYTES / 2 || self.cut(&self.pending).is_none())
        {
            self.fill();
        }
        tally.add("malformed_characters", self.content.malformed_count() - malformed_before);

        let output = match self.deserializer {
            Deserializer::Line { output, .. } => Some(output).filter(|output| *output != Charset::UTF_8),
            _ => None,
        };
        let (mut builder, mut recoded) =
            (BatchBuilder::over(std::mem::take(&mut self.pending)), BatchBuilder::default());
        let (mut at, mut splits) = (0, 0);
        while builder.len() + recoded.len() < PUT_EVENTS_MAX
            && at < 2 * PUT_BYTES
            && let Some(Cut { body, next, is_split }) = self.cut(&builder.data()[at..])
        {
            let (body, offset) = (at + body.start..at + body.end, self.position + at as u64);
            match output {
                None => builder.push_range(body, offset),
                Some(output) => {
                    recoded.push_at(&output.encode(&String::from_utf8_lossy(&builder.data()[body])), offset);
                }
            }
            (at, splits) = (at + next, splits + u64::from(is_split));
        }
        let (used, rest) = builder.data().split_at(at);
        self.advance(used);
        self.pending = rest.to_vec();
        self.has_split |= splits > 0;
        tally.add("lines_split", splits);
        if at == 0 {
            self.end.take_if(|end| end.is_err()).transpose()?;
        }

        let mut builder = if output.is_some() { recoded } else { builder };
        match (&self.content, self.deserializer) {
            (Content::Avro(reader), Deserializer::Avro { literal_schema: true }) => {
                builder.common_header("flume.avro.schema.literal", reader.schema().text());
            }
            (Content::Avro(reader), _) => {
                builder.common_header("flume.avro.schema.hash", &reader.schema().fingerprint_hex());
            }
            _ => {}
        }
        Ok(builder)
    }

    fn fill(&mut self) {
        if self.end.is_some() {
            return;
        }
        // Doubling keeps the search for the end of a huge event linear.
        let want = self.pending.len().clamp(PUT_BYTES, 16 << 20);
        self.end = self.content.fill(&mut self.pending, want).map(|ended| ended.then_some(())).transpose();
    }

    fn advance(&mut self, over: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(over);
        self.checksum = hasher.finalize();
        self.position += over.len() as u64;
    }

    /// The event at the start of `data`, if all of it is there.
    fn cut(&self, data: &[u8]) -> Option<Cut> {
        let split_at = |end| Some(Cut { body: 0..end, next: end, is_split: true });
        match self.deserializer {
            Deserializer::Line { max_units, .. } => {
                // A code unit takes at most three bytes, so a line that fits ends within this window.
                let window = &data[..data.len().min(3 * max_units + 5)];
                let newline = memchr::memchr(b'\n', window);
                if let Some(end) = beyond_units(&window[..newline.unwrap_or(window.len())], max_units) {
                    return split_at(end);
                } else if let Some(end) = newline {
                    return Some(Cut { body: 0..end, next: end + 1, is_split: false });
                }
            }
            Deserializer::Blob { max_bytes } if data.len() > max_bytes => return split_at(max_bytes),
            Deserializer::Blob { .. } => {}
            Deserializer::Avro { .. } => {
                let next = LENGTH_BYTES + u32::from_le_bytes(*data.first_chunk()?) as usize;
                return (next <= data.len()).then_some(Cut {
                    body: LENGTH_BYTES..next,
                    next,
                    is_split: false,
                });
            }
        }
        let is_last = !data.is_empty() && matches!(self.end, Some(Ok(())));
        is_last.then_some(Cut { body: 0..data.len(), next: data.len(), is_split: false })
    }
}

/// Where the first character of UTF-8 `text` starts that does not fit in `max` UTF-16 code units.
fn beyond_units(text: &[u8], max: usize) -> Option<usize> {
    if text.len() <= max {
        return None;
    }
    let mut units = 0;
    text.iter().enumerate().position(|(at, &byte)| {
        let is_lead = !matches!(byte, 0x80..0xc0);
        units += usize::from(is_lead) + usize::from(byte >= 0xf0);
        is_lead && units > max && at > 0
    })
}
