//! Cutting the next piece off the put in hand, and dividing it into a parcel for each channel.

use tailrace_core::channel::StreamUpdate;
use tailrace_core::source::{Positions, Put, StreamName};
use tailrace_core::{Batch, Counts, Fate, Repeat};

use super::Router;
use super::target::{Parcel, Target};

/// A put that is being stored.
pub(super) struct InHand {
    pub put: Put,
    /// How many of its events have been cut off.
    pub cut: usize,
}

/// Events that were cut off a put, before the interceptors.
struct Cut {
    batch: Batch,
    /// What they do to the put's stream, if it has one.
    stream: Option<(StreamName, StreamUpdate)>,
    /// For each target, whether it already has them.
    is_repeat: Vec<bool>,
}

impl Router {
    /// Turns the next events of the put in hand into parcels.
    pub(super) fn cut_piece(&mut self) {
        let Some(in_hand) = &mut self.in_hand else { return };
        let is_refusable = in_hand.put.refusable_since.is_some();
        let cut = in_hand.cut_next(&self.targets);
        self.make_parcels(cut);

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
    fn make_parcels(&mut self, Cut { mut batch, stream, is_repeat }: Cut) {
        if !is_repeat.contains(&false) {
            self.tally.add(Repeat::Ignored, batch.len() as u64);
            batch = Batch::default();
        }
        self.piece.events = batch.len();
        let mut counts = Counts::of(self.intake.clone(), batch.len() as u64);
        let batch = self.intercept(batch, &mut counts, &is_repeat);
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
    }
}

impl InHand {
    /// Whether all its events, and its position after them, have gone into pieces.
    pub fn is_used_up(&self) -> bool {
        self.cut >= self.put.batch.len() && self.put.progress.is_none()
    }

    /// Cuts off as many events as fit every channel, and lie on one side of every mark.
    fn cut_next(&mut self, targets: &[Target]) -> Cut {
        let first = self.cut;
        let rest = self.put.batch.slice(first..usize::MAX);
        let mut len = rest.len();
        // A put that can be refused is stored whole or not at all.
        if self.put.refusable_since.is_none() {
            len = targets.iter().map(|target| target.piece_len(&rest)).fold(len, usize::min);
        }
        let Some(progress) = &self.put.progress else {
            self.cut += len;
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
        let is_last = len == rest.len();
        let update = if is_last {
            StreamUpdate::Cursor(progress.end.clone())
        } else {
            StreamUpdate::Mark(position(len))
        };
        let stream = Some((progress.stream.clone(), update));
        if is_last {
            self.put.progress = None;
        }
        self.cut += len;
        Cut { batch: rest.slice(0..len), stream, is_repeat }
    }
}
