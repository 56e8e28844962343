//! What a source and a sink offer to `tailrace test`, which runs their own code on a sample and delivers nothing.

use std::path::PathBuf;

use crate::{Batch, Event, Result};

/// A source that is open on a [`Sample`].
pub trait SampleReader {
    /// The next events, and for each the number of the line on which it starts. `None` follows the last.
    /// An empty batch says that the input pauses.
    fn read(&mut self) -> Result<Option<(Batch, Vec<u64>)>>;
}

/// A source's way to cut a stream into events.
pub trait SampleCutter {
    /// The events that these further bytes complete. An error is one that would end the stream.
    fn cut(&mut self, bytes: &[u8], is_last: bool) -> Result<Batch>;
}

/// What a source reads in place of its own input.
#[derive(Debug, Clone)]
pub struct Sample {
    /// A file, alone in a temporary folder. It is whole if the source is opened with `until_idle`, and otherwise may
    /// still grow. The source may write in that folder, and nowhere else.
    pub file: PathBuf,
    /// The absolute path of the file that it is a copy of, if there is one.
    pub original: Option<PathBuf>,
}

/// Makes the rows that a sink would write. It may read the sink's destination, and changes nothing there.
pub trait Previewer {
    /// One preview for each event. Columns that earlier events would have given a table stay for later calls.
    fn preview(&mut self, events: &[Event<'_>], unix_millis: i64) -> Vec<Preview>;
}

/// What a sink that writes rows would make of an event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preview {
    /// Where the columns came from.
    pub columns: Columns,
    /// Why they are not those of an existing table, if the sink looked for one.
    pub remark: Option<String>,
    /// The row, or why there is none.
    pub row: Row,
}

/// Where the columns of a [`Preview`] came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Columns {
    /// The table at the destination, with any that the sink would add to it.
    Table,
    /// The sink's keys.
    Configuration,
    /// The events of the sample.
    Sample,
    /// Nowhere: they cannot be read, or the sink has none and only says whether it takes the event.
    Unknown,
}

/// An event's row, or why there is none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Row {
    /// A value for each column.
    Cells(Vec<Cell>),
    /// The event would be a dead letter, for this reason.
    Rejected(String),
    /// The sink would fail with this error, and the event would wait in its channel.
    Blocked(String),
    /// That cannot be said without the columns.
    Unknown,
}

/// One value of a row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cell {
    /// The column's name.
    pub column: String,
    /// The column's type, for people to read.
    pub kind: String,
    /// The value as JSON text.
    pub json: String,
}
