//! `status` vouches for no state that is missing, and calls no running agent stopped.

use std::fs::{self, File};

use tailrace_monitor::Snapshot;
use tailrace_monitor::snapshot::{FactKind, State};
use tailrace_testkit::{Agent, BASELINE, Process, Result, Signal, amend};

use super::{assert_leads, facts, fed, said};
use crate::monitoring::probe::status;

const RELATIVE: &str =
    "agent.channels.ch.dataDirs = state/data\nagent.channels.ch.checkpointDir = state/checkpoint";
const UNDER_HOME: &str = "agent.channels.ch.dataDirs\nagent.channels.ch.checkpointDir";

fn started(agent: &Agent) -> Result<Process> {
    let mut running = agent.start()?;
    running.wait_for_log("\" started")?;
    Ok(running)
}

/// `status` from another working folder, with another `HOME`.
fn from_elsewhere(agent: &Agent) -> Result<(Option<i32>, Snapshot)> {
    let (mut command, other) = (agent.command(["status", "--format", "json", "-f"]), agent.mkdir("other")?);
    let output = command.arg(agent.config_path()).current_dir(&other).env("HOME", &other).output()?;
    Ok((output.status.code(), serde_json::from_slice(&output.stdout)?))
}

#[track_caller]
fn assert_not_vouched_for(agent: &Agent) {
    let (code, text) = said(agent, "status").unwrap();
    assert!(code == 1 && text.starts_with("! channel ch: "), "{code}: {text}");
    assert!(!["balances", "stopped", "accepted"].iter().any(|word| text.contains(word)), "{text}");
    assert!(!status(agent).unwrap().balanced);
}

#[test]
fn state_that_is_missing_is_not_vouched_for() -> Result<()> {
    let agent = fed("agent.channels.ch.dataDirs = ${env:WORK}/state/a,${env:WORK}/state/b")?;
    assert_not_vouched_for(&agent);
    assert!(!agent.path("state").exists());
    agent.run_until_idle()?;
    assert_leads(&agent, "status", 0, "All is well");

    // As when a disk is not mounted.
    fs::rename(agent.path("state/b"), agent.path("away"))?;
    agent.mkdir("state/b")?;
    assert_not_vouched_for(&agent);
    fs::rename(agent.path("away"), agent.path("state/b"))?;
    for segment in agent.files("state").iter().filter(|file| file.extension().is_some_and(|end| end == "log"))
    {
        fs::remove_file(segment)?;
    }
    assert_not_vouched_for(&agent);
    assert_eq!(said(&agent, "status --sign-off")?.0, 1);
    Ok(())
}

#[test]
fn another_working_folder_or_home_finds_the_running_agent_and_no_stopped_one() -> Result<()> {
    for folders in [RELATIVE, UNDER_HOME] {
        let agent = fed(folders)?;
        let running = started(&agent)?;
        let (code, found) = from_elsewhere(&agent)?;
        assert_eq!((code, found.state), (Some(0), State::Running));
        assert!(found.verdict.has(FactKind::Configuration));
        running.terminate()?;
        let (code, found) = from_elsewhere(&agent)?;
        assert_eq!((code, found.state), (Some(1), State::Unknown));
    }
    Ok(())
}

#[test]
fn a_stopped_agent_is_not_taken_for_another_that_runs_the_same_file() -> Result<()> {
    let agent = fed(RELATIVE)?;
    let mut sibling = agent.command(["agent", "--until-idle", "-f"]);
    tailrace_testkit::run(sibling.arg(agent.config_path()).current_dir(agent.mkdir("other")?))?;
    let _running = started(&agent)?;
    let (_, found) = from_elsewhere(&agent)?;
    assert!(found.state == State::Stopped && found.verdict.headline.contains("Another agent"), "{found:?}");
    Ok(())
}

#[test]
fn a_running_agent_is_found_whatever_becomes_of_its_configuration_or_folders() -> Result<()> {
    let agent = fed("")?.arg("--no-reload-conf");
    let _running = started(&agent)?;
    let edits = [
        BASELINE.replace("/state/", "/moved/"),
        amend(BASELINE, "agent.channels.ch.type = flie"),
        String::new(),
    ];
    for edit in edits {
        agent.configure(edit)?;
        assert_eq!(
            (status(&agent)?.state, facts(&agent)?),
            (State::Running, vec![(FactKind::Configuration, 0)])
        );
        assert!(agent.output("top")?.contains("running"));
    }
    agent.configure(BASELINE)?;
    fs::rename(agent.path("state"), agent.path("away"))?;
    assert_eq!(status(&agent)?.state, State::Running);
    assert_leads(&agent, "status", 1, "Its folder was deleted or moved while the agent ran");
    Ok(())
}

#[test]
fn an_agent_that_does_not_answer_is_not_called_stopped() -> Result<()> {
    let agent = fed("")?;
    let mut running = started(&agent)?;
    running.signal(Signal::STOP)?;
    assert_leads(&agent, "status", 1, "running, but cannot be asked: the agent has not answered");
    running.signal(Signal::CONT)?;
    running.terminate()?;

    // An agent in another network namespace shows only by its lock.
    let lock = File::open(agent.path("state/data/tailrace.lock"))?;
    lock.lock()?;
    assert_eq!(status(&agent)?.state, State::Unreachable);
    assert_leads(&agent, "top", 1, "running, but cannot be asked");
    Ok(())
}

#[test]
fn an_agent_that_is_still_starting_is_said_to_be() -> Result<()> {
    let agent = fed("")?;
    agent.run_until_idle()?;
    // Opening a pipe holds the start up for as long as nobody writes to it. Only a start reads this file.
    let witness = agent.path("state/checkpoint/tailrace.channel");
    fs::remove_file(&witness)?;
    tailrace_testkit::run(std::process::Command::new("mkfifo").arg(witness))?;
    let mut running = agent.start()?;
    running.wait_for("the start", || status(&agent).is_ok_and(|status| status.state == State::Starting))?;
    assert_leads(&agent, "status", 0, "still starting");
    assert_eq!(status(&agent)?.channels["ch"].delivered, 10);
    Ok(())
}
