//! A steady log, and how long each line takes until PyIceberg sees it in the table.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use tailrace_testkit::iceberg::{COLUMNS, Reader, TABLE, Table, config};
use tailrace_testkit::{Agent, Process, workload};

use super::{commits, write_amplification};
use crate::bench::timing::time_tailrace;
use crate::scenario::Run;

const EVENT_BYTES: usize = 1200;
/// How often lines are appended.
const TICK: Duration = Duration::from_millis(20);

/// An agent at work, and the reader that watches its table.
struct Flow {
    agent: Agent,
    table: Table,
    process: Process,
    watcher: Process,
}

/// A time in milliseconds since 1970, and how many lines there were by then.
type Moment = (u64, u64);

pub fn at_default(run: &mut Run) -> Result<()> {
    let mut flow = Flow::start(run, "tailrace", "")?;
    let appended = feed(run, &[&flow], 5000)?;
    let lines = run.input.lines;
    let Flow { process, watcher, .. } = &mut flow;
    process
        .wait_for("the last rows", || sightings(watcher).last().is_some_and(|&(_, rows)| rows == lines))?;
    let ages = ages(&appended, &sightings(watcher))?;
    let (median, slowest) = (percentile(&ages, 50), percentile(&ages, 100));
    println!("median {median:.2} s, slowest {slowest:.2} s; {}", process.usage()?);
    run.at_most("99% of rows are queryable within", percentile(&ages, 99), 6.0, "s");
    flow.process.terminate()?;
    run.judge_audit("the table", &flow.table.audit(Reader::Python, lines)?);
    Ok(())
}

pub fn at_four_intervals(run: &mut Run) -> Result<()> {
    const INTERVALS: [&str; 4] = ["1s", "5s", "1m", "5m"];
    let start = |interval: &&str| Flow::start(run, interval, &format!("checkpointInterval = {interval}"));
    let flows = INTERVALS.iter().map(start).collect::<Result<Vec<_>>>()?;
    let appended = feed(run, &flows.iter().collect::<Vec<_>>(), 1000)?;
    let crash =
        |Flow { agent, table, process, watcher }| process.kill().map(|_| (agent, table, sightings(&watcher)));
    let crashed = flows.into_iter().map(crash).collect::<Result<Vec<_>>>()?;

    let mut report = "| Interval | Median | 99% | Files written | Most live files | Each byte written | Redone after a crash | Recovery |\n\
                      |---|---|---|---|---|---|---|---|\n"
        .to_owned();
    for (interval, (agent, table, seen)) in INTERVALS.iter().zip(crashed) {
        let recovery = time_tailrace(&agent)?.wall.as_secs_f64();
        let redone = run.input.lines - seen.last().map_or(0, |&(_, rows)| rows);
        let commits = commits(&table.metadata()?);
        let written: u64 =
            commits.iter().filter(|commit| commit.is_append).map(|commit| commit.added_files).sum();
        let live = commits.iter().map(|commit| commit.live_files).max().unwrap_or(0);
        let freshness = ages(&appended, &seen).map_or("no commit | ".to_owned(), |ages| {
            format!("{:.1} s | {:.1} s", percentile(&ages, 50), percentile(&ages, 99))
        });
        report += &format!(
            "| {interval} | {freshness} | {written} | {live} | {:.2} times | {redone} events | {recovery:.2} s |\n",
            write_amplification(&commits)
        );
        run.judge_audit(&format!("the table at {interval}"), &table.audit(Reader::Python, run.input.lines)?);
    }
    println!("{report}");
    Ok(())
}

impl Flow {
    fn start(run: &Run, name: &str, keys: &str) -> Result<Self> {
        let agent = run.agent(name, &config(&format!("schema = {COLUMNS}, message string\n{keys}")))?;
        agent.write("in/access.log", "")?;
        let mut process = agent.start()?;
        process.wait_for_log("created table")?;
        let table = Table::sqlite(agent.path("warehouse"), TABLE);
        let mut watcher =
            Process::spawn(&mut table.command(Reader::Python, "watch")?, agent.root(), "watcher")?;
        watcher.wait_for_log(" 0\n")?;
        Ok(Self { agent, table, process, watcher })
    }
}

/// Appends the input to every flow's log at `rate` lines a second, and returns when each append began.
fn feed(run: &Run, flows: &[&Flow], rate: u64) -> Result<Vec<Moment>> {
    let mut lines = BufReader::new(File::open(&run.input.path)?).lines();
    let (start, mut sent, mut appended) = (Instant::now(), 0, Vec::new());
    while sent < run.input.lines {
        std::thread::sleep(TICK);
        let due = run.input.lines.min(start.elapsed().as_millis() as u64 * rate / 1000);
        let text = (sent..due)
            .zip(&mut lines)
            .map(|(seq, line)| Ok(padded(&line?, seq)))
            .collect::<Result<String>>()?;
        sent = due;
        appended.push((SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64, sent));
        flows.iter().try_for_each(|flow| flow.agent.append("in/access.log", &text))?;
    }
    Ok(appended)
}

/// The line with a `message` of other log lines, which compresses as logs do.
fn padded(line: &str, seq: u64) -> String {
    let mut text = format!("{},\"message\":\"", line.trim_end().trim_end_matches('}'));
    let length = EVENT_BYTES.max(text.len());
    for other in seq * 4.. {
        if text.len() >= length {
            break;
        }
        text += &workload::line(other).replace('"', "'");
    }
    text.truncate(length);
    text + "\"}\n"
}

fn sightings(watcher: &Process) -> Vec<Moment> {
    let moment = |line: &str| {
        let (millis, rows) = line.strip_suffix('\n')?.split_once(' ')?;
        Some((millis.parse().ok()?, rows.parse().ok()?))
    };
    watcher.log().split_inclusive('\n').filter_map(moment).collect()
}

/// For each line that was seen, the milliseconds from its append until then, sorted. One sink commits the
/// lines of one file in order, so a count of rows says which.
fn ages(appended: &[Moment], seen: &[Moment]) -> Result<Vec<u64>> {
    let time_of = |moments: &[Moment], line: u64| {
        let found = moments.get(moments.partition_point(|&(_, lines)| lines <= line));
        found.map(|&(millis, _)| millis).context("the table has more rows than were sent")
    };
    let age = |line| Ok(time_of(seen, line)?.saturating_sub(time_of(appended, line)?));
    let mut ages = (0..seen.last().map_or(0, |&(_, rows)| rows)).map(age).collect::<Result<Vec<_>>>()?;
    ensure!(!ages.is_empty(), "no row was seen");
    ages.sort_unstable();
    Ok(ages)
}

/// In seconds.
fn percentile(ages: &[u64], percent: usize) -> f64 {
    ages[(ages.len() * percent).div_ceil(100).max(1) - 1] as f64 / 1000.0
}
