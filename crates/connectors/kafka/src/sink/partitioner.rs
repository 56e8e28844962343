//! Choosing a record's partition as the Java client does.
//!
//! librdkafka's own choice for a record without a key can fall on a partition without a leader, which would then hold
//! up every event.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rdkafka::producer::Partitioner;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::client::{Topic, partition_of_key};

/// How long records without a key stay with one partition, so that they make large batches.
const TURN_MILLIS: u128 = 10;
/// How often a partition is drawn before they are tried in order, which favours the neighbours of those that are down.
const DRAWS: u64 = 8;

/// Keeps agents from all choosing the same partition at the same time.
static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));

#[derive(Default)]
pub struct LikeJava {
    /// Each topic's partitions that had a leader before its first record. librdkafka knows of none for a moment then.
    led_at_first: Mutex<HashMap<String, BTreeSet<i32>>>,
}

impl LikeJava {
    pub fn introduce(&self, name: String, topic: &Topic) {
        let led = topic.leaders.iter().filter(|(_, leader)| leader.is_some()).map(|(number, _)| *number);
        self.led_at_first.lock().insert(name, led.collect());
    }
}

impl Partitioner for LikeJava {
    fn partition(
        &self,
        topic: &str,
        key: Option<&[u8]>,
        count: i32,
        has_leader: impl Fn(i32) -> bool,
    ) -> i32 {
        if let Some(key) = key {
            return partition_of_key(key, count);
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let turn = (now.as_millis() / TURN_MILLIS) as u64;
        let had_leader = |number| self.led_at_first.lock().get(topic).is_none_or(|led| led.contains(&number));
        draw(turn, count, has_leader).or_else(|| draw(turn, count, had_leader)).unwrap_or(0)
    }
}

/// One of the partitions that fit, the same throughout a turn.
fn draw(turn: u64, count: i32, fits: impl Fn(i32) -> bool) -> Option<i32> {
    let any = |number| (xxh3_64_with_seed(&turn.to_le_bytes(), *SEED ^ number) % count.max(1) as u64) as i32;
    (0..DRAWS).map(any).chain(0..count).find(|partition| fits(*partition))
}

#[test]
fn records_without_a_key_go_to_every_partition_with_a_leader_and_to_no_other() {
    for led in [BTreeSet::from([7]), BTreeSet::from([0, 5, 11])] {
        let turns = (0..1000).map(|turn| draw(turn, 12, |partition| led.contains(&partition)).unwrap());
        assert_eq!(BTreeSet::from_iter(turns), led);
    }
}

#[test]
fn a_key_has_the_partition_that_java_gives_it_whether_or_not_that_has_a_leader() {
    // Java's murmur2 of this key is -790332482.
    let partition = LikeJava::default().partition("t", Some(b"foobar"), 1000, |_| false);
    assert_eq!(partition, (-790_332_482 & i32::MAX) % 1000);
}
