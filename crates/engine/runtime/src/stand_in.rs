//! Finding a plan that reaches a destination which the configuration has left.

use std::sync::Arc;

use tailrace_core::channel::Destination;
use tailrace_core::plan::{AgentPlan, SinkPlan, Unfinished};
use tailrace_core::sink::{State, former};

/// The plans that may be able to settle what a sink left at `destination`, the likeliest first. Each is borrowed
/// from a sink of the same kind, whose login it uses. Failing that, a sink without any keys may do.
pub(crate) fn stand_ins(plan: &AgentPlan, destination: &Destination) -> Vec<SinkPlan> {
    let mut of_kind = configured(plan, destination);
    if let Some(same) = of_kind.iter().find(|plan| plan.destination == *destination) {
        return vec![same.clone()];
    }
    if of_kind.is_empty() {
        of_kind.extend(keyless(plan, destination).filter(|plan| (plan.needs_no_keys)(&destination.address)));
    }
    of_kind.into_iter().filter_map(|plan| pointed_at(plan, destination)).collect()
}

/// What a sink's `state` says is left to do at `destination`.
pub(crate) fn unfinished(plan: &AgentPlan, destination: &Destination, state: &State) -> Unfinished {
    let state = former::own(state);
    if state.is_empty() {
        return Unfinished::Nothing;
    }
    let of_kind = configured(plan, destination).pop().or_else(|| keyless(plan, destination));
    // A build that lacks the sink's type cannot tell.
    of_kind.map_or(Unfinished::Nothing, |plan| (plan.unfinished)(&destination.address, &state))
}

fn configured(plan: &AgentPlan, destination: &Destination) -> Vec<SinkPlan> {
    let plans = plan.sinks.values().map(|sink| &sink.plan);
    plans.filter(|plan| plan.destination.kind == destination.kind).cloned().collect()
}

fn keyless(plan: &AgentPlan, destination: &Destination) -> Option<SinkPlan> {
    plan.keyless_sinks.as_ref()?(&destination.kind)
}

fn pointed_at(plan: SinkPlan, destination: &Destination) -> Option<SinkPlan> {
    if plan.destination == *destination {
        return Some(plan);
    }
    let (open_at, address) = (plan.open_at.clone()?, destination.address.clone());
    let open = Arc::new(move |context| open_at((context, address.clone())));
    Some(SinkPlan { open, destination: destination.clone(), ..plan })
}
