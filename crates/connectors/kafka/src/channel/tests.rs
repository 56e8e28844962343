//! The channel against librdkafka's mock cluster, with a model of the destinations.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::RDKafkaApiKey;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE;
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
use crate::reader::{Partition, list};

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

    /// A cluster without topic ids, so that two of them can be the same one before and after an election. Each text is
    /// written under its own epoch.
    fn with_epochs(texts: &[&str]) -> Self {
        let kafka = Self::with("");
        kafka.0.apiversion(RDKafkaApiKey::Metadata, Some(0), Some(9)).unwrap();
        kafka.0.apiversion(RDKafkaApiKey::Fetch, Some(0), Some(11)).unwrap();
        // In later versions the mock takes and gives only the present epoch with a group's offset.
        kafka.0.apiversion(RDKafkaApiKey::OffsetCommit, Some(0), Some(5)).unwrap();
        kafka.0.apiversion(RDKafkaApiKey::OffsetFetch, Some(0), Some(4)).unwrap();
        for letters in texts {
            kafka.0.partition_leader("t", 0, Some(1)).unwrap();
            kafka.send(letters);
        }
        kafka
    }

    /// A client of the channel's group that is no member.
    fn outsider(&self) -> BaseConsumer {
        self.config().set("group.id", "flume").create().unwrap()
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
    /// The log that the offset is of. It forgets the offset of any earlier one.
    log: String,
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
                if std::mem::replace(&mut self.log, claim.log.clone()) != claim.log {
                    self.offset = None;
                }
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
    (third.log, third.offset) = (claims[0].log.clone(), Some(claims[0].offset));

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

#[test]
fn a_destination_that_gets_its_lasting_name_after_its_first_commit_is_known_by_that() -> Result<()> {
    let (kafka, folder) = (Kafka::with("a"), TempDir::new().unwrap());
    let channel = kafka.channel(&folder)?;
    let (sink, mut first, mut second) =
        (channel.consumer("k"), Table::named("address"), Table::named("second"));
    first.deliver_up_to(&*sink, 1)?;
    first.name = "id";
    first.follow(&*sink)?;
    kafka.send("B");
    second.deliver_up_to(&*sink, 2)?;
    kafka.send("c");
    first.deliver_up_to(&*sink, 3)?;
    assert_eq!([first.letters, second.letters], ["ac", "B"]);
    Ok(())
}

/// One agent delivers the first record. Another delivers the rest of the cluster `before`, and dies before the group
/// hears of that. The first goes on in the cluster `after`. Returns what the destination has, and that agent's counts.
fn take_over(before: &[&str], after: &[&str], keeps_note: bool) -> Result<(String, BTreeMap<String, u64>)> {
    let (died, ended) = (before.concat().len() as u64, after.concat().len() as u64);
    let (before, after, mut table) =
        (Kafka::with_epochs(before), Kafka::with_epochs(after), Table::named("only"));
    let folders = [(); 2].map(|()| TempDir::new().unwrap());
    let earliest = Kafka::with_epochs(&["a"]);
    let channel = earliest.channel(&folders[1])?;
    table.deliver_up_to(&*channel.consumer("k"), 1)?;
    channel.close()?;
    drop(channel);
    let channel = before.channel(&folders[0])?;
    let open = table.intend_up_to(&*channel.consumer("k"), died)?;

    let partition = Partition { topic: "t".into(), id: 0, number: 0 };
    let found = before.outsider().committed_offsets(list([&partition], Offset::Invalid), PATIENCE).unwrap();
    let mut offsets = TopicPartitionList::new();
    partition.add_to(&mut offsets, 1, None);
    if keeps_note {
        offsets
            .find_partition("t", 0)
            .unwrap()
            .set_metadata(found.find_partition("t", 0).unwrap().metadata());
    }
    after.outsider().commit(&offsets, CommitMode::Sync).unwrap();
    drop((open, channel));

    let channel = after.channel(&folders[1])?;
    table.deliver_up_to(&*channel.consumer("k"), ended)?;
    Ok((table.letters, channel.accounts().counts.by_name()))
}

fn counts<const N: usize>(counts: [(&str, u64); N]) -> BTreeMap<String, u64> {
    counts.into_iter().map(|(name, amount)| (name.to_owned(), amount)).collect()
}

#[test]
fn a_truncation_between_the_groups_offset_and_the_destinations_is_found_after_it_has_refilled() -> Result<()>
{
    let lost = counts([("truncated_partitions", 1), ("truncated_offsets", 2)]);
    assert_eq!(take_over(&["abcd"], &["ab", "WXYZ"], true)?, ("abcdWXYZ".to_owned(), lost));
    Ok(())
}

#[test]
fn a_clean_election_between_the_groups_offset_and_the_destinations_repeats_and_reports_nothing() -> Result<()>
{
    assert_eq!(take_over(&["ab", "cd"], &["ab", "cd", "ef"], true)?, ("abcdef".to_owned(), counts([])));
    Ok(())
}

#[test]
fn such_an_election_is_a_possible_loss_if_another_program_has_erased_the_note() -> Result<()> {
    let doubt = counts([("refilled_partitions", 1)]);
    assert_eq!(take_over(&["abcd"], &["ab", "WXYZ"], false)?, ("abcdYZ".to_owned(), doubt));
    Ok(())
}

#[test]
fn no_record_of_a_new_epoch_is_taken_before_the_group_has_heard_of_it() -> Result<()> {
    let (kafka, folder) = (Kafka::with(""), TempDir::new().unwrap());
    let channel = kafka.channel(&folder)?;
    let (sink, mut table, started) = (channel.consumer("k"), Table::named("only"), Instant::now());
    let mut lease = table.open(&*sink)?;
    kafka.0.request_errors(RDKafkaApiKey::OffsetCommit, &[RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE; 100]);
    kafka.send("a");
    while !table.follow(&*sink)? {
        assert!(started.elapsed() < PATIENCE, "the partition is not claimed again");
        assert!(lease.take(100, Duration::from_millis(50))?.is_none());
    }
    let error = loop {
        assert!(started.elapsed() < PATIENCE, "a second refusal is no failure");
        match lease.take(100, Duration::from_millis(50)) {
            Ok(batch) => assert!(batch.is_none()),
            Err(error) => break error,
        }
    };
    assert!(error.is_retryable() && error.to_string().contains("the group refuses commits"), "{error}");
    kafka.0.clear_request_errors(RDKafkaApiKey::OffsetCommit);
    drop(lease);
    table.deliver_up_to(&*sink, 1)?;
    assert_eq!(table.letters, "a");
    Ok(())
}

/// Leaves an intent for three records open, replays it from the cluster `after`, and returns the events that came
/// again and the counts that say what became of the others. A sink that `has_copy` only looks whether any batch comes.
fn replay(before: &Kafka, after: &Kafka, has_copy: bool) -> Result<(String, BTreeMap<String, u64>)> {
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
    let (mut letters, mut next) = (String::new(), 0);
    while let Some((index, batch)) = open.replay(next)? {
        if has_copy {
            letters += "the copy";
            break;
        }
        assert!(index == next || batch.is_empty());
        next = index + batch.len() as u64;
        letters.extend(batch.iter().map(|event| String::from_utf8_lossy(event.body()).into_owned()));
    }
    open.settle(Outcome::Committed)?;
    let mut accounts = channel.accounts();
    accounts.counts.add(Fate::WrittenOff, accounts.sinks["k"].counts.get(Fate::WrittenOff));
    Ok((letters, accounts.counts.by_name()))
}

#[test]
fn a_replay_counts_the_records_that_kafka_no_longer_has_as_lost_and_not_as_delivered() -> Result<()> {
    let lost = |events| counts([("lost_to_truncation", events), ("written_off", events)]);
    // The topic has another id there.
    assert_eq!(replay(&Kafka::with("abc"), &Kafka::with("XYZ"), false)?, (String::new(), lost(3)));

    let (before, after) = (Kafka::with_epochs(&["abc"]), Kafka::with_epochs(&["a", "YZ"]));
    assert_eq!(replay(&before, &after, false)?, ("a".to_owned(), lost(2)));
    Ok(())
}

#[test]
fn a_sink_with_a_copy_sends_that_and_loses_nothing_when_kafka_has_lost_every_original() -> Result<()> {
    let (letters, counts) = replay(&Kafka::with("abc"), &Kafka::with("XYZ"), true)?;
    assert_eq!((&*letters, counts.values().sum()), ("the copy", 0_u64));
    Ok(())
}
