//! The Kafka source, sink and channel against a real broker, Kafka's own client and real Flume.

mod channel;
mod edges;
mod oauth;
#[cfg(feature = "iceberg")]
mod recipe;
mod security;
mod sink;
mod source;
mod takeover;

use tailrace_testkit::kafka::Kafka;
use tailrace_testkit::{Agent, BASELINE, Result, amend};

const SOURCE: &str = "agent.sources.src";
const CHANNEL: &str = "agent.channels.ch";
const SINK: &str = "agent.sinks.sink";

/// The reference flow, with one component on a topic and these further changes.
fn config(kafka: &Kafka, component: &str, topic: &str, changes: &str) -> String {
    amend(&amend(BASELINE, &kafka.component(component, topic)), changes)
}

/// An agent with that configuration, on a new topic of the shared broker.
fn on_topic(component: &str, topic: &str, partitions: u32, changes: &str) -> Result<(&'static Kafka, Agent)> {
    let kafka = Kafka::shared()?;
    kafka.create(topic, partitions)?;
    let agent = Agent::new(config(kafka, component, topic, changes))?;
    agent.mkdir("in")?;
    Ok((kafka, agent))
}
