//! A narrow file system interface, with a real and a simulated disk.
//!
//! Code that must survive a power cut does its I/O through [`Disk`], so that [`SimDisk`] can cut the
//! power in an ordinary test. It may assume three things and no more:
//!
//! 1. What [`Appender::sync`] covered stays as it is, even if a later write to the same sector tears.
//! 2. A new, renamed or removed name is certain only after [`Disk::sync_dir`] on its folder.
//! 3. A rename happens wholly or not at all.

mod lease;
mod os;
mod os_appender;
mod privacy;
mod reaper;
mod sim;

use std::io;
use std::path::Path;

pub use lease::has_writer;
pub use os::{OsDisk, is_locked};
pub use sim::{Fault, SimDisk};

/// A file system.
pub trait Disk: Send + Sync {
    /// Makes one folder with the usual permissions, and returns whether it is new.
    fn create_dir(&self, dir: &Path) -> io::Result<bool>;

    /// The names in a folder, sorted.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// A file's length, or `None` if there is no such name.
    fn size(&self, path: &Path) -> io::Result<Option<u64>>;

    /// Makes a file that only this user may read, and fails if the name exists.
    fn create(&self, path: &Path) -> io::Result<Box<dyn Appender>>;

    /// Like [`create`](Self::create), with the usual permissions. It is for output that others read.
    fn create_shared(&self, path: &Path) -> io::Result<Box<dyn Appender>> {
        self.create(path)
    }

    /// Closes to other users the entries of a folder whose names `is_ours` accepts, with all that lies under
    /// them. The folder itself is left as it is: the user chose it, and may share it or put output in it.
    fn make_private(&self, _dir: &Path, _is_ours: &dyn Fn(&str) -> bool) -> io::Result<()> {
        Ok(())
    }

    /// Cuts a file to `len` bytes and opens it to go on from there.
    fn reopen(&self, path: &Path, len: u64) -> io::Result<Box<dyn Appender>>;

    /// Opens a file to read what the disk holds, which after a failed sync is not what was cached.
    fn open(&self, path: &Path) -> io::Result<Box<dyn Reader>>;

    /// Renames a file within its folder.
    fn rename(&self, from: &Path, to: &Path, existing: Existing) -> io::Result<()>;

    /// Gives a file a second name, which works only within one file system.
    fn link(&self, _from: &Path, _to: &Path) -> io::Result<()> {
        Err(io::ErrorKind::CrossesDevices.into())
    }

    /// Whether two paths lead to the same place, also by way of symbolic links.
    fn is_same(&self, one: &Path, other: &Path) -> bool {
        one == other
    }

    /// Removes a folder if it is empty. One that stays does no harm.
    fn tidy_dir(&self, _dir: &Path) {}

    /// Removes a file, if it exists.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes the names in a folder durable.
    #[track_caller]
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// The bytes that can still be written under a folder.
    fn free_bytes(&self, dir: &Path) -> io::Result<u64>;

    /// Makes a file that holds `bytes` of space for later.
    fn reserve(&self, path: &Path, bytes: u64) -> io::Result<()>;

    /// Locks a file against other users of this method until the result is dropped or the process
    /// ends. If another holds it, the error is [`io::ErrorKind::WouldBlock`].
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>>;
}

/// What a rename does when its target exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    /// It fails with [`io::ErrorKind::AlreadyExists`].
    Keep,
    /// It replaces the target.
    Replace,
}

/// A file being written at its end. After any error it must be dropped, which discards its buffer.
pub trait Appender: Send {
    /// Adds bytes, which may stay in a buffer.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// Hands the buffer to the system, so that readers see it and it outlives the process.
    fn flush(&mut self) -> io::Result<()>;

    /// Flushes, and returns the slow part of a sync. The file may be appended to while that runs.
    #[track_caller]
    fn begin_sync(&mut self) -> io::Result<PendingSync>;

    /// Flushes, and makes the contents and length durable.
    #[track_caller]
    fn sync(&mut self) -> io::Result<()> {
        self.begin_sync()?()
    }
}

/// Makes durable what a file held at [`Appender::begin_sync`]. After an error the file must be dropped.
pub type PendingSync = Box<dyn FnOnce() -> io::Result<()> + Send>;

/// A file being read.
pub trait Reader: Send {
    /// Up to `len` bytes from `offset`; fewer only at the end of the file.
    fn read_at(&mut self, offset: u64, len: usize) -> io::Result<Vec<u8>>;
}

/// Makes a folder and its missing parents, durably.
///
/// Every level is synced even if it exists, since an earlier process may have made it and been
/// killed before its sync. Callers remember the folders that they have seen to.
pub fn create_dir_all(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|parent| !parent.as_os_str().is_empty()) else {
        return Ok(());
    };
    create_dir_all(disk, parent)?;
    let is_new = disk.create_dir(dir)?;
    // A parent that we may not read, or on a read-only mount, is not one that we changed.
    disk.sync_dir(parent).or_else(|error| if is_new || is_io_failure(&error) { Err(error) } else { Ok(()) })
}

/// Writes a private file as `draft`, in the same folder, and then gives it its name. After a power cut the name
/// therefore leads to all of the new contents, or to what it did before.
pub fn replace_file(
    disk: &dyn Disk,
    path: &Path,
    draft: &str,
    fill: impl FnOnce(&mut dyn Appender) -> io::Result<()>,
) -> io::Result<()> {
    let draft = path.with_file_name(draft);
    disk.remove(&draft)?;
    let mut file = disk.create(&draft)?;
    fill(&mut *file)?;
    file.sync()?;
    disk.rename(&draft, path, Existing::Replace)
}

fn is_io_failure(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    !matches!(error.kind(), InvalidInput | PermissionDenied | ReadOnlyFilesystem | Unsupported)
}
