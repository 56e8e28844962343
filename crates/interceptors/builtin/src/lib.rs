//! Flume's interceptors and the built-ins that stand in for custom Java.
//!
//! None of them fails a batch. An event that one cannot handle is passed on or dropped as its settings
//! say, or becomes a dead letter, and [`Trouble`] counts it.

mod content_header;
mod headers;
mod json;
mod regex_extractor;
mod regex_filter;
mod search_replace;
#[cfg(test)]
mod tests;

use tailrace_core::interceptor::{Failure, Interceptor, InterceptorContext, Reject};
use tailrace_core::plan::{InterceptorPlan, Registry};
use tailrace_core::settings::Settings;
use tailrace_core::{Batch, Error, Event, Trouble};

/// Adds this crate's interceptors.
pub fn register(registry: &mut Registry) {
    registry.interceptors.extend([
        headers::TIMESTAMP,
        headers::HOST,
        headers::STATIC,
        headers::REMOVE_HEADER,
        headers::UUID,
        search_replace::COMPONENT,
        regex_filter::COMPONENT,
        regex_extractor::COMPONENT,
        json::header::COMPONENT,
        json::filter::COMPONENT,
        content_header::COMPONENT,
    ]);
}

struct Function<F>(F);

impl<F: FnMut(Batch, Reject<'_>) -> Batch + Send> Interceptor for Function<F> {
    fn intercept(&mut self, batch: Batch, reject: Reject<'_>) -> Batch {
        (self.0)(batch, reject)
    }
}

/// The plan of an interceptor that is a closure. `open` gets its own copy of `settings`, which are
/// `None` only after a configuration error.
fn rejecting_plan<S, F>(
    settings: Option<S>,
    open: impl Fn(S, InterceptorContext) -> F + Send + Sync + 'static,
) -> InterceptorPlan
where
    S: Clone + Send + Sync + 'static,
    F: FnMut(Batch, Reject<'_>) -> Batch + Send + 'static,
{
    InterceptorPlan::new(move |context| {
        let settings =
            settings.clone().ok_or_else(|| Error::fatal("the interceptor's settings have errors"))?;
        Ok(Function(open(settings, context)))
    })
}

/// The same, for one that makes no dead letters.
fn plan<S, F>(settings: Option<S>, open: fn(S, InterceptorContext) -> F) -> InterceptorPlan
where
    S: Clone + Send + Sync + 'static,
    F: FnMut(Batch) -> Batch + Send + 'static,
{
    rejecting_plan(settings, move |settings, context| {
        let mut intercept = open(settings, context);
        move |batch: Batch, _: Reject<'_>| intercept(batch)
    })
}

fn preserve_existing(settings: &mut Settings, default: bool) -> bool {
    settings.key("preserveExisting", "Keep a value that the event already has.").flag(default)
}

/// The events on which a regex gave up. It may be there to mask, withhold or route them, so they do not go on.
struct GaveUp(Trouble);

impl GaveUp {
    const REASON: &str = "the regex backtracks too much and needs simplifying";

    fn new(context: &InterceptorContext) -> Self {
        Self(context.trouble("regex_gave_up", &format!("{}; the event is a dead letter", Self::REASON)))
    }

    /// The caller also leaves the event out of its batch.
    fn reject(&mut self, event: Event<'_>, reject: Reject<'_>) {
        self.0.note(event);
        reject(event, Failure { reason: Self::REASON, detail: None });
    }

    fn flush(&mut self) {
        self.0.flush();
    }
}
