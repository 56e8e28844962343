//! Encoding rows as a Parquet row group, apart from the file that it will join.

use std::collections::HashSet;

use arrow_array::{Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::errors::Result;
use parquet::schema::types::ColumnPath;
use tailrace_iceberg_table::Layout;

use super::values::Values;

/// How many rows show whether a column repeats its values.
const SAMPLE_ROWS: usize = 1024;

/// Makes row groups for a layout's files.
pub(super) struct Encoding {
    factory: ArrowRowGroupWriterFactory,
    /// The number of leaf columns.
    pub columns: usize,
}

impl Encoding {
    /// Columns that seldom repeat a value in `sample` get no dictionary, which they would fill and abandon.
    pub fn new(layout: &Layout, sample: &RecordBatch) -> Result<Self> {
        let mut properties = layout.properties.clone().into_builder();
        for (field, column) in layout.arrow.fields().iter().zip(sample.columns()) {
            if seldom_repeats(column) {
                let path = ColumnPath::new(vec![field.name().clone()]);
                properties = properties.set_column_dictionary_enabled(path, false);
            }
        }
        let options = layout.writer_options().with_properties(properties.build());
        let writer = ArrowWriter::try_new_with_options(std::io::sink(), layout.arrow.clone(), options)?;
        let (file, factory) = writer.into_serialized_writer()?;
        Ok(Self { factory, columns: file.schema_descr().num_columns() })
    }

    pub fn start(&self) -> Result<RowGroup> {
        // The index matters only to encryption.
        Ok(RowGroup(self.factory.create_column_writers(0)?))
    }

    /// A whole row group, made column by column so that one compressor is at work at a time.
    pub fn encode(&self, batches: &[RecordBatch]) -> Result<Vec<ArrowColumnChunk>> {
        let mut writers = self.start()?.0.into_iter();
        let mut chunks = Vec::with_capacity(self.columns);
        let Some(first) = batches.first() else { return Ok(chunks) };
        for (index, field) in first.schema_ref().fields().iter().enumerate() {
            let mut own = Vec::new();
            for batch in batches {
                let leaves = compute_leaves(field, batch.column(index))?;
                own.extend(writers.by_ref().take(leaves.len() - own.len()));
                own.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
            }
            chunks.extend(RowGroup(own).close()?);
        }
        Ok(chunks)
    }
}

/// A row group that takes rows as they come, and keeps only their compressed pages.
pub(super) struct RowGroup(Vec<ArrowColumnWriter>);

impl RowGroup {
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut writers = self.0.iter_mut();
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let leaves = compute_leaves(field, column)?;
            leaves.iter().zip(&mut writers).try_for_each(|(leaf, writer)| writer.write(leaf))?;
        }
        Ok(())
    }

    /// About how large it would be in a file.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
    }

    pub fn close(self) -> Result<Vec<ArrowColumnChunk>> {
        self.0.into_iter().map(ArrowColumnWriter::close).collect()
    }
}

fn seldom_repeats(column: &dyn Array) -> bool {
    let rows = column.len().min(SAMPLE_ROWS);
    let Some(values) = Values::of(column).filter(|_| rows >= SAMPLE_ROWS / 4) else { return false };
    let distinct: HashSet<_> = (0..rows).map(|row| values.get(row)).collect();
    distinct.len() * 5 > rows * 4
}
