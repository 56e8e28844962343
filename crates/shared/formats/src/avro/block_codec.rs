//! The compression of a container file's blocks, which is not Hadoop's.

use std::io::{self, Read, Write};

use tailrace_core::Batch;

use super::invalid;
use crate::codec::Codec;

/// The most bytes in a block, before and after compression.
pub(super) const BLOCK_BYTES_MAX: usize = Batch::MAX_BYTES;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BlockCodec {
    Null,
    Deflate,
    Snappy,
    Bzip2,
    Xz,
    Zstandard,
}

impl BlockCodec {
    pub(crate) const NAMED: [(&str, Self); 6] = [
        ("null", Self::Null),
        ("deflate", Self::Deflate),
        ("snappy", Self::Snappy),
        ("bzip2", Self::Bzip2),
        ("xz", Self::Xz),
        ("zstandard", Self::Zstandard),
    ];

    pub(super) fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(_, codec)| *codec == self).map_or("null", |(name, _)| name)
    }

    pub(super) fn compress(self, raw: Vec<u8>) -> io::Result<Vec<u8>> {
        let mut packed = Vec::new();
        match self {
            Self::Null => return Ok(raw),
            Self::Deflate => {
                let mut encoder = flate2::write::DeflateEncoder::new(&mut packed, Default::default());
                encoder.write_all(&raw).and_then(|()| encoder.try_finish())?;
            }
            Self::Snappy => {
                packed = snap::raw::Encoder::new().compress_vec(&raw)?;
                packed.extend(crc32fast::hash(&raw).to_be_bytes());
            }
            Self::Bzip2 => Codec::Bzip2.compress(&raw, &mut packed)?,
            Self::Zstandard => Codec::Zstd.compress(&raw, &mut packed)?,
            Self::Xz => {
                let mut options = lzma_rust2::XzOptions::with_preset(6);
                // The encoder takes ten times its dictionary, which need not exceed the block.
                options.lzma_options.dict_size = raw.len().clamp(4 << 10, 8 << 20) as u32;
                let mut encoder = lzma_rust2::XzWriter::new(&mut packed, options)?;
                encoder.write_all(&raw)?;
                encoder.finish()?;
            }
        }
        Ok(packed)
    }

    pub(super) fn decompress(self, packed: Vec<u8>) -> io::Result<Vec<u8>> {
        let bytes = packed.as_slice();
        let raw = match self {
            Self::Null => return Ok(packed),
            Self::Deflate => read_bounded(flate2::bufread::DeflateDecoder::new(bytes)),
            Self::Snappy => unsnap(bytes),
            Self::Bzip2 => read_bounded(bzip2::bufread::MultiBzDecoder::new(bytes)),
            Self::Xz => read_bounded(lzma_rust2::XzReader::new_mem_limit(bytes, true, 128 << 10)),
            Self::Zstandard => zstd::Decoder::with_buffer(bytes).and_then(read_bounded),
        };
        raw.map_err(|cause| invalid(format!("a {} block cannot be decompressed: {cause}", self.name())))
    }
}

fn read_bounded(decoder: impl Read) -> io::Result<Vec<u8>> {
    let mut raw = Vec::new();
    decoder.take(BLOCK_BYTES_MAX as u64 + 1).read_to_end(&mut raw)?;
    check_size(raw.len()).map(|()| raw)
}

fn unsnap(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let (data, checksum) = bytes.split_last_chunk().ok_or_else(|| invalid("it has no checksum"))?;
    check_size(snap::raw::decompress_len(data)?)?;
    let raw = snap::raw::Decoder::new().decompress_vec(data)?;
    if crc32fast::hash(&raw).to_be_bytes() != *checksum {
        return Err(invalid("its checksum is wrong"));
    }
    Ok(raw)
}

fn check_size(bytes: usize) -> io::Result<()> {
    if bytes > BLOCK_BYTES_MAX {
        return Err(invalid(format!("it holds more than {} MiB", BLOCK_BYTES_MAX >> 20)));
    }
    Ok(())
}
