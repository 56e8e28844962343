//! The sink on a real SQLite catalog and real files. Other people's readers are in the interop tests.

mod columns;
mod commits;
mod conformance;
mod edits;
mod files;
mod growth;
mod limits;
mod partitions;
mod unusable;

use std::path::Path;
use std::sync::Arc;

use iceberg::spec::{DataFile, Manifest, ManifestList};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::Value;
use tailrace_core::settings::Settings;
use tailrace_core::sink::{Checkpoint, Intent, Outcome, Sink, SinkContext, Urgency, apply_changes};
use tailrace_core::testing::{MemoryRecorder, NoReplay, sink_context};
use tailrace_core::{Batch, RealHost, Result};
use tailrace_iceberg_catalog::{CatalogConfig, Loaded, table_ident};
use tempfile::TempDir;

use crate::config::Config;
use crate::sink::IcebergSink;
use crate::write::Budget;

const TABLE: &str = "db.t";

/// A sink in a warehouse of its own, with the runtime's part played by hand.
struct Rig {
    sink: Option<IcebergSink>,
    warehouse: TempDir,
    keys: Vec<(String, String)>,
    budget: Budget,
    context: SinkContext,
    recorder: MemoryRecorder,
    number: u64,
}

impl Rig {
    /// JSON into [`TABLE`] without upkeep, unless the lines of `keys` say otherwise.
    fn new(keys: &str) -> Self {
        let mut warehouse = TempDir::new().unwrap();
        warehouse.disable_cleanup(std::env::var_os("TAILRACE_KEEP").is_some());
        let context = sink_context(Arc::new(RealHost::default()));
        let (keys_so_far, budget, recorder) = Default::default();
        let mut rig = Self { sink: None, warehouse, keys: keys_so_far, budget, context, recorder, number: 0 };
        let path = rig.warehouse.path().display().to_string();
        rig.set(&format!("warehouse={path}\ntable={TABLE}\nformat=json\nupkeep=false\nthreads=3\n{keys}"));
        rig
    }

    /// Changes keys and drops the sink.
    fn set(&mut self, keys: &str) {
        let pairs = keys.lines().filter_map(|line| line.split_once('='));
        self.keys.extend(pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())));
        self.sink = None;
    }

    /// Starts a new instance, which first resolves `open`.
    fn restart(&mut self, open: Option<&Intent>) -> Result<Option<Outcome>> {
        self.sink = None;
        let mut settings = Settings::of(self.keys.clone());
        let config = Arc::new(Config::declare(&mut settings));
        assert_eq!(settings.problems.first().map(|problem| &problem.message), None);
        let catalog = config.target.catalog.open()?;
        let mut sink = IcebergSink::new(self.budget.clone(), config, catalog, self.context.clone())?;
        let outcome = open.map(|intent| sink.resolve(intent, &mut NoReplay)).transpose()?;
        if let (Some(intent), Some(Outcome::Committed)) = (open, outcome) {
            apply_changes(&mut self.recorder.state, intent.prepared.changes.clone());
        }
        sink.recover(&self.recorder.state.clone(), &mut self.recorder)?;
        self.sink = Some(sink);
        Ok(outcome)
    }

    fn parts(&mut self) -> (&mut IcebergSink, &mut MemoryRecorder) {
        if self.sink.is_none() {
            self.restart(None).unwrap();
        }
        (self.sink.as_mut().unwrap(), &mut self.recorder)
    }

    fn write(&mut self, batch: &Batch) -> Urgency {
        let (sink, recorder) = self.parts();
        sink.write(batch, recorder).and_then(|()| sink.poll(false, recorder)).unwrap()
    }

    fn prepare(&mut self) -> Intent {
        self.number += 1;
        let checkpoint = Checkpoint { number: self.number, previous: self.number - 1, spans: Vec::new() };
        let (sink, recorder) = self.parts();
        Intent { prepared: sink.prepare(&checkpoint, false, recorder).unwrap(), checkpoint }
    }

    fn commit(&mut self) {
        let intent = self.prepare();
        self.parts().0.commit(&intent).unwrap();
        apply_changes(&mut self.recorder.state, intent.prepared.changes);
    }

    fn deliver(&mut self, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        self.write(&Batch::of(bodies));
        self.commit();
    }

    fn table(&self, name: &str) -> Loaded {
        load(self.warehouse.path(), name).unwrap()
    }

    /// Drops the sink, and changes a table's metadata file in place to what only another engine would write.
    fn edit(&mut self, name: &str, change: impl FnOnce(&mut Value)) {
        self.sink = None;
        let Loaded { metadata, metadata_location, .. } = self.table(name);
        let mut json = serde_json::to_value(&*metadata).unwrap();
        change(&mut json);
        std::fs::write(metadata_location.trim_start_matches("file://"), json.to_string()).unwrap();
    }

    fn seqs(&self, name: &str) -> Vec<u64> {
        seqs(&self.table(name))
    }

    fn reasons(&self) -> Vec<&str> {
        self.recorder.rejected.iter().map(|(_, reason)| reason.as_str()).collect()
    }
}

fn numbered(numbers: std::ops::Range<u64>) -> Batch {
    Batch::of(numbers.map(|seq| format!(r#"{{"seq":{seq}}}"#)))
}

fn load(warehouse: &Path, name: &str) -> Option<Loaded> {
    CatalogConfig::local(warehouse).open().unwrap().load(&table_ident(name).unwrap()).unwrap()
}

fn data_files(Loaded { metadata, files, .. }: &Loaded) -> Vec<DataFile> {
    let Some(snapshot) = metadata.current_snapshot() else { return Vec::new() };
    let list = files.read(snapshot.manifest_list()).unwrap();
    let list = ManifestList::parse_with_version(&list, metadata.format_version()).unwrap();
    let read = |path: &str| Manifest::parse_avro(&files.read(path).unwrap()).unwrap().entries().to_vec();
    let entries = list.entries().iter().flat_map(|manifest| read(&manifest.manifest_path));
    entries.filter(|entry| entry.is_alive()).map(|entry| entry.data_file().clone()).collect()
}

fn reader(
    table: &Loaded,
    file: &DataFile,
) -> ParquetRecordBatchReaderBuilder<impl parquet::file::reader::ChunkReader + use<>> {
    ParquetRecordBatchReaderBuilder::try_new(table.files.read(file.file_path()).unwrap()).unwrap()
}

fn rows_of(table: &Loaded, file: &DataFile) -> Vec<Value> {
    let mut rows = Vec::new();
    for batch in reader(table, file).build().unwrap().map(Result::unwrap) {
        for row in 0..batch.num_rows() {
            let mut text = Vec::new();
            tailrace_rows::write_json(&batch, row, &mut text);
            rows.push(serde_json::from_slice(&text).unwrap());
        }
    }
    rows
}

fn rows(table: &Loaded) -> Vec<Value> {
    let mut rows: Vec<_> = data_files(table).iter().flat_map(|file| rows_of(table, file)).collect();
    rows.sort_by_key(|row| row["seq"].as_u64());
    rows
}

fn seqs(table: &Loaded) -> Vec<u64> {
    rows(table).iter().map(|row| row["seq"].as_u64().unwrap()).collect()
}

fn columns(table: &Loaded) -> Vec<String> {
    let fields = table.metadata.current_schema().as_struct().fields().iter();
    fields.map(|field| format!("{} {}", field.name, field.field_type)).collect()
}
