//! The `elasticsearch` sink, which also serves OpenSearch. See `docs/elasticsearch.md`.
//!
//! It delivers at least once. A document's id is its event's, so a repeat overwrites the first copy.

mod answer;
mod bulk;
mod document;
mod header_fields;
mod index;
mod oversize;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bulk::Bulk;
use document::Format;
use header_fields::HeaderFields;
use index::IndexName;
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, Registry, SinkPlan};
use tailrace_core::settings::Settings;
use tailrace_core::sink::{AtLeastOnce, Recorder, SinkContext};
use tailrace_core::{Batch, ErrorKind, Event, Fate, Reason, Result};
use tailrace_http_client::{Client, Cluster, secret_header};

/// The sink.
pub const COMPONENT: Component<SinkPlan> = Component {
    name: "elasticsearch",
    classes: &["org.apache.flume.sink.elasticsearch.ElasticSearchSink"],
    summary: "Indexes events in Elasticsearch or OpenSearch, each under its event id.",
    configure,
};

/// Adds the components.
pub fn register(registry: &mut Registry) {
    registry.sinks.push(COMPONENT);
}

/// The longest id that the servers take. One that is longer would fail its whole request.
const ID_BYTES_MAX: usize = 512;

#[derive(Clone)]
struct Config {
    index: IndexName,
    format: Format,
    header_fields: HeaderFields,
    /// `index` or `create`.
    action: &'static str,
    /// What ends each action line after the id.
    action_end: String,
    batch_size: usize,
    batch_bytes: usize,
}

fn configure(settings: &mut Settings) -> SinkPlan {
    let cluster = cluster(settings);
    let help = "`index` overwrites a repeat. `create` keeps the first copy, and is what data streams take.";
    let action = settings.key("action", help).choice([("index", "index"), ("create", "create")]);
    let pipeline: Option<String> =
        settings.key("pipeline", "The ingest pipeline for each document.").optional();
    let pipeline = pipeline.map(|name| format!(",\"pipeline\":{}", serde_json::Value::from(name)));
    let config = Config {
        index: IndexName::declare(settings),
        format: Format::declare(settings),
        header_fields: HeaderFields::declare(settings),
        action,
        action_end: pipeline.unwrap_or_default() + "}}\n",
        batch_size: settings.key("batchSize", "The most documents in one request.").within(1..=100_000, 2000),
        batch_bytes: settings
            .key("batchBytes", "A request is sent once it has this many bytes.")
            .within(1..=1 << 30, 5 << 20),
    };
    settings.no_effect("indexType", "the servers no longer have mapping types");
    settings.no_effect("clusterName", "url decides the cluster");
    settings.no_effect("client", "the sink always uses HTTP");
    settings.refused(
        "ttl",
        "documents no longer expire; remove it, and delete old indexes with a lifecycle policy",
    );
    let interval = settings.checkpoint_interval(Duration::from_secs(1));
    let destination = Destination { kind: "elasticsearch".into(), address: cluster.to_string() };
    let described = config.clone();
    let plan = SinkPlan::at_least_once(destination, interval, move |context: SinkContext| {
        let client = cluster.open(&*context.host)?;
        Ok(ElasticSink {
            config: config.clone(),
            context,
            client,
            bulk: Bulk::default(),
            index: String::new(),
        })
    });
    let describe = move |event: Event<'_>, host: &dyn tailrace_core::Host| {
        let mut name = String::new();
        described
            .clone()
            .encode(event, host.unix_millis(), &mut name, &mut Vec::new())
            .map_err(|reason| reason.text)?;
        Ok(format!("index {name}"))
    };
    SinkPlan { target_keys: &["index", "indexName"], describe: Some(std::sync::Arc::new(describe)), ..plan }
}

fn cluster(settings: &mut Settings) -> Cluster {
    let mut cluster = Cluster::declare(settings, &["hostNames"], 9200);
    if cluster.endpoints().iter().any(|endpoint| endpoint.address.port == 9300) {
        let key = if settings.has("url") { "url" } else { "hostNames" };
        settings
            .warn(key, "9300 is usually the transport port, and the sink needs HTTP")
            .help("use port 9200");
    }
    for (key, scheme) in [("apiKey", "ApiKey"), ("bearerToken", "Bearer")] {
        let help = format!("Sent as `Authorization: {scheme}`, in place of user and password.");
        let login = settings
            .key(key, &help)
            .secret()
            .parsed("text", |text| secret_header(&format!("{scheme} {text}")));
        if login.is_some_and(|login| cluster.login.replace(login).is_some()) {
            settings.error(key, "only one of user, apiKey and bearerToken may be set");
        }
    }
    cluster
}

struct ElasticSink {
    config: Config,
    context: SinkContext,
    client: Client,
    bulk: Bulk,
    /// Room for the current event's index name.
    index: String,
}

impl Config {
    /// Appends an event's action and document, and sets `name` to its index. The error is the reason for its dead
    /// letter.
    fn encode(
        &mut self,
        event: Event<'_>,
        now_millis: i64,
        name: &mut String,
        out: &mut Vec<u8>,
    ) -> Result<(), Reason> {
        let Self { index, format, header_fields, action, action_end, .. } = self;
        let millis = if index.needs_time() || format.has_time() {
            document::time(event, now_millis).map_err(|why| ErrorKind::Timestamp.reason(why))?
        } else {
            0
        };
        index.expand(event, millis, name)?;
        let mut id = event.id();
        if id.len() > ID_BYTES_MAX {
            id = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(id.as_bytes()));
        }
        ["{\"", action, "\":{\"_index\":"].iter().for_each(|text| out.extend_from_slice(text.as_bytes()));
        document::string(name, out);
        out.extend_from_slice(b",\"_id\":");
        document::string(&id, out);
        out.extend_from_slice(action_end.as_bytes());
        let start = out.len();
        format.write(event, millis, out)?;
        header_fields.fill(event, start, out)?;
        out.push(b'\n');
        Ok(())
    }
}

impl AtLeastOnce for ElasticSink {
    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        let now = self.context.host.unix_millis();
        for (at, event) in batch.iter().enumerate() {
            if self.config.format.is_blank(event) {
                self.context.tally.add(Fate::Dropped("empty".into()), 1);
                continue;
            }
            let start = self.bulk.text.len();
            match self.config.encode(event, now, &mut self.index, &mut self.bulk.text) {
                Ok(()) => self.bulk.add(batch.slice(at..at + 1), start),
                Err(reason) => {
                    self.bulk.text.truncate(start);
                    recorder.reject(event, &reason);
                }
            }
            if self.bulk.len() >= self.config.batch_size || self.bulk.text.len() >= self.config.batch_bytes {
                self.flush(recorder)?;
            }
        }
        Ok(())
    }

    fn on_idle(&mut self, recorder: &mut dyn Recorder) -> Result<()> {
        self.flush(recorder)
    }

    fn flush(&mut self, recorder: &mut dyn Recorder) -> Result<()> {
        std::mem::take(&mut self.bulk).deliver(&mut self.client, &self.context.tally, recorder)
    }
}
