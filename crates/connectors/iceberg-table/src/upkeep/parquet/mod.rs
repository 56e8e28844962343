//! Merging Parquet files into one. A large row group is copied as it is; small ones are decoded and
//! packed together. Memory holds one row group of the output and about as much of one input.

mod conform;

use std::io::{BufWriter, IntoInnerError};

use arrow_array::RecordBatch;
use iceberg::spec::{DataFile, Struct};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowRowGroupWriterFactory;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::writer::SerializedFileWriter;
use tailrace_core::{Context, ErrorKind, Result, counted};
use tailrace_iceberg_catalog::NewFile;

use super::inventory::Small;
use crate::input::{Input, decoded_bytes, foreign};
use crate::{Layout, RowGroup};

/// From either of these sizes on, packing a row group with others gains a reader little.
const COPIED_BYTES: i64 = 1 << 20;
const COPIED_ROWS: i64 = 100_000;
/// A row group is also copied if its rows would take this much memory, which may all lie in a few of them.
const COPIED_DECODED_BYTES: i64 = 64 << 20;
/// How much memory a row group that is being packed may take.
const PACKED_BYTES: usize = 16 << 20;
const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// Writes the rows of `inputs` to a new, durable file. An error from `go_on` ends the work.
pub(super) fn merge(
    layout: &Layout,
    partition: &Struct,
    inputs: &[&Small],
    go_on: impl Fn() -> Result<()>,
) -> Result<DataFile> {
    let path = layout.new_path(partition);
    let write = || {
        let writing = || format!("cannot write {path}");
        let mut buffered = BufWriter::with_capacity(WRITE_BUFFER_BYTES, layout.files.create(&path)?);
        let mut output = Output::new(layout, &mut buffered).context(writing)?;
        for file in inputs {
            output.take(file, &go_on).context(|| format!("cannot merge {}", file.path))?;
        }
        output.end_group().context(writing)?;
        let footer = output.file.finish().context(writing)?;
        drop(output);
        let size = buffered.into_inner().map_err(IntoInnerError::into_error).context(writing)?.finish()?;
        layout.describe(path.clone(), size, partition.clone(), &footer)
    };
    // If this fails too, the sweep for orphans finds the file.
    write().inspect_err(|_| drop(layout.files.delete(&path)))
}

struct Output<'a> {
    layout: &'a Layout,
    file: SerializedFileWriter<&'a mut BufWriter<NewFile>>,
    factory: ArrowRowGroupWriterFactory,
    packing: Option<RowGroup>,
}

impl<'a> Output<'a> {
    fn new(layout: &'a Layout, file: &'a mut BufWriter<NewFile>) -> ParquetResult<Self> {
        let writer = ArrowWriter::try_new_with_options(file, layout.arrow.clone(), layout.writer_options())?;
        let (file, factory) = writer.into_serialized_writer()?;
        Ok(Self { layout, file, factory, packing: None })
    }

    fn take(&mut self, file: &Small, go_on: impl Fn() -> Result<()>) -> Result<()> {
        let input = Input::open(&self.layout.files, &file.path, file.bytes)?;
        let rows = input.footer.file_metadata().num_rows();
        if rows as u64 != file.rows {
            return Err(ErrorKind::Damage.retry(format!(
                "it holds {} and its manifest says {}",
                counted(rows, "row"),
                file.rows
            )));
        }
        let is_alike =
            input.footer.file_metadata().schema_descr().columns() == self.file.schema_descr().columns();
        for (index, group) in input.footer.row_groups().iter().enumerate() {
            go_on()?;
            let is_large = group.compressed_size() >= COPIED_BYTES
                || group.num_rows() >= COPIED_ROWS
                || decoded_bytes(group) >= COPIED_DECODED_BYTES;
            if is_alike && is_large {
                // Rows stay in the order of their commits, so that the newest are at the file's end.
                self.end_group().map_err(foreign)?;
                self.copy(&input, group)?;
                continue;
            }
            for batch in input.decode(index)? {
                let batch = batch.and_then(|batch| conform::batch(&batch, &self.layout.arrow));
                self.pack(&batch.map_err(foreign)?).map_err(foreign)?;
            }
        }
        Ok(())
    }

    fn copy(&mut self, input: &Input, group: &RowGroupMetaData) -> Result<()> {
        let mut writer = self.file.next_row_group().map_err(foreign)?;
        for column in group.columns() {
            let (start, length) = column.byte_range();
            let closed = ColumnCloseResult {
                bytes_written: length,
                rows_written: group.num_rows() as u64,
                metadata: column.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            writer.append_column(&input.window(start..start + length)?, closed).map_err(foreign)?;
        }
        writer.close().map(drop).map_err(foreign)
    }

    fn pack(&mut self, batch: &RecordBatch) -> ParquetResult<()> {
        let group = match &mut self.packing {
            Some(group) => group,
            none => none.insert(RowGroup::new(&self.factory)?),
        };
        group.write(batch)?;
        if group.bytes() >= PACKED_BYTES { self.end_group() } else { Ok(()) }
    }

    fn end_group(&mut self) -> ParquetResult<()> {
        self.packing.take().map_or(Ok(()), |group| group.close()?.append_to(&mut self.file))
    }
}
