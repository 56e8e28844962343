//! The counts and bounds by which readers skip a data file, taken from its Parquet footer.

use std::collections::HashMap;

use iceberg::spec::{Datum, PrimitiveType, Schema};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;

/// Figures by field id. A figure that is not known for every row group is left out.
#[derive(Default)]
pub(crate) struct Metrics {
    pub sizes: HashMap<i32, u64>,
    pub values: HashMap<i32, u64>,
    pub nulls: HashMap<i32, u64>,
    pub lower: HashMap<i32, Datum>,
    pub upper: HashMap<i32, Datum>,
}

impl Metrics {
    pub fn of(footer: &ParquetMetaData, schema: &Schema, properties: &HashMap<String, String>) -> Self {
        let mut metrics = Self::default();
        for (index, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
            let info = column.self_type().get_basic_info();
            let Some(field) = info.has_id().then(|| schema.field_by_id(info.id())).flatten() else {
                continue;
            };
            let chunks: Vec<_> = footer.row_groups().iter().map(|group| group.column(index)).collect();
            metrics.sizes.insert(field.id, chunks.iter().map(|chunk| chunk.compressed_size() as u64).sum());
            let mode = mode(properties, schema.name_by_field_id(field.id).unwrap_or_default());
            // Within a list or a map, Parquet counts an empty one as a null value.
            if column.max_rep_level() > 0 || mode.eq_ignore_ascii_case("none") {
                continue;
            }
            metrics.values.insert(field.id, chunks.iter().map(|chunk| chunk.num_values() as u64).sum());
            let nulls: Option<u64> = chunks.iter().map(|chunk| null_count(chunk)).sum();
            metrics.nulls.extend(nulls.map(|nulls| (field.id, nulls)));
            let kind = field
                .field_type
                .as_primitive_type()
                .filter(|kind| !mode.eq_ignore_ascii_case("counts") && !may_be_nan(kind));
            if let Some((lower, upper)) = kind.and_then(|kind| bounds(&chunks, kind)) {
                metrics.lower.insert(field.id, lower);
                metrics.upper.insert(field.id, upper);
            }
        }
        metrics
    }
}

/// A table can ask that a column's values stay out of its metadata.
fn mode<'a>(properties: &'a HashMap<String, String>, column: &str) -> &'a str {
    let own = properties.get(&format!("write.metadata.metrics.column.{column}"));
    own.or_else(|| properties.get("write.metadata.metrics.default")).map_or("", |mode| mode.trim())
}

/// Bounds leave NaN out, and the footer does not count it. Java takes a file without that count to have none,
/// and on the strength of its bounds would delete it whole for `DELETE … WHERE x < 10`.
fn may_be_nan(kind: &PrimitiveType) -> bool {
    matches!(kind, PrimitiveType::Float | PrimitiveType::Double)
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    chunk.statistics()?.null_count_opt()
}

/// Parquet shortens long values in such a way that they are still bounds.
fn bounds(chunks: &[&ColumnChunkMetaData], kind: &PrimitiveType) -> Option<(Datum, Datum)> {
    let mut all = None;
    for chunk in chunks.iter().filter(|chunk| null_count(chunk) != Some(chunk.num_values() as u64)) {
        let statistics = chunk.statistics()?;
        let lower = datum(statistics, statistics.min_bytes_opt()?, kind)?;
        let upper = datum(statistics, statistics.max_bytes_opt()?, kind)?;
        let (least, most) = all.get_or_insert_with(|| (lower.clone(), upper.clone()));
        if lower < *least {
            *least = lower;
        }
        if upper > *most {
            *most = upper;
        }
    }
    all
}

/// Parquet and Iceberg spell values alike, except for a decimal that Parquet keeps as an integer.
fn datum(statistics: &Statistics, bytes: &[u8], kind: &PrimitiveType) -> Option<Datum> {
    let mut bytes = bytes.to_vec();
    if let (PrimitiveType::Decimal { .. }, Statistics::Int32(_) | Statistics::Int64(_)) = (kind, statistics) {
        bytes.reverse();
    }
    Datum::try_from_bytes(&bytes, kind.clone()).ok()
}
