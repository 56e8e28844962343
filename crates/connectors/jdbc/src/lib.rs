//! The `jdbc` sink, for PostgreSQL, MySQL and MariaDB. See `docs/jdbc.md`.
//!
//! Events become rows (`chunk`), which a thread sends while the next are made (`sender`). A checkpoint
//! is one transaction, which also moves a marker (`marker`). What differs between the servers is
//! behind `session` and `dialect`, and `server` chooses between them.

mod chunk;
mod dialect;
mod marker;
mod mysql;
mod name;
mod postgres;
mod preview;
mod sender;
mod server;
mod session;
mod sink;
mod table;

use std::sync::Arc;
use std::time::Duration;

use name::Name;
use server::Server;
use sink::JdbcSink;
use tailrace_core::ErrorKind;
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, Delivery, Registry, SinkPlan};
use tailrace_core::settings::Settings;
use tailrace_rows::Mapping;

/// The sink.
pub const COMPONENT: Component<SinkPlan> = Component {
    name: "jdbc",
    classes: &[],
    summary: "Writes rows to an existing table in PostgreSQL, MySQL or MariaDB.",
    configure,
};

/// Adds the components.
pub fn register(registry: &mut Registry) {
    registry.sinks.push(COMPONENT);
}

#[derive(Clone)]
struct Config {
    server: Option<Server>,
    table: Name,
    marker_table: Name,
    mapping: Mapping,
    /// For an upsert, the columns that identify a row. None are listed if the table is to say.
    upsert: Option<Vec<String>>,
    null_as_missing: bool,
    exactly_once: bool,
    batch_size: usize,
}

impl Config {
    fn declare(settings: &mut Settings) -> Self {
        let server = Server::declare(settings);
        let table = settings.key("table", "The table, as `name` or `schema.name`. It must exist.").needed();
        let table = table.parsed("table name", Name::parse).unwrap_or_default();
        let mapping = Mapping::declare(settings);
        let help = "Whether a row whose key is already in the table is a dead letter, or updates that row.";
        let is_upsert = settings.key("mode", help).choice([("insert", false), ("upsert", true)]);
        let help = "For `upsert`, the columns of a unique key, separated by commas.";
        let key: Option<String> =
            settings.key("keyColumns", help).shown_default("the primary key").optional();
        if key.is_some() && !is_upsert {
            settings.error("keyColumns", "keyColumns is set, but mode is insert").help("set mode = upsert");
        }
        let key = key.iter().flat_map(|list| list.split(',')).map(|column| column.trim().to_owned());
        let help = "Treat a JSON `null` like a missing field, so that its column takes the default.";
        let null_as_missing = settings.key("nullAsMissing", help).flag(false);
        let help =
            "Commit at each checkpoint, with a marker. If false, each batch is committed as it is sent.";
        let exactly_once = settings.key("exactlyOnce", help).protection(true);
        let help = "The table of markers, made beside `table` if it is missing.";
        let marker_table = settings.key("markerTable", help).shown_default(marker::TABLE);
        Self {
            server,
            table,
            marker_table: marker_table.parsed("table name", Name::parse).unwrap_or(Name::of(marker::TABLE)),
            mapping,
            upsert: is_upsert.then(|| key.collect()),
            null_as_missing,
            exactly_once,
            batch_size: settings
                .key("batchSize", "The most rows in one statement.")
                .within(1..=1_000_000, 20_000),
        }
    }
}

fn configure(settings: &mut Settings) -> SinkPlan {
    let config = Config::declare(settings);
    let interval = settings.checkpoint_interval(Duration::from_secs(1));
    let server = format!("{}#", config.server.as_ref().map(Server::to_string).unwrap_or_default());
    let destination = Destination { kind: "jdbc".into(), address: format!("{server}{}", config.table) };
    let (holds_offsets, earlier, previewed) = (config.exactly_once, config.clone(), config.clone());
    let delivery = if config.exactly_once { Delivery::ExactlyOnce } else { Delivery::AtLeastOnce };
    let open = move |context| JdbcSink::open(&config, context);
    let mut plan = SinkPlan::transactional(delivery, destination, interval, open);
    // The login belongs to this database, so it is never offered to an earlier one.
    plan.open_at = Some(Arc::new(move |(context, address): (_, String)| {
        let table = address
            .strip_prefix(&server)
            .ok_or(ErrorKind::Configuration.fatal("no sink has a login for it"))?;
        let table = Name::parse(table).map_err(|why| ErrorKind::Configuration.fatal(why))?;
        Ok(Box::new(JdbcSink::open(&Config { table, upsert: None, ..earlier.clone() }, context)?))
    }));
    plan.previewer = Some(Arc::new(move |_| Box::new(preview::previewer(&previewed))));
    SinkPlan { holds_offsets, ..plan }
}

#[cfg(test)]
mod tests {
    use tailrace_core::testing::configure;

    use super::COMPONENT;

    #[test]
    fn the_destination_holds_no_secret() {
        for (url, address) in [
            ("jdbc:postgresql://db/logs?user=u&password=hunter2", "postgresql://db:5432/logs#a.\"B\""),
            ("jdbc:mariadb://u:hunter2@db/logs?sslMode=trust", "mysql://db:3306/logs#a.\"B\""),
        ] {
            let plan = configure(&COMPONENT, &[("url", url), ("table", "a.`B`")]).unwrap();
            assert_eq!(plan.destination.address, address);
        }
    }

    #[test]
    fn bad_keys_are_explained() {
        for (key, value, expected) in [
            ("url", "jdbc:oracle://u:hunter2@db/x", "must start with jdbc:postgresql://, jdbc:mysql://"),
            ("url", "jdbc:mysql://u@db/x?sslMode=hunter2", "sslMode must be one of"),
            ("url", "jdbc:mysql://u@a,b/x", "one host"),
            ("url", "jdbc:postgresql://db/x", "user is required"),
            ("table", "a.b.c", "name or schema.name"),
            ("keyColumns", "id", "mode is insert"),
            ("unknownFields", "add", "must be one of auto, ignore, reject"),
        ] {
            let keys = [("url", "jdbc:mysql://u@db/x"), ("table", "t"), (key, value)];
            let message = configure(&COMPONENT, &keys).err().unwrap().to_string();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
