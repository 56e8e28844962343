//! The `doris` sink, which writes with Stream Load. See `docs/doris.md`.
//!
//! A checkpoint is one load. `prepare` leaves it pre-committed, the intent holds its transaction id,
//! and `commit` and `resolve` both ask Doris to commit it.

mod api;
mod load;
mod schema;
mod sink;

use std::sync::Arc;
use std::time::Duration;

use api::Api;
use sink::DorisSink;
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, Delivery, Registry, SinkPlan};
use tailrace_core::settings::Settings;
use tailrace_core::sink::Outcome;
use tailrace_core::trial::Columns;
use tailrace_core::{ErrorKind, Host};
use tailrace_http_client::{Cluster, HeaderMap, HeaderName, HeaderValue};
use tailrace_rows::{Mapping, TablePreviewer};

/// The sink.
pub const COMPONENT: Component<SinkPlan> = Component {
    name: "doris",
    classes: &[],
    summary: "Loads rows into an existing Apache Doris table with Stream Load.",
    configure,
};

/// Adds the components.
pub fn register(registry: &mut Registry) {
    registry.sinks.push(COMPONENT);
}

/// Stream Load options that would break the commit, change the format, or let rows vanish uncounted.
const RESERVED: &str = "label two_phase_commit txn_id txn_operation group_commit format compress_type read_json_by_line \
                        strip_outer_array line_delimiter fuzzy_parse strict_mode max_filter_ratio where authorization \
                        expect host content-length transfer-encoding";

#[derive(Clone)]
struct Config {
    cluster: Cluster,
    database: String,
    table: String,
    mapping: Mapping,
    null_as_missing: bool,
    exactly_once: bool,
    label_prefix: String,
    batch_bytes: usize,
    options: HeaderMap,
    allows_plain_redirect: bool,
    /// What to assume of a transaction that Doris no longer knows. `None` stops the sink.
    if_forgotten: Option<Outcome>,
}

fn configure(settings: &mut Settings) -> SinkPlan {
    let cluster = Cluster::declare(settings, &["fenodes"], 8030);
    if !settings.has("user") && !settings.has("username") {
        settings.error("user", "user is required");
    }
    let table = settings.key("table", "The table, as `database.name`. It must exist.").needed();
    let [database, table] = table.parsed("table name", table_name).unwrap_or_default();
    let mapping = Mapping::declare(settings);
    let config = Config {
        cluster,
        database,
        table,
        mapping,
        null_as_missing: settings
            .key(
                "nullAsMissing",
                "Treat a JSON `null` like a missing field, so that its column takes the default.",
            )
            .flag(false),
        exactly_once: settings
            .key("exactlyOnce", "Use two-phase commit. If false, a crash may repeat a load.")
            .protection(true),
        label_prefix: label_prefix(settings),
        batch_bytes: settings
            .key("batchBytes", "A load of this many bytes brings the checkpoint forward.")
            .within(1..=96 << 20, 32 << 20),
        options: options(settings),
        allows_plain_redirect: settings
            .key(
                "allowPlainRedirect",
                "Follow an https frontend to an http backend, which sends the password unencrypted.",
            )
            .flag(false),
        if_forgotten: settings
            .key(
                "forgottenCommit",
                "If Doris has forgotten a commit that was in doubt: stop, load its events again, or go on.",
            )
            .choice([("stop", None), ("resend", Some(Outcome::Aborted)), ("skip", Some(Outcome::Committed))]),
    };
    let interval = settings.checkpoint_interval(Duration::from_secs(5));
    // A transaction belongs to the database, so a change of table leaves nothing behind.
    let destination =
        Destination { kind: "doris".into(), address: format!("{}/{}", config.cluster, config.database) };
    let delivery = if config.exactly_once { Delivery::ExactlyOnce } else { Delivery::AtLeastOnce };
    let (earlier, previewed) = (config.clone(), config.clone());
    let mut plan = SinkPlan::transactional(delivery, destination, interval, move |context| {
        DorisSink::open(&config, context)
    });
    // The login belongs to this cluster, so it is never offered to an earlier one.
    plan.open_at = Some(Arc::new(move |(context, address): (_, String)| {
        let database = address
            .strip_prefix(&format!("{}/", earlier.cluster))
            .ok_or(ErrorKind::Configuration.fatal("no sink has a login for it"))?;
        let config = Config { database: database.to_owned(), ..earlier.clone() };
        Ok(Box::new(DorisSink::only_settling(&config, context)?))
    }));
    plan.previewer = Some(Arc::new(move |host| Box::new(previewer(&previewed, host))));
    SinkPlan { target_keys: &["table"], ..plan }
}

/// Doris is only asked to describe the table.
fn previewer(config: &Config, host: &dyn Host) -> TablePreviewer {
    let columns = match Api::new(config, host).and_then(|mut api| api.columns()) {
        Ok(columns) => columns,
        Err(cause) => return TablePreviewer::standing_in(&config.mapping, cause),
    };
    let schema = schema::schema(&columns);
    let not_null = if config.null_as_missing {
        Vec::new()
    } else {
        schema::refusing_null(&columns, &schema, &config.options)
    };
    TablePreviewer::new(&config.mapping, Ok(schema.fields), Columns::Table).vetting(Box::new(
        move |row, missing| load::refused_null(row, 0, &not_null, |at| !missing.contains(&at)),
    ))
}

fn table_name(text: &str) -> Result<[String; 2], String> {
    let (database, name) = text.split_once('.').unwrap_or_default();
    let parts = [database, name].map(|part| part.trim_matches('`').to_owned());
    if parts.iter().any(String::is_empty) { Err("it must be database.name".into()) } else { Ok(parts) }
}

fn label_prefix(settings: &mut Settings) -> String {
    let key = settings.key("labelPrefix", "The start of each load's label.").shown_default("tailrace");
    let prefix = key.parsed("text", |text| {
        let fits = text.len() <= 40 && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        fits.then(|| text.to_owned()).ok_or("it must be at most 40 letters, digits, - and _".into())
    });
    prefix.unwrap_or("tailrace".into())
}

fn options(settings: &mut Settings) -> HeaderMap {
    let mut options = HeaderMap::new();
    for (name, value) in
        settings.family("properties.<name>", "A Stream Load option, such as `columns` or `timeout`.")
    {
        let key = format!("properties.{name}");
        match (name.parse::<HeaderName>(), HeaderValue::from_bytes(value.as_bytes())) {
            (Ok(name), _) if RESERVED.split_whitespace().any(|reserved| name == reserved) => {
                settings
                    .error(&key, format!("{key} cannot be set, because the sink's promises depend on it"));
            }
            (Ok(name), Ok(value)) => _ = options.insert(name, value),
            _ => _ = settings.error(&key, format!("{key} cannot be sent as an HTTP header")),
        }
    }
    options
}
