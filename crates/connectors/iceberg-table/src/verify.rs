//! Checking that the files of a table's snapshots exist.

use std::collections::HashSet;
use std::sync::Arc;

use iceberg::TableIdent;
use iceberg::spec::Snapshot;
use serde::Serialize;
use tailrace_core::Result;
use tailrace_iceberg_catalog::{Catalog, Files};
use xxhash_rust::xxh3::xxh3_128;

use crate::handle::Handle;
use crate::manifests;

/// How many bad files are named.
const MOST_NAMED: usize = 20;

/// What a look at every file of every snapshot found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Verified {
    /// How many manifest lists, manifests, data files and delete files were looked for.
    pub files: u64,
    /// How many of them are missing, or not of the size that the table records.
    pub bad_files: u64,
    /// The first of those, beginning with the current snapshot's.
    pub examples: Vec<BadFile>,
}

/// A file that a reader would fail on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct BadFile {
    /// Its URI.
    pub path: String,
    /// Its size, unless it is missing.
    pub found_bytes: Option<u64>,
    /// The size that the table records, which it does not for a manifest list.
    pub expected_bytes: Option<u64>,
    /// The current snapshot if that uses it, and else the newest that does.
    pub snapshot: i64,
    /// Whether that is the current snapshot.
    pub is_current: bool,
}

/// Looks for every file that a snapshot of the table uses. It changes nothing, and agents may be writing meanwhile.
pub fn verify(catalog: &Arc<dyn Catalog>, ident: &TableIdent) -> Result<Verified> {
    let handle = Handle::load(catalog, ident)?;
    look(&handle).map_err(|error| handle.name(error))
}

fn look(handle: &Handle) -> Result<Verified> {
    let loaded = handle.view().loaded;
    let current = loaded.metadata.current_snapshot_id();
    let mut snapshots: Vec<_> = loaded.metadata.snapshots().collect();
    snapshots
        .sort_by_key(|it| (Some(it.snapshot_id()) != current, -it.sequence_number(), -it.timestamp_ms()));
    let (mut verified, mut seen) = (Verified::default(), HashSet::new());
    for snapshot in snapshots {
        let is_current = Some(snapshot.snapshot_id()) == current;
        let (files, new, found) = (&loaded.files, HashSet::new(), verified.clone());
        let mut search = Search { files, snapshot, is_current, seen: &seen, new, found };
        let outcome = search.run();
        let Search { new, found, .. } = search;
        // Upkeep may have expired the snapshot since the table was loaded, and then deleted its files rightly.
        let is_whole = outcome.is_ok() && found.bad_files == verified.bad_files;
        if is_whole || handle.refresh()?.loaded.metadata.snapshot_by_id(snapshot.snapshot_id()).is_some() {
            outcome?;
            verified = found;
            // Only now, since a file that an expired snapshot lacked must be looked for again if another uses it.
            seen.extend(new);
        }
    }
    Ok(verified)
}

/// The search of one snapshot.
struct Search<'a> {
    files: &'a Files,
    snapshot: &'a Snapshot,
    is_current: bool,
    /// A hash of each path that has been looked for, in an earlier search.
    seen: &'a HashSet<u128>,
    /// The same for this search.
    new: HashSet<u128>,
    found: Verified,
}

impl Search<'_> {
    fn run(&mut self) -> Result<()> {
        if !self.has_new(self.snapshot.manifest_list(), None)? {
            return Ok(());
        }
        for manifest in manifests::read_list(self.files, self.snapshot)? {
            if !self.has_new(&manifest.manifest_path, Some(manifest.manifest_length as u64))? {
                continue;
            }
            let mut entries = manifests::live_entries(self.files, &manifest)?;
            entries.retain(|entry| self.is_new(entry.file_path()));
            let files = self.files;
            let sizes = files
                .concurrently(&manifest.manifest_path, &entries, |entry| files.size(entry.file_path()))?;
            for (entry, size) in entries.iter().zip(sizes) {
                self.judge(entry.file_path(), size, Some(entry.file_size_in_bytes()));
            }
        }
        Ok(())
    }

    fn is_new(&mut self, path: &str) -> bool {
        let hash = xxh3_128(path.as_bytes());
        !self.seen.contains(&hash) && self.new.insert(hash)
    }

    /// Whether a file has not been looked for before, and is as it should be.
    fn has_new(&mut self, path: &str, expected_bytes: Option<u64>) -> Result<bool> {
        if !self.is_new(path) {
            return Ok(false);
        }
        let found_bytes = self.files.size(path)?;
        Ok(self.judge(path, found_bytes, expected_bytes))
    }

    /// Counts a file, and says whether it is good.
    fn judge(&mut self, path: &str, found_bytes: Option<u64>, expected_bytes: Option<u64>) -> bool {
        self.found.files += 1;
        if found_bytes.is_some_and(|found| expected_bytes.is_none_or(|expected| found == expected)) {
            return true;
        }
        self.found.bad_files += 1;
        if self.found.examples.len() < MOST_NAMED {
            let (snapshot, is_current) = (self.snapshot.snapshot_id(), self.is_current);
            self.found.examples.push(BadFile {
                path: path.to_owned(),
                found_bytes,
                expected_bytes,
                snapshot,
                is_current,
            });
        }
        false
    }
}
