//! A member of a consumer group that yields batches, and never moves its own position.
//!
//! librdkafka is told to fail rather than reset an offset. Every start therefore goes through
//! [`Reader::start`], which is where a gap is noticed and counted.

mod member;
mod survey;
mod zookeeper;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use member::{Decision, Member};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};
use survey::Surveyor;
pub use survey::{Reset, Subscription, Topics};
use tailrace_core::{Batch, BatchBuilder, Error, Result, Tally};

use zookeeper::ZooKeeper;

use crate::client::ANSWER;

const BATCH_BYTES: usize = 512 << 10;
/// How soon a new or recreated topic, or a cluster that has gone, is noticed.
const SURVEY: Duration = Duration::from_secs(5);
/// Precedes the topic's id in the metadata of a committed offset.
const STAMP: &str = "tailrace topic ";

/// A partition of one incarnation of a topic.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: String,
    pub id: u128,
    pub number: i32,
}

impl Partition {
    /// The name of its stream, with which its events' ids start.
    pub fn stream(&self) -> String {
        format!("{}:{:x}:{}", self.topic, self.id, self.number)
    }

    /// Reads what [`Self::stream`] wrote.
    pub fn of_stream(name: &str) -> Option<Self> {
        let [topic, id, number] = name.split(':').collect::<Vec<_>>()[..] else { return None };
        Some(Self {
            topic: topic.to_owned(),
            id: u128::from_str_radix(id, 16).ok()?,
            number: number.parse().ok()?,
        })
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {}-{}", self.topic, self.number)
    }
}

/// An offset for each of some partitions.
pub type Offsets = BTreeMap<Partition, u64>;

/// What the group wants. Nothing is read until it is done.
pub enum Rebalance {
    /// Answered by [`Reader::start`].
    Gain(Vec<Partition>),
    /// Answered by [`Reader::give_up`].
    Loss(Vec<Partition>),
}

pub struct Reader {
    subscription: Arc<Subscription>,
    member: Member,
    surveyor: Surveyor,
    tally: Tally,
    /// Every topic seen, deleted ones included.
    ids: BTreeMap<String, u128>,
    subscribed: Option<Vec<String>>,
    next_survey: Instant,
    /// The partitions that are being read, each with the offset after the last record fetched.
    owned: Offsets,
    /// The last offset that the group was sent for each of them. It may not have arrived.
    committed: Offsets,
    /// Those that have been sent back and have not yet come round, so that librdkafka's position is stale.
    rewound: BTreeSet<Partition>,
    has_share: bool,
    ready: VecDeque<(Partition, Batch)>,
}

impl Reader {
    /// Fails unless the cluster answers.
    pub fn open(subscription: &Arc<Subscription>, tally: Tally) -> Result<Self> {
        let mut subscription = subscription.clone();
        if let Some(address) =
            subscription.zookeeper.as_ref().filter(|_| subscription.cluster.servers.is_empty())
        {
            let servers = ZooKeeper::connect(address)?.brokers(subscription.cluster.protocol())?;
            Arc::make_mut(&mut subscription).cluster.servers = servers;
        }
        let surveyor = Surveyor::open(&subscription.cluster)?;
        let topics = surveyor.topics(&subscription.topics)?;
        subscription.first_topics.get_or_init(|| topics.keys().cloned().collect());
        let (ids, subscribed, owned, committed, rewound, has_share, ready) = Default::default();
        let (member, next_survey) = (Member::open(&subscription)?, Instant::now());
        let mut reader = Self {
            subscription,
            member,
            surveyor,
            tally,
            ids,
            subscribed,
            next_survey,
            owned,
            committed,
            rewound,
            has_share,
            ready,
        };
        reader.subscribe(topics).map(|()| reader)
    }

    fn subscribe(&mut self, topics: BTreeMap<String, u128>) -> Result<()> {
        for (topic, id) in &topics {
            if self.ids.insert(topic.clone(), *id).is_some_and(|old| old != *id) {
                return Err(Error::retry(format!("topic {topic} has been deleted and created again")));
            }
        }
        let missing: Vec<_> = match &self.subscription.topics {
            Topics::Named(names) => {
                names.iter().filter(|name| !topics.contains_key(*name)).cloned().collect()
            }
            Topics::Matching(_) => Vec::new(),
        };
        self.next_survey = Instant::now() + if missing.is_empty() { SURVEY } else { SURVEY / 5 };
        let names: Vec<_> = topics.into_keys().collect();
        if self.subscribed.as_ref() != Some(&names) {
            missing.iter().for_each(|topic| tracing::warn!("topic {topic} does not exist; waiting for it"));
            self.has_share = names.is_empty();
            match names.is_empty() {
                true => self.member.unsubscribe(),
                false => self
                    .member
                    .subscribe(&names.iter().map(String::as_str).collect::<Vec<_>>())
                    .map_err(|cause| self.error("subscribe", cause))?,
            }
            self.subscribed = Some(names);
        }
        Ok(())
    }

    pub fn owned(&self) -> impl Iterator<Item = &Partition> {
        self.owned.keys()
    }

    pub fn rebalance(&self) -> Option<Rebalance> {
        let decision = self.member.context().decision.lock();
        let Decision { is_gain, partitions } = decision.as_ref()?;
        let elements = partitions.elements();
        let partitions =
            elements.iter().map(|element| self.partition(element.topic(), element.partition())).collect();
        Some(if *is_gain { Rebalance::Gain(partitions) } else { Rebalance::Loss(partitions) })
    }

    fn partition(&self, topic: &str, number: i32) -> Partition {
        Partition { topic: topic.to_owned(), id: self.ids.get(topic).copied().unwrap_or(0), number }
    }

    /// Where to read each partition from: the later of the group's offset and the one `known` here.
    pub fn propose(&self, partitions: &[Partition], known: &Offsets) -> Result<Offsets> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let Subscription { group, reset, zookeeper, migrates, first_topics, .. } = &*self.subscription;
        let failed = |cause| self.error(&format!("read the offsets of group {group}"), cause);
        let asked = list(partitions.iter().map(|partition| (partition, Offset::Invalid)));
        let committed = self.member.committed_offsets(asked, ANSWER).map_err(failed)?;
        let (mut offsets, mut session) = (Offsets::new(), None);
        for partition in partitions {
            let (mut of_group, mut is_stale) = (None, false);
            if let Some(found) = committed.find_partition(&partition.topic, partition.number) {
                found.error().map_err(failed)?;
                is_stale = found
                    .metadata()
                    .strip_prefix(STAMP)
                    .is_some_and(|id| id != format!("{:x}", partition.id));
                of_group =
                    found.offset().to_raw().and_then(|raw| u64::try_from(raw).ok()).filter(|_| !is_stale);
            }
            let mut kin = known.keys().filter(|other| other.topic == partition.topic);
            if is_stale
                || (!known.contains_key(partition) && kin.clone().any(|other| other.id != partition.id))
            {
                tracing::warn!(
                    "{partition} belongs to a topic that was deleted and created again; the new one is read from \
                     its start, and anything unread in the old one is lost"
                );
                self.tally.add("recreated_partitions", 1);
            }
            let is_first_start = of_group.is_none() && !is_stale && kin.clone().next().is_none();
            if let Some(address) = zookeeper.as_ref().filter(|_| *migrates && is_first_start) {
                let opened = session.take().map_or_else(|| ZooKeeper::connect(address), Ok);
                let opened = opened
                    .map_err(|error| error.within("to start without old offsets, remove zookeeperConnect"));
                of_group = session.insert(opened?).offset(group, partition)?;
            }
            let edge = |edge| {
                Ok::<_, Error>(self.surveyor.offsets([partition].into_iter(), edge)?.pop().unwrap_or(0))
            };
            let is_late = !known.is_empty()
                || first_topics.get().is_some_and(|topics| !topics.contains(&partition.topic));
            let offset = match (of_group.max(known.get(partition).copied()), reset) {
                (Some(offset), _) => offset,
                // `latest` is for a group's first start. All of a later partition is news.
                _ if is_stale || kin.next().is_some() => edge(Offset::Beginning)?,
                (None, Reset::Earliest) => edge(Offset::Beginning)?,
                (None, Reset::Latest) if is_late => edge(Offset::Beginning)?,
                (None, Reset::Latest) => edge(Offset::End)?,
                (None, Reset::Refuse) => {
                    let why =
                        format!("group {group} has no offset for {partition}, and auto.offset.reset is none");
                    return Err(Error::retry(why));
                }
            };
            offsets.insert(partition.clone(), offset);
        }
        Ok(offsets)
    }

    /// Reads gained partitions from these offsets, or owned ones again, and returns where it really
    /// starts: later, if retention has deleted those records.
    pub fn start(&mut self, mut offsets: Offsets) -> Result<Offsets> {
        let firsts = self.surveyor.offsets(offsets.keys(), Offset::Beginning)?;
        let ends = self.surveyor.offsets(offsets.keys(), Offset::End)?;
        if let Some(((partition, offset), end)) =
            offsets.iter().zip(ends).find(|((_, offset), end)| *offset > end)
        {
            return Err(Error::retry(format!(
                "{partition} ends at offset {end}, but was read up to {offset}, so Kafka has lost records; see \
                 \"Reading again\" in docs/kafka.md"
            )));
        }
        for ((partition, offset), first) in
            offsets.iter_mut().zip(firsts).filter(|((_, offset), first)| **offset < *first)
        {
            tracing::error!(
                "offsets {offset} to {} of {partition} were deleted before they were read",
                first - 1
            );
            self.tally.add("lost_to_retention", first - std::mem::replace(offset, first));
        }
        let partitions =
            list(offsets.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset as i64))));
        let gain = self.member.context().decision.lock().take_if(|decision| decision.is_gain);
        let outcome = match gain {
            Some(_) => member::obey(&self.member, &Decision { is_gain: true, partitions }),
            None => (self.member.seek_partitions(partitions, ANSWER))
                .and_then(|sought| sought.elements().iter().try_for_each(|element| element.error())),
        };
        outcome.map_err(|cause| self.error("start reading", cause))?;
        offsets
            .iter()
            .for_each(|(partition, offset)| tracing::info!("reading {partition} from offset {offset}"));
        self.ready.retain(|(partition, _)| !offsets.contains_key(partition));
        for (partition, offset) in &offsets {
            if self.owned.insert(partition.clone(), *offset).is_some_and(|fetched| fetched > *offset) {
                self.rewound.insert(partition.clone());
            }
        }
        self.has_share = true;
        Ok(offsets)
    }

    /// Lets the group have the partitions that it has asked for, once pending commits are done.
    pub fn give_up(&mut self) -> Result<()> {
        let Some(Rebalance::Loss(lost)) = self.rebalance() else { return Ok(()) };
        self.commit_again();
        self.owned.retain(|partition, _| !lost.contains(partition));
        self.committed.retain(|partition, _| !lost.contains(partition));
        self.rewound.retain(|partition| !lost.contains(partition));
        self.ready.retain(|(partition, _)| !lost.contains(partition));
        self.has_share = self.subscribed.as_ref().is_some_and(Vec::is_empty);
        let decision = self.member.context().decision.lock().take();
        let outcome = decision.map_or(Ok(()), |decision| member::obey(&self.member, &decision));
        outcome.map_err(|cause| self.error("give up partitions", cause))
    }

    /// An idle partition has no next commit to mend a failed one, and its next owner would repeat.
    fn commit_again(&mut self) {
        let offsets = std::mem::take(&mut self.committed);
        self.commit(&offsets);
    }

    /// Commits to the group without waiting. A failure is logged, and mended by the partition's next
    /// commit or before it is given up.
    pub fn commit(&mut self, offsets: &Offsets) {
        let mut owned = TopicPartitionList::new();
        for (partition, offset) in offsets.iter().filter(|(partition, _)| self.owned.contains_key(partition))
        {
            self.committed.insert(partition.clone(), *offset);
            let mut element = owned.add_partition(&partition.topic, partition.number);
            element.set_metadata(format!("{STAMP}{:x}", partition.id));
            _ = element.set_offset(Offset::Offset(*offset as i64));
        }
        if owned.count() > 0
            && let Err(cause) = self.member.commit(&owned, CommitMode::Async)
        {
            tracing::debug!("cannot commit offsets: {cause}");
        }
    }

    /// At most `limit` events of one partition, with the offset after them.
    pub fn next(&mut self, limit: usize, wait: Duration) -> Result<Option<(Partition, Batch, u64)>> {
        if Instant::now() >= self.next_survey {
            self.subscribe(self.surveyor.topics(&self.subscription.topics)?)?;
        }
        if self.ready.is_empty() && self.member.context().decision.lock().is_none() {
            self.fetch(wait)?;
        }
        let Some((partition, all)) = self.ready.pop_front() else { return Ok(None) };
        let batch = all.slice(0..limit.max(1));
        if batch.len() < all.len() {
            self.ready.push_front((partition.clone(), all.slice(batch.len()..usize::MAX)));
        }
        Ok(end_of(&batch).map(|end| (partition, batch, end)))
    }

    fn fetch(&mut self, mut wait: Duration) -> Result<()> {
        let decoding = &self.subscription.decoding;
        let (mut runs, mut bytes, mut malformed) = (Vec::<(Partition, BatchBuilder)>::new(), 0, 0);
        while bytes < BATCH_BYTES {
            let record = match self.member.poll(std::mem::take(&mut wait)) {
                None => break,
                Some(Ok(record)) => record,
                Some(Err(cause)) if passes(&cause) => continue,
                Some(Err(cause)) => return Err(self.error("read", cause)),
            };
            let (topic, number) = (record.topic(), record.partition());
            if runs.last().is_none_or(|(last, _)| last.number != number || last.topic != topic) {
                let partition = self.partition(topic, number);
                let builder = decoding.builder(partition.stream(), topic, number);
                runs.push((partition, builder));
            }
            malformed +=
                runs.last_mut().map_or(0, |(_, builder)| u64::from(!decoding.push(&record, builder)));
            bytes += record.payload_len() + record.key_len() + 64;
        }
        if malformed > 0 && self.tally.get("malformed") == 0 {
            tracing::warn!("some records are not in Flume's event format; each is passed on whole as a body");
        }
        self.tally.add("malformed", malformed);
        for (partition, builder) in runs {
            let batch = builder.finish();
            if let Some((fetched, end)) = self.owned.get_mut(&partition).zip(end_of(&batch)) {
                *fetched = end;
                self.rewound.remove(&partition);
                self.ready.push_back((partition, batch));
            }
        }
        Ok(())
    }

    /// About how many records are unread, once the group has given this member its share.
    pub fn lag(&self) -> Result<Option<u64>> {
        if !self.has_share || !self.ready.is_empty() || !self.rewound.is_empty() || self.rebalance().is_some()
        {
            return Ok(None);
        }
        let ends = self.surveyor.offsets(self.owned.keys(), Offset::End)?;
        // Unlike the offset of the last event, this moves past transaction markers and aborted records.
        let positions = self.member.position().map_err(|cause| self.error("tell the position", cause))?;
        let unread = |((partition, fetched), end): ((&Partition, &u64), u64)| {
            let position = positions.find_partition(&partition.topic, partition.number);
            let position = position.and_then(|found| u64::try_from(found.offset().to_raw()?).ok());
            end.saturating_sub(position.unwrap_or(0).max(*fetched))
        };
        Ok(Some(self.owned.iter().zip(ends).map(unread).sum()))
    }

    fn error(&self, doing: &str, cause: KafkaError) -> Error {
        self.subscription.cluster.error(doing, cause)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.commit_again();
    }
}

fn end_of(batch: &Batch) -> Option<u64> {
    batch.iter().next_back().map(|last| last.offset() + 1)
}

/// Whether librdkafka gets over this by itself, or the next survey reports it better.
pub fn passes(cause: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        cause,
        KafkaError::MessageConsumption(
            BrokerTransportFailure
                | AllBrokersDown
                | Resolve
                | OperationTimedOut
                | PollExceeded
                | UnknownTopicOrPartition
        )
    )
}

pub fn list<'a>(offsets: impl Iterator<Item = (&'a Partition, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    offsets.for_each(|(partition, offset)| {
        _ = list.add_partition_offset(&partition.topic, partition.number, offset)
    });
    list
}

#[test]
fn stream_names_of_version_1_are_read() {
    let partition = Partition { topic: "a.b".into(), id: 255, number: 7 };
    assert_eq!(partition.stream(), "a.b:ff:7");
    assert_eq!(Partition::of_stream("a.b:ff:7"), Some(partition));
}
