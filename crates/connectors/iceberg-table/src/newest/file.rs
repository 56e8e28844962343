//! The newest rows of one data file, without those that have been deleted.

use std::cmp::Reverse;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, StructArray};
use iceberg::spec::{
    DataContentType, DataFile, DataFileFormat, ManifestEntry, ManifestFile, NestedField, Transform,
};
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;
use tailrace_core::{ErrorKind, Result, printable};
use tailrace_iceberg_catalog::{Loaded, from_iceberg};

use super::cell::{Cell, Cells, micros};
use super::rank::{Best, Rank};
use crate::deletes::{Delete, FILE_PATH_FIELD, POSITION_FIELD};
use crate::input::{Input, foreign};
use crate::manifests;
use crate::names::Names;
use crate::partitions::Partitions;

const ELSEWHERE: &str = "query the table with an engine such as Spark or Trino";

/// Reads the data files of one snapshot.
pub(super) struct Reader<'a> {
    loaded: &'a Loaded,
    /// The id of the time column.
    time: Option<i32>,
    names: Names,
    cells: Cells,
    deletes: Vec<(Delete, Stored)>,
}

/// What it takes to open a file.
struct Stored {
    path: String,
    bytes: u64,
    format: DataFileFormat,
    content: DataContentType,
}

impl<'a> Reader<'a> {
    /// `manifests` are the snapshot's manifests of delete files.
    pub fn new(loaded: &'a Loaded, time: Option<i32>, manifests: &[&ManifestFile]) -> Result<Self> {
        let mut deletes = Vec::new();
        for manifest in manifests {
            let partitions = Partitions::of(&loaded.metadata, manifest.partition_spec_id);
            for entry in manifests::live_entries(&loaded.files, manifest)? {
                deletes.push((Delete::of(&entry, &partitions), Stored::of(&entry.data_file)));
            }
        }
        Ok(Self {
            loaded,
            time,
            names: Names::of(&loaded.metadata),
            cells: Cells::of(&loaded.metadata)?,
            deletes,
        })
    }

    /// The highest rank that a row of this file can have.
    pub fn rank(&self, entry: &ManifestEntry) -> Rank {
        Rank::of_file(entry, self.time, &self.names)
    }

    /// Adds the file's rows to `best`, as far as they are new enough.
    pub fn offer(&self, entry: &ManifestEntry, spec_id: i32, best: &mut Best) -> Result<()> {
        let stored = Stored::of(&entry.data_file);
        let (input, of_file) = (self.open(&stored)?, self.rank(entry));
        let (mut groups, mut rows) = (Vec::new(), 0);
        for (index, group) in input.footer.row_groups().iter().enumerate() {
            let start = rows;
            rows += group.num_rows() as u64;
            let time = self.time.and_then(|id| latest_in(group, id)).min(of_file.time);
            groups.push((Rank { time, position: rows.saturating_sub(1), ..of_file }, index, start));
        }
        groups.retain(|(rank, ..)| best.admits(*rank));
        if groups.is_empty() {
            return Ok(());
        }
        groups.sort_by_key(|group| Reverse(group.0));
        let deleted = self.deleted(entry, spec_id)?;
        for (highest, index, mut start) in groups {
            if !best.admits(highest) {
                break;
            }
            for batch in input.decode(index)? {
                let batch = StructArray::from(batch.map_err(foreign)?);
                let count = batch.len();
                let times = self.time.map(|id| self.cells.member(&batch, id)).transpose()?.flatten();
                let rank = |row: usize| {
                    let time = times.and_then(|times| micros(times, row));
                    (Rank { time, position: start + row as u64, ..of_file }, row)
                };
                let mut ranks: Vec<_> = (0..count).map(rank).collect();
                ranks
                    .retain(|(rank, _)| best.admits(*rank) && deleted.binary_search(&rank.position).is_err());
                ranks.sort_by_key(|ranked| Reverse(*ranked));
                for (rank, row) in ranks {
                    if !best.admits(rank) {
                        break;
                    }
                    best.add(rank, self.row(&batch, row, &entry.data_file, spec_id)?);
                }
                start += count as u64;
            }
        }
        Ok(())
    }

    fn row(&self, batch: &StructArray, row: usize, file: &DataFile, spec_id: i32) -> Result<Vec<Cell>> {
        let columns = self.loaded.metadata.current_schema().as_struct().fields().iter();
        let cells = columns.map(|column| match self.cells.member(batch, column.id)? {
            Some(values) => self.cells.at(values, row, &column.field_type),
            None => self.partition_value(column, file, spec_id),
        });
        cells.collect()
    }

    /// The value of a column that a file lacks. A file that came from Hive does not hold its partition's columns.
    fn partition_value(&self, column: &NestedField, file: &DataFile, spec_id: i32) -> Result<Cell> {
        let table = &self.loaded.metadata;
        let fields = table.partition_spec_by_id(spec_id).map_or(&[][..], |spec| spec.fields());
        let index =
            fields.iter().position(|it| it.source_id == column.id && it.transform == Transform::Identity);
        let Some(index) = index else { return Ok(Cell::Null) };
        let values = Partitions::of(table, spec_id).holding(file).map(|(_, values)| values);
        let Some(value) = values.as_ref().unwrap_or(file.partition()).iter().nth(index).flatten() else {
            return Ok(Cell::Null);
        };
        Ok(match value.clone().try_into_json(&column.field_type).map_err(from_iceberg)? {
            serde_json::Value::String(text) => Cell::Text(text),
            other => Cell::Json(other.to_string()),
        })
    }

    /// The numbers of the file's deleted rows, in order.
    fn deleted(&self, entry: &ManifestEntry, spec_id: i32) -> Result<Vec<u64>> {
        let partition = Partitions::of(&self.loaded.metadata, spec_id).holding(&entry.data_file);
        let mut positions = Vec::new();
        for (_, file) in self.deletes.iter().filter(|(delete, _)| delete.may_touch(entry, partition.as_ref()))
        {
            let outcome = self.add_positions(file, entry.file_path(), &mut positions);
            outcome.map_err(|error| error.within(format!("the delete file {}", printable(&file.path))))?;
        }
        positions.sort_unstable();
        Ok(positions)
    }

    fn add_positions(&self, delete: &Stored, data_path: &str, positions: &mut Vec<u64>) -> Result<()> {
        if delete.content == DataContentType::EqualityDeletes {
            return Err(ErrorKind::Configuration.fatal(format!(
                "it deletes rows by value, and this command applies only deletes by position; {ELSEWHERE}, or have \
                 one compact it"
            )));
        }
        let input = self.open(delete)?;
        for index in 0..input.footer.num_row_groups() {
            for batch in input.decode(index)? {
                let batch = StructArray::from(batch.map_err(foreign)?);
                let paths =
                    self.cells.member(&batch, FILE_PATH_FIELD)?.and_then(|it| it.as_string_opt::<i32>());
                let numbers = self.cells.member(&batch, POSITION_FIELD)?;
                let (paths, numbers) =
                    paths
                        .zip(numbers.and_then(|it| it.as_primitive_opt::<Int64Type>()))
                        .ok_or_else(|| ErrorKind::Damage.retry("it lacks the column file_path or pos"))?;
                let ours = paths.iter().zip(numbers).filter(|(path, _)| *path == Some(data_path));
                positions.extend(ours.filter_map(|(_, number)| u64::try_from(number?).ok()));
            }
        }
        Ok(())
    }

    fn open<'b>(&'b self, file: &'b Stored) -> Result<Input<'b>> {
        if file.format != DataFileFormat::Parquet {
            let why =
                format!("its format is {}, and this command reads only Parquet; {ELSEWHERE}", file.format);
            return Err(ErrorKind::Configuration.fatal(why));
        }
        Input::open(&self.loaded.files, &file.path, file.bytes)
    }
}

impl Stored {
    fn of(file: &DataFile) -> Self {
        let (path, bytes) = (file.file_path().to_owned(), file.file_size_in_bytes());
        Self { path, bytes, format: file.file_format(), content: file.content_type() }
    }
}

/// The latest time that a row group can have in the column of this id, if it can have any.
fn latest_in(group: &RowGroupMetaData, id: i32) -> Option<i64> {
    for column in group.columns() {
        let info = column.column_descr().self_type().get_basic_info();
        if !info.has_id() {
            return Some(i64::MAX);
        }
        if info.id() != id {
            continue;
        }
        let is_micros =
            matches!(info.logical_type_ref(), Some(LogicalType::Timestamp { unit: TimeUnit::MICROS, .. }));
        return match column.statistics() {
            Some(known) if known.null_count_opt() == Some(group.num_rows() as u64) => None,
            Some(Statistics::Int64(known)) if is_micros => Some(known.max_opt().copied().unwrap_or(i64::MAX)),
            _ => Some(i64::MAX),
        };
    }
    None
}
