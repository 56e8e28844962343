//! The sink's keys.

use std::path::PathBuf;

use paimon::arrow::arrow_to_paimon_type;
use paimon::spec::Schema;
use tailrace_core::settings::{Settings, Value};
use tailrace_rows::{Mapping, parse_schema};

#[derive(Clone)]
pub struct Config {
    /// The table's folder.
    pub root: PathBuf,
    pub mapping: Mapping,
    /// What to create if the table is missing.
    pub creation: Option<Schema>,
    /// Whether `schema` gives those columns.
    pub has_schema: bool,
    pub partition_by: Option<Vec<String>>,
    /// What the keys say about how rows merge, which an existing table must agree with.
    pub primary_key: Option<Vec<String>>,
    pub merge_engine: Option<&'static str>,
}

impl Config {
    pub fn configure(settings: &mut Settings) -> Self {
        let key =
            settings.key("warehouse", "The folder of a filesystem catalog, as a path or a `file:` URI.");
        let warehouse = key.secret().needed().parsed("path", warehouse).unwrap_or_default();
        let table =
            settings.key("table", "The table, as `database.name`.").needed().parsed("text", table_folder);
        let mapping = Mapping::declare(settings);
        let key = settings.key("schema", "The columns of a table to create, such as `id long, name string`.");
        let columns = key.parsed("text", parse_schema);
        let columns = columns.or_else(|| mapping.columns());
        let primary_key = settings
            .key("primaryKey", "The key's columns. Without it rows are appended.")
            .parsed("list", names);
        let partition_by =
            settings.key("partitionBy", "The partition columns of a new table.").parsed("list", names);
        let help =
            "Whether a row replaces the earlier one with its key, or only fills in its non-null columns.";
        let engines = ["deduplicate", "partial-update"].map(|name| (name, name));
        let merge_engine = settings.key("mergeEngine", help).choice(engines);
        let merge_engine = settings.has("mergeEngine").then_some(merge_engine);
        let buckets =
            settings.key("buckets", "The buckets of a new table with a key.").within(1..=4096, 1_u32);
        let options =
            settings.family("tableOptions.<name>", "An option of a new table, such as `sequence.field`.");

        let creation = columns.and_then(|columns| {
            let mut builder = Schema::builder().partition_keys(partition_by.clone().unwrap_or_default());
            if let Some(key) = &primary_key {
                builder = builder.primary_key(key).option("bucket", buckets.to_string());
                builder = builder.options(merge_engine.map(|name| ("merge-engine".into(), name.into())));
            }
            let built = columns.fields().iter().try_fold(builder.options(options), |builder, field| {
                Ok(builder
                    .column(field.name(), arrow_to_paimon_type(field.data_type(), field.is_nullable())?))
            });
            let built = built.and_then(|builder| builder.build());
            built
                .inspect_err(|why| _ = settings.error("schema", format!("no such table can be made: {why}")))
                .ok()
        });
        for key in ["mergeEngine", "buckets"] {
            if settings.has(key) && !settings.has("primaryKey") {
                settings.error(key, format!("{key} needs primaryKey"));
            }
        }
        let (root, has_schema) = (warehouse.join(table.unwrap_or_default()), settings.has("schema"));
        Self { root, mapping, creation, has_schema, partition_by, primary_key, merge_engine }
    }
}

fn warehouse(text: &str) -> Result<PathBuf, String> {
    let path = match text.strip_prefix("file://").or_else(|| text.strip_prefix("file:")) {
        Some(path) if path.starts_with('/') => PathBuf::parse(path),
        None if !text.contains("://") => PathBuf::parse(text),
        _ => Err("it must be a local or mounted folder: this sink has no HDFS or object storage".to_owned()),
    }?;
    if path.components().any(|part| part == std::path::Component::ParentDir) {
        return Err("it must not hold `..`".to_owned());
    }
    Ok(path.components().collect())
}

fn table_folder(text: &str) -> Result<String, String> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    match text.split_once('.') {
        Some((database, name)) if is_name(database) && is_name(name) => Ok(format!("{database}.db/{name}")),
        _ => Err("it must be database.name, each of letters, digits, dashes and underscores".to_owned()),
    }
}

fn names(text: &str) -> Result<Vec<String>, String> {
    Vec::parse(&text.replace(',', " "))
}
