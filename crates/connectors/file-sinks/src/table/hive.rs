//! The table of `hive.table`: whether the sink can fill it, and with which columns.

use std::sync::Arc;
use std::time::Duration;

use arrow_schema::{Schema, SchemaRef};
use tailrace_core::{ErrorKind, Reason, Result, printable};
use tailrace_formats::ColumnarType;
use tailrace_metastore::folders::DEFAULT_PARTITION;
use tailrace_metastore::{Column, Table};
use tailrace_storage::{join, split};

use super::hive_types;
use crate::partitions::{Metastore, path_of, values};
use crate::records::HiveTable;
use crate::task::{Runner, Task};

/// How often a sink asks whether the table has changed.
const REFRESH: Duration = Duration::from_secs(60);

/// A table, and how the sink means to fill it.
#[derive(Clone)]
pub(crate) struct Target {
    pub metastore: Metastore,
    pub table: HiveTable,
    pub file_type: ColumnarType,
    /// The folder that no event can leave.
    pub root: String,
    /// The folders below it, with their escapes.
    pub folders: String,
}

/// Keeps up with a table.
pub(super) struct Follower {
    target: Target,
    runner: Runner,
    /// Its columns and its partition keys, once they have been read.
    known: Option<(SchemaRef, Vec<Column>)>,
    refresh: Option<Task<Result<Option<Table>>>>,
    next_refresh: Duration,
}

impl Follower {
    pub fn new(target: Target, runner: Runner) -> Self {
        Self { target, runner, known: None, refresh: None, next_refresh: Duration::ZERO }
    }

    /// Whether it knows the table, and so will not wait for the metastore.
    pub fn has_read(&self) -> bool {
        self.known.is_some()
    }

    /// The table's columns, if they are not those of the last call. Only the first call waits for the metastore.
    pub fn changed_columns(&mut self, now: Duration) -> Result<Option<SchemaRef>> {
        if self.refresh.is_none() && now >= self.next_refresh {
            let Target { metastore, table, .. } = self.target.clone();
            self.refresh = Some(self.runner.start("metastore", move || Ok(metastore.load(&table)?.1))?);
            self.next_refresh = now + REFRESH;
        }
        let Some(task) = self.refresh.take_if(|task| task.is_done() || self.known.is_none()) else {
            return Ok(None);
        };
        let table = match task.wait()? {
            Err(error) if self.known.is_some() => {
                tracing::warn!("cannot see whether {} has changed: {error}", self.target.table);
                return Ok(None);
            }
            outcome => outcome?,
        };
        let (columns, keys) = self.target.accept(table)?;
        let earlier = self.known.replace((columns.clone(), keys));
        Ok(earlier.is_none_or(|(earlier, _)| earlier != columns).then_some(columns))
    }

    /// Refuses a bucket that no partition can stand for. Such a partition would make queries of the table fail.
    pub fn check_values(&self, bucket: &str) -> Result<(), Reason> {
        let Some((_, keys)) = &self.known else { return Ok(()) };
        let values = values(&join(&self.target.root, split(bucket).0), keys).unwrap_or_default();
        for (Column { name, kind }, value) in keys.iter().zip(&values) {
            let fits = match kind.as_str() {
                _ if value == DEFAULT_PARTITION => true,
                "tinyint" => is_plain::<i8>(value),
                "smallint" => is_plain::<i16>(value),
                "int" => is_plain::<i32>(value),
                "bigint" => is_plain::<i64>(value),
                "date" => value.parse::<jiff::civil::Date>().is_ok_and(|date| date.to_string() == *value),
                "boolean" => ["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word)),
                "float" | "double" => value.parse::<f64>().is_ok_and(f64::is_finite),
                _ if kind.starts_with("decimal") => value.parse::<f64>().is_ok_and(f64::is_finite),
                _ => true,
            };
            if !fits {
                let why = format!(
                    "its folder for the partition column {name} does not hold a value of the type {kind}"
                );
                return Err(ErrorKind::BadInput.reason(printable(why)));
            }
        }
        Ok(())
    }
}

/// Whether it is a number, perhaps with leading zeros as in `hour=07`.
fn is_plain<T: std::str::FromStr>(value: &str) -> bool {
    !value.starts_with('+') && value.parse::<T>().is_ok()
}

impl Target {
    /// The columns and the partition keys of a table that the sink can fill.
    pub fn accept(&self, table: Option<Table>) -> Result<(SchemaRef, Vec<Column>)> {
        let refused = |why: String| {
            // Someone may mend the table while the sink waits.
            ErrorKind::Configuration.retry(format!(
                "cannot fill the table {}: {}",
                self.table,
                printable(why)
            ))
        };
        let table = table.ok_or_else(|| refused("the metastore has no such table; create it".to_owned()))?;
        self.check_storage(&table).and_then(|()| self.check_path(&table)).map_err(refused)?;
        let mut fields = Vec::new();
        for Column { name, kind } in &table.columns {
            let unknown =
                || refused(format!("its column {name} has the type {kind}, which rows cannot fill"));
            fields.push(hive_types::field(name, kind, self.file_type).ok_or_else(unknown)?);
        }
        if fields.is_empty() {
            return Err(refused("the metastore lists no columns for it".to_owned()));
        }
        Ok((Arc::new(Schema::new(fields)), table.partition_keys))
    }

    fn check_storage(&self, table: &Table) -> Result<(), String> {
        let (wanted, class) = (self.file_type.name(), table.input_format());
        let create = format!("create an EXTERNAL table that is STORED AS {}", wanted.to_uppercase());
        if table.is_transactional() {
            return Err(format!(
                "it is transactional (ACID), and its readers see only rows that Hive's own transactions wrote; {create}"
            ));
        }
        if table.properties.get("table_type").is_some_and(|kind| kind.eq_ignore_ascii_case("iceberg")) {
            return Err("it is an Iceberg table; use the iceberg sink".to_owned());
        }
        let stored_as = match class.rsplit('.').next() {
            Some("MapredParquetInputFormat") => ColumnarType::Parquet,
            Some("OrcInputFormat") => ColumnarType::Orc,
            _ => {
                return Err(format!(
                    "its input format is \"{class}\", which does not read {wanted} files; {create}"
                ));
            }
        };
        if stored_as != self.file_type {
            return Err(format!(
                "it is stored as {0}, and not as {wanted}; set hdfs.fileType = {0}",
                stored_as.name()
            ));
        }
        if table.is_bucketed() {
            return Err(format!(
                "it has buckets, and the sink does not sort rows into them; {create} and has none"
            ));
        }
        Ok(())
    }

    /// Readers see only the files that lie directly in the folder of the table, or of a partition.
    fn check_path(&self, table: &Table) -> Result<(), String> {
        let (keys, path) = (&table.partition_keys, join(&self.root, &self.folders));
        let folders: Vec<_> = path.split('/').filter(|folder| !folder.is_empty()).collect();
        let is_above_fixed = !folders[..folders.len().saturating_sub(keys.len())].concat().contains('%');
        let fits = match keys.len() {
            0 => path_of(&path) == path_of(table.location()),
            _ => is_above_fixed && values(&path, keys).is_some(),
        };
        if fits && path.starts_with('/') {
            return Ok(());
        }
        let partitions: String = keys.iter().map(|key| format!("/{}=VALUE", key.name)).collect();
        Err(format!(
            "its readers would not see the files; set hdfs.path = {}{partitions}{}, and keep folders out of \
             hdfs.filePrefix",
            table.location().trim_end_matches('/'),
            if keys.is_empty() { "" } else { ", with escapes for the values" }
        ))
    }
}
