//! The commit protocol.
//!
//! ```text
//! recover ▸ { write* ▸ prepare ▸ intent ▸ commit ▸ release }*
//! ```
//!
//! A crash before the intent is synced gives the events back to the channel. After that, the next instance
//! of the sink finds out how the commit ended. An error drops the [`Session`], and so is no different.

use std::time::Duration;

use tailrace_core::channel::{Lease, OpenIntent, Proposal, Resumed};
use tailrace_core::plan::Delivery;
use tailrace_core::sink::{Outcome, Prepared, Replay, Sink, SinkContext, State, Urgency, former};
use tailrace_core::{Batch, Counts, Fate, Result};

use super::SinkDriver;
use super::chain::{self, Chain};
use super::recorder::SinkRecorder;
use crate::Mode;
use crate::crashes::{CRASHED, Held, Place};
use crate::dead_letters::lot;

/// One instance of a sink, with everything that a failure of it discards.
pub(super) struct Session {
    pub sink: Box<dyn Sink>,
    pub chain: Chain,
    pub recorder: SinkRecorder,
    pub lease: Box<dyn Lease>,
    /// When the first event of the lease was taken.
    pub taken_since: Option<Duration>,
    pub held: Held,
}

impl SinkDriver {
    /// Opens a sink, and has it finish what the last one left.
    pub(super) fn recover(&mut self, mode: Mode) -> Result<Box<Session>> {
        // A new instance starts without any claim.
        if let Some(partitions) = self.consumer.partitions() {
            partitions.join();
        }
        let context = SinkContext {
            name: self.name.clone(),
            channel_id: self.channel.id(),
            is_intercepted: !self.plan.interceptors.is_empty(),
            is_volatile: self.channel.is_volatile(),
            host: self.host.clone(),
            tally: self.counter.tally.clone(),
        };
        // An event that is kept from the sink is as one that an interceptor rejects: a replay must not bring it back.
        let is_intercepted = context.is_intercepted || self.watch.blames_any();
        let mut sink = (self.plan.open)(SinkContext { is_intercepted, ..context.clone() })?;
        // The sync of the last intent or record may have failed, and nothing may act on it before.
        self.channel.sync()?;
        let lease = match self.consumer.resume()? {
            Resumed::Ready(lease) => lease,
            Resumed::InDoubt(open) => self.resolve(&mut *sink, open)?,
        };

        let state = self.state_for_destination()?;
        let consumer = self.channel.consumer(&self.name);
        let mut recorder = SinkRecorder::new(consumer, &self.plan, context.clone());
        let recovered = sink.recover(&chain::own_state(&self.plan, state.clone()), &mut recorder);
        // A recovery that fails may have found losses first.
        self.counter.save_losses(&*self.consumer)?;
        recovered?;

        // A sink that is opened only to finish may run on another's plan, and must not touch that one's folders.
        let chain =
            if mode == Mode::Stop { Chain::default() } else { Chain::open(&self.plan, &context, &state)? };
        Ok(Box::new(Session { sink, chain, recorder, lease, taken_since: None, held: Held::default() }))
    }

    /// Has the sink find out how a commit in doubt ended, and records that.
    fn resolve(&mut self, sink: &mut dyn Sink, mut open: Box<dyn OpenIntent>) -> Result<Box<dyn Lease>> {
        let mut events = IntentEvents { open: &*open, next: 0, partitions: Vec::new(), committed: 0 };
        let outcome = sink.resolve(&open.intent(), &mut events)?;
        let IntentEvents { partitions, committed, .. } = events;
        tracing::info!("checkpoint {} was open and is now {outcome:?}", open.checkpoint().number);
        if outcome == Outcome::Committed || partitions.is_empty() {
            return self.settle(open, outcome);
        }
        open.keep_part(&partitions)?;
        let lease = self.settle(open, outcome)?;
        // Counted last, since an intent that a crash leaves open is resolved again.
        let counts = Counts::of(Fate::Delivered, committed);
        self.consumer.save_counts(counts.clone())?;
        self.counter.raise_saved(&counts);
        Ok(lease)
    }

    /// The sink's state. If it belongs to another destination, it first gives way to that of the plan's.
    fn state_for_destination(&self) -> Result<State> {
        let (stored, destination) = (self.consumer.stored(), &self.plan.destination);
        let mut state = stored.state;
        if stored.destination != *destination {
            let changes = former::switch(&state, &stored.destination, destination);
            if !changes.is_empty() {
                self.consumer.record(destination, changes)?;
                state = self.consumer.stored().state;
            }
        }
        former::keep_kind(&mut state, &destination.kind);
        Ok(state)
    }

    /// Sends events of the lease through the interceptors to the sink.
    pub(super) fn write(&mut self, session: &mut Session, batch: Batch) -> Result<Urgency> {
        session.taken_since.get_or_insert_with(|| self.host.now());
        let Session { sink, chain, recorder, held, .. } = session;
        *held = Held { events: held.events + batch.len() as u64, suspect: self.watch.suspect(&batch) };
        if self.watch.blames(held.suspect) {
            chain.reject_all(&batch, CRASHED, recorder);
            // The crash may have come from an earlier event that the sink had buffered. Then this checkpoint
            // crashes too, which clears this event before it has become a dead letter.
            return Ok(Urgency::Now);
        }
        self.watch.attempt(Place::Write, *held, || {
            chain.write(batch, &mut **sink, recorder)?;
            sink.poll(false, recorder)
        })
    }

    /// Makes a checkpoint of everything in the lease. With `last` set no write will follow.
    pub(super) fn commit(&mut self, mut session: Box<Session>, last: bool) -> Result<Box<Session>> {
        // Prepare. What was written becomes durable or ready, but not yet visible.
        let checkpoint = session.lease.checkpoint();
        let held = std::mem::take(&mut session.held);
        let prepare = || session.sink.prepare(&checkpoint, last, &mut session.recorder);
        let mut prepared = self.watch.attempt(Place::Checkpoint, held, prepare)?;
        let prepared_interceptors = session.chain.prepare(checkpoint.number, &mut prepared.changes)?;

        let rejected = std::mem::take(&mut session.recorder.rejected);
        let counts = self.counter.of_checkpoint(session.chain.take_counts(), rejected.len() as u64);
        let dead_letters = if rejected.is_empty() { None } else { Some(lot::encode(&rejected.finish())?) };
        let proposal = Proposal { prepared, counts, dead_letters };

        let has_taken = session.taken_since.take().is_some();
        let needs_intent = proposal.prepared != Prepared::default()
            || proposal.dead_letters.is_some()
            || (has_taken && self.plan.delivery != Delivery::AtLeastOnce);
        if needs_intent {
            // Intent. The channel binds the events to the proposal, and syncs.
            let open = session.lease.intend(&self.plan.destination, proposal)?;
            // Commit. The events become visible.
            // A panic here is left to stop the sink: the events are bound to the intent, and none can be taken out.
            self.watch.during(Place::Checkpoint, held, || session.sink.commit(&open.intent()))?;
            // Release.
            session.lease = self.settle(open, Outcome::Committed)?;
        } else if !proposal.counts.is_empty() {
            // The sink has delivered whatever it took, so there is nothing to be in doubt about.
            session.lease = session.lease.release(proposal.counts.clone())?;
            self.counter.raise_committed(&proposal.counts);
        }

        self.watch.sink_has_committed(held);

        // Interceptors cannot undo what they apply, so the outcome must be on disk first.
        if !prepared_interceptors.is_empty() {
            self.channel.sync()?;
        }
        for place in prepared_interceptors {
            session.chain.commit(place)?;
        }
        self.counter.save_losses(&*self.consumer)?;
        Ok(session)
    }

    /// Ends an intent. Its dead letters are stored first, because until then the intent is their only copy.
    fn settle(&mut self, open: Box<dyn OpenIntent>, outcome: Outcome) -> Result<Box<dyn Lease>> {
        self.is_committed = outcome == Outcome::Committed;
        if self.is_committed {
            let number = open.checkpoint().number;
            self.channel.dead_letters.keep(self.channel.id(), &self.name, number, open.proposal())?;
            self.counter.raise_committed(&open.proposal().counts);
            self.is_committed = false;
        }
        open.settle(outcome)
    }
}

/// Reads an open intent's events from the channel again.
struct IntentEvents<'a> {
    open: &'a dyn OpenIntent,
    next: u64,
    /// The partitions that the sink has found committed, and how many events they had.
    partitions: Vec<u32>,
    committed: u64,
}

impl Replay for IntentEvents<'_> {
    fn next(&mut self) -> Result<Option<(u64, Batch)>> {
        let found = self.open.replay(self.next)?;
        if let Some((index, batch)) = &found {
            self.next = index + batch.len() as u64;
        }
        Ok(found)
    }

    fn note_committed(&mut self, partition: u32, events: u64) {
        self.partitions.push(partition);
        self.committed += events;
    }
}
