//! One file of the log: its name, its preamble, and reading its frames.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use tailrace_core::{Context, ErrorKind, Result};
use tailrace_disk::{Appender, Disk, Reader};

use crate::frame::{Address, FORMAT_VERSION, HEADER_BYTES, Header, MAGIC, Payload};

const FILE_MAGIC: &[u8; 8] = b"TAILRACE";
pub(crate) const PREAMBLE_BYTES: u64 = 32;
/// The least that a scan reads at once, so that small frames share a read.
const WINDOW_BYTES: usize = 64 << 10;
/// How much of a run of bad bytes is copied at once.
const PIECE_BYTES: u64 = 1 << 20;

pub(crate) fn name(number: u64) -> String {
    format!("segment-{number:010}.log")
}

pub(crate) fn number(name: &str) -> Option<u64> {
    let number = name.strip_prefix("segment-")?.strip_suffix(".log")?.parse().ok()?;
    (self::name(number) == name).then_some(number)
}

pub(crate) fn preamble(channel: u128) -> Vec<u8> {
    preamble_of(FORMAT_VERSION, channel)
}

/// Whether this or an earlier release began a segment of the channel with these bytes.
pub(crate) fn is_preamble(bytes: &[u8], channel: u128) -> bool {
    (1..=FORMAT_VERSION).any(|version| bytes == preamble_of(version, channel))
}

fn preamble_of(version: u32, channel: u128) -> Vec<u8> {
    let mut bytes = FILE_MAGIC.to_vec();
    bytes.put_u32_le(version);
    bytes.put_u128_le(channel);
    bytes.put_u32_le(crc32fast::hash(&bytes));
    bytes
}

/// What a scan finds next.
pub(crate) enum Item {
    /// A whole frame, or one whose payload was not asked for.
    Frame(Header, Option<Payload>),
    /// Bytes up to the next good header, or to the end.
    Bad(Range<u64>),
}

/// Reads a segment's frames in order.
pub(crate) struct Scanner {
    pub path: PathBuf,
    file: Box<dyn Reader>,
    /// Where the next item starts.
    pub at: Address,
    window: Bytes,
    window_start: u64,
}

impl Scanner {
    /// Opens a segment, and refuses one from a later release or another channel. A damaged preamble
    /// does not matter, since each frame proves that it belongs.
    pub fn open(disk: &dyn Disk, path: &Path, channel: u128, segment: u64) -> Result<Self> {
        let shown = path.display();
        let mut file = disk.open(path).context(|| format!("cannot open {shown}"))?;
        let bytes = file.read_at(0, PREAMBLE_BYTES as usize).context(|| format!("cannot read {shown}"))?;
        if let Some((fields, crc)) = bytes.split_at_checked(PREAMBLE_BYTES as usize - 4)
            && crc == crc32fast::hash(fields).to_le_bytes()
            && let Some(mut fields) = fields.strip_prefix(FILE_MAGIC)
        {
            let version = fields.get_u32_le();
            if version > FORMAT_VERSION {
                return Err(ErrorKind::LaterRelease.fatal(format!(
                    "{shown} has format version {version} and this build reads up to version {FORMAT_VERSION}; \
                     run the Tailrace release that wrote it, or a later one"
                )));
            }
            if fields.get_u128_le() != channel {
                return Err(ErrorKind::Configuration.fatal(format!(
                    "{shown} belongs to another channel, or the tailrace-*.id file beside it is gone; \
                     restore that file, or move the segment away"
                )));
            }
        }
        let at = Address { channel, segment, offset: PREAMBLE_BYTES };
        Ok(Self { path: path.to_owned(), file, at, window: Bytes::new(), window_start: 0 })
    }

    /// The next item that starts below `limit`. A payload is read and checked only if `wanted`.
    pub fn next(&mut self, limit: u64, wanted: impl FnOnce(&Header) -> bool) -> Result<Option<Item>> {
        let start = self.at.offset;
        if start >= limit {
            return Ok(None);
        }
        let Some(header) = self.header_at(start, limit)? else {
            self.at.offset = self.find_header(start + 1, limit)?;
            return Ok(Some(Item::Bad(start..self.at.offset)));
        };
        let end = limit.min(start + header.frame_len());
        let item = if wanted(&header) {
            let payload_start = start + HEADER_BYTES as u64;
            let mut meta = self.read(payload_start..end.max(payload_start), limit)?;
            let body = meta.split_off(meta.len().min(header.meta_len as usize));
            let payload =
                Payload { version: header.version, ..Payload::new(header.kind, header.count, meta, body) };
            let is_intact = payload.header(header.first_event, header.synced) == header;
            if is_intact { Item::Frame(header, Some(payload)) } else { Item::Bad(start..end) }
        } else {
            Item::Frame(header, None)
        };
        self.at.offset = end;
        Ok(Some(item))
    }

    /// The bytes in `range`, as far as they are below `limit` and exist.
    pub fn read(&mut self, range: Range<u64>, limit: u64) -> Result<Bytes> {
        let len = (range.end.min(limit).saturating_sub(range.start)) as usize;
        if range.start < self.window_start
            || range.start + len as u64 > self.window_start + self.window.len() as u64
        {
            // Take the next header along, so that a large frame costs one read.
            let ahead =
                (len + HEADER_BYTES).max(WINDOW_BYTES).min(limit.saturating_sub(range.start) as usize);
            let read = self.file.read_at(range.start, ahead);
            self.window =
                read.context(|| format!("cannot read {} at {}", self.path.display(), range.start))?.into();
            self.window_start = range.start;
        }
        let from = (range.start - self.window_start) as usize;
        Ok(self.window.slice(from..self.window.len().min(from + len)))
    }

    /// Copies the bytes in `range` to a new file, which it returns unflushed.
    pub fn copy(&mut self, range: Range<u64>, disk: &dyn Disk, to: &Path) -> Result<Box<dyn Appender>> {
        let writing = || format!("cannot write {}", to.display());
        let mut file = disk.create(to).context(writing)?;
        for start in range.clone().step_by(PIECE_BYTES as usize) {
            file.append(&self.read(start..start + PIECE_BYTES, range.end)?).context(writing)?;
        }
        Ok(file)
    }

    fn header_at(&mut self, offset: u64, limit: u64) -> Result<Option<Header>> {
        let bytes = self.read(offset..offset + HEADER_BYTES as u64, limit)?;
        Header::decode(&bytes, Address { offset, ..self.at }).map_err(|what| {
            ErrorKind::LaterRelease.fatal(format!(
                "{} has a frame with {what} at byte {offset}, which this build cannot read; run the Tailrace \
                 release that wrote it, or a later one",
                self.path.display()
            ))
        })
    }

    fn find_header(&mut self, mut from: u64, limit: u64) -> Result<u64> {
        while from < limit {
            let bytes = self.read(from..from + WINDOW_BYTES as u64, limit)?;
            for at in memchr::memchr_iter(MAGIC[0], &bytes) {
                if self.header_at(from + at as u64, limit)?.is_some() {
                    return Ok(from + at as u64);
                }
            }
            from += WINDOW_BYTES as u64;
        }
        Ok(limit)
    }
}
