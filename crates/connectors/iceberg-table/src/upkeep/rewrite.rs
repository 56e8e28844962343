//! A `replace` snapshot: the same rows, in other files or other manifests.
//!
//! Its manifests are written once, outside the commit, so ingestion does not wait for them. The commit
//! is valid as long as the manifests that they replace are current, which proves that nobody has
//! removed an input, and no delete file has been added.

use std::collections::{HashMap, HashSet};

use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, ManifestContentType, ManifestEntry, ManifestFile,
    ManifestStatus, Operation, PartitionSpecRef, StructType,
};
use tailrace_core::{Context, ErrorKind, Result};
use tailrace_iceberg_catalog::{Loaded, from_iceberg};

use super::inventory::promoted;
use super::orphans::SWEPT;
use super::{Job, Round};
use crate::handle::{Decision, View};
use crate::manifests;
use crate::names::{Names, Purpose};
use crate::snapshot::Draft;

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
            Ok(Decision::Commit(draft.on(view, job.now_ms())?, true))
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
        let mut draft = Draft { id: job.handle.new_id(), operation: Operation::Replace, ..Draft::default() };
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
    open: HashMap<i32, OpenManifest>,
    written: Vec<ManifestFile>,
}

struct OpenManifest {
    spec: PartitionSpecRef,
    partition_type: StructType,
    entries: Vec<ManifestEntry>,
}

impl Output<'_> {
    fn add(&mut self, spec_id: i32, entry: ManifestEntry) -> Result<()> {
        let mut open = self.open.remove(&spec_id).map_or_else(|| self.start(spec_id), Ok)?;
        let data_file = with_current_types(entry.data_file, &open.partition_type)?;
        open.entries.push(ManifestEntry { data_file, ..entry });
        if open.entries.len() >= MANIFEST_ENTRIES {
            return self.write(&open);
        }
        self.open.insert(spec_id, open);
        Ok(())
    }

    fn start(&self, spec_id: i32) -> Result<OpenManifest> {
        let table = &self.loaded.metadata;
        let missing = || ErrorKind::Damage.retry(format!("it has no partition spec {spec_id}"));
        let spec = table.partition_spec_by_id(spec_id).ok_or_else(missing)?.clone();
        let partition_type = spec.partition_type(table.current_schema()).map_err(from_iceberg)?;
        Ok(OpenManifest { spec, partition_type, entries: Vec::new() })
    }

    fn write(&mut self, open: &OpenManifest) -> Result<()> {
        let Loaded { files, metadata, .. } = self.loaded;
        let path = Names::of(metadata).avro(Purpose::Snapshot);
        let shape = (metadata.current_schema(), &*open.spec);
        self.written.push(manifests::write(files, &path, self.id, shape, &open.entries)?);
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<ManifestFile>> {
        std::mem::take(&mut self.open).values().try_for_each(|open| self.write(open))?;
        Ok(self.written)
    }
}

fn with_current_types(file: DataFile, partition_type: &StructType) -> Result<DataFile> {
    let partition = promoted(file.partition(), partition_type);
    if partition == *file.partition() {
        return Ok(file);
    }
    DataFileBuilder::default()
        .content(DataContentType::Data)
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .partition(partition)
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .column_sizes(file.column_sizes().clone())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(file.lower_bounds().clone())
        .upper_bounds(file.upper_bounds().clone())
        .key_metadata(file.key_metadata().map(<[u8]>::to_vec))
        .split_offsets(file.split_offsets().map(<[i64]>::to_vec))
        .build()
        .context(|| format!("cannot describe {}", file.file_path()))
}
