//! The rows of a Parquet or ORC file that is still open.
//!
//! A spool is a series of blocks, and is whole after each. A block needs no other block and no setting to be
//! read, so a file can be finished whatever has changed since.
//!
//! ```text
//! u32 length of the payload, u32 CRC-32C of the payload, both little-endian
//! payload: one zstd frame of an Arrow IPC stream, which has the columns and one batch of rows
//! ```

use std::io;

use arrow_array::RecordBatch;
use arrow_ipc::MetadataVersion;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};

/// The bytes before a block's payload.
pub const HEADER_BYTES: usize = 8;
/// A spool is read once, so speed counts for more than size.
const ZSTD_LEVEL: i32 = 1;

/// The block that holds these rows.
pub fn encode(rows: &RecordBatch) -> io::Result<Vec<u8>> {
    let stream = IpcWriteOptions::try_new(8, false, MetadataVersion::V5).and_then(|options| {
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), rows.schema_ref(), options)?;
        writer.write(rows)?;
        writer.into_inner()
    });
    let payload = zstd::bulk::compress(&stream.map_err(io::Error::other)?, ZSTD_LEVEL)?;
    let len = u32::try_from(payload.len()).map_err(io::Error::other)?;
    Ok([&len.to_le_bytes()[..], &crc32c::crc32c(&payload).to_le_bytes(), &payload].concat())
}

/// The length of the whole block that starts with `start`, if that holds a header.
pub fn block_len(start: &[u8]) -> Option<u64> {
    let header = start.get(..HEADER_BYTES)?;
    Some(HEADER_BYTES as u64 + u64::from(u32::from_le_bytes(*header.first_chunk()?)))
}

/// The rows of a block, unless it is damaged.
pub fn decode(block: &[u8]) -> Option<RecordBatch> {
    let (header, payload) = block.split_at_checked(HEADER_BYTES)?;
    if header[4..] != crc32c::crc32c(payload).to_le_bytes() {
        return None;
    }
    let stream = zstd::Decoder::with_buffer(payload).ok()?;
    StreamReader::try_new(stream, None).ok()?.next()?.ok()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, StringArray};

    use super::*;

    #[test]
    fn a_block_gives_its_rows_back_unless_any_byte_is_wrong() {
        let column: ArrayRef = Arc::new(StringArray::from(vec![Some("a"), None, Some("é")]));
        let rows = RecordBatch::try_from_iter([("text", column)]).unwrap().slice(1, 2);
        let block = encode(&rows).unwrap();
        assert_eq!((block_len(&block), decode(&block)), (Some(block.len() as u64), Some(rows)));
        for at in 4..block.len() {
            let mut damaged = block.clone();
            damaged[at] ^= 1;
            assert_eq!((decode(&damaged), decode(&block[..at])), (None, None), "{at}");
        }
        assert_eq!(decode(&[0; HEADER_BYTES]), None);
    }
}
