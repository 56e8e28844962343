//! How many files a sink makes, and how large.

use std::time::Duration;

use serde::Serialize;
use tailrace_core::plan::Output;

use crate::Load;

const DAY_SECONDS: f64 = 86_400.0;

/// The files of one sink.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Files {
    /// How many it starts in a day. Zero if it writes to the same ones for ever.
    pub per_day: f64,
    /// Their average size, or `None` if they grow without end.
    pub bytes: Option<f64>,
    /// What ends most of them.
    pub ended_by: Trigger,
    /// The longest that one stays unfinished, or `None` if some do until the agent stops.
    pub open_seconds: Option<f64>,
    /// What remains once the sink has merged them.
    pub merged: Option<Merged>,
}

/// The files that merging leaves.
#[derive(Debug, PartialEq, Serialize)]
pub struct Merged {
    /// How many of them a day makes.
    pub per_day: f64,
    /// Their average size.
    pub bytes: f64,
}

/// What ends a file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// Its age.
    Interval,
    /// Its size.
    Size,
    /// Its number of events.
    Count,
    /// A pause between events.
    Idle,
    /// The time in its folder's or partition's name.
    Bucket,
    /// Nothing.
    #[default]
    Nothing,
}

/// The bytes that an event takes in a file.
pub(crate) fn stored_bytes(output: &Output, load: &Load) -> f64 {
    (load.size + 1) as f64 / if output.compressed { load.compression } else { 1.0 }
}

impl Files {
    pub(crate) fn new(output: &Output, total_rate: f64, load: &Load) -> Self {
        let (folders, stored) = (f64::from(load.partitions), stored_bytes(output, load));
        let rate = total_rate / folders;
        let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
        let (interval, idle, bucket) =
            (seconds(output.roll_interval), seconds(output.idle_timeout), seconds(output.bucket));
        // A sink that merges goes by the size of its files, and others by that of the bodies.
        let counted = if output.merged_to_bytes.is_some() { stored } else { load.size.max(1) as f64 };
        let limits = [
            (Trigger::Count, output.roll_events.map(|events| events as f64)),
            (Trigger::Size, output.roll_bytes.map(|bytes| bytes as f64 / counted)),
            (Trigger::Interval, interval.map(|interval| interval * rate)),
            (Trigger::Idle, idle.filter(|idle| idle * rate < 1.0).map(|_| 1.0)),
            (Trigger::Bucket, bucket.map(|bucket| bucket * rate)),
        ];
        let limits = limits.into_iter().filter_map(|(trigger, events)| Some((trigger, whole(events?))));
        let first = limits.min_by(|a, b| a.1.total_cmp(&b.1));
        let merged = output.merged_to_bytes.map(|target| {
            let per_day = per_day(target as f64 / stored, rate, bucket);
            Merged { per_day: per_day * folders, bytes: rate * DAY_SECONDS * stored / per_day }
        });
        let Some((ended_by, events)) = first else { return Self { merged, ..Self::default() } };
        let filling = if ended_by == Trigger::Idle { idle.unwrap_or(0.0) } else { events / rate };
        // The last file of a bucket never fills, so only a timer ends it.
        let by_events = if bucket.is_some() { idle.map(|idle| filling + idle) } else { Some(filling) };
        let per_day = per_day(events, rate, bucket);
        Self {
            per_day: per_day * folders,
            bytes: Some(rate * DAY_SECONDS * stored / per_day),
            ended_by,
            open_seconds: [by_events, interval].into_iter().flatten().min_by(f64::total_cmp),
            merged,
        }
    }
}

/// The files a day in one folder at a time, if each holds `events` and none spans two buckets.
fn per_day(events: f64, rate: f64, bucket_seconds: Option<f64>) -> f64 {
    let files = match bucket_seconds {
        Some(bucket) => whole(bucket * rate / events) * DAY_SECONDS / bucket,
        None => rate * DAY_SECONDS / events,
    };
    files.min(rate * DAY_SECONDS)
}

/// Rounds up to at least 1, but not for an error in the last bits.
fn whole(count: f64) -> f64 {
    (count - 1e-6).ceil().max(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_ROLLS: Output = Output {
        roll_interval: None,
        roll_bytes: None,
        roll_events: None,
        idle_timeout: None,
        bucket: None,
        compressed: false,
        merged_to_bytes: None,
        files_are_connections: false,
        small_files_advice: None,
        time_keys: None,
    };

    fn seconds(count: u64) -> Option<Duration> {
        Some(Duration::from_secs(count))
    }

    /// Events take 1,000 bytes in a file, or 200 in a compressed one.
    fn files(output: Output, rate: f64, partitions: u32) -> Files {
        let load = Load {
            rate,
            size: 999,
            outage: Duration::ZERO,
            drain_rate: None,
            compression: 5.0,
            partitions,
            hops: Default::default(),
        };
        Files::new(&output, rate, &load)
    }

    #[test]
    fn the_first_trigger_decides() {
        let rolls =
            Output { roll_interval: seconds(30), roll_bytes: Some(1024), roll_events: Some(10), ..NO_ROLLS };
        let busy = files(rolls, 100.0, 1);
        assert_eq!((busy.ended_by, busy.per_day, busy.bytes), (Trigger::Size, 4_320_000.0, Some(2000.0)));
        let quiet = files(Output { roll_interval: seconds(30), ..NO_ROLLS }, 0.01, 1);
        assert_eq!((quiet.per_day, quiet.bytes, quiet.open_seconds), (864.0, Some(1000.0), Some(30.0)));
    }

    #[test]
    fn each_bucket_ends_in_a_short_file() {
        let hourly =
            files(Output { roll_interval: seconds(2400), bucket: seconds(3600), ..NO_ROLLS }, 10.0, 3);
        assert_eq!(hourly.per_day, 2.0 * 24.0 * 3.0);
    }

    #[test]
    fn without_a_timer_the_last_file_of_a_bucket_stays_open() {
        let by_size = || Output { roll_bytes: Some(999_000), bucket: seconds(3600), ..NO_ROLLS };
        assert_eq!(files(by_size(), 10.0, 1).open_seconds, None);
        assert_eq!(
            files(Output { idle_timeout: seconds(60), ..by_size() }, 10.0, 1).open_seconds,
            Some(160.0)
        );
        assert_eq!(files(NO_ROLLS, 10.0, 1).ended_by, Trigger::Nothing);
    }

    #[test]
    fn merging_leaves_whole_files_in_each_partition() {
        let table = Output {
            roll_interval: seconds(5),
            bucket: seconds(3600),
            compressed: true,
            merged_to_bytes: Some(500_000_000),
            ..NO_ROLLS
        };
        let table = files(table, 1000.0, 1);
        assert_eq!((table.per_day, table.bytes), (17_280.0, Some(1_000_000.0)));
        assert_eq!(table.merged, Some(Merged { per_day: 48.0, bytes: 360_000_000.0 }));
    }
}
