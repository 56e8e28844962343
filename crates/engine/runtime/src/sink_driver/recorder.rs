//! What a sink and its interceptors may record between checkpoints.

use tailrace_core::channel::{Consumer, Destination};
use tailrace_core::interceptor::Failure;
use tailrace_core::plan::SinkPlan;
use tailrace_core::sink::{Changes, Recorder, SinkContext};
use tailrace_core::{Event, Gatherer, Reason, Result};

use super::resume;
use crate::dead_letters::Rejecter;
use crate::trail;

/// Dead letters travel in the intent, which should stay small.
const REJECTED_BYTES: usize = 1 << 20;

/// Passes a sink's state on to its channel, and gathers the dead letters of the current checkpoint.
pub struct SinkRecorder {
    consumer: Box<dyn Consumer>,
    destination: Destination,
    context: SinkContext,
    /// The trail of an event that has reached the sink.
    whole_trail: String,
    /// The dead letters of the current checkpoint.
    pub rejected: Gatherer,
}

impl SinkRecorder {
    pub fn new(consumer: Box<dyn Consumer>, plan: &SinkPlan, context: SinkContext) -> Self {
        let (destination, whole_trail) = (plan.destination.clone(), trail::of_all(&plan.interceptors));
        Self { consumer, destination, context, whole_trail, rejected: Gatherer::default() }
    }

    /// Makes a dead letter of an event. `trail` is the event's, unless it was the sink that rejected it.
    pub fn reject_after(&mut self, trail: Option<&str>, event: Event<'_>, failure: Failure<'_>) {
        self.reject_as_taken(event, failure);
        if self.context.is_intercepted {
            let trail = trail.unwrap_or(&self.whole_trail);
            self.rejected.header(resume::HEADER, &resume::header(self.context.channel_id, trail));
        }
    }

    /// Makes a dead letter of an event as it came from the channel. If it was replayed, it keeps its trail.
    pub fn reject_as_taken(&mut self, event: Event<'_>, failure: Failure<'_>) {
        let SinkContext { name, host, .. } = &self.context;
        Rejecter::Sink(name.clone()).label(event, failure, host.unix_millis(), &mut self.rejected);
    }

    /// Whether it holds so many dead letters that the checkpoint should come now.
    pub fn is_full(&self) -> bool {
        self.rejected.size() >= REJECTED_BYTES
    }
}

impl Recorder for SinkRecorder {
    fn record(&mut self, changes: Changes) -> Result<()> {
        self.consumer.record(&self.destination, changes)
    }

    fn reject(&mut self, event: Event<'_>, reason: &Reason) {
        self.reject_after(None, event, Failure { kind: reason.kind, reason: &reason.text, detail: None });
    }

    fn has_rejected(&self) -> bool {
        !self.rejected.is_empty()
    }
}
