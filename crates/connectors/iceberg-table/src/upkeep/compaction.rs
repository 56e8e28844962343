//! One round of merging: data files if any are due, and otherwise manifests.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use iceberg::spec::{ManifestContentType, ManifestFile};
use parking_lot::Mutex;
use tailrace_core::{Error, Result};

use super::inventory::{Inventory, Small};
use super::rewrite::{Merged, Rewrite};
use super::{Finish, Job, Round, millis, parquet, policy, spec_by_id};
use crate::Layout;
use crate::handle::View;
use crate::names::{Names, Purpose};
use crate::partitions::Partition;

/// A round commits what it has after this long, or after this many merges.
const ROUND_TIME: Duration = Duration::from_secs(5);
const ROUND_MERGES: usize = 1000;
/// How long a partition whose merge failed is passed over.
const REST: Duration = Duration::from_secs(300);
/// How many manifests below [`FULL_MANIFEST`] files a partition spec may have.
const MOST_MANIFESTS: usize = 40;
const FULL_MANIFEST: u32 = 500;

/// One merge runs at a time in a process, so memory does not grow with the number of tables.
static MERGING: Mutex<()> = Mutex::new(());

/// Merges a table's small files and manifests.
pub(super) struct Compactor {
    inventory: Inventory,
    last_sequence: i64,
    /// Until when, on the host's timer.
    resting: HashMap<Partition, Duration>,
    /// Why a partition was last passed over. One unreadable file does not hold up the others.
    pub failure: Option<Error>,
}

impl Compactor {
    /// It will leave files with later sequence numbers alone.
    pub fn up_to(last_sequence: i64) -> Self {
        Self { inventory: Inventory::default(), last_sequence, resting: HashMap::new(), failure: None }
    }

    /// Makes at most one commit. It first tells `crowd` the most small files in any partition.
    pub fn round(&mut self, job: &Job, finish: Finish, crowd: impl FnOnce(usize)) -> Result<Round> {
        let mut view = job.handle.view();
        let table = view.loaded.metadata.clone();
        let (target, started) = (job.options.target_bytes(&table), job.handle.host.now());
        self.inventory.update(&mut view, target)?;
        self.resting.retain(|_, until| *until > started);
        let mut partitions = self.inventory.mergeable();
        for files in &mut partitions {
            files.retain(|file| file.sequence <= self.last_sequence);
        }
        partitions
            .retain(|files| files.first().is_some_and(|file| !self.resting.contains_key(&file.partition)));
        partitions.sort_by_key(|files| std::cmp::Reverse(files.len()));
        crowd(partitions.first().map_or(0, Vec::len));

        let committed_at = |file: &Small| self.inventory.committed_at(file);
        let (mut merged, mut inputs, mut until) = (Vec::new(), HashSet::new(), i64::MAX);
        for files in &partitions {
            let quiet_at = policy::quiet_at(files, committed_at, millis(job.options.upkeep.quiet));
            until = until.min(quiet_at);
            let is_quiet = finish == Finish::All || quiet_at <= job.now_ms();
            let Some(chosen) = policy::choose(files, target, is_quiet) else { continue };
            match merge(job, &view, &chosen) {
                Ok(output) => {
                    merged.push(output);
                    inputs.extend(chosen.iter().map(|file| file.path.as_str()));
                }
                Err(error) => {
                    self.resting.insert(chosen[0].partition.clone(), job.handle.host.now() + REST);
                    self.failure = Some(error);
                }
            }
            let is_long = !merged.is_empty() && job.handle.host.now() > started + ROUND_TIME;
            if is_long || merged.len() >= ROUND_MERGES || job.is_stopping() {
                break;
            }
        }

        let list = view.manifests()?;
        let sources: Vec<_> = if merged.is_empty() {
            crowded_manifests(&list, &Names::of(&table))
        } else {
            list.iter().filter(|manifest| self.inventory.lists_any(manifest, &inputs)).collect()
        };
        if sources.is_empty() {
            return Ok(Round::Idle { until });
        }
        Rewrite { sources, inputs, merged }.run(job, &mut view)
    }
}

/// `files` are of one partition, and there are at least two.
fn merge(job: &Job, view: &View, files: &[&Small]) -> Result<Merged> {
    let rewrites = files.iter().map(|file| file.rewrites).max().unwrap_or(0).saturating_add(1);
    let parts = files.iter().fold(0_u32, |parts, file| parts.saturating_add(file.parts));
    let (spec_id, partition) = &files[0].partition;
    let mut layout = Layout::new(&view.loaded, &job.options, Purpose::Merge { rewrites, parts })?;
    layout.spec = spec_by_id(&view.loaded.metadata, *spec_id)?.clone();
    let _alone = loop {
        job.go_on()?;
        if let Some(guard) = MERGING.try_lock_for(Duration::from_millis(100)) {
            break guard;
        }
    };
    let file = parquet::merge(&layout, partition, files, || job.go_on())?;
    // No delete applies to any input, and every later delete has a number above this one.
    let sequence = files.iter().map(|file| file.sequence).max().unwrap_or(0);
    Ok(Merged { file, spec_id: *spec_id, sequence })
}

/// The smallest of our manifests, if one partition spec has too many that are not full.
fn crowded_manifests<'a>(list: &'a [ManifestFile], names: &Names) -> Vec<&'a ManifestFile> {
    let count = |it: &ManifestFile| it.added_files_count.unwrap_or(0) + it.existing_files_count.unwrap_or(0);
    let mut by_spec = HashMap::<_, Vec<_>>::new();
    for manifest in list.iter().filter(|it| it.content == ManifestContentType::Data) {
        if count(manifest) < FULL_MANIFEST && names.purpose(&manifest.manifest_path).is_some() {
            by_spec.entry(manifest.partition_spec_id).or_default().push(manifest);
        }
    }
    let mut chosen = by_spec.into_values().find(|all| all.len() > MOST_MANIFESTS).unwrap_or_default();
    chosen.sort_by_key(|manifest| count(manifest));
    chosen.truncate(chosen.len().saturating_sub(MOST_MANIFESTS / 4));
    // Files of one age stay together, so a query can skip a whole manifest by its partition range.
    chosen.sort_by_key(|manifest| manifest.min_sequence_number);
    chosen
}
