//! The configuration as monitoring needs it.

use std::collections::BTreeMap;

use tailrace_core::plan::{AgentPlan, ChannelKind, ChannelNode, writer_name};

use crate::snapshot::Flow;

/// An agent's components and promises.
#[derive(Clone, Default)]
pub struct Topology {
    /// The components.
    pub plan: AgentPlan,
    /// Each path and its promise.
    pub flows: Vec<Flow>,
    /// The type of each source.
    pub source_kinds: BTreeMap<String, String>,
    /// The port of each source that has one.
    pub source_ports: BTreeMap<String, u16>,
}

impl Topology {
    /// Whether a sink of this channel takes from a topic, and so not from the channel's own log.
    pub(crate) fn takes_from_topic(&self, channel: &str, sink: &str) -> bool {
        self.plan.channels.get(channel).is_some_and(|node| node.plan.writer.is_some())
            && sink != writer_name(channel)
    }
}

pub(crate) fn channel_kind(node: &ChannelNode) -> &str {
    match &node.plan.writer {
        Some(writer) => &writer.destination.kind,
        None if node.plan.kind == ChannelKind::Memory => "memory",
        None => "file",
    }
}
