//! The real disk.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::num::NonZeroU64;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{CWD, FallocateFlags, RenameFlags};
use rustix::io::Errno;

use crate::os_appender::{OsAppender, forget_pages};
use crate::{Appender, Disk, Existing, Reader, privacy};

/// The file systems of this machine.
#[derive(Debug, Clone, Copy, Default)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<bool> {
        match fs::create_dir(dir) {
            Ok(()) => Ok(true),
            Err(_) if dir.is_dir() => Ok(false),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(Errno::NOTDIR.into()),
            Err(error) => Err(error),
        }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let mut names = fs::read_dir(dir)?.map(name).collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    fn size(&self, path: &Path) -> io::Result<Option<u64>> {
        match fs::metadata(path) {
            Ok(metadata) => Ok(Some(metadata.len())),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn Appender>> {
        let file = File::options().write(true).create_new(true).mode(privacy::FILE_MODE).open(path)?;
        Ok(Box::new(OsAppender::new(file, 0)))
    }

    fn create_shared(&self, path: &Path) -> io::Result<Box<dyn Appender>> {
        Ok(Box::new(OsAppender::new(File::create_new(path)?, 0)))
    }

    fn make_private(&self, dir: &Path, is_ours: &dyn Fn(&str) -> bool) -> io::Result<()> {
        privacy::make_private(dir, is_ours)
    }

    fn reopen(&self, path: &Path, len: u64) -> io::Result<Box<dyn Appender>> {
        let file = File::options().write(true).open(path)?;
        file.set_len(len)?;
        Ok(Box::new(OsAppender::new(file, len)))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Reader>> {
        let file = File::open(path)?;
        forget_pages(&file, 0, None);
        Ok(Box::new(OsReader { file, cached_from: 0 }))
    }

    fn rename(&self, from: &Path, to: &Path, existing: Existing) -> io::Result<()> {
        if existing == Existing::Keep {
            match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
                // NFS and some FUSE file systems lack the flag.
                Err(Errno::INVAL | Errno::NOSYS) if fs::exists(to)? => return Err(Errno::EXIST.into()),
                Err(Errno::INVAL | Errno::NOSYS) => {}
                outcome => return Ok(outcome?),
            }
        }
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn is_same(&self, one: &Path, other: &Path) -> bool {
        let identity = |path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
        one == other || identity(one).is_some_and(|found| identity(other) == Some(found))
    }

    fn tidy_dir(&self, dir: &Path) {
        _ = fs::remove_dir(dir);
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        /// Freeing the blocks of a larger file takes tens of milliseconds.
        const SLOW_BYTES: u64 = 16 << 20;
        let is_large = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.len() >= SLOW_BYTES);
        let handle = if is_large { File::open(path).ok() } else { None };
        let outcome = fs::remove_file(path);
        if let Some(handle) = handle {
            crate::reaper::close_later(handle);
        }
        match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
            outcome => outcome,
        }
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    fn free_bytes(&self, dir: &Path) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(dir)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    fn reserve(&self, path: &Path, bytes: u64) -> io::Result<()> {
        let file = open_or_create(path)?;
        Ok(rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, bytes)?)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let file = open_or_create(path)?;
        // `is_locked` in another process holds a shared lock for a moment, which must not fail a start.
        for _ in 0..100 {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) if !is_locked(path)? => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                outcome => return Ok(outcome.map(|()| Box::new(Lock(file)) as _)?),
            }
        }
        Err(ErrorKind::WouldBlock.into())
    }
}

/// Whether a process holds the [`lock`](Disk::lock) of this file. It makes no file, and keeps nobody from locking it.
pub fn is_locked(path: &Path) -> io::Result<bool> {
    match File::open(path)?.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

struct Lock(File);

impl Drop for Lock {
    /// Closing would not do while a child that is being started shares the descriptor.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

fn open_or_create(path: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).write(true).mode(privacy::FILE_MODE).open(path)
}

struct OsReader {
    file: File,
    cached_from: u64,
}

impl Reader for OsReader {
    fn read_at(&mut self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        const FORGET_STEP: u64 = 4 << 20;
        if offset >= self.cached_from + FORGET_STEP {
            forget_pages(&self.file, self.cached_from, NonZeroU64::new(offset - self.cached_from));
            self.cached_from = offset - offset % FORGET_STEP;
        }
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let at = offset + bytes.len() as u64;
            match rustix::io::pread(&self.file, rustix::buffer::spare_capacity(&mut bytes), at) {
                Ok(0) => break,
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        bytes.truncate(len);
        Ok(bytes)
    }
}
