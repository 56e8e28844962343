//! Sending records and waiting for them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig,
};
use rdkafka::{ClientConfig, Message};
use tailrace_core::{Error, ErrorKind, Reason, Result};

use super::encode::Record;
use super::limits::{Learned, Limits, OVERHEAD, far_lead};
use super::partitioner::LikeJava;
use crate::client::{ANSWER, Brokers, Cluster, Witness, hurry};

/// librdkafka's `batch.size`.
const BATCH_BYTES: usize = 1_000_000;
const IDEMPOTENCE_NEEDS: &str = "an idempotent producer needs the record format of Kafka 0.11, and before Kafka 2.8 \
                                 the right IdempotentWrite on the cluster";

type Reports = Witness<Callbacks>;

/// What librdkafka's callbacks use.
#[derive(Default)]
pub struct Callbacks {
    failures: Mutex<Failures>,
    partitioner: LikeJava,
}

/// The records that were not delivered.
#[derive(Default)]
struct Failures {
    /// The first one's topic, and why.
    first: Option<(String, KafkaError)>,
    /// The numbers that they were sent under.
    numbers: HashSet<usize>,
}

pub struct Producer {
    pub client: Arc<BaseProducer<Reports, LikeJava>>,
    pub cluster: Cluster,
    learned: Arc<Learned>,
    /// What was known when this producer was made.
    limits: BTreeMap<String, Limits>,
    /// The number of partitions of each topic for which an event has named one.
    widths: BTreeMap<String, usize>,
    /// The limits of each topic for which an event has had a time far from now.
    leads: BTreeMap<String, Limits>,
    /// Whether this cluster has the topic with this id, for each that events were read from.
    inputs: BTreeMap<u128, bool>,
    /// The topics that it has been given records for.
    topics: BTreeSet<String>,
    brokers: Brokers,
}

impl Producer {
    /// Fails unless the cluster answers. As in the Java client, asking about `topic` may create it.
    pub fn open(
        cluster: &Cluster,
        mut config: ClientConfig,
        learned: &Arc<Learned>,
        topic: &str,
    ) -> Result<Self> {
        let limits = learned.limits.lock().clone();
        if let Some(smallest) = limits.values().filter_map(|limits| Some(limits.bytes?.0)).min() {
            let stated = config.get("batch.size").and_then(|size| size.parse().ok()).unwrap_or(BATCH_BYTES);
            config.set("batch.size", smallest.saturating_sub(OVERHEAD).clamp(1, stated.max(1)).to_string());
        }
        // The crate puts the partitioner into the topics' settings, which exist only once one of them is set.
        config.set("partitioner", "murmur2");
        let mut producer = Self {
            client: cluster.start(&config, |producer: &BaseProducer<Reports, LikeJava>| producer.client())?,
            cluster: cluster.clone(),
            learned: learned.clone(),
            limits,
            widths: BTreeMap::new(),
            leads: BTreeMap::new(),
            inputs: BTreeMap::new(),
            topics: BTreeSet::new(),
            brokers: Brokers::default(),
        };
        producer.brokers = Brokers::listed_in(&producer.metadata(topic)?);
        Ok(producer)
    }

    fn metadata(&self, topic: &str) -> Result<Metadata> {
        self.client.client().fetch_metadata(Some(topic), ANSWER).map_err(|_| self.unreachable())
    }

    fn unreachable(&self) -> Error {
        self.client.poll(Duration::from_millis(10));
        self.cluster.unreachable(self.client.context())
    }

    /// How many partitions a topic has: none if it does not exist.
    pub fn width(&self, topic: &str) -> Result<usize> {
        let metadata = self.metadata(topic)?;
        let usable = metadata.topics().iter().filter(|topic| topic.error().is_none());
        Ok(usable.map(|topic| topic.partitions().len()).sum())
    }

    /// Whether this cluster's topic of that name is the one with this id, and not a namesake.
    pub fn has_topic(&mut self, topic: &str, id: u128) -> Result<bool> {
        if let Some(known) = self.inputs.get(&id) {
            return Ok(*known);
        }
        let is_here = self.id_of(topic)? == Some(id);
        self.inputs.insert(id, is_here);
        Ok(is_here)
    }

    /// A topic's id, which is 0 before Kafka 2.8. `None` if this client sees no such topic.
    pub fn id_of(&self, topic: &str) -> Result<Option<u128>> {
        let found = self.brokers.describe(self.client.client(), &[topic.to_owned()]);
        match found.ok_or_else(|| self.unreachable())?.first() {
            Some((_, Ok(found))) => Ok(Some(found.id)),
            Some((_, Err(RDKafkaErrorCode::UnknownTopicOrPartition))) | None => Ok(None),
            // An event for such a topic cannot be written either, and any other must not be held up.
            Some((_, Err(RDKafkaErrorCode::TopicAuthorizationFailed))) => Ok(None),
            Some((_, Err(cause))) => Err(self.cluster.error(format!("look up topic {topic}"), cause)),
        }
    }

    /// Queues a record under a number, waiting for room. The inner error says why it can never be delivered.
    pub fn send(&mut self, record: Record<'_>, number: usize) -> Result<Result<(), Reason>> {
        if let Some(why) = self.refusal(&record) {
            return Ok(Err(why));
        }
        let Record { topic, partition, key, value, timestamp, headers, .. } = record;
        let too_large = |limit: &str| {
            Ok(Err(
                ErrorKind::TooLarge.reason(format!("its record of {} bytes is above {limit}", value.len()))
            ))
        };
        if let Some(partition) =
            partition.filter(|number| self.widths.get(topic).is_none_or(|width| *number as usize >= *width))
        {
            let width = self.width(topic)?;
            self.widths.insert(topic.to_owned(), width);
            if (1..=partition as usize).contains(&width) {
                return Ok(Err(
                    format!("it is for partition {partition}, but its topic has only {width}").into()
                ));
            }
        }
        if !self.topics.contains(topic) {
            self.topics.insert(topic.to_owned());
            // If no broker answers, the wait for the record says so.
            let found = self.brokers.describe(self.client.client(), &[topic.to_owned()]);
            if let Some((name, Ok(found))) = found.and_then(|mut found| found.pop()) {
                self.client.context().notes.partitioner.introduce(name, &found);
            }
        }
        let mut was_empty = false;
        let (key, payload) = (key.as_deref(), Some(value));
        let mut record =
            BaseRecord { topic, partition, payload, key, timestamp, headers, delivery_opaque: number };
        loop {
            let Err((cause, unsent)) = self.client.send(record) else { return Ok(Ok(())) };
            match cause.rdkafka_error_code() {
                Some(RDKafkaErrorCode::MessageSizeTooLarge) => return too_large("max.request.size"),
                Some(RDKafkaErrorCode::QueueFull) => match self.client.in_flight_count() {
                    0 if was_empty => return too_large("buffer.memory"),
                    // The queue may have emptied since the refusal.
                    0 => was_empty = true,
                    queued => {
                        self.wait_until_below(queued, || std::thread::sleep(Duration::from_micros(500)))?
                    }
                },
                _ => return self.check().and(Err(self.failed(topic, &cause))),
            }
            record = unsent;
        }
    }

    /// Why the record's topic would refuse it, and its whole batch with it.
    fn refusal(&mut self, record: &Record<'_>) -> Option<Reason> {
        let ask = || Limits::ask(&self.cluster, record.topic);
        if let Some(limits) = self.limits.get_mut(record.topic)
            && limits.refusal(record).is_some()
        {
            if limits.is_stale() {
                *limits = ask();
            }
            if let Some(why) = limits.refusal(record) {
                return Some(why);
            }
        }
        let lead = far_lead(record.timestamp?)?;
        if self.leads.get(record.topic).is_none_or(|limits| !limits.takes_lead(lead) && limits.is_stale()) {
            self.leads.insert(record.topic.to_owned(), ask());
        }
        let why = "its time is further from now than the topic's message.timestamp limits allow";
        (!self.leads.get(record.topic)?.takes_lead(lead)).then(|| why.into())
    }

    /// Fails if any record so far has not been delivered.
    pub fn check(&self) -> Result<()> {
        self.client.poll(Duration::ZERO);
        let failure = self.client.context().notes.failures.lock().first.clone();
        failure.map_or(Ok(()), |(topic, cause)| Err(self.failed(&topic, &cause)))
    }

    /// Returns once the brokers have every record.
    pub fn flush(&self) -> Result<()> {
        self.wait_until_below(1, || hurry(self.client.client(), Duration::from_millis(5)))
    }

    /// The crate's own flush sleeps 100 ms at a time, and would wait out `delivery.timeout.ms` for a
    /// cluster that is gone.
    fn wait_until_below(&self, records: i32, pause: impl Fn()) -> Result<()> {
        let (mut last_answer, mut stuck) = (Instant::now(), None);
        while self.client.in_flight_count() >= records {
            self.check()?;
            pause();
            if last_answer.elapsed() >= ANSWER {
                // Records stay with the partition that they were given. The next producer chooses among the others.
                let now = self.leaderless()?.map(|partition| (partition, self.client.in_flight_count()));
                if let Some(((topic, number), _)) = now.as_ref().filter(|_| now == stuck) {
                    let why = format!(
                        "its partition {number} has no leader. An event whose key, header or defaultPartitionId picks it \
                         has to wait, and holds up those behind it; other events go to other partitions"
                    );
                    return Err(self.cluster.error(format!("write to topic {topic}"), why));
                }
                (last_answer, stuck) = (Instant::now(), now);
            }
        }
        self.check()
    }

    /// A partition without a leader, in a topic that has been written to. Fails unless some broker answers.
    fn leaderless(&self) -> Result<Option<(String, i32)>> {
        let topics = Vec::from_iter(self.topics.iter().cloned());
        let found = self.brokers.describe(self.client.client(), &topics).ok_or_else(|| self.unreachable())?;
        Ok(found.into_iter().find_map(|(name, topic)| {
            let (number, _) = topic.ok()?.leaders.into_iter().find(|(_, leader)| leader.is_none())?;
            Some((name, number))
        }))
    }

    /// Stops sending, and returns the numbers of the records that the brokers may lack. They have all the others.
    pub fn abandon(self) -> Option<HashSet<usize>> {
        // What is on its way gets time to arrive first.
        for purge in [PurgeConfig::default().queue(), PurgeConfig::default().queue().inflight()] {
            self.client.purge(purge);
            let started = Instant::now();
            while started.elapsed() < ANSWER {
                if self.client.in_flight_count() == 0 {
                    return Some(std::mem::take(&mut self.client.context().notes.failures.lock().numbers));
                }
                self.client.poll(Duration::from_millis(5));
            }
        }
        None
    }

    fn failed(&self, topic: &str, cause: &KafkaError) -> Error {
        *self.learned.failed_topic.lock() = Some(topic.to_owned());
        let doing = format!("write to topic {topic}");
        let fatal = self.client.client().fatal_error();
        let code = cause.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown);
        if rules_out_idempotence(fatal.as_ref().map_or(code, |(code, _)| *code)) {
            self.learned.refuses_idempotence.store(true, Ordering::Relaxed);
            let why = fatal.map_or(code.to_string(), |(_, why)| why);
            return self.cluster.error(doing, format!("{why}; {IDEMPOTENCE_NEEDS}"));
        }
        if let Some((_, why)) = fatal {
            return self.cluster.error(doing, why);
        }
        self.cluster.error(doing, self.learn(topic, code).unwrap_or_else(|| code.to_string()))
    }

    /// If one record may have caused this refusal, lets the next instance reject it, and says so.
    fn learn(&self, topic: &str, code: RDKafkaErrorCode) -> Option<String> {
        use RDKafkaErrorCode::*;
        let is_size = match code {
            MessageSizeTooLarge | MessageBatchTooLarge => true,
            // Brokers before 2.4 call a missing key a corrupt message.
            InvalidRecord | InvalidDifferentRecord | InvalidMessage => false,
            _ => return None,
        };
        let limits = Limits::ask(&self.cluster, topic);
        let why = match limits.bytes {
            Some((limit, _)) if is_size => {
                format!("it takes at most {limit} bytes, so larger events will be dead letters")
            }
            None if is_size => {
                let why = "a batch is above its max.message.bytes, which this client may not read; set \
                           kafka.producer.max.request.size to that value";
                return Some(why.to_owned());
            }
            _ if limits.is_compacted => {
                "it is compacted, so events without a header named key will be dead letters".to_owned()
            }
            _ => return None,
        };
        self.learned.limits.lock().insert(topic.to_owned(), limits);
        Some(why)
    }
}

fn rules_out_idempotence(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(code, ClusterAuthorizationFailed | UnsupportedFeature | UnsupportedForMessageFormat)
}

impl ProducerContext<LikeJava> for Reports {
    type DeliveryOpaque = usize;

    fn get_custom_partitioner(&self) -> Option<&LikeJava> {
        Some(&self.notes.partitioner)
    }

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        if let Err((cause, record)) = result {
            let mut failures = self.notes.failures.lock();
            failures.first.get_or_insert_with(|| (record.topic().to_owned(), cause.clone()));
            failures.numbers.insert(number);
        }
    }
}

#[test]
fn a_flush_does_not_linger() {
    let kafka = rdkafka::mocking::MockCluster::new(1).unwrap();
    let mut settings = tailrace_core::settings::Settings::of([("kafka.producer.linger.ms", "100000")]);
    let cluster =
        Cluster::configure(&mut settings, &kafka.bootstrap_servers(), crate::client::Role::Producer);
    let mut producer = Producer::open(&cluster, cluster.config().unwrap(), &Arc::default(), "t").unwrap();
    let record = Record {
        topic: "t",
        is_routed: false,
        partition: None,
        key: None,
        value: b"v",
        timestamp: None,
        headers: None,
    };
    let started = Instant::now();
    assert_eq!((producer.send(record, 0), producer.flush()), (Ok(Ok(())), Ok(())));
    assert!(started.elapsed() < Duration::from_secs(90));
}
