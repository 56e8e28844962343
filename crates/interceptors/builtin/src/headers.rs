//! The interceptors that never look at a body.

use std::collections::BTreeSet;
use std::fmt::Write;

use tailrace_core::Batch;
use tailrace_core::plan::{Component, InterceptorPlan};
use tailrace_core::settings::Settings;
use tailrace_java::{Regex, local_host};

use crate::{GiveUp, Limit, plan, preserve_existing, regex_plan};

pub const TIMESTAMP: Component<InterceptorPlan> = Component {
    name: "timestamp",
    classes: &["org.apache.flume.interceptor.TimestampInterceptor$Builder"],
    summary: "Sets a header to the current time, in milliseconds since 1970.",
    configure: |settings| {
        plan(Some(Target::read(settings, "headerName", "timestamp", false)), |target, context| {
            move |batch| target.set(batch, &context.host.unix_millis().to_string())
        })
    },
};

pub const HOST: Component<InterceptorPlan> = Component {
    name: "host",
    classes: &["org.apache.flume.interceptor.HostInterceptor$Builder"],
    summary: "Sets a header to this machine's address or name.",
    configure: |settings| {
        let target = Target::read(settings, "hostHeader", "host", false);
        let use_ip =
            settings.key("useIP", "Use the address; false gives the canonical host name.").flag(true);
        plan(Some((target, use_ip)), |(target, use_ip), _| {
            let host = local_host();
            if host.address.is_none() {
                tracing::warn!("the host name {} does not resolve, so it is used as it is", host.name);
            }
            let value = host.address.as_ref().filter(|_| use_ip).unwrap_or(&host.canonical_name);
            move |batch| target.set(batch, value)
        })
    },
};

pub const STATIC: Component<InterceptorPlan> = Component {
    name: "static",
    classes: &["org.apache.flume.interceptor.StaticInterceptor$Builder"],
    summary: "Sets a header to a fixed value.",
    configure: |settings| {
        let target = Target::read(settings, "key", "key", true);
        let value = settings.key("value", "The header's value.").text("value");
        plan(Some((target, value)), |(target, value), _| move |batch| target.set(batch, &value))
    },
};

pub const REMOVE_HEADER: Component<InterceptorPlan> = Component {
    name: "remove_header",
    classes: &["org.apache.flume.interceptor.RemoveHeaderInterceptor$Builder"],
    summary: "Removes headers by name or by regex.",
    configure: remove_header,
};

pub const UUID: Component<InterceptorPlan> = Component {
    name: "uuid",
    classes: &["org.apache.flume.sink.solr.morphline.UUIDInterceptor$Builder"],
    summary: "Sets a header to a random UUID.",
    configure: uuid,
};

/// The header that an interceptor sets.
#[derive(Clone)]
struct Target {
    name: String,
    preserve: bool,
}

impl Target {
    fn read(settings: &mut Settings, key: &str, default: &str, preserve: bool) -> Self {
        Self {
            name: settings.key(key, "The header to set.").text(default),
            preserve: preserve_existing(settings, preserve),
        }
    }

    fn set(&self, batch: Batch, value: &str) -> Batch {
        if self.preserve {
            batch.with_default_header(&self.name, value)
        } else {
            batch.with_header(&self.name, value)
        }
    }
}

fn remove_header(settings: &mut Settings) -> InterceptorPlan {
    const SEPARATOR: &str = r"\s*,\s*";
    let one: Option<String> = settings.key("withName", "One header to remove.").optional();
    let list: Option<String> = settings.key("fromList", "Several headers to remove.").optional();
    let separator = settings.key("fromListSeparator", "The regex that splits `fromList`.");
    let separator = separator.shown_default(SEPARATOR).parsed("regex", Regex::new);
    let matching =
        settings.key("matching", "Remove headers whose whole name matches.").parsed("regex", Regex::new);
    let mut names = Vec::from_iter(one);
    if let (Some(list), Some(separator)) = (list, separator.or_else(|| Regex::new(SEPARATOR).ok())) {
        let mut rest = list.as_str();
        while let Some(gap) = separator.find(rest).ok().flatten().filter(|gap| gap.end > 0) {
            names.push(rest[..gap.start].to_owned());
            rest = &rest[gap.end..];
        }
        names.push(rest.to_owned());
    }
    regex_plan(Some((names, matching)), |(names, matching), _| {
        move |batch: Batch, give_up: GiveUp<'_>| {
            let mut undecided = BTreeSet::new();
            let batch = batch.without_headers(|header| {
                if names.iter().any(|name| name == header) {
                    return true;
                }
                let Some(regex) = &matching else { return false };
                regex.matches(header).unwrap_or_else(|_| {
                    undecided.insert(header.to_owned());
                    false
                })
            });
            if undecided.is_empty() {
                return batch;
            }
            batch.rewrite(|event, edit| {
                if event.headers().any(|(header, _)| undecided.contains(header)) {
                    give_up(event, Limit::Backtracking);
                    edit.discard();
                }
            })
        }
    })
}

fn uuid(settings: &mut Settings) -> InterceptorPlan {
    let target = Target::read(settings, "headerName", "id", true);
    let prefix: String =
        settings.key("prefix", "Text to put before the UUID.").optional().unwrap_or_default();
    plan(Some((target, prefix)), |(target, prefix), context| {
        // One generator has 64 bits of state, too few for a fleet's ids never to meet.
        let [mut high, mut low] = [(); 2].map(|()| fastrand::Rng::with_seed(context.host.random()));
        let mut id = prefix.clone();
        move |batch: Batch| {
            batch.rewrite(|event, edit| {
                if target.preserve && event.header(&target.name).is_some() {
                    return;
                }
                let (high, low) = (high.u64(..), low.u64(..));
                let (time, middle, versioned) = (high >> 32, high >> 16 & 0xffff, high & 0xfff | 0x4000);
                let (variant, node) = (low >> 50 | 0x8000, low & 0xffff_ffff_ffff);
                id.truncate(prefix.len());
                _ = write!(id, "{time:08x}-{middle:04x}-{versioned:04x}-{variant:04x}-{node:012x}");
                edit.set_header(&target.name, &id);
            })
        }
    })
}
