//! A Parquet row group in the making, apart from the file that it will join.

use std::io::Write;

use arrow_array::RecordBatch;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::errors::Result;
use parquet::file::writer::SerializedFileWriter;

/// Takes rows as they come, and keeps only their compressed pages.
pub struct RowGroup(Vec<ArrowColumnWriter>);

impl RowGroup {
    /// No rows yet.
    pub fn new(factory: &ArrowRowGroupWriterFactory) -> Result<Self> {
        // The index matters only to encryption.
        factory.create_column_writers(0).map(Self)
    }

    /// Adds the rows.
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

    /// Compresses the last pages.
    pub fn close(self) -> Result<Encoded> {
        self.0.into_iter().map(ArrowColumnWriter::close).collect::<Result<_>>().map(Encoded)
    }

    /// Adds the last rows and closes, column by column so that one compressor is at work at a time.
    pub fn close_with(self, batches: &[RecordBatch]) -> Result<Encoded> {
        let Some(first) = batches.first() else { return self.close() };
        let mut chunks = Vec::with_capacity(self.0.len());
        let mut writers = self.0.into_iter();
        for (index, field) in first.schema_ref().fields().iter().enumerate() {
            let mut own = Vec::new();
            for batch in batches {
                let leaves = compute_leaves(field, batch.column(index))?;
                own.extend(writers.by_ref().take(leaves.len() - own.len()));
                own.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
            }
            chunks.extend(Self(own).close()?.0);
        }
        Ok(Encoded(chunks))
    }
}

/// A finished row group.
pub struct Encoded(Vec<ArrowColumnChunk>);

impl Encoded {
    /// Makes it the file's next.
    pub fn append_to(self, file: &mut SerializedFileWriter<impl Write + Send>) -> Result<()> {
        let mut group = file.next_row_group()?;
        self.0.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close().map(drop)
    }
}
