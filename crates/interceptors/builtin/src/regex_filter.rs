//! Keeping or dropping events by regex.

use tailrace_core::Batch;
use tailrace_core::plan::{Component, InterceptorPlan};
use tailrace_core::settings::Settings;
use tailrace_java::{Charset, Regex};

use crate::search_replace::as_utf8;
use crate::{GiveUp, Limit, regex_plan};

pub const COMPONENT: Component<InterceptorPlan> = Component {
    name: "regex_filter",
    classes: &["org.apache.flume.interceptor.RegexFilteringInterceptor$Builder"],
    summary: "Keeps the events whose body contains a match, or drops them.",
    configure,
};

fn configure(settings: &mut Settings) -> InterceptorPlan {
    let regex = settings.key("regex", "Searched for anywhere in the body.").shown_default(".*");
    let regex = regex.parsed("regex", Regex::new).or_else(|| Regex::new(".*").ok());
    let exclude = settings.key("excludeEvents", "Drop the events that match, and keep the rest.").flag(false);
    // Flume decodes with the JVM's default charset here.
    let stated = settings.environment.properties.get("file.encoding");
    let charset = stated.and_then(|name| Charset::named(name)).unwrap_or_default();
    regex_plan(regex.map(|regex| (regex, exclude, charset)), |(regex, exclude, charset), _| {
        move |batch: Batch, give_up: GiveUp<'_>| {
            batch.filter(|event| match regex.is_found(as_utf8(event.body(), charset)) {
                Ok(is_found) => is_found != exclude,
                Err(_) => {
                    give_up(event, Limit::Backtracking);
                    false
                }
            })
        }
    })
}
