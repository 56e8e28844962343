//! What a memory channel with `persist = false` does differently.
//!
//! Its events die with the process, so a source's cursor may reach the journal only when every event
//! before it has been delivered. After a crash the source reads the rest again.

use std::collections::VecDeque;

use tailrace_core::Result;
use tailrace_core::channel::{Deposit, SourceRecord, SourceUpdate, StreamUpdate};

use super::state::State;
use crate::books::Record;
use crate::ranges::Ranges;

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

impl State {
    /// The changes that are not in the journal yet, each with its source.
    pub fn pending_updates(&self) -> impl Iterator<Item = (&String, &SourceUpdate)> {
        self.volatile
            .iter()
            .flat_map(|volatile| &volatile.pending)
            .map(|(_, source, update)| (source, update))
    }

    /// Whether events have come since the journal's last frame, and the journal is not stuck.
    pub fn has_unjournaled_events(&self) -> bool {
        self.books.next_event > self.log.appended.events && self.failure.is_none()
    }

    /// Every frame says how many events came before it, so one that changes nothing will do.
    pub fn journal_event_count(&mut self) -> Result<()> {
        self.record(Record::Lost { events: 0..0 })
    }

    /// A source's record with the changes that are not in the journal yet.
    pub fn live_source(&self, source: &str) -> Option<SourceRecord> {
        let mut record = self.books.sources.get(source).cloned();
        for (name, update) in self.pending_updates() {
            if name == source {
                record.get_or_insert_default().apply(update);
            }
        }
        record
    }

    pub(super) fn put_in_memory(&mut self, source: &str, deposit: &Deposit) -> Result<()> {
        let Deposit { batch, update } = deposit;
        let end = self.books.next_event + batch.len() as u64;
        let mut update = update.clone();
        let is_about_losses =
            !update.counts.is_empty() && update.counts.keys().all(|name| name.is_bad_news());
        if batch.is_empty() && update.streams.is_empty() && is_about_losses {
            // They are lost whatever becomes of the events before them.
            return self.record(Record::Source { source: source.to_owned(), update });
        }
        if batch.is_empty() {
            // An announcement precedes all of its stream's events, so it need not wait.
            let known = self.books.sources.get(source).map(|record| &record.streams);
            let is_announcement = |(name, change): &mut (String, StreamUpdate)| {
                matches!(change, StreamUpdate::Cursor(_))
                    && known.is_none_or(|streams| !streams.contains_key(name))
            };
            let streams: Vec<_> = update.streams.extract_if(.., is_announcement).collect();
            if !streams.is_empty() {
                let update = SourceUpdate { streams, ..SourceUpdate::default() };
                self.record(Record::Source { source: source.to_owned(), update })?;
            }
        }
        let Some(volatile) = &mut self.volatile else { return Ok(()) };
        match volatile.pending.back_mut() {
            Some((at, name, earlier)) if *at == end && name == source => merge(earlier, update),
            _ => volatile.pending.push_back((end, source.to_owned(), update)),
        }
        volatile.fold(&self.books.done);
        self.log_delivered_cursors()
    }

    /// Journals the changes whose events have all been delivered.
    pub(super) fn log_delivered_cursors(&mut self) -> Result<()> {
        let delivered = self.books.done.first_missing(0);
        let Some(volatile) = &mut self.volatile else { return Ok(()) };
        let mut due: Vec<(String, SourceUpdate)> = Vec::new();
        let mut events = None;
        while let Some((end, source, update)) = volatile.pending.pop_front_if(|(end, ..)| *end <= delivered) {
            events = Some(end);
            match due.iter_mut().find(|(name, _)| *name == source) {
                Some((_, earlier)) => merge(earlier, update),
                None => due.push((source, update)),
            }
        }
        for (source, update) in due.into_iter().filter(|(_, update)| *update != SourceUpdate::default()) {
            self.record(Record::Source { source, update })?;
        }
        if let Some((volatile, events)) = self.volatile.as_mut().zip(events) {
            volatile.safe_events(self.log.synced.records);
            volatile.logged.push_back((self.log.appended.records, events));
        }
        Ok(())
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
