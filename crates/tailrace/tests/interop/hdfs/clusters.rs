//! Clusters of other shapes: two NameNodes, and erasure coding.

use tailrace_storage::Storage;
use tailrace_testkit::hdfs::{DATA_NODE, Hadoop, Hdfs, NAME_NODE};
use tailrace_testkit::{Audit, Process, Result, free_port, run};

use super::{agent, append, client, has_stored, set};

fn address() -> Result<String> {
    Ok(format!("127.0.0.1:{}", free_port()?))
}

#[test]
fn a_name_service_from_the_xml_fails_over_under_an_open_file() -> Result<()> {
    let mut hadoop = Hadoop::new()?;
    set(&mut hadoop.core_site, &[("fs.defaultFS", "hdfs://cluster")]);
    let edits = format!("file://{}", hadoop.folder.mkdir("edits")?.display());
    let provider = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";
    let pairs = [
        ("dfs.nameservices", "cluster"),
        ("dfs.ha.namenodes.cluster", "a,b"),
        ("dfs.namenode.rpc-address.cluster.a", &address()?),
        ("dfs.namenode.rpc-address.cluster.b", &address()?),
        ("dfs.namenode.http-address.cluster.a", &address()?),
        ("dfs.namenode.http-address.cluster.b", &address()?),
        ("dfs.namenode.name.dir", "${hadoop.tmp.dir}/name-${dfs.ha.namenode.id}"),
        ("dfs.namenode.shared.edits.dir", &edits),
        ("dfs.client.failover.proxy.provider.cluster", provider),
    ];
    set(&mut hadoop.hdfs_site, &pairs);
    hadoop.save()?;
    let id = |name: &str| format!("-Ddfs.ha.namenode.id={name}");
    run(&mut hadoop.command(NAME_NODE, &[&id("a"), "-format", "-nonInteractive"]))?;
    run(std::process::Command::new("cp")
        .args(["-r", "name-a", "name-b"])
        .current_dir(hadoop.folder.path("data")))?;
    let [mut a, mut b] = [hadoop.spawn(NAME_NODE, &[&id("a")])?, hadoop.spawn(NAME_NODE, &[&id("b")])?];
    let _data_node = hadoop.spawn(DATA_NODE, &[])?;
    let activate = |node: &mut Process, name| {
        node.wait_for_log("BLOCK* processReport")?;
        run(&mut hadoop.command("hdfs.tools.DFSHAAdmin", &["-transitionToActive", "--forceactive", name]))
    };
    // The second in the list, so that the agent has to pass a standby.
    activate(&mut b, "b")?;

    let agent = agent(&hadoop, "hdfs.path = hdfs://cluster/out")?;
    append(&agent, 0..100)?;
    let mut running = agent.start()?;
    running.wait_for("the first lines", || has_stored(&hadoop, 99))?;
    b.kill()?;
    append(&agent, 100..200)?;
    activate(&mut a, "a")?;
    running.wait_for("the later lines", || has_stored(&hadoop, 199))?;
    running.terminate()?;
    agent.run_until_idle()?;
    hadoop.shell(&["-get", "/out", &agent.path("out").to_string_lossy()])?;
    Audit::of_folder(200, agent.path("out"))?.exactly_once()
}

#[test]
fn erasure_coded_files_are_closed_at_each_checkpoint() -> Result<()> {
    let mut hadoop = Hadoop::new()?;
    let pairs = [
        ("dfs.namenode.ec.system.default.policy", "XOR-2-1-1024k"),
        ("dfs.namenode.redundancy.considerLoad", "false"),
    ];
    set(&mut hadoop.hdfs_site, &pairs);
    let hdfs = Hdfs::start_from(hadoop)?;
    let spawn = |name: &str| {
        let options = [
            format!("-Ddfs.datanode.data.dir={}", hdfs.folder.path(name).display()),
            format!("-Ddfs.datanode.address={}", address()?),
            format!("-Ddfs.datanode.ipc.address={}", address()?),
            format!("-Ddfs.datanode.http.address={}", address()?),
            format!("-Ddfs.datanode.http.internal-proxy.port={}", free_port()?),
        ];
        hdfs.spawn(DATA_NODE, &options.each_ref().map(String::as_str))
    };
    let mut others = [spawn("second")?, spawn("third")?];
    let storage = client(&hdfs)?;
    storage.create_dir("/out")?;
    run(
        &mut hdfs.command("hdfs.tools.ECAdmin", &["-setPolicy", "-path", "/out", "-policy", "XOR-2-1-1024k"])
    )?;
    others.iter_mut().try_for_each(|node| node.wait_for_log("uccessfully sent block report"))?;

    let agent = agent(&hdfs, "hdfs.path = /out\nhdfs.rollInterval = 0")?;
    append(&agent, 0..8000)?;
    let mut running = agent.start()?;
    let is_published = || storage.list("/out").unwrap().iter().any(|name| !name.ends_with(".tmp"));
    running.wait_for("a file that no roll has finished", is_published)?;
    append(&agent, 8000..9000)?;
    running.kill()?;
    agent.run_until_idle()?;
    hdfs.audit(9000, "/out")?.exactly_once()
}
