//! Agreeing with a sink's destination on where each of its new partitions goes on.
//!
//! The first claim of a partition learns the destination's offset. If the events from there on went elsewhere, a
//! second claim moves that offset past them.

use std::collections::BTreeMap;

use tailrace_core::Result;
use tailrace_core::takeover::Claim;

use super::itinerary::{Itinerary, Place};
use super::progress::Known;
use crate::reader::{Offer, Offsets, Partition, Reader};

/// Claims that are under way.
#[derive(Default)]
pub struct Claims {
    offer: Offer,
    itineraries: BTreeMap<u32, Itinerary>,
    /// Those that the sink has yet to make.
    pub open: Vec<Claim>,
    /// The others, by partition.
    agreed: BTreeMap<u32, Stretch>,
}

/// The offsets that a destination gets next.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub start: u64,
    /// Where events follow that went elsewhere, so that the partition must be claimed again.
    pub stop: Option<u64>,
}

impl Claims {
    /// `place` is where the sink's destination holds offsets, if it does.
    pub fn begin(
        reader: &mut Reader,
        partitions: &[Partition],
        known: &Known,
        group: &str,
        place: Option<Place>,
    ) -> Result<Self> {
        let mut offer = reader.offer(partitions, &known.positions, &Offsets::new())?;
        let (mut claims, mut changed) = (Self::default(), Vec::new());
        for (partition, mut position) in offer.positions.clone() {
            let (is_cut, end) = (offer.lost.contains_key(&partition), offer.end_of(&partition));
            let note = offer.notes.entry(partition.clone()).or_default();
            let found = Itinerary::parse(note);
            // A truncated partition starts over under a new name, which no destination has seen.
            let mut itinerary = if is_cut { Itinerary::default() } else { found.clone() };
            // Whoever else commits to the group erases the note, and so does its expiry.
            if itinerary == Itinerary::default()
                && let Some(copy) = known.notes.get(&partition)
                && copy.position.truncations == position.truncations
            {
                itinerary = Itinerary::parse(&copy.note);
                itinerary.resume_copy(copy.position.offset, position.offset, end);
            }
            position = position.moved_to(position.offset.max(itinerary.furthest()));
            itinerary.go(place, position.offset, end);
            *note = itinerary.to_string();
            offer.positions.insert(partition.clone(), position);
            // A change of name must be on record before any event goes there.
            offer.must_commit |= is_cut || itinerary != found;
            if itinerary != found {
                changed.push(partition.clone());
            }

            let Partition { topic, id, number } = partition;
            let mut log = format!("{group}.{topic}.{id:x}");
            if position.truncations > 0 {
                log += &format!("-{}", position.truncations);
            }
            claims.open.push(Claim { log, partition: number as u32, offset: position.offset, left_at: None });
            claims.itineraries.insert(number as u32, itinerary);
        }
        // Even a claim that fails can leave an offset in the destination, which the note must explain.
        reader.announce(&offer, &changed)?;
        Ok(Self { offer, ..claims })
    }

    /// Takes in claims that have been made, and so have the destination's offsets.
    pub fn answer(&mut self, made: Vec<Claim>) {
        self.open.clear();
        for claim in made {
            let (partition, stored) = (claim.partition, claim.offset);
            match self.itineraries.get(&partition).and_then(|itinerary| itinerary.next_gap(stored)) {
                Some(gap) if gap.start == stored => {
                    self.open.push(Claim { offset: gap.end, left_at: Some(stored), ..claim });
                }
                gap => {
                    _ = self
                        .agreed
                        .insert(partition, Stretch { start: stored, stop: gap.map(|gap| gap.start) })
                }
            }
        }
    }

    /// The offer with the offsets that were agreed.
    pub fn finish(mut self, reader: &Reader) -> Result<(Offer, BTreeMap<u32, Stretch>)> {
        for (partition, offered) in self.offer.positions.clone() {
            let Some(Stretch { start, .. }) = self.agreed.get(&(partition.number as u32)) else { continue };
            if *start < offered.offset {
                tracing::warn!(
                    "the destination of {partition} is at offset {start}, but the group is at {}; it gets the events \
                     in between, except those that are known to have gone to another destination",
                    offered.offset
                );
            }
            reader.move_offer(&mut self.offer, &partition, *start)?;
        }
        Ok((self.offer, self.agreed))
    }
}
