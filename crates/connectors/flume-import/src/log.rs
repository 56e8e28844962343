//! One of Flume's `log-N` files, format version 3.
//!
//! An entry is an op byte, a big-endian length and three length-prefixed protobuf messages: a header
//! (kind, transaction, write order), a body and an empty footer. The file is padded with `0x80`.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tailrace_core::{Batch, BatchBuilder, Context, ErrorKind, Result};

use crate::proto::Message;

const OP_RECORD: u8 = 0x7f;
/// Flume's repair tool gives this op to a record that is to be skipped.
const OP_SKIP: u8 = 0x00;
const PADDING: u8 = 0x80;
/// The op and the length.
const PREFIX_BYTES: usize = 5;
/// The header with its length prefix, which is the same for every record.
const HEADER_BYTES: usize = 24;
const WINDOW_BYTES: usize = 64 << 10;

/// Where a put is. Flume packs it into 64 bits, the log's number first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pointer {
    pub log: u32,
    pub offset: u32,
}

impl From<u64> for Pointer {
    fn from(packed: u64) -> Self {
        Self { log: (packed >> 32) as u32, offset: packed as u32 }
    }
}

/// A log that holds at least one record.
#[derive(Debug, Clone)]
pub(crate) struct Log {
    pub id: u32,
    pub path: PathBuf,
    /// Numbers start again when Flume's folders are emptied, so this adds a hash of the first header.
    pub identity: String,
    /// The write order of the last checkpoint that noted this log, and the log's length then.
    pub checkpointed: (u64, u64),
}

impl Log {
    /// The logs in these folders, oldest first. One that cannot be imported is an error.
    pub fn list(dirs: &[PathBuf]) -> Result<Vec<Self>> {
        let mut logs = Vec::new();
        for dir in dirs.iter().filter(|dir| dir.is_dir()) {
            let listing = || format!("cannot list {}", dir.display());
            for entry in dir.read_dir().context(listing)? {
                let entry = entry.context(listing)?;
                let id = entry.file_name().to_str().and_then(|name| name.strip_prefix("log-")?.parse().ok());
                if let Some(id) = id {
                    logs.extend(Self::inspect(id, entry.path())?);
                }
            }
        }
        logs.sort_by_key(|log| log.id);
        match logs.array_windows().find(|[one, other]| one.id == other.id) {
            Some([one, other]) => Err(ErrorKind::Configuration.fatal(format!(
                "{} and {} have the same number, so they are not from one Flume channel; move one away",
                one.path.display(),
                other.path.display()
            ))),
            None => Ok(logs),
        }
    }

    fn inspect(id: u32, path: PathBuf) -> Result<Option<Self>> {
        let mut reader = Reader::open(&path)?;
        let head = reader.bytes(0, PREFIX_BYTES + HEADER_BYTES)?.unwrap_or_default();
        if head.iter().all(|&byte| byte == PADDING) {
            return Ok(None);
        }
        let identity = format!("log-{id}-{:08x}", crc32fast::hash(&head[PREFIX_BYTES..]));
        let refuse = |why: &str| {
            ErrorKind::Configuration.fatal(format!(
                "{} {why}; let Flume drain this channel, then move its log-* files away",
                path.display()
            ))
        };
        let meta_path = path.with_extension("meta");
        let meta = match std::fs::read(&meta_path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                return Err(refuse("has no .meta file, so it is from Flume 1.2 or was copied without it"));
            }
            read => read.context(|| format!("cannot read {}", meta_path.display()))?,
        };
        let meta = Message::delimited(&mut &meta[..]).unwrap_or(Message(&[]));
        match meta.fixed32(1) {
            Some(3) if meta.bytes(5).is_some() => Err(refuse("is encrypted, and Tailrace cannot decrypt it")),
            Some(3) => {
                let checkpointed = meta.fixed64(4).zip(meta.fixed64(3)).unwrap_or_default();
                Ok(Some(Self { id, path, identity, checkpointed }))
            }
            Some(version) => Err(refuse(&format!("has format version {version}, and Tailrace reads 3"))),
            None => Err(refuse("has an unreadable .meta file")),
        }
    }
}

/// One entry of a log.
pub(crate) struct Record<'a> {
    pub transaction: u64,
    pub write_order: u64,
    pub action: Action<'a>,
    /// The offset after it.
    pub end: u64,
}

pub(crate) enum Action<'a> {
    Put { event: Message<'a>, checksum: Option<u64> },
    Take(Pointer),
    Rollback,
    CommitPuts,
    CommitTakes,
    Skip,
}

impl Action<'_> {
    /// Adds the event of an undamaged put, and says whether this is one.
    pub fn push_to(&self, builder: &mut BatchBuilder, offset: u32) -> bool {
        let Self::Put { event, checksum } = self else { return false };
        let is_intact = |body: &&[u8]| checksum.is_none_or(|sum| sum == u64::from(crc32fast::hash(body)));
        let Some(body) = event.bytes(2).filter(is_intact) else { return false };
        builder.push_at(body, offset.into());
        for header in event.repeated(1).map(Message) {
            let text = |number| String::from_utf8_lossy(header.bytes(number).unwrap_or_default());
            builder.header(&text(1), &text(2));
        }
        true
    }
}

/// Reads records at any offset, through a window that makes reading forwards cheap.
pub(crate) struct Reader {
    path: PathBuf,
    file: File,
    length: u64,
    window: Vec<u8>,
    window_start: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let opening = || format!("cannot open {}", path.display());
        let file = File::open(path).context(opening)?;
        let length = file.metadata().context(opening)?.len();
        Ok(Self { path: path.to_owned(), file, length, window: Vec::new(), window_start: 0 })
    }

    /// Calls `visit` with each record from `offset` on and its offset, passing over bytes that start none.
    pub fn scan(mut self, mut offset: u64, mut visit: impl FnMut(u64, Record<'_>)) -> Result<()> {
        // Flume's offsets have 31 bits, so nothing beyond them can be a record.
        while offset < self.length.min(1 << 31) {
            match self.record(offset)? {
                Some(record) => visit(std::mem::replace(&mut offset, record.end), record),
                None => offset += 1,
            }
        }
        Ok(())
    }

    /// The record at `offset`, if a whole one starts there.
    pub fn record(&mut self, offset: u64) -> Result<Option<Record<'_>>> {
        let Some(&[op @ (OP_RECORD | OP_SKIP), a, b, c, d, header_length]) =
            self.bytes(offset, PREFIX_BYTES + 1)?
        else {
            return Ok(None);
        };
        let (start, length) = (offset + PREFIX_BYTES as u64, u32::from_be_bytes([a, b, c, d]));
        if usize::from(header_length) != HEADER_BYTES - 1 || length as usize > Batch::MAX_BYTES / 2 {
            return Ok(None);
        }
        let payload = self.bytes(start, length as usize)?;
        Ok(payload.and_then(|payload| parse(op, payload, start + u64::from(length))))
    }

    fn bytes(&mut self, offset: u64, count: usize) -> Result<Option<&[u8]>> {
        let end = offset.saturating_add(count as u64);
        if end > self.length {
            return Ok(None);
        }
        if offset < self.window_start || end > self.window_start + self.window.len() as u64 {
            self.window.resize((self.length - offset).min(count.max(WINDOW_BYTES) as u64) as usize, 0);
            self.window_start = offset;
            let read = self.file.read_exact_at(&mut self.window, offset);
            read.context(|| format!("cannot read {} at byte {offset}", self.path.display()))?;
        }
        let start = (offset - self.window_start) as usize;
        Ok(self.window.get(start..start + count))
    }
}

fn parse(op: u8, mut payload: &[u8], end: u64) -> Option<Record<'_>> {
    let (header, body) = (Message::delimited(&mut payload)?, Message::delimited(&mut payload)?);
    let action = match (header.fixed32(1)?, payload) {
        _ if op == OP_SKIP => Action::Skip,
        (1, [0]) => Action::Put { event: Message(body.bytes(1)?), checksum: body.fixed64(2) },
        (2, [0]) => Action::Take(Pointer { log: body.fixed32(1)?, offset: body.fixed32(2)? }),
        (3, [0]) => Action::Rollback,
        (4, [0]) if body.fixed32(1)? == 1 => Action::CommitPuts,
        (4, [0]) if body.fixed32(1)? == 2 => Action::CommitTakes,
        _ => return None,
    };
    Some(Record { transaction: header.fixed64(2)?, write_order: header.fixed64(3)?, action, end })
}
