//! The keys that state what is otherwise found.

use serde::{Deserialize, Serialize};
use tailrace_core::settings::Settings;

/// What the keys say.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub separator: Option<u8>,
    pub quotes: Quotes,
    pub header_line: Option<usize>,
    pub columns: Vec<String>,
    pub mark: Option<Mark>,
    pub order: Option<Order>,
    pub text_columns: Vec<String>,
    pub null_values: Vec<String>,
}

/// How a quote is written inside a quoted cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quotes {
    Doubled,
    Backslash,
    /// No cell is quoted, and a quote is text.
    None,
}

/// What stands before a number's fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mark {
    Point,
    Comma,
}

/// What comes first in `03/04/2026`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Order {
    DayFirst,
    MonthFirst,
}

impl Options {
    pub fn declare(settings: &mut Settings) -> Self {
        let help =
            "What separates CSV cells: `comma`, `semicolon`, `tab`, `pipe`, `space` or one ASCII character.";
        let separator = settings.key("deserializer.separator", help).shown_default("found in each file");
        let separator = separator.parsed("separator", separator_named);
        let help = "How a quote is written inside a quoted CSV cell. With `none`, no cell is quoted.";
        let choices =
            [("doubled", Quotes::Doubled), ("backslash", Quotes::Backslash), ("none", Quotes::None)];
        let quotes = settings.key("deserializer.quotes", help).choice(choices);
        let help =
            "The line that holds a CSV file's header. The first is 1, and those above it are passed over.";
        let header_line = settings.key("deserializer.headerLine", help).shown_default("found in each file");
        let header_line = header_line.within(1..=10_000_usize, 1);
        let help = "Names for the columns, with commas between them, for CSV files without a header. With \
                    `headerLine` they replace the header.";
        let columns = list(settings, "deserializer.columns", help);
        let help = "What stands before the fraction of a number in a CSV file.";
        let marks = [("auto", None), ("point", Some(Mark::Point)), ("comma", Some(Mark::Comma))];
        let mark = settings.key("deserializer.decimalMark", help).choice(marks);
        let help = "How to read a date such as 03/04/2026 in a CSV file.";
        let orders =
            [("auto", None), ("day_first", Some(Order::DayFirst)), ("month_first", Some(Order::MonthFirst))];
        let order = settings.key("deserializer.dateOrder", help).choice(orders);
        let help = "The CSV columns whose cells always stay text, with commas between them, or `*` for all.";
        let text_columns = list(settings, "deserializer.textColumns", help);
        let help =
            "The cells that are null in any CSV column, such as `NULL, unknown`. An empty cell always is.";
        let null_values = list(settings, "deserializer.nullValues", help);
        let header_line = settings.has("deserializer.headerLine").then_some(header_line);
        Self { separator, quotes, header_line, columns, mark, order, text_columns, null_values }
    }

    pub fn keeps_as_text(&self, column: &str) -> bool {
        self.text_columns.iter().any(|name| name == "*" || is_same_name(name, column))
    }
}

/// Whether two names differ in letter case at most.
pub(crate) fn is_same_name(one: &str, other: &str) -> bool {
    let lower = char::to_lowercase;
    one.len() == other.len() && one.chars().flat_map(lower).eq(other.chars().flat_map(lower))
}

fn separator_named(name: &str) -> Result<u8, String> {
    match name.to_ascii_lowercase().as_bytes() {
        b"comma" => Ok(b','),
        b"semicolon" => Ok(b';'),
        b"tab" | b"\\t" => Ok(b'\t'),
        b"pipe" => Ok(b'|'),
        b"space" => Ok(b' '),
        [byte] if can_separate(*byte) => Ok(*byte),
        _ => {
            Err("it must be comma, semicolon, tab, pipe, space, or one ASCII sign other than a quote"
                .to_owned())
        }
    }
}

pub(crate) fn can_separate(byte: u8) -> bool {
    byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"\"\\\n\r".contains(&byte)
}

/// Commas separate the items, since a column's name may hold spaces.
fn list(settings: &mut Settings, key: &str, help: &str) -> Vec<String> {
    let split = |text: &str| Ok(text.split(',').map(|item| item.trim().to_owned()).collect());
    settings.key(key, help).parsed("list with commas", split).unwrap_or_default()
}
