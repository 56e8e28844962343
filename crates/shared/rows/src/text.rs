//! Rows as text, for destinations that take no Arrow.

use std::fmt::Display;
use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef, RecordBatch, downcast_integer_array, downcast_temporal_array};
use arrow_buffer::ArrowNativeType;
use arrow_schema::{DataType, FieldRef, TimeUnit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::SignedDuration;
use jiff::civil::DateTime;

use crate::JSON_TEXT;
use crate::time::places;

/// Appends one row as a JSON object. Times are strings as [`write_text`] has them, and bytes are base64.
pub fn write_json(batch: &RecordBatch, row: usize, out: &mut Vec<u8>) {
    object(batch.schema_ref().fields().iter().zip(batch.columns()), row, out);
}

/// Like [`write_json`], but a column whose value is null is left out unless `keeps_null` accepts its position. Nested
/// nulls stay.
pub fn write_sparse_json(
    batch: &RecordBatch,
    row: usize,
    keeps_null: impl Fn(usize) -> bool,
    out: &mut Vec<u8>,
) {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).enumerate();
    let kept = columns.filter(|(at, (_, column))| column.is_valid(row) || keeps_null(*at));
    object(kept.map(|(_, column)| column), row, out);
}

/// Appends one value as SQL reads it, unquoted: `12.50`, `2026-01-31 23:59:00.5+00:00`. Strings and bytes
/// are as they are, 16 fixed bytes are a UUID, nested values are JSON, and a null is nothing.
pub fn write_text(array: &dyn Array, row: usize, out: &mut Vec<u8>) {
    if array.is_null(row) {
        return;
    }
    match array.data_type() {
        DataType::Utf8 => out.extend_from_slice(array.as_string::<i32>().value(row).as_bytes()),
        DataType::Boolean => put(array.as_boolean().value(row), out),
        DataType::Float64 => float(array.as_primitive::<Float64Type>().value(row), out),
        DataType::Float32 => float(array.as_primitive::<Float32Type>().value(row), out),
        DataType::Decimal128(..) => put(array.as_primitive::<Decimal128Type>().value_as_string(row), out),
        DataType::Date32 => put(after_1970(count(array, row) * 86_400, TimeUnit::Second).date(), out),
        DataType::Time32(unit) | DataType::Time64(unit) => {
            put(after_1970(count(array, row), *unit).time(), out)
        }
        DataType::Timestamp(unit, zone) => {
            let time = after_1970(count(array, row), *unit);
            let offset = if zone.is_some() { "+00:00" } else { "" };
            put(format_args!("{} {}{offset}", time.date(), time.time()), out);
        }
        DataType::FixedSizeBinary(16) => {
            put(uuid::Uuid::from_slice(array.as_fixed_size_binary().value(row)).unwrap_or_default(), out);
        }
        DataType::Struct(_) | DataType::List(_) | DataType::Map(..) => value(array, row, out),
        _ => downcast_integer_array!(
            array => out.extend_from_slice(itoa::Buffer::new().format(array.value(row)).as_bytes()),
            _ => out.extend_from_slice(bytes(array, row).unwrap_or_default()),
        ),
    }
}

pub(crate) fn value(array: &dyn Array, row: usize, out: &mut Vec<u8>) {
    match array.data_type() {
        _ if array.is_null(row) => out.extend_from_slice(b"null"),
        DataType::Utf8 => string(array.as_string::<i32>().value(row), out),
        DataType::Struct(fields) => object(fields.iter().zip(array.as_struct().columns()), row, out),
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            separated(*b"[]", 0..items.len(), out, |at, out| value(&items, at, out));
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            separated(*b"{}", 0..entries.len(), out, |at, out| {
                quoted(entries.column(0), at, out);
                out.push(b':');
                value(entries.column(1), at, out);
            });
        }
        kind if kind.is_numeric() || *kind == DataType::Boolean => {
            let start = out.len();
            write_text(array, row, out);
            // JSON has no number for NaN and Infinity.
            if matches!(out.last(), Some(b'N' | b'y')) {
                out.insert(start, b'"');
                out.push(b'"');
            }
        }
        _ => quoted(array, row, out),
    }
}

fn object<'a>(columns: impl Iterator<Item = (&'a FieldRef, &'a ArrayRef)>, row: usize, out: &mut Vec<u8>) {
    separated(*b"{}", columns, out, |(field, column), out| {
        string(field.name(), out);
        out.push(b':');
        // A header or a whole body can fill a JSON column, and nothing has checked those.
        let json = column.as_string_opt::<i32>().filter(|_| field.metadata().contains_key(JSON_TEXT));
        let json = json.filter(|text| text.is_valid(row)).map(|text| text.value(row).as_bytes());
        match json.filter(|text| tailrace_json::skip(text, 0) == Some(text.len())) {
            // Outside its strings a line break is white space, and a row must stay on one line.
            Some(text) => out.extend(text.iter().map(|b| if matches!(b, b'\n' | b'\r') { b' ' } else { *b })),
            None => value(column, row, out),
        }
    });
}

fn separated<T>(
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(open);
    for (at, item) in items.enumerate() {
        if at > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(close);
}

/// Any value as a JSON string.
fn quoted(array: &dyn Array, row: usize, out: &mut Vec<u8>) {
    match bytes(array, row).filter(|_| *array.data_type() != DataType::FixedSizeBinary(16)) {
        Some(bytes) => string(&BASE64_STANDARD.encode(bytes), out),
        None => {
            let mut text = Vec::new();
            write_text(array, row, &mut text);
            string(&String::from_utf8_lossy(&text), out);
        }
    }
}

fn bytes(array: &dyn Array, row: usize) -> Option<&[u8]> {
    let short = array.as_binary_opt::<i32>().map(|array| array.value(row));
    let long = || array.as_binary_opt::<i64>().map(|array| array.value(row));
    short.or_else(long).or_else(|| array.as_fixed_size_binary_opt().map(|array| array.value(row)))
}

/// The number behind a date or a time.
fn count(array: &dyn Array, row: usize) -> i64 {
    downcast_temporal_array!(array => array.value(row).to_i64().unwrap_or_default(), _ => 0)
}

fn after_1970(count: i64, unit: TimeUnit) -> DateTime {
    let per_second = 10_i64.pow(places(unit).unsigned_abs());
    let nanos = count % per_second * (1_000_000_000 / per_second);
    DateTime::constant(1970, 1, 1, 0, 0, 0, 0)
        .saturating_add(SignedDuration::new(count / per_second, nanos as i32))
}

fn float(value: impl Into<f64> + Copy + std::fmt::Debug, out: &mut Vec<u8>) {
    match value.into() {
        f64::INFINITY => put("Infinity", out),
        f64::NEG_INFINITY => put("-Infinity", out),
        _ => put(format_args!("{value:?}"), out),
    }
}

// Writing to a vector cannot fail.
fn string(text: &str, out: &mut Vec<u8>) {
    drop(serde_json::to_writer(out, text));
}

fn put(value: impl Display, out: &mut Vec<u8>) {
    drop(write!(out, "{value}"));
}
