//! Parquet and ORC files, and the [spool] in which their rows wait.
//!
//! Neither format can be cut back to a checkpoint: a file is unreadable without its footer, and a row group that
//! ended at each checkpoint would be too small to read quickly. So a sink appends rows to a spool, which can be
//! cut back, and makes the file from it with a [`Writer`] when it rolls.

mod conform;
mod orc;
mod parquet;
pub mod spool;

use std::io::{self, Write};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use tailrace_formats::{Columnar, ColumnarType};

/// The size of a row group or a stripe, and so about the most memory that a [`Writer`] takes.
const GROUP_BYTES: usize = 64 << 20;

/// Writes one file. After an error it must be dropped.
pub struct Writer<'a> {
    file: Box<dyn File + 'a>,
    group_bytes: usize,
    has_open_group: bool,
}

/// What differs between the formats. A *group* is a row group or a stripe.
trait File {
    /// Adds rows to the open group.
    fn write(&mut self, rows: &RecordBatch) -> io::Result<()>;

    /// About how large that group would be in the file.
    fn group_bytes(&self) -> usize;

    fn end_group(&mut self) -> io::Result<()>;

    /// Writes the footer.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

impl<'a> Writer<'a> {
    /// Begins a file with these columns.
    pub fn new(layout: Columnar, columns: &SchemaRef, out: &'a mut (dyn Write + Send)) -> io::Result<Self> {
        let file: Box<dyn File> = match layout.file_type {
            ColumnarType::Parquet => Box::new(parquet::Writer::new(layout, columns, out)?),
            ColumnarType::Orc => Box::new(orc::Writer::new(layout.codec, columns, out)?),
        };
        Ok(Self { file, group_bytes: GROUP_BYTES, has_open_group: false })
    }

    /// Ends row groups and stripes at this size in place of the usual one.
    #[cfg(test)]
    fn with_group_bytes(self, group_bytes: usize) -> Self {
        Self { group_bytes, ..self }
    }

    /// Adds rows. Any column or member that they lack is null in them.
    pub fn write(&mut self, rows: &RecordBatch) -> io::Result<()> {
        self.file.write(rows)?;
        self.has_open_group |= rows.num_rows() > 0;
        if self.has_open_group && self.file.group_bytes() >= self.group_bytes {
            self.has_open_group = false;
            self.file.end_group()?;
        }
        Ok(())
    }

    /// Makes the file whole.
    pub fn finish(mut self) -> io::Result<()> {
        if self.has_open_group {
            self.file.end_group()?;
        }
        self.file.finish()
    }
}
