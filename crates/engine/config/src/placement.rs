//! Where an interceptor can run.

use std::collections::BTreeSet;

use tailrace_core::plan::{AgentPlan, Durability, InterceptorPlan, SinkNode};
use tailrace_core::settings::Settings;

const KEY: &str = "interceptors";

/// Refuses the interceptors of a source that keep state.
pub fn of_source(interceptors: &[(String, InterceptorPlan)], settings: &mut Settings) {
    for name in stateful(interceptors) {
        let message = format!("interceptor \"{name}\" keeps state, which is saved with a sink's checkpoints");
        settings.error(KEY, message).help("list it under the sink's interceptors instead");
    }
}

/// Refuses interceptors that could not keep their promise in front of this sink. `rivals` are the
/// other sinks of its channel.
pub fn of_sink(sink: &SinkNode, plan: &AgentPlan, rivals: &[&String], settings: &mut Settings) {
    let (interceptors, channel) = (&sink.plan.interceptors, &sink.channel);
    let Some((first, _)) = interceptors.first() else { return };
    let kind = &sink.plan.destination.kind;
    let durability = plan.channels.get(channel).map(|node| node.plan.durability);
    if sink.plan.replays && durability == Some(Durability::Volatile) {
        let message = format!(
            "interceptor \"{first}\" would make this {kind} sink write events to disk, and channel \"{channel}\" \
             has persist = false"
        );
        settings.error(KEY, message).help("put it on a source, or remove persist = false");
    }
    let mut seen = BTreeSet::new();
    for name in stateful(interceptors) {
        if sink.plan.replays {
            settings
                .error(
                    KEY,
                    format!("interceptor \"{name}\" keeps state, so it cannot run on this {kind} sink"),
                )
                .help("put it on a sink of the agent that receives the events");
        } else if let Some(broker) = plan.broker_of(channel) {
            let message = format!(
                "interceptor \"{name}\" keeps state, so it cannot run on a sink of channel \"{channel}\", whose \
                 partitions move between agents"
            );
            settings.error(KEY, message).help(broker.alternative);
        } else if !seen.insert(name) {
            settings.error(KEY, format!("interceptor \"{name}\" keeps state, so it can be listed only once"));
        } else if name.contains(['/', '.']) {
            settings.error(KEY, format!("\"{name}\" names a folder, so it cannot hold a slash or a dot"));
        } else if let Some(rival) = rivals.first() {
            let message = format!(
                "interceptor \"{name}\" sees only this sink's share of channel \"{channel}\", and none of the \
                 events that sink \"{rival}\" takes"
            );
            settings.warn(KEY, message).help("give the sink a channel of its own");
        }
    }
}

fn stateful(interceptors: &[(String, InterceptorPlan)]) -> impl Iterator<Item = &String> {
    interceptors.iter().filter(|(_, plan)| plan.stateful.is_some()).map(|(name, _)| name)
}
