//! One life of the agent: its open channels and its drivers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::plan::AgentPlan;
use tailrace_core::{Result, Tally};
use tailrace_runtime::{
    Changeover, Gate, Mode, OpenChannel, Options, SinkDriver, SourceDriver, Step, settle_sinks,
};

/// How many steps a driver gets to stop before a reload. One that needs more ends as in a crash.
const STEPS_TO_STOP: usize = 10;

#[derive(Default)]
pub struct Process {
    pub plan: AgentPlan,
    pub channels: BTreeMap<String, Arc<OpenChannel>>,
    pub sources: Vec<SourceDriver>,
    pub sinks: Vec<SinkDriver>,
}

impl Process {
    /// Starts or reloads. Every source and sink begins anew, and the channels that have not changed stay open.
    pub fn apply(&mut self, plan: AgentPlan, options: &Options) -> Result<()> {
        let changeover = Changeover::prepare(&plan, options)?;
        self.stop_drivers()?;
        for (name, old) in &std::mem::take(&mut self.plan).channels {
            let is_kept = plan.channels.get(name).is_some_and(|new| new.fingerprint == old.fingerprint);
            if !is_kept && let Some(channel) = self.channels.remove(name) {
                channel.close()?;
            }
        }
        // Also after an error, so that the next plan closes what this one has opened.
        self.plan = plan.clone();
        changeover.open_channels(&mut self.channels, &BTreeSet::new())?;
        for channel in self.channels.values() {
            settle_sinks(channel, &plan, &BTreeSet::new(), options)?;
        }

        let host = || options.host.clone();
        for (name, node) in &plan.sources {
            let channels = node.channels.iter().map(|channel| self.channels[channel].clone()).collect();
            self.sources.push(SourceDriver::new(name, node, channels, false, host(), Tally::default())?);
        }
        let group = plan.groups.values().next();
        let gate = group.map(|group| Gate::new(group.clone(), host()));
        for (name, node) in &plan.sinks {
            let gate = gate.clone().filter(|_| group.is_some_and(|group| group.sinks.contains(name)));
            let channel = self.channels[&node.channel].clone();
            self.sinks.push(SinkDriver::new(
                name,
                node.plan.clone(),
                channel,
                gate,
                host(),
                Tally::default(),
            ));
        }
        Ok(())
    }

    fn stop_drivers(&mut self) -> Result<()> {
        for source in &mut self.sources {
            until_done(|| source.step(Mode::Drain, Duration::ZERO))?;
        }
        for mut sink in std::mem::take(&mut self.sinks) {
            until_done(|| sink.step(Mode::Stop, Duration::ZERO))?;
        }
        std::mem::take(&mut self.sources).into_iter().for_each(SourceDriver::close);
        Ok(())
    }
}

fn until_done(mut step: impl FnMut() -> Result<Step>) -> Result<()> {
    for _ in 0..STEPS_TO_STOP {
        if step()? == Step::Done {
            break;
        }
    }
    Ok(())
}
