//! The columns that a format knows.

/// The most columns of a format.
const COLUMNS_MAX: usize = 1000;

/// A field that a format knows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    /// No other column of the format has it, in any letter case.
    pub name: String,
    /// What it holds.
    pub kind: Type,
}

/// What a [`Column`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    /// Any text.
    Text,
    /// Whole numbers of 32 bits.
    Int,
    /// Whole numbers of 64 bits.
    Long,
    /// Numbers with a fraction.
    Double,
    /// Instants.
    Time,
    /// Times of day without a date.
    TimeOfDay,
    /// Names with values of text.
    Pairs,
}

#[derive(Default)]
pub(crate) struct Columns(Vec<Column>);

impl Columns {
    pub fn all(&self) -> &[Column] {
        &self.0
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|column| column.name.eq_ignore_ascii_case(name))
    }

    /// Adds a column and returns its position. A name that is taken gets a number: `time_2`.
    pub fn add(&mut self, name: &str, kind: Type) -> Result<usize, String> {
        if self.0.len() == COLUMNS_MAX {
            return Err("it has over 1,000 fields".to_owned());
        }
        let (mut unique, mut number) = (name.to_owned(), 1);
        while self.position(&unique).is_some() {
            number += 1;
            unique = format!("{name}_{number}");
        }
        self.0.push(Column { name: unique, kind });
        Ok(self.0.len() - 1)
    }
}

/// A name that SQL needs no quotes for: `X-Request-Id` gives `X_Request_Id`, and `[http][method]` `http_method`.
pub(crate) fn plain_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_");
    if name.is_empty() { "field".to_owned() } else { name }
}
