//! Getting a parcel into its channel, and what happens if the channel has no room.

use std::time::Duration;

use tailrace_core::{ErrorKind, Fate, Result};

use super::Router;

/// A wait for room that is longer than this is no ordinary back-pressure.
const STALL: Duration = Duration::from_secs(5);

impl Router {
    /// Tries the first parcel, and returns false if it must be tried again later.
    pub(super) fn send_parcel(&mut self, wait: Duration) -> Result<bool> {
        let Some(parcel) = self.piece.parcels.front() else { return Ok(true) };
        let target = &mut self.targets[parcel.target];
        let has_optional_events = parcel.share.required.is_some();
        let may_skip = has_optional_events || !target.keeps_position;
        let wait = if may_skip && target.is_skipping { Duration::ZERO } else { wait };
        let first_tried = *self.piece.waiting_since.get_or_insert_with(|| self.host.now());

        if target.deposit(parcel, &self.tally, wait)? {
            if has_optional_events && target.is_skipping {
                target.is_skipping = false;
                tracing::info!("optional channel \"{}\" has room again", target.channel.name);
            }
            self.piece.next_parcel();
            return Ok(true);
        }

        // Optional events and a client's put wait for `keep-alive`. All others wait for as long as it takes.
        let now = self.host.now();
        let keep_alive = target.channel.limits().keep_alive;
        if may_skip {
            if target.is_skipping || now >= first_tried + keep_alive {
                self.skip_optional_events();
                return Ok(true);
            }
        } else if let Some(offered) = self.in_hand.as_ref().and_then(|in_hand| in_hand.put.refusable_since) {
            if now >= offered + keep_alive {
                let name = &target.channel.name;
                let why = format!("channel \"{name}\" is full; its sinks are slower than its sources");
                let lost = self.abandon(&why);
                self.tally.add_loss("channel_full", lost as u64);
                return Ok(true);
            }
        } else if now >= first_tried + STALL && !target.has_room_for(&parcel.share.all) {
            target.channel.note_stall(now);
        }
        Ok(false)
    }

    /// Lets the first parcel's optional events go past their channel. The rest of it is tried again.
    fn skip_optional_events(&mut self) {
        let Some(parcel) = self.piece.parcels.front_mut() else { return };
        let target = &mut self.targets[parcel.target];
        let name = &target.channel.name;
        if !target.is_skipping {
            target.is_skipping = true;
            tracing::warn!(
                kind = ErrorKind::ChannelFull.field(),
                "optional channel \"{name}\" is full; events go past it until it has room"
            );
        }
        if let Some(required) = parcel.share.required.take() {
            let skipped = parcel.share.all.len().saturating_sub(required.len()) as u64;
            self.tally.add(Fate::SkippedOptional(name.clone()), skipped);
            parcel.counts.add(Fate::SkippedOptional(name.clone()), skipped);
            parcel.share.all = required;
        } else {
            target.pass_over(parcel);
            self.piece.next_parcel();
        }
    }
}
