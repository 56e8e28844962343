//! The channel contract over a local log.

mod byte_capacity;
mod gauges;
mod io;
mod pace;
mod state;
mod volatile;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use state::State;
use tailrace_core::channel::{
    Accounts, Channel, Deposit, Destination, Proposal, SinkRecord, SourceRecord, Status, Ticket,
};
use tailrace_core::plan::{ChannelKind, Durability};
use tailrace_core::sink::{Changes, Checkpoint, Intent, Outcome};
use tailrace_core::{Batch, Counts, Error, Host, Result};
use tailrace_disk::Disk;

use crate::books::{self, Books, Record};
use crate::folders::Folders;
use crate::reader::Reader;
use crate::{Config, recovery};

/// A file or memory channel.
pub struct LocalChannel {
    folders: Folders,
    host: Arc<dyn Host>,
    state: Mutex<State>,
    reader: Mutex<Reader>,
    /// There are frames to write.
    appended: Condvar,
    /// A flush has ended.
    flushed: Condvar,
    /// There may be room for a put.
    freed: Condvar,
    /// There may be events to take.
    filled: Condvar,
}

impl LocalChannel {
    /// Locks the channel's folders and recovers what they hold.
    pub fn open(disk: Arc<dyn Disk>, host: Arc<dyn Host>, config: Config) -> Result<Self> {
        let folders = Folders::claim(disk, &config, &*host)?;
        let mut found = recovery::read(&folders, config.kind)?;
        found.repair(&folders)?;
        let roomy_dirs = folders.with_space(config.minimum_free_bytes);
        match roomy_dirs.is_empty() {
            true => config.warn_of_full_disk(),
            false => folders.hold_reserve(config.reserve_bytes()),
        }
        let mut state = State::new(config, folders.channel, found, roomy_dirs)?;
        state.last_sync = host.now();
        state.meter.note_arrival(0, host.now());
        state.doom_segments();
        let (reader, appended, flushed, freed, filled) = Default::default();
        let channel =
            Self { folders, host, state: Mutex::new(state), reader, appended, flushed, freed, filled };
        channel.charge_backlog()?;
        Ok(channel)
    }

    /// Reads the events that the last process left, to charge them to `byteCapacity`. That key bounds the work.
    fn charge_backlog(&self) -> Result<()> {
        let mut state = self.state.lock();
        if state.config.byte_capacity.is_none() {
            return Ok(());
        }
        for events in state.books.unclaimed().iter() {
            self.read_each(&mut state, events, |state, batch| state.byte_capacity.put(batch))?;
        }
        for sink in state.books.sinks.keys().cloned().collect::<Vec<_>>() {
            for span in state.books.intended(&sink).to_vec() {
                self.read_each(&mut state, books::events(&span), |state, batch| {
                    state.byte_capacity.put(batch);
                    state.byte_capacity.take(&sink, batch);
                })?;
            }
            state.byte_capacity.intend(&sink);
        }
        Ok(())
    }

    fn store(
        &self,
        source: &str,
        deposit: &Deposit,
        wait: Duration,
        admits: impl Fn(&State, &Batch) -> bool,
    ) -> Result<Option<Ticket>> {
        let batch = &deposit.batch;
        if batch.size() > Batch::MAX_BYTES {
            let (size, limit) = (batch.size(), Batch::MAX_BYTES);
            return Err(Error::retry(format!("a batch of {size} bytes is above the limit of {limit}")));
        }
        let mut state = self.state.lock();
        if !admits(&state, batch) {
            self.sleep(&mut state, &self.freed, wait);
        }
        while !wait.is_zero()
            && (state.cache_is_full() || (state.pace.is_reading_back && state.queue.waiting() > 0))
            && let Some(pause) = state.pace.pause(self.host.now())
            && !self.freed.wait_for(&mut state, pause).timed_out()
        {}
        let mut frame = None;
        if admits(&state, batch) && state.volatile.is_none() && !batch.is_empty() {
            let encode = || books::put_payload(source, &deposit.update, batch);
            frame = Some(parking_lot::MutexGuard::unlocked(&mut state, encode)?);
        }
        // Asked again, because another source may have used the room while the lock was free.
        if !admits(&state, batch) {
            state.meter.gauges.unstored += batch.len() as u64;
            return Ok(None);
        }
        if !batch.is_empty() {
            let first = state.books.next_event;
            state.meter.note_arrival(first, self.host.now());
            state.pace.note_put(batch.size(), self.host.now());
        }
        state.put(source, deposit, frame)?;
        let ticket = state.ticket();
        drop(state);
        self.appended.notify_all();
        self.filled.notify_all();
        Ok(Some(ticket))
    }

    /// Changes the state, and wakes whoever may care.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state.lock());
        self.appended.notify_all();
        self.filled.notify_all();
        outcome
    }
}

impl Channel for LocalChannel {
    fn id(&self) -> u128 {
        self.folders.channel
    }

    fn source(&self, source: &str) -> Option<SourceRecord> {
        self.state.lock().live_source(source)
    }

    fn room(&self, batch: &Batch) -> usize {
        self.state.lock().room(batch)
    }

    fn put(&self, source: &str, deposit: &Deposit, wait: Duration) -> Result<Option<Ticket>> {
        self.store(source, deposit, wait, State::admits)
    }

    fn overfill(&self, source: &str, deposit: &Deposit, wait: Duration) -> Result<Option<Ticket>> {
        self.store(source, deposit, wait, State::can_store)
    }

    fn latest(&self) -> Ticket {
        self.state.lock().ticket()
    }

    fn when_accepted(&self, ticket: Ticket, then: Box<dyn FnOnce() + Send>) {
        let mut state = self.state.lock();
        if let Durability::SyncEvery(_) = state.config.durability {
            self.write_without_sync(&mut state, ticket.records);
        }
        if ticket.records > state.accepted_records() {
            return state.acks.push((ticket.records, then));
        }
        drop(state);
        then();
    }

    fn is_safe(&self, ticket: Ticket) -> bool {
        let state = &mut *self.state.lock();
        let synced = state.log.synced.records;
        if ticket.records > synced {
            return false;
        }
        match (&mut state.volatile, state.config.kind) {
            (Some(volatile), _) => {
                ticket.events <= volatile.safe_events(synced).max(state.first_event_of_run)
            }
            // Its folder may vanish with a container, and the source must then still have its input.
            (None, ChannelKind::Memory) => ticket.events <= state.books.done.first_missing(0),
            (None, ChannelKind::File) => true,
        }
    }

    fn sync(&self) -> Result<()> {
        self.sync_all(&mut self.state.lock())
    }

    fn sinks(&self) -> BTreeMap<String, SinkRecord> {
        self.state.lock().books.sinks.clone()
    }

    fn take(&self, sink: &str, limit: usize, wait: Duration) -> Result<Option<Batch>> {
        let mut state = self.state.lock();
        if state.queue.front().is_none() {
            self.sleep(&mut state, &self.filled, wait);
        }
        while let Some(front) = state.queue.front() {
            let wanted = front.start..front.end.min(front.start.saturating_add(limit.max(1) as u64));
            let fetched = self.fetch(&mut state, wanted)?;
            // While this sink read the disk, another may have taken some of the same events.
            if let (Some(batch), Some(now)) = (fetched, state.queue.front())
                && (front.start..front.start + batch.len() as u64).contains(&now.start)
            {
                let batch = crate::queue::part(front.start, &batch, now.clone());
                state.lend(sink, now.start, &batch);
                state.pace.note_take(batch.size(), self.host.now());
                state.meter.gauges.taken += batch.len() as u64;
                drop(state);
                self.freed.notify_all();
                return Ok(Some(batch));
            }
        }
        state.meter.gauges.empty_takes += 1;
        Ok(None)
    }

    fn needs_checkpoint(&self, sink: &str) -> bool {
        /// Bounds an intent's size when sinks compete for small batches.
        const MOST_SPANS: usize = 10_000;
        let state = self.state.lock();
        let lease = state.queue.lease(sink);
        lease.is_some_and(|lease| lease.bytes >= state.config.taken_bytes || lease.spans.len() >= MOST_SPANS)
    }

    fn rollback(&self, sink: &str) {
        self.change(|state| {
            let spans = state.queue.end_lease(sink);
            state.byte_capacity.roll_back(sink);
            state.give_back(&spans);
        });
    }

    fn record(&self, sink: &str, destination: &Destination, mut changes: Changes) -> Result<()> {
        let mut state = self.state.lock();
        let stored = state.books.sinks.get(sink);
        changes.retain(|key, value| stored.and_then(|stored| stored.state.get(key)) != value.as_ref());
        if !changes.is_empty() {
            state.record(Record::State {
                sink: sink.to_owned(),
                destination: destination.clone(),
                changes,
            })?;
        }
        // Even without changes: the same ones may have been recorded by a call whose sync failed.
        self.sync_all(&mut state)
    }

    fn next_checkpoint(&self, sink: &str) -> Checkpoint {
        self.state.lock().next_checkpoint(sink)
    }

    fn intend(&self, sink: &str, destination: &Destination, proposal: Proposal) -> Result<Intent> {
        let mut state = self.state.lock();
        let intent = Intent { checkpoint: state.next_checkpoint(sink), prepared: proposal.prepared.clone() };
        let (destination, checkpoint) = (destination.clone(), intent.checkpoint.clone());
        state.record(Record::Intent { sink: sink.to_owned(), destination, checkpoint, proposal })?;
        state.queue.end_lease(sink);
        state.byte_capacity.intend(sink);
        self.sync_all(&mut state)?;
        Ok(intent)
    }

    fn settle(&self, sink: &str, outcome: Outcome) -> Result<()> {
        self.change(|state| {
            let spans = state.books.intended(sink).to_vec();
            let number = state.books.sinks.get(sink).map_or(0, |sink| sink.attempted);
            state.record(Record::Settle { sink: sink.to_owned(), number, outcome })?;
            match outcome {
                Outcome::Committed => state.byte_capacity.commit_intent(sink),
                Outcome::Aborted => state.byte_capacity.give_back_intent(sink),
            }
            state.give_back(&spans);
            state.after_release(&spans)
        })
    }

    fn release(&self, sink: &str, counts: Counts) -> Result<()> {
        self.change(|state| {
            let spans = state.next_checkpoint(sink).spans;
            state.record(Record::Release { sink: sink.to_owned(), spans: spans.clone(), counts })?;
            state.queue.end_lease(sink);
            state.byte_capacity.release(sink);
            state.after_release(&spans)
        })
    }

    fn hand_over(&self, sink: &str) -> Result<u64> {
        self.change(|state| {
            let spans = state.books.intended(sink).to_vec();
            if !spans.is_empty() {
                state.record(Record::HandOver { sink: sink.to_owned() })?;
                state.byte_capacity.give_back_intent(sink);
                state.give_back(&spans);
            }
            Ok(spans.iter().map(|span| span.end - span.start).sum())
        })
    }

    fn replay(&self, sink: &str, from: u64) -> Result<Option<(u64, Batch)>> {
        let mut state = self.state.lock();
        let mut index = 0;
        for span in state.books.intended(sink).to_vec() {
            let rest = span.start + from.saturating_sub(index)..span.end;
            loop {
                let Some(range) = state.books.done.missing_from(rest.clone()).iter().next() else { break };
                if let Some(batch) = self.fetch(&mut state, range.clone())? {
                    return Ok(Some((index + range.start - span.start, batch)));
                }
            }
            index += span.end - span.start;
        }
        Ok(None)
    }

    fn maintain(&self, wait: Duration) -> Result<()> {
        self.work(&mut self.state.lock(), wait)
    }

    fn wake(&self) {
        self.change(|state| state.hurry_until = self.host.now() + Duration::from_millis(100));
        self.freed.notify_all();
    }

    fn close(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.roll_if_spent(io::IDLE_ROLL_BYTES)?;
        self.sync_all(&mut state)?;
        if state.log.appended.records > 0 || state.has_unjournaled_events() {
            state.record(Record::Closed)?;
            self.sync_all(&mut state)?;
        }
        self.delete_doomed(&mut state);
        Ok(())
    }

    fn status(&self) -> Status {
        let state = self.state.lock();
        let Books { next_event: accepted, lost, forgotten, .. } = state.books;
        let (done, queued) = (state.books.done.len(), state.queue.waiting());
        let taken = accepted.saturating_sub(done + queued);
        Status { queued, taken, accepted, lost, forgotten, counts: Counts::default() }
    }

    fn accounts(&self) -> Accounts {
        self.state.lock().accounts(self.host.now())
    }
}
