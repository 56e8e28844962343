//! The columns of nested types, for Avro and protobuf alike.

use std::collections::HashSet;

use arrow_schema::{DataType, Field, Fields};

/// A type that is used in many places can unfold to any number of columns. Beyond these a record is JSON text.
const COLUMNS_MAX: usize = 10_000;
const COLUMN_DEPTH_MAX: usize = 16;

/// The types that are being unfolded into columns.
pub(super) struct Unfolding<T> {
    path: Vec<T>,
    columns: usize,
}

impl<T: PartialEq> Unfolding<T> {
    pub fn new() -> Self {
        Self { path: Vec::new(), columns: 0 }
    }

    /// The type that `unfold` gives, or text for one that contains itself or is beyond the limits.
    pub fn nested(&mut self, kind: T, unfold: impl FnOnce(&mut Self) -> DataType) -> DataType {
        if self.path.contains(&kind) || self.path.len() == COLUMN_DEPTH_MAX || self.columns > COLUMNS_MAX {
            return DataType::Utf8;
        }
        self.path.push(kind);
        let unfolded = unfold(self);
        self.path.pop();
        unfolded
    }

    /// Tables do not tell names apart by letter case, and Parquet has no struct without members.
    pub fn record(&mut self, members: Vec<(String, DataType)>) -> DataType {
        self.columns += members.len();
        let mut taken = HashSet::new();
        let members = members.into_iter().filter(|(name, _)| taken.insert(name.to_ascii_lowercase()));
        let members: Fields = members.map(|(name, kind)| Field::new(name, kind, true)).collect();
        if members.is_empty() { DataType::Utf8 } else { DataType::Struct(members) }
    }
}
