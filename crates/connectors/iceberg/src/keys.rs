//! The sink's declaration, and its plan.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, Delivery, Describe, Output, SinkPlan};
use tailrace_core::settings::Settings;

use crate::config::Config;
use crate::preview::IcebergPreviewer;
use crate::sink::IcebergSink;
use crate::write::Budget;

/// The `iceberg` sink.
pub const COMPONENT: Component<SinkPlan> = Component {
    name: "iceberg",
    classes: &[],
    summary: "Appends events exactly once to an Apache Iceberg table, and merges its small files as it goes.",
    configure,
};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);

fn configure(settings: &mut Settings) -> SinkPlan {
    let config = Arc::new(Config::declare(settings));
    let interval = settings.checkpoint_interval(CHECKPOINT_INTERVAL);
    // Intents and state name their tables, so only the catalog has to stay the same.
    let destination =
        Destination { kind: COMPONENT.name.to_owned(), address: config.target.catalog.address() };
    // A sink that only settles does no upkeep, and must not offer it in its commits.
    let mut earlier = Config::clone(&config);
    earlier.target.options.upkeep.enabled = false;
    let (current, previewed, earlier) = (config.clone(), config.clone(), Arc::new(earlier));
    SinkPlan {
        open_at: Some(Arc::new(move |(context, address)| {
            let catalog = earlier.target.catalog.at(&address)?.open_existing()?;
            let sink = IcebergSink::new(Budget::default(), earlier.clone(), catalog, context)?;
            Ok(Box::new(sink.only_settling()))
        })),
        // Settling writes no events, and nothing at all until it has read the table.
        needs_no_keys: |_| true,
        target_keys: &["table"],
        describe: Some(describe(&config)),
        previewer: Some(Arc::new(move |_| Box::new(IcebergPreviewer::new(previewed.clone())))),
        holds_offsets: config.target.table.fixed().is_some(),
        output: Some(output(&config, interval)),
        ..SinkPlan::transactional(Delivery::ExactlyOnce, destination, interval, move |context| {
            IcebergSink::new(Budget::default(), current.clone(), current.target.catalog.open()?, context)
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

/// Names an event's table.
fn describe(config: &Config) -> Describe {
    let table = Mutex::new(config.target.table.clone());
    Arc::new(move |event, host| {
        let mut name = String::new();
        table.lock().expand(event, host.unix_millis(), &mut name).map_err(|reason| reason.text)?;
        tailrace_iceberg_catalog::table_ident(&name)
            .map_err(|why| format!("the table's name is bad: {why}"))?;
        Ok(format!("table {name}"))
    })
}
