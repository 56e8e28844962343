//! From one agent's keys to its plan.
//!
//! Each component takes its keys out of a common pool, so what is left at the end is what nothing
//! read. A fault never stops the walk: one pass reports every problem.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_core::plan::{
    AgentPlan, ChannelNode, Component, InterceptorPlan, Registry, SinkNode, SinkPlan, SourceNode, writer_name,
};
use tailrace_core::settings::{
    Entry, Environment, Place, Problem, Settings, Severity, TransactionLimit, Value,
};

use crate::catalog::{self, Kind};
use crate::routing::{self, keep_known, list};
use crate::secrets::Secrets;
use crate::suggest::nearest;
use crate::{Purpose, filters, lint, placement, strays, traps, zones};

/// Values by key, without the prefix that they share.
pub type Entries = BTreeMap<String, Entry>;

/// Removes the entries under `prefix` and returns them without it.
pub fn take_prefix(entries: &mut Entries, prefix: &str) -> Entries {
    let keys =
        entries.range(prefix.to_owned()..).map(|(key, _)| key).take_while(|key| key.starts_with(prefix));
    let keys: Vec<_> = keys.cloned().collect();
    keys.iter().filter_map(|key| Some((key[prefix.len()..].to_owned(), entries.remove(key)?))).collect()
}

/// What planning needs, and what it finds.
pub struct Planner<'a> {
    pub registry: &'a Registry,
    pub environment: &'a Arc<Environment>,
    pub purpose: Purpose,
    pub main_file: &'a Path,
    pub problems: &'a mut Vec<Problem>,
    pub secrets: &'a mut Secrets,
}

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
}

/// A source's channels and the names of its interceptors.
pub fn source_wiring(settings: &mut Settings, known: &[String]) -> (Vec<String>, Vec<String>) {
    let channels = list(settings, "channels", "The channels that the source writes to.", true);
    let interceptors = list(settings, "interceptors", "The names of its interceptors, in order.", false);
    (keep_known(settings, "channels", channels, known, "the agent's channels"), interceptors)
}

/// A sink's channel and the names of its interceptors.
pub fn sink_wiring(settings: &mut Settings, known: &[String]) -> (Option<String>, Vec<String>) {
    let one = |text: &str| match routing::names(text) {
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

/// What later steps need to know of a channel's lines.
struct ChannelLines {
    limit: TransactionLimit,
    type_place: Place,
    /// Its folders, each with the line that names it, or else the `type` line.
    folders: Vec<(PathBuf, Place)>,
}

/// What a sink is checked against, besides the plan so far.
struct Surroundings<'a> {
    /// The agent's channels.
    known: &'a [String],
    lines: &'a BTreeMap<String, ChannelLines>,
    /// The sources whose events have no time.
    untimed: &'a [String],
    time_fields: &'a [zones::TimeField],
    /// The other sinks of its channel.
    rivals: Vec<&'a String>,
}

impl Planner<'_> {
    /// The plan, which may be opened only if no error was reported.
    pub fn plan(&mut self, name: &str, entries: Entries) -> AgentPlan {
        let first = entries.values().map(|entry| &entry.key_place).min().cloned().unwrap_or_default();
        let mut agent = self.settings(format!("agent \"{name}\""), entries, first);
        let mut lists = Lists::read(&mut agent);
        if lists.sources.is_empty() && lists.sinks.is_empty() {
            agent
                .error("sources", "it has neither a source nor a sink")
                .help(format!("list them in {name}.sources and {name}.sinks"));
        }
        for group in lists
            .sinks
            .extract_if(.., |sink| lists.groups.contains(sink) && !agent.has(&format!("sinks.{sink}.type")))
            .collect::<Vec<_>>()
        {
            agent
                .warn("sinks", format!("\"{group}\" is a sink group, not a sink"))
                .help("remove it from this list");
        }
        let unknown_values = self.filter(&mut agent, &lists.filters);
        let mut settled = std::mem::take(self.problems);
        settled.append(&mut agent.problems);

        let mut plan = AgentPlan { name: name.to_owned(), ..AgentPlan::default() };
        let wiring = lists.sources.iter().map(|name| format!("sources.{name}.channels"));
        let wiring = wiring.chain(lists.sinks.iter().map(|name| format!("sinks.{name}.channel")));
        let wired: BTreeSet<_> = wiring
            .filter_map(|key| agent.entries.get(&key))
            .flat_map(|entry| routing::names(&entry.value))
            .collect();
        let untimed = traps::untimed_sources(&agent.entries, &lists.sources);
        let time_fields = zones::time_fields(&agent.entries);
        let mut lines = BTreeMap::new();
        for name in &lists.channels {
            if !wired.contains(name) {
                take_prefix(&mut agent.entries, &format!("channels.{name}."));
                agent.warn(
                    "channels",
                    format!("channel \"{name}\" is not opened, because no source or sink uses it"),
                );
            } else if let Some((node, found)) = self.channel(&mut agent, name) {
                plan.channels.insert(name.clone(), node);
                lines.insert(name.clone(), found);
            }
        }
        for name in &lists.sources {
            let node = self.source(&mut agent, name, &lists.channels, &plan, &lines);
            plan.sources.extend(node.map(|node| (name.clone(), node)));
        }
        let channel_of =
            |sink| agent.entries.get(&format!("sinks.{sink}.channel")).map(|e| routing::names(&e.value));
        let takers: Vec<_> = lists.sinks.iter().map(|sink| (sink, channel_of(sink))).collect();
        for (name, channel) in &takers {
            let rivals =
                takers.iter().filter(|(other, its)| other != name && its == channel).map(|(other, _)| *other);
            let around = Surroundings {
                known: &lists.channels,
                lines: &lines,
                untimed: &untimed,
                time_fields: &time_fields,
                rivals: rivals.collect(),
            };
            let node = self.sink(&mut agent, name, &plan, &around);
            plan.sinks.extend(node.map(|node| ((*name).clone(), node)));
        }
        for name in &lists.groups {
            self.group(&mut agent, name, &lists.sinks, &mut plan);
        }
        self.place_channels(&mut plan, &lists.sources, &lines);
        placement::assign_folders(&mut plan);
        let has_every_sink = plan.sinks.len() == lists.sinks.len();
        for (name, ChannelNode { plan: channel, fingerprint, .. }) in &plan.channels {
            let node = |plan| SinkNode { plan, channel: name.clone(), fingerprint: *fingerprint };
            plan.sinks.extend(channel.writer.clone().map(|writer| (writer_name(name), node(writer))));
        }
        if has_every_sink {
            for (name, found) in
                lines.iter().filter(|(name, _)| plan.sinks.values().all(|sink| sink.channel != **name))
            {
                let message =
                    format!("channel \"{name}\" has no sink, so it fills up and then holds back its sources");
                self.problems.push(Problem::new(Severity::Warning, found.type_place.clone(), message));
            }
        }
        strays::of_agent(&mut agent, name, &lists);
        self.finish(agent);
        // Components saw the placeholder in place of such a value, so their complaints mean nothing.
        self.problems.retain(|problem| !unknown_values.contains(&problem.place));
        settled.append(self.problems);
        *self.problems = settled;
        plan
    }

    /// Applies the config filters, and returns the places of values that they did not give.
    fn filter(&mut self, agent: &mut Settings, names: &[String]) -> BTreeSet<Place> {
        let mut configured = BTreeMap::new();
        for name in names {
            let mut filter = None;
            if let Some(mut settings) = self.listed(agent, "configfilters", "config filter", name) {
                filter = self.configure(Kind::Filter, &filters::FILTERS, &mut settings);
                filter = filter
                    .filter(|_| settings.problems.iter().all(|problem| problem.severity < Severity::Error));
                self.finish(settings);
            }
            configured.insert(name.clone(), filter);
        }
        filters::apply(&configured, agent, self.purpose, self.secrets)
    }

    fn channel(&mut self, agent: &mut Settings, name: &str) -> Option<(ChannelNode, ChannelLines)> {
        let mut settings = self.listed(agent, "channels", "channel", name)?;
        let found = self.configure(Kind::Channel, &self.registry.channels, &mut settings).map(|plan| {
            let place =
                |key| settings.entries.get(key).map_or(&settings.place, |entry| &entry.value_place).clone();
            let limit = TransactionLimit {
                events: plan.transaction_capacity,
                channel: name.to_owned(),
                place: place("transactionCapacity"),
            };
            let data = plan.data_dirs.iter().map(|dir| (dir.clone(), place("dataDirs")));
            let folders =
                data.chain(plan.checkpoint_dir.clone().map(|dir| (dir, place("checkpointDir")))).collect();
            let lines = ChannelLines { limit, type_place: settings.place.clone(), folders };
            (ChannelNode { plan, default_dir: PathBuf::new(), fingerprint: fingerprint(&settings) }, lines)
        });
        self.finish(settings);
        found
    }

    fn source(
        &mut self,
        agent: &mut Settings,
        name: &str,
        known: &[String],
        so_far: &AgentPlan,
        lines: &BTreeMap<String, ChannelLines>,
    ) -> Option<SourceNode> {
        let mut settings = self.listed(agent, "sources", "source", name)?;
        let (channels, interceptors) = source_wiring(&mut settings, known);
        let limits = channels.iter().filter_map(|channel| Some(&lines.get(channel)?.limit));
        settings.transaction_limit = limits.min_by_key(|limit| limit.events).cloned();
        let mut hasher = DefaultHasher::new();
        fingerprint(&settings).hash(&mut hasher);
        let selector = routing::selector(&mut settings, &channels);
        let interceptors = self.interceptors(&mut settings, interceptors, &mut hasher);
        placement::of_source(&interceptors, &mut settings);
        let fingerprint = hasher.finish();
        let node = self.configure(Kind::Source, &self.registry.sources, &mut settings).map(|plan| {
            let node = SourceNode { plan, interceptors, channels, selector, fingerprint };
            traps::of_source(&node, so_far, &mut settings);
            node
        });
        self.finish(settings);
        node
    }

    /// Hashes the files that they name, so that a reload notices an edited script.
    fn interceptors(
        &mut self,
        owner: &mut Settings,
        names: Vec<String>,
        hasher: &mut DefaultHasher,
    ) -> Vec<(String, InterceptorPlan)> {
        let mut plans = BTreeMap::new();
        for name in &names {
            let Some(mut settings) = self.listed(owner, "interceptors", "interceptor", name) else {
                continue;
            };
            settings.label += &format!(" of {}", owner.label);
            let plan = self.configure(Kind::Interceptor, &self.registry.interceptors, &mut settings);
            let fingerprint = interceptor_fingerprint(&settings);
            fingerprint.hash(hasher);
            plans.extend(plan.map(|plan| (name, InterceptorPlan { fingerprint, ..plan })));
            self.finish(settings);
        }
        strays::unlisted(owner, "interceptors", "interceptor", &names);
        // Unlike the other lists, this one runs a name as often as it appears.
        let written = owner.entries.get("interceptors").map_or("", |entry| &entry.value).split_whitespace();
        let written = written.take_while(|word| names.iter().any(|name| name == word)).map(str::to_owned);
        written.filter_map(|name| plans.get(&name).cloned().map(|plan| (name, plan))).collect()
    }

    fn sink(
        &mut self,
        agent: &mut Settings,
        name: &str,
        so_far: &AgentPlan,
        Surroundings { known, lines, untimed, time_fields, rivals }: &Surroundings<'_>,
    ) -> Option<SinkNode> {
        let mut settings = self.listed(agent, "sinks", "sink", name)?;
        let (channel, interceptors) = sink_wiring(&mut settings, known);
        settings.transaction_limit =
            channel.as_ref().and_then(|channel| Some(lines.get(channel)?.limit.clone()));
        settings.channel_dir =
            channel.as_ref().and_then(|name| Some(so_far.channels.get(name)?.dir().into()));
        let mut hasher = DefaultHasher::new();
        fingerprint(&settings).hash(&mut hasher);
        let interceptors = self.interceptors(&mut settings, interceptors, &mut hasher);
        let plan = self.configure(Kind::Sink, &self.registry.sinks, &mut settings);
        let plan = plan.map(|plan| SinkPlan { interceptors, ..plan });
        let fingerprint = hasher.finish();
        let node = plan.zip(channel).map(|(plan, channel)| SinkNode { plan, channel, fingerprint });
        if let Some(node) = &node {
            placement::of_sink(node, so_far, rivals, &mut settings);
            traps::of_sink(node, so_far, &mut settings);
            traps::of_missing_time(node, so_far, untimed, &mut settings);
            zones::of_sink(name, node, so_far, time_fields, &mut settings);
        }
        self.finish(settings);
        node
    }

    fn group(&mut self, agent: &mut Settings, name: &str, sinks: &[String], plan: &mut AgentPlan) {
        let Some(mut settings) = self.listed(agent, "sinkgroups", "sink group", name) else { return };
        if let Some(group) = routing::group(&mut settings, sinks) {
            for (other, members) in &plan.groups {
                for sink in group.sinks.iter().filter(|sink| members.sinks.contains(sink)) {
                    settings.error("sinks", format!("sink \"{sink}\" is already in group \"{other}\""));
                }
            }
            plan.groups.insert(name.to_owned(), group);
        }
        strays::of_component(&mut settings, self.registry, self.secrets);
        self.finish(settings);
    }

    /// Gives each channel its default folder, and refuses a folder that two of them share.
    fn place_channels(
        &mut self,
        plan: &mut AgentPlan,
        sources: &[String],
        lines: &BTreeMap<String, ChannelLines>,
    ) {
        let file = std::path::absolute(self.main_file).unwrap_or_else(|_| self.main_file.to_owned());
        let file: PathBuf = file.components().collect();
        let hash = xxhash_rust::xxh3::xxh3_64(file.as_os_str().as_encoded_bytes());
        let fallback =
            self.environment.home().join(format!(".flume/memory-channel/{}-{hash:016x}", plan.name));
        for (name, channel) in &mut plan.channels {
            let feeding = sources.iter().filter_map(|source| plan.sources.get(source));
            let state_dir = feeding
                .filter(|source| source.channels.contains(name))
                .find_map(|source| source.plan.state_dir.as_ref());
            channel.default_dir = state_dir.unwrap_or(&fallback).join(name);
        }
        let mut owners = BTreeMap::new();
        for (name, (folder, place)) in
            lines.iter().flat_map(|(name, found)| found.folders.iter().map(move |f| (name, f)))
        {
            let real = folder.canonicalize().unwrap_or_else(|_| folder.clone());
            let (owner, first) = *owners.entry(real).or_insert((name, place));
            if owner != name {
                let message =
                    format!("channels \"{owner}\" and \"{name}\" share the folder {}", folder.display());
                self.problems
                    .push_mut(Problem::new(Severity::Error, place.clone(), message))
                    .related(first.clone(), format!("\"{owner}\" has it"))
                    .help("give each channel its own dataDirs and checkpointDir");
            }
        }
    }

    /// Takes the keys of a name in one of `parent`'s lists.
    fn listed(&self, parent: &mut Settings, list: &str, what: &str, name: &str) -> Option<Settings> {
        let entries = take_prefix(&mut parent.entries, &format!("{list}.{name}."));
        let first = entries.values().map(|entry| &entry.key_place).min();
        let Some(place) = entries.get("type").map(|entry| &entry.value_place).or(first).cloned() else {
            let configured =
                parent.entries.keys().filter_map(|key| key.strip_prefix(list)?.split('.').nth(1));
            let help = match nearest(name, configured) {
                _ if name.contains(',') => "separate names with spaces, not commas".to_owned(),
                Some(meant) => format!("did you mean \"{meant}\"? If not, add its keys under {list}.{name}"),
                None => format!("add its keys under {list}.{name}, or remove it from the list"),
            };
            parent.error(list, format!("{what} \"{name}\" is listed but not configured")).help(help);
            return None;
        };
        Some(self.settings(format!("{what} \"{name}\""), entries, place))
    }

    fn settings(&self, label: String, entries: Entries, place: Place) -> Settings {
        Settings { label, place, entries, environment: self.environment.clone(), ..Settings::default() }
    }

    /// The plan of the component that `type` names.
    fn configure<P>(
        &mut self,
        kind: Kind,
        components: &[Component<P>],
        settings: &mut Settings,
    ) -> Option<P> {
        let component = catalog::find(kind, components, settings)?;
        let plan = (component.configure)(settings);
        strays::of_component(settings, self.registry, self.secrets);
        Some(plan)
    }

    fn finish(&mut self, mut settings: Settings) {
        lint::values(&mut settings, self.secrets);
        self.problems.append(&mut settings.problems);
    }
}

/// It is stored, so it must not depend on the standard library's hashing, which may change.
fn interceptor_fingerprint(settings: &Settings) -> u64 {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    let mut add = |bytes: &[u8]| {
        hasher.update(bytes);
        hasher.update(b"\0");
    };
    for (key, entry) in &settings.entries {
        add(key.as_bytes());
        add(entry.value.as_bytes());
    }
    let paths = settings.declarations.iter().filter(|key| key.kind == PathBuf::KIND);
    for entry in paths.filter_map(|key| settings.entries.get(&key.name)) {
        add(&crate::read_bounded(entry.value.as_ref()).unwrap_or_default());
    }
    hasher.digest()
}

/// Covers the limit too, since a batch size that is clamped to it changes with it.
fn fingerprint(settings: &Settings) -> u64 {
    let mut hasher = DefaultHasher::new();
    settings.entries.iter().for_each(|(key, entry)| (key, &entry.value).hash(&mut hasher));
    settings.transaction_limit.as_ref().map(|limit| limit.events).hash(&mut hasher);
    hasher.finish()
}
