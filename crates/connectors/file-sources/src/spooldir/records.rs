//! Cuts a file's content into events, and keeps a checksum of all that it has sent.

mod structured;

use std::collections::BTreeSet;
use std::io;

use structured::Skipped;
use tailrace_core::{BatchBuilder, Tally};
use tailrace_java::{Charset, without_bom};

use super::config::Deserializer;
use super::content::Content;
use super::cutting::Cut;

const PUT_BYTES: usize = 512 << 10;
/// Keeps a put small when its lines are nearly empty.
const PUT_EVENTS_MAX: usize = 32 << 10;
/// A put holds its schema's text once, but a sink may write it with every event. This bounds that sum.
const PUT_SCHEMA_BYTES_MAX: usize = 16 << 20;

pub(super) struct Records {
    pub content: Content,
    deserializer: Deserializer,
    /// Content that is read and not yet sent.
    pending: Vec<u8>,
    /// How the content ended, once it has.
    end: Option<io::Result<()>>,
    /// The position of the first pending byte.
    pub position: u64,
    /// The CRC-32 of the content before that.
    pub checksum: u32,
    /// Whether the content before that ends within a line.
    is_mid_line: bool,
    /// Positions that a channel has reached, which no line may straddle.
    marks: BTreeSet<u64>,
    /// Whether what follows the last line end counts as an event, as opposed to the start of one.
    pub sends_unfinished: bool,
    /// Whether an event was cut at its size limit.
    pub has_split: bool,
    /// Whether the last read of a CSV or JSON file found only the start of a record.
    awaits_rest: bool,
    skipped: Skipped,
}

impl Records {
    pub fn new(content: Content, deserializer: Deserializer, marks: BTreeSet<u64>) -> Self {
        Self {
            content,
            deserializer,
            pending: Vec::new(),
            end: None,
            position: 0,
            checksum: 0,
            is_mid_line: false,
            marks,
            sends_unfinished: false,
            has_split: false,
            awaits_rest: false,
            skipped: Skipped::default(),
        }
    }

    /// Whether only a blob, a line or a record without its end is left, and is being held back.
    pub fn holds_unfinished(&self) -> bool {
        match self.deserializer {
            Deserializer::Structured { .. } => self.awaits_rest,
            _ => self.has_ended() && !self.pending.is_empty() && self.cut(&self.pending).is_none(),
        }
    }

    /// Whether all the content has been sent.
    pub fn is_exhausted(&self) -> bool {
        self.pending.is_empty() && self.has_ended()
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
        self.skipped.add(&passed);
        Ok(())
    }

    /// The next events, or none at the end. A fault is reported after the events that precede it.
    pub fn read(&mut self, tally: &Tally) -> io::Result<BatchBuilder> {
        let malformed_before = self.content.malformed_count();
        while self.end.is_none() && (self.pending.len() < PUT_BYTES / 2 || self.cut(&self.pending).is_none())
        {
            self.fill();
        }
        tally.add_figure("malformed_characters", self.content.malformed_count() - malformed_before);

        let output = match self.deserializer {
            Deserializer::Line { output, .. } if output != Charset::UTF_8 => Some(output),
            _ => None,
        };
        let mut builder = BatchBuilder::over(std::mem::take(&mut self.pending));
        let mut recoded = BatchBuilder::default();
        let (mut at, mut splits) = (self.belated_line_end(builder.data()), 0);
        let schema_bytes = self.literal_schema().map_or(1, str::len);
        let events_max = (PUT_SCHEMA_BYTES_MAX / schema_bytes.max(1)).clamp(1, PUT_EVENTS_MAX);
        while builder.len() + recoded.len() < events_max
            && at < 2 * PUT_BYTES
            && let Some(cut) = self.cut(&builder.data()[at..])
        {
            let Cut { body, next, is_split } = self.end_at_mark(cut, self.position + at as u64);
            let (body, offset) = (at + body.start..at + body.end, self.position + at as u64);
            match output {
                None => builder.push_range(body, offset),
                Some(output) => {
                    recoded.push_at(&output.encode(&String::from_utf8_lossy(&builder.data()[body])), offset);
                }
            }
            at += next;
            splits += u64::from(is_split);
        }
        if self.is_line() && self.has_ended() && without_bom(&builder.data()[at..]).is_empty() {
            // A byte order mark at the very end starts no line.
            at = builder.data().len();
        }
        let (used, rest) = builder.data().split_at(at);
        self.advance(used);
        self.pending = rest.to_vec();
        self.has_split |= splits > 0;
        tally.add_figure("lines_split", splits);
        if at == 0 {
            self.end.take_if(|end| end.is_err()).transpose()?;
        }

        let mut builder = if output.is_some() { recoded } else { builder };
        if let Some(text) = self.literal_schema() {
            builder.common_header("flume.avro.schema.literal", text);
        } else if let Content::Avro(avro) = &self.content {
            builder.common_header("flume.avro.schema.hash", &avro.reader.schema().fingerprint_hex());
        }
        Ok(builder)
    }

    /// The text of the Avro schema, if events carry it.
    fn literal_schema(&self) -> Option<&str> {
        match (&self.content, self.deserializer) {
            (Content::Avro(avro), Deserializer::Avro { literal_schema: true }) => {
                Some(avro.reader.schema().text())
            }
            _ => None,
        }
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
        if let Some(last) = over.last() {
            self.is_mid_line = *last != b'\n';
        }
    }

    /// Whether all of the content has been read without an error.
    fn has_ended(&self) -> bool {
        matches!(self.end, Some(Ok(())))
    }

    fn is_line(&self) -> bool {
        matches!(self.deserializer, Deserializer::Line { .. })
    }

    /// The event at the start of `data`, if all of it is there.
    fn cut(&self, data: &[u8]) -> Option<Cut> {
        Cut::first(data, self.deserializer, self.sends_unfinished && self.has_ended())
    }

    /// The length of a line end at the start of `pending` whose line has been sent without it.
    fn belated_line_end(&self, pending: &[u8]) -> usize {
        match pending {
            _ if !self.is_mid_line || !self.is_line() => 0,
            [b'\n', ..] => 1,
            [b'\r', b'\n', ..] => 2,
            _ => 0,
        }
    }

    /// A channel that holds the start of a line, because an earlier run split the line there or found no more
    /// of it, would ignore the whole line. So the rest must be an event of its own.
    fn end_at_mark(&self, cut: Cut, position: u64) -> Cut {
        if self.marks.last().is_none_or(|last| *last <= position) || !self.is_line() {
            return cut;
        }
        match self.marks.range(position + cut.body.start as u64 + 1..).next() {
            Some(mark) if mark - position < cut.body.end as u64 => {
                Cut::split(cut.body.start..(mark - position) as usize)
            }
            _ => cut,
        }
    }
}

#[cfg(test)]
mod tests {
    use tailrace_formats::avro::{put_bytes, put_long};

    use super::*;
    use crate::spooldir::place::Bom;

    /// The size of each put from one Avro block of `count` ints, and the most content that ever waited.
    fn puts(schema: &str, count: usize, literal_schema: bool) -> (Vec<usize>, usize) {
        let mut file = b"Obj\x01\x02".to_vec();
        put_bytes(&mut file, b"avro.schema");
        put_bytes(&mut file, schema.as_bytes());
        file.extend([0; 17]);
        put_long(&mut file, count as i64);
        put_bytes(&mut file, &vec![2; count]);
        file.extend([0; 16]);
        let deserializer = Deserializer::Avro { literal_schema };
        let content = Content::open(Box::new(io::Cursor::new(file)), deserializer, Bom::Honoured).unwrap();
        let mut records = Records::new(content, deserializer, BTreeSet::new());
        let (mut puts, mut most_pending) = (Vec::new(), 0);
        while !records.is_exhausted() {
            puts.push(records.read(&Tally::default()).unwrap().len());
            most_pending = most_pending.max(records.pending.len());
        }
        (puts, most_pending)
    }

    #[test]
    fn a_large_avro_block_is_taken_a_little_at_a_time() {
        let (puts, most_pending) = puts("\"int\"", 500_000, false);
        assert_eq!(puts.iter().sum::<usize>(), 500_000);
        assert!(most_pending < 2 * PUT_BYTES, "{most_pending}");
    }

    #[test]
    fn events_that_carry_a_long_schema_come_in_short_puts() {
        let schema = format!(r#"{{"type":"int","doc":"{}"}}"#, "d".repeat(1_000_000));
        assert_eq!(puts(&schema, 40, true).0, [16, 16, 8]);
        assert_eq!(puts(&schema, 40, false).0, [40]);
    }
}
