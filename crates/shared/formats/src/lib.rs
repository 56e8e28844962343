//! Output file formats, serializers and codecs.
//!
//! A [`Format`] comes from a sink's keys and makes one [`Encoder`] per file. Encoders only append,
//! and after each [`checkpoint`](Encoder::checkpoint) the bytes so far, followed by the format's
//! constant [`trailer`](Format::trailer), are a whole file. So a sink recovers any format in the
//! same way: it cuts the file to its last recorded length and appends the trailer.
//!
//! ```
//! # use std::sync::Arc;
//! # use tailrace_core::{Batch, Host, RealHost, settings::Settings};
//! # let host: Arc<dyn Host> = Arc::new(RealHost::default());
//! let file_type = tailrace_formats::FileType::declare(&mut Settings::of([("hdfs.fileType", "DataStream")]));
//! let format = file_type.format().unwrap();
//! let (mut encoder, mut file) = (format.encoder(&host), Vec::new());
//! encoder.write(&Batch::of(["one", "two"]), &mut file)?;
//! encoder.checkpoint(&mut file)?;
//! file.extend(format.trailer());
//! assert_eq!(file, b"one\ntwo\n");
//! # Ok::<(), std::io::Error>(())
//! ```

pub mod avro;
mod codec;
mod columnar;
mod compressed;
mod configure;
mod lzo;
mod lzop;
mod sequence;
mod text;

use std::io::{self, Write};
use std::sync::Arc;

pub use avro::schemas::ReadSchema;
use avro::writer::Container;
use codec::Codec;
pub use columnar::{Columnar, ColumnarCodec, ColumnarType, Dialect};
pub use configure::FileType;
use tailrace_core::{Batch, Event, Host, Result};

/// How a sink's files are laid out.
#[derive(Clone)]
pub struct Format {
    layout: Layout,
    codec: Option<Codec>,
}

#[derive(Clone)]
enum Layout {
    Avro(Container),
    Text(text::Text),
    Sequence(sequence::ValueClass),
}

/// Turns events into the bytes of one file. After an error it must be dropped.
pub trait Encoder: Send {
    /// Encodes events that [`Format::admit`] accepts, all of one kind. It may hold back a block.
    fn write(&mut self, batch: &Batch, out: &mut dyn Write) -> io::Result<()>;

    /// Writes what was held back and frees its memory. It does not flush `out`.
    fn checkpoint(&mut self, _out: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }
}

/// Whether a format can hold an event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Admission {
    /// It can, in a file whose other events are of the same kind. Only Avro schemas make kinds differ.
    Kind(u64),
    /// It never can, for this reason, which holds no event text.
    Refused(String),
}

impl Format {
    /// What a file's name ends in when the sink has no suffix of its own, such as `.gz`, or nothing.
    pub fn extension(&self) -> &'static str {
        self.codec.map_or("", Codec::extension)
    }

    /// What follows the last checkpoint in a finished file.
    pub fn trailer(&self) -> &'static [u8] {
        if self.codec == Some(Codec::Lzop) { lzop::TRAILER } else { &[] }
    }

    /// Whether a file is nothing but its events' bytes, one after another.
    pub fn is_plain_text(&self) -> bool {
        matches!(self.layout, Layout::Text(_)) && self.codec.is_none()
    }

    /// The URL of the schema for events whose headers name none.
    pub fn schema_url(&self) -> Option<&str> {
        let Layout::Avro(avro) = &self.layout else { return None };
        avro.schemas.as_ref()?.default_url.as_deref()
    }

    /// Lets schemas come from Hadoop's file systems too.
    pub fn read_schemas_with(&mut self, read: ReadSchema) {
        if let Layout::Avro(Container { schemas: Some(schemas), .. }) = &mut self.layout {
            schemas.read_remote = Some(read);
        }
    }

    /// The encoder of a new file.
    pub fn encoder(&self, host: &Arc<dyn Host>) -> Box<dyn Encoder> {
        let plain: Box<dyn Encoder> = match &self.layout {
            Layout::Avro(avro) => Box::new(avro::writer::Writer::new(avro.clone(), sync_marker(&**host))),
            Layout::Text(text) => Box::new(*text),
            Layout::Sequence(values) => return Box::new(sequence::Writer::new(*values, self.codec, host)),
        };
        match self.codec {
            Some(codec) => Box::new(compressed::Stream::new(plain, codec, host.unix_millis())),
            None => plain,
        }
    }

    /// Whether every event of `batch` is certain to be of kind 0, so that [`admit`](Self::admit) can
    /// be skipped. For text it costs nothing.
    pub fn admits_all(&self, batch: &Batch) -> bool {
        match &self.layout {
            Layout::Text(_) => true,
            Layout::Avro(avro) => avro.schemas.is_none(),
            Layout::Sequence(_) => sequence::admits_all(batch),
        }
    }

    /// Says whether an event can be encoded. An error means that this cannot be known for now, as
    /// when a schema cannot be read.
    pub fn admit(&self, event: Event<'_>) -> Result<Admission> {
        Ok(match &self.layout {
            Layout::Avro(Container { schemas: Some(schemas), .. }) => schemas.admit(event)?,
            Layout::Text(_) | Layout::Avro(_) => Admission::Kind(0),
            Layout::Sequence(_) => sequence::admit(event),
        })
    }
}

/// The error for an event that should not have been given to an encoder.
fn not_admitted(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("cannot encode an event: {reason}"))
}

/// Sixteen bytes that separate a file's blocks and are unlikely to occur in its data.
fn sync_marker(host: &dyn Host) -> [u8; 16] {
    (u128::from(host.random()) << 64 | u128::from(host.random())).to_be_bytes()
}
