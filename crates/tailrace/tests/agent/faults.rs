//! A channel's files as a bad disk or a power cut leaves them, and a second agent on the same folders.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use tailrace_testkit::{Agent, Audit, BASELINE, Result, amend, workload};

const LINES: u64 = 6000;

/// An agent that has stopped with every line in its channel, and whose input is gone.
fn with_backlog() -> Result<(Agent, PathBuf)> {
    let agent = Agent::new(amend(BASELINE, "agent.sinks"))?;
    agent.write("in/access.log", workload::lines(0..LINES))?;
    agent.run_until_idle()?;
    fs::remove_file(agent.path("in/access.log"))?;
    agent.configure(BASELINE)?;
    let is_segment = |file: &PathBuf| file.extension().is_some_and(|end| end == "log");
    let newest = agent.files("state").into_iter().filter(is_segment).max().expect("a segment");
    Ok((agent, newest))
}

#[test]
fn damage_costs_one_frame_and_is_counted_and_kept() -> Result<()> {
    let (agent, segment) = with_backlog()?;
    File::options().write(true).open(&segment)?.write_all_at(b"\0\0\0\0", segment.metadata()?.len() / 2)?;
    let log = agent.start_with(&["--until-idle"])?.finish_with(&[4])?;
    // The loss fails only the run that met it.
    agent.start_with(&["--until-idle"])?.finish()?;
    let audit = Audit::of_folder(LINES, agent.path("out"))?;
    assert!((1..LINES / 2).contains(&audit.lost) && audit.repeated + audit.damaged == 0, "{audit}");
    assert!(log.contains(&segment.display().to_string()), "{log}");
    assert!(agent.files("state").iter().any(|file| file.extension().is_some_and(|end| end == "damaged")));

    let status = agent.command(["status", "-f", "flume.conf", "--format", "json"]).output()?;
    let status: serde_json::Value = serde_json::from_slice(&status.stdout)?;
    assert_eq!(status["channels"]["ch"]["lost"], audit.lost, "{status}");
    Ok(())
}

#[test]
fn an_empty_or_zero_filled_newest_segment_costs_nothing() -> Result<()> {
    for length in [0, 1 << 16] {
        let (agent, segment) = with_backlog()?;
        let name = segment.file_stem().and_then(|stem| stem.to_str()).unwrap();
        let next = name.trim_start_matches("segment-").parse::<u64>()? + 1;
        fs::write(segment.with_file_name(format!("segment-{next:010}.log")), vec![0; length])?;
        agent.write("in/more.log", workload::lines(LINES..LINES + 10))?;
        agent.run_until_idle()?;
        Audit::of_folder(LINES + 10, agent.path("out"))?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_backlog_whose_segment_was_wiped_is_never_passed_over_in_silence() -> Result<()> {
    for keeps_length in [false, true] {
        let (agent, segment) = with_backlog()?;
        fs::write(&segment, vec![0; if keeps_length { segment.metadata()?.len() as usize } else { 0 }])?;
        let mut running = agent.start_with(&["--until-idle"])?;
        running.wait()?;
        let log = running.log();
        let name = segment.file_name().unwrap().to_str().unwrap();
        let is_alarm = |line: &str| ["WARN", "ERROR", "error:"].iter().any(|level| line.contains(level));
        assert!(log.lines().any(|line| is_alarm(line) && line.contains(name)), "{log}");
    }
    Ok(())
}

#[test]
fn a_second_agent_is_refused_and_the_first_goes_on() -> Result<()> {
    let agent = Agent::new(BASELINE)?;
    agent.write("in/access.log", workload::lines(0..100))?;
    let mut first = agent.start()?;
    first.wait_for("output", || agent.lines("out").len() == 100)?;

    let mut second = agent.start()?;
    assert_eq!(second.wait()?.code(), Some(1));
    assert!(second.log().contains(&agent.path("state").display().to_string()), "{}", second.log());

    agent.append("in/access.log", workload::lines(100..200))?;
    first.wait_for("more output", || agent.lines("out").len() == 200)?;
    first.terminate()?;
    Audit::of_folder(200, agent.path("out"))?.exactly_once()
}
