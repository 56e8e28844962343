//! Kills on the way from a tailed file to local files.

use anyhow::Result;
use tailrace_testkit::{BASELINE, amend};

use super::kills::Kills;
use crate::scenario::Run;

/// The reference flow seldom checkpoints and hardly ever rolls, so few kills land inside either. Here most do.
pub const ROLLS: &str = "agent.sinks.sink.hdfs.rollSize = 500000\nagent.sinks.sink.checkpointInterval = 5ms";

/// A memory channel with its defaults.
pub const MEMORY: &str = "agent.channels.ch.\nagent.channels.ch.type = memory";

/// Kills the reference flow, with these `changes` to it.
pub fn fifty_kills(run: &mut Run, changes: &str) -> Result<()> {
    let agent = run.agent("tailrace", &amend(BASELINE, changes))?;
    Kills::new(run, &agent, &agent.path("out"), 50)?.finish(run)?;
    run.exactly_once(&agent.path("out"))
}
