//! The Kafka source's cursors, the sink's marker, and both halves of the channel's journal.
//!
//! Each fixture has a topic of its own name. No group offsets are restored, so only the fixture says where to go on.

use tailrace_testkit::kafka::Kafka;
use tailrace_testkit::release::{Fixture, LOG, lines, sorted, varint};
use tailrace_testkit::{PATIENCE, Result, poll};

/// Creates a topic with one partition, and returns its id. That has all its 32 hexadecimal digits and 19 bytes as
/// a varint, so that one id can take the place of another.
fn create(kafka: &Kafka, topic: &str) -> Result<u128> {
    loop {
        kafka.create(topic, 1)?;
        let half = |half| poll("the topic's id", PATIENCE, || Ok(kafka.ask(&["id", topic, half]).ok()));
        let id = u128::from(half("high")?) << 64 | u128::from(half("low")?);
        if id >= 1 << 126 {
            return Ok(id);
        }
        kafka.ask(&["delete", topic])?;
        poll("the topic to go", PATIENCE, || Ok(kafka.ask(&["id", topic, "high"]).err()))?;
    }
}

/// The release delivered ten records, and was killed in its commit of ten more.
fn reading_goes_on(topic: &str) -> Result<()> {
    let kafka = Kafka::shared()?;
    let id = create(kafka, topic)?;
    let mut fixture = Fixture::open(topic, |old| {
        old.use_server(&kafka.servers)?;
        old.write("topic-id", format!("{id:x}"))?;
        kafka.produce(topic, &lines(0..10))?;
        old.run_until_idle()?;
        kafka.produce(topic, &lines(10..20))?;
        old.kill_in_commit()
    })?;
    assert!(fixture.unsettled("ch", "sink").is_ok() && fixture.lines("out").len() == 20);
    if fixture.is_restored() {
        kafka.produce(topic, &lines(0..20))?;
        let former = fixture.read("topic-id")?;
        fixture.replace(former.as_bytes(), format!("{id:x}").as_bytes())?;
        fixture.replace(&varint(u128::from_str_radix(&former, 16)?), &varint(id))?;
    }

    fixture.use_server(&kafka.servers)?;
    kafka.produce(topic, &lines(20..30))?;
    fixture.carry_on()?;
    assert_eq!(fixture.published("out")?, sorted(&lines(0..30)));
    assert_eq!(fixture.inspect()?["ch"]["sinks"]["sink"]["counts"]["delivered"], 30);
    assert_eq!(kafka.committed(topic)?, 30);
    Ok(())
}

#[test]
fn the_source_goes_on_from_its_cursor() -> Result<()> {
    reading_goes_on("kafka-source")
}

#[test]
fn the_channel_settles_what_a_sink_took_and_goes_on_after_it() -> Result<()> {
    reading_goes_on("kafka-take")
}

/// The release committed ten lines, and was killed before it committed the transaction of ten more.
fn writing_goes_on(topic: &str, sink: &str) -> Result<()> {
    let kafka = Kafka::shared()?;
    kafka.create(topic, 1)?;
    let mut fixture = Fixture::open(topic, |old| {
        old.use_server(&kafka.servers)?;
        old.feed(LOG, lines(0..10))?;
        old.run_until_idle()?;
        old.feed(LOG, lines(10..20))?;
        old.kill_in_commit()?;
        let group = format!("tailrace.{}.{sink}", old.inspect()?["ch"]["id"].as_str().unwrap());
        old.write("marker", format!("{group} {}", kafka.committed(&group)?)).map(drop)
    })?;
    assert_eq!(fixture.unsettled("ch", sink)?, 10);
    if fixture.is_restored() {
        kafka.produce(topic, &lines(0..10))?;
        let marker = fixture.read("marker")?;
        let (group, checkpoint) = marker.split_once(' ').unwrap();
        kafka.ask(&["commit", topic, checkpoint, "-", group])?;
    }

    fixture.use_server(&kafka.servers)?;
    fixture.append(LOG, lines(20..30))?;
    fixture.carry_on()?;
    kafka.with_file("dump", topic, &fixture.path("values"))?;
    assert_eq!(fixture.read("values")?, lines(0..30));
    Ok(())
}

#[test]
fn the_sinks_marker_settles_its_intent() -> Result<()> {
    writing_goes_on("kafka-sink", "sink")
}

#[test]
fn the_channels_journal_reaches_the_topic() -> Result<()> {
    writing_goes_on("kafka-journal", "ch.writer")
}
