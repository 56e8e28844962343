//! Crash runs into Kafka, out of it, and on a Kafka channel that agents share.

use anyhow::Result;
use tailrace_testkit::kafka::{JARS, Kafka, takeover};
use tailrace_testkit::{BASELINE, Java, amend};

use super::consumer::{Broker, kill_and_audit};
use super::kills::Kills;
use crate::scenario::{Run, Scenario};

const KILLS: u64 = 20;
const TOPIC: &str = "events";

pub const SINK: Scenario =
    Scenario::new("kafka-sink", "taildir to Kafka with exactlyOnce: 20 kills and a broker's", |run| {
        into_kafka(run, "agent.sinks.sink", "agent.sinks.sink.checkpointInterval = 100ms")
    });

pub const CHANNEL: Scenario = Scenario::new("kafka-channel", "the same into a Kafka channel", |run| {
    let changes = "agent.sinks\nagent.channels.ch.parseAsFlumeEvent = false";
    into_kafka(run, "agent.channels.ch", changes)
});

pub const SOURCE: Scenario =
    Scenario::new("kafka-source", "Kafka to a file channel to gzip: 20 kills and a broker's", out_of_kafka);

pub const TAKEOVER: Scenario =
    Scenario::new("kafka-takeover", "three agents on a Kafka channel: one dies, one freezes", |run| {
        let kafka = start()?;
        let agent = |name| run.agent(name, &takeover::config(&kafka));
        let (audit, log) = takeover::run(
            &kafka,
            &[agent("survivor")?, agent("killed")?, agent("frozen")?],
            run.input.lines,
        )?;
        let fenced = log.lines().filter(|line| line.to_lowercase().contains("fenced")).count();
        run.judge(
            "the frozen agent",
            format!("fenced {fenced} times"),
            "caught in a transaction",
            fenced > 0,
        );
        run.judge_audit("audit with read_committed", &audit);
        Ok(())
    });

fn start() -> Result<Kafka> {
    let kafka = Kafka::start(Java::with(&JARS)?)?;
    kafka.create(TOPIC, 4).map(|()| kafka)
}

fn into_kafka(run: &mut Run, component: &str, changes: &str) -> Result<()> {
    let mut kafka = start()?;
    let changes = format!("{}{component}.exactlyOnce = true\n{changes}", kafka.component(component, TOPIC));
    let agent = run.agent("agent", &amend(BASELINE, &changes))?;
    let seen = agent.mkdir("seen")?;
    kafka.with_file("follow", TOPIC, &seen)?;
    let mut kills = Kills::new(run, &agent, &seen, KILLS)?;
    kills.until(KILLS / 2)?;
    kills.during(|append| {
        append()?;
        kafka.kill_broker()?;
        append()?;
        kafka.start_broker()
    })?;
    kills.finish(run)?;
    run.judge_audit("audit with read_committed", &kafka.audit(run.input.lines, TOPIC)?);
    Ok(())
}

fn out_of_kafka(run: &mut Run) -> Result<()> {
    let mut kafka = start()?;
    let changes = "agent.sources.src.kafka.consumer.group.instance.id = one
        agent.sinks.sink.hdfs.fileType = CompressedStream\nagent.sinks.sink.hdfs.codeC = gzip
        agent.sinks.sink.hdfs.rollSize = 4000000\nagent.sinks.sink.checkpointInterval = 20ms";
    let agent =
        run.agent("agent", &amend(BASELINE, &(kafka.component("agent.sources.src", TOPIC) + changes)))?;
    kill_and_audit(run, &agent, &mut kafka, KILLS)
}

impl Broker for Kafka {
    const COMPLAINT: &str = "cannot reach Kafka";

    fn send(&self, lines: &str) -> Result<()> {
        self.produce(TOPIC, lines)
    }

    fn consumed(&self) -> Result<u64> {
        self.committed(TOPIC)
    }

    fn kill(&mut self) -> Result<()> {
        self.kill_broker()
    }

    fn resume(&mut self) -> Result<()> {
        self.start_broker()
    }
}
