//! The folders that a sink has on record.
//!
//! A file must be named in the channel before it is made, or a crash could abandon it. One record names
//! them all: "every file in this folder with these affixes". So a roll costs no write to the channel.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tailrace_core::Result;
use tailrace_core::sink::{Changes, Recorder};
use tailrace_core::stored::Stored;
use tailrace_storage::{Storage, concurrently, split};

use crate::draft::Draft;
use crate::records::{Affixes, FOLDER_KEY};

/// How long a folder without open files stays on record, in case more come.
const LINGER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Folders {
    /// Those that this instance has made and recorded, and when each last had a file.
    ready: BTreeMap<String, Duration>,
    /// Those that an earlier instance recorded and recovery has cleared.
    pub inherited: BTreeSet<String>,
    /// What [`Storage::is_dir`] has said since the last checkpoint.
    seen: BTreeMap<String, Option<bool>>,
}

impl Folders {
    /// Whether a file has the name of `dir` or of a folder above it, other than the first `fixed_depth`.
    pub fn is_blocked(&mut self, dir: &str, fixed_depth: usize, storage: &dyn Storage) -> Result<bool> {
        if self.ready.contains_key(dir) {
            return Ok(false);
        }
        // From the top, since HDFS refuses to look below a file.
        let ends = dir.match_indices('/').map(|(end, _)| end).chain([dir.len()]);
        for path in ends.map(|end| &dir[..end]).filter(|path| !matches!(*path, "" | "/")).skip(fixed_depth) {
            let is_dir = self.seen.get(path).copied().map_or_else(|| storage.is_dir(path), Ok)?;
            self.seen.insert(path.to_owned(), is_dir);
            if is_dir != Some(true) {
                return Ok(is_dir.is_some());
            }
        }
        Ok(false)
    }

    /// Makes and records the folders of those files that are not yet made.
    pub fn provide<'a>(
        &mut self,
        files: impl IntoIterator<Item = &'a Draft>,
        affixes: &Affixes,
        storage: &dyn Storage,
        recorder: &mut dyn Recorder,
    ) -> Result<()> {
        let wanted = files.into_iter().filter(|file| !file.is_made()).map(|file| split(&file.working_path).0);
        let new: BTreeSet<_> = wanted.filter(|dir| !self.ready.contains_key(*dir)).collect();
        if new.is_empty() {
            return Ok(());
        }
        // In this order a destination that is down costs the channel nothing.
        concurrently(storage, &new, |dir| storage.create_dir(dir))?;
        let record = affixes.to_bytes()?;
        recorder
            .record(new.iter().map(|dir| (format!("{FOLDER_KEY}{dir}"), Some(record.clone()))).collect())?;
        for dir in new {
            self.inherited.remove(dir);
            self.ready.insert(dir.to_owned(), Duration::ZERO);
        }
        Ok(())
    }

    /// Takes the folders that are no longer used off the record, with a checkpoint that covers these working paths.
    pub fn retire<'a>(&mut self, paths: impl Iterator<Item = &'a str>, now: Duration, last: bool) -> Changes {
        self.seen.clear();
        for path in paths {
            if let Some(used) = self.ready.get_mut(split(path).0) {
                *used = now;
            }
        }
        let unused = self.ready.extract_if(.., |_, used| last || now >= *used + LINGER).map(|(dir, _)| dir);
        let inherited = std::mem::take(&mut self.inherited);
        unused.chain(inherited).map(|dir| (format!("{FOLDER_KEY}{dir}"), None)).collect()
    }
}
