//! Rates and means over the last seconds, and the history.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use tailrace_core::Fate;
use tailrace_core::channel::{Accounts, Latency};
use tailrace_core::plan::AgentPlan;
use tailrace_core::source::Backlog;
use tailrace_runtime::instruments::{Reading, Readings};

use crate::ledger::oldest_seconds;
use crate::snapshot::{History, Snapshot};

/// Five minutes.
const POINTS: usize = 300;
/// Rates follow this many samples, so that they are steady and yet current.
const RATE_SAMPLES: usize = 6;
/// Over less time than this, one batch would make any rate.
const SHORTEST_SECONDS: f64 = 0.25;

/// Every measurement at one moment.
pub(crate) struct Sample {
    pub at: Instant,
    pub readings: Readings,
}

/// Consecutive samples, oldest first.
#[derive(Clone, Copy)]
pub(crate) struct Window<'a>(pub &'a [Arc<Sample>]);

/// One component's measurements through a window.
pub(crate) struct Series<'a, T> {
    pub all: Vec<&'a T>,
    pub first: &'a T,
    pub last: &'a T,
    pub seconds: f64,
}

impl<'a> Window<'a> {
    pub fn source(self, name: &str) -> Option<Series<'a, Reading>> {
        self.series(|readings| readings.sources.get(name))
    }

    pub fn channel(self, name: &str) -> Option<Series<'a, Accounts>> {
        self.series(|readings| readings.channels.get(name))
    }

    pub fn sink(self, name: &str) -> Option<Series<'a, Reading>> {
        self.series(|readings| readings.sinks.get(name))
    }

    pub fn last(self, samples: usize) -> Self {
        Self(&self.0[self.0.len().saturating_sub(samples)..])
    }

    fn series<T>(self, pick: impl Fn(&'a Readings) -> Option<&'a T>) -> Option<Series<'a, T>> {
        let found: Vec<_> =
            self.0.iter().filter_map(|sample| Some((sample.at, pick(&sample.readings)?))).collect();
        let ((began, first), (ended, last)) = (*found.first()?, *found.last()?);
        let all = found.into_iter().map(|(_, value)| value).collect();
        Some(Series { all, first, last, seconds: (ended - began).as_secs_f64() })
    }
}

impl<T> Series<'_, T> {
    /// By how much a figure changed in a second.
    pub fn slope(&self, figure: impl Fn(&T) -> f64) -> f64 {
        if self.seconds >= SHORTEST_SECONDS {
            (figure(self.last) - figure(self.first)) / self.seconds
        } else {
            0.0
        }
    }

    /// By how much a count rose in a second. A reload may have set it back.
    pub fn rate(&self, count: impl Fn(&T) -> u64) -> f64 {
        self.slope(|value| count(value) as f64).max(0.0)
    }

    /// The share of the samples of which something is true.
    pub fn share(&self, holds: impl Fn(&T) -> bool) -> f64 {
        self.all.iter().filter(|value| holds(value)).count() as f64 / self.all.len() as f64
    }

    /// The mean in seconds of the durations in the window, or without any, of all earlier ones.
    fn mean(&self, latency: impl Fn(&T) -> &Latency) -> Option<f64> {
        let (first, last) = (latency(self.first), latency(self.last));
        last.mean_since(first).or_else(|| last.mean_since(&Latency::default())).map(|mean| mean.as_secs_f64())
    }
}

impl Series<'_, Reading> {
    pub fn accepted_rate(&self) -> f64 {
        self.rate(|reading| reading.counts.get(Fate::Accepted))
    }

    /// Commits come in lumps, so writes are counted, in the share that the sink does not turn away.
    pub fn delivered_rate(&self) -> f64 {
        if self.repeats_writes() {
            return self.rate(|reading| reading.counts.get(Fate::Delivered));
        }
        // Some sinks reject an event at the write, and some only learn of it by the checkpoint.
        let (first, last) = (self.first, self.last);
        let at_checkpoint = last.prepared.since(first.prepared).share().or(last.last_prepared.share());
        let Some(at_checkpoint) = at_checkpoint else { return 0.0 };
        if first.prepared.events == 0 && last.last_staged.lasted.as_secs_f64() < RATE_SAMPLES as f64 {
            // Writes before the first checkpoint counted for nothing, so they count here. After a long
            // wait they would only make a spike.
            return self.rate(|reading| if reading.prepared.events > 0 { reading.events } else { 0 })
                * at_checkpoint;
        }
        let at_write = last.written().since(first.written()).share().unwrap_or(0.0);
        self.rate(|reading| reading.events) * at_write.min(at_checkpoint)
    }

    pub fn rejected_rate(&self) -> f64 {
        // What a sink's interceptors reject is known only from its commits.
        if self.repeats_writes() || self.last.rejected == 0 {
            self.rate(|reading| reading.counts.get(Fate::DeadLettered))
        } else {
            self.rate(|reading| reading.rejected)
        }
    }

    /// After a failure a sink is given the same events again.
    fn repeats_writes(&self) -> bool {
        self.last.failing.is_some() || self.last.failures > self.first.failures
    }

    pub fn busy(&self) -> f64 {
        self.slope(|reading| reading.busy.as_secs_f64()).clamp(0.0, 1.0)
    }
}

/// Adds what is measured to a snapshot that has the counts. `forecasts` are seconds by channel.
pub(crate) fn measure(snapshot: &mut Snapshot, window: Window<'_>, forecasts: &BTreeMap<String, f64>) {
    let recent = window.last(RATE_SAMPLES);
    for (name, source) in snapshot.sources.iter_mut().filter(|(_, source)| !source.removed) {
        let Some(series) = recent.source(name) else { continue };
        source.rate = series.accepted_rate();
        match series.last.backlog {
            Some(Backlog::Bytes(bytes)) => source.lag_bytes = Some(bytes),
            Some(Backlog::Events(events)) => source.lag_events = Some(events),
            None => {}
        }
        source.failing_seconds = series.last.failing.map(|time| time.as_secs_f64());
    }
    for (name, channel) in &mut snapshot.channels {
        let Some((series, whole)) = recent.channel(name).zip(window.channel(name)) else { continue };
        channel.rate_in = series.rate(|accounts| accounts.numbered);
        channel.rate_out = series.rate(|accounts| accounts.numbered.saturating_sub(accounts.waiting));
        channel.fsync_seconds = whole.mean(|accounts| &accounts.gauges.syncs);
        channel.full = is_full(&series, channel.fill);
        channel.full_in_seconds = forecasts.get(name).copied().filter(|_| !channel.full);
    }
    for (name, sink) in snapshot.sinks.iter_mut().filter(|(_, sink)| !sink.removed) {
        let Some((series, whole)) = recent.sink(name).zip(window.sink(name)) else { continue };
        (sink.rate, sink.busy) = (series.delivered_rate(), series.busy());
        sink.rejected_rate = series.rejected_rate();
        sink.commit_seconds = whole.mean(|reading| &reading.commits);
        sink.checkpoint_age_seconds = series.last.checkpoint_age.map(|age| age.as_secs_f64());
        sink.failing_seconds = series.last.failing.map(|time| time.as_secs_f64());
    }
}

/// A channel can turn a put away below its capacity, since the last bytes or places may be too few for it.
/// One that does so while half empty has a slow or failing disk.
fn is_full(series: &Series<'_, Accounts>, fill: f64) -> bool {
    let (first, last) = (&series.first.gauges, &series.last.gauges);
    fill >= 1.0
        || (fill >= 0.5 && last.unstored > first.unstored && last.put == first.put && !last.is_failing)
}

/// Adds the point that ends a window.
pub(crate) fn record(history: &mut History, plan: &AgentPlan, window: Window<'_>, unix_millis: i64) {
    let step = window.last(2);
    let points = (history.unix_millis.len() + 1).min(POINTS);
    history.unix_millis.push(unix_millis);
    history.unix_millis.drain(..history.unix_millis.len() - points);
    let extend =
        |all: &mut BTreeMap<String, Vec<f64>>, names: Vec<&String>, value: &dyn Fn(&str) -> Option<f64>| {
            all.retain(|name, _| names.contains(&name));
            for name in names {
                let series = all.entry(name.clone()).or_insert_with(|| vec![0.0; points]);
                series.push((value(name).unwrap_or(0.0) * 10.0).round() / 10.0);
                series.drain(..series.len().saturating_sub(points));
            }
        };
    let lag = |reading: &Reading| match reading.backlog? {
        Backlog::Bytes(lag) | Backlog::Events(lag) => Some(lag as f64),
    };
    extend(&mut history.source_rate, plan.sources.keys().collect(), &|name| {
        Some(step.source(name)?.accepted_rate())
    });
    extend(&mut history.source_lag, plan.sources.keys().collect(), &|name| lag(step.source(name)?.last));
    extend(&mut history.channel_rate, plan.channels.keys().collect(), &|name| {
        Some(step.channel(name)?.rate(|accounts| accounts.numbered))
    });
    let in_brokers = plan.channels.keys().filter(|name| plan.broker_of(name).is_some());
    extend(&mut history.channel_lag, in_brokers.collect(), &|name| {
        Some(step.channel(name)?.last.lag_events? as f64)
    });
    extend(&mut history.channel_queued, plan.channels.keys().collect(), &|name| {
        Some(step.channel(name)?.last.queued as f64)
    });
    extend(&mut history.channel_oldest, plan.channels.keys().collect(), &|name| {
        oldest_seconds(step.channel(name)?.last)
    });
    extend(&mut history.sink_rate, plan.sinks.keys().collect(), &|name| {
        Some(step.sink(name)?.delivered_rate())
    });
    extend(&mut history.sink_rejected_rate, plan.sinks.keys().collect(), &|name| {
        Some(step.sink(name)?.rejected_rate())
    });
}

#[cfg(test)]
mod tests {
    use tailrace_core::Counts;
    use tailrace_core::channel::Gauges;
    use tailrace_runtime::instruments::Yield;

    use super::*;

    fn one_second<'a, T>(first: &'a T, last: &'a T) -> Series<'a, T> {
        Series { all: vec![first, last], first, last, seconds: 1.0 }
    }

    /// A sink that has been given `events`, whose only checkpoint had the first 100.
    fn sink(events: u64, rejected: u64, rejected_by_checkpoint: u64) -> Reading {
        let prepared = Yield { events: 100, turned_away: rejected_by_checkpoint };
        Reading { events, rejected, prepared, last_prepared: prepared, ..Reading::default() }
    }

    #[test]
    fn the_delivered_rate_leaves_out_what_a_sink_turns_away_however_late_it_does() {
        let rate = |first: Reading, last: Reading| one_second(&first, &last).delivered_rate();
        assert_eq!(rate(sink(100, 0, 0), sink(200, 0, 0)), 100.0);
        assert_eq!(rate(sink(100, 25, 25), sink(200, 50, 25)), 75.0);
        assert_eq!(rate(sink(100, 0, 0), sink(200, 100, 0)), 0.0, "it has begun to reject each write");
        assert_eq!(rate(sink(100, 100, 100), sink(200, 100, 100)), 0.0, "it rejects at the checkpoint");
        let unjudged = Reading { events: 100, ..Reading::default() };
        assert_eq!(rate(Reading::default(), unjudged.clone()), 0.0);
        assert_eq!(rate(unjudged, sink(100, 25, 25)), 75.0, "its first checkpoint has come");
        let dropping = Reading { counts: Counts::of(Fate::Dropped("empty".into()), 50), ..sink(200, 0, 0) };
        assert_eq!(rate(sink(100, 0, 0), dropping), 50.0);
    }

    #[test]
    fn a_channel_is_full_only_once_it_takes_no_more() {
        let idle = Accounts::default();
        let after =
            |gauges: Gauges, fill| is_full(&one_second(&idle, &Accounts { gauges, ..idle.clone() }), fill);
        let refusing = Gauges { unstored: 100, ..Gauges::default() };
        assert!(after(Gauges::default(), 1.0) && after(refusing.clone(), 0.97));
        assert!(!after(Gauges::default(), 0.99) && !after(refusing.clone(), 0.1));
        assert!(!after(Gauges { is_failing: true, ..refusing }, 0.97));
    }
}
