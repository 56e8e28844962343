//! The note that goes to the group with a partition's offset.
//!
//! Besides the [itinerary](super::itinerary) it has leader epochs for the offsets beyond the group's at which a
//! destination may go on. Destinations store bare offsets, and without an epoch nobody could tell that Kafka has
//! given those to other records. So the group hears of each new epoch before a destination gets a record of it.

use std::fmt;

use super::itinerary::{Itinerary, Place};
use crate::reader::{Landmark, Position};

/// How many destinations' landmarks fit beside the longest itinerary.
const MOST_PLACES: usize = 4;

/// As text it is `ITINERARY;LANDMARKS`, where a landmark is `PLACE:OFFSET:EPOCH`, and `:OFFSET:EPOCH` for the last move.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Note {
    pub itinerary: Itinerary,
    /// Where the partition last changed its destination.
    last_move: Option<Landmark>,
    /// The latest epoch of which each destination may have records. The last entry is the newest.
    given: Vec<(Place, Landmark)>,
}

impl Note {
    /// What cannot be read counts as erased.
    pub fn parse(text: &str) -> Self {
        let (itinerary, landmarks) = text.split_once(';').unwrap_or((text, ""));
        let read = |word: &str| {
            let [place, offset, epoch] = word.split(':').collect::<Vec<_>>()[..] else { return None };
            Some((Place::parse(place), Landmark { offset: offset.parse().ok()?, epoch: epoch.parse().ok()? }))
        };
        let mut note = Self::of(Itinerary::parse(itinerary));
        for (place, landmark) in landmarks.split_whitespace().filter_map(read) {
            match place {
                Some(place) => note.given.push((place, landmark)),
                None => note.last_move = Some(landmark),
            }
        }
        note
    }

    pub fn of(itinerary: Itinerary) -> Self {
        Self { itinerary, ..Self::default() }
    }

    /// Notes that the partition goes to `place`. It has been delivered up to `position`, and ends at `end`.
    pub fn go(&mut self, place: Option<Place>, position: Position, end: u64) {
        if self.itinerary.place() != place {
            self.last_move = position.landmark().or(self.last_move);
            self.itinerary.go(place, position.offset, end);
        }
    }

    /// The latest epoch of which the present destination may have records.
    pub fn given(&self) -> Option<Landmark> {
        let own = self.given.iter().filter(|(place, _)| Some(*place) == self.itinerary.place());
        own.map(|(_, landmark)| *landmark).max_by_key(|landmark| landmark.epoch)
    }

    /// Notes that the present destination is about to get records of a later epoch.
    pub fn give(&mut self, landmark: Landmark) {
        let Some(place) = self.itinerary.place() else { return };
        self.given.retain(|(other, _)| *other != place);
        self.given.push((place, landmark));
        if self.given.len() > MOST_PLACES {
            self.given.remove(0);
        }
    }

    /// A landmark whose epoch is no earlier than that of any record that was delivered below the destination's offset.
    pub fn landmark_for(&self, stored: u64) -> Option<Landmark> {
        // A claim takes a destination no further than the itinerary goes, so beyond that it has had the records.
        if stored > self.itinerary.furthest() {
            return self.given();
        }
        self.last_move.filter(|landmark| landmark.offset >= stored)
    }

    /// Files under `new` what was noted of `old`.
    pub fn rename(&mut self, old: Place, new: Place) {
        self.itinerary.rename(old, new);
        for (place, _) in self.given.iter_mut().filter(|(place, _)| *place == old) {
            *place = new;
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let last_move = self.last_move.map(|Landmark { offset, epoch }| format!(":{offset}:{epoch}"));
        let word =
            |(place, Landmark { offset, epoch }): &(Place, Landmark)| format!("{place}:{offset}:{epoch}");
        let landmarks = Vec::from_iter(last_move.into_iter().chain(self.given.iter().map(word))).join(" ");
        write!(f, "{}{}{landmarks}", self.itinerary, if landmarks.is_empty() { "" } else { ";" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(offset: u64, epoch: i32) -> Position {
        Position { epoch: Some(epoch), ..Position::at(offset) }
    }

    #[test]
    fn an_offset_has_the_epoch_of_its_own_destination_or_of_the_last_move() {
        let (a, b) = (Place::parse("a"), Place::parse("b"));
        let mut note = Note::default();
        note.go(a, Position::at(0), 20);
        note.give(Landmark { offset: 2, epoch: 1 });
        note.go(b, after(3, 1), 20);
        note.give(Landmark { offset: 6, epoch: 2 });
        note.go(a, after(7, 2), 20);
        assert_eq!(note.to_string(), "a:0:3:20 b:3:7:20 a:7;:7:2 a:2:1 b:6:2");
        assert_eq!(Note::parse(&note.to_string()), note);
        assert_eq!([7, 8].map(|stored| note.landmark_for(stored).unwrap().epoch), [2, 1]);
    }

    #[test]
    fn the_longest_note_fits_a_brokers_default_limit() {
        const FIRST: u64 = u64::MAX / 2;
        let mut note = Note::default();
        for round in 1..500 {
            let place = Place::parse(&format!("{:x}", u64::MAX - round));
            note.go(place, after(FIRST + round, i32::MAX), FIRST + round);
            note.give(Landmark { offset: FIRST, epoch: i32::MAX });
        }
        // The offset's stamp takes up to 83 bytes.
        assert!(note.to_string().len() + 83 <= 4096, "{}", note.to_string().len());
    }
}
