//! Clusters of other shapes: several nodes that fail, erasure coding, and encryption.

use std::ops::Range;

use tailrace_storage::{Objects, Storage};
use tailrace_testkit::hdfs::{Cluster, Hadoop, Hdfs, Kms, Server};
use tailrace_testkit::{Agent, Audit, Process, Result, Signal, run, workload};

use super::{agent, append, client, has_stored, holds, set};

/// An agent that writes one file for as long as nothing makes its sink start afresh.
struct OneFile {
    running: Process,
    agent: Agent,
    watcher: tailrace_storage::Hdfs,
    lines: u64,
}

impl OneFile {
    /// Appends lines, and returns them without waiting.
    fn send(&mut self, count: u64) -> Result<Range<u64>> {
        self.lines += count;
        append(&self.agent, self.lines - count..self.lines)?;
        Ok(self.lines - count..self.lines)
    }

    /// Waits until the NameNode has been told of every line.
    fn wait(&mut self) -> Result<()> {
        let (watcher, bytes) = (&self.watcher, workload::lines(0..self.lines).len() as u64);
        let has_all = || {
            let mut is_whole = false;
            watcher.walk("/out/one", &mut |file| is_whole |= file.len == bytes).is_ok() && is_whole
        };
        self.running.wait_for("one file to hold every line", has_all)
    }

    /// Delivers more lines, and returns the DataNodes that are running and got the last.
    fn deliver<'a>(&mut self, count: u64, nodes: &'a mut [Server]) -> Result<Vec<&'a mut Server>> {
        let last = self.send(count)?.end - 1;
        self.wait()?;
        let holding = nodes.iter_mut().filter(|node| holds(&node.folder, last));
        Ok(holding.filter_map(|node| node.process.is_running().then_some(node)).collect())
    }
}

#[test]
fn an_open_file_outlives_dead_and_frozen_nodes() -> Result<()> {
    let mut hadoop = Hadoop::new()?;
    let pairs = [("dfs.client.socket-timeout", "10000"), ("dfs.namenode.state.context.enabled", "true")];
    set(&mut hadoop.hdfs_site, &pairs);
    set(&mut hadoop.core_site, &[("ipc.client.rpc-timeout.ms", "5000")]);
    let mut cluster = Cluster::start(hadoop, 4)?;
    cluster.transition(1, "Active")?;
    an_observer_that_lags_is_not_asked(&mut cluster)?;

    let keys = "hdfs.path = hdfs://cluster/out/one\nhdfs.rollInterval = 0\nhdfs.callTimeout = 0";
    let one = agent(&cluster.hadoop, keys)?;
    let mut file = OneFile { running: one.start()?, agent: one, watcher: client(&cluster.hadoop)?, lines: 0 };
    file.deliver(100, &mut cluster.data_nodes)?[0].kill()?;
    let mut holders = file.deliver(100, &mut cluster.data_nodes)?;
    assert_eq!(holders.len(), 3, "the spare node should have taken the dead one's place");
    holders[0].process.signal(Signal::STOP)?;
    file.send(100)?;
    file.wait()?;
    holders[0].kill()?;
    // These need a second block.
    assert_eq!(file.deliver(12_000, &mut cluster.data_nodes)?.len(), 2);

    // The NameNode still offers the dead DataNodes, and a new client has yet to find them out.
    let small = agent(&cluster.hadoop, "hdfs.path = hdfs://cluster/out/small\nhdfs.roll")?;
    append(&small, 0..90)?;
    let log = small.run_until_idle()?;
    assert!(log.contains("gets no new blocks") && !log.contains("cannot write"), "{log}");

    cluster.name_nodes[1].kill()?;
    file.send(100)?;
    cluster.transition(0, "Active")?;
    cluster.name_nodes[1].restart()?;
    file.wait()?;
    cluster.wait_for_reports(1)?;
    cluster.name_nodes[0].process.signal(Signal::STOP)?;
    let lines = file.send(100)?.end;
    cluster.transition(1, "Active")?;
    file.wait()?;
    file.running.terminate()?;

    // A new client meets the silent NameNode first.
    append(&small, 90..100)?;
    let log = small.run_until_idle()?;
    assert!(log.contains("cannot reach the NameNode"), "{log}");
    cluster.name_nodes[0].kill()?;
    cluster.hadoop.shell(&["-get", "/out", &small.path("out").to_string_lossy()])?;
    Audit::of_folder(lines, small.path("out/one"))?.exactly_once()?;
    Audit::of_folder(100, small.path("out/small"))?.exactly_once()
}

#[test]
fn a_block_that_loses_two_nodes_at_once_never_goes_on_with_one_copy() -> Result<()> {
    let mut cluster = Cluster::start(Hadoop::new()?, 4)?;
    cluster.transition(0, "Active")?;
    let one = agent(&cluster.hadoop, "hdfs.path = hdfs://cluster/out/one\nhdfs.rollInterval = 0")?;
    let watcher = client(&cluster.hadoop)?;
    let mut file = OneFile { running: one.start()?, agent: one, watcher, lines: 0 };
    for holder in file.deliver(100, &mut cluster.data_nodes)?.into_iter().take(2) {
        holder.kill()?;
    }
    let mut holders = file.deliver(100, &mut cluster.data_nodes)?;
    assert_eq!(holders.len(), 2, "the spare node should have got a copy");

    holders[0].kill()?;
    let lines = file.send(100)?.end;
    let is_published = || file.watcher.list("/out/one").unwrap().iter().any(|name| !name.ends_with(".tmp"));
    file.running.wait_for("the file with one copy to be closed", is_published)?;
    file.running.terminate()?;
    file.agent.run_until_idle()?;
    cluster.hadoop.shell(&["-get", "/out", &file.agent.path("out").to_string_lossy()])?;
    Audit::of_folder(lines, file.agent.path("out/one"))?.exactly_once()
}

/// The first NameNode becomes an observer, which reads the shared edit log only minutes later.
fn an_observer_that_lags_is_not_asked(cluster: &mut Cluster) -> Result<()> {
    cluster.transition(0, "Observer")?;
    let mut own = Hadoop::new()?;
    own.core_site.clone_from(&cluster.hadoop.core_site);
    own.hdfs_site.clone_from(&cluster.hadoop.hdfs_site);
    let provider = "org.apache.hadoop.hdfs.server.namenode.ha.ObserverReadProxyProvider";
    set(&mut own.hdfs_site, &[("dfs.client.failover.proxy.provider.cluster", provider)]);
    own.save()?;
    let mut file = client(&own)?.create("/fresh")?;
    file.write(b"fresh")?;
    file.close()?;
    assert_eq!(client(&own)?.read_end("/fresh", 9)?, b"fresh");
    cluster.transition(0, "Standby")
}

#[test]
fn erasure_coded_files_are_closed_at_each_checkpoint_and_can_lose_a_node() -> Result<()> {
    let mut hadoop = Hadoop::new()?;
    let pairs = [
        ("dfs.namenode.ec.system.default.policy", "XOR-2-1-1024k"),
        ("dfs.namenode.redundancy.considerLoad", "false"),
        ("dfs.blocksize", "2m"),
    ];
    set(&mut hadoop.hdfs_site, &pairs);
    let hdfs = Hdfs::start_from(hadoop)?;
    let mut others = [Server::data_node(&hdfs, "second")?, Server::data_node(&hdfs, "third")?];
    let storage = client(&hdfs)?;
    storage.create_dir("/out")?;
    run(
        &mut hdfs.command("hdfs.tools.ECAdmin", &["-setPolicy", "-path", "/out", "-policy", "XOR-2-1-1024k"])
    )?;
    others.iter_mut().try_for_each(|node| node.process.wait_for_log("uccessfully sent block report"))?;

    // Two groups of blocks, the second of which ends inside a stripe's second cell.
    let mut file = storage.create("/out/direct")?;
    file.write(workload::lines(0..15_000).as_bytes())?;
    file.close()?;
    run(&mut hdfs.command("hdfs.tools.DebugAdmin", &["verifyEC", "-file", "/out/direct"]))?;

    // The spool of a Parquet or ORC file has replicas in any folder, so no checkpoint ends it.
    let mut spool = storage.create_syncable("/out/spool")?;
    spool.write(b"rows")?;
    assert_eq!(spool.sync()?, tailrace_storage::Synced::Done);
    spool.close().and_then(|()| storage.remove("/out/spool"))?;

    let agent = agent(&hdfs, "hdfs.path = /out/sink\nhdfs.rollInterval = 0")?;
    append(&agent, 15_000..23_000)?;
    let mut running = agent.start()?;
    let is_published = || storage.list("/out/sink").unwrap().iter().any(|name| !name.ends_with(".tmp"));
    running.wait_for("a file that no roll has finished", is_published)?;
    append(&agent, 23_000..24_000)?;
    running.kill()?;
    agent.run_until_idle()?;
    others[0].kill()?;
    append(&agent, 24_000..32_000)?;
    agent.run_until_idle()?;
    hdfs.audit(32_000, "/out")?.exactly_once()
}

#[test]
fn an_encryption_zone_is_written_and_cut_over_encrypted_connections() -> Result<()> {
    let mut hadoop = Hadoop::new()?;
    let pairs = [
        ("dfs.blocksize", "1m"),
        ("dfs.block.access.token.enable", "true"),
        ("dfs.encrypt.data.transfer", "true"),
        ("dfs.encrypt.data.transfer.cipher.suites", "AES/CTR/NoPadding"),
    ];
    set(&mut hadoop.hdfs_site, &pairs);
    let mut kms = Kms::start(&mut hadoop, &[], &[])?;
    let hdfs = Hdfs::start_from(hadoop)?;
    let storage = client(&hdfs)?;
    storage.create_dir("/zone")?;
    kms.create_zone(&hdfs, "/zone")?;

    // A cut reads the file, and writes it again under another key.
    let mut file = storage.create("/zone/cut")?;
    file.write(workload::lines(0..110).as_bytes())?;
    file.sync()?;
    client(&hdfs)?.cut("/zone/cut", workload::lines(0..100).len() as u64, b"")?;
    // Without Hadoop's XML, since the NameNode names the KMS.
    let agent = agent(&hdfs, &format!("hdfs.path = {}", hdfs.url("/zone")))?.env("HADOOP_CONF_DIR", "");
    append(&agent, 100..4000)?;
    agent.run_until_idle()?;
    assert!(!has_stored(&hdfs, 3999), "the DataNode should hold no plain text");
    hdfs.audit(4000, "/zone")?.exactly_once()?;

    drop(kms);
    append(&agent, 4000..4001)?;
    agent.start()?.wait_for_log("no KMS gave its key")
}
