//! Kills an agent that reads a broker's topic.
//!
//! Each life finds a share of new records, and dies once it has written a random part of them to its channel.
//! The kill counts if the group's offsets are still short of the topic's end.

use anyhow::Result;
use tailrace_testkit::{Agent, workload};

use super::kills::spin;
use crate::probe;
use crate::scenario::Run;

/// A broker with one topic.
pub trait Broker {
    /// What the agent logs while the broker is down.
    const COMPLAINT: &str;

    /// Adds a record for each line.
    fn send(&self, lines: &str) -> Result<()>;

    /// The sum of the offsets that the agent's group has committed.
    fn consumed(&self) -> Result<u64>;

    /// Ends it with `kill -9`, or starts it again on its data.
    fn set_running(&mut self, running: bool) -> Result<()>;
}

/// Kills the agent until `wanted` kills have counted, and the broker once halfway. Then audits `out/`.
pub fn kill_and_audit<B: Broker>(run: &mut Run, agent: &Agent, broker: &mut B, wanted: u64) -> Result<()> {
    let (mut rng, lines, share) = (run.rng(), run.input.lines, run.input.lines / (wanted + 5));
    let (mut sent, mut counted) = (0, 0);
    while counted < wanted && sent + 2 * share <= lines {
        let text = workload::lines(sent..sent + share);
        broker.send(&text)?;
        sent += share;
        let (mut process, aim) = (agent.start()?, rng.u64(text.len() as u64 / 8..text.len() as u64));
        spin("the agent to store records", || Ok(probe::bytes_written(&process)? >= aim))?;
        if sent == share * (wanted / 2) {
            broker.set_running(false)?;
            process.wait_for_log(B::COMPLAINT)?;
            broker.set_running(true)?;
            broker.send(&workload::lines(sent..sent + share))?;
            sent += share;
            process.wait_for("reading to go on", || broker.consumed().is_ok_and(|sum| sum == sent))?;
        }
        process.kill()?;
        let behind = sent - broker.consumed()?;
        println!("killed with the group {behind} of {sent} records behind");
        counted += u64::from(behind > 0);
    }
    broker.send(&workload::lines(sent..lines))?;
    agent.run_until_idle()?;
    run.judge("kills", format!("{counted} in flight"), format!("{wanted} counted"), counted >= wanted);
    run.exactly_once(&agent.path("out"))
}
