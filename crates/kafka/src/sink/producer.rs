//! Sending records and waiting for them.
//!
//! A broker refuses a whole batch when one record is too large, and does not say which. So after such a
//! refusal the topic's limit is looked up, and the next instance rejects the record before sending it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, ResourceSpecifier};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::Headers;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};
use tailrace_core::{Error, Result};

use super::encode::Record;
use crate::client::{ANSWER, Cluster, Witness};

/// More than a batch and its one record add to the key, value and headers.
const OVERHEAD: usize = 100;
/// librdkafka's `batch.size`.
const BATCH_BYTES: usize = 1_000_000;
/// A time this close to now is sent without asking. If it is refused, a retry soon finds it valid or old.
const RECENT_MILLIS: u64 = 60_000;

/// The `max.message.bytes` of topics that have refused a batch. It outlives a sink's instances.
pub type SizeLimits = Mutex<BTreeMap<String, usize>>;

#[derive(Default)]
pub struct Reports {
    witness: Witness,
    /// The first record that was not delivered: its topic, and why.
    failure: Mutex<Option<(String, KafkaError)>>,
}

pub struct Producer {
    pub client: BaseProducer<Reports>,
    cluster: Cluster,
    learned: std::sync::Arc<SizeLimits>,
    /// What was known when this producer was made.
    limits: BTreeMap<String, usize>,
    /// The number of partitions of each topic for which an event has named one.
    widths: BTreeMap<String, usize>,
    /// How many milliseconds ahead of now a record's time may be, for topics that were asked.
    leads: BTreeMap<String, RangeInclusive<i64>>,
    /// A topic to ask about, to see whether the cluster answers.
    topic: String,
}

impl Producer {
    /// Fails unless the cluster answers. As in the Java client, asking about `topic` may create it.
    pub fn open(
        cluster: &Cluster,
        mut config: ClientConfig,
        learned: &std::sync::Arc<SizeLimits>,
        topic: &str,
    ) -> Result<Self> {
        let limits = learned.lock().clone();
        if let Some(smallest) = limits.values().min() {
            let stated = config.get("batch.size").and_then(|size| size.parse().ok()).unwrap_or(BATCH_BYTES);
            config.set("batch.size", smallest.saturating_sub(OVERHEAD).clamp(1, stated.max(1)).to_string());
        }
        let client = config
            .create_with_context(Reports::default())
            .map_err(|cause| cluster.error("start a producer", cause))?;
        let (cluster, learned, widths) = (cluster.clone(), learned.clone(), BTreeMap::new());
        let producer = Self {
            client,
            cluster,
            learned,
            limits,
            widths,
            leads: BTreeMap::new(),
            topic: topic.to_owned(),
        };
        producer.width(topic).map(|_| producer)
    }

    /// How many partitions a topic has: none if it does not exist.
    pub fn width(&self, topic: &str) -> Result<usize> {
        let metadata = self.client.client().fetch_metadata(Some(topic), ANSWER).map_err(|_| {
            self.client.poll(Duration::from_millis(10));
            self.cluster.unreachable(&self.client.context().witness)
        })?;
        Ok(metadata.topics().iter().map(|topic| topic.partitions().len()).sum())
    }

    /// Queues a record, waiting for room. The inner error says why it can never be delivered.
    pub fn send(&mut self, record: Record<'_>) -> Result<Result<(), String>> {
        let Record { topic, partition, key, value, timestamp, headers } = record;
        let too_large =
            |limit: &str| Ok(Err(format!("its record of {} bytes is above {limit}", value.len())));
        if let Some(limit) = self.limits.get(topic) {
            let sizes = headers
                .iter()
                .flat_map(|all| all.iter())
                .map(|one| one.key.len() + one.value.map_or(0, <[u8]>::len) + 10);
            if value.len() + key.as_deref().map_or(0, str::len) + sizes.sum::<usize>() + OVERHEAD > *limit {
                return too_large(&format!("the topic's max.message.bytes of {limit}"));
            }
        }
        if let Some(partition) =
            partition.filter(|number| self.widths.get(topic).is_none_or(|width| *number as usize >= *width))
        {
            let width = self.width(topic)?;
            self.widths.insert(topic.to_owned(), width);
            if (1..=partition as usize).contains(&width) {
                return Ok(Err(format!("it is for partition {partition}, but its topic has only {width}")));
            }
        }
        if timestamp.is_some_and(|millis| !self.takes_time(topic, millis)) {
            return Ok(Err(
                "its time is further from now than the topic's message.timestamp limits allow".into()
            ));
        }
        let mut was_empty = false;
        let mut record = BaseRecord {
            topic,
            partition,
            payload: Some(value),
            key: key.as_deref(),
            timestamp,
            headers,
            delivery_opaque: (),
        };
        loop {
            let Err((cause, unsent)) = self.client.send(record) else { return Ok(Ok(())) };
            match cause.rdkafka_error_code() {
                Some(RDKafkaErrorCode::MessageSizeTooLarge) => return too_large("max.request.size"),
                Some(RDKafkaErrorCode::QueueFull) => match self.client.in_flight_count() {
                    0 if was_empty => return too_large("buffer.memory"),
                    // The queue may have emptied since the refusal.
                    0 => was_empty = true,
                    queued => self.wait_until_below(queued)?,
                },
                _ => return self.check().and(Err(self.failed(topic, &cause))),
            }
            record = unsent;
        }
    }

    /// Whether a topic accepts this time. One that it does not would fail its whole batch.
    fn takes_time(&mut self, topic: &str, millis: i64) -> bool {
        let lead = millis - SystemTime::UNIX_EPOCH.elapsed().map_or(0, |now| now.as_millis() as i64);
        if lead.unsigned_abs() > RECENT_MILLIS && !self.leads.contains_key(topic) {
            let config = self.topic_config(topic);
            let value =
                |name: &str| config.as_ref()?.get(&format!("message.timestamp.{name}"))?.value.clone();
            let is_checked = value("type").is_some_and(|kind| kind == "CreateTime");
            let stated = |name: &str| value(name)?.parse().ok().filter(|most| is_checked && *most < i64::MAX);
            // Brokers before 3.6 have one limit for both directions.
            let most = |name: &str| stated(name).or_else(|| stated("difference.max.ms")).unwrap_or(i64::MAX);
            self.leads
                .insert(topic.to_owned(), most("before.max.ms").saturating_neg()..=most("after.max.ms"));
        }
        self.leads.get(topic).is_none_or(|allowed| allowed.contains(&lead))
    }

    /// Fails if any record so far has not been delivered.
    pub fn check(&self) -> Result<()> {
        self.client.poll(Duration::ZERO);
        let failure = self.client.context().failure.lock().clone();
        failure.map_or(Ok(()), |(topic, cause)| Err(self.failed(&topic, &cause)))
    }

    /// Returns once the brokers have every record.
    pub fn flush(&self) -> Result<()> {
        self.wait_until_below(1)
    }

    /// The crate's own flush sleeps 100 ms at a time, and would wait out `delivery.timeout.ms` for a
    /// cluster that is gone.
    fn wait_until_below(&self, records: i32) -> Result<()> {
        let mut last_answer = Instant::now();
        while self.client.in_flight_count() >= records {
            self.check()?;
            std::thread::sleep(Duration::from_micros(500));
            if last_answer.elapsed() >= ANSWER {
                self.width(&self.topic)?;
                last_answer = Instant::now();
            }
        }
        self.check()
    }

    fn failed(&self, topic: &str, cause: &KafkaError) -> Error {
        let doing = format!("write to topic {topic}");
        if let Some((_, why)) = self.client.client().fatal_error() {
            return self.cluster.error(doing, why);
        }
        if cause.rdkafka_error_code() != Some(RDKafkaErrorCode::MessageSizeTooLarge) {
            return self
                .cluster
                .error(doing, cause.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown));
        }
        let Some(limit) = self.size_limit(topic) else {
            let why = "a batch is above its max.message.bytes, which this client may not read; set \
                       kafka.producer.max.request.size to that value";
            return self.cluster.error(doing, why);
        };
        self.learned.lock().insert(topic.to_owned(), limit);
        self.cluster
            .error(doing, format!("it takes at most {limit} bytes, so larger events will be dead letters"))
    }

    fn size_limit(&self, topic: &str) -> Option<usize> {
        self.topic_config(topic)?.get("max.message.bytes")?.value.as_ref()?.parse().ok()
    }

    fn topic_config(&self, topic: &str) -> Option<ConfigResource> {
        let admin: AdminClient<Witness> =
            self.cluster.bare_config().ok()?.create_with_context(Witness::default()).ok()?;
        let options = AdminOptions::new().request_timeout(Some(ANSWER));
        let found =
            futures::executor::block_on(admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options));
        found.ok()?.pop()?.ok()
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.witness.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.witness.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((cause, record)) = result {
            self.failure.lock().get_or_insert_with(|| (record.topic().to_owned(), cause.clone()));
        }
    }
}
