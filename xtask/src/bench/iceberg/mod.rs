//! The `iceberg` sink: its speed beside Flink's, and what each checkpoint interval gives and costs.

mod freshness;
mod peers;
mod speed;

use anyhow::{Context, Result};
use serde_json::Value;
use tailrace_testkit::iceberg::Table;

use crate::input::Format;
use crate::scenario::Scenario;

pub const ALL: &[Scenario] = &[
    Scenario {
        name: "iceberg",
        about: "JSON into typed columns for 30 s, beside Flink and DuckDB",
        lines: 1_000_000,
        format: Format::Json,
        run: speed::run,
    },
    Scenario {
        name: "iceberg-freshness",
        about: "the time until a row can be queried, at 5,000 events/s of 1.2 KB",
        lines: 300_000,
        format: Format::Json,
        run: freshness::at_default,
    },
    Scenario {
        name: "iceberg-intervals",
        about: "freshness, files, write amplification and recovery at 1 s, 5 s, 1 min and 5 min",
        // Ends just before the second checkpoint of the slowest, which is the worst time for a crash.
        lines: 595_000,
        format: Format::Json,
        run: freshness::at_four_intervals,
    },
];

/// What a snapshot's summary says.
struct Commit {
    millis: u64,
    is_append: bool,
    added_files: u64,
    added_bytes: u64,
    live_files: u64,
    rows: u64,
}

/// The table's snapshots, oldest first.
fn commits(table: &Table) -> Result<Vec<Commit>> {
    let metadata = table.metadata()?;
    let mut snapshots: Vec<&Value> =
        metadata["snapshots"].as_array().context("no snapshots")?.iter().collect();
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
    Ok(snapshots.into_iter().map(commit).collect())
}

/// The bytes of all data files written, for each byte that checkpoints wrote.
fn write_amplification(commits: &[Commit]) -> f64 {
    let appended: u64 =
        commits.iter().filter(|commit| commit.is_append).map(|commit| commit.added_bytes).sum();
    commits.iter().map(|commit| commit.added_bytes).sum::<u64>() as f64 / appended as f64
}
