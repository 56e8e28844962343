//! Whether the numbers in a frame are ones that a channel could have written.
//!
//! A checksum shows that a frame is as it was written, and not that its writer was right. Recovery refuses
//! impossible numbers, since counting or writing off the events between them would never end.

use std::ops::Range;

use tailrace_core::sink::{Checkpoint, Span};
use tailrace_core::{ErrorKind, Result};

use crate::summary::{Record, Summary, events};

/// Two centuries of ten million events a second.
const NUMBER_MAX: u64 = 1 << 56;

pub(crate) fn check_number(number: u64) -> Result<()> {
    require(number <= NUMBER_MAX)
}

pub(crate) fn check_record(record: Record) -> Result<Record> {
    match &record {
        Record::Intent { checkpoint, .. } => check_checkpoint(checkpoint, NUMBER_MAX)?,
        Record::Release { spans, .. } => check_spans(spans, NUMBER_MAX)?,
        Record::Lost { events } => check_range(events, NUMBER_MAX)?,
        _ => {}
    }
    Ok(record)
}

pub(crate) fn check_summary(summary: &Summary) -> Result<()> {
    for number in [summary.next_event, summary.lost, summary.forgotten] {
        check_number(number)?;
    }
    let mut previous_end = None;
    for done in summary.done.iter() {
        require(!done.is_empty() && previous_end < Some(done.start) && done.end <= NUMBER_MAX)?;
        previous_end = Some(done.end);
    }
    for sink in summary.sinks.values() {
        check_number(sink.attempted)?;
        if let Some((checkpoint, _)) = &sink.open {
            check_checkpoint(checkpoint, summary.next_event)?;
        }
    }
    Ok(())
}

fn check_checkpoint(checkpoint: &Checkpoint, end_max: u64) -> Result<()> {
    check_number(checkpoint.number)?;
    check_spans(&checkpoint.spans, end_max)
}

fn check_spans(spans: &[Span], end_max: u64) -> Result<()> {
    spans.iter().try_for_each(|span| check_range(&events(span), end_max))
}

fn check_range(range: &Range<u64>, end_max: u64) -> Result<()> {
    require(range.start <= range.end && range.end <= end_max)
}

pub(crate) fn require(is_possible: bool) -> Result<()> {
    if is_possible {
        return Ok(());
    }
    Err(ErrorKind::Damage.fatal(
        "a frame has the right checksum, but numbers that no channel writes; restore the channel's folders from a \
         backup, or move them away to start with an empty channel",
    ))
}
