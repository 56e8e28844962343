//! A file's values as the table's current columns have them: fields are matched by id, so a renamed one keeps its
//! values and an added one is null.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
};
use arrow_array::{Array, ArrayRef, Float64Array, StructArray};
use arrow_schema::{DataType, TimeUnit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use iceberg::spec::{MappedField, NameMapping, PrimitiveType, TableMetadata, Type};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use tailrace_core::{Context, ErrorKind, Result};
use tailrace_rows::write_text;

/// The table property that gives ids to the columns of files that have only names.
const NAME_MAPPING: &str = "schema.name-mapping.default";

/// One value of a row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cell {
    /// No value.
    Null,
    /// A string, a date or time, a UUID, or bytes in base64.
    Text(String),
    /// A number, a boolean, a struct, a list or a map, as JSON.
    Json(String),
}

impl Cell {
    /// The value as JSON.
    pub fn json(&self) -> String {
        match self {
            Self::Null => "null".to_owned(),
            Self::Text(text) => serde_json::Value::from(text.as_str()).to_string(),
            Self::Json(json) => json.clone(),
        }
    }

    /// A JSON object, with its members in this order.
    pub fn object<'a>(members: impl IntoIterator<Item = (&'a str, &'a Self)>) -> String {
        let member =
            |(name, cell): (&str, &Self)| format!("{}:{}", serde_json::Value::from(name), cell.json());
        format!("{{{}}}", members.into_iter().map(member).collect::<Vec<_>>().join(","))
    }

    fn into_key(self) -> String {
        match self {
            Self::Null => "null".to_owned(),
            Self::Text(text) | Self::Json(text) => text,
        }
    }
}

/// Reads cells out of one table's files.
pub(super) struct Cells {
    /// The names that each field id has in files without ids, if the table says.
    names: Option<HashMap<i32, Vec<String>>>,
}

impl Cells {
    pub fn of(table: &TableMetadata) -> Result<Self> {
        let Some(json) = table.properties().get(NAME_MAPPING) else { return Ok(Self { names: None }) };
        let mapping: NameMapping =
            serde_json::from_str(json).context(|| format!("cannot read {NAME_MAPPING}"))?;
        let (mut names, mut fields) = (HashMap::new(), Vec::<&MappedField>::from_iter(mapping.fields()));
        while let Some(field) = fields.pop() {
            names.extend(field.field_id().map(|id| (id, field.names().to_vec())));
            fields.extend(field.fields().iter().map(|inner| &**inner));
        }
        Ok(Self { names: Some(names) })
    }

    /// The values of the field with this id, if the file has it.
    pub fn member<'a>(&self, members: &'a StructArray, id: i32) -> Result<Option<&'a ArrayRef>> {
        for (field, values) in members.fields().iter().zip(members.columns()) {
            let is_it = match (field.metadata().get(PARQUET_FIELD_ID_META_KEY), &self.names) {
                (Some(own), _) => own.parse() == Ok(id),
                (None, Some(names)) => names.get(&id).is_some_and(|names| names.contains(field.name())),
                (None, None) => {
                    let why = format!("its columns have no ids, and the table has no {NAME_MAPPING}");
                    return Err(ErrorKind::Damage.retry(why));
                }
            };
            if is_it {
                return Ok(Some(values));
            }
        }
        Ok(None)
    }

    /// One value, for a column of this type.
    pub fn at(&self, values: &ArrayRef, row: usize, kind: &Type) -> Result<Cell> {
        if values.is_null(row) || *values.data_type() == DataType::Null {
            return Ok(Cell::Null);
        }
        let misfit =
            || ErrorKind::Damage.retry(format!("it has {} for a column of {kind}", values.data_type()));
        let all = |values: &ArrayRef, kind: &Type| -> Result<Vec<Cell>> {
            (0..values.len()).map(|row| self.at(values, row, kind)).collect()
        };
        Ok(Cell::Json(match kind {
            Type::Primitive(kind) => return primitive(values, row, kind).ok_or_else(misfit),
            // Format version 2 has no such type.
            Type::Variant(_) => return Err(misfit()),
            Type::Struct(kind) => {
                let (members, mut cells) = (values.as_struct_opt().ok_or_else(misfit)?, Vec::new());
                for field in kind.fields() {
                    let values = self.member(members, field.id)?;
                    cells.push(values.map_or(Ok(Cell::Null), |it| self.at(it, row, &field.field_type))?);
                }
                Cell::object(kind.fields().iter().map(|field| field.name.as_str()).zip(&cells))
            }
            Type::List(kind) => {
                let items = values.as_list_opt::<i32>().ok_or_else(misfit)?.value(row);
                let items = all(&items, &kind.element_field.field_type)?;
                format!("[{}]", items.iter().map(Cell::json).collect::<Vec<_>>().join(","))
            }
            Type::Map(kind) => {
                let pairs = values.as_map_opt().ok_or_else(misfit)?.value(row);
                let keys = all(pairs.column(0), &kind.key_field.field_type)?;
                let keys: Vec<_> = keys.into_iter().map(Cell::into_key).collect();
                let cells = all(pairs.column(1), &kind.value_field.field_type)?;
                Cell::object(keys.iter().map(String::as_str).zip(&cells))
            }
        }))
    }
}

/// A timestamp in microseconds, unless it is null or no timestamp.
pub(super) fn micros(values: &ArrayRef, row: usize) -> Option<i64> {
    let DataType::Timestamp(unit, _) = values.data_type() else { return None };
    match unit {
        _ if values.is_null(row) => None,
        TimeUnit::Millisecond => {
            values.as_primitive::<TimestampMillisecondType>().value(row).checked_mul(1000)
        }
        TimeUnit::Microsecond => Some(values.as_primitive::<TimestampMicrosecondType>().value(row)),
        TimeUnit::Nanosecond => {
            Some(values.as_primitive::<TimestampNanosecondType>().value(row).div_euclid(1000))
        }
        // Parquet has no such unit.
        TimeUnit::Second => None,
    }
}

/// A plain value, unless the file has a nested one.
fn primitive(values: &ArrayRef, row: usize, kind: &PrimitiveType) -> Option<Cell> {
    let stored = values.data_type();
    if stored.is_nested() {
        return None;
    }
    let mut bytes = Vec::new();
    match (values.as_primitive_opt::<Float32Type>(), values.as_fixed_size_binary_opt()) {
        (Some(narrow), _) if *kind == PrimitiveType::Double => {
            write_text(&Float64Array::from(vec![f64::from(narrow.value(row))]), 0, &mut bytes);
        }
        (_, Some(fixed)) if *kind != PrimitiveType::Uuid => bytes.extend(fixed.value(row)),
        _ => write_text(values, row, &mut bytes),
    }
    if matches!(kind, PrimitiveType::Binary | PrimitiveType::Fixed(_)) {
        return Some(Cell::Text(BASE64_STANDARD.encode(bytes)));
    }
    // JSON has no number for NaN and Infinity.
    let is_number = stored.is_numeric() && bytes.last().is_some_and(u8::is_ascii_digit);
    let text = String::from_utf8_lossy(&bytes).into_owned();
    Some(if is_number || *stored == DataType::Boolean { Cell::Json(text) } else { Cell::Text(text) })
}
