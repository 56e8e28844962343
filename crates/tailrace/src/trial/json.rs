//! Outcomes as JSON, one object a line.

use serde_json::{Value, json};
use tailrace_core::trial::{Cell, Columns, Row};

use super::outcome::{Arrival, AtSink, Ending, InChannel, Outcome, Single, Verdict};
use crate::event_view::event_object;
use crate::logging::{mask, printable_json};

/// One line for each event that the outcome holds.
pub fn line(outcome: &Outcome<'_>) -> String {
    let mut objects = Vec::new();
    match outcome {
        Outcome::Event { line, verdict, routed } => {
            for routed in routed {
                let mut object = event_object(routed.event.get());
                object["line"] = json!(line);
                object["channels"] = routed.channels.iter().map(|it| channel(it, &routed.event)).collect();
                add_failures(verdict, &mut object);
                objects.push(object);
            }
            if verdict.ending.is_some() {
                objects.push(with_verdict(json!({ "line": line }), verdict));
            }
        }
        Outcome::End(sink) => objects.push(json!({ "at_end": with_results(sink) })),
    }
    let lines = objects.into_iter().map(|object| printable_json(&masked(object).to_string()));
    lines.collect::<Vec<_>>().join("\n")
}

fn channel(channel: &InChannel<'_>, event: &Single) -> Value {
    let sink = |sink: &AtSink<'_>| {
        let Some(own) = sink.own() else { return with_results(sink) };
        let mut object = with_fate(with_verdict(json!({ "name": sink.name }), &sink.verdict), own);
        if !own.event.is_like(event) {
            object["event"] = event_object(own.event.get());
        }
        object
    };
    let sinks: Value = channel.sinks.iter().map(sink).collect();
    json!({ "name": channel.name, "optional": !channel.is_required, "sinks": sinks })
}

fn with_results(sink: &AtSink<'_>) -> Value {
    let mut object = with_verdict(json!({ "name": sink.name }), &sink.verdict);
    if !sink.arrivals.is_empty() {
        let result =
            |result: &Arrival| with_fate(json!({ "event": event_object(result.event.get()) }), result);
        object["results"] = sink.arrivals.iter().map(result).collect();
    }
    object
}

fn with_verdict(mut object: Value, verdict: &Verdict) -> Value {
    match &verdict.ending {
        Some(Ending::DeadLetter(reason)) => object["dead_letter"] = json!(reason),
        Some(Ending::DroppedBy(name)) => object["dropped_by"] = json!(name),
        Some(Ending::MergedBy(name)) => object["merged_by"] = json!(name),
        None => {}
    }
    add_failures(verdict, &mut object);
    object
}

fn add_failures(verdict: &Verdict, object: &mut Value) {
    if !verdict.failures.is_empty() {
        object["failures"] = json!(verdict.failures);
    }
}

/// Adds what the sink would do with an event that reaches it.
fn with_fate(mut object: Value, arrival: &Arrival) -> Value {
    match arrival.rejection() {
        Some(reason) => object["dead_letter"] = json!(reason),
        None => object["path"] = json!(arrival.place.clone().and_then(Result::ok)),
    }
    let Some(preview) = &arrival.preview else { return object };
    match preview.columns {
        Columns::Table => object["columns_from"] = json!("table"),
        Columns::Configuration => object["columns_from"] = json!("configuration"),
        Columns::Sample => object["columns_from"] = json!("sample"),
        Columns::Unknown => {}
    }
    if let Some(remark) = &preview.remark {
        object["remark"] = json!(remark);
    }
    match &preview.row {
        Row::Cells(cells) => {
            object["columns"] =
                cells.iter().map(|cell| json!({ "name": cell.column, "type": cell.kind })).collect();
            object["row"] = cells.iter().map(|cell| (cell.column.as_str(), value(cell))).collect();
        }
        Row::Blocked(error) => object["error"] = json!(error),
        Row::Rejected(_) | Row::Unknown => {}
    }
    object
}

/// A value that would lose digits as a JSON number, as a long decimal does, is given as its text.
fn value(Cell { json, .. }: &Cell) -> Value {
    const DOUBLE_DIGITS: usize = 17;
    let digits =
        || json.split(['e', 'E']).next().unwrap_or_default().trim_matches(['-', '0', '.']).replace('.', "");
    match serde_json::from_str::<Value>(json) {
        Ok(value) if !value.is_f64() || digits().len() <= DOUBLE_DIGITS => value,
        _ => json.as_str().into(),
    }
}

/// Masks string by string, since a secret made of digits could also match part of a number.
fn masked(value: Value) -> Value {
    match value {
        Value::String(text) => mask(&text).into(),
        Value::Array(items) => items.into_iter().map(masked).collect(),
        Value::Object(members) => members.into_iter().map(|(name, item)| (name, masked(item))).collect(),
        other => other,
    }
}
