//! Keeping the files that hold event text from other users.
//!
//! The process's umask cannot do this, because the same process publishes output for others to read.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub(crate) const FILE_MODE: u32 = 0o600;
/// The permissions of the group and of everyone else.
const OTHERS: u32 = 0o077;

/// See [`Disk::make_private`](crate::Disk::make_private). One entry's failure does not keep the rest open.
pub(crate) fn make_private(dir: &Path, is_ours: &dyn Fn(&str) -> bool) -> io::Result<()> {
    let mut outcome = Ok(());
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(is_ours) {
            match close(&entry.path()) {
                // A compaction may remove files meanwhile.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                closed => outcome = outcome.and(closed),
            }
        }
    }
    outcome
}

fn close(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    let mode = metadata.permissions().mode();
    let mut outcome = Ok(());
    // A link is left alone, since it leads to something that the user has put in place.
    if (metadata.is_dir() || metadata.is_file()) && mode & OTHERS != 0 {
        outcome = fs::set_permissions(path, Permissions::from_mode(mode & !OTHERS));
    }
    if metadata.is_dir() { outcome.and(make_private(path, &|_| true)) } else { outcome }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closes_what_is_ours_and_never_the_folder() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        fs::create_dir(path("our-folder")).unwrap();
        for name in ["our-file", "our-folder/file", "theirs"] {
            fs::write(path(name), "x").unwrap();
        }
        std::os::unix::fs::symlink("theirs", path("our-link")).unwrap();
        let names = ["", "our-file", "our-folder", "our-folder/file", "theirs"];
        for name in names {
            fs::set_permissions(path(name), Permissions::from_mode(0o755)).unwrap();
        }
        let mode = |name| fs::metadata(path(name)).unwrap().permissions().mode() & 0o777;

        make_private(dir.path(), &|name| name.starts_with("our-")).unwrap();
        assert_eq!(names.map(mode), [0o755, 0o700, 0o700, 0o700, 0o755]);
        fs::remove_file(path("theirs")).unwrap();
        make_private(dir.path(), &|name| name.starts_with("our-")).unwrap();
        assert_eq!(mode(""), 0o755);
    }
}
