//! One sink's reader of the topic, and the partitions that the sink has claimed.

use std::collections::BTreeMap;
use std::time::Duration;

use tailrace_core::Result;
use tailrace_core::sink::Span;
use tailrace_core::takeover::Move;

use super::claims::{Claims, Stretch};
use super::itinerary::Place;
use super::progress::Known;
use crate::reader::{Notes, Partition, Positions, Reader, Rebalance, Run};

#[derive(Default)]
pub struct Taker {
    /// Opened by the first take, and dropped by any error in it.
    reader: Option<Reader>,
    /// What each claimed partition has left for this instance of the sink: its next span starts there. A partition
    /// that is owned and not here is yet to be claimed.
    next: BTreeMap<u32, Stretch>,
    claims: Claims,
}

impl Taker {
    pub fn forget_claims(&mut self) {
        self.next.clear();
        self.claims = Claims::default();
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
        let Some(Stretch { start, stop }) = self.next.remove(&partition) else { return Ok(None) };
        match stop {
            // What follows went to another destination. The next claim passes over it.
            Some(stop) if run.end.offset >= stop => {
                run.events =
                    run.events.slice(0..run.events.iter().take_while(|event| event.offset() < stop).count());
                run.end = run.end.moved_to(stop);
            }
            _ => _ = self.next.insert(partition, Stretch { start: run.end.offset, stop }),
        }
        let span = Span { partition, start, end: run.end.offset };
        Ok(Some((run, span)))
    }

    fn close_on_error<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.reader = None;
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
        let Some(reader) = &mut self.reader else { return Ok(None) };
        if self.claims.open.is_empty() {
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
            let claims = Claims::begin(reader, &partitions, &known, group, offsets_at.map(Place::named));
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
            Move::Claim(claims) => {
                self.claims.answer(claims);
                if !self.claims.open.is_empty() {
                    return Ok(claimed);
                }
                std::mem::take(&mut self.claims).finish(reader).and_then(|(offer, stretches)| {
                    // The next span starts at the claim even if retention has cut its head off.
                    self.next.extend(stretches);
                    claimed.clone_from(&offer.positions);
                    reader.start(offer).map(|started| reader.commit(&started))
                })
            }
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
