//! Telling from the memory that rows take how large their file will be.
//!
//! A file's size is known only once it is made, which is after it has rolled. So the gauge goes by the last large
//! file, and until there is one by a trial with the first rows.

use std::io::{self, Write};

use arrow_array::RecordBatch;
use tailrace_columnar::Writer;
use tailrace_core::{Context, Result};
use tailrace_formats::Columnar;

/// A trial with rows of this size, or whose buffers take four times as much, is the last.
const SAMPLE_BYTES: u64 = 8 << 20;

pub(super) struct Gauge {
    layout: Columnar,
    /// `hdfs.rollSize`.
    target: u64,
    /// The bytes in a file for each byte of rows.
    ratio: f64,
    /// There is none once the trials are over.
    sample: Option<Sample>,
}

#[derive(Default)]
struct Sample {
    batches: Vec<RecordBatch>,
    row_bytes: u64,
    held_bytes: u64,
    /// The size of the rows in the last trial.
    tried_bytes: u64,
}

impl Gauge {
    pub fn new(layout: Columnar, target: u64) -> Self {
        Self { layout, target, ratio: 1.0, sample: (target > 0).then(Sample::default) }
    }

    /// The size of rows that fills a file, or 0 if none does.
    pub fn full_at(&self) -> u64 {
        (self.target as f64 / self.ratio).ceil() as u64
    }

    /// Takes note of rows that are about to be written.
    pub fn sample(&mut self, rows: &RecordBatch, row_bytes: u64) -> Result<()> {
        let Some(sample) = &mut self.sample else { return Ok(()) };
        sample.batches.push(rows.clone());
        sample.row_bytes += row_bytes;
        sample.held_bytes += rows.get_array_memory_size() as u64;
        let is_last = sample.row_bytes >= SAMPLE_BYTES || sample.held_bytes >= 4 * SAMPLE_BYTES;
        // Each trial has twice the rows of the one before, so together they cost little.
        if !is_last && sample.row_bytes < self.target.max(2 * sample.tried_bytes) {
            return Ok(());
        }
        let file_bytes =
            trial(self.layout, rows, &sample.batches).context(|| "cannot encode rows".to_owned())?;
        sample.tried_bytes = sample.row_bytes;
        self.ratio = file_bytes as f64 / sample.row_bytes.max(1) as f64;
        if is_last || file_bytes >= self.target {
            self.sample = None;
        }
        Ok(())
    }

    /// Takes note of a finished file. A small one says little, since its footer and dictionaries count for more.
    pub fn learn(&mut self, row_bytes: u64, file_bytes: u64) {
        if file_bytes >= self.target / 4 && row_bytes > 0 {
            (self.ratio, self.sample) = (file_bytes as f64 / row_bytes as f64, None);
        }
    }

    /// For when the columns have changed, so that earlier rows cannot share a file with later ones.
    pub fn forget_sample(&mut self) {
        if let Some(sample) = &mut self.sample {
            *sample = Sample::default();
        }
    }
}

/// The size of a file of `batches`, with the columns of `last`.
fn trial(layout: Columnar, last: &RecordBatch, batches: &[RecordBatch]) -> io::Result<u64> {
    let mut counter = Counter(0);
    let mut writer = Writer::new(layout, last.schema_ref(), &mut counter)?;
    for rows in batches {
        writer.write(rows)?;
    }
    writer.finish()?;
    Ok(counter.0)
}

struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
