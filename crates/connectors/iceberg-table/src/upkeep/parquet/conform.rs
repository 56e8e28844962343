//! Giving rows from an older file the table's current schema, as a reader would: fields are matched
//! by id, new ones are null, dropped ones go, and numbers are widened.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use arrow_array::{
    Array, ArrayRef, LargeBinaryArray, ListArray, MapArray, RecordBatch, StructArray, new_null_array,
};
use arrow_schema::{ArrowError, DataType, FieldRef, Fields, SchemaRef, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

type Result<T> = std::result::Result<T, ArrowError>;

pub(super) fn batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = members(&batch.clone().into(), schema.fields())?.into_parts().1;
    RecordBatch::try_new(schema.clone(), columns)
}

fn members(from: &StructArray, to: &Fields) -> Result<StructArray> {
    let id = |field: &FieldRef| field.metadata().get(PARQUET_FIELD_ID_META_KEY).cloned();
    let ids: Vec<_> = from.fields().iter().map(id).collect();
    if ids.contains(&None) {
        return Err(ArrowError::SchemaError("a column has no field id".to_owned()));
    }
    let column = |field: &FieldRef| {
        let wanted = id(field);
        match ids.iter().position(|id| *id == wanted) {
            Some(index) => array(from.column(index), field.data_type()),
            None => Ok(new_null_array(field.data_type(), from.len())),
        }
    };
    StructArray::try_new(to.clone(), to.iter().map(column).collect::<Result<_>>()?, from.nulls().cloned())
}

fn array(from: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let misfit = || ArrowError::SchemaError(format!("{} cannot become {to}", from.data_type()));
    Ok(match (from.data_type(), to) {
        (same, _) if same == to => from.clone(),
        (DataType::Struct(_), DataType::Struct(fields)) => Arc::new(members(from.as_struct(), fields)?),
        (DataType::List(_), DataType::List(element)) => {
            let (_, offsets, values, nulls) = from.as_list::<i32>().clone().into_parts();
            let values = array(&values, element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted)) => {
            let DataType::Struct(fields) = entry.data_type() else { return Err(misfit()) };
            let (_, offsets, entries, nulls, _) = from.as_map().clone().into_parts();
            let entries = members(&entries, fields)?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted)?)
        }
        (DataType::Int32, DataType::Int64) => {
            Arc::new(from.as_primitive::<Int32Type>().unary::<_, Int64Type>(i64::from))
        }
        (DataType::Float32, DataType::Float64) => {
            Arc::new(from.as_primitive::<Float32Type>().unary::<_, Float64Type>(f64::from))
        }
        (DataType::Decimal128(narrow, old), DataType::Decimal128(wide, new))
            if narrow <= wide && old == new =>
        {
            Arc::new(from.as_primitive::<Decimal128Type>().clone().with_data_type(to.clone()))
        }
        // Parquet and Iceberg have different names for UTC, and different Arrow types for bytes.
        (DataType::Timestamp(TimeUnit::Microsecond, _), DataType::Timestamp(TimeUnit::Microsecond, _)) => {
            Arc::new(from.as_primitive::<TimestampMicrosecondType>().clone().with_data_type(to.clone()))
        }
        (DataType::Binary, DataType::LargeBinary) => {
            Arc::new(LargeBinaryArray::from_iter(from.as_binary::<i32>()))
        }
        _ => return Err(misfit()),
    })
}
