//! One sink's membership of the channel's group.

use std::collections::BTreeMap;
use std::time::Duration;

use tailrace_core::sink::Span;
use tailrace_core::takeover::{Claim, Move};
use tailrace_core::{Batch, Result};

use super::books::Taken;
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
    /// What the sink has taken since its last checkpoint.
    pub lease: Taken,
    pub lease_events: u64,
    pub lease_bytes: usize,
    /// The events of its open intent, once they have been asked for, each batch with its index.
    pub replayed: Vec<(u64, Batch)>,
}

impl Taker {
    /// Returns the lease, and starts another.
    pub fn end_lease(&mut self) -> Taken {
        (self.lease_events, self.lease_bytes) = (0, 0);
        let (spans, events) = (std::mem::take(&mut self.lease.spans), std::mem::take(&mut self.lease.events));
        Taken { spans, events, ..self.lease.clone() }
    }

    /// Forgets the lease and the claims. The next claim goes back to what was committed.
    pub fn reset(&mut self) {
        self.end_lease();
        self.next.clear();
    }

    pub fn take(
        &mut self,
        open: impl FnOnce() -> Result<Reader>,
        limit: usize,
        wait: Duration,
    ) -> Result<Option<Batch>> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            unopened => unopened.insert(open()?),
        };
        if reader.owned().any(|partition| !self.next.contains_key(&partition.number)) {
            return Ok(None);
        }
        let Some((partition, batch, end)) = reader.next(limit, wait).inspect_err(|_| self.reader = None)?
        else {
            return Ok(None);
        };
        let (number, start) = (partition.number as u32, self.next.insert(partition.number, end).unwrap_or(0));
        match self.lease.spans.last_mut() {
            Some(last) if last.partition == number => last.end = end,
            _ => self.lease.spans.push(Span { partition: number, start, end }),
        }
        self.lease.events.resize(self.lease.spans.len(), 0);
        if let Some(events) = self.lease.events.last_mut() {
            *events += batch.len() as u64;
        }
        (self.lease.topic, self.lease.id) = (partition.topic, partition.id);
        self.lease_events += batch.len() as u64;
        self.lease_bytes += batch.size();
        Ok(Some(batch))
    }

    /// `known` gives the offsets that this agent has for the partitions, or `None` if it cannot tell yet.
    pub fn next_move(
        &mut self,
        group: &str,
        known: impl FnOnce(&[Partition]) -> Result<Option<Offsets>>,
    ) -> Result<Option<Move>> {
        let Some(reader) = &self.reader else { return Ok(None) };
        let unclaimed: Vec<_> =
            reader.owned().filter(|partition| !self.next.contains_key(&partition.number)).cloned().collect();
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
        let proposed = reader.propose(&self.offered, &known).inspect_err(|_| self.reader = None)?;
        Ok(Some(Move::Claim(proposed.into_iter().map(claim).collect())))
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
        outcome.inspect_err(|_| self.reader = None).map(|()| offsets)
    }

    pub fn commit(&mut self, offsets: &Offsets) {
        self.reader.iter_mut().for_each(|reader| reader.commit(offsets));
    }

    /// See [`Reader::lag`]. A failure to tell is left for the next take to report.
    pub fn lag(&self) -> Option<u64> {
        let reader = self.reader.as_ref()?;
        let is_claimed = reader.owned().all(|partition| self.next.contains_key(&partition.number));
        reader.lag().ok().flatten().filter(|_| is_claimed)
    }

    /// The lag as of the reader's last survey.
    pub fn known_lag(&self) -> Option<u64> {
        self.reader.as_ref()?.known_lag()
    }
}
