//! What `status`, `top` and `--until-idle` say of an agent that is not well, and of one that is.

mod finding;
mod unread;

use std::fs;

use tailrace_monitor::snapshot::{FactKind, Level, State};
use tailrace_testkit::{Agent, BASELINE, Result, Signal, amend, free_port, workload};

use crate::monitoring::probe::{ask, start_monitored, status, status_when};

const NEEDS_TIME: &str = "agent.sinks.sink.hdfs.filePrefix = %Y";

/// The baseline with these changes, and ten lines to read.
fn fed(changes: &str) -> Result<Agent> {
    let agent = Agent::new(amend(BASELINE, changes))?;
    agent.write("in/a.log", workload::lines(0..10))?;
    Ok(agent)
}

/// The exit status and the output of a command on the configuration.
fn said(agent: &Agent, words: &str) -> Result<(i32, String)> {
    let output = agent.command(words.split(' ')).args(["-f", "flume.conf"]).output()?;
    Ok((output.status.code().unwrap_or(-1), String::from_utf8([output.stdout, output.stderr].concat())?))
}

/// Requires an exit status, and a text in the first line.
#[track_caller]
fn assert_leads(agent: &Agent, words: &str, code: i32, lead: &str) {
    let (found, text) = said(agent, words).unwrap();
    assert!(found == code && text.lines().next().is_some_and(|line| line.contains(lead)), "{found}: {text}");
}

/// The kind and count of each fact that is not well.
fn facts(agent: &Agent) -> Result<Vec<(FactKind, u64)>> {
    let facts = status(agent)?.verdict.facts.into_iter().filter(|fact| fact.level != Level::Ok);
    Ok(facts.map(|fact| (fact.kind, fact.count)).collect())
}

fn until_idle(agent: &Agent, code: i32) -> Result<String> {
    agent.start_with(&["--until-idle"])?.finish_with(&[code])
}

/// Stops the agent in the middle of a file, deletes that, and runs until the loss is counted.
fn lose_a_file(agent: &Agent, name: &str) -> Result<()> {
    let file = agent.write(name, name.repeat(10) + &workload::lines(0..1000))?;
    agent.configure(amend(BASELINE, "agent.sinks\nagent.channels.ch.capacity = 100"))?;
    let mut running = agent.start()?;
    running
        .wait_for("a full channel", || status(agent).is_ok_and(|status| status.channels["ch"].queued > 0))?;
    running.terminate()?;
    fs::remove_file(file)?;
    agent.configure(BASELINE)?;
    assert!(facts(agent)?.contains(&(FactKind::PossibleLoss, 0)), "the loss shows before the next start");
    assert!(until_idle(agent, 4)?.contains("source \"src\" lost data in this run"));
    Ok(())
}

#[test]
fn a_loss_leads_until_it_is_signed_off_and_a_later_one_leads_again() -> Result<()> {
    let agent = fed("")?;
    until_idle(&agent, 0)?;
    assert_leads(&agent, "status --strict", 0, "All is well");
    lose_a_file(&agent, "in/b.log")?;
    assert_leads(&agent, "status", 4, "source src: It LOST");
    until_idle(&agent, 0)?;

    let (running, port) = start_monitored(&agent)?;
    assert_leads(&agent, "top", 0, "source src: It LOST");
    assert_leads(&agent, "status", 4, "before the agent last started");
    let metrics = || ask(port, "GET /metrics/prometheus", None).map(|reply| reply.body);
    assert!(metrics()?.contains("tailrace_verdict{level=\"loss\"} 1"));
    assert_leads(&agent, "status --sign-off --strict", 0, "All is well since the last sign-off");
    assert!(metrics()?.contains("tailrace_verdict{level=\"ok\"} 1"));
    running.terminate()?;
    assert_eq!((facts(&agent)?, status(&agent)?.sources["src"].lost["lost_files"]), (vec![], 1));

    lose_a_file(&agent, "in/c.log")?;
    let (code, text) = said(&agent, "status")?;
    assert!(code == 4 && text.contains("It LOST 1 file (lost_files). That is new since"), "{text}");

    // The counts of a wiped channel start anew, and the sign-off that is left must not cover them.
    let sign_off = agent.read("state/data/tailrace.sign-off")?;
    fs::remove_dir_all(agent.path("state"))?;
    fs::remove_file(agent.path("in/a.log"))?;
    agent.write("state/data/tailrace.sign-off", sign_off)?;
    lose_a_file(&agent, "in/d.log")?;
    assert!(!said(&agent, "status")?.1.contains("signed off"));
    Ok(())
}

#[test]
fn dead_letters_lead_while_they_are_held_and_fail_a_run_that_made_nothing_else() -> Result<()> {
    let agent = Agent::new(amend(BASELINE, NEEDS_TIME))?;
    agent.write("in/a.log", workload::lines(0..1))?;
    assert!(until_idle(&agent, 5)?.contains("nothing came of this run but 1 dead letter;"));
    assert_leads(&agent, "status", 0, "channel ch: It holds 1 dead letter.");
    assert_leads(&agent, "status --sign-off --strict", 5, "1 dead letter.");
    until_idle(&agent, 0)?;

    let store = agent.path("state/data/tailrace-dead-letters");
    fs::rename(&store, agent.path("away"))?;
    assert_eq!(facts(&agent)?, [(FactKind::PossibleLoss, 1)]);
    let mut running = agent.start()?;
    running.wait_for_log("\" started")?;
    assert_leads(&agent, "status", 0, "channel ch: It cannot find 1 dead letter");
    running.terminate()?;
    // A start may have made an empty store.
    _ = fs::remove_dir_all(&store);
    fs::rename(agent.path("away"), store)?;

    agent.configure(BASELINE)?;
    agent.output("dead-letters replay")?;
    until_idle(&agent, 0)?;
    assert_leads(&agent, "status --strict", 0, "All is well");
    Ok(())
}

#[test]
fn events_that_skip_an_optional_channel_are_a_fact() -> Result<()> {
    let agent = fed("agent.channels = ch spare\nagent.sources.src.channels = ch spare
        agent.sources.src.selector.optional = spare\nagent.channels.spare.type = memory
        agent.channels.spare.capacity = 100")?;
    agent.append("in/a.log", workload::lines(10..1000))?;
    until_idle(&agent, 0)?;
    let queued = status(&agent)?.channels["spare"].queued;
    let facts = facts(&agent)?;
    assert_eq!(facts[0], (FactKind::SkippedOptional, 1000 - queued));
    assert!(facts.iter().all(|(kind, _)| *kind != FactKind::Unread), "{facts:?}");
    assert_leads(&agent, "status", 0, "skipped the optional channel spare");
    Ok(())
}

#[test]
fn a_backlog_does_not_leave_the_verdict_when_its_channel_leaves_the_configuration() -> Result<()> {
    let agent = fed("agent.channels = ch spare\nagent.sources.src.channels = ch spare
        agent.channels.spare.type = memory\nagent.channels.spare.journalDir = ${env:WORK}/spare")?;
    until_idle(&agent, 0)?;
    agent.configure(BASELINE)?;
    let lead = "channel spare: It is not in the configuration, and still holds 10 events.";
    assert_leads(&agent, "status --strict", 5, lead);

    let mut running = agent.start_with(&["--leave", "spare"])?;
    running.wait_for_log("\" started")?;
    status_when(&agent, "the left backlog", |status| status.verdict.headline == lead)?;
    running.terminate()?;
    assert_leads(&agent, "status --strict", 5, lead);
    let _running = agent.start()?;
    status_when(&agent, "the running agent", |status| status.state == State::Running)?;
    // The advice names files, as the folder may hold others.
    for entry in fs::read_dir(agent.path("spare"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "log" || extension == "id") {
            fs::remove_file(path)?;
        }
    }
    status_when(&agent, "a clean verdict", |status| status.verdict.level == Level::Ok).map(drop)
}

#[test]
fn a_crash_is_a_possible_loss_only_for_input_that_cannot_be_had_again() -> Result<()> {
    const MEMORY: &str = "agent.channels.ch.\nagent.channels.ch.type = memory";
    let listener = |kind| free_port().map(|port| format!("type = {kind}\nbind = 127.0.0.1\nport = {port}"));
    for (source, channel, is_exposed) in [
        (listener("netcatudp")?, String::new(), true),
        (listener("http")?, format!("{MEMORY}\nagent.channels.ch.persist = false"), true),
        // The page cache outlives a process.
        (listener("http")?, MEMORY.to_owned(), false),
    ] {
        let agent = crate::intake::with_source(&source, &channel)?;
        let listen = || {
            let mut running = agent.start()?;
            running.wait_for_log("listening").map(|()| running)
        };
        listen()?.terminate()?;
        assert_eq!(facts(&agent)?, []);
        listen()?.kill()?;
        let expected = Vec::from_iter(is_exposed.then_some((FactKind::PossibleLoss, 1)));
        assert_eq!(facts(&agent)?, expected, "stopped: {source}");
        let running = listen()?;
        assert_eq!(facts(&agent)?, expected, "running: {source}");
        running.terminate()?;
        assert_eq!(facts(&agent)?, expected, "after a clean run: {source}");
        assert_leads(&agent, "status --sign-off --strict", 0, "All is well");
    }
    Ok(())
}

#[test]
fn a_failing_sink_leads_and_its_recovery_clears_the_verdict() -> Result<()> {
    let agent = fed("agent.sinks.sink.hdfs.path = file://${env:WORK}/out/logs")?;
    let obstacle = agent.write("out", "")?;
    let _running = agent.start()?;
    status_when(&agent, "the failure", |status| {
        status.verdict.headline.starts_with("sink sink: It has been failing")
    })?;
    fs::remove_file(obstacle)?;
    status_when(&agent, "the recovery", |status| status.verdict.level == Level::Ok).map(drop)
}

#[test]
fn a_source_whose_command_has_exited_is_not_well() -> Result<()> {
    let agent = crate::intake::with_source("type = exec\ncommand = false", "")?;
    let _running = agent.start()?;
    status_when(&agent, "the end", |status| status.verdict.has(FactKind::Ended)).map(drop)
}

#[test]
fn a_command_that_fails_is_not_well_while_it_is_restarted_and_fails_a_batch_run() -> Result<()> {
    let agent = crate::intake::with_source(
        "type = exec\ncommand = false\nrestart = true\nrestartThrottle = 200",
        "",
    )?;
    assert!(until_idle(&agent, 5)?.contains("the command of source \"src\" failed"));
    let _running = agent.start()?;
    status_when(&agent, "the failure", |status| status.verdict.headline.contains("has just failed")).map(drop)
}

#[test]
fn a_batch_run_that_a_signal_cuts_short_fails() -> Result<()> {
    let agent = fed("")?;
    let obstacle = agent.write("out", "")?;
    let mut running = agent.start_with(&["--until-idle"])?;
    running.wait_for_log("\" started")?;
    running.signal(Signal::TERM)?;
    assert!(running.finish_with(&[1])?.contains("a signal stopped the run"));
    fs::remove_file(obstacle)?;
    until_idle(&agent, 0)?;
    assert_eq!(agent.lines("out").len(), 10);
    Ok(())
}

#[test]
fn commands_that_look_at_state_need_no_class_map() -> Result<()> {
    let agent = fed("agent.sources.src.interceptors = own\nagent.sources.src.interceptors.own.type = com.acme.Stamp$Builder
        agent.sinks.sink.type = com.acme.Archive")?;
    agent.write("map", "com.acme.Stamp.type = timestamp\ncom.acme.Archive.type = hdfs\n")?;
    let agent = agent.arg("--class-map").arg("map");
    let running = agent.start()?;
    status_when(&agent, "the lines", |status| status.channels["ch"].delivered == 10)?;
    assert_leads(&agent, "top", 0, "All is well");
    running.terminate()?;
    assert_leads(&agent, "status --strict", 0, "All is well");
    assert!(said(&agent, "status")?.1.contains("sink sink (com.acme.Archive)"));
    for words in ["channel inspect", "channel verify", "dead-letters list"] {
        agent.output(words)?;
    }
    agent.append("in/a.log", "one more\n")?;
    assert_eq!(facts(&agent)?, [(FactKind::Unread, 9)]);

    agent.append(
        "flume.conf",
        "agent.sources.src.batchSize = many\nagent.channels.ch.type = com.acme.Queue\n",
    )?;
    assert!(matches!(said(&agent, "status")?, (1, text) if text.contains("the configuration has")));
    Ok(())
}
