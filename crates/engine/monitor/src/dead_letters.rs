//! The dead letters that channels hold, read without locking them.

use std::sync::Arc;
use std::time::Instant;

use tailrace_core::plan::AgentPlan;
use tailrace_core::{ErrorKind, RealHost, Result};
use tailrace_runtime::dead_letters::list;

use crate::Snapshot;
use crate::snapshot::{DeadLetters, Sampled};
use crate::tap::sampled;

/// Reasons may quote a header, so there can be as many as events. Further ones share a row.
const MOST_ROWS: usize = 50;
/// How many of a channel's dead letters are shown whole.
const MOST_SHOWN: usize = 100;
/// Reading the stores takes at most one part in this many of a core.
const REST_FACTOR: u32 = 100;

/// The dead letters by channel, sink or source, and reason.
pub(crate) fn summarise(plan: &AgentPlan) -> Result<Vec<DeadLetters>> {
    let mut rows = Vec::new();
    for (channel, node) in &plan.channels {
        for letters in list(channel, node, Arc::new(RealHost::default()))? {
            let letters = letters?;
            let row = DeadLetters {
                channel: channel.clone(),
                sink: letters.by.sink().to_owned(),
                source: letters.by.source().to_owned(),
                kind: letters.kind,
                reason: letters.reason,
                count: letters.batch.len() as u64,
                unix_millis: letters.unix_millis,
            };
            join(&mut rows, row);
        }
    }
    Ok(rows)
}

/// Adds `new` to the row that is like it, or as a row of its own.
pub(crate) fn join(rows: &mut Vec<DeadLetters>, mut new: DeadLetters) {
    let find = |new: &DeadLetters| {
        rows.iter().position(|row| {
            (&row.channel, &row.sink, &row.source, &row.reason)
                == (&new.channel, &new.sink, &new.source, &new.reason)
        })
    };
    if rows.len() >= MOST_ROWS && find(&new).is_none() {
        new.reason = "other reasons".to_owned();
        new.kind = ErrorKind::Other;
    }
    match find(&new).and_then(|index| rows.get_mut(index)) {
        Some(row) => {
            row.count += new.count;
            row.unix_millis = row.unix_millis.max(new.unix_millis);
        }
        None => rows.push(new),
    }
}

/// The first dead letters of each channel. `mask` hides secrets in their reasons.
pub(crate) fn first(plan: &AgentPlan, mask: fn(&str) -> String) -> Result<Vec<Sampled>> {
    let mut shown = Vec::new();
    for (channel, node) in &plan.channels {
        let limit = shown.len() + MOST_SHOWN;
        for letters in list(channel, node, Arc::new(RealHost::default()))? {
            let (letters, room) = (letters?, limit - shown.len());
            let (rejecter, reason) = (letters.by.to_string(), Some(mask(&letters.reason)));
            let letter =
                |event| Sampled { reason: reason.clone(), ..sampled(&rejecter, letters.unix_millis, event) };
            shown.extend(letters.batch.iter().take(room).map(letter));
            if shown.len() >= limit {
                break;
            }
        }
    }
    Ok(shown)
}

/// The last summary, which is made again only when the ledger says that it has changed.
#[derive(Default)]
pub(crate) struct Summary {
    rows: Vec<DeadLetters>,
    /// When the stores may be read again.
    next_read: Option<Instant>,
}

impl Summary {
    pub fn rows(&mut self, plan: &AgentPlan, snapshot: &Snapshot) -> Vec<DeadLetters> {
        let listed =
            |name: &str| self.rows.iter().filter(|row| row.channel == name).map(|row| row.count).sum::<u64>();
        let is_current = snapshot.channels.keys().all(|name| listed(name) == held(snapshot, name));
        let began = Instant::now();
        if !is_current && self.next_read.is_none_or(|next| began >= next) {
            match summarise(plan) {
                Ok(rows) => self.rows = rows,
                // A replay may have deleted a segment meanwhile.
                Err(error) => tracing::debug!("cannot list the dead letters: {error}"),
            }
            self.next_read = Some(began + began.elapsed() * REST_FACTOR);
        }
        self.rows.iter().filter(|row| held(snapshot, &row.channel) > 0).cloned().collect()
    }
}

/// How many dead letters a channel holds.
pub(crate) fn held(snapshot: &Snapshot, channel: &str) -> u64 {
    snapshot.channels.get(channel).map_or(0, |channel| channel.dead_letters)
}
