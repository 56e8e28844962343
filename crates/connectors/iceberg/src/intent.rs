//! What the sink stores in its channel.

use serde::{Deserialize, Serialize};
use tailrace_core::stored::Stored;
use tailrace_iceberg_table::Staged;

/// The state has a marker for each table, under this and the table's name.
pub(crate) const MARKER_PREFIX: &str = "table:";

/// A checkpoint, as an append to each table that it touches.
#[derive(Serialize, Deserialize)]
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

/// The key of a table's marker.
pub(crate) fn marker_key(table: &str) -> String {
    format!("{MARKER_PREFIX}{table}")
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
        assert_eq!(appends.to_bytes().as_deref(), Ok(VERSION_1));
        assert_eq!(marker_key("db.t"), "table:db.t");
        assert_eq!(appends.0[0].staged.marker().to_bytes(), Ok(vec![1, 7, 3, 12]));

        let error = Appends::from_bytes(&[&[2], &VERSION_1[1..]].concat()).err().unwrap();
        assert!(error.to_string().contains("Iceberg checkpoint has format version 2"), "{error}");
    }
}
