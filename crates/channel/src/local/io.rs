//! The channel's I/O: flushing the log, reading it back and deleting segments. Each step gives up
//! the lock while it waits for the disk.

use std::io::ErrorKind;
use std::ops::Range;
use std::time::Duration;

use parking_lot::{Condvar, MutexGuard};
use tailrace_core::plan::Durability;
use tailrace_core::{Batch, Error, Result};

use super::LocalChannel;
use super::state::State;
use crate::queue;
use crate::reader::Lookup;

/// A delivered segment of this size is deleted once the channel is idle, without waiting to fill.
pub(super) const IDLE_ROLL_BYTES: u64 = 4 << 20;

/// How long a memory channel's journal may stay ignorant of events, which a crash would leave uncounted.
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
            if state.log.is_flushing() {
                self.flushed.wait(state);
            } else {
                self.flush(state, true)?;
            }
        }
        Ok(())
    }

    /// One round of background work.
    pub(super) fn work(&self, state: &mut Guard<'_>, wait: Duration) -> Result<()> {
        let sync_is_due = |state: &State| match state.config.durability {
            Durability::SyncEvery(interval) => self.host.now() >= state.last_sync + interval,
            Durability::Memory | Durability::SyncBeforeAck => true,
        };
        if state.has_unjournaled_events() && self.host.now() >= state.last_sync + JOURNAL_EVERY {
            state.journal_event_count()?;
        }
        if !self.flush(state, sync_is_due(state))? {
            self.delete_doomed(state);
            self.check_space(state);
            let idle_since = state.log.appended.records;
            if state.log.is_flushing() || state.log.written.records == idle_since {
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

    /// Writes the next frames unless another thread is at it, and returns whether there were any.
    fn flush(&self, state: &mut Guard<'_>, sync: bool) -> Result<bool> {
        let Some(mut flush) = state.log.begin_flush(sync) else { return Ok(false) };
        state.meter.syncing_since = flush.sync.then(|| self.host.now());
        let outcome = MutexGuard::unlocked(state, || flush.run(&*self.folders.disk));
        state.meter.end_flush(self.host.now(), outcome.is_ok());
        let (path, synced) = (flush.to.path.clone(), flush.sync);
        state.log.end_flush(flush, outcome.is_ok());
        self.flushed.notify_all();
        self.appended.notify_all();
        if let Err(cause) = outcome {
            if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
                self.folders.spend_reserve();
            }
            let error =
                format!("cannot write {}: {cause}; nothing is accepted until it works again", path.display());
            return Err(state.failure.insert(Error::retry(error)).clone());
        }
        state.failure = None;
        if synced {
            state.last_sync = self.host.now();
        }
        self.check_space(state);
        self.freed.notify_all();
        let accepted = state.accepted_records();
        let due: Vec<_> = state.acks.extract_if(.., |(records, _)| *records <= accepted).collect();
        if !due.is_empty() {
            MutexGuard::unlocked(state, || due.into_iter().for_each(|(_, ack)| ack()));
        }
        Ok(true)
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
