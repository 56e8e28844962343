//! Giving rows the columns of their file.

use std::io;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{
    Array, ArrayRef, FixedSizeBinaryArray, ListArray, MapArray, RecordBatch, StructArray, new_null_array,
};
use arrow_schema::{ArrowError, DataType, Fields, TimeUnit};

/// The bytes of Parquet's `INT96`.
pub(crate) const INT96_BYTES: i32 = 12;
const MICROS_PER_DAY: i64 = 86_400_000_000;
/// The Julian day number of 1970-01-01.
const JULIAN_1970: i64 = 2_440_588;

/// An array for each of `columns`. Inferred columns grow while a file is open, so earlier rows may lack some.
pub(crate) fn conform(rows: &RecordBatch, columns: &Fields) -> io::Result<Vec<ArrayRef>> {
    members(&rows.clone().into(), columns).map_err(io::Error::other)
}

fn members(values: &StructArray, wanted: &Fields) -> Result<Vec<ArrayRef>, ArrowError> {
    let mut arrays = Vec::with_capacity(wanted.len());
    for (at, field) in wanted.iter().enumerate() {
        // New columns follow the old.
        arrays.push(match values.columns().get(at) {
            Some(array) => as_type(array, field.data_type())?,
            None => new_null_array(field.data_type(), values.len()),
        });
    }
    Ok(arrays)
}

fn as_struct(values: &StructArray, wanted: &Fields) -> Result<StructArray, ArrowError> {
    StructArray::try_new(wanted.clone(), members(values, wanted)?, values.nulls().cloned())
}

fn as_type(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), wanted) {
        (found, _) if found == wanted => array.clone(),
        (DataType::Struct(_), DataType::Struct(fields)) => Arc::new(as_struct(array.as_struct(), fields)?),
        (DataType::List(_), DataType::List(item)) => {
            let list = array.as_list::<i32>();
            let items = as_type(list.values(), item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), items, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted)) => {
            let map = array.as_map();
            let entries = as_type(&(Arc::new(map.entries().clone()) as ArrayRef), entry.data_type())?;
            let entries = entries.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), map.offsets().clone(), entries, nulls, *is_sorted)?)
        }
        (DataType::Timestamp(TimeUnit::Microsecond, _), DataType::FixedSizeBinary(INT96_BYTES)) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().values();
            let bytes: Vec<u8> = micros.iter().flat_map(|micros| int96(*micros)).collect();
            Arc::new(FixedSizeBinaryArray::try_new(INT96_BYTES, bytes.into(), nulls)?)
        }
        (found, _) => return Err(ArrowError::SchemaError(format!("a column of {wanted} was given {found}"))),
    })
}

/// The nanosecond of the day, and then the Julian day.
fn int96(micros: i64) -> [u8; INT96_BYTES as usize] {
    let mut bytes = [0; INT96_BYTES as usize];
    bytes[..8].copy_from_slice(&(micros.rem_euclid(MICROS_PER_DAY) * 1000).to_le_bytes());
    bytes[8..].copy_from_slice(&((micros.div_euclid(MICROS_PER_DAY) + JULIAN_1970) as i32).to_le_bytes());
    bytes
}
