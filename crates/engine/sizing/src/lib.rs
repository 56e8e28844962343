//! What a configuration needs for a given load.
//!
//! [`forecast`] joins the agents of a file by their hops, follows the [`Load`] through them, and sizes
//! each channel for an outage of its sinks. It knows no connector: a sink is described by its plan, and
//! a hop's far end is the source that listens on its port. It does no I/O.

mod channel;
mod files;
mod hops;
mod rates;

use std::collections::BTreeMap;
use std::time::Duration;

pub use channel::{ChannelForecast, Disk, Memory};
pub use files::{Files, Merged, Trigger};
use hops::Hops;
use rates::{Rates, get};
use serde::Serialize;
use tailrace_core::plan::{AgentPlan, Input, Selector, SinkNode, writer_name};

/// One agent of the configuration.
pub struct Agent {
    /// Its components.
    pub plan: AgentPlan,
    /// On how many hosts it runs.
    pub copies: u32,
}

/// What the agents have to carry, and what their configuration cannot say about it.
#[derive(Debug, Clone)]
pub struct Load {
    /// Events a second into each agent, shared evenly by those of its sources that no hop reaches.
    pub rate: f64,
    /// Bytes in an event.
    pub size: u64,
    /// How long a channel's sinks deliver nothing.
    pub outage: Duration,
    /// The most events a second that a channel's sinks deliver. `None` is twice the channel's rate.
    pub drain_rate: Option<f64>,
    /// How many times smaller a compressed file is than its events.
    pub compression: f64,
    /// How many folders or partitions each sink writes at a time.
    pub partitions: u32,
    /// Receiving agents by sending agent and sink, for hops that their ports do not settle.
    pub hops: BTreeMap<(String, String), String>,
}

/// The whole forecast.
#[derive(Debug, Serialize)]
pub struct Forecast {
    /// The agents, those that send before those that receive.
    pub agents: Vec<AgentForecast>,
    /// What the figures take for granted.
    pub assumptions: Vec<String>,
}

/// The figures for one copy of an agent.
#[derive(Debug, Serialize)]
pub struct AgentForecast {
    /// Its name.
    pub name: String,
    /// 1 if no hop reaches it, or else one more than its farthest sender's.
    pub tier: u32,
    /// On how many hosts it runs.
    pub copies: u32,
    /// Events a second that its sources accept.
    pub events_per_second: f64,
    /// Bytes a second that reach it over hops.
    pub hop_bytes_per_second: f64,
    /// Its channels.
    pub channels: Vec<ChannelForecast>,
    /// Its sinks.
    pub sinks: Vec<SinkForecast>,
}

/// The figures for one sink.
#[derive(Debug, Serialize)]
pub struct SinkForecast {
    /// Its name.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub kind: String,
    /// The agent of the file that it sends to.
    pub sends_to: Option<String>,
    /// Events a second. A standby has none.
    pub events_per_second: f64,
    /// Bytes a second that it sends or writes.
    pub bytes_per_second: f64,
    /// The longest from an event's arrival at the first tier to this sink's commit.
    pub freshness_seconds: f64,
    /// What it writes, if that is files.
    pub files: Option<Files>,
}

/// Forecasts every agent. The error says why the hops cannot be followed.
pub fn forecast(agents: &[Agent], load: &Load) -> Result<Forecast, String> {
    let hops = Hops::find(agents, &load.hops)?;
    let all_up: Vec<_> = agents.iter().map(|agent| agent.copies).collect();
    let mut without = Vec::new();
    for (index, agent) in agents.iter().enumerate().filter(|(index, _)| hops.tiers[*index] > 1) {
        let mut up = all_up.clone();
        up[index] = 0;
        without.push((agent.plan.name.clone(), rates::follow(agents, &hops, load.rate, &up)));
        if agent.copies > 1 {
            up[index] = agent.copies - 1;
            let down = format!("one copy of {}", agent.plan.name);
            without.push((down, rates::follow(agents, &hops, load.rate, &up)));
        }
    }
    let normal = rates::follow(agents, &hops, load.rate, &all_up);
    let world = World { agents, load, hops, normal, without };
    let forecasts = world.hops.order().map(|agent| world.agent(agent)).collect();
    Ok(Forecast { agents: forecasts, assumptions: world.assumptions() })
}

struct World<'a> {
    agents: &'a [Agent],
    load: &'a Load,
    hops: Hops,
    normal: Vec<Rates>,
    /// The rates while each agent that receives a hop is down, or one copy of it, with the name of what is down.
    without: Vec<(String, Vec<Rates>)>,
}

impl World<'_> {
    fn agent(&self, index: usize) -> AgentForecast {
        let Agent { plan, copies, .. } = &self.agents[index];
        let rate = |source: &String| get(&self.normal[index].sources, source);
        let over_hops = plan.sources.keys().filter(|source| self.hops.reaches(index, source)).map(rate);
        let sinks = plan.sinks.iter().filter(|(name, sink)| **name != writer_name(&sink.channel));
        AgentForecast {
            name: plan.name.clone(),
            tier: self.hops.tiers[index],
            copies: *copies,
            events_per_second: total(plan.sources.keys().map(rate)),
            hop_bytes_per_second: total(over_hops) * channel::encoded_bytes(self.load.size),
            channels: plan.channels.keys().map(|name| self.channel(index, name)).collect(),
            sinks: sinks.map(|(name, sink)| self.sink(index, name, sink)).collect(),
        }
    }

    fn channel(&self, agent: usize, name: &str) -> ChannelForecast {
        let rate = get(&self.normal[agent].channels, name);
        let peaks = self.without.iter().map(|(down, rates)| (get(&rates[agent].channels, name), &**down));
        // Sums in another order differ in their last bits, which is no peak.
        let peak = peaks.filter(|(peak, _)| *peak > rate * 1.001).max_by(|a, b| a.0.total_cmp(&b.0));
        ChannelForecast::new(&self.agents[agent], name, rate, peak, self.load)
    }

    fn sink(&self, agent: usize, name: &str, sink: &SinkNode) -> SinkForecast {
        let rate = get(&self.normal[agent].sinks, name);
        let target = self.hops.target(agent, name);
        let output = sink.plan.output.as_ref();
        let event_bytes = match (output, target) {
            (Some(output), _) => files::stored_bytes(output, self.load),
            (None, Some(_)) => channel::encoded_bytes(self.load.size),
            (None, None) => self.load.size as f64,
        };
        SinkForecast {
            name: name.to_owned(),
            kind: sink.plan.destination.kind.clone(),
            sends_to: target.map(|(agent, _)| self.agents[agent].plan.name.clone()),
            events_per_second: rate,
            bytes_per_second: rate * event_bytes,
            freshness_seconds: self.delay(agent, sink).as_secs_f64(),
            files: if rate > 0.0 { output.map(|output| Files::new(output, rate, self.load)) } else { None },
        }
    }

    /// The checkpoint intervals on the slowest path that ends in `sink`.
    fn delay(&self, agent: usize, sink: &SinkNode) -> Duration {
        let plan = &self.agents[agent].plan;
        let senders = plan.sources_of(&sink.channel).flat_map(|(source, _)| self.hops.senders(agent, source));
        let upstream =
            senders.map(|(from, name)| self.delay(from, &self.agents[from].plan.sinks[name])).max();
        let writer = plan.broker_of(&sink.channel).map(|broker| broker.writer.checkpoint_interval);
        upstream.unwrap_or_default() + writer.unwrap_or_default() + sink.plan.checkpoint_interval
    }

    fn assumptions(&self) -> Vec<String> {
        let Load { drain_rate, compression, partitions, .. } = self.load;
        let plans = || self.agents.iter().map(|agent| &agent.plan);
        let sources = || plans().flat_map(|plan| plan.sources.values());
        let outputs =
            || plans().flat_map(|plan| plan.sinks.values()).filter_map(|sink| sink.plan.output.as_ref());
        let drain = drain_rate.map_or("twice its rate".to_owned(), |rate| format!("{rate} events/s"));
        let folders = if *partitions == 1 { "folder or partition" } else { "folders or partitions" };
        let mut stated = vec![
            "The rate is steady, and is that of each first-tier agent, shared evenly by its sources.".into(),
            "The size includes the headers that differ from event to event.".into(),
            format!("After an outage a channel's sinks deliver {drain} (--drain-rate)."),
        ];
        if sources().any(|source| !source.interceptors.is_empty()) {
            stated.push("Interceptors drop nothing and keep the size.".into());
        }
        if sources().any(|source| matches!(source.selector, Selector::Multiplexing { .. })) {
            stated.push(
                "Each mapping of a multiplexing selector, and its default, gets an equal share.".into(),
            );
        }
        if sources().any(|source| source.plan.input == Input::Hop) {
            stated.push("Hops are counted before compression, TLS and TCP.".into());
        }
        if outputs().next().is_some() {
            stated.push(format!("Each sink writes {partitions} {folders} at a time (--partitions)."));
        }
        if outputs().any(|output| output.compressed) {
            stated.push(format!("Compression makes files {compression} times smaller (--compression)."));
        }
        stated.extend_from_slice(&self.hops.doubts);
        stated
    }
}

/// The sum, which for no rates is 0 and not the -0 of [`Iterator::sum`].
fn total(rates: impl Iterator<Item = f64>) -> f64 {
    rates.fold(0.0, |sum, rate| sum + rate)
}
