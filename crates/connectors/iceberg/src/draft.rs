//! One table's share of a checkpoint.

use std::sync::Arc;

use iceberg::spec::DataFile;
use tailrace_core::sink::Checkpoint;
use tailrace_core::{Count, ErrorKind, Event, Result, Tally};
use tailrace_iceberg_table::{Layout, Table};
use tailrace_rows::Misfit;

use crate::builders::Builders;
use crate::columns;
use crate::config::Config;
use crate::intent::Append;
use crate::pool::{Pool, Task};
use crate::run::Run;
use crate::tables::{Obstacle, Open};
use crate::write::{Budget, Writer};

/// An event that did not become a row, and why.
pub(crate) type Unfit = (Run, Misfit);

/// Which try this is for some events.
#[derive(Clone, Copy)]
pub(crate) enum Try {
    /// Those that need another column come back.
    First,
    /// The table has grown for them as far as it can.
    Last,
}

/// The files that a checkpoint adds to a table.
pub(crate) struct Draft {
    name: String,
    tally: Tally,
    pub writer: Arc<Writer>,
    builders: Arc<Builders>,
    /// Those that were ended because the table got more columns.
    earlier_files: Vec<DataFile>,
}

impl Draft {
    /// Starts files for the table as it was last seen.
    pub fn start(
        name: &str,
        open: &mut Open,
        config: &Config,
        budget: &Budget,
        tally: &Tally,
    ) -> Result<Self, Obstacle> {
        let unusable = |why| Obstacle::Table(ErrorKind::Configuration.fatal(format!("table {name}: {why}")));
        let Config { blueprint, mapping, .. } = config;
        let mut layout = open.table.layout().map_err(Obstacle::Table)?;
        let growth = columns::growth_of(blueprint, &open.table.loaded().metadata);
        if mapping.adds_columns(&growth) && !mapping.missing_header_columns(&layout.arrow).is_empty() {
            columns::grow(&open.table, config, &[], tally).map_err(Obstacle::of_altering)?;
            layout = open.table.layout().map_err(Obstacle::Table)?;
        }
        let is_current =
            |builders: &Arc<Builders>| builders.schema == layout.arrow && builders.growth == growth;
        let builders = match open.builders.take().filter(is_current) {
            Some(builders) => builders,
            None => Arc::new(Builders::new(mapping, &layout.arrow, growth).map_err(unusable)?),
        };
        blueprint.suits(mapping, &builders.growth, layout.arrow.fields()).map_err(unusable)?;
        open.builders = Some(builders.clone());
        let writer = Arc::new(Writer::new(layout, budget.clone()).map_err(unusable)?);
        Ok(Self { name: name.to_owned(), tally: tally.clone(), writer, builders, earlier_files: Vec::new() })
    }

    /// Has a thread write the events. The task gives back those that do not fit.
    pub fn submit(&self, runs: Vec<Run>, attempt: Try, pool: &Pool) -> Task<Vec<Unfit>> {
        let (writer, builders, tally) = (self.writer.clone(), self.builders.clone(), self.tally.clone());
        pool.run(move || {
            let mut rows = builders.take().map_err(|why| ErrorKind::Configuration.fatal(why))?;
            let mut unfit = Vec::new();
            for run in runs {
                for (index, event) in run.indexed() {
                    let outcome = match attempt {
                        Try::First => rows.offer(event, run.millis),
                        Try::Last => rows.push(event, run.millis),
                    };
                    if let Err(misfit) = outcome {
                        unfit.push((run.only(index), misfit));
                    } else if rows.is_full() {
                        writer.write(rows.finish()?)?;
                        // The sink looks at the budget only between jobs, and this one is far larger than it seemed.
                        writer.spill_if_spent()?;
                    }
                }
            }
            let batch = rows.finish()?;
            rows.report(&tally);
            builders.put_back(rows);
            if batch.num_rows() > 0 {
                writer.write(batch)?;
            }
            Ok(unfit)
        })
    }

    /// Gives the table the columns that these events need, as far as it may have them. If it then has others than
    /// the draft, the draft's files end and later rows go to new ones. No thread is writing.
    pub fn grow(&mut self, open: &mut Open, events: &[Event<'_>], config: &Config) -> Result<(), Obstacle> {
        columns::grow(&open.table, config, events, &self.tally).map_err(Obstacle::of_altering)?;
        let mut next = Self::start(&self.name, open, config, &self.writer.budget, &self.tally)?;
        if next.builders.schema == self.builders.schema {
            return Ok(());
        }
        let partitions =
            |Layout { spec, schema, .. }: &Layout| (spec.clone(), spec.partition_type(schema).ok());
        if partitions(&next.writer.layout) != partitions(&self.writer.layout) {
            let why = format!("table {}: its partitions changed during a checkpoint", self.name);
            return Err(ErrorKind::Conflict.retry(why).into());
        }
        next.earlier_files = self.finish()?;
        *self = next;
        Ok(())
    }

    /// Makes the files durable and lists them in a manifest, unless there is nothing to commit.
    pub fn stage(mut self, table: &Table, checkpoint: &Checkpoint) -> Result<Option<Append>> {
        let files = self.finish()?;
        if files.is_empty() && !table.has_claims() {
            return Ok(None);
        }
        let count = files.len() as u64;
        let rows = files.iter().map(DataFile::record_count).sum();
        let bytes = files.iter().map(DataFile::file_size_in_bytes).sum();
        let staged = table.stage(checkpoint, &self.writer.layout, files)?;
        self.tally.add(Count::FILES, count);
        self.tally.add_figure("bytes_written", bytes);
        Ok(Some(Append { table: self.name, rows, staged }))
    }

    fn finish(&mut self) -> Result<Vec<DataFile>> {
        let mut files = std::mem::take(&mut self.earlier_files);
        files.extend(self.writer.finish()?);
        Ok(files)
    }
}
