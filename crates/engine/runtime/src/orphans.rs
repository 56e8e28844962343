//! Settling what a sink left behind before it was renamed, removed or pointed elsewhere.

use std::sync::Arc;
use std::time::Duration;

use tailrace_core::channel::SinkRecord;
use tailrace_core::plan::{AgentPlan, SinkPlan};
use tailrace_core::sink::Outcome;
use tailrace_core::{Counts, Error, Repeat, Result, Tally};

use crate::sink_driver::INTERCEPTOR_KEYS;
use crate::{Mode, Options, Port, SinkDriver, Step};

/// Settles every intent and state in a channel that no sink of `plan` will, or says what to do.
pub(crate) fn settle(port: &Arc<Port>, plan: &AgentPlan, options: &Options) -> Result<()> {
    for (name, record) in port.channel.sinks() {
        let heir = plan.sinks.get(&name).filter(|sink| sink.channel == port.name);
        let is_inherited = heir.is_some_and(|sink| sink.plan.destination == record.destination);
        let _span = tracing::error_span!("sink", name).entered();
        let has_left_nothing =
            record.open.is_none() && !record.state.keys().any(|key| is_of_destination(key));
        if is_inherited || has_left_nothing {
            if options.abandon.contains(&name) && record.open.is_some() {
                tracing::warn!(
                    "--abandon has no effect while the sink has the same destination, where it settles its \
                     own commit; remove the sink or point it elsewhere"
                );
            }
            continue;
        }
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
            left.state.into_keys().filter(|key| is_of_destination(key)).map(|key| (key, None)).collect(),
        )?;
    }
    Ok(())
}

/// The state of a sink's interceptors, such as open windows, follows it to a new destination.
fn is_of_destination(key: &str) -> bool {
    !key.starts_with(INTERCEPTOR_KEYS)
}

/// Says which of the sinks named in `--abandon` have nothing to give up.
pub(crate) fn report_idle_abandons<'a>(ports: impl Iterator<Item = &'a Arc<Port>>, options: &Options) {
    let records = ports.filter(|_| !options.abandon.is_empty()).flat_map(|port| port.channel.sinks());
    let open: Vec<_> = records.filter(|(_, record)| record.open.is_some()).map(|(name, _)| name).collect();
    for name in options.abandon.iter().filter(|name| !open.contains(name)) {
        tracing::warn!("--abandon {name}: no sink of that name has an unsettled commit");
    }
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
    port.channel.settle(sink, Outcome::Aborted)?;
    port.channel.release(sink, Counts::of(Repeat::Possible, events))
}
