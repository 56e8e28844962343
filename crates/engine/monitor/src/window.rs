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

    /// Commits come in lumps, so writes are counted, unless failures make the sink repeat them.
    pub fn written_rate(&self) -> f64 {
        if self.last.failing.is_some() || self.last.failures > self.first.failures {
            self.rate(|reading| reading.counts.get(Fate::Delivered))
        } else {
            self.rate(|reading| reading.events)
        }
    }

    pub fn busy(&self) -> f64 {
        self.slope(|reading| reading.busy.as_secs_f64()).clamp(0.0, 1.0)
    }
}

/// Adds what is measured to a snapshot that has the counts.
pub(crate) fn measure(snapshot: &mut Snapshot, window: Window<'_>) {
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
        channel.full_in_seconds = full_in_seconds(&whole, channel.capacity);
    }
    for (name, sink) in snapshot.sinks.iter_mut().filter(|(_, sink)| !sink.removed) {
        let Some((series, whole)) = recent.sink(name).zip(window.sink(name)) else { continue };
        (sink.rate, sink.busy) = (series.written_rate(), series.busy());
        sink.commit_seconds = whole.mean(|reading| &reading.commits);
        sink.checkpoint_age_seconds = series.last.checkpoint_age.map(|age| age.as_secs_f64());
        sink.failing_seconds = series.last.failing.map(|time| time.as_secs_f64());
    }
}

/// Only a queue that grows in most seconds is filling. One caught between two takes is not.
fn full_in_seconds(series: &Series<'_, Accounts>, capacity: u64) -> Option<f64> {
    let rises = series.all.windows(2).filter(|pair| pair[1].waiting > pair[0].waiting).count();
    let until_full = |fill: &dyn Fn(&Accounts) -> f64| {
        let slope = series.slope(fill);
        (slope > 0.0).then(|| (1.0 - fill(series.last)).max(0.0) / slope)
    };
    let by_events = until_full(&|accounts| accounts.waiting as f64 / capacity.max(1) as f64);
    let by_bytes = until_full(&|accounts| accounts.gauges.byte_fill);
    let is_filling = rises >= 2 && series.all.iter().rev().take(3).all(|accounts| accounts.waiting > 0);
    if is_filling { by_events.into_iter().chain(by_bytes).reduce(f64::min) } else { None }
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
    extend(&mut history.channel_queued, plan.channels.keys().collect(), &|name| {
        Some(step.channel(name)?.last.queued as f64)
    });
    extend(&mut history.channel_oldest, plan.channels.keys().collect(), &|name| {
        oldest_seconds(step.channel(name)?.last)
    });
    extend(&mut history.sink_rate, plan.sinks.keys().collect(), &|name| {
        Some(step.sink(name)?.written_rate())
    });
}
