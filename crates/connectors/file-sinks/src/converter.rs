//! Making the Parquet and ORC files of spools that have rolled, while the sink goes on.
//!
//! A spool stays on record until the checkpoint that publishes its file. Until then that file is only a working
//! file, which recovery makes afresh.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tailrace_core::Result;
use tailrace_storage::{Storage, on_threads};

use crate::records::{Conversion, Name};
use crate::task::{Runner, Task};

/// How many files are made at once. Each holds a row group or a stripe in memory.
const THREADS_MAX: usize = 4;
/// The sink waits once so many spools, or so many bytes of them, wait for their turn.
const QUEUE_FILES_MAX: usize = 1024;
const QUEUE_BYTES_MAX: u64 = 1 << 30;

/// A closed spool.
#[derive(Clone)]
#[cfg_attr(not(feature = "columnar"), expect(dead_code))]
pub(crate) struct Job {
    pub spool: String,
    pub len: u64,
    /// How much memory its rows took, if that is known.
    pub row_bytes: u64,
    pub name: Name,
    pub conversion: Conversion,
}

/// A spool whose file is whole and durable.
pub(crate) struct Converted {
    pub job: Job,
    /// The length of the file. There is none if no block of the spool could be read.
    pub file_bytes: Option<u64>,
    /// The bytes of the blocks that could not.
    pub damaged_bytes: u64,
}

pub(crate) struct Converter {
    storage: Arc<dyn Storage>,
    queue: Vec<Job>,
    running: Option<Running>,
    done: Vec<Converted>,
    is_stopping: Arc<AtomicBool>,
}

struct Running {
    task: Task<Result<Vec<Converted>>>,
    jobs: Vec<Job>,
}

impl Converter {
    pub fn new(storage: Arc<dyn Storage>) -> Self {
        Self { storage, queue: Vec::new(), running: None, done: Vec::new(), is_stopping: Arc::default() }
    }

    pub fn add(&mut self, job: Job) {
        self.queue.push(job);
    }

    /// The spools that have been added and not taken.
    pub fn spools(&self) -> impl Iterator<Item = &str> {
        let running = self.running.iter().flat_map(|running| &running.jobs);
        let jobs = self.queue.iter().chain(running).chain(self.done.iter().map(|done| &done.job));
        jobs.map(|job| &*job.spool)
    }

    /// Keeps the work going, and says whether a file is ready to be published.
    pub fn tend(&mut self) -> Result<bool> {
        if self.running.as_ref().is_some_and(|running| running.task.is_done() || self.is_behind()) {
            self.wait()?;
        }
        if self.running.is_none() && !self.queue.is_empty() {
            let jobs = std::mem::take(&mut self.queue);
            let (storage, is_stopping, own) = (self.storage.clone(), self.is_stopping.clone(), jobs.clone());
            let work = move || convert_all(&*storage, own, &is_stopping);
            self.running = Some(Running { task: Runner::of(&*self.storage).start("converter", work)?, jobs });
        }
        Ok(!self.done.is_empty())
    }

    /// Makes every file.
    pub fn finish(&mut self) -> Result<()> {
        self.wait()?;
        self.done.extend(convert_all(&*self.storage, std::mem::take(&mut self.queue), &self.is_stopping)?);
        Ok(())
    }

    /// The files that are ready, which the caller must publish.
    pub fn take(&mut self) -> Vec<Converted> {
        std::mem::take(&mut self.done)
    }

    /// For each file that is ready, the size of its rows in memory and its own.
    #[cfg(feature = "columnar")]
    pub fn sizes(&self) -> impl Iterator<Item = (u64, u64)> {
        self.done.iter().filter_map(|done| Some((done.job.row_bytes, done.file_bytes?)))
    }

    fn is_behind(&self) -> bool {
        self.queue.len() >= QUEUE_FILES_MAX
            || self.queue.iter().map(|job| job.len).sum::<u64>() >= QUEUE_BYTES_MAX
    }

    fn wait(&mut self) -> Result<()> {
        if let Some(Running { task, .. }) = self.running.take() {
            self.done.extend(task.wait()??);
        }
        Ok(())
    }
}

/// The next instance makes the same files, so this one must have let go of them.
impl Drop for Converter {
    fn drop(&mut self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        _ = self.wait();
    }
}

/// Makes the file of each spool, in place of any that an earlier attempt left.
pub(crate) fn convert_all(
    storage: &dyn Storage,
    jobs: Vec<Job>,
    is_stopping: &AtomicBool,
) -> Result<Vec<Converted>> {
    on_threads(storage.concurrency().min(THREADS_MAX), jobs, |job| convert(storage, job, is_stopping))
}

#[cfg(feature = "columnar")]
fn convert(storage: &dyn Storage, job: Job, is_stopping: &AtomicBool) -> Result<Converted> {
    let made = crate::spool_file::make_file(storage, &job.spool, job.len, &job.conversion, is_stopping)?;
    Ok(Converted { job, file_bytes: made.file_bytes, damaged_bytes: made.damaged_bytes })
}

#[cfg(not(feature = "columnar"))]
fn convert(_: &dyn Storage, job: Job, _: &AtomicBool) -> Result<Converted> {
    Err(tailrace_core::ErrorKind::Configuration.fatal(format!(
        "cannot finish {}: {}",
        job.spool,
        crate::NO_COLUMNAR
    )))
}
