//! What a long history costs, and what to tell the owner of a table that keeps one.
//!
//! Every commit writes, and every query reads, a metadata file that lists all the snapshots, at some 700 bytes each.
//! Where they are kept by age or for good, only fewer commits keep that file small.

use std::time::Duration;

use iceberg::spec::TableMetadata;
use tailrace_iceberg_catalog::{DELETE_OLD_METADATA, may_delete};

use crate::UpkeepOptions;
use crate::history::History;
use crate::options::MAX_AGE;

/// A table with up to this many snapshots, about 2 MB of them, takes commits at any rate.
const FREE_SNAPSHOTS: usize = 3000;
/// With up to this many, about 14 MB, it takes commits as often as the other tables of its sink do.
const SHARED_SNAPSHOTS: usize = 20_000;
/// With five days of history, this settles at about 5,000 snapshots and a commit every 100 s.
const PER_SNAPSHOT: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(300);
/// The usual length of the metadata log, beyond which files leave it.
const LOGGED_VERSIONS: usize = 100;

/// How far apart a sink's commits to a table should be at least.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Spacing {
    /// If no other table has to wait with it.
    pub alone: Duration,
    /// Even if others do.
    pub shared: Duration,
}

pub(crate) fn spacing(table: &TableMetadata, options: &UpkeepOptions) -> Spacing {
    let count = table.snapshots().len();
    if count <= FREE_SNAPSHOTS
        || (may_delete(table) && !matches!(History::of(table, options), History::Age(_)))
    {
        return Spacing::default();
    }
    let beyond = |free: usize| {
        PER_SNAPSHOT.saturating_mul(count.saturating_sub(free).try_into().unwrap_or(u32::MAX)).min(LONGEST)
    };
    Spacing { alone: beyond(FREE_SNAPSHOTS), shared: beyond(SHARED_SNAPSHOTS) }
}

/// Warnings of metadata that piles up, each with the property that would end it.
pub(crate) fn warnings(table: &TableMetadata, options: &UpkeepOptions) -> Vec<String> {
    let mut warnings = Vec::new();
    let spacing = spacing(table, options).alone;
    if !spacing.is_zero() {
        let remedy = if !may_delete(table) {
            "none expires until its property gc.enabled is true, which is safe only if it shares no files"
                .to_owned()
        } else if table.properties().contains_key(MAX_AGE) {
            format!("to keep fewer, lower its property {MAX_AGE}")
        } else {
            format!("to keep fewer, set its property {MAX_AGE} or the sink's upkeep.keepSnapshots")
        };
        warnings.push(format!(
            "each commit rewrites the list of its {} snapshots, so commits are kept {} s apart, unless the sink has rows \
             for other tables too; {remedy}",
            table.snapshots().len(),
            spacing.as_secs_f64().ceil()
        ));
    }
    let is_undecided = may_delete(table) && !table.properties().contains_key(DELETE_OLD_METADATA);
    if is_undecided && table.metadata_log().len() >= LOGGED_VERSIONS {
        warnings.push(format!(
            "each commit leaves a metadata file that is never deleted; set its property {DELETE_OLD_METADATA} to true, \
             or to false to keep them without this warning"
        ));
    }
    warnings
}
