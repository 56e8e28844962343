//! A table, writers of it, and a reader that shares no code with them.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int64Array, RecordBatch, new_null_array};
use iceberg::spec::{
    DataFile, FormatVersion, Literal, Manifest, ManifestFile, ManifestList, NestedField, PrimitiveType,
    Schema, Snapshot, Struct, Transform, UnboundPartitionSpec,
};
use iceberg::{NamespaceIdent, TableCreation, TableIdent, TableRequirement, TableUpdate};
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tailrace_core::settings::Settings;
use tailrace_core::sink::{Checkpoint, SinkContext};
use tailrace_core::{ErrorKind, RealHost, Result, Tally};
use tailrace_iceberg_catalog::{Catalog, CatalogConfig, CommitError, Loaded, TableError, table_ident};
use tailrace_iceberg_table::{Finish, Layout, Staged, Table, TableOptions, Verified, maintain, verify};
use tempfile::TempDir;

/// What happens to the next commit.
pub enum Mishap {
    ReplyLost,
    RequestLost,
    /// A proxy sends the request twice, and passes on the second reply.
    Repeated,
    /// Somebody gets in first.
    Overtaken(Box<dyn FnOnce() + Send>),
}

pub struct Flaky {
    real: Mutex<Arc<dyn Catalog>>,
    pub mishaps: Mutex<Vec<Mishap>>,
    /// What the next load gives, as if all that followed it happened just afterwards.
    pub outdated: Mutex<Option<Loaded>>,
}

impl Flaky {
    fn real(&self) -> Arc<dyn Catalog> {
        self.real.lock().clone()
    }
}

impl Catalog for Flaky {
    fn load(&self, ident: &TableIdent) -> Result<Option<Loaded>, TableError> {
        let outdated = self.outdated.lock().take();
        outdated.map_or_else(|| self.real().load(ident), |table| Ok(Some(table)))
    }

    fn create(&self, namespace: &NamespaceIdent, creation: TableCreation) -> Result<Loaded, TableError> {
        self.real().create(namespace, creation)
    }

    fn list(&self) -> Result<Vec<TableIdent>> {
        self.real().list()
    }

    fn check(&self, table: &Loaded) -> Result<()> {
        self.real().check(table)
    }

    fn commit(
        &self,
        base: &Loaded,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Loaded, CommitError> {
        let (mishap, unknown) =
            (self.mishaps.lock().pop(), CommitError::Unknown(ErrorKind::Other.retry("no reply")));
        match mishap {
            Some(Mishap::RequestLost) => return Err(unknown),
            Some(Mishap::ReplyLost) => {
                return self.real().commit(base, requirements, updates).and(Err(unknown));
            }
            Some(Mishap::Repeated) => {
                drop(self.real().commit(base, requirements.clone(), updates.clone())?)
            }
            Some(Mishap::Overtaken(rival)) => rival(),
            None => {}
        }
        self.real().commit(base, requirements, updates)
    }
}

/// The table `db.t`, with the columns `seq` and `part` and partitioned by the second.
#[derive(Clone)]
pub struct Fixture {
    pub folder: Arc<TempDir>,
    pub catalog: Arc<Flaky>,
}

pub fn options(keys: &[(&str, &str)]) -> TableOptions {
    let mut settings = Settings::of([("upkeep", "false")].iter().chain(keys).copied());
    let options = TableOptions::declare(&mut settings);
    assert!(settings.problems.is_empty() && keys.iter().all(|(key, _)| settings.used.contains(*key)));
    options
}

/// Keys under which everything that may go goes at once.
pub const HASTY: &[(&str, &str)] =
    &[("upkeep.keepSnapshots", "1"), ("upkeep.gracePeriod", "0"), ("upkeep.orphanAge", "0")];

impl Fixture {
    pub fn new() -> Self {
        Self::of_version(FormatVersion::V2)
    }

    pub fn of_version(version: FormatVersion) -> Self {
        let mut folder = tempfile::tempdir().unwrap();
        folder.disable_cleanup(std::env::var_os("TAILRACE_KEEP").is_some());
        let folder = Arc::new(folder);
        let real = CatalogConfig::local(folder.path()).open().unwrap();
        let columns = [(1, "seq", PrimitiveType::Long), (2, "part", PrimitiveType::Int)]
            .map(|(id, name, kind)| NestedField::optional(id, name, kind.into()).into());
        let spec =
            UnboundPartitionSpec::builder().add_partition_field(2, "part", Transform::Identity).unwrap();
        let creation = TableCreation::builder()
            .name("t".into())
            .schema(Schema::builder().with_fields(columns).build().unwrap())
            .partition_spec(spec.build())
            .format_version(version);
        real.create(&ident().namespace, creation.build()).unwrap();
        Self {
            folder,
            catalog: Arc::new(Flaky {
                real: Mutex::new(real),
                mishaps: Mutex::default(),
                outdated: Mutex::default(),
            }),
        }
    }

    pub fn load(&self) -> Loaded {
        self.catalog.load(&ident()).unwrap().unwrap()
    }

    pub fn update(&self, updates: impl Into<Vec<TableUpdate>>) {
        self.catalog.real().commit(&self.load(), Vec::new(), updates.into()).unwrap();
    }

    pub fn set(&self, key: &str, value: &str) {
        self.update([TableUpdate::SetProperties { updates: [(key.into(), value.into())].into() }]);
    }

    /// Changes the current metadata file in place, to what only another engine or the passing of time would write.
    pub fn edit(&self, change: impl FnOnce(&mut serde_json::Value)) {
        let path = self.load().metadata_location;
        let mut json = serde_json::from_slice(&self.read(&path)).unwrap();
        change(&mut json);
        std::fs::write(local(&path), json.to_string()).unwrap();
        // A catalog reads each metadata file once.
        *self.catalog.real.lock() = CatalogConfig::local(self.folder.path()).open().unwrap();
    }

    pub fn next_commit(&self, mishap: Mishap) {
        self.catalog.mishaps.lock().push(mishap);
    }

    /// The table as a sink on this channel opens it, before it resolves or resumes.
    pub fn open(&self, channel_id: u128, keys: &[(&str, &str)]) -> Result<Table> {
        let host = Arc::new(RealHost::default());
        let context = SinkContext {
            name: "k".into(),
            channel_id,
            is_intercepted: false,
            is_volatile: false,
            host,
            tally: Tally::default(),
        };
        Table::open(self.catalog.clone(), self.load(), &context, &options(keys))
    }

    /// A sink that has never written.
    pub fn writer(&self, channel_id: u128, keys: &[(&str, &str)]) -> Table {
        let mut table = self.open(channel_id, keys).unwrap();
        table.resume(None).unwrap();
        table
    }

    pub fn try_maintain(&self, keys: &[(&str, &str)]) -> Result<std::collections::BTreeMap<String, u64>> {
        maintain(&(self.catalog.clone() as Arc<dyn Catalog>), &ident(), &options(keys), Finish::All)
    }

    pub fn maintain(&self, keys: &[(&str, &str)]) -> std::collections::BTreeMap<String, u64> {
        self.try_maintain(keys).unwrap()
    }

    pub fn verify(&self) -> Verified {
        verify(&(self.catalog.clone() as Arc<dyn Catalog>), &ident()).unwrap()
    }

    pub fn head(&self) -> Arc<Snapshot> {
        self.load().metadata.current_snapshot().unwrap().clone()
    }

    /// The sequence numbers of the table's snapshots, in order.
    pub fn sequences(&self) -> Vec<i64> {
        let mut sequences: Vec<_> = self.load().metadata.snapshots().map(|it| it.sequence_number()).collect();
        sequences.sort_unstable();
        sequences
    }

    /// Adds snapshots that change nothing, all in one commit.
    pub fn add_snapshots(&self, count: i64) {
        let head = self.head();
        self.edit(|table| {
            let (mut snapshot, first) = (table["snapshots"][0].clone(), head.sequence_number() + 1);
            snapshot["manifest-list"] = head.manifest_list().into();
            snapshot["summary"] = serde_json::json!(head.summary());
            snapshot["timestamp-ms"] = head.timestamp_ms().into();
            for id in first..first + count {
                snapshot["parent-snapshot-id"] = table["current-snapshot-id"].clone();
                (snapshot["snapshot-id"], snapshot["sequence-number"]) = (id.into(), id.into());
                table["snapshots"].as_array_mut().unwrap().push(snapshot.clone());
                let entry = serde_json::json!({"snapshot-id": id, "timestamp-ms": head.timestamp_ms()});
                table["snapshot-log"].as_array_mut().unwrap().push(entry);
                (table["current-snapshot-id"], table["last-sequence-number"]) = (id.into(), id.into());
                table["refs"]["main"]["snapshot-id"] = id.into();
            }
        });
    }

    pub fn read(&self, path: &str) -> bytes::Bytes {
        std::fs::read(local(path)).unwrap().into()
    }

    pub fn manifests(&self, snapshot: &Snapshot) -> Vec<ManifestFile> {
        let list = ManifestList::parse_with_version(&self.read(snapshot.manifest_list()), FormatVersion::V2);
        list.unwrap().entries().to_vec()
    }

    pub fn files_of(&self, snapshot: &Snapshot) -> Vec<DataFile> {
        let read =
            |it: ManifestFile| Manifest::parse_avro(&self.read(&it.manifest_path)).unwrap().into_parts().0;
        let entries = self.manifests(snapshot).into_iter().flat_map(read);
        entries.filter(|entry| entry.is_alive()).map(|entry| entry.data_file.clone()).collect()
    }

    pub fn files(&self) -> Vec<DataFile> {
        self.files_of(&self.head())
    }

    pub fn batches(&self, file: &DataFile) -> Vec<RecordBatch> {
        let reader = ParquetRecordBatchReaderBuilder::try_new(self.read(file.file_path())).unwrap();
        reader.build().unwrap().map(|batch| batch.unwrap()).collect()
    }

    /// Asserts that the current snapshot holds each of these numbers once, and says so in its summary.
    #[track_caller]
    pub fn holds(&self, numbers: impl IntoIterator<Item = i64>) {
        let batches = self.files().into_iter().flat_map(|file| self.batches(&file));
        let mut found: Vec<_> =
            batches.flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec()).collect();
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(numbers));
        assert_eq!(self.head().summary().additional_properties["total-records"], found.len().to_string());
    }

    /// The files on disk that no snapshot uses, apart from metadata files. It fails if any is missing.
    pub fn unused(&self) -> BTreeSet<String> {
        let loaded = self.load();
        let listed = loaded.files.list(loaded.metadata.location()).unwrap().into_iter().map(|file| file.path);
        let on_disk: BTreeSet<_> = listed.filter(|uri| !uri.ends_with(".metadata.json")).collect();
        let mut used = BTreeSet::new();
        for snapshot in loaded.metadata.snapshots() {
            used.insert(snapshot.manifest_list().to_owned());
            used.extend(self.manifests(snapshot).into_iter().map(|manifest| manifest.manifest_path));
            used.extend(self.files_of(snapshot).iter().map(|file| file.file_path().to_owned()));
        }
        assert_eq!(used.difference(&on_disk).next(), None, "a file in use was deleted");
        &on_disk - &used
    }
}

pub fn ident() -> TableIdent {
    table_ident("db.t").unwrap()
}

pub fn local(uri: &str) -> &str {
    uri.trim_start_matches("file://")
}

/// Writes one file.
pub fn write(layout: &Layout, partition: Struct, batch: &RecordBatch) -> DataFile {
    let (path, mut bytes) = (layout.new_path(&partition), Vec::new());
    let mut writer =
        ArrowWriter::try_new_with_options(&mut bytes, batch.schema(), layout.writer_options()).unwrap();
    writer.write(batch).unwrap();
    let footer = writer.close().unwrap();
    let mut file = layout.files.create(&path).unwrap();
    file.write_all(&bytes).unwrap();
    layout.describe(path, file.finish().unwrap(), partition, &footer).unwrap()
}

/// A file of rows that are null but for `seq`.
pub fn numbered(layout: &Layout, partition: Struct, numbers: Range<i64>) -> DataFile {
    let seq = Int64Array::from_iter_values(numbers);
    let nulls = layout.arrow.fields().iter().map(|field| new_null_array(field.data_type(), seq.len()));
    let mut columns: Vec<_> = nulls.collect();
    columns[0] = Arc::new(seq);
    write(layout, partition, &RecordBatch::try_new(layout.arrow.clone(), columns).unwrap())
}

pub fn part(value: i32) -> Struct {
    Struct::from_iter([Some(Literal::int(value))])
}

pub fn stage_in(table: &Table, checkpoint: &Checkpoint, partition: Struct, numbers: Range<i64>) -> Staged {
    let layout = table.layout().unwrap();
    table.stage(checkpoint, &layout, vec![numbered(&layout, partition, numbers)]).unwrap()
}

pub fn stage(table: &Table, numbers: Range<i64>) -> Staged {
    stage_in(table, &Checkpoint::default(), part(0), numbers)
}

pub fn append_in(table: &mut Table, partition: Struct, numbers: Range<i64>) -> Staged {
    let staged = stage_in(table, &Checkpoint::default(), partition, numbers);
    table.commit(&staged).unwrap();
    staged
}

pub fn append(table: &mut Table, numbers: Range<i64>) -> Staged {
    append_in(table, part(0), numbers)
}

/// One commit for each number.
pub fn append_each(table: &mut Table, numbers: Range<i64>) {
    numbers.for_each(|number| drop(append(table, number..number + 1)));
}
