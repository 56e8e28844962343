//! The first step through a file, which finds its columns and passes over all that comes before its records.

use memchr::memchr2;
use tailrace_java::without_bom;

use super::cells::{COLUMNS_MAX, Row, Splitter};
use super::columns::Table;
use super::layout::{LAYOUT_ROWS, Layout, SEPARATORS};
use super::options::{Options, can_separate};
use super::value::Shape;
use super::writer::Writer;
use crate::progress::{Progress, Stage};
use crate::step::{Awaited, Fault, Outcome, Step, Stop};

/// How many rows show what the columns hold.
const SURVEY_ROWS: usize = 1000;
/// So many records below a header leave no doubt about it.
const SURE_ROWS: usize = 10;
/// With so much text, the survey does not wait for more rows.
const SURE_BYTES: usize = 256 << 10;
/// The header is stored with every position.
const HEADER_BYTES_MAX: usize = 1 << 20;

pub(super) struct Survey<'a> {
    pub options: &'a Options,
    pub max_bytes: usize,
    /// Starts with what the last survey has held back.
    pub text: &'a [u8],
    pub held_bytes: usize,
    pub is_end: bool,
    pub from: &'a Progress,
}

impl Survey<'_> {
    /// `earlier` is the table of the file before this one, which a rotation may have parted from its header.
    pub fn run(&self, earlier: Option<&Table>) -> Result<Outcome, Stop> {
        let (hinted, hint_bytes) = separator_hint(self.text);
        let Options { header_line, columns, .. } = self.options;
        if let Some(table) = earlier.filter(|_| self.held_bytes + hint_bytes == 0 && columns.is_empty()) {
            let layout = self.layout(table.separator, 0, 1);
            if layout.continues(table) {
                return Ok(self.step(0, Stage::Table(table.clone()), 0));
            }
        }
        let start = match header_line {
            Some(line) => start_of_line(self.text, *line),
            None => Some(hint_bytes),
        };
        let layout = self.best_layout(self.options.separator.or(hinted), start.unwrap_or(self.text.len()));
        let is_enough = self.is_end || self.text.len() > SURE_BYTES + 2 * self.max_bytes;
        if !is_enough && !self.is_sure(&layout) {
            let is_unfinished = layout.is_unfinished || !matches!(self.text.last(), Some(b'\n' | b'\r'));
            return Ok(Outcome::Wait(if is_unfinished { Awaited::Rest } else { Awaited::Rows }));
        }
        self.check(&layout)?;
        let header = layout.header.and_then(|header| layout.rows.get(header));
        let title_rows = layout.header.unwrap_or(0);
        if layout.records().is_empty() {
            let held = match (header_line, header) {
                (Some(_), _) => self.text.to_vec(),
                (None, None) => self.text[..hint_bytes].to_vec(),
                (None, Some(header)) => [&self.text[..hint_bytes], &self.text[header.raw.clone()]].concat(),
            };
            if held.len() > HEADER_BYTES_MAX || !self.is_end {
                return Err(
                    self.stop(0, "no header with a record below it was found; set deserializer.headerLine")
                );
            }
            return Ok(self.step(self.text.len(), Stage::Held(held), title_rows));
        }

        let table = match header {
            Some(header) if columns.is_empty() => Table::new(layout.separator, header.row.cells()),
            _ => Table::new(layout.separator, columns.iter().map(String::as_str)),
        };
        let end = header.map_or(hint_bytes, |header| header.raw.end);
        let records = self.layout(layout.separator, end, SURVEY_ROWS);
        let (width, mut writer) = (table.columns.len(), Writer::new(table.clone(), self.options));
        let is_reordered =
            |row: &Row| table.repeated_in(row.cells()).is_some_and(|again| !again.is_like(&table));
        let rows = records.rows.iter().map(|it| &it.row).take_while(|row| !is_reordered(row));
        writer.survey(rows.filter(|row| row.len() >= width.min(2) && row.extent() <= width));
        let is_header_assumed = self.finds_header() && !layout.is_header_proven();
        let mut step = Step { title_rows, is_header_assumed, ..self.pass(end) };
        step.progress.stage = Stage::Table(writer.table);
        Ok(Outcome::Step(step))
    }

    fn layout(&self, separator: u8, start: usize, most_rows: usize) -> Layout {
        let splitter = Splitter::new(separator, self.options.quotes, self.max_bytes);
        Layout::read(splitter, separator, self.text, start, self.is_end, most_rows)
    }

    fn best_layout(&self, known: Option<u8>, start: usize) -> Layout {
        let Options { header_line, columns, .. } = self.options;
        let stated_header = (header_line.is_some() || columns.is_empty()).then_some(0);
        let mut best = None;
        for &separator in known.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref) {
            if memchr::memchr(separator, self.text).is_none() {
                continue;
            }
            let mut layout = self.layout(separator, start, LAYOUT_ROWS);
            layout.header = if self.finds_header() { Some(layout.find_header()) } else { stated_header };
            if let Some(merit) = layout.merit(self.options)
                && best.as_ref().is_none_or(|(best, _)| merit > *best)
            {
                best = Some((merit, layout));
            }
        }
        match best {
            Some((_, layout)) => layout,
            None => {
                Layout { header: stated_header, ..self.layout(known.unwrap_or(b','), start, LAYOUT_ROWS) }
            }
        }
    }

    fn finds_header(&self) -> bool {
        self.options.header_line.is_none() && self.options.columns.is_empty()
    }

    /// Whether further rows could not show the header to be a title. Two lines of a title may well have two cells.
    fn is_sure(&self, layout: &Layout) -> bool {
        let records = layout.records();
        let Some(first) = records.first() else { return false };
        let header = layout.header.filter(|header| layout.holds_names(*header));
        let is_plain = header.is_some_and(|header| layout.rows[header].row.filled() >= 3)
            && first.row.filled() >= 3
            && first.row.cells().any(|cell| Shape::of(cell).is_value());
        is_plain || !self.finds_header() || records.len() >= SURE_ROWS || self.text.len() >= SURE_BYTES
    }

    /// Refuses a file that would give nothing but dead letters, or lose a record to its header.
    fn check(&self, layout: &Layout) -> Result<(), Stop> {
        let text = |raw: &std::ops::Range<usize>| &self.text[raw.clone()];
        // One bad record among good characters is damage. Without any, the whole file is in another charset.
        let is_utf8 = |raw| !text(raw).is_ascii() && str::from_utf8(text(raw)).is_ok();
        let bad = layout.rows.iter().find(|it| it.fault == Some(Fault::Charset));
        let bad = bad.filter(|_| !layout.rows.iter().any(|it| is_utf8(&it.raw)));
        let header = layout.header.and_then(|header| layout.rows.get(header));
        if let Some(bad) = bad.or(header.filter(|it| text(&it.raw).contains(&0))) {
            let why =
                "the file is not UTF-8 text; set inputCharset, which for Excel's CSV is often windows-1252";
            return Err(self.stop(bad.raw.start, why));
        }
        let (Some(index), Some(header)) = (layout.header, header) else { return Ok(()) };
        let is_title = header.row.extent() == 1 && layout.records().iter().any(|it| it.row.extent() > 1);
        let why = match header.fault {
            Some(fault) if self.options.columns.is_empty() => &format!("in the header, {}", fault.reason()),
            _ if header.row.len() > COLUMNS_MAX || header.raw.len() > HEADER_BYTES_MAX => {
                &format!("the header has over {COLUMNS_MAX} columns or {} MiB", HEADER_BYTES_MAX >> 20)
            }
            _ if self.finds_header()
                && (!layout.holds_names(index)
                    || (is_title && header.row.len() > 1)
                    || layout.is_header_like_record(index)) =>
            {
                "this row does not look like a header; if it is one, set deserializer.headerLine, and if the file \
                 has none, name the columns in deserializer.columns"
            }
            _ if self.finds_header()
                && let Some(rival) = layout.rival_of(index) =>
            {
                let line = self.pass(layout.rows[rival].raw.start).progress.line().unwrap_or(1);
                &format!("either this row or line {line} may be the header; set deserializer.headerLine")
            }
            _ => return Ok(()),
        };
        Err(self.stop(header.raw.start, why))
    }

    /// The progress at `end` in the text.
    fn pass(&self, end: usize) -> Step {
        let mut step = Step::after(self.from);
        step.pass(self.text.get(self.held_bytes..end).unwrap_or_default());
        step
    }

    fn step(&self, end: usize, stage: Stage, title_rows: usize) -> Outcome {
        let mut step = Step { title_rows, ..self.pass(end) };
        step.progress.stage = stage;
        Outcome::Step(step)
    }

    fn stop(&self, at: usize, why: &str) -> Stop {
        Stop { line: self.pass(at).progress.line(), why: why.to_owned() }
    }
}

/// The separator that Excel's first line `sep=;` names, and the length of that line.
fn separator_hint(text: &[u8]) -> (Option<u8>, usize) {
    let Some(end) = memchr2(b'\n', b'\r', text) else { return (None, 0) };
    let line = without_bom(&text[..end]);
    match line.strip_prefix(b"\"").unwrap_or(line).split_at_checked(4) {
        Some((word, [separator, ..])) if word.eq_ignore_ascii_case(b"sep=") && can_separate(*separator) => {
            (Some(*separator), end + 1)
        }
        _ => (None, 0),
    }
}

fn start_of_line(text: &[u8], line: usize) -> Option<usize> {
    let mut start = 0;
    for _ in 1..line {
        let end = start + memchr2(b'\n', b'\r', &text[start..])?;
        start = end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 };
    }
    Some(start)
}
