//! Loading or creating the table, and checking that it is the one that the keys describe.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use arrow_schema::{Field, Schema, SchemaRef};
use paimon::Table;
use paimon::arrow::{build_target_arrow_schema, paimon_type_to_arrow};
use paimon::catalog::Identifier;
use paimon::spec::{DataField, DataType, TableSchema};
use tailrace_core::trial::Columns;
use tailrace_core::{Context, Error, ErrorKind, Result};
use tailrace_disk::{Disk, OsDisk, create_dir_all};
use tailrace_rows::{MAX_CHARS, TablePreviewer};

use crate::durable;
use crate::keys::Config;
use crate::storage::Storage;

/// The library's own pauses between attempts grow to ten seconds.
const COMMIT_OPTIONS: [(&str, &str); 3] =
    [("commit.max-retries", "100"), ("commit.max-retry-wait", "200 ms"), ("commit.timeout", "60 s")];

/// The table with its newest schema. `user` tells this sink's temporary files from others'.
pub fn load(config: &Config, storage: &Storage, user: &str) -> Result<Table> {
    let place = config.root.display();
    let reading = || format!("cannot read the Paimon table {place}");
    let mut schema = newest_schema(config).context(reading)?;
    if let (None, Some(creation)) = (&schema, &config.creation) {
        let created = create(config, &TableSchema::new(0, creation), user);
        created.context(|| format!("cannot create the Paimon table {place}"))?;
        schema = newest_schema(config).context(reading)?;
    }
    let schema = schema.ok_or_else(|| missing(config))?;
    check(config, &schema)
        .map_err(|why| ErrorKind::Configuration.fatal(format!("the Paimon table {place} {why}")))?;
    let (file_io, name) = (storage.file_io().context(reading)?, Identifier::new("tailrace", "table"));
    let table =
        Table::from_resolved_schema(file_io, name, place.to_string(), schema, "main").context(reading)?;
    Ok(table.copy_with_options(COMMIT_OPTIONS.map(|(name, value)| (name.into(), value.into())).into()))
}

/// The rows that the sink would write, for `tailrace test`. The table's folder is only read.
pub fn previewer(config: &Config) -> TablePreviewer {
    let place = config.root.display();
    let of = |schema: &TableSchema, columns| {
        let checked = check(config, schema).map_err(|why| format!("the Paimon table {place} {why}"));
        let built =
            checked.and_then(|()| build_target_arrow_schema(schema.fields()).map_err(|why| why.to_string()));
        TablePreviewer::new(
            &config.mapping,
            built.map(|built| bounded(schema, &built).fields.clone()),
            columns,
        )
    };
    match (newest_schema(config), &config.creation) {
        (Ok(Some(schema)), _) => of(&schema, Columns::Table),
        (Ok(None), Some(creation)) => of(&TableSchema::new(0, creation), Columns::Configuration)
            .remarking(Some("the table does not exist yet".to_owned())),
        (Ok(None), None) => {
            TablePreviewer::new(&config.mapping, Err(missing(config).to_string()), Columns::Unknown)
        }
        (Err(cause), _) => TablePreviewer::standing_in(&config.mapping, cause),
    }
}

fn missing(config: &Config) -> Error {
    let place = config.root.display();
    ErrorKind::Configuration.retry(format!("there is no Paimon table {place}; create it, or set schema"))
}

fn newest_schema(config: &Config) -> io::Result<Option<TableSchema>> {
    let folder = config.root.join("schema");
    let names = durable::list(&folder)?;
    let id = names.iter().filter_map(|name| name.strip_prefix("schema-")?.parse::<u64>().ok()).max();
    id.map(|id| Ok(serde_json::from_slice(&std::fs::read(folder.join(format!("schema-{id}")))?)?)).transpose()
}

/// Of several sinks that create a table at once, the first decides its schema.
fn create(config: &Config, schema: &TableSchema, user: &str) -> io::Result<()> {
    let folder = config.root.join("schema");
    create_dir_all(&OsDisk, &folder)?;
    let draft = folder.join(format!(".{user}.tmp"));
    durable::write(&draft, &serde_json::to_vec_pretty(schema)?)?;
    match durable::rename_new(&draft, &folder.join("schema-0")) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => OsDisk.remove(&draft)?,
        outcome => outcome?,
    }
    OsDisk.sync_dir(&folder)
}

/// The error completes "the table ".
fn check(config: &Config, schema: &TableSchema) -> Result<(), String> {
    let option = |name: &str, default| schema.options().get(name).map_or(default, String::as_str);
    let (kind, engine, key) =
        (option("type", "table"), option("merge-engine", "deduplicate"), schema.primary_keys());
    if !["table", "materialized-table"].iter().any(|plain| plain.eq_ignore_ascii_case(kind)) {
        return Err(format!("is of type {kind}, which has no snapshots to commit"));
    }
    if config.primary_key.as_ref().is_some_and(|ours| BTreeSet::from_iter(ours) != BTreeSet::from_iter(key)) {
        return Err(format!("has the primary key ({}); change or remove primaryKey", key.join(", ")));
    }
    if config.merge_engine.is_some_and(|ours| !ours.eq_ignore_ascii_case(engine)) {
        return Err(format!("has the merge engine {engine}; change or remove mergeEngine"));
    }
    Ok(())
}

/// Where the table is not as `schema` and `partitionBy` describe it. It may have more columns than they name.
pub fn differences(config: &Config, schema: &TableSchema) -> Vec<String> {
    let mut differences = Vec::new();
    // Arrow's types leave out what `schema` cannot state, such as the length of a text.
    let kind = |field: &DataField| paimon_type_to_arrow(field.data_type()).ok();
    let is_alike =
        |a: &DataField, b: &DataField| kind(a).zip(kind(b)).is_none_or(|(a, b)| a.equals_datatype(&b));
    for ours in config.creation.iter().filter(|_| config.has_schema).flat_map(|creation| creation.fields()) {
        match schema.fields().iter().find(|theirs| theirs.name().eq_ignore_ascii_case(ours.name())) {
            None => differences.push(format!("it has no column {}", ours.name())),
            Some(theirs) if !is_alike(theirs, ours) => {
                differences.push(format!("its column {} has another type", ours.name()));
            }
            Some(_) => {}
        }
    }
    if config.partition_by.as_ref().is_some_and(|ours| ours != schema.partition_keys()) {
        differences.push(format!("it is partitioned by ({})", schema.partition_keys().join(", ")));
    }
    differences
}

/// The table's columns with the limits on their text, so that a row beyond them is a dead letter.
pub fn bounded(schema: &TableSchema, columns: &Schema) -> SchemaRef {
    let bound = |(column, field): (&Arc<Field>, &DataField)| {
        let declared = match field.data_type() {
            DataType::VarChar(text) => Some(text.length() as usize),
            DataType::Char(text) => Some(text.length()),
            _ => None,
        };
        // A partition is a folder named COLUMN=VALUE in 255 bytes, and a character takes up to four.
        let is_partition = schema.partition_keys().contains(column.name());
        let room = if is_partition { 254_usize.saturating_sub(column.name().len()) / 4 } else { usize::MAX };
        let limit = declared.map(|declared| declared.min(room)).filter(|limit| *limit < i32::MAX as usize);
        let mut column = Field::clone(column);
        column.metadata_mut().extend(limit.map(|limit| (MAX_CHARS.to_owned(), limit.to_string())));
        column
    };
    Arc::new(Schema::new(columns.fields().iter().zip(schema.fields()).map(bound).collect::<Vec<_>>()))
}

#[test]
fn only_what_the_keys_state_and_the_table_lacks_is_a_difference() {
    let config = |schema: &str, partitions: &str| {
        let keys = [("warehouse", "/lake"), ("table", "db.t"), ("format", "json")];
        let keys = keys.into_iter().chain([("schema", schema), ("partitionBy", partitions)]);
        Config::configure(&mut tailrace_core::settings::Settings::of(keys))
    };
    let first = config("n int, host string, at struct<tags list<string>>", "host");
    let table = TableSchema::new(0, first.creation.as_ref().unwrap());
    assert_eq!(differences(&first, &table), [""; 0]);
    assert_eq!(differences(&config("host string", "host"), &table), [""; 0]);
    assert_eq!(
        differences(&config("n long, app string", "app"), &table),
        ["its column n has another type", "it has no column app", "it is partitioned by (host)"]
    );
}
