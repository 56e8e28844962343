//! What is known about a file's columns. It is stored, as a part of [`Progress`](crate::Progress).

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::options::{Mark, Order, is_same_name};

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

    /// The table from here on, if these cells repeat the header in any order, as in files that were joined.
    pub fn repeated_in<'a>(&self, cells: impl Iterator<Item = &'a str> + Clone) -> Option<Self> {
        let mut filled = cells.clone().filter(|cell| !cell.is_empty());
        if !self.has_heading(filled.next()?) || !self.has_heading(filled.next()?) {
            return None;
        }
        let header = Self::new(self.separator, cells);
        let known: HashMap<_, _> = self.columns.iter().map(|it| (it.name.to_lowercase(), it)).collect();
        let mut columns = Vec::new();
        for column in &header.columns {
            match known.get(&column.name.to_lowercase()) {
                Some(&known) => columns.push(known.clone()),
                None if column.heading().is_empty() => columns.push(column.clone()),
                None => return None,
            }
        }
        (header.names().count() == self.names().count()).then_some(Self { columns, ..*self })
    }
}

impl Column {
    pub fn heading(&self) -> &str {
        self.heading.as_ref().unwrap_or(&self.name)
    }
}
