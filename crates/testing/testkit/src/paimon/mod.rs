//! Paimon's Java library as a reader, a compactor and a rival writer. Tables are named by their folder.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Result, anyhow};

use crate::dialogue::Dialogue;
use crate::{JarSet, Java};

const JARS: JarSet = JarSet::new(
    "paimon",
    &[
        "org.apache.paimon:paimon-bundle:2.1.0",
        "org.apache.hadoop:hadoop-client-api:3.5.0",
        "org.apache.hadoop:hadoop-client-runtime:3.5.0",
        "org.slf4j:slf4j-nop:1.7.36",
    ],
);

/// A JVM that runs `PaimonTool.java`.
pub struct Paimon(Dialogue);

impl Paimon {
    /// The one that all tests of this program share.
    pub fn shared() -> Result<&'static Self> {
        static SHARED: OnceLock<Result<Paimon>> = OnceLock::new();
        SHARED.get_or_init(Self::start).as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Starts one for a run of its own.
    pub fn start() -> Result<Self> {
        Dialogue::start(&mut Java::with(&JARS)?.program("crates/testing/testkit/src/paimon/PaimonTool.java")?)
            .map(Self)
    }

    /// The rows of the newest snapshot, sorted, with `|` between their values.
    pub fn rows(&self, table: &Path) -> Result<Vec<String>> {
        self.lines("rows", table)
    }

    /// What a streaming reader gets from the first snapshot on, sorted, each row after its kind, such as `+I`.
    pub fn changes(&self, table: &Path) -> Result<Vec<String>> {
        self.lines("changes", table)
    }

    /// Keeps in `file` the second column of the committed row whose first column is highest.
    pub fn follow(&self, table: &Path, file: &Path) -> Result<()> {
        self.ask("follow", table, &file.to_string_lossy())
    }

    /// Compacts every bucket of a table with fixed buckets, then expires all snapshots but the newest.
    pub fn compact_and_expire(&self, table: &Path) -> Result<()> {
        self.ask("compact", table, "")
    }

    /// Creates `(id BIGINT, item VARCHAR(5), paid INT)` with the key `id`, two buckets and partial updates.
    pub fn create_orders(&self, table: &Path) -> Result<()> {
        self.ask("orders", table, "")
    }

    /// Appends the numbers below `count` to a table of one column, each in a commit of its own.
    pub fn append(&self, table: &Path, count: u64) -> Result<()> {
        self.ask("append", table, &count.to_string())
    }

    fn lines(&self, command: &str, table: &Path) -> Result<Vec<String>> {
        let mut lines = self.0.lines(command, &table.to_string_lossy())?;
        lines.sort();
        Ok(lines)
    }

    fn ask(&self, command: &str, table: &Path, argument: &str) -> Result<()> {
        self.0.ask(&[command, &table.to_string_lossy(), argument]).map(drop)
    }
}
