//! What is stored about a spooled file.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tailrace_core::Result;
use tailrace_core::source::Cursor;
use tailrace_core::stored::{Encoded, Stored};
use tailrace_records::Progress;

use crate::{born_nanos, nanos};

/// How many of a file's first bytes [`Place::head_checksum`] covers.
const HEAD_BYTES: u64 = 4096;

/// How far a file has been read. It is a cursor's state, and the text of a tracker file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    /// Orders the streams of one path: a retired one may come back after a crash, beside its successor.
    pub serial: u64,
    /// Relative to the spool folder.
    pub path: Vec<u8>,
    /// The file as it was when it was last read.
    pub stamp: Stamp,
    /// Bytes of content sent.
    pub position: u64,
    /// Their CRC-32.
    pub checksum: u32,
    /// Whether they were all of it.
    pub is_complete: bool,
    /// The CRC-32 of the file's first bytes. A channel may store a part of the first put, and no other
    /// checksum then vouches for those events.
    pub head_checksum: Option<u32>,
    /// Once the file has been finished and `path` is its new name, the name that it had.
    pub spooled_as: Option<Vec<u8>>,
    pub bom: Bom,
    /// What the content before the position says about the rest of a CSV or JSON file.
    pub progress: Option<Progress>,
}

/// How the content that a position counts was decoded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Bom {
    /// A byte order mark at the start names the charset, and is no part of the content.
    #[default]
    Honoured,
    /// `inputCharset` alone counts. A file that was begun under version 1 of the cursor is read so to its end.
    Ignored,
}

impl Stored for Place {
    const NAME: &'static str = "spooldir cursor";
    const VERSION: u8 = 3;

    fn migrate(older: Encoded<'_>) -> Result<Self> {
        if older.version == 2 {
            return older.read_followed_by(&None::<Progress>);
        }
        if older.version != 1 {
            return Err(older.unknown());
        }
        let (serial, path, stamp, position, checksum, is_complete) = older.read()?;
        let bom = Bom::Ignored;
        Ok(Self { serial, path, stamp, position, checksum, is_complete, bom, ..Self::default() })
    }
}

impl Place {
    pub fn start_of(path: &Path, stamp: Stamp) -> Self {
        Self { path: path.as_os_str().as_bytes().to_vec(), stamp, ..Self::default() }
    }

    /// The start of other content under the same path.
    pub fn start_over(&self, file: &File, stamp: Stamp) -> io::Result<Self> {
        Ok(Self {
            head_checksum: Some(head_checksum(file, stamp)?),
            spooled_as: self.spooled_as.clone(),
            ..Self::start_of(self.path(), stamp)
        })
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    /// The path that the producer gave the file.
    pub fn spooled_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.spooled_as.as_ref().unwrap_or(&self.path)))
    }

    /// Notes the name that finishing has given the file.
    pub fn finish_as(&mut self, path: &Path) {
        self.spooled_as = Some(std::mem::replace(&mut self.path, path.as_os_str().as_bytes().to_vec()));
    }

    /// Whether the file that now has this path continues from here, provided that the checksum agrees.
    pub fn may_continue_in(&self, file: &File, stamp: Stamp) -> io::Result<bool> {
        if self.position > 0 {
            // A file that was read in part is known by its content, so that an editor may replace it. But
            // one that was read whole may have made way for another, even with the same content.
            return Ok(!self.is_complete || self.spooled_as.is_some() || stamp.is_same_file(self.stamp));
        }
        // A channel may hold the first events although the position is still zero.
        let has_only_grown = stamp.is_same_file(self.stamp) && stamp.size >= self.stamp.size;
        let is_intact = stamp.looks_like(self.stamp) || has_only_grown;
        match self.head_checksum {
            Some(checksum) => Ok(is_intact && head_checksum(file, self.stamp)? == checksum),
            // Under version 1, an empty file has used up position 0 for an empty event.
            None => Ok(is_intact && !self.is_complete),
        }
    }

    pub fn cursor(&self) -> Result<Cursor> {
        Ok(Cursor { position: self.position, state: self.to_bytes()? })
    }
}

/// Covers only bytes that the file had at `stamp`, so appending does not change it.
fn head_checksum(file: &File, stamp: Stamp) -> io::Result<u32> {
    let mut head = vec![0; stamp.size.min(HEAD_BYTES) as usize];
    file.read_exact_at(&mut head, 0)?;
    Ok(crc32fast::hash(&head))
}

/// Tells files apart, and shows that one has changed. The device is left out, since a reboot may
/// renumber it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub modified_nanos: i64,
    pub size: u64,
    pub inode: u64,
    /// Tells a reused inode from its last holder, on file systems that record it.
    pub born_nanos: Option<i64>,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let modified_nanos = nanos(metadata.mtime(), metadata.mtime_nsec());
        Self { modified_nanos, size: metadata.len(), inode: metadata.ino(), born_nanos: born_nanos(metadata) }
    }

    /// `None` if nothing is there.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        match path.metadata() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(|metadata| Some(Self::of(&metadata))),
        }
    }

    /// Whether size and time agree, as they do for a faithful copy.
    pub fn looks_like(self, other: Self) -> bool {
        (self.size, self.modified_nanos) == (other.size, other.modified_nanos)
    }

    /// Whether this is the file that `earlier` described, changed or not.
    pub fn is_same_file(self, earlier: Self) -> bool {
        // Without a time of creation, a file that has changed and not grown may be a new one with the old inode.
        (self.inode, self.born_nanos) == (earlier.inode, earlier.born_nanos)
            && (self.born_nanos.is_some() || self == earlier || self.size > earlier.size)
    }
}
