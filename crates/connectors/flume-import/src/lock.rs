//! Finds out whether Flume is using a folder.
//!
//! Flume takes a POSIX lock on `in_use.lock`, then tests it by opening and closing the file again, and
//! that close releases the lock. So a running Flume usually holds none, but it does keep the file open
//! for writing, which the kernel can tell. The file's existence proves nothing, since a kill leaves it behind.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::process::{Flock, FlockType, fcntl_getlk};
use tailrace_core::{ErrorKind, Result};
use tailrace_disk::has_writer;

pub(crate) fn ensure_unused(dir: &Path) -> Result<()> {
    let path = dir.join("in_use.lock");
    let is_used = File::open(&path).and_then(|file| {
        Ok(fcntl_getlk(&file, &Flock::from(FlockType::ReadLock))?.is_some() || has_writer(&file)?)
    });
    let path = path.display();
    match is_used {
        Ok(false) => Ok(()),
        Ok(true) => Err(ErrorKind::FolderInUse
            .fatal(format!("Flume is still running and holds the lock {path}; stop it first"))),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(cause) => Err(ErrorKind::FolderInUse.fatal(format!(
            "cannot tell whether Flume holds the lock {path} ({cause}); make sure that Flume has stopped, \
             then delete that file"
        ))),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_open_lock_file_means_flume_and_a_stale_one_does_not() {
        let dir = tempfile::tempdir().unwrap();
        let flume = std::fs::File::create(dir.path().join("in_use.lock")).unwrap();
        assert!(super::ensure_unused(dir.path()).unwrap_err().to_string().contains("still running"));
        drop(flume);
        super::ensure_unused(dir.path()).unwrap();
    }
}
