//! Choosing a header's value by what the body contains.

use memchr::memmem::Finder;
use tailrace_core::Batch;
use tailrace_core::plan::{Component, InterceptorPlan};
use tailrace_core::settings::Settings;
use tailrace_java::{Regex, TooComplex};

use crate::{GiveUp, Limit, preserve_existing, regex_plan};

pub const COMPONENT: Component<InterceptorPlan> = Component {
    name: "content_header",
    classes: &[],
    summary: "Sets a header by the first rule that the body meets, to route by content.",
    configure,
};

#[derive(Clone)]
struct Rule {
    contains: Option<Finder<'static>>,
    starts_with: Option<String>,
    regex: Option<Regex>,
    value: String,
}

impl Rule {
    fn read(settings: &mut Settings, name: &str) -> Self {
        let key = |last: &str| format!("rules.{name}.{last}");
        let contains =
            settings.key(&key("contains"), "Text that the body must contain.").optional::<String>();
        Self {
            contains: contains.map(|text| Finder::new(&text).into_owned()),
            starts_with: settings.key(&key("startsWith"), "Text that the body must start with.").optional(),
            regex: settings.key(&key("regex"), "What must be found in the body.").parsed("regex", Regex::new),
            value: (settings.key(&key("value"), "The header's value.").shown_default("the rule's name"))
                .text(name),
        }
    }

    fn is_met(&self, body: &[u8]) -> Result<bool, TooComplex> {
        Ok(self.starts_with.as_ref().is_none_or(|start| body.starts_with(start.as_bytes()))
            && self.contains.as_ref().is_none_or(|finder| finder.find(body).is_some())
            && self.regex.as_ref().map_or(Ok(true), |regex| regex.is_found(body))?)
    }
}

fn first_met<'a>(rules: &'a [Rule], body: &[u8]) -> Result<Option<&'a Rule>, TooComplex> {
    for rule in rules {
        if rule.is_met(body)? {
            return Ok(Some(rule));
        }
    }
    Ok(None)
}

fn configure(settings: &mut Settings) -> InterceptorPlan {
    let header: String = settings.key("header", "The header to set.").required();
    let names: Vec<String> =
        settings.key("rules", "The names of the rules, in the order to try them.").required();
    let rules: Vec<_> = names.iter().map(|name| Rule::read(settings, name)).collect();
    // Declares the keys for the reference page.
    Rule::read(settings, "<rule>");
    for name in names {
        let has_test = |test: &str| settings.has(&format!("rules.{name}.{test}"));
        if !["contains", "startsWith", "regex"].into_iter().any(has_test) {
            let problem = settings.error("rules", format!("rule {name} tests nothing"));
            problem.help(format!("set rules.{name}.contains, rules.{name}.startsWith or rules.{name}.regex"));
        }
    }
    let help = "The value when no rule is met. Without it the header is left as it is.";
    let default: Option<String> = settings.key("default", help).optional();
    let preserve = preserve_existing(settings, false);
    regex_plan(Some((header, rules, default, preserve)), |(header, rules, default, preserve), _| {
        move |batch: Batch, give_up: GiveUp<'_>| {
            batch.rewrite(|event, edit| {
                if preserve && event.header(&header).is_some() {
                    return;
                }
                let Ok(rule) = first_met(&rules, event.body()) else {
                    give_up(event, Limit::Backtracking);
                    return edit.discard();
                };
                if let Some(value) = rule.map(|rule| &rule.value).or(default.as_ref()) {
                    edit.set_header(&header, value);
                }
            })
        }
    })
}
