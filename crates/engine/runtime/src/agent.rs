//! A running agent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tailrace_core::channel::Status;
use tailrace_core::plan::AgentPlan;
use tailrace_core::{Context, Counts, Host, Result};

use crate::backoff::Backoff;
use crate::instruments::Instruments;
use crate::running::{Leftovers, Running};
use crate::worker::{Board, TICK};

/// How to run an agent.
#[derive(Clone)]
pub struct Options {
    /// Time and randomness.
    pub host: Arc<dyn Host>,
    /// Whether to end once the input that exists now is delivered.
    pub until_idle: bool,
    /// Sinks of an earlier configuration whose unsettled commit is to be given up.
    pub abandon: Vec<String>,
    /// Called when the agent should be stopped: it is idle as asked, or something needs a person.
    pub on_end: Arc<dyn Fn() + Send + Sync>,
}

/// What has happened since the agent started.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// The sources by name.
    pub sources: BTreeMap<String, SourceReport>,
    /// The channels by name.
    pub channels: BTreeMap<String, Status>,
    /// Each sink's counts, `delivered` and `dead_lettered` among them.
    pub sinks: BTreeMap<String, Counts>,
}

/// One source's part of a [`Report`].
#[derive(Debug, Clone, Default)]
pub struct SourceReport {
    /// Its counts. `accepted` includes events that were then dropped by a rule.
    pub counts: Counts,
    /// How many bytes of input are known to be unread.
    pub backlog_bytes: Option<u64>,
}

/// Every component of a plan, each on its own thread. End it with [`Agent::stop`].
pub struct Agent {
    plan: Mutex<AgentPlan>,
    shared: Arc<Shared>,
    supervisor: JoinHandle<()>,
}

struct Shared {
    running: Mutex<Running>,
    board: Arc<Board>,
    stopping: AtomicBool,
}

impl Agent {
    /// Opens the channels, settles what earlier sinks left, and starts sinks and sources. A source
    /// or sink that cannot open yet keeps trying.
    pub fn start(plan: AgentPlan, options: Options) -> Result<Self> {
        Self::start_measured(plan, options, Arc::default())
    }

    /// Like [`start`](Self::start), with the place where it keeps its measurements.
    pub fn start_measured(plan: AgentPlan, options: Options, instruments: Arc<Instruments>) -> Result<Self> {
        let board = Arc::new(Board::default());
        let mut running = Running::new(options.clone(), board.clone(), instruments);
        if let Err(error) = running.apply(&plan, Leftovers::Refuse) {
            _ = running.apply(&AgentPlan::default(), Leftovers::Report);
            return Err(error);
        }
        let shared =
            Arc::new(Shared { running: Mutex::new(running), board, stopping: AtomicBool::new(false) });
        let supervised = shared.clone();
        let supervisor = std::thread::Builder::new()
            .name("supervisor".into())
            .spawn(move || supervised.supervise(&options));
        Ok(Self {
            plan: Mutex::new(plan),
            shared,
            supervisor: supervisor.context(|| "cannot start a thread")?,
        })
    }

    /// Restarts only the components that differ in `plan`. After an error the old plan runs again.
    pub fn reload(&self, plan: AgentPlan) -> Result<()> {
        let (mut current, mut running) = (self.plan.lock(), self.shared.running.lock());
        let outcome = running.apply(&plan, Leftovers::Refuse);
        if outcome.is_ok() {
            *current = plan;
        } else if let Err(error) = running.apply(&current, Leftovers::Refuse) {
            self.shared.board.fail(error.within("cannot go back to the old configuration"));
        }
        outcome
    }

    /// The figures now.
    pub fn report(&self) -> Report {
        self.shared.running.lock().report()
    }

    /// Stops the sources, has the sinks commit and close their files, and closes the channels.
    pub fn stop(self) -> (Report, Result<()>) {
        self.shared.stopping.store(true, Ordering::SeqCst);
        self.shared.board.post();
        _ = self.supervisor.join();
        let mut running = self.shared.running.lock();
        let stopped = running.apply(&AgentPlan::default(), Leftovers::Report);
        (running.report(), self.shared.board.failure().map_or(stopped, Err))
    }
}

impl Shared {
    fn supervise(&self, options: &Options) {
        let (mut seen, mut backoff) = (0, Backoff::default());
        while !self.stopping.load(Ordering::SeqCst) {
            let running = self.running.lock();
            let is_replaying = running.replay_dead_letters().unwrap_or_else(|error| {
                _ = backoff.fail(error, options.host.now()).map_err(|error| self.board.fail(error));
                true
            });
            if options.until_idle {
                running.check_sources_can_finish().unwrap_or_else(|error| self.board.fail(error));
            }
            let is_idle = options.until_idle && !is_replaying && running.drain_if_sources_finished();
            drop(running);
            if is_idle || self.board.failure().is_some() {
                return (options.on_end)();
            }
            self.board.wait(&mut seen, if is_replaying { TICK / 5 } else { TICK * 5 });
        }
    }
}
