//! Snapshots for the open port.
//!
//! An error or a reason may quote a header, a path made from one, or a server's reply. So none of
//! its text is shown there, but only the fixed phrase of its [kind](tailrace_core::ErrorKind).

use crate::Snapshot;
use crate::snapshot::{DeadLetters, Logged};

/// Replaces every text that could come from an event, and joins the rows that then read alike.
pub(crate) fn withhold_details(snapshot: &mut Snapshot) {
    snapshot.detailed = false;
    for logged in std::mem::take(&mut snapshot.errors) {
        let logged = Logged { message: logged.kind.to_string(), ..logged };
        match snapshot.errors.iter_mut().find(|row| row.is_like(&logged)) {
            Some(row) => row.count += logged.count,
            None => snapshot.errors.push(logged),
        }
    }
    for stopped in &mut snapshot.stopped {
        stopped.message = stopped.kind.to_string();
    }
    for sink in snapshot.sinks.values_mut() {
        // A count such as `widened:NAME` ends in a column's name, which may have been a key in an event.
        for (name, amount) in std::mem::take(&mut sink.counts) {
            let what = name.split_once(':').map_or(name.as_str(), |(what, _)| what);
            *sink.counts.entry(what.to_owned()).or_default() += amount;
        }
    }
    for letters in std::mem::take(&mut snapshot.dead_letters) {
        let letters = DeadLetters { reason: letters.kind.to_string(), ..letters };
        crate::dead_letters::join(&mut snapshot.dead_letters, letters);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::{Counts, Sink};

    #[test]
    fn counts_by_column_are_joined_without_the_columns_names() {
        let counts = |all: &[(&str, u64)]| -> Counts {
            all.iter().map(|(name, n)| ((*name).to_owned(), *n)).collect()
        };
        let named = counts(&[("files", 4), ("widened:ann@example.com", 1), ("widened:a:b", 2)]);
        let sinks = [("lake".to_owned(), Sink { counts: named, ..Sink::default() })].into();
        let mut snapshot = Snapshot { sinks, ..Snapshot::default() };
        withhold_details(&mut snapshot);
        assert_eq!(snapshot.sinks["lake"].counts, counts(&[("files", 4), ("widened", 3)]));
    }
}
