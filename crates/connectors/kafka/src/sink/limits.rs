//! What a topic takes.
//!
//! A broker refuses a whole batch for one bad record, and does not always say which. So the topic's
//! settings are looked up, and such a record is rejected before it is sent.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::message::Headers;
use tailrace_core::{ErrorKind, Reason};

use super::codec::Codec;
use super::encode::Record;
use crate::client::{ANSWER, Cluster, Witness};

/// More than a batch and its one record add to the key, value and headers.
pub const OVERHEAD: usize = 100;
/// A time this close to now is sent without asking. If it is refused, a retry soon finds it valid or old.
const RECENT_MILLIS: u64 = 60_000;
/// Older limits are read again before they reject a record, since someone may have raised them.
const FRESH: Duration = Duration::from_secs(60);

/// What a sink has found out about its cluster. It outlives a sink's instances.
#[derive(Default)]
pub struct Learned {
    /// The limits of topics that have refused a batch.
    pub limits: Mutex<BTreeMap<String, Limits>>,
    /// The topic of the last record that was not delivered.
    pub failed_topic: Mutex<Option<String>>,
    pub waited: Mutex<Waited>,
    /// Whether the cluster has refused an idempotent producer.
    pub refuses_idempotence: AtomicBool,
    pub cluster_id: OnceLock<String>,
}

/// What has come of waiting for [topics that events name](super::topics).
#[derive(Default)]
pub struct Waited {
    /// Those that did not appear, and are not waited for again.
    pub missing: BTreeSet<String>,
    /// When a full wait last ended that way.
    pub in_vain: Option<Instant>,
}

/// One topic's.
#[derive(Clone)]
pub struct Limits {
    /// The most in a batch, and the setting that says so.
    pub bytes: Option<(usize, &'static str)>,
    /// That limit holds for the batch as it is sent, and again as the broker stores it.
    codecs: Vec<Codec>,
    pub is_compacted: bool,
    /// How many milliseconds ahead of now a record's time may be.
    lead: RangeInclusive<i64>,
    read: Instant,
}

impl Limits {
    /// None at all, if the cluster does not tell.
    pub fn ask(cluster: &Cluster, topic: &str) -> Self {
        let describe = || {
            let admin = cluster.start(&cluster.bare_config().ok()?, AdminClient::<Witness>::inner).ok()?;
            let options = AdminOptions::new().request_timeout(Some(ANSWER));
            let found = futures::executor::block_on(
                admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options),
            );
            found.ok()?.pop()?.ok()
        };
        let config = describe();
        let sent_as = Codec::named(cluster.properties.get("compression.type").map_or("", String::as_str));
        Self::of(sent_as, |name| config.as_ref()?.get(name)?.value.as_deref())
    }

    fn of<'a>(sent_as: Codec, setting: impl Fn(&str) -> Option<&'a str>) -> Self {
        let size = |name: &'static str| Some((setting(name)?.parse().ok()?, name));
        let is_checked = setting("message.timestamp.type") == Some("CreateTime");
        let stated = |name: &str| {
            let most = setting(&format!("message.timestamp.{name}.max.ms"))?.parse().ok();
            most.filter(|most| is_checked && *most < i64::MAX)
        };
        // Brokers before 3.6 have one limit for both directions.
        let most = |name: &str| stated(name).or_else(|| stated("difference")).unwrap_or(i64::MAX);
        let stored_as =
            setting("compression.type").filter(|name| *name != "producer").map_or(sent_as, Codec::named);
        Self {
            codecs: if stored_as == sent_as { vec![sent_as] } else { vec![sent_as, stored_as] },
            bytes: ["max.message.bytes", "segment.bytes"].into_iter().filter_map(size).min(),
            is_compacted: setting("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
            lead: most("before").saturating_neg()..=most("after"),
            read: Instant::now(),
        }
    }

    pub fn is_stale(&self) -> bool {
        self.read.elapsed() >= FRESH
    }

    /// Why the topic would refuse this record for its size or its key.
    pub fn refusal(&self, record: &Record<'_>) -> Option<Reason> {
        if self.is_compacted && record.key.is_none() {
            return Some("it has no header named key, and its topic is compacted".into());
        }
        let (limit, setting) = self.bytes?;
        let headers = record.headers.iter().flat_map(|all| all.iter());
        let headers: usize = headers.map(|one| one.key.len() + one.value.map_or(0, <[u8]>::len) + 10).sum();
        let value = record.value.len();
        let rest = record.key.as_deref().map_or(0, <[u8]>::len) + headers + OVERHEAD;
        let is_above = |codec: &Codec| codec.packed_size(record.value) + rest > limit;
        (value + rest > limit && self.codecs.iter().any(is_above)).then(|| {
            ErrorKind::TooLarge
                .reason(format!("its record of {value} bytes is above the topic's {setting} of {limit}"))
        })
    }

    pub fn takes_lead(&self, lead: i64) -> bool {
        self.lead.contains(&lead)
    }
}

/// How many milliseconds this time is ahead of now, unless it is recent.
pub fn far_lead(millis: i64) -> Option<i64> {
    let lead = millis - SystemTime::UNIX_EPOCH.elapsed().map_or(0, |now| now.as_millis() as i64);
    (lead.unsigned_abs() > RECENT_MILLIS).then_some(lead)
}

#[test]
fn a_record_needs_a_key_if_the_topic_is_compacted_and_must_fit_a_segment() {
    let settings = BTreeMap::from([
        ("cleanup.policy", "delete,compact"),
        ("max.message.bytes", "9000"),
        ("segment.bytes", "500"),
    ]);
    let limits = Limits::of(Codec::None, |name| settings.get(name).copied());
    let refusal = |key: Option<&'static str>, value: &'static [u8]| {
        let key = key.map(|key| key.as_bytes().into());
        limits.refusal(&Record {
            topic: "t",
            is_routed: false,
            partition: None,
            key,
            value,
            timestamp: None,
            headers: None,
        })
    };
    assert_eq!(refusal(Some("k"), b"v"), None);
    assert!(refusal(None, b"v").unwrap().text.contains("compacted"));
    assert!(refusal(Some("k"), &[0; 450]).unwrap().text.contains("segment.bytes of 500"));
}

#[test]
fn the_size_that_counts_is_the_compressed_one() {
    let is_refused = |sent_as, stored_as: &'static str, value: &[u8]| {
        let settings = BTreeMap::from([("max.message.bytes", "9000"), ("compression.type", stored_as)]);
        let limits = Limits::of(Codec::named(sent_as), |name| settings.get(name).copied());
        let record = Record {
            topic: "t",
            is_routed: false,
            partition: None,
            key: None,
            value,
            timestamp: None,
            headers: None,
        };
        limits.refusal(&record).is_some()
    };
    let text = b"a line that repeats\n".repeat(2000);
    let noise = Vec::from_iter(
        (0..2000_u64).flat_map(|n| xxhash_rust::xxh3::xxh3_64(&n.to_le_bytes()).to_le_bytes()),
    );
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        assert!(!is_refused(codec, "producer", &text), "{codec}");
        assert!(is_refused(codec, "producer", &noise), "{codec}");
        assert!(is_refused(codec, "uncompressed", &text) && is_refused("none", codec, &text), "{codec}");
    }
}
