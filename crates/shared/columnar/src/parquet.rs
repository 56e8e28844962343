//! Parquet files.
//!
//! Hive before 4 reads a timestamp only as `INT96`, and a decimal only as fixed bytes. The library's Arrow writer
//! has no `INT96`, but its plain encoding is that of 12 fixed bytes. So such a column is encoded as those, and
//! gets its true type when it joins the file.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding, LogicalType, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};
use tailrace_formats::{Columnar, ColumnarCodec, Dialect};

use crate::File;
use crate::conform::{INT96_BYTES, conform};

pub(crate) struct Writer<'a> {
    file: SerializedFileWriter<&'a mut (dyn Write + Send)>,
    /// The columns as they are encoded.
    encoded: SchemaRef,
    factory: ArrowRowGroupWriterFactory,
    /// One for each leaf column, once the row group has rows.
    group: Vec<Chunk>,
}

/// A leaf column in the open row group.
struct Chunk {
    writer: ArrowColumnWriter,
    has_nan: bool,
}

impl<'a> Writer<'a> {
    pub fn new(layout: Columnar, columns: &SchemaRef, out: &'a mut (dyn Write + Send)) -> io::Result<Self> {
        let mut stored = ArrowSchemaConverter::new().convert(columns)?;
        let mut encoded = columns.clone();
        if layout.dialect == Dialect::Hive {
            stored = SchemaDescriptor::new(with_leaves(&stored.root_schema_ptr(), &for_hive)?);
            encoded =
                Arc::new(Schema::new(columns.fields().iter().map(with_fixed_times).collect::<Vec<_>>()));
        }
        let mut properties = WriterProperties::builder().set_compression(match layout.codec {
            ColumnarCodec::None => Compression::UNCOMPRESSED,
            ColumnarCodec::Snappy => Compression::SNAPPY,
            ColumnarCodec::Deflate => Compression::GZIP(Default::default()),
            ColumnarCodec::Zstd => Compression::ZSTD(Default::default()),
        });
        for column in stored.columns().iter().filter(|column| column.physical_type() == Physical::INT96) {
            // The order of these bytes is not that of the times.
            properties = properties
                .set_column_statistics_enabled(column.path().clone(), EnabledStatistics::None)
                .set_column_dictionary_enabled(column.path().clone(), false)
                .set_column_encoding(column.path().clone(), Encoding::PLAIN);
        }
        let properties = properties.build();
        let options = ArrowWriterOptions::new().with_properties(properties.clone()).with_parquet_schema(
            SchemaDescriptor::new(with_leaves(&stored.root_schema_ptr(), &without_int96)?),
        );
        let (_, factory) = ArrowWriter::try_new_with_options(io::sink(), encoded.clone(), options)?
            .into_serialized_writer()?;
        let file = SerializedFileWriter::new(out, stored.root_schema_ptr(), Arc::new(properties))?;
        Ok(Self { file, encoded, factory, group: Vec::new() })
    }
}

impl File for Writer<'_> {
    fn write(&mut self, rows: &RecordBatch) -> io::Result<()> {
        if self.group.is_empty() {
            // The index matters only to encryption.
            let writers = self.factory.create_column_writers(0)?;
            self.group = writers.into_iter().map(|writer| Chunk { writer, has_nan: false }).collect();
        }
        let (fields, mut chunks) = (self.encoded.fields(), self.group.iter_mut());
        for (field, column) in fields.iter().zip(conform(rows, fields)?) {
            let leaves = compute_leaves(field, &column)?.into_iter().zip(nans_by_leaf(&*column));
            for ((leaf, has_nan), chunk) in leaves.zip(&mut chunks) {
                chunk.writer.write(&leaf)?;
                chunk.has_nan |= has_nan;
            }
        }
        Ok(())
    }

    fn group_bytes(&self) -> usize {
        self.group.iter().map(|chunk| chunk.writer.get_estimated_total_bytes()).sum()
    }

    fn end_group(&mut self) -> io::Result<()> {
        let columns = self.file.schema_descr().columns().to_vec();
        let mut group = self.file.next_row_group()?;
        for (Chunk { writer, has_nan }, column) in self.group.drain(..).zip(columns) {
            let mut chunk = writer.close()?;
            if column.physical_type() == Physical::INT96 {
                chunk.close_mut().metadata = retyped(&chunk.close().metadata, column)?;
            }
            if has_nan {
                drop_bounds(chunk.close_mut())?;
            }
            chunk.append_to_row_group(&mut group)?;
        }
        group.close()?;
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        self.file.close()?;
        Ok(())
    }
}

/// For each leaf column of `array` in order, whether it holds a NaN.
fn nans_by_leaf(array: &dyn Array) -> Vec<bool> {
    match array.data_type() {
        DataType::Float32 => vec![array.as_primitive::<Float32Type>().values().iter().any(|it| it.is_nan())],
        DataType::Float64 => vec![array.as_primitive::<Float64Type>().values().iter().any(|it| it.is_nan())],
        DataType::Struct(_) => {
            array.as_struct().columns().iter().flat_map(|member| nans_by_leaf(&**member)).collect()
        }
        DataType::List(_) => nans_by_leaf(&**array.as_list::<i32>().values()),
        DataType::Map(..) => nans_by_leaf(array.as_map().entries()),
        _ => vec![false],
    }
}

/// The library leaves NaN out of the bounds of a chunk and its pages. Spark takes NaN for the greatest number, and
/// would skip its row by them.
fn drop_bounds(chunk: &mut ColumnCloseResult) -> Result<()> {
    chunk.metadata = chunk.metadata.clone().into_builder().clear_statistics().build()?;
    chunk.column_index = None;
    Ok(())
}

/// The same chunk, which has neither a dictionary nor statistics, as one of `column`.
fn retyped(chunk: &ColumnChunkMetaData, column: ColumnDescPtr) -> Result<ColumnChunkMetaData> {
    ColumnChunkMetaData::builder(column)
        .set_compression(chunk.compression())
        .set_encodings_mask(*chunk.encodings_mask())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_num_values(chunk.num_values())
        .set_data_page_offset(chunk.data_page_offset())
        .build()
}

/// `node`, with each leaf for which `change` has another type replaced.
fn with_leaves(node: &TypePtr, change: &dyn Fn(&Type) -> Result<Option<Type>>) -> Result<TypePtr> {
    Ok(match &**node {
        Type::PrimitiveType { .. } => change(node)?.map_or_else(|| node.clone(), Arc::new),
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(|field| with_leaves(field, change)).collect::<Result<_>>()?;
            Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields })
        }
    })
}

fn for_hive(leaf: &Type) -> Result<Option<Type>> {
    let info = leaf.get_basic_info();
    let of_type = |kind| Type::primitive_type_builder(leaf.name(), kind).with_repetition(info.repetition());
    match info.logical_type_ref() {
        Some(LogicalType::Timestamp { .. }) => of_type(Physical::INT96).build().map(Some),
        Some(decimal @ LogicalType::Decimal { scale, precision }) => {
            let bits = (10_u128.pow(precision.unsigned_abs()) - 1).ilog2() + 2;
            let fixed = of_type(Physical::FIXED_LEN_BYTE_ARRAY).with_length(bits.div_ceil(8) as i32);
            let fixed = fixed.with_precision(*precision).with_scale(*scale);
            fixed.with_logical_type(Some(decimal.clone())).build().map(Some)
        }
        _ => Ok(None),
    }
}

fn without_int96(leaf: &Type) -> Result<Option<Type>> {
    if leaf.get_physical_type() != Physical::INT96 {
        return Ok(None);
    }
    let fixed = Type::primitive_type_builder(leaf.name(), Physical::FIXED_LEN_BYTE_ARRAY);
    fixed.with_repetition(leaf.get_basic_info().repetition()).with_length(INT96_BYTES).build().map(Some)
}

/// `field`, with fixed bytes in place of each timestamp.
fn with_fixed_times(field: &FieldRef) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Timestamp(..) => DataType::FixedSizeBinary(INT96_BYTES),
        DataType::Struct(members) => DataType::Struct(members.iter().map(with_fixed_times).collect()),
        DataType::List(item) => DataType::List(with_fixed_times(item)),
        DataType::Map(entry, is_sorted) => DataType::Map(with_fixed_times(entry), *is_sorted),
        _ => return field.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(kind))
}

#[cfg(test)]
mod tests {
    use arrow_array::{ArrayRef, Decimal128Array, Int64Array};
    use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
    use tailrace_formats::ColumnarType;

    use super::*;

    fn written(dialect: Dialect, group_bytes: usize, batches: &[RecordBatch]) -> bytes::Bytes {
        let layout = Columnar { file_type: ColumnarType::Parquet, codec: ColumnarCodec::None, dialect };
        let mut out = Vec::new();
        let writer = crate::Writer::new(layout, batches[0].schema_ref(), &mut out).unwrap();
        let mut writer = writer.with_group_bytes(group_bytes);
        for rows in batches {
            writer.write(rows).unwrap();
        }
        writer.finish().unwrap();
        out.into()
    }

    #[test]
    fn row_groups_end_by_size_and_not_with_a_batch() {
        let numbers = |from| Arc::new(Int64Array::from_iter_values(from..from + 10)) as ArrayRef;
        let batches: Vec<_> =
            (0..100).map(|at| RecordBatch::try_from_iter([("n", numbers(at * 10))]).unwrap()).collect();
        for (group_bytes, groups) in [(1 << 20, 1..=1), (4000, 2..=3)] {
            let file = written(Dialect::Standard, group_bytes, &batches);
            let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
            assert!(groups.contains(&reader.metadata().num_row_groups()), "{group_bytes}");
            assert_eq!(reader.metadata().file_metadata().num_rows(), 1000);
        }
    }

    #[test]
    fn decimals_of_every_precision_are_fixed_bytes_for_hive() {
        for precision in 1..=38 {
            let most = 10_i128.pow(precision.into()) - 1;
            let column = Decimal128Array::from(vec![most, -most]).with_precision_and_scale(precision, 1);
            let rows = RecordBatch::try_from_iter([("d", Arc::new(column.unwrap()) as ArrayRef)]).unwrap();
            let file = written(Dialect::Hive, 1 << 20, std::slice::from_ref(&rows));
            let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
            assert_eq!(reader.parquet_schema().column(0).physical_type(), Physical::FIXED_LEN_BYTE_ARRAY);
            assert_eq!(reader.build().unwrap().next().unwrap().unwrap().columns(), rows.columns());
        }
    }
}
