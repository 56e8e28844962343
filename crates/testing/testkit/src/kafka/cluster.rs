//! Clusters for runs that disturb them: three brokers of today, or one of Kafka 2.4 with its ZooKeeper.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Client, JARS, PASSWORD};
use crate::{JarSet, Java, Process, Scratch, Signal, free_port, poll, run};

/// It has no topic ids, does not wait for a transaction's offsets, and wants a right on the cluster for idempotence.
const OLD_JARS: JarSet = JarSet::new("kafka-2", &["org.apache.kafka:kafka_2.12:2.4.1"]);

/// How long a cluster may take to start or to recover.
pub const RECOVERY: Duration = Duration::from_secs(400);
/// The leaders of these topics' only partitions are the coordinators of all groups and all transactions.
pub const COORDINATOR_TOPICS: [&str; 2] = ["__consumer_offsets", "__transaction_state"];

const SETTINGS: &str = "auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
log.cleaner.enable=false";

/// Brokers numbered from 1, killed on drop.
pub struct Cluster {
    /// The old broker's listener for SASL's PLAIN, where the user `alice` has only the rights that she is given.
    pub sasl_servers: Option<String>,
    java: Java,
    brokers: Vec<Option<Process>>,
    /// With its port.
    zookeeper: Option<(Process, u16)>,
    client: Client,
    folder: Scratch,
}

impl Cluster {
    /// Three brokers in `folder` that are also the controllers. A write needs two of them.
    pub fn of_three(folder: &Path) -> Result<Self> {
        let (folder, java) = (Scratch::kept(folder)?, Java::with(&JARS)?);
        let address = || free_port().map(|port| format!("127.0.0.1:{port}"));
        let (servers, voters) = ([address()?, address()?, address()?], [address()?, address()?, address()?]);
        let quorum = Vec::from_iter((1..).zip(&voters).map(|(id, voter)| format!("{id}@{voter}"))).join(",");
        for (id, (server, voter)) in (1..).zip(servers.iter().zip(&voters)) {
            let config = format!(
                "{SETTINGS}
                process.roles=broker,controller
                node.id={id}
                log.dirs={}
                listeners=PLAINTEXT://{server},CONTROLLER://{voter}
                advertised.listeners=PLAINTEXT://{server}
                controller.listener.names=CONTROLLER
                controller.quorum.voters={quorum}
                controller.quorum.fetch.timeout.ms=5000
                controller.quorum.election.timeout.ms=3000
                initial.broker.registration.timeout.ms=400000
                unclean.leader.election.interval.ms=2000
                min.insync.replicas=2",
                folder.path(format!("data-{id}")).display()
            );
            let config = folder.write(format!("{id}.properties"), config)?;
            let format = ["format", "-t", "dGFpbHJhY2UtdGVzdHMtMw", "-c"];
            run(java.main("kafka.tools.StorageTool").args(format).arg(config))?;
        }
        let client = Client::start(java.clone(), servers.join(","))?;
        let brokers = vec![None, None, None];
        let mut cluster = Self { sasl_servers: None, java, brokers, zookeeper: None, client, folder };
        for id in 1..=3 {
            cluster.start(id)?;
        }
        cluster.wait_for(&["brokers", "-"], 3)?;
        // With the same replicas, one broker is both coordinators.
        for topic in COORDINATOR_TOPICS {
            cluster.ask(&["create-on", topic, "3,2,1", "cleanup.policy=compact"])?;
        }
        Ok(cluster)
    }

    /// One broker of Kafka 2.4 in `folder`.
    pub fn old(folder: &Path) -> Result<Self> {
        let (folder, java) = (Scratch::kept(folder)?, Java::with(&OLD_JARS)?);
        let [port, sasl, keeper] = [free_port()?, free_port()?, free_port()?];
        let root = folder.root().display();
        let config = format!(
            "clientPortAddress=127.0.0.1
            clientPort={keeper}
            dataDir={root}/zookeeper
            admin.enableServer=false
            4lw.commands.whitelist=dump"
        );
        let mut command = java.main("org.apache.zookeeper.server.ZooKeeperServerMain");
        let mut zookeeper =
            Process::spawn(command.arg(folder.write("zoo.cfg", config)?), folder.root(), "zookeeper")?;
        zookeeper.wait_for_port(keeper)?;
        let config = format!(
            "{SETTINGS}
            broker.id=1
            log.dirs={root}/data-1
            zookeeper.connect=127.0.0.1:{keeper}
            zookeeper.session.timeout.ms=18000
            listeners=PLAINTEXT://127.0.0.1:{port},SASL_PLAINTEXT://127.0.0.1:{sasl}
            offsets.topic.replication.factor=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            authorizer.class.name=kafka.security.authorizer.AclAuthorizer
            super.users=User:ANONYMOUS
            sasl.enabled.mechanisms=PLAIN
            listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
                required user_alice=\"{PASSWORD}\";"
        );
        folder.write("1.properties", config)?;
        let client = Client::start(Java::with(&JARS)?, format!("127.0.0.1:{port}"))?;
        let (sasl_servers, zookeeper) = (Some(format!("127.0.0.1:{sasl}")), Some((zookeeper, keeper)));
        let mut cluster = Self { sasl_servers, java, brokers: vec![None], zookeeper, client, folder };
        cluster.start(1)?;
        cluster.wait_for(&["brokers", "-"], 1).map(|()| cluster)
    }

    /// Starts a broker on its existing data, and does not wait for it.
    pub fn start(&mut self, id: u64) -> Result<()> {
        if let Some((_, port)) = &self.zookeeper {
            // A broker refuses to start while its last session lasts.
            let is_registered = || -> Result<bool> {
                let (mut stream, mut nodes) = (TcpStream::connect(("127.0.0.1", *port))?, String::new());
                // ZooKeeper may never answer a connection that it accepts while it starts.
                stream.set_read_timeout(Some(Duration::from_secs(2)))?;
                stream.write_all(b"dump")?;
                stream.read_to_string(&mut nodes)?;
                Ok(nodes.contains("/brokers/ids"))
            };
            poll("the broker's session to end", RECOVERY, || Ok(is_registered().ok().filter(|is| !is)))?;
        }
        let mut command = self.java.main("kafka.Kafka");
        command.arg(self.folder.path(format!("{id}.properties")));
        *self.broker(id)? = Some(Process::spawn(&mut command, self.folder.root(), &format!("broker-{id}"))?);
        Ok(())
    }

    /// `kill -9` on a broker.
    pub fn kill(&mut self, id: u64) -> Result<()> {
        self.broker(id)?.take().context("the broker is not running")?.kill().map(drop)
    }

    /// Sends a broker a signal, as to freeze it.
    pub fn signal(&mut self, id: u64, signal: Signal) -> Result<()> {
        self.broker(id)?.as_mut().context("the broker is not running")?.signal(signal)
    }

    /// Waits until a command of [`Client::ask`] gives this figure.
    pub fn wait_for(&self, words: &[&str], figure: u64) -> Result<()> {
        poll(&format!("{words:?} to be {figure}"), RECOVERY, || {
            std::thread::sleep(Duration::from_millis(250));
            Ok(self.ask(words).is_ok_and(|found| found == figure).then_some(()))
        })
    }

    fn broker(&mut self, id: u64) -> Result<&mut Option<Process>> {
        self.brokers
            .get_mut((id as usize).wrapping_sub(1))
            .with_context(|| format!("there is no broker {id}"))
    }
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
