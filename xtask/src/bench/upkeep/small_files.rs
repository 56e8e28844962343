//! An hour's worth of checkpoints into one partition: how many files, and how often a byte is written.

use anyhow::{Context, Result};
use tailrace_testkit::iceberg::Reader;

use super::stream::{Stream, newest};
use crate::scenario::Run;

/// No snapshot expires, so every file that was ever committed is still in the folder.
const MOST_COPIES: &str = "
import collections, glob, pyarrow.parquet
copies = collections.Counter()
for path in glob.glob(load().location().removeprefix('file://') + '/data/*.parquet'):
    copies.update(pyarrow.parquet.read_table(path, columns=['seq'])['seq'].to_pylist())
print(max(copies.values()))";

pub fn run(run: &mut Run) -> Result<()> {
    let keys = ["checkpointInterval = 20ms", "upkeep.quietAfter = 5s", "upkeep.gracePeriod = 1d"];
    let mut stream = Stream::start(run, &keys)?;
    stream.feed_until(|table| table.commits() >= run.input.lines)?;
    let lines = stream.lines;
    stream.wait_until("the final merge", |table| {
        table.snapshots().last().is_some_and(|newest| newest.rows == lines && newest.live_files == 1)
    })?;
    let (agent, table) = stream.finish(run, |_| false)?;

    let metadata = newest(&agent).context("no metadata")?;
    let snapshots = metadata.snapshots();
    let all: u64 = snapshots.iter().map(|commit| commit.added_bytes).sum();
    let appended: u64 =
        snapshots.iter().filter(|commit| commit.is_append).map(|commit| commit.added_bytes).sum();
    println!("{} checkpoints wrote {appended} bytes, and merges {}", metadata.commits(), all - appended);
    let most = snapshots.iter().map(|commit| commit.live_files).max().unwrap_or(0);
    run.at_most("live files in any snapshot", most as f64, 30.0, "files");
    run.at_most("live files once quiet", table.files(Reader::Java)?.len() as f64, 1.0, "files");
    run.at_most("writes of any one row", table.python(MOST_COPIES)?.parse()?, 4.0, "times");
    Ok(())
}
