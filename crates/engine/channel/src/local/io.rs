//! The channel's I/O: flushing the log, reading it back and deleting segments. Each step gives up
//! the lock while it waits for the disk.

use std::ops::Range;
use std::time::Duration;

use parking_lot::{Condvar, MutexGuard};
use tailrace_core::plan::Durability;
use tailrace_core::{Batch, Error, Result};

use super::LocalChannel;
use super::state::State;
use crate::log::{Syncs, is_disk_full};
use crate::queue;
use crate::reader::Lookup;

/// A delivered segment of this size is deleted once the channel is idle, without waiting to fill.
pub(super) const IDLE_ROLL_BYTES: u64 = 4 << 20;

/// How long the log may stay ignorant of events that are only in memory, which a crash would leave uncounted.
const JOURNAL_EVERY: Duration = Duration::from_secs(1);

type Guard<'a> = MutexGuard<'a, State>;

impl LocalChannel {
    /// Sleeps until `signal` or for at most `wait`.
    pub(super) fn sleep(&self, state: &mut Guard<'_>, signal: &Condvar, wait: Duration) {
        if !wait.is_zero() {
            let hurried = self.host.now() < state.hurry_until;
            signal.wait_for(state, if hurried { wait.min(Duration::from_millis(1)) } else { wait });
        }
    }

    /// Returns once everything appended so far is synced, by this thread or another.
    pub(super) fn sync_all(&self, state: &mut Guard<'_>) -> Result<()> {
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
    pub(super) fn write_without_sync(&self, state: &mut Guard<'_>, records: u64) {
        while state.log.written.records < records && state.failure.is_none() {
            if state.log.is_writing() {
                self.flushed.wait(state);
            } else if !matches!(self.flush(state, Syncs::Never), Ok(true)) {
                break;
            }
        }
    }

    /// One round of background work.
    pub(super) fn work(&self, state: &mut Guard<'_>, wait: Duration) -> Result<()> {
        let now = self.host.now();
        if state.has_unjournaled_events() && now >= state.last_sync + JOURNAL_EVERY {
            state.journal_event_count()?;
        }
        let syncs = match state.config.durability {
            Durability::SyncEvery(interval) if now < state.last_sync + interval => Syncs::IfNeeded,
            _ => Syncs::Always,
        };
        if !self.flush(state, syncs)? {
            self.delete_doomed(state);
            self.check_space(state);
            let idle_since = state.log.appended.records;
            if state.log.is_busy() || state.log.written.records == idle_since {
                self.sleep(state, &self.appended, wait);
            }
            if state.log.appended.records == idle_since {
                let bytes = if state.roomy_dirs.is_empty() { 0 } else { IDLE_ROLL_BYTES };
                state.roll_if_spent(bytes)?;
            }
        }
        self.delete_doomed(state);
        Ok(())
    }

    /// Writes the next frames and perhaps syncs them, and returns whether there was anything for this thread to do.
    fn flush(&self, state: &mut Guard<'_>, when: Syncs) -> Result<bool> {
        let Some(mut write) = state.log.begin_write(when) else { return Ok(false) };
        let (disk, end, syncs) = (&*self.folders.disk, write.to.clone(), write.syncs);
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
            return Err(state.failure.insert(Error::retry(error)).clone());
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
        let accepted = state.accepted_records();
        let due: Vec<_> = state.acks.extract_if(.., |(records, _)| *records <= accepted).collect();
        if !due.is_empty() {
            MutexGuard::unlocked(state, || due.into_iter().for_each(|(_, ack)| ack()));
        }
    }

    pub(super) fn delete_doomed(&self, state: &mut Guard<'_>) {
        let doomed = state.take_doomed();
        if doomed.is_empty() {
            return;
        }
        // No sync follows: a segment that comes back after a power cut is deleted again at the start.
        MutexGuard::unlocked(state, || {
            for path in doomed {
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

    /// Hands every event of `range` that can still be read to `each`, in batches.
    pub(super) fn read_each(
        &self,
        state: &mut Guard<'_>,
        mut range: Range<u64>,
        each: impl Fn(&mut State, &Batch),
    ) -> Result<()> {
        loop {
            range.start = state.books.done.first_missing(range.start);
            if range.is_empty() {
                return Ok(());
            }
            if let Some(batch) = self.fetch(state, range.clone())? {
                each(state, &batch);
                range.start += batch.len() as u64;
            }
        }
    }

    /// The first events of `range`, from memory or from disk. `None` if the first is gone, in which
    /// case it is now done. The lock may have been given up meanwhile.
    pub(super) fn fetch(&self, state: &mut Guard<'_>, range: Range<u64>) -> Result<Option<Batch>> {
        let held = state.queue.peek(range.clone());
        state.pace.is_reading_back = held.is_none();
        if held.is_some() {
            return Ok(held);
        }
        if range.start >= state.log.synced.events {
            self.sync_all(state)?;
        }
        let found = state.extent(range.start).map(|extent| {
            MutexGuard::unlocked(state, || self.reader.lock().find(&self.folders, &extent, range.start))
        });
        if state.books.done.covers(&(range.start..range.start + 1)) {
            // Another sink delivered it meanwhile, and its segment may be gone.
            return Ok(None);
        }
        match found.ok_or_else(|| Error::retry(format!("no segment holds event {}", range.start)))?? {
            Lookup::Found(first, batch) => Ok(Some(queue::part(first, &batch, range))),
            Lookup::Missing(events) => state.lose(events.start..events.end.min(range.end)).map(|()| None),
        }
    }
}
