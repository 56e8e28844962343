//! Takes events to the threads that write them, and takes back those that do not fit.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tailrace_core::sink::{Recorder, SinkContext};
use tailrace_core::{Batch, ErrorKind, Result};

use crate::config::Config;
use crate::draft::{Draft, Try, Unfit};
use crate::name::TableName;
use crate::pool::{Pool, Task};
use crate::run::Run;
use crate::tables::{Obstacle, Tables};
use crate::write::Budget;

/// Events go to the threads once they take this much: enough to be worth a job, and few enough that their rows
/// are still in the processor's cache when they are encoded. A table's columns are inferred from as many.
const JOB_BYTES: usize = 1 << 20;
/// About what a batch takes beside its events.
const BATCH_BYTES: usize = 256;
/// Jobs for each thread, running or waiting: enough to go on while the sink waits to read its channel from disk.
const JOBS_PER_THREAD: usize = 12;

/// Everything written since the last checkpoint.
pub(crate) struct Intake {
    config: Arc<Config>,
    context: SinkContext,
    table_name: TableName,
    budget: Budget,
    waiting: BTreeMap<String, Vec<Run>>,
    waiting_bytes: usize,
    /// Oldest first, so dead letters keep their order.
    jobs: VecDeque<(String, Task<Vec<Unfit>>)>,
    /// Events that wait for a new or wider column.
    too_wide: BTreeMap<String, Vec<Run>>,
    drafts: BTreeMap<String, Draft>,
    pool: Pool,
}

impl Intake {
    pub fn new(config: Arc<Config>, context: SinkContext, budget: Budget) -> Result<Self> {
        Ok(Self {
            table_name: config.target.table.clone(),
            pool: Pool::start(config.threads)?,
            config,
            context,
            budget,
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            jobs: VecDeque::new(),
            too_wide: BTreeMap::new(),
            drafts: BTreeMap::new(),
        })
    }

    /// Takes a batch. It blocks while the threads have enough to do.
    pub fn write(&mut self, batch: &Batch, tables: &mut Tables, recorder: &mut dyn Recorder) -> Result<()> {
        let batch = &self.config.mapping.without_blanks(batch, &self.context.tally);
        self.route(batch, recorder);
        self.waiting_bytes += batch.size() + BATCH_BYTES;
        if self.waiting_bytes >= JOB_BYTES {
            self.dispatch(tables, recorder)?;
        }
        Ok(())
    }

    /// Deals with what the threads have done, and says whether the checkpoint should come now.
    pub fn tend(&mut self, tables: &mut Tables, recorder: &mut dyn Recorder) -> Result<bool> {
        while let Some(unfit) = self.jobs.front().and_then(|(_, task)| task.poll()) {
            self.end_oldest_job(unfit?, recorder)?;
        }
        if !self.too_wide.is_empty() {
            self.add_columns(tables, recorder)?;
        }
        if self.budget.rows.is_spent() {
            self.wait_for_jobs(0, recorder)?;
            let spills: Vec<_> =
                self.drafts.values().flat_map(|draft| draft.writer.spill(&self.pool)).collect();
            spills.iter().try_for_each(Task::wait)?;
        }
        let has_full_file = self.drafts.values().any(|draft| draft.writer.has_full_file());
        Ok(has_full_file || self.budget.encoded.is_spent() || self.budget.partitions.is_spent())
    }

    /// The tables that it has events for, some of them twice.
    pub fn tables(&self) -> impl Iterator<Item = &str> + Clone {
        self.waiting.keys().chain(self.drafts.keys()).map(String::as_str)
    }

    /// Waits until every event is a row or a dead letter, and gives up the drafts.
    pub fn drain(
        &mut self,
        tables: &mut Tables,
        recorder: &mut dyn Recorder,
    ) -> Result<BTreeMap<String, Draft>> {
        self.dispatch(tables, recorder)?;
        while !(self.jobs.is_empty() && self.too_wide.is_empty()) {
            self.add_columns(tables, recorder)?;
        }
        Ok(std::mem::take(&mut self.drafts))
    }

    /// Opens or creates a table and checks that events can go to it, unless it has to be inferred from them.
    pub fn try_table(&self, name: &str, tables: &mut Tables, recorder: &mut dyn Recorder) -> Result<()> {
        if let Err(obstacle) = self.start_draft(name, &[], tables, recorder) {
            self.reason(obstacle)?;
        }
        Ok(())
    }

    fn route(&mut self, batch: &Batch, recorder: &mut dyn Recorder) {
        let (millis, mut name) = (self.context.host.unix_millis(), String::new());
        if let Some(first) = batch.get(0)
            && self.table_name.is_shared_by(batch)
            && self.table_name.expand(first, millis, &mut name).is_ok()
        {
            return self.waiting.entry(name).or_default().push(Run::all(batch, millis));
        }
        let mut picked = BTreeMap::<String, Vec<usize>>::new();
        for (index, event) in batch.iter().enumerate() {
            match self.table_name.expand(event, millis, &mut name).map(|()| picked.get_mut(&name)) {
                Ok(Some(indexes)) => indexes.push(index),
                Ok(None) => _ = picked.insert(name.clone(), vec![index]),
                Err(why) => recorder.reject(event, &why),
            }
        }
        for (name, indexes) in picked {
            self.waiting.entry(name).or_default().push(Run::picked(batch, indexes, millis));
        }
    }

    fn dispatch(&mut self, tables: &mut Tables, recorder: &mut dyn Recorder) -> Result<()> {
        self.waiting_bytes = 0;
        for (name, runs) in std::mem::take(&mut self.waiting) {
            if !self.drafts.contains_key(&name) {
                match self.start_draft(&name, &runs, tables, recorder) {
                    Ok(draft) => _ = self.drafts.insert(name.clone(), draft),
                    Err(obstacle) => {
                        let why = self.reason(obstacle)?.into();
                        runs.iter().flat_map(Run::events).for_each(|event| recorder.reject(event, &why));
                        continue;
                    }
                }
            }
            self.submit(name, runs, Try::First, recorder)?;
        }
        Ok(())
    }

    fn start_draft(
        &self,
        name: &str,
        runs: &[Run],
        tables: &mut Tables,
        recorder: &mut dyn Recorder,
    ) -> Result<Draft, Obstacle> {
        let open = tables.provide(name, runs.iter().flat_map(Run::events), recorder)?;
        Draft::start(name, open, &self.config, &self.budget, &self.context.tally)
    }

    /// The reason for a dead letter, or the error that the obstacle is. An event that names an unusable
    /// table must not stop the others.
    fn reason(&self, obstacle: Obstacle) -> Result<String> {
        match obstacle {
            Obstacle::Table(error) if self.table_name.fixed().is_some() => Err(error),
            Obstacle::Table(error) => Ok(error.to_string()),
            Obstacle::Events(why) => Ok(why),
            Obstacle::Failure(error) => Err(error),
        }
    }

    fn submit(
        &mut self,
        name: String,
        runs: Vec<Run>,
        attempt: Try,
        recorder: &mut dyn Recorder,
    ) -> Result<()> {
        self.wait_for_jobs(self.config.threads * JOBS_PER_THREAD - 1, recorder)?;
        let missing = || ErrorKind::Bug.retry(format!("{name} has no open files"));
        let draft = self.drafts.get(&name).ok_or_else(missing)?;
        self.jobs.push_back((name, draft.submit(runs, attempt, &self.pool)));
        Ok(())
    }

    /// Waits until at most `left` jobs remain.
    fn wait_for_jobs(&mut self, left: usize, recorder: &mut dyn Recorder) -> Result<()> {
        while self.jobs.len() > left {
            let unfit = self.jobs[0].1.wait()?;
            self.end_oldest_job(unfit, recorder)?;
        }
        Ok(())
    }

    fn end_oldest_job(&mut self, unfit: Vec<Unfit>, recorder: &mut dyn Recorder) -> Result<()> {
        let Some((name, _)) = self.jobs.pop_front() else { return Ok(()) };
        for (run, misfit) in unfit {
            if misfit.needs_columns() {
                self.too_wide.entry(name.clone()).or_default().push(run);
            } else {
                let reason = misfit.reason()?;
                run.events().for_each(|event| recorder.reject(event, &reason));
            }
        }
        Ok(())
    }

    /// Grows the tables for the events that wait for a column, and gives those their last try.
    fn add_columns(&mut self, tables: &mut Tables, recorder: &mut dyn Recorder) -> Result<()> {
        self.wait_for_jobs(0, recorder)?;
        for (name, runs) in std::mem::take(&mut self.too_wide) {
            if let Some(draft) = self.drafts.get_mut(&name) {
                let events: Vec<_> = runs.iter().flat_map(Run::events).collect();
                let grown = draft.grow(tables.get(&name)?, &events, &self.config);
                // A table that has become unusable keeps its draft, where the events fit or are refused.
                grown.or_else(|obstacle| self.reason(obstacle).map(drop))?;
            }
            self.submit(name, runs, Try::Last, recorder)?;
        }
        Ok(())
    }
}
