//! Settling what a sink left behind before it was renamed, removed or pointed elsewhere.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::channel::{Resumed, SinkRecord};
use tailrace_core::plan::{AgentPlan, SinkPlan};
use tailrace_core::sink::Outcome;
use tailrace_core::{Counts, ErrorKind, Repeat, Result, Tally};

use crate::sink_driver::INTERCEPTOR_KEYS;
use crate::{Mode, OpenChannel, Options, SinkDriver, Step};

/// Settles every intent and state in a channel that no sink of `plan` will, or says what to do.
pub(crate) fn settle(channel: &Arc<OpenChannel>, plan: &AgentPlan, options: &Options) -> Result<()> {
    for (name, record) in channel.sinks() {
        let successor = plan.sinks.get(&name).filter(|sink| sink.channel == channel.name);
        let is_inherited = successor.is_some_and(|sink| sink.plan.destination == record.destination);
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
            _ if options.abandon.contains(&name) => abandon(channel, &name),
            Some(plan) => finish(channel, &name, plan, options),
            None => Err(ErrorKind::Configuration.fatal("no sink in the configuration can reach it")),
        };
        let consumer = channel.consumer(&name);
        let left = consumer.stored();
        match outcome {
            Ok(()) => {}
            Err(cause) if left.open.is_some() => {
                return Err(ErrorKind::Configuration.fatal(format!(
                    "channel \"{}\" holds an unsettled commit of sink \"{name}\" to {place}: {cause}. Put that \
                     sink back and run `tailrace agent --until-idle`; or, if the destination is gone, start \
                     with `--abandon {name}` to deliver its events again",
                    channel.name
                )));
            }
            // Kept, so that putting the sink back still finishes its files.
            Err(cause) if successor.is_none() => {
                tracing::warn!(
                    "this sink is gone, and what it may have left open at {place} stays so: {cause}"
                );
                continue;
            }
            Err(cause) => tracing::warn!("what this sink may have left open at {place} stays so: {cause}"),
        }
        let keys = left.state.into_keys().filter(|key| is_of_destination(key));
        consumer.record(&left.destination, keys.map(|key| (key, None)).collect())?;
    }
    Ok(())
}

/// The state of a sink's interceptors, such as open windows, follows it to a new destination.
fn is_of_destination(key: &str) -> bool {
    !key.starts_with(INTERCEPTOR_KEYS)
}

/// Says which of the sinks named in `--abandon` have nothing to give up.
pub(crate) fn report_idle_abandons(channels: &BTreeMap<String, Arc<OpenChannel>>, abandon: &[String]) {
    let records = channels.values().flat_map(|channel| channel.sinks());
    let open: Vec<_> = records.filter(|(_, record)| record.open.is_some()).map(|(name, _)| name).collect();
    for name in abandon.iter().filter(|name| !open.contains(name)) {
        tracing::warn!("--abandon {name}: no sink of that name has an unsettled commit");
    }
}

/// A plan that can settle `record`, borrowed from a sink of the same kind.
fn stand_in(plan: &AgentPlan, record: &SinkRecord) -> Option<SinkPlan> {
    let destination = record.destination.clone();
    let mut of_kind =
        plan.sinks.values().map(|sink| &sink.plan).filter(|plan| plan.destination.kind == destination.kind);
    if let Some(same) = of_kind.clone().find(|plan| plan.destination == destination) {
        return Some(same.clone());
    }
    let (plan, open_at) = of_kind.find_map(|plan| Some((plan, plan.open_at.clone()?)))?;
    let address = destination.address.clone();
    let open = Arc::new(move |context| open_at((context, address.clone())));
    Some(SinkPlan { open, destination, ..plan.clone() })
}

/// Has a sink settle its intent and close its files.
fn finish(channel: &Arc<OpenChannel>, sink: &str, plan: SinkPlan, options: &Options) -> Result<()> {
    let mut driver =
        SinkDriver::new(sink, plan, channel.clone(), None, options.host.clone(), Tally::default());
    while driver.advance(Mode::Stop, Duration::ZERO)? != Step::Done {}
    Ok(())
}

fn abandon(channel: &OpenChannel, sink: &str) -> Result<()> {
    let consumer = channel.consumer(sink);
    let events = consumer.hand_over()?;
    tracing::warn!(
        "abandoned; {events} events of its last commit will be delivered again and may be doubled"
    );
    if let Resumed::InDoubt(open) = consumer.resume()? {
        open.settle(Outcome::Aborted)?;
    }
    consumer.save_counts(Counts::of(Repeat::Possible, events))
}
