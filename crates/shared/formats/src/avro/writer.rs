//! Writing an object container file.

use std::io::{self, Write};

use tailrace_core::{Batch, Event};

use super::schemas::Schemas;
use super::{BlockCodec, MAGIC, put_bytes, put_event, put_long};
use crate::{Encoder, not_admitted};

const EVENT_SCHEMA: &str = concat!(
    r#"{"type":"record","name":"Event","fields":["#,
    r#"{"name":"headers","type":{"type":"map","values":"string"}},{"name":"body","type":"bytes"}]}"#
);

/// The settings of the two Avro serializers.
#[derive(Clone)]
pub(crate) struct Container {
    /// With these each body is a datum. Without, each event becomes one.
    pub(crate) schemas: Option<Schemas>,
    pub(crate) codec: BlockCodec,
    pub(crate) block_bytes: usize,
}

pub(crate) struct Writer {
    container: Container,
    sync: [u8; 16],
    has_header: bool,
    block: Vec<u8>,
    count: i64,
}

impl Writer {
    pub(crate) fn new(container: Container, sync: [u8; 16]) -> Self {
        Self { container, sync, has_header: false, block: Vec::new(), count: 0 }
    }

    /// Writes the header once the schema is known, which may take an event.
    fn begin(&mut self, first: Option<Event<'_>>, out: &mut dyn Write) -> io::Result<()> {
        let known = match (&self.container.schemas, first) {
            _ if self.has_header => return Ok(()),
            (None, _) => None,
            (Some(_), None) => return Ok(()),
            (Some(schemas), Some(event)) => {
                Some(schemas.of(event).map_err(io::Error::other)?.map_err(|why| not_admitted(&why))?)
            }
        };
        let schema = known.as_ref().map_or(EVENT_SCHEMA, |known| known.schema.text());
        let mut header = MAGIC.to_vec();
        put_long(&mut header, 2);
        for text in ["avro.schema", schema, "avro.codec", self.container.codec.name()] {
            put_bytes(&mut header, text.as_bytes());
        }
        header.push(0);
        header.extend(self.sync);
        self.has_header = true;
        out.write_all(&header)
    }

    fn end_block(&mut self, out: &mut dyn Write) -> io::Result<()> {
        if self.count == 0 {
            return Ok(());
        }
        let packed = self.container.codec.compress(std::mem::take(&mut self.block))?;
        let mut block = Vec::with_capacity(packed.len() + 36);
        put_long(&mut block, std::mem::take(&mut self.count));
        put_bytes(&mut block, &packed);
        block.extend(self.sync);
        out.write_all(&block)
    }
}

impl Encoder for Writer {
    fn write(&mut self, batch: &Batch, out: &mut dyn Write) -> io::Result<()> {
        self.begin(batch.get(0), out)?;
        for event in batch.iter() {
            match self.container.schemas {
                Some(_) => self.block.extend_from_slice(event.body()),
                None => put_event(&mut self.block, event),
            }
            self.count += 1;
            if self.block.len() >= self.container.block_bytes {
                self.end_block(out)?;
            }
        }
        Ok(())
    }

    fn checkpoint(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.begin(None, out)?;
        self.end_block(out)
    }
}
