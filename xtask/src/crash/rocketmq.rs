//! Crash runs into RocketMQ and out of it.

use std::ffi::OsString;

use anyhow::Result;
use tailrace_testkit::rocketmq::{self, Access, RocketMq};
use tailrace_testkit::{BASELINE, amend};

use super::consumer::{Broker, kill_and_audit};
use super::kills::Kills;
use crate::scenario::Run;

const KILLS: u64 = 10;
const TOPIC: &str = "events";
const BROKER: &str = "a";

/// Runs the scenario again in a network namespace, and there runs `story`.
pub fn with_broker(run: &mut Run, story: fn(&mut Run, RocketMq) -> Result<()>) -> Result<()> {
    if rocketmq::is_isolated() {
        let mq = RocketMq::start(&[BROKER], Access::Open)?;
        mq.create(TOPIC, 4, &[BROKER])?;
        return story(run, mq);
    }
    let mut args =
        Vec::from(["crash", run.name, "--lines", &run.input.lines.to_string()].map(OsString::from));
    args.extend([
        "--binary".into(),
        run.binary.clone().into(),
        "--input".into(),
        run.input.path.clone().into(),
    ]);
    args.extend(run.options.seed.map(|seed| format!("--seed={seed}").into()));
    let outcome = rocketmq::run_isolated(args);
    let figure = outcome.as_ref().map_or_else(ToString::to_string, |()| "every target above met".into());
    run.judge("in its own network", figure, "passes", outcome.is_ok());
    Ok(())
}

pub fn sink(run: &mut Run, mut mq: RocketMq) -> Result<()> {
    let agent = run.agent("agent", &amend(BASELINE, &mq.component("agent.sinks.sink", TOPIC)))?;
    let seen = agent.mkdir("seen")?;
    mq.ask(&["follow", TOPIC, &seen.to_string_lossy()])?;
    Kills::new(run, &agent, &seen, KILLS)?.finish_with_outage(run, |running| mq.set_running(running))?;
    run.judge_no_loss("audit by RocketMQ's client", &mq.audit(run.input.lines, TOPIC)?);
    Ok(())
}

pub fn source(run: &mut Run, mut mq: RocketMq) -> Result<()> {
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

    fn set_running(&mut self, running: bool) -> Result<()> {
        if running { self.start_broker(BROKER) } else { self.kill_broker(BROKER) }
    }
}
