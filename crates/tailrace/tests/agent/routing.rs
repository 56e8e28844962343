//! Selectors, competing sinks, sink groups, full channels and dead letters.

use std::fs;
use std::ops::Range;

use tailrace_testkit::{Agent, Audit, BASELINE, Process, Result, Signal, amend, run, workload};

const MEMORY: &str = "agent.channels.ch.\nagent.channels.ch.type = memory";
const VOLATILE: &str =
    "agent.channels.ch.\nagent.channels.ch.type = memory\nagent.channels.ch.persist = false";
const SMALL: &str = "agent.channels.ch.capacity = 100";
const NO_SINK: &str = "agent.sinks";
const FAILOVER: &str = "failover\nagent.sinkgroups.g.processor.maxpenalty = 200";

/// The reference flow with short checkpoints and each of `changes` in turn.
fn config(changes: &[&str]) -> String {
    let base = amend(BASELINE, "agent.sinks.sink.checkpointInterval = 20ms");
    changes.iter().fold(base, |config, change| amend(&config, change))
}

/// The reference flow's keys that start with `prefix`, with words replaced.
fn copy_of(prefix: &str, renames: &[(&str, &str)]) -> String {
    let keys: String = config(&[]).split_inclusive('\n').filter(|line| line.starts_with(prefix)).collect();
    renames.iter().fold(keys, |keys, (old, new)| keys.replace(old, new))
}

/// Adds `sink2`, which writes to `out2`.
fn second_sink(channel: &str) -> String {
    let channel = format!("channel = {channel}");
    let renames = [(".sink.", ".sink2."), ("/out", "/out2"), ("channel = ch", &channel)];
    copy_of("agent.sinks.sink.", &renames) + "agent.sinks = sink sink2"
}

/// Adds the file channel `ch2` to the source, with `sink2` behind it.
fn second_channel() -> String {
    let channel = copy_of("agent.channels.ch.", &[(".ch.", ".ch2."), ("/state/", "/state2/")]);
    format!("{channel}agent.channels = ch ch2\nagent.sources.src.channels = ch ch2\n{}", second_sink("ch2"))
}

fn group(processor: &str) -> String {
    format!(
        "agent.sinkgroups = g\nagent.sinkgroups.g.sinks = sink sink2\nagent.sinkgroups.g.processor.type = {processor}"
    )
}

/// Sets the header `name` to the last digit of a line's number, if that is one of `digits`.
fn header(name: &str, digits: &str) -> String {
    format!(
        r"agent.sources.src.interceptors = digit
        agent.sources.src.interceptors.digit.type = regex_extractor
        agent.sources.src.interceptors.digit.regex = ([{digits}]) crc=
        agent.sources.src.interceptors.digit.serializers = s
        agent.sources.src.interceptors.digit.serializers.s.name = {name}"
    )
}

/// Gives odd lines no timestamp, which `sinks` need, and the dead-letter store room for one checkpoint.
fn rejecting(sinks: &[&str]) -> String {
    let dated: String =
        sinks.iter().map(|sink| format!("agent.sinks.{sink}.hdfs.filePrefix = %Y\n")).collect();
    format!("{dated}agent.channels.ch.deadLetterCapacity = 1\n{}", header("timestamp", "02468"))
}

fn feed(agent: &Agent, lines: Range<u64>) -> Result<()> {
    agent.append("in/access.log", workload::lines(lines))
}

fn written(agent: &Agent) -> u64 {
    (agent.lines("out").len() + agent.lines("out2").len()) as u64
}

/// Feeds `lines`, and waits until the two sinks together have written as many as were fed.
fn deliver(agent: &Agent, running: &mut Process, lines: Range<u64>) -> Result<()> {
    feed(agent, lines.clone())?;
    running.wait_for("the lines", || written(agent) >= lines.end)
}

/// Feeds lines from `next` on until `folder` gets some, and returns the number after the last.
fn feed_until_used(agent: &Agent, running: &mut Process, folder: &str, mut next: u64) -> Result<u64> {
    let before = agent.lines(folder).len();
    while agent.lines(folder).len() == before {
        anyhow::ensure!(next < 50_000, "{folder} gets no lines");
        deliver(agent, running, next..next + 10)?;
        next += 10;
    }
    Ok(next)
}

fn audit_both(agent: &Agent, lines: u64) -> Result<Audit> {
    let mut audit = Audit::of_folder(lines, agent.path("out"))?;
    audit.add_folder(&agent.path("out2"))?;
    Ok(audit)
}

/// Kills the agent five times while lines that `feed` adds are under way, lets it finish, and returns their number.
fn through_kills(agent: &Agent, feed: impl Fn(&Agent, Range<u64>) -> Result<()>) -> Result<u64> {
    const ROUND: u64 = 2000;
    for round in 0..5 {
        let before = written(agent);
        feed(agent, round * ROUND..(round + 1) * ROUND)?;
        let mut running = agent.start()?;
        running.wait_for("more output", || written(agent) > before)?;
        running.kill()?;
    }
    agent.run_until_idle()?;
    Ok(5 * ROUND)
}

/// Starts the agent and returns once its sink has paused, with the number of lines fed.
fn fill_dead_letters(agent: &Agent) -> Result<(Process, u64)> {
    let mut running = agent.start()?;
    feed(agent, 0..10)?;
    running.wait_for_log("dead-letters list")?;
    feed(agent, 10..20)?;
    running.wait_for_log("is full, so the sink pauses")?;
    Ok((running, 20))
}

fn replay(agent: &Agent) -> Result<()> {
    run(&mut agent.command(["dead-letters", "replay", "-f", "flume.conf"])).map(drop)
}

#[test]
fn each_of_two_file_channels_gets_every_line_once_through_kills() -> Result<()> {
    let agent = Agent::new(config(&[&second_channel(), "agent.channels.ch2.capacity = 170"]))?;
    let lines = through_kills(&agent, feed)?;
    Audit::of_folder(lines, agent.path("out"))?.exactly_once()?;
    Audit::of_folder(lines, agent.path("out2"))?.exactly_once()
}

#[test]
fn a_full_optional_channel_is_passed_and_what_it_misses_is_counted() -> Result<()> {
    let optional = "agent.sources.src.selector.optional = ch2
        agent.channels.ch2.capacity = 100
        agent.channels.ch2.keep-alive = 0";
    let without_sink = "agent.sinks = sink\nagent.sinks.sink2.";
    let agent = Agent::new(config(&[&second_channel(), optional, without_sink]))?;
    feed(&agent, 0..1000)?;
    let log = agent.run_until_idle()?;
    assert!(log.contains("dropped_optional_ch2 900"), "{log}");
    agent.configure(config(&[&second_channel(), optional]))?;
    agent.run_until_idle()?;
    Audit::of_folder(1000, agent.path("out"))?.exactly_once()?;
    Audit::of_folder(100, agent.path("out2"))?.exactly_once()
}

#[test]
fn a_multiplexer_sends_each_line_one_way_through_kills() -> Result<()> {
    let selector = "agent.sources.src.selector.type = multiplexing
        agent.sources.src.selector.header = digit
        agent.sources.src.selector.mapping.7 = ch2
        agent.sources.src.selector.default = ch";
    let agent = Agent::new(config(&[&second_channel(), &header("digit", "0-9"), selector, SMALL]))?;
    let lines = through_kills(&agent, feed)?;
    let sevens: Vec<_> = (7..lines).step_by(10).map(workload::line).collect();
    assert!(agent.lines("out2") == sevens);
    audit_both(&agent, lines)?.exactly_once()
}

#[test]
fn competing_sinks_share_the_lines_through_kills() -> Result<()> {
    let agent = Agent::new(config(&[&second_sink("ch"), SMALL, "agent.channels.ch.maxFileSize = 100000"]))?;
    let lines = through_kills(&agent, feed)?;
    assert!(!agent.lines("out").is_empty() && !agent.lines("out2").is_empty());
    audit_both(&agent, lines)?.exactly_once()
}

#[test]
fn several_sources_share_a_small_channel_through_kills() -> Result<()> {
    let second =
        copy_of("agent.sources.src.", &[(".src.", ".src2."), ("/in/", "/in2/"), (".json", "2.json")]);
    let agent = Agent::new(config(&[&second, "agent.sources = src src2", SMALL]))?;
    let lines = through_kills(&agent, |agent, lines| {
        let middle = lines.start.midpoint(lines.end);
        feed(agent, lines.start..middle)?;
        agent.append("in2/access.log", workload::lines(middle..lines.end))
    })?;
    Audit::of_folder(lines, agent.path("out"))?.exactly_once()
}

#[test]
fn a_group_goes_on_without_a_failing_member_and_takes_it_back() -> Result<()> {
    for processor in [FAILOVER, "load_balance"] {
        let agent = Agent::new(config(&[&second_sink("ch"), &group(processor)]))?;
        let obstacle = agent.write("out", "")?;
        let mut running = agent.start()?;
        deliver(&agent, &mut running, 0..500)?;
        assert_eq!(agent.lines("out2").len(), 500);
        fs::remove_file(obstacle)?;
        let mut lines = feed_until_used(&agent, &mut running, "out", 500)?;
        if processor == FAILOVER {
            let by_standby = agent.lines("out2").len();
            deliver(&agent, &mut running, lines..lines + 500)?;
            lines += 500;
            assert_eq!(agent.lines("out2").len(), by_standby);
        } else {
            lines = feed_until_used(&agent, &mut running, "out2", lines)?;
        }
        running.terminate()?;
        audit_both(&agent, lines)?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_member_whose_channel_is_empty_does_not_hold_up_the_others() -> Result<()> {
    let only_second = "agent.sources.src.channels = ch2";
    let agent = Agent::new(config(&[&second_channel(), only_second, &group("load_balance")]))?;
    feed(&agent, 0..500)?;
    agent.run_until_idle()?;
    Audit::of_folder(500, agent.path("out2"))?.exactly_once()
}

#[test]
fn reloads_under_load_neither_lose_nor_repeat() -> Result<()> {
    for channel in [SMALL, MEMORY, VOLATILE] {
        let agent = Agent::new(config(&[channel]))?;
        let mut running = agent.start()?;
        running.wait_for_log("started")?;
        let keys = ["sources.src.batchSize", "sinks.sink.hdfs.batchSize", "channels.ch.keep-alive"];
        let mut changes = channel.to_owned();
        for (round, key) in (0..6).zip(keys.iter().cycle()) {
            feed(&agent, round * 2000..(round + 1) * 2000)?;
            running.wait_for("some of the lines", || written(&agent) > round * 2000)?;
            changes = amend(&changes, &format!("agent.{key} = {}", 50 + round));
            agent.configure(config(&[channel, &changes]))?;
            running.signal(Signal::HUP)?;
            let reloads =
                || agent.read("logs/agent-1.log").unwrap().matches("configuration reloaded").count();
            running.wait_for("the reload", || reloads() as u64 > round)?;
        }
        running.wait_for("all the lines", || written(&agent) >= 12_000)?;
        running.terminate()?;
        Audit::of_folder(12_000, agent.path("out"))?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_stop_gives_the_failing_sink_of_a_memory_channel_time_to_come_back() -> Result<()> {
    let agent = Agent::new(config(&[MEMORY]))?;
    let obstacle = agent.write("out", "")?;
    feed(&agent, 0..50)?;
    let mut running = agent.start()?;
    running.wait_for_log("retrying")?;
    running.signal(Signal::TERM)?;
    running.wait_for_log("stopping")?;
    fs::remove_file(obstacle)?;
    running.finish()?;
    Audit::of_folder(50, agent.path("out"))?.exactly_once()
}

#[test]
fn a_stop_keeps_what_a_command_printed_ahead_of_a_full_channel() -> Result<()> {
    let exec = |command: &str| {
        format!(
            "agent.sources.src.
            agent.sources.src.channels = ch
            agent.sources.src.type = exec
            agent.sources.src.command = {command}"
        )
    };
    let agent = Agent::new(config(&[&exec("cat lines"), SMALL, NO_SINK]))?;
    agent.write("lines", workload::lines(0..150))?;
    let mut running = agent.start()?;
    running.wait_for_log("has no room, with 100 events queued")?;
    running.terminate()?;
    agent.configure(config(&[&exec("true")]))?;
    agent.run_until_idle()?;
    Audit::of_folder(150, agent.path("out"))?.exactly_once()
}

#[test]
fn until_idle_gives_up_on_a_full_channel_without_a_sink() -> Result<()> {
    let agent = Agent::new(config(&[SMALL, NO_SINK]))?;
    feed(&agent, 0..150)?;
    let refusal = format!("{:#}", agent.run_until_idle().unwrap_err());
    assert!(refusal.contains("channel \"ch\" is full and has no sink"), "{refusal}");
    agent.configure(BASELINE)?;
    agent.run_until_idle()?;
    Audit::of_folder(150, agent.path("out"))?.exactly_once()
}

#[test]
fn a_full_dead_letter_store_pauses_the_sink_until_a_replay() -> Result<()> {
    for channel in [SMALL, VOLATILE] {
        let agent = Agent::new(config(&[channel, &rejecting(&["sink"])]))?;
        let (mut running, fed) = fill_dead_letters(&agent)?;
        feed(&agent, fed..500)?;
        running.wait_for_log("has no room")?;
        assert!(written(&agent) <= fed / 2);

        let mended = "agent.sinks.sink.hdfs.useLocalTimeStamp = true";
        agent.configure(config(&[channel, &rejecting(&["sink"]), mended]))?;
        running.signal(Signal::HUP)?;
        running.wait_for_log("configuration reloaded")?;
        replay(&agent)?;
        running.wait_for("all but the last letters", || written(&agent) >= 495)?;
        running.terminate()?;
        replay(&agent)?;
        agent.run_until_idle()?;
        Audit::of_folder(500, agent.path("out"))?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_group_does_not_repeat_a_commit_that_waits_for_the_dead_letter_store() -> Result<()> {
    let at_once = "agent.sinkgroups.g.processor.handOverAfter = 0";
    let grouped = config(&[&second_sink("ch"), &group(FAILOVER), at_once, &rejecting(&["sink", "sink2"])]);
    let agent = Agent::new(&grouped)?;
    let (mut running, fed) = fill_dead_letters(&agent)?;
    feed(&agent, fed..fed + 10)?;
    running.wait_for("the last even line", || written(&agent) >= 15)?;
    running.terminate()?;
    agent.configure(amend(&grouped, "agent.channels.ch.deadLetterCapacity = 100"))?;
    agent.run_until_idle()?;
    let audit = audit_both(&agent, fed + 10)?;
    assert_eq!((audit.lost, audit.repeated, audit.unfinished), (15, 0, 0));
    Ok(())
}

#[test]
fn a_renamed_sink_s_open_commit_is_settled_whatever_its_new_type_unless_it_is_abandoned() -> Result<()> {
    let renamed = "agent.sinks = sink2\nagent.sinks.sink.\nagent.channels.ch.deadLetterCapacity = 100";
    let other_type = "agent.sinks.sink2.hdfs
        agent.sinks.sink2.type = file_roll
        agent.sinks.sink2.sink.directory = ${env:WORK}/out2";
    let paused = || -> Result<Agent> {
        let agent = Agent::new(config(&[&rejecting(&["sink"])]))?;
        fill_dead_letters(&agent)?.0.kill()?;
        Ok(agent)
    };

    for new_type in ["", other_type] {
        let agent = paused()?;
        agent.configure(config(&[&second_sink("ch"), renamed, new_type]))?;
        agent.run_until_idle()?;
        replay(&agent)?;
        agent.run_until_idle()?;
        audit_both(&agent, 20)?.exactly_once()?;
    }

    let agent = paused()?;
    agent.configure(config(&[&second_sink("ch"), renamed, other_type]))?;
    let log = agent.start_with(&["--until-idle", "--abandon", "sink"])?.finish()?;
    assert!(log.contains("10 events of its last commit will be delivered again"), "{log}");
    assert_eq!(agent.lines("out2"), (10..20).map(workload::line).collect::<Vec<_>>());
    agent.run_until_idle().map(drop)
}
