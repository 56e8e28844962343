//! The columns of a sink's files, and the rows that are being made for them.
//!
//! Inferred columns are kept in the channel, and are only ever added to. So a column has one type in all the files
//! under a path, whatever the events after a restart look like.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use tailrace_columnar::{Writer, spool};
use tailrace_core::sink::{Recorder, State};
use tailrace_core::stored::Stored;
use tailrace_core::{Batch, Context, ErrorKind, Event, Reason, Result, Tally, printable};
use tailrace_formats::Columnar;
use tailrace_rows::{Growth, Mapping, Rows};

use super::keys::{Origin, TableKeys};
use crate::records::{COLUMNS_KEY, InferredColumns};

pub(super) struct Columns {
    layout: Columnar,
    mapping: Mapping,
    growth: Growth,
    /// Where inferred columns are in the sink's state.
    key: String,
    /// There are none until a table has been read, or an event has shown some.
    current: Option<(SchemaRef, Rows)>,
    tally: Tally,
}

impl Columns {
    pub fn new(keys: &TableKeys, tally: Tally) -> Result<Self> {
        let growth = keys.growth();
        let key = format!("{COLUMNS_KEY}{}", keys.root);
        let mut columns =
            Self { layout: keys.layout, mapping: keys.mapping.clone(), growth, key, current: None, tally };
        if let Origin::Stated(schema) = &keys.origin {
            columns.set(schema.clone())?;
        }
        Ok(columns)
    }

    /// The events that should become rows.
    pub fn without_blanks<'a>(&self, batch: &'a Batch) -> Cow<'a, Batch> {
        self.mapping.without_blanks(batch, &self.tally)
    }

    /// Goes on with the columns that earlier instances inferred.
    pub fn restore(&mut self, state: &State) -> Result<()> {
        let Some(stored) = state.get(&self.key).filter(|_| self.growth.is_inferred) else { return Ok(()) };
        let known = spool::decode(&InferredColumns::from_bytes(stored)?.0);
        let known = known.ok_or_else(|| ErrorKind::Damage.fatal("the stored columns are unreadable"))?;
        // `headerColumns` may have been added to.
        let grown = self.mapping.grow(known.schema_ref(), &self.growth, &[]).map_err(unusable)?;
        self.set(Arc::new(Schema::new(grown.fields)))
    }

    /// Makes later rows with these columns. Earlier ones must have been taken.
    pub fn set(&mut self, schema: SchemaRef) -> Result<()> {
        // Once rows are in a spool the channel lets go of them, so it must be certain that a file can hold them.
        Writer::new(self.layout, &schema, &mut std::io::sink()).map_err(|why| unusable(why.to_string()))?;
        let rows = Rows::growing(&self.mapping, schema.clone(), &self.growth).map_err(unusable)?;
        self.current = Some((schema, rows));
        Ok(())
    }

    /// Infers the first columns from these events, unless there are some.
    pub fn infer<'a>(
        &mut self,
        events: impl Iterator<Item = Event<'a>>,
        recorder: &mut dyn Recorder,
    ) -> Result<()> {
        if self.current.is_some() {
            return Ok(());
        }
        let events: Vec<_> = events.collect();
        self.mapping.fetch_schemas(events.iter().copied())?;
        match self.mapping.infer(&self.growth, &events).map_err(unusable)? {
            Some(fields) => self.keep(Schema::new(fields), recorder),
            None => Ok(()),
        }
    }

    /// Adds the columns that these events need.
    pub fn grow(&mut self, events: &[Event<'_>], recorder: &mut dyn Recorder) -> Result<()> {
        let Some((known, _)) = &self.current else { return Ok(()) };
        // An event whose schema cannot be fetched gets no columns, and the registry may be back when it is written.
        for misfit in events.iter().filter_map(|event| self.mapping.try_event(*event).err()) {
            misfit.reason()?;
        }
        // Without its schema an event would add no columns, or columns of the types that its values suggest.
        self.mapping.fetch_schemas(events.iter().copied())?;
        let grown = self.mapping.grow(known, &self.growth, events).map_err(unusable)?;
        if grown.fields == *known.fields() {
            return Ok(());
        }
        self.keep(Schema::new(grown.fields), recorder)?;
        tracing::info!("added the columns {}", printable(grown.added.join(", ")));
        self.tally.add_figure("columns_added", grown.added.len() as u64);
        Ok(())
    }

    /// Why an event that has given no first columns is a dead letter.
    pub fn reason_for_none(&self, event: Event<'_>) -> Result<Reason> {
        match self.mapping.try_event(event) {
            Err(misfit) => misfit.reason(),
            Ok(()) => Err(ErrorKind::Server.retry("the schema of an event could not be read in time")),
        }
    }

    pub fn rows(&mut self) -> Option<&mut Rows> {
        self.current.as_mut().map(|(_, rows)| rows)
    }

    /// The rows so far, if there are any, and how much memory they take.
    pub fn take_rows(&mut self) -> Result<Option<(RecordBatch, u64)>> {
        let Some((_, rows)) = self.current.as_mut().filter(|(_, rows)| !rows.is_empty()) else {
            return Ok(None);
        };
        let bytes = rows.bytes() as u64;
        let batch = rows.finish()?;
        rows.report(&self.tally);
        Ok(Some((batch, bytes)))
    }

    /// Records inferred columns before any file can have them.
    fn keep(&mut self, schema: Schema, recorder: &mut dyn Recorder) -> Result<()> {
        let schema = Arc::new(schema);
        let block = spool::encode(&RecordBatch::new_empty(schema.clone()));
        let stored = InferredColumns(block.context(|| "cannot encode the columns".to_owned())?);
        // In this order, columns that no file can have are not stored, where they would stop every later start.
        self.set(schema)?;
        recorder.record([(self.key.clone(), Some(stored.to_bytes()?))].into())
    }
}

fn unusable(why: String) -> tailrace_core::Error {
    ErrorKind::Configuration.retry(why)
}
