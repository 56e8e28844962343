//! An hour's worth of checkpoints into one partition: how many files, and how often a byte is written.

use anyhow::{Context, Result};
use tailrace_testkit::iceberg::Reader;

use super::stream::{Stream, figure, newest};
use crate::input::Format;
use crate::scenario::{Run, Scenario};

pub const SCENARIO: Scenario = Scenario {
    name: "iceberg-files",
    about: "live files and writes per byte over 720 checkpoints (--lines) into one partition",
    lines: 720,
    format: Format::Json,
    run,
};

/// No snapshot expires, so every file that was ever committed is still in the folder.
const MOST_COPIES: &str = "
import collections, glob, pyarrow.parquet
copies = collections.Counter()
for path in glob.glob(load().location().removeprefix('file://') + '/data/*.parquet'):
    copies.update(pyarrow.parquet.read_table(path, columns=['seq'])['seq'].to_pylist())
print(max(copies.values()))";

fn run(run: &mut Run) -> Result<()> {
    let keys = ["checkpointInterval = 20ms", "upkeep.quietAfter = 5s", "upkeep.gracePeriod = 1d"];
    let mut stream = Stream::start(run, &keys)?;
    stream.feed_until(|table| table.commits() >= run.input.lines)?;
    let lines = stream.lines;
    stream.wait_until("the final merge", |table| {
        table.current("total-records") == lines && table.current("total-data-files") == 1
    })?;
    let (agent, table) = stream.finish(run, |_| false)?;

    let metadata = newest(&agent).context("no metadata")?;
    let snapshots = metadata.snapshots();
    let bytes = |operation: &str| -> u64 {
        let alike = snapshots.iter().filter(|snapshot| snapshot["summary"]["operation"] == operation);
        alike.map(|snapshot| figure(snapshot, "added-files-size")).sum()
    };
    let (appended, merged) = (bytes("append"), bytes("replace"));
    println!("{} checkpoints wrote {appended} bytes, and merges {merged}", metadata.commits());
    let most = snapshots.iter().map(|snapshot| figure(snapshot, "total-data-files")).max().unwrap_or(0);
    run.at_most("live files in any snapshot", most as f64, 30.0, "files");
    run.at_most("live files once quiet", table.files(Reader::Java)?.len() as f64, 1.0, "files");
    run.at_most("writes of any one row", table.python(MOST_COPIES)?.parse()?, 4.0, "times");
    Ok(())
}
