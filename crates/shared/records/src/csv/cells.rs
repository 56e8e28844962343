//! Where a record ends, and what its cells hold.
//!
//! `csv-core` reads the cells. It takes any text for CSV, so a stray quote would run on to the next one, or to the end
//! of the file. The checks here turn the line with that quote into a fault, and reading goes on with the next line.

use std::ops::Range;

use csv_core::{ReadFieldResult, ReaderBuilder};
use memchr::{memchr_iter, memchr2, memmem};
use tailrace_java::without_bom;

use super::options::Quotes;
use crate::step::Fault;

/// The most columns, which is as many as a spreadsheet has.
pub(crate) const COLUMNS_MAX: usize = 16_384;
/// An open quote is stray if this many lines after it have no quote, and the separators of a row.
const ROWS_AFTER_STRAY: usize = 20;

/// The cells of one record.
#[derive(Clone, Default)]
pub(super) struct Row {
    text: String,
    cells: Vec<Cell>,
}

#[derive(Clone)]
struct Cell {
    range: Range<usize>,
    is_quoted: bool,
}

/// One record at the start of some text.
pub(super) struct Cut {
    /// Its length, with the first byte of its line end.
    pub length: usize,
    pub fault: Option<Fault>,
}

pub(super) struct Splitter {
    reader: csv_core::Reader,
    separator: u8,
    quotes: Quotes,
    max_bytes: usize,
    /// The cells without their quotes, before they are known to be UTF-8.
    bytes: Vec<u8>,
    /// The record that was cut last, unless that has a fault.
    pub row: Row,
}

enum Scan {
    Ended(usize),
    Unfinished,
    Faulty(Fault),
}

impl Row {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// Each cell. One without quotes has lost the spaces round it.
    pub fn cells(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator + Clone {
        self.cells.iter().map(|cell| self.text.get(cell.range.clone()).unwrap_or_default())
    }

    /// The cell of a column, which is empty if the row is too short.
    pub fn get(&self, column: usize) -> &str {
        self.cells.get(column).and_then(|cell| self.text.get(cell.range.clone())).unwrap_or_default()
    }

    pub fn is_quoted(&self, column: usize) -> bool {
        self.cells.get(column).is_some_and(|cell| cell.is_quoted)
    }

    /// How many cells are not empty.
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.range.is_empty()).count()
    }

    /// How many cells there are up to the last that is not empty.
    pub fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.range.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether its writer chooses which cells to quote, so that a quote may mean text.
    pub fn has_bare_value(&self) -> bool {
        self.cells.iter().any(|cell| !cell.is_quoted && !cell.range.is_empty())
    }
}

impl Splitter {
    pub fn new(separator: u8, quotes: Quotes, max_bytes: usize) -> Self {
        let reader = ReaderBuilder::new()
            .delimiter(separator)
            .quoting(quotes != Quotes::None)
            .escape((quotes == Quotes::Backslash).then_some(b'\\'))
            .build();
        Self { reader, separator, quotes, max_bytes, bytes: Vec::new(), row: Row::default() }
    }

    /// The record at the start of `text`, if all of it is there. `width` is the header's, if that is known.
    pub fn cut(&mut self, text: &[u8], is_end: bool, width: Option<usize>) -> Option<Cut> {
        let line = self.cut_line(text, is_end)?;
        if line.fault.is_some() {
            return Some(line);
        }
        let window = &text[..text.len().min(self.max_bytes + 1)];
        let is_capped = text.len() > self.max_bytes;
        // The bound keeps a run of unlucky quotes from being scanned once for each of its lines.
        let cells_max = width.map_or(COLUMNS_MAX, |width| 2 * width + 16);
        let fault = match self.scan(window, is_end && !is_capped, line.length, cells_max) {
            Scan::Ended(length) if length <= line.length => return Some(self.ended(length)),
            _ if self.do_rows_follow(window, width) => Fault::StrayQuote,
            Scan::Ended(length) => return Some(self.ended(length)),
            Scan::Unfinished if !is_capped => return None,
            Scan::Unfinished => Fault::StrayQuote,
            Scan::Faulty(fault) => fault,
        };
        Some(Cut { fault: Some(fault), ..line })
    }

    /// The first line of `text`, or as much of it as the size limit allows.
    pub fn cut_line(&self, text: &[u8], is_end: bool) -> Option<Cut> {
        if let Some(end) = memchr2(b'\n', b'\r', &text[..text.len().min(self.max_bytes + 1)]) {
            return Some(Cut { length: end + 1, fault: None });
        }
        if text.len() > self.max_bytes {
            let between_characters =
                (self.max_bytes - 3..=self.max_bytes).rfind(|at| text[*at] & 0xc0 != 0x80);
            return Some(Cut {
                length: between_characters.unwrap_or(self.max_bytes),
                fault: Some(Fault::TooLong),
            });
        }
        (is_end && !text.is_empty()).then_some(Cut { length: text.len(), fault: None })
    }

    fn ended(&mut self, length: usize) -> Cut {
        self.row.text.clear();
        let text = str::from_utf8(&self.bytes).ok();
        // Two bad cells may make a good character between them.
        let text =
            text.filter(|text| self.row.cells.iter().all(|cell| text.is_char_boundary(cell.range.end)));
        self.row.text.push_str(text.unwrap_or_default());
        Cut { length, fault: text.is_none().then_some(Fault::Charset) }
    }

    fn scan(&mut self, text: &[u8], is_end: bool, line_bytes: usize, cells_max: usize) -> Scan {
        self.reader.reset();
        self.bytes.clear();
        self.row.cells.clear();
        let mut at = text.len() - without_bom(text).len();
        loop {
            // To the reader, a quote after a space would be text.
            at += text[at..].iter().take_while(|byte| self.is_padding(**byte)).count();
            let (start, from) = (at, self.bytes.len());
            let record_end = self.read_cell(text, &mut at);
            if record_end.is_none() && !is_end {
                return Scan::Unfinished;
            }
            let raw = text[start..at - usize::from(record_end.is_some())].trim_ascii_end();
            let Some(is_quoted) = self.check_quotes(raw, from) else {
                return Scan::Faulty(Fault::StrayQuote);
            };
            if self.row.cells.len() < COLUMNS_MAX + 1 {
                self.row.cells.push(Cell { range: from..self.bytes.len(), is_quoted });
            } else if self.bytes.len() > from {
                return Scan::Faulty(Fault::ExtraCells);
            }
            if record_end != Some(false) {
                return Scan::Ended(at);
            }
            if at > line_bytes && self.row.cells.len() > cells_max {
                return Scan::Faulty(Fault::StrayQuote);
            }
        }
    }

    fn is_padding(&self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\t') && byte != self.separator
    }

    /// Appends the cell at `at`, and says whether its record ends with it. `None` if the text ends first.
    fn read_cell(&mut self, text: &[u8], at: &mut usize) -> Option<bool> {
        let mut piece = [0; 128];
        while *at < text.len() {
            let (result, read, written) = self.reader.read_field(&text[*at..], &mut piece);
            self.bytes.extend_from_slice(&piece[..written]);
            *at += read;
            if let ReadFieldResult::Field { record_end } = result {
                return Some(record_end);
            }
        }
        None
    }

    /// Tidies the cell that was read from `raw`, and says whether it was quoted. `None` if a quote is stray.
    fn check_quotes(&mut self, raw: &[u8], from: usize) -> Option<bool> {
        let cell = &self.bytes[from..];
        if self.quotes == Quotes::None || !raw.starts_with(b"\"") {
            self.bytes.truncate(from + cell.trim_ascii_end().len());
            return Some(false);
        }
        let quotes_in = |text| memchr_iter(b'"', text).count();
        let written_as = if self.quotes == Quotes::Doubled { 2 } else { 1 };
        let (outer, has_breaks) = (quotes_in(raw), memchr2(b'\n', b'\r', cell).is_some());
        let is_closed = raw.len() > 1 && raw.ends_with(b"\"");
        if is_closed && (outer == 2 + written_as * quotes_in(cell) || (written_as == 1 && outer % 2 == 0)) {
            // The reader has added the spaces after the closing quote.
            let inner = &raw[..raw.len() - 1];
            let spaces =
                |text: &[u8]| text.iter().rev().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
            self.bytes.truncate(self.bytes.len() - spaces(cell).saturating_sub(spaces(inner)));
            if has_breaks {
                let cell = self.bytes.split_off(from);
                unify_line_ends(&cell, &mut self.bytes);
            }
            return Some(true);
        }
        // Quotes in pairs that hide no separator are text, as in `"Big" Joe`.
        if has_breaks
            || outer % 2 == 1
            || raw.contains(&self.separator)
            || memmem::find(raw, b"\\\"").is_some()
        {
            return None;
        }
        self.bytes.truncate(from);
        self.bytes.extend_from_slice(raw);
        Some(false)
    }

    /// Whether the lines after the first look like rows. That shows a stray quote long before the size limit would.
    fn do_rows_follow(&self, text: &[u8], width: Option<usize>) -> bool {
        let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
        let lines =
            text.split_inclusive(is_break).filter(|line| line.len() > 1 && line.last().is_some_and(is_break));
        let mut lines = lines.skip(1).take(ROWS_AFTER_STRAY).peekable();
        let separators = |line: &[u8]| memchr_iter(self.separator, line).count();
        let count = lines.peek().map_or(0, |line| separators(line));
        // A list that is written one item to a line has one comma at the end of each.
        let is_row = |line: &&[u8]| {
            separators(line) == count
                && !line.contains(&b'"')
                && (count > 1 || line[line.len() - 2] != self.separator)
        };
        count + 1 >= width.unwrap_or(0).max(2) && lines.take_while(is_row).count() == ROWS_AFTER_STRAY
    }
}

fn unify_line_ends(cell: &[u8], out: &mut Vec<u8>) {
    for (at, byte) in cell.iter().enumerate() {
        match byte {
            b'\r' if cell.get(at + 1) == Some(&b'\n') => {}
            b'\r' => out.push(b'\n'),
            _ => out.push(*byte),
        }
    }
}

/// The length of the blank lines at the start of `text`. DOS ends a file with the byte 26.
pub(super) fn blank_bytes(text: &[u8], is_end: bool) -> usize {
    let mut rest = text;
    loop {
        let line = without_bom(rest);
        match line.iter().position(|byte| !matches!(byte, b' ' | b'\t' | 0x1a)) {
            Some(end) if matches!(line[end], b'\n' | b'\r') => rest = &line[end + 1..],
            None if is_end => return text.len(),
            _ => return text.len() - rest.len(),
        }
    }
}
