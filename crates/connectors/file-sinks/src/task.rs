//! Work that goes on while the sink delivers.

use std::thread::{self, JoinHandle};

use tailrace_core::{Context, ErrorKind, Result};
use tailrace_storage::Storage;

/// Where a sink's tasks run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runner {
    OwnThread,
    /// At once, so that a simulated disk sees the same calls every time.
    Caller,
}

/// Work that has begun. If it is dropped, the work goes on to its end.
pub(crate) enum Task<T> {
    Running(JoinHandle<T>),
    Done(T),
}

impl Runner {
    pub fn of(storage: &dyn Storage) -> Self {
        if storage.concurrency() > 1 { Self::OwnThread } else { Self::Caller }
    }

    pub fn start<T: Send + 'static>(
        self,
        name: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Task<T>> {
        if self == Self::Caller {
            return Ok(Task::Done(work()));
        }
        // The span names the sink in what the work logs.
        let span = tracing::Span::current();
        let spawned = thread::Builder::new().name(name.to_owned()).spawn(move || span.in_scope(work));
        spawned.map(Task::Running).context(|| "cannot start a thread".to_owned())
    }
}

impl<T> Task<T> {
    pub fn is_done(&self) -> bool {
        match self {
            Self::Running(thread) => thread.is_finished(),
            Self::Done(_) => true,
        }
    }

    pub fn wait(self) -> Result<T> {
        match self {
            Self::Running(thread) => {
                thread.join().map_err(|_| ErrorKind::Bug.retry("a thread of the sink panicked"))
            }
            Self::Done(outcome) => Ok(outcome),
        }
    }
}
