//! The `iceberg` sink on each real catalog and file system, read back by PyIceberg and Iceberg's Java library.

mod hive;
mod rest;
mod sql;
mod storage;

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use tailrace_core::settings::Settings;
use tailrace_iceberg::catalog::{Catalog, CatalogConfig, CommitError, Loaded, table_ident};
use tailrace_testkit::{Agent, BASELINE, Result, amend, workload};

const TABLE: &str = "db.logs";
/// How many lines [`deliver`] sends.
const LINES: u64 = 3000;

type Keys = Vec<(String, String)>;

fn keys(pairs: &[(&str, &str)]) -> Keys {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// An agent that writes JSON lines to [`TABLE`], in two partitions.
fn agent(keys: &Keys) -> Result<Agent> {
    let mut changes = "agent.sinks.sink.hdfs.\n".to_owned();
    let common = [
        ("type", "iceberg"),
        ("table", TABLE),
        ("format", "json"),
        ("schema", "seq long, ts timestamptz, more struct<a: int, b: list<string>>"),
        ("partitionBy", "bucket(2, seq)"),
        ("checkpointInterval", "100ms"),
    ];
    for (key, value) in common.into_iter().chain(keys.iter().map(|(key, value)| (&**key, &**value))) {
        writeln!(changes, "agent.sinks.sink.{key} = {value}")?;
    }
    Agent::new(amend(BASELINE, &changes))
}

fn send(agent: &Agent, numbers: Range<u64>) -> Result<()> {
    agent.append("in/access.log", numbers.map(|seq| workload::json_line(seq) + "\n").collect::<String>())
}

fn open(keys: &Keys) -> Result<Arc<dyn Catalog>> {
    let mut settings = Settings::of(keys.clone());
    let config = CatalogConfig::declare(&mut settings);
    assert_eq!(settings.problems, []);
    Ok(config.open()?)
}

fn load(catalog: &dyn Catalog) -> Result<Loaded> {
    Ok(catalog.load(&table_ident(TABLE).unwrap())?.expect("the table exists"))
}

fn rows(catalog: &dyn Catalog) -> u64 {
    let table = catalog.load(&table_ident(TABLE).unwrap()).ok().flatten();
    let snapshot = table.and_then(|table| table.metadata.current_snapshot().cloned());
    snapshot.map_or(0, |snapshot| snapshot.summary().additional_properties["total-records"].parse().unwrap())
}

/// Sends [`LINES`] lines through three lives of the agent, two of which end in `kill -9`.
fn deliver(agent: &Agent, catalog: &dyn Catalog) -> Result<()> {
    for start in [0, 1000] {
        let mut running = agent.start()?;
        send(agent, start..start + 500)?;
        running.wait_for("a commit", || rows(catalog) >= start + 500)?;
        send(agent, start + 500..start + 1000)?;
        running.kill()?;
    }
    send(agent, 2000..LINES)?;
    agent.run_until_idle()?;
    assert_eq!(catalog.list()?.iter().map(ToString::to_string).collect::<Vec<_>>(), [TABLE]);
    Ok(())
}

fn set(catalog: &dyn Catalog, table: &Loaded, key: &str) -> Result<Loaded, CommitError> {
    let updates = serde_json::json!([{ "action": "set-properties", "updates": { key: "set" } }]);
    catalog.commit(table, vec![], serde_json::from_value(updates).unwrap())
}

/// Three clients commit at once. Each acknowledged commit must be in the table afterwards.
fn race(keys: &Keys) -> Result<()> {
    let commit_five = |racer: u32| -> Result<()> {
        let catalog = open(keys)?;
        for number in 0..5 {
            loop {
                match set(&*catalog, &load(&*catalog)?, &format!("race.{racer}.{number}")) {
                    Err(CommitError::Conflict(_)) => {}
                    outcome => break outcome.map(drop)?,
                }
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        [0, 1, 2]
            .map(|racer| scope.spawn(move || commit_five(racer)))
            .into_iter()
            .try_for_each(|racer| racer.join().unwrap())
    })?;
    let table = load(&*open(keys)?)?;
    assert_eq!(table.metadata.properties().keys().filter(|key| key.starts_with("race.")).count(), 15);
    Ok(())
}
