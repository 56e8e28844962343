//! The metrics in Prometheus's text format.

use std::fmt;

use prometheus_client::collector::Collector;
pub(crate) use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tailrace_core::channel::Latency;
use tailrace_core::{Context, Count, Result};

use crate::dead_letters::held;
use crate::monitor::View;
use crate::snapshot::Counts;

const POSSIBLY_LOST: &str = "Data that may be gone, in the unit of the count that `what` names.";

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
enum Value {
    Counter(u64),
    Gauge(f64),
    Histogram(Latency),
}

/// Each metric with its help and its series, in the order of first mention.
#[derive(Debug, Default)]
struct Metrics(Vec<Metric>);

#[derive(Debug)]
struct Metric {
    name: &'static str,
    help: &'static str,
    series: Vec<(Labels, Value)>,
}

pub(crate) fn metrics(view: View) -> Result<String> {
    let mut metrics = Metrics::default();
    agent(&mut metrics, &view);
    sources(&mut metrics, &view);
    channels(&mut metrics, &view);
    sinks(&mut metrics, &view);
    let (mut registry, mut text) = (Registry::with_prefix("tailrace"), String::new());
    registry.register_collector(Box::new(metrics));
    prometheus_text::encode(&mut text, &registry).context(|| "cannot write the metrics").map(|()| text)
}

fn agent(metrics: &mut Metrics, View { snapshot, .. }: &View) {
    let labels = vec![("agent", snapshot.agent.clone()), ("version", snapshot.version.clone())];
    metrics.of(labels).flag("build_info", "Always 1.", true);
    let mut of = metrics.of(Labels::new());
    of.flag("ready", "Whether the agent can take events.", snapshot.why_not_ready().is_none());
    of.gauge(
        "start_time_seconds",
        "When the agent started.",
        snapshot.started_unix_millis.map(|ms| ms as f64 / 1e3),
    );
    for diagnosis in &snapshot.diagnoses {
        let condition = serde_json::json!(diagnosis.condition).as_str().unwrap_or_default().to_owned();
        let labels = vec![("condition", condition), ("component", diagnosis.component.clone())];
        metrics.of(labels).flag("diagnosis", "1 while this condition holds.", true);
    }
}

fn sources(metrics: &mut Metrics, View { snapshot, sample }: &View) {
    let is_open = |channel| sample.readings.channels.contains_key(channel);
    for (name, source) in snapshot.sources.iter().filter(|(_, source)| source.channels.keys().all(is_open)) {
        let mut of = metrics.of(vec![("source", name.clone())]);
        let skipped = source.skipped.iter().map(|(channel, count)| (format!("optional_{channel}"), *count));
        let dropped = source.dropped.clone().into_iter().chain(skipped);
        of.counter("source_accepted", "Events read.", source.accepted);
        of.counters("source_dropped", "Events that a rule removed.", "rule", dropped.collect());
        of.counter("source_dead_lettered", "Events that an interceptor rejected.", source.dead_lettered);
        of.counters(
            "source_lost",
            "Known losses, in the unit that `what` names.",
            "what",
            losses(&source.lost),
        );
        of.counters("source_possibly_lost", POSSIBLY_LOST, "what", source.possibly_lost.clone());
        of.counter(
            "source_ignored_repeats",
            "Events that came again and were recognised.",
            source.ignored_repeats,
        );
        of.gauge("source_imbalance", "Events that the ledger cannot explain.", source.imbalance as f64);
        of.gauge("source_lag_bytes", "Unread input.", source.lag_bytes.map(|lag| lag as f64));
        of.gauge("source_lag_events", "Unread input.", source.lag_events.map(|lag| lag as f64));
        of.flag("source_failing", "Whether the source is failing.", source.failing_seconds.is_some());
    }
}

fn channels(metrics: &mut Metrics, View { snapshot, sample }: &View) {
    for (name, channel) in &snapshot.channels {
        // A channel that is not open yet would read as one whose counts have started anew.
        let Some(accounts) = sample.readings.channels.get(name) else { continue };
        let mut of = metrics.of(vec![("channel", name.clone())]);
        let lost = channel.lost + channel.lost_in_broker.values().sum::<u64>();
        of.counter("channel_accepted", "Events that sources put.", channel.accepted);
        of.counter("channel_replayed", "Dead letters put back.", channel.replayed);
        of.counter("channel_lost", "Events lost to damage or to a topic's retention.", lost);
        of.counter(
            "channel_forgotten",
            "Events that were in memory when the agent ended.",
            channel.forgotten,
        );
        of.gauge("channel_imbalance", "Events that the ledger cannot explain.", channel.imbalance as f64);
        of.gauge("channel_queued", "Events not yet delivered.", channel.queued as f64);
        of.gauge("channel_capacity", "The most events that wait to be taken.", channel.capacity as f64);
        of.gauge("channel_fill_ratio", "How full the channel is, from 0 to 1.", channel.fill);
        let oldest = channel.oldest_seconds.unwrap_or(0.0);
        of.gauge("channel_oldest_event_age_seconds", "The least age of the oldest queued event.", oldest);
        of.gauge(
            "channel_lag_events",
            "How far the sinks are behind the topic.",
            channel.lag_events.map(|lag| lag as f64),
        );
        of.gauge("channel_dead_letters", "Dead letters held now.", held(snapshot, name) as f64);
        of.add(
            "channel_fsync_seconds",
            "Writes to disk, each with its fsync.",
            Value::Histogram(accounts.gauges.syncs),
        );
    }
}

fn sinks(metrics: &mut Metrics, View { snapshot, sample }: &View) {
    for (name, sink) in
        snapshot.sinks.iter().filter(|(_, sink)| sample.readings.channels.contains_key(&sink.channel))
    {
        let mut of = metrics.of(vec![("sink", name.clone()), ("channel", sink.channel.clone())]);
        of.counter("sink_delivered", "Events committed.", sink.delivered);
        of.counters("sink_dropped", "Events that a rule removed.", "rule", sink.dropped.clone());
        of.counter("sink_merged", "Events that a window took in.", sink.merged);
        of.counter("sink_dead_lettered", "Events rejected.", sink.dead_lettered);
        of.counter(
            "sink_possible_repeats",
            "Events handed over while their commit was in doubt.",
            sink.possible_repeats,
        );
        of.counters("sink_lost", "Known losses, in the unit that `what` names.", "what", losses(&sink.lost));
        of.counters("sink_possibly_lost", POSSIBLY_LOST, "what", sink.possibly_lost.clone());
        of.counter("sink_files", "Files written and closed.", sink.count(&Count::FILES));
        if sink.removed {
            continue;
        }
        let Some(reading) = sample.readings.sinks.get(name) else { continue };
        of.flag("sink_failing", "Whether the sink is failing.", reading.failing.is_some());
        of.counter("sink_failures", "Failed attempts since the agent started.", reading.failures);
        of.gauge(
            "sink_checkpoint_age_seconds",
            "The time since the last checkpoint.",
            sink.checkpoint_age_seconds,
        );
        of.add(
            "sink_commit_seconds",
            "Checkpoints: prepare and commit together.",
            Value::Histogram(reading.commits),
        );
    }
}

fn losses(lost: &Counts) -> Counts {
    lost.iter().map(|(name, count)| (name.trim_start_matches("lost_").to_owned(), *count)).collect()
}

/// Adds series that share their labels.
struct Adder<'a> {
    metrics: &'a mut Metrics,
    labels: Labels,
}

impl Metrics {
    fn of(&mut self, labels: Labels) -> Adder<'_> {
        Adder { metrics: self, labels }
    }
}

impl Adder<'_> {
    fn add(&mut self, name: &'static str, help: &'static str, value: Value) {
        let series = (self.labels.clone(), value);
        match self.metrics.0.iter_mut().find(|metric| metric.name == name) {
            Some(metric) => metric.series.push(series),
            None => self.metrics.0.push(Metric { name, help, series: vec![series] }),
        }
    }

    fn counter(&mut self, name: &'static str, help: &'static str, count: u64) {
        self.add(name, help, Value::Counter(count));
    }

    fn counters(&mut self, name: &'static str, help: &'static str, label: &'static str, counts: Counts) {
        for (key, count) in counts {
            let labels = self.labels.iter().cloned().chain([(label, key)]).collect();
            self.metrics.of(labels).counter(name, help, count);
        }
    }

    fn gauge(&mut self, name: &'static str, help: &'static str, value: impl Into<Option<f64>>) {
        if let Some(value) = value.into() {
            self.add(name, help, Value::Gauge(value));
        }
    }

    fn flag(&mut self, name: &'static str, help: &'static str, is_set: bool) {
        self.gauge(name, help, f64::from(is_set));
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Metric { name, help, series } in &self.0 {
            let kind = match series.first() {
                Some((_, Value::Counter(_))) => MetricType::Counter,
                Some((_, Value::Histogram(_))) => MetricType::Histogram,
                _ => MetricType::Gauge,
            };
            let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in series {
                let mut series = metric.encode_family(labels)?;
                match value {
                    Value::Counter(count) => series.encode_counter::<NoLabelSet, _, u64>(count, None)?,
                    Value::Gauge(value) => series.encode_gauge(value)?,
                    Value::Histogram(Latency { buckets, count, total }) => {
                        let beyond = (f64::INFINITY, count - buckets.iter().sum::<u64>());
                        let buckets: Vec<_> =
                            Latency::BOUNDS.into_iter().zip(*buckets).chain([beyond]).collect();
                        series.encode_histogram::<NoLabelSet>(total.as_secs_f64(), *count, &buckets, None)?;
                    }
                }
            }
        }
        Ok(())
    }
}
