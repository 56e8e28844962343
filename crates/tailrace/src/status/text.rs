//! The verdict and the ledger as text: one sum for each source and channel.

use tailrace_core::plan::{Guarantee, writer_name};
use tailrace_core::printable;
use tailrace_monitor::Snapshot;
use tailrace_monitor::snapshot::{Channel, Counts, FactKind, Level, Sink, Source, State, Verdict};
use tailrace_monitor::words::{bytes, counted, number, rate, time};

const MOST_ERRORS: usize = 5;
const NOT_PERSISTED: &str =
    "  ! persist = false: a crash loses the queued events, or repeats some if their source reads them again";

/// What `status` prints.
pub fn render(snapshot: &Snapshot) -> String {
    let mut page =
        Page { lines: verdict(&snapshot.verdict), is_live: snapshot.started_unix_millis.is_some() };
    page.list("stopped", snapshot.stopped.iter().map(|it| format!("  {}: {}", it.component, it.message)));
    page.section(heading(snapshot));
    // Sums of zeros would vouch for what was not read.
    let is_unread =
        |channel: &String| snapshot.started_unix_millis.is_none() && is_missing(snapshot, channel);
    for (name, source) in snapshot.sources.iter().filter(|(_, source)| !source.channels.keys().all(is_unread))
    {
        page.source(name, source);
    }
    for (name, channel) in snapshot.channels.iter().filter(|(name, _)| !is_unread(name)) {
        let has_broker = snapshot.sinks.get(&writer_name(name)).is_some_and(|writer| !writer.removed);
        page.channel(name, channel, if has_broker { "written to the topic" } else { "delivered" });
    }
    for (name, sink) in snapshot.sinks.iter().filter(|(_, sink)| !is_unread(&sink.channel)) {
        page.sink(name, sink);
    }
    let flows = snapshot.flows.iter().map(|flow| match flow.guarantee {
        Guarantee::Unknown => format!("  {flow} ({})", flow.reason),
        _ => format!("  {flow}"),
    });
    page.list("flows", flows);
    let letters = snapshot.dead_letters.iter().map(|row| {
        let (kind, name) = if row.source.is_empty() { ("sink", &row.sink) } else { ("source", &row.source) };
        format!("{:>15}  from {kind} {name}: {}", number(row.count), row.reason)
    });
    page.list("dead letters", letters);
    let errors = snapshot.errors.iter().take(MOST_ERRORS).map(|error| {
        let ago = time((snapshot.unix_millis - error.unix_millis).max(0) as f64 / 1000.0);
        let times = if error.count > 1 { format!(" ({} times)", error.count) } else { String::new() };
        let component = if error.component.is_empty() { "agent" } else { &error.component };
        let end = if error.recovered_unix_millis.is_some() { " (recovered)" } else { "" };
        format!("  {ago} ago, {component}{end}: {}{times}", error.message)
    });
    page.list("recent errors and warnings", errors);
    page.lines.iter().map(printable).collect::<Vec<_>>().join("\n")
}

/// The facts, the worst first, each with what to do.
fn verdict(verdict: &Verdict) -> Vec<String> {
    let mut lines = Vec::new();
    if verdict.level == Level::Ok {
        lines.push(verdict.headline.clone());
    }
    for alike in verdict.facts.chunk_by(|fact, next| fact.advice == next.advice) {
        lines.extend(
            alike.iter().map(|fact| format!("{} {fact}", if fact.level == Level::Ok { '-' } else { '!' })),
        );
        if !alike[0].advice.is_empty() {
            lines.push(format!("  {}", alike[0].advice));
        }
    }
    lines
}

fn is_missing(snapshot: &Snapshot, channel: &str) -> bool {
    let component = format!("channel {channel}");
    snapshot
        .verdict
        .facts
        .iter()
        .any(|fact| fact.kind == FactKind::MissingState && fact.component == component)
}

fn heading(snapshot: &Snapshot) -> String {
    let state = match (snapshot.state, snapshot.started_unix_millis) {
        (State::Running, Some(started)) => {
            format!("has been running for {}", time((snapshot.unix_millis - started).max(0) as f64 / 1000.0))
        }
        (State::Unreachable, _) => "is running but unreachable".to_owned(),
        (State::Unknown, _) => "was not found here".to_owned(),
        (state, _) => format!("is {state:?}").to_lowercase(),
    };
    let ledger = if snapshot.verdict.has(FactKind::Imbalance) {
        "THE LEDGER DOES NOT BALANCE"
    } else if snapshot.balanced {
        "the ledger balances"
    } else {
        "the ledger could not be read"
    };
    format!("agent {} {state}, and {ledger}", snapshot.agent)
}

struct Page {
    lines: Vec<String>,
    is_live: bool,
}

impl Page {
    fn source(&mut self, name: &str, source: &Source) {
        let facts = [
            self.is_live.then(|| format!("{} events/s", rate(source.rate))),
            source.lag_bytes.map(|lag| format!("{} unread", bytes(lag))),
            source.lag_events.map(|lag| format!("{} unread", counted(lag, "event"))),
            source.failing_seconds.map(|seconds| format!("failing for {}", time(seconds))),
        ];
        self.title("source", name, if source.removed { "removed" } else { &source.kind }, facts);
        self.row(' ', source.accepted, "accepted");
        self.letters('+', source.replayed, "replayed");
        self.rows('+', &source.added, |rule| format!("added by {rule}"));
        let shares: Vec<_> =
            source.channels.iter().map(|(name, count)| format!("{name} has {}", number(*count))).collect();
        self.row('=', source.passed, &format!("passed on ({})", shares.join(", ")));
        self.rows('+', &source.dropped, |rule| format!("dropped: {rule}"));
        self.some('+', source.dead_lettered, "dead-lettered");
        self.imbalance(source.imbalance);
        self.rows('!', &source.lost, str::to_owned);
        self.some(
            ' ',
            source.ignored_repeats,
            if source.ignored_repeats == 1 { "repeat ignored" } else { "repeats ignored" },
        );
        self.others(&source.counts, &source.possibly_lost);
    }

    /// `delivered` is what to call the events that have left it.
    fn channel(&mut self, name: &str, channel: &Channel, delivered: &str) {
        let facts = [
            Some(format!("{:.0}% full", channel.fill * 100.0)),
            channel.full_in_seconds.map(|seconds| format!("full in {}", time(seconds))),
            channel.oldest_seconds.map(|seconds| format!("oldest event {}", time(seconds))),
            channel.fsync_seconds.map(|seconds| format!("fsync {}", time(seconds))),
            channel.lag_events.map(|lag| format!("{} behind the topic", counted(lag, "event"))),
        ];
        self.title("channel", name, &channel.kind, facts);
        self.row(' ', channel.accepted, "accepted");
        self.letters('+', channel.replayed, "replayed");
        self.row('=', channel.delivered, delivered);
        self.row('+', channel.queued, "queued");
        self.rows('+', &channel.dropped, |rule| format!("dropped: {rule}"));
        self.some('+', channel.merged, "merged into windows");
        self.some('+', channel.dead_lettered, "dead-lettered");
        self.some('+', channel.lost, "LOST to damage");
        self.some(
            '+',
            channel.forgotten,
            "in memory when the agent ended: lost, unless their source reads them again",
        );
        self.imbalance(channel.imbalance);
        self.letters(' ', channel.dead_letters, "held");
        self.letters(' ', channel.discarded, "discarded");
        self.letters(' ', channel.exported, "exported");
        self.some('!', channel.possible_repeats, "possibly delivered twice");
        let alarming = channel.lost_in_broker.clone().into_iter().chain(channel.possibly_lost.clone());
        self.others(&channel.counts, &alarming.collect());
        if channel.in_memory_only {
            self.lines.push(NOT_PERSISTED.to_owned());
        }
    }

    fn sink(&mut self, name: &str, sink: &Sink) {
        let facts = [
            Some(format!("from {}", sink.channel)),
            (self.is_live && !sink.removed)
                .then(|| format!("{} events/s, {:.0}% busy", rate(sink.rate), sink.busy * 100.0)),
            sink.commit_seconds.map(|seconds| format!("commit {}", time(seconds))),
            sink.checkpoint_age_seconds.map(|seconds| format!("last checkpoint {} ago", time(seconds))),
            sink.failing_seconds.map(|seconds| format!("failing for {}", time(seconds))),
        ];
        self.title("sink", name, if sink.removed { "removed" } else { &sink.kind }, facts);
        self.row(' ', sink.delivered, "delivered");
        self.rows(' ', &sink.dropped, |rule| format!("dropped: {rule}"));
        self.some(' ', sink.merged, "merged into windows");
        self.some(' ', sink.dead_lettered, "dead-lettered");
        self.some(' ', sink.in_doubt, "in a commit that is not yet settled");
        self.some('!', sink.possible_repeats, "possibly delivered twice");
        self.rows('!', &sink.lost, str::to_owned);
        self.others(&sink.counts, &sink.possibly_lost);
    }

    fn title<const N: usize>(&mut self, stage: &str, name: &str, kind: &str, facts: [Option<String>; N]) {
        let kind = if kind.is_empty() { String::new() } else { format!(" ({kind})") };
        let facts: String = facts.into_iter().flatten().map(|fact| format!(", {fact}")).collect();
        self.section(format!("{stage} {name}{kind}{facts}"));
    }

    fn section(&mut self, title: String) {
        self.lines.extend([String::new(), title]);
    }

    fn list(&mut self, title: &str, lines: impl ExactSizeIterator<Item = String>) {
        if lines.len() > 0 {
            self.section(title.to_owned());
            self.lines.extend(lines);
        }
    }

    fn row(&mut self, sign: char, count: u64, what: &str) {
        self.lines.push(format!("  {sign}{:>12}  {what}", number(count)));
    }

    fn some(&mut self, sign: char, count: u64, what: &str) {
        if count > 0 {
            self.row(sign, count, what);
        }
    }

    fn letters(&mut self, sign: char, count: u64, fate: &str) {
        self.some(sign, count, &format!("dead {} {fate}", if count == 1 { "letter" } else { "letters" }));
    }

    fn rows(&mut self, sign: char, counts: &Counts, what: impl Fn(&str) -> String) {
        for (name, count) in counts {
            self.some(sign, *count, &what(name));
        }
    }

    /// A component's other counts, with a `!` on those that are also in `alarming`.
    fn others(&mut self, counts: &Counts, alarming: &Counts) {
        for (name, count) in counts {
            self.some(if alarming.contains_key(name) { '!' } else { ' ' }, *count, name);
        }
    }

    fn imbalance(&mut self, count: i64) {
        self.some(if count > 0 { '+' } else { '-' }, count.unsigned_abs(), "UNEXPLAINED");
    }
}
