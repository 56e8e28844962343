//! The RocketMQ source's cursor.

use tailrace_testkit::Result;
use tailrace_testkit::release::{Fixture, lines, sorted, varint};
use tailrace_testkit::rocketmq::RocketMq;

const TOPIC: &str = "upgraded";

/// No group offset is restored, so only the fixture says where to go on.
pub fn the_source_goes_on_from_its_cursor(mq: &RocketMq) -> Result<()> {
    mq.create(TOPIC, 1, &["a"])?;
    mq.produce(TOPIC, &lines(0..10))?;
    // The cursor knows its queue by the time at which the broker stored the last message that was read.
    let stored_ms = mq.ask(&["stored", TOPIC, "9"])?;
    let mut fixture = Fixture::open("rocketmq", |old| {
        old.use_server(mq.name_server())?;
        old.write("stored-ms", stored_ms.to_string())?;
        old.run_until_idle().map(drop)
    })?;
    // A signed number is stored doubled.
    let [former, present] =
        [fixture.read("stored-ms")?.parse()?, stored_ms].map(|ms| varint(2 * u128::from(ms)));
    fixture.replace(&former, &present)?;

    fixture.use_server(mq.name_server())?;
    mq.produce(TOPIC, &lines(10..20))?;
    fixture.carry_on()?;
    assert_eq!(fixture.published("out")?, sorted(&lines(0..20)));
    let counts = &fixture.inspect()?["ch"]["sources"]["src"]["counts"];
    assert!(counts["restarted_queues"].is_null() && fixture.delivered("ch")? == 20, "{counts}");
    Ok(())
}
