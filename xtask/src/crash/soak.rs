//! Half an hour of rotation, reloads and kills, in which nothing may grow.
//!
//! Kills fill the first third. One process then lives to the end, since a restart would hide a leak.

use std::fs::{self, File};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tailrace_testkit::{Agent, Audit, BASELINE, Process, Signal, amend, is_hidden};

use crate::probe;
use crate::scenario::Run;

/// Lines a second.
pub const RATE: u64 = 1000;
const ROTATE_SECONDS: u64 = 11;
const RELOAD_SECONDS: u64 = 7;
const KILL_SECONDS: u64 = 23;
/// What is sampled each second, and by how much its peak in the last third may exceed that in the second.
const GAUGES: [(&str, f64); 4] =
    [("MiB resident", 2.0), ("descriptors", 3.0), ("threads", 2.0), ("MiB of state", 8.0)];

pub fn run(run: &mut Run) -> Result<()> {
    let agent = run.agent("tailrace", &config(0))?.monitored(0);
    let (seconds, started) = (run.input.lines / RATE, Instant::now());
    let mut feed = run.input.feed(&agent.path("in/access.log"))?;
    let (mut audit, mut peaks, mut kills) = (Audit::new(run.input.lines), [[0.0_f64; 4]; 3], 0);
    let mut process = start(&agent)?;
    for second in 0..seconds {
        let third = (second * 3 / seconds) as usize;
        feed.append(RATE)?;
        // Not at the start: a file that leaves the pattern before any agent has seen it is never read.
        if (second + 1) % ROTATE_SECONDS == 0 {
            rotate(&agent)?;
            feed.reopen(&agent.path("in/access.log"))?;
        }
        if third == 0 && second % KILL_SECONDS == 0 {
            process.kill()?;
            process = start(&agent)?;
            kills += 1;
        } else if second % RELOAD_SECONDS == 0 {
            agent.configure(config(second))?;
            process.signal(Signal::HUP)?;
        }
        sleep((started + Duration::from_secs(second + 1)).saturating_duration_since(Instant::now()));
        ensure!(process.is_running(), "the agent exited:\n{}", process.log());
        peaks[third].iter_mut().zip(sample(&agent, &process)?).for_each(|(peak, now)| *peak = peak.max(now));
        consume(&agent, &mut audit)?;
    }
    feed.append(feed.left())?;
    let reloads = process.terminate()?.matches("configuration reloaded").count();
    agent.run_until_idle()?;
    audit.add_folder(&agent.path("out"))?;

    println!("{kills} kills, {} rotations, {reloads} reloads in the last life", seconds / ROTATE_SECONDS);
    run.at_least("reloads", reloads as f64, (seconds / RELOAD_SECONDS / 2) as f64, "in the last life");
    run.judge_audit("audit", &audit);
    for (at, (what, slack)) in GAUGES.into_iter().enumerate() {
        let (earlier, last) = (peaks[1][at], peaks[2][at]);
        let figure = format!("{earlier:.1}, then {last:.1}");
        run.judge(what, figure, format!("up by {slack} at most"), last <= earlier + slack);
    }
    Ok(())
}

/// Each version differs in its source and its sink, so that a reload restarts both.
fn config(version: u64) -> String {
    let changes = format!(
        "agent.sources.src.headers.f1.version = {version}
        agent.sinks.sink.hdfs.filePrefix = v{version}
        agent.sinks.sink.hdfs.rollInterval = 3"
    );
    amend(BASELINE, &changes)
}

fn start(agent: &Agent) -> Result<Process> {
    let mut process = agent.start()?;
    process.wait_for_log("monitoring on")?;
    Ok(process)
}

/// As logrotate does, keeping three old files.
fn rotate(agent: &Agent) -> Result<()> {
    let names = ["log.3", "log.2", "log.1", "log"].map(|end| agent.path(format!("in/access.{end}")));
    names.windows(2).filter(|pair| pair[1].exists()).try_for_each(|pair| Ok(fs::rename(&pair[1], &pair[0])?))
}

/// As a downstream job does: reads each finished file and removes it.
fn consume(agent: &Agent, audit: &mut Audit) -> Result<()> {
    let is_finished = |file: &PathBuf| !is_hidden(file) && file.extension().is_none_or(|end| end != "tmp");
    for file in agent.files("out").into_iter().filter(is_finished) {
        audit.add(File::open(&file)?)?;
        fs::remove_file(file)?;
    }
    Ok(())
}

/// In the order of [`GAUGES`].
fn sample(agent: &Agent, process: &Process) -> Result<[f64; 4]> {
    let count =
        |name: &str| fs::read_dir(format!("/proc/{}/{name}", process.id())).map(|all| all.count() as f64);
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let resident =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("the agent has ended")?;
    let resident_kib: f64 = resident.trim_end_matches("kB").trim().parse()?;
    let state_mib = probe::bytes_in(&agent.path("state")) as f64 / f64::from(1 << 20);
    Ok([resident_kib / 1024.0, count("fd")?, count("task")?, state_mib])
}
