//! Following the load through selectors, sink groups and hops.

use std::collections::BTreeMap;

use tailrace_core::plan::{AgentPlan, GroupPolicy, Selector, SourceNode, writer_name};

use crate::Agent;
use crate::hops::Hops;

/// Events a second at every component of one copy of an agent.
#[derive(Clone, Default)]
pub(crate) struct Rates {
    pub sources: BTreeMap<String, f64>,
    pub channels: BTreeMap<String, f64>,
    pub sinks: BTreeMap<String, f64>,
}

/// Each agent's rates when it is offered `rate` and runs on its number of `copies_up`. The copies that are up share
/// what its senders send, and without any the senders turn to their other sinks.
pub(crate) fn follow(agents: &[Agent], hops: &Hops, rate: f64, copies_up: &[u32]) -> Vec<Rates> {
    let mut all = vec![Rates::default(); agents.len()];
    for index in hops.order().filter(|index| copies_up[*index] > 0) {
        let plan = &agents[index].plan;
        let mut own = std::mem::take(&mut all[index]);
        let outer: Vec<_> = plan.sources.keys().filter(|name| !hops.reaches(index, name)).collect();
        own.sources.extend(outer.iter().map(|name| ((*name).clone(), rate / outer.len() as f64)));
        for name in plan.channels.keys() {
            let puts = plan.sources_of(name).map(|(of, source)| get(&own.sources, of) * share(source, name));
            let puts: Vec<_> = puts.collect();
            // A topic without a source is fed by other programs.
            let is_fed_from_outside = puts.is_empty() && plan.broker_of(name).is_some();
            let through = if is_fed_from_outside { rate } else { crate::total(puts.into_iter()) };
            own.channels.insert(name.clone(), through);
            let is_up = |sink: &str| hops.target(index, sink).is_none_or(|(to, _)| copies_up[to] > 0);
            let takers = takers(plan, name, is_up);
            own.sinks.extend(takers.iter().map(|sink| ((*sink).clone(), through / takers.len() as f64)));
        }
        for (sink, sent) in &own.sinks {
            if let Some((to, source)) = hops.target(index, sink) {
                let each = sent * f64::from(copies_up[index]) / f64::from(copies_up[to]);
                *all[to].sources.entry(source.to_owned()).or_default() += each;
            }
        }
        all[index] = own;
    }
    all
}

/// The rate at a component, which is 0 where no events arrive.
pub(crate) fn get(rates: &BTreeMap<String, f64>, name: &str) -> f64 {
    rates.get(name).copied().unwrap_or(0.0)
}

/// The part of a source's events that goes to one of its channels.
fn share(source: &SourceNode, channel: &String) -> f64 {
    match &source.selector {
        Selector::Replicating { .. } => 1.0,
        Selector::LoadBalancing => 1.0 / source.channels.len() as f64,
        Selector::Multiplexing { mapping, optional, default, .. } => {
            let only_optional = optional.keys().filter(|value| !mapping.contains_key(*value));
            let gets = |value| {
                mapping.get(value).unwrap_or(default).contains(channel)
                    || optional.get(value).is_some_and(|channels| channels.contains(channel))
            };
            let unmapped = (!default.is_empty()).then(|| default.contains(channel));
            let cases: Vec<bool> = mapping.keys().chain(only_optional).map(gets).chain(unmapped).collect();
            cases.iter().filter(|gets| **gets).count() as f64 / cases.len().max(1) as f64
        }
    }
}

/// The sinks that share a channel's events: those that are up, less the standbys of failover groups.
fn takers<'a>(plan: &'a AgentPlan, channel: &str, is_up: impl Fn(&str) -> bool) -> Vec<&'a String> {
    let can_take = |name: &&String| {
        plan.sinks.get(*name).is_some_and(|sink| sink.channel == channel)
            && **name != writer_name(channel)
            && is_up(name)
    };
    let is_standby = |name: &String| {
        let mut failovers = plan.groups.values().filter(|group| group.policy == GroupPolicy::Failover);
        failovers.any(|group| group.sinks.contains(name) && group.sinks.iter().find(can_take) != Some(name))
    };
    plan.sinks.keys().filter(can_take).filter(|name| !is_standby(name)).collect()
}
