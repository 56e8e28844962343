//! The lists of names that wire an agent's components together.

use std::collections::BTreeSet;

use tailrace_core::settings::Settings;

use crate::suggest::nearest;

/// The names that an agent lists.
pub struct Lists {
    pub sources: Vec<String>,
    pub channels: Vec<String>,
    pub sinks: Vec<String>,
    pub groups: Vec<String>,
    pub filters: Vec<String>,
}

impl Lists {
    pub fn read(agent: &mut Settings) -> Self {
        Self {
            sources: list(agent, "sources", "The names of the sources, separated by spaces.", false),
            channels: list(agent, "channels", "The names of the channels, separated by spaces.", true),
            sinks: list(agent, "sinks", "The names of the sinks.", false),
            groups: list(agent, "sinkgroups", "The names of the sink groups.", false),
            filters: list(agent, "configfilters", "The names of the config filters.", false),
        }
    }

    /// Refuses an agent that has nothing to do, and takes sink groups off the list of sinks.
    pub fn check(&mut self, agent: &mut Settings, name: &str) {
        if self.sources.is_empty() && self.sinks.is_empty() {
            agent
                .error("sources", "it has neither a source nor a sink")
                .help(format!("list them in {name}.sources and {name}.sinks"));
        }
        for group in &self.groups {
            if self.sinks.contains(group) && !agent.has(&format!("sinks.{group}.type")) {
                self.sinks.retain(|sink| sink != group);
                agent
                    .warn("sinks", format!("\"{group}\" is a sink group, not a sink"))
                    .help("remove it from this list");
            }
        }
    }
}

/// A source's channels and the names of its interceptors.
pub fn source_wiring(settings: &mut Settings, known: &[String]) -> (Vec<String>, Vec<String>) {
    let channels = list(settings, "channels", "The channels that the source writes to.", true);
    let interceptors = list(settings, "interceptors", "The names of its interceptors, in order.", false);
    (keep_known(settings, "channels", channels, known, "the agent's channels"), interceptors)
}

/// A sink's channel and the names of its interceptors.
pub fn sink_wiring(settings: &mut Settings, known: &[String]) -> (Option<String>, Vec<String>) {
    let one = |text: &str| match names(text) {
        names if names.len() == 1 => Ok(names),
        _ => Err("a sink takes from exactly one channel".to_owned()),
    };
    let channel =
        settings.key("channel", "The one channel that the sink takes from.").needed().parsed("name", one);
    let channel =
        channel.and_then(|name| keep_known(settings, "channel", name, known, "the agent's channels").pop());
    (
        channel,
        list(settings, "interceptors", "The names of the interceptors in front of it, in order.", false),
    )
}

/// The names in a list, once each and without a trailing comment.
pub fn names(list: &str) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let words = list.split_whitespace().take_while(|word| !word.starts_with('#') && !word.starts_with("//"));
    words.filter(|word| seen.insert(*word)).map(str::to_owned).collect()
}

/// Declares and reads a list of names.
pub fn list(settings: &mut Settings, key: &str, help: &str, required: bool) -> Vec<String> {
    let key = settings.key(key, help);
    let key = if required { key.needed() } else { key };
    let parse = |text: &str| match names(text) {
        names if names.is_empty() && required => Err("it names nothing".to_owned()),
        names => Ok(names),
    };
    key.parsed("list", parse).unwrap_or_default()
}

/// Keeps the names that are `known`, and reports the others, which are not `what`.
pub fn keep_known(
    settings: &mut Settings,
    key: &str,
    mut names: Vec<String>,
    known: &[String],
    what: &str,
) -> Vec<String> {
    for name in names.extract_if(.., |name| !known.contains(name)) {
        let help = match nearest(&name, known.iter().map(String::as_str)) {
            _ if name.contains(',') => "separate names with spaces, not commas".to_owned(),
            Some(meant) => format!("did you mean \"{meant}\"? If not, add \"{name}\" to {what}"),
            None if known.is_empty() => "add it there".to_owned(),
            None => format!("add it there, or choose from: {}", known.join(" ")),
        };
        settings.error(key, format!("{key} names \"{name}\", which is not in {what}")).help(help);
    }
    names
}
