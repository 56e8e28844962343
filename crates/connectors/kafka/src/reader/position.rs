//! How far a partition has been read.
//!
//! An offset alone does not name a record. After an unclean election the new leader may lack records that were read,
//! and gives their offsets to others. Those have a later *leader epoch*, so a position has the epoch too.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_core::Result;
use tailrace_core::stored::{Encoded, Stored};

use super::partition::Partition;

/// Precedes the topic's id in the metadata of a committed offset.
const STAMP: &str = "tailrace topic ";
/// Follows that id, unless the offset is of version 1.
const STAMP_VERSION: &str = "v2";

/// The place after a record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// How often Kafka has been found to lack records that were read. Offsets start over each time, so this is part
    /// of the name under which a channel or a destination holds them.
    pub truncations: u32,
    pub offset: u64,
    /// The leader epoch of that record, if it is known.
    pub epoch: Option<i32>,
    /// Records below this offset get the ids of version 1, under which they may have been delivered already.
    pub old_ids_below: u64,
}

/// The place after a record whose leader epoch is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Landmark {
    pub offset: u64,
    pub epoch: i32,
}

/// A position for each of some partitions.
pub type Positions = BTreeMap<Partition, Position>;

impl Stored for Position {
    const NAME: &'static str = "Kafka offset";
    const VERSION: u8 = 2;

    fn migrate(older: Encoded<'_>) -> Result<Self> {
        match older.version {
            1 => older.read().map(Self::of_version_1),
            _ => Err(older.unknown()),
        }
    }
}

impl Position {
    pub fn at(offset: u64) -> Self {
        Self { offset, ..Self::default() }
    }

    /// Any record that exists may have been delivered, so the next start limits the old ids to those.
    pub fn of_version_1(offset: u64) -> Self {
        Self { old_ids_below: u64::MAX, ..Self::at(offset) }
    }

    /// The same history at another offset, whose epoch is not known.
    pub fn moved_to(self, offset: u64) -> Self {
        if offset == self.offset { self } else { Self { offset, epoch: None, ..self } }
    }

    pub fn landmark(self) -> Option<Landmark> {
        self.epoch.map(|epoch| Landmark { offset: self.offset, epoch })
    }

    /// The one that has read more. A higher offset of an earlier epoch is among records that Kafka has lost.
    pub fn later(self, other: Self) -> Self {
        let epochs = self.epoch.zip(other.epoch).map_or(Ordering::Equal, |(own, other)| own.cmp(&other));
        let rest = |one: Self| (one.offset, one.epoch, Reverse(one.old_ids_below));
        let order = self.truncations.cmp(&other.truncations).then(epochs).then(rest(self).cmp(&rest(other)));
        if order.is_lt() { other } else { self }
    }
}

/// Raises a partition's position to this one, unless it is later already.
pub fn raise(positions: &mut Positions, partition: Partition, position: Position) {
    positions.entry(partition).and_modify(|known| *known = known.later(position)).or_insert(position);
}

/// An offset of the group.
#[derive(Debug, PartialEq, Eq)]
pub struct Committed {
    pub position: Position,
    /// `None` if another program committed it, which says nothing of truncations and ids either.
    pub topic_id: Option<u128>,
    pub note: String,
}

impl Committed {
    /// What goes with a position besides its offset and epoch, for which Kafka has fields.
    pub fn metadata(topic_id: u128, position: Position, note: &str) -> String {
        let Position { truncations, old_ids_below, .. } = position;
        format!("{STAMP}{topic_id:x} {STAMP_VERSION} {truncations} {old_ids_below} {note}")
            .trim_end()
            .to_owned()
    }

    pub fn parse(offset: u64, epoch: Option<i32>, metadata: &str) -> Self {
        let stamped = || {
            let mut words = metadata.strip_prefix(STAMP)?.split(' ').peekable();
            let topic_id = Some(u128::from_str_radix(words.next()?, 16).ok()?);
            let mut position = Position::of_version_1(offset);
            if words.next_if_eq(&STAMP_VERSION).is_some() {
                let (truncations, old_ids_below) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
                position = Position { truncations, offset, epoch, old_ids_below };
            }
            Some(Self { position, topic_id, note: Vec::from_iter(words).join(" ") })
        };
        let position = Position { epoch, ..Position::at(offset) };
        stamped().unwrap_or(Self { position, topic_id: None, note: String::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POSITION: Position = Position { truncations: 1, offset: 300, epoch: Some(4), old_ids_below: 7 };

    #[test]
    fn both_stored_versions_are_read() {
        assert_eq!(Position::from_bytes(b"\x01\xac\x02"), Ok(Position::of_version_1(300)));
        assert_eq!(Position::from_bytes(b"\x02\x01\xac\x02\x01\x08\x07"), Ok(POSITION));
    }

    #[test]
    fn the_metadata_of_both_versions_and_of_other_programs_is_read() {
        assert_eq!(Committed::metadata(255, POSITION, "b a@10"), "tailrace topic ff v2 1 7 b a@10");
        for (metadata, position, topic_id, note) in [
            ("tailrace topic ff v2 1 7 b a@10", POSITION, Some(255), "b a@10"),
            ("tailrace topic ff", Position::of_version_1(300), Some(255), ""),
            ("by hand", Position { epoch: Some(4), ..Position::at(300) }, None, ""),
        ] {
            let expected = Committed { position, topic_id, note: note.to_owned() };
            assert_eq!(Committed::parse(300, Some(4), metadata), expected);
        }
    }

    #[test]
    fn a_higher_offset_does_not_win_over_a_truncation_or_a_later_epoch() {
        for earlier in [
            Position { offset: 900, truncations: 0, epoch: None, ..POSITION },
            Position { offset: 900, epoch: Some(3), ..POSITION },
            Position { epoch: None, ..POSITION },
            POSITION.moved_to(299),
        ] {
            assert_eq!([POSITION.later(earlier), earlier.later(POSITION)], [POSITION; 2]);
        }
    }
}
