//! A file's bytes by offset, whether it is plain or compressed, and the samples by which a file is recognised.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use memchr::memmem;
use rustix::buffer::spare_capacity;
use rustix::fs::{OFlags, SeekFrom};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tailrace_java::Charset;
use xxhash_rust::xxh3::xxh3_64;

use super::framing::{Encoding, HOLE};
use crate::compressed::{Format, MAGIC_BYTES, Unpacked};
use crate::writers::Writers;
use crate::{born_nanos, nanos};

/// The most bytes in a [`Sample`].
pub const SAMPLE_BYTES: u64 = 1024;
const SCAN_BYTES: u64 = 256 << 10;

/// What the file system calls a file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    /// The time of creation in nanoseconds, where it is kept. It tells the users of one inode apart.
    pub born: Option<i64>,
}

impl FileId {
    pub fn is(self, other: Self) -> bool {
        // Devices may be numbered anew at boot, so the time of creation is better evidence.
        self.inode == other.inode
            && self.born.zip(other.born).map_or(self.device == other.device, |(a, b)| a == b)
    }
}

/// What `stat` says, with times in nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub id: FileId,
    pub size: u64,
    pub modified: i64,
    /// Also moves on a rename or a change of permissions.
    pub changed: i64,
}

impl Stat {
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self::from(&path.metadata()?))
    }

    pub fn of_file(file: &File) -> io::Result<Self> {
        Ok(Self::from(&file.metadata()?))
    }

    /// How long ago the file was last written or renamed, by the clocks of its file system and of this host.
    pub fn age(&self) -> Duration {
        Duration::from_nanos(file_time_now().saturating_sub(self.changed).max(0) as u64)
    }

    /// The earliest time at which the file is known to have existed, or what it was copied from.
    pub fn begun(&self) -> i64 {
        self.id.born.map_or(self.modified, |born| born.min(self.modified))
    }

    /// What to compare in order to notice that a folder has changed or a link leads elsewhere.
    pub fn stamp(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        let stat = Self::from(&metadata);
        Some(if metadata.is_dir() { stat } else { Self { id: stat.id, ..Self::default() } })
    }

    /// Whether nothing was written between the two looks.
    pub fn is_unwritten_since(&self, earlier: &Self) -> bool {
        (self.size, self.modified) == (earlier.size, earlier.modified)
    }
}

impl From<&Metadata> for Stat {
    fn from(metadata: &Metadata) -> Self {
        let born = born_nanos(metadata).filter(|born| *born != 0);
        Self {
            id: FileId { device: metadata.dev(), inode: metadata.ino(), born },
            size: metadata.len(),
            modified: nanos(metadata.mtime(), metadata.mtime_nsec()),
            changed: nanos(metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// The time of day, as files are stamped with it.
pub fn file_time_now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64)
}

/// The hash of a stretch of content. An empty one is found in any file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sample {
    pub start: u64,
    pub len: u64,
    pub hash: u64,
}

impl Sample {
    pub fn of(start: u64, bytes: &[u8]) -> Self {
        Self { start, len: bytes.len() as u64, hash: xxh3_64(bytes) }
    }

    /// The sample that ends where `bytes` do, which is at offset `end`. It covers no hole, which may yet be filled.
    pub fn ending(end: u64, bytes: &[u8]) -> Self {
        let bytes = &bytes[bytes.len().saturating_sub(SAMPLE_BYTES as usize)..];
        let bytes = memmem::rfind(bytes, HOLE).map_or(bytes, |hole| &bytes[hole + HOLE.len()..]);
        Self::of(end.saturating_sub(bytes.len() as u64), bytes)
    }

    pub fn end(self) -> u64 {
        self.start.saturating_add(self.len)
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Whether `bytes`, which were read at the sample's start, begin with it.
    pub fn begins(self, bytes: &[u8]) -> bool {
        self.is_empty() || bytes.get(..self.len as usize).is_some_and(|bytes| xxh3_64(bytes) == self.hash)
    }
}

/// How content starts, leaving out NUL bytes around it: a hole says nothing, and may yet be filled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub whole: Sample,
    /// For comparing with a file that is shorter than the whole head.
    pub first_line: Sample,
}

impl Head {
    /// Whether there is more than one line. A single one is often a banner that many files start with.
    pub fn is_distinctive(self) -> bool {
        self.whole.len > self.first_line.len
    }
}

/// The bytes that a [`Head`] is made of.
#[derive(Debug, Clone, Default)]
pub struct Opening {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Opening {
    pub fn head(&self) -> Head {
        let line =
            memchr::memchr(b'\n', &self.bytes).map_or(&self.bytes[..], |newline| &self.bytes[..=newline]);
        Head { whole: Sample::of(self.start, &self.bytes), first_line: Sample::of(self.start, line) }
    }

    /// Whether the sample of the first line is as long as it will ever be.
    pub fn has_first_line(&self) -> bool {
        // In UTF-16 the sample may have lost a NUL at its end.
        self.bytes.len() as u64 + 1 >= SAMPLE_BYTES || self.bytes.contains(&b'\n')
    }
}

/// Opens a file for reading. A pipe that has taken its name does not block.
pub fn open_file(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)
}

pub fn is_deleted(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
}

/// An open file. Offsets in a compressed one count its bytes after unpacking.
pub struct Content {
    file: Arc<File>,
    packed: Option<Box<Packed>>,
}

struct Packed {
    format: Format,
    decoder: Option<Unpacked>,
    /// The bytes unpacked last, kept because each read starts a little before the previous one ended.
    window: Vec<u8>,
    window_start: u64,
    /// The file's size, and the length of its content at that size.
    measured: Option<(u64, u64)>,
}

impl Content {
    pub fn open(path: &Path) -> io::Result<(Self, Stat)> {
        Self::of(Arc::new(open_file(path)?))
    }

    pub fn of(file: Arc<File>) -> io::Result<(Self, Stat)> {
        let mut content = Self { file, packed: None };
        let stat = content.stat()?;
        if let Some(format) = content.format_now()? {
            content.packed = Some(Box::new(Packed::new(format, None)));
        }
        Ok((content, stat))
    }

    pub fn file(&self) -> &Arc<File> {
        &self.file
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Stat::of_file(&self.file)
    }

    pub fn is_deleted(&self) -> bool {
        is_deleted(&self.file)
    }

    pub fn writers(&self) -> Writers {
        Writers::of(&self.file)
    }

    pub fn is_compressed(&self) -> bool {
        self.packed.is_some()
    }

    /// The compression that the file's first bytes show now. It may have been too short to tell when it was opened.
    pub fn format_now(&self) -> io::Result<Option<Format>> {
        Ok(Format::of(&self.read_raw(0, MAGIC_BYTES as u64)?))
    }

    /// The configured charset, unless a byte order mark overrides it.
    pub fn encoding(&mut self, configured: Option<Charset>) -> io::Result<Encoding> {
        Ok(Encoding::of(configured, &self.read(0, 3)?))
    }

    /// Whether a line feed comes just before `offset`, or its first byte does, which is where Flume stops in UTF-16.
    pub fn has_line_end_before(&mut self, offset: u64, charset: Option<Charset>) -> io::Result<bool> {
        let last = self.read(offset.saturating_sub(2), offset.min(2))?;
        let encoding = self.encoding(charset)?;
        let last_unit = &last[last.len().saturating_sub(encoding.unit())..];
        Ok(last.ends_with(b"\n") || encoding.find_line_feed(last_unit).is_some())
    }

    /// Frees the memory that unpacking takes. The next read starts over.
    pub fn drop_decoder(&mut self) {
        if let Some(packed) = &mut self.packed {
            **packed = Packed::new(packed.format, packed.measured);
        }
    }

    /// The length of the content. An unfinished compressed file gives `UnexpectedEof`.
    pub fn length(&mut self, stat: &Stat) -> io::Result<u64> {
        let Some(packed) = &mut self.packed else { return Ok(stat.size) };
        if let Some((_, length)) = packed.measured.filter(|(size, _)| *size == stat.size) {
            return Ok(length);
        }
        packed.decoder = None;
        packed.fill(&self.file, u64::MAX, u64::MAX)?;
        let length = packed.window_end();
        packed.measured = Some((stat.size, length));
        Ok(length)
    }

    /// The `len` bytes at `offset`, or fewer at the end.
    pub fn read(&mut self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let Some(packed) = &mut self.packed else { return self.read_raw(offset, len) };
        packed.fill(&self.file, offset, offset.saturating_add(len))?;
        let bytes = packed.window.get((offset - packed.window_start) as usize..).unwrap_or_default();
        Ok(bytes[..bytes.len().min(len as usize)].to_vec())
    }

    /// Like [`read`](Self::read), but without unpacking.
    pub fn read_raw(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len as usize);
        while bytes.len() < len as usize {
            let at = offset + bytes.len() as u64;
            match rustix::io::pread(&self.file, spare_capacity(&mut bytes), at) {
                Ok(0) => break,
                Ok(_) | Err(Errno::INTR) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
        bytes.truncate(len as usize);
        Ok(bytes)
    }

    pub fn holds(&mut self, sample: Sample) -> io::Result<bool> {
        Ok(sample.is_empty() || sample.begins(&self.read(sample.start, sample.len)?))
    }

    /// The sample that ends at `end`.
    pub fn sample_before(&mut self, end: u64) -> io::Result<Sample> {
        let start = end.saturating_sub(SAMPLE_BYTES);
        Ok(Sample::of(start, &self.read(start, end - start)?))
    }

    pub fn head(&mut self) -> io::Result<Head> {
        Ok(self.opening()?.head())
    }

    pub fn opening(&mut self) -> io::Result<Opening> {
        let (mut start, mut bytes) = (0, self.read(0, SAMPLE_BYTES)?);
        if bytes.first() == Some(&0) {
            let Some(data) = self.next_data(0)? else { return Ok(Opening::default()) };
            (start, bytes) = (data, self.read(data, SAMPLE_BYTES)?);
        }
        bytes.truncate(memmem::find(&bytes, HOLE).unwrap_or_else(|| without_trailing_nuls(&bytes).len()));
        Ok(Opening { start, bytes })
    }

    /// The offset of the first byte from `offset` on that is not NUL.
    pub fn next_data(&mut self, mut offset: u64) -> io::Result<Option<u64>> {
        loop {
            if !self.is_compressed() {
                match rustix::fs::seek(&self.file, SeekFrom::Data(offset)) {
                    Ok(data) => offset = data,
                    Err(Errno::NXIO) => return Ok(None),
                    // This file system cannot find holes, so they are read.
                    Err(_) => {}
                }
            }
            let bytes = self.read(offset, SCAN_BYTES)?;
            match bytes.iter().position(|byte| *byte != 0) {
                Some(index) => return Ok(Some(offset + index as u64)),
                None if bytes.is_empty() => return Ok(None),
                None => offset += bytes.len() as u64,
            }
        }
    }
}

impl Packed {
    fn new(format: Format, measured: Option<(u64, u64)>) -> Self {
        Self { format, decoder: None, window: Vec::new(), window_start: 0, measured }
    }

    fn window_end(&self) -> u64 {
        self.window_start + self.window.len() as u64
    }

    /// Moves the window over `start..end`, as far as the content goes.
    fn fill(&mut self, file: &File, start: u64, end: u64) -> io::Result<()> {
        let mut decoder = match self.decoder.take() {
            Some(decoder) if start >= self.window_start => decoder,
            _ => {
                *self = Self::new(self.format, self.measured);
                self.format.open(file.try_clone()?)?
            }
        };
        while self.window_end() < end {
            let keep_from = start.min(self.window_end().saturating_sub(SAMPLE_BYTES)).max(self.window_start);
            self.window.drain(..(keep_from - self.window_start) as usize);
            self.window_start = keep_from;
            let wanted = SCAN_BYTES.min(end - self.window_end());
            if decoder.by_ref().take(wanted).read_to_end(&mut self.window)? == 0 {
                break;
            }
        }
        self.decoder = Some(decoder);
        Ok(())
    }
}

pub fn without_trailing_nuls(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
}
