//! Which separator a file has, and which of its first rows is the header.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use super::cells::{Row, Splitter, blank_bytes};
use super::columns::{Kind, Table};
use super::options::Options;
use super::value::{Shape, is_year};
use crate::step::Fault;

/// In the order of preference, for a file that reads equally well with two.
pub(super) const SEPARATORS: [u8; 4] = *b"\t;|,";
/// The header is among this many rows.
const TITLE_ROWS_MAX: usize = 50;
/// How many rows show the separator and the header.
pub(super) const LAYOUT_ROWS: usize = 200;

/// One of a file's first records.
pub(super) struct Sampled {
    pub raw: Range<usize>,
    /// Without cells if it has a fault.
    pub row: Row,
    pub fault: Option<Fault>,
    follows_blank: bool,
    /// Whether a space follows a separator, as in the title `Sales, January`.
    is_sentence: bool,
}

/// A file's first records, as one separator divides them.
pub(super) struct Layout {
    pub separator: u8,
    pub rows: Vec<Sampled>,
    /// Whether the text ends within a record.
    pub is_unfinished: bool,
    pub header: Option<usize>,
}

impl Layout {
    /// Reads up to `most` rows that are not empty, from `at` on.
    pub fn read(
        mut splitter: Splitter,
        separator: u8,
        text: &[u8],
        mut at: usize,
        is_end: bool,
        most: usize,
    ) -> Self {
        let mut layout = Self { separator, rows: Vec::new(), is_unfinished: false, header: None };
        let mut follows_blank = false;
        while layout.rows.len() < most {
            let blank = blank_bytes(&text[at..], is_end);
            let ends_crlf = text[..at].ends_with(b"\r") && text[at..].starts_with(b"\n");
            follows_blank |= blank > usize::from(ends_crlf);
            at += blank;
            let Some(cut) = splitter.cut(&text[at..], is_end, None) else {
                layout.is_unfinished = at < text.len();
                break;
            };
            let raw = at..at + cut.length;
            at = raw.end;
            if cut.fault.is_none() && splitter.row.filled() == 0 {
                follows_blank = true;
                continue;
            }
            let row = if cut.fault.is_none() { splitter.row.clone() } else { Row::default() };
            let is_sentence = row.len() > 1
                && !row.is_quoted(0)
                && text[raw.clone()]
                    .splitn(2, |byte| *byte == separator)
                    .nth(1)
                    .is_some_and(|rest| rest.starts_with(b" "));
            layout.rows.push(Sampled { raw, row, fault: cut.fault, follows_blank, is_sentence });
            follows_blank = false;
        }
        layout
    }

    /// The rows below the header.
    pub fn records(&self) -> &[Sampled] {
        self.rows.get(self.header.map_or(0, |header| header + 1)..).unwrap_or_default()
    }

    /// The first row that is as wide as the table, unless a later one is more like a header.
    pub fn find_header(&self) -> usize {
        let width_of = |row: &Row| row.len() - usize::from(row.extent() < row.len());
        let mut widths: Vec<_> =
            self.rows.iter().filter(|it| it.row.len() > 1).map(|it| width_of(&it.row)).collect();
        // Titles come first, so the later rows show the table's width.
        let half = widths.len() / 2;
        let later = &mut widths[half..];
        later.sort_unstable();
        let Some(&width) = later.get(later.len().saturating_sub(1) / 2) else { return 0 };
        let is_wide = |it: &Sampled| it.row.len() >= width.max(2);
        let mut header = self.rows.iter().take(TITLE_ROWS_MAX).position(is_wide).unwrap_or(0);
        while let Some(better) = self.header_below(header) {
            header = better;
        }
        // Of files that were joined, the first may have had fewer columns. Its rows are no title.
        let is_first_header = |it: &Sampled| {
            Table::new(self.separator, it.row.cells()).repeated_in(self.rows[header].row.cells()).is_some()
        };
        self.rows[..header].iter().position(is_first_header).unwrap_or(header)
    }

    /// A later row of names that shows the one at `index` to be a title, or a row of names for groups of columns.
    fn header_below(&self, index: usize) -> Option<usize> {
        let title = &self.rows[index].row;
        let is_comment = title.get(0).starts_with('#');
        let mut later = self.rows.iter().enumerate().take(TITLE_ROWS_MAX).skip(index + 1);
        let (at, found) = later.find(|(at, it)| {
            let is_set_apart = *at == index + 1 && (is_comment || it.follows_blank);
            it.row.filled() > title.filled() || (it.row.filled() == title.filled() && is_set_apart)
        })?;
        let below = self.rows.get(at + 1);
        let is_above_values = below.is_some_and(|below| {
            let is_close =
                found.row.filled() > title.filled() || (!below.follows_blank && self.heads_values(at));
            let is_wide = below.row.len() >= found.row.extent();
            is_close && is_wide && below.row.cells().any(|cell| Shape::of(cell).is_value())
        });
        let is_far_fuller = found.row.filled() >= 2 * title.filled() && found.row.extent() <= title.len();
        let is_below_sentence = self.rows[index].is_sentence && found.follows_blank && !found.is_sentence;
        let starts_with_hash = found.row.get(0).starts_with('#');
        let is_better =
            is_above_values || is_far_fuller || is_below_sentence || starts_with_hash && is_comment;
        // With `n/a` in place of its numbers, a record has only words too.
        let has_names =
            self.holds_names(at) && !found.row.cells().any(|cell| Shape::of(cell) == Shape::Missing);
        (is_better && (has_names || starts_with_hash)).then_some(at)
    }

    /// Whether the row at `index` has a name above a column of mostly numbers or dates, and so is no record.
    fn heads_values(&self, index: usize) -> bool {
        let below = &self.rows[index + 1..];
        let is_above_values = |(column, heading): (usize, &str)| {
            let is_name = !matches!(Shape::of(heading), Shape::Empty | Shape::Missing);
            let shapes = below.iter().take(TITLE_ROWS_MAX).map(|it| Shape::of(it.row.get(column)));
            let words = shapes.clone().filter(|shape| *shape == Shape::Words).count();
            is_name && shapes.filter(|shape| shape.is_value()).count() > words
        };
        self.rows[index].row.cells().enumerate().any(is_above_values)
    }

    /// Whether the cells below the header are of another sort than its own. In a table of only text they are not.
    pub fn is_header_proven(&self) -> bool {
        self.header.is_some_and(|header| header < self.rows.len() && self.heads_values(header))
    }

    /// Whether the header, at `index`, seems to be the first record of a table of text.
    pub fn is_header_like_record(&self, index: usize) -> bool {
        let header = &self.rows[index].row;
        let table = Table::new(self.separator, header.cells());
        let mut records = self.records().iter().filter(|it| table.repeated_in(it.row.cells()).is_none());
        let repeats_cell = |it: &Sampled| it.row.filled() > 1 && shares_cell(header, &it.row);
        !self.is_header_proven() && (header.cells().any(is_datum) || records.any(repeats_cell))
    }

    /// Another row that may as well be the header as the one at `index`.
    pub fn rival_of(&self, index: usize) -> Option<usize> {
        let header = &self.rows[index];
        // Words over every column of numbers are a second header, or the first is a title.
        if let Some(next) = self.rows.get(index + 1) {
            let is_name =
                |cell: &str| cell.starts_with(char::is_alphabetic) && Shape::of(cell) == Shape::Words;
            let names: HashSet<_> = next.row.cells().filter(|cell| is_name(cell)).collect();
            let is_again =
                Table::new(self.separator, header.row.cells()).repeated_in(next.row.cells()).is_some();
            let is_full = names.len() == next.row.filled() && names.len() >= header.row.filled();
            let is_record = self.rows[index + 2..].iter().any(|it| shares_cell(&next.row, &it.row));
            if is_full && !is_again && !is_record && self.heads_values(index + 1) {
                return Some(index + 1);
            }
        }
        if self.is_header_proven() {
            return None;
        }
        // A header with fewer names than its records have cells looks like a title, and its first record like a header.
        let is_apart = |at: usize| self.rows[at + 1..=index].iter().any(|it| it.follows_blank);
        (0..index).find(|at| {
            let Sampled { row, is_sentence, .. } = &self.rows[*at];
            let is_title = *is_sentence || row.get(0).starts_with('#') || is_apart(*at);
            !is_title && row.filled() >= 2 && 2 * row.filled() >= header.row.filled() && self.holds_names(*at)
        })
    }

    /// Whether a row can be a header. A year can name a column, unless the cell below it is a year too.
    pub fn holds_names(&self, index: usize) -> bool {
        let below = |column| self.rows.get(index + 1).map_or("", |it| it.row.get(column));
        let is_name =
            |(column, cell)| !Shape::of(cell).is_value() || (is_year(cell) && !is_year(below(column)));
        self.rows.get(index).is_some_and(|it| it.row.cells().enumerate().all(is_name))
    }

    /// How well the rows fit the header, or `None` if this is not their separator. The greater is the better.
    pub fn merit(&self, options: &Options) -> Option<impl Ord + use<>> {
        let titles = self.header.unwrap_or(0);
        let first = self.rows.get(titles)?;
        let width = if options.columns.is_empty() { first.row.len() } else { options.columns.len() };
        let (mut fitting, mut clean, mut values) = (0, 0, 0);
        for Sampled { row, .. } in &self.rows[titles..] {
            if row.len() < 2 || row.extent() > width {
                continue;
            }
            let is_value = |cell: &&str| Shape::of(cell).is_value();
            // The wrong separator leaves the right one in the cells.
            let is_clean = |(column, cell): (usize, &str)| {
                row.is_quoted(column)
                    || !cell.bytes().any(|byte| SEPARATORS.contains(&byte))
                    || is_value(&cell)
            };
            fitting += 1;
            clean += usize::from(row.cells().enumerate().all(is_clean));
            values += row.cells().filter(is_value).count();
        }
        // A file with one column may have a separator in a few of its lines.
        let records = self.records().len();
        let is_table = if records == 0 { titles < width } else { titles == 0 || 2 * fitting > records + 1 };
        (is_table && fitting > 0).then_some((fitting + clean, values, Reverse(first.raw.start), width))
    }

    /// Whether the first row is a record of this table, and not a header or a title.
    pub fn continues(&self, table: &Table) -> bool {
        let Some(Sampled { row, .. }) = self.rows.first() else { return false };
        let headings = row.cells().filter(|cell| table.has_heading(cell)).count();
        let mut cells = table.columns.iter().zip(row.cells());
        let has_misfit = cells.any(|(column, cell)| {
            matches!(column.kind, Kind::Values | Kind::Times) && Shape::of(cell) == Shape::Words
        });
        let fits = row.len() >= table.width() && row.extent() <= table.columns.len();
        fits && row.filled() >= table.width().min(2) && 2 * headings < row.filled() && !has_misfit
    }
}

/// Whether two rows have the same cell in some column.
fn shares_cell(one: &Row, other: &Row) -> bool {
    one.cells().zip(other.cells()).any(|(one, other)| one == other && !one.is_empty())
}

/// Whether a word is one that records hold and no column is called: an address, a path, a time, a UUID or `NULL`.
fn is_datum(cell: &str) -> bool {
    let is_mail = cell.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'));
    let has_clock = cell
        .as_bytes()
        .windows(3)
        .any(|it| it[0].is_ascii_digit() && it[1] == b':' && it[2].is_ascii_digit());
    let is_id = cell.len() >= 32 && cell.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    is_mail
        || has_clock
        || is_id
        || cell.contains("://")
        || cell.starts_with('/')
        || matches!(cell, "NULL" | "\\N")
}
