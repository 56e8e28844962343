//! One of a source's channels, and what it has been given.

use std::sync::Arc;
use std::time::Duration;

use tailrace_core::channel::{Deposit, SourceRecord, StreamUpdate, Ticket, add_counts};
use tailrace_core::source::StreamName;
use tailrace_core::{Batch, Counts, Result, Tally};

use crate::Port;
use crate::pipeline::Share;

pub(super) const ACCEPTED: &str = "accepted";

pub(super) struct Target {
    pub port: Arc<Port>,
    /// Whether the source resumes low enough for this channel, and waits for it.
    pub keeps_position: bool,
    /// A copy of what the channel holds for the source.
    pub record: SourceRecord,
    /// The last deposit.
    pub ticket: Ticket,
    /// Set while optional events go past the channel without waiting, because waiting did not help.
    pub skipping: bool,
    /// Set once waiting for room would lose events.
    pub may_overfill: bool,
    seen: Counts,
    unsaved: Counts,
}

/// What one channel has yet to get of a piece.
pub(super) struct Parcel {
    pub target: usize,
    pub share: Share,
    pub streams: Vec<(StreamName, StreamUpdate)>,
}

impl Target {
    pub fn new(port: Arc<Port>, keeps_position: bool, record: SourceRecord, tally: &Tally) -> Self {
        let (ticket, seen) = (port.channel.latest(), tally.counts());
        Self {
            port,
            keeps_position,
            record,
            ticket,
            skipping: false,
            may_overfill: false,
            seen,
            unsaved: Counts::new(),
        }
    }

    pub fn mark(&self, stream: &str) -> u64 {
        self.record.streams.get(stream).map_or(0, |stream| stream.mark)
    }

    /// How many of a batch's first events to put next. A full channel waits for a usual transaction.
    pub fn bite(&self, batch: &Batch) -> usize {
        match self.port.channel.room(batch) {
            0 if self.skipping => batch.len(),
            0 => usize::try_from(self.port.node.plan.transaction_capacity).unwrap_or(usize::MAX),
            room => room,
        }
    }

    /// Tries to store a parcel, and returns whether that happened.
    pub fn deposit(&mut self, source: &str, parcel: &Parcel, tally: &Tally, wait: Duration) -> Result<bool> {
        let mut increases = tally.since(&mut self.seen);
        increases.remove(ACCEPTED);
        add_counts(&mut self.unsaved, &increases);
        let mut deposit = Deposit { batch: parcel.share.all.clone(), ..Deposit::default() };
        deposit.update.streams.clone_from(&parcel.streams);
        deposit.update.counts.clone_from(&self.unsaved);
        if !deposit.batch.is_empty() {
            deposit.update.counts.insert(ACCEPTED.to_owned(), deposit.batch.len() as u64);
        } else if deposit.update == Default::default() {
            return Ok(true);
        }
        let stored = match self.may_overfill {
            true => self.port.channel.overfill(source, &deposit, wait),
            false => self.port.channel.put(source, &deposit, wait),
        };
        let Some(ticket) = stored? else { return Ok(false) };
        self.record.apply(&deposit.update);
        self.unsaved.clear();
        self.ticket = ticket;
        Ok(true)
    }
}
