//! A set of event numbers.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Ranges that neither touch nor overlap, as end by start.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn insert(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        let Range { mut start, mut end } = range;
        while let Some((&from, &to)) = self.0.range(..=end).next_back().filter(|(_, to)| **to >= start) {
            self.0.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.0.insert(start, end);
    }

    pub fn remove(&mut self, range: Range<u64>) {
        while let Some(found) = self.last_touching(&range) {
            self.0.remove(&found.start);
            self.insert(found.start..range.start);
            self.insert(range.end..found.end);
        }
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.last_touching(range).is_some()
    }

    pub fn covers(&self, range: &Range<u64>) -> bool {
        range.end <= self.first_missing(range.start)
    }

    /// The parts of `range` that are not in the set.
    pub fn missing_from(&self, range: Range<u64>) -> Self {
        let mut missing = Self::default();
        missing.insert(range.clone());
        for (start, end) in self.0.range(..range.end).rev().take_while(|(_, end)| **end > range.start) {
            missing.remove(*start..*end);
        }
        missing
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(start, end)| *start..*end)
    }

    pub fn first(&self) -> Option<Range<u64>> {
        self.iter().next()
    }

    pub fn len(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }

    /// The lowest number from `from` on that is not in the set.
    pub fn first_missing(&self, from: u64) -> u64 {
        self.0.range(..=from).next_back().map_or(from, |(_, end)| from.max(*end))
    }

    fn last_touching(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let (start, end) = self.0.range(..range.end).next_back()?;
        (*end > range.start && !range.is_empty()).then_some(*start..*end)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn matches_a_set_of_numbers() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut ranges, mut model) = (Ranges::default(), BTreeSet::new());
        for _ in 0..3000 {
            let start = rng.u64(..40);
            let range = start..start + rng.u64(..8);
            assert_eq!(ranges.overlaps(&range), range.clone().any(|n| model.contains(&n)));
            assert_eq!(ranges.covers(&range), range.clone().all(|n| model.contains(&n)));
            let missing = ranges.missing_from(range.clone());
            assert!(missing.iter().flatten().eq(range.clone().filter(|n| !model.contains(n))));
            if rng.bool() {
                ranges.insert(range.clone());
                model.extend(range);
            } else {
                ranges.remove(range.clone());
                model.retain(|n| !range.contains(n));
            }
            assert!(ranges.iter().flatten().eq(model.iter().copied()));
            assert_eq!(Some(ranges.first_missing(start)), (start..).find(|n| !model.contains(n)));
        }
    }
}
