//! Iceberg's REST catalog, from its Java library.

use std::path::PathBuf;

use anyhow::Result;

use crate::{JarSet, Java, Process, Scratch, free_port};

const JARS: JarSet = JarSet::new(
    "iceberg-rest",
    &[
        "org.apache.iceberg:iceberg-core:1.12.0",
        "org.apache.iceberg:iceberg-core:1.12.0:tests",
        "org.eclipse.jetty.ee10:jetty-ee10-servlet:12.1.15",
        "org.apache.hadoop:hadoop-client-api:3.5.0",
        "org.apache.hadoop:hadoop-client-runtime:3.5.0",
        "org.xerial:sqlite-jdbc:3.54.1.0",
    ],
);

/// A running catalog over SQLite and a local warehouse, killed on drop. It requires an OAuth2 token, and
/// serves its tables under a prefix.
#[derive(Debug)]
pub struct Rest {
    process: Process,
    port: u16,
    folder: Scratch,
}

impl Rest {
    /// The only client that it knows, as `ID:SECRET`.
    pub const CREDENTIAL: &str = "tailrace:open+sesame";

    /// Starts it, and waits until it answers.
    pub fn start() -> Result<Self> {
        let (folder, port) = (Scratch::new()?, free_port()?);
        folder.mkdir("warehouse")?;
        let mut command =
            Java::with(&JARS)?.program("crates/testing/testkit/src/catalogs/RestServer.java")?;
        command.arg(port.to_string()).arg(folder.root()).arg(Self::CREDENTIAL);
        let mut process = Process::spawn(&mut command, folder.root(), "rest")?;
        process.wait_for_log("listening")?;
        Ok(Self { process, port, folder })
    }

    /// Its URL.
    pub fn uri(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The folder of its tables, and of `catalog.db`, in which the catalog is called `default`.
    pub fn warehouse(&self) -> PathBuf {
        self.folder.path("warehouse")
    }

    /// The keys with which an `iceberg` sink reaches it.
    pub fn sink_keys(&self) -> Vec<(String, String)> {
        let keys = [("catalog", "rest"), ("uri", &self.uri()), ("credential", Self::CREDENTIAL)];
        keys.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    /// From now on, one in `every` commits is applied and then gets a 502 or a closed connection. 0 ends that.
    pub fn drop_replies(&self, every: u32) -> Result<()> {
        self.set("drop-every", every)
    }

    /// How many replies it has dropped.
    pub fn dropped(&self) -> Result<u64> {
        Ok(self.count("dropped a reply"))
    }

    /// Revokes every token whose lifetime is another, and gives new ones this many seconds.
    pub fn set_token_lifetime(&self, seconds: u32) -> Result<()> {
        self.set("token-seconds", seconds)
    }

    /// How many requests it has refused for their token.
    pub fn refused(&self) -> u64 {
        self.count("refused a token")
    }

    /// How many tokens it has issued.
    pub fn issued(&self) -> u64 {
        self.count("issued a token")
    }

    fn set(&self, name: &str, value: u32) -> Result<()> {
        Ok(std::fs::rename(self.folder.write("setting", value.to_string())?, self.folder.path(name))?)
    }

    fn count(&self, words: &str) -> u64 {
        self.process.log().matches(words).count() as u64
    }
}
