//! The channel against librdkafka's mock cluster, with a model of the destinations.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::RDKafkaApiKey;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tailrace_core::channel::{
    Channel, ChannelContext, Consumer, Destination, Lease, OpenIntent, Proposal, Resumed,
};
use tailrace_core::sink::Outcome;
use tailrace_core::takeover::Move;
use tailrace_core::testing::{SimHost, configure};
use tailrace_core::{Counts, Fate, Result};
use tempfile::TempDir;

use super::COMPONENT;

const PATIENCE: Duration = Duration::from_secs(120);

/// A cluster whose topic `t` has one partition.
struct Kafka(MockCluster<'static, DefaultProducerContext>);

impl Kafka {
    fn with(letters: &str) -> Self {
        let kafka = Self(MockCluster::new(1).unwrap());
        kafka.0.create_topic("t", 1, 1).unwrap();
        kafka.send(letters);
        kafka
    }

    fn config(&self) -> ClientConfig {
        ClientConfig::from_iter([("bootstrap.servers".to_owned(), self.0.bootstrap_servers())])
    }

    /// A record for each letter.
    fn send(&self, letters: &str) {
        let producer: BaseProducer = self.config().create().unwrap();
        for letter in letters.as_bytes().chunks(1) {
            producer.send(BaseRecord::<(), _>::to("t").payload(letter)).map_err(|(why, _)| why).unwrap();
            producer.flush(PATIENCE).unwrap();
        }
    }

    fn channel(&self, folder: &TempDir) -> Result<Box<dyn Channel>> {
        let keys = [
            ("kafka.bootstrap.servers", &*self.0.bootstrap_servers()),
            ("kafka.topic", "t"),
            ("parseAsFlumeEvent", "false"),
            // The mock makes a rebalance last almost this long.
            ("kafka.consumer.session.timeout.ms", "4000"),
            ("kafka.consumer.heartbeat.interval.ms", "200"),
        ];
        let (name, default_dir) = ("ch".to_owned(), folder.path().to_owned());
        (configure(&COMPONENT, &keys)?.open)(ChannelContext { name, default_dir, host: SimHost::new(0) })
    }
}

/// A destination that holds the partition's offset.
#[derive(Clone, Default)]
struct Table {
    name: &'static str,
    offset: Option<u64>,
    letters: String,
}

impl Table {
    fn named(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    /// Opens a new instance of the sink, and makes the channel's moves until it has claimed the partition once.
    fn open(&mut self, sink: &dyn Consumer) -> Result<Box<dyn Lease>> {
        sink.partitions().unwrap().join();
        let Resumed::Ready(mut lease) = sink.resume()? else { panic!("a commit is in doubt") };
        let started = Instant::now();
        while !self.follow(sink)? {
            assert!(started.elapsed() < PATIENCE, "the group offers nothing");
            assert!(lease.take(100, Duration::from_millis(50))?.is_none());
        }
        Ok(lease)
    }

    /// Makes the next move, and returns whether that was a claim.
    fn follow(&mut self, sink: &dyn Consumer) -> Result<bool> {
        let partitions = sink.partitions().unwrap();
        let Some(mut next) = partitions.next_move(Some(self.name))? else { return Ok(false) };
        let mut has_claimed = false;
        if let Move::Claim(claims) = &mut next {
            for claim in claims {
                claim.offset = claim.start(self.offset);
                (self.offset, has_claimed) = (Some(claim.offset), true);
            }
        }
        partitions.moved(next).map(|()| has_claimed)
    }

    /// Commits up to this offset, and leaves the last intent open.
    fn intend_up_to(&mut self, sink: &dyn Consumer, end: u64) -> Result<Box<dyn OpenIntent>> {
        let (mut lease, started) = (self.open(sink)?, Instant::now());
        loop {
            assert!(started.elapsed() < PATIENCE, "it stays at {:?}", self.letters);
            self.follow(sink)?;
            let Some(batch) = lease.take(100, Duration::from_millis(50))? else { continue };
            self.letters.extend(batch.iter().map(|event| String::from_utf8_lossy(event.body()).into_owned()));
            let counts = Counts::of(Fate::Delivered, batch.len() as u64);
            let open = lease.intend(&Destination::default(), Proposal { counts, ..Proposal::default() })?;
            let span = open.checkpoint().spans[0];
            assert_eq!(self.offset.replace(span.end), Some(span.start));
            if span.end >= end {
                return Ok(open);
            }
            lease = open.settle(Outcome::Committed)?;
        }
    }

    fn deliver_up_to(&mut self, sink: &dyn Consumer, end: u64) -> Result<()> {
        self.intend_up_to(sink, end)?.settle(Outcome::Committed).map(drop)
    }
}

#[test]
fn a_restored_destination_gets_what_it_lost_and_nothing_else_even_after_a_tool_has_erased_the_note()
-> Result<()> {
    let (kafka, folder) = (Kafka::with("a"), TempDir::new().unwrap());
    let channel = kafka.channel(&folder)?;
    let (sink, mut first, mut second) =
        (channel.consumer("k"), Table::named("first"), Table::named("second"));
    first.deliver_up_to(&*sink, 1)?;
    let backup = first.clone();
    kafka.send("b");
    first.deliver_up_to(&*sink, 2)?;
    kafka.send("CD");
    second.deliver_up_to(&*sink, 4)?;
    kafka.send("e");
    first = backup.clone();
    first.deliver_up_to(&*sink, 5)?;
    assert_eq!([&first.letters, &second.letters], ["abe", "CD"]);

    // The tool passes over a record that no destination has.
    sink.partitions().unwrap().leave();
    kafka.send("fg");
    let (mut offsets, started) = (TopicPartitionList::new(), Instant::now());
    offsets.add_partition_offset("t", 0, Offset::Offset(6)).unwrap();
    let tool: BaseConsumer = kafka
        .config()
        .set("group.id", "flume")
        .set("enable.auto.commit", "false")
        .set("session.timeout.ms", "4000")
        .set("heartbeat.interval.ms", "200")
        .create()
        .unwrap();
    // The mock takes commits only from members once a group has had any.
    tool.subscribe(&["t"]).unwrap();
    while tool.assignment().unwrap().count() == 0 {
        assert!(started.elapsed() < PATIENCE, "the group keeps its member");
        tool.poll(Duration::from_millis(50));
    }
    tool.commit(&offsets, CommitMode::Sync).unwrap();
    drop(tool);
    first = backup;
    first.deliver_up_to(&*sink, 7)?;
    assert_eq!(first.letters, "abefg");
    Ok(())
}

#[test]
fn a_commit_in_doubt_and_a_claim_that_failed_do_not_bring_another_destinations_events() -> Result<()> {
    let (kafka, folder) = (Kafka::with("a"), TempDir::new().unwrap());
    let channel = kafka.channel(&folder)?;
    let [mut first, mut second, mut third] = ["first", "second", "third"].map(Table::named);
    let sink = channel.consumer("k");
    // The channel never learns that this commit succeeded, as if its agent had died.
    first.intend_up_to(&*sink, 1)?.settle(Outcome::Aborted)?;
    kafka.send("b");
    second.deliver_up_to(&*sink, 2)?;

    let partitions = sink.partitions().unwrap();
    partitions.join();
    let Some(Move::Claim(claims)) = partitions.next_move(Some(third.name))? else { panic!("no claim") };
    third.offset = Some(claims[0].offset);

    kafka.send("c");
    second.deliver_up_to(&*sink, 3)?;
    kafka.send("d");
    first.deliver_up_to(&*sink, 4)?;
    kafka.send("e");
    third.deliver_up_to(&*sink, 5)?;
    assert_eq!([first, second, third].map(|table| table.letters), ["ad", "abc", "e"]);
    Ok(())
}

#[test]
fn the_part_of_an_aborted_checkpoint_that_committed_goes_nowhere_else() -> Result<()> {
    let (kafka, folder) = (Kafka::with("a"), TempDir::new().unwrap());
    let channel = kafka.channel(&folder)?;
    let (sink, mut next) = (channel.consumer("k"), Table::named("next"));
    let mut open = Table::named("first").intend_up_to(&*sink, 1)?;
    open.keep_part(&[0])?;
    open.settle(Outcome::Aborted)?;
    kafka.send("b");
    next.deliver_up_to(&*sink, 2)?;
    assert_eq!(next.letters, "b");
    Ok(())
}

/// Leaves an intent for three records open, replays it from the cluster `after`, and returns the events that came
/// again and the counts that say what became of the others.
fn replay(before: &Kafka, after: &Kafka) -> Result<(String, BTreeMap<String, u64>)> {
    let folder = TempDir::new().unwrap();
    let channel = before.channel(&folder)?;
    let (sink, started) = (channel.consumer("k"), Instant::now());
    let (mut lease, mut taken) = (Table::default().open(&*sink)?, 0);
    while taken < 3 {
        assert!(started.elapsed() < PATIENCE, "it stays at {taken} events");
        taken += lease.take(100, Duration::from_millis(50))?.map_or(0, |batch| batch.len());
    }
    let proposal = Proposal { counts: Counts::of(Fate::Delivered, 3), ..Proposal::default() };
    drop(lease.intend(&Destination::default(), proposal)?);
    channel.close()?;
    drop((sink, channel));

    let channel = after.channel(&folder)?;
    let Resumed::InDoubt(open) = channel.consumer("k").resume()? else { panic!("no commit is in doubt") };
    let mut letters = String::new();
    while let Some((index, batch)) = open.replay(letters.len() as u64)? {
        assert_eq!(index, letters.len() as u64);
        letters.extend(batch.iter().map(|event| String::from_utf8_lossy(event.body()).into_owned()));
    }
    open.settle(Outcome::Committed)?;
    let mut accounts = channel.accounts();
    accounts.counts.add(Fate::WrittenOff, accounts.sinks["k"].counts.get(Fate::WrittenOff));
    Ok((letters, accounts.counts.by_name()))
}

#[test]
fn a_replay_counts_the_records_that_kafka_no_longer_has_as_lost_and_not_as_delivered() -> Result<()> {
    let lost = |events| {
        BTreeMap::from([("lost_to_truncation".to_owned(), events), ("written_off".to_owned(), events)])
    };
    // The topic has another id there.
    assert_eq!(replay(&Kafka::with("abc"), &Kafka::with("XYZ"))?, (String::new(), lost(3)));

    // Without ids, it is the same topic after an unclean election.
    let [before, after] = ["abc", "a"].map(Kafka::with);
    for kafka in [&before, &after] {
        kafka.0.apiversion(RDKafkaApiKey::Metadata, Some(0), Some(9)).unwrap();
        kafka.0.apiversion(RDKafkaApiKey::Fetch, Some(0), Some(11)).unwrap();
    }
    after.0.partition_leader("t", 0, Some(1)).unwrap();
    after.send("YZ");
    assert_eq!(replay(&before, &after)?, ("a".to_owned(), lost(2)));
    Ok(())
}
