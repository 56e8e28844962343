//! The contract of an interceptor that keeps no state. One that does is a [`Stateful`](crate::stateful::Stateful).

use std::sync::Arc;

use crate::{Batch, Event, Host, Tally};

/// Changes or drops events, behind a source or in front of a sink.
///
/// One event never fails its batch. An event that the interceptor may have had to mask or withhold, and could
/// not, must not go on: it is rejected, and so becomes a dead letter.
///
/// If a call panics, or its result is above the batch's [`growth_limit`](Batch::growth_limit), the runtime discards
/// all that the call did, and offers the events again in smaller batches. An event that fails alone becomes a dead
/// letter. Use [`Batch::grow`] to keep such a call from taking unbounded memory.
pub trait Interceptor: Send {
    /// Returns the events to keep. Of the rest, those not given to `reject` are counted as `dropped_by_NAME`.
    fn intercept(&mut self, batch: Batch, reject: Reject<'_>) -> Batch;

    /// Why it last failed on an event that it then passed on or dropped, for `tailrace test`. The words may quote
    /// the event.
    fn take_failure(&mut self) -> Option<String> {
        None
    }
}

/// Makes a dead letter of an event as the interceptor got it. A replay brings it to that interceptor again.
pub type Reject<'a> = &'a mut dyn FnMut(Event<'_>, Failure<'_>);

/// Why an interceptor rejects an event.
#[derive(Debug, Clone, Copy)]
pub struct Failure<'a> {
    /// What the monitoring port shows in place of the reason.
    pub kind: crate::ErrorKind,
    /// For logs and summaries, so it holds no event text.
    pub reason: &'a str,
    /// Further words, which may quote the event. They are shown only with the event itself.
    pub detail: Option<&'a str>,
}

impl Failure<'_> {
    /// For an event that would pass its [`growth_limit`](Batch::growth_limit).
    pub const OVERGROWN: Self = Self {
        kind: crate::ErrorKind::TooLarge,
        reason: "the result is too large: an event may grow by 32 MiB, or to twice its size, and to at most 256 MiB",
        detail: None,
    };
}

/// What an interceptor gets when it is opened.
#[derive(Clone)]
pub struct InterceptorContext {
    /// The interceptor's name in the configuration.
    pub name: String,
    /// Time and randomness.
    pub host: Arc<dyn Host>,
    /// The counts of the source that it belongs to.
    pub tally: Tally,
}
