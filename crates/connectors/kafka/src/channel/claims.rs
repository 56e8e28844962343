//! Agreeing with a sink's destination on where each of its new partitions goes on.
//!
//! The first claim of a partition learns the destination's offset. If the events from there on went elsewhere, a
//! second claim moves that offset past them. If Kafka has lost records below it, another starts over under a new name.

use std::collections::BTreeMap;

use tailrace_core::Result;
use tailrace_core::takeover::Claim;

use super::itinerary::Place;
use super::note::Note;
use super::progress::Known;
use crate::reader::{Moved, Offer, Offsets, Partition, Position, Reader};

/// Claims that are under way.
#[derive(Default)]
pub struct Claims {
    group: String,
    /// Where the sink's destination holds offsets, if it does.
    place: Option<Place>,
    offer: Offer,
    notes: BTreeMap<u32, (Partition, Note)>,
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
    /// The latest epoch whose records the group's note allows the destination to have.
    pub epoch: Option<i32>,
}

impl Claims {
    pub fn begin(
        reader: &mut Reader,
        partitions: &[Partition],
        known: &Known,
        group: &str,
        place: Option<Place>,
    ) -> Result<Self> {
        let offer = reader.offer(partitions, &known.positions, &Offsets::new())?;
        let mut claims = Self { group: group.to_owned(), place, offer, ..Self::default() };
        let mut changed = Vec::new();
        for (partition, position) in claims.offer.positions.clone() {
            let found = Note::parse(claims.offer.notes.get(&partition).map_or("", String::as_str));
            // A truncated partition starts over under a new name, which no destination has seen.
            let is_cut = claims.offer.lost.contains_key(&partition);
            let mut note = if is_cut { Note::default() } else { found.clone() };
            // Whoever else commits to the group erases the note, and so does its expiry.
            if note == Note::default()
                && let Some(copy) = known.notes.get(&partition)
                && copy.position.truncations == position.truncations
            {
                // Another agent may have given out later epochs than the copy's.
                note = Note::of(Note::parse(&copy.note).itinerary);
                let end = claims.offer.end_of(&partition);
                note.itinerary.resume_copy(copy.position.offset, position.offset, end);
            }
            if *claims.add(&partition, position, note) != found {
                claims.offer.must_commit = true;
                changed.push(partition);
            }
        }
        // Even a claim that fails can leave an offset in the destination, which the note must explain.
        reader.announce(&claims.offer, &changed)?;
        Ok(claims)
    }

    /// Opens a partition's first claim under the name that `position` has, and returns its note.
    fn add(&mut self, partition: &Partition, position: Position, mut note: Note) -> &Note {
        let position = position.moved_to(position.offset.max(note.itinerary.furthest()));
        note.go(self.place, position, self.offer.end_of(partition));
        self.offer.notes.insert(partition.clone(), note.to_string());
        // A change of name must be on record before any event goes there.
        self.offer.must_commit |= self.offer.lost.contains_key(partition);

        let mut log = format!("{}.{}.{:x}", self.group, partition.topic, partition.id);
        if position.truncations > 0 {
            log += &format!("-{}", position.truncations);
        }
        let number = partition.number as u32;
        self.open.push(Claim { log, partition: number, offset: position.offset, left_at: None });
        &self.notes.entry(number).insert_entry((partition.clone(), note)).into_mut().1
    }

    /// Takes in claims that have been made, and so have the destination's offsets.
    pub fn answer(&mut self, reader: &Reader, made: Vec<Claim>) -> Result<()> {
        self.open.clear();
        for claim in made {
            let Some((partition, note)) = self.notes.get(&claim.partition).cloned() else { continue };
            let (stored, gap) = (claim.offset, note.itinerary.next_gap(claim.offset));
            if let Some(gap) = gap.as_ref().filter(|gap| gap.start == stored) {
                self.open.push(Claim { offset: gap.end, left_at: Some(stored), ..claim });
                continue;
            }
            let offered = self.offer.positions.get(&partition).map_or(0, |position| position.offset);
            let delivered = offered.max(note.itinerary.furthest());
            if stored < delivered {
                tracing::warn!(
                    "the destination of {partition} is at offset {stored}, but the group is at {delivered}; it gets \
                     the events in between, except those that are known to have gone to another destination"
                );
            }
            match reader.move_offer(&mut self.offer, &partition, stored, note.landmark_for(stored))? {
                Moved::There => {
                    let (stop, epoch) = (gap.map(|gap| gap.start), note.given().map(|given| given.epoch));
                    self.agreed.insert(claim.partition, Stretch { start: stored, stop, epoch });
                }
                Moved::ToCut(position) => _ = self.add(&partition, position, Note::default()),
                Moved::Nowhere => {}
            }
        }
        Ok(())
    }

    /// The offer with the offsets that were agreed.
    pub fn finish(self) -> (Offer, BTreeMap<u32, Stretch>) {
        (self.offer, self.agreed)
    }
}
