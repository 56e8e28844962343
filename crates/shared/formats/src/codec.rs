//! Hadoop's compression codecs.
//!
//! Every codec here compresses a piece of data into bytes that end cleanly and may be followed by
//! the next piece. No state lasts between pieces, so an open file costs no compressor.

use std::io::{self, Write};
use std::slice::Chunks;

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

impl Codec {
    const ALL: [Self; 9] = [
        Self::Gzip,
        Self::Bzip2,
        Self::Default,
        Self::Deflate,
        Self::Zstd,
        Self::Snappy,
        Self::Lz4,
        Self::Lzo,
        Self::Lzop,
    ];

    /// The short name, the extension and the Hadoop class.
    fn facts(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Gzip => ("gzip", ".gz", "org.apache.hadoop.io.compress.GzipCodec"),
            Self::Bzip2 => ("bzip2", ".bz2", "org.apache.hadoop.io.compress.BZip2Codec"),
            Self::Default => ("default", ".deflate", "org.apache.hadoop.io.compress.DefaultCodec"),
            Self::Deflate => ("deflate", ".deflate", "org.apache.hadoop.io.compress.DeflateCodec"),
            Self::Zstd => ("zstd", ".zst", "org.apache.hadoop.io.compress.ZStandardCodec"),
            Self::Snappy => ("snappy", ".snappy", "org.apache.hadoop.io.compress.SnappyCodec"),
            Self::Lz4 => ("lz4", ".lz4", "org.apache.hadoop.io.compress.Lz4Codec"),
            Self::Lzo => ("lzo", ".lzo_deflate", "com.hadoop.compression.lzo.LzoCodec"),
            Self::Lzop => ("lzop", ".lzo", "com.hadoop.compression.lzo.LzopCodec"),
        }
    }

    pub(crate) fn names() -> String {
        Self::ALL.map(|codec| codec.facts().0).join(", ")
    }

    /// Accepts a short name, or a class name with or without its package and its `Codec`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let matches = |codec: &Self| {
            let (name, _, class) = codec.facts();
            let simple = class.rsplit('.').next().unwrap_or(class);
            let spellings = [name, class, simple, simple.trim_end_matches("Codec")];
            spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(text))
        };
        Self::ALL.into_iter().find(matches).ok_or_else(|| format!("it must be one of {}", Self::names()))
    }

    pub(crate) fn extension(self) -> &'static str {
        self.facts().1
    }

    pub(crate) fn class(self) -> &'static str {
        self.facts().2
    }

    /// Appends one piece to `out`.
    pub(crate) fn compress(self, raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let level = flate2::Compression::default();
        match self {
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, level);
                encoder.write_all(raw).and_then(|()| encoder.try_finish())
            }
            Self::Default | Self::Deflate => {
                let mut encoder = flate2::write::ZlibEncoder::new(out, level);
                encoder.write_all(raw).and_then(|()| encoder.try_finish())
            }
            Self::Bzip2 => {
                let mut encoder = bzip2::write::BzEncoder::new(out, bzip2::Compression::best());
                encoder.write_all(raw).and_then(|()| encoder.try_finish())
            }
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
                raw.chunks(LZO_CHUNK_BYTES).for_each(|chunk| lzop::block(chunk, out));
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
