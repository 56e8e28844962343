//! Reading a Parquet file a piece at a time.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::{ChunkReader, Length};
use tailrace_core::{ErrorKind, Result};
use tailrace_iceberg_catalog::Files;

/// One read of this much gets the footer, and all of a small file.
const TAIL_BYTES: u64 = 1 << 20;
/// About how much is decoded at a time.
const BATCH_BYTES: i64 = 2 << 20;
/// About the least memory that a value or a null takes.
const VALUE_BYTES: i64 = 8;

/// A file whose footer has been read.
pub(crate) struct Input<'a> {
    files: &'a Files,
    path: &'a str,
    tail: Window,
    pub footer: Arc<ParquetMetaData>,
}

impl<'a> Input<'a> {
    pub fn open(files: &'a Files, path: &'a str, size: u64) -> Result<Self> {
        let read_last = |count: u64| Window::read(files, path, size.saturating_sub(count)..size);
        let (mut tail, mut reader) = (read_last(TAIL_BYTES)?, ParquetMetaDataReader::new());
        let mut parsed = reader.try_parse_sized(&tail.bytes, size);
        if let Err(ParquetError::NeedMoreData(count)) = parsed {
            tail = read_last(count as u64)?;
            parsed = reader.try_parse_sized(&tail.bytes, size);
        }
        let footer = parsed.and_then(|()| reader.finish()).map_err(foreign)?;
        Ok(Self { files, path, tail, footer: Arc::new(footer) })
    }

    /// A part of the file that includes `range`.
    pub fn window(&self, range: Range<u64>) -> Result<Window> {
        if range.start >= self.tail.start {
            return Ok(self.tail.clone());
        }
        Window::read(self.files, self.path, range)
    }

    /// The rows of one row group, in the file's own types.
    pub fn decode(&self, index: usize) -> Result<ParquetRecordBatchReader> {
        let group = self.footer.row_group(index);
        let ranges = || group.columns().iter().map(ColumnChunkMetaData::byte_range);
        let start = ranges().map(|(start, _)| start).min().unwrap_or(0);
        let window = self.window(start..ranges().map(|(start, length)| start + length).max().unwrap_or(0))?;
        let row_bytes = decoded_bytes(group) / group.num_rows().max(1);
        let batch_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, 4096) as usize;
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = ArrowReaderMetadata::try_new(self.footer.clone(), options).map_err(foreign)?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(window, metadata);
        builder.with_row_groups(vec![index]).with_batch_size(batch_rows).build().map_err(foreign)
    }
}

/// About how much memory the rows of a row group take.
pub(crate) fn decoded_bytes(group: &RowGroupMetaData) -> i64 {
    // A dictionary can make a column far smaller than its values, and a run of nulls takes next to no room in it.
    let of_column = |column: &ColumnChunkMetaData| {
        let values = column.unencoded_byte_array_data_bytes().unwrap_or(0);
        column.uncompressed_size().max(values).max(column.num_values().saturating_mul(VALUE_BYTES))
    };
    group.columns().iter().map(of_column).fold(0, i64::saturating_add)
}

/// An error of the Parquet library, which may wrap one of the file's storage.
pub(crate) fn foreign(cause: impl std::error::Error + 'static) -> tailrace_core::Error {
    ErrorKind::Damage.unless_told_by(&cause).retry(cause)
}

/// Part of a file, addressed by offsets in the whole.
#[derive(Clone)]
pub(crate) struct Window {
    start: u64,
    bytes: Bytes,
}

impl Window {
    fn read(files: &Files, path: &str, range: Range<u64>) -> Result<Self> {
        Ok(Self { start: range.start, bytes: files.read_range(path, range)? })
    }

    fn slice(&self, start: u64, end: u64) -> ParquetResult<Bytes> {
        if start < self.start || start > end || end > self.len() {
            return Err(ParquetError::EOF(format!("bytes {start} to {end} lie outside their row group")));
        }
        Ok(self.bytes.slice((start - self.start) as usize..(end - self.start) as usize))
    }
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Window {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        self.slice(start, self.len()).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.slice(start, start.saturating_add(length as u64))
    }
}

#[test]
fn a_list_of_nulls_is_small_in_a_file_and_large_in_memory() {
    let nulls = [Some(vec![None; 100_000])];
    let list = arrow_array::ListArray::from_iter_primitive::<arrow_array::types::Int64Type, _, _>(nulls);
    let batch = arrow_array::RecordBatch::try_from_iter([("l", std::sync::Arc::new(list) as _)]).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    let footer = writer.close().unwrap();
    assert!(footer.row_group(0).total_byte_size() < 1000);
    assert_eq!(decoded_bytes(footer.row_group(0)), 800_000);
}
