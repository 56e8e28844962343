//! The sink's keys that concern the table, and the table properties that stand in for them.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use iceberg::spec::TableMetadata;
use parquet::basic::{Compression, GzipLevel, ZstdLevel};
use tailrace_core::settings::Settings;
use tailrace_iceberg_catalog::DELETE_OLD_METADATA;

pub(crate) const CODEC: &str = "write.parquet.compression-codec";
pub(crate) const MAX_AGE: &str = "history.expire.max-snapshot-age-ms";
/// The table property that has all but so many of the newest snapshots thinned to one an hour.
pub(crate) const KEEP_SNAPSHOTS: &str = "tailrace.history.keep-snapshots";
/// Another engine's commit must fit between two of ours, and by default it gives up after five tries.
pub(crate) const RETRIES: [(&str, &str); 2] =
    [("commit.retry.num-retries", "50"), ("commit.retry.max-wait-ms", "500")];
/// Iceberg's default for [`MAX_AGE`].
pub(crate) const FIVE_DAYS_MS: i64 = 5 * 86_400_000;
/// How many of the newest snapshots a table that the sink creates keeps.
pub(crate) const DEFAULT_COUNT: usize = 1000;
/// The target file size where neither the sink nor the table sets one.
pub const DEFAULT_TARGET_BYTES: u64 = 128 << 20;

/// How a sink writes to a table and looks after it.
#[derive(Debug, Clone)]
pub struct TableOptions {
    /// How the table is kept tidy.
    pub upkeep: UpkeepOptions,
    /// The codec of data files, if the table is not to choose.
    pub compression: Option<String>,
    /// The codec's level, likewise.
    pub compression_level: Option<u32>,
    /// A state of the table from which to go on although the channel does not remember it.
    pub accepted_state: Option<String>,
}

/// How a table is kept tidy.
#[derive(Debug, Clone)]
pub struct UpkeepOptions {
    /// Whether upkeep runs beside ingestion.
    pub enabled: bool,
    /// The size from which a file is finished, if the table is not to choose.
    pub target_bytes: Option<u64>,
    /// How long a partition gets no rows before its final merge.
    pub quiet: Duration,
    /// How many snapshots a branch keeps, if the user has said.
    pub keep_snapshots: Option<usize>,
    /// How long a snapshot stays readable once it is no longer current.
    pub grace: Duration,
    /// How old a file that was never committed must be before it is deleted.
    pub orphan_age: Duration,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self::declare(&mut Settings::default())
    }
}

impl TableOptions {
    /// Declares and reads the keys.
    pub fn declare(settings: &mut Settings) -> Self {
        let help = "The codec of data files: `zstd`, `snappy`, `gzip`, `lz4` or `uncompressed`.";
        let compression = settings
            .key("compression", help)
            .shown_default("the table's, or zstd")
            .parsed("text", |name| codec(name, None).map(|_| name.to_owned()));
        let compression_level = settings
            .key("compressionLevel", "The level of `zstd` (1 to 22) or `gzip` (0 to 9).")
            .shown_default("the table's, or 3")
            .optional();
        if let Err(why) = codec(compression.as_deref().unwrap_or("zstd"), compression_level) {
            settings.error("compressionLevel", format!("compressionLevel is out of range: {why}"));
        }
        let help = "Goes on although the table is not as the sink left it. The error gives the value.";
        let accepted_state = settings.key("acceptTableState", help).optional();
        Self { upkeep: UpkeepOptions::declare(settings), compression, compression_level, accepted_state }
    }

    /// The size from which a file of this table is finished.
    pub(crate) fn target_bytes(&self, table: &TableMetadata) -> u64 {
        let of_table = || property(table, "write.target-file-size-bytes");
        self.upkeep.target_bytes.or_else(of_table).unwrap_or(DEFAULT_TARGET_BYTES).max(1)
    }

    /// The codec of this table's new files.
    pub(crate) fn codec(&self, table: &TableMetadata) -> Result<Compression, String> {
        if let Some(name) = &self.compression {
            return codec(name, self.compression_level);
        }
        let name = table.properties().get(CODEC).map_or("zstd", String::as_str);
        let level = self.compression_level.or_else(|| property(table, "write.parquet.compression-level"));
        codec(name, level).map_err(|why| {
            format!("its compression codec \"{name}\" cannot be used: {why}; set the sink's compression key")
        })
    }
}

impl UpkeepOptions {
    fn declare(settings: &mut Settings) -> Self {
        let enabled = settings
            .key("upkeep", "Merges small files, expires snapshots and deletes what that frees.")
            .protection(true);
        let target_bytes = settings
            .key("targetFileSize", "The size in bytes from which a data file is no longer merged.")
            .shown_default(format!("the table's, or {DEFAULT_TARGET_BYTES}"))
            .parsed("number", |text| {
                let size = text.parse().ok().filter(|size| *size >= 1024);
                size.ok_or_else(|| "it must be a number of bytes, at least 1024".to_owned())
            });
        let help = "How long a partition gets no rows before its small files are merged into one.";
        let quiet = settings.key("upkeep.quietAfter", help).seconds(60);
        let help = "How many of the newest snapshots to keep, unless the sink created the table and you set an age on it.";
        let keep_snapshots = settings
            .key("upkeep.keepSnapshots", help)
            .shown_default(format!(
                "{DEFAULT_COUNT} in a table that the sink created, and else five days of them"
            ))
            .parsed("number", |text| {
                let count = text.parse().ok().filter(|count| (1..=1_000_000).contains(count));
                count.ok_or_else(|| "it must be a number from 1 to 1000000".to_owned())
            });
        let help = "How long a snapshot stays readable, at least, once it is no longer current.";
        let grace = settings.key("upkeep.gracePeriod", help).seconds(600);
        let help = "How old a file left by a failed checkpoint or merge must be before it is deleted.";
        let orphan_age = settings.key("upkeep.orphanAge", help).seconds(3600);
        Self { enabled, target_bytes, quiet, keep_snapshots, grace, orphan_age }
    }
}

/// The properties to create a table with, given those that the user has `stated`.
pub fn new_table_properties(
    stated: HashMap<String, String>,
    options: &UpkeepOptions,
) -> HashMap<String, String> {
    let ours = [(DELETE_OLD_METADATA, "true"), (CODEC, "zstd")].into_iter().chain(RETRIES);
    let mut properties: HashMap<_, _> = ours.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    if !stated.contains_key(MAX_AGE) {
        properties.insert(MAX_AGE.to_owned(), FIVE_DAYS_MS.to_string());
        properties
            .insert(KEEP_SNAPSHOTS.to_owned(), options.keep_snapshots.unwrap_or(DEFAULT_COUNT).to_string());
    }
    properties.extend(stated);
    properties
}

/// A table property, if it is set and well formed.
pub(crate) fn property<T: FromStr>(table: &TableMetadata, key: &str) -> Option<T> {
    table.properties().get(key)?.trim().to_ascii_lowercase().parse().ok()
}

fn codec(name: &str, level: Option<u32>) -> Result<Compression, String> {
    let level = level.unwrap_or(3);
    match name.to_ascii_lowercase().as_str() {
        "zstd" => ZstdLevel::try_new(level.try_into().unwrap_or(i32::MAX))
            .map(Compression::ZSTD)
            .map_err(|_| "zstd has levels 1 to 22".to_owned()),
        "gzip" => {
            GzipLevel::try_new(level).map(Compression::GZIP).map_err(|_| "gzip has levels 0 to 9".to_owned())
        }
        "snappy" => Ok(Compression::SNAPPY),
        "lz4" | "lz4_raw" => Ok(Compression::LZ4_RAW),
        "uncompressed" | "none" => Ok(Compression::UNCOMPRESSED),
        _ => Err("it must be one of zstd, snappy, gzip, lz4, uncompressed".to_owned()),
    }
}
