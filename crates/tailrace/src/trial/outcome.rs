//! What would become of an event.

use tailrace_core::trial::{Preview, Row};
use tailrace_core::{Batch, Count, Counts, Event, Fate};

pub enum Outcome<'a> {
    /// What becomes of the event that starts on a line of the sample.
    Event { line: u64, verdict: Verdict, routed: Vec<Routed<'a>> },
    /// What a sink's interceptors give out once the input has run out.
    End(AtSink<'a>),
}

/// What some interceptors did with an event, apart from passing it on.
#[derive(Default)]
pub struct Verdict {
    pub ending: Option<Ending>,
    /// Why they failed on it, where that makes no dead letter.
    pub failures: Vec<String>,
}

pub enum Ending {
    DeadLetter(String),
    DroppedBy(String),
    MergedBy(String),
}

/// An event as it leaves its source's interceptors, and the channels that get it.
pub struct Routed<'a> {
    pub event: Single,
    pub channels: Vec<InChannel<'a>>,
}

pub struct InChannel<'a> {
    pub name: &'a str,
    pub is_required: bool,
    pub sinks: Vec<AtSink<'a>>,
}

pub struct AtSink<'a> {
    pub name: &'a str,
    /// That of the sink's own interceptors.
    pub verdict: Verdict,
    /// The event itself, or the results that they give out when it comes.
    pub arrivals: Vec<Arrival>,
}

/// An event as it reaches a sink.
pub struct Arrival {
    pub event: Single,
    /// Where the sink would put it, or why it would reject it, if the sink can say.
    pub place: Option<Result<String, String>>,
    pub preview: Option<Preview>,
}

/// A batch of exactly one event.
#[derive(Clone)]
pub struct Single(Batch);

impl Single {
    pub fn of(event: Event<'_>) -> Self {
        Self(event.alone())
    }

    pub fn get(&self) -> Event<'_> {
        self.0.get(0).expect("it was made from an event")
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.get().body() == other.get().body() && self.get().headers().eq(other.get().headers())
    }
}

impl Verdict {
    /// `counts` are those that rose for this one event.
    pub fn new(rejection: Option<String>, counts: &Counts, failures: Vec<String>) -> Self {
        let counted = counts.iter().filter(|(_, events)| **events > 0).find_map(|(count, _)| match count {
            Count::Fate(Fate::DroppedBy(name)) => Some(Ending::DroppedBy(name.clone())),
            Count::Fate(Fate::MergedBy(name)) => Some(Ending::MergedBy(name.clone())),
            _ => None,
        });
        Self { ending: rejection.map(Ending::DeadLetter).or(counted), failures }
    }
}

impl<'a> Outcome<'a> {
    pub fn sinks(&mut self) -> Vec<&mut AtSink<'a>> {
        match self {
            Self::Event { routed, .. } => {
                let channels = routed.iter_mut().flat_map(|routed| &mut routed.channels);
                channels.flat_map(|channel| &mut channel.sinks).collect()
            }
            Self::End(sink) => vec![sink],
        }
    }
}

impl AtSink<'_> {
    /// The event's own arrival, unless the arrivals are results.
    pub fn own(&self) -> Option<&Arrival> {
        match (&self.verdict.ending, &self.arrivals[..]) {
            (None, [own]) => Some(own),
            _ => None,
        }
    }
}

impl Arrival {
    pub fn row(&self) -> Option<&Row> {
        self.preview.as_ref().map(|preview| &preview.row)
    }

    /// Why the sink would make a dead letter of it.
    pub fn rejection(&self) -> Option<&str> {
        match (&self.place, self.row()) {
            (Some(Err(reason)), _) | (_, Some(Row::Rejected(reason))) => Some(reason),
            _ => None,
        }
    }
}
