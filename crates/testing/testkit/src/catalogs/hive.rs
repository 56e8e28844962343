//! The Hive Metastore.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::postgres::Postgres;
use crate::{JarSet, Java, Process, Scratch, files_under, free_port};

/// Hive's own Hadoop needs a JDK of its time, so each set names a later one.
const JARS_3: JarSet = JarSet::new(
    "hive-3",
    &[
        "org.apache.hive:hive-standalone-metastore:3.1.3",
        "org.apache.hadoop:hadoop-annotations:3.5.0",
        "org.apache.hadoop:hadoop-common:3.5.0",
        "org.apache.hadoop:hadoop-hdfs:3.5.0",
        "org.apache.hadoop:hadoop-hdfs-client:3.5.0",
        "org.apache.commons:commons-lang3:3.12.0",
        "commons-collections:commons-collections:3.2.2",
    ],
);
const JARS_4: JarSet = JarSet::new(
    "hive-4",
    &[
        "org.apache.hive:hive-standalone-metastore-server:4.0.1",
        "org.apache.hadoop:hadoop-annotations:3.5.0",
        "org.apache.hadoop:hadoop-common:3.5.0",
        "org.apache.hadoop:hadoop-hdfs:3.5.0",
        "org.apache.hadoop:hadoop-hdfs-client:3.5.0",
        "commons-cli:commons-cli:1.5.0",
    ],
);
/// The only artifact with version 4's schema in it.
const RELEASE_4: &str = "org.apache.hive:hive-standalone-metastore-server:4.0.1:tar.gz:bin";
/// What is taken from it.
const SCHEMA_4: &str = "scripts/metastore/upgrade/postgres/hive-schema-4.0.0.postgres.sql";
const DRIVER_4: &str = "lib/postgresql-42.5.1.jar";
const DATABASE: &str = "metastore";
/// Jars that come along and clash with others: an older Hadoop, and a second logger.
const UNWANTED: [&str; 3] = ["hadoop-client-api", "reload4j", "slf4j-reload4j"];
const PACKAGE: &str = "org.apache.hadoop.hive.metastore";

/// Which release to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HiveVersion {
    /// 3.1.3, on Derby.
    V3,
    /// 4.0.1, which PyIceberg cannot use. It is on PostgreSQL, since on Derby contended lock calls hang.
    V4,
}

/// A running metastore with a local warehouse, killed on drop.
#[derive(Debug)]
pub struct Hive {
    _process: Process,
    _database: Option<Postgres>,
    port: u16,
    _folder: Scratch,
}

impl Hive {
    /// Starts it, and waits until it answers.
    pub fn start(version: HiveVersion) -> Result<Self> {
        let (folder, port) = (Scratch::new()?, free_port()?);
        let database = (version == HiveVersion::V4).then(database_4).transpose()?;
        folder.write("conf/metastore-site.xml", site(database.as_ref(), &folder, port))?;
        let jars = if version == HiveVersion::V3 { JARS_3 } else { JARS_4 };
        let is_wanted = |jar: &PathBuf| {
            jar.file_name()
                .is_some_and(|name| !UNWANTED.iter().any(|start| name.to_string_lossy().starts_with(start)))
        };
        let java =
            files_under(&jars.folder()?).into_iter().filter(is_wanted).fold(Java::default(), Java::classpath);
        let java = java.option("-Dderby.system.durability=test");
        let mut command = match version {
            HiveVersion::V3 => {
                let java = java.compile("crates/testing/testkit/src/catalogs/Metastore3.java")?;
                let mut command = java.classpath(folder.path("conf")).main("Metastore3");
                command.arg(port.to_string());
                command
            }
            HiveVersion::V4 => {
                let java = java.classpath(home_4()?.join(DRIVER_4)).classpath(folder.path("conf"));
                java.main(&format!("{PACKAGE}.HiveMetaStore"))
            }
        };
        let mut process = Process::spawn(command.current_dir(folder.root()), folder.root(), "hive")?;
        process.wait_for_port(port)?;
        Ok(Self { _process: process, _database: database, port, _folder: folder })
    }

    /// Its `thrift://` address.
    pub fn uri(&self) -> String {
        format!("thrift://127.0.0.1:{}", self.port)
    }
}

fn site(database: Option<&Postgres>, folder: &Scratch, port: u16) -> String {
    let root = folder.root().display();
    let mut properties = match database {
        Some(database) => vec![
            ("javax.jdo.option.ConnectionURL", database.url(DATABASE)),
            ("javax.jdo.option.ConnectionDriverName", "org.postgresql.Driver".to_owned()),
            ("javax.jdo.option.ConnectionUserName", Postgres::USER.to_owned()),
            ("javax.jdo.option.ConnectionPassword", Postgres::PASSWORD.to_owned()),
        ],
        None => vec![
            ("javax.jdo.option.ConnectionURL", format!("jdbc:derby:{root}/derby;create=true")),
            ("datanucleus.schema.autoCreateAll", "true".to_owned()),
        ],
    };
    properties.extend([
        ("metastore.schema.verification", "false".to_owned()),
        ("metastore.warehouse.dir", format!("file://{root}/managed")),
        ("metastore.warehouse.external.dir", format!("file://{root}/warehouse")),
        ("metastore.expression.proxy", format!("{PACKAGE}.DefaultPartitionExpressionProxy")),
        ("metastore.task.threads.always", format!("{PACKAGE}.events.EventCleanerTask")),
        ("metastore.thrift.bind.host", "127.0.0.1".to_owned()),
        ("metastore.thrift.port", port.to_string()),
    ]);
    crate::hdfs::site_xml(properties)
}

fn database_4() -> Result<Postgres> {
    let (server, schema) = (Postgres::start()?, home_4()?.join(SCHEMA_4));
    server.create_database(DATABASE)?;
    crate::run(server.psql_command(DATABASE).args(["--single-transaction", "-f"]).arg(schema))?;
    Ok(server)
}

fn home_4() -> Result<PathBuf> {
    let recipe = [RELEASE_4, SCHEMA_4, DRIVER_4].concat();
    let unpacked = crate::cached("jars", "hive-4-scripts", recipe.as_bytes(), |folder| {
        let copy = ["dependency:copy", "-DoutputDirectory=.", "-Dmdep.stripVersion"];
        crate::run(crate::jvm::maven(folder).args(copy).arg(format!("-Dartifact={RELEASE_4}")))?;
        let archive = folder.join("hive-standalone-metastore-server-bin.tar.gz");
        let mut tar = Command::new("tar");
        tar.current_dir(folder).arg("-xzf").arg(&archive).arg("--wildcards");
        crate::run(tar.args([SCHEMA_4, DRIVER_4].map(|path| format!("*/{path}"))))?;
        Ok(std::fs::remove_file(archive)?)
    })?;
    Ok(unpacked.join("apache-hive-metastore-4.0.1-bin"))
}
