//! The batches that Flume's sinks were writing when it stopped.
//!
//! Flume gives such a batch back to its queue and leaves the written part in the output. Its last
//! checkpoint comes after that and shows no trace of it, so the logs are read from their start.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::SystemTime;

use tailrace_core::flume_takes::{FindWritten, LastTakes};
use tailrace_core::source::SourceContext;
use tailrace_core::{Batch, BatchBuilder, Result, counted};

use crate::log::{Action, Log, Pointer, Reader};

/// About so many delivered events are kept, to tell the interrupted ones from.
const COMMITTED_EVENTS: usize = 10_000;
/// The most that is loaded of the committed batches, and of the interrupted ones.
const BYTES_MAX: usize = 32 << 20;
/// A file's time lags the clock by a tick, and the counter in Flume's names may lead it a little.
const CLOCK_SLACK_MILLIS: i64 = 20;

/// The events of `held` that a sink has written already. It logs how many others may repeat.
pub(crate) fn already_written(
    logs: &[Log],
    held: &BTreeSet<Pointer>,
    sinks: &[FindWritten],
    context: &SourceContext,
) -> Result<BTreeSet<Pointer>> {
    if held.is_empty() {
        return Ok(BTreeSet::new());
    }
    let takes = Takes::read(logs, held)?;
    let mut written = takes.delivered.clone();
    if !written.is_empty() {
        tracing::info!(
            "Flume had delivered {} that its checkpoint still lists",
            counted(written.len(), "event")
        );
    }
    let taken = takes.interrupted.values().flat_map(|(_, batch)| batch);
    let taken: BTreeSet<_> = taken.filter(|put| !written.contains(put)).collect();
    if taken.is_empty() {
        return Ok(written);
    }
    let interrupted = takes.distinct_interrupted();
    let last = LastTakes {
        committed: load(logs, takes.committed.values().rev())?,
        interrupted: load(logs, interrupted.iter().copied())?,
        unix_millis: last_write_millis(logs) + CLOCK_SLACK_MILLIS,
    };
    // An interrupted event that was not loaded could be the one that the output ends with.
    for find in sinks.iter().filter(|_| last.interrupted.len() == interrupted.len()) {
        match find(&last, &context.host) {
            Ok(found) => {
                written.extend(found.iter().filter_map(|&(batch, at)| interrupted.get(batch)?.get(at)))
            }
            Err(cause) => tracing::warn!("cannot look at the end of Flume's output: {cause}"),
        }
    }
    let (taken, found) = (taken.len(), written.len() - takes.delivered.len());
    if found > 0 {
        tracing::info!(
            "Flume's output already ends with {} of a batch that it had not committed",
            counted(found, "event")
        );
    }
    if taken > found {
        tracing::warn!(
            "up to {} may repeat: Flume had taken them without committing, and they are delivered \
             since its output is not certain to hold them",
            counted(taken - found, "event")
        );
    }
    Ok(written)
}

#[derive(Default)]
struct Takes {
    /// The newest committed transactions, by the write order of their commit.
    committed: BTreeMap<u64, Vec<Pointer>>,
    committed_events: usize,
    /// Held events whose take was committed. An interrupt while Flume syncs the commit makes it roll
    /// back all the same, but a sink commits only what it has delivered.
    delivered: BTreeSet<Pointer>,
    /// By its first event, the longest attempt at a batch and the write order of its last take.
    interrupted: BTreeMap<Pointer, (u64, Vec<Pointer>)>,
}

impl Takes {
    fn read(logs: &[Log], held: &BTreeSet<Pointer>) -> Result<Self> {
        let (mut takes, mut open) = (Self::default(), HashMap::<u64, (u64, Vec<Pointer>)>::new());
        for log in logs {
            Reader::open(&log.path)?.scan(0, |_, record| match record.action {
                Action::Take(put) => {
                    let (order, batch) = open.entry(record.transaction).or_default();
                    *order = record.write_order;
                    batch.push(put);
                }
                Action::CommitTakes if let Some((_, batch)) = open.remove(&record.transaction) => {
                    takes.delivered.extend(batch.iter().filter(|put| held.contains(put)));
                    takes.commit(record.write_order, batch);
                }
                Action::Rollback if let Some(attempt) = open.remove(&record.transaction) => {
                    takes.interrupt(attempt, held);
                }
                _ => {}
            })?;
        }
        for attempt in open.into_values() {
            takes.interrupt(attempt, held);
        }
        Ok(takes)
    }

    fn commit(&mut self, write_order: u64, batch: Vec<Pointer>) {
        self.committed_events += batch.len();
        self.committed.insert(write_order, batch);
        while let Some(oldest) = self.committed.first_entry()
            && self.committed_events - oldest.get().len() >= COMMITTED_EVENTS
        {
            self.committed_events -= oldest.remove().len();
        }
    }

    fn interrupt(&mut self, (order, mut batch): (u64, Vec<Pointer>), held: &BTreeSet<Pointer>) {
        batch.retain(|put| held.contains(put));
        let Some(&first) = batch.first() else { return };
        let longest = self.interrupted.entry(first).or_default();
        if (batch.len(), order) > (longest.1.len(), longest.0) {
            *longest = (order, batch);
        }
    }

    /// Newest first, and without those whose events a later attempt took again.
    fn distinct_interrupted(&self) -> Vec<&Vec<Pointer>> {
        let by_order: BTreeMap<_, _> =
            self.interrupted.values().map(|(order, batch)| (order, batch)).collect();
        let mut seen = BTreeSet::new();
        let is_new = |batch: &&Vec<Pointer>| batch.iter().filter(|put| !seen.insert(**put)).count() == 0;
        by_order.into_values().rev().filter(is_new).collect()
    }
}

/// The batches up to the first that has an unreadable event or does not fit.
fn load<'a>(logs: &[Log], batches: impl Iterator<Item = &'a Vec<Pointer>>) -> Result<Vec<Batch>> {
    let mut readers = HashMap::new();
    let (mut loaded, mut bytes) = (Vec::new(), 0);
    for batch in batches {
        let mut builder = BatchBuilder::default();
        for put in batch {
            let Some(log) = logs.iter().find(|log| log.id == put.log) else { return Ok(loaded) };
            let reader = match readers.entry(put.log) {
                Entry::Occupied(open) => open.into_mut(),
                Entry::Vacant(closed) => closed.insert(Reader::open(&log.path)?),
            };
            let Some(record) = reader.record(put.offset.into())? else { return Ok(loaded) };
            if !record.action.push_to(&mut builder, put.offset) || bytes + builder.size() > BYTES_MAX {
                return Ok(loaded);
            }
        }
        bytes += builder.size();
        loaded.push(builder.finish());
    }
    Ok(loaded)
}

fn last_write_millis(logs: &[Log]) -> i64 {
    let modified =
        |log: &Log| log.path.metadata().ok()?.modified().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok();
    logs.iter().filter_map(modified).max().map_or(0, |time| time.as_millis() as i64)
}
