//! How new data files are named, encoded and described.

use std::sync::Arc;

use iceberg::arrow::schema_to_arrow_schema;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Literal, PartitionField, PartitionSpecRef,
    PrimitiveLiteral, PrimitiveType, SchemaRef, Struct, TableMetadata,
};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::SchemaDescriptor;
use tailrace_core::{Context, ErrorKind, Result};
use tailrace_iceberg_catalog::{Files, Loaded, from_iceberg};

use crate::metrics::Metrics;
use crate::names::{Names, Purpose};
use crate::{TableOptions, uuids};

/// A row group is held in memory until it is full.
const ROW_GROUP_BYTES: usize = 16 << 20;
/// zstd uses smaller tables for up to 128 KiB, and is then nearly twice as fast on ids and URLs as it is with
/// Parquet's usual pages of 1 MiB, for the same size. A page can overshoot by one run of values.
const PAGE_BYTES: usize = 80 << 10;
const VALUES_PER_RUN: usize = 128;
/// File systems allow 255 bytes. Readers take a partition's value from the manifest, not the path.
const FOLDER_NAME_BYTES: usize = 160;

/// How the data files of one checkpoint are written.
#[derive(Clone)]
pub struct Layout {
    /// The table's columns.
    pub schema: SchemaRef,
    /// How rows are partitioned.
    pub spec: PartitionSpecRef,
    /// The columns for Arrow, with their field ids.
    pub arrow: arrow_schema::SchemaRef,
    /// The table's storage.
    pub files: Files,
    /// How Parquet is encoded.
    pub properties: WriterProperties,
    /// The size from which a file is finished.
    pub target_bytes: u64,
    pub(crate) purpose: Purpose,
    pub(crate) names: Names,
    parquet: Arc<SchemaDescriptor>,
    table: Arc<TableMetadata>,
}

impl Layout {
    pub(crate) fn new(loaded: &Loaded, options: &TableOptions, purpose: Purpose) -> Result<Self> {
        let table = &loaded.metadata;
        // A merge copies row groups without a page index, and a file must have one for all or none.
        let properties = WriterProperties::builder()
            .set_compression(options.codec(table).map_err(|why| ErrorKind::Configuration.fatal(why))?)
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
            .set_data_page_size_limit(PAGE_BYTES)
            .set_write_batch_size(VALUES_PER_RUN)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        let arrow = schema_to_arrow_schema(table.current_schema()).map_err(from_iceberg)?;
        let parquet = uuids::parquet_schema(&arrow, table.current_schema())
            .map_err(|why| ErrorKind::Configuration.fatal(why))?;
        Ok(Self {
            schema: table.current_schema().clone(),
            spec: table.default_partition_spec().clone(),
            arrow: Arc::new(arrow),
            files: loaded.files.clone(),
            properties: uuids::without_bounds(properties, &parquet).build(),
            target_bytes: options.target_bytes(table),
            purpose,
            names: Names::of(table),
            parquet: Arc::new(parquet),
            table: table.clone(),
        })
    }

    /// A path for a new data file of this partition.
    pub fn new_path(&self, partition: &Struct) -> String {
        let mut path = self.names.data.clone();
        if !self.spec.is_unpartitioned() {
            for folder in
                self.spec.partition_to_path(&self.nameable(partition), self.schema.clone()).split('/')
            {
                path.push('/');
                path.extend(folder.chars().take(FOLDER_NAME_BYTES));
            }
        }
        format!("{path}/{}.parquet", self.names.fresh(self.purpose))
    }

    /// The partition with its instants before 1970 in whole seconds: the library panics on showing their fractions.
    fn nameable(&self, partition: &Struct) -> Struct {
        let value = |(field, value): (&PartitionField, Option<&Literal>)| {
            let source =
                self.schema.field_by_id(field.source_id).and_then(|f| f.field_type.as_primitive_type());
            match (source, value.and_then(Literal::as_primitive_literal)) {
                (Some(PrimitiveType::Timestamptz), Some(PrimitiveLiteral::Long(micros @ ..0))) => {
                    Some(Literal::long(micros - micros.rem_euclid(1_000_000)))
                }
                _ => value.cloned(),
            }
        };
        self.spec.fields().iter().zip(partition.iter()).map(value).collect()
    }

    /// The options for a Parquet writer.
    pub fn writer_options(&self) -> ArrowWriterOptions {
        ArrowWriterOptions::new()
            .with_properties(self.properties.clone())
            .with_parquet_schema((*self.parquet).clone())
            .with_skip_arrow_metadata(true)
    }

    /// A finished file's entry for a manifest.
    pub fn describe(
        &self,
        path: String,
        size: u64,
        partition: Struct,
        footer: &ParquetMetaData,
    ) -> Result<DataFile> {
        let metrics = Metrics::of(footer, &self.schema, self.table.properties());
        let starts = footer.row_groups().iter().filter_map(|group| group.columns().first());
        DataFileBuilder::default()
            .content(DataContentType::Data)
            .file_path(path.clone())
            .file_format(DataFileFormat::Parquet)
            .partition(partition)
            .partition_spec_id(self.spec.spec_id())
            .record_count(footer.file_metadata().num_rows() as u64)
            .file_size_in_bytes(size)
            .column_sizes(metrics.sizes)
            .value_counts(metrics.values)
            .null_value_counts(metrics.nulls)
            .lower_bounds(metrics.lower)
            .upper_bounds(metrics.upper)
            .split_offsets(Some(starts.map(|column| column.byte_range().0 as i64).collect()))
            .build()
            .context(|| format!("cannot describe {path}"))
    }
}
