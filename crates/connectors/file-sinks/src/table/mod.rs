//! The `hdfs` sink for Parquet and ORC: events become rows, which go to the spools of a [`FileSink`].
//!
//! Events are gathered by bucket before they become rows, so that a spool gets few, large blocks, and so that one
//! set of columns serves any number of open files. Every event is a row or a dead letter by its checkpoint.

mod columns;
mod gauge;
mod hive;
mod hive_types;
mod keys;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tailrace_columnar::spool;
use tailrace_core::sink::{
    Checkpoint, InDoubt, Outcome, Preparation, Recorder, SinkContext, State, Transactional, Urgency,
};
use tailrace_core::{Batch, Context, Event, Host, Reason, Result};

use self::columns::Columns;
use self::gauge::Gauge;
use self::hive::Follower;
use self::keys::Origin;
pub(crate) use self::keys::TableKeys;
use crate::records::Renames;
use crate::sink::FileSink;

/// Events become rows once they take this much memory, or have waited this long.
const GATHER_BYTES: usize = 4 << 20;
const GATHER_TIME: Duration = Duration::from_secs(1);
/// About what a run of events takes beside them.
const RUN_BYTES: usize = 128;

pub(crate) struct TableSink {
    files: FileSink,
    columns: Columns,
    hive: Option<Follower>,
    gauge: Gauge,
    host: Arc<dyn Host>,
    gathered: Gathered,
}

#[derive(Default)]
struct Gathered {
    /// Runs of events, by bucket.
    runs: BTreeMap<String, Vec<Batch>>,
    bytes: usize,
    since: Option<Duration>,
}

impl TableSink {
    pub fn new(files: FileSink, keys: &TableKeys, context: &SinkContext) -> Result<Self> {
        let hive = match &keys.origin {
            Origin::Hive(target) => Some(Follower::new(target.clone(), files.runner())),
            Origin::Stated(_) | Origin::Inferred => None,
        };
        Ok(Self {
            columns: Columns::new(keys, context.tally.clone())?,
            hive,
            gauge: Gauge::new(keys.layout, files.roll_bytes()),
            host: context.host.clone(),
            gathered: Gathered::default(),
            files,
        })
    }

    /// Takes the columns of `hive.table`, if they are new.
    fn follow_table(&mut self) -> Result<()> {
        if let Some(hive) = &mut self.hive
            && let Some(columns) = hive.changed_columns(self.host.now())?
        {
            self.columns.set(columns)?;
            // The columns of an open file can only grow.
            self.files.roll_all();
            self.gauge.forget_sample();
        }
        Ok(())
    }

    /// Makes a row or a dead letter of every gathered event.
    fn write_gathered(&mut self, recorder: &mut dyn Recorder) -> Result<()> {
        let runs = std::mem::take(&mut self.gathered).runs;
        if runs.is_empty() {
            return Ok(());
        }
        self.follow_table()?;
        self.columns.infer(runs.values().flatten().flat_map(Batch::iter), recorder)?;
        for (bucket, runs) in &runs {
            let events: Vec<_> = runs.iter().flat_map(Batch::iter).collect();
            match self.hive.as_ref().map_or(Ok(()), |hive| hive.check_values(bucket)) {
                Ok(()) => self.write_bucket(bucket, &events, recorder)?,
                Err(reason) => reject(&events, &reason, recorder),
            }
        }
        Ok(())
    }

    fn write_bucket(
        &mut self,
        bucket: &str,
        events: &[Event<'_>],
        recorder: &mut dyn Recorder,
    ) -> Result<()> {
        let (unix_millis, mut accepted, mut has_grown) = (self.host.unix_millis(), Vec::new(), false);
        let mut at = 0;
        while let Some(event) = events.get(at) {
            let Some(rows) = self.columns.rows() else {
                recorder.reject(*event, &self.columns.reason_for_none(*event)?);
                at += 1;
                continue;
            };
            let outcome =
                if has_grown { rows.push(*event, unix_millis) } else { rows.offer(*event, unix_millis) };
            let is_full = rows.is_full();
            match outcome {
                Ok(()) => accepted.push(*event),
                Err(misfit) if misfit.needs_columns() && !has_grown => {
                    self.write_rows(bucket, &std::mem::take(&mut accepted), recorder)?;
                    self.columns.grow(&events[at..], recorder)?;
                    has_grown = true;
                    continue;
                }
                Err(misfit) => recorder.reject(*event, &misfit.reason()?),
            }
            if is_full {
                self.write_rows(bucket, &std::mem::take(&mut accepted), recorder)?;
            }
            at += 1;
        }
        self.write_rows(bucket, &accepted, recorder)
    }

    /// Writes the rows that have been made of `events`, to as many files as they fill.
    fn write_rows(&mut self, bucket: &str, events: &[Event<'_>], recorder: &mut dyn Recorder) -> Result<()> {
        let Some((rows, bytes)) = self.columns.take_rows()? else { return Ok(()) };
        self.gauge.sample(&rows, bytes)?;
        self.files.set_roll_bytes(self.gauge.full_at());
        let (row_bytes, mut written) = (bytes.div_ceil(events.len() as u64).max(1), 0);
        while written < events.len() {
            let count = match self.files.admit_rows(bucket, events.len() - written, row_bytes)? {
                Ok(count) => count,
                Err(reason) => {
                    reject(&events[written..], &reason, recorder);
                    break;
                }
            };
            let block =
                spool::encode(&rows.slice(written, count)).context(|| "cannot encode rows".to_owned())?;
            self.files.write_block(bucket, &block, recorder)?;
            written += count;
        }
        Ok(())
    }
}

fn reject(events: &[Event<'_>], reason: &Reason, recorder: &mut dyn Recorder) {
    for event in events {
        recorder.reject(*event, reason);
    }
}

impl Transactional for TableSink {
    type Staged = Renames;

    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        let batch = &self.columns.without_blanks(batch);
        self.files.for_runs(batch, recorder, |_, bucket, run, _| {
            match self.gathered.runs.get_mut(bucket) {
                Some(runs) => runs.push(run),
                None => _ = self.gathered.runs.insert(bucket.to_owned(), vec![run]),
            }
            self.gathered.bytes += RUN_BYTES;
            Ok(())
        })?;
        self.gathered.since.get_or_insert_with(|| self.host.now());
        self.gathered.bytes += batch.size();
        if self.gathered.bytes >= GATHER_BYTES {
            self.write_gathered(recorder)?;
        }
        Ok(())
    }

    fn poll(&mut self, idle: bool, recorder: &mut dyn Recorder) -> Result<Urgency> {
        // Also without events, or the first ones after a quiet time would get the columns from before it.
        if self.hive.as_ref().is_some_and(Follower::has_read) {
            self.follow_table()?;
        }
        if self.gathered.since.is_some_and(|since| self.host.now() >= since + GATHER_TIME) {
            self.write_gathered(recorder)?;
        }
        let urgency = self.files.poll(idle, recorder)?;
        for (row_bytes, file_bytes) in self.files.converted_sizes() {
            self.gauge.learn(row_bytes, file_bytes);
        }
        Ok(urgency)
    }

    fn prepare(&mut self, preparation: &mut Preparation<'_>) -> Result<Option<Renames>> {
        self.write_gathered(preparation.recorder)?;
        self.files.prepare(preparation)
    }

    fn commit(&mut self, checkpoint: &Checkpoint, renames: Renames) -> Result<()> {
        self.files.commit(checkpoint, renames)
    }

    fn resolve(&mut self, doubt: InDoubt<'_>, renames: Renames) -> Result<Outcome> {
        self.files.resolve(doubt, renames)
    }

    fn recover(&mut self, state: &State, recorder: &mut dyn Recorder) -> Result<()> {
        self.files.recover(state, recorder)?;
        self.columns.restore(state)
    }
}
