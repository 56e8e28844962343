//! Choosing how each column is encoded.

use std::collections::HashSet;

use arrow_array::{Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowRowGroupWriterFactory;
use parquet::errors::Result;
use parquet::schema::types::ColumnPath;
use tailrace_iceberg_table::{Layout, RowGroup};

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
        RowGroup::new(&self.factory)
    }
}

fn seldom_repeats(column: &dyn Array) -> bool {
    let rows = column.len().min(SAMPLE_ROWS);
    let Some(values) = Values::of(column) else { return false };
    let distinct: HashSet<_> = (0..rows).map(|row| values.get(row)).collect();
    rows >= SAMPLE_ROWS / 4 && distinct.len() * 5 > rows * 4
}
