//! Where reading begins in the files that a source finds at its very first start.

use std::io;

use super::content::Content;
use super::framing::Encoding;

/// How much is read at once while lines are counted. It is a multiple of every code unit.
const CHUNK_BYTES: u64 = 256 << 10;

/// A place in a file, as `tail` names it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Begin {
    #[default]
    Start,
    LastLines(u64),
    LastBytes(u64),
    /// The first line is number 1.
    FromLine(u64),
    /// The first byte is number 1.
    FromByte(u64),
}

impl Begin {
    pub(super) fn counts_bytes(self) -> bool {
        matches!(self, Self::LastBytes(_) | Self::FromByte(_))
    }

    /// The offset of this place in content of `length` bytes, or the end if that comes first.
    pub(super) fn offset(self, content: &mut Content, length: u64, encoding: Encoding) -> io::Result<u64> {
        let offset = match self {
            Self::Start | Self::FromLine(0 | 1) => 0,
            Self::LastLines(0) => length,
            Self::LastLines(count) => last_lines(content, length, encoding, count)?,
            Self::LastBytes(count) => length.saturating_sub(count),
            Self::FromLine(number) => after_lines(content, length, encoding, number - 1)?,
            Self::FromByte(number) => number.saturating_sub(1).min(length),
        };
        Ok(offset - offset % encoding.unit() as u64)
    }
}

fn after_lines(content: &mut Content, length: u64, encoding: Encoding, mut count: u64) -> io::Result<u64> {
    for start in (0..length).step_by(CHUNK_BYTES as usize) {
        for end in line_ends(content, start, length, encoding)? {
            count -= 1;
            if count == 0 {
                return Ok(end);
            }
        }
    }
    Ok(length)
}

fn last_lines(content: &mut Content, length: u64, encoding: Encoding, mut count: u64) -> io::Result<u64> {
    for chunk in (0..length.div_ceil(CHUNK_BYTES)).rev() {
        // The line feed at the very end starts no line.
        let ends = line_ends(content, chunk * CHUNK_BYTES, length, encoding)?;
        for end in ends.into_iter().rev().filter(|end| *end < length) {
            count -= 1;
            if count == 0 {
                return Ok(end);
            }
        }
    }
    Ok(0)
}

/// The offset after each line feed in the chunk at `start`.
fn line_ends(content: &mut Content, start: u64, length: u64, encoding: Encoding) -> io::Result<Vec<u64>> {
    let bytes = content.read(start, CHUNK_BYTES.min(length - start))?;
    let (mut ends, mut done) = (Vec::new(), 0);
    while let Some(at) = encoding.find_line_feed(&bytes[done..]) {
        done += at + encoding.unit();
        ends.push(start + done as u64);
    }
    Ok(ends)
}
