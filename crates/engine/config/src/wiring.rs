//! Wiring that works as documented and still surprises most people.
//!
//! A component reports its own surprises. For those that lie between a sink and the components in front of it,
//! the sink is given their declarations, as its [`Upstream`].

use std::collections::BTreeSet;

use tailrace_core::plan::{
    AgentPlan, Durability, Group, Input, InterceptorPlan, Selector, SinkNode, SourceNode,
};
use tailrace_core::settings::{Place, Problem, Settings, Severity, TopicHeader, Upstream};
use tailrace_core::{Batch, RealHost};

use crate::routing::{Route, feeding, route};

/// Flume's header for an event's time.
const TIME_HEADER: &str = "timestamp";

/// Warns of events that a source's selector or channels would lose.
pub fn of_source(source: &SourceNode, plan: &AgentPlan, settings: &mut Settings) {
    for channel in &source.channels {
        let in_memory =
            plan.channels.get(channel).is_some_and(|node| node.plan.durability == Durability::Volatile);
        if route(&source.selector, channel) == Route::Never {
            settings.warn("channels", format!("the selector never chooses channel \"{channel}\""));
        } else if in_memory && source.plan.input != Input::Replayable {
            let message = format!(
                "it cannot replay its input, and channel \"{channel}\" has persist = false, so a crash loses what \
                 that holds"
            );
            settings.warn("channels", message).help("without that key the channel keeps those events");
        }
    }
    if matches!(&source.selector, Selector::Multiplexing { .. }) && !settings.has("selector.default") {
        let message = "the multiplexing selector has no default, so events that match no mapping are dropped";
        settings.warn("selector.type", message).help("name a channel for them in selector.default");
    }
}

/// Where a sink was told to write, and the line that gives it its channel.
pub struct Target {
    sink: String,
    values: Vec<String>,
    place: Place,
}

impl Target {
    pub fn of(name: &str, sink: &SinkNode, settings: &Settings) -> Self {
        let values = sink.plan.target_keys.iter().filter_map(|key| settings.text_of(key));
        let values = values.map(|value| value.trim_end_matches('/').to_owned()).collect();
        Self { sink: name.to_owned(), values, place: settings.place_of("channel") }
    }
}

/// Warns of each sink that shares a channel with an earlier one and writes elsewhere, unless a group joins the two.
pub fn of_competing_sinks(plan: &AgentPlan, targets: &[Target], problems: &mut Vec<Problem>) {
    let competes = |one: &Target, other: &Target| {
        let (first, second) = (&plan.sinks[&one.sink], &plan.sinks[&other.sink]);
        let is_alike = first.plan.destination == second.plan.destination && one.values == other.values;
        let has_both = |group: &Group| group.sinks.contains(&one.sink) && group.sinks.contains(&other.sink);
        first.channel == second.channel && !is_alike && !plan.groups.values().any(has_both)
    };
    for (index, target) in targets.iter().enumerate() {
        let Some(rival) = targets[..index].iter().find(|earlier| competes(earlier, target)) else { continue };
        let message = format!(
            "sinks \"{}\" and \"{}\" have different destinations and take from the same channel \"{}\", so each event \
             reaches only one of them",
            rival.sink, target.sink, plan.sinks[&target.sink].channel
        );
        problems
            .push_mut(Problem::new(Severity::Warning, target.place.clone(), message))
            .related(rival.place.clone(), format!("sink \"{}\" takes from it too", rival.sink))
            .help(
                "for a copy in each, give each sink a channel of its own and list both in the source's channels; \
                 to share the events out, put the sinks in a load_balance sink group",
            );
    }
}

/// What a channel's sources, their interceptors and a sink's `own` interceptors declare about its events.
pub fn upstream(plan: &AgentPlan, channel: &String, own: &[(String, InterceptorPlan)]) -> Upstream {
    let mut topic_headers = Vec::new();
    for (name, source) in plan.sources_of(channel) {
        if let Some(header) = source.plan.topic_header.clone() {
            let is_intercepted = !source.interceptors.is_empty();
            topic_headers.push(TopicHeader { source: name.clone(), header, is_intercepted });
        }
    }
    let interceptors = feeding(plan, channel).flat_map(|(_, source)| &source.interceptors).chain(own);
    let time_fields = interceptors.filter_map(|(name, plan)| Some((name.clone(), plan.time_field.clone()?)));
    let splitting = feeding(plan, channel).filter(|(_, source)| source.plan.splits_records);
    let splitting_sources = splitting.map(|(name, _)| name.clone()).collect();
    Upstream { topic_headers, time_fields: time_fields.collect(), splitting_sources }
}

/// Whether a source's events have no time, unless a key of the source or of an interceptor names its header.
pub fn has_only_named_headers(source: &SourceNode) -> bool {
    source.plan.reads_bare_lines && source.interceptors.iter().all(|(_, plan)| !plan.sets_unnamed_headers)
}

/// Whether a source's keys mention the time's header, or a Java class that might set it. Call it while they still
/// include those of the interceptors.
pub fn keys_may_add_time(settings: &Settings) -> bool {
    settings.entries.iter().any(|(key, entry)| {
        let names_class = key.ends_with(".type") && entry.value.contains('.');
        names_class || key.contains(TIME_HEADER) || entry.value.to_ascii_lowercase().contains(TIME_HEADER)
    })
}

/// Warns if the sink would refuse every event of one of the `untimed` sources for want of a time.
pub fn of_missing_time(
    sink: &SinkNode,
    plan: &AgentPlan,
    untimed: &BTreeSet<String>,
    settings: &mut Settings,
) {
    let Some(describe) = &sink.plan.describe else { return };
    // The sink's own interceptors may add a time, and a topic's events come with the topic's headers.
    let may_gain_time = !sink.plan.interceptors.is_empty() || plan.broker_of(&sink.channel).is_some();
    // Expanding `%[FQDN]` asks DNS, and planning uses no network.
    if may_gain_time || settings.entries.values().any(|entry| entry.value.contains("%[")) {
        return;
    }
    let accepts = |batch: Batch| batch.iter().all(|event| describe(event, &RealHost::default()).is_ok());
    if accepts(Batch::of([""])) || !accepts(Batch::of([""]).with_header(TIME_HEADER, "0")) {
        return;
    }
    let (key, remedy) = match sink.plan.output.as_ref().and_then(|output| output.time_keys) {
        Some((path_key, clock_key)) => (path_key, format!(", or set {clock_key} = true")),
        None => ("type", String::new()),
    };
    for (name, _) in feeding(plan, &sink.channel).filter(|(name, _)| untimed.contains(*name)) {
        let message = format!(
            "it files events by their timestamp header, which source \"{name}\" does not set, so all of that \
             source's events become dead letters"
        );
        settings.warn(key, message).help(format!("give the source a timestamp interceptor{remedy}"));
    }
}
