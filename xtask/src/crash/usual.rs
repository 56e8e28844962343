//! Kills of the flows that people write most often: a file source, a memory channel and the `hdfs` sink, with
//! every key left out that can be. Only `fileType` is set, so that the output can be audited as text.
//!
//! The default rolls make a file of every three lines, so the sink is far slower than any source, and a kill at
//! a random time finds work in every stage. It counts if the stopped agent's ledger says that lines were left.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use tailrace_testkit::{Agent, BASELINE, amend, prefixed};

use super::kills::spin;
use crate::input::Feed;
use crate::probe;
use crate::scenario::Run;

const KILLS: u64 = 30;

pub const TAILDIR: &str = "type = taildir\nfilegroups = f1\nfilegroups.f1 = ${env:WORK}/in/access.log";
pub const TAIL: &str = "type = exec\ncommand = tail -F ${env:WORK}/in/access.log";
pub const SPOOLDIR: &str = "type = spooldir\nspoolDir = ${env:WORK}/in";

/// The reference flow with this source, and with the defaults of the channel and the sink.
pub fn config(source_keys: &str) -> String {
    let source = prefixed("agent.sources.src", source_keys);
    let defaults = "agent.sources.src.\nagent.sources.src.channels = ch
        agent.channels.ch.\nagent.channels.ch.type = memory
        agent.sinks.sink.hdfs.roll\nagent.sinks.sink.hdfs.batchSize";
    amend(BASELINE, &format!("{defaults}\n{source}"))
}

/// How lines reach the source.
#[derive(Clone, Copy)]
pub enum Arrival {
    Appended,
    /// Each share of the input is a file of its own, which is moved in whole.
    Spooled,
}

impl Arrival {
    fn add(self, agent: &Agent, feed: &mut Feed, lines: u64) -> Result<u64> {
        match self {
            Self::Appended => feed.append(lines),
            Self::Spooled => {
                let (draft, name) = (agent.path("draft"), format!("in/{:07}.log", feed.sent));
                feed.reopen(&draft)?;
                let bytes = feed.append(lines)?;
                // The feed lets go of the file before the agent sees it.
                feed.reopen(&agent.path("spare"))?;
                fs::rename(draft, agent.path(name))?;
                Ok(bytes)
            }
        }
    }
}

pub fn crash(run: &mut Run, source_keys: &str, arrival: Arrival) -> Result<()> {
    let agent = run.agent("tailrace", &config(source_keys))?;
    let guarantee = agent.report("check")?["flows"][0]["guarantee"].take();
    run.judge("check", &guarantee, "exactly-once", guarantee == "exactly-once");

    let (mut feed, mut rng) = (run.input.feed(&agent.path("in/access.log"))?, run.rng());
    // `tail` begins near the end of a file, so the first start must find it empty.
    agent.run_until_idle()?;
    let share = run.input.lines / (KILLS + 1);
    let mut counted = 0;
    for kill in 1..=KILLS {
        let bytes = arrival.add(&agent, &mut feed, share)?;
        let process = agent.start()?;
        if kill % 5 == 0 {
            spin("the agent to open its state", || Ok(probe::has_state_open(&agent, &process)))?;
            sleep(Duration::from_micros(rng.u64(..20_000)));
        } else {
            // Each line is written twice, so this is at most half of the share.
            let aim = rng.u64(bytes / 8..bytes);
            spin("the agent to work", || Ok(probe::bytes_written(&process)? >= aim))?;
            sleep(Duration::from_micros(rng.u64(..100_000)));
        }
        process.kill()?;
        let delivered = agent.status()?["sinks"]["sink"]["delivered"].as_u64();
        let delivered = delivered.context("status names no sink")?;
        println!("kill {kill}: {delivered} of {} lines delivered", feed.sent);
        counted += u64::from(delivered < feed.sent);
    }
    let rest = feed.left();
    arrival.add(&agent, &mut feed, rest)?;
    let mut last = agent.start_with(&["--until-idle"])?;
    tailrace_testkit::poll("the rest to be delivered", Duration::from_secs(3600), || {
        Ok((!last.is_running()).then_some(()))
    })?;
    last.finish()?;
    run.judge("kills", format!("{counted} with lines undelivered"), KILLS, counted == KILLS);
    run.exactly_once(&agent.path("out"))
}
