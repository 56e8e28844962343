//! What each path through an agent promises.

use std::collections::BTreeSet;
use std::fmt;

use tailrace_core::plan::{
    AgentPlan, ChannelKind, ChannelPlan, Delivery, Durability, Input, InterceptorPlan, Selector, SinkPlan,
    SourceNode, writer_name,
};
use tailrace_core::settings::{Entry, Place, Problem, Severity};

use crate::planner::Entries;
use crate::routing::names;

/// One path from a source through a channel to a sink.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flow {
    /// The source, unless the channel only has a backlog to deliver.
    pub source: Option<String>,
    /// The channel.
    pub channel: String,
    /// The sink, if the channel has one.
    pub sink: Option<String>,
    /// What holds after a crash.
    pub guarantee: Guarantee,
    /// Why, naming the weakest part.
    pub reason: String,
}

/// What holds after a crash, from the weakest promise up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guarantee {
    /// Events can be lost.
    MayLose,
    /// Events can be repeated.
    AtLeastOnce,
    /// Neither.
    ExactlyOnce,
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MayLose => "may-lose",
            Self::AtLeastOnce => "at-least-once",
            Self::ExactlyOnce => "exactly-once",
        })
    }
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

/// The flows that mending the agent's errors would leave as they are. `entries` are its keys, by which an
/// error's line leads to a component.
pub fn sound_flows(plan: &AgentPlan, entries: &Entries, problems: &[Problem]) -> Vec<Flow> {
    let on_line = |a: &Place, b: &Place| a.file == b.file && a.line == b.line;
    let mut faulty = BTreeSet::new();
    for error in problems.iter().filter(|problem| problem.severity == Severity::Error) {
        for place in [&error.place].into_iter().chain(error.related.iter().map(|(place, _)| place)) {
            let is_here = |(_, entry): &(&String, &Entry)| {
                on_line(&entry.key_place, place) || on_line(&entry.value_place, place)
            };
            let keys: Vec<_> = entries.iter().filter(is_here).map(|(key, _)| key.split('.')).collect();
            if keys.is_empty() {
                return Vec::new();
            }
            for mut parts in keys {
                faulty.insert((parts.next().unwrap_or_default(), parts.next().unwrap_or_default()));
            }
        }
    }
    let any_in = |section| faulty.iter().any(|(of, _)| *of == section);
    let members = entries.iter().filter(|(key, _)| key.starts_with("sinkgroups.") && key.ends_with(".sinks"));
    let members: Vec<_> = members.flat_map(|(_, entry)| names(&entry.value)).collect();
    // A flow without a source or sink may only lack it because of an error.
    let is_sound = |section, name: Option<&String>| {
        name.map_or(!any_in(section), |name| !faulty.contains(&(section, name.as_str())))
    };
    let is_kept = |flow: &Flow| {
        is_sound("sources", flow.source.as_ref())
            && is_sound("channels", Some(&flow.channel))
            && is_sound("sinks", flow.sink.as_ref())
            && !(any_in("sinkgroups") && flow.sink.as_ref().is_some_and(|sink| members.contains(sink)))
            && !any_in("configfilters")
    };
    flows(plan).into_iter().filter(is_kept).collect()
}

/// Every flow of an agent.
fn flows(plan: &AgentPlan) -> Vec<Flow> {
    fn or_none<T>(items: impl Iterator<Item = T>) -> Vec<Option<T>> {
        let items: Vec<_> = items.map(Some).collect();
        if items.is_empty() { vec![None] } else { items }
    }
    let mut flows = Vec::new();
    for (channel, node) in &plan.channels {
        let feeds = |source: &SourceNode| {
            source.channels.contains(channel) && route(&source.selector, channel) != Route::Never
        };
        let takers = plan.sinks.iter().filter(|(_, sink)| sink.channel == *channel).map(|(name, _)| name);
        let sinks = or_none(takers.filter(|name| **name != writer_name(channel)));
        for source in or_none(plan.sources.iter().filter(|(_, source)| feeds(source))) {
            for sink in &sinks {
                let mut limits =
                    source.map_or_else(Vec::new, |(_, source)| of_source(source, channel, &node.plan));
                limits.extend(sink.and_then(|sink| of_sink(plan, sink)));
                if let Some(writer) = &node.plan.writer {
                    let sink = sink.and_then(|sink| plan.sinks.get(sink)).map(|sink| &sink.plan);
                    limits.extend(of_shared_channel(source.map(|_| writer), sink));
                }
                let repeats =
                    [source.and_then(|(_, source)| source.plan.repeats), sink.and(node.plan.repeats)];
                limits.extend(repeats.into_iter().flatten().map(|why| (Guarantee::AtLeastOnce, why)));
                let guarantee =
                    limits.iter().map(|(limit, _)| *limit).min().unwrap_or(Guarantee::ExactlyOnce);
                limits.retain(|(limit, _)| *limit == guarantee);
                let reason = match (source, sink) {
                    _ if !limits.is_empty() => limits.iter().map(|(_, why)| *why).collect::<Vec<_>>().join("; "),
                    (_, Some(_)) if node.plan.writer.is_some() => "the destination holds each partition's offset, and a new owner fences the last".to_owned(),
                    (_, None) if node.plan.writer.is_some() => "events reach the topic once, for readers with read_committed".to_owned(),
                    (None, _) => "the sink commits through the channel, which has no source".to_owned(),
                    (_, None) => "events are stored once, and wait until the channel has a sink".to_owned(),
                    _ => "the source's position is stored with its events, and the sink commits through the channel".to_owned(),
                };
                let reason = match source.and_then(|(_, source)| source.plan.caveat) {
                    Some(caveat) if limits.is_empty() => format!("{reason}; {caveat}"),
                    _ => reason,
                };
                let dedup = sink.and_then(|sink| dedup_of(&plan.sinks.get(sink)?.plan));
                let reason = match dedup.filter(|_| guarantee == Guarantee::AtLeastOnce) {
                    Some(name) => format!(
                        "{reason}; interceptor \"{name}\" drops the repeats that reach it with the same id"
                    ),
                    None => reason,
                };
                let source = source.map(|(name, _)| name.clone());
                flows.push(Flow { source, channel: channel.clone(), sink: sink.cloned(), guarantee, reason });
            }
        }
    }
    flows
}

/// Each thing about a source and its channel that rules out exactly once.
fn of_source(source: &SourceNode, channel: &String, plan: &ChannelPlan) -> Vec<(Guarantee, &'static str)> {
    use Guarantee::{AtLeastOnce, MayLose};
    let input = match source.plan.input {
        Input::Replayable => None,
        Input::Acknowledged => {
            Some((AtLeastOnce, "nothing acknowledged is lost, but a client's retry repeats events"))
        }
        Input::Hop => Some((
            AtLeastOnce,
            "the hop is exactly once from a Tailrace sender; another's retry repeats events",
        )),
        Input::Fleeting => {
            Some((MayLose, "the source cannot read again what had not reached the channel at a crash"))
        }
    };
    let storage = match (plan.durability, source.plan.input) {
        (Durability::SyncBeforeAck, _) | (Durability::SyncEvery(_), Input::Replayable) => None,
        (Durability::SyncEvery(_), _) if plan.kind == ChannelKind::Memory => Some((
            MayLose,
            "the memory channel keeps its events through a stop or a crash, but a power cut can take those of the \
             last second, which a file channel would keep",
        )),
        (Durability::SyncEvery(_), _) => {
            Some((MayLose, "fsyncPerTransaction is off, so a power cut loses the latest events"))
        }
        (Durability::Volatile, Input::Replayable) => Some((
            AtLeastOnce,
            "with persist = false, after a crash the source reads again what the memory channel held, and some of it may have been delivered",
        )),
        (Durability::Volatile, _) => Some((
            MayLose,
            "with persist = false a crash empties the memory channel, and the source cannot replay",
        )),
    };
    let optional = route(&source.selector, channel) == Route::Optional;
    let routing =
        optional.then_some((MayLose, "the channel is optional, so events skip it while it is full"));
    [input, storage, routing].into_iter().flatten().collect()
}

/// What rules out exactly once on the way into a channel that agents share, and on the way out.
fn of_shared_channel(writer: Option<&SinkPlan>, sink: Option<&SinkPlan>) -> Vec<(Guarantee, &'static str)> {
    let writing = writer
        .filter(|writer| writer.delivery != Delivery::ExactlyOnce)
        .map(|_| "without exactlyOnce the channel sends its last events again after a crash");
    let taking =
        sink.filter(|sink| sink.delivery == Delivery::ExactlyOnce && !sink.holds_offsets).map(|_| {
            "exact across a restart, but the destination holds no offsets, so when a dead or stalled agent's \
         partitions move, what it delivered after its last commit to the group is repeated"
        });
    [writing, taking].into_iter().flatten().map(|why| (Guarantee::AtLeastOnce, why)).collect()
}

/// The first interceptor of a sink that removes repeats by id.
fn dedup_of(sink: &SinkPlan) -> Option<&String> {
    let removes_repeats =
        |plan: &InterceptorPlan| plan.stateful.as_ref().is_some_and(|plan| plan.removes_repeats);
    sink.interceptors.iter().find(|(_, plan)| removes_repeats(plan)).map(|(name, _)| name)
}

fn of_sink(plan: &AgentPlan, name: &String) -> Option<(Guarantee, &'static str)> {
    let why = match plan.sinks.get(name)?.plan.delivery {
        _ if plan.groups.values().any(|group| group.sinks.contains(name)) => {
            "the sink's group hands events whose commit is in doubt to another member"
        }
        Delivery::AtLeastOnce => "the sink cannot tell after a crash what it had already delivered",
        Delivery::Hop => "the hop is exactly once to a Tailrace receiver; Flume stores a resent batch twice",
        Delivery::ExactlyOnce => return None,
    };
    Some((Guarantee::AtLeastOnce, why))
}
