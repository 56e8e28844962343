//! What `top` shows of one snapshot.

use console::{Alignment, Style, measure_text_width, pad_str, truncate_str};
use tailrace_core::printable;
use tailrace_monitor::Snapshot;
use tailrace_monitor::snapshot::{FactKind, Level, State, Verdict};
use tailrace_monitor::words::{bytes, number, rate, time};

const LONGEST_NAME: usize = 24;
const ERRORS_SHOWN: usize = 5;
const GAUGE_CELLS: usize = 8;
/// A narrower plot says nothing, and a wider one is hard to scan.
const PLOT_CELLS: std::ops::RangeInclusive<usize> = 8..=60;

/// A component's line.
struct Row<'a> {
    name: &'a str,
    kind: &'a str,
    figures: Vec<String>,
    history: Option<&'a Vec<f64>>,
    failing_seconds: Option<f64>,
}

/// The lines for a screen of this many columns.
pub fn lines(snapshot: &Snapshot, width: usize) -> Vec<String> {
    let mut lines = verdict(&snapshot.verdict, width);
    lines.push(title(snapshot));
    let tables: [(&[&str], _); 3] = [
        (&["SOURCE", "TYPE", "EVENTS/S", "ACCEPTED", "DROPPED", "UNREAD"], sources(snapshot)),
        (&["CHANNEL", "TYPE", "IN/S", "OUT/S", "QUEUED", "OLDEST", "FILL"], channels(snapshot)),
        (&["SINK", "TYPE", "EVENTS/S", "DELIVERED", "DEAD", "BUSY", "COMMIT"], sinks(snapshot)),
    ];
    lines.extend(tables.into_iter().flat_map(|(titles, rows)| table(titles, rows, width)));
    if !snapshot.errors.is_empty() {
        lines.extend([String::new(), paint(Style::new().bold(), "RECENT ERRORS")]);
    }
    for error in snapshot.errors.iter().take(ERRORS_SHOWN) {
        let age = time(((snapshot.unix_millis - error.unix_millis) / 1000).max(1) as f64);
        let times = if error.count > 1 { format!(", {} times", number(error.count)) } else { String::new() };
        let component = if error.component.is_empty() { "agent" } else { &error.component };
        let end = if error.recovered_unix_millis.is_some() { ", recovered" } else { "" };
        lines.push(printable(format!("{age} ago{times}{end}: {component}: {}", error.message)));
    }
    lines
}

/// The worst fact with what to do about it, and then the other facts.
fn verdict(verdict: &Verdict, width: usize) -> Vec<String> {
    let painted = |level, text: &str| {
        let style = match level {
            Level::Loss | Level::PossibleLoss | Level::Problem => Style::new().red().bold(),
            Level::Attention => Style::new().yellow(),
            Level::Ok => Style::new().green(),
        };
        wrapped(text, width).iter().map(|line| paint(style.clone(), line)).collect::<Vec<_>>()
    };
    let mut lines = painted(verdict.level, &verdict.headline);
    let mut facts = verdict.facts.iter().filter(|fact| fact.level != Level::Ok);
    if let Some(worst) = facts.next() {
        lines.extend(wrapped(&worst.advice, width));
        lines.extend(facts.flat_map(|fact| painted(fact.level, &fact.to_string())));
        lines.push(String::new());
    }
    lines
}

fn title(snapshot: &Snapshot) -> String {
    let up =
        (snapshot.unix_millis - snapshot.started_unix_millis.unwrap_or(snapshot.unix_millis)).max(0) / 1000;
    let ledger = if snapshot.verdict.has(FactKind::Imbalance) {
        paint(Style::new().red().bold(), "THE LEDGER DOES NOT ADD UP")
    } else if snapshot.state == State::Starting {
        "the ledger is not yet read".to_owned()
    } else {
        "the ledger adds up".to_owned()
    };
    let state = format!("{:?}", snapshot.state).to_lowercase();
    format!(
        "{}  {state}, up {}, {ledger}",
        paint(Style::new().bold(), &printable(&snapshot.agent)),
        time(up.max(1) as f64)
    )
}

fn sources(snapshot: &Snapshot) -> Vec<Row<'_>> {
    let rows = snapshot.sources.iter().filter(|(_, source)| !source.removed).map(|(name, source)| {
        let unread = source.lag_events.map(number).or(source.lag_bytes.map(bytes));
        let dropped = source.dropped.values().sum();
        Row {
            name,
            kind: &source.kind,
            figures: vec![rate(source.rate), number(source.accepted), number(dropped), or_dash(unread)],
            history: snapshot.history.source_rate.get(name),
            failing_seconds: source.failing_seconds,
        }
    });
    rows.collect()
}

fn channels(snapshot: &Snapshot) -> Vec<Row<'_>> {
    let rows = snapshot.channels.iter().map(|(name, channel)| Row {
        name,
        kind: &channel.kind,
        figures: vec![
            rate(channel.rate_in),
            rate(channel.rate_out),
            number(channel.queued),
            or_dash(channel.oldest_seconds.map(time)),
            gauge(channel.fill),
        ],
        history: snapshot.history.channel_queued.get(name),
        failing_seconds: None,
    });
    rows.collect()
}

fn sinks(snapshot: &Snapshot) -> Vec<Row<'_>> {
    let rows = snapshot.sinks.iter().filter(|(_, sink)| !sink.removed).map(|(name, sink)| Row {
        name,
        kind: &sink.kind,
        figures: vec![
            rate(sink.rate),
            number(sink.delivered),
            number(sink.dead_lettered),
            format!("{:.0}%", sink.busy * 100.0),
            or_dash(sink.commit_seconds.map(time)),
        ],
        history: snapshot.history.sink_rate.get(name),
        failing_seconds: sink.failing_seconds,
    });
    rows.collect()
}

/// Aligned columns under a blank line, and a plot of each row in the room that is left.
fn table(titles: &[&str], rows: Vec<Row<'_>>, width: usize) -> Vec<String> {
    let cells_of = |row: &Row<'_>| {
        let name = truncate_str(&printable(row.name), LONGEST_NAME, "…").into_owned();
        [vec![name, printable(row.kind)], row.figures.clone()].concat()
    };
    let mut cells = vec![titles.iter().map(|title| (*title).to_owned()).collect::<Vec<_>>()];
    cells.extend(rows.iter().map(cells_of));
    let widest = |column: usize| cells.iter().map(|row| measure_text_width(&row[column])).fold(7, usize::max);
    let widths: Vec<_> = (0..titles.len()).map(widest).collect();
    let join = |row: &[String]| {
        let side = |column| if column < 2 { Alignment::Left } else { Alignment::Right };
        let padded =
            row.iter().enumerate().map(|(column, cell)| pad_str(cell, widths[column], side(column), None));
        padded.collect::<Vec<_>>().join("  ")
    };
    let heading = join(&cells[0]);
    let room = width.saturating_sub(measure_text_width(&heading) + 3).min(*PLOT_CELLS.end());
    let mut lines = vec![String::new(), paint(Style::new().bold(), &heading)];
    lines.extend(rows.iter().zip(&cells[1..]).map(|(row, cells)| match (row.failing_seconds, row.history) {
        (Some(seconds), _) => {
            paint(Style::new().red(), &format!("{}  failing for {}", join(cells), time(seconds)))
        }
        (None, Some(history)) if PLOT_CELLS.contains(&room) => {
            format!("{}  {}", join(cells), paint(Style::new().cyan(), &plot(history, room)))
        }
        (None, _) => join(cells),
    }));
    lines
}

/// The latest values, one to a cell.
fn plot(values: &[f64], cells: usize) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let shown = &values[values.len().saturating_sub(cells)..];
    let peak = shown.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    // The tallest bar would touch the row above.
    shown.iter().map(|value| BARS[(value / peak * 6.0).round() as usize]).collect()
}

fn gauge(fill: f64) -> String {
    let filled = ((fill * GAUGE_CELLS as f64).round() as usize).min(GAUGE_CELLS);
    format!("{}{} {:>3.0}%", "█".repeat(filled), "░".repeat(GAUGE_CELLS - filled), (fill * 100.0).floor())
}

fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in printable(text).split(' ') {
        match lines.last_mut().filter(|line| measure_text_width(line) + 1 + measure_text_width(word) < width)
        {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}

/// Colours text if standard output takes colour.
pub fn paint(style: Style, text: &str) -> String {
    style.force_styling(crate::options::has_colour(&std::io::stdout())).apply_to(text).to_string()
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".to_owned())
}
