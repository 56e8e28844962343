//! Wiring that works as documented and still surprises most people. A trap within one component is
//! that component's to report.

use tailrace_core::plan::{AgentPlan, Durability, Input, Selector, SourceNode};
use tailrace_core::settings::Settings;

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
