//! The `iceberg` sink: its speed beside Flink's, and what each checkpoint interval gives and costs.

pub mod freshness;
mod peers;
pub mod speed;

use serde_json::Value;

/// What a snapshot's summary says.
pub struct Commit {
    pub millis: u64,
    pub is_append: bool,
    added_files: u64,
    pub added_bytes: u64,
    pub live_files: u64,
    pub rows: u64,
}

/// The snapshots in a table's metadata, oldest first.
pub fn commits(metadata: &Value) -> Vec<Commit> {
    let mut snapshots: Vec<&Value> = metadata["snapshots"].as_array().into_iter().flatten().collect();
    snapshots.sort_by_key(|snapshot| snapshot["sequence-number"].as_u64());
    let commit = |snapshot: &Value| {
        let summary = &snapshot["summary"];
        let number = |key: &str| summary[key].as_str().and_then(|text| text.parse().ok()).unwrap_or(0);
        Commit {
            millis: snapshot["timestamp-ms"].as_u64().unwrap_or(0),
            is_append: summary["operation"] == "append",
            added_files: number("added-data-files"),
            added_bytes: number("added-files-size"),
            live_files: number("total-data-files"),
            rows: number("total-records"),
        }
    };
    snapshots.into_iter().map(commit).collect()
}

/// The bytes of all data files written, for each byte that checkpoints wrote.
fn write_amplification(commits: &[Commit]) -> f64 {
    let appended: u64 =
        commits.iter().filter(|commit| commit.is_append).map(|commit| commit.added_bytes).sum();
    commits.iter().map(|commit| commit.added_bytes).sum::<u64>() as f64 / appended as f64
}
