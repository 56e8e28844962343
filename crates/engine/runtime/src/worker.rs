//! A thread that steps one driver.

use std::mem::discriminant;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tailrace_core::{Context, Error, ErrorKind, Result};

use crate::{Mode, Step};

/// The longest that a driver waits before it looks at its timers and its mode.
pub(crate) const TICK: Duration = Duration::from_millis(100);

/// Where workers tell the agent that something has changed.
#[derive(Default)]
pub(crate) struct Board {
    /// How many posts there were, and the first error that needs a person.
    state: Mutex<(u64, Option<Error>)>,
    changed: Condvar,
}

impl Board {
    pub fn post(&self) {
        self.state.lock().0 += 1;
        self.changed.notify_all();
    }

    /// Keeps the first error that needs a person.
    pub fn fail(&self, error: Error) {
        self.state.lock().1.get_or_insert(error);
        self.post();
    }

    pub fn failure(&self) -> Option<Error> {
        self.state.lock().1.clone()
    }

    /// Waits at most `wait` for a post after the `seen`th.
    pub fn wait(&self, seen: &mut u64, wait: Duration) {
        let mut state = self.state.lock();
        if state.0 == *seen {
            self.changed.wait_for(&mut state, wait);
        }
        *seen = state.0;
    }

    /// Waits until `condition` holds or `deadline` passes.
    pub fn wait_until(&self, deadline: Instant, condition: impl Fn() -> bool) {
        let mut seen = 0;
        while !condition() && Instant::now() < deadline {
            self.wait(&mut seen, TICK);
        }
    }
}

struct Control {
    /// The mode asked for, and the last step taken in that mode.
    state: Mutex<(Mode, Step)>,
    changed: Condvar,
}

pub(crate) struct Worker<D> {
    control: Arc<Control>,
    thread: JoinHandle<Option<D>>,
}

impl<D: Send + 'static> Worker<D> {
    /// Calls `step` until it is done in [`Mode::Stop`] or fails for good. `label` is like `sink "k"`.
    pub fn spawn(
        label: String,
        span: tracing::Span,
        board: Arc<Board>,
        mut driver: D,
        step: impl Fn(&mut D, Mode) -> Result<Step> + Send + 'static,
    ) -> Result<Self> {
        let control =
            Arc::new(Control { state: Mutex::new((Mode::Run, Step::Busy)), changed: Condvar::new() });
        let shared = control.clone();
        let builder = std::thread::Builder::new().name(label.replace(['"', '\0'], ""));
        let run = move || {
            let _span = span.entered();
            let outcome =
                catch_unwind(AssertUnwindSafe(|| shared.run(&board, |mode| step(&mut driver, mode))));
            let bug = "stopped by a bug in Tailrace; what the channels have on disk is safe";
            let outcome = outcome.unwrap_or_else(|_| Err(ErrorKind::Bug.fatal(bug)));
            shared.state.lock().1 = Step::Done;
            board.post();
            if let Err(error) = outcome {
                board.fail(error.within(label));
                return None;
            }
            Some(driver)
        };
        Ok(Self { control, thread: builder.spawn(run).context(|| "cannot start a thread")? })
    }

    /// Sets the mode, and returns whether that changed it.
    pub fn ask(&self, mode: Mode) -> bool {
        let mut state = self.control.state.lock();
        let is_new = state.0 != mode;
        if is_new {
            *state = (mode, Step::Busy);
            self.control.changed.notify_all();
        }
        is_new
    }

    /// Its last step in the mode that was last asked for.
    pub fn last_step(&self) -> Step {
        if self.has_ended() { Step::Done } else { self.control.state.lock().1 }
    }

    /// Whether it will take no more steps.
    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }

    /// Stops the thread and returns the driver, unless that failed.
    pub fn join(self) -> Option<D> {
        self.ask(Mode::Stop);
        self.thread.join().ok().flatten()
    }
}

impl Control {
    fn run(&self, board: &Board, mut step: impl FnMut(Mode) -> Result<Step>) -> Result<()> {
        let mut mode = Mode::Run;
        loop {
            let step = step(mode)?;
            let mut state = self.state.lock();
            let (asked, last_step) = &mut *state;
            // A step says nothing about a mode that was asked for while it ran.
            if *asked == mode {
                let is_news = discriminant(last_step) != discriminant(&step);
                *last_step = step;
                if is_news {
                    board.post();
                }
                match step {
                    Step::Busy => {}
                    Step::Done if mode == Mode::Stop => return Ok(()),
                    Step::Failing(_) if mode == Mode::Stop => {}
                    Step::Done => _ = self.changed.wait_for(&mut state, TICK),
                    Step::Failing(pause) => _ = self.changed.wait_for(&mut state, pause.min(5 * TICK)),
                }
            }
            mode = state.0;
        }
    }
}
