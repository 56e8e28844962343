//! Everything under the channel's lock. No method here does I/O.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use tailrace_core::channel::{Deposit, Ticket};
use tailrace_core::plan::Durability;
use tailrace_core::sink::{Checkpoint, Span};
use tailrace_core::{Batch, Error, Result};

use super::byte_capacity::ByteCapacity;
use super::gauges::Meter;
use super::pace::Pace;
use super::volatile::Volatile;
use crate::books::{Books, Record, events};
use crate::frame::Payload;
use crate::log::{Log, Position};
use crate::queue::Queue;
use crate::reader::Extent;
use crate::recovery::Found;
use crate::{Config, segment};

/// How many bytes of untaken events are kept in memory beside the log, so that a sink that keeps up
/// never reads the disk.
const CACHE_BYTES: u64 = 4 << 20;

pub(super) struct State {
    pub config: Config,
    pub books: Books,
    pub log: Log,
    pub queue: Queue,
    pub byte_capacity: ByteCapacity,
    /// Present if new events are kept off the disk.
    pub volatile: Option<Volatile>,
    segments: BTreeMap<u64, PathBuf>,
    active_first_event: u64,
    /// The number of the first event that this process put.
    pub first_event_of_run: u64,
    summary_bytes: u64,
    /// Files to delete once this many records are synced.
    doomed: VecDeque<(u64, PathBuf)>,
    /// Acknowledgements to send once this many records are accepted.
    pub acks: Vec<(u64, Box<dyn FnOnce() + Send>)>,
    /// The data folders that have `minimumRequiredSpace`.
    pub roomy_dirs: Vec<PathBuf>,
    /// Why the last flush failed, until one succeeds.
    pub failure: Option<Error>,
    pub last_sync: Duration,
    pub pace: Pace,
    /// Until when nobody sleeps for long, because the agent is about to stop something.
    pub hurry_until: Duration,
    pub meter: Meter,
}

impl State {
    pub fn new(config: Config, channel: u128, found: Found, roomy_dirs: Vec<PathBuf>) -> Result<Self> {
        let Found { books, segments, active, needs_summary, .. } = found;
        let (segment, offset) = active.as_ref().map_or((0, 0), |active| (active.number, active.len));
        let path = segments.get(&segment).cloned().unwrap_or_default().into();
        let mut state = Self {
            log: Log::new(channel, Position { records: 0, events: books.next_event, segment, path, offset }),
            queue: Queue::new(books.unclaimed()),
            byte_capacity: ByteCapacity::new(config.byte_capacity),
            volatile: (config.durability == Durability::Volatile).then(Volatile::default),
            active_first_event: active.as_ref().map_or(0, |active| active.first_event),
            summary_bytes: active.as_ref().map_or(0, |active| active.summary_bytes),
            first_event_of_run: books.next_event,
            config,
            books,
            segments,
            doomed: VecDeque::new(),
            acks: Vec::new(),
            roomy_dirs,
            failure: None,
            last_sync: Duration::ZERO,
            pace: Pace::default(),
            hurry_until: Duration::ZERO,
            meter: Meter::default(),
        };
        let is_volatile = state.volatile.is_some();
        if active.is_none() || needs_summary || is_volatile != state.books.in_memory_from.is_some() {
            state.books.in_memory_from = is_volatile.then_some(state.books.next_event);
            state.roll()?;
        }
        Ok(state)
    }

    pub fn ticket(&self) -> Ticket {
        Ticket { records: self.log.appended.records, events: self.books.next_event }
    }

    pub fn next_checkpoint(&self, sink: &str) -> Checkpoint {
        let (attempted, previous) =
            self.books.sinks.get(sink).map_or((0, 0), |sink| (sink.attempted, sink.committed));
        let spans = self.queue.lease(sink).map(|lease| lease.spans.clone()).unwrap_or_default();
        Checkpoint { number: attempted + 1, previous, spans }
    }

    /// How many records a client may be told about.
    pub fn accepted_records(&self) -> u64 {
        match self.config.durability {
            Durability::Volatile => u64::MAX,
            Durability::SyncEvery(_) => self.log.written.records,
            Durability::SyncBeforeAck => self.log.synced.records,
        }
    }

    /// How many of a batch's first events fit `capacity` and `byteCapacity`.
    pub fn room(&self, batch: &Batch) -> usize {
        let by_count =
            self.config.capacity.saturating_sub(self.queue.waiting()).min(batch.len() as u64) as usize;
        self.byte_capacity.room(batch, by_count)
    }

    pub fn admits(&self, batch: &Batch) -> bool {
        self.can_store(batch) && (self.queue.waiting() == 0 || self.room(batch) == batch.len())
    }

    /// Whether the disk allows a put, whatever the capacity says.
    pub fn can_store(&self, batch: &Batch) -> bool {
        let has_disk = self.volatile.is_some() || (self.failure.is_none() && !self.roomy_dirs.is_empty());
        !self.log.is_full() && (batch.is_empty() || has_disk)
    }

    pub fn cache_is_full(&self) -> bool {
        self.volatile.is_none() && self.queue.held_bytes() >= CACHE_BYTES
    }

    /// Stores a deposit. `frame` is its payload, if it has events that go to disk.
    pub fn put(&mut self, source: &str, deposit: &Deposit, frame: Option<Payload>) -> Result<()> {
        let Deposit { batch, update } = deposit;
        let first = self.books.next_event;
        let change = || Record::Source { source: source.to_owned(), update: update.clone() };
        match frame {
            Some(frame) => {
                self.roll_if_full()?;
                self.log.append(frame, first);
                self.books.apply(change());
            }
            None if self.volatile.is_some() => self.put_in_memory(source, deposit)?,
            None => self.record(change())?,
        }
        if !batch.is_empty() {
            self.books.next_event += batch.len() as u64;
            self.byte_capacity.put(batch);
            self.queue.offer(first..self.books.next_event);
            if !self.cache_is_full() {
                self.queue.hold(first, batch.clone());
            }
        }
        Ok(())
    }

    /// Logs a change and applies it.
    pub fn record(&mut self, record: Record) -> Result<()> {
        let payload = record.payload()?;
        self.roll_if_full()?;
        self.log.append(payload, self.books.next_event);
        self.books.apply(record);
        Ok(())
    }

    pub fn lend(&mut self, sink: &str, start: u64, batch: &Batch) {
        self.queue.lend(sink, start, batch);
        self.byte_capacity.take(sink, batch);
        if self.queue.waiting() == 0 {
            self.byte_capacity.note_empty();
        }
        // After a rollback these events are read from the log, if they are in it.
        if self.volatile.is_none() {
            self.queue.drop_taken(start..start + batch.len() as u64);
        }
    }

    pub fn give_back(&mut self, spans: &[Span]) {
        self.queue.give_back(spans, &self.books.done);
    }

    /// Follows a record that has made `spans` done.
    pub fn after_release(&mut self, spans: &[Span]) -> Result<()> {
        spans.iter().for_each(|span| self.queue.drop_done(events(span), &self.books.done));
        self.doom_segments();
        self.log_delivered_cursors()
    }

    pub fn lose(&mut self, events: Range<u64>) -> Result<()> {
        self.queue.withdraw(events.clone());
        if self.queue.waiting() == 0 {
            self.byte_capacity.note_empty();
        }
        self.record(Record::Lost { events })?;
        self.after_release(&[])
    }

    /// The segment that holds a synced event.
    pub fn extent(&self, event: u64) -> Option<Extent> {
        let synced = &self.log.synced;
        let sealed = self.books.sealed.iter().find(|(_, events)| events.contains(&event));
        let (number, end_event) =
            sealed.map_or((synced.segment, synced.events), |(number, events)| (*number, events.end));
        let synced_len = (number == synced.segment).then_some(synced.offset);
        let path = self.segments.get(&number)?.clone();
        Some(Extent { number, path, end_event: end_event.min(synced.events), synced_len })
    }

    /// The files whose deletion is now safe.
    pub fn take_doomed(&mut self) -> Vec<PathBuf> {
        let due = self.doomed.iter().take_while(|(records, _)| *records <= self.log.synced.records).count();
        self.doomed.drain(..due).map(|(_, path)| path).collect()
    }

    /// Starts a new segment if that lets the current one, of at least `bytes`, be deleted.
    pub fn roll_if_spent(&mut self, bytes: u64) -> Result<()> {
        let events = self.active_first_event..self.books.next_event;
        if !events.is_empty() && self.books.done.covers(&events) && self.active_holds(bytes) {
            self.roll()?;
        }
        Ok(())
    }

    fn active_holds(&self, bytes: u64) -> bool {
        self.log.appended.offset >= bytes.max(self.summary_bytes * self.config.summary_factor)
    }

    fn roll_if_full(&mut self) -> Result<()> {
        let is_crowded =
            !self.roomy_dirs.is_empty() && !self.roomy_dirs.iter().any(|dir| self.is_active_dir(dir));
        if is_crowded || self.active_holds(self.config.segment_bytes) { self.roll() } else { Ok(()) }
    }

    fn is_active_dir(&self, dir: &std::path::Path) -> bool {
        self.log.appended.path.parent() == Some(dir)
    }

    fn roll(&mut self) -> Result<()> {
        let (current, next_event) = (self.log.appended.segment, self.books.next_event);
        let dirs = if self.roomy_dirs.is_empty() { &self.config.dirs } else { &self.roomy_dirs };
        let dir = dirs.iter().cycle().nth(current as usize % dirs.len().max(1));
        let path = dir
            .ok_or_else(|| Error::fatal("the channel has no data folder"))?
            .join(segment::name(current + 1));
        if current > 0 {
            let first = self.active_first_event;
            let end = self.books.in_memory_from.map_or(next_event, |from| from.max(first));
            self.books.sealed.insert(current, first..end);
        }
        let summary = self.books.summary()?;
        (self.summary_bytes, self.active_first_event) = (summary.meta.len() as u64, next_event);
        self.segments.insert(current + 1, path.clone());
        self.log.roll(path, summary, next_event);
        self.doom_segments();
        Ok(())
    }

    /// A segment goes only after the sync of the records that say it is not needed.
    pub fn doom_segments(&mut self) {
        for (number, _) in self.books.sealed.extract_if(.., |_, events| self.books.done.covers(events)) {
            self.doomed.extend(self.segments.remove(&number).map(|path| (self.log.appended.records, path)));
        }
    }
}
