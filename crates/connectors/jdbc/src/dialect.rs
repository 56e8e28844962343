//! How each server spells names, values and statements.

use arrow_array::ArrayRef;

use crate::name::{Name, Part};

/// How a server spells things.
pub trait Dialect: Sync {
    /// An identifier, exactly as given.
    fn quote(&self, name: &str) -> String;

    /// A string constant.
    fn literal(&self, text: &str) -> String;

    /// The name that the server stores for a part as it was written.
    fn stored(&self, part: &Part) -> String;

    /// Appends one row in the form that [`Session::write`](crate::session::Session::write) takes.
    fn encode(&self, columns: &[&ArrayRef], row: usize, out: &mut Vec<u8>);

    /// The statement that makes the table of markers.
    fn create_markers(&self, table: &str) -> String;

    /// What follows an INSERT of a marker so that one already there is kept.
    fn keep_existing(&self) -> &'static str;

    /// A table's name for a statement.
    fn spell(&self, name: &Name) -> String {
        let parts = name.schema.iter().chain([&name.table]).map(|part| self.quote(&self.stored(part)));
        parts.collect::<Vec<_>>().join(".")
    }
}

/// Appends `bytes` in hexadecimal.
pub fn hex(bytes: &[u8], out: &mut Vec<u8>) {
    for byte in bytes {
        out.extend([byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
    }
}
