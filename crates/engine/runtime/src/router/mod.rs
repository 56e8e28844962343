//! Takes one source's puts into its channels.
//!
//! A put is cut into *pieces*: to fit the channels, and at each channel's mark. Interceptors and the
//! selector then run on a piece, and each channel stores its share with the piece's end as its new
//! mark, or ignores the piece if its mark is already there. Marks thus cover spans of input, whatever
//! interceptors drop, and every channel advances even if its share is empty.
//!
//! After a crash the source resumes each stream from the lowest cursor among the channels that know
//! it. Two orderings make a channel's ignorance of a stream harmless: a new stream is synced in all
//! channels before any gets its events, and a stream is forgotten only once it is safe in all.
//!
//! The events of a piece that interceptors reject become dead letters by way of an [`Outbox`].

mod outbox;
mod rejection;
mod target;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use outbox::Outbox;
pub(crate) use outbox::{empty_outboxes, runtime_stream};
use parking_lot::Mutex;
use tailrace_core::channel::{StreamUpdate, Ticket};
use tailrace_core::source::{Ack, Cursor, Positions, Put, StreamName};
use tailrace_core::{Batch, Count, Counts, Error, Fate, Host, Repeat, Result, Tally};
use target::{Parcel, Target};

use crate::pipeline::Share;
use crate::{Pipeline, Port};

/// Beyond this many puts that wait to be safe, later ones are reported together.
const MOST_UNSAFE: usize = 4096;
/// A wait for room that is longer than this is no ordinary back-pressure.
const STALL: Duration = Duration::from_secs(5);

pub(crate) struct Router {
    source: String,
    pipeline: Pipeline,
    targets: Vec<Target>,
    /// The target whose channel keeps the source's dead letters.
    holder: usize,
    outbox: Outbox,
    /// The term of the source's sum that counts the events as they come in.
    intake: Fate,
    host: Arc<dyn Host>,
    tally: Tally,
    /// The ids of events that come without one.
    ids: (String, u64),
    /// The put in hand, and how many of its events have been cut off.
    put: Option<(Put, usize)>,
    piece: Piece,
    /// Whether a channel may have a cursor that came without events and is not yet synced.
    announced: bool,
    not_yet_safe: VecDeque<Followup>,
}

#[derive(Default)]
struct Piece {
    parcels: VecDeque<Parcel>,
    /// How many events it had before the interceptors.
    events: usize,
    /// The events that interceptors rejected, until they are added to the holder's parcel.
    rejected: Batch,
    /// When the first parcel was first tried.
    waiting_since: Option<Duration>,
}

/// What to do once a put is safe in every channel.
struct Followup {
    tickets: Vec<Ticket>,
    receipt: Option<u64>,
    retired: Vec<StreamName>,
}

impl Router {
    /// `ports` are in the order of the pipeline's channels.
    pub fn new(
        source: &str,
        pipeline: Pipeline,
        ports: Vec<Arc<Port>>,
        host: Arc<dyn Host>,
        tally: Tally,
    ) -> Self {
        let target = |(index, port): (usize, Arc<Port>)| {
            let record = port.channel.source(source).unwrap_or_default();
            Target::new(port, pipeline.keeps_position(index), record, &tally)
        };
        let mut targets: Vec<_> = ports.into_iter().enumerate().map(target).collect();
        if let Some(first) = targets.iter_mut().find(|target| target.keeps_position) {
            first.keeps_count = true;
        }
        // By name, so that listing the channels in another order does not move the dead letters.
        let keepers = targets.iter().enumerate().filter(|(_, target)| target.keeps_position);
        let holder = keepers.min_by_key(|(_, target)| &target.port.name).map_or(0, |(index, _)| index);
        Self {
            source: source.to_owned(),
            targets,
            holder,
            outbox: Outbox::of_source(),
            intake: Fate::Read,
            pipeline,
            ids: (format!("{}:{:016x}", host.name(), host.random()), 0),
            host,
            tally,
            put: None,
            piece: Piece::default(),
            announced: true,
            not_yet_safe: VecDeque::new(),
        }
    }

    /// Makes this the router of a replay from the dead letters of `channel`, beside the source's own.
    pub fn for_replay_from(mut self, channel: &str) -> Self {
        self.outbox = Outbox::of_replay();
        self.intake = Fate::ReplayedFrom(channel.to_owned());
        // A full store pauses the sinks, which fills the channels, so room might never come.
        for target in &mut self.targets {
            target.may_overfill = true;
        }
        self
    }

    /// The last deposit in each channel that must have the events.
    pub fn tickets(&self) -> impl Iterator<Item = (&Arc<Port>, Ticket)> {
        self.keepers().map(|target| (&target.port, target.ticket))
    }

    pub fn has_history(&self) -> bool {
        self.keepers().any(|target| target.record != Default::default())
    }

    /// Where the source continues. Channels that lack one of those streams are told of it, and
    /// optional ones forget the streams that the others have retired.
    pub fn resume(&mut self) -> BTreeMap<StreamName, Cursor> {
        let mut resume = BTreeMap::<StreamName, Cursor>::new();
        for (name, stream) in self.keepers().flat_map(Target::source_streams) {
            if resume.get(name).is_none_or(|lowest| stream.cursor.position < lowest.position) {
                resume.insert(name.clone(), stream.cursor.clone());
            }
        }
        // A new instance of the source retires them again, and has other receipts.
        self.not_yet_safe.clear();
        self.announced = true;
        self.send_updates(|target| {
            let known = &target.record.streams;
            let lacking = resume.iter().filter(|(name, _)| !known.contains_key(*name));
            let stale =
                target.source_streams().map(|(name, _)| name).filter(|name| !resume.contains_key(*name));
            lacking
                .map(|(name, cursor)| (name.clone(), StreamUpdate::Cursor(cursor.clone())))
                .chain(stale.map(|name| (name.clone(), StreamUpdate::Retire)))
                .collect()
        });
        resume
    }

    /// How far each channel holds each stream.
    pub fn marks(&self) -> BTreeMap<StreamName, BTreeSet<u64>> {
        let mut marks = BTreeMap::<StreamName, BTreeSet<u64>>::new();
        for (name, stream) in self.targets.iter().flat_map(Target::source_streams) {
            marks.entry(name.clone()).or_default().insert(stream.mark);
        }
        marks
    }

    /// Takes the next put. Call it only when [`Self::pump`] has returned true.
    pub fn offer(&mut self, mut put: Put) {
        if put.batch.origin().id_prefix.is_empty() && !put.batch.is_empty() {
            let uses_offsets =
                put.progress.as_ref().is_some_and(|at| matches!(at.positions, Positions::Offsets));
            if !uses_offsets {
                put.batch = std::mem::take(&mut put.batch).numbered(&self.ids.0, self.ids.1);
                self.ids.1 += put.batch.len() as u64;
            }
        }
        // A cursor may also record how the input after it is divided, which every channel must agree on.
        self.announced |= !put.cursors.is_empty();
        let cursors = std::mem::take(&mut put.cursors).into_iter();
        let cursors: Vec<_> = cursors.map(|(name, cursor)| (name, StreamUpdate::Cursor(cursor))).collect();
        self.send_updates(|_| cursors.clone());
        self.put = Some((put, 0));
    }

    /// Stores what is in hand, and returns whether that is done. It waits for at most one `wait`.
    pub fn pump(&mut self, wait: Duration) -> Result<bool> {
        loop {
            for target in &mut self.targets {
                self.outbox.empty(&self.source, &target.port, &mut target.record)?;
            }
            self.enclose_rejected()?;
            if !self.piece.parcels.is_empty() {
                if !self.send_parcel(wait)? {
                    return Ok(false);
                }
                continue;
            }
            self.tally.add(Fate::Accepted, std::mem::take(&mut self.piece.events) as u64);
            let Some((put, cut)) = self.put.take() else { return Ok(true) };
            if cut >= put.batch.len() && put.progress.is_none() {
                self.finish(put);
                continue;
            }
            // Put back first, so that a failed sync loses nothing.
            self.put = Some((put, cut));
            if self.announced && self.keepers().count() > 1 {
                self.keepers().try_for_each(|target| target.port.channel.sync())?;
            }
            self.announced = false;
            self.cut_piece();
        }
    }

    /// Whether a channel that must have the events loses them when the process ends.
    pub fn has_volatile_channel(&self) -> bool {
        self.keepers().any(|target| target.port.is_volatile())
    }

    /// From now on, what a channel must have goes in even beyond its capacity.
    pub fn overfill(&mut self) {
        self.targets.iter_mut().for_each(|target| target.may_overfill = target.keeps_position);
    }

    /// Gives up the put in hand, and returns how many of its events may not have been stored.
    pub fn abandon(&mut self, why: &str) -> usize {
        let piece = std::mem::take(&mut self.piece);
        let Some((put, cut)) = self.put.take() else { return 0 };
        let unsent = put.batch.len() - cut + if piece.parcels.is_empty() { 0 } else { piece.events };
        match put.ack {
            Some(ack) => ack.send(Err(Error::retry(why))),
            None => return unsent,
        }
        self.tally.add_figure("refused", unsent as u64);
        self.tally.add_figure("refused_puts", 1);
        0
    }

    /// The last receipt that has become safe. Streams that ended before it are retired.
    pub fn collect_safe(&mut self) -> Option<u64> {
        let (mut receipt, mut retired) = (None, Vec::new());
        let targets = &self.targets;
        let is_safe = |followup: &mut Followup| {
            let mut pairs = targets.iter().zip(&followup.tickets);
            pairs.all(|(target, ticket)| !target.keeps_position || target.port.channel.is_safe(*ticket))
        };
        while let Some(followup) = self.not_yet_safe.pop_front_if(is_safe) {
            receipt = followup.receipt.or(receipt);
            retired.extend(followup.retired.into_iter().map(|name| (name, StreamUpdate::Retire)));
        }
        self.send_updates(|_| retired.clone());
        receipt
    }

    /// Whether the source waits to hear that something is safe.
    pub fn expects_safety(&self) -> bool {
        !self.not_yet_safe.is_empty()
    }

    /// Queues the counts that no deposit has carried yet.
    pub fn save_counts(&mut self) {
        self.targets.iter_mut().for_each(|target| target.keeps_count = true);
        self.piece
            .parcels
            .extend((0..self.targets.len()).map(|target| Parcel::without_events(target, Vec::new())));
    }

    /// Leaves the counts of losses to [`Self::save_losses`]. With events they would wait for room, and in a
    /// memory channel for delivery.
    pub fn keep_losses_apart(&mut self) {
        self.targets.iter_mut().for_each(|target| target.losses = Some(Counts::default()));
    }

    /// Stores the losses that are kept apart, even in a full channel.
    pub fn save_losses(&mut self) -> Result<()> {
        self.targets.iter_mut().try_for_each(|target| target.save_losses(&self.source, &self.tally))
    }

    fn keepers(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| target.keeps_position)
    }

    fn send_updates(&mut self, updates: impl Fn(&Target) -> Vec<(StreamName, StreamUpdate)>) {
        let parcels = self.targets.iter().map(updates).enumerate().filter(|(_, streams)| !streams.is_empty());
        self.piece.parcels.extend(parcels.map(|(target, streams)| Parcel::without_events(target, streams)));
    }

    /// Turns the next events of the put in hand into parcels.
    fn cut_piece(&mut self) {
        let Some((put, cut)) = &mut self.put else { return };
        let rest = put.batch.slice(*cut..usize::MAX);
        let mut len = rest.len();
        if put.refusable_since.is_none() {
            len = self.targets.iter().map(|target| target.bite(&rest)).fold(len, usize::min);
        }
        let (mut streams, mut is_repeat) = (Vec::new(), vec![false; self.targets.len()]);
        if let Some(progress) = &put.progress {
            let position = |index: usize| match (rest.get(index), progress.positions) {
                (None, _) => progress.end.position,
                (Some(event), Positions::Offsets) => event.offset(),
                (Some(_), Positions::From(first)) => first.saturating_add((*cut + index) as u64),
            };
            for (target, is_repeat) in self.targets.iter().zip(&mut is_repeat) {
                let mark = target.mark(&progress.stream);
                *is_repeat = position(0) < mark;
                if *is_repeat {
                    len = (1..len).find(|index| position(*index) >= mark).unwrap_or(len);
                }
            }
            // A mark cannot fall between events that share a position.
            while len < rest.len() && position(len) == position(len - 1) {
                len += 1;
            }
            let end = match len == rest.len() {
                true => StreamUpdate::Cursor(progress.end.clone()),
                false => StreamUpdate::Mark(position(len)),
            };
            streams.push((progress.stream.clone(), end));
        }
        *cut += len;
        put.progress.take_if(|_| len == rest.len());

        let mut batch = rest.slice(0..len);
        if is_repeat.iter().all(|is_repeat| *is_repeat) {
            self.tally.add(Repeat::Ignored, std::mem::take(&mut batch).len() as u64);
        }
        self.piece.events = batch.len();
        let mut counts = Counts::default();
        let is_refusable = put.refusable_since.is_some();
        counts.add(self.intake.clone(), batch.len() as u64);
        let batch = self.intercept(batch, &mut counts, &is_repeat);
        let (shares, unrouted) = self.pipeline.select(&batch);
        counts.add(Fate::UNROUTED, unrouted as u64);
        for (target, (share, is_repeat)) in shares.into_iter().zip(is_repeat).enumerate() {
            let mut parcel = Parcel::without_events(target, streams.clone());
            if is_repeat {
                parcel.counts.add(Repeat::Ignored, self.piece.events as u64);
            } else {
                parcel.counts.clone_from(&counts);
                parcel.counts.add(Fate::RoutedElsewhere, (batch.len() - unrouted - share.all.len()) as u64);
                parcel.share = share;
            }
            self.piece.parcels.push_back(parcel);
        }
        // A client that is refused tries again, so try the channels that may refuse it first.
        let targets = &self.targets;
        let order = |parcel: &Parcel| {
            let (target, batch) = (&targets[parcel.target], &parcel.share.all);
            (!target.keeps_position, target.port.channel.room(batch) == batch.len())
        };
        if is_refusable {
            self.piece.parcels.make_contiguous().sort_by_cached_key(order);
        } else if !self.piece.rejected.is_empty() {
            // No channel may get past a rejected event before it is a dead letter. Were the script mended
            // while the holder is full, there would be no letter, and that channel would never get the event.
            self.piece.parcels.make_contiguous().sort_by_key(|parcel| parcel.target != self.holder);
        }
    }

    /// Tries the first parcel, and returns false if it must be tried again later.
    fn send_parcel(&mut self, wait: Duration) -> Result<bool> {
        self.drop_oversized_share();
        let Some(parcel) = self.piece.parcels.front_mut() else { return Ok(true) };
        let target = &mut self.targets[parcel.target];
        let may_skip = parcel.share.required.is_some() || !target.keeps_position;
        let wait = if may_skip && target.skipping { Duration::ZERO } else { wait };
        let since = *self.piece.waiting_since.get_or_insert_with(|| self.host.now());
        let name = target.port.name.clone();
        if target.deposit(&self.source, parcel, &self.tally, wait)? {
            if parcel.share.required.is_some() && std::mem::take(&mut target.skipping) {
                tracing::info!("optional channel \"{name}\" has room again");
            }
        } else if may_skip && (target.skipping || self.host.now() >= since + target.port.keep_alive()) {
            if !std::mem::replace(&mut target.skipping, true) {
                tracing::warn!("optional channel \"{name}\" is full; events go past it until it has room");
            }
            if let Some(required) = parcel.share.required.take() {
                let skipped = parcel.share.all.len().saturating_sub(required.len());
                let fate = Fate::SkippedOptional(name.clone());
                self.tally.add(fate.clone(), skipped as u64);
                parcel.counts.add(fate, skipped as u64);
                parcel.share.all = required;
                return Ok(true);
            }
            target.pass_over(parcel);
        } else {
            let offered = self.put.as_ref().and_then(|(put, _)| put.refusable_since).filter(|_| !may_skip);
            let now = self.host.now();
            if offered.is_none_or(|offered| now < offered + target.port.keep_alive()) {
                let batch = &parcel.share.all;
                let lacks_room = || target.port.channel.room(batch) < batch.len();
                if !may_skip && offered.is_none() && now >= since + STALL && lacks_room() {
                    target.port.note_stall(now);
                }
                return Ok(false);
            }
            let lost =
                self.abandon(&format!("channel \"{name}\" is full; its sinks are slower than its sources"));
            self.tally.add_loss("channel_full", lost as u64);
            return Ok(true);
        }
        self.piece.parcels.pop_front();
        self.piece.waiting_since = None;
        Ok(true)
    }

    /// Empties the first parcel if no channel could store it.
    fn drop_oversized_share(&mut self) {
        if let Some(parcel) = self.piece.parcels.front_mut()
            && parcel.share.all.size() > Batch::MAX_BYTES
        {
            let events = std::mem::take(&mut parcel.share.all).len();
            parcel.counts.add(Count::OVERSIZED, events as u64);
            self.report_oversized(events);
        }
    }

    fn report_oversized(&mut self, events: usize) {
        let limit = Batch::MAX_BYTES;
        tracing::error!("{events} events are lost: together they are above the limit of {limit} bytes");
        self.tally.add(Count::OVERSIZED, events as u64);
        if let Some(ack) = self.put.as_mut().and_then(|(put, _)| put.ack.take()) {
            ack.send(Err(Error::retry(format!("the batch is above the limit of {limit} bytes"))));
        }
    }

    /// Arranges what follows a put that every channel has.
    fn finish(&mut self, put: Put) {
        if let Some(ack) = put.ack {
            let countdown = Arc::new(Mutex::new((self.keepers().count(), Some(ack))));
            for target in self.keepers() {
                let countdown = countdown.clone();
                target.port.channel.when_accepted(target.ticket, Box::new(move || count_down(&countdown)));
            }
        }
        if put.receipt.is_some() || !put.retired.is_empty() {
            let tickets = self.targets.iter().map(|target| target.ticket).collect();
            let mut followup = Followup { tickets, receipt: put.receipt, retired: put.retired };
            let is_crowded = self.not_yet_safe.len() >= MOST_UNSAFE;
            if let Some(earlier) = self.not_yet_safe.pop_back_if(|_| is_crowded) {
                followup.receipt = followup.receipt.or(earlier.receipt);
                followup.retired.splice(..0, earlier.retired);
            }
            self.not_yet_safe.push_back(followup);
        }
    }
}

fn count_down(countdown: &Mutex<(usize, Option<Ack>)>) {
    let (left, ack) = &mut *countdown.lock();
    *left -= 1;
    if let Some(ack) = ack.take_if(|_| *left == 0) {
        ack.send(Ok(()));
    }
}

impl Parcel {
    fn without_events(target: usize, streams: Vec<(StreamName, StreamUpdate)>) -> Self {
        Self {
            target,
            share: Share { all: Batch::default(), required: None },
            streams,
            counts: Counts::default(),
        }
    }
}
