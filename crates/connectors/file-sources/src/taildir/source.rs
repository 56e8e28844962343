//! What to do next: scan, read or wait.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::source::{Backlog, Cursor, Poll, Positions, Progress, Put, Source, SourceContext};
use tailrace_core::stored::Stored;
use tailrace_core::{Origin, Result};

use super::config::Config;
use super::content::{Content, Stat, file_time_now};
use super::hold::Held;
use super::joins::Join;
use super::positions::{self, PositionFile};
use super::reading::{self, Circumstances, Events, Turn};
use super::reconcile::{Occasion, Outcome, RETRY, Scan};
use super::rotation::is_rotation;
use super::state::{Role, Start, StreamId, stream_name};
use super::stream::{Beyond, Stream, Whereabouts, cursor};
use super::table::Table;
use super::watch::Watcher;
use crate::shown;
use crate::writers::Writers;

/// The time between rounds of polling.
const TICK: Duration = Duration::from_millis(200);
/// How many files, and how many folders, one round polls. It bounds the cost of being idle.
const POLLS_PER_TICK: usize = 256;
/// Scans may take one part in this many of the time, however busy the folders are.
const SCAN_SHARE: u32 = 10;
/// A folder's time is coarse, so a change just after a listing may not move it. A later listing settles that.
const SECOND_LOOK: Duration = Duration::from_secs(2);
/// How long a file under an unrelated name is followed after its last write, once its log has ended.
const FORGET_AFTER: Duration = Duration::from_secs(3600);
/// How often a finishing source scans before it gives up on files that keep changing.
const FINISHING_SCANS: u32 = 16;
/// How often a source that waits for a full channel looks how far its files have grown.
const GROWTH_EVERY: Duration = Duration::from_secs(2);

pub struct Taildir {
    config: Arc<Config>,
    context: SourceContext,
    table: Table,
    watcher: Watcher,
    positions: PositionFile,
    /// The kind of the next scan, until the first has run.
    first_scan: Option<Occasion>,
    last_scan: Outcome,
    scans: u32,
    scan_at: Option<Duration>,
    no_scan_before: Duration,
    tick_at: Duration,
    save_at: Duration,
    /// Streams that need a turn at some time even if their file does not change.
    alarms: BTreeMap<StreamId, Duration>,
    /// Where the last round of polling stopped.
    polled: (StreamId, PathBuf),
    receipt: u64,
    /// The positions and lengths in the last put, which a stop may keep from being stored.
    in_flight: Vec<(StreamId, Range<u64>)>,
    /// Retired streams by the receipt of the put that said so.
    retirements: VecDeque<(u64, StreamId)>,
    /// When the files' growth was last measured without a poll, and how many bytes it was.
    growth: Cell<(Duration, u64)>,
    /// At a stop, the streams that are still to be read because no file will hold their lines afterwards.
    rescue: Option<VecDeque<StreamId>>,
}

impl Taildir {
    pub fn open(config: Arc<Config>, mut context: SourceContext) -> Result<Self> {
        let now = context.host.now();
        let mut cursors = std::mem::take(&mut context.resume);
        let stored =
            cursors.remove(Start::STREAM).map(|cursor| Start::from_bytes(&cursor.state)).transpose()?;
        // What other patterns have passed over is history to these.
        let fresh = Start { patterns: config.hash_of_patterns(), horizon: file_time_now() };
        let start = stored.filter(|stored| stored.patterns == fresh.patterns).unwrap_or(fresh);
        let table = Table::resume(&cursors, start, &config, now)?;
        let first_scan = match &config.position_file {
            None if stored.is_some_and(|stored| stored.patterns != start.patterns) => Occasion::Redirected,
            _ if stored.is_some() => Occasion::Resuming,
            Some(file) if context.has_history => Occasion::Upgrading(Stat::of(file).ok()),
            Some(file) => Occasion::FirstEver(positions::import(file)?),
            // The history of an `exec` source may be that of a process, which has no positions.
            None => Occasion::FirstEver(Vec::new()),
        };
        let mut source = Self {
            table,
            watcher: if context.until_idle { Watcher::disabled() } else { Watcher::new(config.clone()) },
            positions: PositionFile::new(config.position_file.clone()),
            first_scan: Some(first_scan),
            last_scan: Outcome::default(),
            scans: 0,
            scan_at: None,
            no_scan_before: now,
            growth: Cell::default(),
            rescue: None,
            tick_at: now + TICK,
            save_at: now.saturating_add(config.write_positions_every),
            alarms: BTreeMap::new(),
            polled: Default::default(),
            receipt: 0,
            in_flight: Vec::new(),
            retirements: VecDeque::new(),
            config,
            context,
        };
        // Scanning here fixes what `skipToEnd` skips before the agent reports that it has started.
        source.scan();
        Ok(source)
    }

    /// Does all that is due, and returns the first put that comes of it.
    fn step(&mut self) -> Result<Option<Put>> {
        let now = self.context.host.now();
        if !self.context.until_idle {
            self.take_hints(now);
            if now >= self.tick_at {
                self.tick(now);
            }
        }
        if now >= self.save_at {
            self.positions.save();
            self.save_at = now.saturating_add(self.config.write_positions_every);
        }
        let mut may_scan = true;
        loop {
            // The first put is sent even if it is empty: its receipt brings the position file up to date.
            if self.receipt == 0 || !self.table.unsaved.is_empty() || !self.table.retired.is_empty() {
                return self.changes().map(Some);
            }
            if may_scan && self.next_scan().is_some_and(|due| due <= now) {
                may_scan = false;
                self.scan();
                continue;
            }
            let Some(id) = self.table.next_turn() else { return Ok(None) };
            if let Some(put) = self.turn(id, now)? {
                return Ok(Some(put));
            }
        }
    }

    fn next_scan(&self) -> Option<Duration> {
        self.scan_at.filter(|_| !self.context.until_idle).map(|due| due.max(self.no_scan_before))
    }

    fn scan_by(&mut self, time: Duration) {
        self.scan_at = Some(self.scan_at.map_or(time, |earlier| earlier.min(time)));
    }

    fn scan(&mut self) {
        let started = self.context.host.now();
        let occasion = self.first_scan.take().unwrap_or(Occasion::Routine);
        let Self { config, context, table, watcher, last_scan, .. } = self;
        let outcome = Scan::run(config, context, table, watcher, occasion, last_scan);
        for (path, cause) in
            outcome.troubles.iter().filter(|(path, _)| !self.last_scan.troubles.contains_key(*path))
        {
            tracing::warn!(
                "cannot read {}: {cause}; it will be tried again, and other files go on",
                shown(path)
            );
            self.context.tally.add_figure("read_errors", 1);
        }
        let now = self.context.host.now();
        self.no_scan_before = now + (now - started).saturating_mul(SCAN_SHARE - 1).min(SECOND_LOOK);
        self.scan_at = outcome.again_at;
        if !self.config.trust_folder_times {
            self.scan_by(now + Duration::from_secs(1));
        } else if outcome.landmarks != self.last_scan.landmarks {
            self.scan_by(now + SECOND_LOOK);
        }
        self.last_scan = outcome;
        self.scans = self.scans.saturating_add(1);
    }

    fn take_hints(&mut self, now: Duration) {
        let Self { config, table, last_scan, .. } = self;
        let mut needs_scan = false;
        let on_write = |path: &Path, held: Option<&Held>| {
            // Files that are not read are left to polling, so that a busy one costs few scans.
            let Some(id) = table.at(path) else {
                needs_scan |= last_scan.undecided.contains_key(path);
                return None;
            };
            table.enqueue(id);
            let stream = table.streams.get_mut(&id)?;
            stream.beyond = Beyond::Unknown;
            let held = held.filter(|held| stream.is_read() && stream.owns(&held.stat))?;
            if let Some(content) = &stream.content {
                return Some(content.file().clone());
            }
            table.hold(id, Content::of(held.file.clone()).ok()?.0, config.max_open_files);
            Some(held.file.clone())
        };
        let is_rearranged = self.watcher.take_hints(on_write);
        if is_rearranged || needs_scan {
            self.scan_by(now);
        }
    }

    /// Leaves it to a scan to find out what has become of a stream's file.
    fn suspect(&mut self, id: StreamId, now: Duration) {
        match self.table.streams.get_mut(&id) {
            Some(stream) if stream.is_missing() => self.table.close(id),
            Some(stream) => stream.whereabouts = Whereabouts::Suspect,
            None => return,
        }
        self.scan_by(now);
    }

    /// Rings the alarms, and polls for what inotify cannot see: network file systems, deleted files, overflow.
    fn tick(&mut self, now: Duration) {
        self.tick_at = now + TICK;
        for (id, _) in self.alarms.extract_if(.., |_, due| *due <= now) {
            self.table.enqueue(id);
        }
        let mut ids = next_keys(&self.table.streams, &mut self.polled.0);
        if ids.len() < self.table.streams.len() {
            // Among many files, those written lately are the likeliest to be written again.
            let is_lively = |id: &&StreamId| {
                self.table.streams.get(id).is_some_and(|stream| now < stream.active_at + RETRY)
            };
            ids.extend(self.table.open.iter().filter(is_lively).take(POLLS_PER_TICK));
        }
        ids.into_iter().for_each(|id| self.poll_stream(id, now));

        let Outcome { landmarks, undecided, .. } = &self.last_scan;
        let moved = |path: &PathBuf| landmarks.get(path) != Some(&Stat::landmark(path));
        if next_keys(landmarks, &mut self.polled.1).iter().any(moved)
            || undecided.iter().take(POLLS_PER_TICK).any(|(path, stat)| Stat::of(path).ok() != Some(*stat))
        {
            self.scan_by(now);
        }
    }

    fn poll_stream(&mut self, id: StreamId, now: Duration) {
        let Some(stream) = self.table.streams.get_mut(&id).filter(|stream| !stream.is_orphan()) else {
            return;
        };
        let state = &stream.state;
        let stat = match stream.content.as_ref().map_or_else(|| Stat::of(&state.path), Content::stat) {
            Ok(stat) if stat.id.is(state.stat.id) => stat,
            // The scan that reported this error tries again by itself.
            Err(_) if state.path.ancestors().any(|path| self.last_scan.troubles.contains_key(path)) => return,
            _ => return self.suspect(id, now),
        };
        if !stat.is_unwritten_since(&state.stat) {
            return if stream.is_read() { self.table.enqueue(id) } else { self.suspect(id, now) };
        }
        let silence = now.saturating_sub(stream.active_at);
        if silence < self.config.idle_timeout || stream.unread_bytes() > 0 {
            return;
        }
        if stream.is_missing() {
            return self.suspect(id, now);
        }
        let may_forget = silence >= FORGET_AFTER && stream.is_read() && !stream.is_matched;
        let (path, home) = (state.path.clone(), state.home.clone());
        // No scan would pick it up again, so it need not be remembered.
        if may_forget && !is_rotation(&path, &home) && self.table.at(&home).is_none_or(|live| live == id) {
            self.table.forget(id);
        } else {
            self.table.close(id);
        }
    }

    fn turn(&mut self, id: StreamId, now: Duration) -> Result<Option<Put>> {
        let join = self.table.join_of(id);
        let Some(stream) = self.table.streams.get_mut(&id) else { return Ok(None) };
        let (config, tally) = (&*self.config, &self.context.tally);
        let finishing = self.context.until_idle || self.rescue.is_some();
        let unread = stream.unread_bytes();
        let turn = reading::turn(stream, Circumstances { config, tally, now, finishing, join });
        self.table.backlog_bytes = (self.table.backlog_bytes + stream.unread_bytes()).saturating_sub(unread);

        let has_advanced = matches!(turn, Ok(Turn::Events(_) | Turn::Moved));
        stream.ahead_until = if has_advanced { stream.ahead_until.min(stream.state.length) } else { 0 };
        if !matches!(turn, Ok(Turn::Replaced) | Err(_)) {
            stream.beyond = Beyond::Nothing;
        } else if stream.beyond == Beyond::Nothing {
            stream.beyond = Beyond::Unknown;
        }
        let was_failing = std::mem::replace(&mut stream.is_failing, turn.is_err());
        if let (Err(cause), false) = (&turn, was_failing) {
            let (path, position) = (shown(&stream.state.path), stream.position);
            tracing::warn!(
                "cannot read {path} at offset {position}: {cause}; it will be tried again, and other files go on"
            );
            tally.add_figure("read_errors", 1);
        }
        // Events carry their cursor with them.
        if std::mem::take(&mut stream.unsaved) && !matches!(turn, Ok(Turn::Events(_))) {
            self.table.unsaved.insert(id);
        }
        self.keep_or_close(id, has_advanced, now);
        self.alarms.remove(&id);

        // The next generation waits until this one has ended, or cannot be read.
        let has_ended = match turn {
            Ok(Turn::Waiting(_)) => matches!(join, Join::Begun { .. }),
            Ok(Turn::Carry(_)) | Err(_) => true,
            _ => false,
        };
        let later = if has_ended { self.table.joins.end(id) } else { None };
        if let Some(later) = later {
            self.table.enqueue(later);
        }
        match turn {
            Ok(Turn::Events(events)) => return self.events(id, *events).map(Some),
            Ok(Turn::Moved) => self.table.enqueue(id),
            Ok(Turn::Waiting(due)) => self.alarms.extend(due.map(|due| (id, due))),
            Ok(Turn::AtHole(due)) => drop(self.alarms.insert(id, due)),
            Ok(Turn::Behind) => self.table.enqueue(self.table.joins.earlier(id).unwrap_or(id)),
            Ok(Turn::Carry(rest)) => {
                if let Some((later, stream)) =
                    later.and_then(|id| Some((id, self.table.streams.get_mut(&id)?)))
                {
                    stream.state.carried = rest;
                    self.table.unsaved.insert(later);
                }
            }
            Ok(Turn::Replaced) => self.suspect(id, now),
            Err(_) => drop(self.alarms.insert(id, now + RETRY)),
        }
        Ok(None)
    }

    /// Decides after a turn whether the stream keeps its descriptor, and its decoder.
    fn keep_or_close(&mut self, id: StreamId, has_advanced: bool, now: Duration) {
        self.table.unpacking.take_if(|unpacking| *unpacking == id);
        let Some(stream) = self.table.streams.get_mut(&id) else { return };
        let (is_drained, is_missing) = (stream.unread_bytes() == 0, stream.is_missing());
        let Some(content) = &mut stream.content else { return self.table.close(id) };
        if is_drained && is_missing && content.is_deleted() && content.writers() == Writers::No {
            // Nothing can add to it, unless a writer did so just before it left.
            if content.stat().is_ok_and(|stat| stat.is_unwritten_since(&stream.state.stat)) {
                return self.suspect(id, now);
            }
        }
        if content.is_compressed() {
            if is_drained && !is_missing {
                return self.table.close(id);
            } else if has_advanced && !is_drained {
                self.table.unpacking = Some(id);
            } else {
                content.drop_decoder();
            }
        }
        self.table.note_open(id, self.config.max_open_files);
    }

    fn events(&mut self, id: StreamId, Events { batch: mut events, before }: Events) -> Result<Put> {
        let Some(stream) = self.table.streams.get(&id) else { return Ok(Put::default()) };
        let (config, name) = (&self.config, stream_name(id));
        for (header, value) in
            stream.group.and_then(|group| config.groups.get(group)).iter().flat_map(|group| &group.headers)
        {
            events.common_header(header, value);
        }
        if let Some(header) = &config.file_header {
            events.common_header(header, &stream.state.label.to_string_lossy());
        }
        events.origin(Origin {
            id_prefix: format!("{}:{name}", self.context.host.name()),
            offset_header: config.offset_header.clone(),
            id_header: config.id_header.clone(),
        });
        let before = before.map(|(position, state)| cursor(position, &state)).transpose()?;
        let end = cursor(stream.position, &stream.state)?;
        self.in_flight.push((id, stream.position..stream.state.length));
        self.receipt += 1;
        self.positions.note(self.receipt, id, Some(stream));
        if stream.unread_bytes() > 0 {
            self.table.enqueue(id);
        } else if let Some(later) = self.table.joins.later(id) {
            // It asks this stream for its end if it has bytes.
            self.table.enqueue(later);
        }
        Ok(Put {
            batch: events.finish(),
            cursors: before.map(|cursor| (name.clone(), cursor)).into_iter().collect(),
            progress: Some(Progress { stream: name, positions: Positions::Offsets, end }),
            receipt: Some(self.receipt),
            ..Put::default()
        })
    }

    /// The put that announces, updates and retires streams.
    fn changes(&mut self) -> Result<Put> {
        self.receipt += 1;
        let mut put = Put { receipt: Some(self.receipt), ..Put::default() };
        // Each retirement may have moved the horizon.
        if self.receipt == 1 || !self.table.retired.is_empty() {
            put.cursors
                .push((Start::STREAM.into(), Cursor { position: 0, state: self.table.start.to_bytes()? }));
        }
        if self.receipt == 1 {
            self.table.streams.iter().for_each(|(id, stream)| self.positions.note(1, *id, Some(stream)));
        }
        for id in std::mem::take(&mut self.table.unsaved) {
            let Some(stream) = self.table.streams.get(&id) else { continue };
            put.cursors.push((stream_name(id), cursor(stream.position, &stream.state)?));
            self.in_flight.push((id, stream.position..stream.state.length));
            self.positions.note(self.receipt, id, Some(stream));
        }
        for id in self.table.retired.drain(..) {
            put.retired.push(stream_name(id));
            self.positions.note(self.receipt, id, None);
            self.retirements.push_back((self.receipt, id));
        }
        Ok(put)
    }

    fn note_last_put_stored(&mut self) {
        for (id, stored) in self.in_flight.drain(..) {
            if let Some(stream) = self.table.streams.get_mut(&id) {
                stream.stored = stored;
            }
        }
    }

    /// What has been written since the source was last polled: to files that are gone, and if that is long ago,
    /// to the known ones.
    fn growth_while_waiting(&self) -> u64 {
        let (now, removed) = (self.context.host.now(), self.watcher.bytes_of_removed_files());
        if self.context.until_idle || now < self.tick_at + GROWTH_EVERY {
            return removed;
        }
        if now >= self.growth.get().0 + GROWTH_EVERY {
            let present =
                self.table.streams.values().filter(|stream| stream.is_read() && !stream.is_missing());
            let grown = present.filter_map(|stream| {
                stream.state.path.metadata().ok()?.len().checked_sub(stream.state.length)
            });
            self.growth.set((now, grown.sum()));
        }
        self.growth.get().1 + removed
    }

    /// Reads what is there, and scans again only to settle what moved meanwhile.
    fn finish(&mut self) -> Result<Poll> {
        loop {
            if let Some(put) = self.step()? {
                return Ok(Poll::Put(put));
            }
            let now = self.context.host.now();
            let streams = || self.table.streams.values();
            let has_orphans =
                || streams().any(|stream| stream.is_orphan() && stream.state.role != Role::Gone);
            let is_due = self.scan_at.is_some_and(|due| due <= now) && self.last_scan.again_at.is_some();
            let is_unsettled = is_due || streams().any(|stream| stream.whereabouts == Whereabouts::Suspect);
            if self.scans >= FINISHING_SCANS || !(is_unsettled || (self.scans == 1 && has_orphans())) {
                return Ok(Poll::Finished);
            }
            self.scan();
        }
    }

    /// Reads the streams that a stop would lose, each as far as it can be read now.
    fn go_on_with_rescue(&mut self) -> Result<Poll> {
        loop {
            if !self.table.unsaved.is_empty() {
                return self.changes().map(Poll::Put);
            }
            let Some(&id) = self.rescue.as_ref().and_then(VecDeque::front) else { return Ok(Poll::Idle) };
            let progress = |table: &Table| {
                let stream = table.streams.get(&id).filter(|stream| stream.content.is_some())?;
                Some((stream.position, stream.state.cut))
            };
            let before = progress(&self.table);
            if before.is_some()
                && let Some(put) = self.turn(id, self.context.host.now())?
            {
                return Ok(Poll::Put(put));
            }
            if progress(&self.table) == before {
                self.rescue.as_mut().and_then(VecDeque::pop_front);
            }
        }
    }
}

impl Source for Taildir {
    fn poll(&mut self, wait: Duration) -> Result<Poll> {
        // A source is polled only once its last put is stored.
        self.note_last_put_stored();
        if self.rescue.is_some() {
            return self.go_on_with_rescue();
        }
        if self.context.until_idle {
            return self.finish();
        }
        // A caller that never waits wants all to happen on its own thread.
        if !wait.is_zero() {
            self.watcher.start_thread();
        }
        if let Some(put) = self.step()? {
            return Ok(Poll::Put(put));
        }
        let due = self.next_scan().map_or(self.tick_at, |scan| scan.min(self.tick_at));
        self.watcher.wait(wait.min(due.saturating_sub(self.context.host.now())));
        Ok(self.step()?.map_or(Poll::Idle, Poll::Put))
    }

    fn on_safe(&mut self, receipt: u64) {
        if receipt == self.receipt {
            self.note_last_put_stored();
        }
        self.positions.on_safe(receipt);
        while let Some((_, id)) = self.retirements.pop_front_if(|(carrier, _)| *carrier <= receipt) {
            self.table.retiring.remove(&id);
        }
    }

    fn begin_rescue(&mut self) -> bool {
        let is_unstored = |stream: &Stream| {
            let held = stream.content.as_ref().and_then(|content| content.stat().ok());
            stream.is_at_risk()
                && (stream.position > stream.stored.start
                    || held.is_some_and(|stat| {
                        stream.unread_bytes() > 0 || !stat.is_unwritten_since(&stream.state.stat)
                    }))
        };
        if self.watcher.bytes_of_removed_files() == 0 && !self.table.streams.values().any(is_unstored) {
            return false;
        }
        self.take_hints(self.context.host.now());
        self.scan();
        self.rescue = Some(self.table.last_copies().into());
        true
    }

    fn close(&mut self) {
        self.positions.save();
        if !self.context.until_idle {
            let Self { config, context, table, watcher, last_scan, .. } = self;
            Scan::count_what_a_stop_loses(config, context, table, watcher, last_scan);
        }
    }

    fn backlog(&self) -> Option<Backlog> {
        Some(Backlog::Bytes(self.table.backlog_bytes + self.growth_while_waiting()))
    }
}

/// The keys for one round of polling: those after `last`, wrapping around.
fn next_keys<K: Ord + Clone, V>(map: &BTreeMap<K, V>, last: &mut K) -> Vec<K> {
    let ring = map.range((Bound::Excluded(&*last), Bound::Unbounded)).chain(map.range(..=&*last));
    let keys: Vec<K> = ring.take(POLLS_PER_TICK).map(|(key, _)| key.clone()).collect();
    if let Some(key) = keys.last() {
        last.clone_from(key);
    }
    keys
}
