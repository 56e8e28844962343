//! What the sink stores in its channel.

use serde::{Deserialize, Serialize};
use tailrace_core::Result;
use tailrace_core::sink::{Prepared, State};
use tailrace_core::stored::Stored;
use tailrace_iceberg_table::{Mark, Staged};

/// The state has a [`Mark`] for each table, under this and the table's name.
const MARK_PREFIX: &str = "table:";

/// A checkpoint, as an append to each table that it touches.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Appends(pub Vec<Append>);

/// Files that are durable and wait for their commit.
#[derive(Serialize, Deserialize)]
pub(crate) struct Append {
    pub table: String,
    pub rows: u64,
    pub staged: Staged,
}

impl Stored for Appends {
    const NAME: &'static str = "Iceberg checkpoint";
    const VERSION: u8 = 1;
}

impl Appends {
    pub fn to_prepared(&self) -> Result<Prepared> {
        if self.0.is_empty() {
            return Ok(Prepared::default());
        }
        let change = |append: &Append| Ok((mark_key(&append.table), Some(append.staged.mark().to_bytes()?)));
        Ok(Prepared { value: self.to_bytes()?, changes: self.0.iter().map(change).collect::<Result<_>>()? })
    }

    pub fn of(prepared: &Prepared) -> Result<Self> {
        if prepared.value.is_empty() { Ok(Self::default()) } else { Self::from_bytes(&prepared.value) }
    }
}

/// The key of a table's mark.
pub(crate) fn mark_key(table: &str) -> String {
    format!("{MARK_PREFIX}{table}")
}

/// The last commit to each table, by its name.
pub(crate) fn marks(state: &State) -> impl Iterator<Item = Result<(String, Mark)>> {
    let marks = state.iter().filter_map(|(key, value)| Some((key.strip_prefix(MARK_PREFIX)?, value)));
    marks.map(|(table, value)| Ok((table.to_owned(), Mark::from_bytes(value)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three rows for `db.t`, with one partition and one claim.
    const VERSION_1: &[u8] =
        b"\x01\x01\x04db.t\x03\x07\x02\x0a\x0c\x09\x01\x01m\xc8\x01\x00\x01\x03\x32\x01\x00\x00\x01\x01\x04\x00\x01\x01k\x02\x05\x08";

    #[test]
    fn version_1_still_reads_and_a_newer_one_is_refused() {
        let appends = Appends::from_bytes(VERSION_1).unwrap();
        assert_eq!((appends.0[0].table.as_str(), appends.0[0].rows), ("db.t", 3));
        let changes = [("table:db.t".to_owned(), Some(vec![1, 7, 3, 12]))].into();
        assert_eq!(appends.to_prepared(), Ok(Prepared { value: VERSION_1.to_vec(), changes }));

        let error = Appends::from_bytes(&[&[2], &VERSION_1[1..]].concat()).err().unwrap();
        assert!(error.to_string().contains("Iceberg checkpoint has format version 2"), "{error}");
    }
}
