//! Rewriting bodies by regex.

use std::borrow::Cow;

use tailrace_core::Batch;
use tailrace_core::plan::{Component, InterceptorPlan};
use tailrace_core::settings::Settings;
use tailrace_java::{Captures, Charset, OnMalformed, Regex, Replacement};

use crate::{GiveUp, Limit, regex_plan};

pub const COMPONENT: Component<InterceptorPlan> = Component {
    name: "search_replace",
    classes: &["org.apache.flume.interceptor.SearchAndReplaceInterceptor$Builder"],
    summary: "Replaces every match of a regex in the body.",
    configure,
};

fn configure(settings: &mut Settings) -> InterceptorPlan {
    let regex = settings.key("searchPattern", "What to replace.").needed().parsed("regex", Regex::new);
    let read =
        |text: &str| regex.as_ref().map_or(Ok(Replacement::default()), |regex| regex.replacement(text));
    let help = "The replacement, in which `$1` and `${name}` are groups. Without it, matches are removed.";
    let replacement = settings.key("replaceString", help).code().parsed("text", read).unwrap_or_default();
    let charset = settings.key("charset", "The charset of bodies.").or(Charset::UTF_8);
    regex_plan(regex.map(|regex| (regex, replacement, charset)), |(regex, replacement, charset), _| {
        let mut captures = Captures::default();
        move |batch: Batch, give_up: GiveUp<'_>| {
            let (mut body, limit) = (Vec::new(), batch.growth_limit());
            batch.grow(|event, edit| {
                body.clear();
                let text = as_utf8(event.body(), charset);
                match regex.replace_all(text, &replacement, &mut captures, &mut body, limit) {
                    Ok(false) => {}
                    Ok(true) if body.len() > limit => {
                        give_up(event, Limit::Growth);
                        edit.discard();
                    }
                    Ok(true) if charset == Charset::UTF_8 => edit.set_body(&body),
                    Ok(true) => edit.set_body(&charset.encode(&String::from_utf8_lossy(&body))),
                    Err(_) => {
                        give_up(event, Limit::Backtracking);
                        edit.discard();
                    }
                }
            })
        }
    })
}

/// A body as UTF-8. One that is meant to be UTF-8 already keeps its stray bytes.
pub fn as_utf8(body: &[u8], charset: Charset) -> Cow<'_, [u8]> {
    match (charset != Charset::UTF_8).then(|| charset.decode(body, OnMalformed::Replace)) {
        Some(Ok(Cow::Owned(text))) => Cow::Owned(text.into_bytes()),
        _ => Cow::Borrowed(body),
    }
}
