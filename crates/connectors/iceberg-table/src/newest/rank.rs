//! How new a row is, and how new the rows of a manifest or a file can be.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use iceberg::spec::{
    ManifestEntry, ManifestFile, PrimitiveLiteral, PrimitiveType, TableMetadata, Transform, Type,
};

use super::cell::Cell;
use crate::names::Names;

const HOUR_MICROS: i64 = 3_600_000_000;

/// A greater one is newer. The fields are compared in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// In microseconds. A row without one is older than any that has one.
    pub time: Option<i64>,
    /// The data sequence number of the row's file. A merged file has that of its newest input.
    pub sequence: i64,
    /// The row's number in its file.
    pub position: u64,
}

/// The id of the timestamp column that the table is partitioned by, or else of its first one. Only columns at the top
/// level count.
pub(super) fn time_column(table: &TableMetadata) -> Option<i32> {
    use PrimitiveType::{Timestamp, Timestamptz};
    let columns = table.current_schema().as_struct().fields().iter();
    let mut times = columns.filter(|it| matches!(*it.field_type, Type::Primitive(Timestamp | Timestamptz)));
    let sources = table.default_partition_spec().fields().iter().filter(|it| it.transform != Transform::Void);
    let partitioned = times.clone().find(|column| sources.clone().any(|field| field.source_id == column.id));
    Some(partitioned.or_else(|| times.next())?.id)
}

impl Rank {
    /// The highest that a row of this manifest can have, where `time` is the id of the time column.
    pub fn of_manifest(table: &TableMetadata, manifest: &ManifestFile, time: Option<i32>) -> Self {
        let time = time.map(|id| end_of_partitions(table, manifest, id).unwrap_or(i64::MAX));
        Self { time, sequence: manifest.sequence_number, position: u64::MAX }
    }

    /// The highest that a row of this file can have.
    pub fn of_file(entry: &ManifestEntry, time: Option<i32>, names: &Names) -> Self {
        let file = entry.data_file();
        // Our own files have a size for each column, so one without it is older than the column.
        let (sizes, is_ours) = (file.column_sizes(), names.purpose(file.file_path()).is_some());
        let latest = |id: i32| match file.upper_bounds().get(&id).map(|bound| bound.literal()) {
            Some(PrimitiveLiteral::Long(micros)) => Some(*micros),
            _ if file.null_value_counts().get(&id) == Some(&file.record_count()) => None,
            _ if is_ours && !sizes.is_empty() && !sizes.contains_key(&id) => None,
            _ => Some(i64::MAX),
        };
        Self {
            time: time.and_then(latest),
            sequence: entry.sequence_number.unwrap_or_default(),
            position: file.record_count().saturating_sub(1),
        }
    }
}

/// A time that lies after all of a manifest's partitions, if they are periods of this column.
fn end_of_partitions(table: &TableMetadata, manifest: &ManifestFile, column: i32) -> Option<i64> {
    let fields = table.partition_spec_by_id(manifest.partition_spec_id)?.fields();
    let summaries = fields.iter().zip(manifest.partitions.as_ref()?);
    let ends = summaries.filter(|(field, _)| field.source_id == column).filter_map(|(field, summary)| {
        let longest_hours = match field.transform {
            Transform::Hour => 1,
            Transform::Day => 24,
            Transform::Month => 31 * 24,
            Transform::Year => 366 * 24,
            _ => return None,
        };
        let last = i32::from_le_bytes(summary.upper_bound.as_ref()?[..].try_into().ok()?);
        // Before 1970 a period that is taken too long would end too early.
        Some((i64::from(last) + 1).max(0).saturating_mul(longest_hours * HOUR_MICROS))
    });
    ends.min()
}

/// The newest rows so far.
pub(super) struct Best {
    count: usize,
    /// Of two rows of one rank, the one that was added first counts as newer.
    rows: BTreeMap<(Rank, Reverse<u64>), Vec<Cell>>,
    added: u64,
}

impl Best {
    pub fn new(count: usize) -> Self {
        Self { count, rows: BTreeMap::new(), added: 0 }
    }

    /// Whether a row of this rank would be kept.
    pub fn admits(&self, rank: Rank) -> bool {
        self.rows.len() < self.count || self.rows.keys().next().is_some_and(|(oldest, _)| rank > *oldest)
    }

    pub fn add(&mut self, rank: Rank, row: Vec<Cell>) {
        self.added += 1;
        self.rows.insert((rank, Reverse(self.added)), row);
        if self.rows.len() > self.count {
            self.rows.pop_first();
        }
    }

    pub fn into_rows(self) -> Vec<Vec<Cell>> {
        self.rows.into_values().rev().collect()
    }
}
