//! When a file is finished.

use std::time::Duration;

use tailrace_core::Batch;
use tailrace_core::plan::Output;

use crate::draft::Draft;

/// The roll triggers. The first to fire wins, and zero turns one off.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rolls {
    pub interval: Duration,
    /// Whether intervals run from the sink's start, and not from each file's first event.
    pub is_fixed_rate: bool,
    pub idle: Duration,
    pub events: u64,
    pub body_bytes: u64,
    pub open_files: usize,
}

impl Rolls {
    /// These triggers as a plan states them.
    pub fn output(&self) -> Output {
        Output {
            roll_interval: Some(self.interval).filter(|time| !time.is_zero()),
            roll_bytes: Some(self.body_bytes).filter(|bytes| *bytes > 0),
            roll_events: Some(self.events).filter(|events| *events > 0),
            idle_timeout: Some(self.idle).filter(|time| !time.is_zero()),
            files_are_connections: true,
            ..Output::default()
        }
    }

    /// When the interval of a file that is opened `now` ends.
    pub fn due(&self, started: Duration, now: Duration) -> Duration {
        if self.interval.is_zero() {
            return Duration::MAX;
        }
        let elapsed = if self.is_fixed_rate { now.saturating_sub(started) } else { Duration::ZERO };
        now + self.interval - Duration::from_nanos((elapsed.as_nanos() % self.interval.as_nanos()) as u64)
    }

    /// When a timer finishes this file, unless it is written again.
    pub fn expiry(&self, file: &Draft) -> Duration {
        if self.idle.is_zero() { file.due } else { file.due.min(file.last_write.0 + self.idle) }
    }

    /// Counts into `file` as many of `events` as belong there, and returns how many those are.
    pub fn admit(&self, file: &mut Draft, events: &Batch) -> usize {
        let mut count = events.len();
        if self.events > 0 {
            count = count.min(usize::try_from(self.events - file.events).unwrap_or(usize::MAX));
        }
        if self.body_bytes > 0 {
            let fills = events.iter().take(count).position(|event| {
                file.body_bytes += event.body().len() as u64;
                file.body_bytes >= self.body_bytes
            });
            count = fills.map_or(count, |last| last + 1);
        }
        file.events += count as u64;
        count
    }

    /// The same for `rows` that each take `row_bytes`.
    #[cfg(feature = "columnar")]
    pub fn admit_rows(&self, file: &mut Draft, rows: usize, row_bytes: u64) -> usize {
        let mut count = rows as u64;
        if self.events > 0 {
            count = count.min(self.events - file.events);
        }
        if self.body_bytes > 0 {
            count = count.min(self.body_bytes.saturating_sub(file.body_bytes).div_ceil(row_bytes).max(1));
        }
        file.events += count;
        file.body_bytes += count * row_bytes;
        count as usize
    }

    pub fn is_full(&self, file: &Draft) -> bool {
        (1..=file.events).contains(&self.events) || (1..=file.body_bytes).contains(&self.body_bytes)
    }
}
