//! The files that could be merged. Manifests never change, so each is read once.

use std::collections::{BTreeMap, HashMap, HashSet};

use iceberg::spec::{DataContentType, ManifestContentType, ManifestFile, TableMetadata};
use tailrace_core::Result;
use tailrace_iceberg_catalog::Loaded;

use crate::deletes::{Delete, covers};
use crate::handle::View;
use crate::manifests;
use crate::names::{Names, Purpose, file_name};
use crate::partitions::{Partition, Partitions};

/// Bounds memory. Small files in manifests older than those that hold this many are left as they are.
const MOST_FILES: usize = 50_000;

/// A data file of ours that is below the target size.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Small {
    pub path: String,
    pub partition: Partition,
    pub bytes: u64,
    pub rows: u64,
    /// Its data sequence number, which says which deletes apply to it.
    pub sequence: i64,
    pub rewrites: u32,
    /// How many appended files went into it.
    pub parts: u32,
}

#[derive(Default)]
struct Contents {
    small: Vec<Small>,
    deletes: Vec<Delete>,
}

/// What upkeep needs to know of the current snapshot.
#[derive(Default)]
pub(crate) struct Inventory {
    manifests: HashMap<String, Contents>,
    /// The target size and the schema under which they were read.
    terms: (u64, i32),
    /// When each small file's sequence number was committed, at the latest.
    times: HashMap<i64, i64>,
}

impl Inventory {
    pub fn update(&mut self, view: &mut View, target: u64) -> Result<()> {
        let terms = (target, view.loaded.metadata.current_schema_id());
        if std::mem::replace(&mut self.terms, terms) != terms {
            self.manifests.clear();
        }
        let list = view.manifests()?;
        let mut newest_first: Vec<_> = list.iter().collect();
        newest_first.sort_by_key(|manifest| -manifest.sequence_number);
        let (mut known, mut count) = (std::mem::take(&mut self.manifests), 0);
        for manifest in newest_first {
            if count >= MOST_FILES && manifest.content == ManifestContentType::Data {
                continue;
            }
            let contents = known.remove(&manifest.manifest_path);
            let contents = contents.map_or_else(|| Contents::read(&view.loaded, manifest, target), Ok)?;
            count += contents.small.len();
            self.manifests.insert(manifest.manifest_path.clone(), contents);
        }
        self.note_times(&view.loaded.metadata);
        Ok(())
    }

    /// The time of a file's newest rows, or a later one if its snapshot had gone before the file was first seen.
    pub fn committed_at(&self, file: &Small) -> i64 {
        self.times.get(&file.sequence).copied().unwrap_or_default()
    }

    /// A snapshot that is missing need not be old, since Nessie shows only the current one. So each time is noted
    /// when its file is first seen, from the next snapshot that the table does show.
    fn note_times(&mut self, table: &TableMetadata) {
        let shown: BTreeMap<_, _> =
            table.snapshots().map(|it| (it.sequence_number(), it.timestamp_ms())).collect();
        let next_shown =
            |sequence: i64| shown.range(sequence..).next().map_or(table.last_updated_ms(), |(_, time)| *time);
        let sequences =
            self.manifests.values().flat_map(|contents| &contents.small).map(|file| file.sequence);
        let time = |sequence: i64| self.times.get(&sequence).copied().unwrap_or_else(|| next_shown(sequence));
        self.times = sequences.map(|sequence| (sequence, time(sequence))).collect();
    }

    /// For each partition that has several, oldest first, the small files that no delete can touch.
    pub fn mergeable(&self) -> Vec<Vec<&Small>> {
        let (mut named, mut scoped) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
        for delete in self.manifests.values().flat_map(|contents| &contents.deletes) {
            match delete {
                Delete::File(name) => drop(named.insert(name.as_str())),
                Delete::Scope { partition, before, paths } => {
                    scoped.entry(partition.as_ref()).or_default().push((*before, paths));
                }
            }
        }
        let is_touched = |file: &Small| {
            let scopes = [None, Some(&file.partition)];
            let mut near = scopes.iter().filter_map(|scope| scoped.get(scope)).flatten();
            named.contains(file_name(&file.path))
                || near.any(|(before, paths)| file.sequence < *before && covers(paths.as_ref(), &file.path))
        };
        let mut partitions = HashMap::<_, Vec<_>>::new();
        for file in self.manifests.values().flat_map(|contents| &contents.small) {
            if !is_touched(file) {
                partitions.entry(&file.partition).or_default().push(file);
            }
        }
        let mut partitions: Vec<_> = partitions.into_values().filter(|files| files.len() > 1).collect();
        partitions.iter_mut().for_each(|files| files.sort_by_key(|file| file.sequence));
        partitions
    }

    /// Whether `manifest` lists any of these small files.
    pub fn lists_any(&self, manifest: &ManifestFile, paths: &HashSet<&str>) -> bool {
        let contents = self.manifests.get(&manifest.manifest_path);
        contents.is_some_and(|contents| contents.small.iter().any(|file| paths.contains(file.path.as_str())))
    }
}

impl Contents {
    fn read(loaded: &Loaded, manifest: &ManifestFile, target: u64) -> Result<Self> {
        let names = Names::of(&loaded.metadata);
        let partitions = Partitions::of(&loaded.metadata, manifest.partition_spec_id);
        let mut contents = Self::default();
        for entry in manifests::live_entries(&loaded.files, manifest)? {
            let sequence = entry.sequence_number.unwrap_or(manifest.sequence_number);
            if entry.content_type() != DataContentType::Data {
                contents.deletes.push(Delete::of(&entry, &partitions));
                continue;
            }
            let (rewrites, parts) = match names.purpose(entry.file_path()) {
                Some(Purpose::Append { .. }) => (0, 1),
                Some(Purpose::Merge { rewrites, parts }) => (rewrites, parts),
                _ => continue,
            };
            let (path, bytes, rows) =
                (entry.file_path().to_owned(), entry.file_size_in_bytes(), entry.record_count());
            // A file whose partition rests on a dropped column cannot be rewritten.
            if bytes < target
                && let Some(partition) = partitions.holding(&entry.data_file)
            {
                contents.small.push(Small { path, partition, bytes, rows, sequence, rewrites, parts });
            }
        }
        Ok(contents)
    }
}
