//! What to read, and as whom.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tailrace_core::settings::Settings;
use tailrace_java::Regex;

use super::partition::Partition;
use super::position::Positions;
use crate::client::{Cluster, Role};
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
    /// Where each partition starts, if the first reader found this to be the group's first start. It outlives a
    /// source's instances, so that a failure does not move it.
    pub first_start: Arc<OnceLock<Positions>>,
    /// The time, in Unix milliseconds, from which records count as new under `latest` although they exist by then.
    pub latest_as_of: Option<i64>,
    /// The partitions that have lost records from an unknown offset on, each with the evidence. Once producers have
    /// filled one up again, its end no longer shows it, and reading on would skip their records.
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
            first_start: Arc::default(),
            latest_as_of: None,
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
