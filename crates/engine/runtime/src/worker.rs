//! A thread that steps one driver, or does one job.
//!
//! A call to a peer or a disk cannot be interrupted, so nothing here waits for the thread. Whoever needs it to end
//! asks, and then watches the [`Board`] for as long as it can afford.

use std::mem::discriminant;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tailrace_core::{Context, Error, ErrorKind, Result};

use crate::{Mode, Step};

/// The longest that a driver waits before it looks at its timers and its mode.
pub(crate) const TICK: Duration = Duration::from_millis(100);

/// Where workers tell the agent that something has changed.
#[derive(Default)]
pub(crate) struct Board {
    /// How many posts there were, and the first error that ends the whole agent.
    state: Mutex<(u64, Option<Error>)>,
    changed: Condvar,
}

impl Board {
    pub fn post(&self) {
        self.state.lock().0 += 1;
        self.changed.notify_all();
    }

    /// Keeps the first error that ends the whole agent.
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

    /// Waits until `condition` holds. It is looked at after each post, and every [`TICK`].
    pub fn wait_until(&self, condition: impl Fn() -> bool) {
        let mut seen = 0;
        while !condition() {
            self.wait(&mut seen, TICK);
        }
    }
}

/// The two ways in which a worker lets go of its driver. Both run on the worker's thread, since both can hang.
pub(crate) trait Driver: Sized + Send + 'static {
    /// After its last step.
    fn close(self) {}

    /// After a failure that needs a person. That may have been a panic in the middle of a step.
    fn abort(self) {}
}

pub(crate) struct Worker {
    control: Arc<Control>,
}

struct Control {
    state: Mutex<State>,
    changed: Condvar,
    board: Arc<Board>,
}

struct State {
    asked: Mode,
    /// The last step taken in the mode that was asked for.
    last_step: Step,
    /// When the step or job in hand began.
    busy_since: Option<Instant>,
    fate: Fate,
    failure: Option<Error>,
    has_ended: bool,
}

/// What becomes of a worker once its driver is done.
#[derive(PartialEq, Eq)]
enum Fate {
    Stays,
    FailsWith(Error),
    Dismissed,
}

impl Worker {
    /// Calls `step` until it is [dismissed](Self::dismiss) or fails for good. `label` is like `sink "k"`.
    pub fn spawn<D: Driver>(
        label: String,
        span: tracing::Span,
        board: Arc<Board>,
        mut driver: D,
        step: impl Fn(&mut D, Mode) -> Result<Step> + Send + 'static,
    ) -> Result<Self> {
        Self::start(&label, span, board, move |control| {
            let outcome = without_panic(|| control.run(|mode| step(&mut driver, mode)));
            control.state.lock().busy_since = Some(Instant::now());
            if let Err(error) = &outcome {
                tracing::error!(
                    kind = error.kind().field(),
                    "{error}; stopped until the cause is mended and the agent is reloaded"
                );
                // Before the abort, which may hang.
                control.state.lock().failure = Some(error.clone());
                control.board.post();
                driver.abort();
            } else {
                driver.close();
            }
            outcome
        })
    }

    /// Does one job that may hang, and ends. Its error is the worker's [`failure`](Self::failure).
    pub fn once(
        label: &str,
        span: tracing::Span,
        board: Arc<Board>,
        job: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        Self::start(label, span, board, |_| job())
    }

    fn start(
        label: &str,
        span: tracing::Span,
        board: Arc<Board>,
        work: impl FnOnce(&Control) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let state = State {
            asked: Mode::Run,
            last_step: Step::Busy,
            busy_since: Some(Instant::now()),
            fate: Fate::Stays,
            failure: None,
            has_ended: false,
        };
        let control = Arc::new(Control { state: Mutex::new(state), changed: Condvar::new(), board });
        let shared = control.clone();
        let run = move || {
            // This drops all that `work` holds, so a worker that has ended keeps no channel's folders locked.
            let outcome = span.in_scope(|| without_panic(|| work(&shared)));
            let mut state = shared.state.lock();
            state.failure = state.failure.take().or(outcome.err());
            (state.has_ended, state.busy_since) = (true, None);
            drop(state);
            shared.board.post();
        };
        let builder = std::thread::Builder::new().name(label.replace(['"', '\0'], ""));
        builder.spawn(run).context(|| "cannot start a thread")?;
        Ok(Self { control })
    }

    /// Sets the mode, and returns whether that changed it. A worker that was asked to stop does not go back.
    pub fn ask(&self, mode: Mode) -> bool {
        let mut state = self.control.state.lock();
        let is_new = state.asked != mode && state.asked != Mode::Stop;
        if is_new {
            (state.asked, state.last_step) = (mode, Step::Busy);
            self.control.changed.notify_all();
        }
        is_new
    }

    /// Has it stop, close its driver and end.
    pub fn dismiss(&self) {
        self.ask(Mode::Stop);
        self.control.state.lock().fate = Fate::Dismissed;
        self.control.changed.notify_all();
    }

    /// Has it drain, and then fail with `error`.
    pub fn halt(&self, error: Error) {
        self.ask(Mode::Drain);
        let mut state = self.control.state.lock();
        if state.fate == Fate::Stays {
            state.fate = Fate::FailsWith(error);
        }
    }

    pub fn is_dismissed(&self) -> bool {
        self.control.state.lock().fate == Fate::Dismissed
    }

    /// Its last step in the mode that was last asked for.
    pub fn last_step(&self) -> Step {
        let state = self.control.state.lock();
        if state.has_ended || state.failure.is_some() { Step::Done } else { state.last_step }
    }

    /// For how long the step or job in hand has lasted.
    pub fn busy_for(&self) -> Duration {
        self.control.state.lock().busy_since.map(|since| since.elapsed()).unwrap_or_default()
    }

    /// Why it has stopped, if that needs a person.
    pub fn failure(&self) -> Option<Error> {
        self.control.state.lock().failure.clone()
    }

    /// Whether it has let go of everything.
    pub fn has_ended(&self) -> bool {
        self.control.state.lock().has_ended
    }
}

impl Control {
    fn run(&self, mut step: impl FnMut(Mode) -> Result<Step>) -> Result<()> {
        let mut mode = Mode::Run;
        loop {
            let step = step(mode)?;
            let mut state = self.state.lock();
            state.busy_since = None;
            // A step says nothing about a mode that was asked for while it ran.
            if state.asked == mode {
                if let (Fate::FailsWith(error), Step::Done) = (&state.fate, step) {
                    return Err(error.clone());
                }
                let is_news = discriminant(&state.last_step) != discriminant(&step);
                state.last_step = step;
                if is_news {
                    self.board.post();
                }
                match step {
                    Step::Busy => {}
                    Step::Done if mode == Mode::Stop => {
                        self.changed.wait_while(&mut state, |state| state.fate != Fate::Dismissed);
                        return Ok(());
                    }
                    Step::Failing(_) if mode == Mode::Stop => {}
                    Step::Done => _ = self.changed.wait_for(&mut state, TICK),
                    Step::Failing(pause) => _ = self.changed.wait_for(&mut state, pause.min(5 * TICK)),
                }
            }
            (mode, state.busy_since) = (state.asked, Some(Instant::now()));
        }
    }
}

fn without_panic(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let bug = "it met a bug in Tailrace; what the channels have on disk is safe";
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(ErrorKind::Bug.fatal(bug)))
}
