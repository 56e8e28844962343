//! Components that have stopped on a failure that needs a person, and what is left without them.

use std::collections::BTreeMap;

use tailrace_core::plan::{AgentPlan, Input};
use tailrace_core::{Error, ErrorKind};

use super::{Running, RunningSink, RunningSource};
use crate::instruments::{Halt, Stage};
use crate::{Mode, Step};

impl Running {
    /// Takes note of new failures, stops the sources that cannot go on after them, and shows all that is halted.
    pub fn note_failures(&mut self) {
        // A reload has dealt with those that it dismissed.
        let current = self.workers().filter(|(.., worker)| self.is_ending || !worker.is_dismissed());
        let found: Vec<_> = current.map(|(stage, name, it)| ((stage, name.clone()), it.failure())).collect();
        for (component, failure) in found {
            match failure {
                Some(error) => _ = self.failures.insert(component, error),
                None => _ = self.failures.remove(&component),
            }
        }
        for source in self.sources.values().filter(|source| !source.worker.is_dismissed()) {
            if let Some(error) =
                source.required.iter().find_map(|channel| self.why_no_put_can_succeed(channel))
            {
                source.worker.halt(error);
            }
        }
        let mut halts: BTreeMap<_, _> = self.waiting().into_iter().map(|it| (it, Halt::Waiting)).collect();
        halts.extend(self.failures.iter().map(|(it, error)| (it.clone(), Halt::Stopped(error.clone()))));
        self.instruments.set_halts(halts);
    }

    /// Goes on with what still runs of a plan that could not be applied. The rest is stopped until the next reload.
    pub fn stay_with(&mut self, plan: &AgentPlan, error: Error) {
        tracing::error!(kind = error.kind().field(), "{error}");
        self.plan = Some(plan.clone());
        for (stage, name) in self.waiting() {
            // One that is stuck in a commit has not stopped, so nobody may settle that commit by hand.
            let is_stuck = self.sinks.get(&name).is_some_and(|sink| !sink.worker.has_ended());
            if !(stage == Stage::Sink && is_stuck) {
                self.failures.insert((stage, name), error.clone());
            }
        }
    }

    /// The error of a stopped component, with its name. A channel comes first and a source last, since a source
    /// may have stopped only because of one of the others.
    pub fn first_failure(&self) -> Option<Error> {
        let ((stage, name), error) = self.failures.iter().min_by_key(|((stage, _), _)| match stage {
            Stage::Channel => 0,
            Stage::Sink => 1,
            Stage::Source => 2,
        })?;
        Some(error.clone().within(format!("{stage} \"{name}\"")))
    }

    /// Whether any event can still be delivered, or be saved from being lost.
    pub fn has_work_left(&self) -> bool {
        let is_live = |source: &&RunningSource| source.worker.last_step() != Step::Done;
        let live: Vec<_> = self.sources.values().filter(is_live).collect();
        let can_deliver = |sink: &RunningSink| {
            live.iter().any(|source| source.node.channels.contains(&sink.node.channel))
                || self.deliverable(sink) > 0
                // Other agents may fill the topic.
                || sink.channel.node.plan.broker.is_some()
        };
        // Input that can be read again waits as well where it is.
        live.iter().any(|source| source.node.plan.input != Input::Replayable)
            || self.working_sinks().any(|(_, sink)| can_deliver(sink))
            || !self.waiting().is_empty()
    }

    /// Once every source has finished, has the sinks drain, and returns whether they have.
    pub fn drain_if_sources_finished(&self) -> bool {
        let is_reading = self.sources.values().any(|source| source.worker.last_step() != Step::Done);
        if is_reading || !self.waiting().is_empty() {
            return false;
        }
        for sink in self.sinks.values() {
            sink.ask(Mode::Drain);
        }
        self.working_sinks().all(|(name, sink)| self.deliverable(sink) == 0 && sink.has_nothing_open(name))
    }

    fn why_no_put_can_succeed(&self, name: &str) -> Option<Error> {
        if let Some(error) = self.failures.get(&(Stage::Channel, name.to_owned())) {
            return Some(error.kind().fatal(format!("its channel \"{name}\" has stopped")));
        }
        // An agent that goes on may get a sink by a reload.
        let plan = self.plan.as_ref().filter(|_| self.options.until_idle)?;
        let mut sinks = plan.sinks_of(name).filter(|(sink, _)| !plan.takes_from_topic(name, sink));
        let can_make_room = sinks.any(|(sink, _)| !self.has_stopped(sink));
        (self.channels.get(name)?.has_stalled() && !can_make_room).then(|| {
            ErrorKind::ChannelFull.fatal(format!(
                "channel \"{name}\" is full and has no sink at work, so its sources cannot finish; give it a \
                 sink, raise its capacity, or make it optional"
            ))
        })
    }

    /// How many undelivered events of this sink's channel do not wait for a sink that has stopped.
    fn deliverable(&self, sink: &RunningSink) -> u64 {
        let undelivered = sink.channel.undelivered();
        let channel = &sink.node.channel;
        let Some(plan) = &self.plan else { return undelivered };
        let stopped: Vec<_> = plan.sinks_of(channel).filter(|(name, _)| self.has_stopped(name)).collect();
        if stopped.is_empty() {
            return undelivered;
        }
        let accounts = sink.channel.accounts();
        let mut held = 0;
        for (name, _) in stopped {
            let is_writer = plan.broker_of(channel).is_some() && !plan.takes_from_topic(channel, name);
            held += if is_writer {
                accounts.queued
            } else {
                accounts.sinks.get(name).map_or(0, |it| it.in_doubt)
            };
        }
        undelivered.saturating_sub(held)
    }

    fn working_sinks(&self) -> impl Iterator<Item = (&String, &RunningSink)> {
        self.sinks.iter().filter(|(name, _)| !self.has_stopped(name))
    }

    fn has_stopped(&self, sink: &str) -> bool {
        self.failures.contains_key(&(Stage::Sink, sink.to_owned()))
    }
}
