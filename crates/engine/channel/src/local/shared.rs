//! What a channel's handles share: the state under its lock, and the I/O of flushing the log, reading it
//! back and deleting segments. Each step gives up the lock while it waits for the disk.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tailrace_core::plan::Durability;
use tailrace_core::{Batch, ErrorKind, Host, Result};

use super::state::State;
use crate::cache;
use crate::folders::Folders;
use crate::log::{Syncs, is_disk_full};
use crate::reader::{Lookup, Reader};
use crate::summary::{Record, events};

/// A delivered segment of this size is deleted once the channel is idle, without waiting to fill.
pub(super) const IDLE_ROLL_BYTES: u64 = 4 << 20;

/// How long the log may stay ignorant of events that are only in memory, which a crash would leave uncounted.
const JOURNAL_EVERY: Duration = Duration::from_secs(1);

pub(super) type Guard<'a> = MutexGuard<'a, State>;

pub(super) struct Shared {
    pub folders: Folders,
    pub host: Arc<dyn Host>,
    /// The events that damage had destroyed before the channel was opened.
    pub lost_earlier: u64,
    state: Mutex<State>,
    reader: Mutex<Reader>,
    /// There are frames to write.
    pub appended: Condvar,
    /// A flush has ended.
    flushed: Condvar,
    /// There may be room for a put.
    pub freed: Condvar,
    /// There may be events to take.
    pub filled: Condvar,
}

impl Shared {
    pub fn new(folders: Folders, host: Arc<dyn Host>, state: State) -> Result<Self> {
        let (reader, appended, flushed, freed, filled) = Default::default();
        let lost_earlier = state.summary.lost;
        let shared = Self {
            folders,
            host,
            lost_earlier,
            state: Mutex::new(state),
            reader,
            appended,
            flushed,
            freed,
            filled,
        };
        shared.charge_backlog(&mut shared.lock())?;
        Ok(shared)
    }

    pub fn lock(&self) -> Guard<'_> {
        self.state.lock()
    }

    /// Changes the state, and wakes whoever may care.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let outcome = change(&mut state);
        Self::acknowledge(&mut state);
        drop(state);
        self.appended.notify_all();
        self.filled.notify_all();
        outcome
    }

    /// Sleeps until `signal` or for at most `wait`.
    pub fn sleep(&self, state: &mut Guard<'_>, signal: &Condvar, wait: Duration) {
        if !wait.is_zero() {
            let hurried = self.host.now() < state.hurry_until;
            signal.wait_for(state, if hurried { wait.min(Duration::from_millis(1)) } else { wait });
        }
    }

    /// Returns once everything appended so far is synced, by this thread or another.
    pub fn sync_all(&self, state: &mut Guard<'_>) -> Result<()> {
        let records = state.log.appended.records;
        while state.log.synced.records < records {
            if state.log.is_busy() {
                self.flushed.wait(state);
            } else {
                self.flush(state, Syncs::Always)?;
            }
        }
        Ok(())
    }

    /// Writes the first `records` frames on this thread, since the channel's own may be in a long sync. It leaves
    /// them to that thread if they need a sync first, or if the disk is failing.
    pub fn write_without_sync(&self, state: &mut Guard<'_>, records: u64) {
        while state.log.written.records < records && state.failure.is_none() {
            if state.log.is_writing {
                self.flushed.wait(state);
            } else if !matches!(self.flush(state, Syncs::Never), Ok(true)) {
                break;
            }
        }
    }

    /// One round of background work.
    pub fn work(&self, state: &mut Guard<'_>, wait: Duration) -> Result<()> {
        let now = self.host.now();
        if state.has_unjournaled_events() && now >= state.last_sync + JOURNAL_EVERY {
            // Every frame says how many events came before it, so one that changes nothing will do.
            state.record(Record::Lost { events: 0..0 })?;
        }
        let syncs = match state.config.durability {
            Durability::SyncEvery(interval) if now < state.last_sync + interval => Syncs::IfNeeded,
            _ => Syncs::Always,
        };
        if !self.flush(state, syncs)? {
            self.delete_spent_segments(state);
            self.check_space(state);
            let idle_since = state.log.appended.records;
            // A put that came while the lock was free has sent its signal already, and must not wait.
            if state.log.is_busy() || state.log.written.records == idle_since {
                self.sleep(state, &self.appended, wait);
            }
            if state.log.appended.records == idle_since {
                // On a full disk any delivered segment is worth deleting.
                let bytes = if state.roomy_dirs.is_empty() { 0 } else { IDLE_ROLL_BYTES };
                state.roll_if_spent(bytes)?;
            }
        }
        self.delete_spent_segments(state);
        Ok(())
    }

    /// Writes the next frames and perhaps syncs them, and returns whether there was anything for this thread to do.
    fn flush(&self, state: &mut Guard<'_>, when: Syncs) -> Result<bool> {
        let Some(mut write) = state.log.begin_write(when) else { return Ok(false) };
        let disk = &*self.folders.disk;
        let (end, syncs) = (write.to.clone(), write.syncs);
        let (began, appended) = (self.host.now(), state.log.appended.records);
        if syncs {
            state.meter.syncing_since = Some(began);
        }
        let written = MutexGuard::unlocked(state, || write.run(disk));
        state.log.end_write(write, written.as_ref().err());
        let outcome = written.and_then(|sync| {
            let Some(sync) = sync else { return Ok(()) };
            // Clients that wait only for the write go on before the sync.
            self.flushed.notify_all();
            Self::acknowledge(state);
            let synced = MutexGuard::unlocked(state, || sync.run(disk));
            state.log.end_sync(&end, synced.as_ref().err());
            synced
        });
        if syncs {
            state.meter.end_sync(self.host.now());
        }
        self.flushed.notify_all();
        self.appended.notify_all();
        if let Err(cause) = outcome {
            state.meter.gauges.failed_writes += 1;
            if is_disk_full(&cause) {
                self.folders.spend_reserve();
            }
            let path = end.path.display();
            let error = format!("cannot write {path}: {cause}; nothing is accepted until it works again");
            return Err(state.failure.insert(ErrorKind::from(cause.kind()).retry(error)).clone());
        }
        // Another thread's failure may have undone this write, and then still stands.
        if state.log.written.records >= end.records {
            state.failure = None;
        }
        // A sync that had to leave frames behind, as at the end of a segment, is followed by the next at once.
        if syncs && end.records >= appended {
            state.last_sync = began;
        }
        // A client's own write leaves this to the channel's thread, which it has just woken.
        if when != Syncs::Never {
            self.check_space(state);
        }
        self.freed.notify_all();
        Self::acknowledge(state);
        Ok(true)
    }

    /// Tells the clients whose events are now stored well enough.
    fn acknowledge(state: &mut Guard<'_>) {
        let accepted = state.accepted();
        let due: Vec<_> = state.acks.extract_if(.., |(ticket, _)| accepted.covers(*ticket)).collect();
        if !due.is_empty() {
            MutexGuard::unlocked(state, || {
                for (_, ack) in due {
                    ack();
                }
            });
        }
    }

    pub fn delete_spent_segments(&self, state: &mut Guard<'_>) {
        let spent = state.take_deletable();
        if spent.is_empty() {
            return;
        }
        // No sync follows: a segment that comes back after a power cut is deleted again at the start.
        MutexGuard::unlocked(state, || {
            for path in spent {
                self.reader.lock().forget(&path);
                if let Err(error) = self.folders.disk.remove(&path) {
                    tracing::warn!("cannot delete {}: {error}; the next start tries again", path.display());
                }
            }
        });
    }

    fn check_space(&self, state: &mut Guard<'_>) {
        let minimum = state.config.minimum_free_bytes;
        if minimum == 0 {
            return;
        }
        let roomy = MutexGuard::unlocked(state, || self.folders.with_space(minimum));
        match (state.roomy_dirs.is_empty(), roomy.is_empty()) {
            (false, true) => state.config.warn_of_full_disk(),
            (true, false) => {
                tracing::info!("there is free space again; accepting events");
                self.folders.hold_reserve(state.config.reserve_bytes());
                self.freed.notify_all();
            }
            _ => {}
        }
        state.roomy_dirs = roomy;
    }

    /// Reads the events that the channel holds, to charge them to `byteCapacity`.
    pub fn charge_backlog(&self, state: &mut Guard<'_>) -> Result<()> {
        if state.config.byte_capacity.is_none() {
            return Ok(());
        }
        let waiting = state.waiting.clone();
        let charge = self.charge_of(state, waiting.iter())?;
        state.byte_capacity.waiting += charge;
        for sink in state.summary.sinks.keys().cloned().collect::<Vec<_>>() {
            let spans = state.summary.intended(&sink).to_vec();
            let charge = self.charge_of(state, spans.iter().map(events))?;
            state.byte_capacity.begin_intent(&sink, charge);
        }
        Ok(())
    }

    fn charge_of(&self, state: &mut Guard<'_>, ranges: impl Iterator<Item = Range<u64>>) -> Result<u64> {
        let mut charge = 0;
        for mut range in ranges {
            while let Some((first, batch)) = self.fetch_undelivered(state, range.clone())? {
                charge += state.byte_capacity.charge_of(&batch);
                range.start = first + batch.len() as u64;
            }
        }
        Ok(charge)
    }

    /// The first events of `range` that are neither done nor damaged, with the number of the first.
    pub fn fetch_undelivered(
        &self,
        state: &mut Guard<'_>,
        range: Range<u64>,
    ) -> Result<Option<(u64, Batch)>> {
        while let Some(run) = state.summary.done.missing_from(range.clone()).first() {
            if let Some(batch) = self.fetch(state, run.clone())? {
                return Ok(Some((run.start, batch)));
            }
        }
        Ok(None)
    }

    /// The first events of `range`, from memory or from disk. `None` if the first is gone, in which
    /// case it is now done. The lock may have been given up meanwhile.
    pub fn fetch(&self, state: &mut Guard<'_>, range: Range<u64>) -> Result<Option<Batch>> {
        let held = state.cache.peek(range.clone());
        state.pace.is_reading_back = held.is_none();
        if held.is_some() {
            return Ok(held);
        }
        // The reader sees only what is synced.
        if range.start >= state.log.synced.events {
            self.sync_all(state)?;
        }
        let found = state.extent(range.start).map(|extent| {
            MutexGuard::unlocked(state, || self.reader.lock().find(&self.folders, &extent, range.start))
        });
        if state.summary.done.covers(&(range.start..range.start + 1)) {
            // Another sink delivered it meanwhile, and its segment may be gone.
            return Ok(None);
        }
        match found
            .ok_or_else(|| ErrorKind::Bug.retry(format!("no segment holds event {}", range.start)))??
        {
            Lookup::Found(first, batch) => Ok(Some(cache::part(first, &batch, range))),
            Lookup::Missing(events) => {
                // All that wait in the gap go at once, or each take would scan the segment and report the gap
                // again. Those that a sink holds, or that are still in memory, can yet be delivered.
                let waiting_end = state.waiting.first_missing(events.start);
                let end = range.end.max(waiting_end.min(state.cache.first_held(events.start)));
                state.lose(events.start..events.end.min(end)).map(|()| None)
            }
        }
    }
}
