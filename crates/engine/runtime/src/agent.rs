//! A running agent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tailrace_core::plan::AgentPlan;
use tailrace_core::{Context, Result};

use crate::backoff::Backoff;
use crate::instruments::Instruments;
use crate::running::Running;
use crate::worker::{Board, TICK};
use crate::{Options, Report, StopRequest};

/// Every component of a plan, each on its own thread. End it with [`Agent::stop`].
pub struct Agent {
    plan: Mutex<AgentPlan>,
    shared: Arc<Shared>,
    supervisor: JoinHandle<()>,
}

struct Shared {
    running: Mutex<Running>,
    board: Arc<Board>,
    stop: StopRequest,
    was_reloaded: AtomicBool,
}

impl Agent {
    /// Opens the channels, settles what earlier sinks left, and starts sinks and sources. A source
    /// or sink that cannot open yet keeps trying. Measurements go to `instruments`.
    pub fn start(plan: AgentPlan, options: Options, instruments: Arc<Instruments>) -> Result<Self> {
        let board = Arc::new(Board::default());
        let mut running = Running::new(options.clone(), board.clone(), instruments);
        if let Err(error) = running.apply(&plan) {
            _ = running.end();
            return Err(error);
        }
        let shared = Arc::new(Shared {
            running: Mutex::new(running),
            board,
            stop: options.stop.clone(),
            was_reloaded: AtomicBool::new(false),
        });
        let supervised = shared.clone();
        let supervisor = std::thread::Builder::new()
            .name("supervisor".into())
            .spawn(move || supervised.supervise(&options))
            .context(|| "cannot start a thread")?;
        Ok(Self { plan: Mutex::new(plan), shared, supervisor })
    }

    /// Restarts only the components that differ in `plan` or have stopped. After an error the old plan runs again.
    pub fn reload(&self, plan: AgentPlan) -> Result<()> {
        let (mut current, mut running) = (self.plan.lock(), self.shared.running.lock());
        self.shared.was_reloaded.store(true, Ordering::SeqCst);
        let outcome = running.apply(&plan);
        if outcome.is_ok() {
            *current = plan;
        } else if let Err(error) = running.apply(&current) {
            running.stay_with(&current, error.within("cannot go back to the old configuration"));
        }
        outcome
    }

    /// The figures now.
    pub fn report(&self) -> Report {
        self.shared.running.lock().report()
    }

    /// Stops the sources, has the sinks commit and close their files, and closes the channels. It leaves
    /// behind any component that is stuck in a call at the [limit](StopRequest::LIMIT).
    pub fn stop(self) -> (Report, Result<()>) {
        self.shared.stop.make();
        self.shared.board.post();
        _ = self.supervisor.join();
        let mut running = self.shared.running.lock();
        let stopped = running.end();
        (running.report(), self.shared.board.failure().map_or(stopped, Err))
    }
}

impl Shared {
    fn supervise(&self, options: &Options) {
        let mut seen = 0;
        let mut backoff = Backoff::default();
        let mut replay_failure = None;
        while !self.stop.is_made() {
            let mut running = self.running.lock();
            running.catch_up();
            running.note_failures();
            let is_replaying = running.replay_dead_letters().unwrap_or_else(|error| {
                if options.until_idle && !error.is_retryable() {
                    replay_failure = Some(error);
                    return false;
                }
                // The back-off only logs here. The replay is tried again in the next round.
                _ = backoff.fail(error.kind().retry(error), options.host.now());
                true
            });
            let failure = running.first_failure().or_else(|| replay_failure.clone());
            let is_over = if options.until_idle {
                // A replay may be waiting for the very sink that has stopped.
                (!is_replaying || failure.is_some()) && running.drain_if_sources_finished()
            } else {
                // After a reload the agent stays, so that a mistaken edit can be taken back.
                failure.is_some() && !self.was_reloaded.load(Ordering::SeqCst) && !running.has_work_left()
            };
            drop(running);
            // Sources drain at a stop request, which must not read as having nothing left to do.
            if self.stop.is_made() {
                return;
            }
            if is_over && let Some(error) = failure {
                self.board.fail(error);
            }
            if is_over || self.board.failure().is_some() {
                return (options.on_end)();
            }
            self.board.wait(&mut seen, if is_replaying { TICK / 5 } else { TICK * 5 });
        }
    }
}
