//! Bodies in Avro or protobuf.
//!
//! A writer's schema gives typed columns. Each encoding has one decoder, which tells a [`Visitor`] of the values. The
//! first visitor puts them straight into their columns (`direct`). If a value needs a sibling, a new column or `_rest`,
//! or does not fit, the second writes the body as JSON (`json`), so those cases follow the one set of rules that JSON has.

mod avro;
mod direct;
mod json;
mod proto_files;
mod protobuf;
mod schemas;
mod unfolding;
mod visitor;
mod writer;

use std::sync::Arc;

use direct::Direct;
use json::Json;
pub(crate) use schemas::Schemas;
use schemas::{Key, Source};
use tailrace_core::Event;
use visitor::Visitor;
pub(crate) use writer::{Encoding, Writer};

use crate::Misfit;
use crate::column::Record;
use crate::reading::Reading;
use crate::time::Times;

/// Where `spooldir` and Flume's Log4j appender put an Avro schema.
const LITERAL_HEADER: &str = "flume.avro.schema.literal";

/// Decodes the events of one thread.
pub(crate) struct MessageReader {
    schemas: Arc<Schemas>,
    /// The schema of the last event, which saves taking a lock for the next.
    last: Option<(Key<'static>, Arc<Writer>)>,
    indexes: Vec<usize>,
    json: Vec<u8>,
    key_order: Vec<usize>,
    scratch: protobuf::Scratch,
}

impl MessageReader {
    pub fn new(schemas: &Arc<Schemas>) -> Self {
        Self {
            schemas: schemas.clone(),
            last: None,
            indexes: Vec::new(),
            json: Vec::new(),
            key_order: Vec::new(),
            scratch: Default::default(),
        }
    }

    /// Fills row number `row`, if each field has a column that takes it.
    pub fn fill(
        &mut self,
        event: Event<'_>,
        record: &mut Record,
        row: usize,
        reading: &mut Reading,
    ) -> Result<(), Misfit> {
        let (writer, datum) = self.writer_of(event)?;
        reading.times.typed.clear();
        let mut direct = Direct::new(row, reading, &mut self.json, &mut self.key_order);
        writer.decode(datum, &mut self.scratch, &mut direct, record)
    }

    /// Whether any value has been written as JSON.
    #[cfg(test)]
    pub fn has_written_json(&self) -> bool {
        self.json.capacity() > 0
    }

    /// The event's fields as a JSON object. `times` learns which of its strings are [typed](Times::typed).
    pub fn object(&mut self, event: Event<'_>, times: &mut Times) -> Result<&[u8], Misfit> {
        let (writer, datum) = self.writer_of(event)?;
        self.json.clear();
        times.typed.clear();
        let has_header = event.body().len() > datum.len();
        let mut json = Json { out: &mut self.json, times };
        match json.record(&mut (), |json, to| writer.decode(datum, &mut self.scratch, json, to)) {
            Ok(()) => Ok(&self.json),
            Err(misfit) if !has_header && datum.starts_with(&[0, 0]) => {
                Err(misfit.advising("if it starts with the id of a schema, set schemaRegistry.url"))
            }
            Err(misfit) => Err(misfit),
        }
    }

    /// The event's schema, and its body without the bytes that name that schema.
    pub fn writer_of<'a>(&mut self, event: Event<'a>) -> Result<(Arc<Writer>, &'a [u8]), Misfit> {
        let (encoding, mut body) = (self.schemas.encoding, event.body());
        let literal = event.header(LITERAL_HEADER).filter(|_| encoding == Encoding::Avro);
        let key = match (literal, &self.schemas.source) {
            (Some(text), _) => Key::Literal(text),
            (None, Source::Registry(_)) => {
                let id = take_header(encoding, &mut body, &mut self.indexes)?;
                Key::Id(id, self.indexes.as_slice().into())
            }
            (None, Source::File(writer)) => {
                // No protobuf message starts with a zero, so this is a registry's header.
                if encoding == Encoding::Protobuf && body.starts_with(&[0]) {
                    take_header(encoding, &mut body, &mut self.indexes)?;
                }
                return Ok((writer.clone(), body));
            }
            (None, Source::Header) => {
                return Err(Misfit::unparsed(format!(
                    "has no schema, since the event lacks the header {LITERAL_HEADER}; set schemaFile or \
                     schemaRegistry.url, or give spooldir deserializer.schemaType = LITERAL"
                )));
            }
        };
        if let Some((_, writer)) = self.last.as_ref().filter(|(last, _)| *last == key) {
            return Ok((writer.clone(), body));
        }
        let key = key.into_owned();
        let writer = self.schemas.get(&key)?;
        self.last = Some((key, writer.clone()));
        Ok((writer, body))
    }
}

/// Takes Confluent's header: a zero, a schema's id and, for protobuf, the path to a message among the schema's.
fn take_header(encoding: Encoding, body: &mut &[u8], indexes: &mut Vec<usize>) -> Result<u32, Misfit> {
    const INDEXES_MAX: usize = 32;
    let lacking =
        || Misfit::unparsed("does not start with a zero byte and the id of a schema in the registry");
    let (id, rest) = body.strip_prefix(&[0]).and_then(<[u8]>::split_first_chunk).ok_or_else(lacking)?;
    *body = rest;
    indexes.clear();
    if encoding == Encoding::Protobuf {
        let mut number = || {
            let number = tailrace_core::varint::take(body).map(tailrace_core::varint::unzigzag);
            number.and_then(|number| usize::try_from(number).ok())
        };
        let bad = || Misfit::unparsed("has no valid message indexes after the id of its schema");
        for _ in 0..number().filter(|count| *count <= INDEXES_MAX).ok_or_else(bad)? {
            indexes.push(number().ok_or_else(bad)?);
        }
    }
    Ok(u32::from_be_bytes(*id))
}
