//! The rules for a sink whose destination keeps a marker: a record of the sink's last commit, written in the same
//! transaction as the events.
//!
//! How a marker is stored, fenced and swapped differs between destinations. These rules do not:
//!
//! 1. Each checkpoint has the channel [`remember`] its marker.
//! 2. Before a new instance writes, it [`compare`]s the remembered marker with the destination's. If they differ,
//!    one side was restored from a copy or has lost commits, and going on would lose or repeat events. The sink
//!    stops, unless it has a reason to excuse the difference.
//! 3. One destination can have several addresses, as when a host is renamed or a broker joins the list. A marker
//!    that the sink has committed under another address is therefore its own: see [`expected`].
//! 4. On a channel with partitions, each claimed partition has a marker that holds its offset. A checkpoint moves
//!    it only if the spans go on from there without a gap: see [`next_offsets`].

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::{Changes, Checkpoint, Span, State, former};
use crate::stored::Stored;
use crate::{ErrorKind, Result};

/// Keeps `marker` in the sink's state under `key`, once `changes` apply.
pub fn remember(changes: &mut Changes, key: &str, marker: &impl Stored) -> Result<()> {
    changes.insert(key.to_owned(), Some(marker.to_bytes()?));
    Ok(())
}

/// What was last remembered under `key`.
pub fn recall<M: Stored>(state: &State, key: &str) -> Result<Option<M>> {
    state.get(key).map(|bytes| M::from_bytes(bytes)).transpose()
}

/// What was last remembered at each [former] destination, under the keys that start with `prefix`.
pub fn recall_elsewhere<M: Stored>(state: &State, prefix: &str) -> Result<Vec<M>> {
    let values = former::entries(state).filter(|(key, _)| key.starts_with(prefix));
    values.map(|(_, bytes)| M::from_bytes(bytes)).collect()
}

/// The marker that a destination should have. That is the `remembered` one, unless the one that was `found` is no
/// older and is among those that the sink has committed `elsewhere`.
pub fn expected<M: PartialOrd>(remembered: Option<M>, elsewhere: &[M], found: Option<M>) -> Option<M> {
    let is_own = found.as_ref().is_some_and(|found| elsewhere.contains(found));
    let is_older = found.partial_cmp(&remembered) == Some(Ordering::Less);
    if is_own && !is_older { found } else { remembered }
}

/// What a sink makes of a destination whose marker is not the remembered one.
pub enum Verdict {
    /// The sink stops with this message, which says what may have happened and how to go on.
    Stop(String),
    /// The sink goes on, with this warning.
    Excuse(String),
}

/// Checks that the destination is as the sink left it. `found` is the destination's marker, if it has one, and
/// `judge` is called only if that is not the `remembered` one.
pub fn compare<M: PartialEq>(remembered: M, found: Option<M>, judge: impl FnOnce() -> Verdict) -> Result<()> {
    if found != Some(remembered) {
        match judge() {
            Verdict::Stop(advice) => return Err(ErrorKind::Mismatch.fatal(advice)),
            Verdict::Excuse(warning) => tracing::warn!("{warning}"),
        }
    }
    Ok(())
}

/// The offset that each partition with a span reaches once `checkpoint` commits. `offset_of` tells where a claimed
/// partition's marker is. Without claims the channel is a local one, which has no offsets to move.
pub fn next_offsets<C>(
    checkpoint: &Checkpoint,
    claimed: &BTreeMap<u32, C>,
    offset_of: impl Fn(&C) -> u64,
) -> Result<BTreeMap<u32, u64>> {
    let mut reached = BTreeMap::new();
    if claimed.is_empty() {
        return Ok(reached);
    }
    for &Span { partition, start, end } in &checkpoint.spans {
        let stored = claimed.get(&partition).map(&offset_of);
        if reached.insert(partition, end).or(stored) != Some(start) {
            // The next instance claims the partition again, and so learns where it stands.
            return Err(ErrorKind::Conflict
                .retry(format!("partition {partition} does not go on from its stored offset")));
        }
    }
    Ok(reached)
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::sink::apply_changes;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Marker(u8);

    impl Stored for Marker {
        const NAME: &'static str = "marker";
        const VERSION: u8 = 1;
    }

    #[test]
    fn a_marker_is_recalled_once_its_checkpoint_has_committed() -> Result<()> {
        let (mut state, mut changes) = (State::new(), Changes::new());
        remember(&mut changes, "marker", &Marker(7))?;
        assert_eq!(recall::<Marker>(&state, "marker"), Ok(None));
        apply_changes(&mut state, changes);
        assert_eq!(state["marker"], [1, 7]);
        assert_eq!(recall(&state, "marker"), Ok(Some(Marker(7))));
        Ok(())
    }

    #[test]
    fn a_marker_that_is_behind_ahead_or_missing_stops_the_agent_unless_it_is_excused() {
        let stop = || Verdict::Stop("put the newest copy back".into());
        assert_eq!(compare(7, Some(7), stop), Ok(()));
        for found in [Some(6), Some(8), None] {
            let error = compare(7, found, stop).unwrap_err();
            assert!(!error.is_retryable() && error.to_string() == "put the newest copy back", "{error}");
            assert_eq!(compare(7, found, || Verdict::Excuse("it has expired".into())), Ok(()));
        }
    }

    #[test]
    fn a_marker_from_another_address_is_expected_only_if_it_is_the_sink_s_latest() {
        assert_eq!(expected(None, &[5, 9], Some(9)), Some(9));
        assert_eq!(expected(Some(7), &[5, 9], Some(9)), Some(9));
        assert_eq!(expected(Some(7), &[5, 9], Some(5)), Some(7), "the destination was restored");
        assert_eq!(expected(Some(7), &[5, 9], Some(10)), Some(7), "the channel was restored");
        assert_eq!(expected(None, &[5, 9], Some(10)), None, "the channel was restored");
        assert_eq!(expected(Some(7), &[5, 9], None), Some(7));
    }

    /// The offsets after these spans, each a partition, a start and an end.
    fn after(claimed: &[(u32, u64)], spans: &[(u32, u64, u64)]) -> Result<Vec<(u32, u64)>> {
        let spans = spans.iter().map(|&(partition, start, end)| Span { partition, start, end }).collect();
        let checkpoint = Checkpoint { spans, ..Checkpoint::default() };
        let reached = next_offsets(&checkpoint, &claimed.iter().copied().collect(), |offset| *offset)?;
        Ok(reached.into_iter().collect())
    }

    #[test]
    fn interleaved_spans_move_each_partition_to_its_last_end() {
        let spans = [(0, 10, 12), (1, 5, 6), (0, 12, 15)];
        assert_eq!(after(&[(0, 10), (1, 5), (2, 9)], &spans), Ok(vec![(0, 15), (1, 6)]));
        assert_eq!(after(&[], &spans), Ok(vec![]), "a local channel has no offsets");
    }

    #[test]
    fn a_gap_an_overlap_and_an_unclaimed_partition_are_refused_until_the_next_claim() {
        let cases: [&[_]; 5] = [
            &[(0, 11, 12)],
            &[(0, 9, 12)],
            &[(0, 10, 12), (0, 13, 14)],
            &[(0, 10, 12), (0, 10, 14)],
            &[(1, 0, 1)],
        ];
        for spans in cases {
            assert!(after(&[(0, 10)], spans).is_err_and(|error| error.is_retryable()), "{spans:?}");
        }
    }
}
