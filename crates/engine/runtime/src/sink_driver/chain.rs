//! The interceptors in front of a sink.
//!
//! The chain lives and dies with its sink. What a stateful interceptor prepares goes into the sink's
//! state with the same intent, so it counts only if that checkpoint commits.

mod flow;
mod rehearsal;

use flow::SinkEnd;
pub use rehearsal::{Rehearsal, Rehearsed};
use tailrace_core::interceptor::{Failure, InterceptorContext};
use tailrace_core::plan::{InterceptorPlan, SinkPlan};
use tailrace_core::sink::{Changes, Sink, SinkContext, State};
use tailrace_core::stateful::{Stateful, StatefulContext};
use tailrace_core::{Batch, Counts, Error, Result};

use super::counting::ChainCounts;
use super::recorder::SinkRecorder;
use super::resume;
use crate::guarded::Guarded;
use crate::trail;

/// What the keys of interceptors start with in a sink's state.
pub(crate) const INTERCEPTOR_KEYS: &str = "tailrace.interceptor.";

#[derive(Default)]
pub struct Chain {
    links: Vec<Link>,
    /// What the links were opened from.
    plans: Vec<(String, InterceptorPlan)>,
    channel_id: u128,
    write_limit: usize,
    /// Since the last checkpoint. Each link keeps its own until then.
    counts: ChainCounts,
}

struct Link {
    name: String,
    /// The [`trail`] of an event that it rejects.
    trail: String,
    interceptor: Kind,
    /// Since the last checkpoint.
    counts: Counts,
}

enum Kind {
    Stateless(Guarded),
    Stateful(Box<dyn Stateful>),
}

impl Chain {
    /// Opens each interceptor from the sink's committed state.
    pub fn open(plan: &SinkPlan, context: &SinkContext, state: &State) -> Result<Self> {
        let SinkContext { channel_id, host, tally, .. } = context;
        let mut links = Vec::new();
        for ((name, planned), trail) in plan.interceptors.iter().zip(trail::of_each(&plan.interceptors)) {
            let interceptor = if let Some(stateful) = &planned.stateful {
                let context = StatefulContext {
                    name: name.clone(),
                    dir: plan.interceptors_dir.join(name),
                    committed: state.get(&format!("{INTERCEPTOR_KEYS}{name}")).cloned(),
                    owner: format!("{channel_id:032x}:{}", context.name),
                    host: host.clone(),
                };
                Kind::Stateful((stateful.open)(context).map_err(within(name))?)
            } else {
                let context =
                    InterceptorContext { name: name.clone(), host: host.clone(), tally: tally.clone() };
                Kind::Stateless(Guarded::open(planned, context).map_err(within(name))?)
            };
            links.push(Link { name: name.clone(), trail, interceptor, counts: Counts::default() });
        }
        let plans = plan.interceptors.clone();
        Ok(Self { links, plans, channel_id: *channel_id, write_limit: plan.write_limit, ..Self::default() })
    }

    /// Sends events from the channel through every interceptor to the sink.
    pub fn write(&mut self, batch: Batch, sink: &mut dyn Sink, recorder: &mut SinkRecorder) -> Result<()> {
        self.counts.taken += batch.len() as u64;
        let written = &mut self.counts.written;
        let mut end =
            SinkEnd { sink, recorder, written, limit: self.write_limit, partition: batch.partition() };
        if self.links.is_empty() || !may_hold_dead_letters(&batch) {
            return flow::pass(batch, &mut self.links, &[], &mut end);
        }

        // Replayed dead letters skip what they have passed, so they go in runs that agree on that.
        let passed: Vec<_> =
            batch.iter().map(|event| resume::passed(event, self.channel_id, &self.plans)).collect();
        let batch = batch.without_headers(|name| name == resume::HEADER);
        let mut start = 0;
        for run in passed.chunk_by(|a, b| a == b) {
            flow::pass(batch.slice(start..start + run.len()), &mut self.links, &run[0], &mut end)?;
            start += run.len();
        }
        Ok(())
    }

    /// Makes dead letters of events from the channel, which neither an interceptor nor the sink may see.
    pub fn reject_all(&mut self, batch: &Batch, failure: Failure<'_>, recorder: &mut SinkRecorder) {
        // They count as if they had reached the sink, and it had rejected them.
        self.counts.taken += batch.len() as u64;
        self.counts.written += batch.len() as u64;
        for event in batch.iter() {
            recorder.reject_as_taken(event, failure);
        }
    }

    /// Tells each interceptor in turn that the input has run out.
    pub fn drain(&mut self, sink: &mut dyn Sink, recorder: &mut SinkRecorder) -> Result<()> {
        let written = &mut self.counts.written;
        let mut end = SinkEnd { sink, recorder, written, limit: self.write_limit, partition: None };
        flow::drain(&mut self.links, &mut end)
    }

    pub fn needs_checkpoint(&self) -> bool {
        self.links.iter().any(|link| matches!(&link.interceptor, Kind::Stateful(it) if it.needs_checkpoint()))
    }

    /// Adds what the interceptors have changed to a checkpoint's changes, and returns the places of those
    /// that wait for [`commit`](Self::commit).
    pub fn prepare(&mut self, checkpoint: u64, changes: &mut Changes) -> Result<Vec<usize>> {
        let mut prepared = Vec::new();
        for (place, Link { name, interceptor, .. }) in self.links.iter_mut().enumerate() {
            if let Kind::Stateful(interceptor) = interceptor
                && let Some(value) = interceptor.prepare(checkpoint).map_err(within(name))?
            {
                prepared.push(place);
                changes.insert(format!("{INTERCEPTOR_KEYS}{name}"), Some(value));
            }
        }
        Ok(prepared)
    }

    /// Has the interceptor at this place apply what it prepared.
    pub fn commit(&mut self, place: usize) -> Result<()> {
        let Link { name, interceptor: Kind::Stateful(it), .. } = &mut self.links[place] else {
            return Ok(());
        };
        it.commit().map_err(within(name))
    }

    /// The counts since the last call.
    pub fn take_counts(&mut self) -> ChainCounts {
        self.counts.links = self.links.iter_mut().map(|link| std::mem::take(&mut link.counts)).collect();
        std::mem::take(&mut self.counts)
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

fn may_hold_dead_letters(batch: &Batch) -> bool {
    !batch.shares_header(resume::HEADER)
        || batch.get(0).is_some_and(|first| first.header(resume::HEADER).is_some())
}

/// Puts an interceptor's name in front of an error.
fn within(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.within(format!("interceptor \"{name}\""))
}
