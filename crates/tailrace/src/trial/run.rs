//! Taking a sample's events through interceptors and selector to each sink.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tailrace_core::interceptor::Failure;
use tailrace_core::plan::{AgentPlan, SinkPlan, SourceNode};
use tailrace_core::trial::{Previewer, SampleReader};
use tailrace_core::{Counts, Event, Host, RealHost, Tally, as_file_name};
use tailrace_runtime::{Pipeline, Rehearsal, Rehearsed, explanation};

use super::outcome::{Arrival, AtSink, InChannel, Outcome, Routed, Single, Verdict};

/// Rows are made of this much input at a time, which is about what a sink infers its first columns from.
const ROUND_BYTES: usize = 1 << 20;
/// A row can take far more memory than its event.
const ROUND_EVENTS_MAX: usize = 10_000;

/// A source's flows, without their channels.
pub struct Trial<'a> {
    plan: &'a AgentPlan,
    host: Arc<dyn Host>,
    headers: Vec<(String, String)>,
    pipeline: Pipeline,
    sinks: BTreeMap<&'a str, SinkTrial<'a>>,
}

struct SinkTrial<'a> {
    name: &'a str,
    channel: &'a str,
    plan: &'a SinkPlan,
    interceptors: Rehearsal,
    /// Made for the first event, since it may ask the destination.
    previewer: Option<Box<dyn Previewer>>,
}

type Show<'a, 'b> = &'b mut dyn FnMut(&Outcome<'a>) -> Result<()>;

impl<'a> Trial<'a> {
    /// Interceptors that keep state keep it in `dir`. Every event gets the `headers`.
    pub fn open(
        plan: &'a AgentPlan,
        source: &'a SourceNode,
        dir: &Path,
        headers: Vec<(String, String)>,
    ) -> Result<Self> {
        let host: Arc<dyn Host> = Arc::new(RealHost::default());
        let pipeline = Pipeline::open(source, host.clone(), Tally::default())?;
        let mut sinks = BTreeMap::new();
        for (name, sink) in source.channels.iter().flat_map(|channel| plan.sinks_of(channel)) {
            let interceptors = Rehearsal::open(name, &sink.plan, &dir.join(as_file_name(name)), host.clone())
                .with_context(|| format!("sink \"{name}\""))?;
            let sink =
                SinkTrial { name, channel: &sink.channel, plan: &sink.plan, interceptors, previewer: None };
            sinks.insert(sink.name, sink);
        }
        Ok(Self { plan, host, headers, pipeline, sinks })
    }

    /// Shows the outcome of each event in order. If the source fails, it first shows those before the fault.
    pub fn run(&mut self, reader: &mut dyn SampleReader, show: Show<'a, '_>) -> Result<()> {
        let (mut round, mut bytes) = (Vec::new(), 0);
        let ending = loop {
            let (batch, lines) = match reader.read() {
                Ok(Some(events)) => events,
                ending => break ending,
            };
            // The input pauses, and someone may be waiting for the answer.
            if batch.is_empty() {
                self.finish(std::mem::take(&mut round), show)?;
                bytes = 0;
            }
            for (event, line) in batch.iter().zip(lines) {
                bytes += event.body().len();
                round.push(self.follow(event, line)?);
                if bytes >= ROUND_BYTES || round.len() >= ROUND_EVENTS_MAX {
                    self.finish(std::mem::take(&mut round), show)?;
                    bytes = 0;
                }
            }
        };
        for sink in self.sinks.values_mut() {
            let rehearsed = sink.interceptors.drain()?;
            if !rehearsed.passed.is_empty() || !rehearsed.rejections.is_empty() {
                round.push(Outcome::End(sink.receive(rehearsed, &*self.host)));
            }
        }
        self.finish(round, show)?;
        ending?;
        Ok(())
    }

    /// One event at a time, so that a count which rises belongs to that event.
    fn follow(&mut self, event: Event<'_>, line: u64) -> Result<Outcome<'a>> {
        let mut batch = event.alone();
        if !self.headers.is_empty() {
            batch = batch.rewrite(|_, edit| {
                for (name, value) in &self.headers {
                    edit.set_header(name, value);
                }
            });
        }
        let (mut counts, mut rejection) = (Counts::default(), None);
        let mut reject = |_: Event<'_>, failure: Failure<'_>, _: &str| {
            rejection = Some(explanation(failure));
        };
        let kept = self.pipeline.intercept(batch, &mut counts, &mut reject);
        let verdict = Verdict::new(rejection, &counts, self.pipeline.take_failures());
        let routed = kept.iter().map(|event| self.route(event)).collect::<Result<_>>()?;
        Ok(Outcome::Event { line, verdict, routed })
    }

    fn route(&mut self, event: Event<'_>) -> Result<Routed<'a>> {
        let mut channels = Vec::new();
        for (chosen, is_required) in self.pipeline.channels_for(event) {
            let Some((name, _)) = self.plan.channels.get_key_value(chosen) else { continue };
            let mut sinks = Vec::new();
            for sink in self.sinks.values_mut().filter(|sink| sink.channel == name) {
                let rehearsed = sink.interceptors.pass(event.alone());
                let rehearsed = rehearsed.with_context(|| format!("sink \"{}\"", sink.name))?;
                sinks.push(sink.receive(rehearsed, &*self.host));
            }
            channels.push(InChannel { name, is_required, sinks });
        }
        Ok(Routed { event: Single::of(event), channels })
    }

    /// Makes the rows of a round's events, and shows the round.
    fn finish(&mut self, mut round: Vec<Outcome<'a>>, show: Show<'a, '_>) -> Result<()> {
        for sink in self.sinks.values_mut() {
            let Some(new_previewer) = &sink.plan.previewer else { continue };
            let visits = round.iter_mut().flat_map(Outcome::sinks).filter(|at| at.name == sink.name);
            let arrivals = visits.flat_map(|at| &mut at.arrivals);
            let arrivals: Vec<_> = arrivals.filter(|arrival| arrival.rejection().is_none()).collect();
            if arrivals.is_empty() {
                continue;
            }
            let previewer = sink.previewer.get_or_insert_with(|| new_previewer(&*self.host));
            let events: Vec<_> = arrivals.iter().map(|arrival| arrival.event.get()).collect();
            let previews = previewer.preview(&events, self.host.unix_millis());
            for (arrival, preview) in arrivals.into_iter().zip(previews) {
                arrival.preview = Some(preview);
            }
        }
        round.iter().try_for_each(show)
    }
}

impl<'a> SinkTrial<'a> {
    fn receive(&self, rehearsed: Rehearsed, host: &dyn Host) -> AtSink<'a> {
        let Rehearsed { passed, rejections, counts, failures } = rehearsed;
        let arrival = |event: Event<'_>| Arrival {
            event: Single::of(event),
            place: self.plan.describe.as_ref().map(|describe| describe(event, host)),
            preview: None,
        };
        let arrivals = passed.iter().flat_map(|batch| batch.iter()).map(arrival).collect();
        AtSink {
            name: self.name,
            verdict: Verdict::new(rejections.into_iter().next(), &counts, failures),
            arrivals,
        }
    }
}
