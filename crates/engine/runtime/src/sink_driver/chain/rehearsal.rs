//! A sink's interceptors without the sink, for `tailrace test`.

use std::path::Path;
use std::sync::Arc;

use tailrace_core::interceptor::Failure;
use tailrace_core::plan::SinkPlan;
use tailrace_core::sink::{Changes, SinkContext, State};
use tailrace_core::{Batch, Counts, Event, Host, Result, Tally};

use super::flow::{self, End};
use super::{Chain, Kind};
use crate::guarded::explanation;

/// The interceptors in front of a sink, with nothing in their memory.
pub struct Rehearsal {
    chain: Chain,
    checkpoints: u64,
}

/// What a [`Rehearsal`] made of some events.
#[derive(Default)]
pub struct Rehearsed {
    /// What would reach the sink.
    pub passed: Vec<Batch>,
    /// Why each rejected event would be a dead letter. The words may quote it.
    pub rejections: Vec<String>,
    /// The events that were dropped and merged.
    pub counts: Counts,
    /// See [`Pipeline::take_failures`](crate::Pipeline::take_failures).
    pub failures: Vec<String>,
}

impl Rehearsal {
    /// Opens the interceptors of the sink `name`. Those that keep state keep it in `dir`.
    pub fn open(name: &str, plan: &SinkPlan, dir: &Path, host: Arc<dyn Host>) -> Result<Self> {
        let plan = SinkPlan { interceptors_dir: dir.to_owned(), ..plan.clone() };
        let (name, tally) = (name.to_owned(), Tally::default());
        let context =
            SinkContext { name, channel_id: 0, is_intercepted: true, is_volatile: false, host, tally };
        Ok(Self { chain: Chain::open(&plan, &context, &State::new())?, checkpoints: 0 })
    }

    /// Sends events through every interceptor.
    pub fn pass(&mut self, batch: Batch) -> Result<Rehearsed> {
        let mut rehearsed = Rehearsed::default();
        flow::pass(batch, &mut self.chain.links, &[], &mut rehearsed)?;
        self.finish(rehearsed)
    }

    /// Tells each interceptor in turn that the input has run out.
    pub fn drain(&mut self) -> Result<Rehearsed> {
        let mut rehearsed = Rehearsed::default();
        flow::drain(&mut self.chain.links, &mut rehearsed)?;
        self.finish(rehearsed)
    }

    fn finish(&mut self, mut rehearsed: Rehearsed) -> Result<Rehearsed> {
        for link in &mut self.chain.links {
            rehearsed.counts.add_all(&std::mem::take(&mut link.counts));
            if let Kind::Stateless(interceptor) = &mut link.interceptor {
                rehearsed.failures.extend(interceptor.take_failure());
            }
        }
        // As in the agent, a checkpoint is what bounds an interceptor's memory.
        if self.chain.needs_checkpoint() {
            self.checkpoints += 1;
            for place in self.chain.prepare(self.checkpoints, &mut Changes::new())? {
                self.chain.commit(place)?;
            }
        }
        Ok(rehearsed)
    }
}

impl End for Rehearsed {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.passed.push(batch);
        Ok(())
    }

    fn reject(&mut self, _trail: &str, _event: Event<'_>, failure: Failure<'_>) {
        self.rejections.push(explanation(failure));
    }
}
