//! The interceptors in front of a sink.
//!
//! The chain lives and dies with its sink. What a stateful interceptor prepares goes into the sink's
//! state with the same intent, so it counts only if that checkpoint commits.

use tailrace_core::interceptor::{Failure, Interceptor, InterceptorContext};
use tailrace_core::plan::SinkPlan;
use tailrace_core::sink::{Changes, Recorder, Sink, SinkContext, State};
use tailrace_core::stateful::{Effect, Outlet, Stateful, StatefulContext};
use tailrace_core::{Batch, BatchBuilder, Count, Counts, Event, Fate, Origin, Result};

use super::INTERCEPTOR_KEYS;
use crate::dead_letters::CAUSE_HEADER;
use crate::trail;

/// On a dead letter: where in the chain it was rejected. A replay goes on from there, or `dedup` would
/// take it for a repeat and `window` would count its own result.
///
/// After the token comes a colon and the event's [`trail`], or a slash if the sink rejected it. Stored dead
/// letters may also have `/INDEX/NAME`, which names the interceptor that rejected them.
const RESUME_HEADER: &str = "tailrace.resumeAt";
const AT_SINK: &str = "/";

#[derive(Default)]
pub struct Chain {
    links: Vec<Link>,
    /// What each link is called in a [`trail`].
    labels: Vec<String>,
    /// The channel's incarnation, which a client cannot know, so that it cannot forge [`RESUME_HEADER`].
    token: String,
    write_limit: usize,
    /// How many events the sink was given since the last checkpoint.
    written: u64,
}

struct Link {
    name: String,
    /// What follows the token in the [`RESUME_HEADER`] of an event that it rejects.
    place: String,
    step: Step,
    /// Since the last checkpoint.
    counts: Counts,
    has_prepared: bool,
}

enum Step {
    Plain(Box<dyn Interceptor>),
    Stateful(Box<dyn Stateful>),
}

impl Chain {
    /// Opens each interceptor from the sink's committed state.
    pub fn open(plan: &SinkPlan, context: &SinkContext, state: &State) -> Result<Self> {
        let token = format!("{:032x}", context.channel_id);
        let mut links = Vec::new();
        for ((name, interceptor), trail) in plan.interceptors.iter().zip(trail::of_each(&plan.interceptors)) {
            let (name, host) = (name.clone(), context.host.clone());
            let step = match &interceptor.stateful {
                Some(stateful) => (stateful.open)(StatefulContext {
                    dir: plan.interceptors_dir.join(&name),
                    committed: state.get(&format!("{INTERCEPTOR_KEYS}{name}")).cloned(),
                    owner: format!("{token}:{}", context.name),
                    name: name.clone(),
                    host,
                })
                .map(Step::Stateful),
                None => (interceptor.open)(InterceptorContext {
                    name: name.clone(),
                    host,
                    tally: context.tally.clone(),
                })
                .map(Step::Plain),
            };
            let step = step.map_err(|error| error.within(format!("interceptor \"{name}\"")))?;
            let place = format!(":{trail}");
            links.push(Link { name, place, step, counts: Counts::default(), has_prepared: false });
        }
        Ok(Self {
            links,
            labels: trail::labels(&plan.interceptors),
            token,
            write_limit: plan.write_limit,
            written: 0,
        })
    }

    /// Sends events from the channel through every interceptor to the sink.
    pub fn write(&mut self, batch: Batch, sink: &mut dyn Sink, recorder: &mut dyn Recorder) -> Result<()> {
        let is_fresh = || {
            batch.shares_header(RESUME_HEADER)
                && batch.get(0).is_none_or(|e| e.header(RESUME_HEADER).is_none())
        };
        if self.links.is_empty() || is_fresh() {
            return self.rest(0, sink, recorder).pass(batch);
        }
        let passed: Vec<_> = batch.iter().map(|event| self.passed_by(event)).collect();
        let (batch, mut start) = (batch.without_headers(|name| name == RESUME_HEADER), 0);
        for run in passed.chunk_by(|a, b| a == b) {
            Rest { passed: &run[0], ..self.rest(0, sink, recorder) }
                .pass(batch.slice(start..start + run.len()))?;
            start += run.len();
        }
        Ok(())
    }

    /// Tells each interceptor in turn that the input has run out.
    pub fn drain(&mut self, sink: &mut dyn Sink, recorder: &mut dyn Recorder) -> Result<()> {
        (0..self.links.len()).try_for_each(|at| self.rest(at, sink, recorder).enter(None))
    }

    /// The recorder to give the sink.
    pub fn recorder<'a>(&'a self, recorder: &'a mut dyn Recorder) -> impl Recorder + 'a {
        Marking {
            recorder,
            token: Some(self.token.as_str()).filter(|_| !self.links.is_empty()),
            place: AT_SINK,
        }
    }

    pub fn needs_checkpoint(&self) -> bool {
        self.links.iter().any(|link| matches!(&link.step, Step::Stateful(step) if step.needs_checkpoint()))
    }

    /// Adds what the interceptors have changed to a checkpoint's changes.
    pub fn prepare(&mut self, checkpoint: u64, changes: &mut Changes) -> Result<()> {
        for Link { name, step, has_prepared, .. } in &mut self.links {
            let Step::Stateful(step) = step else { continue };
            let value =
                step.prepare(checkpoint).map_err(|error| error.within(format!("interceptor \"{name}\"")))?;
            *has_prepared = value.is_some();
            changes.extend(value.map(|value| (format!("{INTERCEPTOR_KEYS}{name}"), Some(value))));
        }
        Ok(())
    }

    /// Whether any interceptor waits for [`commit`](Self::commit).
    pub fn has_prepared(&self) -> bool {
        self.links.iter().any(|link| link.has_prepared)
    }

    pub fn commit(&mut self) -> Result<()> {
        for Link { name, step, has_prepared, .. } in &mut self.links {
            if let (Step::Stateful(step), true) = (step, std::mem::take(has_prepared)) {
                step.commit().map_err(|error| error.within(format!("interceptor \"{name}\"")))?;
            }
        }
        Ok(())
    }

    /// Since the last call: the counts of each interceptor in order, and how many events reached the sink.
    pub fn take_counts(&mut self) -> (Vec<Counts>, u64) {
        let counts = self.links.iter_mut().map(|link| std::mem::take(&mut link.counts));
        (counts.collect(), std::mem::take(&mut self.written))
    }

    /// Which links an event has already passed. It is empty for all but replayed dead letters.
    fn passed_by(&self, event: Event<'_>) -> Vec<bool> {
        let header = event.header(RESUME_HEADER);
        let Some(place) = header.as_deref().and_then(|header| header.strip_prefix(&self.token)) else {
            return Vec::new();
        };
        if let Some(trail) = place.strip_prefix(':') {
            return trail::passed(trail, &self.labels);
        }
        let Some((index, name)) = place.trim_start_matches('/').split_once('/') else {
            return vec![true; self.links.len()];
        };
        // If that one was renamed or removed, whichever has its place now.
        let named = self.links.iter().position(|link| link.name == name);
        vec![true; named.unwrap_or_else(|| index.parse().unwrap_or(0).min(self.links.len()))]
    }

    fn rest<'a>(
        &'a mut self,
        from: usize,
        sink: &'a mut dyn Sink,
        recorder: &'a mut dyn Recorder,
    ) -> Rest<'a> {
        let token = Some(self.token.as_str()).filter(|_| !self.links.is_empty());
        let (write_limit, written) = (self.write_limit.max(1), &mut self.written);
        Rest { links: &mut self.links[from..], passed: &[], sink, recorder, token, write_limit, written }
    }
}

/// Takes the interceptors' keys out of a sink's state, and warns of those that no interceptor will read.
pub fn own_state(plan: &SinkPlan, mut state: State) -> State {
    for (key, _) in state.extract_if(.., |key, _| key.starts_with(INTERCEPTOR_KEYS)) {
        let name = &key[INTERCEPTOR_KEYS.len()..];
        if !plan.interceptors.iter().any(|(listed, _)| listed == name) {
            tracing::warn!(
                "interceptor \"{name}\" is gone; what it remembered, such as open windows, is kept until it is put back"
            );
        }
    }
    state
}

/// The end of a chain, and the sink.
struct Rest<'a> {
    links: &'a mut [Link],
    /// Which of the links the events have already passed, if they are replayed dead letters.
    passed: &'a [bool],
    sink: &'a mut dyn Sink,
    recorder: &'a mut dyn Recorder,
    token: Option<&'a str>,
    write_limit: usize,
    written: &'a mut u64,
}

impl Rest<'_> {
    fn pass(&mut self, batch: Batch) -> Result<()> {
        if batch.is_empty() { Ok(()) } else { self.enter(Some(batch)) }
    }

    /// Gives the first link a batch, or with `None` the end of the input.
    fn enter(&mut self, batch: Option<Batch>) -> Result<()> {
        let Some((Link { name, place, step, counts, .. }, links)) = self.links.split_first_mut() else {
            return batch.map_or(Ok(()), |batch| self.write(&batch));
        };
        let (sink, recorder, written) = (&mut *self.sink, &mut *self.recorder, &mut *self.written);
        let (token, write_limit) = (self.token, self.write_limit);
        let mut rest = Rest { links, passed: &[], sink, recorder, token, write_limit, written };
        if let Some((&is_passed, later)) = self.passed.split_first() {
            // A stateful link may also give out the results of other events, which have passed nothing.
            if is_passed || matches!(step, Step::Plain(_)) {
                rest.passed = later;
            }
            if is_passed {
                return rest.enter(batch);
            }
        }
        let mut outlet = LinkOutlet { name, place, counts, rest };
        match (step, batch) {
            (Step::Stateful(step), Some(batch)) => step.intercept(&batch, &mut outlet),
            (Step::Stateful(step), None) => step.drain(&mut outlet),
            (Step::Plain(step), Some(batch)) => {
                let mut unrejected = batch.len();
                let kept = step.intercept(batch, &mut |event, failure| {
                    unrejected = unrejected.saturating_sub(1);
                    outlet.reject_for(event, failure);
                });
                outlet.count(Effect::Dropped, unrejected.saturating_sub(kept.len()) as u64);
                outlet.pass(kept)
            }
            (Step::Plain(_), None) => Ok(()),
        }
    }

    fn write(&mut self, batch: &Batch) -> Result<()> {
        *self.written += batch.len() as u64;
        let mut recorder = Marking { recorder: &mut *self.recorder, token: self.token, place: AT_SINK };
        (0..batch.len()).step_by(self.write_limit).try_for_each(|start| {
            self.sink.write(&batch.slice(start..start.saturating_add(self.write_limit)), &mut recorder)
        })
    }
}

struct LinkOutlet<'a> {
    name: &'a str,
    place: &'a str,
    counts: &'a mut Counts,
    rest: Rest<'a>,
}

impl LinkOutlet<'_> {
    fn reject_for(&mut self, event: Event<'_>, failure: Failure<'_>) {
        self.counts.add(Fate::DeadLettered, 1);
        let mut recorder =
            Marking { recorder: &mut *self.rest.recorder, token: self.rest.token, place: self.place };
        let reason = format!("interceptor \"{}\": {}", self.name, failure.reason);
        recorder.reject_for(event, Failure { reason: &reason, ..failure });
    }
}

impl Outlet for LinkOutlet<'_> {
    fn pass(&mut self, batch: Batch) -> Result<()> {
        self.rest.pass(batch)
    }

    fn reject(&mut self, event: Event<'_>, reason: &str) {
        self.reject_for(event, Failure { reason, detail: None });
    }

    fn count(&mut self, effect: Effect, events: u64) {
        let name = self.name.to_owned();
        let count = match effect {
            Effect::Dropped => Count::Fate(Fate::DroppedBy(name)),
            Effect::Merged => Count::Fate(Fate::MergedBy(name)),
            Effect::Noted(what) => Count::Noted(format!("{what}_by_{name}").into()),
        };
        self.counts.add(count, events);
    }
}

/// Gives dead letters their [`RESUME_HEADER`], if there are interceptors.
struct Marking<'a> {
    recorder: &'a mut dyn Recorder,
    token: Option<&'a str>,
    /// What follows the token.
    place: &'a str,
}

impl Marking<'_> {
    fn reject_for(&mut self, event: Event<'_>, Failure { reason, detail }: Failure<'_>) {
        let Some(token) = self.token else { return self.recorder.reject(event, reason) };
        let id_prefix = event.id().rsplit_once(':').map_or("", |(prefix, _)| prefix).to_owned();
        let mut marked = BatchBuilder::default();
        marked.origin(Origin { id_prefix, ..Origin::default() });
        marked.push_event(event);
        marked.header(RESUME_HEADER, &format!("{token}{}", self.place));
        if let Some(detail) = detail {
            marked.header(CAUSE_HEADER, detail);
        }
        marked.finish().iter().for_each(|event| self.recorder.reject(event, reason));
    }
}

impl Recorder for Marking<'_> {
    fn record(&mut self, changes: Changes) -> Result<()> {
        self.recorder.record(changes)
    }

    fn reject(&mut self, event: Event<'_>, reason: &str) {
        self.reject_for(event, Failure { reason, detail: None });
    }
}
