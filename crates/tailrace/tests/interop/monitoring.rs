//! Metrics against real Flume and Prometheus's own parser, and the ledger of a Kafka channel.

#[path = "../agent/monitoring/probe.rs"]
#[allow(dead_code, reason = "shared with the agent tests")]
mod probe;

use std::collections::BTreeMap;

use probe::{ask, start_monitored, status_when};
use tailrace_testkit::python::Python;
use tailrace_testkit::{
    Agent, BASELINE, JarSet, Java, Process, Result, amend, flume, run_with_input, workload,
};

type Metrics = BTreeMap<String, BTreeMap<String, String>>;

const PROMETHEUS: Python = Python::new("prometheus", &["prometheus-client==0.26.0"]);
const FILE_ROLL: &str = "agent.sinks.sink.hdfs.\nagent.sinks.sink.type = file_roll
    agent.sinks.sink.sink.directory = ${env:WORK}/out";
/// Both programs must give these the same value.
const COMPARED: [&str; 10] = [
    "Type",
    "StopTime",
    "Open",
    "EventAcceptedCount",
    "EventPutSuccessCount",
    "EventTakeSuccessCount",
    "EventDrainSuccessCount",
    "ChannelSize",
    "ChannelCapacity",
    "ChannelFillPercentage",
];

fn fed(config: &str, lines: u64) -> Result<Agent> {
    let agent = Agent::new(config)?;
    agent.write("in/a.log", workload::lines(0..lines))?;
    agent.mkdir("out")?;
    Ok(agent)
}

/// The metrics once all 300 lines have passed every component, by `read`.
fn settled(mut running: Process, read: impl Fn() -> Result<String>) -> Result<Metrics> {
    let mut metrics = Metrics::new();
    running.wait_for("300 events everywhere", || {
        metrics = read().ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let counts = [
            ("SOURCE.src", "EventAcceptedCount"),
            ("CHANNEL.ch", "EventTakeSuccessCount"),
            ("SINK.sink", "EventDrainSuccessCount"),
        ];
        counts.iter().all(|(part, name)| {
            metrics.get(*part).and_then(|entry| entry.get(*name)).is_some_and(|count| count == "300")
        })
    })?;
    Ok(metrics)
}

fn compare(jars: &JarSet, for_flume: &str, for_tailrace: &str) -> Result<()> {
    let theirs = fed(for_flume, 300)?;
    let source = "crates/tailrace/tests/interop/monitoring/FlumeCounters.java";
    let mut command = Java::with(jars)?.program(source)?;
    theirs.prepare(command.args(["--no-reload-conf", "-n", "agent", "-f", "flume.conf"]));
    let expected = settled(Process::spawn(&mut command, &theirs.path("logs"), "flume")?, || {
        theirs.read("metrics.json")
    })?;

    let ours = fed(for_tailrace, 300)?;
    let (running, port) = start_monitored(&ours)?;
    let found = settled(running, || Ok(ask(port, "GET /metrics", None)?.body))?;
    let shape = |metrics: Metrics| -> Metrics {
        let blank = |(name, value): (String, String)| {
            let is_compared = COMPARED.contains(&name.as_str()) || value.parse::<u64>().is_err();
            (name, if is_compared { value } else { "a number".to_owned() })
        };
        metrics.into_iter().map(|(part, entry)| (part, entry.into_iter().map(blank).collect())).collect()
    };
    assert_eq!(shape(found), shape(expected));
    Ok(())
}

#[test]
fn metrics_have_flumes_names_and_counts() -> Result<()> {
    let memory = "agent.channels = ch held\nagent.sources.src.channels = ch held
        agent.channels.held.type = memory\nagent.channels.held.capacity = 800";
    let config = amend(&amend(BASELINE, FILE_ROLL), memory);
    compare(&flume::JARS, &config, &config)
}

#[test]
fn prometheus_reads_every_series() -> Result<()> {
    let agent = fed(BASELINE, 300)?;
    let (_running, port) = start_monitored(&agent)?;
    status_when(&agent, "delivery", |status| status.sinks["sink"].delivered == 300)?;
    let text = ask(port, "GET /metrics/prometheus", None)?.body;
    let program = "import sys\nfrom prometheus_client.parser import text_string_to_metric_families as read\n\
        for family in read(sys.stdin.read()):\n for sample in family.samples:\n  print(family.type, sample.name, sample.value)";
    let parsed =
        String::from_utf8(run_with_input(PROMETHEUS.command()?.args(["-c", program]), text.as_bytes())?)?;
    assert_eq!(parsed.lines().count(), text.lines().filter(|line| line.starts_with("tailrace_")).count());
    assert!(!parsed.contains("unknown"), "{parsed}");
    for expected in [
        "counter tailrace_sink_delivered_total 300",
        "histogram tailrace_channel_fsync_seconds_bucket",
        "gauge tailrace_ready 1",
    ] {
        assert!(parsed.contains(expected), "{expected} is not in {parsed}");
    }
    Ok(())
}

#[cfg(feature = "kafka")]
mod kafka {
    use tailrace_testkit::kafka::{FLUME_JARS, Kafka};

    use super::probe::status;
    use super::*;

    fn config(component: &str, topic: &str, changes: &str) -> Result<String> {
        let kafka = Kafka::shared()?;
        kafka.create(topic, 2)?;
        Ok(amend(&amend(BASELINE, &kafka.component(component, topic)), changes))
    }

    #[test]
    fn a_kafka_channel_has_flumes_names_and_counts() -> Result<()> {
        let changes =
            format!("{FILE_ROLL}\nagent.channels.ch.type = org.apache.flume.channel.kafka.KafkaChannel");
        let on = |topic| config("agent.channels.ch", topic, &changes);
        compare(&FLUME_JARS, &on("counted-by-flume")?, &on("counted-by-tailrace")?)
    }

    #[test]
    fn a_kafka_channels_ledger_holds_across_kills() -> Result<()> {
        let changes = "agent.channels.ch.exactlyOnce = true\nagent.sinks.sink.checkpointInterval = 20ms
            agent.channels.ch.kafka.consumer.group.instance.id = one";
        let agent = fed(&config("agent.channels.ch", "ledger", changes)?, 0)?;
        for life in 0..2 {
            agent.append("in/a.log", workload::lines(life * 20_000..(life + 1) * 20_000))?;
            let running = agent.start()?;
            status_when(&agent, "output", |status| status.sinks["sink"].delivered > life * 20_000)?;
            running.kill()?;
        }
        agent.run_until_idle()?;
        let ledger = status(&agent)?;
        let channel = &ledger.channels["ch"];
        assert_eq!((channel.accepted, channel.delivered, channel.queued), (40_000, 40_000, 0));
        assert_eq!((ledger.sinks["sink"].delivered, agent.lines("out").len()), (40_000, 40_000));
        Ok(())
    }

    #[test]
    fn a_kafka_source_that_is_held_back_shows_its_lag() -> Result<()> {
        let changes = "agent.sinks\nagent.channels.ch.capacity = 100\nagent.sources.src.batchSize = 100";
        let agent = fed(&config("agent.sources.src", "lagging", changes)?, 0)?;
        Kafka::shared()?.produce("lagging", &workload::lines(0..20_000))?;
        let _running = agent.start()?;
        // At most one batch of 512 KiB has been handed over.
        let is_right = |lag: u64| (18_000..=20_000).contains(&lag);
        status_when(&agent, "the lag", |status| status.sources["src"].lag_events.is_some_and(is_right))
            .map(drop)
    }
}
