//! Channel selectors and sink groups.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tailrace_core::plan::{AgentPlan, Group, GroupPolicy, Selector, SourceNode};
use tailrace_core::settings::{Settings, Severity};

use crate::lists::{keep_known, list, names};

/// Reads a source's `selector.` keys.
pub fn selector(settings: &mut Settings, channels: &[String]) -> Selector {
    const TYPES: [(&str, &str); 3] = [
        ("replicating", "org.apache.flume.channel.ReplicatingChannelSelector"),
        ("multiplexing", "org.apache.flume.channel.MultiplexingChannelSelector"),
        ("load_balancing", "org.apache.flume.channel.LoadBalancingChannelSelector"),
    ];
    let kind = type_of(settings, "selector.type", "How events are shared among the channels.", &TYPES);
    let known = |settings: &mut Settings, key: &str, names| {
        keep_known(settings, key, names, channels, "the source's channels")
    };
    let one = |settings: &mut Settings, key, help| {
        let names = list(settings, key, help, false);
        known(settings, key, names)
    };
    let family = |settings: &mut Settings, prefix: &str, help| -> BTreeMap<_, _> {
        let lists = settings.family(&format!("{prefix}<value>"), help).into_iter();
        lists
            .map(|(value, list)| (value.clone(), known(settings, &format!("{prefix}{value}"), names(&list))))
            .collect()
    };
    let replicating = |settings: &mut Settings| Selector::Replicating {
        optional: one(settings, "selector.optional", "replicating: channels that are skipped while full."),
    };
    let multiplexing = |settings: &mut Settings| {
        let help = "multiplexing: the header that decides.";
        let header = settings.key("selector.header", help).text("flume.selector.header");
        let help = "multiplexing: the channels for this exact value.";
        let mapping = family(settings, "selector.mapping.", help);
        let help = "multiplexing: further channels for this value, skipped while full.";
        let optional = family(settings, "selector.optional.", help);
        let default = one(settings, "selector.default", "multiplexing: the channels for every other event.");
        Selector::Multiplexing { header, mapping, optional, default }
    };
    let load_balancing = |settings: &mut Settings| {
        settings.no_effect(
            "selector.policy",
            "events are spread evenly by their id, so that a replay chooses the same channel",
        );
        Selector::LoadBalancing
    };
    read_one_of(settings, "selector.", kind, &TYPES, [&replicating, &multiplexing, &load_balancing])
}

/// How a selector treats one of its source's channels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Required,
    /// Some or all events skip it while it is full.
    Optional,
    Never,
}

pub fn route(selector: &Selector, channel: &String) -> Route {
    match selector {
        Selector::Replicating { optional } if optional.contains(channel) => Route::Optional,
        Selector::Replicating { .. } | Selector::LoadBalancing => Route::Required,
        Selector::Multiplexing { mapping, optional, default, .. } => {
            let required = |value| mapping.get(value).unwrap_or(default).contains(channel);
            if optional.iter().any(|(value, channels)| channels.contains(channel) && !required(value)) {
                Route::Optional
            } else if mapping.values().chain([default]).any(|channels| channels.contains(channel)) {
                Route::Required
            } else {
                Route::Never
            }
        }
    }
}

/// The sources whose selectors send events to a channel.
pub fn feeding<'a>(
    plan: &'a AgentPlan,
    channel: &'a String,
) -> impl Iterator<Item = (&'a String, &'a SourceNode)> {
    plan.sources_of(channel).filter(|(_, source)| route(&source.selector, channel) != Route::Never)
}

/// Reads a sink group's keys. A group of the `default` type is no group at all.
pub fn group(settings: &mut Settings, known_sinks: &[String]) -> Option<Group> {
    const TYPES: [(&str, &str); 3] = [
        ("default", "org.apache.flume.sink.DefaultSinkProcessor"),
        ("failover", "org.apache.flume.sink.FailoverSinkProcessor"),
        ("load_balance", "org.apache.flume.sink.LoadBalancingSinkProcessor"),
    ];
    let listed = list(settings, "sinks", "The members.", true);
    let sinks = keep_known(settings, "sinks", listed, known_sinks, "the agent's sinks");
    let kind = type_of(settings, "processor.type", "How the members share the work.", &TYPES);
    let help = "How long a failing member keeps events whose commit is in doubt before the others get them.";
    let hand_over_after = settings.key("processor.handOverAfter", help).millis(30_000);
    let default = |settings: &mut Settings| {
        if sinks.len() > 1 {
            let message = "a group of several sinks needs a processor.type; Flume runs none of them";
            settings.error("processor.type", message).help("set processor.type to failover or load_balance");
        }
        None
    };
    let failover = |settings: &mut Settings| {
        let help = "failover: the longest pause of a failed member.";
        let max_backoff = Some(settings.key("processor.maxpenalty", help).lenient().millis(30_000));
        let sinks = by_priority(settings, &sinks);
        Some(Group { sinks, policy: GroupPolicy::Failover, max_backoff, hand_over_after })
    };
    let load_balance = |settings: &mut Settings| {
        let policies = [("round_robin", GroupPolicy::RoundRobin), ("random", GroupPolicy::Random)];
        let policy = settings.key("processor.selector", "load_balance: who is next.").choice(policies);
        let backoff = settings
            .key("processor.backoff", "load_balance: whether a failed member's pauses grow.")
            .flag(false);
        let ceiling = settings
            .key("processor.selector.maxTimeOut", "load_balance: the longest such pause.")
            .millis(30_000);
        if sinks.len() == 1 {
            settings.warn("sinks", "there is only one sink to balance; it runs here, though not in Flume");
        }
        Some(Group { sinks: sinks.clone(), policy, max_backoff: backoff.then_some(ceiling), hand_over_after })
    };
    read_one_of(settings, "processor.", kind, &TYPES, [&default, &failover, &load_balance])
}

/// The highest priority first. Sinks without one count down from -1 in the order of the list.
fn by_priority(settings: &mut Settings, sinks: &[String]) -> Vec<String> {
    let mut stated = BTreeMap::new();
    let help = "failover: the highest number is used first.";
    for (sink, text) in settings.family("processor.priority.<sink>", help) {
        let key = format!("processor.priority.{sink}");
        if !sinks.contains(&sink) {
            settings.warn(&key, format!("{key} is ignored: \"{sink}\" is not a member"));
        } else if let Ok(priority) = text.parse::<i64>() {
            if stated.values().any(|other| *other == priority) {
                let message =
                    format!("two members have priority {priority}; the one listed first is preferred");
                settings.report(Severity::Notice, &key, message);
            }
            stated.insert(sink, priority);
        } else {
            settings.warn(&key, format!("{key} is ignored: it must be a whole number"));
        }
    }
    let mut unstated = (1..).map(|rank: i64| -rank);
    let mut ranked: Vec<_> =
        sinks.iter().map(|sink| (stated.get(sink).copied().or_else(|| unstated.next()), sink)).collect();
    ranked.sort_by_key(|(priority, _)| Reverse(*priority));
    ranked.into_iter().map(|(_, sink)| sink.clone()).collect()
}

/// The index of the type that `key` names, by alias or class. The first is the default.
fn type_of(settings: &mut Settings, key: &str, help: &str, types: &[(&str, &str); 3]) -> Option<usize> {
    let words = types.map(|(alias, _)| alias).join(", ");
    let parse = |text: &str| match types
        .iter()
        .position(|(alias, class)| alias.eq_ignore_ascii_case(text) || *class == text)
    {
        Some(index) => Ok(index),
        None if text.contains('.') => Err(format!(
            "Tailrace cannot run Java; add \"{text}.type = ...\" to a --class-map file, with one of {words}"
        )),
        None => Err(format!("it must be one of {words}")),
    };
    let unset = !settings.has(key);
    settings.key(key, help).shown_default(types[0].0).parsed(&words, parse).or(unset.then_some(0))
}

/// Runs the reader of the chosen type. The others only declare their keys, and warn of any that are set.
fn read_one_of<T>(
    settings: &mut Settings,
    prefix: &str,
    chosen: Option<usize>,
    types: &[(&str, &str); 3],
    readers: [&dyn Fn(&mut Settings) -> T; 3],
) -> T {
    let Some(chosen) = chosen else {
        settings.used.extend(settings.entries.keys().filter(|key| key.starts_with(prefix)).cloned());
        return readers[0](&mut Settings::default());
    };
    let value = readers[chosen](settings);
    for (other, reader) in readers.iter().enumerate().filter(|(index, _)| *index != chosen) {
        let mut trial = Settings { entries: settings.entries.clone(), ..Settings::default() };
        reader(&mut trial);
        settings.declarations.append(&mut trial.declarations);
        for key in trial.used {
            if settings.has(&key) && settings.used.insert(key.clone()) {
                settings
                    .warn(&key, format!("{key} is ignored, because {prefix}type is {}", types[chosen].0))
                    .help(format!("it belongs to {prefix}type = {}", types[other].0));
            }
        }
    }
    value
}
