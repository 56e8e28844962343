//! Flink and DuckDB on the same JSON.

use std::fs;

use anyhow::{Context, Result, ensure};
use tailrace_testkit::iceberg::{TABLE, Table};
use tailrace_testkit::python::Python;
use tailrace_testkit::{JarSet, Java, Process, Scratch, Usage};

use super::commits;
use crate::scenario::Run;

const FLINK: JarSet = JarSet::new(
    "flink",
    &[
        "org.apache.flink:flink-clients:2.1.1",
        "org.apache.flink:flink-connector-base:2.1.1",
        "org.apache.flink:flink-connector-files:2.1.1",
        "org.apache.flink:flink-streaming-java:2.1.1",
        "org.apache.flink:flink-table-common:2.1.1",
        "org.apache.flink:flink-table-runtime:2.1.1",
        "org.apache.hadoop:hadoop-client-api:3.5.0",
        "org.apache.hadoop:hadoop-client-runtime:3.5.0",
        "org.apache.iceberg:iceberg-flink-runtime-2.1:1.12.0",
        "org.slf4j:slf4j-simple:1.7.36",
        "org.xerial:sqlite-jdbc:3.54.1.0",
    ],
);
const DUCKDB: Python = Python::new("duckdb", &["duckdb==2.0.1"]);

/// How many times each reads the input. Flink's is enough to run for over 30 s.
const FLINK_COPIES: u64 = 12;
const DUCKDB_COPIES: u64 = 6;

/// Flink's rows a second between its second commit, when its code is compiled, and its last but one, when
/// both of its subtasks still have input.
pub fn time_flink(run: &Run) -> Result<(f64, Usage)> {
    let folder = with_copies(run, "flink", FLINK_COPIES)?;
    let options = ["-Xmx2g", "-XX:+UseParallelGC", "--add-opens=java.base/java.util=ALL-UNNAMED"];
    let java = options.into_iter().fold(Java::with(&FLINK)?.full_speed(), Java::option);
    let mut job = java.program("xtask/src/bench/iceberg/FlinkJob.java")?;
    job.arg(folder.path("in")).arg(folder.mkdir("warehouse")?);
    run.settle()?;
    let usage = Process::spawn(&mut job, folder.root(), "flink")?.measure()?;

    let mut commits = commits(&Table::sqlite(folder.path("warehouse"), TABLE).metadata()?);
    commits.retain(|commit| commit.added_files > 0);
    let rows = commits.last().context("Flink committed nothing")?.rows;
    ensure!(rows == FLINK_COPIES * run.input.lines, "Flink wrote {rows} rows");
    let [_, first, .., last, _] = &commits[..] else {
        anyhow::bail!("Flink made {} commits, too few for a warm rate; raise --lines", commits.len());
    };
    Ok(((last.rows - first.rows) as f64 * 1000.0 / (last.millis - first.millis) as f64, usage))
}

/// DuckDB's rows a second into one Parquet file.
pub fn time_duckdb(run: &Run) -> Result<(f64, Usage)> {
    let folder = with_copies(run, "duckdb", DUCKDB_COPIES)?;
    let mut convert = DUCKDB.program("xtask/src/bench/iceberg/convert.py")?;
    let rows = DUCKDB_COPIES * run.input.lines;
    convert.current_dir(folder.root()).arg(rows.to_string());
    run.settle()?;
    let usage = Process::spawn(&mut convert, folder.root(), "duckdb")?.measure()?;
    Ok((rows as f64 / usage.wall.as_secs_f64(), usage))
}

/// An emptied folder with hard links to the input in `in/`.
fn with_copies(run: &Run, name: &str, copies: u64) -> Result<Scratch> {
    let folder = Scratch::kept(&run.folder.path(name))?;
    let links = folder.mkdir("in")?;
    (0..copies).try_for_each(|copy| fs::hard_link(&run.input.path, links.join(format!("{copy}.log"))))?;
    Ok(folder)
}
