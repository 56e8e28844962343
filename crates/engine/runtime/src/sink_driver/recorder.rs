//! What a sink and its interceptors may record between checkpoints.

use std::sync::Arc;

use tailrace_core::channel::{Consumer, Destination};
use tailrace_core::interceptor::Failure;
use tailrace_core::plan::SinkPlan;
use tailrace_core::sink::{Changes, Recorder, SinkContext};
use tailrace_core::{Event, Host, Reason, Result};

use super::resume;
use crate::dead_letters::Rejected;

/// Dead letters travel in the intent, which should stay small.
const REJECTED_BYTES: usize = 1 << 20;

/// Passes a sink's state on to its channel, and gathers the dead letters of the current checkpoint.
pub struct SinkRecorder {
    consumer: Box<dyn Consumer>,
    destination: Destination,
    sink: String,
    host: Arc<dyn Host>,
    /// The [`resume::HEADER`] of what the sink itself rejects, if it has interceptors.
    resume_at: Option<String>,
    rejected: Rejected,
}

impl SinkRecorder {
    pub fn new(consumer: Box<dyn Consumer>, plan: &SinkPlan, context: &SinkContext) -> Self {
        Self {
            consumer,
            destination: plan.destination.clone(),
            sink: context.name.clone(),
            host: context.host.clone(),
            resume_at: context.is_intercepted.then(|| resume::at_sink(context.channel_id)),
            rejected: Rejected::default(),
        }
    }

    /// Makes a dead letter of an event that an interceptor rejects.
    pub fn reject_in_chain(&mut self, event: Event<'_>, failure: Failure<'_>, resume_at: &str) {
        self.rejected.push_from_sink(event, &self.sink, failure, self.host.unix_millis());
        self.rejected.header(resume::HEADER, resume_at);
    }

    /// Whether it holds so many dead letters that the checkpoint should come now.
    pub fn is_full(&self) -> bool {
        self.rejected.size() >= REJECTED_BYTES
    }

    pub fn take_rejected(&mut self) -> Rejected {
        std::mem::take(&mut self.rejected)
    }
}

impl Recorder for SinkRecorder {
    fn record(&mut self, changes: Changes) -> Result<()> {
        self.consumer.record(&self.destination, changes)
    }

    fn reject(&mut self, event: Event<'_>, reason: &Reason) {
        let failure = Failure { kind: reason.kind, reason: &reason.text, detail: None };
        self.rejected.push_from_sink(event, &self.sink, failure, self.host.unix_millis());
        if let Some(resume_at) = &self.resume_at {
            self.rejected.header(resume::HEADER, resume_at);
        }
    }

    fn has_rejected(&self) -> bool {
        self.rejected.len() > 0
    }
}
