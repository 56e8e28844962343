//! Looking into the log of a stopped agent, and mending it. Only [`Stopped::repair`] writes.

mod repair;
mod verify;

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_core::channel::{SinkRecord, SourceRecord};
use tailrace_core::plan::ChannelKind;
use tailrace_core::{Batch, Context, ErrorKind, Result};
use tailrace_disk::OsDisk;
pub use verify::{Finding, Flaw};

use crate::folders::{Folders, LOCK};
use crate::recovery;

/// A channel's log that no agent has open.
pub struct Stopped {
    folders: Folders,
    kind: ChannelKind,
}

/// What a channel's next start would find.
#[derive(Debug)]
pub struct Contents {
    /// The channel's incarnation.
    pub id: u128,
    /// How many events were ever put.
    pub accepted: u64,
    /// Those that are not delivered, including any in an open intent.
    pub undelivered: u64,
    /// Those that damage, or the end of a process that held them only in memory, destroyed.
    pub lost: u64,
    /// Each segment with its length, oldest first.
    pub segments: Vec<(PathBuf, u64)>,
    /// What it holds for each source.
    pub sources: BTreeMap<String, SourceRecord>,
    /// What it holds for each sink.
    pub sinks: BTreeMap<String, SinkRecord>,
}

impl Stopped {
    /// The log in `dirs`, or `None` if there has never been one. It keeps no lock, so it delays no start.
    pub fn find(dirs: &[PathBuf], kind: ChannelKind) -> Result<Option<Self>> {
        let mut absent = None;
        let mut found = None;
        for dir in dirs {
            refuse_if_in_use(dir)?;
            match Folders::look(Arc::new(OsDisk), std::slice::from_ref(dir))? {
                Some(folders) => found = Some(folders),
                None => absent = Some(dir),
            }
        }
        if let Some(dir) = absent.filter(|dir| found.is_some() || holds_segments(dir)) {
            return Err(ErrorKind::NotFound.fatal(format!(
                "data folder {} is missing or has no tailrace-*.id file; mount it or restore that file, or take a \
                 folder that was never used out of dataDirs",
                dir.display()
            )));
        }
        Ok(found.map(|mut folders| {
            folders.dirs = dirs.to_vec();
            Self { folders, kind }
        }))
    }

    /// The file that an agent locks while it runs, and so one that its user owns.
    pub fn lock_file(&self) -> PathBuf {
        self.folders.dirs.iter().take(1).collect::<PathBuf>().join(LOCK)
    }

    /// Reads what the log says, but for the events.
    pub fn contents(&self) -> Result<Contents> {
        let recovery::Found { summary, segments, .. } = recovery::read(&self.folders, self.kind)?;
        let sized = |path: PathBuf| self.folders.len(&path).map(|len| (path, len));
        Ok(Contents {
            id: self.folders.channel,
            accepted: summary.next_event,
            undelivered: summary.undelivered(),
            lost: summary.lost + summary.forgotten,
            segments: segments.into_values().map(sized).collect::<Result<_>>()?,
            sources: summary.sources,
            sinks: summary.sinks,
        })
    }

    /// The undelivered events that can be read, in order, each batch with the number of its first.
    pub fn events(self) -> Result<impl Iterator<Item = Result<(u64, Batch)>>> {
        recovery::unreleased(self.folders, self.kind)
    }
}

fn holds_segments(dir: &Path) -> bool {
    let mut names = std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.any(|name| crate::segment::number(&name.to_string_lossy()).is_some())
}

/// Needs no right to write, and makes no file.
fn refuse_if_in_use(dir: &Path) -> Result<()> {
    let (path, shown) = (dir.join(LOCK), dir.display());
    match File::open(path).map_err(TryLockError::Error).and_then(|lock| lock.try_lock_shared()) {
        Err(TryLockError::WouldBlock) => {
            Err(ErrorKind::FolderInUse.fatal(format!("an agent is running on {shown}; stop it first")))
        }
        Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.context(|| format!("cannot tell whether {shown} is in use")),
    }
}
