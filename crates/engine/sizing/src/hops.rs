//! Which sink sends to which agent's source.

use std::collections::BTreeMap;

use tailrace_core::plan::{Input, SinkNode};
use tailrace_net::Address;

use crate::Agent;

/// An agent's index and one of its components.
type Place = (usize, String);

pub(crate) struct Hops {
    /// Sources by the sink that sends to them.
    targets: BTreeMap<Place, Place>,
    /// The tier of each agent.
    pub tiers: Vec<u32>,
    /// A sentence for each sink whose receiver could not be told.
    pub doubts: Vec<String>,
}

impl Hops {
    pub fn find(agents: &[Agent], stated: &BTreeMap<(String, String), String>) -> Result<Self, String> {
        let mut hops = Self { targets: BTreeMap::new(), tiers: vec![1; agents.len()], doubts: Vec::new() };
        let mut unused = stated.clone();
        for (index, Agent { plan, .. }) in agents.iter().enumerate() {
            for (name, sink) in &plan.sinks {
                let server = server_of(sink);
                let mut found =
                    server.as_ref().map_or(Vec::new(), |server| listeners(agents, index, server.port));
                let label = format!("{}.{name}", plan.name);
                if let Some(receiver) = unused.remove(&(plan.name.clone(), name.clone())) {
                    found.retain(|(agent, _)| agents[*agent].plan.name == receiver);
                    if found.is_empty() {
                        return Err(format!("no source of an agent \"{receiver}\" has the port of {label}"));
                    }
                }
                match &narrow(agents, found, &server.unwrap_or_default().host)[..] {
                    [] => {}
                    [target] => _ = hops.targets.insert((index, name.clone()), target.clone()),
                    [..] => hops.doubts.push(format!(
                        "{label} sends to no agent of this file, since several have its port (--hop {label}=AGENT)."
                    )),
                }
            }
        }
        if let Some((agent, sink)) = unused.keys().next() {
            return Err(format!("--hop names {agent}.{sink}, and there is no such sink"));
        }
        hops.rank(agents)?;
        Ok(hops)
    }

    /// Raises each receiver above its senders, which ends unless the hops form a ring.
    fn rank(&mut self, agents: &[Agent]) -> Result<(), &'static str> {
        let edges = || self.targets.iter().map(|((from, _), (to, _))| (*from, *to));
        while let Some((from, to)) = edges().find(|(from, to)| self.tiers[*to] <= self.tiers[*from]) {
            self.tiers[to] = self.tiers[from] + 1;
            if self.tiers[to] as usize > agents.len() {
                return Err("the hops form a ring, so no agent comes first; forecast one agent with -n");
            }
        }
        Ok(())
    }

    /// The agents, each after all that send to it.
    pub fn order(&self) -> impl Iterator<Item = usize> {
        let mut order: Vec<_> = (0..self.tiers.len()).collect();
        order.sort_by_key(|agent| self.tiers[*agent]);
        order.into_iter()
    }

    pub fn target(&self, agent: usize, sink: &str) -> Option<(usize, &str)> {
        self.targets.get(&(agent, sink.to_owned())).map(|(agent, source)| (*agent, source.as_str()))
    }

    pub fn senders<'a>(&'a self, agent: usize, source: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
        let here = self.targets.iter().filter(move |(_, to)| to.0 == agent && to.1 == source);
        here.map(|((agent, sink), _)| (*agent, sink.as_str()))
    }

    pub fn reaches(&self, agent: usize, source: &str) -> bool {
        self.senders(agent, source).next().is_some()
    }
}

/// The sources of other agents that acknowledge their clients on the port that a sink sends to.
fn listeners(agents: &[Agent], sender: usize, port: u16) -> Vec<Place> {
    let mut found = Vec::new();
    for (index, Agent { plan, .. }) in agents.iter().enumerate().filter(|(index, _)| *index != sender) {
        for (source, node) in &plan.sources {
            let acknowledges = matches!(node.plan.input, Input::Hop | Input::Acknowledged);
            if acknowledges && node.listens_on.as_ref().is_some_and(|address| address.port == port) {
                found.push((index, source.clone()));
            }
        }
    }
    found
}

/// The server in a sink's destination, if that names a port.
fn server_of(sink: &SinkNode) -> Option<Address> {
    let address = &sink.plan.destination.address;
    let rest = address.split_once("://").map_or(&**address, |(_, rest)| rest);
    Address::parse(rest.split('/').next()?, None).ok()
}

/// Of several sources with one port, those bound to `host` or in an agent that is named after it.
fn narrow(agents: &[Agent], found: Vec<Place>, host: &str) -> Vec<Place> {
    let is_named = |(agent, source): &&Place| {
        let plan = &agents[*agent].plan;
        let address = plan.sources[source].listens_on.as_ref();
        address.is_some_and(|address| address.bind.eq_ignore_ascii_case(host))
            || host.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(&plan.name))
    };
    let named: Vec<_> = found.iter().filter(is_named).cloned().collect();
    if named.is_empty() { found } else { named }
}
