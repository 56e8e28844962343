//! Reading and writing metadata that the library cannot hold as it is.
//!
//! A `void` partition field may outlive its column, but the library refuses a table whose current spec has one. Such a
//! field is always null, whichever column it names. So in memory it names a column that exists, and the dropped one is
//! put back in each metadata file that is written.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use iceberg::spec::{Schema, TableMetadata};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

const GZIP_START: &[u8] = b"\x1f\x8b";
const SOURCE_ID: &str = "source-id";

/// A table's metadata, and what was changed in order to read it.
pub(crate) struct Parsed {
    pub metadata: TableMetadata,
    pub dropped: Vec<DroppedSource>,
}

/// The dropped column of a `void` partition field.
#[derive(Debug, Clone)]
pub(crate) struct DroppedSource {
    spec_id: Value,
    /// The field's place in its spec.
    position: usize,
    column_id: Value,
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let cause = match serde_json::from_str(text.get()) {
            Ok(metadata) => return Ok(Self { metadata, dropped: Vec::new() }),
            Err(cause) => cause,
        };
        let mut json = serde_json::from_str(text.get()).map_err(D::Error::custom)?;
        let dropped = replace_dropped(&mut json).ok_or_else(|| D::Error::custom(cause))?;
        Ok(Self { metadata: serde_json::from_value(json).map_err(D::Error::custom)?, dropped })
    }
}

/// A metadata file is JSON, which may be compressed.
pub(crate) fn decode<T: DeserializeOwned>(file: &[u8]) -> serde_json::Result<T> {
    if file.starts_with(GZIP_START) {
        serde_json::from_reader(std::io::BufReader::new(GzDecoder::new(file)))
    } else {
        serde_json::from_slice(file)
    }
}

/// The library's metadata `file`, with the dropped columns in their fields again.
pub(crate) fn restore(file: Bytes, dropped: &[DroppedSource]) -> std::io::Result<Bytes> {
    if dropped.is_empty() {
        return Ok(file);
    }
    let mut json = decode(&file)?;
    for DroppedSource { spec_id, position, column_id } in dropped {
        if let Some(field) = fields_of(&mut json, spec_id).and_then(|fields| fields.get_mut(*position)) {
            field[SOURCE_ID] = column_id.clone();
        }
    }
    let plain = serde_json::to_vec(&json)?;
    if !file.starts_with(GZIP_START) {
        return Ok(plain.into());
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&plain)?;
    Ok(encoder.finish()?.into())
}

/// Gives those fields of the current spec another column, if it has any.
fn replace_dropped(table: &mut Value) -> Option<Vec<DroppedSource>> {
    let is_current = |schema: &&Value| schema["schema-id"] == table["current-schema-id"];
    let schema = Schema::deserialize(table["schemas"].as_array()?.iter().find(is_current)?).ok()?;
    let columns = schema.as_struct().fields().iter().filter(|column| column.field_type.is_primitive());
    // Each gets its own, since the library's reader of manifests objects to two such fields on one column.
    let mut others = columns.map(|column| column.id).cycle();
    let (spec_id, mut dropped) = (table["default-spec-id"].clone(), Vec::new());
    for (position, field) in fields_of(table, &spec_id)?.iter_mut().enumerate() {
        let id = i32::try_from(field[SOURCE_ID].as_i64()?).ok()?;
        if field["transform"] == "void" && schema.field_by_id(id).is_none() {
            let column_id = std::mem::replace(&mut field[SOURCE_ID], others.next()?.into());
            dropped.push(DroppedSource { spec_id: spec_id.clone(), position, column_id });
        }
    }
    (!dropped.is_empty()).then_some(dropped)
}

fn fields_of<'a>(table: &'a mut Value, spec_id: &Value) -> Option<&'a mut Vec<Value>> {
    let mut specs = table.get_mut("partition-specs")?.as_array_mut()?.iter_mut();
    specs.find(|spec| spec["spec-id"] == *spec_id)?.get_mut("fields")?.as_array_mut()
}
