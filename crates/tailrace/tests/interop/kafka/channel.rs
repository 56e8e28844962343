use tailrace_testkit::kafka::{FLUME_JARS, Kafka, takeover};
use tailrace_testkit::{Agent, Audit, Java, Result, flume, workload};

use super::{CHANNEL, config, on_topic};

#[test]
fn taildir_to_files_is_exact_across_kills() -> Result<()> {
    let changes = "agent.channels.ch.exactlyOnce = true\nagent.sinks.sink.checkpointInterval = 20ms
        agent.channels.ch.kafka.consumer.group.instance.id = one";
    let (_, agent) = on_topic(CHANNEL, "through", 3, changes)?;
    let written =
        || agent.files("out").iter().flat_map(std::fs::metadata).map(|file| file.len()).sum::<u64>();
    for life in 0..3 {
        agent.append("in/a.log", workload::lines(life * 30_000..(life + 1) * 30_000))?;
        let (before, mut running) = (written(), agent.start()?);
        running.wait_for("output", || written() > before + (2 << 20))?;
        running.kill()?;
    }
    agent.run_until_idle()?;
    Audit::of_folder(90_000, agent.path("out"))?.exactly_once()
}

#[test]
fn flume_and_tailrace_read_each_other_and_continue_one_group() -> Result<()> {
    let changes = "agent.channels.ch.type = org.apache.flume.channel.kafka.KafkaChannel
        agent.sources.src.headers.f1.site = east
        agent.sinks.sink.hdfs.path = file://${env:WORK}/out/%{site}";
    let (kafka, ours) = on_topic(CHANNEL, "mixed", 2, changes)?;
    let with = |more: &str| Agent::new(config(kafka, CHANNEL, "mixed", &format!("{changes}\n{more}")));
    let start_flume = |agent| flume::start_on(Java::with(&FLUME_JARS)?, agent);

    let writer = with("agent.sinks")?;
    writer.write("in/a.log", workload::lines(0..1000))?;
    writer.run_until_idle()?;
    let roll = "agent.sinks.sink.hdfs.\nagent.sinks.sink.type = file_roll\nagent.sinks.sink.sink.directory = ${env:WORK}/out
        agent.sinks.sink.sink.serializer = header_and_text";
    let reader =
        Agent::new(tailrace_testkit::amend(&ours.read("flume.conf")?, &format!("agent.sources\n{roll}")))?;
    reader.mkdir("out")?;
    let mut running = start_flume(&reader)?;
    running.wait_for("Flume to commit", || kafka.committed("mixed").is_ok_and(|sum| sum == 1000))?;
    running.terminate()?;

    let flume_writer = with("agent.sinks")?;
    flume_writer.write("in/a.log", workload::lines(1000..2000))?;
    let mut running = start_flume(&flume_writer)?;
    running.wait_for("Flume to write", || kafka.ask(&["end", "mixed"]).is_ok_and(|end| end == 2000))?;
    running.terminate()?;
    ours.run_until_idle()?;

    let mut audit = Audit::of_folder(2000, ours.path("out/east"))?;
    assert_eq!(audit.lost, 1000);
    for line in reader.lines("out") {
        audit.add_event(line.strip_prefix("{site=east} ").unwrap_or("no header").as_bytes());
    }
    audit.exactly_once()
}

#[test]
fn a_dead_and_a_frozen_agents_partitions_are_taken_over() -> Result<()> {
    let kafka = Kafka::shared()?;
    let agent = || Agent::new(takeover::config(kafka));
    takeover::run(kafka, &[agent()?, agent()?, agent()?], 20_000)?.0.exactly_once()
}
