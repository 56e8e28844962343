//! What a run has done: a progress bar while it lasts, and a summary at its end.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use tailrace_core::{Count, Fate, printable};
use tailrace_runtime::Report;
use tailrace_runtime::instruments::Readings;

use crate::logging;
use crate::options::counted;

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
    let mut source_counts = report.sources.values().flat_map(|counts| counts.keys());
    if total(report, Fate::DeadLettered) > 0
        || source_counts.any(|count| matches!(count, Count::Fate(Fate::DeadLetteredIn(_))))
    {
        lines.push("`tailrace dead-letters list` says why some events could not be delivered".to_owned());
    }
    lines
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
