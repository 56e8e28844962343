//! What the cluster says about topics and their partitions.
//!
//! Questions go through a client of their own: on the consumer's connections they would wait behind
//! its long polls. No answer depends on one broker, apart from a leader's about its own partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use tailrace_core::{Error, Result};

use super::partition::{Partition, list};
use super::position::{Position, Positions};
use super::subscription::Topics;
use crate::client::{ANSWER, Brokers, Cluster, Topic, Witness, epoch_in};

/// The topics that exist, by name.
pub type Layout = BTreeMap<String, Topic>;

/// What a partition holds.
#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub first: u64,
    /// With the leader's present epoch, from Kafka 2.1 on.
    pub end: Position,
}

/// One look at the cluster.
pub struct Survey {
    pub layout: Layout,
    /// Each partition that was asked about, with its leader's answer if it gave one.
    pub bounds: BTreeMap<Partition, Option<Bounds>>,
    pub took: Duration,
}

/// Asks the cluster about topics and offsets.
pub struct Surveyor {
    cluster: Cluster,
    client: Arc<BaseConsumer<Witness>>,
    topics: Topics,
    pub brokers: Brokers,
    /// Empty before Kafka 0.10.1.
    pub cluster_id: String,
}

impl Surveyor {
    /// Fails unless the cluster answers.
    pub fn open(cluster: &Cluster, topics: &Topics) -> Result<Self> {
        // A transaction that has just committed still looks open for a moment, so count its records.
        let client = cluster.consumer(cluster.bare_config()?.set("isolation.level", "read_uncommitted"))?;
        let (cluster, topics) = (cluster.clone(), topics.clone());
        let mut surveyor =
            Self { cluster, client, topics, brokers: Brokers::default(), cluster_id: String::new() };
        let one = match &surveyor.topics {
            Topics::Named(names) => names.first().map(String::as_str),
            Topics::Matching(_) => None,
        };
        let metadata = surveyor.client.fetch_metadata(one, ANSWER).map_err(|_| surveyor.unreachable())?;
        surveyor.brokers = Brokers::listed_in(&metadata);
        surveyor.cluster_id = surveyor.client.client().fetch_cluster_id(ANSWER).unwrap_or_default();
        Ok(surveyor)
    }

    /// `seen` are the topics that existed at the last look.
    pub fn survey(&self, seen: Vec<String>, partitions: &[Partition]) -> Result<Survey> {
        let started = Instant::now();
        let layout = self.layout(self.names(seen)?)?;
        let answered = self.bounds_at_leaders(&layout, partitions);
        let bounds = partitions.iter().map(|one| (one.clone(), answered.get(one).copied())).collect();
        Ok(Survey { layout, bounds, took: started.elapsed() })
    }

    fn names(&self, seen: Vec<String>) -> Result<Vec<String>> {
        let pattern = match &self.topics {
            Topics::Named(names) => return Ok(names.clone()),
            Topics::Matching(pattern) => pattern,
        };
        let Ok(all) = self.client.fetch_metadata(None, ANSWER) else {
            // That question goes to one broker, which may be the only one that is silent.
            return if seen.is_empty() { Err(self.unreachable()) } else { Ok(seen) };
        };
        let is_internal = |name: &str| ["__consumer_offsets", "__transaction_state"].contains(&name);
        let names = all.topics().iter().map(|topic| topic.name().to_owned());
        Ok(names.filter(|name| !is_internal(name) && pattern.matches(name) == Ok(true)).collect())
    }

    fn layout(&self, names: Vec<String>) -> Result<Layout> {
        self.hear_errors(Duration::ZERO);
        let mut layout = Layout::new();
        if names.is_empty() {
            return Ok(layout);
        }
        for (name, topic) in
            self.brokers.describe(self.client.client(), &names).ok_or_else(|| self.unreachable())?
        {
            match topic {
                Ok(topic) => _ = layout.insert(name, topic),
                // As from the Java client, this request creates the topic if the broker allows that.
                Err(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                    _ = self.client.fetch_metadata(Some(&name), ANSWER)
                }
                // It is being created.
                Err(RDKafkaErrorCode::LeaderNotAvailable) => {}
                Err(cause) => return Err(self.cluster.error(format!("read topic {name}"), cause)),
            }
        }
        Ok(layout)
    }

    /// The bounds of those partitions that have a leader which answers.
    pub fn bounds(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Bounds>> {
        let mut names: Vec<_> = partitions.iter().map(|partition| partition.topic.clone()).collect();
        names.sort();
        names.dedup();
        Ok(self.bounds_at_leaders(&self.layout(names)?, partitions))
    }

    /// librdkafka fails a whole question for one silent leader, so each leader gets its own, at the same time.
    fn bounds_at_leaders(&self, layout: &Layout, partitions: &[Partition]) -> BTreeMap<Partition, Bounds> {
        let mut by_leader = BTreeMap::<i32, Vec<Partition>>::new();
        for partition in partitions {
            if let Some(Some(leader)) =
                layout.get(&partition.topic).and_then(|topic| topic.leaders.get(&partition.number))
            {
                by_leader.entry(*leader).or_default().push(partition.clone());
            }
        }
        let ask = |led: &[Partition]| {
            let firsts = self.offsets(led, Offset::Beginning, ANSWER)?;
            let ends = self.offsets(led, Offset::End, ANSWER)?;
            let bounds = ends.into_iter().zip(firsts.into_values());
            Some(Vec::from_iter(bounds.map(|((one, end), first)| (one, Bounds { first: first.offset, end }))))
        };
        std::thread::scope(|scope| {
            let start = |led| {
                std::thread::Builder::new().name("kafka offsets".into()).spawn_scoped(scope, move || ask(led))
            };
            let askers: Vec<_> = by_leader.values().map(Vec::as_slice).flat_map(start).collect();
            askers.into_iter().filter_map(|asker| asker.join().ok()?).flatten().collect()
        })
    }

    /// Each partition's first offset, or the one after its last. `None` unless every leader answers.
    pub fn offsets(&self, partitions: &[Partition], edge: Offset, patience: Duration) -> Option<Positions> {
        if partitions.is_empty() {
            return Some(Positions::new());
        }
        let answers = self.client.offsets_for_times(list(partitions, edge), patience).ok()?;
        let find = |partition: &Partition| {
            let found = answers.find_partition(&partition.topic, partition.number)?;
            let (Ok(()), Offset::Offset(offset)) = (found.error(), found.offset()) else { return None };
            let epoch = epoch_in(&answers, &partition.topic, partition.number);
            Some((partition.clone(), Position { epoch, ..Position::at(offset as u64) }))
        };
        partitions.iter().map(find).collect()
    }

    /// The offset of a partition's first record with this time or a later one, if it has any.
    pub fn first_since(&self, partition: &Partition, unix_millis: i64) -> Result<Option<u64>> {
        // Brokers learned to search by time when clusters got ids.
        if self.cluster_id.is_empty() {
            return Ok(None);
        }
        let failed = |cause| self.cluster.error(format!("find where {partition} starts"), cause);
        let asked = list([partition], Offset::Offset(unix_millis));
        let answers = self.client.offsets_for_times(asked, ANSWER).map_err(failed)?;
        let Some(found) = answers.find_partition(&partition.topic, partition.number) else { return Ok(None) };
        found.error().map_err(failed)?;
        Ok(found.offset().to_raw().and_then(|raw| u64::try_from(raw).ok()))
    }

    /// Whether the brokers are known to be of Kafka 2.2 or later, where a new leader gives no end until it has caught
    /// up. The nearest signs are the list of a client's rights, from 2.3, and a topic's id.
    pub fn has_certain_ends(&self, partition: &Partition) -> bool {
        partition.id != 0 || self.brokers.lists_rights(self.client.client(), &partition.topic) == Some(true)
    }

    /// Kafka 2.1 and 2.2 tell where an epoch ends only to a client with a broker's rights, and librdkafka would ask
    /// for ever. Of the brokers that give epochs, they are the ones that do not list a client's rights.
    pub fn hides_epochs(&self, partition: &Partition) -> bool {
        partition.id == 0 && self.brokers.lists_rights(self.client.client(), &partition.topic) == Some(false)
    }

    fn unreachable(&self) -> Error {
        self.hear_errors(Duration::from_millis(10));
        self.cluster.unreachable(self.client.context())
    }

    /// Without a wait, a log line in the queue hides what follows it.
    fn hear_errors(&self, wait: Duration) {
        while self.client.poll(wait).is_some() {}
    }
}
