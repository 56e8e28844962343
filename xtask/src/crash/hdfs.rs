//! Kills on the way from a tailed file to real HDFS.

use anyhow::Result;
use tailrace_testkit::hdfs::Hdfs;
use tailrace_testkit::{BASELINE, amend};

use super::kills::Kills;
use crate::scenario::Run;

pub fn run(run: &mut Run) -> Result<()> {
    let mut hdfs = Hdfs::start()?;
    let config = amend(BASELINE, &format!("agent.sinks.sink.hdfs.path = {}", hdfs.url("/out")));
    let agent = run.agent("tailrace", &config)?.env("HADOOP_CONF_DIR", hdfs.conf_dir());
    // The DataNode's block files show what has arrived sooner, and far more cheaply, than a client could.
    let blocks = hdfs.folder.path("data/dfs/data");
    let set_running = |running| if running { hdfs.start_name_node() } else { hdfs.kill_name_node() };
    Kills::new(run, &agent, &blocks, 10)?.finish_with_outage(run, set_running)?;
    hdfs.download("/out", &agent.path("out"))?;
    run.exactly_once(&agent.path("out"))
}
