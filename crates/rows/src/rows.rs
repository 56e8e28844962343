//! Filling a table's columns from events.

use arrow_array::{RecordBatch, RecordBatchOptions, make_array};
use arrow_schema::SchemaRef;
use tailrace_core::{Error, Event, Result, Tally};

use crate::column::finish_all;
use crate::cursor::Cursor;
use crate::mapping::position;
use crate::record::{Reading, Record};
use crate::{Format, Mapping, Misfit, Unknown};

/// Where a column's value comes from, other than a JSON field.
enum Part {
    /// The `timestamp` header, or failing that the present.
    Time,
    Headers,
    Body,
    Header(String),
}

/// Rows in the making.
pub struct Rows {
    schema: SchemaRef,
    format: Format,
    record: Record,
    parts: Vec<(usize, Part)>,
    reading: Reading,
    len: usize,
}

impl Rows {
    /// No rows yet. The error says why the mapping cannot fill such a table.
    pub fn new(mapping: &Mapping, schema: SchemaRef) -> Result<Self, String> {
        let mut record = Record::new(schema.fields())?;
        let mut parts = Vec::new();
        for (column, header) in &mapping.header_columns {
            let missing = || format!("headerColumns.{column} names a column that the table does not have");
            let at = position(&schema, column).ok_or_else(missing)?;
            if std::mem::replace(&mut record.from_header[at], true) {
                return Err(format!("headerColumns names the column {column} twice"));
            }
            parts.push((at, Part::Header(header.clone())));
        }
        if mapping.format == Format::Event {
            if position(&schema, "body").is_none() {
                return Err("the table has no column \"body\"; add one, or set format = json".to_owned());
            }
            let all = [("timestamp", Part::Time), ("headers", Part::Headers), ("body", Part::Body)];
            let found = all.into_iter().filter_map(|(name, part)| Some((position(&schema, name)?, part)));
            parts.extend(found.filter(|(at, _)| !record.from_header[*at]));
        }
        let reading = Reading {
            times: mapping.times.clone(),
            ignores_unknown: mapping.unknown == Unknown::Ignore,
            ignored: 0,
            new_names: Vec::new(),
        };
        Ok(Self { schema, format: mapping.format, record, parts, reading, len: 0 })
    }

    /// Adds the event's row, or nothing. `now_millis` is the time of an event that states none.
    pub fn push(&mut self, event: Event<'_>, now_millis: i64) -> Result<(), Misfit> {
        let ignored = self.reading.ignored;
        let result = self.fill(event, now_millis);
        if result.is_ok() {
            self.len += 1;
        } else {
            self.reading.ignored = ignored;
            self.record.columns.iter_mut().for_each(|column| column.truncate(self.len));
        }
        result
    }

    fn fill(&mut self, event: Event<'_>, now_millis: i64) -> Result<(), Misfit> {
        for (at, part) in &self.parts {
            let (column, times) = (&mut self.record.columns[*at], &self.reading.times);
            let name = match part {
                Part::Header(name) => name,
                _ => "timestamp",
            };
            let result = match part {
                Part::Body => column.push_body(event.body(), times),
                Part::Headers => column.push_pairs(event.headers(), times),
                Part::Time | Part::Header(_) => match event.header(name) {
                    // Flume's `timestamp` is in milliseconds, whatever the unit of the body's times.
                    Some(text) => match text.parse().ok().filter(|_| name == "timestamp") {
                        Some(millis) => column.push_millis(millis, times),
                        None => column.push_text(&text, times),
                    },
                    None if matches!(part, Part::Time) => column.push_millis(now_millis, times),
                    None => Ok(()),
                },
            };
            result.map_err(|misfit| misfit.within(column.field.name()))?;
        }
        if self.format == Format::Json {
            let mut cursor = Cursor::new(event.body())?;
            if !cursor.eat(b"{") {
                return Err(Misfit::new("is not a JSON object"));
            }
            self.record.read(&mut cursor, self.len, &mut self.reading)?;
            if cursor.peek().is_some() {
                return Err(Misfit::new("goes on after its JSON object"));
            }
        }
        self.record.complete(self.len)
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// About how much memory the rows take.
    pub fn bytes(&self) -> usize {
        self.record.columns.iter().map(|column| column.bytes()).sum()
    }

    /// Hands over the rows and starts again.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(std::mem::take(&mut self.len)));
        let batch = finish_all(&mut self.record.columns).and_then(|columns| {
            let columns = columns.into_iter().map(make_array).collect();
            RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
        });
        batch.map_err(|cause| Error::fatal(format!("cannot form rows for the table's columns: {cause}")))
    }

    /// Counts the values left out since the last call as `ignored_fields`, and warns of new names.
    pub fn report_unknown(&mut self, tally: &Tally) {
        tally.add("ignored_fields", std::mem::take(&mut self.reading.ignored));
        if !self.reading.new_names.is_empty() {
            let names = std::mem::take(&mut self.reading.new_names).join(", ");
            tracing::warn!("these fields have no column and are left out: {names}; see unknownFields");
        }
    }
}
