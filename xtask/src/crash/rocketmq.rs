//! Crash runs into RocketMQ and out of it.

use std::ffi::OsString;

use anyhow::Result;
use tailrace_testkit::rocketmq::{self, Access, RocketMq};
use tailrace_testkit::{BASELINE, amend};

use super::consumer::{Broker, kill_and_audit};
use super::kills::Kills;
use crate::input::Format;
use crate::scenario::{Run, Scenario};

const KILLS: u64 = 10;
const TOPIC: &str = "events";
const BROKER: &str = "a";

pub const ALL: &[Scenario] = &[
    Scenario {
        name: "rocketmq-sink",
        about: "taildir to RocketMQ: 10 kills and a broker's",
        lines: 500_000,
        format: Format::Text,
        run: |run| with_broker(run, "rocketmq-sink", into_rocketmq),
    },
    Scenario {
        name: "rocketmq-source",
        about: "RocketMQ to a file channel to text: 10 kills and a broker's",
        lines: 500_000,
        format: Format::Text,
        run: |run| with_broker(run, "rocketmq-source", out_of_rocketmq),
    },
];

/// Runs the scenario again in a network namespace, and there runs `story`.
fn with_broker(run: &mut Run, name: &str, story: fn(&mut Run, RocketMq) -> Result<()>) -> Result<()> {
    if rocketmq::is_isolated() {
        let mq = RocketMq::start(&[BROKER], Access::Open)?;
        mq.create(TOPIC, 4, &[BROKER])?;
        return story(run, mq);
    }
    let binary = run.agent("agent", "")?.command(["agent"]).get_program().to_owned();
    let mut args = Vec::from(["crash", name, "--lines", &run.input.lines.to_string()].map(OsString::from));
    args.extend(["--binary".into(), binary, "--input".into(), run.input.path.clone().into()]);
    args.extend(run.options.seed.map(|seed| format!("--seed={seed}").into()));
    let outcome = rocketmq::run_isolated(args);
    let figure = outcome.as_ref().map_or_else(ToString::to_string, |()| "every target above met".into());
    run.judge("in its own network", figure, "passes", outcome.is_ok());
    Ok(())
}

fn into_rocketmq(run: &mut Run, mut mq: RocketMq) -> Result<()> {
    let agent = run.agent("agent", &amend(BASELINE, &mq.component("agent.sinks.sink", TOPIC)))?;
    let seen = agent.mkdir("seen")?;
    mq.ask(&["follow", TOPIC, &seen.to_string_lossy()])?;
    let mut kills = Kills::new(run, &agent, &seen, KILLS)?;
    kills.until(KILLS / 2)?;
    kills.during(|append| {
        append()?;
        mq.kill_broker(BROKER)?;
        append()?;
        mq.start_broker(BROKER)
    })?;
    kills.finish(run)?;
    let audit = mq.audit(run.input.lines, TOPIC)?;
    run.judge("audit by RocketMQ's client", &audit, "none lost or damaged", audit.at_least_once().is_ok());
    Ok(())
}

fn out_of_rocketmq(run: &mut Run, mut mq: RocketMq) -> Result<()> {
    let changes = mq.component("agent.sources.src", TOPIC) + "agent.sinks.sink.checkpointInterval = 20ms";
    let agent = run.agent("agent", &amend(BASELINE, &changes))?;
    kill_and_audit(run, &agent, &mut mq, KILLS)
}

impl Broker for RocketMq {
    const COMPLAINT: &str = "cannot reach RocketMQ";

    fn send(&self, lines: &str) -> Result<()> {
        self.produce(TOPIC, lines)
    }

    fn consumed(&self) -> Result<u64> {
        self.committed(TOPIC)
    }

    fn kill(&mut self) -> Result<()> {
        self.kill_broker(BROKER)
    }

    fn resume(&mut self) -> Result<()> {
        self.start_broker(BROKER)
    }
}
