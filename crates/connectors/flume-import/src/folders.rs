//! The folders of a channel that was Flume's.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::process::{Flock, FlockType, fcntl_getlk};
use tailrace_core::{Context, ErrorKind, Result};
use tailrace_disk::has_writer;

use crate::log::Log;

/// Holds the name of the importing source. The channel files the import's progress under that name,
/// so it must survive renaming the channel, moving its folders and Flume deleting old logs.
const NAME_FILE: &str = "tailrace-import";
const NAME_FILE_VERSION: &str = "1";

#[derive(Hash)]
pub(crate) struct Folders {
    pub data: Vec<PathBuf>,
    pub checkpoint: Option<PathBuf>,
}

impl Folders {
    /// The logs of a Flume that is not running.
    pub fn logs(&self) -> Result<Vec<Log>> {
        self.ensure_flume_is_stopped()?;
        Log::list(&self.data)
    }

    pub fn ensure_flume_is_stopped(&self) -> Result<()> {
        self.data.iter().filter(|dir| dir.is_dir()).try_for_each(|dir| ensure_unused(dir))
    }

    /// The name under which an import began here.
    pub fn source_name(&self) -> Result<Option<String>> {
        let Some(path) = self.data.iter().map(|dir| dir.join(NAME_FILE)).find(|path| path.exists()) else {
            return Ok(None);
        };
        let text = std::fs::read_to_string(&path).context(|| format!("cannot read {}", path.display()))?;
        match text.trim_end().split_once(' ') {
            Some((NAME_FILE_VERSION, name)) => Ok(Some(name.to_owned())),
            _ => Err(ErrorKind::LaterRelease.fatal(format!(
                "{} is not in format version {NAME_FILE_VERSION}; run the Tailrace release that wrote it",
                path.display()
            ))),
        }
    }

    /// Stores the name durably, unless one is there.
    pub fn remember_source_name(&self, name: &str) -> Result<()> {
        let (None, Some(dir)) = (self.source_name()?, self.data.first()) else { return Ok(()) };
        let path = dir.join(NAME_FILE);
        let write = || {
            let draft = path.with_extension("new");
            let mut file = File::create(&draft)?;
            writeln!(file, "{NAME_FILE_VERSION} {name}")?;
            file.sync_all()?;
            std::fs::rename(draft, &path)?;
            File::open(dir)?.sync_all()
        };
        write().context(|| format!("cannot write {}", path.display()))
    }
}

/// Fails if Flume is using a folder.
///
/// Flume takes a POSIX lock on `in_use.lock`, then tests it by opening and closing the file again, and
/// that close releases the lock. So a running Flume usually holds none, but it does keep the file open
/// for writing, which the kernel can tell. The file's existence proves nothing, since a kill leaves it behind.
fn ensure_unused(dir: &Path) -> Result<()> {
    let path = dir.join("in_use.lock");
    let is_used = File::open(&path).and_then(|file| {
        Ok(fcntl_getlk(&file, &Flock::from(FlockType::ReadLock))?.is_some() || has_writer(&file)?)
    });
    let path = path.display();
    let why = match is_used {
        Ok(false) => return Ok(()),
        Ok(true) => format!("Flume is still running and holds the lock {path}; stop it first"),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(cause) => format!(
            "cannot tell whether Flume holds the lock {path} ({cause}); make sure that Flume has stopped, \
             then delete that file"
        ),
    };
    Err(ErrorKind::FolderInUse.fatal(why))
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
