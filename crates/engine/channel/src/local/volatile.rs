//! What a memory channel with `persist = false` does differently.
//!
//! Its events die with the process, so a source's cursor may reach the journal only when every event
//! before it has been delivered. After a crash the source reads the rest again.

use std::collections::VecDeque;

use tailrace_core::channel::{Deposit, SourceUpdate, StreamUpdate};

use crate::log::Log;
use crate::ranges::Ranges;
use crate::summary::Summary;

#[derive(Default)]
pub(super) struct Volatile {
    /// Changes that wait for the delivery of every event below a number.
    pending: VecDeque<(u64, String, SourceUpdate)>,
    /// How long `pending` was after it was last folded.
    folded_len: usize,
    /// Once this many records are synced, the cursors of this many events are durable.
    logged: VecDeque<(u64, u64)>,
    safe_events: u64,
}

impl Volatile {
    /// Holds a put's change back until its events are delivered. Returns the part that need not wait.
    pub fn defer(&mut self, source: &str, deposit: &Deposit, summary: &Summary) -> SourceUpdate {
        let mut update = deposit.update.clone();
        let mut at_once = SourceUpdate::default();
        if deposit.batch.is_empty() {
            let is_about_losses =
                !update.counts.is_empty() && update.counts.keys().all(|name| name.is_bad_news());
            if update.streams.is_empty() && is_about_losses {
                // They are lost whatever becomes of the events before them.
                return update;
            }
            // An announcement precedes all of its stream's events, so it need not wait.
            let known = summary.sources.get(source).map(|record| &record.streams);
            let is_announcement = |(name, change): &mut (String, StreamUpdate)| {
                matches!(change, StreamUpdate::Cursor(_))
                    && known.is_none_or(|streams| !streams.contains_key(name))
            };
            at_once.streams = update.streams.extract_if(.., is_announcement).collect();
        }
        let end = summary.next_event + deposit.batch.len() as u64;
        match self.pending.back_mut() {
            Some((at, name, earlier)) if *at == end && name == source => merge(earlier, update),
            _ => self.pending.push_back((end, source.to_owned(), update)),
        }
        self.fold(&summary.done);
        at_once
    }

    /// The changes that are not in the journal yet, each with its source.
    pub fn pending(&self) -> impl Iterator<Item = (&String, &SourceUpdate)> {
        self.pending.iter().map(|(_, source, update)| (source, update))
    }

    /// Gives up the changes that wait only for the first `delivered` events, as one for each source, and says
    /// how many events they follow. `None` if there are none.
    pub fn take_due(&mut self, delivered: u64) -> Option<(u64, Vec<(String, SourceUpdate)>)> {
        let mut due: Vec<(String, SourceUpdate)> = Vec::new();
        let mut events = None;
        while let Some((end, source, update)) = self.pending.pop_front_if(|(end, ..)| *end <= delivered) {
            events = Some(end);
            match due.iter_mut().find(|(name, _)| *name == source) {
                Some((_, earlier)) => merge(earlier, update),
                None => due.push((source, update)),
            }
        }
        Some((events?, due))
    }

    /// Notes that the cursors of so many events have just been appended to `log`.
    pub fn note_logged(&mut self, events: u64, log: &Log) {
        // This keeps the list short even if no source ever asks what is safe.
        self.safe_events(log.synced.records);
        self.logged.push_back((log.appended.records, events));
    }

    /// How many events are delivered with their cursors durable, given the number of synced records.
    pub fn safe_events(&mut self, synced_records: u64) -> u64 {
        while let Some((_, events)) = self.logged.pop_front_if(|(records, _)| *records <= synced_records) {
            self.safe_events = events;
        }
        self.safe_events
    }

    /// Merges the changes that wait for the same event. While one sink is stuck on a commit and another
    /// goes on, they would otherwise pile up without limit.
    fn fold(&mut self, done: &Ranges) {
        const LEAST: usize = 1024;
        if self.pending.len() < LEAST.max(2 * self.folded_len) {
            return;
        }
        for (end, source, update) in std::mem::take(&mut self.pending) {
            let end = done.first_missing(end);
            let mut peers = self.pending.iter_mut().rev().take_while(|(at, ..)| *at == end);
            match peers.find(|(_, name, _)| *name == source) {
                Some((_, _, earlier)) => merge(earlier, update),
                None => self.pending.push_back((end, source, update)),
            }
        }
        self.folded_len = self.pending.len();
    }
}

/// Keeps only the last cursor and mark of each stream, so that a record does not grow with the puts
/// it stands for.
fn merge(earlier: &mut SourceUpdate, later: SourceUpdate) {
    for (name, change) in later.streams {
        let outdone = |(stream, old): &(String, StreamUpdate)| {
            *stream == name
                && match (old, &change) {
                    (StreamUpdate::Cursor(old), StreamUpdate::Cursor(new)) => old.position <= new.position,
                    (StreamUpdate::Mark(old), StreamUpdate::Cursor(new)) => *old <= new.position,
                    (StreamUpdate::Mark(old), StreamUpdate::Mark(new)) => old <= new,
                    _ => false,
                }
        };
        earlier.streams.retain(|old| !outdone(old));
        earlier.streams.push((name, change));
    }
    earlier.counts.add_all(&later.counts);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_behind_a_stuck_event_are_folded() {
        let (mut volatile, mut done) = (Volatile::default(), Ranges::default());
        let mark = |end| SourceUpdate {
            streams: vec![("file".into(), StreamUpdate::Mark(end))],
            ..Default::default()
        };
        volatile.pending.extend((1..=2000).map(|end| (end, (end % 2).to_string(), mark(end))));
        done.insert(1..1999);
        volatile.fold(&done);
        let folded =
            [(1999, "1".into(), mark(1999)), (1999, "0".into(), mark(1998)), (2000, "0".into(), mark(2000))];
        assert_eq!(volatile.pending, folded);
    }
}
