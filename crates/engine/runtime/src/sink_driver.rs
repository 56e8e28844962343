//! The life of one sink: opening it, feeding it, and choosing the moment of each checkpoint.
//!
//! The protocol itself is in [`commit`]. Any failure drops the sink and its lease. The next attempt opens a
//! new sink and settles the open intent, exactly as the first attempt after a crash does.

mod chain;
mod commit;
mod counting;
mod moves;
mod recorder;
mod resume;
mod turns;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use chain::INTERCEPTOR_KEYS;
pub use chain::{Rehearsal, Rehearsed};
use commit::Session;
use counting::Counter;
use tailrace_core::channel::Consumer;
use tailrace_core::plan::SinkPlan;
use tailrace_core::sink::Urgency;
use tailrace_core::{Host, Result, Tally};

use crate::backoff::Backoff;
use crate::crashes::{Place, Stage, Watch};
use crate::group::Standing;
use crate::{Gate, Mode, OpenChannel, Step};

/// How long a sink waits before it counts as idle. Under load the next batch is moments away, and a flush
/// for each would cost throughput.
const LINGER: Duration = Duration::from_millis(2);

/// Takes events from a channel through one sink.
pub struct SinkDriver {
    name: String,
    plan: SinkPlan,
    channel: Arc<OpenChannel>,
    consumer: Box<dyn Consumer>,
    gate: Option<Arc<Gate>>,
    host: Arc<dyn Host>,
    counter: Counter,
    backoff: Backoff,
    life: Life,
    /// Finds the event on which the sink or its interceptors crash.
    watch: Watch,
    /// Whether the open intent is known to be committed, and waits only for its dead letters to be stored.
    is_committed: bool,
}

enum Life {
    /// Not yet opened, or dropped after a failure.
    Unopened,
    Open(Box<Session>),
    /// It has made its last checkpoint.
    Closed,
}

impl SinkDriver {
    /// A driver that opens its sink at the first step.
    pub fn new(
        name: &str,
        plan: SinkPlan,
        channel: Arc<OpenChannel>,
        gate: Option<Arc<Gate>>,
        host: Arc<dyn Host>,
        tally: Tally,
    ) -> Self {
        Self {
            name: name.to_owned(),
            plan,
            consumer: channel.consumer(name),
            watch: Watch::open(channel.node.dir(), Stage::Sink, name, host.now()),
            channel,
            backoff: gate.as_ref().map_or_else(Backoff::default, |gate| gate.backoff()),
            gate,
            host,
            counter: Counter::new(tally),
            life: Life::Unopened,
            is_committed: false,
        }
    }

    /// Does the next thing, waiting at most about `wait` for events. An error needs a person.
    pub fn step(&mut self, mode: Mode, wait: Duration) -> Result<Step> {
        let step = self.advance_or_back_off(mode, wait)?;
        if mode == Mode::Stop && step == Step::Done {
            self.leave_partitions();
        }
        Ok(step)
    }

    /// Ends a sink that has stopped for good, and lets others have its turn and its partitions.
    pub(crate) fn make_way(mut self) {
        self.life = Life::Unopened;
        self.counter.roll_back();
        self.stand(Standing::Failing);
        self.leave_partitions();
    }

    fn advance_or_back_off(&mut self, mode: Mode, wait: Duration) -> Result<Step> {
        let now = self.host.now();
        if let (Life::Unopened, Some(failing_since)) = (&self.life, self.backoff.since()) {
            self.hand_over_if_overdue(now.saturating_sub(failing_since))?;
            // A stop does not wait for a sink that is failing. The next start settles what it left.
            if mode == Mode::Stop {
                return Ok(Step::Done);
            }
            if let Some(pause) = self.backoff.remaining(now) {
                return Ok(Step::Failing(pause));
            }
        }
        self.advance(mode, wait).or_else(|error| {
            self.counter.roll_back();
            self.stand(Standing::Failing);
            self.backoff.fail(error, self.host.now()).map(Step::Failing)
        })
    }

    /// One step without retries. After an error the sink is dropped and holds no events.
    pub(crate) fn advance(&mut self, mode: Mode, wait: Duration) -> Result<Step> {
        self.life = match std::mem::replace(&mut self.life, Life::Unopened) {
            Life::Closed if mode == Mode::Stop || self.is_channel_empty() => Life::Closed,
            Life::Closed | Life::Unopened => Life::Open(self.recover(mode)?),
            Life::Open(session) if mode == Mode::Stop => self.close(session)?,
            Life::Open(session) if self.watch.sink_is_through() => {
                // The next instance is opened as if nothing had happened.
                self.checkpoint(session, true)?;
                self.watch.end();
                Life::Unopened
            }
            Life::Open(session) => self.work(session, mode, wait)?,
        };
        Ok(if matches!(self.life, Life::Closed) { Step::Done } else { Step::Busy })
    }

    /// Writes at most one batch, and makes a checkpoint if one is due.
    fn work(&mut self, session: Box<Session>, mode: Mode, wait: Duration) -> Result<Life> {
        let mut session = self.follow_partitions(session)?;
        let mut batch = self.take(&mut session, Duration::ZERO)?;
        if batch.is_none() && mode == Mode::Drain && self.is_channel_empty() {
            let Session { sink, chain, recorder, held, .. } = &mut *session;
            self.watch.attempt(Place::Checkpoint, *held, || chain.drain(&mut **sink, recorder))?;
            return self.close(session);
        }
        if batch.is_none() {
            batch = self.take(&mut session, wait.min(LINGER))?;
        }
        let mut urgency = Urgency::Normal;
        if batch.is_none() {
            let Session { sink, recorder, held, .. } = &mut *session;
            urgency = self.watch.attempt(Place::Checkpoint, *held, || sink.poll(true, recorder))?;
            if urgency != Urgency::Now {
                let wait = self.until_checkpoint(&session, urgency).map_or(wait, |rest| rest.min(wait));
                batch = self.take(&mut session, wait)?;
            }
        }
        if let Some(batch) = batch {
            urgency = self.write(&mut session, batch)?;
        }
        let is_full =
            session.recorder.is_full() || session.chain.needs_checkpoint() || session.lease.is_full();
        let is_due = urgency == Urgency::Now || self.watch.wants_checkpoint(session.held);
        if is_due || is_full || self.until_checkpoint(&session, urgency) == Some(Duration::ZERO) {
            session = self.checkpoint(session, false)?;
        }
        Ok(Life::Open(session))
    }

    fn checkpoint(&mut self, session: Box<Session>, last: bool) -> Result<Box<Session>> {
        self.stand(Standing::Busy);
        let session = self.commit(session, last)?;
        self.backoff.succeed(self.host.now());
        Ok(session)
    }

    fn close(&mut self, session: Box<Session>) -> Result<Life> {
        self.checkpoint(session, true)?;
        if self.is_channel_empty() {
            self.watch.end();
        }
        self.stand(Standing::Ready);
        Ok(Life::Closed)
    }

    /// How long the events in the lease may still wait for their checkpoint, if there are any and the sink has
    /// not put it off.
    fn until_checkpoint(&self, session: &Session, urgency: Urgency) -> Option<Duration> {
        if urgency == Urgency::Later {
            return None;
        }
        Some((session.taken_since? + self.plan.checkpoint_interval).saturating_sub(self.host.now()))
    }

    fn is_channel_empty(&self) -> bool {
        self.channel.status().queued == 0
    }
}
