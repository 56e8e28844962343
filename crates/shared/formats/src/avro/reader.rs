//! Reading an object container file, a block at a time.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use tailrace_core::printable;

use super::block_codec::BLOCK_BYTES_MAX;
use super::{BlockCodec, Decoder, MAGIC, Schema, binary, invalid};

const HEADER_BYTES_MAX: u64 = 16 << 20;

/// Reads a container file in any of Avro's six codecs.
#[derive(Debug)]
pub struct Reader<R> {
    input: Counted<R>,
    metadata: BTreeMap<String, Vec<u8>>,
    schema: Schema,
    codec: BlockCodec,
    sync: [u8; 16],
}

/// One block, decompressed.
#[derive(Debug, Clone)]
pub struct Block {
    /// Where it starts in the file, which is just after a sync marker.
    pub offset: u64,
    /// How many data it says that it holds.
    pub count: u64,
    /// The data, one after another.
    pub data: Vec<u8>,
}

impl<R: BufRead> Reader<R> {
    /// Reads the header from the start of a file.
    pub fn new(input: R) -> io::Result<Self> {
        let mut input = Counted { inner: input, position: 0 };
        if input.array()? != *MAGIC {
            return Err(invalid("it is not an Avro container file"));
        }
        let metadata = read_metadata(&mut input)?;
        let text = metadata.get("avro.schema").ok_or_else(|| invalid("its header has no schema"))?;
        let schema = Schema::from_bytes(text)?;
        let name = metadata.get("avro.codec").map_or(&b"null"[..], Vec::as_slice);
        let codec = BlockCodec::NAMED.iter().find(|(known, _)| known.as_bytes() == name).map(|row| row.1);
        let unknown = || invalid(format!("its codec \"{:.40}\" is unknown", printable(name)));
        let (codec, sync) = (codec.ok_or_else(unknown)?, input.array()?);
        Ok(Self { input, metadata, schema, codec, sync })
    }

    /// The schema of every datum.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// A value from the header.
    pub fn metadata(&self, key: &str) -> Option<&[u8]> {
        self.metadata.get(key).map(Vec::as_slice)
    }

    /// The next block, or `None` if the file ends cleanly here.
    pub fn next_block(&mut self) -> io::Result<Option<Block>> {
        if self.input.inner.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let offset = self.input.position;
        let count = u64::try_from(self.input.long()?).ok().filter(|count| *count <= BLOCK_BYTES_MAX as u64);
        let count = count.ok_or_else(|| invalid("a block has an impossible count"))?;
        let packed = self.input.bytes(BLOCK_BYTES_MAX as u64)?;
        if self.input.array()? != self.sync {
            return Err(invalid("a block does not end in the file's sync marker"));
        }
        Ok(Some(Block { offset, count, data: self.codec.decompress(packed)? }))
    }
}

/// How far a block has been read.
#[derive(Debug, Default)]
pub struct Progress {
    bytes: usize,
    data: u64,
    /// The data share one limit on their values, or millions of empty ones could each use it up.
    steps: usize,
}

impl Block {
    /// The bytes of each datum. Stop at the first error.
    pub fn data_of<'a>(&'a self, schema: &'a Schema) -> impl Iterator<Item = io::Result<&'a [u8]>> {
        let mut progress = Progress::default();
        std::iter::from_fn(move || self.next_datum(schema, &mut progress).transpose())
    }

    /// The bytes of the datum at `progress`, which moves past it, or `None` at the end.
    pub fn next_datum(&self, schema: &Schema, progress: &mut Progress) -> io::Result<Option<&[u8]>> {
        if progress.data == self.count {
            return Ok(None);
        }
        let mut decoder = Decoder::new(self.data.get(progress.bytes..).unwrap_or_default());
        let datum = schema.datum_among(self.data.len(), &mut progress.steps, &mut decoder)?;
        if progress.data + 1 == self.count && !decoder.rest().is_empty() {
            return Err(invalid("a block has bytes after its last datum"));
        }
        progress.bytes += datum.len();
        progress.data += 1;
        Ok(Some(datum))
    }
}

fn read_metadata(input: &mut Counted<impl BufRead>) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let mut metadata = BTreeMap::new();
    loop {
        let count = input.long()?;
        if count == 0 {
            return Ok(metadata);
        } else if count < 0 {
            input.long()?;
        }
        for _ in 0..count.unsigned_abs() {
            if input.position > HEADER_BYTES_MAX {
                return Err(invalid(format!("its header is over {} MiB", HEADER_BYTES_MAX >> 20)));
            }
            let key = String::from_utf8_lossy(&input.bytes(HEADER_BYTES_MAX)?).into_owned();
            metadata.insert(key, input.bytes(HEADER_BYTES_MAX)?);
        }
    }
}

#[derive(Debug)]
struct Counted<R> {
    inner: R,
    position: u64,
}

impl<R: BufRead> Counted<R> {
    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.inner.read_exact(&mut bytes).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => cut_short(),
            _ => cause,
        })?;
        self.position += N as u64;
        Ok(bytes)
    }

    fn long(&mut self) -> io::Result<i64> {
        binary::long(|| self.array().map(|[byte]| byte))
    }

    /// Memory grows with the bytes that are there, not with the length that is stated.
    fn bytes(&mut self, most: u64) -> io::Result<Vec<u8>> {
        let length = u64::try_from(self.long()?).ok().filter(|length| *length <= most);
        let length =
            length.ok_or_else(|| invalid(format!("a length is negative or over {} MiB", most >> 20)))?;
        let mut bytes = Vec::new();
        self.position += (&mut self.inner).take(length).read_to_end(&mut bytes)? as u64;
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(cut_short()) }
    }
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the file is cut short")
}
