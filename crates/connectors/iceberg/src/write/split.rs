//! Dividing rows among partitions.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, BinaryArray, BooleanArray, RecordBatch};
use iceberg::arrow::arrow_primitive_to_literal;
use iceberg::spec::{NestedFieldRef, PartitionSpec, Schema, Struct, Transform, Type};
use iceberg::transform::{BoxedTransformFunction, create_transform_function};
use tailrace_core::{Context, ErrorKind, Result};
use tailrace_iceberg_catalog::from_iceberg;

use super::values::Values;
use tailrace_iceberg_table::check_writable;

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Applies a partition spec to rows.
pub(super) struct Splitter(Vec<PartitionField>);

struct PartitionField {
    /// The source column's position in the row, and then in each struct that it is inside.
    path: Vec<usize>,
    transform: Transform,
    function: BoxedTransformFunction,
    result: Type,
}

/// The partitions of a batch.
pub(super) struct Split {
    /// For each field of the spec, every row's value.
    values: Vec<ArrayRef>,
    /// A key that is the same for a partition in every batch, and that partition's rows.
    pub groups: Vec<(Vec<u8>, Vec<u32>)>,
}

impl Splitter {
    /// The error says why the sink cannot write such partitions.
    pub fn new(spec: &PartitionSpec, schema: &Schema) -> Result<Self, String> {
        let refusal =
            |cause: iceberg::Error| format!("its partitions cannot be written: {}", cause.message());
        check_writable(spec, schema)?;
        let results = spec.partition_type(schema).map_err(refusal)?;
        let fields = spec.fields().iter().zip(results.fields()).map(|(field, result)| {
            let path = path_to(schema.as_struct().fields(), field.source_id);
            Ok(PartitionField {
                path: path.ok_or_else(|| format!("the column of its partition {} is missing", field.name))?,
                transform: field.transform,
                function: create_transform_function(&field.transform).map_err(refusal)?,
                result: (*result.field_type).clone(),
            })
        });
        fields.collect::<Result<_, String>>().map(Self)
    }

    pub fn split(&self, batch: &RecordBatch) -> Result<Split> {
        let values = self.0.iter().map(|field| field.values(batch)).collect::<Result<Vec<_>>>()?;
        let views: Option<Vec<_>> = values.iter().map(|column| Values::of(column)).collect();
        let views = views.ok_or_else(|| ErrorKind::Bug.fatal("a partition's values are of a nested type"))?;
        let mut groups: Vec<(Vec<u8>, Vec<u32>)> = Vec::new();
        let (mut index_of, mut key, mut current) = (HashMap::new(), Vec::new(), 0);
        for row in 0..batch.num_rows() {
            // Logs come in runs of one partition, whose rows need no key of their own.
            if row == 0 || views.iter().any(|view| view.get(row) != view.get(row - 1)) {
                write_key(&views, row, &mut key);
                current = index_of.get(&key).copied().unwrap_or(groups.len());
                if current == groups.len() {
                    index_of.insert(key.clone(), current);
                    groups.push((key.clone(), Vec::new()));
                }
            }
            groups[current].1.push(row as u32);
        }
        Ok(Split { values, groups })
    }

    /// The partition of one row.
    pub fn partition(&self, split: &Split, row: usize) -> Result<Struct> {
        let value = |(field, values): (&PartitionField, &ArrayRef)| {
            let literals = arrow_primitive_to_literal(&values.slice(row, 1), &field.result);
            Ok(literals.map_err(from_iceberg)?.pop().flatten())
        };
        self.0.iter().zip(&split.values).map(value).collect()
    }
}

impl PartitionField {
    fn values(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let mut source = batch.column(self.path[0]).clone();
        for &index in &self.path[1..] {
            let parent = source.as_struct().clone();
            source = parent.column(index).clone();
            if let Some(nulls) = arrow_array::Array::nulls(&parent) {
                let is_absent = BooleanArray::new(!nulls.inner(), None);
                source =
                    arrow_select::nullif::nullif(&source, &is_absent).context(|| "cannot partition rows")?;
            }
        }
        let times = source.as_primitive_opt::<TimestampMicrosecondType>();
        match (self.transform, times, source.as_binary_opt::<i64>()) {
            // The library puts the last second of a day before 1970 in the next day.
            (Transform::Day, Some(times), _) => {
                Ok(Arc::new(times.unary::<_, Date32Type>(|micros| micros.div_euclid(MICROS_PER_DAY) as i32)))
            }
            // It truncates binary values only if their offsets have 32 bits.
            (Transform::Truncate(_), _, Some(bytes)) => {
                self.function.transform(Arc::new(BinaryArray::from_iter(bytes))).map_err(from_iceberg)
            }
            _ => self.function.transform(source).map_err(from_iceberg),
        }
    }
}

fn write_key(views: &[Values<'_>], row: usize, key: &mut Vec<u8>) {
    key.clear();
    for value in views.iter().map(|view| view.get(row)) {
        key.extend(value.map_or(u32::MAX, |bytes| bytes.len() as u32).to_le_bytes());
        key.extend_from_slice(value.unwrap_or_default());
    }
}

fn path_to(fields: &[NestedFieldRef], id: i32) -> Option<Vec<usize>> {
    fields.iter().enumerate().find_map(|(index, field)| match &*field.field_type {
        _ if field.id == id => Some(vec![index]),
        Type::Struct(inner) => path_to(inner.fields(), id).map(|rest| [vec![index], rest].concat()),
        _ => None,
    })
}
