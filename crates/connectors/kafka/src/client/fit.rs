//! Values that the Java client takes and librdkafka would refuse, alone or together.
//!
//! librdkafka compares one setting with another only when a client starts, so `check` would pass and
//! the component would then fail for ever.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// librdkafka's ranges, where they are narrower than Java's and the nearest value does as well.
const RANGES: [(&str, RangeInclusive<u64>); 8] = [
    ("batch.size", 1..=u64::MAX),
    ("fetch.max.bytes", 1000..=2_147_483_135),
    ("max.partition.fetch.bytes", 1..=1_000_000_000),
    ("max.poll.interval.ms", 0..=86_400_000),
    ("message.max.bytes", 0..=1_000_000_000),
    ("retry.backoff.ms", 1..=300_000),
    ("socket.timeout.ms", 0..=300_000),
    ("topic.metadata.refresh.interval.ms", 1000..=3_600_000),
];

/// The nearest value that librdkafka takes for a property of this name.
pub fn alone(name: &str, value: String) -> String {
    match (RANGES.iter().find(|(listed, _)| *listed == name), value.parse::<u64>()) {
        (Some((_, range)), Ok(number)) => number.clamp(*range.start(), *range.end()).to_string(),
        _ => value,
    }
}

/// Makes room for each property in those that librdkafka compares it with.
pub fn together(properties: &mut BTreeMap<String, String>) {
    if properties.get("group.protocol").is_some_and(|protocol| protocol.eq_ignore_ascii_case("consumer")) {
        // Under this protocol the broker decides them.
        for name in ["session.timeout.ms", "heartbeat.interval.ms", "partition.assignment.strategy"] {
            properties.remove(name);
        }
    }
    let number = |name: &str| properties.get(name)?.parse::<u64>().ok();
    let mut changes = Vec::new();
    for (lower, upper, default, gap) in [
        ("reconnect.backoff.ms", "reconnect.backoff.max.ms", 1000, 0),
        ("session.timeout.ms", "max.poll.interval.ms", 300_000, 0),
        ("linger.ms", "delivery.timeout.ms", 120_000, 30_000),
    ] {
        // An upper value of 0 means no limit.
        let most = number(upper).unwrap_or(default);
        let reached = number(lower).filter(|value| (1..=*value).contains(&most));
        changes.push((upper, reached.map(|value| value + gap)));
    }
    // To a consumer this is only the size of its own requests.
    changes.push(("message.max.bytes", number("fetch.max.bytes").filter(|bytes| *bytes < 1_000_000)));
    let changes = changes.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_string())));
    properties.extend(changes);
}
