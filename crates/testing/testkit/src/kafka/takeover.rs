//! Three agents on one Kafka channel, of which one dies and one is frozen.

use std::ops::Range;

use anyhow::Result;

use super::Kafka;
use crate::{Agent, Audit, BASELINE, Process, Signal, amend, workload};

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
pub fn run(kafka: &Kafka, agents: &[Agent; 3], lines: u64) -> Result<(Audit, String)> {
    kafka.create(INPUT, 6)?;
    kafka.create(OUTPUT, 2)?;
    let send = |numbers| kafka.produce(INPUT, &workload::lines(numbers));
    let log = kill_and_freeze(kafka, INPUT, agents, lines, send, |_| Ok(()))?;
    Ok((kafka.audit(lines, OUTPUT)?, log))
}

/// Has `send` add `lines` lines to the channel's `topic`, a fifth at a time, and returns the frozen agent's log.
///
/// Both faults come straight after new input, while transactions are open. After each, `on_fault` is told how
/// many lines have been sent.
pub fn kill_and_freeze(
    kafka: &Kafka,
    topic: &str,
    agents: &[Agent; 3],
    lines: u64,
    mut send: impl FnMut(Range<u64>) -> Result<()>,
    mut on_fault: impl FnMut(u64) -> Result<()>,
) -> Result<String> {
    let upto = |fifths: u64| lines * fifths / 5;
    let has_members = |members| kafka.ask(&["members", topic]).is_ok_and(|count| count == members);
    let settle = |survivor: &mut Process, members: u64, fifths: u64| {
        let is_settled =
            || has_members(members) && kafka.committed(topic).is_ok_and(|sum| sum == upto(fifths));
        survivor.wait_for(&format!("{members} agents to deliver {fifths} fifths"), is_settled)
    };
    let [mut survivor, killed, mut frozen] = [agents[0].start()?, agents[1].start()?, agents[2].start()?];
    survivor.wait_for("three members", || has_members(3))?;
    send(upto(0)..upto(1))?;
    settle(&mut survivor, 3, 1)?;

    send(upto(1)..upto(2))?;
    killed.kill()?;
    on_fault(upto(2))?;
    settle(&mut survivor, 2, 2)?;

    send(upto(2)..upto(3))?;
    frozen.signal(Signal::STOP)?;
    on_fault(upto(3))?;
    settle(&mut survivor, 1, 3)?;
    send(upto(3)..upto(4))?;
    frozen.signal(Signal::CONT)?;
    send(upto(4)..upto(5))?;
    settle(&mut frozen, 2, 5)?;

    survivor.terminate()?;
    frozen.terminate()
}
