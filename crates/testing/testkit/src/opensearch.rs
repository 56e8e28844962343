//! A real OpenSearch node on loopback, from conda-forge.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::account::Account;
use crate::conda::Package;
use crate::{Process, Scratch, free_port, run_with_input};

const PACKAGE: Package = Package::new("opensearch", "3.5.0");

const JVM_OPTIONS: &str = "-Xms512m\n-Xmx512m\n-XX:+UseSerialGC\n-XX:TieredStopAtLevel=1\n\
    -Djava.io.tmpdir=${OPENSEARCH_TMPDIR}\n-javaagent:agent/opensearch-agent.jar\n";

/// A single node without the security plugin. It is killed on drop.
#[derive(Debug)]
pub struct OpenSearch {
    server: Option<Process>,
    folder: Scratch,
    account: Account,
    installation: PathBuf,
    port: u16,
}

impl OpenSearch {
    /// The largest request that it takes.
    pub const REQUEST_BYTES_MAX: usize = 2 << 20;

    /// Starts a node with no indexes.
    pub fn start() -> Result<Self> {
        let (folder, account, installation) = (Scratch::new()?, Account::named("nobody")?, PACKAGE.folder()?);
        let (port, transport, root) = (free_port()?, free_port()?, folder.root().display());
        let home = installation.join("libexec/opensearch");
        std::fs::create_dir_all(home.join("plugins"))?;
        let settings = format!(
            "discovery.type: single-node\nnetwork.host: 127.0.0.1\nhttp.port: {port}\ntransport.port: {transport}\n\
             path.data: {root}/data\npath.logs: {root}/logs\nhttp.max_content_length: {}b\n\
             cluster.routing.allocation.disk.threshold_enabled: false\n",
            Self::REQUEST_BYTES_MAX
        );
        folder.write("config/opensearch.yml", settings)?;
        folder.write("config/jvm.options", JVM_OPTIONS)?;
        folder.write("config/log4j2.properties", std::fs::read(home.join("config/log4j2.properties"))?)?;
        folder.mkdir("tmp")?;
        account.own(folder.root())?;
        let mut node = Self { server: None, folder, account, installation, port };
        node.resume()?;
        Ok(node)
    }

    /// Its address.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Makes a request such as `PUT /index`, which must succeed. A null `body` is not sent.
    pub fn request(&self, request: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (method, path) = request.split_once(' ').context("a request is a method and a path")?;
        let mut curl = crate::process::curl();
        curl.args(["-X", method, "-H", "Content-Type: application/json", "--data-binary", "@-"]);
        Ok(serde_json::from_slice(&run_with_input(curl.arg(self.url() + path), body.as_bytes())?)?)
    }

    /// Calls `visit` with each hit in the indexes that match `pattern`, after refreshing them.
    pub fn scan(&self, pattern: &str, mut visit: impl FnMut(&Value)) -> Result<()> {
        self.request(&format!("POST /{pattern}/_refresh"), &Value::Null)?;
        let mut page = self
            .request(&format!("POST /{pattern}/_search?scroll=1m"), &json!({"size": 5000, "sort": "_doc"}))?;
        while let Some(hits) = page["hits"]["hits"].as_array().filter(|hits| !hits.is_empty()) {
            for hit in hits {
                visit(hit);
            }
            page = self
                .request("POST /_search/scroll", &json!({"scroll": "1m", "scroll_id": page["_scroll_id"]}))?;
        }
        Ok(())
    }

    /// `kill -9`.
    pub fn stop(&mut self) -> Result<()> {
        self.server.take().map(Process::kill).transpose().map(drop)
    }

    /// Starts a stopped node on the same port and data, and waits until its indexes can be used.
    pub fn resume(&mut self) -> Result<()> {
        let program = self.installation.join("libexec/opensearch/bin/opensearch");
        let mut command = self.account.command(program, self.folder.root());
        command.env("OPENSEARCH_JAVA_HOME", self.installation.join("lib/jvm"));
        command
            .env("OPENSEARCH_PATH_CONF", self.folder.path("config"))
            .env("OPENSEARCH_TMPDIR", self.folder.path("tmp"));
        let mut server = Process::spawn(&mut command, self.folder.root(), "opensearch")?;
        let is_ready =
            || self.request("GET /_cluster/health?wait_for_status=yellow&timeout=1s", &Value::Null).is_ok();
        server.wait_within("OpenSearch to start", Duration::from_secs(300), is_ready)?;
        self.server = Some(server);
        Ok(())
    }
}
