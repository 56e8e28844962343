//! Holding a fast source to the rate of a fast sink.
//!
//! If the source ran ahead it would push events out of memory, and reading them back would slow the sink
//! further. But a channel is there to take what its sink cannot. So only a sink above [`FAST`] is waited for,
//! and the waiting never brings the intake below that rate.

use std::time::Duration;

/// In bytes a second.
const FAST: f64 = 50e6;
/// Enough for a sink's checkpoint.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Pace {
    pub puts: Lead,
    pub takes: Lead,
    /// Whether the last take had to read the disk.
    pub is_reading_back: bool,
}

/// When the bytes so far would have passed at the rate [`FAST`].
#[derive(Default)]
pub(super) struct Lead(Duration);

impl Lead {
    pub fn add(&mut self, bytes: usize, now: Duration) {
        self.0 = (self.0.max(now) + Duration::from_secs_f64(bytes as f64 / FAST)).min(now + LONGEST_PAUSE);
    }
}

impl Pace {
    /// How much longer a put may wait for the sinks to catch up.
    pub fn pause(&self, now: Duration) -> Option<Duration> {
        self.puts.0.min(self.takes.0).checked_sub(now).filter(|pause| !pause.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How long 100 puts of 1 MB are held up by a sink that takes so much for each, and never catches up.
    fn delay_millis(between_puts_millis: u64, taken_bytes: usize) -> u128 {
        let (mut pace, mut now, mut delay) = (Pace::default(), Duration::ZERO, Duration::ZERO);
        for _ in 0..100 {
            pace.takes.add(taken_bytes, now);
            let pause = pace.pause(now).unwrap_or_default();
            pace.puts.add(1_000_000, now + pause);
            (now, delay) = (now + pause + Duration::from_millis(between_puts_millis), delay + pause);
        }
        delay.as_millis()
    }

    #[test]
    fn only_a_fast_source_waits_and_only_for_a_fast_sink() {
        assert_eq!(delay_millis(0, 10_000_000), 1980);
        assert_eq!(delay_millis(20, 10_000_000), 0);
        assert_eq!(delay_millis(1, 1000), 1);
        assert_eq!(delay_millis(0, 0), 0);
    }
}
