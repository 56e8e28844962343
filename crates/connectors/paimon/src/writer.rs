//! The rows of one checkpoint, on their way into data files.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use paimon::arrow::build_target_arrow_schema;
use paimon::{CommitMessage, Table, TableWrite};
use tailrace_core::sink::{Recorder, SinkContext};
use tailrace_core::{Batch, Context, ErrorKind, Result};
use tailrace_rows::{Mapping, Rows};

use crate::partitions::Partitions;
use crate::table;

/// Rows go to the library in pieces of this size.
const PIECE_BYTES: usize = 2 << 20;
/// The library may hold this much. The checkpoint comes sooner, unless one batch makes rows far above its size.
const HELD_BYTES_MAX: usize = 128 << 20;

/// Each checkpoint has a new one, whose sequence numbers follow all that is committed. A later row
/// therefore wins even when another writer wrote the earlier one.
pub struct Writer {
    context: SinkContext,
    rows: Rows,
    columns: SchemaRef,
    write: TableWrite,
    /// Set if files can be finished before the checkpoint.
    partitions: Option<Partitions>,
    /// What a commit needs to know of the files that are finished.
    messages: Vec<CommitMessage>,
    /// The size of the rows in the others.
    held_bytes: usize,
    /// The table's `bucket` option, by which the rows were placed.
    pub buckets: i32,
    /// The size of the rows handed to the library.
    pub bytes: usize,
}

impl Writer {
    pub fn new(table: &Table, mapping: &Mapping, context: &SinkContext) -> Result<Self> {
        let unfit = |why: String| {
            ErrorKind::Configuration
                .fatal(format!("cannot write the Paimon table {}: {why}", table.location()))
        };
        let schema = table.schema();
        let columns = build_target_arrow_schema(schema.fields()).map_err(|why| unfit(why.to_string()))?;
        let rows = Rows::new(mapping, table::bounded(schema, &columns)).map_err(unfit)?;
        let write = table.new_write_builder().new_write().map_err(|why| unfit(why.to_string()))?;
        let buckets = schema.core_options().bucket();
        // With a key and dynamic buckets each finish would write another index of a bucket into the one commit.
        let has_dynamic_buckets = buckets <= 0 && !schema.primary_keys().is_empty();
        let partitioned_by = schema.partition_keys().iter().filter_map(|name| columns.index_of(name).ok());
        let partitions = (!has_dynamic_buckets).then(|| Partitions::new(partitioned_by.collect()));
        Ok(Self {
            context: context.clone(),
            rows,
            columns,
            write,
            partitions,
            messages: Vec::new(),
            held_bytes: 0,
            buckets,
            bytes: 0,
        })
    }

    pub async fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        let now = self.context.host.unix_millis();
        for event in batch.iter() {
            if let Err(misfit) = self.rows.push(event, now) {
                recorder.reject(event, &misfit.reason()?);
            } else if self.rows.is_full() {
                self.flush().await?;
            }
        }
        if self.rows.bytes() >= PIECE_BYTES { self.flush().await } else { Ok(()) }
    }

    /// Closes the data files, and returns what a commit needs to know of them.
    pub async fn finish(mut self) -> Result<Vec<CommitMessage>> {
        self.flush().await?;
        self.rows.report(&self.context.tally);
        self.finish_files().await?;
        Ok(self.messages)
    }

    async fn finish_files(&mut self) -> Result<()> {
        self.messages.extend(self.write.prepare_commit().await.context(|| "cannot finish the data files")?);
        self.held_bytes = 0;
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let bytes = self.rows.bytes();
        self.bytes += bytes;
        let piece = RecordBatch::try_new(self.columns.clone(), self.rows.finish()?.columns().to_vec());
        let piece = piece.context(|| "cannot assemble rows")?;
        let rounds = match &mut self.partitions {
            Some(partitions) => partitions.divide(piece).context(|| "cannot divide rows among partitions")?,
            None => vec![piece],
        };
        for (round, rows) in rounds.iter().enumerate() {
            if round > 0 || (self.held_bytes >= HELD_BYTES_MAX && self.partitions.is_some()) {
                self.finish_files().await?;
            }
            self.write.write_arrow_batch(rows).await.context(|| "cannot write a data file")?;
        }
        self.held_bytes += bytes;
        Ok(())
    }
}
