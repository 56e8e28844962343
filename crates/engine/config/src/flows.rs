//! What each path through an agent promises.

use std::collections::BTreeSet;

use tailrace_core::plan::{
    AgentPlan, ChannelKind, ChannelPlan, Delivery, Durability, Flow, Guarantee, Input, SourceNode,
    writer_name,
};
use tailrace_core::settings::{Entry, Place, Problem, Severity};

use crate::entries::Entries;
use crate::lists::names;
use crate::routing::{Route, feeding, route};

/// Who is taken to be at the other end of a hop.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Peer {
    Any,
    Tailrace,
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
        let sinks = plan.sinks_of(channel).map(|(name, _)| name);
        let sinks = or_none(sinks.filter(|name| **name != writer_name(channel)));
        for source in or_none(feeding(plan, channel).map(|(name, _)| name)) {
            flows.extend(sinks.iter().map(|sink| flow(plan, source, channel, &node.plan, *sink)));
        }
    }
    flows
}

fn flow(
    plan: &AgentPlan,
    source: Option<&String>,
    channel: &String,
    channel_plan: &ChannelPlan,
    sink: Option<&String>,
) -> Flow {
    let promise = |peer| promise(plan, source, channel, channel_plan, sink, peer);
    let (guarantee, reason) = promise(Peer::Any);
    let between_tailraces = Some(promise(Peer::Tailrace)).filter(|(better, _)| *better > guarantee);
    let (source, channel, sink) = (source.cloned(), channel.clone(), sink.cloned());
    Flow { source, channel, sink, guarantee, reason, between_tailraces }
}

/// A flow's guarantee, and why.
fn promise(
    plan: &AgentPlan,
    source: Option<&String>,
    channel: &String,
    channel_plan: &ChannelPlan,
    sink: Option<&String>,
    peer: Peer,
) -> (Guarantee, String) {
    let source_node = source.map(|name| &plan.sources[name]);
    let mut limits =
        source_node.map_or_else(Vec::new, |source| of_source(source, channel, channel_plan, peer));
    limits.extend(repeats(plan, source_node, channel, sink, peer).map(|why| (Guarantee::AtLeastOnce, why)));
    let guarantee = limits.iter().map(|(limit, _)| *limit).min().unwrap_or(Guarantee::ExactlyOnce);
    let mut reasons: Vec<_> =
        limits.iter().filter(|(limit, _)| *limit == guarantee).map(|(_, why)| *why).collect();
    if guarantee == Guarantee::ExactlyOnce {
        reasons.push(match (source, &channel_plan.broker, sink) {
            (_, Some(_), Some(_)) => {
                "the destination holds each partition's offset, and a new owner fences the last"
            }
            (_, Some(broker), None) => broker.promise,
            (None, None, _) => "the sink commits through the channel, which has no source",
            (_, None, None) => "events are stored once, and wait until the channel has a sink",
            _ => "the source's position is stored with its events, and the sink commits through the channel",
        });
        reasons.extend(source_node.and_then(|source| source.plan.caveat));
    }
    let mut reason = reasons.join("; ");
    if guarantee == Guarantee::AtLeastOnce
        && let Some(name) = sink.and_then(|sink| repeat_remover(plan, sink))
    {
        reason += &format!("; interceptor \"{name}\" drops the repeats that reach it with the same id");
    }
    (guarantee, reason)
}

/// Each thing about a source and its channel that rules out exactly once.
fn of_source(
    source: &SourceNode,
    channel: &String,
    plan: &ChannelPlan,
    peer: Peer,
) -> Vec<(Guarantee, &'static str)> {
    use Guarantee::{AtLeastOnce, MayLose};
    let input = match source.plan.input {
        Input::Replayable => None,
        Input::Acknowledged => {
            Some((AtLeastOnce, "nothing acknowledged is lost, but a client's retry repeats events"))
        }
        Input::Hop if peer == Peer::Tailrace => None,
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

/// The other reasons why a flow may repeat events: its sink, its channel's broker, and what its source reads.
fn repeats(
    plan: &AgentPlan,
    source: Option<&SourceNode>,
    channel: &str,
    sink: Option<&String>,
    peer: Peer,
) -> impl Iterator<Item = &'static str> {
    let broker = plan.broker_of(channel);
    let putting = source.and(broker).and_then(|broker| broker.put_repeats);
    let taking = sink.and(broker).and_then(|broker| broker.take_repeats);
    let sink_plan = sink.map(|name| &plan.sinks[name].plan);
    let is_exact =
        |delivery| delivery == Delivery::ExactlyOnce || (delivery == Delivery::Hop && peer == Peer::Tailrace);
    let loses_offsets = sink_plan.is_some_and(|sink| is_exact(sink.delivery.get()) && !sink.holds_offsets);
    let moving = (broker.is_some() && loses_offsets).then_some(
        "exact across a restart, but the destination holds no offsets, so when a dead or stalled agent's \
         partitions move, what it delivered after its last commit to the group is repeated",
    );
    let delivering = sink.and_then(|sink| sink_repeats(plan, sink, peer));
    let reading = source.and_then(|source| source.plan.repeats);
    [delivering, putting, moving, reading, taking].into_iter().flatten()
}

fn sink_repeats(plan: &AgentPlan, sink: &String, peer: Peer) -> Option<&'static str> {
    if plan.groups.values().any(|group| group.sinks.contains(sink)) {
        return Some("the sink's group hands events whose commit is in doubt to another member");
    }
    match plan.sinks[sink].plan.delivery.get() {
        Delivery::AtLeastOnce => Some("the sink cannot tell after a crash what it had already delivered"),
        Delivery::Hop if peer == Peer::Tailrace => None,
        Delivery::Hop => {
            Some("the hop is exactly once to a Tailrace receiver; Flume stores a resent batch twice")
        }
        Delivery::ExactlyOnce => None,
    }
}

/// The first interceptor of a sink that removes repeats by id.
fn repeat_remover<'a>(plan: &'a AgentPlan, sink: &str) -> Option<&'a String> {
    let mut interceptors = plan.sinks[sink].plan.interceptors.iter();
    let (name, _) =
        interceptors.find(|(_, plan)| plan.stateful.as_ref().is_some_and(|plan| plan.removes_repeats))?;
    Some(name)
}
