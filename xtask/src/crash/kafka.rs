//! Crash runs into Kafka, out of it, and on a Kafka channel that agents share.

use anyhow::Result;
use tailrace_testkit::kafka::{JARS, Kafka, takeover};
use tailrace_testkit::{BASELINE, Java, amend};

use super::consumer::{Broker, kill_and_audit};
use super::kills::Kills;
use crate::scenario::Run;

const KILLS: u64 = 20;
const TOPIC: &str = "events";

pub fn sink(run: &mut Run) -> Result<()> {
    into_kafka(run, "agent.sinks.sink", "agent.sinks.sink.checkpointInterval = 100ms")
}

pub fn channel(run: &mut Run) -> Result<()> {
    into_kafka(run, "agent.channels.ch", "agent.sinks\nagent.channels.ch.parseAsFlumeEvent = false")
}

pub fn three_agents(run: &mut Run) -> Result<()> {
    let kafka = start()?;
    let agent = |name| run.agent(name, &takeover::config(&kafka));
    let agents = [agent("survivor")?, agent("killed")?, agent("frozen")?];
    let (audit, log) = takeover::run(&kafka, &agents, run.input.lines)?;
    let fenced = log.lines().filter(|line| line.to_lowercase().contains("fenced")).count();
    run.judge("the frozen agent", format!("fenced {fenced} times"), "caught in a transaction", fenced > 0);
    run.judge_audit("audit with read_committed", &audit);
    Ok(())
}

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
    Kills::new(run, &agent, &seen, KILLS)?.finish_with_outage(run, |running| kafka.set_running(running))?;
    run.judge_audit("audit with read_committed", &kafka.audit(run.input.lines, TOPIC)?);
    Ok(())
}

pub fn source(run: &mut Run) -> Result<()> {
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

    fn set_running(&mut self, running: bool) -> Result<()> {
        if running { self.start_broker() } else { self.kill_broker() }
    }
}
