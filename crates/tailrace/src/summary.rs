//! What a run has done: a progress bar while it lasts, and a summary at its end.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use tailrace_core::plan::writer_name;
use tailrace_core::{Count, Counts, Fate, counted, printable};
use tailrace_runtime::Report;
use tailrace_runtime::instruments::Readings;

use crate::{exit, logging};

/// One line for each component, and one for the whole run.
pub fn summary(report: &Report, elapsed: Duration) -> Vec<String> {
    let mut lines = Vec::new();
    let mut add = |kind, name: &str, main: &str, mut amounts: BTreeMap<String, u64>| {
        let count = amounts.remove(main).unwrap_or(0);
        amounts.retain(|_, count| *count > 0);
        let others: String = amounts.iter().map(|(name, count)| format!(", {name} {count}")).collect();
        lines.push(printable(format!("{kind} {name}: {main} {count}{others}")));
    };
    for (name, counts) in &report.sources {
        add("source", name, "accepted", counts.by_name());
    }
    for (name, channel) in &report.channels {
        let mut amounts = channel.counts.by_name();
        let own = [
            ("queued", channel.queued + channel.taken),
            ("lost", channel.lost),
            ("forgotten", channel.forgotten),
        ];
        amounts.extend(own.map(|(name, count)| (name.to_owned(), count)));
        add("channel", name, "queued", amounts);
    }
    for (name, counts) in &report.sinks {
        add("sink", name, "delivered", counts.by_name());
    }
    lines.push(format!(
        "delivered {} in {:.2} s",
        counted(total(report, Fate::Delivered), "event"),
        elapsed.as_secs_f64()
    ));
    if dead_letters(report) > 0 {
        lines.push("`tailrace dead-letters list` says why some events could not be delivered".to_owned());
    }
    if every_count(report)
        .any(|(_, _, counts)| counts.keys().any(|count| matches!(count, Count::PossibleLoss(_))))
    {
        lines.push("some data may have been lost; the log says where".to_owned());
    }
    lines
}

/// Each component's stage, name and counts.
fn every_count(report: &Report) -> impl Iterator<Item = (&'static str, &String, &Counts)> {
    let sources = report.sources.iter().map(|(name, counts)| ("source", name, counts));
    let channels = report.channels.iter().map(|(name, status)| ("channel", name, &status.counts));
    let sinks = report.sinks.iter().map(|(name, counts)| ("sink", name, counts));
    sources.chain(channels).chain(sinks)
}

/// Why a run under `--until-idle` that has met no fatal error must fail all the same.
pub struct Shortfall {
    pub code: u8,
    pub why: String,
}

/// Only this run counts, so that an old loss does not fail every later one.
pub fn shortfall(report: &Report, readings: &Readings, was_interrupted: bool) -> Option<Shortfall> {
    for (stage, name, counts) in every_count(report) {
        if counts.sum(|count| matches!(count, Count::Loss(_))) > 0 {
            let why =
                format!("{stage} \"{}\" lost data in this run; the log above says what", printable(name));
            return Some(Shortfall { code: exit::LOSS, why });
        }
    }
    if was_interrupted {
        let why = "a signal stopped the run before it had finished; run it again to deliver the rest";
        return Some(Shortfall { code: exit::FAILURE, why: why.to_owned() });
    }
    if let Some((name, _)) = report.sources.iter().find(|(_, counts)| counts.get(Count::FAILED_COMMANDS) > 0)
    {
        let why =
            format!("the command of source \"{}\" failed, so its output may be incomplete", printable(name));
        return Some(Shortfall { code: exit::NOT_WELL, why });
    }
    let why = match readings.sources.iter().find(|(_, reading)| reading.set_aside > 0) {
        Some((name, reading)) => format!(
            "source \"{}\" set aside {}; the log above says why; mend that and run again",
            printable(name),
            counted(reading.set_aside, "file")
        ),
        None if dead_letters(report) > 0 && !has_kept_any(report) => format!(
            "nothing came of this run but {}; `tailrace dead-letters list` says why",
            counted(dead_letters(report), "dead letter")
        ),
        None => return None,
    };
    Some(Shortfall { code: exit::NOT_WELL, why })
}

/// The events that sinks and interceptors rejected.
fn dead_letters(report: &Report) -> u64 {
    let is_rejected = |count: &Count| {
        matches!(
            count,
            Count::Fate(Fate::DeadLettered | Fate::DeadLetteredIn(_)) | Count::Results(Fate::DeadLettered)
        )
    };
    report.sources.values().chain(report.sinks.values()).map(|counts| counts.sum(is_rejected)).sum()
}

/// Whether any event has reached a destination, or waits in a window or a channel to reach one.
fn has_kept_any(report: &Report) -> bool {
    let is_kept = |count: &Count| {
        matches!(count, Count::Fate(Fate::Delivered | Fate::MergedBy(_)) | Count::Results(Fate::Delivered))
    };
    // What a channel's writer brings to its topic is only on the way to the other sinks, if the agent has any.
    let is_writer = |sink: &String| report.channels.keys().any(|channel| writer_name(channel) == *sink);
    let has_other_sinks = !report.sinks.keys().all(is_writer);
    let mut sinks = report.sinks.iter().filter(|(name, _)| !(has_other_sinks && is_writer(name)));
    sinks.any(|(_, counts)| counts.sum(is_kept) > 0)
        || (!has_other_sinks && report.channels.values().any(|channel| channel.queued > 0))
}

/// Says once a minute why `--until-idle` does not end.
#[derive(Default)]
pub struct Waiting {
    last: Option<Instant>,
}

impl Waiting {
    const AFTER: Duration = Duration::from_secs(3);
    const EVERY: Duration = Duration::from_secs(60);

    pub fn explain(&mut self, readings: &Readings) {
        if self.last.is_some_and(|last| last.elapsed() < Self::EVERY) {
            return;
        }
        let sources = readings.sources.iter().map(|part| ("source", part));
        for (kind, (name, reading)) in sources.chain(readings.sinks.iter().map(|part| ("sink", part))) {
            let Some(lasted) = reading.failing.filter(|lasted| *lasted >= Self::AFTER) else { continue };
            self.last = Some(Instant::now());
            tracing::warn!(
                "--until-idle is waiting while {kind} \"{name}\" has been failing for {} s; mend the error \
                 above, or stop the agent and run it again later",
                lasted.as_secs()
            );
        }
    }
}

/// The bar of `--until-idle`. It clears itself when dropped.
pub struct Progress {
    bar: ProgressBar,
    /// The most input that was ever unread, which stands for all of it.
    input_bytes: u64,
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl Progress {
    pub const INTERVAL: Duration = Duration::from_millis(100);
    const STEPS: u64 = 1000;

    pub fn on_terminal() -> Option<Self> {
        if !std::io::stderr().is_terminal() {
            return None;
        }
        let style = ProgressStyle::with_template("{elapsed_precise} {wide_bar} {percent:>3}% {msg}").ok()?;
        let bar = ProgressBar::new(Self::STEPS).with_style(style);
        logging::show_above(&bar);
        Some(Self { bar, input_bytes: 0 })
    }

    pub fn show(&mut self, report: &Report) {
        let unread = report.unread_bytes;
        self.input_bytes = self.input_bytes.max(unread);
        let delivered = total(report, Fate::Delivered);
        let queued: u64 = report.channels.values().map(|channel| channel.queued).sum();
        let taken: u64 = report.channels.values().map(|channel| channel.taken).sum();
        let share = |done: u64, left: u64| if left == 0 { 1.0 } else { done as f64 / (done + left) as f64 };
        // The share of the input that is read, times the share of what is read that sinks have.
        let done = share(self.input_bytes - unread, unread) * share(delivered + taken, queued);
        self.bar.set_position((done * Self::STEPS as f64) as u64);
        let (delivered, queued) = (HumanCount(delivered), HumanCount(queued + taken));
        self.bar.set_message(format!(
            "{delivered} delivered, {queued} in channels, {} unread",
            HumanBytes(unread)
        ));
    }
}

fn total(report: &Report, fate: Fate) -> u64 {
    report.sinks.values().map(|counts| counts.get(fate.clone())).sum()
}
