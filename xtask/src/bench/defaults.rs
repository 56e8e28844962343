//! The configuration that people write first: a memory channel of 100 events, and Flume's default rolls.
//!
//! Those are 10 events or 1,024 bytes, so these lines make a file of every three. Tailrace syncs each file and
//! Flume syncs none.

use anyhow::Result;
use tailrace_testkit::hdfs::{Hadoop, Hdfs};
use tailrace_testkit::{BASELINE, amend, flume};

use super::timing::{flume_jvm, time_tailrace, watch_peer};
use crate::scenario::Run;

const DEFAULTS: &str = "
    agent.channels.ch.
    agent.channels.ch.type = memory
    agent.sinks.sink.hdfs.roll";

pub fn on_hdfs(run: &mut Run) -> Result<()> {
    let mut hadoop = Hadoop::new()?;
    hadoop.java = hadoop.java.full_speed();
    race(run, Some(&Hdfs::start_from(hadoop)?))
}

/// Tailrace goes first, so that it is Flume that finds the servers warm.
pub fn race(run: &mut Run, hdfs: Option<&Hdfs>) -> Result<()> {
    let config = |folder: &str| {
        let path = hdfs.map(|hdfs| format!("agent.sinks.sink.hdfs.path = {}", hdfs.url(folder)));
        amend(BASELINE, &format!("{DEFAULTS}\n{}", path.unwrap_or_default()))
    };
    let mut agent = run.agent_with_input("tailrace", &config("/tailrace"))?;
    if let Some(hdfs) = hdfs {
        agent = agent.env("HADOOP_CONF_DIR", hdfs.conf_dir());
    }
    run.flush()?;
    let ours = time_tailrace(&agent)?;
    println!("Tailrace: {ours}");
    if let Some(hdfs) = hdfs {
        hdfs.download("/tailrace", &agent.path("out"))?;
    }
    run.exactly_once(&agent.path("out"))?;
    if run.options.no_flume {
        return Ok(());
    }

    let files = agent.files("out").len();
    let peer = run.agent_with_input("flume", &config("/flume"))?;
    let jvm = hdfs.into_iter().fold(flume_jvm()?, |jvm, hdfs| jvm.classpath(hdfs.conf_dir()));
    run.flush()?;
    let mut flume = flume::start_on(jvm, &peer)?;
    // On so short an input the JVM's start would flatter us, so Flume is timed from its first file to its last.
    let first = watch_peer(&mut flume, |flume| flume.log().contains(" - Creating "))?;
    let last = watch_peer(&mut flume, |flume| flume.log().matches(" - Creating ").count() >= files)?;
    let writing = last.wall - first.wall;
    println!("Flume: {last}, of which {writing:.3?} from its first file to its last");
    run.at_least("speed", writing.div_duration_f64(ours.wall), 1.0, "times Flume's");
    Ok(())
}
