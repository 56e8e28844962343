//! The keys that say how events become rows.

use arrow_schema::{DataType, Field, Schema};
use tailrace_core::settings::Settings;
use tailrace_core::{Batch, Event};
use tailrace_log_formats::Scratch;

use crate::cursor::Cursor;
use crate::format::{Format, Parser};
use crate::message::MessageReader;
use crate::schema::{columns_of, map_of, timestamptz};
use crate::time::Times;
use crate::{Growth, Misfit, Unknown};

const AUTO: (&str, Unknown) = ("auto", Unknown::Auto);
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
    pub(crate) parser: Parser,
    pub(crate) times: Times,
}

impl Mapping {
    /// Declares and reads the keys of a sink that adds no columns.
    pub fn declare(settings: &mut Settings) -> Self {
        Self::declare_with(settings, |settings| {
            let help = "For a field without a column: keep it in `_rest` if the table has that, leave it out, or \
                dead-letter the event.";
            (settings.key("unknownFields", help).choice([AUTO, IGNORE, REJECT]), 0)
        })
    }

    /// Declares and reads the keys of a sink that adds columns from [`Self::grow`].
    pub fn declare_growing(settings: &mut Settings) -> Self {
        Self::declare_with(settings, |settings| {
            let help = "For a field without a column: leave it out, dead-letter the event, or add one. `auto` adds \
                one to an inferred table, and elsewhere keeps the field in `_rest` if the table has that.";
            let unknown =
                settings.key("unknownFields", help).choice([AUTO, IGNORE, REJECT, ("add", Unknown::Add)]);
            let help =
                "The most columns, nested ones included, that fields found in events may bring a table to.";
            (unknown, settings.key("maxColumns", help).within(1..=10_000, 200))
        })
    }

    fn declare_with(settings: &mut Settings, growth: fn(&mut Settings) -> (Unknown, usize)) -> Self {
        let (format, parser) = Format::declare(settings);
        let (unknown, max_columns) = growth(settings);
        let header_columns = settings.family("headerColumns.<column>", "The header that fills this column.");
        if format == Format::Json {
            crate::zones::report_differing(settings);
        }
        Self { format, unknown, max_columns, header_columns, parser, times: Times::declare(settings) }
    }

    /// The columns of a new table, those of `headerColumns` included, unless only events can tell them.
    pub fn columns(&self) -> Option<Schema> {
        match &self.parser {
            Parser::None => Some(self.event_schema()),
            Parser::Line(format) if !format.columns().is_empty() => {
                Some(self.with_header_columns(columns_of(format)))
            }
            Parser::Message(schemas) => {
                let own = schemas.fixed().map(|writer| &writer.columns).filter(|own| !own.is_empty())?;
                Some(self.with_header_columns(own.iter().map(|field| Field::clone(field)).collect()))
            }
            Parser::Json | Parser::Line(_) => None,
        }
    }

    /// Whether a body is of this format, and if not, where it fails. It builds no columns.
    pub fn try_body(&self, body: &[u8]) -> Result<(), Misfit> {
        match &self.parser {
            Parser::None => Ok(()),
            Parser::Message(_) => Batch::of([body]).iter().try_for_each(|event| self.try_event(event)),
            Parser::Json => Cursor::whole_object(body).map(drop).ok_or_else(Misfit::not_an_object),
            Parser::Line(format) => {
                format.parse(body, 0, &mut Scratch::default()).map(drop).map_err(Misfit::unparsed)
            }
        }
    }

    /// The same for an event, whose headers may hold its schema.
    pub fn try_event(&self, event: Event<'_>) -> Result<(), Misfit> {
        match &self.parser {
            Parser::Message(schemas) => {
                MessageReader::new(schemas).object(event, &mut self.times.clone()).map(drop)
            }
            _ => self.try_body(event.body()),
        }
    }

    /// Has timestamp columns refuse the last 999 milliseconds of 1969. ORC stores those just like the times a
    /// second later.
    pub fn refuse_end_of_1969(&mut self) {
        self.times.refuses_end_of_1969 = true;
    }

    /// Fetches the schemas that these events name. The error is that of a registry which cannot be asked, and a
    /// sink gets it this way before it has done anything that a retry would not undo.
    pub fn fetch_schemas<'a>(&self, events: impl Iterator<Item = Event<'a>>) -> tailrace_core::Result<()> {
        if let Parser::Message(schemas) = &self.parser {
            let mut reader = MessageReader::new(schemas);
            for misfit in events.filter_map(|event| reader.writer_of(event).err()) {
                misfit.reason()?;
            }
        }
        Ok(())
    }

    /// The columns of a new table for [`Format::Event`].
    pub fn event_schema(&self) -> Schema {
        self.with_header_columns(vec![
            Field::new("timestamp", timestamptz(), true),
            Field::new("headers", map_of(DataType::Utf8, DataType::Utf8), true),
            Field::new("body", DataType::Utf8, true),
        ])
    }

    fn with_header_columns(&self, mut fields: Vec<Field>) -> Schema {
        fields.extend(self.missing_header_columns(&Schema::new(fields.clone())));
        Schema::new(fields)
    }

    /// Whether a field without a column gets one in such a table.
    pub fn adds_columns(&self, growth: &Growth) -> bool {
        self.unknown == Unknown::Add || (self.unknown == Unknown::Auto && growth.is_inferred)
    }

    /// The columns of `headerColumns` that `known` lacks.
    pub fn missing_header_columns(&self, known: &Schema) -> Vec<Field> {
        let missing = self.header_columns.iter().filter(|(column, _)| position(known, column).is_none());
        let kind = |header: &str| if header == "timestamp" { timestamptz() } else { DataType::Utf8 };
        missing.map(|(column, header)| Field::new(column, kind(header), true)).collect()
    }
}

/// The column of this name, or failing that of this name in another letter case.
pub(crate) fn position(schema: &Schema, name: &str) -> Option<usize> {
    let mut names = schema.fields().iter().map(|field| field.name());
    let exact = names.clone().position(|known| known == name);
    exact.or_else(|| names.position(|known| known.eq_ignore_ascii_case(name)))
}
