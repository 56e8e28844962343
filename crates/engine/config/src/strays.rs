//! Keys that nothing read. Flume ignores them in silence; here each gets a warning and a guess.

use std::collections::BTreeMap;

use tailrace_core::plan::Registry;
use tailrace_core::settings::{Declaration, Effect, Entry, Problem, Settings, Severity};

use crate::catalog::{Described, describe};
use crate::entries::take_prefix;
use crate::lists::Lists;
use crate::properties::Property;
use crate::secrets::Secrets;
use crate::suggest::{likenesses, nearest, nearest_key, plain};

const SECTIONS: [&str; 5] = ["sources", "channels", "sinks", "sinkgroups", "configfilters"];

/// Reports the keys that a component did not read.
pub fn of_component(settings: &mut Settings, registry: &Registry, secrets: &mut Secrets) {
    for (key, entry) in unread(settings) {
        let declared = &settings.declarations;
        let names = || declared.iter().flat_map(|d| d.aliases.iter().chain([&d.name])).map(String::as_str);
        // `type` is always set, so a stray `x.type` is never a misplaced one.
        let meant = nearest_key(&key, names().filter(|name| *name != "type" || !settings.has("type")));
        let is_meant = |d: &&Declaration| d.names().any(|name| Some(name) == meant.as_ref());
        if declared.iter().filter(is_meant).any(|declaration| declaration.secret) {
            secrets.hide_line(&entry);
        }
        let help = match &meant {
            Some(meant) => Some(format!("did you mean \"{meant}\"?")),
            None => owners(&key, registry).map(|owners| format!("it is a key of {owners}")),
        };
        let is_misspelt = meant.is_some_and(|meant| misspells_protection(&key, &entry.value, &meant));
        let protects =
            (asks_for_protection(&key) || is_misspelt) && !entry.value.eq_ignore_ascii_case("false");
        let (severity, verdict) = if protects {
            (Severity::Error, "and a key that asks for protection is never ignored")
        } else {
            (Severity::Warning, "so it is ignored")
        };
        let message = format!("{} has no key \"{key}\", {verdict}", settings.label);
        settings.problems.push(Problem { help, ..Problem::new(severity, entry.key_place, message) });
    }
}

/// Reports what is left of an agent's keys once its components have taken theirs.
pub fn of_agent(agent: &mut Settings, name: &str, lists: &Lists) {
    unlisted(agent, "sources", "source", &lists.sources);
    unlisted(agent, "channels", "channel", &lists.channels);
    unlisted(agent, "sinks", "sink", &lists.sinks);
    unlisted(agent, "sinkgroups", "sink group", &lists.groups);
    unlisted(agent, "configfilters", "config filter", &lists.filters);
    for (key, entry) in unread(agent) {
        let section = key.split('.').next().unwrap_or_default();
        let help = match nearest(section, SECTIONS) {
            Some(meant) if meant != section => {
                format!("did you mean \"{name}.{meant}{}\"?", &key[section.len()..])
            }
            _ => format!(
                "keys look like {name}.SECTION.NAME.KEY, and the sections are {}",
                SECTIONS.join(", ")
            ),
        };
        agent.problems.push_mut(ignored(&format!("{name}.{key}"), &entry, "")).help(help);
    }
}

/// Takes the keys under `list` whose component is not in it, and warns once for each component.
pub fn unlisted(parent: &mut Settings, list: &str, what: &str, listed: &[String]) {
    let mut components = BTreeMap::<String, Vec<(String, Entry)>>::new();
    for (key, entry) in take_prefix(&mut parent.entries, &format!("{list}.")) {
        let name = key.split('.').next().unwrap_or_default().to_owned();
        components.entry(name).or_default().push((key, entry));
    }
    for (name, mut keys) in components {
        keys.sort_by(|(_, a), (_, b)| a.key_place.cmp(&b.key_place));
        let is_whole = keys.iter().any(|(key, _)| key.ends_with(".type") || *key == format!("{name}.sinks"));
        let guess = match nearest(&name, listed.iter().map(String::as_str)) {
            Some(meant) => format!("did you mean \"{meant}\"?"),
            None => format!("the list holds: {}", listed.join(" ")),
        };
        // A few keys under a mistyped name are each a mistake; a whole spare component is one.
        for (key, entry) in keys.iter().take(if is_whole { 1 } else { usize::MAX }) {
            let full_key = format!("{list}.{key}");
            let (problem, help) = if *key == name {
                (ignored(&full_key, entry, ""), format!("keys look like {list}.NAME.KEY"))
            } else if is_whole {
                let message = format!("{what} \"{name}\" is configured but not listed, so it is ignored");
                let problem = Problem::new(Severity::Warning, entry.key_place.clone(), message);
                (problem, format!("add it to {list}"))
            } else {
                let why = format!(": {what} \"{name}\" is not listed in {list}");
                (ignored(&full_key, entry, &why), guess.clone())
            };
            parent.problems.push_mut(problem).help(help);
        }
    }
}

/// Reports a line that belongs to none of the file's agents.
pub fn of_no_agent(Property { key, entry, .. }: &Property, agents: &[String]) -> Problem {
    let (first, rest) = key.split_once('.').unwrap_or((key, ""));
    let section = rest.split('.').next().unwrap_or_default();
    let agent = nearest(first, agents.iter().map(String::as_str))
        .or(agents.first().map(String::as_str))
        .unwrap_or("AGENT");
    let junk = |message| Problem::new(Severity::Warning, entry.key_place.clone(), message);
    let (problem, help) = if key.starts_with("//") {
        let problem = junk("// does not start a comment, so this line is read as a key and ignored");
        (problem, "start it with #".to_owned())
    } else if SECTIONS.contains(&first) {
        (ignored(key, entry, ": it lacks the agent's name"), format!("did you mean \"{agent}.{key}\"?"))
    } else if SECTIONS.contains(&section) {
        let problem = ignored(key, entry, &format!(": there is no agent \"{first}\""));
        (problem, format!("did you mean \"{agent}.{rest}\"?"))
    } else {
        let problem = junk("this line is not a setting of any agent, and is ignored");
        (problem, "remove it, or start it with #".to_owned())
    };
    Problem { help: Some(help), ..problem }
}

/// A warning, or an error if the key asks for protection.
fn ignored(key: &str, entry: &Entry, why: &str) -> Problem {
    // The names of the agent and the component are the user's choice, and ask for nothing.
    let parts = if SECTIONS.iter().any(|section| key.starts_with(section)) { 3 } else { 4 };
    let own = key.splitn(parts, '.').last().unwrap_or_default();
    let place = entry.key_place.clone();
    if asks_for_protection(own) && !entry.value.eq_ignore_ascii_case("false") {
        let message = format!("{key} asks for protection but would be ignored{why}");
        return Problem::new(Severity::Error, place, message);
    }
    Problem::new(Severity::Warning, place, format!("{key} is ignored{why}"))
}

fn unread(settings: &Settings) -> Vec<(String, Entry)> {
    let unread = settings.entries.iter().filter(|(key, _)| !settings.used.contains(*key));
    unread.map(|(key, entry)| (key.clone(), entry.clone())).collect()
}

/// The components that do have this key.
fn owners(key: &str, registry: &Registry) -> Option<String> {
    let catalog = describe(registry);
    let has_key = |component: &&Described| {
        let honoured = component.keys.iter().filter(|declared| declared.effect == Effect::Honoured);
        honoured.flat_map(Declaration::names).any(|name| Declaration::covers(name, key))
    };
    let owners: Vec<_> =
        catalog.iter().filter(has_key).take(3).map(|c| format!("the {} {}", c.name, c.kind)).collect();
    (!owners.is_empty()).then(|| owners.join(", "))
}

/// Whether `key` holds a misspelling of the very part of `meant` that asks for protection. Any other likeness is
/// only a guess, and a guess must not keep an agent from starting.
fn misspells_protection(key: &str, value: &str, meant: &str) -> bool {
    // Many words are one slip from `ssl` or `tls`, such as `sql` and `ttl`. Those two are switches.
    let is_clear = |end: &str| plain(end).len() > 4 || value.eq_ignore_ascii_case("true");
    likenesses(key, meant).any(|(_, end)| asks_for_protection(end) && is_clear(end))
}

fn asks_for_protection(key: &str) -> bool {
    let plain = plain(key);
    let long = ["kerberos", "keytab", "encrypt", "keystore", "truststore", "ipfilter"];
    // Short words count only at the edge of a part, or `classLoader` would ask for SSL.
    let at_edge = |word: &str| {
        let mut parts = key.split(['.', '-', '_']).map(str::to_ascii_lowercase);
        parts.any(|part| part.starts_with(word) || part.ends_with(word))
    };
    long.iter().any(|word| plain.contains(word)) || ["ssl", "tls", "sasl"].into_iter().any(at_edge)
}

#[test]
fn a_suggestion_makes_an_error_only_if_the_protection_itself_is_misspelt() {
    for (key, value, meant, is_error) in [
        ("hdfs.kerbrosPrincipal", "a@B", "hdfs.kerberosPrincipal", true),
        ("kerbrosPrincipal", "a@B", "hdfs.kerberosPrincipal", true),
        ("encription.activeKey", "k", "encryption.activeKey", true),
        ("sll", "true", "ssl", true),
        ("sql", "select 1", "ssl", false),
        ("service.name", "web", "kafka.sasl.kerberos.service.name", false),
        ("custom.protocol", "v2", "ssl.protocol", false),
    ] {
        assert_eq!(misspells_protection(key, value, meant), is_error, "{key}");
    }
}
