//! The JSON of Flume's `/metrics`. Every value is a string, and counts start anew with the process.

use std::collections::BTreeMap;

use tailrace_core::channel::Accounts;
use tailrace_core::{Count, Fate};
use tailrace_runtime::instruments::Reading;

use crate::connections;
use crate::monitor::View;
use crate::snapshot::Channel;
use crate::topology::Topology;

const KAFKA: &str = "kafka";

type Entry = BTreeMap<&'static str, String>;

pub(crate) fn metrics(topology: &Topology, View { snapshot, sample }: &View) -> BTreeMap<String, Entry> {
    let (readings, mut metrics) = (&sample.readings, BTreeMap::new());
    let mut add = |kind: &str, name: &str, mut entry: Entry| {
        let started = snapshot.started_unix_millis.unwrap_or(0);
        entry.extend([
            ("Type", kind.to_owned()),
            ("StartTime", started.to_string()),
            ("StopTime", "0".to_owned()),
        ]);
        metrics.insert(format!("{kind}.{name}"), entry);
    };
    for (name, ledger) in snapshot.sources.iter().filter(|(_, source)| !source.removed) {
        // Flume counts the connections of no other source.
        let port = topology.source_ports.get(name).filter(|_| ledger.kind == "avro");
        let clients = port.copied().map_or(0, connections::open_to);
        readings
            .sources
            .get(name)
            .inspect(|reading| add("SOURCE", name, source(&ledger.kind, reading, clients)));
    }
    let is_writer = |sink: &str, channel: &str| sink == tailrace_core::plan::writer_name(channel);
    for (name, ledger) in &snapshot.channels {
        let sinks = snapshot.sinks.iter().filter(|(_, sink)| sink.channel == *name && !sink.removed);
        let sinks = sinks.filter_map(|(sink, _)| Some((is_writer(sink, name), readings.sinks.get(sink)?)));
        let (writers, takers): (Vec<_>, Vec<_>) = sinks.partition(|(is_writer, _)| *is_writer);
        let (writer, takers) =
            (writers.first().map(|(_, writer)| *writer), takers.iter().map(|(_, taker)| *taker));
        if let Some(accounts) = readings.channels.get(name) {
            add("CHANNEL", name, channel(ledger, accounts, writer, &takers.collect::<Vec<_>>()));
        }
    }
    for (name, ledger) in
        snapshot.sinks.iter().filter(|(name, sink)| !sink.removed && !is_writer(name, &sink.channel))
    {
        readings.sinks.get(name).inspect(|reading| add("SINK", name, sink(&ledger.kind, reading)));
    }
    metrics
}

fn entry(counts: impl IntoIterator<Item = (&'static str, u64)>) -> Entry {
    counts.into_iter().map(|(name, count)| (name, count.to_string())).collect()
}

fn source(kind: &str, reading: &Reading, clients: u64) -> Entry {
    let refused = reading.counts.get(Count::figure("refused_puts"));
    let common = [
        ("EventReceivedCount", reading.events),
        ("EventAcceptedCount", reading.counts.get(Fate::Accepted)),
        // Events always move in batches.
        ("AppendReceivedCount", 0),
        ("AppendAcceptedCount", 0),
        ("AppendBatchReceivedCount", reading.batches),
        ("AppendBatchAcceptedCount", reading.batches.saturating_sub(refused)),
        ("OpenConnectionCount", clients),
    ];
    let own = match kind {
        KAFKA => [
            ("KafkaEventGetTimer", millis(reading.busy)),
            ("KafkaCommitTimer", 0),
            ("KafkaEmptyCount", reading.idle_polls),
        ],
        _ => [
            (
                "EventReadFail",
                reading.failures - reading.failed_opens + reading.counts.get(Count::figure("read_errors")),
            ),
            ("ChannelWriteFail", refused),
            ("GenericProcessingFail", reading.failed_opens),
        ],
    };
    entry(common.into_iter().chain(own))
}

fn channel(ledger: &Channel, accounts: &Accounts, writer: Option<&Reading>, takers: &[&Reading]) -> Entry {
    let (gauges, sum) =
        (&accounts.gauges, |count: fn(&Reading) -> u64| takers.iter().copied().map(count).sum());
    let (size, capacity) = if writer.is_some() { (0, 0) } else { (ledger.waiting, ledger.capacity) };
    let attempts =
        if writer.is_some() { sum(|taker| taker.events) } else { gauges.taken + gauges.empty_takes };
    let mut all = entry([
        ("ChannelSize", size),
        ("ChannelCapacity", capacity),
        ("EventPutAttemptCount", gauges.put + gauges.unstored),
        ("EventPutSuccessCount", gauges.put),
        ("EventTakeAttemptCount", attempts),
        ("EventTakeSuccessCount", sum(released)),
    ]);
    let fill = if capacity == 0 { f64::MAX } else { size as f64 / capacity as f64 * 100.0 };
    all.insert("ChannelFillPercentage", java_double(fill));
    if let Some(writer) = writer {
        all.extend(entry([
            ("KafkaEventGetTimer", 0),
            ("KafkaEventSendTimer", millis(writer.busy)),
            ("KafkaCommitTimer", sum(|taker| millis(taker.commits.total))),
            ("RollbackCount", sum(|taker| taker.failures) + writer.failures),
        ]));
    } else if ledger.kind == "file" {
        all.insert("Open", "true".to_owned());
        all.extend(entry([
            ("Closed", 0),
            ("Unhealthy", gauges.is_failing.into()),
            ("EventPutErrorCount", gauges.failed_writes),
            ("EventTakeErrorCount", ledger.lost),
            // There is no separate checkpoint to fail.
            ("CheckpointWriteErrorCount", 0),
            ("CheckpointBackupWriteErrorCount", 0),
        ]));
    }
    all
}

fn sink(kind: &str, reading: &Reading) -> Entry {
    // To Flume's file sinks a connection is a file.
    let files = ["hdfs", "file_roll"].contains(&kind).then(|| reading.counts.get(Count::FILES));
    let common = [
        (
            "ConnectionCreatedCount",
            files.map_or(reading.opened, |files| files + u64::from(reading.events > 0)),
        ),
        ("ConnectionClosedCount", files.unwrap_or(reading.closed)),
        ("ConnectionFailedCount", reading.failures),
        ("BatchEmptyCount", reading.idle_polls),
        ("BatchUnderflowCount", reading.batches - reading.full_batches),
        ("BatchCompleteCount", reading.full_batches),
        ("EventDrainAttemptCount", reading.events),
        ("EventDrainSuccessCount", reading.counts.get(Fate::Delivered)),
    ];
    let own = match kind {
        KAFKA => [("KafkaEventSendTimer", millis(reading.busy)), ("RollbackCount", reading.failures)],
        _ => [("EventWriteFail", reading.failures - reading.failed_opens), ("ChannelReadFail", 0)],
    };
    entry(common.into_iter().chain(own))
}

/// The events that a sink has taken for good.
fn released(reading: &Reading) -> u64 {
    reading.counts.sum(Count::is_release)
}

fn millis(time: std::time::Duration) -> u64 {
    time.as_millis() as u64
}

/// As Java's `Double.toString` writes it.
fn java_double(value: f64) -> String {
    if value == 0.0 || (1e-3..1e7).contains(&value) {
        return format!("{value:?}");
    }
    let text = format!("{value:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}

#[cfg(test)]
mod tests {
    #[test]
    fn doubles_read_as_in_java() {
        let shown = [0.0, 12.5, 100.0, 0.0001, f64::MAX].map(super::java_double);
        assert_eq!(shown, ["0.0", "12.5", "100.0", "1.0E-4", "1.7976931348623157E308"]);
    }
}
