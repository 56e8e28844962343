//! What is known about a file's columns. It is stored, as a part of [`Progress`](crate::Progress).

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::options::{Mark, Order, is_same_name};
use super::value::{Shape, is_year};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Table {
    pub separator: u8,
    pub columns: Vec<Column>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Column {
    /// No other column has it, in any letter case.
    pub name: String,
    /// The header's own word, if that is empty or repeated and so is not the name.
    pub heading: Option<String>,
    pub kind: Kind,
    pub mark: Seen<Mark>,
    pub order: Seen<Order>,
    pub sum: Sum,
}

/// The sum of a column's numbers so far, by which a row of totals is known. It holds the bits of an `f64`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sum(u64);

impl Sum {
    pub fn add(&mut self, number: f64) {
        self.0 = (f64::from_bits(self.0) + number).to_bits();
    }

    /// A spreadsheet adds its numbers first and rounds them afterwards, so its total may differ a little.
    pub fn is_about(self, number: f64) -> bool {
        (f64::from_bits(self.0) - number).abs() < number.abs() / 1000.0
    }
}

/// What a column's first values were.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Unseen,
    /// Its cells stay text, also those that look like numbers.
    Text,
    /// Numbers, or `true` and `false`.
    Values,
    Times,
}

/// Which of two ways to spell a value the cells have shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Seen<T> {
    Neither,
    Only(T),
    Both,
}

impl<T: Copy + PartialEq> Seen<T> {
    pub fn add(&mut self, other: Self) {
        *self = match (*self, other) {
            (Self::Neither, seen) | (seen, Self::Neither) => seen,
            (one, other) if one == other => one,
            _ => Self::Both,
        };
    }

    /// What a column has shown, or if that is nothing, what its `file` has.
    pub fn or(self, file: Self) -> Self {
        if self == Self::Neither { file } else { self }
    }
}

impl Table {
    /// A column without a heading is called `column_3`, and the second with one heading `name_2`.
    pub fn new<'a>(separator: u8, headings: impl Iterator<Item = &'a str>) -> Self {
        // A spreadsheet's heading may be wrapped, and a name with a line break in it gets no column.
        let headings: Vec<_> = headings.map(|text| text.trim().replace(char::is_control, " ")).collect();
        let mut taken: HashSet<_> = headings.iter().map(|heading| heading.to_lowercase()).collect();
        let (mut uses, mut columns) = (HashMap::new(), Vec::new());
        for (index, heading) in headings.into_iter().enumerate() {
            let count = uses.entry(heading.to_lowercase()).or_insert(0);
            *count += 1;
            let (name, heading) = if *count == 1 && !heading.is_empty() {
                (heading, None)
            } else {
                let (stem, first) =
                    if heading.is_empty() { ("column", index + 1) } else { (&*heading, *count) };
                let mut name = format!("{stem}_{first}");
                while !taken.insert(name.to_lowercase()) {
                    name.push_str("_2");
                }
                (name, Some(heading))
            };
            columns.push(Column {
                name,
                heading,
                kind: Kind::Unseen,
                mark: Seen::Neither,
                order: Seen::Neither,
                sum: Sum::default(),
            });
        }
        Self { separator, columns }
    }

    /// The names of the columns that have a heading.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().filter(|column| !column.heading().is_empty()).map(|column| &*column.name)
    }

    /// How many columns there are, without those that separators at the end of the header make.
    pub fn width(&self) -> usize {
        self.columns.iter().rposition(|column| !column.heading().is_empty()).map_or(0, |last| last + 1)
    }

    pub fn has_heading(&self, cell: &str) -> bool {
        !cell.is_empty() && self.columns.iter().any(|column| is_same_name(column.heading(), cell.trim()))
    }

    /// The table from here on, if these cells are a header again, as in files that were joined. They are if most of
    /// them are known headings, in any order.
    pub fn repeated_in<'a>(&self, cells: impl Iterator<Item = &'a str> + Clone) -> Option<Self> {
        // This keeps the cost for an ordinary row low.
        if !cells.clone().filter(|cell| !cell.is_empty()).take(2).any(|cell| self.has_heading(cell)) {
            return None;
        }
        let named = self.columns.iter().filter(|column| !column.heading().is_empty());
        let known: HashMap<_, _> = named.map(|column| (column.name.to_lowercase(), column)).collect();
        let (mut table, mut found) = (Self::new(self.separator, cells), 0);
        for column in &mut table.columns {
            if let Some(&known) = known.get(&column.name.to_lowercase()) {
                *column = Column { sum: Sum::default(), ..known.clone() };
                found += 1;
            } else if Shape::of(column.heading()).is_value() && !is_year(column.heading()) {
                // It is a record whose other cells happen to be the names of columns.
                return None;
            }
        }
        (found >= 2 && 2 * found > table.names().count()).then_some(table)
    }

    /// Whether both have the same columns in the same order, whatever is known about them.
    pub fn is_like(&self, other: &Self) -> bool {
        self.columns.iter().map(|it| &it.name).eq(other.columns.iter().map(|it| &it.name))
    }
}

impl Column {
    pub fn heading(&self) -> &str {
        self.heading.as_ref().unwrap_or(&self.name)
    }
}
