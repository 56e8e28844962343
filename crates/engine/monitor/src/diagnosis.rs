//! Which stage limits the flow, and what to change. Every finding rests on a measurement.

mod standstill;

use std::time::Duration;

pub(crate) use standstill::stopped;
use tailrace_core::Count;
use tailrace_core::channel::Accounts;
use tailrace_core::plan::{AgentPlan, ChannelNode, SinkNode};
use tailrace_runtime::instruments::{Reading, Stretch};

use crate::ledger::fill;
use crate::snapshot::{Channel, Condition, Diagnosis, Snapshot};
use crate::window::{Series, Window};
use crate::words::{bytes, counted, number, rate, time};

/// Nothing is called slow before it has been watched this long.
const LEAST_SECONDS: f64 = 4.0;
/// A failure that passes sooner is only logged.
const FAILING: Duration = Duration::from_secs(2);
/// A stage limits the flow when it takes this share of the time.
const SATURATED: f64 = 0.7;
/// A sync or a commit below this is never blamed, however many there are.
const SLOW: Duration = Duration::from_millis(250);
/// Files are too many from this number in a window, which is over 50,000 a day.
const MANY_FILES: u64 = 10;
const SMALL_FILE_BYTES: u64 = 1 << 20;
/// An interval below this is never too long for a channel, however small that is.
const LONG_INTERVAL: Duration = Duration::from_secs(10);
/// A channel whose sources wait for a slow sink hovers above this fill.
const NEARLY_FULL: f64 = 0.9;

/// What limits or stops the flow, the most urgent first.
pub(crate) fn diagnose(plan: &AgentPlan, snapshot: &Snapshot, window: Window<'_>) -> Vec<Diagnosis> {
    let sources = plan.sources.keys();
    let mut found: Vec<_> =
        sources.filter_map(|name| failing_source(name, window.source(name)?.last)).collect();
    found.extend(plan.sources.keys().filter_map(|name| refused_clients(name, &window.source(name)?)));
    for (name, node) in &plan.channels {
        let Some((series, ledger)) = window.channel(name).zip(snapshot.channels.get(name)) else { continue };
        let channel = Queue { name, node, series, ledger };
        let disk = channel.failing_disk().or_else(|| channel.slow_disk());
        for (sink, node) in plan.sinks_of(name) {
            let Some(series) = window.sink(sink) else { continue };
            let from_topic = plan.takes_from_topic(name, sink);
            let sink = Taker { name: sink, node, series, channel: &channel, from_topic };
            // A sink waits for its channel's syncs, so on a bad disk it is slow through no fault of its own.
            let slow = || {
                if disk.is_some() { None } else { sink.slow_commits().or_else(|| sink.slow_destination()) }
            };
            let long_call = || if disk.is_some() { None } else { sink.long_call() };
            found.extend(
                sink.failing()
                    .or_else(long_call)
                    .or_else(|| sink.small_files())
                    .or_else(slow)
                    .or_else(|| sink.rare_commits()),
            );
        }
        found.extend(disk);
    }
    if let Some(sample) = window.0.last() {
        standstill::add_halts(&mut found, &sample.readings);
    }
    found.sort_by_key(|diagnosis| diagnosis.condition);
    found
}

fn failing_source(name: &str, reading: &Reading) -> Option<Diagnosis> {
    Some(Diagnosis {
        condition: Condition::FailingSource,
        component: format!("source {name}"),
        finding: format!("{} and reads nothing.", failure(reading)?),
        advice: "Mend the cause that its errors name. It tries again by itself.".to_owned(),
    })
}

fn refused_clients(name: &str, series: &Series<'_, Reading>) -> Option<Diagnosis> {
    let causes = [
        (
            Count::REFUSED_FOR_DESCRIPTORS,
            "it has its share of the files that the process may have open",
            "Raise `ulimit -n` or LimitNOFILE and restart, or find the clients that hold idle connections.",
        ),
        (
            Count::REFUSED_AT_LIMIT,
            "it has as many as its limit allows",
            "Raise the limit that the log names and reload, or find the clients that hold idle connections.",
        ),
    ];
    causes.into_iter().find_map(|(count, why, advice)| {
        let refused = series.last.counts.get(count.clone()).saturating_sub(series.first.counts.get(count));
        (refused > 0).then(|| Diagnosis {
            condition: Condition::RefusedClients,
            component: format!("source {name}"),
            finding: format!("It has just refused {}, because {why}.", counted(refused, "connection")),
            advice: advice.to_owned(),
        })
    })
}

fn failure(reading: &Reading) -> Option<String> {
    let lasted = reading.failing.filter(|lasted| *lasted >= FAILING)?;
    Some(format!("It has been failing for {}", time(lasted.as_secs_f64())))
}

/// A channel through the window.
struct Queue<'a> {
    name: &'a str,
    node: &'a ChannelNode,
    series: Series<'a, Accounts>,
    ledger: &'a Channel,
}

impl Queue<'_> {
    fn failing_disk(&self) -> Option<Diagnosis> {
        self.series.last.gauges.is_failing.then(|| Diagnosis {
            condition: Condition::FailingDisk,
            component: format!("channel {}", self.name),
            finding: "Its disk is full or refuses writes, so its sources wait.".to_owned(),
            advice: "Free space beyond minimumRequiredSpace, or mend the disk. It goes on by itself."
                .to_owned(),
        })
    }

    fn slow_disk(&self) -> Option<Diagnosis> {
        let (first, last) = (&self.series.first.gauges, &self.series.last.gauges);
        let mean = last.syncs.mean_since(&first.syncs).unwrap_or_default().max(last.syncing);
        let share = self
            .series
            .slope(|accounts| (accounts.gauges.syncs.total + accounts.gauges.syncing).as_secs_f64());
        (self.series.seconds >= LEAST_SECONDS && mean >= SLOW && share >= SATURATED).then(|| Diagnosis {
            condition: Condition::SlowDisk,
            component: format!("channel {}", self.name),
            finding: format!(
                "A write to its disk takes {} with the fsync, and it waits for the disk {} of the time. \
                 Clients and commits wait with it.",
                time(mean.as_secs_f64()),
                percent(share)
            ),
            advice: "Move the channel's folders to a faster disk, or to one that nothing else writes to."
                .to_owned(),
        })
    }

    fn is_nearly_full(&self) -> bool {
        self.series.share(|accounts| fill(self.node, accounts) >= NEARLY_FULL) >= 0.5
    }
}

/// A sink through the window.
struct Taker<'a> {
    name: &'a str,
    node: &'a SinkNode,
    series: Series<'a, Reading>,
    channel: &'a Queue<'a>,
    from_topic: bool,
}

impl Taker<'_> {
    fn failing(&self) -> Option<Diagnosis> {
        let finding = format!("{}. {}", failure(self.series.last)?, self.outlook());
        let advice = "Mend the cause that its errors name. It tries again by itself. To outlast a long outage, \
                      raise the channel's capacity and reload.";
        Some(self.diagnosis(Condition::FailingSink, finding, advice))
    }

    fn long_call(&self) -> Option<Diagnosis> {
        let (condition, finding, advice) = standstill::long_call(self.series.last)?;
        Some(self.diagnosis(condition, format!("{finding} {}", self.outlook()), advice))
    }

    fn small_files(&self) -> Option<Diagnosis> {
        let output = self.node.plan.output.clone().unwrap_or_default();
        let (first, last) = (self.series.first, self.series.last);
        let closed = |reading: &Reading| reading.counts.get(Count::FILES);
        let files = closed(last).saturating_sub(closed(first));
        if self.series.seconds < LEAST_SECONDS || files < MANY_FILES || output.merged_to_bytes.is_some() {
            return None;
        }
        // Over the whole run, since the files that close now were written before the window.
        let size = last.bytes.checked_div(closed(last))?.max(last.bytes.saturating_sub(first.bytes) / files);
        let is_steady =
            self.series.all.windows(2).filter(|pair| closed(pair[1]) > closed(pair[0])).count() >= 2;
        let finding = format!(
            "It closes {} files a second, of about {} each: {} a day at this rate.",
            rate(files as f64 / self.series.seconds),
            bytes(size),
            number((files as f64 / self.series.seconds * 86_400.0) as u64)
        );
        let advice =
            output.small_files_advice.unwrap_or("Roll less often, and spread the events over fewer folders.");
        (size < SMALL_FILE_BYTES && is_steady).then(|| self.diagnosis(Condition::SmallFiles, finding, advice))
    }

    fn slow_commits(&self) -> Option<Diagnosis> {
        let (interval, commits) = (self.node.plan.checkpoint_interval, &self.series.last.commits);
        let mean = commits.mean_since(&self.series.first.commits)?;
        let share = self.series.slope(|reading| reading.commits.total.as_secs_f64());
        // With no interval every write is a commit, and the destination is simply slow.
        let is_unfit = !interval.is_zero() && mean >= SLOW.max(interval) && share >= 0.4;
        let finding = format!(
            "A commit takes {}, but checkpointInterval is {}, so it commits {} of the time. {}",
            time(mean.as_secs_f64()),
            time(interval.as_secs_f64()),
            percent(share),
            self.outlook()
        );
        let advice = format!("Raise checkpointInterval to {}s or more.", (mean.as_secs_f64() * 10.0).ceil());
        let is_lasting =
            self.series.seconds >= LEAST_SECONDS && commits.count >= self.series.first.commits.count + 2;
        (is_unfit && is_lasting).then(|| self.diagnosis(Condition::CheckpointInterval, finding, &advice))
    }

    /// Many sinks commit early, so what counts is how long events really wait.
    fn rare_commits(&self) -> Option<Diagnosis> {
        let (interval, reading) = (self.node.plan.checkpoint_interval, self.series.last);
        let is_recent = reading.checkpoint_age.is_some_and(|age| age < interval);
        let stretches = [Some(reading.staged), is_recent.then_some(reading.last_staged)];
        let (finding, seconds, other) = stretches
            .into_iter()
            .flatten()
            .find_map(|stretch| self.outgrows_channel(stretch).or_else(|| self.outlasts_output(stretch)))?;
        let finding = format!("With a checkpointInterval of {}, {finding}.", time(interval.as_secs_f64()));
        let advice = format!("Lower checkpointInterval to {}s or less{other}.", seconds.floor().max(1.0));
        Some(self.diagnosis(Condition::CheckpointInterval, finding, &advice))
    }

    /// What is wrong, an interval that fits, and what else would help.
    fn outgrows_channel(&self, Stretch { events, lasted }: Stretch) -> Option<(String, f64, &'static str)> {
        let (Queue { name, ledger, .. }, seconds) = (self.channel, lasted.as_secs_f64());
        let is_long = self.node.plan.checkpoint_interval >= LONG_INTERVAL && seconds >= LEAST_SECONDS;
        (is_long && !self.from_topic && events > ledger.capacity).then(|| {
            let finding = format!(
                "{} events wait for one commit, and the capacity of channel {name} is {}. If that commit \
                 fails, the channel is full at once",
                number(events),
                number(ledger.capacity)
            );
            let fitting = seconds * ledger.capacity as f64 / events as f64 / 2.0;
            (finding, fitting, ", or raise the channel's capacity")
        })
    }

    fn outlasts_output(&self, Stretch { lasted, .. }: Stretch) -> Option<(String, f64, &'static str)> {
        let output = self.node.plan.output.as_ref()?;
        let spans =
            [(output.roll_interval, "its files roll"), (output.bucket, "a new folder or partition starts")];
        let (span, what) = spans.into_iter().filter_map(|(span, what)| Some((span?, what))).min()?;
        let (seconds, span_seconds) = (lasted.as_secs_f64(), span.as_secs_f64());
        let is_late = self.node.plan.checkpoint_interval > span.max(LONG_INTERVAL)
            && seconds >= span_seconds + LEAST_SECONDS;
        is_late.then(|| {
            let finding = format!(
                "events wait {} for their commit, while {what} every {}, so readers get them late",
                time(seconds),
                time(span_seconds)
            );
            (finding, span_seconds, "")
        })
    }

    fn slow_destination(&self) -> Option<Diagnosis> {
        let queue = &self.channel.series;
        let is_behind = queue.share(|accounts| self.backlog(accounts) > 0) >= SATURATED
            && (queue.slope(|accounts| self.backlog(accounts) as f64) > 0.0
                || (!self.from_topic && self.channel.is_nearly_full()));
        let finding = format!(
            "It is busy {} of the time and delivers {} events a second. {}",
            percent(self.series.busy()),
            rate(self.series.delivered_rate()),
            self.outlook()
        );
        let advice = "Speed up the destination, send larger batches, or add a sink on the same channel. More \
                      capacity only buys time.";
        (self.series.seconds >= LEAST_SECONDS && self.series.busy() >= SATURATED && is_behind)
            .then(|| self.diagnosis(Condition::SlowDestination, finding, advice))
    }

    fn backlog(&self, accounts: &Accounts) -> u64 {
        if self.from_topic { accounts.lag_events.unwrap_or(0) } else { accounts.waiting }
    }

    /// What becomes of the channel at this rate.
    fn outlook(&self) -> String {
        let Queue { name, ledger, .. } = self.channel;
        let queued = counted(ledger.queued, "event");
        if self.from_topic {
            return match ledger.lag_events {
                Some(lag) => format!("Channel {name} is {} behind its topic.", counted(lag, "event")),
                None => format!("The topic of channel {name} keeps the events until its retention ends."),
            };
        }
        if ledger.full {
            return format!("Channel {name} is full with {queued}, so it takes no more until some leave.");
        }
        match ledger.full_in_seconds.map(time) {
            Some(left) => format!("Channel {name} holds {queued} and will be full in {left} at this rate."),
            // Without a forecast it may fill all the same, as when the next batch of input comes.
            None => format!(
                "Channel {name} holds {queued}, and {:.0}% of its room is used.",
                (ledger.fill * 100.0).floor()
            ),
        }
    }

    fn diagnosis(&self, condition: Condition, finding: String, advice: &str) -> Diagnosis {
        Diagnosis { condition, component: format!("sink {}", self.name), finding, advice: advice.to_owned() }
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share.min(1.0) * 100.0)
}
