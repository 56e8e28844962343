use std::net::{TcpListener, TcpStream};

use tailrace_testkit::kafka::{JARS, Kafka};
use tailrace_testkit::{Agent, Java, Result, Signal, amend, free_port, run, wait_for, workload};

use super::{SINK, SOURCE, config, on_topic};

const EXACT: &str = "agent.sinks.sink.exactlyOnce = true\n";

#[test]
fn a_relay_does_not_write_into_its_input_but_does_into_a_namesake() -> Result<()> {
    let (kafka, agent) = on_topic(SOURCE, "relay-in", 1, "")?;
    kafka.create("relay-out", 1)?;
    let relay = amend(&agent.read("flume.conf")?, &kafka.component(SINK, "relay-out"));
    let sizes = || ["relay-in", "relay-out"].map(|topic| kafka.records(topic).map(|all| all.len()).ok());
    for (round, changes) in [(1, ""), (2, EXACT)] {
        kafka.produce("relay-in", "one\ntwo\n")?;
        agent.configure(amend(&relay, changes))?;
        agent.run_until_idle()?;
        assert_eq!(sizes(), [Some(2 * round); 2]);
    }

    // A topic that is made again has another id, as one of the same name on another cluster has.
    kafka.produce("relay-in", "mirrored\n")?;
    agent.configure(amend(&relay, "agent.sinks"))?;
    agent.run_until_idle()?;
    kafka.ask(&["delete", "relay-in"])?;
    kafka.create("relay-in", 1)?;
    agent.configure(amend(&relay, "agent.sources"))?;
    agent.run_until_idle()?;
    assert_eq!(sizes(), [Some(1), Some(4)]);
    Ok(())
}

#[test]
fn keys_land_where_the_java_client_puts_them() -> Result<()> {
    let changes = "agent.sources.src.interceptors = k s
        agent.sources.src.interceptors.k.type = regex_extractor
        agent.sources.src.interceptors.k.regex = (.+)
        agent.sources.src.interceptors.k.serializers = s
        agent.sources.src.interceptors.k.serializers.s.name = key
        agent.sources.src.interceptors.s.type = static
        agent.sources.src.interceptors.s.key = from
        agent.sources.src.interceptors.s.value = java
        agent.sinks.sink.header.from = origin";
    let (kafka, agent) = on_topic(SINK, "keyed", 7, changes)?;
    let input = agent.write("in/a.log", (0..200).map(|n| format!("ключ{n}\n")).collect::<String>())?;
    agent.run_until_idle()?;
    kafka.create("keyed-java", 7)?;
    kafka.with_file("produce-keyed", "keyed-java", &input)?;
    let [mut ours, mut javas] = [kafka.records("keyed")?, kafka.records("keyed-java")?];
    ours.sort();
    javas.sort();
    assert_eq!((ours.len(), &ours), (200, &javas));
    Ok(())
}

#[test]
fn transactions_survive_a_kill_and_a_stop_beyond_their_timeout() -> Result<()> {
    let changes = "agent.sinks.sink.checkpointInterval = 2s\nagent.sinks.sink.kafka.producer.transaction.timeout.ms = 3000";
    // The stop must come within a checkpoint, so no other test may hold up the client that watches for it.
    let kafka = Kafka::start(Java::with(&JARS)?)?;
    kafka.create("exact", 3)?;
    let agent = Agent::new(config(&kafka, SINK, "exact", &format!("{EXACT}{changes}")))?;
    agent.mkdir("in")?;
    kafka.with_file("follow", "exact", &agent.mkdir("seen")?)?;
    let mut sent = 0;
    let mut send = || {
        sent += 5000;
        agent.append("in/a.log", workload::lines(sent - 5000..sent))
    };
    // Committed records have been seen, and the next ones are in the broker's log, undecided.
    let mut open_a_transaction = |delivered: usize| {
        let mut running = agent.start()?;
        send()?;
        running.wait_for("a commit", || agent.lines("seen").len() >= delivered)?;
        let end = kafka.ask(&["end", "exact"])?;
        send()?;
        running.wait_for("more records", || kafka.ask(&["end", "exact"]).is_ok_and(|now| now > end + 10))?;
        Result::<_>::Ok(running)
    };
    open_a_transaction(5000)?.kill()?;
    let mut frozen = open_a_transaction(15_000)?;
    frozen.signal(Signal::STOP)?;
    // Reading to the end waits until the broker has aborted the transaction.
    assert!(kafka.audit(20_000, "exact")?.lost > 0);
    frozen.signal(Signal::CONT)?;
    frozen.wait_for("the rest", || agent.lines("seen").len() >= 20_000)?;
    frozen.terminate()?;
    kafka.audit(20_000, "exact")?.exactly_once()
}

#[test]
fn a_restored_channel_stops_the_sink_until_its_marker_is_deleted() -> Result<()> {
    let changes = format!("{EXACT}agent.sinks.sink.transactionalIdPrefix = restored");
    let (kafka, agent) = on_topic(SINK, "restored", 1, &changes)?;
    agent.write("in/a.log", workload::lines(0..10))?;
    agent.run_until_idle()?;
    run(std::process::Command::new("cp").arg("-a").args([agent.path("state"), agent.path("backup")]))?;
    agent.append("in/a.log", workload::lines(10..20))?;
    agent.run_until_idle()?;
    std::fs::remove_dir_all(agent.path("state"))?;
    std::fs::rename(agent.path("backup"), agent.path("state"))?;

    let error = agent.run_until_idle().expect_err("the marker is ahead of the channel");
    assert!(error.to_string().contains("are a copy or were restored"), "{error}");
    kafka.audit(20, "restored")?.exactly_once()?;
    kafka.ask(&["forget", "restored."])?;
    assert!(agent.run_until_idle()?.contains("has expired or was deleted"));
    assert_eq!(kafka.audit(20, "restored")?.repeated, 10);
    Ok(())
}

#[test]
fn records_above_the_clients_or_the_topics_limit_are_dead_letters() -> Result<()> {
    let kafka = Kafka::shared()?;
    kafka.ask(&["create", "small", "1", "max.message.bytes=20000"])?;
    let changes = format!("{EXACT}agent.sinks.sink.kafka.producer.max.request.size = 100000");
    let agent = Agent::new(config(kafka, SINK, "small", &changes))?;
    let large = ["x".repeat(30_000), "y".repeat(200_000)].join("\n") + "\n";
    agent.write("in/a.log", workload::lines(0..500) + &large + &workload::lines(500..1000))?;
    agent.run_until_idle()?;
    let listed = String::from_utf8(run(&mut agent.command(["dead-letters", "list", "-f", "flume.conf"]))?)?;
    assert_eq!(listed.matches("bytes is above").count(), 2, "{listed}");
    kafka.audit(1000, "small")?.exactly_once()
}

#[test]
fn a_broker_that_is_down_is_reported_once_and_used_when_it_is_up() -> Result<()> {
    let port = free_port()?;
    let (kafka, agent) =
        on_topic(SINK, "late", 1, &format!("{SINK}.kafka.bootstrap.servers = 127.0.0.1:{port}"))?;
    agent.write("in/a.log", workload::lines(0..100))?;
    let mut running = agent.start()?;
    running.wait_for_log("cannot reach Kafka")?;
    let door = TcpListener::bind(("127.0.0.1", port))?;
    std::thread::spawn(move || {
        for client in door.incoming() {
            let (client, broker) = (client?, TcpStream::connect(&kafka.servers)?);
            for (mut from, mut to) in [(client.try_clone()?, broker.try_clone()?), (broker, client)] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
        std::io::Result::Ok(())
    });
    running.wait_for_log("working again")?;
    wait_for("every line", || kafka.audit(100, "late").is_ok_and(|audit| audit.exactly_once().is_ok()))?;
    let log = running.terminate()?;
    assert!(log.matches("cannot reach Kafka").count() == 1 && log.contains("Connection refused"), "{log}");
    Ok(())
}

#[test]
fn a_commit_in_doubt_without_its_marker_stops_the_sink() -> Result<()> {
    let changes = format!(
        "{EXACT}{SINK}.transactionalIdPrefix = doubt\n{SINK}.checkpointInterval = 0\n{SINK}.markerTopic = doubt-markers"
    );
    let (kafka, agent) = on_topic(SINK, "doubt", 1, &changes)?;
    kafka.create("doubt-markers", 1)?;
    let mut sent = 0;
    let error = loop {
        assert!(sent < 600_000, "no kill has left a commit open");
        agent.append("in/a.log", workload::lines(sent..sent + 20_000))?;
        sent += 20_000;
        let (before, mut running) = (kafka.ask(&["end", "doubt"])?, agent.start()?);
        running.wait_for("records", || kafka.ask(&["end", "doubt"]).is_ok_and(|end| end > before + 2000))?;
        running.kill()?;
        kafka.ask(&["delete", "doubt-markers"])?;
        kafka.create("doubt-markers", 1)?;
        if let Err(error) = agent.run_until_idle() {
            break error;
        }
    };
    assert!(error.to_string().contains("cannot tell whether checkpoint"), "{error}");
    agent.configure(agent.read("flume.conf")? + "agent.sinks.sink.onLostMarker = resend\n")?;
    agent.run_until_idle()?;
    kafka.audit(sent, "doubt")?.at_least_once()
}
