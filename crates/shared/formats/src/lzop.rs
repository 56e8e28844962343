//! The file format of the `lzop` program, which hadoop-lzo also reads and indexes.

use crate::lzo;

/// A block of no bytes ends the file.
pub(crate) const TRAILER: &[u8] = &[0; 4];

const MAGIC: &[u8] = b"\x89LZO\0\r\n\x1a\n";

/// Asks for an Adler-32 of each block's raw bytes, as `lzop` does by default.
const CHECKSUM_RAW: u32 = 1;

pub(crate) fn header(unix_millis: i64) -> Vec<u8> {
    let (version, library, needed) = (0x1010_u16, 0x20a0_u16, 0x0940_u16);
    let (method, level, mode) = (1, 5, 0o100_644);
    let seconds = unix_millis.max(0) as u64 / 1000;
    let mut fields = [version, library, needed].map(u16::to_be_bytes).concat();
    fields.extend([method, level]);
    fields
        .extend([CHECKSUM_RAW, mode, seconds as u32, (seconds >> 32) as u32].map(u32::to_be_bytes).concat());
    // The length of the file's name, which is not stored.
    fields.push(0);
    [MAGIC, &fields, &adler2::adler32_slice(&fields).to_be_bytes()].concat()
}

pub(crate) fn block(raw: &[u8], out: &mut Vec<u8>) {
    let packed = lzo::compress(raw);
    // Equal lengths mean that the block is stored, and a longer one is an error.
    let stored = if packed.len() < raw.len() { &packed } else { raw };
    for field in [raw.len() as u32, stored.len() as u32, adler2::adler32_slice(raw)] {
        out.extend(field.to_be_bytes());
    }
    out.extend_from_slice(stored);
}
