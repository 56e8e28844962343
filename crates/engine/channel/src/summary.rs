//! The channel's durable state, and the records that change it.
//!
//! The running channel and recovery both go through [`Summary::apply`], so the state in memory is
//! always the state that the log would rebuild. These types are the stored format: postcard goes by
//! position, so a new variant goes last and any other change needs a new format version, with
//! a step in `migration`.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tailrace_core::channel::{Destination, Proposal, Rewrite, SinkRecord, SourceRecord, SourceUpdate};
use tailrace_core::sink::{Changes, Checkpoint, Outcome, Span, apply_changes};
use tailrace_core::{Batch, Counts, Error, ErrorKind, Fate, Repeat, Result};

use crate::frame::{Kind, Payload};
use crate::ranges::Ranges;

/// All that the log says up to some frame, but for the events themselves. Each segment opens with it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// The number of the next event to be put.
    pub next_event: u64,
    /// Events that will never be taken again: delivered, dead-lettered, lost or forgotten.
    pub done: Ranges,
    /// How many of those were lost to damage.
    pub lost: u64,
    /// How many of those were only in memory when their process ended.
    pub forgotten: u64,
    /// The events from this number on are not in the log. It changes only with a new segment.
    pub in_memory_from: Option<u64>,
    /// The events of each sealed segment that may still be needed.
    pub sealed: BTreeMap<u64, Range<u64>>,
    pub sources: BTreeMap<String, SourceRecord>,
    pub sinks: BTreeMap<String, SinkRecord>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Record {
    /// A source's change without events on disk.
    Source { source: String, update: SourceUpdate },
    /// A sink's change outside a checkpoint.
    State { sink: String, destination: Destination, changes: Changes },
    /// A sink is about to commit these events.
    Intent { sink: String, destination: Destination, checkpoint: Checkpoint, proposal: Proposal },
    /// How the open intent ended.
    Settle { sink: String, number: u64, outcome: Outcome },
    /// Events that a sink delivered without an intent, or only counts.
    Release { sink: String, spans: Vec<Span>, counts: Counts },
    /// The open intent gives up its events.
    HandOver { sink: String },
    /// Events that damage has destroyed.
    Lost { events: Range<u64> },
    /// Changes nothing. As the last frame of a clean stop it vouches for the sync of all before it.
    Closed,
    /// An edit of the configuration.
    Rewrite(Rewrite),
}

pub(crate) fn events(span: &Span) -> Range<u64> {
    span.start..span.end
}

impl Summary {
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Source { source, update } => self.sources.entry(source).or_default().apply(&update),
            Record::State { sink, destination, changes } => {
                let sink = self.sinks.entry(sink).or_default();
                sink.destination = destination;
                apply_changes(&mut sink.state, changes);
            }
            Record::Intent { sink, destination, checkpoint, proposal } => {
                // Only damage leaves an earlier intent open here, and this one tells how it ended.
                self.settle(&sink, checkpoint.previous, Outcome::Committed);
                let sink = self.sinks.entry(sink).or_default();
                (sink.attempted, sink.committed) = (checkpoint.number, checkpoint.previous);
                sink.destination = destination;
                sink.open = Some((checkpoint, proposal));
            }
            Record::Settle { sink, number, outcome } => self.settle(&sink, number, outcome),
            Record::Release { sink, spans, counts } => {
                for span in &spans {
                    self.done.insert(events(span));
                }
                self.sinks.entry(sink).or_default().counts.add_all(&counts);
            }
            Record::HandOver { sink } => {
                let open = self.sinks.get_mut(&sink).and_then(|sink| sink.open.as_mut());
                if let Some((checkpoint, proposal)) = open {
                    // Whoever takes the events next counts them. If this intent commits too, they are repeats.
                    let handed = checkpoint.spans.drain(..).map(|span| span.end - span.start).sum();
                    proposal.counts = Counts::of(Repeat::Possible, handed);
                    proposal.dead_letters = None;
                }
            }
            Record::Lost { events } => {
                self.lost += self.done.missing_from(events.clone()).len();
                self.done.insert(events);
            }
            Record::Closed => {}
            Record::Rewrite(Rewrite { sources, states }) => {
                for (name, record) in sources {
                    match record {
                        Some(record) => self.sources.insert(name, record),
                        None => self.sources.remove(&name),
                    };
                }
                for (sink, changes) in states {
                    apply_changes(&mut self.sinks.entry(sink).or_default().state, changes);
                }
            }
        }
    }

    fn settle(&mut self, sink: &str, number: u64, outcome: Outcome) {
        let Some(sink) = self.sinks.get_mut(sink) else { return };
        let settled = sink.open.take_if(|(checkpoint, _)| checkpoint.number == number);
        if let (Some((checkpoint, proposal)), Outcome::Committed) = (settled, outcome) {
            for span in &checkpoint.spans {
                // Events that were counted as lost or forgotten meanwhile have reached the destination after all.
                let gone = span.end - span.start - self.done.missing_from(events(span)).len();
                sink.counts.add(Fate::WrittenOff, gone);
                self.done.insert(events(span));
            }
            sink.committed = number;
            apply_changes(&mut sink.state, proposal.prepared.changes);
            sink.counts.add_all(&proposal.counts);
        }
    }

    /// Writes off the events that died with the last process, so that no cursor waits for them, and returns
    /// how many there are. Sources that can will put them again under new numbers.
    pub fn forget_events_in_memory(&mut self) -> u64 {
        let Some(first) = self.in_memory_from else { return 0 };
        let count = self.done.missing_from(first..self.next_event).len();
        self.done.insert(first..self.next_event);
        self.forgotten += count;
        count
    }

    /// The events of a sink's open intent.
    pub fn intended(&self, sink: &str) -> &[Span] {
        let open = self.sinks.get(sink).and_then(|sink| sink.open.as_ref());
        open.map_or(&[], |(checkpoint, _)| &checkpoint.spans)
    }

    /// The events that are neither done nor bound to an intent.
    pub fn waiting(&self) -> Ranges {
        let mut waiting = self.done.missing_from(0..self.next_event);
        for span in self.sinks.keys().flat_map(|sink| self.intended(sink)) {
            waiting.remove(events(span));
        }
        waiting
    }

    /// How many events are not done.
    pub fn undelivered(&self) -> u64 {
        self.next_event.saturating_sub(self.done.len())
    }

    /// The number below which every event is done.
    pub fn oldest_undelivered(&self) -> u64 {
        self.done.first_missing(0)
    }

    /// The sealed segment that holds an event, and where its events end.
    pub fn sealed_with(&self, event: u64) -> Option<(u64, u64)> {
        let (number, events) = self.sealed.iter().find(|(_, events)| events.contains(&event))?;
        Some((*number, events.end))
    }

    pub fn payload(&self) -> Result<Payload> {
        Ok(Payload::new(Kind::Summary, 0, encode(self)?.into(), Bytes::new()))
    }
}

impl Record {
    pub fn payload(&self) -> Result<Payload> {
        Ok(Payload::new(Kind::Record, 0, encode(self)?.into(), Bytes::new()))
    }
}

/// The frame of a put: the source's change, then the batch's index, then its bodies.
pub(crate) fn put_payload(source: &str, update: &SourceUpdate, batch: &Batch) -> Result<Payload> {
    let mut meta = encode(&(source, update))?;
    let body = batch.encode(&mut meta)?;
    Ok(Payload::new(Kind::Events, batch.len() as u32, meta.into(), body))
}

/// The source's change in a put's frame, and the batch's index.
pub(crate) fn split_put(meta: &[u8]) -> Result<(Record, &[u8])> {
    let ((source, update), index) = postcard::take_from_bytes(meta).map_err(unreadable)?;
    Ok((Record::Source { source, update }, index))
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(meta: &'a [u8]) -> Result<T> {
    postcard::from_bytes(meta).map_err(unreadable)
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value)
        .map_err(|cause| ErrorKind::Bug.fatal(format!("cannot encode a frame: {cause}")))
}

/// The checksum was right, so this is no damage.
fn unreadable(cause: postcard::Error) -> Error {
    ErrorKind::LaterRelease
        .fatal(format!("a frame is of a kind that this build cannot read ({cause}); run a later release"))
}
