//! What the channel measures of itself. None of it is stored.

use std::collections::VecDeque;
use std::time::Duration;

use tailrace_core::channel::Gauges;

/// How finely arrivals are timed, until there are too many.
const ARRIVAL_STEP: Duration = Duration::from_millis(250);
const MOST_ARRIVALS: usize = 1024;

#[derive(Default)]
pub(super) struct Meter {
    pub gauges: Gauges,
    pub syncing_since: Option<Duration>,
    /// Runs of events, oldest first.
    arrivals: VecDeque<Arrival>,
    /// The oldest queued event, when that was last looked at.
    pub oldest_event: u64,
}

struct Arrival {
    first_event: u64,
    began: Duration,
    /// When its last event came, which gives the least age of them all.
    ended: Duration,
}

impl Meter {
    /// Notes that the events from `first_event` on come now.
    pub fn note_arrival(&mut self, first_event: u64, now: Duration) {
        if let Some(last) = self.arrivals.back_mut().filter(|last| now < last.began + ARRIVAL_STEP) {
            last.ended = now;
            return;
        }
        if self.arrivals.len() >= MOST_ARRIVALS {
            self.thin(now);
        }
        self.arrivals.push_back(Arrival { first_event, began: now, ended: now });
    }

    /// Drops the runs that are delivered, and joins those that differ little in age.
    fn thin(&mut self, now: Duration) {
        for arrival in std::mem::take(&mut self.arrivals) {
            if arrival.first_event <= self.oldest_event {
                self.arrivals.clear();
            }
            let is_close = |last: &&mut Arrival| {
                arrival.ended.saturating_sub(last.began) <= now.saturating_sub(last.began) / 25
            };
            match self.arrivals.back_mut().filter(is_close) {
                Some(last) => last.ended = arrival.ended,
                None => self.arrivals.push_back(arrival),
            }
        }
    }

    pub fn end_sync(&mut self, now: Duration) {
        if let Some(since) = self.syncing_since.take() {
            self.gauges.syncs.record(now.saturating_sub(since));
        }
    }

    pub fn age_of(&self, event: u64, now: Duration) -> Option<Duration> {
        let after = self.arrivals.partition_point(|arrival| arrival.first_event <= event);
        Some(now.saturating_sub(self.arrivals.get(after.checked_sub(1)?)?.ended))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_stay_close_and_bounded_through_a_long_outage() {
        let (mut meter, day) = (Meter::default(), 86_400);
        (0..day).for_each(|second| meter.note_arrival(second * 10, Duration::from_secs(second)));
        assert!(meter.arrivals.len() <= MOST_ARRIVALS);
        for second in [0, 1000, 80_000, day - 100, day - 1] {
            let age = meter.age_of(second * 10 + 5, Duration::from_secs(day)).unwrap().as_secs();
            assert!(age <= day - second && age * 10 >= (day - second) * 9, "{second}: {age}");
        }
    }
}
