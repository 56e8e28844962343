//! Copying the groups of a regex into headers.

use tailrace_core::Batch;
use tailrace_core::plan::{Component, InterceptorPlan};
use tailrace_core::settings::Settings;
use tailrace_java::{Captures, DatePattern, Regex, default_zone};

use crate::{GiveUp, Limit, regex_plan};

pub const COMPONENT: Component<InterceptorPlan> = Component {
    name: "regex_extractor",
    classes: &["org.apache.flume.interceptor.RegexExtractorInterceptor$Builder"],
    summary: "Copies the groups of the body's first match into headers.",
    configure,
};

const PASS_THROUGH: &str = "org.apache.flume.interceptor.RegexExtractorInterceptorPassThroughSerializer";
const MILLIS: &str = "org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer";

#[derive(Clone)]
struct Serializer {
    header: String,
    /// Set if the group is a date to turn into milliseconds.
    pattern: Option<DatePattern>,
}

fn configure(settings: &mut Settings) -> InterceptorPlan {
    let regex = settings.key("regex", "Searched for in the body.").needed().parsed("regex", Regex::new);
    let names: Vec<String> = settings.key("serializers", "One name for each group, in order.").required();
    let serializers: Vec<_> = names.iter().map(|name| serializer(settings, name, true)).collect();
    serializer(settings, "<name>", false);
    if let Some(unused) = regex.as_ref().and_then(|regex| names.get(regex.group_count())) {
        let why = format!("the regex has no group for serializer {unused}, so it sets nothing");
        settings.warn("serializers", why);
    }
    let zone = default_zone(&settings.environment);
    regex_plan(regex.map(|regex| (regex, serializers, zone)), |(regex, serializers, zone), context| {
        let mut bad_time =
            context.trouble("bad_time", "a date does not fit its pattern, so its header is not set");
        let (mut captures, mut digits) = (Captures::default(), itoa::Buffer::new());
        move |batch: Batch, give_up: GiveUp<'_>| {
            let batch = batch.grow(|event, edit| {
                match regex.captures(event.body(), &mut captures) {
                    Ok(true) => {}
                    Ok(false) => return,
                    Err(_) => {
                        give_up(event, Limit::Backtracking);
                        return edit.discard();
                    }
                }
                for (Serializer { header, pattern }, group) in serializers.iter().zip(1..) {
                    let Some(range) = captures.get(group) else { continue };
                    let text = String::from_utf8_lossy(&event.body()[range]);
                    match pattern.as_ref().map(|pattern| pattern.parse(&text, &zone)) {
                        None => edit.set_header(header, &text),
                        Some(Some(millis)) => edit.set_header(header, digits.format(millis)),
                        Some(None) => bad_time.note(event),
                    }
                }
            });
            bad_time.flush();
            batch
        }
    })
}

/// Reads one serializer's keys. One that is not `listed` only declares them, for the reference page.
fn serializer(settings: &mut Settings, name: &str, listed: bool) -> Serializer {
    let key = |last: &str| format!("serializers.{name}.{last}");
    let header = settings.key(&key("name"), "The header to set.");
    let header = if listed { header.required() } else { header.optional().unwrap_or_default() };
    let kinds = [("DEFAULT", false), (PASS_THROUGH, false), (MILLIS, true)];
    let is_date =
        settings.key(&key("type"), "Whether to copy the group, or read it as a date.").choice(kinds);
    let pattern = (is_date || !listed).then(|| {
        let pattern =
            settings.key(&key("pattern"), "The date's Joda-Time pattern, read in the default zone.");
        if listed { pattern.needed() } else { pattern }.parsed("date pattern", DatePattern::joda)
    });
    Serializer { header, pattern: pattern.flatten() }
}
