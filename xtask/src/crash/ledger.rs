//! The ledger after kills, against counts made without it.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tailrace_testkit::{Audit, BASELINE, amend};

use super::kills::Kills;
use crate::scenario::Run;

/// Beside the reference flow, which shows where the kills land, a second source reads the same file. It
/// drops numbers that end in 7 and gives no time to those that end in 55, which `dated` then rejects.
/// The memory channel keeps no events on disk, which makes it read input again that the file channel already has.
const PICKY: &str = r"
    agent.sources = src picky
    agent.channels = ch disk memory
    agent.sinks = sink dated all
    agent.sources.picky.type = taildir
    agent.sources.picky.channels = disk memory
    agent.sources.picky.positionFile = ${env:WORK}/state/picky/position.json
    agent.sources.picky.filegroups = f1
    agent.sources.picky.filegroups.f1 = ${env:WORK}/in/.*log
    agent.sources.picky.interceptors = sevens time
    agent.sources.picky.interceptors.sevens.type = regex_filter
    agent.sources.picky.interceptors.sevens.regex = 7 crc=
    agent.sources.picky.interceptors.sevens.excludeEvents = true
    agent.sources.picky.interceptors.time.type = regex_extractor
    agent.sources.picky.interceptors.time.regex = ([0-46-9][0-9]|5[0-46-9]|\\b[0-9]) crc=
    agent.sources.picky.interceptors.time.serializers = timestamp
    agent.sources.picky.interceptors.time.serializers.timestamp.name = timestamp
    agent.channels.disk.type = file
    agent.channels.disk.checkpointDir = ${env:WORK}/state/disk/checkpoint
    agent.channels.disk.dataDirs = ${env:WORK}/state/disk/data
    agent.channels.memory.type = memory
    agent.channels.memory.capacity = 10000
    agent.channels.memory.persist = false
    agent.sinks.dated.hdfs.filePrefix = %Y
    agent.sinks.dated.channel = disk
    agent.sinks.all.channel = memory";

fn config() -> String {
    let sink: String =
        BASELINE.split_inclusive('\n').filter(|line| line.starts_with("agent.sinks.sink.")).collect();
    let like_it = |name: &str| {
        let keys = sink.replace(".sink.", &format!(".{name}.")).replace("/out", &format!("/{name}"));
        format!("{keys}agent.sinks.{name}.checkpointInterval = 30ms\n")
    };
    amend(&[BASELINE, &like_it("dated"), &like_it("all")].concat(), PICKY)
}

pub fn judge(run: &mut Run) -> Result<()> {
    let agent = run.agent("tailrace", &config())?;
    let destination = agent.path("out");
    let mut kills = Kills::new(run, &agent, &destination, 20)?;
    for count in [5, 10, 15, 20] {
        kills.until(count)?;
        // It fails unless the ledger balances.
        agent.status().with_context(|| format!("after kill {count}"))?;
        if count == 10 {
            // Nothing is mended, so they become dead letters once more.
            agent.output("dead-letters replay")?;
        }
    }
    kills.finish(run)?;
    run.exactly_once(&destination)?;
    println!("{}", agent.output("status")?);

    let (ledger, lines) = (agent.report("status")?, run.input.lines);
    let figure = |path: &str| ledger.pointer(path).and_then(Value::as_u64).unwrap_or(0);
    let ending = |digits: u64, modulus: u64| (0..lines).filter(|seq| seq % modulus == digits).count() as u64;
    let (sevens, rejected) = (ending(7, 10), ending(55, 100));
    let (dated, all) =
        (Audit::of_folder(lines, agent.path("dated"))?, Audit::of_folder(lines, agent.path("all"))?);
    let held = agent.output("dead-letters show --format json")?.lines().count() as u64;
    let replayed = figure("/channels/disk/replayed");
    ensure!(replayed > 0, "no dead letter was replayed");
    for (what, found, counted) in [
        ("accepted by src", figure("/sources/src/accepted"), lines),
        ("accepted by picky", figure("/sources/picky/accepted"), lines),
        ("dropped by the filter", figure("/sources/picky/dropped/sevens"), sevens),
        ("accepted by the file channel", figure("/channels/disk/accepted"), lines - sevens),
        ("delivered by sink", figure("/sinks/sink/delivered"), agent.lines("out").len() as u64),
        ("delivered by dated", figure("/sinks/dated/delivered"), agent.lines("dated").len() as u64),
        ("delivered by all", figure("/sinks/all/delivered"), agent.lines("all").len() as u64),
        ("dead-lettered less replayed", figure("/channels/disk/dead_lettered") - replayed, rejected),
        ("dead letters in the store", held, rejected),
        ("missing from dated's files", sevens + held, dated.lost),
        ("repeated in dated's files", figure("/channels/disk/possible_repeats"), dated.repeated),
        ("missing from all's files", sevens, all.lost),
        ("repeated in all's files", figure("/channels/memory/possible_repeats"), all.repeated),
    ] {
        run.judge(what, found, format!("{counted}, as counted"), found == counted);
    }
    Ok(())
}
