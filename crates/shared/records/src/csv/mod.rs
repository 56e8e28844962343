//! CSV files: an object for each record, keyed by the file's header.
//!
//! | Module | Its job |
//! |---|---|
//! | [`options`] | the keys |
//! | [`cells`] | from text to rows of cells |
//! | [`survey`], [`layout`] | the separator, the header, and what the first rows show |
//! | [`columns`] | the stored form of that |
//! | [`value`], [`writer`] | from cells to JSON |
//! | [`summary`] | rows of totals and of units |

mod cells;
pub(crate) mod columns;
mod layout;
mod options;
mod summary;
mod survey;
mod value;
mod writer;

use cells::{Cut, Row, Splitter, blank_bytes};
use columns::{Kind, Table};
pub(crate) use options::Options;
use survey::Survey;
use value::Shape;
use writer::{Doubt, Refusal, Writer};

use crate::progress::{Progress, Stage};
use crate::step::{Awaited, Fault, Outcome, Step, Stop};

/// One call of the deserializer.
pub(crate) struct Reader<'a> {
    pub options: &'a Options,
    pub max_bytes: usize,
    pub text: &'a [u8],
    pub is_end: bool,
}

impl Reader<'_> {
    pub fn read(&self, from: &Progress, earlier: Option<&Progress>) -> Result<Outcome, Stop> {
        let Self { options, max_bytes, text, is_end } = *self;
        let held = match &from.stage {
            _ if text.is_empty() => return Ok(Outcome::Wait(Awaited::Rest)),
            Stage::Table(table) => return self.read_records(table.clone(), from),
            Stage::Held(held) => &held[..],
            Stage::Start | Stage::Array => &[],
        };
        let survey = |held: &[u8], earlier| {
            let text = &[held, text].concat();
            Survey { options, max_bytes, text, held_bytes: held.len(), is_end, from }.run(earlier)
        };
        match earlier.map(|progress| &progress.stage) {
            Some(Stage::Table(table)) => survey(held, Some(table)),
            // The file before had only a header, which serves if this one has none.
            Some(Stage::Held(header)) if held.is_empty() => {
                survey(held, None).or_else(|stop| survey(header, None).map_err(|_| stop))
            }
            _ => survey(held, None),
        }
    }

    fn read_records(&self, table: Table, from: &Progress) -> Result<Outcome, Stop> {
        let mut splitter = Splitter::new(table.separator, self.options.quotes, self.max_bytes);
        let (mut writer, mut step) = (Writer::new(table, self.options), Step::after(from));
        let mut unsettled = None;
        while !step.is_full() {
            let rest = &self.text[step.used..];
            let blank = blank_bytes(rest, self.is_end);
            step.pass(&rest[..blank]);
            let rest = &rest[blank..];
            let cut = if step.progress.is_mid_line() {
                splitter.cut_line(rest, self.is_end).map(|cut| Cut { fault: Some(Fault::RestOfLine), ..cut })
            } else {
                splitter.cut(rest, self.is_end, Some(writer.table.columns.len()))
            };
            let Some(Cut { length, fault }) = cut else { break };
            let (raw, row) = (&rest[..length], &splitter.row);
            if fault.is_none() && row.filled() == 0 {
                step.pass(raw);
            } else if fault.is_none()
                && let Some(table) = writer.table.repeated_in(row.cells())
            {
                writer = Writer::new(table, self.options);
                step.pass(raw);
            } else if let Some(fault) = fault.or_else(|| misfit(raw, row, &writer.table)) {
                step.pass_faulty(raw, fault);
            } else {
                let start = step.bodies.len();
                let Err(refusal) = writer.write(row, &mut step.bodies) else {
                    step.pass_record(raw, None);
                    continue;
                };
                step.bodies.truncate(start);
                match refusal {
                    Refusal::Fault(fault) => step.pass_faulty(raw, fault),
                    Refusal::Doubt(doubt) if self.settle(doubt, rest, &mut splitter, &mut writer) => {}
                    Refusal::Doubt(doubt) => {
                        unsettled = Some(writer.explain(doubt));
                        break;
                    }
                }
            }
        }
        step.progress.stage = Stage::Table(writer.table);
        match unsettled {
            Some(why) => step.or_stop(why),
            None => Ok(step.or_wait()),
        }
    }

    /// Looks in `text` for the first row that settles a doubt. Since the first decides, it makes no difference how
    /// many more there are.
    fn settle<'o>(
        &self,
        doubt: Doubt,
        mut text: &[u8],
        splitter: &mut Splitter,
        writer: &mut Writer<'o>,
    ) -> bool {
        let mut later = writer.clone();
        // A date that is cut short is no date, but a number that is may show the wrong mark.
        let is_end = self.is_end || matches!(doubt, Doubt::Order { .. });
        loop {
            text = &text[blank_bytes(text, false)..];
            let Some(cut) = splitter.cut(text, is_end, Some(later.table.columns.len())) else {
                return false;
            };
            // The columns below another header may be in another order.
            let header = later.table.repeated_in(splitter.row.cells());
            if cut.fault.is_none() && header.is_some_and(|table| !table.is_like(&later.table)) {
                return false;
            }
            if cut.fault.or_else(|| misfit(&text[..cut.length], &splitter.row, &later.table)).is_none() {
                later.learn(&splitter.row);
                if writer.settle(doubt, &later) {
                    return true;
                }
            }
            text = &text[cut.length..];
        }
    }
}

/// Why a row's cells cannot be trusted to stand under their headings. A row may leave out its last cells.
fn misfit(raw: &[u8], row: &Row, table: &Table) -> Option<Fault> {
    let is_short = row.len() < table.width();
    if row.extent() > table.columns.len() {
        Some(Fault::ExtraCells)
    } else if is_short && !matches!(raw.last(), Some(b'\n' | b'\r')) {
        Some(Fault::CutShort)
    } else if is_short && row.len() == 1 {
        Some(Fault::NoSeparator)
    } else if is_short && !row.is_quoted(0) && row.get(0).ends_with('"') {
        // This is the last line of a record whose first line had a fault.
        Some(Fault::StrayQuote)
    } else {
        holds_rows(raw.trim_ascii_end(), table).then_some(Fault::JoinedRows)
    }
}

/// Whether a record has several lines, of which each is a row in its own right.
fn holds_rows(raw: &[u8], table: &Table) -> bool {
    if memchr::memchr2(b'\n', b'\r', raw).is_none() || table.columns.len() < 2 {
        return false;
    }
    let (mut lines, mut lines_with_values) = (0, 0);
    for line in String::from_utf8_lossy(raw).split(['\n', '\r']).filter(|line| !line.is_empty()) {
        let cells = line.split(char::from(table.separator));
        if cells.clone().count() != table.columns.len() {
            return false;
        }
        let typed = cells.zip(&table.columns).filter(|(_, column)| column.kind != Kind::Text);
        let mut shapes = typed.map(|(cell, _)| Shape::of(cell.trim().trim_matches('"')));
        if shapes.clone().any(|shape| shape == Shape::Words) {
            return false;
        }
        lines += 1;
        lines_with_values += usize::from(shapes.any(Shape::is_value));
    }
    lines_with_values == lines || (lines > 2 && table.columns.len() > 2)
}
