//! The keys `schema` and `partitionBy` as they were written, which a sink and a table keep in order to notice an edit.

use iceberg::spec::TableMetadata;
use serde::{Deserialize, Serialize};
use tailrace_core::stored::Stored;

/// The table properties that record the keys which made the table, or last altered it.
const SCHEMA: &str = "tailrace.stated.schema";
const PARTITION_BY: &str = "tailrace.stated.partition-by";

/// The values of the two keys. One that is not set is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Statement {
    pub schema: String,
    pub partition_by: String,
}

/// How the sink knows that its keys differ from earlier ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Evidence {
    /// It has had the earlier ones itself, so these are newer.
    Own,
    /// The table records others, which may be older or newer.
    Table,
}

impl Stored for Statement {
    const NAME: &'static str = "statement of columns and partitions";
    const VERSION: u8 = 1;
}

impl Statement {
    /// What the table records, if a sink has made or altered it.
    pub fn of(table: &TableMetadata) -> Option<Self> {
        let property = |key: &str| table.properties().get(key).cloned();
        Some(Self { schema: property(SCHEMA)?, partition_by: property(PARTITION_BY)? })
    }

    /// The table properties that record it.
    pub fn properties(&self) -> [(String, String); 2] {
        [(SCHEMA.to_owned(), self.schema.clone()), (PARTITION_BY.to_owned(), self.partition_by.clone())]
    }
}
