//! Components that wait to start, because an earlier one is stuck in a call to a peer or a disk.
//!
//! Two instances of a sink must never act on one intent, nor two of a source on one cursor. A successor may have
//! another name, so what waits is every new sink, or every new source, of the channel. All else goes on.

use std::collections::BTreeSet;

use tailrace_core::plan::{AgentPlan, SinkNode, SourceNode};
use tailrace_core::{ErrorKind, Result};

use super::Running;
use super::stop::Awaited;
use crate::edit::{inputs, settle_sinks};
use crate::instruments::Stage;
use crate::worker::Worker;

/// The settling of what earlier sinks left in one channel, which calls their destinations.
pub(super) struct Settling {
    /// It is dismissed once the plan that it works for is replaced.
    worker: Worker,
    /// Whether its outcome has been acted on.
    is_seen: bool,
}

impl Running {
    /// Settles what earlier sinks left, in all channels side by side and once for each plan.
    pub(super) fn settle_orphans(&mut self, plan: &AgentPlan) -> Result<()> {
        for (name, channel) in &self.channels {
            if self.settling.contains_key(name)
                || self.is_closing(name)
                || self.sink_left_behind(name).is_some()
            {
                continue;
            }
            let (channel, plan, options) = (channel.clone(), plan.clone(), self.options.clone());
            let running = self.sinks.keys().cloned().collect();
            let settle = move || settle_sinks(&channel, &plan, &running, &options);
            let worker = Worker::once("settler", tracing::Span::none(), self.board.clone(), settle)?;
            self.settling.insert(name.clone(), Settling { worker, is_seen: false });
        }
        let workers: Vec<_> = self.settling.values().map(|settling| (&settling.worker, false)).collect();
        self.wait_for(Awaited::SourcesDrained, &workers, Worker::has_ended);

        let mut outcome = Ok(());
        for (channel, Settling { worker, is_seen }) in &mut self.settling {
            if *is_seen || worker.is_dismissed() || !worker.has_ended() {
                continue;
            }
            *is_seen = true;
            let Some(error) = worker.failure() else { continue };
            if self.plan.is_none() {
                outcome = outcome.and(Err(error));
                continue;
            }
            // The plan is in force, so it is too late to refuse it.
            tracing::error!(kind = error.kind().field(), "{error}");
            for (sink, _) in plan.sinks_of(channel).filter(|(sink, _)| !self.sinks.contains_key(*sink)) {
                self.failures.insert((Stage::Sink, sink.clone()), error.clone());
            }
        }
        outcome
    }

    /// Has the next plan settle anew.
    pub(super) fn dismiss_settling(&self) {
        for settling in self.settling.values() {
            settling.worker.dismiss();
        }
    }

    pub(super) fn remove_ended_settling(&mut self) {
        self.settling.retain(|_, Settling { worker, .. }| !(worker.is_dismissed() && worker.has_ended()));
    }

    pub(super) fn may_start_sink(&self, sink: &SinkNode) -> bool {
        let is_settled =
            |it: &Settling| it.is_seen && !it.worker.is_dismissed() && it.worker.failure().is_none();
        self.settling.get(&sink.channel).is_some_and(is_settled)
    }

    pub(super) fn may_start_source(&self, source: &SourceNode) -> bool {
        source.channels.iter().all(|name| !self.is_closing(name) && self.source_left_behind(name).is_none())
    }

    /// Starts what was waiting for a worker that has since ended.
    pub fn catch_up(&mut self) {
        let has_come_back = |worker: &Worker| worker.is_dismissed() && worker.has_ended();
        let has_news = self.sources.values().any(|source| has_come_back(&source.worker))
            || self.sinks.values().any(|sink| has_come_back(&sink.worker))
            || self.closers.values().any(Worker::has_ended)
            || self
                .settling
                .values()
                .any(|it| has_come_back(&it.worker) || (it.worker.has_ended() && !it.is_seen));
        if !has_news {
            return;
        }
        let Some(plan) = self.plan.clone() else { return };
        let Err(error) = self.change(&plan) else { return };
        self.stay_with(&plan, error.within("cannot finish the reload"));
    }

    /// The sources and sinks of the plan that have yet to start.
    pub(super) fn waiting(&self) -> Vec<(Stage, String)> {
        let Some(plan) = &self.plan else { return Vec::new() };
        let sources = plan
            .sources
            .keys()
            .map(|name| (Stage::Source, name, self.sources.get(name).map(|it| &it.worker)));
        let sinks =
            plan.sinks.keys().map(|name| (Stage::Sink, name, self.sinks.get(name).map(|it| &it.worker)));
        let absent = sources.chain(sinks).filter(|(.., worker)| worker.is_none_or(Worker::is_dismissed));
        absent
            .map(|(stage, name, _)| (stage, name.clone()))
            .filter(|it| !self.failures.contains_key(it))
            .collect()
    }

    /// Refuses to change a channel that is still in use or has not closed.
    pub(super) fn check_let_go(&self, changed: &BTreeSet<String>) -> Result<()> {
        for name in changed {
            let user = self.user_left_behind(name);
            if let Some(who) = user.or_else(|| self.closers.contains_key(name).then(|| "its disk".to_owned()))
            {
                return Err(ErrorKind::TimedOut.retry(format!(
                    "channel \"{name}\" cannot be changed while {who} does not answer; reload again once it does, \
                     or restart the agent"
                )));
            }
        }
        Ok(())
    }

    /// Refuses to give the positions of a source that is still in a call to another name or other channels.
    pub(super) fn check_sources_let_go(&self, plan: &AgentPlan) -> Result<()> {
        for (name, old) in self.sources.iter().filter(|(_, source)| source.worker.is_dismissed()) {
            let takes_over = |(new_name, new): (&String, &SourceNode)| {
                if new_name == name {
                    new.channels != old.node.channels || new.selector != old.node.selector
                } else {
                    !self.sources.contains_key(new_name) && !inputs(new).is_disjoint(&inputs(&old.node))
                }
            };
            if plan.sources.iter().any(takes_over) {
                return Err(ErrorKind::TimedOut.retry(format!(
                    "source \"{name}\" cannot be renamed or get other channels while it does not answer; reload \
                     again once it does, or restart the agent"
                )));
            }
        }
        Ok(())
    }

    /// Says what did not end in time, and what becomes of it.
    pub(super) fn report_left_behind(&self) {
        let then = if self.is_ending {
            "the agent ends without it, and the next start goes on from what its channel holds"
        } else {
            "what takes its place starts once it has ended, and all else goes on"
        };
        for (stage, name, worker) in self.workers().filter(|(.., worker)| worker.is_dismissed()) {
            let seconds = worker.busy_for().as_secs();
            tracing::warn!(
                kind = ErrorKind::TimedOut.field(),
                "{stage} \"{name}\" has been stuck in one call for {seconds} s; {then}"
            );
        }
        for (channel, _) in self.settling.iter().filter(|(_, settling)| !settling.worker.has_ended()) {
            tracing::warn!(
                kind = ErrorKind::TimedOut.field(),
                "channel \"{channel}\" is still waiting for the destination of an earlier sink, and so are its new sinks"
            );
        }
    }

    /// Who still uses a channel after being told to end, in words for a message.
    pub(super) fn user_left_behind(&self, channel: &str) -> Option<String> {
        if let Some(name) = self.sink_left_behind(channel) {
            return Some(format!("sink \"{name}\""));
        }
        if let Some(name) = self.source_left_behind(channel) {
            return Some(format!("source \"{name}\""));
        }
        let is_settling = self.settling.get(channel).is_some_and(|settling| !settling.worker.has_ended());
        is_settling.then(|| "the destination of an earlier sink".to_owned())
    }

    /// Whether a channel is to be opened anew, so that nothing may start on it as it is.
    pub(super) fn is_closing(&self, channel: &str) -> bool {
        self.maintainers.get(channel).is_none_or(Worker::is_dismissed)
    }

    fn sink_left_behind(&self, channel: &str) -> Option<&String> {
        let mut dismissed = self.sinks.iter().filter(|(_, sink)| sink.worker.is_dismissed());
        dismissed.find(|(_, sink)| sink.node.channel == channel).map(|(name, _)| name)
    }

    fn source_left_behind(&self, channel: &str) -> Option<&String> {
        let mut dismissed = self.sources.iter().filter(|(_, source)| source.worker.is_dismissed());
        dismissed
            .find(|(_, source)| source.node.channels.iter().any(|it| it == channel))
            .map(|(name, _)| name)
    }
}
