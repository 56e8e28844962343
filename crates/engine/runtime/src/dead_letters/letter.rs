//! What makes an event a dead letter: the labels that say where, why and when it was rejected.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tailrace_core::channel::ChannelContext;
use tailrace_core::interceptor::Failure;
use tailrace_core::plan::ChannelNode;
use tailrace_core::{Batch, ErrorKind, Event, Gatherer, Host, Result};

const SINK_LABEL: &str = "tailrace.sink";
/// Counts only without a sink's name: the source's name, a space and the event's [`trail`](crate::trail).
const SOURCE_LABEL: &str = "tailrace.source";
/// The source's identity, in hex. The dead letters of format version 1 have none.
const IDENTITY_LABEL: &str = "tailrace.sourceIdentity";
const REASON_LABEL: &str = "tailrace.reason";
/// The reason's [`ErrorKind`]. The dead letters of format version 1 have none.
const KIND_LABEL: &str = "tailrace.reasonKind";
const TIME_LABEL: &str = "tailrace.rejectedAt";
const ID_PREFIX_LABEL: &str = "tailrace.idPrefix";
/// The headers that a dead letter carries while it is in the store.
const LABELS: [&str; 7] =
    [SINK_LABEL, SOURCE_LABEL, IDENTITY_LABEL, REASON_LABEL, KIND_LABEL, TIME_LABEL, ID_PREFIX_LABEL];
/// Holds a [`Failure::detail`]. It is shown like the event's own headers, and a replay removes it.
pub(super) const CAUSE_HEADER: &str = "tailrace.cause";
/// Tells a sink's interceptors which of them a replayed event has passed.
pub(crate) const RESUME_HEADER: &str = "tailrace.resumeAt";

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

impl DeadLetters {
    /// Their numbers.
    pub fn numbers(&self) -> Range<u64> {
        self.first..self.first + self.batch.len() as u64
    }

    /// Those of them that have these numbers.
    #[must_use]
    pub fn part(&self, numbers: Range<u64>) -> Self {
        let first = numbers.start.max(self.first);
        let indices = (first - self.first) as usize..numbers.end.saturating_sub(self.first) as usize;
        Self { first, batch: self.batch.slice(indices), ..self.clone() }
    }

    /// The name of the interceptor that rejected them, unless a sink did.
    pub fn interceptor(&self) -> Option<&str> {
        // The reason is the only place where the stored format has it.
        Some(self.reason.strip_prefix("interceptor \"")?.split_once("\": ")?.0)
    }

    /// What a mending script is given: the events without the headers that Tailrace has added.
    pub fn bare(&self) -> Batch {
        self.batch.clone().without_headers(|name| name == CAUSE_HEADER || name == RESUME_HEADER)
    }

    /// The first of them as `mended`, which goes on from where that one was rejected.
    #[must_use]
    pub fn mended(&self, mended: Batch) -> Self {
        let batch = match self.batch.get(0).and_then(|event| event.header(RESUME_HEADER)) {
            Some(place) => mended.with_header(RESUME_HEADER, &place),
            None => mended,
        };
        Self { batch, ..self.clone() }
    }
}

/// Where events were rejected. It is shown as `sink NAME` or `source NAME`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rejecter {
    /// By a sink or one of its interceptors.
    Sink(String),
    /// By one of a source's interceptors, so they have been in no channel.
    Source {
        /// The source's name at the time.
        name: String,
        /// What it is known by under any name.
        identity: Option<u64>,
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
    pub(crate) fn label(&self, event: Event<'_>, why: Failure<'_>, millis: i64, letters: &mut Gatherer) {
        let (kind, time) = (why.kind.name(), (millis - millis % 1000).to_string());
        let id = event.id();
        let (source, identity) = match self {
            Self::Sink(_) => Default::default(),
            Self::Source { name, identity, trail } => {
                (format!("{name} {trail}"), identity.map(|it| format!("{it:x}")).unwrap_or_default())
            }
        };
        // Even empty ones, since a client could have sent such a header to have a replay go past the interceptors.
        let labels = [
            (SINK_LABEL, self.sink()),
            (SOURCE_LABEL, &source),
            (IDENTITY_LABEL, &identity),
            (REASON_LABEL, why.reason),
            (KIND_LABEL, &kind),
            (TIME_LABEL, &time),
            (ID_PREFIX_LABEL, id.rsplit_once(':').map_or("", |(prefix, _)| prefix)),
        ];
        letters.push(event, &labels);
        if let Some(detail) = why.detail {
            letters.header(CAUSE_HEADER, detail);
        }
    }

    fn of(stored: Event<'_>) -> Self {
        let sink = label(stored, SINK_LABEL);
        match label(stored, SOURCE_LABEL).split_once(' ') {
            Some((name, trail)) if sink.is_empty() => {
                let identity = u64::from_str_radix(&label(stored, IDENTITY_LABEL), 16).ok();
                Self::Source { name: name.to_owned(), identity, trail: trail.to_owned() }
            }
            _ => Self::Sink(sink),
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
    Ok(stored.flat_map(|found| {
        let (runs, error) = match found {
            Ok((first, batch)) => (Some(unlabel(first, batch)), None),
            Err(error) => (None, Some(error)),
        };
        runs.into_iter().flatten().map(Ok).chain(error.map(Err))
    }))
}

/// Divides stored events into runs that agree in their labels.
pub(super) fn unlabel(mut first: u64, mut rest: Batch) -> impl Iterator<Item = DeadLetters> {
    std::iter::from_fn(move || {
        let head = rest.get(0)?;
        let labels = LABELS.map(|name| (name, head.header(name)));
        let is_alike = |event: &Event<'_>| labels.iter().all(|(name, value)| event.header(name) == *value);
        let len = rest.iter().take_while(is_alike).count();
        let batch = rest.slice(0..len).without_headers(|name| LABELS.contains(&name));
        let run = DeadLetters {
            first,
            by: Rejecter::of(head),
            reason: label(head, REASON_LABEL),
            kind: ErrorKind::named(&label(head, KIND_LABEL)),
            unix_millis: label(head, TIME_LABEL).parse().unwrap_or(0),
            batch: batch.with_id_prefix(&label(head, ID_PREFIX_LABEL)),
        };
        (first, rest) = (first + len as u64, rest.slice(len..usize::MAX));
        Some(run)
    })
}

fn label(stored: Event<'_>, name: &str) -> String {
    stored.header(name).unwrap_or_default().into_owned()
}
