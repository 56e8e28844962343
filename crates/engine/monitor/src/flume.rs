//! The JSON of Flume's `/metrics`. Every value is a string, and counts start anew with the process.

use std::collections::BTreeMap;

use tailrace_core::channel::Gauges;
use tailrace_core::plan::{AgentPlan, FlumeCounters, Measure, SinkPlan, SourceNode, writer_name};
use tailrace_core::{Count, Fate};
use tailrace_runtime::instruments::{Reading, Readings};

use crate::connections;
use crate::monitor::View;
use crate::snapshot::Channel;

type Entry = BTreeMap<&'static str, String>;

pub(crate) fn metrics(plan: &AgentPlan, View { snapshot, sample }: &View) -> BTreeMap<String, Entry> {
    let readings = &sample.readings;
    let mut metrics = BTreeMap::new();
    let mut add = |kind: &str, name: &str, mut entry: Entry| {
        entry.insert("Type", kind.to_owned());
        entry.insert("StartTime", snapshot.started_unix_millis.unwrap_or(0).to_string());
        entry.insert("StopTime", "0".to_owned());
        metrics.insert(format!("{kind}.{name}"), entry);
    };
    for (name, node) in &plan.sources {
        if let Some(reading) = readings.sources.get(name) {
            add("SOURCE", name, source(node, reading));
        }
    }
    for (name, accounts) in &readings.channels {
        if let Some(ledger) = snapshot.channels.get(name) {
            add("CHANNEL", name, channel(plan, name, ledger, &accounts.gauges, readings));
        }
    }
    // Flume counts what a channel's writer does under the channel.
    for (name, node) in plan.sinks.iter().filter(|(name, node)| **name != writer_name(&node.channel)) {
        if let Some(reading) = readings.sinks.get(name) {
            add("SINK", name, sink(&node.plan, reading));
        }
    }
    metrics
}

fn entry(counts: impl IntoIterator<Item = (&'static str, u64)>) -> Entry {
    counts.into_iter().map(|(name, count)| (name, count.to_string())).collect()
}

/// The counters that a component declares. For a channel, `own` is its writer and `sinks` are the others.
fn declared(counters: FlumeCounters, own: &Reading, sinks: &[&Reading]) -> Entry {
    let amount = |measure| match measure {
        Measure::Zero => 0,
        Measure::BusyMillis => own.busy.as_millis() as u64,
        Measure::IdlePolls => own.idle_polls,
        Measure::Failures => own.failures + sinks.iter().map(|sink| sink.failures).sum::<u64>(),
        Measure::SinksCommitMillis => sinks.iter().map(|sink| sink.commits.total.as_millis() as u64).sum(),
    };
    entry(counters.iter().map(|&(name, measure)| (name, amount(measure))))
}

fn source(node: &SourceNode, reading: &Reading) -> Entry {
    let clients = match &node.listens_on {
        Some(address) if node.plan.counts_clients => connections::open_to(address.port),
        _ => 0,
    };
    let refused = reading.counts.get(Count::figure("refused_puts"));
    let mut all = entry([
        ("EventReceivedCount", reading.events),
        ("EventAcceptedCount", reading.counts.get(Fate::Accepted)),
        // Events always move in batches.
        ("AppendReceivedCount", 0),
        ("AppendAcceptedCount", 0),
        ("AppendBatchReceivedCount", reading.batches),
        ("AppendBatchAcceptedCount", reading.batches.saturating_sub(refused)),
        ("OpenConnectionCount", clients),
    ]);
    let read_errors = reading.counts.get(Count::figure("read_errors"));
    all.extend(match node.plan.flume_counters {
        Some(counters) => declared(counters, reading, &[]),
        None => entry([
            ("EventReadFail", reading.failures - reading.failed_opens + read_errors),
            ("ChannelWriteFail", refused),
            ("GenericProcessingFail", reading.failed_opens),
        ]),
    });
    all
}

fn channel(plan: &AgentPlan, name: &str, ledger: &Channel, gauges: &Gauges, readings: &Readings) -> Entry {
    let writer = plan.broker_of(name).zip(readings.sinks.get(&writer_name(name)));
    let takers = plan.sinks_of(name).filter(|(sink, _)| **sink != writer_name(name));
    let takers: Vec<_> = takers.filter_map(|(sink, _)| readings.sinks.get(sink)).collect();
    // Flume gives a channel in a broker neither a size nor a capacity.
    let (size, capacity, attempts) = match writer {
        Some(_) => (0, 0, takers.iter().map(|taker| taker.events).sum()),
        None => (ledger.waiting, ledger.capacity, gauges.taken + gauges.empty_takes),
    };
    let mut all = entry([
        ("ChannelSize", size),
        ("ChannelCapacity", capacity),
        ("EventPutAttemptCount", gauges.put + gauges.unstored),
        ("EventPutSuccessCount", gauges.put),
        ("EventTakeAttemptCount", attempts),
        ("EventTakeSuccessCount", takers.iter().map(|taker| taker.counts.sum(Count::is_release)).sum()),
    ]);
    let fill = if capacity == 0 { f64::MAX } else { size as f64 / capacity as f64 * 100.0 };
    all.insert("ChannelFillPercentage", java_double(fill));
    if let Some((broker, writer)) = writer {
        all.extend(declared(broker.flume_counters, writer, &takers));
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

fn sink(plan: &SinkPlan, reading: &Reading) -> Entry {
    let (created, closed) = if plan.output.as_ref().is_some_and(|output| output.files_are_connections) {
        // Only closed files are counted, and a sink that has written has one more open.
        let files = reading.counts.get(Count::FILES);
        (files + u64::from(reading.events > 0), files)
    } else {
        (reading.opened, reading.closed)
    };
    let mut all = entry([
        ("ConnectionCreatedCount", created),
        ("ConnectionClosedCount", closed),
        ("ConnectionFailedCount", reading.failures),
        ("BatchEmptyCount", reading.idle_polls),
        ("BatchUnderflowCount", reading.batches - reading.full_batches),
        ("BatchCompleteCount", reading.full_batches),
        ("EventDrainAttemptCount", reading.events),
        ("EventDrainSuccessCount", reading.counts.get(Fate::Delivered)),
    ]);
    all.extend(match plan.flume_counters {
        Some(counters) => declared(counters, reading, &[]),
        None => entry([("EventWriteFail", reading.failures - reading.failed_opens), ("ChannelReadFail", 0)]),
    });
    all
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
