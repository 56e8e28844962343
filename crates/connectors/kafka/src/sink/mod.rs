//! The sink, which also writes the channel's topic.

mod codec;
mod encode;
mod lane;
mod limits;
mod markers;
mod partitioner;
mod plain;
mod producer;
mod receipts;
mod sent;
#[cfg(test)]
mod tests;
mod topics;
mod transactional;
mod tuning;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub use encode::{Encoding, check_topic};
use limits::Learned;
use parking_lot::Mutex;
use plain::Plain;
use producer::Producer;
use sent::{Delivered, Sent};
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, Delivery, FlumeCounters, Measure, SinkPlan};
use tailrace_core::settings::{Settings, Severity};
use tailrace_core::sink::Recorder;
use tailrace_core::{Batch, Result};
use tailrace_java::{Escapes, default_zone};
use topics::Topics;
use transactional::TransactionalSink;

use crate::client::{self, Cluster};

pub const COMPONENT: Component<SinkPlan> = Component {
    name: "kafka",
    classes: &["org.apache.flume.sink.kafka.KafkaSink"],
    summary: "Writes to Kafka topics, in transactions if asked.",
    configure,
};

#[derive(Clone)]
struct Config {
    cluster: Cluster,
    encoding: Encoding,
    /// What transactional ids and marker groups start with.
    prefix: String,
    marker_topic: String,
    /// Whether a commit whose marker is lost counts as aborted.
    resends: bool,
    /// Whether the user has asked for idempotence, so that the sink may not go on without.
    needs_idempotence: bool,
    learned: Arc<Learned>,
    delivered: Arc<Mutex<Delivered>>,
}

fn configure(settings: &mut Settings) -> SinkPlan {
    let servers = client::servers(settings, &["brokerList"], None);
    let help = "Let a header, or escapes in `kafka.topic`, choose the topic. Unless this is set, the header \
                cannot choose the topic that the event was read from.";
    let overrides = settings.key("allowTopicOverride", help).flag(true);
    let topic_header = settings.key("topicHeader", "That header.").text("topic");
    let zone = default_zone(&settings.environment);
    let parse = |text: &str| {
        if overrides && text.contains('%') {
            return Ok((text.to_owned(), Some(Escapes::parse(text)?.at(zone, None))));
        }
        Ok((check_topic(text)?.to_owned(), None))
    };
    const DEFAULT: &str = "default-flume-topic";
    let key = settings.key("kafka.topic", "The topic, unless a header names one.").alias("topic");
    let (topic, escapes) =
        key.shown_default(DEFAULT).parsed("text", parse).unwrap_or((DEFAULT.to_owned(), None));
    let flume_format =
        settings.key("useFlumeEventFormat", "Write Flume's Avro records, which keep headers.").flag(false);
    let mut encoding = Encoding::configure(settings, topic, flume_format);
    encoding.escapes = escapes;
    encoding.topic_header = overrides.then_some(topic_header);
    encoding.avoids_input = !settings.has("allowTopicOverride");
    encoding.timestamp_header =
        settings.key("timestampHeader", "A header with the record's time in milliseconds.").optional();
    encoding.copied = settings.family("header.<name>", "The record header to copy this event header to.");
    for key in ["flumeBatchSize", "batchSize"] {
        settings
            .no_effect(key, "events are sent as they are taken; kafka.producer.batch.size bounds a request");
    }
    for key in ["serializer.class", "key.serializer.class"] {
        settings.no_effect(key, "keys and values are sent as they are");
    }
    let why = "Flume's sink does not read it either; use kafka.bootstrap.servers";
    settings.no_effect("metadata.broker.list", why);
    if let Some(header) = &encoding.topic_header {
        warn_of_inherited_topic(settings, header);
    }
    let flume_counters: FlumeCounters =
        &[("KafkaEventSendTimer", Measure::BusyMillis), ("RollbackCount", Measure::Failures)];
    SinkPlan {
        flume_counters: Some(flume_counters),
        target_keys: &["kafka.topic", "topic"],
        ..plan(settings, &servers, encoding, Duration::from_secs(1))
    }
}

/// Warns of each source that names its own topic in the header that chooses this sink's.
fn warn_of_inherited_topic(settings: &mut Settings, header: &str) {
    let outcome = if settings.has("allowTopicOverride") {
        "events go back to the topic that they were read from"
    } else {
        "on another cluster, on brokers before 2.8 or behind a Kafka channel, events keep the topic that they were \
         read from"
    };
    for set in settings.upstream.topic_headers.clone().iter().filter(|set| set.header == header) {
        let (severity, unless) = if set.is_intercepted {
            (Severity::Notice, " unless an interceptor replaces it")
        } else {
            (Severity::Warning, "")
        };
        let message = format!(
            "source \"{}\" sets the header \"{header}\", which overrides kafka.topic, so {outcome}{unless}",
            set.source
        );
        let help = "set allowTopicOverride = false here, or setTopicHeader = false on the source";
        settings.report(severity, "kafka.topic", message).help(help);
    }
}

/// Reads the producer's keys.
pub fn plan(settings: &mut Settings, servers: &str, encoding: Encoding, interval: Duration) -> SinkPlan {
    let help = "Write in transactions, which readers with `read_committed` see once, at each checkpoint.";
    let exactly_once = settings.key("exactlyOnce", help).protection(false);
    let interval = settings.checkpoint_interval(interval);
    let help = "What transactional ids and marker groups start with, for access rules.";
    let prefix = settings.key("transactionalIdPrefix", help).text("tailrace");
    let key =
        settings.key("markerTopic", "The topic that markers are filed under. Nothing is written to it.");
    let key = if exactly_once && encoding.escapes.is_some() { key.needed() } else { key };
    let marker_topic =
        key.shown_default("kafka.topic").parsed("text", |text| check_topic(text).map(str::to_owned));
    let help = "What to do about a commit in doubt whose marker Kafka no longer has.";
    let resends = settings.key("onLostMarker", help).choice([("stop", false), ("resend", true)]);
    let cluster = tuning::configure(settings, servers, exactly_once, interval);
    let marker_topic = marker_topic.unwrap_or_else(|| encoding.topic.clone());
    let needs_idempotence = settings.has("kafka.producer.enable.idempotence");
    let (learned, delivered) = Default::default();
    let config =
        Config { cluster, encoding, prefix, marker_topic, resends, needs_idempotence, learned, delivered };
    plan_of(Arc::new(config), exactly_once, interval)
}

fn plan_of(config: Arc<Config>, exactly_once: bool, interval: Duration) -> SinkPlan {
    let destination = Destination { kind: "kafka".into(), address: config.cluster.servers.clone() };
    let current = config.clone();
    let plan = if exactly_once {
        let open = move |context| Ok(TransactionalSink::new(current.clone(), &context));
        SinkPlan::transactional(Delivery::ExactlyOnce, destination, interval, open)
    } else {
        let open = move |context| Ok(Plain::new(current.clone(), &context));
        SinkPlan::transactional(Delivery::AtLeastOnce, destination, interval, open)
    };
    let encoding = config.encoding.clone();
    SinkPlan {
        holds_offsets: exactly_once,
        describe: Some(Arc::new(move |event, _| {
            Ok(format!("topic {}", encoding.clone().record(event)?.topic))
        })),
        // Only a transaction leaves anything to settle on other servers.
        open_at: Some(Arc::new(move |(context, servers)| {
            let mut earlier = Config::clone(&config);
            earlier.cluster.servers = servers;
            Ok(Box::new(TransactionalSink::new(Arc::new(earlier), &context)))
        })),
        // Settling only reads a marker.
        needs_no_keys: |_| true,
        ..plan
    }
}

/// Queues a batch, and returns how many records that made. Outside a transaction they are noted in `sent`.
fn send(
    producer: &mut Producer,
    encoding: &mut Encoding,
    topics: &mut Topics,
    mut sent: Option<&mut Sent>,
    batch: &Batch,
    recorder: &mut dyn Recorder,
) -> Result<u64> {
    topics.forget_stale_refusals();
    let mut records = 0;
    for event in batch.iter() {
        let mut record = encoding.record(event);
        if record.as_ref().is_ok_and(|record| record.is_routed && !topics.is_known(record.topic)) {
            drop(record);
            topics.look_up(unknown_topics(encoding, topics, batch))?;
            record = encoding.record(event);
        }
        let outcome = match record {
            Ok(record) => match (topics.refusal(record.topic), &mut sent) {
                (Some(why), _) => Err(why.clone()),
                (None, Some(sent)) => sent.send(producer, batch, event, record)?,
                (None, None) => producer.send(record, 0)?,
            },
            Err(why) => Err(why.into()),
        };
        match outcome {
            Ok(()) => records += 1,
            Err(why) => recorder.reject(event, &why),
        }
    }
    producer.check().map(|()| records)
}

/// The topics that a batch's events have chosen, and that are yet to be looked up.
fn unknown_topics(encoding: &mut Encoding, topics: &Topics, batch: &Batch) -> BTreeSet<String> {
    let unknown = batch.iter().filter_map(|event| {
        let record = encoding.record(event).ok()?;
        (record.is_routed && !topics.is_known(record.topic)).then(|| record.topic.to_owned())
    });
    unknown.collect()
}

#[test]
fn what_kafka_would_refuse_is_named_beforehand() {
    for (pairs, expected) in [
        ([("exactlyOnce", "true"), ("checkpointInterval", "15m")], "transaction.max.timeout.ms"),
        ([("kafka.producer.enable.idempotence", "true"), ("kafka.producer.retries", "0")], "is ignored"),
    ] {
        let mut settings = Settings::of(pairs);
        plan(&mut settings, "127.0.0.1:1", Encoding::default(), Duration::from_secs(1));
        assert!(
            matches!(&settings.problems[..], [problem] if problem.message.contains(expected)),
            "{expected}"
        );
    }
}
