//! Wiring that works as documented and still surprises most people. A trap within one component is
//! that component's to report.

use tailrace_core::plan::{AgentPlan, Durability, Input, Selector, SinkNode, SourceNode};
use tailrace_core::settings::{Settings, Severity};

use crate::flows::{Route, route};

pub fn of_source(source: &SourceNode, plan: &AgentPlan, settings: &mut Settings) {
    for channel in &source.channels {
        let in_memory =
            plan.channels.get(channel).is_some_and(|node| node.plan.durability == Durability::Memory);
        if route(&source.selector, channel) == Route::Never {
            settings.warn("channels", format!("the selector never chooses channel \"{channel}\""));
        } else if in_memory && source.plan.input != Input::Replayable {
            settings
                .warn(
                    "channels",
                    format!(
                        "it cannot replay its input, so a crash loses what memory channel \"{channel}\" holds"
                    ),
                )
                .help("a file channel keeps those events");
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
            let message = format!(
                "source \"{name}\" sets the header \"{header}\", which overrides kafka.topic, so events go \
                 back to the topic that they were read from{unless}"
            );
            settings
                .report(severity, "kafka.topic", message)
                .help("set allowTopicOverride = false here, or setTopicHeader = false on the source");
        }
    }
}
