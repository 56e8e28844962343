use tailrace_testkit::kafka::{FLUME_JARS, Kafka, takeover};
use tailrace_testkit::{Agent, Audit, BASELINE, Java, Result, amend, flume, free_port, workload};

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
    let reader = Agent::new(amend(&ours.read("flume.conf")?, &format!("agent.sources\n{roll}")))?;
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

#[cfg(feature = "script")]
#[test]
fn interceptors_that_drop_and_reject_leave_a_takeover_exact() -> Result<()> {
    let kafka = Kafka::shared()?;
    kafka.create("masked-out", 1)?;
    let changes = format!(
        r#"agent.sources
        {CHANNEL}.parseAsFlumeEvent = false
        {CHANNEL}.kafka.consumer.group.instance.id = one
        {}
        agent.sinks.sink.exactlyOnce = true
        agent.sinks.sink.interceptors = mask
        agent.sinks.sink.interceptors.mask.type = script
        agent.sinks.sink.interceptors.mask.source = if .body == "drop" {{ abort }}; .body = string!(split(.body, "secret ")[1])"#,
        kafka.component("agent.sinks.sink", "masked-out")
    );
    let (_, first) = on_topic(CHANNEL, "masked", 3, &changes)?;
    let second = Agent::new(first.read("flume.conf")?)?;
    let secrets = |numbers| -> String {
        workload::lines(numbers).lines().map(|line| format!("secret {line}\n")).collect()
    };
    let dead_letters = |agent: &Agent| -> Result<usize> {
        let mut show = agent.command(["dead-letters", "show", "-f", "flume.conf", "--format", "json"]);
        Ok(String::from_utf8(tailrace_testkit::run(&mut show)?)?.lines().count())
    };

    // Nothing of these reaches the sink. Unless its markers move all the same, the next owner reads them again.
    kafka.produce("masked", &"drop\nunfit\n".repeat(10))?;
    let mut running = first.start()?;
    running.wait_for("the offsets", || kafka.committed("masked").is_ok_and(|sum| sum == 20))?;
    kafka.produce("masked", &secrets(0..5000))?;
    running.kill()?;

    kafka.produce("masked", &[secrets(5000..6000), "drop\nunfit\n".repeat(5)].concat())?;
    second.run_until_idle()?;
    kafka.produce("masked", &secrets(6000..7000))?;
    first.run_until_idle()?;
    assert_eq!([dead_letters(&first)?, dead_letters(&second)?], [10, 5]);
    kafka.audit(7000, "masked-out")?.exactly_once()
}

#[test]
fn files_stay_exact_when_agents_join_and_stop_cleanly() -> Result<()> {
    let changes = "agent.sources\nagent.channels.ch.parseAsFlumeEvent = false\nagent.sinks.sink.checkpointInterval = 1h";
    let (kafka, first) = on_topic(CHANNEL, "clean", 4, changes)?;
    let second = Agent::new(first.read("flume.conf")?)?;
    kafka.produce("clean", &workload::lines(0..1000))?;
    let mut leaving = first.start()?;
    leaving.wait_for("uncommitted output", || !first.lines("out").is_empty())?;
    let mut joining = second.start()?;
    joining.wait_for_log("reading partition")?;
    kafka.produce("clean", &workload::lines(1000..2000))?;
    joining.wait_for("a share", || !second.lines("out").is_empty())?;
    leaving.terminate()?;
    joining.terminate()?;
    second.run_until_idle()?;
    let mut audit = Audit::of_folder(2000, first.path("out"))?;
    audit.add_folder(&second.path("out"))?;
    audit.exactly_once()
}

#[test]
fn a_hops_open_commit_is_sent_again_from_the_topic() -> Result<()> {
    let port = free_port()?;
    let changes = format!(
        "agent.sources\n{CHANNEL}.parseAsFlumeEvent = false\n{CHANNEL}.kafka.consumer.group.instance.id = one
         agent.sinks.sink.hdfs.\nagent.sinks.sink.type = avro\nagent.sinks.sink.hostname = 127.0.0.1
         agent.sinks.sink.port = {port}"
    );
    let (kafka, upstream) = on_topic(CHANNEL, "hop", 3, &changes)?;
    let listens = format!(
        "agent.sources.src.\nagent.sources.src.type = avro\nagent.sources.src.channels = ch
         agent.sources.src.bind = 127.0.0.1\nagent.sources.src.port = {port}"
    );
    let downstream = Agent::new(amend(BASELINE, &listens))?;
    let mut collector = downstream.start()?;
    collector.wait_for_port(port)?;
    let written =
        || downstream.files("out").iter().flat_map(std::fs::metadata).map(|file| file.len()).sum::<u64>();
    let (mut sent, mut has_replayed) = (0, false);
    while !has_replayed {
        assert!(sent < 600_000, "no kill has left a commit open");
        kafka.produce("hop", &workload::lines(sent..sent + 30_000))?;
        sent += 30_000;
        let (before, mut running) = (written(), upstream.start()?);
        running.wait_for("output", || written() > before)?;
        running.kill()?;
        has_replayed = upstream.run_until_idle()?.contains("was open");
    }
    collector.wait_for("every line", || downstream.lines("out").len() as u64 >= sent)?;
    collector.terminate()?;
    Audit::of_folder(sent, downstream.path("out"))?.exactly_once()
}

#[test]
fn a_client_is_acknowledged_only_once_kafka_has_its_event() -> Result<()> {
    use std::io::{Read, Write};
    let (kafka, port) = (Kafka::shared()?, free_port()?);
    let changes = format!(
        "agent.sinks\nagent.sources.src.\nagent.sources.src.type = netcat\nagent.sources.src.channels = ch
         agent.sources.src.bind = 127.0.0.1\nagent.sources.src.port = {port}\n{CHANNEL}.exactlyOnce = true
         {CHANNEL}.parseAsFlumeEvent = false"
    );
    let agent = Agent::new(config(kafka, CHANNEL, "acknowledged", &changes))?;
    let mut running = agent.start()?;
    running.wait_for_port(port)?;
    let mut client = std::net::TcpStream::connect(("127.0.0.1", port))?;
    client.write_all(b"event\n")?;
    running.wait_for_log("topic acknowledged: it does not exist")?;
    client.set_nonblocking(true)?;
    assert!(client.read(&mut [0; 3]).is_err());
    kafka.create("acknowledged", 1)?;
    running.wait_for("the answer", || client.read(&mut [0; 3]).is_ok_and(|length| length > 0))?;
    running.kill()?;
    assert_eq!(kafka.records("acknowledged")?, ["0 null event"]);
    Ok(())
}

#[test]
fn two_sinks_with_one_instance_id_share_the_partitions() -> Result<()> {
    let changes = "agent.channels.ch.kafka.consumer.group.instance.id = one\nagent.sinks = sink other
        agent.sinks.other.type = null\nagent.sinks.other.channel = ch";
    let (kafka, agent) = on_topic(CHANNEL, "static", 2, changes)?;
    let mut running = agent.start()?;
    running
        .wait_for("two members", || kafka.ask(&["members", "static"]).is_ok_and(|members| members == 2))?;
    running.terminate().map(drop)
}

#[test]
fn a_loss_to_retention_is_still_in_the_verdict_after_the_agent_has_stopped() -> Result<()> {
    let (kafka, agent) =
        on_topic(CHANNEL, "expired", 1, "agent.sources\nagent.channels.ch.parseAsFlumeEvent = false")?;
    kafka.produce("expired", &workload::lines(0..10))?;
    agent.run_until_idle()?;
    kafka.produce("expired", &workload::lines(10..30))?;
    kafka.ask(&["expire", "expired", "17"])?;
    agent.start_with(&["--until-idle"])?.finish_with(&[4])?;
    let verdict = &agent.status()?["verdict"];
    assert_eq!(verdict["headline"], "channel ch: It LOST 7 events (lost_to_retention).", "{verdict}");
    Ok(())
}

#[test]
fn latest_passes_over_nothing_that_the_channel_wrote_before_its_sink_could_read() -> Result<()> {
    let changes =
        format!("{CHANNEL}.parseAsFlumeEvent = false\n{CHANNEL}.kafka.consumer.auto.offset.reset = latest");
    let (kafka, agent) = on_topic(CHANNEL, "own-latest", 1, &changes)?;
    kafka.produce("own-latest", "old\n")?;
    agent.write("in/a.log", "new\n")?;
    let to_files = agent.read("flume.conf")?;
    let unreachable = format!(
        "agent.sinks.sink.hdfs.\nagent.sinks.sink.type = avro\nagent.sinks.sink.hostname = 127.0.0.1
         agent.sinks.sink.port = {}",
        free_port()?
    );
    agent.configure(amend(&to_files, &unreachable))?;
    let mut running = agent.start()?;
    running.wait_for("the writer", || kafka.ask(&["end", "own-latest"]).is_ok_and(|end| end == 2))?;
    running.wait_for_log("refused")?;
    running.terminate()?;

    agent.configure(to_files)?;
    agent.run_until_idle()?;
    assert_eq!(agent.lines("out"), ["new"]);
    Ok(())
}

#[test]
fn latest_passes_over_nothing_of_a_topic_that_is_created_after_the_start() -> Result<()> {
    let kafka = Kafka::shared()?;
    let changes = format!("{CHANNEL}.kafka.consumer.auto.offset.reset = latest");
    let agent = Agent::new(config(kafka, CHANNEL, "unborn", &changes))?;
    agent.write("in/a.log", workload::lines(0..100))?;
    let mut running = agent.start()?;
    running.wait_for_log("topic unborn does not exist; waiting for it")?;
    kafka.create("unborn", 2)?;
    running.wait_for("the offsets", || kafka.committed("unborn").is_ok_and(|sum| sum == 100))?;
    running.terminate()?;
    Audit::of_folder(100, agent.path("out"))?.exactly_once()
}
