//! What is stored about a spooled file.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tailrace_core::Result;
use tailrace_core::source::Cursor;
use tailrace_core::stored::Stored;

/// How far a file has been read. It is a cursor's state, and the text of a marker.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    /// Orders the streams of one path: a retired one may come back after a crash, beside its successor.
    pub serial: u64,
    /// Relative to the spool folder.
    pub path: Vec<u8>,
    /// The file as it was when it was last read.
    pub stamp: Stamp,
    /// Bytes of content handed over.
    pub position: u64,
    /// Their CRC-32.
    pub checksum: u32,
    /// Whether they were all of it.
    pub is_complete: bool,
}

impl Stored for Place {
    const NAME: &'static str = "spooldir cursor";
    const VERSION: u8 = 1;
}

impl Place {
    pub fn start_of(path: &Path, stamp: Stamp) -> Self {
        Self { path: path.as_os_str().as_bytes().to_vec(), stamp, ..Self::default() }
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    /// Whether the file that now has this path continues from here, provided that the checksum agrees.
    pub fn may_continue_in(&self, file: Stamp) -> bool {
        match self {
            // No checksum vouches for the events of a first put that a channel stored only in part.
            Self { position: 0, .. } => !self.is_complete && file.looks_like(self.stamp),
            // Another file may have come after this one was finished, with the same content even.
            Self { is_complete: true, .. } => file.is_same_file(self.stamp),
            // A file that was read in part is known by its content, so that an editor may replace it.
            _ => true,
        }
    }

    pub fn cursor(&self) -> Result<Cursor> {
        // An empty file still makes an event, at position 0, and a cursor must lie beyond that.
        Ok(Cursor { position: self.position.max(self.is_complete.into()), state: self.to_bytes()? })
    }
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
        let nanos =
            |time: SystemTime| Some(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos() as i64);
        Self {
            modified_nanos: metadata
                .mtime()
                .saturating_mul(1_000_000_000)
                .saturating_add(metadata.mtime_nsec()),
            size: metadata.len(),
            inode: metadata.ino(),
            born_nanos: metadata.created().ok().and_then(nanos),
        }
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
        (self.inode, self.born_nanos) == (earlier.inode, earlier.born_nanos)
            && (self.born_nanos.is_some() || self == earlier || self.size > earlier.size)
    }
}
