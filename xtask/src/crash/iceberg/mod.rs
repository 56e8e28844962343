//! Crash runs into an Iceberg table, which PyIceberg and Iceberg's Java library then read.

mod kills;
mod takeover;

use anyhow::Result;
use tailrace_testkit::amend;
use tailrace_testkit::catalogs::Rest;
use tailrace_testkit::iceberg::{Reader, TABLE, Table, config};

use self::kills::Kills;
use crate::input::Format;
use crate::scenario::{Run, Scenario};

pub const ALL: &[Scenario] = &[
    scenario("iceberg", "JSON into a SQLite catalog: 30 kills, also in commits and merges", sqlite),
    scenario("iceberg-rest", "the same into a REST catalog that drops replies to applied commits", rest),
    scenario("iceberg-kafka", "three agents on a Kafka channel: one dies, one freezes", takeover::run),
];

/// Short intervals make many files, and upkeep deletes all that it may as soon as it may.
const KEYS: &str = "partitionBy = bucket(2, client)
    checkpointInterval = 50ms
    upkeep.quietAfter = 1s
    upkeep.keepSnapshots = 20
    upkeep.gracePeriod = 0
    upkeep.orphanAge = 0";

/// One in this many commits to the REST catalog is applied and not answered.
const DROP_EVERY: u32 = 4;

const fn scenario(name: &'static str, about: &'static str, run: fn(&mut Run) -> Result<()>) -> Scenario {
    Scenario { name, about, lines: 1_000_000, format: Format::Json, run }
}

fn sqlite(run: &mut Run) -> Result<()> {
    let agent = run.agent("agent", &config(KEYS))?;
    Kills::new(run, &agent, &agent.path("warehouse"))?.finish(run)?;
    audit(run, &Table::sqlite(agent.path("warehouse"), TABLE))
}

fn rest(run: &mut Run) -> Result<()> {
    let rest = Rest::start()?;
    let agent = run.agent("agent", &rest_config(&rest, ""))?;
    rest.drop_replies(DROP_EVERY)?;
    Kills::new(run, &agent, &rest.warehouse())?.finish(run)?;
    run.at_least("replies dropped after the commit applied", rest.dropped()? as f64, 10.0, "replies");
    audit(run, &Table::rest(&rest.uri(), Rest::CREDENTIAL, TABLE))
}

fn rest_config(rest: &Rest, changes: &str) -> String {
    let keys: String = rest.sink_keys().iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
    config(&amend(&format!("warehouse\n{keys}{KEYS}"), changes))
}

fn audit(run: &mut Run, table: &Table) -> Result<()> {
    for reader in Reader::BOTH {
        run.judge_audit(&format!("read by {reader:?}"), &table.audit(reader, run.input.lines)?);
    }
    Ok(())
}
