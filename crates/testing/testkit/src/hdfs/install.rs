//! A Hadoop installation: jars, XML settings and a data folder, with no server running.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{JarSet, Java, Process, Scratch, free_port};

/// HDFS servers and `FsShell`, with the libraries that let `-text` read lz4 and zstd.
pub const JARS: JarSet = JarSet::new(
    "hdfs",
    &[
        "org.apache.hadoop:hadoop-common:3.5.0",
        "org.apache.hadoop:hadoop-hdfs:3.5.0",
        "org.apache.hadoop:hadoop-hdfs-client:3.5.0",
        "at.yawk.lz4:lz4-java:1.10.4",
        "io.airlift:aircompressor:2.0.2",
    ],
);

const LOGGING: &str = "log4j.rootLogger=INFO,err
log4j.appender.err=org.apache.log4j.ConsoleAppender
log4j.appender.err.Target=System.err
log4j.appender.err.layout=org.apache.log4j.PatternLayout
log4j.appender.err.layout.ConversionPattern=%d{ABSOLUTE} %p %c{1}: %m%n
log4j.logger.org.apache.hadoop.hdfs.server.namenode.FSNamesystem.audit=WARN
";

/// Settings for one NameNode and one DataNode on loopback. A variant changes the fields, then calls
/// [`Hdfs::start_from`](super::Hdfs::start_from), or [`Self::save`] and [`Self::spawn`] for another topology.
///
/// Without any server, [`Self::shell`] reads `file://` paths.
#[derive(Debug)]
pub struct Hadoop {
    /// Holds `conf/`, `data/` and `logs/`.
    pub folder: Scratch,
    /// The NameNode's RPC port.
    pub port: u16,
    /// `core-site.xml`.
    pub core_site: BTreeMap<String, String>,
    /// `hdfs-site.xml`.
    pub hdfs_site: BTreeMap<String, String>,
    /// The JVM of every server and tool.
    pub java: Java,
    /// Environment variables of every server and tool.
    pub env: BTreeMap<String, String>,
}

impl Hadoop {
    /// The default settings, saved in a temporary folder.
    pub fn new() -> Result<Self> {
        let folder = Scratch::new()?;
        // Both servers exit if their web applications are missing, but accept empty ones.
        for application in ["hdfs", "datanode", "static", "journal"] {
            folder.mkdir(format!("conf/webapps/{application}"))?;
        }
        folder.write("conf/log4j.properties", LOGGING)?;
        let port = free_port()?;
        let address = || free_port().map(|port| format!("127.0.0.1:{port}"));
        let core_site = [
            ("fs.defaultFS", format!("hdfs://127.0.0.1:{port}")),
            ("hadoop.tmp.dir", folder.path("data").display().to_string()),
        ];
        let hdfs_site = [
            ("dfs.replication", "1".into()),
            ("dfs.heartbeat.interval", "1".into()),
            ("dfs.namenode.safemode.extension", "0".into()),
            ("dfs.namenode.fs-limits.min-block-size", "0".into()),
            ("dfs.namenode.http-address", address()?),
            ("dfs.datanode.hostname", "localhost".into()),
            ("dfs.datanode.address", address()?),
            ("dfs.datanode.ipc.address", address()?),
            ("dfs.datanode.http.address", address()?),
            ("dfs.datanode.http.internal-proxy.port", free_port()?.to_string()),
        ];
        let hadoop = Self {
            core_site: core_site.map(|(key, value)| (key.to_owned(), value)).into(),
            hdfs_site: hdfs_site.map(|(key, value)| (key.to_owned(), value)).into(),
            java: Java::with(&JARS)?.classpath(folder.path("conf")),
            env: BTreeMap::new(),
            port,
            folder,
        };
        hadoop.save()?;
        Ok(hadoop)
    }

    /// The folder of XML files: an agent's `HADOOP_CONF_DIR`.
    pub fn conf_dir(&self) -> PathBuf {
        self.folder.path("conf")
    }

    /// Writes the two XML files again.
    pub fn save(&self) -> Result<()> {
        for (name, settings) in [("core-site", &self.core_site), ("hdfs-site", &self.hdfs_site)] {
            self.folder.write(format!("conf/{name}.xml"), site_xml(settings))?;
        }
        Ok(())
    }

    /// The command for a class below `org.apache.hadoop`, such as `hdfs.tools.DFSAdmin`.
    pub fn command(&self, class: &str, args: &[&str]) -> Command {
        let mut command = self.java.main(&format!("org.apache.hadoop.{class}"));
        command.args(args).envs(&self.env).current_dir(self.folder.root());
        command
    }

    /// Starts such a class as a server, without waiting for it.
    pub fn spawn(&self, class: &str, args: &[&str]) -> Result<Process> {
        let name = class.rsplit('.').next().unwrap_or(class);
        Process::spawn(&mut self.command(class, args), &self.folder.path("logs"), name)
    }

    /// Runs `hdfs dfs ARGS` and returns its output. Each call starts a JVM, which takes seconds.
    pub fn shell(&self, args: &[&str]) -> Result<Vec<u8>> {
        crate::run(&mut self.command("fs.FsShell", args))
    }
}

/// Properties as a file such as `core-site.xml` holds them.
pub(crate) fn site_xml(properties: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    let property =
        |(name, value)| format!("<property><name>{name}</name><value>{value}</value></property>\n");
    format!("<configuration>\n{}</configuration>\n", properties.into_iter().map(property).collect::<String>())
}
