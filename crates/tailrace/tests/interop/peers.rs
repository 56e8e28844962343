//! Checks the yardsticks against each other, so that a failure elsewhere can be blamed on Tailrace.

use tailrace_testkit::hdfs::Hdfs;
use tailrace_testkit::{Agent, BASELINE, Java, Result, amend, flume, workload};

#[test]
fn real_flume_delivers_the_workload_to_real_hdfs() -> Result<()> {
    let hdfs = Hdfs::shared()?;
    let changes =
        format!("agent.sinks.sink.hdfs.path = {}\nagent.sinks.sink.hdfs.rollCount = 500", hdfs.url("/peers"));
    let agent = Agent::new(amend(BASELINE, &changes))?;
    agent.write("in/access.log", workload::lines(0..500))?;
    agent.append("in/access.log", "one more event, which rolls the first file\n")?;
    let mut flume = flume::start_on(Java::with(&flume::JARS)?.classpath(hdfs.conf_dir()), &agent)?;
    flume.wait_for_log("Renaming")?;
    flume.terminate()?;
    assert_eq!(hdfs.audit(500, "/peers")?.to_string(), "lost=0 repeated=0 damaged=1 files=2 unfinished=0");
    Ok(())
}
