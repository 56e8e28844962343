//! Stopping the components that a plan lacks or changes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_core::plan::AgentPlan;
use tailrace_core::{ErrorKind, Result};

use super::{Leftovers, Running, RunningSink, RunningSource};
use crate::{Mode, OpenChannel, SourceDriver, Step};

/// How long a stop waits for events that are in a source or a memory channel to move on, at each of two stages.
const GRACE: Duration = Duration::from_secs(10);

impl Running {
    /// Returns the drivers, which have yet to be closed. `closing` names the channels that will be closed.
    pub(super) fn stop_sources(
        &mut self,
        plan: &AgentPlan,
        closing: &BTreeSet<String>,
    ) -> Vec<(String, SourceDriver)> {
        let is_changed = |name: &String, source: &mut RunningSource| {
            plan.sources.get(name).is_none_or(|new| new.fingerprint != source.node.fingerprint)
                || source.node.channels.iter().any(|channel| closing.contains(channel))
        };
        let stopping: Vec<_> = self.sources.extract_if(.., is_changed).collect();
        for (_, source) in &stopping {
            source.worker.ask(Mode::Drain);
        }
        // A source may be waiting for room.
        for channel in self.channels.values() {
            channel.wake();
        }
        let are_drained = || stopping.iter().all(|(_, source)| source.worker.last_step() == Step::Done);
        self.board.wait_until(Instant::now() + GRACE, are_drained);
        stopping.into_iter().filter_map(|(name, source)| Some((name, source.worker.join()?))).collect()
    }

    pub(super) fn stop_sinks(&mut self, plan: &AgentPlan, closing: &BTreeSet<String>) {
        let is_changed = |name: &String, sink: &mut RunningSink| {
            let keeps_group = match &sink.gate {
                Some(old) => self.gates.values().any(|gate| Arc::ptr_eq(old, gate)),
                None => !plan.groups.values().any(|group| group.sinks.contains(name)),
            };
            plan.sinks.get(name).is_none_or(|new| new.fingerprint != sink.node.fingerprint)
                || closing.contains(&sink.node.channel)
                || !keeps_group
        };
        let stopping: Vec<_> = self.sinks.extract_if(.., is_changed).map(|(_, sink)| sink).collect();
        let must_drain =
            |sink: &RunningSink| closing.contains(&sink.node.channel) && sink.channel.must_be_emptied(plan);
        for sink in &stopping {
            sink.ask(if must_drain(sink) { Mode::Drain } else { Mode::Stop });
        }
        // A failing sink may come back within the grace, or give its events to one that was already done.
        let is_drained = |sink: &RunningSink| {
            let is_needed = must_drain(sink) && sink.channel.undelivered() > 0 && !sink.worker.has_ended();
            !is_needed && sink.worker.last_step() != Step::Busy
        };
        self.board.wait_until(Instant::now() + GRACE, || stopping.iter().all(is_drained));
        // All are asked before any is joined, so that they stop side by side.
        for sink in &stopping {
            sink.worker.ask(Mode::Stop);
        }
        for sink in stopping {
            sink.worker.join();
        }
    }

    /// Closes all of these channels, and returns the first error.
    pub(super) fn close_channels(&mut self, closing: &BTreeSet<String>) -> Result<()> {
        let mut outcome = Ok(());
        for (name, channel) in self.channels.extract_if(.., |name, _| closing.contains(name)) {
            if let Some(maintainer) = self.maintainers.remove(&name) {
                maintainer.ask(Mode::Stop);
                channel.wake();
                maintainer.join();
            }
            let closed = channel.close().and(channel.dead_letters.close());
            outcome = outcome.and(closed.map_err(|error| error.within(format!("channel \"{name}\""))));
            self.instruments.remove_channel(&name);
            self.closed.insert(name, channel.status());
        }
        outcome
    }
}

/// Says what becomes of the events in a channel that is about to be closed, or refuses to lose them.
pub(super) fn check_leftovers(channel: &OpenChannel, plan: &AgentPlan, leftovers: Leftovers) -> Result<()> {
    let name = &channel.name;
    let held = channel.undelivered();
    if held == 0 {
        return Ok(());
    }
    if leftovers == Leftovers::Refuse && channel.must_be_emptied(plan) {
        return Err(ErrorKind::Configuration.retry(format!(
            "memory channel \"{name}\" holds {held} events that changing it would lose; mend its sinks first, \
             and change it in a second reload"
        )));
    }
    if channel.is_volatile() {
        tracing::warn!(
            kind = ErrorKind::Loss.field(),
            "memory channel \"{name}\" ends with {held} undelivered events; sources that can read them again \
             will, and the rest are lost"
        );
    } else {
        tracing::info!("channel \"{name}\" keeps {held} events on disk, in {}", channel.node.dir().display());
    }
    Ok(())
}
