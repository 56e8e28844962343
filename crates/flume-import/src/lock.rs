//! Finds out whether Flume is using a folder.
//!
//! Flume takes a POSIX lock on `in_use.lock`, then tests it by opening and closing the file again, and
//! that close releases the lock. So a running Flume usually holds none, but it does keep the file open
//! for writing, and the kernel grants a read lease only on a file that nobody has open for writing. This
//! works across containers too. The file's existence proves nothing, since a kill leaves it behind.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::process::{Flock, FlockType, fcntl_getlk};
use tailrace_core::{Error, Result};

/// From Linux's `fcntl.h`; the `libc` crate lacks it.
const F_SETSIG: libc::c_int = 10;

pub(crate) fn ensure_unused(dir: &Path) -> Result<()> {
    let path = dir.join("in_use.lock");
    let is_used = File::open(&path).and_then(|file| {
        Ok(fcntl_getlk(&file, &Flock::from(FlockType::ReadLock))?.is_some() || has_writer(file)?)
    });
    let path = path.display();
    match is_used {
        Ok(false) => Ok(()),
        Ok(true) => {
            Err(Error::fatal(format!("Flume is still running and holds the lock {path}; stop it first")))
        }
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(cause) => Err(Error::fatal(format!(
            "cannot tell whether Flume holds the lock {path} ({cause}); make sure that Flume has stopped, \
             then delete that file"
        ))),
    }
}

/// The lease ends when `file` is closed on return.
#[allow(unsafe_code, reason = "no safe wrapper offers leases")]
fn has_writer(file: File) -> io::Result<bool> {
    // A writer that arrives during the lease makes the kernel signal us, by default with a fatal SIGIO.
    for (command, argument) in [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_RDLCK)] {
        // SAFETY: the descriptor is open, and both commands take an integer and touch no memory.
        if unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } != 0 {
            let cause = io::Error::last_os_error();
            return if cause.kind() == io::ErrorKind::WouldBlock { Ok(true) } else { Err(cause) };
        }
    }
    Ok(false)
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
