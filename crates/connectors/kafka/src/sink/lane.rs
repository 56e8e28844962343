//! A transactional producer and its marker.
//!
//! A Kafka transaction cannot be resumed, so its commit has to be the decision, and a marker inside it
//! the evidence. The marker is the offset of a group without members, which has the producer's
//! transactional id as its name. Opening a lane fences every earlier producer of that name and only then
//! reads the marker, so the marker cannot change under an open lane: each commit is a compare-and-swap.

use std::fmt::Display;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::KafkaError;
use rdkafka::producer::Producer as _;
use tailrace_core::{Context, Error, Result};

use super::Config;
use super::markers::{Group, marker, twin_of};
use super::producer::Producer;
use super::receipts::Receipts;

/// How long the transaction coordinator may take over one step.
const STEP: Duration = Duration::from_secs(15);
/// Lets librdkafka's own timeout come first, where it applies one.
const GRACE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(10);
/// Brokers forget a group's offsets after `offsets.retention.minutes`, so an idle lane renews its own.
const RENEWAL: Duration = Duration::from_secs(3600);

pub struct Lane {
    pub name: String,
    /// The marker, unless Kafka has none.
    pub stored: Option<u64>,
    /// The marker's metadata, which each new marker carries on.
    pub receipts: Receipts,
    /// Whether a transaction has begun.
    pub is_open: bool,
    /// How many records it holds.
    pub records: u64,
    pub producer: Producer,
    topic: String,
    group: Arc<ConsumerGroupMetadata>,
    written: Instant,
}

impl Lane {
    /// `topic` is the one that the marker is filed under.
    pub fn open(config: &Config, name: String, topic: &str) -> Result<Self> {
        let cluster = &config.cluster;
        let mut settings = cluster.config()?;
        // Records may wait as long as their transaction.
        settings
            .set("transactional.id", &name)
            .set("enable.idempotence", "true")
            .set("acks", "all")
            .remove("delivery.timeout.ms");
        // A client that bootstraps again after an outage can wait for ever for a coordinator that it has
        // dropped. A lane has no need to: after a failure the next one starts from the bootstrap servers.
        settings.set("metadata.recovery.strategy", "none");
        let producer = Producer::open(cluster, settings, &config.learned, topic)?;
        let failed = |cause| cluster.error(format!("take over transaction {name}"), cause);
        producer.client.init_transactions(STEP).map_err(failed)?;
        if producer.width(topic)? == 0 {
            let why = "it does not exist, or this client may not see it";
            return Err(cluster.error(format!("keep a marker under topic {topic}"), why));
        }

        let group = Group::open(cluster, &name, topic)?;
        let mut lane = Self {
            name,
            stored: None,
            receipts: Receipts::default(),
            is_open: false,
            records: 0,
            producer,
            topic: topic.to_owned(),
            group: group.metadata.clone(),
            written: Instant::now(),
        };
        // Topics got ids after Kafka 2.5.
        if lane.producer.id_of(topic)? == Some(0) {
            lane.await_earlier_commits()?;
        }
        (lane.stored, lane.receipts) = group.read()?;
        Ok(lane)
    }

    /// Before Kafka 2.5 a coordinator shows a group's old marker until a thread of its own has applied the commit.
    /// That thread takes commits in order. So once a later one shows, for a group of the same coordinator, all have.
    fn await_earlier_commits(&mut self) -> Result<()> {
        let twin = Group::open(&self.producer.cluster, &twin_of(&self.name), &self.topic)?;
        let own = std::mem::replace(&mut self.group, twin.metadata.clone());
        // The task of an earlier commit can apply the first of these too, ahead of its own.
        for _ in 0..2 {
            let value = twin.read()?.0.map_or(0, |last| last + 1);
            self.store(value)?;
            while twin.read()?.0 != Some(value) {
                if self.written.elapsed() >= STEP {
                    return Err(self.failed("take over", "its group's coordinator has yet to apply a commit"));
                }
                std::thread::sleep(PAUSE);
            }
        }
        self.group = own;
        Ok(())
    }

    /// Starts a transaction unless one is open.
    pub fn begin(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_open, true) {
            self.records = 0;
            self.producer.client.begin_transaction().map_err(|cause| self.failed("begin", cause))?;
        }
        Ok(())
    }

    /// Completes the transaction with a new marker.
    pub fn prepare(&mut self, value: u64) -> Result<()> {
        self.begin()?;
        self.producer.flush()?;
        self.send_marker(value, STEP)
    }

    /// librdkafka ignores this call's timeout while it waits for a coordinator, and after a broker's
    /// crash it can wait for ever. Nothing interrupts it, so its thread and client are then left behind. They
    /// cannot commit, and the next lane fences them.
    fn send_marker(&self, value: u64, wait: Duration) -> Result<()> {
        let failed = |cause: KafkaError| self.failed("put the marker in", cause);
        let marker =
            marker(&self.topic, Offset::Offset(value as i64), &self.receipts.to_string()).map_err(failed)?;
        let (client, group) = (self.producer.client.clone(), self.group.clone());
        let (answer, answered) = mpsc::channel();
        let send = move || _ = answer.send(client.send_offsets_to_transaction(&marker, &group, wait));
        std::thread::Builder::new()
            .name("kafka marker".into())
            .spawn(send)
            .context(|| "cannot start a thread")?;
        match answered.recv_timeout(wait + GRACE) {
            Ok(outcome) => outcome.map_err(failed),
            Err(_) => Err(self.failed("put the marker in", "its coordinators did not answer in time")),
        }
    }

    /// Commits what was prepared with this marker. After an error only a new lane can tell the outcome.
    pub fn commit(&mut self, value: u64) -> Result<()> {
        self.producer.client.commit_transaction(STEP).map_err(|cause| self.failed("commit", cause))?;
        (self.stored, self.is_open, self.written) = (Some(value), false, Instant::now());
        Ok(())
    }

    /// Stores a marker without events. Done before any intent, it means that a marker which is missing
    /// afterwards was lost, and not that it was never written.
    pub fn store(&mut self, value: u64) -> Result<()> {
        self.prepare(value).and_then(|()| self.commit(value))
    }

    pub fn renew_if_due(&mut self) -> Result<()> {
        match self.stored {
            Some(value) if !self.is_open && self.written.elapsed() >= RENEWAL => self.store(value),
            _ => Ok(()),
        }
    }

    fn failed(&self, doing: &str, cause: impl Display) -> Error {
        self.producer.cluster.error(format!("{doing} transaction {}", self.name), cause)
    }
}

#[test]
fn a_marker_whose_coordinator_is_never_found_fails() {
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

    let kafka = rdkafka::mocking::MockCluster::new(1).unwrap();
    kafka.create_topic("t", 1, 1).unwrap();
    let mut settings = tailrace_core::settings::Settings::default();
    let config = Config {
        cluster: crate::client::Cluster::configure(
            &mut settings,
            &kafka.bootstrap_servers(),
            crate::client::Role::Producer,
        ),
        encoding: super::Encoding::default(),
        prefix: Default::default(),
        marker_topic: "t".into(),
        resends: false,
        needs_idempotence: false,
        learned: Arc::default(),
        delivered: Arc::default(),
    };
    let mut lane = Lane::open(&config, "lane".into(), "t").unwrap();
    lane.begin().unwrap();
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_COORDINATOR; 100];
    kafka.request_errors(RDKafkaApiKey::FindCoordinator, &refusals);
    let error = lane.send_marker(1, Duration::from_secs(2)).unwrap_err().to_string();
    assert!(error.contains("did not answer in time"), "{error}");
}
