//! The columns of a protobuf message.

use arrow_schema::{DataType, Fields, TimeUnit};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use crate::message::unfolding::Unfolding;
use crate::schema::{list_of, map_of, timestamptz};

/// A message that stands for one value.
#[derive(Clone, Copy)]
pub(super) enum WellKnown {
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    Decimal,
    /// Its first field, or a null if it is absent.
    Wrapper,
    /// `Struct` and `ListValue`, which are JSON.
    JsonContainer,
    JsonValue,
}

pub(super) fn well_known(message: &MessageDescriptor) -> Option<WellKnown> {
    Some(match (message.package_name(), message.name()) {
        ("google.protobuf", "Timestamp") => WellKnown::Timestamp,
        ("google.protobuf", "Duration") => WellKnown::Duration,
        ("google.protobuf", "Struct" | "ListValue") => WellKnown::JsonContainer,
        ("google.protobuf", "Value") => WellKnown::JsonValue,
        _ if message.parent_file().name() == "google/protobuf/wrappers.proto" => WellKnown::Wrapper,
        ("google.type", "Date") => WellKnown::Date,
        ("google.type", "TimeOfDay") => WellKnown::TimeOfDay,
        ("confluent.type", "Decimal") => WellKnown::Decimal,
        _ => return None,
    })
}

pub(in crate::message) fn columns(message: &MessageDescriptor) -> Fields {
    if let DataType::Struct(fields) = record_of(message, &mut Unfolding::new()) {
        fields
    } else {
        Fields::empty()
    }
}

fn record_of(message: &MessageDescriptor, unfolding: &mut Unfolding<MessageDescriptor>) -> DataType {
    unfolding.nested(message.clone(), |unfolding| {
        let members =
            message.fields().map(|field| (field.name().to_owned(), column_of(&field, unfolding))).collect();
        unfolding.record(members)
    })
}

fn column_of(field: &FieldDescriptor, unfolding: &mut Unfolding<MessageDescriptor>) -> DataType {
    let kind = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let key = column_of(&entry.map_entry_key_field(), unfolding);
            return map_of(key, column_of(&entry.map_entry_value_field(), unfolding));
        }
        Kind::Message(message) => match (well_known(&message), message.get_field(1)) {
            (None, _) => record_of(&message, unfolding),
            (Some(WellKnown::Timestamp), _) => timestamptz(),
            (Some(WellKnown::Duration), _) => DataType::Decimal128(21, 9),
            (Some(WellKnown::Date), _) => DataType::Date32,
            (Some(WellKnown::TimeOfDay), _) => DataType::Time64(TimeUnit::Microsecond),
            (Some(WellKnown::Wrapper), Some(value)) => column_of(&value, unfolding),
            (Some(_), _) => DataType::Utf8,
        },
        Kind::Bool => DataType::Boolean,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => DataType::Int32,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => DataType::Int64,
        Kind::Uint64 | Kind::Fixed64 => DataType::Decimal128(20, 0),
        Kind::Float => DataType::Float32,
        Kind::Double => DataType::Float64,
        Kind::Bytes => DataType::LargeBinary,
        Kind::String | Kind::Enum(_) => DataType::Utf8,
    };
    if field.is_list() { list_of(kind) } else { kind }
}
