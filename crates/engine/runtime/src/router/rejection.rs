//! What the router does with the events that its interceptors reject.

use tailrace_core::{Batch, Counts, Fate, Gatherer, Result};

use super::Router;
use super::cut::InHand;
use crate::crashes::{Held, Place};
use crate::dead_letters::Rejecter;
use crate::edit::Profile;
use crate::guarded::TooMany;
use crate::pipeline::Intercepted;

impl Router {
    /// Runs the interceptors on a piece, counts what they do, and keeps what they reject with the piece.
    /// `is_repeat` says which targets already have it.
    ///
    /// With `may_halve` it fails, and changes nothing, if fewer events at a time could fare better.
    pub(super) fn intercept(
        &mut self,
        batch: &Batch,
        counts: &mut Counts,
        is_repeat: &[bool],
        may_halve: bool,
    ) -> Result<Batch, TooMany> {
        let intercepted = self.run_interceptors(batch, may_halve)?;
        self.pipeline.count(&intercepted.counts, counts);
        let mut rejected = Gatherer::default();
        let holder = self.targets.get(self.holder).filter(|_| !intercepted.rejected.is_empty());
        let identity = holder.and_then(|holder| Some(Profile::read(&holder.record).ok()??.identity));
        for (rejection, trail) in intercepted.rejected {
            let by = Rejecter::Source { name: self.source.clone(), identity, trail };
            rejection.tell(|event, failure| by.label(event, failure, self.host.unix_millis(), &mut rejected));
        }
        if !rejected.is_empty()
            && let Some(holder) = self.targets.get(self.holder)
        {
            counts.add(Fate::DeadLetteredIn(holder.channel.name.clone()), rejected.len() as u64);
            // A holder that has the piece has its dead letters too.
            if !is_repeat[self.holder] {
                self.piece.rejected = rejected.finish();
            }
        }
        Ok(intercepted.kept)
    }

    fn run_interceptors(&mut self, batch: &Batch, may_halve: bool) -> Result<Intercepted, TooMany> {
        if !self.watch.is_careful() {
            let held = Held { events: batch.len() as u64, suspect: None };
            let together = self.watch.during(Place::Write, held, || self.pipeline.intercept_together(batch));
            if together.is_ok() || may_halve {
                return together;
            }
        }
        let intercepted = self.pipeline.intercept_each(batch, &self.watch);
        if intercepted.has_overflowed && may_halve { Err(TooMany) } else { Ok(intercepted) }
    }

    /// Adds the piece's rejected events to the holder's parcel. No part of the piece is stored before that, so
    /// while the dead letters have no room for them the source pauses, and a client can be refused.
    pub(super) fn enclose_rejected(&mut self) -> Result<()> {
        if self.piece.rejected.is_empty() {
            return Ok(());
        }
        let holder = &self.targets[self.holder];
        if !holder.may_overfill
            && let Err(full) = holder.channel.dead_letters.check_room("source")
        {
            if let Some(InHand { put, .. }) = &self.in_hand
                && put.refusable_since.is_some()
                && put.ack.is_some()
            {
                self.abandon(&full.to_string());
            }
            return Err(full);
        }
        let channel = &*holder.channel;
        let update =
            self.outbox.fill(&**channel, &channel.dead_letters, &holder.record, &self.piece.rejected)?;
        if let Some(parcel) = self.piece.parcels.iter_mut().find(|parcel| parcel.target == self.holder) {
            parcel.streams.push(update);
        }
        let events: usize = self.piece.rejected.drain(..).map(|batch| batch.len()).sum();
        self.tally.add(Fate::DeadLetteredIn(channel.name.clone()), events as u64);
        Ok(())
    }
}
