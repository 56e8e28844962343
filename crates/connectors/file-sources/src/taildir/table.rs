//! The streams, whose turn it is, and which of them hold a descriptor.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::source::{Cursor, StreamName};
use tailrace_core::stored::Stored;
use tailrace_core::{Error, Result};

use super::config::Config;
use super::content::Content;
use super::joins::{Join, Joins};
use super::rotation::is_compressed_name;
use super::state::{Role, Start, State, StreamId};
use super::stream::{Stream, Whereabouts};
use crate::writers::Writers;

#[derive(Default)]
pub struct Table {
    pub streams: BTreeMap<StreamId, Stream>,
    pub start: Start,
    /// Streams whose cursor the next put must carry.
    pub unsaved: BTreeSet<StreamId>,
    /// Streams that the next put must retire.
    pub retired: Vec<StreamId>,
    /// Retired streams that a channel may still remember, so that their ids are not free.
    pub retiring: HashSet<StreamId>,
    /// The streams that hold a descriptor, and some that did.
    pub open: BTreeSet<StreamId>,
    /// The compressed file that is half read. Others wait for it, since each would hold large buffers.
    pub unpacking: Option<StreamId>,
    pub joins: Joins,
    pub backlog_bytes: u64,
    by_path: HashMap<Arc<Path>, StreamId>,
    queue: VecDeque<StreamId>,
    queued: HashSet<StreamId>,
    /// For each home, the rotated generations with unread lines, oldest first.
    elders: HashMap<Arc<Path>, VecDeque<StreamId>>,
}

impl Table {
    pub fn resume(
        cursors: &BTreeMap<StreamName, Cursor>,
        start: Start,
        config: &Config,
        now: Duration,
    ) -> Result<Self> {
        let mut table = Self { start, ..Self::default() };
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
            let stored = cursor.position..state.length;
            table.streams.insert(id, Stream { stored, ..Stream::new(state, cursor.position, group, now) });
        }
        Ok(table)
    }

    pub fn add(&mut self, id: StreamId, stream: Stream) {
        self.streams.insert(id, stream);
        self.unsaved.insert(id);
    }

    /// Retires a stream of a log that has ended. If the log starts again, files as old as this one are history.
    pub fn forget(&mut self, id: StreamId) {
        if let Some(stream) = self.streams.get(&id) {
            self.start.horizon = self.start.horizon.max(stream.state.stat.modified);
        }
        self.retire(id);
    }

    pub fn retire(&mut self, id: StreamId) {
        self.streams.remove(&id);
        self.unsaved.remove(&id);
        self.open.remove(&id);
        self.retired.push(id);
        self.retiring.insert(id);
    }

    /// The streams whose files are deleted and have left no copy, oldest first.
    pub fn last_copies(&self) -> Vec<StreamId> {
        let present = self.streams.values().filter(|stream| !stream.is_missing());
        let copied: HashSet<_> = present
            .filter_map(
                |copy| if let Role::CopyOf(original) = copy.state.role { Some(original) } else { None },
            )
            .collect();
        let mut streams: Vec<_> =
            self.streams.iter().filter(|(id, stream)| stream.is_at_risk() && !copied.contains(id)).collect();
        streams.sort_by_key(|(_, stream)| stream.order());
        streams.into_iter().map(|(id, _)| *id).collect()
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
                elders.push((stream.order(), id, stream.state.home.clone()));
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
                while elders.pop_front_if(|elder| !self.streams.get(elder).is_some_and(is_behind)).is_some() {
                }
                elders.front().copied()
            });
            let mut turn = elder.unwrap_or(id);
            let is_compressed = |stream: &Stream| {
                stream
                    .content
                    .as_ref()
                    .map_or_else(|| is_compressed_name(&stream.state.path), Content::is_compressed)
            };
            if self.streams.get(&turn).is_some_and(is_compressed) {
                turn = self
                    .unpacking
                    .filter(|open| self.streams.get(open).is_some_and(is_ready))
                    .unwrap_or(turn);
            }
            if turn != id {
                self.enqueue(id);
            }
            return Some(turn);
        }
    }

    pub fn join_of(&mut self, id: StreamId) -> Join {
        if let Some(earlier) = self.joins.earlier(id) {
            if self
                .streams
                .get(&earlier)
                .is_some_and(|earlier| !earlier.is_orphan() || earlier.unread_bytes() > 0)
            {
                return Join::Behind;
            }
            self.joins.end(earlier);
        }
        let Some(later) = self.joins.later(id).and_then(|later| self.streams.get_mut(&later)) else {
            return Join::None;
        };
        let is_seamless = later.state.lineage.is_seamless;
        if later.state.length > 0 {
            return Join::Begun { is_seamless, carried: later.state.carried.len() };
        }
        let writers = later.with_content(false, |_, content, _| Ok(content.writers()));
        Join::Awaited { is_seamless, writers: writers.ok().flatten().unwrap_or(Writers::Unknown) }
    }

    /// Gives a stream a descriptor, which keeps its lines if the file is deleted before their turn.
    pub fn hold(&mut self, id: StreamId, mut content: Content, most: usize) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        content.drop_decoder();
        stream.content = Some(content);
        self.note_open(id, most);
    }

    /// Notes that a stream holds a descriptor, and closes those least needed if there are too many.
    pub fn note_open(&mut self, id: StreamId, most: usize) {
        if !self.open.insert(id) || self.open.len() <= most {
            return;
        }
        // The descriptor of a deleted file is the only way to its unread lines.
        let is_spare = |stream: &Stream| match &stream.content {
            Some(content) if stream.is_missing() => {
                stream.unread_bytes() == 0
                    && content.stat().is_ok_and(|now| now.is_unwritten_since(&stream.state.stat))
            }
            _ => true,
        };
        let open = self.open.iter().filter_map(|open| Some((*open, self.streams.get(open)?)));
        let mut spare: Vec<_> = open
            .filter(|(open, stream)| *open != id && is_spare(stream))
            .map(|(open, stream)| {
                (stream.content.is_some(), stream.unread_bytes() > 0, stream.active_at, open)
            })
            .collect();
        let excess = self.open.len() - most;
        if excess < spare.len() {
            spare.select_nth_unstable(excess);
        }
        for (.., open) in spare.into_iter().take(excess) {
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
