//! Topics that come late, keys that are not text, and events that Kafka can never take.

use tailrace_testkit::kafka::Kafka;
use tailrace_testkit::{Agent, Audit, Result, amend, workload};

use super::{CHANNEL, SINK, SOURCE, config, on_topic};

#[test]
fn topics_that_appear_later_are_read_from_their_start_by_default() -> Result<()> {
    let kafka = Kafka::shared()?;
    let with_reset = config(kafka, SOURCE, "late", &format!("{SOURCE}.kafka.topics.regex = late-[0-9]"));
    let agent = Agent::new(amend(&with_reset, &format!("{SOURCE}.kafka.consumer.auto.offset.reset")))?;
    assert!(!agent.read("flume.conf")?.contains("auto.offset.reset"));
    let fill =
        |topic, lines| kafka.create(topic, 1).and_then(|()| kafka.produce(topic, &workload::lines(lines)));

    fill("late-0", 0..10)?;
    let mut running = agent.start()?;
    running.wait_for_log("reading partition late-0-0 from offset 10")?;
    fill("late-1", 10..20)?;
    running.wait_for_log("reading partition late-1-0 from offset 0")?;
    running.terminate()?;
    fill("late-2", 20..30)?;
    agent.run_until_idle()?;
    let audit = Audit::of_folder(30, agent.path("out"))?;
    assert_eq!((audit.lost, audit.repeated), (10, 0), "only what preceded the first start is skipped");
    Ok(())
}

#[test]
fn events_above_the_buffer_or_far_in_the_future_are_dead_letters() -> Result<()> {
    let changes = "agent.sources.src.interceptors = t
        agent.sources.src.interceptors.t.type = regex_extractor
        agent.sources.src.interceptors.t.regex = ^([0-9]+)
        agent.sources.src.interceptors.t.serializers = s
        agent.sources.src.interceptors.t.serializers.s.name = time
        agent.sinks.sink.timestampHeader = time
        agent.sinks.sink.kafka.producer.buffer.memory = 1024";
    let (kafka, agent) = on_topic(SINK, "unfit", 1, changes)?;
    agent.write("in/a.log", format!("first\n{}\n99999999999999\nlast\n", "x".repeat(1500)))?;
    let log = agent.run_until_idle()?;
    assert_eq!(kafka.records("unfit")?.len(), 2, "{log}");
    Ok(())
}

#[test]
fn an_event_without_a_key_is_a_dead_letter_on_a_compacted_topic() -> Result<()> {
    let kafka = Kafka::shared()?;
    kafka.ask(&["create", "compacted", "1", "cleanup.policy=compact"])?;
    let changes = "agent.sources.src.interceptors = k
        agent.sources.src.interceptors.k.type = regex_extractor
        agent.sources.src.interceptors.k.regex = ^([0-9]+)
        agent.sources.src.interceptors.k.serializers = s
        agent.sources.src.interceptors.k.serializers.s.name = key
        agent.sinks.sink.exactlyOnce = true";
    let agent = Agent::new(config(kafka, SINK, "compacted", changes))?;
    agent.write("in/a.log", "1 first\nno key\n2 last\n")?;
    let log = agent.run_until_idle()?;
    assert_eq!(kafka.records("compacted")?.len(), 2, "{log}");
    Ok(())
}

#[test]
fn binary_keys_and_record_headers_pass_unchanged() -> Result<()> {
    let kafka = Kafka::shared()?;
    for topic in ["binary-in", "binary-channel", "binary-direct", "binary-shared"] {
        kafka.create(topic, 1)?;
    }
    kafka.ask(&["produce-binary", "binary-in"])?;
    let shared = kafka.component(CHANNEL, "binary-channel");
    for (output, channel) in [("binary-direct", ""), ("binary-shared", &shared)] {
        let changes = format!(
            "{}
            {channel}
            {SOURCE}.setTopicHeader = false
            {SOURCE}.header.trace = trace
            {SINK}.header.trace = trace",
            kafka.component(SINK, output)
        );
        let relay = config(kafka, SOURCE, "binary-in", &changes);
        let agent = Agent::new(amend(&relay, &format!("{SOURCE}.kafka.consumer.group.id = {output}")))?;
        let mut running = agent.start()?;
        running.wait_for("every record", || kafka.ask(&["end", output]).is_ok_and(|end| end >= 256))?;
        running.terminate()?;
        assert_eq!(kafka.ask(&["count-binary", output])?, 256, "{output}");
    }
    Ok(())
}
