//! The sources that read from a broker, in the conformance suite. Each story has a topic of its own, and a group
//! of that name.

use std::ops::Range;

use tailrace_conformance::Result;
use tailrace_conformance::source::{Subject, check};
use tailrace_core::plan::{Registry, SourcePlan};
use tailrace_core::testing::configure;
use tailrace_testkit::kafka::Kafka;
use tailrace_testkit::rocketmq::{self, Access, RocketMq};

struct Topics<'a, Broker> {
    broker: &'a Broker,
    made: u32,
}

impl<Broker> Topics<'_, Broker> {
    fn newest(&self) -> String {
        format!("source-suite-{}", self.made)
    }
}

fn lines(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

impl Subject for Topics<'_, Kafka> {
    fn plan(&mut self) -> Result<SourcePlan> {
        self.made += 1;
        let topic = self.newest();
        self.broker.create(&topic, 1)?;
        let mut registry = Registry::default();
        tailrace_kafka::register(&mut registry);
        let keys = [
            ("kafka.bootstrap.servers", self.broker.servers.as_str()),
            ("kafka.topics", &topic),
            ("kafka.consumer.group.id", &topic),
            ("kafka.consumer.auto.offset.reset", "earliest"),
        ];
        Ok(configure(&registry.sources[0], &keys)?)
    }

    fn feed(&self, numbers: Range<u64>) -> Result {
        Ok(self.broker.produce(&self.newest(), &lines(numbers))?)
    }
}

impl Subject for Topics<'_, RocketMq> {
    fn plan(&mut self) -> Result<SourcePlan> {
        self.made += 1;
        let topic = self.newest();
        self.broker.create(&topic, 1, &["a"])?;
        let mut registry = Registry::default();
        tailrace_rocketmq::register(&mut registry);
        let keys = [self.broker.keys(&topic), vec![("consumerGroup", &topic)]].concat();
        Ok(configure(&registry.sources[0], &keys)?)
    }

    fn feed(&self, numbers: Range<u64>) -> Result {
        Ok(self.broker.produce(&self.newest(), &lines(numbers))?)
    }
}

#[test]
fn the_kafka_source_conforms() -> Result {
    check(&mut Topics { broker: Kafka::shared()?, made: 0 })
}

#[test]
fn the_rocketmq_source_conforms() -> Result {
    if !rocketmq::is_isolated() {
        let this_test = "source_suite::the_rocketmq_source_conforms";
        return Ok(rocketmq::run_isolated([this_test, "--exact", "--nocapture"])?);
    }
    check(&mut Topics { broker: &RocketMq::start(&["a"], Access::Open)?, made: 0 })
}
