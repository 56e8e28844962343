//! The keys that say how events become rows.

use arrow_schema::{DataType, Field, Schema};
use tailrace_core::Event;
use tailrace_core::settings::Settings;

use crate::infer::Shape;
use crate::schema::{map_of, timestamptz};
use crate::time::Times;

/// What a row is made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// The event's time, headers and body.
    Event,
    /// The fields of the JSON object in the body.
    Json,
}

/// What becomes of a JSON field that has no column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unknown {
    /// It is left out, counted and named in a warning.
    Ignore,
    /// The event is a misfit.
    Reject,
    /// The event is a misfit until the sink has added the column.
    Add,
}

const IGNORE: (&str, Unknown) = ("ignore", Unknown::Ignore);
const REJECT: (&str, Unknown) = ("reject", Unknown::Reject);

/// How events become rows.
#[derive(Clone)]
pub struct Mapping {
    /// What a row is made from.
    pub format: Format,
    /// What becomes of a field without a column.
    pub unknown: Unknown,
    /// The most columns that inference may bring a table to.
    pub max_columns: usize,
    /// Each column that a header fills, and that header.
    pub(crate) header_columns: Vec<(String, String)>,
    pub(crate) times: Times,
}

impl Mapping {
    /// Declares and reads the keys of a sink that adds no columns.
    pub fn declare(settings: &mut Settings) -> Self {
        Self::declare_with(settings, |settings| {
            let help = "For a JSON field without a column: count it and go on, or dead-letter the event.";
            (settings.key("unknownFields", help).choice([IGNORE, REJECT]), 0)
        })
    }

    /// Declares and reads the keys of a sink that adds columns from [`Self::new_fields`].
    pub fn declare_growing(settings: &mut Settings) -> Self {
        Self::declare_with(settings, |settings| {
            let help =
                "For a JSON field without a column: count it and go on, dead-letter the event, or add one.";
            let unknown = settings.key("unknownFields", help).choice([IGNORE, REJECT, ("add", Unknown::Add)]);
            let help = "The most columns that fields found in events may bring a table to.";
            (unknown, settings.key("maxColumns", help).within(1..=10_000, 200))
        })
    }

    fn declare_with(settings: &mut Settings, growth: fn(&mut Settings) -> (Unknown, usize)) -> Self {
        let help = "`event` fills `timestamp`, `headers` and `body`; `json` fills a column from each field.";
        let format = settings.key("format", help).choice([("event", Format::Event), ("json", Format::Json)]);
        let (unknown, max_columns) = growth(settings);
        let header_columns = settings.family("headerColumns.<column>", "The header that fills this column.");
        Self { format, unknown, max_columns, header_columns, times: Times::declare(settings) }
    }

    /// The columns of a new table for [`Format::Event`].
    pub fn event_schema(&self) -> Schema {
        let mut fields = vec![
            Field::new("timestamp", timestamptz(), true),
            Field::new("headers", map_of(DataType::Utf8, DataType::Utf8), true),
            Field::new("body", DataType::Utf8, true),
        ];
        fields.extend(self.missing_header_columns(&Schema::new(fields.clone())));
        Schema::new(fields)
    }

    /// The columns that `known` lacks for the mapped headers and for these events' fields, in order of
    /// appearance and up to [`Self::max_columns`] in all. A field that is always null gives none.
    pub fn new_fields<'a>(&self, known: &Schema, events: impl Iterator<Item = Event<'a>>) -> Vec<Field> {
        let mut found = self.missing_header_columns(known);
        if self.format == Format::Json {
            let mut shape = Shape::default();
            events.for_each(|event| shape.see(event.body(), known.fields().len() + self.max_columns));
            let headers = Schema::new(found.clone());
            let is_new =
                |field: &Field| [known, &headers].iter().all(|of| position(of, field.name()).is_none());
            found.splice(..0, shape.fields().into_iter().filter(is_new));
        }
        let room = self.max_columns.saturating_sub(known.fields().len());
        found.truncate(room);
        found
    }

    fn missing_header_columns(&self, known: &Schema) -> Vec<Field> {
        let missing = self.header_columns.iter().filter(|(column, _)| position(known, column).is_none());
        let kind = |header: &str| if header == "timestamp" { timestamptz() } else { DataType::Utf8 };
        missing.map(|(column, header)| Field::new(column, kind(header), true)).collect()
    }
}

/// The column of this name, or failing that of this name in another letter case.
pub(crate) fn position(schema: &Schema, name: &str) -> Option<usize> {
    position_among(schema.fields().iter().map(|field| field.name().as_str()), name)
}

pub(crate) fn position_among<'a>(
    mut names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Option<usize> {
    let exact = names.clone().position(|known| known == name);
    exact.or_else(|| names.position(|known| known.eq_ignore_ascii_case(name)))
}
