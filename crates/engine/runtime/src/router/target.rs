//! One of a source's channels, and what it has been given.

use std::sync::Arc;
use std::time::Duration;

use tailrace_core::channel::{Deposit, Producer, SourceRecord, Stream, StreamUpdate, Ticket};
use tailrace_core::source::StreamName;
use tailrace_core::{Batch, Count, Counts, Fate, Result, Tally};

use crate::OpenChannel;
use crate::dead_letters::is_runtime_stream;
use crate::pipeline::Share;

pub(super) struct Target {
    pub channel: Arc<OpenChannel>,
    pub producer: Box<dyn Producer>,
    /// Whether the source resumes low enough for this channel, and waits for it.
    pub keeps_position: bool,
    /// Whether it is told at once of events that only other channels get. One channel is, and so has
    /// the source's total. The others are spared a frame and hear of them with their next.
    pub keeps_count: bool,
    /// A copy of what the channel holds for the source.
    pub record: SourceRecord,
    /// The last deposit.
    pub ticket: Ticket,
    /// Set while optional events go past the channel without waiting, because waiting did not help.
    pub is_skipping: bool,
    /// Set once waiting for room would lose events.
    pub may_overfill: bool,
    /// Unsaved losses, if they are kept apart from deposits.
    pub losses: Option<Counts>,
    /// The source's tally as of the last look at it.
    seen: Counts,
    /// Counts that go with the next deposit.
    unsaved: Counts,
}

/// What one channel has yet to get of a piece.
pub(super) struct Parcel {
    pub target: usize,
    pub share: Share,
    pub streams: Vec<(StreamName, StreamUpdate)>,
    /// The terms of the source's sum for the piece, but for `accepted`.
    pub counts: Counts,
}

impl Parcel {
    pub fn without_events(target: usize, streams: Vec<(StreamName, StreamUpdate)>) -> Self {
        Self { target, share: Share::default(), streams, counts: Counts::default() }
    }
}

impl Target {
    pub fn new(channel: Arc<OpenChannel>, source: &str, keeps_position: bool, tally: &Tally) -> Self {
        let producer = channel.producer(source);
        Self {
            channel,
            keeps_position,
            keeps_count: false,
            record: producer.stored(),
            ticket: producer.latest(),
            producer,
            is_skipping: false,
            may_overfill: false,
            losses: None,
            seen: tally.counts(),
            unsaved: Counts::default(),
        }
    }

    /// The streams that the source itself has announced.
    pub fn source_streams(&self) -> impl Iterator<Item = (&StreamName, &Stream)> {
        self.record.streams.iter().filter(|(name, _)| !is_runtime_stream(name))
    }

    pub fn mark(&self, stream: &str) -> u64 {
        self.record.streams.get(stream).map_or(0, |stream| stream.mark)
    }

    pub fn has_room_for(&self, batch: &Batch) -> bool {
        self.producer.room(batch) == batch.len()
    }

    /// How many of a batch's first events to put next. A full channel waits for a usual transaction.
    pub fn piece_len(&self, batch: &Batch) -> usize {
        match self.producer.room(batch) {
            0 if self.is_skipping => batch.len(),
            0 => usize::try_from(self.channel.limits().transaction_capacity).unwrap_or(usize::MAX),
            room => room,
        }
    }

    /// Tries to store a parcel, and returns whether that happened.
    pub fn deposit(&mut self, parcel: &Parcel, tally: &Tally, wait: Duration) -> Result<bool> {
        self.collect(tally);
        let mut deposit = Deposit { batch: parcel.share.all.clone(), ..Deposit::default() };
        deposit.update.streams.clone_from(&parcel.streams);
        deposit.update.counts.clone_from(&self.unsaved);
        deposit.update.counts.add_all(&parcel.counts);
        deposit.update.counts.add(Fate::Accepted, deposit.batch.len() as u64);
        // The channel gets no events and no position from it, so it may not be worth a frame.
        let is_mere_news = |count: &Count| matches!(count, Count::Fate(Fate::Read | Fate::RoutedElsewhere));
        if deposit.update.streams.is_empty() && deposit.update.counts.keys().all(is_mere_news) {
            self.tell(deposit)?;
            return Ok(true);
        }
        let stored = if self.may_overfill {
            self.producer.overfill(&deposit, wait)
        } else {
            self.producer.put(&deposit, wait)
        };
        let Some(ticket) = stored? else { return Ok(false) };
        self.record.apply(&deposit.update);
        self.unsaved.clear();
        self.ticket = ticket;
        self.channel.tap.offer(&deposit.batch);
        Ok(true)
    }

    /// Stores the losses that are kept apart. That needs no room in the channel.
    pub fn save_losses(&mut self, tally: &Tally) -> Result<()> {
        self.collect(tally);
        let Some(losses) = self.losses.as_mut().filter(|losses| !losses.is_empty()) else { return Ok(()) };
        let mut deposit = Deposit::default();
        deposit.update.counts.clone_from(losses);
        if self.producer.overfill(&deposit, Duration::ZERO)?.is_some() {
            self.record.apply(&deposit.update);
            losses.clear();
        }
        Ok(())
    }

    /// Takes over what the source has counted, but for the terms of its sum, which travel in parcels.
    fn collect(&mut self, tally: &Tally) {
        let mut increases = tally.since(&mut self.seen);
        increases.retain(|count, _| !count.is_source_term());
        if let Some(losses) = &mut self.losses {
            losses.add_all(&increases.extract(Count::is_bad_news));
        }
        self.unsaved.add_all(&increases);
    }

    /// Passes on counts of events that went elsewhere. Neither the source nor its client waits for that.
    fn tell(&mut self, deposit: Deposit) -> Result<()> {
        let is_due = self.keeps_count && !deposit.update.counts.is_empty();
        if is_due && self.producer.put(&deposit, Duration::ZERO)?.is_some() {
            self.record.apply(&deposit.update);
            self.unsaved.clear();
        } else {
            self.unsaved = deposit.update.counts;
        }
        Ok(())
    }

    /// Keeps the counts of a parcel that an optional channel never gets, for its next deposit.
    pub fn pass_over(&mut self, parcel: &Parcel) {
        self.unsaved.add_all(&parcel.counts);
        self.unsaved.add(Fate::SkippedOptional(self.channel.name.clone()), parcel.share.all.len() as u64);
    }
}
