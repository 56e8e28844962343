//! Kills on the way from a tailed file to real HDFS.

use anyhow::Result;
use tailrace_testkit::hdfs::Hdfs;
use tailrace_testkit::{BASELINE, amend};

use super::kills::Kills;
use crate::scenario::{Run, Scenario};

pub const SCENARIO: Scenario =
    Scenario::new("hdfs", "10 kills and a NameNode restart while writing to HDFS", run);

fn run(run: &mut Run) -> Result<()> {
    let mut hdfs = Hdfs::start()?;
    let config = amend(BASELINE, &format!("agent.sinks.sink.hdfs.path = {}", hdfs.url("/out")));
    let agent = run.agent("tailrace", &config)?.env("HADOOP_CONF_DIR", hdfs.conf_dir());
    // The DataNode's block files show what has arrived sooner, and far more cheaply, than a client could.
    let blocks = hdfs.folder.path("data/dfs/data");
    let mut kills = Kills::new(run, &agent, &blocks, 10)?;
    kills.until(5)?;
    kills.during(|append| {
        append()?;
        hdfs.kill_name_node()?;
        println!("killed the NameNode");
        append()?;
        hdfs.start_name_node()
    })?;
    kills.finish(run)?;
    hdfs.download("/out", &agent.path("out"))?;
    run.exactly_once(&agent.path("out"))
}
