//! What one call of a deserializer gives.

use std::fmt;
use std::ops::Range;

use tailrace_core::{BatchBuilder, ErrorKind, Flaw};

use crate::progress::Progress;

/// A step ends once its bodies are this long. A short row under a long header grows many times over.
const STEP_BYTES: usize = 1 << 20;
const STEP_RECORDS_MAX: usize = 32 << 10;

/// What became of some text.
#[derive(Debug)]
pub enum Outcome {
    /// The start of it was read, or something was found out about it.
    Step(Step),
    /// More is needed.
    Wait(Awaited),
}

/// What is missing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// The rest of a record.
    Rest,
    /// The rows are whole, but too few to be sure which of them is the header.
    Rows,
}

/// A move through a file.
#[derive(Debug)]
pub struct Step {
    /// How many bytes of the text it covers.
    pub used: usize,
    /// The progress after them.
    pub progress: Progress,
    /// The records in them.
    pub records: Vec<Record>,
    /// Their bodies, each followed by a line feed.
    pub bodies: Vec<u8>,
    /// How many rows above the header were passed over.
    pub title_rows: usize,
    /// Whether a row was taken for the header of a table of only text, where a record would look the same.
    pub is_header_assumed: bool,
}

/// One event.
#[derive(Debug)]
pub struct Record {
    /// Where it is in the text.
    pub raw: Range<usize>,
    /// Where its body is in [`Step::bodies`]. That is JSON, or with a fault the record as it was written.
    pub body: Range<usize>,
    /// The line on which it starts, if lines were counted.
    pub line: Option<u64>,
    /// Why it must become a dead letter.
    pub fault: Option<Fault>,
}

/// What is wrong with a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// A quote is not closed, or not doubled.
    StrayQuote,
    /// Two stray quotes seem to have joined several rows.
    JoinedRows,
    /// It has values beyond the last column.
    ExtraCells,
    /// It has no separator, where the header has.
    NoSeparator,
    /// It is short, and the file ends without a line end.
    CutShort,
    /// Its line is above the size limit.
    TooLong,
    /// The start of its line was sent or skipped.
    RestOfLine,
    /// It holds sums or units.
    NoData,
    /// It has a date in the other order than the one that is set.
    DateOrder,
    /// It has bytes that are not UTF-8.
    Charset,
    /// It is not JSON.
    Json,
}

/// Why a file cannot be read further until a key is set, or the file is mended. Nothing is lost meanwhile.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stop {
    pub(crate) line: Option<u64>,
    pub(crate) why: String,
}

impl Step {
    pub(crate) fn after(progress: &Progress) -> Self {
        Self {
            used: 0,
            progress: progress.clone(),
            records: Vec::new(),
            bodies: Vec::new(),
            title_rows: 0,
            is_header_assumed: false,
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bodies.len() >= STEP_BYTES || self.records.len() >= STEP_RECORDS_MAX
    }

    /// Goes on over the next bytes of the text.
    pub(crate) fn pass(&mut self, bytes: &[u8]) {
        self.progress.pass(bytes);
        self.used += bytes.len();
    }

    /// Goes on over a record, whose body has just been added to the bodies.
    pub(crate) fn pass_record(&mut self, raw: &[u8], fault: Option<Fault>) {
        let body = self.records.last().map_or(0, |last| last.body.end + 1)..self.bodies.len();
        let line = self.progress.line();
        self.records.push(Record { raw: self.used..self.used + raw.len(), body, line, fault });
        self.bodies.push(b'\n');
        self.pass(raw);
    }

    /// Goes on over a record that is a dead letter.
    pub(crate) fn pass_faulty(&mut self, raw: &[u8], fault: Fault) {
        let end = raw.iter().rposition(|byte| !matches!(byte, b'\n' | b'\r')).map_or(0, |last| last + 1);
        self.bodies.extend_from_slice(&raw[..end]);
        self.pass_record(raw, Some(fault));
    }

    pub(crate) fn or_wait(self) -> Outcome {
        if self.used == 0 { Outcome::Wait(Awaited::Rest) } else { Outcome::Step(self) }
    }

    /// Ends before a record that cannot be read. That is reported once the records before it have gone.
    pub(crate) fn or_stop(self, why: String) -> Result<Outcome, Stop> {
        if self.used == 0 { Err(Stop { line: self.progress.line(), why }) } else { Ok(Outcome::Step(self)) }
    }
}

impl Record {
    /// Makes a dead letter of its event, which is the last in `batch`, if it has a fault. It is at `offset` in `file`.
    pub fn note_fault(&self, batch: &mut BatchBuilder, file: &str, offset: u64) {
        let Some(fault) = self.fault else { return };
        let place = match self.line {
            Some(line) => format!("{file}, line {line}"),
            None => format!("{file}, offset {offset}"),
        };
        batch.flaw(Flaw { kind: fault.kind(), reason: fault.reason(), place });
    }
}

impl Fault {
    fn kind(self) -> ErrorKind {
        match self {
            Self::TooLong => ErrorKind::TooLarge,
            Self::DateOrder => ErrorKind::Timestamp,
            Self::Json => ErrorKind::Json,
            _ => ErrorKind::BadInput,
        }
    }

    /// The words for a dead letter.
    pub fn reason(self) -> &'static str {
        match self {
            Self::StrayQuote => {
                "the CSV record has a quote that is not closed, or not doubled; if the file escapes quotes with a \
                 backslash or has no quoting, set deserializer.quotes"
            }
            Self::JoinedRows => {
                "a quoted CSV cell holds whole rows, so its quotes seem to be stray; if the file has no quoting, \
                 set deserializer.quotes"
            }
            Self::ExtraCells => {
                "the CSV record has more cells than the header; quote the cell that holds a separator, or set \
                 deserializer.separator or deserializer.headerLine"
            }
            Self::NoSeparator => "the line has no separator, so it is no record of its CSV file",
            Self::CutShort => "the CSV file ends in the middle of this record",
            Self::TooLong => "the CSV record is above deserializer.maxRecordBytes",
            Self::RestOfLine => "this is the rest of a CSV record whose start was sent or skipped before",
            Self::NoData => "the CSV row seems to hold totals or units, and not a record",
            Self::DateOrder => "the CSV record has a date that contradicts deserializer.dateOrder",
            Self::Charset => "the CSV record has bytes that are not UTF-8; set inputCharset",
            Self::Json => "the record is not a whole and valid JSON object",
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.why),
            None => f.write_str(&self.why),
        }
    }
}

impl std::error::Error for Stop {}
