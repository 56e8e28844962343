//! The columns of a protobuf message, and its values.

use arrow_schema::{DataType, Fields, TimeUnit};
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};
use tailrace_core::printable;

use super::json::{Json, Unfolding, after_1970};
use crate::Misfit;
use crate::schema::{list_of, map_of, timestamptz};

/// The longest message, as in gRPC. The library holds a whole one at up to about 50 times its size.
const BYTES_MAX: usize = 4 << 20;
/// The field that keeps the bytes of those which the schema lacks.
const UNKNOWN_FIELDS: &str = "_unknown_fields";

/// A message that stands for one value.
#[derive(Clone, Copy)]
enum WellKnown {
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

fn well_known(message: &MessageDescriptor) -> Option<WellKnown> {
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

pub(super) fn columns(message: &MessageDescriptor) -> Fields {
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

pub(super) fn decode(
    message: &MessageDescriptor,
    mut bytes: &[u8],
    json: &mut Json<'_>,
) -> Result<(), Misfit> {
    let length = bytes.len();
    if length > BYTES_MAX {
        return Err(Misfit::too_large("is a protobuf message of over 4 MiB"));
    }
    let decoded = DynamicMessage::decode(message.clone(), &mut bytes).map_err(|cause| {
        let (name, at) = (printable(message.full_name()), length - bytes.len());
        Misfit::unparsed(format!("is not a valid {name:.100} after byte {at}: {:.200}", cause.to_string()))
    })?;
    write_record(&decoded, 0, json)
}

fn write_record(message: &DynamicMessage, depth: usize, json: &mut Json<'_>) -> Result<(), Misfit> {
    json.mark(b'{');
    for field in message.descriptor().fields() {
        json.name(field.name());
        // A writer leaves out a 0 or an empty string, unless the field can tell that from none.
        let has_default =
            field.field_descriptor_proto().default_value.is_some() && field.containing_oneof().is_none();
        if field.supports_presence() && !message.has_field(&field) && !has_default {
            json.bare("null");
        } else {
            let written = write_value(&message.get_field(&field), &field.kind(), depth + 1, json);
            written.map_err(|misfit| misfit.within(field.name()))?;
        }
    }
    for (extension, value) in message.extensions() {
        json.name(&extension.full_name().replace('.', "_"));
        write_value(value, &extension.kind(), depth + 1, json)?;
    }
    let mut unknown = Vec::new();
    for field in message.unknown_fields() {
        field.encode(&mut unknown);
    }
    if !unknown.is_empty() {
        json.name(UNKNOWN_FIELDS);
        json.bytes(&unknown);
    }
    json.mark(b'}');
    Ok(())
}

fn write_value(value: &Value, kind: &Kind, depth: usize, json: &mut Json<'_>) -> Result<(), Misfit> {
    json.admit(depth)?;
    match value {
        Value::Bool(value) => json.bare(value),
        Value::I32(number) => json.whole(*number),
        Value::I64(number) => json.whole(*number),
        Value::U32(number) => json.whole(*number),
        Value::U64(number) => json.whole(*number),
        Value::F32(number) => json.float((*number).into()),
        Value::F64(number) => json.float(*number),
        Value::String(text) => json.text(text),
        Value::Bytes(bytes) => json.bytes(bytes),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|all| all.get_value(*number)) {
            Some(known) => json.text(known.name()),
            None => json.quoted(number),
        },
        Value::Message(message) => match well_known(&message.descriptor()) {
            Some(known) => write_well_known(known, message, depth, json)?,
            None => write_record(message, depth, json)?,
        },
        Value::List(items) => {
            json.mark(b'[');
            for item in items {
                json.next();
                write_value(item, kind, depth + 1, json)?;
            }
            json.mark(b']');
        }
        Value::Map(entries) => {
            let kind = kind.as_message().map_or(Kind::String, |entry| entry.map_entry_value_field().kind());
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            json.mark(b'{');
            for (key, value) in entries {
                match key {
                    MapKey::String(key) => json.name(key),
                    MapKey::Bool(key) => json.name(&key.to_string()),
                    MapKey::I32(key) => json.name(&key.to_string()),
                    MapKey::I64(key) => json.name(&key.to_string()),
                    MapKey::U32(key) => json.name(&key.to_string()),
                    MapKey::U64(key) => json.name(&key.to_string()),
                }
                write_value(value, &kind, depth + 1, json)?;
            }
            json.mark(b'}');
        }
    }
    Ok(())
}

fn write_well_known(
    known: WellKnown,
    message: &DynamicMessage,
    depth: usize,
    json: &mut Json<'_>,
) -> Result<(), Misfit> {
    let field = |number| message.get_field_by_number(number);
    let whole =
        |number| field(number).and_then(|it| it.as_i64().or(it.as_i32().map(i64::from))).unwrap_or_default();
    let nanos = || i128::from(whole(1)) * 1_000_000_000 + i128::from(whole(2));
    match known {
        WellKnown::Timestamp => json.quoted(format_args!("{}Z", after_1970(nanos())?)),
        WellKnown::Duration => json.decimal(&nanos().to_be_bytes(), 9)?,
        WellKnown::Date => json.quoted(format_args!("{:04}-{:02}-{:02}", whole(1), whole(2), whole(3))),
        WellKnown::TimeOfDay => {
            json.quoted(format_args!("{:02}:{:02}:{:02}.{:09}", whole(1), whole(2), whole(3), whole(4)));
        }
        WellKnown::Decimal => {
            let (digits, scale) = (field(1), whole(3));
            let digits = digits.as_deref().and_then(Value::as_bytes).map_or(&[][..], |bytes| bytes);
            json.decimal(digits, scale.max(0) as usize)?;
            if scale < 0 {
                json.bare(format_args!("e{}", -scale));
            }
        }
        WellKnown::Wrapper | WellKnown::JsonContainer | WellKnown::JsonValue => {
            let inner = match known {
                // The first field of a `Value` is its null.
                WellKnown::JsonValue => message.fields().map(|(field, _)| field).find(|it| it.number() != 1),
                _ => message.descriptor().get_field(1),
            };
            match inner {
                Some(inner) => write_value(&message.get_field(&inner), &inner.kind(), depth + 1, json)?,
                None => json.bare("null"),
            }
        }
    }
    Ok(())
}
