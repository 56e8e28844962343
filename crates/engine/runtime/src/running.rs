//! The components that are running, and changing them to match a plan. Start, reload and stop are
//! all that one change.

mod start;
mod stop;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_core::channel::Status;
use tailrace_core::plan::{AgentPlan, Delivery, SinkNode, SourceNode};
use tailrace_core::{Counts, ErrorKind, Result};

use crate::backoff::Backoff;
use crate::instruments::{Instruments, Reading};
use crate::worker::{Board, Worker};
use crate::{Flows, Gate, Mode, OpenChannel, Options, SinkDriver, SourceDriver, Step, group};

pub(crate) struct Running {
    options: Options,
    board: Arc<Board>,
    channels: BTreeMap<String, Arc<OpenChannel>>,
    /// The thread that does each channel's background work.
    maintainers: BTreeMap<String, Worker<Backoff>>,
    /// By group and channel.
    gates: BTreeMap<(String, String), Arc<Gate>>,
    sources: BTreeMap<String, RunningSource>,
    sinks: BTreeMap<String, RunningSink>,
    instruments: Arc<Instruments>,
    /// The last figures of a channel outlive the channel.
    closed: BTreeMap<String, Status>,
}

struct RunningSource {
    node: SourceNode,
    worker: Worker<SourceDriver>,
}

struct RunningSink {
    node: SinkNode,
    channel: Arc<OpenChannel>,
    gate: Option<Arc<Gate>>,
    worker: Worker<SinkDriver>,
}

/// What has happened since the agent started.
#[derive(Debug, Clone)]
pub struct Report {
    /// Each source's counts. `accepted` includes events that were then dropped by a rule.
    pub sources: BTreeMap<String, Counts>,
    /// The channels by name.
    pub channels: BTreeMap<String, Status>,
    /// Each sink's counts, `delivered` and `dead_lettered` among them.
    pub sinks: BTreeMap<String, Counts>,
    /// How many bytes of the running sources' input are known to be unread.
    pub unread_bytes: u64,
}

/// What to do with a memory channel that is to be closed and cannot be emptied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Leftovers {
    Refuse,
    Report,
}

impl Running {
    pub fn new(options: Options, board: Arc<Board>, instruments: Arc<Instruments>) -> Self {
        let (channels, maintainers, gates, sources, sinks, closed) = Default::default();
        Self { options, board, channels, maintainers, gates, sources, sinks, instruments, closed }
    }

    /// Stops what `plan` lacks or changes, and starts what it adds. After an error some of each may
    /// have happened, and applying the earlier plan again undoes it.
    pub fn apply(&mut self, plan: &AgentPlan, leftovers: Leftovers) -> Result<()> {
        let mut closing = BTreeSet::new();
        for (name, channel) in &self.channels {
            let (old, new) = (&channel.node, plan.channels.get(name));
            if new.is_none_or(|new| new.fingerprint != old.fingerprint || new.dir() != old.dir()) {
                closing.insert(name.clone());
            }
        }
        let groups = group::by_channel(plan);
        self.gates.retain(|name, gate| groups.get(name) == Some(&gate.group));

        // Sources stay open, so that they hear of what the sinks deliver while they stop.
        let sources = self.stop_sources(plan, &closing);
        self.stop_sinks(plan, &closing);
        for channel in self.channels.values() {
            // A channel that stays reports a failing disk and retries by itself, and one that closes syncs again.
            _ = channel.sync();
        }
        for (name, driver) in sources {
            tracing::error_span!("source", name).in_scope(|| driver.close());
        }
        for name in &closing {
            stop::check_leftovers(&self.channels[name], plan, leftovers)?;
        }
        self.close_channels(&closing)?;
        self.start(plan)
    }

    /// Goes on with requested replays of dead letters, and returns whether any is unfinished.
    pub fn replay_dead_letters(&self) -> Result<bool> {
        let flows = Flows {
            sources: self.sources.iter().map(|(name, source)| (name.as_str(), &source.node)).collect(),
            channels: self.channels.iter().map(|(name, channel)| (name.as_str(), channel)).collect(),
        };
        flows.replay_dead_letters()
    }

    /// Fails if a source waits for room that nothing will ever make.
    pub fn check_sources_can_finish(&self) -> Result<()> {
        let has_sink = |name: &String| self.sinks.values().any(|sink| sink.node.channel == *name);
        match self.channels.iter().find(|(name, channel)| channel.has_stalled() && !has_sink(name)) {
            Some((name, _)) => Err(ErrorKind::ChannelFull.fatal(format!(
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
        for sink in self.sinks.values() {
            sink.ask(Mode::Drain);
        }
        self.sinks.iter().all(|(name, sink)| sink.channel.undelivered() == 0 && sink.has_nothing_open(name))
    }

    pub fn report(&self) -> Report {
        let readings = self.instruments.read();
        let unread_bytes =
            self.sources.keys().filter_map(|name| readings.sources.get(name)?.backlog?.bytes()).sum();
        let mut channels = self.closed.clone();
        channels.extend(self.channels.iter().map(|(name, channel)| (name.clone(), channel.status())));
        let counts = |parts: BTreeMap<String, Reading>| {
            parts.into_iter().map(|(name, it)| (name, it.counts)).collect()
        };
        Report { sources: counts(readings.sources), channels, sinks: counts(readings.sinks), unread_bytes }
    }
}

impl RunningSink {
    /// Sets its mode, and ends its waits so that it acts on that.
    fn ask(&self, mode: Mode) {
        if self.worker.ask(mode) {
            self.channel.wake();
            if let Some(gate) = &self.gate {
                gate.wake();
            }
        }
    }

    /// Whether it has closed its files, or is failing with nothing that is worth waiting for.
    fn has_nothing_open(&self, name: &str) -> bool {
        match self.worker.last_step() {
            Step::Done => true,
            Step::Busy => false,
            Step::Failing(_) => {
                let record = self.channel.consumer(name).stored();
                let keeps_files =
                    self.node.plan.delivery == Delivery::ExactlyOnce && !record.state.is_empty();
                self.gate.is_some() || (record.open.is_none() && !keeps_files)
            }
        }
    }
}
