//! Reading the logs of earlier releases.
//!
//! No segment is rewritten. Each frame is decoded by its own version, and the first start goes on in a new
//! segment whose summary is in today's format. Old segments are deleted as usual, once they are delivered.
//!
//! | Version | What it changed |
//! |---|---|
//! | 2 | The summary says which events are only in memory, and counts forgotten events apart from lost ones. A count states its type, which [`Count`](tailrace_core::Count) works out for the bare names of version 1. |

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use tailrace_core::Result;
use tailrace_core::channel::{SinkRecord, SourceRecord};
use tailrace_core::plan::ChannelKind;

use crate::frame::Payload;
use crate::ranges::Ranges;
use crate::summary::{self, Summary};

#[derive(Deserialize)]
struct SummaryV1 {
    next_event: u64,
    done: Ranges,
    lost: u64,
    sealed: BTreeMap<u64, Range<u64>>,
    sources: BTreeMap<String, SourceRecord>,
    sinks: BTreeMap<String, SinkRecord>,
}

/// Decodes a summary of any version.
pub(crate) fn read_summary(frame: &Payload) -> Result<Summary> {
    if frame.version > 1 {
        return summary::decode(&frame.meta);
    }
    let SummaryV1 { next_event, done, lost, sealed, sources, sinks } = summary::decode(&frame.meta)?;
    Ok(Summary { next_event, done, lost, sealed, sources, sinks, forgotten: 0, in_memory_from: None })
}

/// Completes the summary that was replayed from a log of `version`. `has_events` is whether the replay met any.
pub(crate) fn complete(summary: &mut Summary, version: u32, kind: ChannelKind, has_events: bool) {
    // In version 1 a memory channel wrote no events, and its log does not say that it is one. A log that
    // holds events was a file channel's, whatever the configuration calls it today.
    let holds_events = has_events || summary.sealed.values().any(|events| !events.is_empty());
    if version == 1 && kind == ChannelKind::Memory && !holds_events {
        summary.forgotten = std::mem::take(&mut summary.lost);
        summary.in_memory_from = Some(0);
    }
}
