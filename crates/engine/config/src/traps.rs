//! Wiring that works as documented and still surprises most people. A trap within one component is
//! that component's to report.

use tailrace_core::plan::{AgentPlan, Durability, Input, Selector, SinkNode, SourceNode};
use tailrace_core::settings::{Settings, Severity};
use tailrace_core::{Batch, RealHost};

use crate::flows::{Route, route};
use crate::planner::Entries;

pub fn of_source(source: &SourceNode, plan: &AgentPlan, settings: &mut Settings) {
    for channel in &source.channels {
        let in_memory =
            plan.channels.get(channel).is_some_and(|node| node.plan.durability == Durability::Volatile);
        if route(&source.selector, channel) == Route::Never {
            settings.warn("channels", format!("the selector never chooses channel \"{channel}\""));
        } else if in_memory && source.plan.input != Input::Replayable {
            settings
                .warn(
                    "channels",
                    format!(
                        "it cannot replay its input, and channel \"{channel}\" has persist = false, so a crash \
                         loses what that holds"
                    ),
                )
                .help("without that key the channel keeps those events");
        }
    }
    if matches!(&source.selector, Selector::Multiplexing { .. }) && !settings.has("selector.default") {
        settings
            .warn(
                "selector.type",
                "the multiplexing selector has no default, so events that match no mapping are dropped",
            )
            .help("name a channel for them in selector.default");
    }
}

pub fn of_sink(sink: &SinkNode, plan: &AgentPlan, settings: &mut Settings) {
    let Some(header) = &sink.plan.topic_header else { return };
    for (name, source) in plan.sources.iter().filter(|(_, source)| source.channels.contains(&sink.channel)) {
        if source.plan.topic_header.as_ref() == Some(header) {
            let (severity, unless) = match source.interceptors.is_empty() {
                true => (Severity::Warning, ""),
                false => (Severity::Notice, " unless an interceptor replaces it"),
            };
            let outcome = if settings.has("allowTopicOverride") {
                "events go back to the topic that they were read from"
            } else {
                "on another cluster, on brokers before 2.8 or behind a Kafka channel, events keep the topic that they were read from"
            };
            let message = format!(
                "source \"{name}\" sets the header \"{header}\", which overrides kafka.topic, so {outcome}{unless}"
            );
            settings
                .report(severity, "kafka.topic", message)
                .help("set allowTopicOverride = false here, or setTopicHeader = false on the source");
        }
    }
}

/// The sources whose events surely have no `timestamp` header: they read bare lines, and none of their
/// keys, an interceptor's included, could add one.
pub fn untimed_sources(entries: &Entries, sources: &[String]) -> Vec<String> {
    const BARE: [&str; 5] = ["exec", "netcat", "spool", "taildir", "seq"];
    let is_untimed = |name: &&String| {
        let prefix = format!("sources.{name}.");
        let own = entries.iter().filter_map(|(key, entry)| Some((key.strip_prefix(&prefix)?, &entry.value)));
        own.into_iter().all(|(key, value)| {
            let value = value.to_ascii_lowercase();
            match key {
                "type" => BARE.iter().any(|kind| value.contains(kind)),
                "deserializer" => value == "line",
                _ if key.ends_with(".type")
                    && (value.contains('.') || value == "script" || value == "json_header") =>
                {
                    false
                }
                _ => !key.contains("timestamp") && !value.contains("timestamp"),
            }
        })
    };
    sources.iter().filter(is_untimed).cloned().collect()
}

/// Warns if the sink would refuse every event of a source for want of a time.
pub fn of_missing_time(sink: &SinkNode, plan: &AgentPlan, untimed: &[String], settings: &mut Settings) {
    let Some(describe) = sink.plan.describe.as_ref().filter(|_| sink.plan.interceptors.is_empty()) else {
        return;
    };
    // Expanding `%[FQDN]` asks DNS, and planning uses no network.
    if settings.entries.values().any(|entry| entry.value.contains("%[")) {
        return;
    }
    let accepts = |batch: Batch| batch.iter().all(|event| describe(event, &RealHost::default()).is_ok());
    // A shared channel's events come from a topic, with the topic's own headers.
    let is_shared = plan.channels.get(&sink.channel).is_some_and(|node| node.plan.writer.is_some());
    if is_shared || accepts(Batch::of([""])) || !accepts(Batch::of([""]).with_header("timestamp", "0")) {
        return;
    }
    let feeds = |name: &&String| {
        plan.sources.get(*name).is_some_and(|source| {
            source.channels.contains(&sink.channel) && route(&source.selector, &sink.channel) != Route::Never
        })
    };
    for name in untimed.iter().filter(feeds) {
        let message = format!(
            "it files events by their timestamp header, which source \"{name}\" does not set, so all of that \
             source's events become dead letters"
        );
        settings
            .warn("hdfs.path", message)
            .help("give the source a timestamp interceptor, or set hdfs.useLocalTimeStamp = true");
    }
}
