//! Three agents on one Kafka channel, of which one dies and one is frozen.

use std::ops::Range;

use anyhow::Result;

use super::Kafka;
use crate::{Agent, Audit, BASELINE, Process, Signal, amend, wait_for, workload};

const INPUT: &str = "takeover-in";
const OUTPUT: &str = "takeover-out";

/// The configuration of each agent: the channel, and a transactional Kafka sink.
pub fn config(kafka: &Kafka) -> String {
    let changes = [
        "agent.sources\nagent.channels.ch.parseAsFlumeEvent = false\nagent.sinks.sink.exactlyOnce = true\n",
        "agent.sinks.sink.checkpointInterval = 3s\n",
        &kafka.component("agent.channels.ch", INPUT),
        &kafka.component("agent.sinks.sink", OUTPUT),
    ];
    amend(BASELINE, &changes.concat())
}

/// Sends `lines` lines through the agents, and returns the audit of their output and the frozen agent's log.
/// Both faults come straight after new input, while transactions are open.
pub fn run(kafka: &Kafka, agents: &[Agent; 3], lines: u64) -> Result<(Audit, String)> {
    kafka.create(INPUT, 6)?;
    kafka.create(OUTPUT, 2)?;
    let send = |fifths: Range<u64>| {
        kafka.produce(INPUT, &workload::lines(lines * fifths.start / 5..lines * fifths.end / 5))
    };
    let settle = |survivor: &mut Process, members: u64, fifths: u64| {
        let is_settled = || {
            kafka.ask(&["members", INPUT]).is_ok_and(|count| count == members)
                && kafka.committed(INPUT).is_ok_and(|sum| sum == lines * fifths / 5)
        };
        survivor.wait_for(&format!("{members} agents to deliver {fifths} fifths"), is_settled)
    };
    let [mut survivor, killed, mut frozen] = [agents[0].start()?, agents[1].start()?, agents[2].start()?];
    wait_for("three members", || kafka.ask(&["members", INPUT]).is_ok_and(|count| count == 3))?;
    send(0..1)?;
    settle(&mut survivor, 3, 1)?;

    send(1..2)?;
    killed.kill()?;
    settle(&mut survivor, 2, 2)?;

    send(2..3)?;
    frozen.signal(Signal::STOP)?;
    settle(&mut survivor, 1, 3)?;
    send(3..4)?;
    frozen.signal(Signal::CONT)?;
    send(4..5)?;
    settle(&mut frozen, 2, 5)?;

    survivor.terminate()?;
    let log = frozen.terminate()?;
    Ok((kafka.audit(lines, OUTPUT)?, log))
}
