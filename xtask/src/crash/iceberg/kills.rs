//! Kills aimed at each stage of a checkpoint and at merges, which show themselves by the files they make.
//!
//! A kill counts only if what it was aimed at had not reached the table, as PyIceberg reads it afterwards; or,
//! in a commit, if the next start finds the intent open.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use tailrace_testkit::iceberg::{Follower, TABLE, Table};
use tailrace_testkit::{Agent, PATIENCE, Process, files_under};

use crate::crash::kills::spin;
use crate::input::Feed;
use crate::probe;
use crate::scenario::Run;

/// How many kills of each kind must count.
const WANTED: [(Aim, u64); 4] = [(Aim::Writing, 8), (Aim::Commit, 10), (Aim::Merge, 8), (Aim::Recovery, 4)];
const MOST_LIVES: u64 = 150;
/// A life's input comes in this many parts, with this pause between them.
const STEPS: u64 = 40;
const STEP: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Aim {
    /// A checkpoint's data file has appeared.
    Writing,
    /// A manifest list has appeared, which a commit writes before it swaps the table's metadata.
    Commit,
    /// A merged data file has appeared.
    Merge,
    /// The agent has just opened its state, with events undelivered.
    Recovery,
}

impl Aim {
    /// Files are called `tailrace-TABLE-PURPOSE-RANDOM`, and the purpose starts with `a`, `m` or `s`.
    fn is_shown_by(self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let (purpose, extension) = match self {
            Self::Merge => ('m', ".parquet"),
            Self::Commit => ('s', ".avro"),
            Self::Writing | Self::Recovery => ('a', ".parquet"),
        };
        name.starts_with("tailrace-")
            && name.ends_with(extension)
            && name.split('-').nth(2).is_some_and(|part| part.starts_with(purpose))
    }
}

/// Runs of an agent that tails `in/access.log`, each ended by `kill -9`.
pub struct Kills<'a> {
    agent: &'a Agent,
    warehouse: PathBuf,
    table: Follower,
    feed: Feed,
    rng: Rng,
    counted: BTreeMap<Aim, u64>,
    /// The rows that the table had after the last kill.
    rows: u64,
    /// Whether the last kill was aimed at a commit, and the next start has to say whether it hit.
    awaits_verdict: bool,
}

impl<'a> Kills<'a> {
    /// `warehouse` holds the table and `catalog.db`.
    pub fn new(run: &Run, agent: &'a Agent, warehouse: &Path) -> Result<Self> {
        Ok(Self {
            agent,
            warehouse: warehouse.to_owned(),
            table: Table::sqlite(warehouse, TABLE).follow()?,
            feed: run.input.feed(&agent.path("in/access.log"))?,
            rng: run.rng(),
            counted: BTreeMap::new(),
            rows: 0,
            awaits_verdict: false,
        })
    }

    /// Makes the kills, then lets the agent deliver the rest of the input and exit.
    pub fn finish(mut self, run: &mut Run) -> Result<()> {
        let mut first = self.agent.start()?;
        first.wait_for_log("created table")?;
        first.terminate()?;
        let mut lives = 0;
        while let Some(aim) = self.next_aim().filter(|_| lives < MOST_LIVES && self.feed.left() > 0) {
            lives += 1;
            let has_hit = if aim == Aim::Recovery { self.kill_in_recovery()? } else { self.kill_at(aim)? };
            *self.counted.entry(aim).or_default() += u64::from(has_hit);
            println!("killed at {aim:?}: {} of {} rows are in the table", self.rows, self.feed.sent);
        }
        self.feed.append(self.feed.left())?;
        let log = self.agent.run_until_idle()?;
        self.take_verdict(&log);
        for (aim, wanted) in WANTED {
            let what = format!("kills that interrupted {aim:?}, of {lives} in all");
            run.at_least(&what, self.count(aim) as f64, wanted as f64, "kills");
        }
        Ok(())
    }

    fn count(&self, aim: Aim) -> u64 {
        self.counted.get(&aim).copied().unwrap_or(0)
    }

    /// Lines for each step of a life. The input lasts however many kills miss, as each takes a share of the rest.
    fn step_lines(&self) -> u64 {
        let missing: u64 =
            WANTED.into_iter().map(|(aim, wanted)| wanted.saturating_sub(self.count(aim))).sum();
        (self.feed.left() / (2 * missing + 4) / STEPS).max(1)
    }

    /// The kind that is furthest behind.
    fn next_aim(&self) -> Option<Aim> {
        let can_recover = self.rows < self.feed.sent && !self.awaits_verdict;
        let short = WANTED.into_iter().filter(|&(aim, wanted)| self.count(aim) < wanted);
        let (aim, _) = short.min_by_key(|&(aim, wanted)| self.count(aim) * 100 / wanted)?;
        Some(if aim == Aim::Recovery && !can_recover { Aim::Writing } else { aim })
    }

    fn kill_at(&mut self, aim: Aim) -> Result<bool> {
        let mut process = self.agent.start()?;
        let calm_steps = self.rng.u64(STEPS / 2..STEPS);
        let file = self.feed_until(&mut process, aim, calm_steps)?;
        if aim == Aim::Commit {
            sleep(Duration::from_micros(self.rng.u64(..6_000)));
        }
        let log = process.kill()?;
        self.take_verdict(&log);
        self.awaits_verdict = aim == Aim::Commit;
        let live = self.read_table()?;
        let is_live = |name: &str| live.iter().any(|path| path.ends_with(name));
        let name = file.as_ref().and_then(|file| file.file_name()?.to_str());
        Ok(aim != Aim::Commit && name.is_some_and(|name| !is_live(name)))
    }

    /// Feeds the agent, and after `calm_steps` watches for a new file that shows the aim. Returns it, or
    /// nothing if the input runs out.
    fn feed_until(&mut self, process: &mut Process, aim: Aim, calm_steps: u64) -> Result<Option<PathBuf>> {
        let shown =
            |warehouse: &Path| files_under(warehouse).into_iter().filter(|file| aim.is_shown_by(file));
        let step_lines = self.step_lines();
        for _ in 0..calm_steps {
            self.feed.append(step_lines.min(self.feed.left()))?;
            sleep(STEP);
        }
        let known: HashSet<_> = shown(&self.warehouse).collect();
        for step in calm_steps.. {
            ensure!(process.is_running() && process.age() < PATIENCE, "no {aim:?} came:\n{}", process.log());
            if self.feed.left() == 0 {
                break;
            }
            self.feed.append(if step < STEPS { step_lines.min(self.feed.left()) } else { 1 })?;
            let next = Instant::now() + STEP;
            while Instant::now() < next {
                if let Some(file) = shown(&self.warehouse).find(|file| !known.contains(file)) {
                    return Ok(Some(file));
                }
                sleep(Duration::from_micros(300));
            }
        }
        Ok(None)
    }

    fn kill_in_recovery(&mut self) -> Result<bool> {
        let (before, process) = (self.rows, self.agent.start()?);
        spin("the agent to open its state", || Ok(probe::has_state_open(self.agent, &process)))?;
        sleep(Duration::from_micros(self.rng.u64(..30_000)));
        process.kill()?;
        self.read_table()?;
        Ok(self.rows == before)
    }

    fn take_verdict(&mut self, log: &str) {
        let has_hit = std::mem::take(&mut self.awaits_verdict) && log.contains("was open and is now");
        *self.counted.entry(Aim::Commit).or_default() += u64::from(has_hit);
    }

    /// Notes the table's rows, and returns the paths of its files.
    fn read_table(&mut self) -> Result<Vec<String>> {
        let files = self.table.files()?;
        self.rows = files.iter().map(|file| file.records).sum();
        Ok(files.into_iter().map(|file| file.path).collect())
    }
}
