//! Dropping or labelling bodies that are not JSON.

use tailrace_core::Batch;
use tailrace_core::plan::{Component, InterceptorPlan};
use tailrace_core::settings::Settings;

use crate::plan;
use tailrace_json::Scanner;
use tailrace_json::lex::start;

pub const COMPONENT: Component<InterceptorPlan> = Component {
    name: "json_filter",
    classes: &[],
    summary: "Drops events whose body is not valid JSON, or labels them for a selector to divert.",
    configure,
};

#[derive(Clone)]
struct Check {
    scanner: Scanner,
    required: Vec<usize>,
    /// The bytes that the value may start with, or none for any.
    openers: &'static [u8],
}

impl Check {
    fn passes(&mut self, body: &[u8]) -> bool {
        (self.openers.is_empty() || body.get(start(body)).is_some_and(|first| self.openers.contains(first)))
            && self.scanner.scan(body)
            && self.required.iter().all(|slot| self.scanner.field(body, *slot).is_some())
    }
}

fn configure(settings: &mut Settings) -> InterceptorPlan {
    let shapes = [("object", &b"{"[..]), ("objectOrArray", b"{["), ("any", b"")];
    let openers = settings.key("accept", "The kinds of JSON value that count as valid.").choice(shapes);
    let help = "Fields that must be present and not null, such as `ts common.uid`.";
    let paths: Vec<String> = settings.key("requiredFields", help).optional().unwrap_or_default();
    let mut scanner = Scanner::default();
    let required = paths.iter().map(|path| scanner.want(path)).collect();
    let help = "Drop an invalid event, or keep it and set `header` to `value`.";
    let divert = settings.key("onInvalid", help).choice([("drop", false), ("divert", true)]);
    let header = settings.key("header", "The header that labels a diverted event.").text("json");
    let value = settings.key("value", "That header's value.").text("invalid");
    for key in ["header", "value"] {
        if !divert && settings.has(key) {
            let problem = settings.error(key, format!("{key} is set, but invalid events would be dropped"));
            problem.help(format!("set onInvalid = divert, or remove {key}"));
        }
    }
    let label = divert.then_some((header, value));
    plan(Some((Check { scanner, required, openers }, label)), |(mut check, label), context| {
        let fate = if label.is_some() { "diverted" } else { "dropped" };
        let mut invalid = context
            .trouble("invalid_json", &format!("a body is not the JSON asked for; the event is {fate}"));
        move |batch: Batch| {
            let batch = batch.rewrite(|event, edit| {
                if !check.passes(event.body()) {
                    invalid.note(event);
                    match &label {
                        Some((header, value)) => edit.set_header(header, value),
                        None => edit.discard(),
                    }
                }
            });
            invalid.flush();
            batch
        }
    })
}
