//! A `replace` snapshot: the same rows, in other files or other manifests.
//!
//! Its manifests are written once, outside the commit, so ingestion does not wait for them. The commit
//! is valid as long as the manifests that they replace are current, which proves that nobody has
//! removed an input, and no delete file has been added.

use std::collections::{HashMap, HashSet};

use iceberg::spec::{DataFile, ManifestContentType, ManifestEntry, ManifestFile, ManifestStatus, Operation};
use tailrace_core::{ErrorKind, Result};
use tailrace_iceberg_catalog::Loaded;

use super::orphans::SWEPT;
use super::{Job, Round, spec_by_id};
use crate::handle::{Decision, View};
use crate::manifests;
use crate::names::{Names, Purpose};
use crate::snapshot::{Draft, new_id};

/// A manifest is held in memory until it is written.
const MANIFEST_ENTRIES: usize = 1000;

/// The output of one merge.
pub(super) struct Merged {
    pub file: DataFile,
    pub spec_id: i32,
    pub sequence: i64,
}

/// Replaces `sources` with manifests that list `merged` instead of `inputs`.
pub(super) struct Rewrite<'a> {
    pub sources: Vec<&'a ManifestFile>,
    pub inputs: HashSet<&'a str>,
    pub merged: Vec<Merged>,
}

impl Rewrite<'_> {
    /// `planned` is the table as it was before any output was written.
    pub fn run(self, job: &Job, planned: &mut View) -> Result<Round> {
        let draft = self.draft(job, &planned.loaded).inspect_err(|_| self.discard(&planned.loaded, &[]))?;
        let known = planned.manifests()?;
        let swept = planned.loaded.metadata.properties().get(SWEPT);
        let is_committed = job.handle.transact(|view| {
            if view.loaded.metadata.snapshot_by_id(draft.id).is_some() {
                return Ok(Decision::Leave(true));
            }
            let is_swept = view.loaded.metadata.properties().get(SWEPT) != swept;
            if is_swept || !still_fits(&draft, &known, &view.manifests()?) {
                return Ok(Decision::Leave(false));
            }
            Ok(Decision::Commit(draft.on(view)?, true))
        })?;
        if !is_committed {
            // The outputs wait for the sweep: an attempt whose reply was lost may have been applied,
            // and its snapshot expired since.
            job.tally.add_figure("abandoned_merges", 1);
            return Ok(Round::Abandoned);
        }
        job.tally.add_figure("merges", draft.added.files);
        job.tally.add_figure("merged_files", draft.removed.files);
        job.tally.add_figure("merged_bytes", draft.added.bytes);
        let manifests = if self.merged.is_empty() { self.sources.len() } else { 0 };
        job.tally.add_figure("merged_manifests", manifests as u64);
        Ok(Round::Committed)
    }

    fn draft(&self, job: &Job, loaded: &Loaded) -> Result<Draft> {
        let mut draft = Draft { id: new_id(), operation: Operation::Replace, ..Draft::default() };
        let mut output = Output { loaded, id: draft.id, open: HashMap::new(), written: Vec::new() };
        for Merged { file, spec_id, sequence } in &self.merged {
            draft.added.add(file);
            output.add(*spec_id, manifests::added(file.clone(), draft.id, Some(*sequence)))?;
        }
        for source in &self.sources {
            job.go_on().inspect_err(|_| self.discard(loaded, &output.written))?;
            draft.replaced.insert(source.manifest_path.clone());
            for mut entry in manifests::live_entries(&loaded.files, source)? {
                entry.status = ManifestStatus::Existing;
                if self.inputs.contains(entry.file_path()) {
                    draft.removed.add(&entry.data_file);
                    (entry.status, entry.snapshot_id) = (ManifestStatus::Deleted, Some(draft.id));
                }
                output.add(source.partition_spec_id, entry)?;
            }
        }
        let (added, removed) = (draft.added.rows, draft.removed.rows);
        if added != removed {
            return Err(
                ErrorKind::Bug.retry(format!("a merge would have replaced {removed} rows with {added}"))
            );
        }
        draft.new_manifests = output.finish()?;
        Ok(draft)
    }

    /// Deletes outputs that were never offered to the catalog. The sweep finds what this misses.
    fn discard(&self, loaded: &Loaded, manifests: &[ManifestFile]) {
        let data = self.merged.iter().map(|merged| merged.file.file_path());
        for path in data.chain(manifests.iter().map(|manifest| manifest.manifest_path.as_str())) {
            let _ = loaded.files.delete(path);
        }
    }
}

fn still_fits(draft: &Draft, planned: &[ManifestFile], current: &[ManifestFile]) -> bool {
    let known: HashSet<_> = planned.iter().map(|manifest| &manifest.manifest_path).collect();
    let is_new_delete = |manifest: &ManifestFile| {
        manifest.content == ManifestContentType::Deletes && !known.contains(&manifest.manifest_path)
    };
    let present = current.iter().filter(|manifest| draft.replaced.contains(&manifest.manifest_path));
    present.count() == draft.replaced.len() && !current.iter().any(is_new_delete)
}

/// The manifests of one snapshot, each for one partition spec.
struct Output<'a> {
    loaded: &'a Loaded,
    id: i64,
    /// The entries that wait for their manifest, by the id of their spec.
    open: HashMap<i32, Vec<ManifestEntry>>,
    written: Vec<ManifestFile>,
}

impl Output<'_> {
    fn add(&mut self, spec_id: i32, entry: ManifestEntry) -> Result<()> {
        let entries = self.open.entry(spec_id).or_default();
        entries.push(entry);
        if entries.len() >= MANIFEST_ENTRIES { self.write(spec_id) } else { Ok(()) }
    }

    fn write(&mut self, spec_id: i32) -> Result<()> {
        let Loaded { files, metadata, .. } = self.loaded;
        let entries = self.open.remove(&spec_id).unwrap_or_default();
        let path = Names::of(metadata).avro(Purpose::Snapshot);
        let shape = (metadata.current_schema(), &**spec_by_id(metadata, spec_id)?);
        self.written.push(manifests::write(files, &path, self.id, shape, &entries)?);
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<ManifestFile>> {
        while let Some(&spec_id) = self.open.keys().next() {
            self.write(spec_id)?;
        }
        Ok(self.written)
    }
}
