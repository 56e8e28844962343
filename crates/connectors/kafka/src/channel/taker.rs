//! One sink's reader of the topic, and the partitions that the sink has claimed.

use std::collections::BTreeMap;
use std::time::Duration;

use tailrace_core::sink::Span;
use tailrace_core::takeover::{Claim, Move};
use tailrace_core::{Batch, Result};

use crate::reader::{Offsets, Partition, Reader, Rebalance};

#[derive(Default)]
pub struct Taker {
    /// Opened by the first take, and dropped by any error in it.
    reader: Option<Reader>,
    /// Where the next span of each partition starts. A partition that is owned and not here is yet to
    /// be claimed by this instance of the sink.
    next: BTreeMap<i32, u64>,
    /// The partitions of the claim that the sink is making.
    offered: Vec<Partition>,
}

impl Taker {
    pub fn forget_claims(&mut self) {
        self.next.clear();
    }

    /// It gives nothing while the reader owns a partition that the sink has yet to claim.
    pub fn take(
        &mut self,
        open: impl FnOnce() -> Result<Reader>,
        limit: usize,
        wait: Duration,
    ) -> Result<Option<(Partition, Span, Batch)>> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            unopened => unopened.insert(open()?),
        };
        if reader.owned.keys().any(|partition| !self.next.contains_key(&partition.number)) {
            return Ok(None);
        }
        let next = reader.next(limit, wait);
        let Some((partition, batch, end)) = self.close_on_error(next)? else { return Ok(None) };
        let start = self.next.insert(partition.number, end).unwrap_or(0);
        let span = Span { partition: partition.number as u32, start, end };
        Ok(Some((partition, span, batch)))
    }

    fn close_on_error<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.reader = None;
        }
        outcome
    }

    /// `known` gives the offsets that this agent has for the partitions, or `None` if it cannot tell yet.
    pub fn next_move(
        &mut self,
        group: &str,
        known: impl FnOnce(&[Partition]) -> Result<Option<Offsets>>,
    ) -> Result<Option<Move>> {
        let Some(reader) = &self.reader else { return Ok(None) };
        let is_unclaimed = |partition: &&Partition| !self.next.contains_key(&partition.number);
        let unclaimed: Vec<_> = reader.owned.keys().filter(is_unclaimed).cloned().collect();
        self.offered = match reader.rebalance() {
            Some(Rebalance::Loss(lost)) => {
                return Ok(Some(Move::Yield(lost.iter().map(|partition| partition.number as u32).collect())));
            }
            Some(Rebalance::Gain(gained)) => gained,
            None if unclaimed.is_empty() => return Ok(None),
            None => unclaimed,
        };
        let Some(known) = known(&self.offered)? else { return Ok(None) };
        let claim = |(Partition { topic, id, number }, offset)| Claim {
            log: format!("{group}.{topic}.{id:x}"),
            partition: number as u32,
            offset,
        };
        let proposed = reader.propose(&self.offered, &known);
        Ok(Some(Move::Claim(self.close_on_error(proposed)?.into_iter().map(claim).collect())))
    }

    /// Returns the offsets of what was claimed.
    pub fn moved(&mut self, made: Move) -> Result<Offsets> {
        let mut offsets = Offsets::new();
        let Some(reader) = &mut self.reader else { return Ok(offsets) };
        let outcome = match made {
            Move::Yield(lost) => {
                self.next.retain(|number, _| !lost.contains(&(*number as u32)));
                reader.give_up()
            }
            Move::Claim(claims) => {
                for partition in self.offered.drain(..) {
                    let claim = claims.iter().find(|claim| claim.partition == partition.number as u32);
                    offsets.extend(claim.map(|claim| (partition, claim.offset)));
                }
                // The next span starts at the claim even if retention has cut its head off.
                self.next.extend(offsets.iter().map(|(partition, offset)| (partition.number, *offset)));
                reader.start(offsets.clone()).map(|started| reader.commit(&started))
            }
        };
        self.close_on_error(outcome).map(|()| offsets)
    }

    pub fn commit(&mut self, offsets: &Offsets) {
        if let Some(reader) = &mut self.reader {
            reader.commit(offsets);
        }
    }

    /// See [`Reader::lag`]. A failure to tell is left for the next take to report.
    pub fn lag(&self) -> Option<u64> {
        let reader = self.reader.as_ref()?;
        let is_claimed = reader.owned.keys().all(|partition| self.next.contains_key(&partition.number));
        if is_claimed { reader.lag().ok().flatten() } else { None }
    }

    /// The lag as of the reader's last survey.
    pub fn known_lag(&self) -> Option<u64> {
        self.reader.as_ref()?.known_lag()
    }
}
