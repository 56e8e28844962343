//! The source against librdkafka's mock cluster.

use std::collections::BTreeMap;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tailrace_core::testing::{SimHost, configure, source_context};
use tailrace_core::{Count, Tally};

use super::*;

const PATIENCE: Duration = Duration::from_secs(120);
const EARLIEST: (&str, &str) = ("kafka.consumer.auto.offset.reset", "earliest");

/// Three brokers. The first leads each partition of the topic `t`, and coordinates each group.
struct Kafka(MockCluster<'static, DefaultProducerContext>);

type Cursors = BTreeMap<StreamName, Cursor>;

/// A source, and what its channel would hold.
struct Agent {
    source: Box<dyn Source>,
    cursors: Cursors,
    /// Each as its body and its id.
    events: Vec<(String, String)>,
    tally: Tally,
}

impl Kafka {
    fn start(partitions: i32) -> Self {
        let kafka = Self(MockCluster::new(3).unwrap());
        kafka.0.create_topic("t", partitions, 3).unwrap();
        for partition in 0..partitions {
            kafka.elect(partition, Some(1));
        }
        kafka
    }

    fn elect(&self, partition: i32, leader: Option<i32>) {
        self.0.partition_leader("t", partition, leader).unwrap();
    }

    fn config(&self) -> ClientConfig {
        ClientConfig::from_iter([("bootstrap.servers".to_owned(), self.0.bootstrap_servers())])
    }

    /// A record for each letter.
    fn send(&self, partition: i32, letters: &str) {
        let producer: BaseProducer = self.config().create().unwrap();
        for letter in letters.as_bytes().chunks(1) {
            let record = BaseRecord::<(), _>::to("t").partition(partition).payload(letter);
            producer.send(record).map_err(|(why, _)| why).unwrap();
            // The mock serves whole batches.
            producer.flush(PATIENCE).unwrap();
        }
    }

    fn outsider(&self, group: &str) -> BaseConsumer {
        self.config().set("group.id", group).create().unwrap()
    }

    fn open(&self, group: &str, keys: &[(&str, &str)], cursors: Cursors) -> Result<Agent> {
        self.open_with_marks(group, keys, cursors, BTreeMap::new())
    }

    fn open_with_marks(
        &self,
        group: &str,
        keys: &[(&str, &str)],
        cursors: Cursors,
        marks: BTreeMap<StreamName, BTreeSet<u64>>,
    ) -> Result<Agent> {
        let coordinator = rdkafka::mocking::MockCoordinator::Group(group.to_owned());
        self.0.coordinator(coordinator, 1).unwrap();
        let servers = self.0.bootstrap_servers();
        let common = [("kafka.bootstrap.servers", &*servers), ("kafka.topics", "t"), ("groupId", group)];
        let context = SourceContext { resume: cursors.clone(), marks, ..source_context(SimHost::new(0)) };
        let tally = context.tally.clone();
        let source = (configure(&COMPONENT, &[&common, keys].concat())?.open)(context)?;
        Ok(Agent { source, cursors, events: Vec::new(), tally })
    }
}

impl Agent {
    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        let started = Instant::now();
        while !is_done(self) {
            assert!(started.elapsed() < PATIENCE, "it stays at {:?}", self.events);
            let Poll::Put(put) = self.source.poll(Duration::from_millis(50))? else { continue };
            self.cursors.extend(put.cursors);
            self.cursors.extend(put.progress.map(|progress| (progress.stream, progress.end)));
            self.cursors.retain(|stream, _| !put.retired.contains(stream));
            for event in put.batch.iter() {
                self.events.push((String::from_utf8_lossy(event.body()).into(), event.id()));
            }
        }
        Ok(())
    }

    /// Reads until it has as many events as `letters` has, and compares them.
    fn expect(&mut self, letters: &str) -> Result<()> {
        self.run_until(|agent| agent.events.len() >= letters.len())?;
        assert_eq!(String::from_iter(self.events.iter().map(|(body, _)| &**body)), letters);
        Ok(())
    }

    fn ids(&self) -> Vec<&str> {
        self.events.iter().map(|(_, id)| &**id).collect()
    }
}

#[test]
fn a_partition_without_a_leader_waits_alone() -> Result<()> {
    let kafka = Kafka::start(2);
    kafka.send(0, "ab");
    kafka.send(1, "cd");
    kafka.elect(1, None);
    let mut agent = kafka.open("g", &[EARLIEST], Cursors::new())?;
    agent.expect("ab")?;
    kafka.elect(1, Some(2));
    agent.expect("abcd")
}

#[test]
fn a_frozen_broker_holds_up_only_its_own_partition() -> Result<()> {
    let kafka = Kafka::start(2);
    kafka.elect(1, Some(2));
    kafka.send(0, "ab");
    kafka.send(1, "cd");
    kafka.0.broker_round_trip_time(2, Duration::from_secs(3600)).unwrap();
    let mut agent = kafka.open("g", &[EARLIEST], Cursors::new())?;
    agent.expect("ab")?;
    kafka.elect(1, Some(3));
    agent.expect("abcd")
}

/// A cluster without topic ids, so that one cursor fits any such cluster. Each text is written under its own epoch.
fn old_cluster(epochs: &[&str]) -> Kafka {
    let kafka = Kafka::start(1);
    kafka.0.apiversion(RDKafkaApiKey::Metadata, Some(0), Some(9)).unwrap();
    kafka.0.apiversion(RDKafkaApiKey::Fetch, Some(0), Some(11)).unwrap();
    for letters in epochs {
        kafka.elect(0, Some(1));
        kafka.send(0, letters);
    }
    kafka
}

#[test]
fn a_truncation_is_found_after_a_restart_although_the_partition_has_filled_up_again() -> Result<()> {
    let before = old_cluster(&["abcd"]);
    let mut first = before.open("g", &[EARLIEST], Cursors::new())?;
    first.expect("abcd")?;

    // The same partition after an election that kept two records, and after one that kept all four.
    let (cut, whole) = (old_cluster(&["ab", "WXYZ"]), old_cluster(&["abcd", "ef"]));
    let mut second = cut.open("g", &[EARLIEST], first.cursors.clone())?;
    second.expect("WXYZ")?;
    let counts = second.tally.counts().by_name();
    assert_eq!([counts["truncated_partitions"], counts["truncated_offsets"]], [1, 2]);
    assert_eq!(Vec::from_iter(second.cursors.keys()), ["t:0:0@1"]);

    // Another member, which never read the lost records, has gone on to the first new one.
    let (mut offsets, epoch) = (TopicPartitionList::new(), position_of(&second.cursors["t:0:0@1"])?.epoch);
    Partition { topic: "t".into(), id: 0, number: 0 }.add_to(&mut offsets, 3, epoch);
    cut.outsider("h").commit(&offsets, CommitMode::Sync).unwrap();
    let mut overtaken = cut.open("h", &[EARLIEST], first.cursors.clone())?;
    overtaken.expect("XYZ")?;
    assert_eq!(Vec::from_iter(overtaken.cursors.keys()), ["t:0:0@1"], "the old stream's mark would hide X");

    let mut third = whole.open("g", &[EARLIEST], first.cursors.clone())?;
    third.expect("ef")?;
    assert_eq!(third.tally.counts().sum(Count::is_bad_news), 0);
    Ok(())
}

#[test]
fn channels_on_both_sides_of_a_cut_share_the_old_stream_up_to_there() -> Result<()> {
    let before = old_cluster(&["abcde"]);
    let mut first = before.open("g", &[EARLIEST], Cursors::new())?;
    first.expect("abcde")?;
    // One channel has all five records and the other only the first. The election kept three.
    let behind = cursor(Position { offset: 1, ..position_of(&first.cursors["t:0:0"])? })?;
    let (cursors, marks) = ([("t:0:0".to_owned(), behind)], [("t:0:0".to_owned(), [1, 5].into())]);
    let cut = old_cluster(&["abc", "XYZ"]);
    let mut second = cut.open_with_marks("g", &[EARLIEST], cursors.into(), marks.into())?;
    second.expect("bc")?;
    let streams =
        |agent: &Agent| Vec::from_iter(agent.cursors.iter().map(|(name, at)| (name.clone(), at.position)));
    assert_eq!(streams(&second), [("t:0:0".to_owned(), 3)]);

    assert!(matches!(second.source.poll(Duration::ZERO)?, Poll::Idle), "the old stream is not yet safe");
    second.source.on_safe(u64::MAX);
    second.expect("bcXYZ")?;
    assert_eq!(streams(&second), [("t:0:0@1".to_owned(), 6)]);
    let counts = second.tally.counts().by_name();
    assert_eq!([counts["truncated_partitions"], counts["truncated_offsets"]], [1, 2]);
    Ok(())
}

/// An agent whose group's offset, without an epoch, is two beyond the partition's end. The partition fills up
/// between the reader's first look at it and any second one.
fn start_short_and_refill(kafka: &Kafka) -> Result<(Result<Positions>, Tally)> {
    // Later versions of the mock's answer give every offset an epoch.
    kafka.0.apiversion(RDKafkaApiKey::OffsetFetch, Some(0), Some(4)).unwrap();
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset("t", 0, Offset::Offset(4)).unwrap();
    kafka.outsider("flume").commit(&offsets, CommitMode::Sync).unwrap();
    let (servers, topics) = (kafka.0.bootstrap_servers(), Topics::Named(vec!["t".to_owned()]));
    let subscription = Subscription::configure(
        &mut Settings::default(),
        &servers,
        topics,
        Decoding::default(),
        Reset::Earliest,
    );
    let (tally, started) = (Tally::default(), Instant::now());
    let mut reader = Reader::open(&Arc::new(subscription), History::None, tally.clone())?;
    loop {
        assert!(started.elapsed() < PATIENCE, "the group offers nothing");
        reader.next(1, Duration::from_millis(50))?;
        if let Some(Rebalance::Gain(partitions)) = reader.rebalance() {
            let offer = reader.offer(&partitions, &Positions::new(), &Offsets::new())?;
            kafka.send(0, "XYZ");
            return Ok((reader.start(offer), tally));
        }
    }
}

#[test]
fn one_short_answer_of_a_recent_broker_is_final_also_after_a_restart() -> Result<()> {
    let kafka = Kafka::start(1);
    kafka.send(0, "ab");
    let error = start_short_and_refill(&kafka)?.0.unwrap_err().to_string();
    assert!(error.contains("t-0 ended at offset 2, but was read up to 4"), "{error}");

    let error = kafka.open("flume", &[], Cursors::new())?.expect("Z").unwrap_err().to_string();
    assert!(error.contains("t-0 once ended before the group's offset"), "{error}");
    Ok(())
}

#[test]
fn an_old_brokers_new_leader_gets_time_to_catch_up() -> Result<()> {
    let kafka = old_cluster(&["ab"]);
    kafka.0.apiversion(RDKafkaApiKey::Metadata, Some(0), Some(7)).unwrap();
    let (started, tally) = start_short_and_refill(&kafka)?;
    assert_eq!(Vec::from_iter(started?.values().map(|position| position.offset)), [4]);
    assert_eq!(tally.counts().by_name()["refilled_partitions"], 1);
    Ok(())
}

#[test]
fn ids_tell_clusters_and_epochs_apart_and_are_the_same_for_every_reader() -> Result<()> {
    let (east, west) = (old_cluster(&["a", "b"]), old_cluster(&["a", "b"]));
    let open = |kafka: &Kafka, group| kafka.open(group, &[EARLIEST], Cursors::new());
    let mut agents = [open(&east, "g")?, open(&east, "h")?, open(&west, "g")?];
    for agent in &mut agents {
        agent.expect("ab")?;
    }
    let [one, again, other] = agents.each_ref().map(Agent::ids);
    assert!(one == again && one[0] != other[0], "{one:?} {other:?}");
    let prefixes = Vec::from_iter(one.iter().map(|id| id.rsplit_once(':').unwrap().0));
    assert_ne!(prefixes[0], prefixes[1]);
    Ok(())
}

#[test]
fn records_that_version_1_may_have_delivered_keep_its_ids_also_across_a_restart() -> Result<()> {
    let kafka = old_cluster(&["abc"]);
    let stored = Cursors::from([("t:0:0".to_owned(), Cursor { position: 1, state: Vec::new() })]);
    let mut upgraded = kafka.open("g", &[], stored.clone())?;
    upgraded.run_until(|agent| agent.cursors != stored)?;
    kafka.send(0, "d");
    let mut restarted = kafka.open("h", &[], upgraded.cursors.clone())?;
    restarted.expect("bcd")?;
    let ids = restarted.ids();
    assert!(ids[..2] == ["t:0:0:1", "t:0:0:2"] && ids[2].starts_with("t:0:0@"), "{ids:?}");
    Ok(())
}

#[test]
fn latest_is_where_the_topic_ended_before_the_agent_joined_and_the_group_has_it_at_once() -> Result<()> {
    let kafka = Kafka::start(2);
    kafka.send(0, "a");
    kafka.send(1, "b");
    let mut agent = kafka.open("g", &[], Cursors::new())?;
    // Another group has an offset for only one partition.
    let (outsider, mut offsets) = (kafka.outsider("other"), TopicPartitionList::new());
    offsets.add_partition_offset("t", 0, Offset::Offset(1)).unwrap();
    outsider.commit(&offsets, CommitMode::Sync).unwrap();
    kafka.send(1, "c");
    agent.expect("c")?;

    // Nothing has been called safe, so these are the start's own offsets.
    offsets.add_partition("t", 1);
    let committed = kafka.outsider("g").committed_offsets(offsets, PATIENCE).unwrap();
    assert_eq!(Vec::from_iter(committed.elements().iter().map(|one| one.offset())), [Offset::Offset(1); 2]);

    // The other group has read this topic, so a partition without an offset is all news to it.
    kafka.open("other", &[], Cursors::new())?.expect("bc")
}

#[test]
fn a_topic_that_appears_while_the_agent_is_stopped_is_read_from_its_start() -> Result<()> {
    let kafka = Kafka::start(1);
    kafka.0.topic_error("t", RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    let mut first = kafka.open("g", &[], Cursors::new())?;
    first.run_until(|agent| !agent.cursors.is_empty())?;
    let cursors = first.cursors;
    drop(first.source);

    kafka.0.topic_error("t", RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
    kafka.send(0, "ab");
    let mut second = kafka.open("g", &[], cursors)?;
    second.expect("ab")?;
    assert!(!second.cursors.contains_key(STARTED));
    Ok(())
}
