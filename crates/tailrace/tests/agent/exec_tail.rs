//! An `exec` source whose command is a plain `tail`.

use std::fs;
use std::process::Command;

use tailrace_testkit::{Agent, Audit, Result, run, workload};

use crate::intake::with_source;

fn tailing(command: &str) -> Result<Agent> {
    with_source(&format!("type = exec\nshell = /bin/sh -c\ncommand = {command}"), "")
}

fn output(agent: &Agent) -> Result<Vec<u8>> {
    let mut output = Vec::new();
    for path in agent.files("out") {
        output.extend(fs::read(path)?);
    }
    Ok(output)
}

#[test]
fn the_first_start_begins_where_tail_does_and_later_ones_continue() -> Result<()> {
    for start in ["", "-n 0", "-n3", "-n 99", "-n +1", "-n +18", "-c 0", "-c 5", "-c +0", "-c +47"] {
        let agent = tailing(&format!("tail -F {start} 'my app.log'"))?;
        let lines: String = (1..=20).map(|number| format!("{number}\n")).collect();
        let path = agent.write("my app.log", lines)?;
        agent.write("my app.log.1", "older\n")?;
        let mut expected = run(Command::new("tail").args(start.split_whitespace()).arg(path))?;
        agent.run_until_idle()?;
        agent.append("my app.log", "later\n".repeat(12))?;
        expected.extend("later\n".repeat(12).bytes());
        agent.run_until_idle()?;
        assert_eq!(String::from_utf8(output(&agent)?)?, String::from_utf8(expected)?, "{start}");
    }
    Ok(())
}

#[test]
fn a_file_that_appears_after_the_first_start_is_read_whole() -> Result<()> {
    let agent = tailing("tail -n 0 -F logs/app.log")?;
    agent.run_until_idle()?;
    agent.write("logs/app.log", workload::lines(0..50))?;
    agent.run_until_idle()?;
    Audit::of_folder(50, agent.path("out"))?.exactly_once()
}

#[test]
fn the_events_are_those_of_the_real_command() -> Result<()> {
    let text = b"\xef\xbb\xbfa\r\n\nb\rc\r\r\ncaf\xe9 \xc8\xd5\n\xef\xbb\xbfd\n";
    for command in ["tail -n +1 -F a", "tail -n +1 a"] {
        let agent = tailing(command)?;
        agent.write("a", text)?;
        agent.run_until_idle()?;
        assert_eq!(output(&agent)?, b"a\n\nb\nc\n\ncaf\xe9 \xc8\xd5\nd\n", "{command}");
    }
    Ok(())
}

#[test]
fn each_line_arrives_once_through_kills_and_rotation() -> Result<()> {
    const ROUND_LINES: u64 = 2000;
    let agent = with_source("type = exec\ncommand = tail -F app.log", "")?;
    agent.write("app.log", "")?;
    agent.run_until_idle()?;
    for round in 0..4 {
        let lines = |from, to| workload::lines(round * ROUND_LINES + from..round * ROUND_LINES + to);
        let before = output(&agent)?.len();
        let mut running = agent.start()?;
        agent.append("app.log", lines(0, 1000))?;
        running.wait_for("more output", || output(&agent).is_ok_and(|output| output.len() > before))?;
        running.kill()?;
        agent.append("app.log", lines(1000, 1500))?;
        fs::rename(agent.path("app.log"), agent.path(format!("app.log.2026-01-0{}", round + 1)))?;
        agent.write("app.log", lines(1500, ROUND_LINES))?;
    }
    agent.run_until_idle()?;
    Audit::of_folder(4 * ROUND_LINES, agent.path("out"))?.exactly_once()
}
