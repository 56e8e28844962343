//! The sink on a real folder, read back by the library that it writes with. `interop` has Java's reader.

mod common;

use std::fs;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use common::{Driver, numbered, plan, table};
use futures::TryStreamExt;
use paimon::catalog::Identifier;
use paimon::{Catalog, FileSystemCatalog, Options};
use tailrace_conformance::Subject;
use tailrace_core::BatchBuilder;
use tailrace_core::plan::SinkPlan;
use tailrace_core::sink::Outcome;
use tailrace_testkit::{Result, Scratch};

const SCHEMA: (&str, &str) = ("schema", "seq long not null");

/// The first column, sorted.
fn numbers(work: &Scratch) -> Result<Vec<u64>> {
    let mut options = Options::new();
    options.set("warehouse", work.path("lake").display().to_string());
    tokio::runtime::Runtime::new()?.block_on(async {
        let table = FileSystemCatalog::new(options)?.get_table(&Identifier::new("db", "t")).await?;
        let builder = table.new_read_builder();
        let plan = builder.new_scan().plan().await?;
        let batches: Vec<_> = builder.new_read()?.to_arrow(plan.splits())?.try_collect().await?;
        let columns = batches.iter().map(|batch| batch.column(0).as_primitive::<Int64Type>());
        let mut numbers: Vec<_> = columns.flatten().map(|number| number.unwrap_or(-1) as u64).collect();
        numbers.sort_unstable();
        Ok(numbers)
    })
}

struct Lake(Scratch);

impl Subject for Lake {
    fn plan(&mut self) -> tailrace_conformance::Result<SinkPlan> {
        Ok(plan(&self.0, &[SCHEMA])?)
    }

    fn bad_event(&self, batch: &mut BatchBuilder) {
        batch.push(br#"{"seq":"many"}"#);
    }

    fn delivered(&mut self) -> tailrace_conformance::Result<Vec<u64>> {
        Ok(numbers(&self.0)?)
    }

    fn take_down(&mut self) -> tailrace_conformance::Result {
        fs::rename(self.0.mkdir("lake")?, self.0.path("away"))?;
        Ok(fs::write(self.0.path("lake"), "")?)
    }

    fn bring_up(&mut self) -> tailrace_conformance::Result {
        fs::remove_file(self.0.path("lake"))?;
        Ok(fs::rename(self.0.path("away"), self.0.path("lake"))?)
    }
}

#[test]
fn conforms() {
    tailrace_conformance::check(&mut Lake(Scratch::new().unwrap())).unwrap();
}

#[test]
fn racing_committers_lose_nothing() -> Result<()> {
    let work = Scratch::new()?;
    let plan = plan(&work, &[SCHEMA])?;
    let race = |racer: u64| {
        let mut driver = Driver::open(&plan, &format!("racer{racer}"))?;
        (racer * 25..racer * 25 + 25).try_for_each(|seq| driver.commit(&numbered(seq..seq + 1)).map(drop))
    };
    std::thread::scope(|scope| {
        let racers = [0, 1, 2, 3].map(|racer| scope.spawn(move || race(racer)));
        // A Java reader that lists the folder meanwhile parses every such name.
        while !racers.iter().all(|racer| racer.is_finished()) {
            for entry in fs::read_dir(table(&work).join("snapshot")).into_iter().flatten().flatten() {
                let name = entry.file_name().into_string().unwrap();
                assert!(name.strip_prefix("snapshot-").is_none_or(|id| id.parse::<u64>().is_ok()), "{name}");
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        racers.into_iter().try_for_each(|racer| racer.join().unwrap())
    })?;
    assert_eq!(numbers(&work)?, Vec::from_iter(0..100));
    Ok(())
}

#[test]
fn files_removed_before_their_commit_abort_it() -> Result<()> {
    let work = Scratch::new()?;
    let mut driver = Driver::open(&plan(&work, &[SCHEMA])?, "sink")?;
    let intent = driver.prepare(&numbered(0..3))?;
    fs::remove_dir_all(table(&work).join("bucket-0"))?;
    assert!(driver.sink.commit(&intent).unwrap_err().to_string().contains("removed before its commit"));
    assert_eq!(driver.restart(&intent)?, Outcome::Aborted);
    driver.commit(&numbered(0..3))?;
    assert_eq!(numbers(&work)?, [0, 1, 2]);
    Ok(())
}

#[test]
fn without_snapshot_or_ticket_folder_the_sink_stops() -> Result<()> {
    let work = Scratch::new()?;
    let mut driver = Driver::open(&plan(&work, &[SCHEMA])?, "sink")?;
    let intent = driver.commit(&numbered(0..1))?;
    driver.commit(&numbered(1..2))?;
    fs::remove_file(table(&work).join("snapshot/snapshot-1"))?;
    fs::remove_dir_all(table(&work).join("tailrace"))?;
    let error = driver.restart(&intent).unwrap_err();
    assert!(!error.is_retryable() && error.to_string().contains("tailrace channel resolve"), "{error}");
    Ok(())
}

#[test]
fn a_partition_value_stays_a_value() -> Result<()> {
    let work = Scratch::new()?;
    let keys = [("schema", "seq long, host string"), ("partitionBy", "host")];
    let mut driver = Driver::open(&plan(&work, &keys)?, "sink")?;
    let hosts = ["../../../out", "a%2Fb c ", "nul\\u0000", "", &"x".repeat(300)];
    let rows: Vec<_> =
        hosts.iter().enumerate().map(|(seq, host)| format!(r#"{{"seq":{seq},"host":"{host}"}}"#)).collect();
    driver.commit(&rows)?;
    assert_eq!((numbers(&work)?, driver.recorder.rejected.len()), (vec![0, 1, 2, 3], 1));
    assert!(work.files("").iter().all(|file| file.starts_with(table(&work))));
    Ok(())
}

#[test]
fn keys_that_cannot_work_are_named() -> Result<()> {
    let work = Scratch::new()?;
    let refusal = |keys: &[(&str, &str)]| {
        plan(&work, keys).and_then(|plan| Driver::open(&plan, "sink")).err().map(|error| error.to_string())
    };
    let mut cases: Vec<(&[(&str, &str)], &str)> = vec![
        (&[("warehouse", "s3://key:hush@lake")], "is set, but it must be a local or mounted folder"),
        (&[("table", "db.../t")], "database.name"),
        (&[SCHEMA, ("primaryKey", "id")], "no such table can be made"),
        (&[SCHEMA, ("mergeEngine", "partial-update")], "needs primaryKey"),
        (&[], "create it, or set schema"),
    ];
    for (keys, expected) in cases.drain(..) {
        assert!(refusal(keys).is_some_and(|error| error.contains(expected)), "{:?}", refusal(keys));
    }
    assert_eq!(refusal(&[SCHEMA]), None);
    assert!(refusal(&[("primaryKey", "seq")]).is_some_and(|error| error.contains("has the primary key ()")));
    Ok(())
}

#[test]
fn a_partition_whose_file_was_finished_early_takes_more_rows() -> Result<()> {
    let schema = [("schema", "seq long, part int, pad string"), ("partitionBy", "part")];
    let row = |seq: u64, part: u64, pad: &str| format!(r#"{{"seq":{seq},"part":{part},"pad":"{pad}"}}"#);
    // The padding ends a piece, which has one partition too many.
    let mut first: Vec<_> = (0..500).map(|n| row(n, n, "")).collect();
    first.push(row(500, 500, &"x".repeat(2 << 20)));
    let appended = Vec::from_iter(0..502);
    let replaced = Vec::from_iter(1..502);
    let by_key = [("schema", "seq long, part int, pad string, id int"), ("primaryKey", "part, id")];
    for (keys, expected) in [(&[][..], appended), (&by_key, replaced)] {
        let work = Scratch::new()?;
        let with_id = |body: &String| body.replacen('{', r#"{"id":1,"#, 1);
        let mut driver = Driver::open(&plan(&work, &[&schema[..], keys].concat())?, "k")?;
        driver.sink.write(&tailrace_core::Batch::of(first.iter().map(with_id)), &mut driver.recorder)?;
        driver.commit(&[with_id(&row(501, 0, ""))])?;
        assert_eq!(numbers(&work)?, expected);
    }
    Ok(())
}
