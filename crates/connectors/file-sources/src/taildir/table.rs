//! The streams, whose turn it is, and which of them hold a descriptor.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::source::{Cursor, StreamName};
use tailrace_core::stored::Stored;
use tailrace_core::{ErrorKind, Result};
use tailrace_records::Progress;

use super::config::Config;
use super::content::Content;
use super::joins::{Join, Joins};
use super::rotation::is_compressed_name;
use super::state::{Role, Start, State, StreamId};
use super::stream::{Presence, Stream};
use crate::writers::Writers;

#[derive(Default)]
pub struct Table {
    pub streams: BTreeMap<StreamId, Stream>,
    pub start: Start,
    /// Streams whose cursor the next put must carry.
    pub unsaved: BTreeSet<StreamId>,
    /// Streams that the next put must retire.
    pub retired: Vec<StreamId>,
    /// Retired streams that a channel may still remember, so that their ids are not free, with the receipt of
    /// the put that retires each, once there is one.
    pub retiring: HashMap<StreamId, Option<u64>>,
    /// The streams that hold a descriptor, and some that did.
    pub open: BTreeSet<StreamId>,
    /// The compressed file that is half read. Others wait for it, since each would hold large buffers.
    pub unpacking: Option<StreamId>,
    pub joins: Joins,
    pub backlog_bytes: u64,
    max_open: usize,
    by_path: HashMap<Arc<Path>, StreamId>,
    queue: VecDeque<StreamId>,
    queued: HashSet<StreamId>,
    /// For each home, the rotated generations with unread lines, oldest first.
    older: HashMap<Arc<Path>, VecDeque<StreamId>>,
}

impl Table {
    pub fn resume(
        cursors: &BTreeMap<StreamName, Cursor>,
        start: Start,
        config: &Config,
        now: Duration,
    ) -> Result<Self> {
        let mut table = Self { start, max_open: config.max_open_files, ..Self::default() };
        for (name, cursor) in cursors {
            let id = StreamId::from_str_radix(name, 16).map_err(|_| {
                ErrorKind::Configuration.fatal(
                    "the channel holds positions of another kind of source with this name; rename this one",
                )
            })?;
            let mut state = State::from_bytes(&cursor.state)?;
            // Equal paths share their memory.
            for path in [&mut state.home, &mut state.label].into_iter().filter(|path| **path == state.path) {
                *path = state.path.clone();
            }
            let group = config.group_of(&state.label);
            let mut stream = Stream::new(state, cursor.position, group, now);
            stream.stored = cursor.position..stream.state.length;
            table.streams.insert(id, stream);
        }
        Ok(table)
    }

    /// The streams with these ids, but for those that have been retired.
    pub fn among<'i>(
        &self,
        ids: impl IntoIterator<Item = &'i StreamId>,
    ) -> impl Iterator<Item = (StreamId, &Stream)> {
        ids.into_iter().filter_map(|id| Some((*id, self.streams.get(id)?)))
    }

    /// The streams that have a file in the folders.
    pub fn present(&self) -> impl Iterator<Item = (StreamId, &Stream)> {
        self.streams.iter().filter(|(_, stream)| !stream.is_missing()).map(|(id, stream)| (*id, stream))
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
        self.retiring.insert(id, None);
    }

    pub fn has_lines_at_risk(&self) -> bool {
        self.streams.values().any(Stream::is_at_risk)
    }

    /// The streams that a stop ends and that have left no copy, oldest first. Those that are wholly stored are
    /// among them, since the next generation may wait for their last turn.
    pub fn last_copies(&self) -> Vec<StreamId> {
        let roles: HashSet<Role> = self.present().map(|(_, stream)| stream.state.role).collect();
        let mut streams: Vec<_> = self.streams.iter().filter(|(_, stream)| stream.ends_at_stop()).collect();
        streams.sort_by_key(|(_, stream)| stream.order());
        streams.into_iter().map(|(id, _)| *id).filter(|id| !roles.contains(&Role::CopyOf(*id))).collect()
    }

    pub fn at(&self, path: &Path) -> Option<StreamId> {
        self.by_path.get(path).copied()
    }

    /// Brings the indexes up to date after a scan.
    pub fn reindex(&mut self) {
        self.by_path.clear();
        self.backlog_bytes = 0;
        let mut older = Vec::new();
        for (&id, stream) in &mut self.streams {
            if !stream.is_missing() {
                self.by_path.insert(stream.state.path.clone(), id);
            }
            if stream.take_edited() {
                self.unsaved.insert(id);
            }
            if stream.is_read() && stream.goes_first() {
                older.push((stream.order(), id, stream.state.home.clone()));
            }
            self.backlog_bytes += stream.unread_bytes();
        }
        older.sort();
        self.older.clear();
        for (_, id, home) in older {
            self.older.entry(home).or_default().push_back(id);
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
        loop {
            let id = self.queue.pop_front()?;
            self.queued.remove(&id);
            let Some(stream) = self.streams.get(&id).filter(|stream| is_ready(stream)) else { continue };

            let mut turn = id;
            if let Some(older) = self.older.get_mut(&stream.state.home) {
                let goes_first = |stream: &Stream| is_ready(stream) && stream.goes_first();
                let done = older.iter().take_while(|id| !self.streams.get(id).is_some_and(goes_first));
                older.drain(..done.count());
                turn = older.front().copied().unwrap_or(id);
            }
            if let Some(unpacking) = self.unpacking
                && self.streams.get(&unpacking).is_some_and(is_ready)
                && self.streams.get(&turn).is_some_and(is_compressed)
            {
                turn = unpacking;
            }
            if turn != id {
                self.enqueue(id);
            }
            return Some(turn);
        }
    }

    /// How a stream stands to the generations before and after it.
    pub fn join_of(&mut self, id: StreamId) -> Join {
        if let Some(&earlier) = self.joins.earlier.get(&id) {
            let may_have_more = |stream: &Stream| !stream.is_orphan() || stream.unread_bytes() > 0;
            if self.streams.get(&earlier).is_some_and(may_have_more) {
                return Join::Behind;
            }
            self.joins.end(earlier);
        }
        let Some(later) = self.joins.later.get(&id).and_then(|later| self.streams.get_mut(later)) else {
            return Join::None;
        };
        let is_seamless = later.state.generation.is_seamless;
        if later.state.length > 0 {
            return Join::Begun { is_seamless, carried: later.state.carried.len() };
        }
        Join::Awaited { is_seamless, writers: later.writers().unwrap_or(Writers::Unknown) }
    }

    /// The progress of the generation before a stream that has none of its own yet.
    pub fn progress_before(&self, id: StreamId) -> Option<Progress> {
        let later = self.streams.get(&id)?;
        if later.state.progress.is_some() || later.state.generation.number <= 1 {
            return None;
        }
        let is_earlier = |it: &&Stream| {
            it.state.progress.is_some() && it.state.home == later.state.home && it.order() < later.order()
        };
        self.streams.values().filter(is_earlier).max_by_key(|it| it.order())?.state.progress.clone()
    }

    /// Lets the generation that waits for this stream go on, after the unfinished `rest` of this one.
    pub fn end_join(&mut self, id: StreamId, rest: Vec<u8>) {
        let Some(later) = self.joins.end(id) else { return };
        self.enqueue(later);
        if !rest.is_empty()
            && let Some(stream) = self.streams.get_mut(&later)
        {
            stream.state.carried = rest;
            self.unsaved.insert(later);
        }
    }

    /// Whether another file can be kept open without closing one.
    pub fn has_room(&self) -> bool {
        self.open.len() < self.max_open
    }

    /// Gives a stream a descriptor, which keeps its lines if the file is deleted before their turn.
    pub fn hold(&mut self, id: StreamId, mut content: Content) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        content.drop_decoder();
        stream.content = Some(content);
        self.note_open(id);
    }

    /// Notes that a stream holds a descriptor, and closes those least needed if there are too many.
    pub fn note_open(&mut self, id: StreamId) {
        if !self.open.insert(id) || self.open.len() <= self.max_open {
            return;
        }
        let mut spare = Vec::new();
        for (other, stream) in self.among(&self.open).filter(|(other, _)| *other != id) {
            let (is_open, has_unread) = (stream.content.is_some(), stream.unread_bytes() > 0);
            // The descriptor of a deleted file is the only way to its unread lines.
            let is_only_way =
                is_open && stream.is_missing() && (has_unread || !stream.is_open_and_unwritten());
            if !is_only_way {
                spare.push((is_open, has_unread, stream.active_at, other));
            }
        }
        let excess = self.open.len() - self.max_open;
        if excess < spare.len() {
            spare.select_nth_unstable(excess);
        }
        for (.., other) in spare.into_iter().take(excess) {
            self.close(other);
        }
    }

    pub fn close(&mut self, id: StreamId) {
        self.open.remove(&id);
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.content = None;
        }
    }
}

fn is_ready(stream: &Stream) -> bool {
    stream.is_read() && !stream.is_orphan() && stream.presence() != Presence::Suspect
}

fn is_compressed(stream: &Stream) -> bool {
    stream.content.as_ref().map_or_else(|| is_compressed_name(&stream.state.path), Content::is_compressed)
}
