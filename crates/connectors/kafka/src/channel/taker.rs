//! One sink's reader of the topic, and the partitions that the sink has claimed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tailrace_core::sink::Span;
use tailrace_core::takeover::Move;
use tailrace_core::{ErrorKind, Result};

use super::claims::{Claims, Stretch};
use super::itinerary::Place;
use super::note::Note;
use super::progress::Known;
use crate::reader::{Landmark, Notes, Partition, Positions, Reader, Rebalance, Run};

#[derive(Default)]
pub struct Taker {
    /// Opened by the first take, and dropped by any error in it.
    reader: Option<Reader>,
    /// What each claimed partition has left for this instance of the sink: its next span starts there. A partition
    /// that is owned and not here is yet to be claimed.
    next: BTreeMap<u32, Stretch>,
    claims: Claims,
    /// Where this instance of the sink holds offsets, if it does.
    place: Option<Place>,
    /// The partitions whose new epoch the group has refused to note.
    refused: BTreeSet<Partition>,
}

impl Taker {
    pub fn forget_claims(&mut self) {
        self.next.clear();
        self.claims = Claims::default();
        self.place = None;
        self.refused.clear();
    }

    /// It gives nothing while the reader owns a partition that the sink has yet to claim.
    pub fn take(
        &mut self,
        open: impl FnOnce() -> Result<Reader>,
        limit: usize,
        wait: Duration,
    ) -> Result<Option<(Run, Span)>> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            unopened => unopened.insert(open()?),
        };
        if !self.claims.open.is_empty() || unclaimed(reader, &self.next).next().is_some() {
            return Ok(None);
        }
        let next = reader.next(limit, wait);
        let Some(mut run) = self.close_on_error(next)? else { return Ok(None) };
        let partition = run.partition.number as u32;
        let Some(Stretch { start, stop, epoch }) = self.next.remove(&partition) else { return Ok(None) };
        if self.place.is_some()
            && let Some(landmark) = run.end.landmark().filter(|landmark| Some(landmark.epoch) > epoch)
            && !self.note_epoch(&run.partition, landmark)?
        {
            // The next claim comes back to these records.
            return Ok(None);
        }
        let epoch = epoch.max(run.end.epoch);
        match stop {
            // What follows went to another destination. The next claim passes over it.
            Some(stop) if run.end.offset >= stop => {
                run.events =
                    run.events.slice(0..run.events.iter().take_while(|event| event.offset() < stop).count());
                run.end = run.end.moved_to(stop);
            }
            _ => _ = self.next.insert(partition, Stretch { start: run.end.offset, stop, epoch }),
        }
        let span = Span { partition, start, end: run.end.offset };
        Ok(Some((run, span)))
    }

    /// Returns whether the group has heard that the destination gets records of a new epoch. It may refuse in a
    /// rebalance, so only a second refusal is a failure.
    fn note_epoch(&mut self, partition: &Partition, landmark: Landmark) -> Result<bool> {
        let is_noted = self.change_note(partition, |note| note.give(landmark))?;
        if is_noted {
            self.refused.remove(partition);
        } else if !self.refused.insert(partition.clone()) {
            let why = format!("the group refuses commits, and must note the new leader of {partition} first");
            return self.close_on_error(Err(ErrorKind::Server.retry(why)));
        }
        Ok(is_noted)
    }

    /// Returns whether the group has the changed note.
    fn change_note(&mut self, partition: &Partition, change: impl FnOnce(&mut Note)) -> Result<bool> {
        let Some(reader) = &mut self.reader else { return Ok(false) };
        let mut note = Note::parse(reader.notes.get(partition).map_or("", String::as_str));
        change(&mut note);
        let outcome = reader.change_note(partition, note.to_string());
        self.close_on_error(outcome)
    }

    /// A destination that the sink has yet to create goes by its address, and gets its lasting name afterwards.
    fn follow_name(&mut self, place: Option<Place>) -> Result<()> {
        if let (Some(old), Some(new)) = (std::mem::replace(&mut self.place, place), place)
            && old != new
        {
            for partition in self.notes().keys() {
                // If the group refuses, the note goes with the partition's next commit.
                self.change_note(partition, |note| note.rename(old, new))?;
            }
        }
        Ok(())
    }

    fn close_on_error<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.reader = None;
            self.claims = Claims::default();
        }
        outcome
    }

    /// `known` gives what this agent knows of the partitions, or `None` if it cannot tell yet.
    pub fn next_move(
        &mut self,
        group: &str,
        offsets_at: Option<&str>,
        known: impl FnOnce(&[Partition]) -> Result<Option<Known>>,
    ) -> Result<Option<Move>> {
        if self.claims.open.is_empty() {
            self.follow_name(offsets_at.map(Place::named))?;
            let Some(reader) = &mut self.reader else { return Ok(None) };
            let unclaimed: Vec<_> = unclaimed(reader, &self.next).cloned().collect();
            let partitions = match reader.rebalance() {
                Some(Rebalance::Loss(lost)) => {
                    return Ok(Some(Move::Yield(
                        lost.iter().map(|partition| partition.number as u32).collect(),
                    )));
                }
                Some(Rebalance::Gain(gained)) => gained,
                None if unclaimed.is_empty() => return Ok(None),
                None => unclaimed,
            };
            let Some(known) = known(&partitions)? else { return Ok(None) };
            let claims = Claims::begin(reader, &partitions, &known, group, self.place);
            self.claims = self.close_on_error(claims)?;
        }
        Ok(Some(Move::Claim(self.claims.open.clone())))
    }

    /// Returns the positions of what was claimed.
    pub fn moved(&mut self, made: Move) -> Result<Positions> {
        let mut claimed = Positions::new();
        let Some(reader) = &mut self.reader else { return Ok(claimed) };
        let outcome = match made {
            Move::Yield(lost) => {
                self.next.retain(|number, _| !lost.contains(number));
                reader.give_up()
            }
            Move::Claim(claims) => match self.claims.answer(reader, claims) {
                Ok(()) if self.claims.open.is_empty() => {
                    let (offer, stretches) = std::mem::take(&mut self.claims).finish();
                    // The next span starts at the claim even if retention has cut its head off.
                    self.next.extend(stretches);
                    claimed.clone_from(&offer.positions);
                    reader.start(offer).map(|started| reader.commit(&started))
                }
                outcome => outcome,
            },
        };
        self.close_on_error(outcome).map(|()| claimed)
    }

    /// The notes that go to the group with the offsets.
    pub fn notes(&self) -> Notes {
        self.reader.as_ref().map(|reader| reader.notes.clone()).unwrap_or_default()
    }

    pub fn commit(&mut self, positions: &Positions) {
        if let Some(reader) = &mut self.reader {
            reader.commit(positions);
        }
    }

    /// See [`Reader::lag`].
    pub fn lag(&self) -> Option<u64> {
        let reader = self.reader.as_ref()?;
        if unclaimed(reader, &self.next).next().is_none() { reader.lag() } else { None }
    }

    /// The lag as of the reader's last survey.
    pub fn known_lag(&self) -> Option<u64> {
        self.reader.as_ref()?.known_lag()
    }
}

fn unclaimed<'a>(
    reader: &'a Reader,
    next: &'a BTreeMap<u32, Stretch>,
) -> impl Iterator<Item = &'a Partition> {
    reader.owned.keys().filter(|partition| !next.contains_key(&(partition.number as u32)))
}
