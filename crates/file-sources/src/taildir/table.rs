//! The streams, whose turn it is, and which of them hold a descriptor.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::source::{Cursor, StreamName};
use tailrace_core::stored::Stored;
use tailrace_core::{Error, Result};

use super::config::Config;
use super::content::Stat;
use super::rotation::is_gzip_name;
use super::state::{State, StreamId};
use super::stream::{Stream, Whereabouts};

#[derive(Default)]
pub struct Table {
    pub streams: BTreeMap<StreamId, Stream>,
    /// Streams whose cursor the next put must carry.
    pub unsaved: BTreeSet<StreamId>,
    /// Streams that the next put must retire.
    pub retired: Vec<StreamId>,
    /// Retired streams that a channel may still remember, so that their ids are not free.
    pub retiring: HashSet<StreamId>,
    /// The streams that hold a descriptor, and some that did.
    pub open: BTreeSet<StreamId>,
    /// The gzip file that is half read. Others wait for it, since each would hold large buffers.
    pub inflating: Option<StreamId>,
    pub backlog_bytes: u64,
    by_path: HashMap<Arc<Path>, StreamId>,
    queue: VecDeque<StreamId>,
    queued: HashSet<StreamId>,
    /// For each home, the rotated generations with unread lines, oldest first.
    elders: HashMap<Arc<Path>, VecDeque<StreamId>>,
}

impl Table {
    pub fn resume(cursors: &BTreeMap<StreamName, Cursor>, config: &Config, now: Duration) -> Result<Self> {
        let mut table = Self::default();
        for (name, cursor) in cursors {
            let id = StreamId::from_str_radix(name, 16).map_err(|_| {
                Error::fatal(
                    "the channel holds positions of another kind of source with this name; rename this one",
                )
            })?;
            let mut state = State::from_bytes(&cursor.state)?;
            for path in [&mut state.home, &mut state.label].into_iter().filter(|path| **path == state.path) {
                *path = state.path.clone();
            }
            let group = config.group_of(&state.label);
            table.streams.insert(id, Stream::new(state, cursor.position, group, now));
        }
        Ok(table)
    }

    pub fn add(&mut self, id: StreamId, stream: Stream) {
        self.streams.insert(id, stream);
        self.unsaved.insert(id);
    }

    pub fn retire(&mut self, id: StreamId) {
        self.streams.remove(&id);
        self.unsaved.remove(&id);
        self.open.remove(&id);
        self.retired.push(id);
        self.retiring.insert(id);
    }

    pub fn at(&self, path: &Path) -> Option<StreamId> {
        self.by_path.get(path).copied()
    }

    /// Brings the indexes up to date after a scan.
    pub fn reindex(&mut self) {
        self.by_path.clear();
        self.backlog_bytes = 0;
        let mut elders = Vec::new();
        for (&id, stream) in &mut self.streams {
            if !stream.is_missing() {
                self.by_path.insert(stream.state.path.clone(), id);
            }
            if std::mem::take(&mut stream.unsaved) {
                self.unsaved.insert(id);
            }
            if stream.is_read() && stream.position < stream.ahead_until {
                elders.push((stream.state.stat.modified, id, stream.state.home.clone()));
            }
            self.backlog_bytes += stream.unread_bytes();
        }
        elders.sort();
        self.elders.clear();
        for (_, id, home) in elders {
            self.elders.entry(home).or_default().push_back(id);
        }
    }

    /// Gives a stream a turn after those that already wait for one.
    pub fn enqueue(&mut self, id: StreamId) {
        if self.queued.insert(id) {
            self.queue.push_back(id);
        }
    }

    /// The stream to read next. A log's turns go to its rotated generations first, to keep lines in order.
    pub fn next_turn(&mut self) -> Option<StreamId> {
        let is_ready = |stream: &Stream| {
            stream.is_read() && !stream.is_orphan() && stream.whereabouts != Whereabouts::Suspect
        };
        loop {
            let id = self.queue.pop_front()?;
            self.queued.remove(&id);
            let Some(stream) = self.streams.get(&id).filter(|stream| is_ready(stream)) else { continue };

            let is_behind = |stream: &Stream| is_ready(stream) && stream.position < stream.ahead_until;
            let elder = self.elders.get_mut(&stream.state.home).and_then(|elders| {
                elders.retain(|elder| self.streams.get(elder).is_some_and(is_behind));
                elders.front().copied()
            });
            let mut turn = elder.unwrap_or(id);
            if self.streams.get(&turn).is_some_and(|stream| is_gzip_name(&stream.state.path)) {
                turn = self
                    .inflating
                    .filter(|open| self.streams.get(open).is_some_and(is_ready))
                    .unwrap_or(turn);
            }
            if turn != id {
                self.enqueue(id);
            }
            return Some(turn);
        }
    }

    /// Notes that a stream holds a descriptor, and closes the one least needed if there are too many.
    pub fn note_open(&mut self, id: StreamId, most: usize) {
        if !self.open.insert(id) || self.open.len() <= most {
            return;
        }
        // The descriptor of a deleted file is the only way to its unread lines.
        let spare = self.open.iter().filter_map(|open| Some((*open, self.streams.get(open)?))).filter(
            |(open, stream)| {
                let is_drained = |stat: Stat| stat.size <= stream.position;
                *open != id
                    && (!stream.is_missing()
                        || stream.content.as_ref().is_none_or(|content| content.stat().is_ok_and(is_drained)))
            },
        );
        let least_needed = spare.min_by_key(|(_, stream)| {
            (stream.content.is_some(), stream.unread_bytes() > 0, stream.active_at)
        });
        if let Some((open, _)) = least_needed {
            self.close(open);
        }
    }

    pub fn close(&mut self, id: StreamId) {
        self.open.remove(&id);
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.content = None;
        }
    }
}
