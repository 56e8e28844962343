//! Cutting the next piece off the put in hand, and dividing it into a parcel for each channel.

use tailrace_core::channel::StreamUpdate;
use tailrace_core::source::{Positions, Put, StreamName};
use tailrace_core::{Batch, Counts, Fate, Repeat};

use super::Router;
use super::target::{Parcel, Target};
use crate::guarded::TooMany;

/// A put that is being stored.
pub(super) struct InHand {
    pub put: Put,
    /// How many of its events have been cut off.
    pub cut: usize,
    /// The most events in the next piece, once a piece has proved too much for the interceptors or a channel.
    pub most_events: Option<usize>,
}

/// The next events of a put, before the interceptors.
struct Cut {
    batch: Batch,
    /// What they do to the put's stream, if it has one.
    stream: Option<(StreamName, StreamUpdate)>,
    /// For each target, whether it already has them.
    is_repeat: Vec<bool>,
}

impl Router {
    /// Turns the next events of the put in hand into parcels. If they are too many, the next call tries half.
    pub(super) fn cut_piece(&mut self) {
        let Some(in_hand) = &mut self.in_hand else { return };
        if in_hand.most_events.is_some() && in_hand.cut > 0 {
            // A client that was refused now would repeat the pieces that are stored, so the rest waits for room.
            in_hand.put.refusable_since = None;
        }
        let is_refusable = in_hand.put.refusable_since.is_some();
        let cut = in_hand.next_cut(&self.targets);
        let may_halve = cut.batch.len() > 1 && in_hand.most_events != Some(1);
        let outcome = self.make_parcels(&cut, may_halve);

        let Some(in_hand) = &mut self.in_hand else { return };
        if outcome.is_err() {
            in_hand.most_events = Some(cut.batch.len().min(in_hand.most_events.unwrap_or(usize::MAX)) / 2);
            return;
        }
        in_hand.take(&cut);

        let parcels = self.piece.parcels.make_contiguous();
        if is_refusable {
            // A client that is refused tries again, so try the channels that may refuse it first.
            parcels.sort_by_cached_key(|parcel| {
                let target = &self.targets[parcel.target];
                (!target.keeps_position, target.has_room_for(&parcel.share.all))
            });
        } else if !self.piece.rejected.is_empty() {
            // No channel may get past a rejected event before it is a dead letter. Were the script mended
            // while the holder is full, there would be no letter, and that channel would never get the event.
            parcels.sort_by_key(|parcel| parcel.target != self.holder);
        }
    }

    /// Runs the interceptors and the selector, and queues each channel's share with its counts.
    /// It fails only with `may_halve`, and has then changed nothing.
    fn make_parcels(
        &mut self,
        Cut { batch, stream, is_repeat }: &Cut,
        may_halve: bool,
    ) -> Result<(), TooMany> {
        let mut batch = batch.clone();
        if !is_repeat.contains(&false) {
            self.tally.add(Repeat::Ignored, batch.len() as u64);
            batch = Batch::default();
        }
        let events = batch.len();
        let mut counts = Counts::of(self.intake.clone(), events as u64);
        let batch = self.intercept(&batch, &mut counts, is_repeat, may_halve)?;
        self.piece.events = events;
        let (shares, unrouted) = self.pipeline.select(&batch);
        counts.add(Fate::UNROUTED, unrouted as u64);

        for (target, share) in shares.into_iter().enumerate() {
            let mut parcel = Parcel::without_events(target, Vec::from_iter(stream.clone()));
            if is_repeat[target] {
                parcel.counts.add(Repeat::Ignored, self.piece.events as u64);
            } else {
                parcel.counts.clone_from(&counts);
                parcel.counts.add(Fate::RoutedElsewhere, (batch.len() - unrouted - share.all.len()) as u64);
                parcel.share = share;
            }
            self.piece.parcels.push_back(parcel);
        }
        Ok(())
    }
}

impl InHand {
    /// Whether all its events, and its position after them, have gone into pieces.
    pub fn is_used_up(&self) -> bool {
        self.cut >= self.put.batch.len() && self.put.progress.is_none()
    }

    /// Goes on after the events of a cut.
    fn take(&mut self, cut: &Cut) {
        self.cut += cut.batch.len();
        if self.cut >= self.put.batch.len() {
            self.put.progress = None;
        }
        // The event at fault may be behind us.
        self.most_events = self.most_events.map(|most| most.saturating_mul(2));
    }

    /// As many of the next events as fit every channel, and lie on one side of every mark.
    fn next_cut(&self, targets: &[Target]) -> Cut {
        let first = self.cut;
        let rest = self.put.batch.slice(first..usize::MAX);
        let mut len = rest.len().min(self.most_events.unwrap_or(usize::MAX));
        // A put that can be refused is stored whole or not at all, unless it is too large for that.
        if self.put.refusable_since.is_none() {
            len = targets.iter().map(|target| target.piece_len(&rest)).fold(len, usize::min);
        }
        let Some(progress) = &self.put.progress else {
            return Cut { batch: rest.slice(0..len), stream: None, is_repeat: vec![false; targets.len()] };
        };

        let position = |index: usize| match (rest.get(index), progress.positions) {
            (None, _) => progress.end.position,
            (Some(event), Positions::Offsets) => event.offset(),
            (Some(_), Positions::From(start)) => start.saturating_add((first + index) as u64),
        };
        let mut is_repeat = Vec::new();
        for mark in targets.iter().map(|target| target.mark(&progress.stream)) {
            is_repeat.push(position(0) < mark);
            if position(0) < mark {
                len = (1..len).find(|index| position(*index) >= mark).unwrap_or(len);
            }
        }
        // A mark cannot fall between events that share a position.
        while len < rest.len() && position(len) == position(len - 1) {
            len += 1;
        }

        // The source's cursor describes the end of the put, so only the last piece can store it.
        let update = if len == rest.len() {
            StreamUpdate::Cursor(progress.end.clone())
        } else {
            StreamUpdate::Mark(position(len))
        };
        let stream = Some((progress.stream.clone(), update));
        Cut { batch: rest.slice(0..len), stream, is_repeat }
    }
}
