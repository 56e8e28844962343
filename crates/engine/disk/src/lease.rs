//! Asks the kernel whether a file is open for writing.
//!
//! Linux grants a read lease only on a file that nobody has open for writing, in any container of this
//! host. The lease is given back at once, since whoever opens the file for writing waits until then.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// From Linux's `fcntl.h`; the `libc` crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// Whether any process on this host has the file open for writing, or mapped so that it can write.
///
/// `file` must be open for reading only, and no other thread may ask about it or a clone of it at the same
/// time. It is an error to ask about another user's file without `CAP_LEASE`. On a network file system
/// neither answer is reliable.
pub fn has_writer(file: &File) -> io::Result<bool> {
    // A writer that arrives during the lease makes the kernel signal us, by default with a fatal SIGIO.
    // SIGURG is ignored. The choice ends with the lease, so it is made each time.
    control(file, F_SETSIG, libc::SIGURG)?;
    match control(file, libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => control(file, libc::F_SETLEASE, libc::F_UNLCK).map(|()| false),
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(true),
        Err(cause) => Err(cause),
    }
}

#[allow(unsafe_code, reason = "no safe wrapper offers leases")]
fn control(file: &File, command: libc::c_int, argument: libc::c_int) -> io::Result<()> {
    // SAFETY: the descriptor is open, and this module's commands take an integer and touch no memory.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_that_come_and_go_are_seen_and_their_signals_do_no_harm() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a");
        let writer = File::create(&path).unwrap();
        let reader = File::open(&path).unwrap();
        assert!(has_writer(&reader).unwrap());
        drop(writer);
        std::thread::scope(|scope| {
            let reopening = scope.spawn(|| {
                for _ in 0..5000 {
                    File::options().append(true).open(&path).unwrap();
                }
            });
            while !reopening.is_finished() {
                has_writer(&reader).unwrap();
            }
        });
        assert!(!has_writer(&reader).unwrap());
    }
}
