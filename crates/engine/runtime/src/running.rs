//! The components that are running, and changing them to match a plan. Start, reload and stop are
//! all that one change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_core::plan::{AgentPlan, Delivery, SinkNode, SourceNode};
use tailrace_core::source::Backlog;
use tailrace_core::{Error, Result};

use crate::backoff::Backoff;
use crate::dead_letters::Flows;
use crate::instruments::{Instruments, Stage, metered_sink, metered_source};
use crate::worker::{Board, TICK, Worker};
use crate::{
    Gate, Mode, Options, Port, Report, SinkDriver, SourceDriver, SourceReport, Step, group, orphans,
};

/// How long a stop waits for events that are in a source or a memory channel to move on, at each of two stages.
const GRACE: Duration = Duration::from_secs(10);

pub(crate) struct Running {
    options: Options,
    board: Arc<Board>,
    channels: BTreeMap<String, (Arc<Port>, Worker<Backoff>)>,
    gates: BTreeMap<(String, String), Arc<Gate>>,
    sources: BTreeMap<String, RunningSource>,
    sinks: BTreeMap<String, RunningSink>,
    instruments: Arc<Instruments>,
    /// The last figures of a channel outlive the channel.
    closed: Report,
}

struct RunningSource {
    node: SourceNode,
    worker: Worker<SourceDriver>,
}

struct RunningSink {
    node: SinkNode,
    port: Arc<Port>,
    gate: Option<Arc<Gate>>,
    worker: Worker<SinkDriver>,
}

/// What to do with a memory channel that is to be closed and cannot be emptied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Leftovers {
    Refuse,
    Report,
}

impl Running {
    pub fn new(options: Options, board: Arc<Board>, instruments: Arc<Instruments>) -> Self {
        let (channels, gates, sources, sinks, closed) = Default::default();
        Self { options, board, channels, gates, sources, sinks, instruments, closed }
    }

    /// Stops what `plan` lacks or changes, and starts what it adds. After an error some of each may
    /// have happened, and applying the earlier plan again undoes it.
    pub fn apply(&mut self, plan: &AgentPlan, leftovers: Leftovers) -> Result<()> {
        let is_kept = |name: &String, port: &Port| {
            plan.channels
                .get(name)
                .is_some_and(|new| new.fingerprint == port.node.fingerprint && new.dir() == port.node.dir())
        };
        let closing: BTreeSet<_> = self
            .channels
            .iter()
            .filter(|(name, (port, _))| !is_kept(name, port))
            .map(|(name, _)| name.clone())
            .collect();
        let groups = group::by_channel(plan);
        self.gates.retain(|name, gate| groups.get(name) == Some(&gate.group));

        let sources = self.stop_sources(plan, &closing);
        self.stop_sinks(plan, &closing);
        // A channel that stays reports a failing disk and retries by itself, and one that closes syncs again.
        self.channels.values().for_each(|(port, _)| _ = port.channel.sync());
        for (name, driver) in sources {
            tracing::error_span!("source", name).in_scope(|| driver.close());
        }
        self.close_channels(plan, &closing, leftovers)?;
        self.start(plan)
    }

    /// Sources stay open, so that they hear of what the sinks deliver while they stop.
    fn stop_sources(&mut self, plan: &AgentPlan, closing: &BTreeSet<String>) -> Vec<(String, SourceDriver)> {
        let is_changed = |name: &String, source: &mut RunningSource| {
            plan.sources.get(name).is_none_or(|new| new.fingerprint != source.node.fingerprint)
                || source.node.channels.iter().any(|channel| closing.contains(channel))
        };
        let stopping: Vec<_> = self.sources.extract_if(.., is_changed).collect();
        stopping.iter().for_each(|(_, source)| _ = source.worker.ask(Mode::Drain));
        self.wake();
        let are_drained = || stopping.iter().all(|(_, source)| source.worker.last_step() == Step::Done);
        self.board.wait_until(Instant::now() + GRACE, are_drained);
        stopping.into_iter().filter_map(|(name, source)| Some((name, source.worker.join()?))).collect()
    }

    fn stop_sinks(&mut self, plan: &AgentPlan, closing: &BTreeSet<String>) {
        let is_changed = |name: &String, sink: &mut RunningSink| {
            let group = plan.groups.values().find(|group| group.sinks.contains(name));
            let keeps_gate =
                sink.gate.as_ref().is_none_or(|old| self.gates.values().any(|gate| Arc::ptr_eq(old, gate)));
            plan.sinks.get(name).is_none_or(|new| new.fingerprint != sink.node.fingerprint)
                || closing.contains(&sink.node.channel)
                || !keeps_gate
                || group.is_some() != sink.gate.is_some()
        };
        let stopping: Vec<_> = self.sinks.extract_if(.., is_changed).map(|(_, sink)| sink).collect();
        let must_drain =
            |sink: &RunningSink| closing.contains(&sink.node.channel) && sink.port.must_be_emptied(plan);
        for sink in &stopping {
            sink.worker.ask(if must_drain(sink) { Mode::Drain } else { Mode::Stop });
            sink.wake();
        }
        // A failing sink may come back within the grace, or give its events to one that was already done.
        let is_drained = |sink: &RunningSink| {
            let is_needed = must_drain(sink) && sink.port.undelivered() > 0 && !sink.worker.has_ended();
            !is_needed && sink.worker.last_step() != Step::Busy
        };
        self.board.wait_until(Instant::now() + GRACE, || stopping.iter().all(is_drained));
        stopping.iter().for_each(|sink| _ = sink.worker.ask(Mode::Stop));
        stopping.into_iter().for_each(|sink| drop(sink.worker.join()));
    }

    fn close_channels(
        &mut self,
        plan: &AgentPlan,
        closing: &BTreeSet<String>,
        leftovers: Leftovers,
    ) -> Result<()> {
        for (name, (port, _)) in self.channels.iter().filter(|(name, _)| closing.contains(*name)) {
            let held = port.undelivered();
            if held == 0 {
                continue;
            }
            if leftovers == Leftovers::Refuse && port.must_be_emptied(plan) {
                return Err(Error::retry(format!(
                    "memory channel \"{name}\" holds {held} events that changing it would lose; mend its \
                     sinks first, and change it in a second reload"
                )));
            }
            if port.is_volatile() {
                tracing::warn!(
                    "memory channel \"{name}\" ends with {held} undelivered events; sources that can read them \
                     again will, and the rest are lost"
                );
            } else {
                tracing::info!(
                    "channel \"{name}\" keeps {held} events on disk, in {}",
                    port.node.dir().display()
                );
            }
        }
        let mut outcome = Ok(());
        for (name, (port, worker)) in self.channels.extract_if(.., |name, _| closing.contains(name)) {
            worker.ask(Mode::Stop);
            port.channel.wake();
            worker.join();
            let closed = port.channel.close().and(port.dead_letters.close());
            outcome = outcome.and(closed.map_err(|error| error.within(format!("channel \"{name}\""))));
            self.instruments.remove_channel(&name);
            self.closed.channels.insert(name, port.channel.status());
        }
        outcome
    }

    fn start(&mut self, plan: &AgentPlan) -> Result<()> {
        for (name, node) in &plan.channels {
            if !self.channels.contains_key(name) {
                let span = tracing::error_span!("channel", name);
                let port = span.in_scope(|| Port::open(name, node, self.options.host.clone()))?;
                self.channels.insert(name.clone(), (port.clone(), self.maintain(port.clone(), span)?));
                self.instruments.add_channel(&port);
            }
        }
        orphans::report_idle_abandons(self.channels.values().map(|(port, _)| port), &self.options);
        self.channels.values().try_for_each(|(port, _)| orphans::settle(port, plan, &self.options))?;
        // It was asked of this start, and must not give up a commit that a later reload leaves open.
        self.options.abandon.clear();
        for (name, group) in group::by_channel(plan) {
            self.gates.entry(name).or_insert_with(|| Gate::new(group, self.options.host.clone()));
        }
        plan.sinks.iter().try_for_each(|(name, node)| self.start_sink(name, node))?;
        plan.sources.iter().try_for_each(|(name, node)| self.start_source(name, node))
    }

    fn maintain(&self, port: Arc<Port>, span: tracing::Span) -> Result<Worker<Backoff>> {
        let (label, host) = (format!("channel \"{}\"", port.name), self.options.host.clone());
        Worker::spawn(label, span, self.board.clone(), Backoff::default(), move |backoff, mode| {
            if mode == Mode::Stop {
                return Ok(Step::Done);
            }
            if let Some(pause) = backoff.remaining(host.now()) {
                return Ok(Step::Failing(pause));
            }
            match port.channel.maintain(TICK) {
                Ok(()) => backoff.succeed(host.now()),
                Err(error) => _ = backoff.fail(error, host.now())?,
            }
            Ok(Step::Busy)
        })
    }

    fn start_sink(&mut self, name: &str, node: &SinkNode) -> Result<()> {
        if self.sinks.contains_key(name) {
            return Ok(());
        }
        let port = self.port(&node.channel)?;
        let gate = self.gates.values().find(|gate| gate.group.sinks.iter().any(|sink| sink == name)).cloned();
        let meter = self.instruments.meter(Stage::Sink, name, &self.options.host);
        let (host, tally) = (self.options.host.clone(), meter.tally.clone());
        let driver = SinkDriver::new(
            name,
            metered_sink(&node.plan, meter.clone()),
            port.clone(),
            gate.clone(),
            host,
            tally,
        );
        let (label, span) = (format!("sink \"{name}\""), tracing::error_span!("sink", name));
        let step = move |driver: &mut SinkDriver, mode| {
            driver.step(mode, TICK).inspect(|step| meter.note_step(*step))
        };
        let worker = Worker::spawn(label, span, self.board.clone(), driver, step)?;
        self.sinks.insert(name.to_owned(), RunningSink { node: node.clone(), port, gate, worker });
        Ok(())
    }

    fn start_source(&mut self, name: &str, node: &SourceNode) -> Result<()> {
        if self.sources.contains_key(name) {
            return Ok(());
        }
        let ports = node.channels.iter().map(|channel| self.port(channel)).collect::<Result<_>>()?;
        let meter = self.instruments.meter(Stage::Source, name, &self.options.host);
        let (host, tally) = (self.options.host.clone(), meter.tally.clone());
        let (label, span) = (format!("source \"{name}\""), tracing::error_span!("source", name));
        let metered = SourceNode { plan: metered_source(&node.plan, meter.clone()), ..node.clone() };
        let driver = SourceDriver::new(name, &metered, ports, self.options.until_idle, host, tally);
        let driver = driver.map_err(|error| error.within(&label))?;
        let step = move |driver: &mut SourceDriver, mode| {
            // Here, since a source that waits for room is not polled.
            let backlog = driver.backlog();
            meter.update(|reading| reading.backlog = backlog);
            driver.step(mode, TICK).inspect(|step| meter.note_step(*step))
        };
        let worker = Worker::spawn(label, span, self.board.clone(), driver, step)?;
        self.sources.insert(name.to_owned(), RunningSource { node: node.clone(), worker });
        Ok(())
    }

    fn port(&self, name: &str) -> Result<Arc<Port>> {
        let found = self.channels.get(name).map(|(port, _)| port.clone());
        found.ok_or_else(|| Error::fatal(format!("there is no channel \"{name}\"")))
    }

    fn wake(&self) {
        self.channels.values().for_each(|(port, _)| port.channel.wake());
    }

    /// Goes on with requested replays of dead letters, and returns whether any is unfinished.
    pub fn replay_dead_letters(&self) -> Result<bool> {
        let flows = Flows {
            sources: self.sources.iter().map(|(name, source)| (name.as_str(), &source.node)).collect(),
            ports: self.channels.iter().map(|(name, (port, _))| (name.as_str(), port)).collect(),
        };
        flows.replay_dead_letters()
    }

    /// Fails if a source waits for room that nothing will ever make.
    pub fn check_sources_can_finish(&self) -> Result<()> {
        let has_sink = |name: &String| self.sinks.values().any(|sink| sink.node.channel == *name);
        match self.channels.iter().find(|(name, (port, _))| port.has_stalled() && !has_sink(name)) {
            Some((name, _)) => Err(Error::fatal(format!(
                "channel \"{name}\" is full and has no sink, so its sources cannot finish; give it a sink, \
                 raise its capacity, or make it optional"
            ))),
            None => Ok(()),
        }
    }

    /// Once every source has finished, has the sinks drain, and returns whether they have.
    pub fn drain_if_sources_finished(&self) -> bool {
        if self.sources.values().any(|source| source.worker.last_step() != Step::Done) {
            return false;
        }
        for sink in self.sinks.values().filter(|sink| sink.worker.ask(Mode::Drain)) {
            sink.wake();
        }
        self.sinks.iter().all(|(name, sink)| sink.port.undelivered() == 0 && sink.has_nothing_open(name))
    }

    pub fn report(&self) -> Report {
        let (mut report, readings) = (self.closed.clone(), self.instruments.read());
        for (name, reading) in readings.sources {
            let backlog_bytes =
                reading.backlog.and_then(Backlog::bytes).filter(|_| self.sources.contains_key(&name));
            report.sources.insert(name, SourceReport { counts: reading.counts, backlog_bytes });
        }
        report
            .channels
            .extend(self.channels.iter().map(|(name, (port, _))| (name.clone(), port.channel.status())));
        report.sinks.extend(readings.sinks.into_iter().map(|(name, reading)| (name, reading.counts)));
        report
    }
}

impl RunningSink {
    fn wake(&self) {
        self.port.channel.wake();
        self.gate.iter().for_each(|gate| gate.wake());
    }

    /// Whether it has closed its files, or is failing with nothing that is worth waiting for.
    fn has_nothing_open(&self, name: &str) -> bool {
        match self.worker.last_step() {
            Step::Done => true,
            Step::Busy => false,
            Step::Failing(_) => {
                let record = self.port.channel.sinks().remove(name).unwrap_or_default();
                let keeps_files =
                    self.node.plan.delivery == Delivery::ExactlyOnce && !record.state.is_empty();
                self.gate.is_some() || (record.open.is_none() && !keeps_files)
            }
        }
    }
}
