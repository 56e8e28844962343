//! `list` and `show`, and the lines in which the other commands report.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;
use tailrace_core::{Event, counted, printable};

use super::store::{Store, letter_object, time};
use crate::event_view::header_lines;
use crate::records::Output;

/// Reasons may quote a header, so there can be as many as events. Further ones share a row.
const ROWS_MAX: usize = 1000;

#[derive(Default)]
struct Row {
    count: u64,
    first: u64,
    last: u64,
    latest_millis: i64,
}

pub fn list(store: &Store<'_>, output: &mut Output) -> Result<()> {
    let mut rows = BTreeMap::new();
    for letters in store.selected()? {
        let letters = letters?;
        let numbers = letters.numbers();
        let mut key = (letters.by, letters.reason);
        if rows.len() >= ROWS_MAX && !rows.contains_key(&key) {
            key.1 = "other reasons".to_owned();
        }
        let row = rows.entry(key).or_insert(Row { first: numbers.start, ..Row::default() });
        row.count += numbers.end - numbers.start;
        (row.last, row.latest_millis) = (numbers.end - 1, letters.unix_millis);
    }
    for ((by, reason), Row { count, first, last, latest_millis }) in rows {
        let (channel, latest, events) = (store.channel, time(latest_millis), counted(count, "event"));
        let text = format!(
            "channel {channel}, {by}: {events} from number {first} to {last}, the latest at {latest}: {reason}"
        );
        let object = json!({
            "sink": by.sink(), "source": by.source(), "count": count, "first": first, "last": last,
            "latest": latest, "reason": reason,
        });
        output.print(channel, &printable(text), object)?;
    }
    Ok(())
}

pub fn show(store: &Store<'_>, output: &mut Output) -> Result<()> {
    for letters in store.selected()? {
        let letters = letters?;
        let (channel, by, reason, time) =
            (store.channel, &letters.by, &letters.reason, time(letters.unix_millis));
        for (event, number) in letters.batch.iter().zip(letters.first..) {
            let title = format!("channel {channel}, number {number}, refused by {by} at {time}: {reason}");
            output.print(channel, &event_text(&title, event), letter_object(&letters, number, event))?;
        }
    }
    Ok(())
}

pub fn event_text(title: &str, event: Event<'_>) -> String {
    format!("{}{}\n  body {}", printable(title), header_lines(event), printable(event.body()))
}

/// What a command has done with one channel's letters: a line of text for each figure, or one JSON object.
#[derive(Default)]
pub struct Report {
    lines: Vec<String>,
    object: serde_json::Map<String, serde_json::Value>,
}

impl Report {
    /// Adds a figure under the JSON field `name`. In the text, `fate` follows the number of events.
    pub fn add(&mut self, name: &str, events: u64, fate: impl std::fmt::Display) {
        let earlier = self.object.get(name).and_then(serde_json::Value::as_u64).unwrap_or(0);
        self.object.insert(name.to_owned(), (earlier + events).into());
        if events > 0 {
            self.lines.push(format!("{} {fate}", counted(events, "event")));
        }
    }

    /// Adds the selected letters that an earlier command has asked for.
    pub fn add_claimed(&mut self, events: u64) {
        self.add("claimed", events, "left to an earlier command, which the agent has yet to carry out");
    }

    pub fn set(&mut self, name: &str, value: impl Into<serde_json::Value>) {
        self.object.insert(name.to_owned(), value.into());
    }

    /// Prints nothing if every figure is zero.
    pub fn print(self, channel: &str, output: &mut Output) -> Result<()> {
        if !self.lines.is_empty() {
            let lines: Vec<_> =
                self.lines.iter().map(|line| printable(format!("channel {channel}: {line}"))).collect();
            output.print(channel, &lines.join("\n"), self.object.into())?;
        }
        Ok(())
    }
}
