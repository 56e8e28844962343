//! Starting the components of a plan that are not running.

use std::sync::Arc;

use tailrace_core::plan::{AgentPlan, SinkNode, SourceNode};
use tailrace_core::{ErrorKind, Result};

use super::{Running, RunningSink, RunningSource};
use crate::backoff::Backoff;
use crate::instruments::{Stage, metered_sink};
use crate::worker::{TICK, Worker};
use crate::{Changeover, Gate, Mode, OpenChannel, SinkDriver, SourceDriver, Step, group, orphans};

impl Running {
    pub(super) fn start(&mut self, plan: &AgentPlan, changeover: Changeover<'_>) -> Result<()> {
        let mut channels = self.channels.clone();
        let opened = changeover.open_channels(&mut channels, &self.sources.keys().cloned().collect());
        // Also after an error, so that they are closed like any other.
        for (name, channel) in channels {
            self.start_channel(&name, channel)?;
        }
        opened?;
        // What earlier sinks left is settled before any sink takes events.
        orphans::report_idle_abandons(&self.channels, plan, &self.options.abandon);
        self.settle_orphans(plan)?;
        // It was asked of this start, and must not give up a commit that a later reload leaves open.
        self.options.abandon.clear();
        self.options.leave.clear();
        for (name, group) in group::by_channel(plan) {
            self.gates.entry(name).or_insert_with(|| Gate::new(group, self.options.host.clone()));
        }
        plan.sinks.iter().try_for_each(|(name, node)| self.start_sink(name, node))?;
        plan.sources.iter().try_for_each(|(name, node)| self.start_source(name, node))
    }

    fn start_channel(&mut self, name: &str, channel: Arc<OpenChannel>) -> Result<()> {
        if self.channels.contains_key(name) {
            return Ok(());
        }
        let host = self.options.host.clone();
        let span = tracing::error_span!("channel", name);
        let maintained = channel.clone();
        let step = move |backoff: &mut Backoff, mode| {
            if mode == Mode::Stop {
                return Ok(Step::Done);
            }
            if let Some(pause) = backoff.remaining(host.now()) {
                return Ok(Step::Failing(pause));
            }
            match maintained.maintain(TICK) {
                Ok(()) => backoff.succeed(host.now()),
                Err(error) => _ = backoff.fail(error, host.now())?,
            }
            Ok(Step::Busy)
        };
        let worker =
            Worker::spawn(format!("channel \"{name}\""), span, self.board.clone(), Backoff::default(), step)?;
        self.maintainers.insert(name.to_owned(), worker);
        self.instruments.add_channel(&channel);
        self.channels.insert(name.to_owned(), channel);
        Ok(())
    }

    fn start_sink(&mut self, name: &str, node: &SinkNode) -> Result<()> {
        if self.sinks.contains_key(name) || !self.may_start_sink(node) {
            return Ok(());
        }
        let channel = self.channel(&node.channel)?;
        let gate = self.gates.values().find(|gate| gate.group.sinks.iter().any(|sink| sink == name)).cloned();
        let host = self.options.host.clone();
        let meter = self.instruments.meter(Stage::Sink, name, &host);
        let plan = metered_sink(&node.plan, meter.clone());
        let driver = SinkDriver::new(name, plan, channel.clone(), gate.clone(), host, meter.tally.clone());
        let step = move |driver: &mut SinkDriver, mode| meter.note_step(driver.step(mode, TICK));
        let span = tracing::error_span!("sink", name);
        let worker = Worker::spawn(format!("sink \"{name}\""), span, self.board.clone(), driver, step)?;
        self.sinks.insert(name.to_owned(), RunningSink { node: node.clone(), channel, gate, worker });
        Ok(())
    }

    fn start_source(&mut self, name: &str, node: &SourceNode) -> Result<()> {
        if self.sources.contains_key(name) || !self.may_start_source(node) {
            return Ok(());
        }
        let channels = node.channels.iter().map(|channel| self.channel(channel)).collect::<Result<_>>()?;
        let host = self.options.host.clone();
        let meter = self.instruments.meter(Stage::Source, name, &host);
        let label = format!("source \"{name}\"");
        let driver =
            SourceDriver::new(name, node, channels, self.options.until_idle, host, meter.tally.clone());
        let mut driver = driver.map_err(|error| error.within(&label))?;
        driver.meter = meter.clone();
        let required = driver.required_channels().map(|channel| channel.name.clone()).collect();
        let stop = self.options.stop.clone();
        let step = move |driver: &mut SourceDriver, mode| {
            // What it has read is stored at once, even if the thread that would ask for that is stuck.
            let mode = if mode == Mode::Run && stop.is_made() { Mode::Drain } else { mode };
            meter.note_step(driver.step(mode, TICK))
        };
        let span = tracing::error_span!("source", name);
        let worker = Worker::spawn(label, span, self.board.clone(), driver, step)?;
        self.sources.insert(name.to_owned(), RunningSource { node: node.clone(), required, worker });
        Ok(())
    }

    fn channel(&self, name: &str) -> Result<Arc<OpenChannel>> {
        let missing = || ErrorKind::Configuration.fatal(format!("there is no channel \"{name}\""));
        self.channels.get(name).cloned().ok_or_else(missing)
    }
}
