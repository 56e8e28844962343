//! The components that are running, and changing them to match a plan. Start, reload and stop are
//! all that one change.

mod failures;
mod start;
mod stop;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_core::channel::Status;
use tailrace_core::plan::{AgentPlan, Delivery, SinkNode, SourceNode};
use tailrace_core::sink::former;
use tailrace_core::{Counts, Error, ErrorKind, Result};
use waiting::Settling;

use crate::instruments::{Instruments, Reading, Stage};
use crate::worker::{Board, Worker};
use crate::{Changeover, Flows, Gate, Mode, OpenChannel, Options, Step, group};

pub(crate) struct Running {
    options: Options,
    board: Arc<Board>,
    /// The plan in force. There is none while another is being applied.
    plan: Option<AgentPlan>,
    /// Whether this is the last change, after which nothing runs.
    is_ending: bool,
    channels: BTreeMap<String, Arc<OpenChannel>>,
    /// The thread that does each channel's background work.
    maintainers: BTreeMap<String, Worker>,
    /// The thread that closes a channel, in place of its maintainer.
    closers: BTreeMap<String, Worker>,
    /// By channel.
    settling: BTreeMap<String, Settling>,
    /// By group and channel.
    gates: BTreeMap<(String, String), Arc<Gate>>,
    sources: BTreeMap<String, RunningSource>,
    sinks: BTreeMap<String, RunningSink>,
    /// Why components have stopped. The next reload starts them again.
    failures: BTreeMap<(Stage, String), Error>,
    instruments: Arc<Instruments>,
    /// The last figures of a channel outlive the channel.
    closed: BTreeMap<String, Status>,
}

struct RunningSource {
    node: SourceNode,
    /// Those of its channels that are not optional.
    required: Vec<String>,
    worker: Worker,
}

struct RunningSink {
    node: SinkNode,
    channel: Arc<OpenChannel>,
    gate: Option<Arc<Gate>>,
    worker: Worker,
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

impl Running {
    pub fn new(options: Options, board: Arc<Board>, instruments: Arc<Instruments>) -> Self {
        let (channels, maintainers, closers, settling, gates, sources, sinks, failures, closed) =
            Default::default();
        Self {
            options,
            board,
            plan: None,
            is_ending: false,
            channels,
            maintainers,
            closers,
            settling,
            gates,
            sources,
            sinks,
            failures,
            instruments,
            closed,
        }
    }

    /// Stops what `plan` lacks or changes, and starts what it adds and what had stopped on a failure. After an
    /// error some of each may have happened, and applying the earlier plan again undoes it.
    pub fn apply(&mut self, plan: &AgentPlan) -> Result<()> {
        self.plan = None;
        for (.., worker) in self.workers().filter(|(.., worker)| worker.failure().is_some()) {
            worker.dismiss();
        }
        self.dismiss_settling();
        self.failures.clear();
        self.note_failures();
        self.change(plan)?;
        self.report_left_behind();
        self.plan = Some(plan.clone());
        Ok(())
    }

    /// Stops everything, within the limit of the stop request. It fails if a component does so on the way.
    pub fn end(&mut self) -> Result<()> {
        self.options.stop.make();
        self.note_failures();
        let known = self.failures.clone();
        (self.plan, self.is_ending) = (None, true);
        let ended = self.change(&AgentPlan::default());
        self.report_left_behind();
        // A run that was to deliver everything has failed, whenever the component stopped.
        if !self.options.until_idle {
            self.failures.retain(|component, _| !known.contains_key(component));
        }
        if let Some(error) = self.first_failure() {
            return Err(error);
        }
        if let Some(name) = self.closers.keys().next() {
            return Err(ErrorKind::TimedOut.fatal(format!(
                "the disk of channel \"{name}\" does not answer; the next start recovers as after a crash"
            )));
        }
        ended
    }

    fn change(&mut self, plan: &AgentPlan) -> Result<()> {
        let changeover = if self.is_ending { None } else { Some(Changeover::prepare(plan, &self.options)?) };
        let (mut changed, mut closing, mut emptied) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for (name, channel) in &self.channels {
            let (old, new) = (&channel.node, plan.channels.get(name));
            if new.is_none_or(|new| new.fingerprint != old.fingerprint || new.dir() != old.dir())
                || (channel.is_volatile() && self.loses_source(name, plan))
            {
                changed.insert(name.clone());
            }
            if changed.contains(name) || self.is_closing(name) {
                closing.insert(name.clone());
                if stop::must_be_emptied(channel, changeover.as_ref()) {
                    emptied.insert(name.clone());
                }
            } else if let Some(new) = new {
                channel.change_limits(new.plan.limits())?;
            }
        }
        if !self.is_ending {
            self.check_can_be_emptied(changed.intersection(&emptied))?;
        }
        let groups = group::by_channel(plan);
        self.gates.retain(|name, gate| groups.get(name) == Some(&gate.group));

        // Sources stay open, so that they hear of what the sinks deliver while they stop.
        let sources = self.stop_sources(plan, &closing);
        self.stop_sinks(plan, &closing, &emptied);
        self.close_sources(&sources, &closing);
        if self.is_ending {
            self.note_failures();
        }
        self.remove_ended();
        self.remove_ended_settling();

        if !self.is_ending {
            self.check_let_go(&changed)?;
            self.check_sources_let_go(plan)?;
            // One that only has to be opened anew waits for its last user.
            closing.retain(|name| self.user_left_behind(name).is_none());
        }
        for name in &closing {
            if emptied.contains(name) && !self.is_ending {
                stop::refuse_leftovers(&self.channels[name])?;
            }
            stop::report_leftovers(&self.channels[name]);
        }
        self.close_channels(&closing)?;
        let Some(changeover) = changeover else { return Ok(()) };
        self.check_let_go(&changed)?;
        self.start(plan, changeover)
    }

    /// Whether a source that feeds this channel is renamed or removed, or leaves it.
    fn loses_source(&self, channel: &String, plan: &AgentPlan) -> bool {
        let mut feeding = self.sources.iter().filter(|(_, source)| source.node.channels.contains(channel));
        feeding.any(|(name, _)| plan.sources.get(name).is_none_or(|new| !new.channels.contains(channel)))
    }

    fn workers(&self) -> impl Iterator<Item = (Stage, &String, &Worker)> {
        let sources = self.sources.iter().map(|(name, source)| (Stage::Source, name, &source.worker));
        let channels = self.maintainers.iter().map(|(name, worker)| (Stage::Channel, name, worker));
        sources.chain(channels).chain(self.sinks.iter().map(|(name, sink)| (Stage::Sink, name, &sink.worker)))
    }

    /// Goes on with requested replays of dead letters, and returns whether any is unfinished.
    pub fn replay_dead_letters(&self) -> Result<bool> {
        // A source that waits to start is not gone, and a replay needs only its interceptors.
        let Some(plan) = &self.plan else { return Ok(false) };
        let flows = Flows {
            sources: plan.sources.iter().map(|(name, source)| (name.as_str(), source)).collect(),
            channels: self.channels.iter().map(|(name, channel)| (name.as_str(), channel)).collect(),
        };
        flows.replay_dead_letters()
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
                let keeps_files = self.node.plan.delivery == Delivery::ExactlyOnce
                    && record.destination == self.node.plan.destination
                    && !former::own(&record.state).is_empty();
                self.gate.is_some() || (record.open.is_none() && !keeps_files)
            }
        }
    }
}
