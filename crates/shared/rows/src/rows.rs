//! Filling a table's columns from events.

use std::borrow::Cow;
use std::mem::take;

use arrow_array::{RecordBatch, RecordBatchOptions, make_array};
use arrow_schema::{Fields, SchemaRef};
use tailrace_core::{Count, ErrorKind, Event, Result, Tally};

use crate::column::{Record, finish_all};
use crate::cursor::Cursor;
use crate::format::Parser;
use crate::growth::{Growth, Room, Site};
use crate::limits::{Nulls, too_deep};
use crate::line::LineReader;
use crate::mapping::position;
use crate::message::MessageReader;
use crate::misfit::shown_name;
use crate::place::{Mode, Placer};
use crate::reading::Reading;
use crate::{Format, Mapping, Misfit, REST, Unknown};

/// A sink counts by column under at most this many names, since those come from events.
const COUNT_NAMES_MAX: usize = 200;
/// See [`Rows::is_full`].
const FULL_BYTES: usize = 8 << 20;

/// Where a column's value comes from, other than a field.
enum Part {
    /// The `timestamp` header, or failing that the present.
    Time,
    Headers,
    Body,
    Header(String),
}

/// How the fields of a body are read.
enum Reader {
    None,
    Json,
    Line(Box<LineReader>),
    Message(MessageReader),
}

/// Rows in the making.
pub struct Rows {
    schema: SchemaRef,
    reader: Reader,
    record: Record,
    parts: Vec<(usize, Part)>,
    reading: Reading,
    growth: Growth,
    room: Room,
    /// The values that finished rows have in each sibling, until they are reported.
    sibling_values: std::collections::BTreeMap<String, u64>,
    len: usize,
    /// About how much memory the rows' nulls take.
    null_bytes: usize,
}

impl Rows {
    /// No rows yet, for a table whose columns stay as they are. The error says why the mapping cannot fill it.
    pub fn new(mapping: &Mapping, schema: SchemaRef) -> Result<Self, String> {
        Self::growing(mapping, schema, &Growth::default())
    }

    /// The same for a table that the sink can change.
    pub fn growing(mapping: &Mapping, schema: SchemaRef, growth: &Growth) -> Result<Self, String> {
        let root = Site { is_inferred: growth.is_inferred, ..Site::default() };
        let mut record = Record::new(schema.fields(), root, growth)?;
        let mut parts: Vec<(usize, Part)> = Vec::new();
        let is_filled = |parts: &[(usize, Part)], at| parts.iter().any(|(filled, _)| *filled == at);
        for (column, header) in &mapping.header_columns {
            let missing = || format!("headerColumns.{column} names a column that the table does not have");
            let at = position(&schema, column).ok_or_else(missing)?;
            if is_filled(&parts, at) {
                return Err(format!("headerColumns names the column {column} twice"));
            }
            parts.push((at, Part::Header(header.clone())));
        }
        record.rest = record.rest.filter(|at| !is_filled(&parts, *at));
        if mapping.format == Format::Event {
            if position(&schema, "body").is_none() {
                return Err("the table has no column \"body\"; add one, or set format = json".to_owned());
            }
            for (name, part) in [("timestamp", Part::Time), ("headers", Part::Headers), ("body", Part::Body)]
            {
                if let Some(at) = position(&schema, name).filter(|at| !is_filled(&parts, *at)) {
                    parts.push((at, part));
                }
            }
        }
        let unknown = match mapping.unknown {
            _ if mapping.adds_columns(growth) => Unknown::Add,
            Unknown::Auto if record.rest.is_none() => Unknown::Ignore,
            stated => stated,
        };
        let times = mapping.times.clone();
        Ok(Self {
            reader: match &mapping.parser {
                Parser::None => Reader::None,
                Parser::Json => Reader::Json,
                Parser::Message(schemas) => Reader::Message(MessageReader::new(schemas)),
                Parser::Line(format) => Reader::Line(Box::new(LineReader::new(format, &record))),
            },
            reading: Reading {
                times,
                unknown,
                has_schema: matches!(mapping.parser, Parser::Message(_)),
                counts: Default::default(),
                nulls: Nulls::default(),
                new_names: Vec::new(),
            },
            growth: growth.clone(),
            room: Room::new(schema.fields(), growth, mapping.max_columns),
            schema,
            record,
            parts,
            sibling_values: Default::default(),
            len: 0,
            null_bytes: 0,
        })
    }

    /// Adds the event's row, or nothing. `now_millis` is the time of an event that states none.
    #[inline]
    pub fn push(&mut self, event: Event<'_>, now_millis: i64) -> Result<(), Misfit> {
        self.push_as(Mode::Settle, event, now_millis)
    }

    /// Like [`Self::push`], but an event for which the table should grow first is a misfit that
    /// [needs columns](Misfit::needs_columns).
    #[inline]
    pub fn offer(&mut self, event: Event<'_>, now_millis: i64) -> Result<(), Misfit> {
        self.push_as(Mode::Ask, event, now_millis)
    }

    fn push_as(&mut self, mode: Mode, event: Event<'_>, now_millis: i64) -> Result<(), Misfit> {
        if matches!(self.reader, Reader::Message(_))
            && self.attempt(event, now_millis, |rows| rows.decode(event)).is_ok()
        {
            return Ok(());
        }
        self.read_or_place(mode, event, now_millis)
    }

    /// Adds the row of a text, or of a message by way of JSON.
    #[inline]
    pub(crate) fn read_or_place(
        &mut self,
        mode: Mode,
        event: Event<'_>,
        now_millis: i64,
    ) -> Result<(), Misfit> {
        let Err(misfit) = self.attempt(event, now_millis, |rows| rows.read(event, now_millis)) else {
            return Ok(());
        };
        if misfit.is_final() {
            return Err(misfit);
        }
        match self.object_in(event, now_millis) {
            Some(object) => self.attempt(event, now_millis, |rows| rows.place(mode, &object)),
            None if matches!(self.reader, Reader::Json) && tailrace_json::is_too_deep(event.body()) => {
                Err(too_deep())
            }
            None => Err(misfit),
        }
    }

    /// Adds and widens columns until they hold the event, and keeps no row. Only [`Self::fields`] may follow.
    pub(crate) fn grow(&mut self, event: Event<'_>) {
        if let Some(object) = self.object_in(event, 0) {
            // An event that no column can help is refused again when it is written.
            drop(self.attempt(event, 0, |rows| rows.place(Mode::Grow, &object)));
            self.clear();
        }
    }

    /// The columns as they are by now.
    pub(crate) fn fields(&self) -> Fields {
        self.record.fields()
    }

    pub(crate) fn clear(&mut self) {
        (self.len, self.null_bytes) = (0, 0);
        self.drop_unfinished_row();
    }

    /// The fields of the body as one valid JSON object, if it has fields and parses.
    fn object_in<'a>(&mut self, event: Event<'a>, now_millis: i64) -> Option<Cow<'a, str>> {
        match &mut self.reader {
            Reader::None => None,
            Reader::Message(messages) => Some(
                Cursor::whole_object(messages.object(event, &mut self.reading.times).ok()?)?
                    .to_owned()
                    .into(),
            ),
            Reader::Json => Cursor::whole_object(event.body()).map(Cow::from),
            Reader::Line(lines) => {
                lines.object(event.body(), now_millis, &self.record, &self.reading.times).map(Cow::from)
            }
        }
    }

    /// Adds a row whose fields `fill` takes from the body, or leaves everything as it was.
    #[inline]
    fn attempt(
        &mut self,
        event: Event<'_>,
        now_millis: i64,
        fill: impl FnOnce(&mut Self) -> Result<(), Misfit>,
    ) -> Result<(), Misfit> {
        let before = (self.reading.counts, self.reading.times.rounded);
        self.reading.nulls = Nulls::default();
        let result = self.fill_parts(event, now_millis).and_then(|()| {
            fill(self)?;
            self.record.complete(self.len, &mut self.reading.nulls)
        });
        if result.is_ok() {
            self.len += 1;
            self.null_bytes += self.reading.nulls.bytes();
        } else {
            (self.reading.counts, self.reading.times.rounded) = before;
            self.drop_unfinished_row();
        }
        result
    }

    fn drop_unfinished_row(&mut self) {
        for column in &mut self.record.columns {
            column.truncate(self.len);
        }
    }

    fn fill_parts(&mut self, event: Event<'_>, now_millis: i64) -> Result<(), Misfit> {
        for (at, part) in &self.parts {
            let (column, times) = (&mut self.record.columns[*at], &mut self.reading.times);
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
                        None => {
                            // A header is text, even if it is spelled like a typed time of a body.
                            let typed = take(&mut times.typed);
                            let result = column.push_text(&text, times);
                            times.typed = typed;
                            result
                        }
                    },
                    None if matches!(part, Part::Time) => column.push_present(now_millis, times),
                    None => Ok(()),
                },
            };
            result.map_err(|misfit| misfit.within(column.field.name()))?;
            self.record.from_header[*at] = column.len() > self.len;
        }
        Ok(())
    }

    /// The direct pass of Avro and protobuf.
    fn decode(&mut self, event: Event<'_>) -> Result<(), Misfit> {
        if let Reader::Message(messages) = &mut self.reader {
            messages.fill(event, &mut self.record, self.len, &mut self.reading)?;
        }
        self.fill_rest(None)
    }

    #[cfg(test)]
    pub(crate) fn has_written_json(&self) -> bool {
        matches!(&self.reader, Reader::Message(messages) if messages.has_written_json())
    }

    /// The one pass that is enough for a body that fits.
    #[inline]
    fn read(&mut self, event: Event<'_>, now_millis: i64) -> Result<(), Misfit> {
        let Self { reader, record, reading, len, .. } = self;
        match reader {
            Reader::None => return Ok(()),
            Reader::Json => record.read_whole(event.body(), *len, reading)?,
            Reader::Message(messages) => {
                record.read_whole(messages.object(event, &mut reading.times)?, *len, reading)?
            }
            Reader::Line(lines) => lines.read(event.body(), now_millis, record, *len, reading)?,
        }
        self.fill_rest(None)
    }

    #[cold]
    fn place(&mut self, mode: Mode, object: &str) -> Result<(), Misfit> {
        let goes_by_words = !matches!(self.reader, Reader::Line(_));
        let Self { record, reading, growth, room, len, .. } = self;
        let mut placer =
            Placer { mode, growth, room, reading, has_rest: record.rest.is_some(), goes_by_words };
        let left = placer.object(record, object, *len)?;
        self.fill_rest(left.as_deref())
    }

    #[inline]
    fn fill_rest(&mut self, left: Option<&str>) -> Result<(), Misfit> {
        let Some(at) = self.record.rest else { return Ok(()) };
        let column = &mut self.record.columns[at];
        if left.is_none() && column.field.is_nullable() {
            return Ok(());
        }
        column.push_text(left.unwrap_or("{}"), &mut self.reading.times).map_err(|misfit| misfit.within(REST))
    }

    /// After a row was added: the positions, in order, of the columns that its event does not mention. Any other
    /// null in the row is one that the event states.
    pub fn missing(&self) -> &[usize] {
        &self.record.missing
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

    /// Whether the rows should be [finished](Self::finish) before another is added. Nulls, and headers that a
    /// batch holds only once, can take far more memory than the events do. It is cheap to ask after each row.
    #[inline]
    pub fn is_full(&self) -> bool {
        let of_parts: usize = self.parts.iter().map(|(at, _)| self.record.columns[*at].bytes()).sum();
        // Defaults and empty records take no bytes in a body. Adding up every column is too slow for each row.
        let weighs_all = matches!(self.reader, Reader::Message(_)) && self.len.is_multiple_of(16);
        self.null_bytes + of_parts >= FULL_BYTES || (weighs_all && self.bytes() >= FULL_BYTES)
    }

    /// Returns the rows and starts again.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        self.null_bytes = 0;
        self.record.visit_siblings(&mut |sibling| {
            *self.sibling_values.entry(sibling.site.path.clone()).or_default() += sibling.not_null() as u64;
        });
        let options = RecordBatchOptions::new().with_row_count(Some(take(&mut self.len)));
        let batch = finish_all(&mut self.record.columns).and_then(|columns| {
            let columns = columns.into_iter().map(make_array).collect();
            RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
        });
        batch.map_err(|cause| {
            ErrorKind::Bug.fatal(format!("cannot form rows for the table's columns: {cause}"))
        })
    }

    /// Counts the values since the last call that are not in their own column as they came, and warns of
    /// fields that are left out. Values in siblings are known once their rows are finished.
    pub fn report(&mut self, tally: &Tally) {
        let counts = take(&mut self.reading.counts);
        tally.add_figure("ignored_fields", counts.ignored);
        tally.add_figure("fields_in_rest", counts.in_rest);
        tally.add_figure("rounded_times", take(&mut self.reading.times.rounded));
        for (column, values) in take(&mut self.sibling_values) {
            if count_column(tally, "values_in_sibling", &column, values) {
                tracing::warn!(
                    "some values have another type than their column, and go to its sibling {}; read both \
                     columns, and for codes in CSV files set deserializer.textColumns",
                    shown_name(&column)
                );
            }
        }
        if !self.reading.new_names.is_empty() {
            let names = take(&mut self.reading.new_names).join(", ");
            tracing::warn!(
                "these fields have no column and are left out: {names}; a string column called _rest would keep \
                 them, and see unknownFields"
            );
        }
    }
}

/// Raises the count `WHAT:COLUMN`, or just `WHAT` once the tally has many names. Says whether the former is new.
pub fn count_column(tally: &Tally, what: &'static str, column: &str, amount: u64) -> bool {
    let count = Count::figure(format!("{what}:{}", shown_name(column)));
    let is_new = amount > 0 && tally.get(count.clone()) == 0;
    let has_room = !is_new || tally.counts().len() < COUNT_NAMES_MAX;
    tally.add(if has_room { count } else { Count::figure(what) }, amount);
    is_new && has_room
}
