//! File operations that outlast a power cut.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use tailrace_disk::{Disk, OsDisk};

/// Writes and syncs a file, but not its folder.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// Syncs every folder from those of `files` up to `root`.
pub fn sync_folders(root: &Path, files: &[PathBuf]) -> io::Result<()> {
    let above =
        files.iter().flat_map(|file| file.ancestors().skip(1).take_while(|dir| dir.starts_with(root)));
    let folders: BTreeSet<_> = above.chain(files.iter().filter_map(|file| file.parent())).collect();
    folders.into_iter().try_for_each(|folder| OsDisk.sync_dir(folder))
}

/// Renames unless `to` exists, and decides that atomically on every file system.
pub fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS lacks the flag.
        Err(Errno::INVAL | Errno::NOSYS) => fs::hard_link(from, to).and_then(|()| fs::remove_file(from)),
        outcome => Ok(outcome?),
    }
}

/// The file's bytes, or `None` if it does not exist.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The names in a folder, of which a missing one has none.
pub fn list(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect(),
    }
}
