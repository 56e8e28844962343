//! Iceberg tables, as PyIceberg and Iceberg's Java library see them.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::python::Python;
use crate::{Audit, BASELINE, JarSet, Java, amend, prefixed};

/// The table of [`config`].
pub const TABLE: &str = "db.logs";

/// The columns of [`workload::json_line`](crate::workload::json_line).
pub const COLUMNS: &str = "seq long, ts timestamptz, client string, method string, path string, status int, \
    bytes long, referer string, agent string, seconds double, trace string";

/// The reference flow into [`TABLE`] in the folder `warehouse`, as JSON with [`COLUMNS`]. Each line of `keys`
/// changes a key of the sink, as for [`amend`].
pub fn config(keys: &str) -> String {
    let own = format!(
        "hdfs.\ntype = iceberg\nwarehouse = ${{env:WORK}}/warehouse\ntable = {TABLE}\nformat = json\nschema = {COLUMNS}"
    );
    amend(&amend(BASELINE, &prefixed("agent.sinks.sink", &own)), &prefixed("agent.sinks.sink", keys))
}

/// PyIceberg, with the drivers of every catalog.
pub const PYICEBERG: Python = Python::new(
    "pyiceberg",
    &["pyiceberg[sql-sqlite,sql-postgres,pyarrow,hive,pyiceberg-core]==0.12.0", "pyarrow==27.0.0"],
);

/// Iceberg's Java library, with Hadoop's client and the drivers of the SQL catalogs.
pub const JARS: JarSet = JarSet::new(
    "iceberg",
    &[
        "org.apache.iceberg:iceberg-core:1.12.0",
        "org.apache.iceberg:iceberg-data:1.12.0",
        "org.apache.iceberg:iceberg-parquet:1.12.0",
        "org.apache.hadoop:hadoop-client-api:3.5.0",
        "org.apache.hadoop:hadoop-client-runtime:3.5.0",
        "org.xerial:sqlite-jdbc:3.54.1.0",
        "org.postgresql:postgresql:42.7.7",
    ],
);

/// Whose code reads a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// PyIceberg. It cannot read HDFS, for which it would need Hadoop's native library.
    Python,
    /// Iceberg's Java library. It has no jars for S3 or Hive; see [`Table::at`].
    Java,
}

impl Reader {
    /// Each of them.
    pub const BOTH: [Self; 2] = [Self::Python, Self::Java];
}

/// A live data file.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct DataFile {
    /// Its URI.
    pub path: String,
    /// Its partition as the reader spells it, such as `ts_hour=2026-01-01-00`, or empty.
    pub partition: String,
    /// Its rows, deleted ones included.
    pub records: u64,
    /// Its size.
    pub bytes: u64,
}

/// A running PyIceberg, which takes seconds to start. It ends on drop.
#[derive(Debug)]
pub struct Follower {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Follower {
    /// Loads the table afresh, and lists the data files of its current snapshot.
    pub fn files(&mut self) -> Result<Vec<DataFile>> {
        self.child.stdin.as_mut().context("no input")?.write_all(b"\n")?;
        let mut files = Vec::new();
        for line in (&mut self.answers).lines() {
            match line?.as_str() {
                "" => return Ok(files),
                line => files.push(serde_json::from_str(line)?),
            }
        }
        bail!("PyIceberg cannot read the table; its error is above")
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        // Waiting closes its input, at which it exits.
        drop(self.child.wait());
    }
}

/// Where a table is. Every call starts a reader, which loads the table afresh.
#[derive(Clone, Debug)]
pub struct Table {
    name: String,
    properties: BTreeMap<String, String>,
}

impl Table {
    fn new(name: &str, kind: &str, uri: &str) -> Self {
        Self { name: name.to_owned(), properties: BTreeMap::new() }.with("type", kind).with("uri", uri)
    }

    /// A table such as `db.logs` in the catalog `WAREHOUSE/catalog.db`.
    pub fn sqlite(warehouse: impl AsRef<Path>, name: &str) -> Self {
        let warehouse = warehouse.as_ref().display();
        Self::new(name, "jdbc", &format!("jdbc:sqlite:{warehouse}/catalog.db"))
            .with("warehouse", &format!("file://{warehouse}"))
    }

    /// A table in the catalog at `jdbc:postgresql://HOST:PORT/DATABASE`.
    pub fn postgres(url: &str, user: &str, password: &str, name: &str) -> Self {
        Self::new(name, "jdbc", url).with("jdbc.user", user).with("jdbc.password", password)
    }

    /// A table in a REST catalog. `credential` is `ID:SECRET`.
    pub fn rest(uri: &str, credential: &str, name: &str) -> Self {
        Self::new(name, "rest", uri)
            .with("credential", credential)
            .with("oauth2-server-uri", &format!("{}/v1/oauth/tokens", uri.trim_end_matches('/')))
    }

    /// A table in the Hive Metastore at `thrift://HOST:PORT`.
    pub fn hive(uri: &str, name: &str) -> Self {
        Self::new(name, "hive", uri)
    }

    /// The table that one `metadata.json` describes, without a catalog.
    pub fn at(metadata_location: &str) -> Self {
        Self::new("static.table", "static", metadata_location)
    }

    /// Sets a property of the catalog. Java passes those that start with `hadoop.` to Hadoop, without that.
    #[must_use]
    pub fn with(mut self, key: &str, value: &str) -> Self {
        self.properties.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Says that its files are on an S3 server, such as `http://127.0.0.1:PORT`.
    #[must_use]
    pub fn on_s3(self, endpoint: &str, access_key: &str, secret_key: &str) -> Self {
        self.with("s3.endpoint", endpoint)
            .with("s3.access-key-id", access_key)
            .with("s3.secret-access-key", secret_key)
            .with("s3.path-style-access", "true")
            .with("s3.region", "us-east-1")
    }

    /// Every value of the column `seq`, sorted.
    pub fn seqs(&self, reader: Reader) -> Result<Vec<u64>> {
        let text = self.ask(reader, "seqs")?;
        let mut seqs =
            text.lines().map(str::parse).collect::<Result<Vec<u64>, _>>().context("a seq is no number")?;
        seqs.sort_unstable();
        Ok(seqs)
    }

    /// Audits a table whose `seq` should hold each number below `lines` once.
    pub fn audit(&self, reader: Reader, lines: u64) -> Result<Audit> {
        let mut audit = Audit::new(lines);
        for seq in self.ask(reader, "seqs")?.lines() {
            audit.add_number(seq.parse().ok());
        }
        Ok(audit)
    }

    /// Every row, in order of `seq` if there is one. Both readers spell a value alike: decimals, UUIDs and
    /// dates as text, bytes in hex, and times with six decimals, as in `2026-01-01T00:00:00.000000Z`.
    pub fn rows(&self, reader: Reader) -> Result<Vec<Value>> {
        let mut rows: Vec<Value> = self.ask_json(reader, "rows")?;
        rows.sort_by_key(|row| row["seq"].as_i64());
        Ok(rows)
    }

    /// The data files of the current snapshot.
    pub fn files(&self, reader: Reader) -> Result<Vec<DataFile>> {
        self.ask_json(reader, "files")
    }

    /// Starts a PyIceberg that stays, for many looks at the table's files.
    pub fn follow(&self) -> Result<Follower> {
        let mut command = self.command(Reader::Python, "follow")?;
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Follower { answers: BufReader::new(child.stdout.take().context("no output")?), child })
    }

    /// The table's metadata as PyIceberg parsed it, with the keys of `metadata.json`.
    pub fn metadata(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.ask(Reader::Python, "metadata")?)?)
    }

    /// Runs Python statements and returns what they print. They see PyIceberg's `catalog`, the table's `name`,
    /// `load()`, which loads it, and `pa`, which is PyArrow.
    pub fn python(&self, statements: &str) -> Result<String> {
        let output = crate::run_with_input(&mut self.command(Reader::Python, "run")?, statements.as_bytes())?;
        Ok(String::from_utf8(output)?.trim_end().to_owned())
    }

    /// A reader that runs one action of `read_table.py` or `ReadTable.java`.
    pub fn command(&self, reader: Reader, action: &str) -> Result<Command> {
        let mut command = match reader {
            Reader::Python => PYICEBERG.program("crates/testing/testkit/src/iceberg/read_table.py")?,
            Reader::Java => {
                Java::with(&JARS)?.program("crates/testing/testkit/src/iceberg/ReadTable.java")?
            }
        };
        command
            .args([action, &self.name])
            .args(self.properties.iter().map(|(key, value)| format!("{key}={value}")));
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        Ok(command)
    }

    fn ask(&self, reader: Reader, action: &str) -> Result<String> {
        let output = crate::run(&mut self.command(reader, action)?);
        Ok(String::from_utf8(output.with_context(|| format!("{reader:?} cannot read {}", self.name))?)?)
    }

    fn ask_json<T: DeserializeOwned>(&self, reader: Reader, action: &str) -> Result<Vec<T>> {
        self.ask(reader, action)?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }
}
