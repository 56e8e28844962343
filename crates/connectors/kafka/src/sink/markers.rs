//! The consumer groups whose offsets are markers.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use tailrace_core::{ErrorKind, Result};

use super::receipts::Receipts;
use crate::client::{Cluster, Witness, dismiss};

/// How long finding and asking the group's coordinator may take.
const PATIENCE: Duration = Duration::from_secs(15);

/// Reads one group's marker.
pub struct Group {
    /// What a transaction needs in order to move the marker.
    pub metadata: Arc<ConsumerGroupMetadata>,
    name: String,
    topic: String,
    cluster: Cluster,
    /// Only `drop` takes it.
    reader: Option<Arc<BaseConsumer<Witness>>>,
}

impl Group {
    /// `topic` is the one that the marker is filed under.
    pub fn open(cluster: &Cluster, name: &str, topic: &str) -> Result<Self> {
        // Only with read_committed does the answer wait for a commit that is still being applied.
        let mut settings = cluster.bare_config()?;
        settings
            .set("group.id", name)
            .set("isolation.level", "read_committed")
            .set("enable.auto.commit", "false");
        let reader = cluster.consumer::<Witness>(&settings)?;
        let metadata = reader.group_metadata().map(Arc::new);
        let metadata =
            metadata.ok_or_else(|| ErrorKind::Server.retry(format!("cannot name group {name}")))?;
        Ok(Self {
            metadata,
            name: name.to_owned(),
            topic: topic.to_owned(),
            cluster: cluster.clone(),
            reader: Some(reader),
        })
    }

    /// The marker, unless Kafka has none, and its metadata.
    pub fn read(&self) -> Result<(Option<u64>, Receipts)> {
        let failed = |cause| self.cluster.error(format!("read marker {}", self.name), cause);
        let asked = marker(&self.topic, Offset::Invalid, "").map_err(failed)?;
        let reader =
            self.reader.as_ref().ok_or_else(|| ErrorKind::Bug.retry("the marker's reader is closed"))?;
        let found = reader.committed_offsets(asked, PATIENCE).map_err(failed)?;
        let Some(element) = found.find_partition(&self.topic, 0) else { return Ok(Default::default()) };
        element.error().map_err(failed)?;
        let stored = element.offset().to_raw().and_then(|raw| u64::try_from(raw).ok());
        Ok((stored, Receipts::parse(element.metadata())))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        dismiss(self.reader.take(), Duration::ZERO);
    }
}

pub fn marker(topic: &str, value: Offset, metadata: &str) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    let mut element = list.add_partition(topic, 0);
    if !metadata.is_empty() {
        element.set_metadata(metadata);
    }
    element.set_offset(value)?;
    Ok(list)
}

/// The name of another group that always has the same coordinator, which Kafka chooses by Java's hash of the name.
/// That hash reads a text as a number in base 31, so seven more digits can make it anything.
pub fn twin_of(name: &str) -> String {
    let missing = java_hash(name).wrapping_sub(java_hash(&format!("{name}.AAAAAAA")));
    let digit = |place| char::from(b'A' + (missing / 31_u32.pow(place) % 31) as u8);
    format!("{name}.{}", String::from_iter((0..7).rev().map(digit)))
}

fn java_hash(text: &str) -> u32 {
    text.encode_utf16().fold(0, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

#[test]
fn a_twin_has_its_groups_hash_and_falls_under_the_same_access_rules() {
    assert_eq!(java_hash("hello"), 99_162_322);
    for name in ["", "tailrace.flume.events.ff.17", "日志.k"] {
        let twin = twin_of(name);
        assert!(twin.len() > name.len() && twin.starts_with(name), "{twin}");
        assert_eq!(java_hash(&twin), java_hash(name));
    }
}
