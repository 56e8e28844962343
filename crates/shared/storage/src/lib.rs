//! Folders of files on local disk, HDFS and S3.
//!
//! [`Storage`] is what an exactly-once writer needs from a file system: make a file, make it durable,
//! cut it back after a crash, and rename it without ever overwriting. [`Objects`] is the smaller
//! contract that S3 can keep too: files that are written once and never renamed. Every call blocks,
//! within a deadline where a network is involved. Callers get their speed from [`concurrently`].

mod access;
mod append;
mod folder;
mod hadoop;
mod hdfs;
mod local;
mod location;
mod objects;
mod parallel;
mod s3;

pub use access::Access;
pub use append::Appended;
pub use hadoop::HadoopConfig;
pub use hdfs::{Hdfs, HdfsOptions, Keytab};
pub use local::Local;
pub use location::Location;
pub use objects::{Entry, Objects, Upload};
pub use parallel::{concurrently, on_threads};
pub use s3::{S3Hints, S3Options};
use tailrace_core::Result;

/// One file system. Paths have no scheme or host, and `/` between their parts.
pub trait Storage: Send + Sync {
    /// Makes a folder and its missing parents, durably.
    fn create_dir(&self, dir: &str) -> Result<()>;

    /// Makes a file, and fails if the name exists.
    fn create(&self, path: &str) -> Result<Box<dyn Output>>;

    /// The same for a file that must be [synced](Output::sync) while it is open, whatever its folder's policy.
    fn create_syncable(&self, path: &str) -> Result<Box<dyn Output>> {
        self.create(path)
    }

    /// The names in a folder. One that does not exist has none.
    fn list(&self, dir: &str) -> Result<Vec<String>>;

    /// Whether there is such a name.
    fn exists(&self, path: &str) -> Result<bool>;

    /// Whether a name is a folder's, or `None` if there is no such name. No part above it may be a file.
    fn is_dir(&self, _path: &str) -> Result<Option<bool>> {
        Ok(None)
    }

    /// The `len` bytes from `offset` on, which a closed file must have.
    fn read_at(&self, path: &str, offset: u64, len: usize) -> Result<Vec<u8>>;

    /// The last `len` bytes of a file, or all of a shorter one.
    fn read_end(&self, path: &str, len: usize) -> Result<Vec<u8>>;

    /// Takes a file from a writer that may have died, and durably leaves its first `len` bytes followed
    /// by `trailer`. Returns the length that it found, or `None` if there is no such file. A file shorter
    /// than `len` stays as it is. Safe to repeat.
    fn cut(&self, path: &str, len: u64, trailer: &[u8]) -> Result<Option<u64>>;

    /// Renames a file, wholly or not at all, unless the new name is taken.
    fn rename(&self, from: &str, to: &str) -> Result<Renamed>;

    /// Removes a file, if it exists.
    fn remove(&self, path: &str) -> Result<()>;

    /// Makes the new, renamed and removed names in a folder durable, if the folder still exists.
    #[track_caller]
    fn sync_dir(&self, dir: &str) -> Result<()>;

    /// How many calls are worth having under way at once.
    fn concurrency(&self) -> usize;

    /// The local disk, if this is it. Only there can a closed file be [extended](Local::append).
    fn as_local(&self) -> Option<&Local> {
        None
    }
}

/// A file being written at its end. After any error it must be dropped.
pub trait Output: Send {
    /// Adds bytes, which may stay in a buffer.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Lets readers see what was written, as far as the file system can.
    fn flush(&mut self) -> Result<()>;

    /// Makes what was written durable.
    #[track_caller]
    fn sync(&mut self) -> Result<Synced>;

    /// Tells the writer that its file has been renamed.
    fn moved(&mut self, path: &str);

    /// Makes what was written durable, and ends the file.
    #[track_caller]
    fn close(self: Box<Self>) -> Result<()>;
}

/// How a [`Storage::rename`] ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Renamed {
    /// The file has its new name.
    Done,
    /// Another file has the new name, and nothing changed.
    TargetExists,
    /// No file has the old name, perhaps because an earlier attempt succeeded.
    SourceMissing,
}

/// How an [`Output::sync`] ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Synced {
    /// The bytes are durable.
    Done,
    /// This file becomes durable only by being closed, as an erasure-coded one does.
    OnlyByClosing,
}

/// Splits a path into its folder and its name.
pub fn split(path: &str) -> (&str, &str) {
    match path.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        Some(parts) => parts,
        None => ("", path),
    }
}

/// The path of `name` in `dir`.
pub fn join(dir: &str, name: &str) -> String {
    let separator = if dir.is_empty() || dir.ends_with('/') { "" } else { "/" };
    format!("{dir}{separator}{name}")
}
