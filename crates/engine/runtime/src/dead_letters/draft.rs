//! Writing a request.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufWriter;
use std::ops::Range;
use std::path::PathBuf;

use tailrace_core::{Context, Gatherer, Host, Result};

use super::letter::{CAUSE_HEADER, DeadLetters, RESUME_HEADER, Rejecter};
use super::lot;
use super::request::{Action, Purpose, Removal, Requests, Route, Step};

/// Bounds a step, and the record of its removal, when the chosen letters are scattered.
const RANGES_MAX: usize = 10_000;

/// A request that is being written, and has no effect yet. Give it letters in the order of their numbers, while
/// you hold the [lock](Requests::lock). It keeps about a megabyte in memory.
pub struct Draft {
    requests: Requests,
    file: BufWriter<File>,
    purpose: Purpose,
    replay: Option<Replay>,
    /// By what becomes of them, and by whether a source rejected them.
    removals: BTreeMap<(Removal, bool), Vec<Range<u64>>>,
}

/// The letters of the next step that replays some.
struct Replay {
    route: Route,
    numbers: Vec<Range<u64>>,
    events: Gatherer,
}

impl Draft {
    /// What the file is called. The next draft replaces one that a crash has left.
    pub const NAME: &str = "draft";

    /// An empty one.
    pub fn new(requests: &Requests) -> Result<Self> {
        let file = BufWriter::new(requests.create(Self::NAME)?);
        let requests = requests.clone();
        Ok(Self { requests, file, purpose: Purpose::Remove, replay: None, removals: BTreeMap::new() })
    }

    /// Adds letters that are to be replayed.
    pub fn replay(&mut self, letters: &DeadLetters, route: &Route) -> Result<()> {
        self.purpose = Purpose::Replay;
        let is_full = |replay: &Replay| {
            replay.events.size() >= Gatherer::BATCH_BYTES || replay.numbers.len() >= RANGES_MAX
        };
        if self.replay.as_ref().is_some_and(|replay| replay.route != *route || is_full(replay)) {
            self.write_replay()?;
        }
        let replay = self.replay.get_or_insert_with(|| Replay {
            route: route.clone(),
            numbers: Vec::new(),
            events: Gatherer::default(),
        });
        extend(&mut replay.numbers, letters.numbers());
        // The sinks of another channel have interceptors of their own, and none of those may be skipped.
        let is_elsewhere = matches!(route, Route::Channel { .. });
        let is_unwanted = |name: &str| name == CAUSE_HEADER || (is_elsewhere && name == RESUME_HEADER);
        for event in letters.batch.clone().without_headers(is_unwanted).iter() {
            replay.events.push(event, &[]);
        }
        Ok(())
    }

    /// Adds letters that are to leave the store and go nowhere.
    pub fn remove(&mut self, letters: &DeadLetters, removal: Removal) -> Result<()> {
        let is_of_source = matches!(letters.by, Rejecter::Source { .. });
        let numbers = self.removals.entry((removal, is_of_source)).or_default();
        extend(numbers, letters.numbers());
        if numbers.len() >= RANGES_MAX {
            self.write_removals()?;
        }
        Ok(())
    }

    /// Makes the file whole and durable. It still has no effect.
    pub fn sync(&mut self) -> Result<()> {
        self.write_replay()?;
        self.write_removals()?;
        let synced = std::io::Write::flush(&mut self.file).and_then(|()| self.file.get_ref().sync_all());
        synced.context(|| format!("cannot write {}", self.path().display()))
    }

    /// Makes it a request, and returns the file that exists until that is carried out.
    pub fn submit(self, host: &dyn Host) -> Result<PathBuf> {
        self.submit_as(host.random().max(1))
    }

    pub(crate) fn submit_as(mut self, id: u64) -> Result<PathBuf> {
        self.sync()?;
        self.requests.submit(&self.path(), self.purpose, id)
    }

    fn path(&self) -> PathBuf {
        self.requests.folder().join(Self::NAME)
    }

    fn write_replay(&mut self) -> Result<()> {
        let Some(Replay { route, numbers, events }) = self.replay.take() else { return Ok(()) };
        let (index, bodies) = lot::encode(&events.finish())?;
        Step { numbers, action: Action::Replay { route, index: index.into(), bodies } }.write(&mut self.file)
    }

    fn write_removals(&mut self) -> Result<()> {
        for ((removal, is_of_source), numbers) in std::mem::take(&mut self.removals) {
            Step { numbers, action: Action::Remove { removal, is_of_source } }.write(&mut self.file)?;
        }
        Ok(())
    }
}

fn extend(ranges: &mut Vec<Range<u64>>, next: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end == next.start => last.end = next.end,
        _ => ranges.push(next),
    }
}
