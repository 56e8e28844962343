//! Events that a sink can never deliver, or that an interceptor cannot handle.
//!
//! They are kept in a second channel that no sink takes from, the [`Store`]. On the way there, those of a sink
//! travel in its intent and those of a source in the frame that holds its position. Each such lot has a number
//! that becomes its mark in the store, so a crash neither loses nor repeats it. A replay takes them out again.

mod outbox;
mod store;

use std::fmt;
use std::sync::Arc;

pub(crate) use outbox::{Outbox, empty_outboxes, is_runtime_stream, runtime_stream};
pub use store::Store;
pub(crate) use store::{Unconfirmed, cursor, deposit};
use tailrace_core::channel::ChannelContext;
use tailrace_core::interceptor::Failure;
use tailrace_core::plan::ChannelNode;
use tailrace_core::{Batch, BatchBuilder, Context, ErrorKind, Event, Host, Origin, Result};

const SINK_LABEL: &str = "tailrace.sink";
/// Counts only without a sink's name: the source's name, a space and the event's [`trail`](crate::trail).
const SOURCE_LABEL: &str = "tailrace.source";
const REASON_LABEL: &str = "tailrace.reason";
/// The reason's [`ErrorKind`]. The dead letters of format version 1 have none.
const KIND_LABEL: &str = "tailrace.reasonKind";
const TIME_LABEL: &str = "tailrace.rejectedAt";
const ID_PREFIX_LABEL: &str = "tailrace.idPrefix";
/// The headers that a dead letter carries while it is in the store.
const LABELS: [&str; 6] = [SINK_LABEL, SOURCE_LABEL, REASON_LABEL, KIND_LABEL, TIME_LABEL, ID_PREFIX_LABEL];
/// The labels that decide how a dead letter is replayed.
pub(crate) const ROUTE_LABELS: [&str; 3] = [SINK_LABEL, SOURCE_LABEL, ID_PREFIX_LABEL];
/// Holds a [`Failure::detail`]. It is shown like the event's own headers, and a replay removes it.
pub(crate) const CAUSE_HEADER: &str = "tailrace.cause";
/// Holds the number below which dead letters are to be replayed.
const REQUEST_FILE: &str = "tailrace.replay-request";

/// Consecutive dead letters that have everything but the events in common.
#[derive(Debug, Clone)]
pub struct DeadLetters {
    /// The number of the first. Numbers are never used twice.
    pub first: u64,
    /// Where they were rejected.
    pub by: Rejecter,
    /// Why.
    pub reason: String,
    /// What sort of reason that is.
    pub kind: ErrorKind,
    /// When.
    pub unix_millis: i64,
    /// The events as the sink or the interceptor saw them.
    pub batch: Batch,
}

/// Where events were rejected. It is shown as `sink NAME` or `source NAME`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rejecter {
    /// By a sink or one of its interceptors.
    Sink(String),
    /// By one of a source's interceptors, so they have been in no channel.
    Source {
        /// The source's name.
        name: String,
        /// The interceptors that they passed before that one.
        trail: String,
    },
}

impl Rejecter {
    /// The sink's name, or nothing for a source.
    pub fn sink(&self) -> &str {
        match self {
            Self::Sink(name) => name,
            Self::Source { .. } => "",
        }
    }

    /// The source's name, or nothing for a sink.
    pub fn source(&self) -> &str {
        match self {
            Self::Sink(_) => "",
            Self::Source { name, .. } => name,
        }
    }

    /// Adds an event that was rejected here to `letters`, with the labels that it has in the store.
    pub(crate) fn label(&self, event: Event<'_>, why: Failure<'_>, millis: i64, letters: &mut BatchBuilder) {
        letters.push_event(event);
        if let Some(detail) = why.detail {
            letters.header(CAUSE_HEADER, detail);
        }
        letters.header(REASON_LABEL, why.reason);
        letters.header(KIND_LABEL, &why.kind.name());
        letters.header(TIME_LABEL, &(millis - millis % 1000).to_string());
        letters.header(ID_PREFIX_LABEL, event.id().rsplit_once(':').map_or("", |(prefix, _)| prefix));
        // Even an empty one, since a client could have sent this header to have a replay go past the interceptors.
        letters.header(SINK_LABEL, self.sink());
        if let Self::Source { name, trail } = self {
            letters.header(SOURCE_LABEL, &format!("{name} {trail}"));
        }
    }
}

impl fmt::Display for Rejecter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sink(name) => write!(f, "sink {name}"),
            Self::Source { name, .. } => write!(f, "source {name}"),
        }
    }
}

/// A channel's dead letters, oldest first. It works whether or not an agent is running.
pub fn list(
    name: &str,
    node: &ChannelNode,
    host: Arc<dyn Host>,
) -> Result<impl Iterator<Item = Result<DeadLetters>> + use<>> {
    let context = ChannelContext { name: name.to_owned(), default_dir: node.default_dir.clone(), host };
    let stored = (node.plan.read_dead_letters)(context)?;
    Ok(stored.flat_map(|found| match found {
        Ok((first, batch)) => unlabel(first, &batch, &LABELS).into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    }))
}

/// Asks the agent to replay all of a channel's dead letters, and returns how many there
/// are. A running agent does so within a second, and a stopped one at its next start.
pub fn request_replay(name: &str, node: &ChannelNode, host: Arc<dyn Host>) -> Result<u64> {
    let (mut count, mut end) = (0, 0);
    for letters in list(name, node, host)? {
        let letters = letters?;
        (count, end) = (count + letters.batch.len() as u64, letters.first + letters.batch.len() as u64);
    }
    if count > 0 {
        let path = node.dir().join(REQUEST_FILE);
        std::fs::write(&path, format!("{end}\n")).context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(count)
}

/// Divides stored events into runs that agree in the labels `alike`. A run has its first event's other labels.
pub(crate) fn unlabel(mut first: u64, stored: &Batch, alike: &[&str]) -> Vec<DeadLetters> {
    let events: Vec<_> = stored.iter().collect();
    let mut runs = Vec::new();
    for run in events.chunk_by(|a, b| alike.iter().all(|name| a.header(name) == b.header(name))) {
        let label = |name| run[0].header(name).unwrap_or_default().into_owned();
        let sink = label(SINK_LABEL);
        let by = match label(SOURCE_LABEL).split_once(' ') {
            Some((name, trail)) if sink.is_empty() => {
                Rejecter::Source { name: name.to_owned(), trail: trail.to_owned() }
            }
            _ => Rejecter::Sink(sink),
        };
        let mut builder = BatchBuilder::default();
        builder.origin(Origin { id_prefix: label(ID_PREFIX_LABEL), ..Origin::default() });
        for event in run {
            builder.push_event(*event);
        }
        runs.push(DeadLetters {
            first,
            by,
            reason: label(REASON_LABEL),
            kind: ErrorKind::named(&label(KIND_LABEL)),
            unix_millis: label(TIME_LABEL).parse().unwrap_or(0),
            batch: builder.finish().without_headers(|name| LABELS.contains(&name)),
        });
        first += run.len() as u64;
    }
    runs
}
