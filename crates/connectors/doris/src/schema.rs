//! From Doris's columns to Arrow's.

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use serde_json::Value;
use tailrace_http_client::HeaderMap;
use tailrace_rows::JSON_TEXT;

/// With one of these Stream Load options, a column may get another value than the field of its name has.
const REMAPPING: [&str; 3] = ["columns", "jsonpaths", "json_root"];

/// Doris does not say which columns have defaults, so all are optional here and it checks them itself.
pub fn schema(columns: &[Value]) -> Schema {
    Schema::new(columns.iter().filter_map(field).collect::<Vec<_>>())
}

/// The positions of the columns for which Doris is sure to filter a null out. A `BIGINT` is not among them: it may be
/// `AUTO_INCREMENT`, where a null asks for a number. Older releases do not say which columns are `NOT NULL`.
pub fn refusing_null(columns: &[Value], schema: &Schema, options: &HeaderMap) -> Vec<usize> {
    if REMAPPING.iter().any(|name| options.contains_key(*name)) {
        return Vec::new();
    }
    let refusing =
        columns.iter().filter(|column| column["is_nullable"] == "No" && column["type"] != "BIGINT");
    refusing.filter_map(|column| schema.index_of(column["name"].as_str()?).ok()).collect()
}

fn field(column: &Value) -> Option<Field> {
    let (name, kind) = (column["name"].as_str()?, column["type"].as_str()?);
    let number = |key: &str| column[key].as_str()?.parse::<u8>().ok().filter(|&number| number <= 38);
    let kind = match (kind, number("precision").zip(number("scale"))) {
        ("BOOLEAN", _) => DataType::Boolean,
        ("TINYINT", _) => DataType::Int8,
        ("SMALLINT", _) => DataType::Int16,
        ("INT", _) => DataType::Int32,
        ("BIGINT", _) => DataType::Int64,
        ("FLOAT", _) => DataType::Float32,
        ("DOUBLE", _) => DataType::Float64,
        ("DATE" | "DATEV2", _) => DataType::Date32,
        ("DATETIME" | "DATETIMEV2", _) => DataType::Timestamp(TimeUnit::Microsecond, None),
        (kind, Some((digits, scale))) if kind.starts_with("DECIMAL") => {
            DataType::Decimal128(digits, scale as i8)
        }
        ("JSON" | "JSONB" | "VARIANT" | "ARRAY" | "MAP" | "STRUCT", _) => {
            let metadata = [(JSON_TEXT.to_owned(), String::new())].into();
            return Some(Field::new(name, DataType::Utf8, true).with_metadata(metadata));
        }
        _ => DataType::Utf8,
    };
    Some(Field::new(name, kind, true))
}
