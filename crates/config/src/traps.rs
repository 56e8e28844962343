//! Settings that work as documented and still surprise most people.

use tailrace_core::plan::{AgentPlan, Durability, Input, Selector, SourceNode};
use tailrace_core::settings::Settings;

use crate::flows::{Route, route};

pub fn of_source(kind: &str, source: &SourceNode, plan: &AgentPlan, settings: &mut Settings) {
    if kind == "exec" && settings.entries.get("command").is_some_and(|entry| follows_a_file(&entry.value)) {
        settings
            .warn("command", "tail loses the lines written while the agent is down, and may repeat others")
            .help("the taildir source follows the same files and resumes exactly where it stopped");
    }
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

pub fn of_sink(kind: &str, settings: &mut Settings) {
    if kind != "hdfs" {
        return;
    }
    let defaults = [("hdfs.rollCount", "10", "events"), ("hdfs.rollSize", "1024", "bytes")];
    for (key, default, unit) in defaults {
        if !settings.has(key) {
            settings
                .warn(
                    key,
                    format!("{key} is left at {default}, so a file is closed after every {default} {unit}"),
                )
                .help(format!("each roll trigger stays active until it is turned off; set {key} = 0"));
        }
    }
}

fn follows_a_file(command: &str) -> bool {
    let mut words = command.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    let follows =
        |word: &str| word.starts_with("--follow") || (word.starts_with('-') && word.contains(['f', 'F']));
    words
        .find(|word| matches!(word.rsplit('/').next(), Some("tail" | "tailf")))
        .is_some_and(|program| program.ends_with('f') || words.take_while(|word| *word != "|").any(follows))
}
