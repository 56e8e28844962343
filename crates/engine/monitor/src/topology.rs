//! The configuration as monitoring needs it.

use tailrace_core::plan::AgentPlan;

use crate::snapshot::Flow;

/// An agent's components and promises.
#[derive(Clone, Default)]
pub struct Topology {
    /// The components.
    pub plan: AgentPlan,
    /// Each path and its promise.
    pub flows: Vec<Flow>,
}
