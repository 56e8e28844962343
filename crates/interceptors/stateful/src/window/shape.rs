//! What a window reads from an event, and what it writes as a result.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use tailrace_core::settings::Settings;
use tailrace_core::stored::Stored;
use tailrace_core::{BatchBuilder, Event};
use tailrace_json::lex::unquoted;
use tailrace_json::{Scanner, TimeReader, TimeUse};
use xxhash_rust::xxh3::xxh3_64;

use super::fixed::Fixed;

const KEY_BYTES_MAX: usize = 4096;
/// Ends each part of a key. JSON text cannot hold it.
const SEPARATOR: char = '\0';
const AGGREGATES: [&str; 4] = ["count", "sum", "min", "max"];

#[derive(Clone)]
pub struct Shape {
    time: Column,
    times: TimeReader,
    keys: Vec<Column>,
    values: Vec<Column>,
    scanner: Scanner,
}

/// A header, or with a slot in the scanner a JSON field.
#[derive(Clone)]
struct Column {
    name: String,
    slot: Option<usize>,
}

/// One event as a window sees it.
#[derive(Default)]
pub struct Reading {
    pub time: i64,
    /// The JSON text of each part of the key, each followed by [`SEPARATOR`].
    pub key: String,
    values: Vec<Option<Fixed>>,
}

/// What is known of one key in one window.
#[derive(Default, Serialize, Deserialize)]
pub struct Totals {
    events: u64,
    values: Vec<Option<Aggregate>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Aggregate {
    count: u64,
    sum: Fixed,
    min: Fixed,
    max: Fixed,
}

impl Stored for Totals {
    const NAME: &'static str = "window totals";
    const VERSION: u8 = 1;
}

impl Totals {
    /// The totals with one more event, unless a sum overflows.
    pub fn with(mut self, reading: &Reading) -> Option<Self> {
        self.events += 1;
        self.values.resize(reading.values.len(), None);
        for (aggregate, value) in self.values.iter_mut().zip(&reading.values) {
            let Some(value) = *value else { continue };
            let Aggregate { count, sum, min, max } =
                aggregate.unwrap_or(Aggregate { count: 0, sum: Fixed::default(), min: value, max: value });
            let sum = sum.checked_add(value)?;
            *aggregate = Some(Aggregate { count: count + 1, sum, min: min.min(value), max: max.max(value) });
        }
        Some(self)
    }
}

impl Shape {
    pub fn declare(settings: &mut Settings) -> Self {
        let mut scanner = Scanner::default();
        let header = settings.key("timeHeader", "The header that holds the event's time.").text("timestamp");
        let field: Option<String> =
            settings.key("timeField", "The JSON field that holds it instead.").optional();
        if field.is_some() && settings.has("timeHeader") {
            settings.error("timeField", "timeHeader and timeField exclude each other; remove one");
        }
        let time =
            Column { slot: field.as_ref().map(|path| scanner.want(path)), name: field.unwrap_or(header) };
        let times = TimeReader::declare(settings, TimeUse::OneField);
        let mut columns = |key: &str, help: &str| -> Vec<Column> {
            let names: Vec<String> = settings.key(key, help).optional().unwrap_or_default();
            let column =
                |name: String| Column { slot: key.ends_with("Fields").then(|| scanner.want(&name)), name };
            names.into_iter().map(column).collect()
        };
        let mut keys = columns("keyHeaders", "The headers to group by, separated by spaces.");
        keys.extend(columns("keyFields", "The JSON fields to group by, such as `status common.region`."));
        let mut values =
            columns("valueHeaders", "Headers whose numbers get a count, sum, minimum and maximum.");
        values.extend(columns("valueFields", "JSON fields whose numbers get the same."));
        let shape = Self { time, times, keys, values, scanner };
        let mut names = BTreeSet::new();
        if let Some(twice) = shape.result_fields().find(|name| !names.insert(name.clone())) {
            settings.error("type", format!("results would have two fields called \"{twice}\""));
        }
        shape
    }

    /// Names the keys and values. Open windows can go on only while it stays the same.
    pub fn description(&self) -> String {
        let names =
            |columns: &[Column]| columns.iter().map(|c| c.name.as_str()).collect::<Vec<_>>().join(" ");
        format!("keys [{}], values [{}]", names(&self.keys), names(&self.values))
    }

    /// Fills `reading`, or says why the event cannot be counted.
    pub fn read(&mut self, event: Event<'_>, reading: &mut Reading) -> Result<(), String> {
        let mut columns = [&self.time].into_iter().chain(&self.keys).chain(&self.values);
        if columns.any(|column| column.slot.is_some()) && !self.scanner.scan(event.body()) {
            return Err("the body is not JSON".to_owned());
        }
        let time = self.text(&self.time, event).and_then(|text| self.times.millis(&text));
        reading.time = time.ok_or_else(|| {
            format!("the time in \"{}\" is absent, or does not fit timeUnit or timeFormat", self.time.name)
        })?;
        reading.key.clear();
        for column in &self.keys {
            let raw = column.slot.and_then(|slot| self.scanner.field(event.body(), slot));
            match (self.text(column, event), raw.is_some_and(|raw| !raw.starts_with(b"\""))) {
                (Some(text), true) => reading.key.extend(text.chars().filter(|c| !matches!(c, '\r' | '\n'))),
                (text, _) => reading.key += &json(text.as_deref()),
            }
            reading.key.push(SEPARATOR);
        }
        if reading.key.len() > KEY_BYTES_MAX {
            return Err(format!("its key is longer than {KEY_BYTES_MAX} bytes"));
        }
        reading.values.clear();
        for column in &self.values {
            let number = |text: Cow<'_, str>| {
                Fixed::parse(&text).ok_or_else(|| format!("\"{}\" is not a number below 10^26", column.name))
            };
            reading.values.push(self.text(column, event).map(number).transpose()?);
        }
        Ok(())
    }

    /// Adds the result of one key in the window from `start` to `end`. Its offset, and so its id,
    /// depends only on the key.
    pub fn write(&self, (start, end): (i64, i64), key: &str, totals: &Totals, results: &mut BatchBuilder) {
        let parts = || key.split_terminator(SEPARATOR);
        let mut cells = vec![start.to_string(), end.to_string()];
        cells.extend(parts().map(str::to_owned).chain([totals.events.to_string()]));
        for aggregate in &totals.values {
            cells.extend(match aggregate {
                Some(all) => {
                    [all.count.to_string(), all.sum.to_string(), all.min.to_string(), all.max.to_string()]
                }
                None => ["0", "null", "null", "null"].map(str::to_owned),
            });
        }
        let mut body = String::new();
        for (name, cell) in self.result_fields().zip(cells) {
            let _ = write!(body, "{}{}:{cell}", if body.is_empty() { '{' } else { ',' }, json(Some(&name)));
        }
        body.push('}');
        results.push_at(body.as_bytes(), xxh3_64(key.as_bytes()));
        for (column, part) in self.keys.iter().zip(parts()) {
            if column.slot.is_none() && part != "null" {
                results.header(&column.name, &unquoted(part.as_bytes()));
            }
        }
    }

    fn result_fields(&self) -> impl Iterator<Item = String> {
        let flat = |column: &Column| column.name.replace('.', "_");
        let values =
            self.values.iter().flat_map(move |column| AGGREGATES.map(|of| format!("{}_{of}", flat(column))));
        let keys =
            ["window_start", "window_end"].map(str::to_owned).into_iter().chain(self.keys.iter().map(flat));
        keys.chain(["count".to_owned()]).chain(values)
    }

    fn text<'a>(&self, column: &Column, event: Event<'a>) -> Option<Cow<'a, str>> {
        match column.slot {
            Some(slot) => self.scanner.field(event.body(), slot).map(unquoted),
            None => event.header(&column.name),
        }
    }
}

fn json(text: Option<&str>) -> String {
    serde_json::Value::from(text).to_string()
}
