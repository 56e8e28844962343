//! Settling what a sink left behind before it was renamed, removed or pointed elsewhere.

use std::sync::Arc;
use std::time::Duration;

use tailrace_core::channel::SinkRecord;
use tailrace_core::plan::{AgentPlan, SinkPlan};
use tailrace_core::sink::Outcome;
use tailrace_core::{Error, Result, Tally};

use crate::{Mode, Options, Port, SinkDriver, Step};

/// Settles every intent and state in a channel that no sink of `plan` will, or says what to do.
pub(crate) fn settle(port: &Arc<Port>, plan: &AgentPlan, options: &Options) -> Result<()> {
    for (name, record) in port.channel.sinks() {
        let heir = plan.sinks.get(&name).filter(|sink| sink.channel == port.name);
        let is_inherited = heir.is_some_and(|sink| sink.plan.destination == record.destination);
        if is_inherited || (record.open.is_none() && record.state.is_empty()) {
            continue;
        }
        let _span = tracing::error_span!("sink", name).entered();
        let place = format!("{} {}", record.destination.kind, record.destination.address);
        let outcome = match stand_in(plan, &record) {
            _ if options.abandon.contains(&name) => abandon(port, &name),
            Some(plan) => finish(SinkDriver::new(
                &name,
                plan,
                port.clone(),
                None,
                options.host.clone(),
                Tally::default(),
            )),
            None => Err(Error::fatal("no sink in the configuration can reach it")),
        };
        let left = port.channel.sinks().remove(&name).unwrap_or_default();
        match outcome {
            Ok(()) => {}
            Err(cause) if left.open.is_some() => {
                return Err(Error::fatal(format!(
                    "channel \"{}\" holds an unsettled commit of sink \"{name}\" to {place}: {cause}. Put that \
                     sink back and run `tailrace agent --until-idle`; or, if the destination is gone, start \
                     with `--abandon {name}` to deliver its events again",
                    port.name
                )));
            }
            // Kept, so that putting the sink back still finishes its files.
            Err(cause) if heir.is_none() => {
                tracing::warn!(
                    "this sink is gone, and what it may have left open at {place} stays so: {cause}"
                );
                continue;
            }
            Err(cause) => tracing::warn!("what this sink may have left open at {place} stays so: {cause}"),
        }
        port.channel.record(
            &name,
            &left.destination,
            left.state.into_keys().map(|key| (key, None)).collect(),
        )?;
    }
    Ok(())
}

/// A plan that can settle `record`, borrowed from a sink of the same kind.
fn stand_in(plan: &AgentPlan, record: &SinkRecord) -> Option<SinkPlan> {
    let destination = record.destination.clone();
    let mut kindred =
        plan.sinks.values().map(|sink| &sink.plan).filter(|plan| plan.destination.kind == destination.kind);
    if let Some(same) = kindred.clone().find(|plan| plan.destination == destination) {
        return Some(same.clone());
    }
    let (plan, open_at) = kindred.find_map(|plan| Some((plan, plan.open_at.clone()?)))?;
    let address = destination.address.clone();
    Some(SinkPlan {
        open: Arc::new(move |context| open_at((context, address.clone()))),
        destination,
        ..plan.clone()
    })
}

fn finish(mut driver: SinkDriver) -> Result<()> {
    while driver.advance(Mode::Stop, Duration::ZERO)? != Step::Done {}
    Ok(())
}

fn abandon(port: &Port, sink: &str) -> Result<()> {
    let events = port.channel.hand_over(sink)?;
    tracing::warn!(
        "abandoned; {events} events of its last commit will be delivered again and may be doubled"
    );
    port.channel.settle(sink, Outcome::Aborted)
}
