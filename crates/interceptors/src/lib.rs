//! Flume's interceptors and the built-ins that stand in for custom Java.
//!
//! None of them fails a batch. An event that one cannot handle is passed on or dropped as its settings
//! say, and [`Trouble`] counts it.

mod content_header;
mod headers;
mod json;
mod regex_extractor;
mod regex_filter;
mod search_replace;
#[cfg(test)]
mod tests;

use tailrace_core::plan::{InterceptorPlan, Registry};
use tailrace_core::settings::Settings;
use tailrace_core::source::{Interceptor, InterceptorContext};
use tailrace_core::{Batch, Error, Trouble};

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

impl<F: FnMut(Batch) -> Batch + Send> Interceptor for Function<F> {
    fn intercept(&mut self, batch: Batch) -> Batch {
        (self.0)(batch)
    }
}

/// The plan of an interceptor that is a closure. `open` gets its own copy of `settings`, which are
/// `None` only after a configuration error.
fn plan<S, F>(settings: Option<S>, open: fn(S, InterceptorContext) -> F) -> InterceptorPlan
where
    S: Clone + Send + Sync + 'static,
    F: FnMut(Batch) -> Batch + Send + 'static,
{
    InterceptorPlan::new(move |context| {
        let settings =
            settings.clone().ok_or_else(|| Error::fatal("the interceptor's settings have errors"))?;
        Ok(Function(open(settings, context)))
    })
}

fn preserve_existing(settings: &mut Settings, default: bool) -> bool {
    settings.key("preserveExisting", "Keep a value that the event already has.").flag(default)
}

fn too_complex(context: &InterceptorContext, fate: &str) -> Trouble {
    context.trouble(
        "regex_gave_up",
        &format!("the regex backtracks too much and needs simplifying; the event is {fate}"),
    )
}
