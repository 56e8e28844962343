//! The keys that say which columns Parquet and ORC files have.

use std::sync::Arc;

use arrow_schema::{Fields, Schema, SchemaRef};
use tailrace_core::settings::{Declaration, Settings};
use tailrace_core::trial::Columns;
use tailrace_formats::{Columnar, ColumnarCodec, ColumnarType, Dialect};
use tailrace_metastore::parse_uris;
use tailrace_rows::{Format, Growth, Mapping, Rows, TablePreviewer, Unknown, parse_schema};
use tailrace_storage::HadoopConfig;

use super::hive::Target;
use crate::partitions::Metastore;
use crate::records::HiveTable;

const TABLE: &str = "hive.table";
const METASTORE: &str = "hive.metastore";

#[derive(Clone)]
pub(crate) struct TableKeys {
    pub layout: Columnar,
    pub mapping: Mapping,
    pub origin: Origin,
    /// The folder that no event can leave.
    pub root: String,
}

/// Where the columns come from.
#[derive(Clone)]
pub(crate) enum Origin {
    Hive(Target),
    /// From `schema`, or those of `format = event`.
    Stated(SchemaRef),
    Inferred,
}

impl TableKeys {
    /// Reads the keys of a sink that writes `folders`, which may have escapes, under `root`.
    pub fn declare(
        settings: &mut Settings,
        mut layout: Columnar,
        (root, folders): (&str, &str),
        user: Option<String>,
    ) -> Self {
        let mut mapping = Mapping::declare_growing(settings);
        if layout.file_type == ColumnarType::Orc {
            mapping.refuse_end_of_1969();
        }
        let help = "The columns of `Parquet` and `ORC` files, such as `seq long, ts timestamptz, tags list<string>`.";
        let key =
            settings.key("schema", help).shown_default("those of `hive.table` or `format`, or else inferred");
        let schema = key.parsed("columns", parse_schema);
        let with_headers = |stated: Schema| {
            let added = mapping.missing_header_columns(&stated).into_iter().map(Arc::new);
            Schema::new(stated.fields().iter().cloned().chain(added).collect::<Vec<_>>())
        };
        // Inference begins with the columns of any other format, which may later get more fields.
        let of_format = || (mapping.format == Format::Event).then(|| mapping.event_schema());
        let origin = if let Some((metastore, table)) = hive_keys(settings, user) {
            if settings.has("schema") {
                settings.warn("schema", format!("schema has no effect: the columns are those of {TABLE}"));
            }
            layout.dialect = Dialect::Hive;
            let (root, folders) = (root.to_owned(), folders.to_owned());
            Origin::Hive(Target { metastore, table, file_type: layout.file_type, root, folders })
        } else if let Some(schema) = schema.map(with_headers).or_else(of_format).map(Arc::new) {
            if let Err(why) = Rows::new(&mapping, schema.clone()) {
                settings.error("schema", format!("schema cannot be filled: {why}"));
            }
            Origin::Stated(schema)
        } else {
            Origin::Inferred
        };
        if mapping.unknown == Unknown::Add && !matches!(origin, Origin::Inferred) {
            settings
                .error(
                    "unknownFields",
                    "unknownFields is add, but this sink adds only to columns that it inferred",
                )
                .help("add a string column called _rest, which keeps the fields that have no column");
        }
        Self { layout, mapping, origin, root: root.to_owned() }
    }

    /// Declares the same keys for a sink whose files hold events, and reads none of them.
    pub fn declare_unused(settings: &mut Settings) {
        let layout = Columnar {
            file_type: ColumnarType::Parquet,
            codec: ColumnarCodec::None,
            dialect: Dialect::Standard,
        };
        let mut empty = Settings::default();
        Self::declare(&mut empty, layout, ("/", ""), None);
        let is_ours = |key: &&String| {
            empty.declarations.iter().flat_map(Declaration::names).any(|name| Declaration::covers(name, key))
        };
        for key in settings.entries.keys().filter(is_ours).cloned().collect::<Vec<_>>() {
            let meant = format!("hdfs.{key}");
            let is_meant = settings.declarations.iter().any(|declared| declared.name == meant);
            let problem =
                settings.warn(&key, format!("{key} has no effect: hdfs.fileType is not Parquet or ORC"));
            if is_meant {
                problem.help(format!("did you mean \"{meant}\"?"));
            }
            settings.used.insert(key);
        }
        settings.declarations.extend(empty.declarations);
    }

    /// How the columns may change.
    pub fn growth(&self) -> Growth {
        Growth {
            is_inferred: matches!(self.origin, Origin::Inferred),
            keeps_types: true,
            ..Growth::default()
        }
    }

    /// Makes rows for `tailrace test`. It knows nothing of the columns that a running sink has inferred.
    pub fn previewer(&self) -> TablePreviewer {
        let Self { mapping, origin, .. } = self;
        match origin {
            Origin::Stated(schema) => {
                TablePreviewer::new(mapping, Ok(schema.fields().clone()), Columns::Configuration)
            }
            Origin::Inferred => {
                let (fields, columns) = match mapping.columns() {
                    Some(known) => (known.fields, Columns::Configuration),
                    None => (Fields::empty(), Columns::Sample),
                };
                TablePreviewer::new(mapping, Ok(fields), columns).growing(self.growth())
            }
            Origin::Hive(target) => match target.metastore.load(&target.table) {
                Ok((_, table)) => {
                    let fields = target.accept(table).map(|(schema, _)| schema.fields().clone());
                    TablePreviewer::new(mapping, fields.map_err(|error| error.to_string()), Columns::Table)
                }
                Err(cause) => TablePreviewer::standing_in(mapping, cause),
            },
        }
    }

    /// The table of `hive.table`.
    pub fn hive(&self) -> Option<&Target> {
        match &self.origin {
            Origin::Hive(target) => Some(target),
            Origin::Stated(_) | Origin::Inferred => None,
        }
    }
}

fn hive_keys(settings: &mut Settings, user: Option<String>) -> Option<(Metastore, HiveTable)> {
    let help = "A `Parquet` or `ORC` table in the Hive Metastore, as `NAME` or `DATABASE.NAME`. The files get its \
                columns, and each new folder is registered as a partition.";
    let name =
        settings.key(TABLE, help).parsed("text", |text| match text.split('.').collect::<Vec<_>>()[..] {
            [name] if !name.is_empty() => Ok((None, name.to_lowercase())),
            [database, name] if !database.is_empty() && !name.is_empty() => {
                Ok((Some(database.to_lowercase()), name.to_lowercase()))
            }
            _ => Err("it must be NAME or DATABASE.NAME".to_owned()),
        });
    let database =
        settings.key("hive.database", "The database of a `hive.table` that names none.").text("default");
    let help = "The metastore, as `thrift://HOST:9083`, with commas between several.";
    let key = settings.key(METASTORE, help).shown_default("`hive.metastore.uris` in hive-site.xml");
    let uris = key.parsed("URIs", |text| parse_uris(text).map(|_| text.to_owned()));
    let help = "The longest that one call to the metastore may take.";
    let timeout = settings.key("hive.callTimeout", help).millis(Metastore::TIMEOUT_MILLIS);
    if timeout.is_zero() {
        settings.error("hive.callTimeout", "hive.callTimeout must be above 0");
    }
    let Some((own_database, name)) = name else {
        if settings.has(METASTORE) && !settings.has(TABLE) {
            settings.warn(METASTORE, format!("{METASTORE} has no effect without {TABLE}"));
        }
        return None;
    };
    let uris = match uris {
        None if !settings.has(METASTORE) => site_uris(settings),
        stated => stated,
    };
    let database = own_database.unwrap_or(database.to_lowercase());
    Some((Metastore { uris: uris.clone(), timeout, user }, HiveTable { uris: uris?, database, name }))
}

fn site_uris(settings: &mut Settings) -> Option<String> {
    let found = HadoopConfig::load_hive(&settings.environment).and_then(|site| {
        let uris =
            site.get("hive.metastore.uris").ok_or("no hive-site.xml with hive.metastore.uris was found")?;
        parse_uris(uris).map(|_| uris.to_owned()).map_err(|why| format!("of hive.metastore.uris, {why}"))
    });
    if let Err(why) = &found {
        settings.error(TABLE, format!("{TABLE} needs a metastore, and {why}")).help(format!(
            "set {METASTORE} = thrift://HOST:9083, or HIVE_CONF_DIR to the folder of hive-site.xml"
        ));
    }
    found.ok()
}
