//! From one agent's keys to its plan.
//!
//! Each component takes its keys out of a common pool, so what is left at the end is what nothing
//! read. A fault never stops the walk: one pass reports every problem.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use tailrace_core::plan::{AgentPlan, ChannelNode, Kind, SinkNode, SinkPlan, SourceNode, writer_name};
use tailrace_core::settings::{Place, Problem, Settings, Severity, TransactionLimit};

use crate::entries::{Entries, take_prefix};
use crate::lists::{self, Lists};
use crate::reader::{Reader, take_listed};
use crate::{Request, catalog, fingerprint, folders, placement, routing, strays, wiring};

/// The plan of an agent, which may be opened only if no error was reported.
pub fn plan(name: &str, entries: Entries, request: &Request, mut reader: Reader<'_>) -> AgentPlan {
    let place = entries.values().map(|entry| &entry.key_place).min().cloned().unwrap_or_default();
    let label = format!("agent \"{name}\"");
    let mut agent =
        Settings { label, place, entries, environment: request.environment.clone(), ..Settings::default() };
    let mut lists = Lists::read(&mut agent);
    lists.check(&mut agent, name);
    let unknown_values = reader.apply_filters(&mut agent, &lists.filters, request.purpose);
    reader.problems.append(&mut agent.problems);
    let before_components = reader.problems.len();

    let mut planner = Planner {
        reader,
        agent,
        lists: &lists,
        plan: AgentPlan { name: name.to_owned(), ..AgentPlan::default() },
        channel_lines: BTreeMap::new(),
        untimed_sources: BTreeSet::new(),
        targets: Vec::new(),
    };
    // Each kind of component is checked against the kinds before it.
    planner.add_channels();
    planner.add_sources();
    planner.add_sinks();
    planner.add_groups();
    planner.warn_of_channels_without_sinks();
    wiring::of_competing_sinks(&planner.plan, &planner.targets, planner.reader.problems);

    let Planner { mut reader, mut agent, mut plan, .. } = planner;
    folders::place_channels(&mut plan, &lists.sources, request.main_file(), &request.environment.home());
    folders::place_interceptors(&mut plan);
    add_writers(&mut plan);
    plan.keyless_sinks = Some(catalog::keyless_sinks(reader.registry, request.environment.clone()));
    strays::of_agent(&mut agent, name, &lists);
    reader.finish(agent);
    // Components saw the placeholder in place of such a value, so their complaints mean nothing.
    let later = reader.problems.split_off(before_components);
    reader.problems.extend(later.into_iter().filter(|problem| !unknown_values.contains(&problem.place)));
    plan
}

/// A plan that is being made.
struct Planner<'a> {
    reader: Reader<'a>,
    /// The keys that no component has taken yet.
    agent: Settings,
    lists: &'a Lists,
    plan: AgentPlan,
    channel_lines: BTreeMap<String, ChannelLines>,
    /// The sources whose events surely have no time.
    untimed_sources: BTreeSet<String>,
    /// One for each sink of the plan, in the order of the list.
    targets: Vec<wiring::Target>,
}

/// What later steps need to know of a channel's lines.
struct ChannelLines {
    limit: TransactionLimit,
    type_place: Place,
}

impl Planner<'_> {
    fn add_channels(&mut self) {
        let keys = self.lists.sources.iter().map(|name| format!("sources.{name}.channels"));
        let keys = keys.chain(self.lists.sinks.iter().map(|name| format!("sinks.{name}.channel")));
        let used: BTreeSet<_> =
            keys.filter_map(|key| self.agent.text_of(&key)).flat_map(lists::names).collect();
        let components = &self.reader.registry.channels;
        let mut owners = BTreeMap::new();
        // In order of name, so that a shared folder is reported in the same way however the list is ordered.
        for name in BTreeSet::from_iter(&self.lists.channels) {
            if !used.contains(name) {
                take_prefix(&mut self.agent.entries, &format!("channels.{name}."));
                let message = format!("channel \"{name}\" is not opened, because no source or sink uses it");
                self.agent.warn("channels", message);
                continue;
            }
            let Some(mut settings) = take_listed(&mut self.agent, "channels", "channel", name) else {
                continue;
            };
            if let Some((_, plan)) = self.reader.configure(Kind::Channel, components, &mut settings) {
                folders::refuse_shared(&mut owners, name, &plan, &mut settings);
                let place = settings.place_of("transactionCapacity");
                let limit =
                    TransactionLimit { events: plan.transaction_capacity, channel: name.clone(), place };
                self.channel_lines
                    .insert(name.clone(), ChannelLines { limit, type_place: settings.place.clone() });
                let fingerprint = fingerprint::of_channel(&settings, &plan);
                let node = ChannelNode { plan, default_dir: PathBuf::new(), fingerprint };
                self.plan.channels.insert(name.clone(), node);
            }
            self.reader.finish(settings);
        }
    }

    fn add_sources(&mut self) {
        for name in &self.lists.sources {
            let Some(mut settings) = take_listed(&mut self.agent, "sources", "source", name) else {
                continue;
            };
            let keys_may_add_time = wiring::keys_may_add_time(&settings);
            if let Some(node) = self.source(&mut settings) {
                wiring::of_source(&node, &self.plan, &mut settings);
                if !keys_may_add_time && wiring::has_only_named_headers(&node) {
                    self.untimed_sources.insert(name.clone());
                }
                self.plan.sources.insert(name.clone(), node);
            }
            self.reader.finish(settings);
        }
    }

    fn source(&mut self, settings: &mut Settings) -> Option<SourceNode> {
        let (channels, interceptors) = lists::source_wiring(settings, &self.lists.channels);
        settings.transaction_limit = self.smallest_limit(&channels);
        let selector = routing::selector(settings, &channels);
        let interceptors = self.reader.interceptors(settings, &interceptors);
        placement::of_source(&interceptors, settings);
        let (kind, plan) = self.reader.configure(Kind::Source, &self.reader.registry.sources, settings)?;
        let fingerprint = fingerprint::of_component(settings, &interceptors);
        let listens_on = settings.listens_on.take();
        Some(SourceNode { plan, kind, listens_on, interceptors, channels, selector, fingerprint })
    }

    fn add_sinks(&mut self) {
        // Looked up first, since each sink takes its keys out of the pool.
        let channel_of = |sink| self.agent.text_of(&format!("sinks.{sink}.channel")).map(lists::names);
        let takers: Vec<_> = self.lists.sinks.iter().map(|sink| (sink, channel_of(sink))).collect();
        for (name, channel) in &takers {
            let Some(mut settings) = take_listed(&mut self.agent, "sinks", "sink", name) else { continue };
            if let Some(node) = self.sink(&mut settings) {
                let rivals = takers.iter().filter(|(other, its)| other != name && its == channel);
                let rivals: Vec<_> = rivals.map(|(other, _)| *other).collect();
                placement::of_sink(&node, &self.plan, &rivals, &mut settings);
                wiring::of_missing_time(&node, &self.plan, &self.untimed_sources, &mut settings);
                self.targets.push(wiring::Target::of(name, &node, &settings));
                self.plan.sinks.insert((*name).clone(), node);
            }
            self.reader.finish(settings);
        }
    }

    fn sink(&mut self, settings: &mut Settings) -> Option<SinkNode> {
        let (channel, interceptors) = lists::sink_wiring(settings, &self.lists.channels);
        settings.transaction_limit = self.smallest_limit(channel.as_slice());
        let interceptors = self.reader.interceptors(settings, &interceptors);
        if let Some(channel) = &channel {
            settings.channel_dir = self.plan.channels.get(channel).map(|node| node.dir().into());
            settings.upstream = wiring::upstream(&self.plan, channel, &interceptors);
        }
        let (_, plan) = self.reader.configure(Kind::Sink, &self.reader.registry.sinks, settings)?;
        let fingerprint = fingerprint::of_component(settings, &interceptors);
        Some(SinkNode { plan: SinkPlan { interceptors, ..plan }, channel: channel?, fingerprint })
    }

    fn smallest_limit(&self, channels: &[String]) -> Option<TransactionLimit> {
        let limits = channels.iter().filter_map(|channel| Some(&self.channel_lines.get(channel)?.limit));
        limits.min_by_key(|limit| limit.events).cloned()
    }

    fn add_groups(&mut self) {
        for name in &self.lists.groups {
            let Some(mut settings) = take_listed(&mut self.agent, "sinkgroups", "sink group", name) else {
                continue;
            };
            if let Some(group) = routing::group(&mut settings, &self.lists.sinks) {
                for (other, members) in &self.plan.groups {
                    for sink in group.sinks.iter().filter(|sink| members.sinks.contains(sink)) {
                        settings.error("sinks", format!("sink \"{sink}\" is already in group \"{other}\""));
                    }
                }
                self.plan.groups.insert(name.clone(), group);
            }
            strays::of_component(&mut settings, self.reader.registry, self.reader.secrets);
            self.reader.finish(settings);
        }
    }

    fn warn_of_channels_without_sinks(&mut self) {
        // A sink that could not be planned may be the one that a channel seems to lack.
        if self.plan.sinks.len() < self.lists.sinks.len() {
            return;
        }
        for (name, lines) in &self.channel_lines {
            if self.plan.sinks_of(name).next().is_none() && self.plan.broker_of(name).is_none() {
                let message =
                    format!("channel \"{name}\" has no sink, so it fills up and then holds back its sources");
                self.reader.problems.push(Problem::new(Severity::Warning, lines.type_place.clone(), message));
            }
        }
    }
}

/// Adds the sink that carries each channel's puts to its broker.
fn add_writers(plan: &mut AgentPlan) {
    for (name, channel) in &plan.channels {
        if let Some(broker) = &channel.plan.broker {
            let writer = broker.writer.clone();
            let node = SinkNode { plan: writer, channel: name.clone(), fingerprint: channel.fingerprint };
            plan.sinks.insert(writer_name(name), node);
        }
    }
}
