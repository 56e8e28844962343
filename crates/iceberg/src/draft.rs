//! One table's share of a checkpoint.

use std::sync::Arc;

use arrow_schema::{Field, SchemaRef};
use iceberg::spec::DataFile;
use parking_lot::Mutex;
use tailrace_core::sink::Checkpoint;
use tailrace_core::{Error, Event, Result, Tally};
use tailrace_iceberg_table::{Staged, Table};
use tailrace_rows::{Mapping, Misfit, Rows, Unknown};

use crate::blueprint::{admissible, to_fields};
use crate::pool::{Pool, Task};
use crate::run::Run;
use crate::tables::{Obstacle, Open};
use crate::write::{Budget, Writer};

/// An event that did not become a row, and why.
pub(crate) type Unfit = (Run, Misfit);

/// The files that a checkpoint adds to a table.
pub(crate) struct Draft {
    pub writer: Arc<Writer>,
    builders: Arc<Builders>,
    /// Those that were ended because the table got more columns.
    earlier_files: Vec<DataFile>,
}

/// Row builders for one schema, one for each thread that has needed one.
pub(crate) struct Builders {
    mapping: Mapping,
    schema: SchemaRef,
    idle: Mutex<Vec<Rows>>,
}

impl Draft {
    /// Starts files for the table as it was last seen.
    pub fn start(name: &str, open: &mut Open, mapping: &Mapping, budget: &Budget) -> Result<Self, Obstacle> {
        let unusable = |why| Obstacle::Table(format!("table {name}: {why}"));
        let mut layout = open.table.layout()?;
        if mapping.unknown == Unknown::Add {
            let for_headers = mapping.new_fields(&layout.arrow, std::iter::empty());
            if add_columns(&open.table, &layout.arrow, for_headers)? {
                layout = open.table.layout()?;
            }
        }
        let builders = match open.builders.take().filter(|builders| builders.schema == layout.arrow) {
            Some(builders) => builders,
            None => {
                let idle = Mutex::new(vec![Rows::new(mapping, layout.arrow.clone()).map_err(unusable)?]);
                Arc::new(Builders { mapping: mapping.clone(), schema: layout.arrow.clone(), idle })
            }
        };
        open.builders = Some(builders.clone());
        let writer = Arc::new(Writer::new(layout, budget.clone()).map_err(unusable)?);
        Ok(Self { writer, builders, earlier_files: Vec::new() })
    }

    /// Has a thread write the events. The task gives back those that do not fit.
    pub fn submit(&self, runs: Vec<Run>, pool: &Pool, tally: &Tally) -> Task<Vec<Unfit>> {
        let (writer, builders, tally) = (self.writer.clone(), self.builders.clone(), tally.clone());
        pool.run(move || {
            let idle = builders.idle.lock().pop();
            let new = || Rows::new(&builders.mapping, builders.schema.clone()).map_err(Error::fatal);
            let (mut rows, mut unfit) = (idle.map_or_else(new, Ok)?, Vec::new());
            for run in runs {
                for (index, event) in run.indexed() {
                    if let Err(misfit) = rows.push(event, run.millis) {
                        unfit.push((run.only(index), misfit));
                    }
                }
            }
            rows.report_unknown(&tally);
            let batch = rows.finish()?;
            builders.idle.lock().push(rows);
            if batch.num_rows() > 0 {
                writer.write(batch)?;
            }
            Ok(unfit)
        })
    }

    /// Adds the columns that these events need, as far as they are allowed. If the table then has more than
    /// the draft, its files end and later rows go to new ones; the result says so. No thread is writing.
    pub fn widen<'a>(
        &mut self,
        name: &str,
        open: &mut Open,
        events: impl Iterator<Item = Event<'a>>,
        budget: &Budget,
    ) -> Result<bool, Obstacle> {
        let Builders { mapping, schema, .. } = &*self.builders;
        if !add_columns(&open.table, schema, mapping.new_fields(schema, events))? {
            return Ok(false);
        }
        let mut next = Self::start(name, open, mapping, budget)?;
        if next.writer.layout.spec != self.writer.layout.spec {
            return Err(
                Error::retry(format!("table {name}: its partitions changed during a checkpoint")).into()
            );
        }
        let is_wider = next.builders.schema != *schema;
        next.earlier_files = self.finish()?;
        *self = next;
        Ok(is_wider)
    }

    /// Makes the files durable and lists them in a manifest. Returns the number of rows with the result,
    /// which is absent if there is nothing to commit.
    pub fn stage(
        mut self,
        table: &Table,
        checkpoint: &Checkpoint,
        tally: &Tally,
    ) -> Result<Option<(u64, Staged)>> {
        let files = self.finish()?;
        if files.is_empty() && !table.has_claims() {
            return Ok(None);
        }
        let total = |of: fn(&DataFile) -> u64| files.iter().map(of).sum();
        let (count, rows, bytes) =
            (total(|_| 1), total(DataFile::record_count), total(DataFile::file_size_in_bytes));
        let staged = table.stage(checkpoint, &self.writer.layout, files)?;
        tally.add("files", count);
        tally.add("bytes_written", bytes);
        Ok(Some((rows, staged)))
    }

    fn finish(&mut self) -> Result<Vec<DataFile>> {
        let mut files = std::mem::take(&mut self.earlier_files);
        files.extend(self.writer.finish()?);
        Ok(files)
    }
}

/// Adds those of the `new` columns that the table can have, and says whether there were any.
fn add_columns(table: &Table, known: &SchemaRef, new: Vec<Field>) -> Result<bool> {
    let metadata = table.loaded().metadata;
    let is_partition = |name: &str| {
        metadata.partition_specs_iter().flat_map(|spec| spec.fields()).any(|field| field.name == name)
    };
    let new = admissible(known.fields(), new, is_partition);
    if new.is_empty() {
        return Ok(false);
    }
    let names: Vec<_> = new.iter().map(|field| tailrace_core::printable(field.name())).collect();
    let loaded = table.add_columns(&to_fields(&new.into()).map_err(Error::fatal)?)?;
    tracing::info!("added to table {} the columns {}", loaded.ident, names.join(", "));
    Ok(true)
}
