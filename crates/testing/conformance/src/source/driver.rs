//! The runtime's side of the source contract.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::channel::StreamUpdate;
use tailrace_core::plan::{Input, SourcePlan};
use tailrace_core::source::{Poll, Positions, Put, Source, SourceContext, StreamName};
use tailrace_core::testing::{SimHost, source_context};

use super::channel::{Channel, Event};
use super::{Subject, require};
use crate::Result;

/// Events are fed in lots of this many.
pub const LOT: u64 = 7;
const WAIT: Duration = Duration::from_millis(5);
/// Patience is counted in polls, so that a busy machine cannot use it up.
const POLLS_MAX: u32 = 20_000;

/// What outlives a crash: the input and the channels.
pub struct Driver<'a> {
    pub subject: &'a dyn Subject,
    pub plan: SourcePlan,
    host: Arc<SimHost>,
    pub fed: u64,
    pub channels: [Channel; 2],
    pub earlier: Earlier,
}

/// Earlier states of the first channel, to which a crash may return.
#[derive(Default)]
pub struct Earlier {
    /// With only the puts that were reported safe, and without the retirements that followed the last report.
    pub safe: Channel,
    /// The furthest that one channel can fall behind another: all are synced once a cursor has come alone.
    pub in_all: Channel,
    /// With the first half of the last put, and a mark there but no cursor.
    pub mid_put: Channel,
}

/// An open source. Dropping it is a crash.
pub struct Instance<'a, 'b> {
    pub driver: &'b mut Driver<'a>,
    source: Box<dyn Source>,
    /// How far it has handed over each stream that is announced and not retired.
    positions: BTreeMap<StreamName, u64>,
    polls: u32,
    pub puts: usize,
    /// How many of its puts ever become safe.
    pub safe_puts: usize,
    /// The last put, until it is safe.
    pending: Option<Put>,
}

impl<'a> Driver<'a> {
    pub fn new(subject: &'a mut dyn Subject) -> Result<Self> {
        let plan = subject.plan()?;
        let (fed, channels, earlier) = Default::default();
        Ok(Self { subject, plan, host: SimHost::new(1), fed, channels, earlier })
    }

    pub fn feed(&mut self) -> Result {
        self.fed += LOT;
        self.subject.feed(self.fed - LOT..self.fed)
    }

    /// Opens the source at the cursors of the first channel, which is never ahead of the second.
    pub fn open(&mut self, until_idle: bool) -> Result<Instance<'a, '_>> {
        let mut context = SourceContext { until_idle, ..source_context(self.host.clone()) };
        for (name, stream) in self.channels.iter().flat_map(|channel| &channel.record.streams) {
            context.resume.entry(name.clone()).or_insert_with(|| stream.cursor.clone());
            context.marks.entry(name.clone()).or_default().insert(stream.mark);
        }
        context.has_history = !context.resume.is_empty() || !self.channels[1].events.is_empty();
        let positions = context.resume.iter().map(|(name, at)| (name.clone(), at.position)).collect();
        let source = (self.plan.open)(context)?;
        let safe_puts = usize::MAX;
        Ok(Instance { driver: self, source, positions, polls: 0, puts: 0, safe_puts, pending: None })
    }

    pub fn audit(&self) -> Result {
        self.channels.iter().try_for_each(|channel| channel.audit(self.fed))
    }

    fn update(&mut self, stream: &str, change: &StreamUpdate) {
        for channel in &mut self.channels {
            channel.update(stream, change.clone());
        }
    }
}

impl Instance<'_, '_> {
    /// Polls once. `awaited` completes the sentence "gave up waiting for ...".
    pub fn poll(&mut self, awaited: &str) -> Result<Poll> {
        self.polls += 1;
        require(self.polls < POLLS_MAX, format!("gave up waiting for {awaited}"))?;
        let poll = self.source.poll(WAIT)?;
        if matches!(poll, Poll::Idle) {
            self.driver.host.advance(Duration::from_secs(1));
        }
        // As under the runtime, the source has read further by the time that it hears of safety.
        self.report_safe();
        Ok(poll)
    }

    /// Holds a put against the rules, and stores it in both channels.
    pub fn store(&mut self, put: Put) -> Result {
        let events = self.events_of(&put)?;
        for (stream, cursor) in &put.cursors {
            let had_events = self.driver.channels[0].events.iter().any(|event| event.stream == *stream);
            let is_reused = had_events && !self.positions.contains_key(stream);
            require(!is_reused, format!("the name {stream} is used again after its retirement"))?;
            self.advance(stream, cursor.position)?;
            self.driver.update(stream, &StreamUpdate::Cursor(cursor.clone()));
            self.driver.earlier.in_all = self.driver.channels[0].clone();
        }

        // The runtime may cut a put to fit a channel, but never between events that share a position.
        self.driver.earlier.mid_put = self.driver.channels[0].clone();
        if let Some(middle) = events.get(events.len() / 2) {
            let mid_put = &mut self.driver.earlier.mid_put;
            mid_put.store(&events[..events.partition_point(|event| event.position < middle.position)])?;
            mid_put.update(&middle.stream, StreamUpdate::Mark(middle.position));
        }

        self.driver.channels.iter_mut().try_for_each(|channel| channel.store(&events))?;
        if let Some(progress) = &put.progress {
            events.iter().try_for_each(|event| self.advance(&progress.stream, event.position))?;
            let ends_beyond = events.last().is_none_or(|last| last.position < progress.end.position);
            require(ends_beyond, "a put's end is not beyond its last event")?;
            self.advance(&progress.stream, progress.end.position)?;
            self.driver.update(&progress.stream, &StreamUpdate::Cursor(progress.end.clone()));
        }

        // The source is done with these streams, but the channels forget them only once the put is safe.
        self.positions.retain(|stream, _| !put.retired.contains(stream));
        self.puts += 1;
        self.pending = Some(put);
        Ok(())
    }

    /// Stops the source as the runtime does.
    pub fn stop(mut self) -> Result {
        let has_last_copy = self.driver.plan.input != Input::Replayable || self.source.begin_rescue();
        self.source.stop();
        while has_last_copy && let Poll::Put(put) = self.poll("the last put after a stop")? {
            self.store(put)?;
        }
        self.report_safe();
        self.source.close();
        Ok(())
    }

    fn events_of(&self, put: &Put) -> Result<Vec<Event>> {
        let stream = put.progress.as_ref().map(|progress| progress.stream.clone()).unwrap_or_default();
        let needs_stream = self.driver.plan.input == Input::Replayable && !put.batch.is_empty();
        let is_announced = self.positions.contains_key(&stream);
        require(is_announced || !needs_stream, format!("stream {stream:?} is not announced, or is retired"))?;
        let mut events = Vec::new();
        for (event, index) in put.batch.iter().zip(0..) {
            let position = match put.progress.as_ref().map(|progress| progress.positions) {
                Some(Positions::From(first)) => first + index,
                _ => event.offset(),
            };
            let body = tailrace_core::printable(event.body());
            let number = body.parse().map_err(|_| format!("the body \"{body}\" was never fed"))?;
            events.push(Event { stream: stream.clone(), position, number });
        }
        Ok(events)
    }

    fn advance(&mut self, stream: &str, to: u64) -> Result {
        let from = self.positions.insert(stream.into(), to).unwrap_or(0);
        require(to >= from, format!("the position in {stream} falls from {from} to {to}"))
    }

    fn report_safe(&mut self) {
        let Some(put) = self.pending.take() else { return };
        if self.puts > self.safe_puts {
            return;
        }
        if let Some(receipt) = put.receipt {
            self.source.on_safe(receipt);
        }
        let safe = self.driver.channels[0].clone();
        for stream in &put.retired {
            self.driver.update(stream, &StreamUpdate::Retire);
        }
        let now = &self.driver.channels[0];
        self.driver.earlier = Earlier { safe, in_all: now.clone(), mid_put: now.clone() };
    }
}
