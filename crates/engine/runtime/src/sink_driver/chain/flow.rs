//! How events flow down a chain: each interceptor passes what it keeps to the rest, and the last to the sink.

use tailrace_core::interceptor::Failure;
use tailrace_core::sink::Sink;
use tailrace_core::stateful::{Effect, Outlet};
use tailrace_core::{Batch, Count, Counts, ErrorKind, Event, Fate, Result};

use super::{Kind, Link};
use crate::guarded::reason_of;
use crate::sink_driver::recorder::SinkRecorder;

/// Sends events through `links` to the sink. `passed` says which links they skip, as replayed dead letters.
pub(super) fn pass(batch: Batch, links: &mut [Link], passed: &[bool], end: &mut dyn End) -> Result<()> {
    if batch.is_empty() {
        return Ok(());
    }
    let Some((Link { name, trail, interceptor, counts }, later)) = links.split_first_mut() else {
        return end.write(batch);
    };
    let (is_passed, passed_later) = passed.split_first().unwrap_or((&false, &[]));
    if *is_passed {
        return pass(batch, later, passed_later, end);
    }
    let mut outlet = LinkOutlet { name, trail, counts, links: later, end };
    match interceptor {
        // It may also give out the results of other events, so nothing that it gives out skips a link.
        Kind::Stateful(interceptor) => interceptor.intercept(&batch, &mut outlet),
        Kind::Stateless(interceptor) => {
            let Ok((kept, rejected)) = interceptor.intercept(&batch) else {
                let half = batch.len() / 2;
                pass(batch.slice(0..half), links, passed, end)?;
                return pass(batch.slice(half..batch.len()), links, passed, end);
            };
            for rejection in &rejected {
                rejection.tell(|event, failure| outlet.reject_for(event, failure));
            }
            outlet.count(Effect::Dropped, batch.len().saturating_sub(rejected.len() + kept.len()) as u64);
            pass(kept, later, passed_later, end)
        }
    }
}

/// Tells each link in turn that the input has run out.
pub(super) fn drain(links: &mut [Link], end: &mut dyn End) -> Result<()> {
    let Some((Link { name, trail, interceptor, counts }, links)) = links.split_first_mut() else {
        return Ok(());
    };
    if let Kind::Stateful(interceptor) = interceptor {
        interceptor.drain(&mut LinkOutlet { name, trail, counts, links, end })?;
    }
    drain(links, end)
}

/// Takes what comes out of a chain.
pub(super) trait End {
    fn write(&mut self, batch: Batch) -> Result<()>;

    /// Makes a dead letter of an event that has passed the interceptors of `trail`.
    fn reject(&mut self, trail: &str, event: Event<'_>, failure: Failure<'_>);
}

/// The sink at the end of a chain.
pub(super) struct SinkEnd<'a> {
    pub sink: &'a mut dyn Sink,
    pub recorder: &'a mut SinkRecorder,
    /// How many events it was given since the last checkpoint.
    pub written: &'a mut u64,
    /// The most events in one write.
    pub limit: usize,
    /// Where the events were taken from.
    pub partition: Option<u32>,
}

impl End for SinkEnd<'_> {
    fn write(&mut self, batch: Batch) -> Result<()> {
        // An interceptor may have built a new batch, which has no partition and may be longer than the limit.
        let batch = batch.in_partition(self.partition);
        let limit = self.limit.max(1);
        *self.written += batch.len() as u64;
        for start in (0..batch.len()).step_by(limit) {
            self.sink.write(&batch.slice(start..start.saturating_add(limit)), self.recorder)?;
        }
        Ok(())
    }

    fn reject(&mut self, trail: &str, event: Event<'_>, failure: Failure<'_>) {
        self.recorder.reject_after(Some(trail), event, failure);
    }
}

/// What comes after one link.
struct LinkOutlet<'a> {
    name: &'a str,
    trail: &'a str,
    counts: &'a mut Counts,
    links: &'a mut [Link],
    end: &'a mut dyn End,
}

impl LinkOutlet<'_> {
    fn reject_for(&mut self, event: Event<'_>, failure: Failure<'_>) {
        self.counts.add(Fate::DeadLettered, 1);
        self.end.reject(self.trail, event, failure);
    }
}

impl Outlet for LinkOutlet<'_> {
    fn pass(&mut self, batch: Batch) -> Result<()> {
        pass(batch, self.links, &[], self.end)
    }

    fn reject(&mut self, event: Event<'_>, reason: &str) {
        let reason = &reason_of(self.name, reason);
        self.reject_for(event, Failure { kind: ErrorKind::BadInput, reason, detail: None });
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
