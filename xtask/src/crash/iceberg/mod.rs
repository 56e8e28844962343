//! Crash runs into an Iceberg table, which PyIceberg and Iceberg's Java library then read.

mod kills;

use std::ops::Range;

use anyhow::Result;
use tailrace_testkit::catalogs::Rest;
use tailrace_testkit::iceberg::{Reader, TABLE, Table, config};
use tailrace_testkit::kafka::{JARS, Kafka, takeover};
use tailrace_testkit::{Java, amend, key_lines};

use self::kills::Kills;
use crate::scenario::Run;

/// Short intervals make many files, and upkeep deletes all that it may as soon as it may.
const KEYS: &str = "partitionBy = bucket(2, client)
    checkpointInterval = 50ms
    upkeep.quietAfter = 1s
    upkeep.keepSnapshots = 20
    upkeep.gracePeriod = 0
    upkeep.orphanAge = 0";

/// One in this many commits to the REST catalog is applied and not answered.
const DROP_EVERY: u32 = 4;

pub fn sqlite(run: &mut Run) -> Result<()> {
    let agent = run.agent("agent", &config(KEYS))?;
    Kills::new(run, &agent, &agent.path("warehouse"))?.finish(run)?;
    audit(run, &Table::sqlite(agent.path("warehouse"), TABLE))
}

pub fn rest(run: &mut Run) -> Result<()> {
    let rest = Rest::start()?;
    let agent = run.agent("agent", &rest_config(&rest, ""))?;
    rest.drop_replies(DROP_EVERY)?;
    Kills::new(run, &agent, &rest.warehouse())?.finish(run)?;
    run.at_least("replies dropped after the commit applied", rest.dropped()? as f64, 10.0, "replies");
    audit(run, &Table::rest(&rest.uri(), Rest::CREDENTIAL, TABLE))
}

/// Three agents write one table from one Kafka channel, through a catalog that drops replies.
pub fn three_agents(run: &mut Run) -> Result<()> {
    const TOPIC: &str = "events";
    let (kafka, rest) = (Kafka::start(Java::with(&JARS)?)?, Rest::start()?);
    kafka.create(TOPIC, 6)?;
    rest.drop_replies(DROP_EVERY)?;
    let channel = kafka.component("agent.channels.ch", TOPIC);
    let changes = format!("agent.sources\n{channel}agent.channels.ch.parseAsFlumeEvent = false");
    // Long enough that both faults, which come straight after new input, find rows uncommitted.
    let config = amend(&rest_config(&rest, "checkpointInterval = 3s"), &changes);
    let agents =
        [run.agent("survivor", &config)?, run.agent("killed", &config)?, run.agent("frozen", &config)?];

    let part = run.folder.path("part");
    let mut feed = run.input.feed(&part)?;
    let send = |numbers: Range<u64>| {
        feed.reopen(&part)?;
        feed.append(numbers.end - numbers.start)?;
        kafka.with_file("produce", TOPIC, &part)
    };
    let mut uncommitted = Vec::new();
    takeover::kill_and_freeze(&kafka, TOPIC, &agents, run.input.lines, send, |sent| {
        uncommitted.push(sent - kafka.committed(TOPIC)?);
        Ok(())
    })?;

    run.at_least("uncommitted at the kill", uncommitted[0] as f64, 1.0, "events");
    run.at_least("uncommitted at the freeze", uncommitted[1] as f64, 1.0, "events");
    run.at_least("replies dropped after the commit applied", rest.dropped()? as f64, 1.0, "replies");
    audit(run, &Table::rest(&rest.uri(), Rest::CREDENTIAL, TABLE))
}

fn rest_config(rest: &Rest, changes: &str) -> String {
    let keys = key_lines(&rest.sink_keys());
    config(&amend(&format!("warehouse\n{keys}{KEYS}"), changes))
}

fn audit(run: &mut Run, table: &Table) -> Result<()> {
    for reader in Reader::BOTH {
        run.judge_audit(&format!("read by {reader:?}"), &table.audit(reader, run.input.lines)?);
    }
    Ok(())
}
