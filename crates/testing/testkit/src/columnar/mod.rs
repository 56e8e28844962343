//! Parquet and ORC files as PyArrow reads them, and their tables as Hive's own Thrift client sees them.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::catalogs::Hive;
use crate::iceberg::PYICEBERG;

/// A table to create in the database `default`.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewTable<'a> {
    /// Its name.
    pub name: &'a str,
    /// `Parquet` or `ORC`.
    pub file_type: &'a str,
    /// The URI of its folder.
    pub location: &'a str,
    /// Each as `NAME TYPE`, with a semicolon and a space between them.
    pub columns: &'a str,
    /// The same.
    pub partition_keys: &'a str,
    /// Whether it claims to be an ACID table.
    pub is_transactional: bool,
}

/// The rows of every file below `folder`, in the order of their paths. Any file that is not whole is an error.
/// Times are ISO 8601 in UTC without an offset, decimals are text, bytes are hex, and maps are lists of pairs.
pub fn rows(folder: &Path) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(ask(&json!({ "read": folder }))?)?)
}

/// Creates these tables.
pub fn create_tables(hive: &Hive, tables: &[NewTable<'_>]) -> Result<()> {
    let describe = |table: &NewTable<'_>| {
        let NewTable { name, file_type, location, columns, partition_keys, is_transactional } = *table;
        json!([name, file_type, location, columns, partition_keys, is_transactional])
    };
    ask(&json!({ "uri": hive.uri(), "create": tables.iter().map(describe).collect::<Vec<_>>() })).map(drop)
}

/// The values and the location of each partition of a table, sorted.
pub fn partitions(hive: &Hive, table: &str) -> Result<Vec<(Vec<String>, String)>> {
    Ok(serde_json::from_value(ask(&json!({ "uri": hive.uri(), "partitions": table }))?)?)
}

fn ask(request: &Value) -> Result<Value> {
    let mut python = PYICEBERG.program("crates/testing/testkit/src/columnar/tables.py")?;
    Ok(serde_json::from_slice(&crate::run(python.arg(request.to_string()))?)?)
}
