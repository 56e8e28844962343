//! Crash runs into Paimon tables, audited by Paimon's Java reader.

use anyhow::{Context, Result};
use tailrace_testkit::paimon::Paimon;
use tailrace_testkit::{Audit, BASELINE, amend};

use super::kills::Kills;
use crate::scenario::Run;

const KILLS: u64 = 10;

const SINK: &str = "agent.sources.src.byteOffsetHeader = true
    agent.sinks.sink.hdfs.
    agent.sinks.sink.type = paimon
    agent.sinks.sink.warehouse = ${env:WORK}/lake
    agent.sinks.sink.table = logs.access
    agent.sinks.sink.format = event
    agent.sinks.sink.schema = place long not null, body string
    agent.sinks.sink.headerColumns.place = byteoffset
    agent.sinks.sink.checkpointInterval = 50ms\n";

/// The table itself would hide a repeat, but this changelog shows it.
pub const KEYED: &str = "agent.sinks.sink.primaryKey = place
    agent.sinks.sink.buckets = 2
    agent.sinks.sink.tableOptions.changelog-producer = input";

pub fn into_table(run: &mut Run, changes: &str) -> Result<()> {
    run.use_feature("paimon")?;
    let agent = run.agent("agent", &amend(BASELINE, &[SINK, changes].concat()))?;
    agent
        .output("check")
        .context("the agent refuses a paimon sink; leave out --binary, or build it with --features paimon")?;
    let (java, table, seen) = (Paimon::start()?, agent.path("lake/logs.db/access"), agent.mkdir("seen")?);
    java.follow(&table, &seen.join("last"))?;
    Kills::new(run, &agent, &seen, KILLS)?.finish(run)?;
    judge(run, "the table", &java.rows(&table)?);
    judge(run, "a streaming read", &java.changes(&table)?);
    Ok(())
}

fn judge(run: &mut Run, what: &str, rows: &[String]) {
    let mut audit = Audit::new(run.input.lines);
    for row in rows {
        audit.add_event(row.split_once('|').unwrap_or_default().1.as_bytes());
    }
    run.judge_audit(what, &audit);
}
