//! The sink against librdkafka's mock cluster.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use tailrace_core::plan::SinkPlan;
use tailrace_core::sink::{Checkpoint, Intent, Prepared, Sink, Span, Urgency};
use tailrace_core::testing::{MemoryRecorder, SimHost, configure, sink_context};
use tailrace_core::{Batch, BatchBuilder, Result};

use super::COMPONENT;

struct Kafka {
    cluster: MockCluster<'static, DefaultProducerContext>,
    client: BaseConsumer,
}

impl Kafka {
    /// A cluster with the topics `in`, `out` and `other`.
    fn start() -> Self {
        let cluster = MockCluster::new(1).unwrap();
        for topic in ["in", "out", "other"] {
            cluster.create_topic(topic, 1, 1).unwrap();
        }
        let mut config = rdkafka::ClientConfig::new();
        let client = config.set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
        Self { cluster, client }
    }

    fn plan(&self, keys: &[(&str, &str)]) -> Result<SinkPlan> {
        let servers = self.cluster.bootstrap_servers();
        configure(&COMPONENT, &[&[("kafka.bootstrap.servers", &*servers)], keys].concat())
    }

    /// How many records `in`, `out` and `other` have.
    fn sizes(&self) -> [i64; 3] {
        let end = |topic| self.client.fetch_watermarks(topic, 0, Duration::from_secs(120)).unwrap().1;
        ["in", "out", "other"].map(end)
    }
}

fn open(plan: &SinkPlan) -> Result<Box<dyn Sink>> {
    (plan.open)(sink_context(SimHost::new(0)))
}

/// An event for each of these topics.
fn addressed_to(topics: &[&str]) -> Batch {
    let mut builder = BatchBuilder::default();
    for topic in topics {
        builder.push(b"event");
        builder.header("topic", topic);
    }
    builder.finish()
}

fn deliver(sink: &mut dyn Sink, batch: &Batch) -> Result<()> {
    let mut recorder = MemoryRecorder::default();
    sink.write(batch, &mut recorder)?;
    sink.prepare(&Checkpoint::default(), false, &mut recorder).map(drop)
}

#[test]
fn an_unusable_configured_topic_is_an_outage_and_does_not_repeat_its_neighbours_at_every_retry() -> Result<()>
{
    let kafka = Kafka::start();
    let plan = kafka.plan(&[("kafka.topic", "other")])?;
    let set_error = |error| kafka.cluster.topic_error("other", error).unwrap();
    set_error(RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED);
    deliver(&mut *open(&plan)?, &addressed_to(&["other"])).unwrap_err();

    // Earlier events are committed at once, so that the next failure does not take them back.
    let (mut sink, mut recorder) = (open(&plan)?, MemoryRecorder::default());
    sink.write(&addressed_to(&["in"]), &mut recorder)?;
    assert_eq!(sink.poll(false, &mut recorder)?, Urgency::Now);
    sink.prepare(&Checkpoint::default(), false, &mut recorder)?;

    let mixed = addressed_to(&["out", "other"]);
    for _ in 0..3 {
        let error = deliver(&mut *open(&plan)?, &mixed).unwrap_err().to_string();
        assert!(error.contains("topic other: it does not exist"), "{error}");
    }
    set_error(RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR);

    // The topic is there, but refuses the write.
    let refusal = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED];
    kafka.cluster.request_errors(RDKafkaApiKey::Produce, &refusal);
    let error = deliver(&mut *open(&plan)?, &mixed).unwrap_err().to_string();
    assert!(error.contains("topic other"), "{error}");
    assert_eq!(kafka.sizes(), [1, 0, 0]);

    let mut sink = open(&plan)?;
    deliver(&mut *sink, &mixed)?;
    assert_eq!(kafka.sizes(), [1, 1, 1]);
    sink.write(&mixed, &mut recorder)?;
    assert_eq!(sink.poll(false, &mut recorder)?, Urgency::Normal);
    Ok(())
}

/// Sends events for a missing and a forbidden topic between two good ones.
fn rejects_events_for_unusable_topics(keys: &[(&str, &str)]) -> Result<()> {
    let kafka = Kafka::start();
    for (topic, error) in [
        ("missing", RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART),
        ("secret", RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED),
    ] {
        kafka.cluster.topic_error(topic, error).unwrap();
    }
    let plan = kafka.plan(keys)?;
    let reasons = |topics: &[&str]| -> Result<Vec<String>> {
        let (mut sink, mut recorder) = (open(&plan)?, MemoryRecorder::default());
        sink.write(&addressed_to(topics), &mut recorder)?;
        let checkpoint = Checkpoint { number: 1, ..Checkpoint::default() };
        let prepared = sink.prepare(&checkpoint, false, &mut recorder)?;
        sink.commit(&Intent { checkpoint, prepared })?;
        Ok(recorder.rejected.into_iter().map(|(_, why)| why).collect())
    };
    assert_eq!(
        reasons(&["missing", "out", "secret", "other"])?,
        ["its topic missing does not exist", "this client may not write to its topic secret"]
    );
    // A transaction's end has an offset too.
    let size = if plan.holds_offsets { 2 } else { 1 };
    assert_eq!(kafka.sizes(), [0, size, size]);

    kafka.cluster.topic_error("missing", RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
    assert_eq!(reasons(&["missing", "created-on-demand"])?, [""; 0]);
    Ok(())
}

#[test]
fn an_event_whose_header_names_an_unusable_topic_is_rejected() -> Result<()> {
    rejects_events_for_unusable_topics(&[("kafka.topic", "in")])
}

#[test]
fn an_event_whose_escapes_make_an_unusable_topic_is_rejected_in_a_transaction() -> Result<()> {
    let template = [("kafka.topic", "%{topic}"), ("topicHeader", "none")];
    rejects_events_for_unusable_topics(&[template, [("exactlyOnce", "true"), ("markerTopic", "in")]].concat())
}

#[test]
fn a_cluster_that_does_not_answer_rejects_no_event() -> Result<()> {
    let kafka = Kafka::start();
    let (mut sink, mut recorder) = (open(&kafka.plan(&[])?)?, MemoryRecorder::default());
    deliver(&mut *sink, &addressed_to(&["out"]))?;
    kafka.cluster.broker_down(1).unwrap();
    let error = sink.write(&addressed_to(&["other"]), &mut recorder).unwrap_err();
    assert!(error.is_retryable() && error.to_string().contains("cannot reach Kafka"), "{error}");
    assert_eq!(recorder.rejected, []);
    Ok(())
}

#[test]
fn a_transaction_follows_the_writes_whatever_the_spans() -> Result<()> {
    let kafka = Kafka::start();
    let servers = kafka.cluster.bootstrap_servers();
    let keys = [("kafka.bootstrap.servers", &*servers), ("kafka.topic", "out"), ("exactlyOnce", "true")];
    let (mut sink, mut recorder) = (open(&configure(&COMPONENT, &keys)?)?, MemoryRecorder::default());

    // A window gives out its results when time passes, in a checkpoint that took nothing.
    sink.write(&Batch::of(["a window's result"]), &mut recorder)?;
    let checkpoint = Checkpoint { number: 1, ..Checkpoint::default() };
    let prepared = sink.prepare(&checkpoint, false, &mut recorder)?;
    assert!(!prepared.value.is_empty() && prepared.changes.contains_key("marker"));
    sink.commit(&Intent { checkpoint, prepared })?;

    // A filter drops every event. The remembered marker must stay as it is.
    let checkpoint =
        Checkpoint { number: 2, previous: 1, spans: vec![Span { partition: 0, start: 0, end: 5 }] };
    let prepared = sink.prepare(&checkpoint, false, &mut recorder)?;
    assert_eq!(prepared, Prepared::default());
    sink.commit(&Intent { checkpoint, prepared })
}

#[test]
fn a_cluster_that_refuses_idempotence_gets_the_events_without_unless_it_was_asked_for() -> Result<()> {
    let kafka = Kafka::start();
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED; 100];
    kafka.cluster.request_errors(RDKafkaApiKey::InitProducerId, &refusals);
    for (keys, delivers) in [(&[][..], true), (&[("kafka.producer.enable.idempotence", "true")][..], false)] {
        let plan = kafka.plan(keys)?;
        let error = deliver(&mut *open(&plan)?, &addressed_to(&["out"])).unwrap_err();
        assert!(error.is_retryable() && error.to_string().contains("IdempotentWrite"), "{error}");
        assert_eq!(deliver(&mut *open(&plan)?, &addressed_to(&["out"])).is_ok(), delivers);
    }
    assert_eq!(kafka.sizes(), [0, 1, 0]);
    Ok(())
}

#[test]
fn a_partition_without_a_leader_neither_repeats_nor_holds_up_events_that_can_go_elsewhere() -> Result<()> {
    let kafka = Kafka::start();
    kafka.cluster.create_topic("wide", 2, 1).unwrap();
    kafka.cluster.partition_leader("wide", 1, None).unwrap();
    let plan = kafka.plan(&[("kafka.topic", "wide"), ("partitionIdHeader", "to")])?;
    // A client would remember that the partition has no leader.
    let size = |partition| {
        let mut config = rdkafka::ClientConfig::new();
        let client: BaseConsumer =
            config.set("bootstrap.servers", kafka.cluster.bootstrap_servers()).create().unwrap();
        client.fetch_watermarks("wide", partition, Duration::from_secs(120)).unwrap().1
    };

    for _ in 0..20 {
        deliver(&mut *open(&plan)?, &Batch::of(["anywhere"]))?;
    }
    assert_eq!(size(0), 20);

    let mut builder = BatchBuilder::default();
    for (offset, partition) in [(0, "0"), (1, "1"), (2, "0")] {
        builder.push_at(b"pinned", offset);
        builder.header("to", partition);
    }
    let pinned = builder.finish();
    for _ in 0..2 {
        let error = deliver(&mut *open(&plan)?, &pinned).unwrap_err().to_string();
        assert!(error.contains("topic wide: its partition 1 has no leader. An event whose key"), "{error}");
    }
    kafka.cluster.partition_leader("wide", 1, Some(1)).unwrap();
    deliver(&mut *open(&plan)?, &pinned)?;
    assert_eq!([0, 1].map(size), [22, 1]);

    // Events that come again after their checkpoint are new ones.
    deliver(&mut *open(&plan)?, &pinned)?;
    assert_eq!([0, 1].map(size), [24, 2]);
    Ok(())
}
