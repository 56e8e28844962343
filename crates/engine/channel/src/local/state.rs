//! Everything under the channel's lock. No method here does I/O.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use tailrace_core::channel::{Accounts, Deposit, Gauges, REPLAY_SOURCE, SourceRecord, SourceUpdate, Ticket};
use tailrace_core::plan::{ChannelKind, Durability};
use tailrace_core::sink::Span;
use tailrace_core::{Batch, Error, ErrorKind, Result};

use super::byte_capacity::ByteCapacity;
use super::meter::Meter;
use super::pace::Pace;
use super::volatile::Volatile;
use crate::cache::Cache;
use crate::config::{Acceptance, Config};
use crate::frame::Payload;
use crate::log::{Log, Position};
use crate::ranges::Ranges;
use crate::reader::Extent;
use crate::recovery::Found;
use crate::summary::{Record, Summary, events};
use crate::{accounts, segment};

/// How many bytes of untaken events are kept in memory beside the log, so that a sink that keeps up
/// never reads the disk.
const CACHE_BYTES: u64 = 4 << 20;

pub(super) struct State {
    pub config: Config,
    pub summary: Summary,
    pub log: Log,
    /// The events that nobody holds. Taking and giving back change only this, and write nothing.
    pub waiting: Ranges,
    pub cache: Cache,
    pub byte_capacity: ByteCapacity,
    /// Present if new events are kept off the disk.
    pub volatile: Option<Volatile>,
    segments: BTreeMap<u64, PathBuf>,
    active_first_event: u64,
    /// The number of the first event that this process put.
    first_event_of_run: u64,
    summary_bytes: u64,
    /// Segments whose events are all done, each to be deleted once this many records are synced.
    spent: VecDeque<(u64, PathBuf)>,
    /// Acknowledgements to send once their put is accepted.
    pub acks: Vec<(Ticket, Box<dyn FnOnce() + Send>)>,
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
    pub fn new(
        config: Config,
        channel: u128,
        found: Found,
        roomy_dirs: Vec<PathBuf>,
        now: Duration,
    ) -> Result<Self> {
        let Found { summary, segments, active, needs_summary, .. } = found;
        let (segment, offset) = active.as_ref().map_or((0, 0), |active| (active.number, active.len));
        let path = segments.get(&segment).cloned().unwrap_or_default().into();
        let end = Position { records: 0, events: summary.next_event, segment, path, offset };
        let mut state = Self {
            log: Log::new(channel, end),
            waiting: summary.waiting(),
            cache: Cache::default(),
            byte_capacity: ByteCapacity::new(config.byte_capacity),
            volatile: (config.durability == Durability::Volatile).then(Volatile::default),
            active_first_event: active.as_ref().map_or(0, |active| active.first_event),
            summary_bytes: active.as_ref().map_or(0, |active| active.summary_bytes),
            first_event_of_run: summary.next_event,
            config,
            summary,
            segments,
            spent: VecDeque::new(),
            acks: Vec::new(),
            roomy_dirs,
            failure: None,
            last_sync: now,
            pace: Pace::default(),
            hurry_until: Duration::ZERO,
            meter: Meter::default(),
        };
        let is_volatile = state.volatile.is_some();
        if active.is_none() || needs_summary || is_volatile != state.summary.in_memory_from.is_some() {
            state.summary.in_memory_from = is_volatile.then_some(state.summary.next_event);
            state.roll()?;
        }
        // The backlog is at least as old as this start.
        state.meter.note_arrival(0, now);
        state.note_spent_segments();
        Ok(state)
    }

    pub fn ticket(&self) -> Ticket {
        Ticket { records: self.log.appended.records, events: self.summary.next_event }
    }

    /// How far clients may be told that their puts are stored.
    pub fn accepted(&self) -> Ticket {
        if self.config.acceptance == Acceptance::Released {
            return Ticket { records: u64::MAX, events: self.summary.oldest_undelivered() };
        }
        let records = match self.config.durability {
            Durability::Volatile => u64::MAX,
            Durability::SyncEvery(_) => self.log.written.records,
            Durability::SyncBeforeAck => self.log.synced.records,
        };
        Ticket { records, events: u64::MAX }
    }

    /// How far puts would survive a power cut.
    pub fn safe(&mut self) -> Ticket {
        let records = self.log.synced.records;
        let events = match (&mut self.volatile, self.config.kind, self.config.acceptance) {
            (Some(volatile), ..) => volatile.safe_events(records).max(self.first_event_of_run),
            (None, ChannelKind::File, Acceptance::Stored) => u64::MAX,
            // A journal's folder may vanish with a container, and the source must then still have its input.
            (None, ..) => self.summary.oldest_undelivered(),
        };
        Ticket { records, events }
    }

    /// A source's record, with the changes that are not in the journal yet.
    pub fn source(&self, source: &str) -> SourceRecord {
        let mut record = self.summary.sources.get(source).cloned().unwrap_or_default();
        for (name, update) in self.volatile.iter().flat_map(Volatile::pending) {
            if name == source {
                record.apply(update);
            }
        }
        record
    }

    /// Whether events have come since the journal's last frame, and the journal is not stuck.
    pub fn has_unjournaled_events(&self) -> bool {
        self.summary.next_event > self.log.appended.events && self.failure.is_none()
    }

    /// How many of a batch's first events fit `capacity` and `byteCapacity`.
    pub fn room(&self, batch: &Batch) -> usize {
        let by_count =
            self.config.capacity.saturating_sub(self.waiting.len()).min(batch.len() as u64) as usize;
        self.byte_capacity.room(batch, by_count)
    }

    /// An empty channel admits any batch, or one above the capacity would wait for ever.
    pub fn admits(&self, batch: &Batch) -> bool {
        self.can_store(batch) && (self.waiting.len() == 0 || self.room(batch) == batch.len())
    }

    /// Whether the disk allows a put, whatever the capacity says.
    pub fn can_store(&self, batch: &Batch) -> bool {
        let has_disk = self.volatile.is_some() || (self.failure.is_none() && !self.roomy_dirs.is_empty());
        !self.log.is_full() && (batch.is_empty() || has_disk)
    }

    /// Whether the sinks read events back from the disk, or soon will.
    pub fn sinks_are_behind(&self) -> bool {
        self.cache_is_full() || (self.pace.is_reading_back && self.waiting.len() > 0)
    }

    fn cache_is_full(&self) -> bool {
        self.volatile.is_none() && self.cache.bytes >= CACHE_BYTES
    }

    /// Stores a deposit. `frame` is its payload, if it has events that go to disk.
    pub fn put(
        &mut self,
        source: &str,
        deposit: &Deposit,
        frame: Option<Payload>,
        now: Duration,
    ) -> Result<()> {
        let Deposit { batch, update } = deposit;
        let first = self.summary.next_event;
        let change = || Record::Source { source: source.to_owned(), update: update.clone() };
        if let Some(frame) = frame {
            self.roll_if_full()?;
            self.log.append(frame, first);
            self.summary.apply(change());
        } else if let Some(volatile) = &mut self.volatile {
            let at_once = volatile.defer(source, deposit, &self.summary);
            self.record_if_any(source.to_owned(), at_once)?;
            self.log_delivered_cursors()?;
        } else {
            self.record(change())?;
        }
        if !batch.is_empty() {
            self.summary.next_event += batch.len() as u64;
            self.meter.note_arrival(first, now);
            self.pace.puts.add(batch.size(), now);
            self.byte_capacity.waiting += self.byte_capacity.charge_of(batch);
            self.waiting.insert(first..self.summary.next_event);
            if !self.cache_is_full() {
                self.cache.hold(first, batch.clone());
            }
        }
        Ok(())
    }

    /// Logs a change and applies it.
    pub fn record(&mut self, record: Record) -> Result<()> {
        let payload = record.payload()?;
        self.roll_if_full()?;
        self.log.append(payload, self.summary.next_event);
        self.summary.apply(record);
        Ok(())
    }

    fn record_if_any(&mut self, source: String, update: SourceUpdate) -> Result<()> {
        if update != SourceUpdate::default() {
            self.record(Record::Source { source, update })?;
        }
        Ok(())
    }

    /// Journals the changes that were held back for events which have all been delivered.
    fn log_delivered_cursors(&mut self) -> Result<()> {
        let Some(volatile) = &mut self.volatile else { return Ok(()) };
        let Some((events, due)) = volatile.take_due(self.summary.oldest_undelivered()) else { return Ok(()) };
        for (source, update) in due {
            self.record_if_any(source, update)?;
        }
        if let Some(volatile) = &mut self.volatile {
            volatile.note_logged(events, &self.log);
        }
        Ok(())
    }

    /// Takes a batch, which holds `events`, out of the queue. Returns its charge against `byteCapacity`.
    pub fn lend(&mut self, events: Range<u64>, batch: &Batch, now: Duration) -> u64 {
        let charge = self.byte_capacity.charge_of(batch);
        self.byte_capacity.waiting = self.byte_capacity.waiting.saturating_sub(charge);
        self.withdraw(events.clone());
        // After a rollback these events are read from the log, if they are in it.
        if self.volatile.is_none() {
            self.cache.forget(events, |held| !self.waiting.overlaps(held));
        }
        self.pace.takes.add(batch.size(), now);
        self.meter.gauges.taken += batch.len() as u64;
        charge
    }

    fn withdraw(&mut self, events: Range<u64>) {
        self.waiting.remove(events);
        if self.waiting.len() == 0 {
            self.byte_capacity.waiting = 0;
        }
    }

    /// Lets events be taken again, but for those that are done by now.
    pub fn give_back(&mut self, spans: &[Span], charge: u64) {
        self.byte_capacity.waiting += charge;
        for span in spans {
            for undone in self.summary.done.missing_from(events(span)).iter() {
                self.waiting.insert(undone);
            }
        }
    }

    /// Follows a record that has made `spans` done.
    pub fn after_release(&mut self, spans: &[Span]) -> Result<()> {
        for span in spans {
            self.cache.forget(events(span), |held| self.summary.done.covers(held));
        }
        self.note_spent_segments();
        self.log_delivered_cursors()
    }

    /// Writes off events that damage has destroyed.
    pub fn lose(&mut self, events: Range<u64>) -> Result<()> {
        self.withdraw(events.clone());
        self.record(Record::Lost { events })?;
        self.after_release(&[])
    }

    pub fn accounts(&mut self, now: Duration) -> Accounts {
        let mut accounts = Accounts { waiting: self.waiting.len(), ..self.summary.accounts() };
        for (source, update) in self.volatile.iter().flat_map(Volatile::pending) {
            if source != REPLAY_SOURCE {
                accounts.sources.entry(source.clone()).or_default().add_all(&update.counts);
            }
        }
        accounts.replayed = accounts::replayed(&self.source(REPLAY_SOURCE));
        accounts.gauges = Gauges {
            syncing: self.meter.syncing_since.map_or(Duration::ZERO, |since| now.saturating_sub(since)),
            is_failing: self.failure.is_some() || self.roomy_dirs.is_empty(),
            byte_fill: self.byte_capacity.fill(),
            put: self.summary.next_event.saturating_sub(self.first_event_of_run),
            ..self.meter.gauges.clone()
        };
        let oldest = self.summary.oldest_undelivered();
        self.meter.oldest_event = oldest;
        if accounts.queued > 0 {
            accounts.gauges.oldest = self.meter.age_of(oldest, now);
            if oldest < self.first_event_of_run {
                accounts.gauges.oldest_file = self.extent(oldest).map(|extent| extent.path);
            }
        }
        accounts
    }

    /// The segment that holds a synced event.
    pub fn extent(&self, event: u64) -> Option<Extent> {
        let synced = &self.log.synced;
        let (number, end_event) = self.summary.sealed_with(event).unwrap_or((synced.segment, synced.events));
        let synced_len = (number == synced.segment).then_some(synced.offset);
        let path = self.segments.get(&number)?.clone();
        Some(Extent { number, path, end_event: end_event.min(synced.events), synced_len })
    }

    /// The files whose deletion is now safe.
    pub fn take_deletable(&mut self) -> Vec<PathBuf> {
        let due = self.spent.iter().take_while(|(records, _)| *records <= self.log.synced.records).count();
        self.spent.drain(..due).map(|(_, path)| path).collect()
    }

    /// Starts a new segment if that lets the current one, of at least `bytes`, be deleted.
    pub fn roll_if_spent(&mut self, bytes: u64) -> Result<()> {
        if self.is_active_spent() && self.active_holds(bytes) {
            self.roll()?;
        }
        Ok(())
    }

    /// Follows the end of an intent that held so many bytes. If they are most of a large summary, the segment would
    /// otherwise stay, and be read at every start, until it had grown to many times that size.
    pub fn roll_if_summary_held(&mut self, bytes: u64) -> Result<()> {
        let is_large = self.summary_bytes * self.config.summary_factor > self.config.segment_bytes;
        if is_large && bytes >= self.summary_bytes / 2 { self.roll() } else { Ok(()) }
    }

    /// Whether the current segment has events, and all of them are done.
    pub fn is_active_spent(&self) -> bool {
        let events = self.active_first_event..self.summary.next_event;
        !events.is_empty() && self.summary.done.covers(&events)
    }

    fn active_holds(&self, bytes: u64) -> bool {
        self.log.appended.offset >= bytes.max(self.summary_bytes * self.config.summary_factor)
    }

    /// Starts a new segment if the current one is full, or if its folder is and another has space.
    fn roll_if_full(&mut self) -> Result<()> {
        let is_active = |dir: &PathBuf| self.log.appended.path.parent() == Some(dir);
        let is_crowded = !self.roomy_dirs.is_empty() && !self.roomy_dirs.iter().any(is_active);
        if is_crowded || self.active_holds(self.config.segment_bytes) { self.roll() } else { Ok(()) }
    }

    pub fn roll(&mut self) -> Result<()> {
        let (current, next_event) = (self.log.appended.segment, self.summary.next_event);
        let dirs = if self.roomy_dirs.is_empty() { &self.config.dirs } else { &self.roomy_dirs };
        let dir = dirs.iter().cycle().nth(current as usize % dirs.len().max(1));
        let path = dir
            .ok_or_else(|| ErrorKind::Bug.fatal("the channel has no data folder"))?
            .join(segment::name(current + 1));
        if current > 0 {
            let first = self.active_first_event;
            // Events that are only in memory are in no segment, so none is kept for them.
            let end = self.summary.in_memory_from.map_or(next_event, |from| from.max(first));
            self.summary.sealed.insert(current, first..end);
        }
        let summary = self.summary.payload()?;
        self.summary_bytes = summary.meta.len() as u64;
        self.active_first_event = next_event;
        self.segments.insert(current + 1, path.clone());
        self.log.roll(path, summary, next_event);
        self.note_spent_segments();
        Ok(())
    }

    /// A segment goes only after the sync of the records that say it is not needed.
    fn note_spent_segments(&mut self) {
        for (number, _) in self.summary.sealed.extract_if(.., |_, events| self.summary.done.covers(events)) {
            self.spent.extend(self.segments.remove(&number).map(|path| (self.log.appended.records, path)));
        }
    }
}
