//! The schema that a body was written with.

use std::path::Path;

use arrow_schema::Fields;
use prost_reflect::MessageDescriptor;
use tailrace_core::printable;
use tailrace_formats::avro::Schema;
use tailrace_schema_registry::Registered;

use super::visitor::{Visited, Visitor};
use super::{avro, proto_files, protobuf};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    Avro,
    Protobuf,
}

/// A writer's schema, and the columns that hold its values.
pub(crate) struct Writer {
    layout: Layout,
    pub columns: Fields,
}

enum Layout {
    Avro(Schema),
    Protobuf(protobuf::Plan),
}

impl Writer {
    /// The error completes "schemaFile is PATH, but ".
    pub(super) fn of_file(
        encoding: Encoding,
        path: &Path,
        message_type: Option<&str>,
    ) -> Result<Self, String> {
        match encoding {
            Encoding::Avro => {
                let text =
                    tailrace_java::read_text(path).map_err(|cause| format!("it cannot be read: {cause}"))?;
                Self::avro(&text, &[])
            }
            Encoding::Protobuf => proto_files::of_file(path, message_type).map(Self::protobuf),
        }
    }

    /// The error completes "the schema ".
    pub(super) fn registered(
        encoding: Encoding,
        schema: &Registered,
        indexes: &[usize],
    ) -> Result<Self, String> {
        let writer = match (encoding, schema.kind.as_str()) {
            (Encoding::Avro, "AVRO") => Self::avro(&schema.text, &schema.references),
            (Encoding::Protobuf, "PROTOBUF") => proto_files::registered(schema, indexes).map(Self::protobuf),
            (_, kind) => {
                return Err(format!("is of the type {:.20} and not of this format", printable(kind)));
            }
        };
        writer.map_err(|why| format!("cannot be used: {why}"))
    }

    pub(super) fn avro(text: &str, references: &[(String, String)]) -> Result<Self, String> {
        let schema = Schema::parse_after(references.iter().map(|(_, text)| text.as_str()), text);
        let schema = schema.map_err(|cause| cause.to_string())?;
        Ok(Self { columns: avro::columns(&schema), layout: Layout::Avro(schema) })
    }

    fn protobuf(message: MessageDescriptor) -> Self {
        Self { columns: protobuf::columns(&message), layout: Layout::Protobuf(protobuf::Plan::new(&message)) }
    }

    /// Visits the fields of a body.
    pub(super) fn decode<V: Visitor>(
        &self,
        datum: &[u8],
        scratch: &mut protobuf::Scratch,
        visitor: &mut V,
        to: &mut V::Record,
    ) -> Visited {
        match &self.layout {
            Layout::Avro(schema) => avro::decode(schema, datum, visitor, to),
            Layout::Protobuf(plan) => protobuf::decode(plan, datum, scratch, visitor, to),
        }
    }
}
