//! When a channel will be full.
//!
//! Input often comes in batches, such as a file every few minutes, and then the last seconds say nothing.
//! So a backlog's growth is measured from its beginning, and from one arrival to another.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use tailrace_core::plan::AgentPlan;

use crate::window::Sample;

/// A younger backlog may be one batch between two takes.
const LEAST_SECONDS: f64 = 3.0;
/// Input that came in most of this many samples is steady, so its latest pace can be trusted.
const STEADY_SAMPLES: usize = 60;

/// Follows every channel, one sample at a time.
#[derive(Default)]
pub(crate) struct Forecasts(BTreeMap<String, Trend>);

impl Forecasts {
    pub fn observe(&mut self, plan: &AgentPlan, Sample { at, readings }: &Sample) {
        self.0.retain(|name, _| plan.channels.contains_key(name));
        for (name, node) in &plan.channels {
            let Some(accounts) = readings.channels.get(name) else { continue };
            let mut takers = plan.sinks_of(name).filter(|(sink, _)| !plan.takes_from_topic(name, sink));
            let is_failing = |sink: &str| readings.sinks.get(sink).is_some_and(|it| it.failing.is_some());
            let moment = Moment {
                at: *at,
                put: accounts.numbered,
                queued: accounts.queued,
                waiting: accounts.waiting,
                capacity: capacity(node.plan.capacity, accounts.waiting, accounts.gauges.byte_fill),
                is_down: takers.all(|(sink, _)| is_failing(sink)),
            };
            self.0.entry(name.clone()).or_insert_with(|| Trend::new(moment)).observe(moment);
        }
    }

    /// The seconds until each channel is full, for those that are filling.
    pub fn all(&self) -> BTreeMap<String, f64> {
        self.0.iter().filter_map(|(name, trend)| Some((name.clone(), trend.full_in_seconds()?))).collect()
    }
}

/// How many events fit, if those to come are as large as those that wait.
fn capacity(by_count: u64, waiting: u64, byte_fill: f64) -> f64 {
    if byte_fill > 0.0 { (waiting as f64 / byte_fill).min(by_count as f64) } else { by_count as f64 }
}

/// A channel at one sample.
#[derive(Clone, Copy)]
struct Moment {
    at: Instant,
    put: u64,
    queued: u64,
    waiting: u64,
    capacity: f64,
    /// Whether no sink works.
    is_down: bool,
}

/// One channel's growth.
struct Trend {
    last: Moment,
    /// The queued events since the last delivery. A failing sink gives back what it takes, so those count.
    outage: Growth,
    /// The waiting events since working sinks last kept up.
    backlog: Growth,
}

impl Trend {
    fn new(first: Moment) -> Self {
        let (outage, backlog) = (Point::of(first, first.queued), Point::of(first, first.waiting));
        Self { last: first, outage: Growth::new(outage), backlog: Growth::new(backlog) }
    }

    fn observe(&mut self, now: Moment) {
        let released = |moment: Moment| moment.put.saturating_sub(moment.queued);
        // The count goes back if a reload gives the name to another channel.
        let is_other = now.put < self.last.put;
        let has_delivered = released(now) != released(self.last);
        self.outage.follow(Point::of(now, now.queued), is_other || now.queued == 0 || has_delivered);
        self.backlog.follow(Point::of(now, now.waiting), is_other || now.waiting == 0 || now.is_down);
        self.last = now;
    }

    fn full_in_seconds(&self) -> Option<f64> {
        let (growth, rate) = if self.last.is_down {
            // A trickle may lie between large batches, and an outage may last into busier hours.
            let rates = [self.outage.whole_rate(), self.outage.steady_rate()];
            (&self.outage, rates.into_iter().flatten().reduce(f64::max)?)
        } else if self.backlog.is_behind_live_input() {
            (&self.backlog, self.backlog.steady_rate().or_else(|| self.backlog.whole_rate())?)
        } else {
            return None;
        };
        (rate > 0.0).then(|| (self.last.capacity - growth.now.events).max(0.0) / rate)
    }
}

#[derive(Clone, Copy)]
struct Point {
    at: Instant,
    put: u64,
    events: f64,
}

impl Point {
    fn of(moment: Moment, events: u64) -> Self {
        Self { at: moment.at, put: moment.put, events: events as f64 }
    }

    fn seconds_since(self, earlier: Self) -> f64 {
        (self.at - earlier.at).as_secs_f64()
    }

    fn slope_since(self, earlier: Self) -> Option<f64> {
        (self.at > earlier.at).then(|| (self.events - earlier.events) / self.seconds_since(earlier))
    }
}

/// A number of events, from the sample at which it began to grow.
struct Growth {
    start: Point,
    now: Point,
    /// The first and the last sample that found new events.
    arrivals: Option<(Point, Point)>,
    longest_pause_seconds: f64,
    recent: VecDeque<Point>,
}

impl Growth {
    fn new(start: Point) -> Self {
        Self { start, now: start, arrivals: None, longest_pause_seconds: 0.0, recent: VecDeque::new() }
    }

    fn follow(&mut self, now: Point, starts_anew: bool) {
        if starts_anew {
            *self = Self::new(now);
            return;
        }
        if now.put > self.now.put {
            let (first, previous) = self.arrivals.unwrap_or((now, now));
            self.longest_pause_seconds = self.longest_pause_seconds.max(now.seconds_since(previous));
            self.arrivals = Some((first, now));
        }
        self.now = now;
        self.recent.push_back(now);
        self.recent.drain(..self.recent.len().saturating_sub(STEADY_SAMPLES));
    }

    /// The mean growth a second. One arrival alone has no pace.
    fn whole_rate(&self) -> Option<f64> {
        let (first, last) = self.arrivals?;
        // The first is exact for regular batches. The second falls below it once they stop coming.
        let rate = last.slope_since(first)?.min(self.now.slope_since(self.start)?);
        (self.now.seconds_since(self.start) >= LEAST_SECONDS).then_some(rate)
    }

    /// The growth a second of late, if the input was steady.
    fn steady_rate(&self) -> Option<f64> {
        let pairs = self.recent.iter().zip(self.recent.iter().skip(1));
        let arrivals = pairs.filter(|(before, after)| after.put > before.put).count();
        if arrivals < STEADY_SAMPLES * 3 / 4 {
            return None;
        }
        self.now.slope_since(*self.recent.front()?)
    }

    /// Whether input still comes, and more than a second's worth of it waits.
    fn is_behind_live_input(&self) -> bool {
        let Some((_, last)) = self.arrivals else { return false };
        let put_rate = (self.now.put - self.start.put) as f64 / self.now.seconds_since(self.start);
        self.now.seconds_since(last) <= 2.0 * self.longest_pause_seconds && self.now.events > put_rate
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const CAPACITY: u64 = 100_000_000;

    /// A channel that is sampled once a second.
    struct Model {
        now: Moment,
        trend: Trend,
    }

    impl Model {
        fn new() -> Self {
            let capacity = CAPACITY as f64;
            let now = Moment { at: Instant::now(), put: 0, queued: 0, waiting: 0, capacity, is_down: false };
            Self { now, trend: Trend::new(now) }
        }

        /// A second in which `put` events come and the sinks deliver up to `pace`, or are down.
        /// Returns the growth a second that the forecast implies.
        fn second(&mut self, put: u64, pace: Option<u64>) -> Option<f64> {
            let now = &mut self.now;
            now.at += Duration::from_secs(1);
            now.put += put;
            now.queued = (now.queued + put).saturating_sub(pace.unwrap_or(0));
            now.is_down = pace.is_none();
            // A failing sink holds events during some of its attempts.
            now.waiting = if now.is_down && now.put.is_multiple_of(3) { 0 } else { now.queued };
            self.trend.observe(*now);
            Some((CAPACITY - now.queued) as f64 / self.trend.full_in_seconds()?)
        }

        /// Seconds that are all alike. Returns what the last one gave.
        fn seconds(&mut self, count: u64, put: u64, pace: Option<u64>) -> Option<f64> {
            (0..count).map(|_| self.second(put, pace)).last()?
        }
    }

    fn is_near(found: Option<f64>, wanted: f64, share: f64) -> bool {
        found.is_some_and(|found| (found - wanted).abs() <= wanted * share)
    }

    #[test]
    fn batches_of_any_period_give_their_mean_rate_in_every_second_after_the_second_batch() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (period, batch) = (random.u64(3..400), random.u64(1000..50_000));
            let mut model = Model::new();
            model.seconds(random.u64(0..500), random.u64(0..100), Some(100));
            // In half of the cases the sink works, but too slowly.
            let pace = random.bool().then(|| batch / period / 2);
            let rate = batch as f64 / period as f64 - pace.unwrap_or(0) as f64;
            for second in 0..period * 6 {
                let found = model.second(if second % period == 0 { batch } else { 0 }, pace);
                if second < period {
                    assert_eq!(found, None, "seed {seed}, second {second}");
                } else {
                    assert!(
                        is_near(found, rate, 0.01),
                        "seed {seed}, second {second}: {found:?}, not {rate}"
                    );
                }
            }
        }
    }

    #[test]
    fn irregular_batches_keep_a_forecast_through_the_whole_outage() {
        for seed in 0..100 {
            let (mut random, mut model) = (fastrand::Rng::with_seed(seed), Model::new());
            for batch in 0..60 {
                model.second(random.u64(500..1500), None);
                let found = model.seconds(random.u64(9..30), 0, None);
                assert!(batch == 0 || found.is_some(), "seed {seed}, batch {batch}");
                assert!(batch < 30 || is_near(found, 50.0, 0.35), "seed {seed}, batch {batch}: {found:?}");
            }
        }
    }

    #[test]
    fn an_outage_follows_input_that_rises_and_input_that_stops() {
        let mut model = Model::new();
        assert!(is_near(model.seconds(3600, 10, None), 10.0, 0.01));
        assert!(is_near(model.seconds(60, 1000, None), 1000.0, 0.01));
        assert!(is_near(model.seconds(5940, 0, None), 10.0, 0.01));
    }

    #[test]
    fn a_channel_that_drains_or_keeps_up_has_no_forecast() {
        let mut model = Model::new();
        assert!(model.seconds(300, 100, None).is_some());
        for second in 0..600 {
            let found = model.second(if second % 20 == 0 { 2000 } else { 0 }, Some(200));
            assert_eq!(found, None, "second {second} after the outage");
        }

        assert!(is_near(model.seconds(100, 300, Some(200)), 100.0, 0.01));
        assert_eq!(model.seconds(5, 0, Some(200)), None, "the input has stopped");

        let (mut random, mut model) = (fastrand::Rng::with_seed(1), Model::new());
        for second in 0..600 {
            // Each sample finds a few events between two takes.
            let pace = model.now.queued + 1000 - random.u64(1..200);
            assert_eq!(model.second(1000, Some(pace)), None, "second {second}");
        }
    }

    #[test]
    fn bytes_can_be_the_nearer_limit() {
        assert_eq!([0.0, 0.01, 0.5].map(|byte_fill| capacity(1000, 100, byte_fill)), [1000.0, 1000.0, 200.0]);
    }
}
