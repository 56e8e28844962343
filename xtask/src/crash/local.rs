//! Kills on the way from a tailed file to local files.

use anyhow::Result;
use tailrace_testkit::{Agent, BASELINE, amend};

use super::kills::Kills;
use crate::input::Format;
use crate::scenario::{Run, Scenario};

pub const FILE: Scenario = Scenario {
    name: "file",
    about: "50 kills of the reference flow",
    lines: 1_000_000,
    format: Format::Text,
    run: |run| {
        let agent = fifty_kills(run, "")?;
        run.exactly_once(&agent.path("out"))
    },
};

/// The reference flow seldom checkpoints and hardly ever rolls, so few kills land inside either. Here most do.
pub const ROLLS: Scenario = Scenario {
    name: "rolls",
    about: "50 kills with a roll every 500 kB and a checkpoint every 5 ms",
    run: |run| {
        let changes = "agent.sinks.sink.hdfs.rollSize = 500000\nagent.sinks.sink.checkpointInterval = 5ms";
        let agent = fifty_kills(run, changes)?;
        run.exactly_once(&agent.path("out"))
    },
    ..FILE
};

pub const MEMORY: Scenario = Scenario {
    name: "memory",
    about: "50 kills with a default memory channel",
    run: |run| {
        let agent = fifty_kills(run, "agent.channels.ch.\nagent.channels.ch.type = memory")?;
        run.exactly_once(&agent.path("out"))
    },
    ..FILE
};

fn fifty_kills(run: &mut Run, changes: &str) -> Result<Agent> {
    let agent = run.agent("tailrace", &amend(BASELINE, changes))?;
    Kills::new(run, &agent, &agent.path("out"), 50)?.finish(run)?;
    Ok(agent)
}
