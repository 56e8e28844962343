//! Noticing that a configuration has changed.
//!
//! Contents are compared, not times: a file restored from a backup is older than the one it replaces,
//! and a mounted config map changes by a link.

use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How long a changed file must stay the same, so that one being written is not loaded in part.
const SETTLE: Duration = Duration::from_millis(250);

type Contents = Vec<Option<Vec<u8>>>;

pub struct Watch {
    paths: Vec<PathBuf>,
    interval: Duration,
    loaded: Contents,
    seen: Contents,
    due: Instant,
}

impl Watch {
    /// Call it before loading the files, so that a change made meanwhile is noticed.
    pub fn new(paths: Vec<PathBuf>, interval: Duration) -> Self {
        let loaded = read(&paths);
        Self { paths, interval, seen: loaded.clone(), loaded, due: Instant::now() + interval }
    }

    /// How long until [`changed`](Self::changed) has something to do.
    pub fn wait(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    /// Whether the files should be loaded again.
    pub fn changed(&mut self) -> bool {
        if !self.wait().is_zero() {
            return false;
        }
        let now = read(&self.paths);
        let settled = now == self.seen;
        self.seen = now;
        self.due = Instant::now() + if settled { self.interval } else { SETTLE };
        settled && self.seen != self.loaded
    }

    /// Notes that the files are about to be loaded.
    pub fn loading(&mut self) {
        self.loaded = read(&self.paths);
        self.seen = self.loaded.clone();
    }
}

fn read(paths: &[PathBuf]) -> Contents {
    // Reading a pipe would take its text away from the loader.
    paths.iter().map(|path| path.is_file().then(|| tailrace_config::read_bounded(path).ok())?).collect()
}
