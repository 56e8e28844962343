//! The sink's keys, and its plan.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, Delivery, Describe, Output, SinkPlan};
use tailrace_core::settings::Settings;
use tailrace_iceberg_catalog::CatalogConfig;
use tailrace_iceberg_table::TableOptions;
use tailrace_rows::{Mapping, Rows};

use crate::blueprint::Blueprint;
use crate::name::TableName;
use crate::sink::IcebergSink;

/// The `iceberg` sink.
pub const COMPONENT: Component<SinkPlan> = Component {
    name: "iceberg",
    classes: &[],
    summary: "Appends events exactly once to an Apache Iceberg table, and merges its small files as it goes.",
    configure,
};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// Each thread holds a row group in memory, so more than this have to be asked for.
const DEFAULT_THREADS_MAX: usize = 4;

/// The tables that a sink writes to, and how it keeps them.
#[derive(Clone)]
pub struct Target {
    /// Where they are.
    pub catalog: CatalogConfig,
    /// What they are called.
    pub table: TableName,
    /// Their compression and upkeep.
    pub options: TableOptions,
}

impl Target {
    /// Declares and reads those of a sink's keys that say so.
    pub fn declare(settings: &mut Settings) -> Self {
        let table = TableName::declare(settings);
        Self { table, catalog: CatalogConfig::declare(settings), options: TableOptions::declare(settings) }
    }
}

/// All of the sink's keys.
#[derive(Clone)]
pub(crate) struct Config {
    pub target: Target,
    pub mapping: Mapping,
    pub blueprint: Blueprint,
    pub threads: usize,
    pub open_tables_max: usize,
    pub tables_max: usize,
}

impl Config {
    pub fn declare(settings: &mut Settings) -> Self {
        let (target, mapping) = (Target::declare(settings), Mapping::declare_growing(settings));
        let blueprint = Blueprint::declare(settings, &mapping);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = settings.key("threads", "How many threads parse events and encode Parquet.");
        let threads = threads.shown_default(format!("one per core, up to {DEFAULT_THREADS_MAX}"));
        let threads = threads.within(1..=64, cores.min(DEFAULT_THREADS_MAX));
        let help = "With escapes in `table`: how many tables stay open, and so get upkeep.";
        let open_tables_max = settings.key("maxOpenTables", help).within(1..=10_000, 64);
        let help = "With escapes in `table`: events for further tables than this are dead-lettered.";
        let tables_max = settings.key("maxTables", help).within(1..=1_000_000, 10_000);
        Self { target, mapping, blueprint, threads, open_tables_max, tables_max }
    }
}

fn configure(settings: &mut Settings) -> SinkPlan {
    let config = Arc::new(Config::declare(settings));
    let interval = settings.checkpoint_interval(CHECKPOINT_INTERVAL);
    // Intents and state name their tables, so only the catalog has to stay the same.
    let destination =
        Destination { kind: COMPONENT.name.to_owned(), address: config.target.catalog.address() };
    let (current, earlier) = (config.clone(), config.clone());
    SinkPlan {
        open_at: Some(Arc::new(move |(context, address)| {
            let catalog = earlier.target.catalog.at(&address)?.open_existing()?;
            Ok(Box::new(IcebergSink::new(earlier.clone(), catalog, context)?.only_settling()))
        })),
        describe: Some(describe(&config)),
        holds_offsets: config.target.table.fixed().is_some(),
        output: Some(output(&config, interval)),
        ..SinkPlan::transactional(Delivery::ExactlyOnce, destination, interval, move |context| {
            IcebergSink::new(current.clone(), current.target.catalog.open()?, context)
        })
    }
}

fn output(config: &Config, interval: Duration) -> Output {
    let upkeep = &config.target.options.upkeep;
    let target_bytes = upkeep.target_bytes.unwrap_or(tailrace_iceberg_table::DEFAULT_TARGET_BYTES);
    Output {
        roll_interval: Some(interval),
        roll_bytes: Some(target_bytes),
        bucket: config.blueprint.partition_by.time_span(),
        compressed: true,
        merged_to_bytes: upkeep.enabled.then_some(target_bytes),
        ..Output::default()
    }
}

/// Names an event's table. With a `schema` it also tries the event against it; the catalog is not asked.
fn describe(config: &Config) -> Describe {
    let Config { blueprint, mapping, .. } = config;
    let rows = blueprint.stated().and_then(|schema| Rows::growing(mapping, schema, &blueprint.growth()).ok());
    let state = Mutex::new((config.target.table.clone(), rows));
    Arc::new(move |event, host| {
        let (table, rows) = &mut *state.lock();
        let mut name = String::new();
        table.expand(event, host.unix_millis(), &mut name)?;
        tailrace_iceberg_catalog::table_ident(&name)?;
        if let Some(rows) = rows {
            match rows.offer(event, host.unix_millis()) {
                Err(misfit) if !misfit.needs_columns() => return Err(misfit.to_string()),
                _ => drop(rows.finish()),
            }
        }
        Ok(format!("table {name}"))
    })
}
