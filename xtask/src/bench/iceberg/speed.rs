//! The sustained rate from a file of JSON to a table, through the file channel and with upkeep on.
//!
//! The agent tails one file that holds the input as many times over as it takes to last long enough.

use std::fs::{self, File};

use anyhow::{Result, ensure};
use tailrace_testkit::Usage;
use tailrace_testkit::iceberg::{TABLE, Table, config};

use super::{commits, peers, write_amplification};
use crate::bench::timing;
use crate::input::Input;
use crate::scenario::Run;

const SUSTAINED_SECONDS: u64 = 30;
/// The rate that the first file is sized for.
const EXPECTED_ROWS_PER_SECOND: u64 = 700_000;

/// Prints the fewest and the most copies of any `seq`, and how many values there are.
const COUNT_COPIES: &str = "
import pyarrow.compute as pc
counts = pc.value_counts(load().scan(selected_fields=('seq',)).to_arrow().column(0)).field('counts')
print(pc.min(counts), pc.max(counts), len(counts))";

pub fn run(run: &mut Run) -> Result<()> {
    let seconds = run.options.watch.min(SUSTAINED_SECONDS);
    let mut log = Input { path: run.folder.path("repeated.log"), lines: 0, bytes: 0 };
    let (mut rounds, mut rows) = (Vec::new(), (seconds * EXPECTED_ROWS_PER_SECOND).max(1));
    while rounds.len() < run.options.rounds as usize {
        extend(&mut log, &run.input, rows)?;
        match time_tailrace(run, &log)? {
            (rate, usage) if usage.wall.as_secs() < seconds => rows = (rate * seconds as f64 * 1.1) as u64,
            round => rounds.push(round),
        }
    }
    fs::remove_file(&log.path)?;
    let (mut rates, usages): (Vec<f64>, Vec<Usage>) = rounds.into_iter().unzip();
    rates.sort_by(f64::total_cmp);
    let rate = rates[rates.len() / 2];
    let usage = timing::typical(&usages)?;
    run.at_least("sustained for", usage.wall.as_secs_f64(), SUSTAINED_SECONDS as f64, "s");
    run.at_most("resident memory", usage.resident_mib, 256.0, "MiB");

    let (duckdb_rate, duckdb) = peers::time_duckdb(run)?;
    println!("DuckDB, one file and no table: {duckdb_rate:.0} rows/s; {duckdb}");
    let (flink_rate, flink) = peers::time_flink(run)?;
    println!("Flink once warm: {flink_rate:.0} rows/s; {flink}");
    println!("median of Tailrace: {rate:.0} rows/s; {usage}");
    let (speed, memory) = (rate / flink_rate, usage.resident_mib / flink.resident_mib);
    run.at_least("speed", speed, 1.5, "times Flink's warm rate");
    let verdict = if speed >= 2.0 && memory <= 0.2 { "met" } else { "not met" };
    println!("twice Flink's rate in a fifth of its memory: {verdict} ({speed:.2} times, in {memory:.2})");
    Ok(())
}

/// Appends copies of `input` until `log` has at least `lines` lines.
fn extend(log: &mut Input, input: &Input, lines: u64) -> Result<()> {
    let mut file = File::options().create(true).append(true).open(&log.path)?;
    while log.lines < lines {
        log.bytes += std::io::copy(&mut File::open(&input.path)?, &mut file)?;
        log.lines += input.lines;
    }
    Ok(())
}

/// Rows a second, from the start of the process to its exit after the last commit.
fn time_tailrace(run: &Run, log: &Input) -> Result<(f64, Usage)> {
    let agent = run.agent("tailrace", &config("compression = zstd\ncompressionLevel = 3"))?;
    fs::hard_link(&log.path, agent.path("in/access.log"))?;
    run.settle()?;
    log.warm()?;
    let usage = timing::time_tailrace(&agent)?;
    fs::remove_file(agent.path("in/access.log"))?;

    let copies = log.lines / run.input.lines;
    let (table, lines) = (Table::sqlite(agent.path("warehouse"), TABLE), run.input.lines);
    let found = table.python(COUNT_COPIES)?;
    ensure!(found == format!("{copies} {copies} {lines}"), "not {copies} copies of {lines} rows: {found}");
    let (rows, commits) = (log.lines as f64, commits(&table.metadata()?));
    let rate = rows / usage.wall.as_secs_f64();
    println!(
        "Tailrace: {rate:.0} rows/s; {usage}; {:.2} CPU µs a row; {} commits; each byte written {:.2} times",
        usage.cpu.as_secs_f64() * 1e6 / rows,
        commits.len(),
        write_amplification(&commits)
    );
    Ok((rate, usage))
}
