//! Checks the yardsticks against each other, so that a failure elsewhere can be blamed on Tailrace.

use tailrace_testkit::hdfs::Hdfs;
use tailrace_testkit::{Agent, BASELINE, Java, Result, amend, flume, workload};

#[test]
fn real_flume_delivers_the_workload_to_real_hdfs() -> Result<()> {
    let hdfs = Hdfs::shared()?;
    let changes = format!(
        "agent.sinks.sink.hdfs.path = {}
         agent.sinks.sink.hdfs.idleTimeout = 1
         agent.sinks.sink.hdfs.callTimeout = 120000",
        hdfs.url("/peers")
    );
    let agent = Agent::new(amend(BASELINE, &changes))?;
    // One batch, so that the idle timer can only start after the last line.
    agent.write("in/access.log", workload::lines(0..100))?;
    let mut flume = flume::start_on(Java::with(&flume::JARS)?.classpath(hdfs.conf_dir()), &agent)?;
    flume.wait_for_log("Writer callback called")?;
    hdfs.audit(100, "/peers")?.exactly_once()
}
