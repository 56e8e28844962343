//! Calls an interceptor so that a panic or an outsized result costs only the event that caused it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tailrace_core::interceptor::{Failure, Interceptor, InterceptorContext};
use tailrace_core::plan::{InterceptorPlan, Opener};
use tailrace_core::{Batch, ErrorKind, Event, Result};

const PANICKED: Failure<'_> =
    Failure { kind: ErrorKind::Bug, reason: "it was stopped by a bug in Tailrace", detail: None };

/// An interceptor that keeps no state, so that a call which went wrong can be made again.
pub(crate) struct Guarded {
    interceptor: Box<dyn Interceptor>,
    open: Opener<InterceptorContext, dyn Interceptor>,
    context: InterceptorContext,
}

/// The events cannot be handled together. Nothing has happened to them, and fewer at a time may succeed.
pub(crate) struct TooMany;

/// An event that is to become a dead letter, unless the call that rejected it is discarded.
pub(crate) struct Rejection {
    /// That one event.
    pub event: Batch,
    kind: ErrorKind,
    reason: String,
    detail: Option<String>,
}

impl Guarded {
    pub fn open(plan: &InterceptorPlan, context: InterceptorContext) -> Result<Self> {
        Ok(Self { interceptor: (plan.open)(context.clone())?, open: plan.open.clone(), context })
    }

    /// See [`Interceptor::take_failure`].
    pub fn take_failure(&mut self) -> Option<String> {
        Some(reason_of(&self.context.name, &self.interceptor.take_failure()?))
    }

    /// The events that it keeps, and those that it rejects. A batch of one event is never too many.
    pub fn intercept(&mut self, batch: &Batch) -> Result<(Batch, Vec<Rejection>), TooMany> {
        let name = &self.context.name;
        let rejection = |event: Event<'_>, failure: Failure<'_>| {
            Rejection::new(event, Failure { reason: &reason_of(name, failure.reason), ..failure })
        };
        let mut rejected = Vec::new();
        let mut reject = |event: Event<'_>, failure: Failure<'_>| rejected.push(rejection(event, failure));
        let outcome =
            catch_unwind(AssertUnwindSafe(|| self.interceptor.intercept(batch.clone(), &mut reject)));
        let failure = match outcome {
            Ok(kept) if kept.size() <= batch.growth_limit() => return Ok((kept, rejected)),
            Ok(_) => Failure::OVERGROWN,
            Err(_) => {
                // Its buffers may be half changed. If no new one can be had, the old one is still better than none.
                if let Ok(fresh) = (self.open)(self.context.clone()) {
                    self.interceptor = fresh;
                }
                PANICKED
            }
        };
        if batch.len() > 1 {
            return Err(TooMany);
        }
        Ok((Batch::default(), batch.iter().map(|event| rejection(event, failure)).collect()))
    }
}

/// Why an interceptor rejected an event, with the further words that may quote it.
pub fn explanation(Failure { reason, detail, .. }: Failure<'_>) -> String {
    detail.map_or_else(|| reason.to_owned(), |detail| format!("{reason} ({detail})"))
}

impl Rejection {
    pub fn new(event: Event<'_>, failure: Failure<'_>) -> Self {
        let Failure { kind, reason, detail } = failure;
        Self { event: event.alone(), kind, reason: reason.to_owned(), detail: detail.map(str::to_owned) }
    }

    /// Hands the event and the reason to whoever makes the dead letter.
    pub fn tell(&self, reject: impl FnOnce(Event<'_>, Failure<'_>)) {
        if let Some(event) = self.event.get(0) {
            reject(event, Failure { kind: self.kind, reason: &self.reason, detail: self.detail.as_deref() });
        }
    }
}

/// A dead letter's reason, from the words of the interceptor that rejects it.
pub(crate) fn reason_of(interceptor: &str, words: &str) -> String {
    format!("interceptor \"{interceptor}\": {words}")
}
