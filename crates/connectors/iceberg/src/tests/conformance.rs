//! The checks that every sink must pass.

use std::fs;

use tailrace_conformance::{Result, Subject, check};
use tailrace_core::BatchBuilder;
use tailrace_core::plan::SinkPlan;
use tailrace_core::testing::configure;
use tempfile::TempDir;

use super::{load, seqs};

struct Warehouse {
    folder: TempDir,
    keys: &'static [(&'static str, &'static str)],
    tables: &'static [&'static str],
}

impl Subject for Warehouse {
    fn plan(&mut self) -> Result<SinkPlan> {
        let path = self.folder.path().join("up").display().to_string();
        let common = [("warehouse", path.as_str()), ("format", "json")];
        Ok(configure(&crate::COMPONENT, &[&common, self.keys].concat())?)
    }

    fn good_event(&self, number: u64, batch: &mut BatchBuilder) {
        batch.push(format!(r#"{{"seq":{number}}}"#).as_bytes());
        batch.header("side", ["even", "odd"][number as usize % 2]);
    }

    fn bad_event(&self, batch: &mut BatchBuilder) {
        batch.push(br#"{"seq":many}"#);
        batch.header("side", "odd");
    }

    fn delivered(&mut self) -> Result<Vec<u64>> {
        let tables = self.tables.iter().filter_map(|name| load(&self.folder.path().join("up"), name));
        Ok(tables.flat_map(|table| seqs(&table)).collect())
    }

    fn take_down(&mut self) -> Result {
        fs::rename(self.folder.path().join("up"), self.folder.path().join("down"))?;
        Ok(fs::write(self.folder.path().join("up"), "not a folder")?)
    }

    fn bring_up(&mut self) -> Result {
        fs::remove_file(self.folder.path().join("up"))?;
        Ok(fs::rename(self.folder.path().join("down"), self.folder.path().join("up"))?)
    }
}

#[test]
fn one_table_conforms() -> Result {
    let keys = &[("table", "db.t"), ("partitionBy", "bucket(2, seq)")];
    check(&mut Warehouse { folder: TempDir::new()?, keys, tables: &["db.t"] })
}

#[test]
fn two_tables_conform_though_only_one_stays_open() -> Result {
    let keys = &[("table", "db.%{side}"), ("schema", "seq long"), ("maxOpenTables", "1")];
    check(&mut Warehouse { folder: TempDir::new()?, keys, tables: &["db.even", "db.odd"] })
}
