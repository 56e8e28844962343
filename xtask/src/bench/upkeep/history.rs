//! Whether commits get slower, or metadata larger, as a table grows old.

use anyhow::{Context, Result};

use super::stream::{Metadata, Stream};
use crate::probe;
use crate::scenario::Run;

/// How many of the latest snapshots a commit time is taken over.
const WINDOW: usize = 300;
const REPORT_EVERY: u64 = 4000;

pub fn run(run: &mut Run) -> Result<()> {
    // The clock runs some hundred times faster than at 5 s, and so must the grace period.
    let mut stream = Stream::start(run, &["checkpointInterval = 1ms", "upkeep.gracePeriod = 2s"])?;
    let mut measure = |commits: u64| -> Result<[f64; 3]> {
        let table = stream.feed_until(|table| table.commits() >= commits)?;
        let folder = probe::bytes_in(&stream.agent.path("warehouse/db/logs/metadata"));
        let (millis, snapshots) = (commit_millis(&table)?, table.snapshots().len());
        println!(
            "after {} commits: {millis:.1} ms each, {snapshots} snapshots, a metadata file of {} bytes, \
             and {folder} bytes in its folder",
            table.commits(),
            table.bytes
        );
        Ok([millis, table.bytes as f64, folder as f64])
    };
    let early = measure(1000.min(run.input.lines / 2))?;
    for commits in (REPORT_EVERY..run.input.lines).step_by(REPORT_EVERY as usize) {
        measure(commits)?;
    }
    let late = measure(run.input.lines)?;
    for (index, what) in ["commit time", "metadata file", "metadata folder"].into_iter().enumerate() {
        run.at_most(what, late[index] / early[index], 2.0, "times the early one");
    }
    stream.finish(run, |_| false).map(drop)
}

/// Checkpoints follow each other without a pause, so this includes their files and all waiting for upkeep.
fn commit_millis(table: &Metadata) -> Result<f64> {
    let latest = table.snapshots().into_iter().rev().take(WINDOW);
    let times: Vec<_> = latest.filter(|commit| commit.is_append).map(|commit| commit.millis as f64).collect();
    let (last, first) = times.first().zip(times.last()).context("no appends")?;
    Ok((last - first) / (times.len() - 1) as f64)
}
