//! The fields that a parser has found in a line.

use std::fmt::Write;
use std::ops::Range;

use jiff::civil::DateTime;

use crate::columns::Column;
use crate::failure::Failure;

/// The most names and values that one field holds.
const PAIRS_MAX: usize = 1000;
/// The most fields in a line that names its own.
const FIELDS_MAX: usize = 10_000;

/// What a field's text stands for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Value {
    /// Nothing, as `-` does in an access log.
    #[default]
    Null,
    /// Itself.
    Text,
    /// This number.
    Whole(i64),
    /// The number, `true` or `false` that it would be in JSON.
    Bare,
    /// These seconds and further nanoseconds since 1970.
    Instant(i64, i32),
    /// A time that states no zone.
    Wall(DateTime),
    /// A time in a zone whose name, such as `CST`, does not tell its offset.
    InUnknownZone(DateTime),
    /// A time in a spelling that the format does not know.
    Spelled,
    /// Names with values, from this position of the line's [pairs](Line::pairs) to that one.
    Pairs(u32, u32),
}

/// One field of a [`Line`].
#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    /// Its position among the format's columns, if it is one of them.
    pub column: Option<usize>,
    /// Its name.
    pub name: &'a str,
    /// Its text, with escapes undone.
    pub text: &'a str,
    /// What that stands for.
    pub value: Value,
}

/// A line that has been parsed.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    text: &'a str,
    found: &'a Found,
    columns: &'a [Column],
}

impl<'a> Line<'a> {
    pub(crate) fn new(text: &'a str, found: &'a Found, columns: &'a [Column]) -> Self {
        Self { text, found, columns }
    }

    /// Its fields. A column of the format may be missing, and a name that the line gives may come twice.
    #[inline]
    pub fn fields(self) -> impl Iterator<Item = Field<'a>> {
        self.found.cells.iter().map(move |(name, span, value)| {
            let (column, name) = match *name {
                Name::Column(at) => (Some(at), self.columns[at].name.as_str()),
                Name::Written(span) => (None, self.found.text_of(self.text, span)),
            };
            Field { column, name, text: self.found.text_of(self.text, *span), value: *value }
        })
    }

    /// The names and values of a [`Value::Pairs`]. No name comes twice.
    pub fn pairs(self, from: u32, to: u32) -> impl Iterator<Item = (&'a str, &'a str)> {
        let pairs = self.found.pairs[from as usize..to as usize].iter();
        pairs.map(move |(name, value)| {
            (self.found.text_of(self.text, *name), self.found.text_of(self.text, *value))
        })
    }
}

/// Where some text is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    start: usize,
    end: usize,
    /// Whether it is in [`Found::made`], and not in the line.
    is_made: bool,
}

impl From<Range<usize>> for Span {
    #[inline]
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, end: range.end, is_made: false }
    }
}

#[derive(Clone, Copy)]
enum Name {
    Column(usize),
    Written(Span),
}

/// What a parser has found so far.
#[derive(Default)]
pub(crate) struct Found {
    pub now_millis: i64,
    cells: Vec<(Name, Span, Value)>,
    pairs: Vec<(Span, Span)>,
    /// How many of the pairs belong to a field by now.
    pairs_taken: usize,
    /// Text that does not stand in the line as it is.
    made: String,
    /// Working space for undoing escapes.
    bytes: Vec<u8>,
}

impl Found {
    pub fn start(&mut self, now_millis: i64) {
        self.cells.clear();
        self.pairs.clear();
        self.made.clear();
        (self.now_millis, self.pairs_taken) = (now_millis, 0);
    }

    #[inline]
    pub fn put(&mut self, column: usize, span: impl Into<Span>, value: Value) {
        self.cells.push((Name::Column(column), span.into(), value));
    }

    #[inline]
    pub fn put_null(&mut self, column: usize) {
        self.put(column, 0..0, Value::Null);
    }

    /// Adds a field that the line names.
    pub fn put_named(&mut self, name: Range<usize>, span: Span, value: Value) -> Result<(), Failure> {
        if self.cells.len() == FIELDS_MAX {
            return Err(Failure::new("has over 10,000 fields"));
        }
        self.cells.push((Name::Written(name.into()), span, value));
        Ok(())
    }

    /// Adds a pair for the next [`Self::put_pairs`]. A name that comes again gets a number, as in `ip__2`.
    pub fn add_pair(&mut self, line: &str, name: Span, value: Span) -> Result<(), Failure> {
        let earlier = &self.pairs[self.pairs_taken..];
        if earlier.len() == PAIRS_MAX {
            return Err(Failure::new("has over 1,000 names and values in one field"));
        }
        let text = self.text_of(line, name);
        let suffixes = earlier.iter().filter_map(|(known, _)| self.text_of(line, *known).strip_prefix(text));
        let (mut is_taken, mut highest) = (false, 1_u64);
        for suffix in suffixes {
            is_taken |= suffix.is_empty();
            highest = highest.max(suffix.strip_prefix("__").and_then(|n| n.parse().ok()).unwrap_or(1));
        }
        let mut name = name;
        if is_taken {
            let text = text.to_owned();
            name = self.format(format_args!("{text}__{}", u128::from(highest) + 1));
        }
        self.pairs.push((name, value));
        Ok(())
    }

    /// Gives a column the pairs since the last call, or a null if there are none.
    pub fn put_pairs(&mut self, column: usize) {
        let (from, to) = (self.pairs_taken, self.pairs.len());
        self.pairs_taken = to;
        self.put(column, 0..0, if from == to { Value::Null } else { Value::Pairs(from as u32, to as u32) });
    }

    /// Keeps the text that `write` appends to its first argument. The second is empty working space.
    pub fn make(&mut self, write: impl FnOnce(&mut String, &mut Vec<u8>)) -> Span {
        let start = self.made.len();
        self.bytes.clear();
        write(&mut self.made, &mut self.bytes);
        Span { start, end: self.made.len(), is_made: true }
    }

    pub fn format(&mut self, value: impl std::fmt::Display) -> Span {
        // Writing to a string cannot fail.
        self.make(|text, _| _ = write!(text, "{value}"))
    }

    #[inline]
    fn text_of<'a>(&'a self, line: &'a str, span: Span) -> &'a str {
        let whole = if span.is_made { &self.made } else { line };
        whole.get(span.start..span.end).unwrap_or_default()
    }
}

/// Whether JSON would read all of this text as a number.
pub(crate) fn is_json_number(text: &str) -> bool {
    !text.is_empty() && tailrace_json::lex::number(text.as_bytes(), 0) == Some(text.len())
}
