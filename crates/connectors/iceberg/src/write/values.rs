//! The values of a flat column as bytes, to compare them whatever their type.

use arrow_array::cast::AsArray;
use arrow_array::{Array, BinaryArray, BooleanArray, FixedSizeBinaryArray, LargeBinaryArray, StringArray};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::DataType;

/// A view of one column.
pub(super) struct Values<'a> {
    nulls: Option<&'a NullBuffer>,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Numbers { bytes: Buffer, width: usize },
    Flags(&'a BooleanArray),
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
    LargeBytes(&'a LargeBinaryArray),
    FixedBytes(&'a FixedSizeBinaryArray),
}

impl<'a> Values<'a> {
    /// A view of any column but a struct, list or map.
    pub fn of(column: &'a dyn Array) -> Option<Self> {
        let kind = match column.data_type() {
            DataType::Boolean => Kind::Flags(column.as_boolean_opt()?),
            DataType::Utf8 => Kind::Text(column.as_string_opt()?),
            DataType::Binary => Kind::Bytes(column.as_binary_opt()?),
            DataType::LargeBinary => Kind::LargeBytes(column.as_binary_opt()?),
            DataType::FixedSizeBinary(_) => Kind::FixedBytes(column.as_fixed_size_binary_opt()?),
            other => {
                let (width, data) = (other.primitive_width()?, column.to_data());
                Kind::Numbers { bytes: data.buffers().first()?.slice(data.offset() * width), width }
            }
        };
        Some(Self { nulls: column.nulls(), kind })
    }

    /// The bytes of a row's value, unless it is null.
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        Some(match &self.kind {
            Kind::Numbers { bytes, width } => &bytes[row * width..][..*width],
            Kind::Flags(flags) if flags.value(row) => &[1],
            Kind::Flags(_) => &[0],
            Kind::Text(texts) => texts.value(row).as_bytes(),
            Kind::Bytes(values) => values.value(row),
            Kind::LargeBytes(values) => values.value(row),
            Kind::FixedBytes(values) => values.value(row),
        })
    }
}
