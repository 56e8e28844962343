//! What following files costs: many at once, many that come and go, and multiline records.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Command;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use tailrace_core::RealHost;
use tailrace_core::channel::{ChannelContext, SourceRecord};
use tailrace_core::plan::Registry;
use tailrace_testkit::{Agent, BASELINE, Process, amend};

use super::timing::compare;
use crate::probe;
use crate::scenario::Run;

const FILES: u64 = 10_000;
const ACTIVE: u64 = 100;
const CHURNING: u64 = 1_000;

pub fn many_files(run: &mut Run) -> Result<()> {
    let agent =
        run.agent("tailrace", &amend(BASELINE, "agent.sources.src.filegroups.f1 = ${env:WORK}/in/**/.*log"))?;
    let mut dealer = Dealer::new(run)?;
    let name = |file: u64| format!("in/{}/{file}.log", file % 7);
    dealer.deal(&agent, (0..FILES).map(name))?;
    let mut process = start_with_few_descriptors(run, &agent)?;
    dealer.wait(&agent, &mut process)?;
    println!("{FILES} files found and read: {}", process.usage()?);
    while dealer.deal(&agent, (0..ACTIVE).map(|file| name(file * (FILES / ACTIVE))))? {
        sleep(Duration::from_millis(5));
    }
    dealer.wait(&agent, &mut process)?;

    let after = super::quiet::watch_idle(run, &process, 2.0)?;
    run.at_most("memory", after.resident_mib, 64.0, "MiB");
    process.terminate()?;

    // A restart holds every stored cursor at once.
    let restart = agent.start_with(&["--until-idle"])?.measure()?;
    println!("restart: {restart}");
    run.at_most("memory after a restart", restart.resident_mib, 64.0, "MiB");
    run.exactly_once(&agent.path("out"))
}

/// Each round replaces every file while the agent runs, and then stops it to look into its channel.
pub fn churn(run: &mut Run) -> Result<()> {
    let agent = run.agent("tailrace", BASELINE)?;
    let mut dealer = Dealer::new(run)?;
    let mut stored = Vec::new();
    for round in 0..run.input.lines.div_ceil(CHURNING) {
        let mut process = start_with_few_descriptors(run, &agent)?;
        let old = agent.files("in");
        dealer.deal(&agent, (0..CHURNING).map(|file| format!("in/{round:04}-{file:04}.log")))?;
        dealer.wait(&agent, &mut process)?;
        old.iter().try_for_each(fs::remove_file)?;
        let is_forgotten = || {
            let positions = agent.read("state/taildir_position.json");
            positions.is_ok_and(|json| {
                json.matches("inode").count() == agent.files("in").len()
                    && json.contains(&format!("{round:04}-"))
            })
        };
        process.wait_for("the old files to leave the position file", is_forgotten)?;
        process.terminate()?;
        let (cursors, bytes) = stored_cursors(&agent)?;
        println!("after {} files: {cursors} cursors in {bytes} bytes", (round + 1) * CHURNING);
        stored.push(bytes as f64);
    }
    let most = stored.iter().copied().fold(0.0, f64::max);
    run.at_most("stored cursors", most / stored[0], 1.5, "times those of the first 1,000 files");
    run.exactly_once(&agent.path("out"))
}

pub fn multiline(run: &mut Run) -> Result<()> {
    // One client address in five ends in 0 or 1, so records have five lines on average.
    let config =
        amend(BASELINE, "agent.sources.src.multiline.startPattern = ^([0-9]{1,3}[.]){3}[0-9]*[01][ ]");
    let [plain, joined] = compare(run, [("plain", BASELINE), ("joined", &config)])?;
    run.at_least("rate", plain.wall.div_duration_f64(joined.wall), 0.5, "times the plain rate");
    run.exactly_once(&run.folder.path("joined/out"))
}

/// Hands out the input's lines to files.
struct Dealer {
    input: BufReader<File>,
    bytes: u64,
}

impl Dealer {
    fn new(run: &Run) -> Result<Self> {
        Ok(Self { input: BufReader::new(File::open(&run.input.path)?), bytes: 0 })
    }

    /// Appends a line to each file, and returns whether the input sufficed.
    fn deal(&mut self, agent: &Agent, files: impl Iterator<Item = String>) -> Result<bool> {
        for file in files {
            let mut line = Vec::new();
            if self.input.read_until(b'\n', &mut line)? == 0 {
                return Ok(false);
            }
            self.bytes += line.len() as u64;
            agent.append(file, line)?;
        }
        Ok(true)
    }

    fn wait(&self, agent: &Agent, process: &mut Process) -> Result<()> {
        process.wait_for("the lines written so far", || probe::bytes_in(&agent.path("out")) >= self.bytes)
    }
}

fn start_with_few_descriptors(run: &Run, agent: &Agent) -> Result<Process> {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -n 1024 && exec "$0" agent -f flume.conf"#]).arg(&run.binary);
    agent.prepare(&mut shell);
    Process::spawn(&mut shell, &agent.path("logs"), "agent")
}

/// How many cursors a stopped agent's channel holds, and their size.
fn stored_cursors(agent: &Agent) -> Result<(usize, usize)> {
    let mut registry = Registry::default();
    tailrace_channel::register(&mut registry);
    let file = registry.channels.iter().find(|channel| channel.name == "file").context("no file channel")?;
    let [data, checkpoint] =
        ["state/data", "state/checkpoint"].map(|name| agent.path(name).display().to_string());
    let plan =
        tailrace_core::testing::configure(file, &[("dataDirs", &data), ("checkpointDir", &checkpoint)])?;
    let host = Arc::new(RealHost::default());
    let channel = (plan.open)(ChannelContext { name: "ch".into(), default_dir: data.into(), host })?;
    let SourceRecord { streams, counts } = channel.producer("src").stored();
    anyhow::ensure!(!counts.is_empty(), "the channel knows no source");
    channel.close()?;
    Ok((streams.len(), streams.iter().map(|(name, stream)| name.len() + stream.cursor.state.len()).sum()))
}
