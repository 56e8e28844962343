//! Kills of `dedup` and `window`, whose output must be that of a run without any.

use anyhow::Result;
use tailrace_testkit::{Agent, BASELINE, amend, prefixed};

use super::kills::Kills;
use crate::scenario::Run;

/// Two sources read every line into two channels. One sink removes the repeats, and the other then
/// also sums. A line's number stands for its time, and there is so little memory that both use their tables.
const FLOW: &str = r#"
    agent.sources = src twin
    agent.channels = ch sums
    agent.sinks = sink sums
    agent.sources.src.channels = ch sums
    agent.sources.twin.type = taildir
    agent.sources.twin.channels = ch sums
    agent.sources.twin.positionFile = ${env:WORK}/state/twin_position.json
    agent.sources.twin.filegroups = f1
    agent.sources.twin.filegroups.f1 = ${env:WORK}/in/.*log
    agent.channels.sums.type = file
    agent.channels.sums.checkpointDir = ${env:WORK}/state/sums-checkpoint
    agent.channels.sums.dataDirs = ${env:WORK}/state/sums
    agent.sinks.sink.interceptors = fields once
    agent.sinks.sums.type = file_roll
    agent.sinks.sums.channel = sums
    agent.sinks.sums.sink.directory = ${env:WORK}/sums
    agent.sinks.sums.interceptors = fields once window
    agent.sinks.sums.interceptors.window.type = window
    agent.sinks.sums.interceptors.window.size = 5s
    agent.sinks.sums.interceptors.window.allowedLateness = 1s
    agent.sinks.sums.interceptors.window.timeHeader = seq
    agent.sinks.sums.interceptors.window.keyHeaders = crc
    agent.sinks.sums.interceptors.window.valueHeaders = seconds
    agent.sinks.sums.interceptors.window.closeAtIdle = true
    agent.sinks.sums.interceptors.window.memoryBytes = 500000"#;

const EACH_SINK: &str = "
    checkpointInterval = 20ms
    interceptors.fields.type = regex_extractor
    interceptors.fields.regex = rt=([0-9.]+) trace=[0-9a-f]+ seq=([0-9]+) crc=(...)
    interceptors.fields.serializers = seconds seq crc
    interceptors.fields.serializers.seconds.name = seconds
    interceptors.fields.serializers.seq.name = seq
    interceptors.fields.serializers.crc.name = crc
    interceptors.once.type = dedup
    interceptors.once.header = seq
    interceptors.once.memoryBytes = 1000000";

pub fn run(run: &mut Run) -> Result<()> {
    let keys = ["sink", "sums"].map(|sink| prefixed(&format!("agent.sinks.{sink}"), EACH_SINK));
    let config = amend(BASELINE, &format!("{FLOW}\n{}", keys.concat()));
    let calm = run.agent_with_input("calm", &config)?;
    calm.run_until_idle()?;
    let killed = run.agent("killed", &config)?;
    Kills::new(run, &killed, &killed.path("out"), 20)?.finish(run)?;
    run.exactly_once(&calm.path("out"))?;
    run.exactly_once(&killed.path("out"))?;

    let (expected, results) = (results(&calm), results(&killed));
    let figure = format!("{} after the kills, {} without", results.len(), expected.len());
    run.judge("window results", figure, "the same lines", results == expected);
    let count = |line: &String| serde_json::from_str::<serde_json::Value>(line).ok()?["count"].as_u64();
    let (counted, lines) = (results.iter().filter_map(count).sum::<u64>(), run.input.lines);
    run.judge("events in the windows", counted, lines, counted == lines);
    let stores =
        ["data/interceptors/sink/once", "sums/interceptors/sums/once", "sums/interceptors/sums/window"];
    let spilled = stores.iter().filter(|store| killed.path(format!("state/{store}/tables")).is_dir()).count();
    run.judge("stores that outgrew memory", spilled, stores.len(), spilled == stores.len());
    Ok(())
}

fn results(agent: &Agent) -> Vec<String> {
    let mut lines = agent.lines("sums");
    lines.sort();
    lines
}
