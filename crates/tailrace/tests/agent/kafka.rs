//! What `check` says about Kafka configurations. Nothing here connects.

use tailrace_testkit::{Agent, Result, amend};

const RELAY: &str = "a.sources = r\na.channels = c\na.sinks = k
a.sources.r.type = org.apache.flume.source.kafka.KafkaSource\na.sources.r.channels = c
a.sources.r.kafka.bootstrap.servers = 127.0.0.1:1\na.sources.r.topic = in\na.sources.r.groupId = g
a.channels.c.type = file
a.sinks.k.type = org.apache.flume.sink.kafka.KafkaSink\na.sinks.k.channel = c
a.sinks.k.brokerList = 127.0.0.1:1\na.sinks.k.topic = out\na.sinks.k.requiredAcks = -1\n";

fn check(changes: &str) -> Result<(bool, String)> {
    let output = Agent::new(amend(RELAY, changes))?.command(["check", "-f", "flume.conf"]).output()?;
    Ok((output.status.success(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

#[test]
fn a_topic_header_that_overrides_the_sinks_topic_is_warned_of() -> Result<()> {
    const WARNING: &str = "the topic that they were read from";
    let (is_valid, said) = check("")?;
    assert!(is_valid && said.contains(WARNING), "{said}");
    assert!(check("a.sinks.k.allowTopicOverride = true")?.1.contains("events go back to the topic"));
    for cure in [
        "a.sources.r.setTopicHeader = false",
        "a.sinks.k.allowTopicOverride = false",
        "a.sinks.k.topicHeader = to",
    ] {
        assert!(!check(cure)?.1.contains(WARNING), "{cure}");
    }
    Ok(())
}

#[test]
fn guarantees_follow_exactly_once_and_where_offsets_are_held() -> Result<()> {
    let shared = "a.channels.c.type = kafka\na.channels.c.brokerList = 127.0.0.1:1\n";
    let exact = "a.channels.c.exactlyOnce = true\n";
    let files = "a.sinks.k.\na.sinks.k.type = hdfs\na.sinks.k.channel = c\na.sinks.k.hdfs.path = file:///out";
    for (changes, expected) in [
        (String::new(), "at-least-once"),
        ("a.sinks.k.exactlyOnce = true".to_owned(), "exactly-once"),
        (format!("{shared}a.sinks"), "without exactlyOnce"),
        (format!("{shared}{exact}a.sinks.k.exactlyOnce = true"), "a new owner fences the last"),
        (format!("{shared}{exact}{files}"), "exact across a restart"),
    ] {
        let (is_valid, said) = check(&changes)?;
        assert!(is_valid && said.contains(expected) && !said.contains("has no sink"), "{changes}\n{said}");
    }
    Ok(())
}
