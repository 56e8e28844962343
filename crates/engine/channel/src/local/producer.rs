//! Putting events into a local channel.

use std::sync::Arc;
use std::time::Duration;

use tailrace_core::channel::{Deposit, Producer, SourceRecord, Ticket};
use tailrace_core::plan::Durability;
use tailrace_core::{Batch, ErrorKind, Result};

use super::shared::{Guard, Shared};
use super::state::State;
use crate::summary;

pub(super) struct LocalProducer {
    pub channel: Arc<Shared>,
    pub source: String,
}

impl Producer for LocalProducer {
    fn stored(&self) -> SourceRecord {
        self.channel.lock().source(&self.source)
    }

    fn room(&self, batch: &Batch) -> usize {
        self.channel.lock().room(batch)
    }

    fn put(&self, deposit: &Deposit, wait: Duration) -> Result<Option<Ticket>> {
        self.store(deposit, wait, State::admits)
    }

    fn overfill(&self, deposit: &Deposit, wait: Duration) -> Result<Option<Ticket>> {
        self.store(deposit, wait, State::can_store)
    }

    fn latest(&self) -> Ticket {
        self.channel.lock().ticket()
    }

    fn when_accepted(&self, ticket: Ticket, then: Box<dyn FnOnce() + Send>) {
        let mut state = self.channel.lock();
        if let Durability::SyncEvery(_) = state.config.durability {
            self.channel.write_without_sync(&mut state, ticket.records);
        }
        if state.accepted().covers(ticket) {
            drop(state);
            then();
        } else {
            state.acks.push((ticket, then));
        }
    }

    fn is_safe(&self, ticket: Ticket) -> bool {
        self.channel.lock().safe().covers(ticket)
    }
}

impl LocalProducer {
    fn store(
        &self,
        deposit: &Deposit,
        wait: Duration,
        admits: impl Fn(&State, &Batch) -> bool,
    ) -> Result<Option<Ticket>> {
        let (channel, batch) = (&*self.channel, &deposit.batch);
        if batch.size() > Batch::MAX_STORED_BYTES {
            let (size, limit) = (batch.size(), Batch::MAX_STORED_BYTES);
            let why = format!("a batch of {size} bytes is above the limit of {limit}");
            return Err(ErrorKind::TooLarge.retry(why));
        }
        let mut state = channel.lock();
        if !admits(&state, batch) {
            channel.sleep(&mut state, &channel.freed, wait);
        }
        if !wait.is_zero() {
            self.wait_for_fast_sinks(&mut state);
        }
        let mut frame = None;
        if admits(&state, batch) && state.volatile.is_none() && !batch.is_empty() {
            // Encoding and the checksum are most of a put's work, so others may have the lock meanwhile.
            let encode = || summary::put_payload(&self.source, &deposit.update, batch);
            frame = Some(Guard::unlocked(&mut state, encode)?);
        }
        // Asked again, because another source may have used the room while the lock was free.
        if !admits(&state, batch) {
            state.meter.gauges.unstored += batch.len() as u64;
            return Ok(None);
        }
        state.put(&self.source, deposit, frame, channel.host.now())?;
        let ticket = state.ticket();
        drop(state);
        channel.appended.notify_all();
        channel.filled.notify_all();
        Ok(Some(ticket))
    }

    /// Gives the sinks time to catch up, so that they need not read events back from the disk. The
    /// [pace](super::pace) allows no pause unless both they and the sources are fast.
    fn wait_for_fast_sinks(&self, state: &mut Guard<'_>) {
        while state.sinks_are_behind() {
            let Some(pause) = state.pace.pause(self.channel.host.now()) else { break };
            // Each take ends the wait early, and may have been the one that caught up.
            if self.channel.freed.wait_for(state, pause).timed_out() {
                break;
            }
        }
    }
}
