//! What to read, and what the cluster says about it.
//!
//! Questions go through a client of their own: on the consumer's connections they would wait behind
//! its long polls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use tailrace_core::settings::Settings;
use tailrace_core::{Error, Result};
use tailrace_java::Regex;

use super::{Partition, list};
use crate::client::{ANSWER, Cluster, Role, Witness, topic_ids};
use crate::decode::Decoding;

/// Which topics to read.
#[derive(Clone)]
pub enum Topics {
    Named(Vec<String>),
    Matching(Regex),
}

/// Where a group starts that has no offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    Earliest,
    Latest,
    Refuse,
}

/// What a reader reads, and as whom.
#[derive(Clone)]
pub struct Subscription {
    pub cluster: Cluster,
    pub group: String,
    pub topics: Topics,
    pub reset: Reset,
    pub decoding: Decoding,
    pub zookeeper: Option<String>,
    pub migrates: bool,
    /// The topics that existed when a reader first asked. It outlives a source's instances.
    pub first_topics: Arc<OnceLock<BTreeSet<String>>>,
    /// The partitions that have lost records which were read, each with the evidence. Once producers have filled
    /// one up again, its end no longer shows it, and reading on would skip their records.
    pub truncated: Arc<Mutex<BTreeMap<Partition, String>>>,
}

impl Subscription {
    /// Reads the consumer's keys.
    pub fn configure(
        settings: &mut Settings,
        servers: &str,
        topics: Topics,
        decoding: Decoding,
        reset: Reset,
    ) -> Self {
        let key = settings.key("kafka.consumer.group.id", "Agents in one group divide the partitions.");
        let group = key.alias("groupId").text("flume");
        let [earliest, latest] = [("earliest", Reset::Earliest), ("latest", Reset::Latest)];
        let [first, second] = if reset == Reset::Earliest { [earliest, latest] } else { [latest, earliest] };
        let key = settings.key("kafka.consumer.auto.offset.reset", "Where a group without offsets starts.");
        let reset = key.choice([first, second, ("none", Reset::Refuse)]);
        let help = "An old cluster's ZooKeeper. A source finds its brokers there if they are not named.";
        let zookeeper = settings.key("zookeeperConnect", help).optional();
        let help = "With `zookeeperConnect`, continue from offsets there if Kafka has none.";
        let migrates = settings.key("migrateZookeeperOffsets", help).flag(true);
        Self {
            cluster: Cluster::configure(settings, servers, Role::Consumer),
            group,
            topics,
            reset,
            decoding,
            zookeeper,
            migrates,
            first_topics: Arc::default(),
            truncated: Arc::default(),
        }
    }

    /// Why what is read may hold repeats, if it may.
    pub fn repeats(&self) -> Option<&'static str> {
        let level = self.cluster.properties.get("isolation.level")?;
        level.eq_ignore_ascii_case("read_uncommitted").then_some(
            "with isolation.level = read_uncommitted, aborted records are read as well as their retries",
        )
    }
}

/// Asks the cluster about topics and offsets.
pub struct Surveyor {
    cluster: Cluster,
    client: BaseConsumer<Witness>,
}

impl Surveyor {
    pub fn open(cluster: &Cluster) -> Result<Self> {
        // A transaction that has just committed still looks open for a moment, so count its records.
        let mut config = cluster.bare_config()?;
        let client =
            config.set("isolation.level", "read_uncommitted").create_with_context(Witness::default());
        let client = client.map_err(|cause| cluster.error("start a client", cause))?;
        Ok(Self { cluster: cluster.clone(), client })
    }

    /// The ids of those topics that exist.
    pub fn topics(&self, topics: &Topics) -> Result<BTreeMap<String, u128>> {
        self.hear_errors(Duration::ZERO);
        let names = match topics {
            Topics::Named(names) => names.clone(),
            Topics::Matching(pattern) => {
                let all = self.client.fetch_metadata(None, ANSWER).map_err(|_| self.unreachable())?;
                let is_internal = |name: &str| ["__consumer_offsets", "__transaction_state"].contains(&name);
                let names = all.topics().iter().map(|topic| topic.name().to_owned());
                names.filter(|name| !is_internal(name) && pattern.matches(name) == Ok(true)).collect()
            }
        };
        let mut ids = BTreeMap::new();
        if names.is_empty() {
            return Ok(ids);
        }
        for (name, id) in topic_ids(self.client.client(), &names).ok_or_else(|| self.unreachable())? {
            match id {
                Ok(id) => _ = ids.insert(name, id),
                // As from the Java client, this request creates the topic if the broker allows that.
                Err(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                    _ = self.client.fetch_metadata(Some(&name), ANSWER)
                }
                Err(cause) => return Err(self.cluster.error(format!("read topic {name}"), cause)),
            }
        }
        Ok(ids)
    }

    /// Each partition's first offset, or the one after its last.
    pub fn offsets<'a>(
        &self,
        partitions: impl Iterator<Item = &'a Partition> + Clone,
        edge: Offset,
        patience: Duration,
    ) -> Result<Vec<u64>> {
        let failed = |cause| self.cluster.error("list offsets", cause);
        let mut list = list(partitions.clone().map(|partition| (partition, edge)));
        if list.count() > 0 {
            list = self.client.offsets_for_times(list, patience).map_err(failed)?;
        }
        let find = |partition: &Partition| match list.find_partition(&partition.topic, partition.number) {
            Some(found) if let (Ok(()), Offset::Offset(offset)) = (found.error(), found.offset()) => {
                Ok(offset as u64)
            }
            _ => Err(self.cluster.error("list offsets", format!("{partition} has no leader"))),
        };
        partitions.map(find).collect()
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
