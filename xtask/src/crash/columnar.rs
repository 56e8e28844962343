//! Kills on the way to a Parquet and an ORC table on HDFS, which Spark then reads through the metastore.
//!
//! One agent fills both tables, so each kill hits both sinks. Neither file can be searched for a line, so a kill
//! counts if the stopped agent's ledger says that each sink had lines left.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tailrace_testkit::catalogs::{Hive, HiveVersion};
use tailrace_testkit::columnar::{NewTable, create_tables};
use tailrace_testkit::hdfs::Hdfs;
use tailrace_testkit::{Agent, BASELINE, amend, files_under, is_hidden, prefixed, spark, workload};

use super::kills::spin;
use crate::input::Feed;
use crate::probe;
use crate::scenario::Run;

const KILLS: u64 = 20;
/// The steady part: so many events a second for so many seconds, into files of so many bytes.
const RATE: u64 = 5000;
const SECONDS: u64 = 30;
const TARGET_BYTES: u64 = 2 << 20;
/// The lines of the steady part, and as many again for the kills.
pub const LINES: u64 = 2 * RATE * SECONDS;

const FILE_TYPES: [&str; 2] = ["Parquet", "ORC"];
const COLUMNS: &str = "seq bigint; ts timestamp; client string; method varchar(8); path string; status smallint; \
    bytes int; referer string; agent string; seconds decimal(6,3); trace string";

/// An agent with a channel and a sink for each table. Both are called after their file type, in lower case.
fn config(hdfs: &Hdfs, hive: &Hive, part: &str, rolls: &str) -> String {
    let mut changes =
        "agent.channels.ch.\nagent.sinks.sink.\nagent.channels = parquet orc\nagent.sinks = parquet orc
        agent.sources.src.channels = parquet orc\n"
            .to_owned();
    for name in FILE_TYPES.map(str::to_lowercase) {
        let state = format!("${{env:WORK}}/state/{name}");
        let channel = format!("type = file\ncheckpointDir = {state}/checkpoint\ndataDirs = {state}/data");
        let sink = format!(
            "type = hdfs\nchannel = {name}\nformat = json\nhdfs.fileType = {name}\nhdfs.path = {}/{name}/part={part}
            hive.metastore = {}\nhive.table = {name}\n{rolls}",
            hdfs.url(""),
            hive.uri()
        );
        changes += &(prefixed(&format!("agent.channels.{name}"), &channel) + "\n");
        changes += &(prefixed(&format!("agent.sinks.{name}"), &sink) + "\n");
    }
    amend(BASELINE, &changes)
}

pub fn run(run: &mut Run) -> Result<()> {
    let (hdfs, hive) = (Hdfs::start()?, Hive::start(HiveVersion::V3)?);
    for file_type in FILE_TYPES {
        let name = &file_type.to_lowercase();
        let (location, partition_keys) = (&hdfs.url(&format!("/{name}")), "part string");
        let table =
            NewTable { name, file_type, location, columns: COLUMNS, partition_keys, ..NewTable::default() };
        create_tables(&hive, &[table])?;
    }
    let agent = run.agent("tailrace", "")?.env("HADOOP_CONF_DIR", hdfs.conf_dir());
    let mut feed = run.input.feed(&agent.path("in/access.log"))?;

    agent.configure(config(&hdfs, &hive, "steady", &format!("hdfs.rollSize = {TARGET_BYTES}")))?;
    steady(&agent, &mut feed, run.input.lines / 2)?;
    // A new partition for each life, and files that roll within one.
    kills(run, &agent, &mut feed, |kill| {
        config(&hdfs, &hive, &format!("kill-{kill}"), "hdfs.rollCount = 1500\ncheckpointInterval = 50ms")
    })?;

    for name in FILE_TYPES.map(str::to_lowercase) {
        hdfs.download(&format!("/{name}"), &agent.path(&name))?;
        let hidden = files_under(&agent.path(&name)).iter().filter(|file| is_hidden(file)).count();
        run.judge(&format!("{name}: working files left"), hidden, 0, hidden == 0);
        judge_sizes(run, &agent, &name)?;
    }
    judge_rows(run, &hive)
}

fn steady(agent: &Agent, feed: &mut Feed, lines: u64) -> Result<()> {
    let (mut process, start) = (agent.start()?, Instant::now());
    while feed.sent < lines {
        let due = (start.elapsed().as_secs_f64() * RATE as f64) as u64;
        feed.append(due.min(lines) - feed.sent)?;
        sleep(Duration::from_millis(20));
    }
    process.wait_for("the steady lines", || delivered(agent).is_ok_and(|(least, _)| least == lines))?;
    println!("{lines} lines were sent in {} s and delivered after {:.1?}", lines / RATE, start.elapsed());
    process.terminate().map(drop)
}

/// The fewest and the most lines that a sink has delivered.
fn delivered(agent: &Agent) -> Result<(u64, u64)> {
    let status = agent.status()?;
    let [parquet, orc] = ["parquet", "orc"].map(|name| status["sinks"][name]["delivered"].as_u64());
    let (parquet, orc) = parquet.zip(orc).context("status lacks a sink")?;
    Ok((parquet.min(orc), parquet.max(orc)))
}

fn kills(run: &mut Run, agent: &Agent, feed: &mut Feed, config: impl Fn(u64) -> String) -> Result<()> {
    let (mut rng, share) = (run.rng(), feed.left() / (KILLS + 10));
    let (mut counted, mut attempts) = (0, 0);
    while counted < KILLS && feed.left() >= share {
        attempts += 1;
        agent.configure(config(attempts))?;
        let mut process = agent.start()?;
        if attempts % 5 == 0 {
            feed.append(share)?;
            spin("the agent to open its state", || Ok(probe::has_state_open(agent, &process)))?;
            sleep(Duration::from_millis(rng.u64(..300)));
        } else {
            // Recovery is over once these are delivered, so the kill finds files in every stage.
            feed.append(share / 10)?;
            let sent = feed.sent;
            process.wait_for("the backlog", || delivered(agent).is_ok_and(|(least, _)| least == sent))?;
            for _ in 0..rng.u64(3..=9) {
                sleep(Duration::from_millis(rng.u64(..150)));
                feed.append(share / 10)?;
            }
            sleep(Duration::from_millis(rng.u64(..30)));
        }
        process.kill()?;
        let (least, most) = delivered(agent)?;
        println!("kill {attempts}: {least} to {most} of {} lines delivered", feed.sent);
        counted += u64::from(most < feed.sent);
    }
    feed.append(feed.left())?;
    agent.run_until_idle()?;
    run.judge("kills", format!("{counted} of {attempts} with lines undelivered"), KILLS, counted == KILLS);
    Ok(())
}

/// Of the steady files, all but the last rolled by size.
fn judge_sizes(run: &mut Run, agent: &Agent, name: &str) -> Result<()> {
    let mut files = files_under(&agent.path(format!("{name}/part=steady")));
    files.sort();
    files.pop();
    let sizes = files
        .iter()
        .map(|file| Ok(file.metadata()?.len() * 100 / TARGET_BYTES))
        .collect::<Result<Vec<_>>>()?;
    let is_near = !sizes.is_empty() && sizes.iter().all(|percent| (90..=110).contains(percent));
    run.judge(&format!("{name}: % of rollSize"), format!("{sizes:?}"), "90 to 110", is_near);
    Ok(())
}

fn judge_rows(run: &mut Run, hive: &Hive) -> Result<()> {
    let lines = run.input.lines;
    let last: serde_json::Value = serde_json::from_str(&workload::json_line(lines - 1))?;
    let (first_millis, per_milli) = (workload::FIRST_MILLIS, workload::LINES_PER_MILLI);
    let mut checks = Vec::new();
    for name in FILE_TYPES.map(str::to_lowercase) {
        let counts = format!(
            "SELECT count(*), count(DISTINCT seq), max(seq) + 1, \
             count_if(unix_millis(ts) = {first_millis} + seq DIV {per_milli}) FROM {name}"
        );
        let what = format!("{name}: rows, distinct, highest + 1, right times");
        checks.push((what, counts, format!("[({lines}, {lines}, {lines}, {lines})]")));
        // Spark skips files and stripes by their statistics for these conditions.
        let text = |field: &str| last[field].to_string().replace('"', "'");
        let columns = ["seq", "client", "method", "path", "status", "bytes", "seconds", "trace"];
        let conditions = columns.map(|column| format!("{column} = {}", text(column))).join(" AND ");
        let at = format!("timestamp_millis({})", last["ts"]);
        let by_values = format!("SELECT count(*) FROM {name} WHERE {conditions} AND ts = {at}");
        checks.push((format!("{name}: the last row, found by its values"), by_values, "[(1,)]".to_owned()));
    }
    let differing =
        "SELECT count(*) FROM (SELECT * EXCEPT (part) FROM parquet EXCEPT SELECT * EXCEPT (part) FROM orc)";
    checks.push((
        "rows that differ between the tables".to_owned(),
        differing.to_owned(),
        "[(0,)]".to_owned(),
    ));
    let statements: Vec<_> = checks.iter().map(|(_, statement, _)| statement.clone()).collect();
    for ((what, _, expected), answer) in checks.iter().zip(spark::sql_on_hive(&hive.uri(), &statements)?) {
        run.judge(what, &answer.rows, expected, answer.rows == *expected);
    }
    Ok(())
}
