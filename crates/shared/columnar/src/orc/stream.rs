//! The streams of a stripe, which are compressed as they fill.

use std::io::{self, Write};

use flate2::write::DeflateEncoder;
use tailrace_formats::ColumnarCodec;

use super::runs::{self, Sign};

/// The most bytes that are compressed together. It is the default of ORC's own writers.
pub(super) const CHUNK_BYTES: usize = 256 << 10;
/// So many values are gathered before their runs are looked for.
const PENDING_VALUES: usize = 4096;

/// One stream. Its values are of one sort: plain bytes, integers, or bytes or bits in runs.
pub(super) struct Stream {
    /// Encoded, and not yet compressed.
    pub plain: Vec<u8>,
    pub integers: Vec<i64>,
    pub run_bytes: Vec<u8>,
    /// How many bits of the last of `run_bytes` are free.
    free_bits: u8,
    sign: Sign,
    compressed: Vec<u8>,
}

impl Stream {
    pub fn new(sign: Sign) -> Self {
        let (plain, integers, run_bytes, compressed) = Default::default();
        Self { plain, integers, run_bytes, free_bits: 0, sign, compressed }
    }

    pub fn push_bit(&mut self, is_set: bool) {
        if self.free_bits == 0 {
            self.run_bytes.push(0);
            self.free_bits = 8;
        }
        self.free_bits -= 1;
        if let Some(last) = self.run_bytes.last_mut() {
            *last |= u8::from(is_set) << self.free_bits;
        }
    }

    /// About how many bytes it has, with what is not yet compressed at its full size.
    pub fn len(&self) -> usize {
        self.compressed.len() + self.plain.len() + self.integers.len() + self.run_bytes.len()
    }

    /// Encodes and compresses what there is enough of.
    pub fn pack(&mut self, codec: ColumnarCodec) -> io::Result<()> {
        if self.integers.len() + self.run_bytes.len() >= PENDING_VALUES {
            // The last byte may get more bits.
            self.encode_runs(self.run_bytes.len().saturating_sub(1));
        }
        let whole_chunks = self.plain.len() - self.plain.len() % CHUNK_BYTES;
        if whole_chunks > 0 {
            compress(codec, &self.plain[..whole_chunks], &mut self.compressed)?;
            self.plain = self.plain[whole_chunks..].to_vec();
        }
        Ok(())
    }

    /// Returns the stream as it is in the file, and starts again.
    pub fn finish(&mut self, codec: ColumnarCodec) -> io::Result<Vec<u8>> {
        self.encode_runs(self.run_bytes.len());
        let Self { plain, mut compressed, .. } = std::mem::replace(self, Self::new(self.sign));
        compress(codec, &plain, &mut compressed)?;
        Ok(compressed)
    }

    fn encode_runs(&mut self, run_bytes: usize) {
        runs::put_integers(&self.integers, self.sign, &mut self.plain);
        self.integers.clear();
        runs::put_bytes(&self.run_bytes[..run_bytes], &mut self.plain);
        self.run_bytes.drain(..run_bytes);
    }
}

/// Appends `plain` in chunks, each behind three bytes with its length and whether it was left as it is.
pub(super) fn compress(codec: ColumnarCodec, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    for chunk in plain.chunks(CHUNK_BYTES) {
        let packed = match codec {
            ColumnarCodec::None => {
                out.extend_from_slice(chunk);
                continue;
            }
            ColumnarCodec::Snappy => snap::raw::Encoder::new().compress_vec(chunk)?,
            ColumnarCodec::Zstd => zstd::bulk::compress(chunk, 1)?,
            ColumnarCodec::Deflate => {
                let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::new(4));
                encoder.write_all(chunk)?;
                encoder.finish()?
            }
        };
        let (bytes, is_original) = if packed.len() < chunk.len() { (&packed[..], 0) } else { (chunk, 1) };
        out.extend_from_slice(&((bytes.len() as u32) << 1 | is_original).to_le_bytes()[..3]);
        out.extend_from_slice(bytes);
    }
    Ok(())
}
