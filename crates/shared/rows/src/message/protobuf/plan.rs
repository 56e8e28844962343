//! What the decoder needs of a schema, looked up once.

use std::collections::HashMap;

use prost_reflect::{Kind, MessageDescriptor, Value};

use super::columns::{WellKnown, well_known};
use super::wire::Wire;

/// The message of an event, and after it each that it may hold.
pub(in crate::message) struct Plan(pub(super) Vec<Message>);

pub(super) struct Message {
    pub well_known: Option<WellKnown>,
    /// Its own fields, and then its extensions.
    pub fields: Vec<Field>,
    /// The position in `fields` for each number, in the order of the numbers.
    by_number: Vec<(u32, usize)>,
    /// The numbers of the members of each `oneof`.
    pub oneofs: Vec<Vec<u32>>,
}

pub(super) struct Field {
    pub name: String,
    pub number: u32,
    pub kind: Kind,
    /// For a message or a map: the position in the plan of that message, or of the map's entry.
    pub message: usize,
    pub wire: Wire,
    pub count: Count,
    pub absent: Absent,
    pub default: Value,
    pub oneof: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Count {
    One,
    List,
    Map,
}

/// What stands for a field that a body lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Absent {
    Default,
    Null,
    Nothing,
}

impl Plan {
    pub fn new(root: &MessageDescriptor) -> Self {
        let mut positions = HashMap::from([(root.full_name().to_owned(), 0)]);
        let (mut descriptors, mut messages) = (vec![root.clone()], Vec::new());
        while let Some(descriptor) = descriptors.get(messages.len()).cloned() {
            let mut message = Message::new(&descriptor);
            for field in &mut message.fields {
                if let Kind::Message(inner) = &field.kind {
                    field.message =
                        *positions.entry(inner.full_name().to_owned()).or_insert(descriptors.len());
                    if field.message == descriptors.len() {
                        descriptors.push(inner.clone());
                    }
                }
            }
            messages.push(message);
        }
        Self(messages)
    }
}

impl Message {
    fn new(descriptor: &MessageDescriptor) -> Self {
        let own = descriptor.fields().map(|field| {
            let stated = field.field_descriptor_proto();
            // A writer leaves out a 0 or an empty string, unless the field can tell that from none.
            let has_default = stated.default_value.is_some() && stated.oneof_index.is_none();
            Field {
                name: field.name().to_owned(),
                number: field.number(),
                kind: field.kind(),
                message: 0,
                wire: wire_of(&field.kind(), field.is_group()),
                count: count_of(field.is_list(), field.is_map()),
                absent: if field.supports_presence() && !has_default {
                    Absent::Null
                } else {
                    Absent::Default
                },
                default: Value::default_value_for_field(&field),
                oneof: stated.oneof_index.and_then(|at| at.try_into().ok()),
            }
        });
        let extensions = descriptor.extensions().map(|field| Field {
            name: field.full_name().replace('.', "_"),
            number: field.number(),
            kind: field.kind(),
            message: 0,
            wire: wire_of(&field.kind(), field.is_group()),
            count: count_of(field.is_list(), field.is_map()),
            absent: Absent::Nothing,
            default: Value::default_value_for_extension(&field),
            oneof: None,
        });
        let fields: Vec<_> = own.chain(extensions).collect();
        let mut by_number: Vec<_> = fields.iter().map(|field| field.number).zip(0..).collect();
        by_number.sort_unstable();
        let oneofs =
            descriptor.oneofs().map(|oneof| oneof.fields().map(|it| it.number()).collect()).collect();
        Self { well_known: well_known(descriptor), fields, by_number, oneofs }
    }

    pub fn field(&self, number: u32) -> Option<&Field> {
        let at = self.by_number.binary_search_by_key(&number, |(number, _)| *number).ok()?;
        Some(&self.fields[self.by_number[at].1])
    }
}

fn count_of(is_list: bool, is_map: bool) -> Count {
    match (is_list, is_map) {
        (_, true) => Count::Map,
        (true, _) => Count::List,
        _ => Count::One,
    }
}

fn wire_of(kind: &Kind, is_group: bool) -> Wire {
    match kind {
        Kind::Message(_) if is_group => Wire::Group,
        Kind::Message(_) | Kind::String | Kind::Bytes => Wire::Delimited,
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => Wire::Fixed64,
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => Wire::Fixed32,
        _ => Wire::Varint,
    }
}
