//! One partition's file in the making.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use iceberg::spec::{DataFile, Struct};
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;
use tailrace_core::{Context, Result};
use tailrace_iceberg_table::{Encoded, Layout, RowGroup};

use super::budget::{Budget, Share};
use super::encoding::Encoding;
use super::spool::Spool;

/// A partition with this many bytes of rows is busy enough for a row group that stays open.
const STREAM_BYTES: usize = 512 << 10;
/// Without one, its rows become a row group at this size.
const BUFFER_BYTES: usize = 16 << 20;
/// What the row groups that stay open may hold between them.
const OPEN_BYTES: usize = 48 << 20;
/// About the memory that a column of a finished row group takes until the footer is written.
const COLUMN_METADATA_BYTES: usize = 1 << 10;
/// Pieces of fewer rows than this are joined before they are encoded.
const SMALL_PIECE_ROWS: usize = 256;

/// Some rows of a batch. The batch counts against the budget until its last piece is dropped.
pub(super) struct Piece {
    pub batch: Arc<(RecordBatch, Share)>,
    pub rows: Range<usize>,
    pub bytes: usize,
}

/// What the partitions of one table have in common.
pub(super) struct Common {
    pub layout: Layout,
    pub budget: Budget,
    pub encoding: Encoding,
}

/// Takes rows from any thread. Each thread fills a row group of its own, and all go into the one file.
pub(super) struct Part {
    common: Arc<Common>,
    partition: Struct,
    waiting: Mutex<Waiting>,
    file: Mutex<Option<File>>,
    _counted: Share,
}

#[derive(Default)]
struct Waiting {
    pieces: Vec<Piece>,
    bytes: usize,
    /// Open row groups that no thread is filling.
    open: Vec<(RowGroup, Share)>,
}

struct File {
    writer: SerializedFileWriter<Spool>,
    metadata: Share,
}

impl Part {
    pub fn new(common: Arc<Common>, partition: Struct) -> Self {
        let _counted = common.budget.partitions.take(1);
        Self { common, partition, waiting: Mutex::default(), file: Mutex::default(), _counted }
    }

    /// Keeps the rows, and encodes those that wait if they are enough.
    pub fn add(&self, piece: Piece) -> Result<(), ParquetError> {
        let Common { budget, encoding, .. } = &*self.common;
        let mut waiting = self.waiting.lock();
        waiting.bytes += piece.bytes;
        waiting.pieces.push(piece);
        if waiting.bytes < STREAM_BYTES {
            return Ok(());
        }
        let open = match waiting.open.pop() {
            None => budget.open_columns.try_take(encoding.columns).map(|share| (None, share)),
            Some((group, share)) => Some((Some(group), share)),
        };
        if open.is_none() && waiting.bytes < BUFFER_BYTES {
            return Ok(());
        }
        let pieces = waiting.take_pieces();
        drop(waiting);
        match open {
            Some((group, share)) => self.stream(group.map_or_else(|| encoding.start(), Ok)?, share, &pieces),
            None => self.encode(&pieces),
        }
    }

    /// A path that its file could have.
    pub fn new_path(&self) -> String {
        self.common.layout.new_path(&self.partition)
    }

    /// The size of the rows that wait.
    pub fn waiting_bytes(&self) -> usize {
        self.waiting.lock().bytes
    }

    /// About how large the file is so far.
    pub fn file_bytes(&self) -> u64 {
        let open: usize = self.waiting.lock().open.iter().map(|(group, _)| group.bytes()).sum();
        // A file that is being written to is looked at next time.
        let written = self.file.try_lock().and_then(|file| Some(file.as_ref()?.writer.bytes_written()));
        (open + written.unwrap_or(0)) as u64
    }

    /// Encodes the rows that wait, however few.
    pub fn spill(&self) -> Result<(), ParquetError> {
        let mut waiting = self.waiting.lock();
        let (pieces, open) = (waiting.take_pieces(), waiting.open.pop());
        drop(waiting);
        match open {
            Some((group, share)) => self.stream(group, share, &pieces),
            None => self.encode(&pieces),
        }
    }

    /// Ends the file and makes it durable. No thread is adding rows.
    pub fn finish(&self) -> Result<Option<DataFile>> {
        let close = || {
            self.spill()?;
            let open = std::mem::take(&mut self.waiting.lock().open);
            open.into_iter().try_for_each(|(group, _)| self.append(group.close()?))
        };
        close().context(|| "cannot write a data file")?;
        let Some(File { mut writer, .. }) = self.file.lock().take() else { return Ok(None) };
        let footer = writer.finish().context(|| "cannot end a data file")?;
        let spool = writer.inner_mut();
        let size = spool.finish()?;
        self.common.layout.describe(spool.path.clone(), size, self.partition.clone(), &footer).map(Some)
    }

    fn stream(&self, mut group: RowGroup, share: Share, pieces: &[Piece]) -> Result<(), ParquetError> {
        let Common { layout, budget, encoding } = &*self.common;
        batches(pieces)?.iter().try_for_each(|batch| group.write(batch))?;
        let groups = budget.open_columns.used().div_ceil(encoding.columns).max(1);
        let largest = layout.properties.max_row_group_bytes().unwrap_or(usize::MAX);
        if group.bytes() >= largest.min(OPEN_BYTES / groups) {
            return self.append(group.close()?);
        }
        self.waiting.lock().open.push((group, share));
        Ok(())
    }

    fn encode(&self, pieces: &[Piece]) -> Result<(), ParquetError> {
        if pieces.is_empty() {
            return Ok(());
        }
        self.append(self.common.encoding.start()?.close_with(&batches(pieces)?)?)
    }

    fn append(&self, group: Encoded) -> Result<(), ParquetError> {
        let mut guard = self.file.lock();
        let file = match &mut *guard {
            Some(file) => file,
            none => none.insert(self.start_file()?),
        };
        group.append_to(&mut file.writer)?;
        let columns = file.writer.flushed_row_groups().len() * self.common.encoding.columns;
        file.metadata.resize(columns * COLUMN_METADATA_BYTES);
        Ok(())
    }

    fn start_file(&self) -> Result<File, ParquetError> {
        let Common { layout, budget, .. } = &*self.common;
        let spool = Spool::new(self.new_path(), layout.files.clone(), budget.clone());
        let writer = ArrowWriter::try_new_with_options(spool, layout.arrow.clone(), layout.writer_options())?;
        Ok(File { writer: writer.into_serialized_writer()?.0, metadata: budget.encoded.take(0) })
    }
}

impl Waiting {
    fn take_pieces(&mut self) -> Vec<Piece> {
        self.bytes = 0;
        std::mem::take(&mut self.pieces)
    }
}

fn batches(pieces: &[Piece]) -> Result<Vec<RecordBatch>, ParquetError> {
    let rows: usize = pieces.iter().map(|piece| piece.rows.len()).sum();
    if rows >= pieces.len() * SMALL_PIECE_ROWS {
        let slice = |piece: &Piece| piece.batch.0.slice(piece.rows.start, piece.rows.len());
        return Ok(pieces.iter().map(slice).collect());
    }
    let sources: Vec<_> = pieces.iter().map(|piece| &piece.batch.0).collect();
    let places =
        pieces.iter().enumerate().flat_map(|(at, piece)| piece.rows.clone().map(move |row| (at, row)));
    Ok(vec![arrow_select::interleave::interleave_record_batch(&sources, &places.collect::<Vec<_>>())?])
}
