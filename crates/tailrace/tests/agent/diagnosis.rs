//! Each diagnosis from the condition that it names, and none without one.

mod slow_disk;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use tailrace_monitor::Snapshot;
use tailrace_monitor::snapshot::{Condition, Diagnosis};
use tailrace_testkit::{Agent, BASELINE, Result, amend, free_port};

use crate::monitoring::probe::status_when;

/// A diagnosis takes seconds of watching and little else, so the agents run side by side.
#[test]
fn each_condition_is_named_and_a_healthy_agent_has_none() -> Result<()> {
    let cases = [
        healthy,
        failing_source,
        failing_sink,
        slow_destination,
        small_files,
        full_disk,
        slow_disk::channel,
        slow_disk::commits,
        interval_beyond_the_channel,
        interval_beyond_the_folders,
    ];
    std::thread::scope(|scope| {
        let running = cases.map(|case| scope.spawn(case));
        running
            .into_iter()
            .try_for_each(|case| case.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// The reference flow with a steady 100 events a second.
fn steady(changes: &str) -> Result<Agent> {
    let source = "agent.sources.src.\nagent.sources.src.type = stress\nagent.sources.src.channels = ch
        agent.sources.src.size = 1\nagent.sources.src.maxEventsPerSecond = 100";
    Agent::new(amend(&amend(BASELINE, source), changes))
}

fn http_sink(port: u16) -> String {
    format!(
        "agent.sinks.sink.\nagent.sinks.sink.type = http\nagent.sinks.sink.channel = ch
        agent.sinks.sink.endpoint = http://127.0.0.1:{port}/\nagent.sinks.sink.rollback.2XX = false"
    )
}

fn find(status: &Snapshot, condition: Condition) -> Option<&Diagnosis> {
    status.diagnoses.iter().find(|found| found.condition == condition)
}

/// Runs an agent until it has this diagnosis, in words that hold `finding`.
fn diagnosed(agent: &Agent, condition: Condition, component: &str, finding: &str) -> Result<Snapshot> {
    let _running = agent.start()?;
    status_when(agent, finding, |status| {
        find(status, condition)
            .is_some_and(|found| found.component == component && found.finding.contains(finding))
    })
}

fn healthy() -> Result<()> {
    let agent = steady("")?;
    let _running = agent.start()?;
    let last = status_when(&agent, "six seconds of work", |status| {
        // Other tests share this disk, and may truly slow it down.
        let is_disk_slow = status.channels["ch"].fsync_seconds > Some(0.1);
        assert!(status.diagnoses.is_empty() || is_disk_slow, "{:?}", status.diagnoses);
        status.sinks["sink"].delivered >= 600
    })?;
    assert!(last.sources["src"].rate > 0.0 && last.sinks["sink"].checkpoint_age_seconds.is_some());
    Ok(())
}

fn failing_source() -> Result<()> {
    let taken = TcpListener::bind("127.0.0.1:0")?;
    let source = format!(
        "agent.sources.src.\nagent.sources.src.type = netcat\nagent.sources.src.channels = ch
        agent.sources.src.bind = 127.0.0.1\nagent.sources.src.port = {}",
        taken.local_addr()?.port()
    );
    diagnosed(&steady(&source)?, Condition::FailingSource, "source src", "reads nothing").map(drop)
}

fn failing_sink() -> Result<()> {
    let agent = steady(&http_sink(free_port()?))?;
    let status = diagnosed(&agent, Condition::FailingSink, "sink sink", "will be full in")?;
    // A million events at about a hundred a second.
    let channel = &status.channels["ch"];
    assert!(
        channel.full_in_seconds.is_some_and(|seconds| (3000.0..50_000.0).contains(&seconds)),
        "{channel:?}"
    );
    assert!(channel.oldest_seconds >= Some(1.0), "{channel:?}");
    assert!(status.errors.iter().any(|error| error.component == "sink sink"), "{:?}", status.errors);
    Ok(())
}

fn slow_destination() -> Result<()> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let agent = steady(&http_sink(server.local_addr()?.port()))?;
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let Ok(requests) = client.try_clone() else { continue };
            for _ in BufReader::new(requests).split(b'\n').map_while(Result::ok).filter(|line| line == b"\r")
            {
                std::thread::sleep(Duration::from_millis(200));
                _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
            }
        }
    });
    let status = diagnosed(&agent, Condition::SlowDestination, "sink sink", "will be full in")?;
    assert!(find(&status, Condition::FailingSink).is_none() && status.sinks["sink"].delivered > 0);
    Ok(())
}

fn small_files() -> Result<()> {
    let agent = steady("agent.sinks.sink.hdfs.rollCount = 10")?;
    let status = diagnosed(&agent, Condition::SmallFiles, "sink sink", "a day at this rate")?;
    assert!(
        find(&status, Condition::SmallFiles).is_some_and(|found| found.advice.contains("hdfs.rollCount"))
    );
    assert!(agent.files("out").len() as u64 >= status.sinks["sink"].counts["files"]);
    Ok(())
}

fn interval_beyond_the_channel() -> Result<()> {
    let agent = steady("agent.sinks.sink.checkpointInterval = 1h\nagent.channels.ch.capacity = 200")?;
    diagnosed(&agent, Condition::CheckpointInterval, "sink sink", "the capacity of channel ch is 200")
        .map(drop)
}

fn interval_beyond_the_folders() -> Result<()> {
    let agent = steady(
        "agent.sinks.sink.checkpointInterval = 1h\nagent.sinks.sink.hdfs.useLocalTimeStamp = true
        agent.sinks.sink.hdfs.path = file://${env:WORK}/out/%M%S",
    )?;
    diagnosed(&agent, Condition::CheckpointInterval, "sink sink", "readers get them late").map(drop)
}

fn full_disk() -> Result<()> {
    let agent = steady(&format!("agent.channels.ch.minimumRequiredSpace = {}", 1u64 << 60))?;
    let status = diagnosed(&agent, Condition::FailingDisk, "channel ch", "is full")?;
    assert!(status.why_not_ready().is_some());
    Ok(())
}
