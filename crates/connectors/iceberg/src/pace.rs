//! Putting checkpoints off for tables that have a long history.
//!
//! A checkpoint commits every event that the sink has taken, so one table's rows cannot be held back from it. It is
//! therefore put off only while all the tables that it has rows for want that, or while one of them has so many
//! snapshots that its commits would slow the others down anyway.

use std::collections::HashMap;
use std::time::Duration;

use tailrace_iceberg_table::Spacing;

/// Until when each table that has a long history wants no further commit, on the host's timer.
#[derive(Default)]
pub(crate) struct Pace(HashMap<String, Spacing>);

impl Pace {
    /// Notes a commit that was made `now`.
    pub fn note(&mut self, table: &str, now: Duration, Spacing { alone, shared }: Spacing) {
        if alone.is_zero() {
            self.0.remove(table);
        } else {
            self.0.insert(table.to_owned(), Spacing { alone: now + alone, shared: now + shared });
        }
    }

    /// Whether a checkpoint into these tables should wait.
    pub fn is_too_soon<'a>(&self, now: Duration, tables: impl Iterator<Item = &'a str> + Clone) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let until = tables.map(|table| self.0.get(table).copied().unwrap_or_default());
        until.clone().any(|until| now < until.shared)
            || until.map(|it| it.alone).min().is_some_and(|it| now < it)
    }
}

#[test]
fn a_history_beyond_the_shared_limit_holds_up_the_checkpoints_that_it_is_in() {
    let (mut pace, seconds) = (Pace::default(), Duration::from_secs);
    pace.note("long", seconds(100), Spacing { alone: seconds(300), shared: seconds(20) });
    let waits = |now: u64, tables: &[&str]| pace.is_too_soon(seconds(now), tables.iter().copied());
    assert!(waits(119, &["short", "long"]) && waits(399, &["long"]));
    assert!(!waits(120, &["short", "long"]) && !waits(119, &["short"]) && !waits(119, &[]));
}
