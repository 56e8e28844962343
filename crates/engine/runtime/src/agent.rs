//! A running agent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tailrace_core::plan::AgentPlan;
use tailrace_core::{Context, Result};

use crate::backoff::Backoff;
use crate::instruments::Instruments;
use crate::running::{Leftovers, Running};
use crate::worker::{Board, TICK};
use crate::{Options, Report};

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
    /// or sink that cannot open yet keeps trying. Measurements go to `instruments`.
    pub fn start(plan: AgentPlan, options: Options, instruments: Arc<Instruments>) -> Result<Self> {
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
            .spawn(move || supervised.supervise(&options))
            .context(|| "cannot start a thread")?;
        Ok(Self { plan: Mutex::new(plan), shared, supervisor })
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
        let mut seen = 0;
        let mut backoff = Backoff::default();
        while !self.stopping.load(Ordering::SeqCst) {
            let running = self.running.lock();
            let is_replaying = running.replay_dead_letters().unwrap_or_else(|error| {
                // The back-off only logs here. The replay is tried again in the next round.
                if let Err(fatal) = backoff.fail(error, options.host.now()) {
                    self.board.fail(fatal);
                }
                true
            });
            if options.until_idle
                && let Err(error) = running.check_sources_can_finish()
            {
                self.board.fail(error);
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
