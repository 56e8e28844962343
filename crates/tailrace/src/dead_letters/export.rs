//! Moving dead letters to a file, so that a crash leaves each either there or in its store.
//!
//! 1. The letters are written under a temporary name, and each channel gets a draft of the request to remove them.
//! 2. A note beside each draft says which file it waits for.
//! 3. The file gets its name. This is the commit.
//! 4. The drafts become requests.
//!
//! After a crash, the next command finds the note, and goes on with step 4 if the file has its name.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tailrace_runtime::dead_letters::{DeadLetters, Draft, Purpose};

use super::store::{Store, letter_object};

/// Holds the file's inode and length on its first line, and then its path.
const NOTE: &str = "export";

/// A file of dead letters that does not have its name yet. Dropping it deletes it.
pub struct Export {
    path: PathBuf,
    partial: PathBuf,
    file: BufWriter<File>,
}

impl Export {
    pub fn create(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        refuse_to_replace(&path)?;
        let partial = PathBuf::from(OsString::from_iter([path.as_os_str(), OsStr::new(".partial")]));
        // One that a crash has left could have other permissions by now.
        _ = fs::remove_file(&partial);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&partial);
        let file = file.with_context(|| format!("cannot write {}", partial.display()))?;
        Ok(Self { path, partial, file: BufWriter::new(file) })
    }

    pub fn write(&mut self, channel: &str, letters: &DeadLetters) -> Result<()> {
        for (event, number) in letters.batch.iter().zip(letters.first..) {
            let mut object = letter_object(letters, number, event);
            object["channel"] = channel.into();
            writeln!(self.file, "{object}").with_context(|| self.unwritable())?;
        }
        Ok(())
    }

    /// Gives the file its name, and makes the drafts requests.
    pub fn commit(mut self, mut drafts: Vec<(&Store<'_>, Draft)>) -> Result<()> {
        self.file.flush().and_then(|()| self.file.get_ref().sync_all()).with_context(|| self.unwritable())?;
        let note = [identity(&self.partial)?.as_bytes(), b"\n", self.path.as_os_str().as_bytes()].concat();
        for (store, draft) in &mut drafts {
            draft.sync()?;
            let (mut file, folder) = (store.requests.create(NOTE)?, store.requests.folder());
            let written = file.write_all(&note).and_then(|()| file.sync_all()).and_then(|()| sync(folder));
            written.with_context(|| format!("cannot write in {}", folder.display()))?;
        }
        refuse_to_replace(&self.path)?;
        fs::rename(&self.partial, &self.path).with_context(|| self.unwritable())?;
        sync_parent(&self.path)?;
        for (store, draft) in drafts {
            draft.submit(&*store.host)?;
            remove_note(store)?;
        }
        Ok(())
    }

    fn unwritable(&self) -> String {
        format!("cannot write {}", self.partial.display())
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.partial);
    }
}

/// Keeps other commands away for as long as the file is open, and settles an export that a crash has left.
pub fn lock(store: &Store<'_>) -> Result<File> {
    let lock = store.requests.lock()?;
    let folder = store.requests.folder();
    let note = match fs::read(folder.join(NOTE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(lock),
        note => note.with_context(|| format!("cannot read in {}", folder.display()))?,
    };
    let mut lines = note.splitn(2, |byte| *byte == b'\n');
    let (expected, path) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
    let (path, draft) = (Path::new(OsStr::from_bytes(path)), folder.join(Draft::NAME));
    if draft.exists() && identity(path).is_ok_and(|found| found.as_bytes() == expected) {
        sync_parent(path)?;
        store.requests.submit(&draft, Purpose::Remove, store.host.random().max(1))?;
        tracing::info!(
            "an interrupted command had finished {}, so its dead letters leave the store",
            path.display()
        );
    }
    remove_note(store)?;
    Ok(lock)
}

/// It must be gone for good before the next draft is written.
fn remove_note(store: &Store<'_>) -> Result<()> {
    let note = store.requests.folder().join(NOTE);
    fs::remove_file(&note).with_context(|| format!("cannot remove {}", note.display()))?;
    sync_parent(&note)
}

/// What tells a file from another of the same name, and survives a rename.
fn identity(path: &Path) -> Result<String> {
    let found = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    Ok(format!("{} {}", found.ino(), found.len()))
}

fn refuse_to_replace(path: &Path) -> Result<()> {
    let shown = path.display();
    ensure!(
        path.symlink_metadata().is_err(),
        "{shown} exists, and may be the only copy of other events; name a new file"
    );
    Ok(())
}

fn sync_parent(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    sync(folder).with_context(|| format!("cannot sync {}", folder.display()))
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
