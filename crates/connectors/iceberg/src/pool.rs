//! The threads that parse and encode.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel, sync_channel};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tailrace_core::{Context, Error, ErrorKind, Result};

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs in the order given. Callers bound the queue by waiting for their [`Task`]s. Dropping the pool
/// waits for every job.
pub(crate) struct Pool {
    jobs: Option<Sender<Job>>,
    threads: Vec<JoinHandle<()>>,
}

/// The result of a job, once it has run.
pub(crate) struct Task<T>(Receiver<Result<T>>);

impl Pool {
    pub fn start(threads: usize) -> Result<Self> {
        let (jobs, queue) = channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        let start = |_| {
            let (queue, span) = (queue.clone(), tracing::Span::current());
            let next = move || queue.lock().recv().ok();
            let work = move || span.in_scope(|| std::iter::from_fn(next).for_each(|job| job()));
            let thread = std::thread::Builder::new().name("iceberg-encode".to_owned());
            thread.spawn(work).context(|| "cannot start a thread")
        };
        Ok(Self { jobs: Some(jobs), threads: (0..threads).map(start).collect::<Result<_>>()? })
    }

    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Task<T> {
        let (result, task) = sync_channel(1);
        // A job that cannot be sent is dropped, which its task reports.
        if let Some(jobs) = &self.jobs {
            drop(jobs.send(Box::new(move || drop(result.send(job())))));
        }
        Task(task)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.jobs = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl<T> Task<T> {
    pub fn wait(&self) -> Result<T> {
        self.0.recv().unwrap_or_else(|_| Err(died()))
    }

    /// The result, if the job has ended. It is given once.
    pub fn poll(&self) -> Option<Result<T>> {
        match self.0.try_recv() {
            Ok(result) => Some(result),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err(died())),
        }
    }
}

fn died() -> Error {
    ErrorKind::Bug.retry("a thread that encodes rows has failed; nothing of this checkpoint was committed")
}
