//! Which destinations a partition has been delivered to.
//!
//! A destination that holds offsets falls behind while the partition goes to another. When the partition comes
//! back, it must get what it has lost, as by a restore, and nothing that went elsewhere. So the group's offset carries
//! a note of the partition's *stays* at such destinations. The group is the place for it, since any agent may be the
//! next owner. Whatever lies between stays went to a destination that holds no offsets.
//!
//! A range that the note does not explain is delivered. So a lost note can repeat events, and never skip one.

use std::fmt;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

/// Keeps the note below a broker's default `offset.metadata.max.bytes` of 4,096.
const MOST_STAYS: usize = 48;

/// Where a destination holds offsets, as a hash of the sink's name for that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place(u64);

impl Place {
    /// For offsets that another program has moved the group past. They may have gone anywhere, or nowhere.
    const UNKNOWN: Self = Self(0);

    pub fn named(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }

    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

/// One partition's. As text each stay is a word: `PLACE:FROM:TO:REACH`, and `PLACE:FROM` for the present one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Itinerary {
    /// In the order of their starts.
    past: Vec<Stay>,
    /// The present place and where its stay began. `None` for a destination that holds no offsets.
    present: Option<(Place, u64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Stay {
    place: Place,
    from: u64,
    to: u64,
    /// Where the partition ended when it left. A commit that the group never heard of, or a claim that failed, may
    /// have taken the destination's offset this far.
    reach: u64,
}

impl Itinerary {
    /// A note that cannot be read counts as erased.
    pub fn parse(note: &str) -> Self {
        let read = || {
            let mut itinerary = Self::default();
            for word in note.split_whitespace() {
                let (place, offsets) = word.split_once(':')?;
                let place = Place::parse(place)?;
                let offsets: Option<Vec<u64>> = offsets.split(':').map(|text| text.parse().ok()).collect();
                match offsets?[..] {
                    [from] => itinerary.present = Some((place, from)),
                    [from, to, reach] => itinerary.past.push(Stay { place, from, to, reach }),
                    _ => return None,
                }
            }
            Some(itinerary)
        };
        read().unwrap_or_default()
    }

    /// The present destination's, if it holds offsets.
    pub fn place(&self) -> Option<Place> {
        self.present.map(|(place, _)| place)
    }

    /// Files the stays at `old` under `new`.
    pub fn rename(&mut self, old: Place, new: Place) {
        let past = self.past.iter_mut().map(|stay| &mut stay.place);
        for place in past.chain(self.present.as_mut().map(|(place, _)| place)).filter(|place| **place == old)
        {
            *place = new;
        }
    }

    /// The furthest offset that it shows as delivered. The group's is lower while a destination catches up.
    pub fn furthest(&self) -> u64 {
        self.past.iter().map(|stay| stay.to).chain(self.present.map(|(_, from)| from)).max().unwrap_or(0)
    }

    /// Notes that the partition goes to `place`. It has been delivered up to `offset`, and ends at `end`.
    pub fn go(&mut self, place: Option<Place>, offset: u64, end: u64) {
        if self.place() == place {
            return;
        }
        if let Some((left, from)) = self.present.take() {
            self.add(Stay { place: left, from, to: offset, reach: end.max(offset) });
        }
        if let Some(place) = place {
            // If nothing went elsewhere, the last stay goes on.
            let last = self.past.iter().position(|stay| stay.place == place && stay.to == offset);
            self.present = Some((place, last.map_or(offset, |index| self.past.remove(index).from)));
        }
    }

    /// Brings an old copy, which was true up to the offset `known`, to the group's `offset`.
    pub fn resume_copy(&mut self, known: u64, offset: u64, end: u64) {
        let known = known.max(self.furthest());
        self.go(None, known, end);
        if known < offset {
            self.add(Stay { place: Place::UNKNOWN, from: known, to: offset, reach: offset });
        }
    }

    fn add(&mut self, stay: Stay) {
        let earlier = self.past.iter_mut().rfind(|earlier| earlier.place == stay.place);
        match earlier {
            // A sink that is down tries again and again, which must not push other stays out.
            Some(earlier) if stay.from == stay.to => earlier.reach = earlier.reach.max(stay.reach),
            _ => self.past.insert(self.past.partition_point(|other| other.from <= stay.from), stay),
        }
        if self.past.len() > MOST_STAYS {
            self.shorten();
        }
    }

    /// Joins the oldest two stays of one place, which matters only if that is restored to before the second.
    fn shorten(&mut self) {
        let next_of = |first: usize| {
            let is_same = |next: &usize| self.past[*next].place == self.past[first].place;
            Some((first, (first + 1..self.past.len()).find(is_same)?))
        };
        match (0..self.past.len()).find_map(next_of) {
            Some((first, second)) => {
                let Stay { to, reach, .. } = self.past.remove(second);
                self.past[first] = Stay { to, reach, ..self.past[first] };
            }
            None => _ = self.past.remove(0),
        }
    }

    /// The next offsets that went elsewhere, for the present destination, whose own offset is `stored`.
    pub fn next_gap(&self, stored: u64) -> Option<Range<u64>> {
        let (place, mut end) = self.present?;
        // An offset that none of its stays explains was stored under another name, which may be any in the note.
        let is_explained =
            self.past.iter().any(|stay| stay.place == place && (stay.from..=stay.reach).contains(&stored));
        let may_be_own = |stay: &&Stay| !is_explained || [place, Place::UNKNOWN].contains(&stay.place);
        let mut start = stored.max(self.past.first()?.from);
        for stay in self.past.iter().filter(may_be_own) {
            if stay.from > start {
                end = end.min(stay.from);
                break;
            }
            start = start.max(stay.to);
        }
        (start < end).then_some(start..end)
    }
}

impl fmt::Display for Itinerary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |Stay { place, from, to, reach }: &Stay| format!("{place}:{from}:{to}:{reach}");
        let present = self.present.map(|(place, from)| format!("{place}:{from}"));
        f.write_str(&Vec::from_iter(self.past.iter().map(word).chain(present)).join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Option<Place> = Some(Place(0xa));
    const B: Option<Place> = Some(Place(0xb));
    const C: Option<Place> = Some(Place(0xc));
    const FILES: Option<Place> = None;

    /// The note after these moves, at each of which five records were unread.
    fn after(moves: impl IntoIterator<Item = (Option<Place>, u64)>) -> Itinerary {
        let mut itinerary = Itinerary::default();
        for (place, offset) in moves {
            itinerary.go(place, offset, offset + 5);
            itinerary = Itinerary::parse(&itinerary.to_string());
        }
        itinerary
    }

    #[test]
    fn the_note_keeps_its_spelling() {
        assert_eq!(after([(FILES, 0)]).to_string(), "");
        let moves = [(A, 5), (A, 7), (B, 10), (FILES, 20), (A, 30)];
        assert_eq!(after(moves).to_string(), "a:5:10:15 b:10:20:25 a:30");
        assert_eq!(Itinerary::parse("a:5:10:15 what"), Itinerary::default());
    }

    #[test]
    fn a_destination_gets_what_it_has_lost_and_nothing_that_went_elsewhere() {
        let itinerary = after([(A, 5), (B, 10), (A, 20), (FILES, 30), (A, 40)]);
        for (stored, gap, why) in [
            (30, Some(30..40), "it is where the partition left it"),
            (33, Some(33..40), "its last commit was in doubt"),
            (7, Some(10..20), "it was restored to before two departures"),
            (20, Some(30..40), "it has passed the first gap"),
            (17, Some(30..40), "only B's address can have taken it there, so it has lost B's commits"),
            (40, None, "it is up to date"),
        ] {
            assert_eq!(itinerary.next_gap(stored), gap, "{why}");
        }
        assert_eq!(after([(A, 5)]).next_gap(2), None, "nothing is known of earlier offsets");
        assert_eq!(after([(A, 0), (FILES, 10), (C, 20)]).next_gap(10), Some(10..20), "C is A's new address");
    }

    #[test]
    fn claims_that_fail_are_explained_and_take_no_room() {
        let tries = (1..500).flat_map(|round| [(A, 10 * round), (B, 10 * round)]);
        let itinerary = after([(B, 0)].into_iter().chain(tries).chain([(A, 6000)]));
        assert_eq!(itinerary.to_string(), "b:0:6000:6005 a:10:10:4995 a:6000");
        assert_eq!(itinerary.next_gap(770), Some(770..6000));
    }

    #[test]
    fn a_long_history_fits_the_note_and_forgets_no_destination() {
        const FIRST: u64 = u64::MAX / 2;
        let places = [Some(Place(u64::MAX)), Some(Place(u64::MAX - 1))];
        let moves = (1..500).map(|round| (places[round as usize % 2], FIRST + 10 * round));
        let itinerary = after([(C, FIRST)].into_iter().chain(moves).chain([(C, FIRST + 6000)]));
        assert!(itinerary.to_string().len() < 4000);
        assert_eq!(itinerary.next_gap(FIRST + 10), Some(FIRST + 10..FIRST + 6000));
    }

    #[test]
    fn a_copy_vouches_only_for_what_its_agent_saw() {
        let mut itinerary = after([(A, 0), (B, 10)]);
        itinerary.resume_copy(20, 30, 30);
        itinerary.go(A, 30, 30);
        assert_eq!([10, 20].map(|stored| itinerary.next_gap(stored)), [Some(10..20), None]);
    }
}
