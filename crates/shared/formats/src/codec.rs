//! Hadoop's compression codecs.
//!
//! Every codec here compresses a piece of data into bytes that end cleanly and may be followed by
//! the next piece. No state lasts between pieces, so an open file costs no compressor.

use std::io::{self, Read, Write};
use std::slice::Chunks;

use bzip2::bufread::BzEncoder;
use flate2::write::{GzEncoder, ZlibEncoder};

use crate::{lzo, lzop};

/// A value of `hdfs.codeC`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    Gzip,
    Bzip2,
    /// The same bytes as `Deflate`, under another class name.
    Default,
    Deflate,
    Zstd,
    Snappy,
    Lz4,
    Lzo,
    Lzop,
}

/// A reader's buffer must hold a chunk in the codec's worst case. By default Hadoop gives it 256 KiB,
/// but 64 KiB for LZO.
const CHUNK_BYTES: usize = 192 << 10;
const LZO_CHUNK_BYTES: usize = 56 << 10;

/// Each codec in the order of the enum, with its short name, its extension and its Hadoop class.
const CODECS: [(Codec, &str, &str, &str); 9] = [
    (Codec::Gzip, "gzip", ".gz", "org.apache.hadoop.io.compress.GzipCodec"),
    (Codec::Bzip2, "bzip2", ".bz2", "org.apache.hadoop.io.compress.BZip2Codec"),
    (Codec::Default, "default", ".deflate", "org.apache.hadoop.io.compress.DefaultCodec"),
    (Codec::Deflate, "deflate", ".deflate", "org.apache.hadoop.io.compress.DeflateCodec"),
    (Codec::Zstd, "zstd", ".zst", "org.apache.hadoop.io.compress.ZStandardCodec"),
    (Codec::Snappy, "snappy", ".snappy", "org.apache.hadoop.io.compress.SnappyCodec"),
    (Codec::Lz4, "lz4", ".lz4", "org.apache.hadoop.io.compress.Lz4Codec"),
    (Codec::Lzo, "lzo", ".lzo_deflate", "com.hadoop.compression.lzo.LzoCodec"),
    (Codec::Lzop, "lzop", ".lzo", "com.hadoop.compression.lzo.LzopCodec"),
];

impl Codec {
    pub(crate) fn names() -> String {
        CODECS.map(|(_, name, ..)| name).join(", ")
    }

    /// Accepts a short name, or a class name with or without its package and its `Codec`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        for (codec, name, _, class) in CODECS {
            let simple = class.rsplit('.').next().unwrap_or(class);
            let spellings = [name, class, simple, simple.trim_end_matches("Codec")];
            if spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(text)) {
                return Ok(codec);
            }
        }
        Err(format!("it must be one of {}", Self::names()))
    }

    pub(crate) fn extension(self) -> &'static str {
        CODECS[self as usize].2
    }

    pub(crate) fn class(self) -> &'static str {
        CODECS[self as usize].3
    }

    /// Appends one piece to `out`.
    pub(crate) fn compress(self, raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        // With the `bufread` encoders, deflate's bytes would depend on how much room `out` happens to have.
        let level = flate2::Compression::default();
        match self {
            Self::Gzip => {
                let mut encoder = GzEncoder::new(out, level);
                encoder.write_all(raw).and_then(|()| encoder.try_finish())
            }
            Self::Default | Self::Deflate => {
                let mut encoder = ZlibEncoder::new(out, level);
                encoder.write_all(raw).and_then(|()| encoder.try_finish())
            }
            Self::Bzip2 => BzEncoder::new(raw, bzip2::Compression::best()).read_to_end(out).map(drop),
            Self::Zstd => {
                let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
                compressor.include_checksum(true)?;
                out.write_all(&compressor.compress(raw)?)
            }
            Self::Snappy => blocks(raw.chunks(CHUNK_BYTES), out, |chunk| {
                Ok(snap::raw::Encoder::new().compress_vec(chunk)?)
            }),
            Self::Lz4 => blocks(raw.chunks(CHUNK_BYTES), out, |chunk| Ok(lz4_flex::block::compress(chunk))),
            Self::Lzo => blocks(raw.chunks(LZO_CHUNK_BYTES), out, |chunk| Ok(lzo::compress(chunk))),
            Self::Lzop => {
                for chunk in raw.chunks(LZO_CHUNK_BYTES) {
                    lzop::block(chunk, out);
                }
                Ok(())
            }
        }
    }
}

/// Hadoop's `BlockCompressorStream`, with one chunk to a block: both lengths, then the data.
fn blocks(
    chunks: Chunks<'_, u8>,
    out: &mut Vec<u8>,
    compress: fn(&[u8]) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    for chunk in chunks {
        let packed = compress(chunk)?;
        out.extend((chunk.len() as u32).to_be_bytes());
        out.extend((packed.len() as u32).to_be_bytes());
        out.extend(packed);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    #[test]
    fn a_piece_is_the_same_however_much_room_its_buffer_has() {
        let (mut raw, mut random) = (Vec::new(), 1_u64);
        while raw.len() < 4 * crate::compressed::PIECE_BYTES {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            writeln!(raw, "2026-01-01 INFO user={} path=/a/b/{} ok", random >> 44, (random >> 33) % 50)
                .unwrap();
        }
        for codec in [super::Codec::Gzip, super::Codec::Deflate] {
            let [tight, roomy] = [0, raw.len()].map(|room| {
                let mut out = Vec::with_capacity(room);
                codec.compress(&raw, &mut out).unwrap();
                out
            });
            assert!(tight == roomy, "{codec:?}");
        }
    }

    #[test]
    fn the_table_is_in_the_order_of_the_enum() {
        assert!(super::CODECS.iter().map(|(codec, ..)| *codec as usize).eq(0..super::CODECS.len()));
    }
}
