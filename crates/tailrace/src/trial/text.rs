//! Outcomes for people to read.

use std::collections::BTreeMap;

use tailrace_core::printable;
use tailrace_core::trial::{Cell, Columns, Preview, Row};

use super::outcome::{Arrival, AtSink, Ending, Outcome, Routed, Single, Verdict};
use crate::event_view::header_lines;
use crate::logging::printable_json;

/// A longer type, such as that of a struct, does not move the other values to the right.
const ALIGNED_TYPE_MAX: usize = 20;

/// Says where a sink's columns came from only when that changes.
#[derive(Default)]
pub struct Text {
    /// By sink and place.
    origins: BTreeMap<(String, String), String>,
    lines: Vec<String>,
}

impl Text {
    pub fn of(&mut self, outcome: &Outcome<'_>) -> String {
        match outcome {
            Outcome::Event { line, verdict, routed } => {
                for event in routed {
                    self.event(0, &format!("line {line}"), &event.event);
                    self.failures(2, verdict);
                    self.channels(event);
                }
                if let Some(ending) = &verdict.ending {
                    self.add(0, format!("line {line}: {}", words(ending)));
                    self.failures(2, verdict);
                }
            }
            Outcome::End(sink) => {
                self.add(0, "at the end of the input:");
                self.results(2, sink);
            }
        }
        std::mem::take(&mut self.lines).join("\n")
    }

    fn channels(&mut self, Routed { event, channels }: &Routed<'_>) {
        if channels.is_empty() {
            self.add(2, "dropped: the selector has no channel for it");
        }
        for channel in channels {
            self.add(
                2,
                format!("channel {}{}", channel.name, if channel.is_required { "" } else { " (optional)" }),
            );
            for sink in &channel.sinks {
                let Some(own) = sink.own() else {
                    self.results(4, sink);
                    continue;
                };
                self.place(4, sink.name, own);
                self.failures(6, &sink.verdict);
                if !own.event.is_like(event) {
                    self.event(6, "after its interceptors", &own.event);
                }
                self.row(6, sink.name, own);
            }
        }
    }

    fn results(&mut self, indent: usize, sink: &AtSink<'_>) {
        let ending = sink.verdict.ending.as_ref().map(|ending| format!(": {}", words(ending)));
        self.add(indent, format!("sink {}{}", sink.name, ending.unwrap_or_default()));
        self.failures(indent + 2, &sink.verdict);
        for result in &sink.arrivals {
            self.event(indent + 2, "result", &result.event);
            self.place(indent + 4, sink.name, result);
            self.row(indent + 6, sink.name, result);
        }
    }

    fn place(&mut self, indent: usize, sink: &str, arrival: &Arrival) {
        let shown = match (arrival.rejection(), arrival.row(), &arrival.place) {
            (Some(reason), ..) => format!("sink {sink}: dead letter: {reason}"),
            (_, Some(Row::Blocked(error)), _) => {
                format!("sink {sink}: would fail, and leave the event in its channel: {error}")
            }
            (.., Some(Ok(place))) => format!("sink {sink}: {place}"),
            _ => format!("sink {sink}"),
        };
        self.add(indent, shown);
    }

    fn row(&mut self, indent: usize, sink: &str, arrival: &Arrival) {
        let Some(preview) = &arrival.preview else { return };
        let place = arrival.place.clone().and_then(Result::ok).unwrap_or_default();
        if let Some(origin) = origin(preview)
            && self.origins.insert((sink.to_owned(), place), origin.clone()).as_ref() != Some(&origin)
        {
            self.add(indent, format!("({origin})"));
        }
        let Row::Cells(cells) = &preview.row else { return };
        let names: Vec<_> = cells.iter().map(|cell| printable(&cell.column)).collect();
        let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        let kinds = cells.iter().map(|cell| cell.kind.len()).filter(|length| *length <= ALIGNED_TYPE_MAX);
        let kind_width = kinds.max().unwrap_or(0);
        for (name, Cell { kind, json, .. }) in names.iter().zip(cells) {
            self.lines.push(format!(
                "{:indent$}{name:width$}  {:kind_width$} = {}",
                "",
                printable(kind),
                printable_json(json)
            ));
        }
    }

    fn event(&mut self, indent: usize, label: &str, event: &Single) {
        let text = format!("{label}: {}{}", printable(event.get().body()), header_lines(event.get()));
        self.lines.extend(text.split('\n').map(|line| format!("{:indent$}{line}", "")));
    }

    fn failures(&mut self, indent: usize, verdict: &Verdict) {
        for failure in &verdict.failures {
            self.add(indent, failure);
        }
    }

    fn add(&mut self, indent: usize, line: impl AsRef<[u8]>) {
        self.lines.push(format!("{:indent$}{}", "", printable(line)));
    }
}

fn words(ending: &Ending) -> String {
    match ending {
        Ending::DeadLetter(reason) => format!("dead letter: {reason}"),
        Ending::DroppedBy(name) => format!("dropped by interceptor {name}"),
        Ending::MergedBy(name) => format!("merged into a result by interceptor {name}"),
    }
}

fn origin(Preview { columns, remark, .. }: &Preview) -> Option<String> {
    let origin = match columns {
        Columns::Table => "the columns are those of the existing table",
        Columns::Configuration => "the columns come from the sink's keys",
        Columns::Sample => "the columns are inferred from the sample",
        Columns::Unknown => return remark.clone(),
    };
    Some(remark.as_ref().map_or_else(|| origin.to_owned(), |remark| format!("{origin}; {remark}")))
}
