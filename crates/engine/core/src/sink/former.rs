//! What a sink's state keeps for the destinations that the sink has left.
//!
//! A destination remembers a sink for good, so the channel must remember the destination for as long. When a sink is
//! pointed elsewhere, its keys are [moved](switch) under a prefix that names the old destination. When it is pointed
//! back they return, and its markers and open files are as it left them.

use std::collections::BTreeMap;

use super::{Changes, Intent, State, apply_changes};
use crate::channel::Destination;

/// What the runtime's keys in a sink's state start with. All others are the sink's own.
const RESERVED: &str = "tailrace.";
/// Followed by a kind, an address and one of the sink's keys, with a NUL between them.
const FORMER: &str = "tailrace.former.";
/// The same, but with a label for the address. These keys never return.
const ABANDONED: &str = "tailrace.abandoned.";

/// The keys that the sink itself has stored for its present destination.
pub fn own(state: &State) -> State {
    let entries = state.iter().filter(|(key, _)| !key.starts_with(RESERVED));
    entries.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Puts the keys for one destination away, and brings back any that were put away for the other.
pub fn switch(state: &State, from: &Destination, to: &Destination) -> Changes {
    let mut changes = Changes::new();
    for (key, value) in own(state) {
        changes.insert(join(FORMER, &from.kind, &from.address, &key), Some(value));
        changes.insert(key, None);
    }
    for (key, value) in state {
        if let Some((kind, address, own_key)) = split(FORMER, key)
            && (kind, address) == (&*to.kind, &*to.address)
        {
            changes.insert(key.clone(), None);
            changes.insert(own_key.to_owned(), Some(value.clone()));
        }
    }
    changes
}

/// Gives the sink's keys up, together with its open intent. Nobody knows whether that was committed, so the markers
/// of both outcomes stay known as the sink's own, in case the destination comes back.
pub fn abandon(state: &State, kind: &str, intent: &Intent) -> Changes {
    let before = own(state);
    let mut changes: Changes = before.keys().map(|key| (key.clone(), None)).collect();
    let mut after = State::new();
    apply_changes(&mut after, intent.prepared.changes.clone());
    for (side, keys) in [("before", before), ("after", own(&after))] {
        let label = format!("{side} {}", intent.checkpoint.number);
        changes
            .extend(keys.into_iter().map(|(key, value)| (join(ABANDONED, kind, &label, &key), Some(value))));
    }
    changes
}

/// Each former destination, with the keys that wait for the sink's return.
pub fn destinations(state: &State) -> Vec<(Destination, State)> {
    let mut found = BTreeMap::<_, State>::new();
    for (key, value) in state {
        if let Some((kind, address, own_key)) = split(FORMER, key) {
            found.entry((kind, address)).or_default().insert(own_key.to_owned(), value.clone());
        }
    }
    let destination =
        |(kind, address): (&str, &str)| Destination { kind: kind.into(), address: address.into() };
    found.into_iter().map(|(names, keys)| (destination(names), keys)).collect()
}

/// Gives up the keys that wait for a former destination. They stay among the [`keys`], and never return.
pub fn forget(state: &State, Destination { kind, address }: &Destination) -> Changes {
    let prefix = join(FORMER, kind, address, "");
    let mut changes = Changes::new();
    for (key, value) in state {
        if let Some(own_key) = key.strip_prefix(&prefix) {
            changes.insert(key.clone(), None);
            changes.insert(join(ABANDONED, kind, address, own_key), Some(value.clone()));
        }
    }
    changes
}

/// Empties the values that sinks of other kinds have stored, which this one could not read.
pub fn keep_kind(state: &mut State, kind: &str) {
    for (key, value) in state {
        if split_any(key).is_some_and(|(stored, ..)| stored != kind) {
            value.clear();
        }
    }
}

/// The keys that the sink stored anywhere but at its present destination, also as a sink of another kind.
pub fn keys(state: &State) -> impl Iterator<Item = &str> {
    state.keys().filter_map(|key| Some(split_any(key)?.2))
}

/// Those of the [`keys`] whose values the sink can read, with these values.
pub(super) fn entries(state: &State) -> impl Iterator<Item = (&str, &[u8])> {
    let readable = state.iter().filter(|(_, value)| !value.is_empty());
    readable.filter_map(|(key, value)| Some((split_any(key)?.2, value.as_slice())))
}

fn join(prefix: &str, kind: &str, address: &str, key: &str) -> String {
    format!("{prefix}{kind}\0{address}\0{key}")
}

fn split<'a>(prefix: &str, key: &'a str) -> Option<(&'a str, &'a str, &'a str)> {
    let (kind, rest) = key.strip_prefix(prefix)?.split_once('\0')?;
    let (address, own_key) = rest.split_once('\0')?;
    Some((kind, address, own_key))
}

fn split_any(key: &str) -> Option<(&str, &str, &str)> {
    split(FORMER, key).or_else(|| split(ABANDONED, key))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sink::Prepared;

    fn place(kind: &str, address: &str) -> Destination {
        Destination { kind: kind.into(), address: address.into() }
    }

    fn state(pairs: &[(&str, u8)]) -> State {
        pairs.iter().map(|(key, value)| ((*key).to_owned(), vec![*value])).collect()
    }

    fn go(stored: &mut State, from: &Destination, to: &Destination) {
        let changes = switch(stored, from, to);
        apply_changes(stored, changes);
    }

    #[test]
    fn each_destination_gets_its_own_keys_back_and_the_runtime_s_stay() {
        let (a, b, c) = (place("table", "db"), place("table", "db2"), place("files", "db"));
        let mut stored = state(&[("marker", 1), ("only at a", 2), ("tailrace.window", 3)]);
        go(&mut stored, &a, &b);
        assert_eq!(own(&stored), State::new());
        stored.extend(state(&[("marker", 4)]));
        go(&mut stored, &b, &c);
        stored.extend(state(&[("marker", 5)]));
        go(&mut stored, &c, &a);
        // These are stored, so their spelling must last.
        let expected = state(&[
            ("marker", 1),
            ("only at a", 2),
            ("tailrace.former.files\0db\0marker", 5),
            ("tailrace.former.table\0db2\0marker", 4),
            ("tailrace.window", 3),
        ]);
        assert_eq!(stored, expected);
        assert_eq!(
            destinations(&stored),
            [(c, state(&[("marker", 5)])), (b.clone(), state(&[("marker", 4)]))]
        );

        keep_kind(&mut stored, "table");
        assert_eq!(Vec::from_iter(entries(&stored)), [("marker", &[4][..])]);
        let changes = forget(&stored, &b);
        apply_changes(&mut stored, changes);
        assert_eq!(destinations(&stored).len(), 1);
        assert_eq!(Vec::from_iter(keys(&stored)), ["marker", "marker"]);
    }

    #[test]
    fn both_outcomes_of_an_abandoned_commit_stay_known_and_neither_returns() {
        let mut stored = state(&[("marker", 1)]);
        let prepared = Prepared { changes: [("marker".to_owned(), Some(vec![2]))].into(), value: Vec::new() };
        let changes = abandon(&stored, "table", &Intent { prepared, ..Intent::default() });
        apply_changes(&mut stored, changes);
        assert_eq!((own(&stored), destinations(&stored)), (State::new(), Vec::new()));
        assert_eq!(Vec::from_iter(entries(&stored)), [("marker", &[2][..]), ("marker", &[1][..])]);
    }
}
