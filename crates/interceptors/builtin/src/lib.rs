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
use tailrace_core::{Batch, ErrorKind, Event, Trouble};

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

const GAVE_UP: &str = "the regex backtracks too much and needs simplifying";

/// Makes a dead letter of an event on which a regex gave up. The regex may be there to mask, withhold or route the
/// event, so the caller leaves it out of its batch.
type GiveUp<'a> = &'a mut dyn FnMut(Event<'_>, Limit);

/// What a regex gave up at.
enum Limit {
    Backtracking,
    /// The replacements would pass the [`Batch::growth_limit`].
    Growth,
}

struct Function<F> {
    intercept: F,
    gave_up: Trouble,
}

impl<F: FnMut(Batch, GiveUp<'_>) -> Batch + Send> Interceptor for Function<F> {
    fn intercept(&mut self, batch: Batch, reject: Reject<'_>) -> Batch {
        let batch = (self.intercept)(batch, &mut |event, limit| match limit {
            Limit::Backtracking => {
                self.gave_up.note(event);
                reject(event, Failure { kind: ErrorKind::BadInput, reason: GAVE_UP, detail: None });
            }
            Limit::Growth => reject(event, Failure::OVERGROWN),
        });
        self.gave_up.flush();
        batch
    }
}

/// The plan of an interceptor that is a closure. `open` gets its own copy of `settings`, which are
/// `None` only after a configuration error.
fn regex_plan<S, F>(
    settings: Option<S>,
    open: impl Fn(S, InterceptorContext) -> F + Send + Sync + 'static,
) -> InterceptorPlan
where
    S: Clone + Send + Sync + 'static,
    F: FnMut(Batch, GiveUp<'_>) -> Batch + Send + 'static,
{
    InterceptorPlan::new(move |context| {
        let broken = || ErrorKind::Configuration.fatal("the interceptor's settings have errors");
        let settings = settings.clone().ok_or_else(broken)?;
        let gave_up = context.trouble("regex_gave_up", &format!("{GAVE_UP}; the event is a dead letter"));
        Ok(Function { intercept: open(settings, context), gave_up })
    })
}

/// The same, for one that has no regex, and so makes no dead letters.
fn plan<S, F>(settings: Option<S>, open: fn(S, InterceptorContext) -> F) -> InterceptorPlan
where
    S: Clone + Send + Sync + 'static,
    F: FnMut(Batch) -> Batch + Send + 'static,
{
    regex_plan(settings, move |settings, context| {
        let mut intercept = open(settings, context);
        move |batch: Batch, _: GiveUp<'_>| intercept(batch)
    })
}

fn preserve_existing(settings: &mut Settings, default: bool) -> bool {
    settings.key("preserveExisting", "Keep a value that the event already has.").flag(default)
}
