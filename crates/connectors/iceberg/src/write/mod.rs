//! From events to one Parquet file for each partition.
//!
//! Any thread parses a run of events into rows and divides them among the partitions. What a partition does
//! with its rows depends on how busy it is:
//!
//! - A busy one encodes them at once, into a row group that stays open. That costs a page and a compressor
//!   for each column, so only a few can.
//! - The others keep their rows, and encode them at the checkpoint or when memory runs short.
//!
//! Row groups are encoded apart from the file and appended whole, so the number of threads does not change
//! the number of files. [`Budget`] holds every limit.

mod budget;
mod encoding;
mod part;
mod split;
mod spool;
mod values;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use iceberg::spec::DataFile;
use parking_lot::Mutex;
use tailrace_core::{Context, Result};
use tailrace_iceberg_table::Layout;

pub(crate) use self::budget::{Allowance, Budget};
use self::encoding::Encoding;
use self::part::{Common, Part, Piece};
use self::split::{Split, Splitter};
use crate::pool::{Pool, Task};

/// Up to this many partitions of a batch each get a copy of their rows, which is freed without waiting for
/// the others. More than this share one copy, since a batch of a few rows is mostly overhead.
const SEPARATE_PARTITIONS: usize = 32;

/// The files of one table, schema and checkpoint.
pub(crate) struct Writer {
    pub layout: Layout,
    splitter: Splitter,
    pub budget: Budget,
    parts: Mutex<Parts>,
    has_full_file: AtomicBool,
}

#[derive(Default)]
struct Parts {
    /// Made from the first rows.
    common: Option<Arc<Common>>,
    by_key: HashMap<Vec<u8>, Arc<Part>>,
}

impl Writer {
    /// The error says why the sink cannot write to such a table.
    pub fn new(layout: Layout, budget: Budget) -> Result<Self, String> {
        let splitter = Splitter::new(&layout.spec, &layout.schema)?;
        Ok(Self { layout, splitter, budget, parts: Mutex::default(), has_full_file: AtomicBool::new(false) })
    }

    /// Hands rows to their partitions.
    pub fn write(&self, batch: RecordBatch) -> Result<()> {
        let split = self.splitter.split(&batch)?;
        let parts = self.parts_of(&split, &batch)?;
        let pieces = self.pieces(batch, split).context(|| "cannot divide rows among partitions")?;
        for (part, piece) in parts.iter().zip(pieces) {
            part.add(piece).context(|| "cannot write a data file")?;
            if part.file_bytes() >= self.layout.target_bytes {
                self.has_full_file.store(true, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    /// Whether a file has reached the table's target size.
    pub fn has_full_file(&self) -> bool {
        self.has_full_file.load(Ordering::Relaxed)
    }

    /// Encodes the rows that wait, largest partition first, until half of their budget is free.
    pub fn spill(&self, pool: &Pool) -> Vec<Task<()>> {
        let spill = |part: Arc<Part>| {
            let rows = self.budget.rows.clone();
            pool.run(move || spill_if_needed(&part, &rows))
        };
        self.largest_first().into_iter().map(spill).collect()
    }

    /// Does the same on this thread, if that budget is spent.
    pub fn spill_if_spent(&self) -> Result<()> {
        if self.budget.rows.is_spent() {
            for part in self.largest_first() {
                spill_if_needed(&part, &self.budget.rows)?;
            }
        }
        Ok(())
    }

    fn largest_first(&self) -> Vec<Arc<Part>> {
        let mut parts: Vec<_> = self.parts.lock().by_key.values().cloned().collect();
        parts.sort_by_cached_key(|part| std::cmp::Reverse(part.waiting_bytes()));
        parts
    }

    /// Ends every file and makes it durable. No thread is writing.
    pub fn finish(&self) -> Result<Vec<DataFile>> {
        let parts: Vec<_> = std::mem::take(&mut *self.parts.lock()).by_key.into_values().collect();
        let Some(any_file) = parts.first().map(|part| part.new_path()) else { return Ok(Vec::new()) };
        let files = self.layout.files.concurrently(&any_file, parts, |part| part.finish())?;
        Ok(files.into_iter().flatten().collect())
    }

    fn parts_of(&self, split: &Split, batch: &RecordBatch) -> Result<Vec<Arc<Part>>> {
        let Parts { common, by_key } = &mut *self.parts.lock();
        let common = match common {
            Some(common) => common,
            none => {
                let encoding = Encoding::new(&self.layout, batch).context(|| "cannot set up Parquet")?;
                let (layout, budget) = (self.layout.clone(), self.budget.clone());
                none.insert(Arc::new(Common { layout, budget, encoding }))
            }
        };
        let part_of = |(key, rows): &(Vec<u8>, Vec<u32>)| {
            if let Some(part) = by_key.get(key) {
                return Ok(part.clone());
            }
            let part = Arc::new(Part::new(common.clone(), self.splitter.partition(split, rows[0] as usize)?));
            by_key.insert(key.clone(), part.clone());
            Ok(part)
        };
        split.groups.iter().map(part_of).collect()
    }

    /// A piece for each group of the split.
    fn pieces(&self, batch: RecordBatch, split: Split) -> Result<Vec<Piece>, arrow_schema::ArrowError> {
        let groups: Vec<Vec<u32>> = split.groups.into_iter().map(|(_, rows)| rows).collect();
        let take = |rows: Vec<u32>| take_record_batch(&batch, &UInt32Array::from(rows));
        match groups.len() {
            1 => Ok(self.cut(batch.clone(), [batch.num_rows()])),
            ..=SEPARATE_PARTITIONS => {
                let copies = groups.into_iter().map(take).collect::<Result<Vec<_>, _>>()?;
                Ok(copies.into_iter().flat_map(|copy| self.cut(copy.clone(), [copy.num_rows()])).collect())
            }
            _ => Ok(self.cut(take(groups.concat())?, groups.iter().map(Vec::len))),
        }
    }

    /// Counts a batch against the budget, and cuts it into pieces of these lengths.
    fn cut(&self, batch: RecordBatch, lengths: impl IntoIterator<Item = usize>) -> Vec<Piece> {
        let (bytes, rows) = (batch.get_array_memory_size(), batch.num_rows().max(1));
        let batch = Arc::new((batch, self.budget.rows.take(bytes)));
        let mut end = 0;
        let piece = |length: usize| {
            end += length;
            Piece { batch: batch.clone(), rows: end - length..end, bytes: bytes * length / rows }
        };
        lengths.into_iter().map(piece).collect()
    }
}

fn spill_if_needed(part: &Part, rows: &Allowance) -> Result<()> {
    if rows.used() > rows.limit / 2 {
        part.spill().context(|| "cannot write a data file")?;
    }
    Ok(())
}
