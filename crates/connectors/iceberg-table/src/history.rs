//! How much of its past a table keeps.
//!
//! Iceberg keeps every snapshot for five days, which at a commit every 5 s is 86,400 of them, all listed in each
//! metadata file. So a table that the sink creates is thinned to one snapshot an hour. Any other table may have
//! readers that count on every snapshot, and is thinned only on request.

use iceberg::spec::TableMetadata;
use tailrace_iceberg_catalog::DELETE_OLD_METADATA;

use crate::UpkeepOptions;
use crate::options::{CODEC, DEFAULT_COUNT, FIVE_DAYS_MS, KEEP_SNAPSHOTS, MAX_AGE, RETRIES, property};

/// What a branch keeps, unless it has settings of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum History {
    /// Every snapshot that is at most this many milliseconds old.
    Age(i64),
    /// This many of the newest snapshots.
    Count(usize),
    /// This many of the newest snapshots, and the one that was current at each full hour of the last five days.
    Hourly(usize),
}

impl History {
    pub fn of(table: &TableMetadata, options: &UpkeepOptions) -> Self {
        let asked = options.keep_snapshots;
        match (property(table, MAX_AGE), property(table, KEEP_SNAPSHOTS)) {
            // Whoever sets another age than the sink did means it as Iceberg does.
            (None | Some(FIVE_DAYS_MS), Some(count)) => Self::Hourly(asked.unwrap_or(count)),
            (Some(age), Some(_)) => Self::Age(age),
            (age, None) if is_from_first_release(table) => {
                age.map_or(Self::Hourly(asked.unwrap_or(DEFAULT_COUNT)), Self::Age)
            }
            (age, None) => asked.map_or(Self::Age(age.unwrap_or(FIVE_DAYS_MS)), Self::Count),
        }
    }
}

/// Whether the first release created the table. It stated no retention, so its tables are known by their other
/// properties. Users are advised to copy some of those, so a table must show more than that.
fn is_from_first_release(table: &TableMetadata) -> bool {
    let has = |key: &str| table.properties().contains_key(key);
    let has_ours =
        RETRIES.iter().all(|(key, value)| table.properties().get(*key).is_some_and(|set| set == value))
            && has(CODEC)
            && has(DELETE_OLD_METADATA);
    // Spark, Hive and Trino set one of these on every table.
    if !has_ours || has("owner") || has("write.format.default") {
        return false;
    }
    // Java and Python draw UUIDs of version 4. So does a REST catalog for the sink, whose tables then keep more.
    table.uuid().get_version_num() == 7
}
