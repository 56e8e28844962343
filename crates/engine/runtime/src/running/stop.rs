//! Stopping the components that a plan lacks or changes.
//!
//! No wait here is endless. A source or sink that is stuck in a call is left behind: it stays among the running
//! ones, dismissed, and [what must not run beside it](super::waiting) starts once it has ended. If the process ends
//! first, that is a crash of this one component, which the next start mends.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_core::plan::{AgentPlan, ChannelKind};
use tailrace_core::{ErrorKind, Result, counted};

use super::{Running, RunningSink};
use crate::backoff::Backoff;
use crate::worker::{Driver, Worker};
use crate::{Changeover, Mode, OpenChannel, SinkDriver, SourceDriver, Step, StopRequest};

/// How long a stop waits for events that are in a source or a memory channel to move on, at each of two stages.
const GRACE: Duration = Duration::from_secs(10);

/// A start or a reload goes on without a component once one of its calls has lasted this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same if the component's channel is to be closed, since the reload must then be refused.
const PATIENCE_BEFORE_REFUSAL: Duration = Duration::from_secs(30);
/// The same once the agent is to end, since the stop needs the time.
const PATIENCE_IN_A_HURRY: Duration = Duration::from_secs(2);

/// What is waited for. Each has a time after the [`StopRequest`] at which the wait ends, so that one stuck
/// component leaves the later stages time for the others.
#[derive(Clone, Copy)]
pub(super) enum Awaited {
    SourcesDrained,
    SourcesStopped,
    SinksDrained,
    SinksStopped,
    SourcesClosed,
    ChannelsClosed,
}

impl Awaited {
    fn cutoff(self) -> Duration {
        match self {
            Self::SourcesDrained => GRACE,
            Self::SourcesStopped => Duration::from_secs(12),
            Self::SinksDrained => Duration::from_secs(18),
            Self::SinksStopped => Duration::from_secs(22),
            Self::SourcesClosed => Duration::from_secs(25),
            Self::ChannelsClosed => StopRequest::LIMIT,
        }
    }
}

impl Running {
    /// Returns the names of the sources, which have yet to be closed. `closing` names the channels that will be.
    pub(super) fn stop_sources(&self, plan: &AgentPlan, closing: &BTreeSet<String>) -> Vec<String> {
        let (mut names, mut stopping) = (Vec::new(), Vec::new());
        for (name, source) in &self.sources {
            let loses_channel = source.node.channels.iter().any(|channel| closing.contains(channel));
            let is_changed =
                plan.sources.get(name).is_none_or(|new| new.fingerprint != source.node.fingerprint);
            if is_changed || loses_channel || source.worker.is_dismissed() {
                source.worker.ask(Mode::Drain);
                names.push(name.clone());
                stopping.push((&source.worker, loses_channel));
            }
        }
        // A source may be waiting for room.
        for channel in self.channels.values() {
            channel.wake();
        }
        let is_done = |worker: &Worker| worker.last_step() == Step::Done;
        let deadline = Instant::now() + GRACE;
        self.wait_for(Awaited::SourcesDrained, &stopping, |it| is_done(it) || Instant::now() >= deadline);
        for (worker, _) in &stopping {
            worker.ask(Mode::Stop);
        }
        self.wait_for(Awaited::SourcesStopped, &stopping, is_done);
        names
    }

    /// Refuses at once to close channels whose sinks cannot empty them, so that nothing is stopped in vain.
    pub(super) fn check_can_be_emptied<'a>(&self, channels: impl Iterator<Item = &'a String>) -> Result<()> {
        for name in channels {
            let mut sinks = self.sinks.values().filter(|sink| sink.node.channel == *name);
            if sinks
                .all(|sink| sink.worker.has_ended() || matches!(sink.worker.last_step(), Step::Failing(_)))
            {
                refuse_leftovers(&self.channels[name])?;
            }
        }
        Ok(())
    }

    /// The sinks of the channels that are to be `emptied` first get time for that.
    pub(super) fn stop_sinks(
        &self,
        plan: &AgentPlan,
        closing: &BTreeSet<String>,
        emptied: &BTreeSet<String>,
    ) {
        let is_changed = |(name, sink): &(&String, &RunningSink)| {
            let keeps_group = match &sink.gate {
                Some(old) => self.gates.values().any(|gate| Arc::ptr_eq(old, gate)),
                None => !plan.groups.values().any(|group| group.sinks.contains(name)),
            };
            plan.sinks.get(*name).is_none_or(|new| new.fingerprint != sink.node.fingerprint)
                || closing.contains(&sink.node.channel)
                || !keeps_group
                || sink.worker.is_dismissed()
        };
        let stopping: Vec<_> = self.sinks.iter().filter(is_changed).map(|(_, sink)| sink).collect();
        let loses_channel = |sink: &RunningSink| closing.contains(&sink.node.channel);
        let must_drain = |sink: &RunningSink| emptied.contains(&sink.node.channel);
        for sink in &stopping {
            sink.ask(if must_drain(sink) { Mode::Drain } else { Mode::Stop });
        }
        // A failing sink may come back within the grace, or give its events to one that was already done.
        let is_drained = |sink: &&RunningSink| {
            let is_empty = sink.channel.undelivered() == 0 && sink.worker.last_step() != Step::Busy;
            !must_drain(sink) || is_empty || sink.worker.has_ended() || self.is_stuck(&sink.worker, true)
        };
        let deadline = Instant::now() + GRACE;
        self.board.wait_until(|| {
            stopping.iter().all(is_drained)
                || Instant::now() >= deadline
                || self.options.stop.is_older_than(Awaited::SinksDrained.cutoff())
        });
        let workers: Vec<_> = stopping.iter().map(|sink| (&sink.worker, loses_channel(sink))).collect();
        self.dismiss(Awaited::SinksStopped, &workers);
    }

    pub(super) fn close_sources(&self, names: &[String], closing: &BTreeSet<String>) {
        let sources = names.iter().filter_map(|name| self.sources.get(name));
        let workers: Vec<_> = sources
            .map(|source| (&source.worker, source.node.channels.iter().any(|name| closing.contains(name))))
            .collect();
        self.dismiss(Awaited::SourcesClosed, &workers);
    }

    /// Forgets the sources and sinks that were dismissed and have ended.
    pub(super) fn remove_ended(&mut self) {
        let is_gone = |worker: &Worker| worker.is_dismissed() && worker.has_ended();
        self.sources.retain(|_, source| !is_gone(&source.worker));
        self.sinks.retain(|_, sink| !is_gone(&sink.worker));
    }

    /// Closes all of these channels side by side, and returns the first error. One whose disk hangs stays among
    /// the channels, with its closer.
    pub(super) fn close_channels(&mut self, closing: &BTreeSet<String>) -> Result<()> {
        for name in closing {
            // A user that was left behind may still write, so the log must not say that it ended cleanly.
            let is_in_use = self.user_left_behind(name).is_some();
            let (Some(channel), Some(maintainer)) = (self.channels.get(name), self.maintainers.remove(name))
            else {
                continue;
            };
            let (channel, board) = (channel.clone(), self.board.clone());
            let close = move || {
                maintainer.dismiss();
                channel.wake();
                board.wait_until(|| maintainer.has_ended());
                if is_in_use { channel.sync() } else { channel.close().and(channel.dead_letters.close()) }
            };
            let span = tracing::error_span!("channel", name);
            self.closers.insert(name.clone(), Worker::once("closer", span, self.board.clone(), close)?);
        }
        let closers: Vec<_> = self.closers.values().map(|closer| (closer, true)).collect();
        self.wait_for(Awaited::ChannelsClosed, &closers, Worker::has_ended);

        let mut outcome = Ok(());
        for (name, closer) in self.closers.extract_if(.., |_, closer| closer.has_ended()) {
            if let Some(error) = closer.failure() {
                outcome = outcome.and(Err(error.within(format!("channel \"{name}\""))));
            }
            self.instruments.remove_channel(&name);
            self.settling.remove(&name);
            if let Some(channel) = self.channels.remove(&name) {
                self.closed.insert(name, channel.status());
            }
        }
        outcome
    }

    /// All are dismissed before any is waited for, so that they end side by side.
    fn dismiss(&self, awaited: Awaited, workers: &[(&Worker, bool)]) {
        for (worker, _) in workers {
            worker.dismiss();
        }
        self.wait_for(awaited, workers, Worker::has_ended);
    }

    /// Waits until each worker is done or stuck. With each goes whether its channel is to be closed.
    pub(super) fn wait_for(
        &self,
        awaited: Awaited,
        workers: &[(&Worker, bool)],
        is_done: impl Fn(&Worker) -> bool,
    ) {
        self.board.wait_until(|| {
            workers
                .iter()
                .all(|(worker, loses_channel)| is_done(worker) || self.is_stuck(worker, *loses_channel))
                || self.options.stop.is_older_than(awaited.cutoff())
        });
    }

    fn is_stuck(&self, worker: &Worker, loses_channel: bool) -> bool {
        let patience = if self.is_ending {
            // Nothing waits to start, so a long commit may have all the time that there is.
            Duration::MAX
        } else if self.options.stop.is_made() {
            PATIENCE_IN_A_HURRY
        } else if loses_channel {
            PATIENCE_BEFORE_REFUSAL
        } else {
            PATIENCE
        };
        worker.busy_for() >= patience
    }
}

impl Driver for SourceDriver {
    fn close(self) {
        for channel in self.required_channels() {
            // A channel that stays reports a failing disk and retries by itself, and one that closes syncs again.
            _ = channel.sync();
        }
        SourceDriver::close(self);
    }

    fn abort(mut self) {
        self.drop_source();
        Driver::close(self);
    }
}

impl Driver for SinkDriver {
    fn abort(self) {
        self.make_way();
    }
}

/// A channel's thread has no other state.
impl Driver for Backoff {}

/// Whether a channel is to be emptied before it is closed. Without a `changeover` the agent is ending, and nobody
/// expects to have to look after a memory channel's folder. A topic keeps its events whatever the agent does.
pub(super) fn must_be_emptied(channel: &OpenChannel, changeover: Option<&Changeover<'_>>) -> bool {
    let plan = &channel.node.plan;
    channel.is_volatile()
        || match changeover {
            None => plan.kind == ChannelKind::Memory,
            Some(changeover) => changeover.removes(channel) && plan.broker.is_none(),
        }
}

pub(super) fn refuse_leftovers(channel: &OpenChannel) -> Result<()> {
    let (name, held) = (&channel.name, channel.undelivered());
    let events = counted(held, "event");
    let why = match held {
        0 => return Ok(()),
        _ if channel.is_volatile() => {
            format!("memory channel \"{name}\" holds {events} that changing it would lose")
        }
        _ => format!("channel \"{name}\" still holds {events} that removing it would strand"),
    };
    Err(ErrorKind::Configuration
        .retry(format!("{why}; mend its sinks first, and change it in a second reload")))
}

/// Says what becomes of the events in a channel that is about to be closed.
pub(super) fn report_leftovers(channel: &OpenChannel) {
    let (name, held) = (&channel.name, channel.undelivered());
    if held == 0 {
        return;
    }
    if channel.is_volatile() {
        tracing::warn!(
            kind = ErrorKind::Loss.field(),
            "memory channel \"{name}\" ends with {}; sources that can read them again \
             will, and the rest are lost",
            counted(held, "undelivered event")
        );
    } else {
        tracing::info!(
            "channel \"{name}\" keeps {} on disk, in {}",
            counted(held, "event"),
            channel.node.dir().display()
        );
    }
}
