//! An agent that is fed steadily, and its table's metadata as the agent writes it.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;
use tailrace_testkit::iceberg::{Reader, Table, config};
use tailrace_testkit::{Agent, PATIENCE, Process, workload};

use crate::bench::iceberg::{Commit, commits};
use crate::scenario::Run;

const LINE_EVERY: Duration = Duration::from_millis(1);
/// Feeding pauses while the metadata is parsed.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Stream {
    pub agent: Agent,
    pub table: Table,
    /// How many lines have been fed.
    pub lines: u64,
    process: Process,
}

/// One version of the table.
pub struct Metadata {
    pub json: Value,
    pub bytes: u64,
}

impl Stream {
    /// `keys` are the sink's, without its prefix.
    pub fn start(run: &Run, keys: &[&str]) -> Result<Self> {
        let agent = run.agent("tailrace", &config(&keys.join("\n")))?;
        let table = Table::sqlite(agent.path("warehouse"), "db.logs");
        Ok(Self { process: agent.start()?, agent, table, lines: 0 })
    }

    /// Feeds lines until the table satisfies `is_enough`. It fails if commits stop.
    pub fn feed_until(&mut self, mut is_enough: impl FnMut(&Metadata) -> bool) -> Result<Metadata> {
        let (mut commits, mut progress) = (0, Instant::now());
        loop {
            let started = Instant::now();
            while started.elapsed() < LOOK_EVERY {
                self.agent.append("in/access.log", workload::json_line(self.lines) + "\n")?;
                self.lines += 1;
                sleep(LINE_EVERY);
            }
            match newest(&self.agent) {
                Some(metadata) if is_enough(&metadata) => return Ok(metadata),
                Some(metadata) if metadata.commits() > commits => {
                    (commits, progress) = (metadata.commits(), Instant::now());
                }
                _ => {}
            }
            let is_alive = self.process.is_running() && progress.elapsed() < PATIENCE;
            ensure!(is_alive, "the agent has stopped committing\n{}", self.process.log());
        }
    }

    /// Waits, without feeding, until the table satisfies `is_done`.
    pub fn wait_until(&mut self, what: &str, is_done: impl Fn(&Metadata) -> bool) -> Result<()> {
        self.process.wait_for(what, || newest(&self.agent).is_some_and(|metadata| is_done(&metadata)))
    }

    /// Delivers the rest, and judges that both readers find every line once, apart from the `deleted`.
    pub fn finish(self, run: &mut Run, deleted: impl Fn(u64) -> bool) -> Result<(Agent, Table)> {
        println!("the agent used: {}", self.process.usage()?);
        let log = self.process.terminate()?;
        log.lines().filter(|line| line.contains("upkeep will")).take(5).for_each(|line| println!("{line}"));
        self.agent.run_until_idle()?;
        let expected: Vec<_> = (0..self.lines).filter(|seq| !deleted(*seq)).collect();
        for reader in Reader::BOTH {
            let found = self.table.seqs(reader)?;
            let target = format!("{}, each once", expected.len());
            run.judge(&format!("rows read with {reader:?}"), found.len(), target, found == expected);
        }
        Ok((self.agent, self.table))
    }
}

/// The newest metadata file, unless it is still being written.
pub fn newest(agent: &Agent) -> Option<Metadata> {
    let files = fs::read_dir(agent.path("warehouse/db/logs/metadata")).ok()?.flatten();
    let version = |name: &str| name.strip_suffix(".metadata.json")?.split('-').next()?.parse::<u64>().ok();
    let (_, path) =
        files.filter_map(|file| Some((version(file.file_name().to_str()?)?, file.path()))).max()?;
    let bytes = fs::read(path).ok()?;
    Some(Metadata { json: serde_json::from_slice(&bytes).ok()?, bytes: bytes.len() as u64 })
}

impl Metadata {
    /// How many checkpoints have been committed.
    pub fn commits(&self) -> u64 {
        let properties = self.json["properties"].as_object().into_iter().flatten();
        let writers = properties.filter(|(key, _)| key.starts_with("tailrace.writer."));
        writers
            .filter_map(|(_, text)| serde_json::from_str::<Value>(text.as_str()?).ok()?["turn"].as_u64())
            .sum()
    }

    /// Oldest first.
    pub fn snapshots(&self) -> Vec<Commit> {
        commits(&self.json)
    }
}
