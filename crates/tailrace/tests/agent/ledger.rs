//! The ledger against counts of what went in and what came out.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tailrace_core::plan::ChannelKind;
use tailrace_monitor::snapshot::State;
use tailrace_testkit::{Agent, BASELINE, Result, amend, files_under, run, workload};

use crate::monitoring::probe::{status, status_when};

const VOLATILE: &str =
    "agent.channels.ch.\nagent.channels.ch.type = memory\nagent.channels.ch.capacity = 1000
    agent.channels.ch.journalDir = ${env:WORK}/journal\nagent.channels.ch.persist = false";
/// Drops the lines whose number ends in 7, and gives those that end in 5 no time.
const RULES: &str = r"agent.sources.src.interceptors = sevens time
    agent.sources.src.interceptors.sevens.type = regex_filter
    agent.sources.src.interceptors.sevens.regex = 7 crc=
    agent.sources.src.interceptors.sevens.excludeEvents = true
    agent.sources.src.interceptors.time.type = regex_extractor
    agent.sources.src.interceptors.time.regex = ([0-46-9]) crc=
    agent.sources.src.interceptors.time.serializers = s
    agent.sources.src.interceptors.time.serializers.s.name = timestamp";
const NEEDS_TIME: &str = "agent.sinks.sink.hdfs.filePrefix = %Y";
/// A second channel, which has no sink.
const SECOND: &str = "agent.channels = ch ch2\nagent.sources.src.channels = ch ch2\nagent.channels.ch2.type = file
    agent.channels.ch2.checkpointDir = ${env:WORK}/state/checkpoint2\nagent.channels.ch2.dataDirs = ${env:WORK}/state/data2";

fn config(changes: &[&str]) -> String {
    let base = amend(BASELINE, "agent.sinks.sink.checkpointInterval = 20ms");
    changes.iter().fold(base, |config, change| amend(&config, change))
}

fn fed(changes: &[&str], lines: u64) -> Result<Agent> {
    let agent = Agent::new(config(changes))?;
    agent.write("in/a.log", workload::lines(0..lines))?;
    Ok(agent)
}

fn counts<const N: usize>(pairs: [(&str, u64); N]) -> tailrace_monitor::snapshot::Counts {
    pairs.into_iter().map(|(name, count)| (name.to_owned(), count)).collect()
}

#[test]
fn filters_dead_letters_and_their_replay_add_up() -> Result<()> {
    let agent = fed(&[RULES, NEEDS_TIME], 1000)?;
    assert_eq!(status(&agent)?.channels["ch"].accepted, 0);
    assert!(!agent.path("state").exists());
    agent.run_until_idle()?;
    let ledger = status(&agent)?;
    let (source, channel) = (&ledger.sources["src"], &ledger.channels["ch"]);
    assert_eq!((source.accepted, source.passed, &source.dropped), (1000, 900, &counts([("sevens", 100)])));
    assert_eq!((channel.accepted, channel.delivered, channel.dead_lettered), (900, 800, 100));
    assert_eq!((ledger.dead_letters[0].count, agent.lines("out").len()), (100, 800));
    let text = String::from_utf8(run(&mut agent.command(["status", "-f", "flume.conf"]))?)?;
    for line in [
        "is stopped, and the ledger balances",
        "1,000  accepted",
        "100  dropped: sevens",
        "100  dead-lettered",
    ] {
        assert!(text.contains(line), "{text}");
    }

    run(&mut agent.command(["dead-letters", "replay", "-f", "flume.conf"]))?;
    agent.configure(config(&[RULES]))?;
    agent.run_until_idle()?;
    let ledger = status(&agent)?;
    let channel = &ledger.channels["ch"];
    assert_eq!(
        (channel.accepted, channel.replayed, channel.delivered, channel.dead_lettered),
        (900, 100, 900, 100)
    );
    assert_eq!((ledger.dead_letters.len(), agent.lines("out").len()), (0, 900));
    Ok(())
}

#[test]
fn input_read_again_for_one_channel_is_counted_once_in_the_other() -> Result<()> {
    let agent = fed(&[RULES, VOLATILE, SECOND, "agent.sinks"], 500)?;
    let mut running = agent.start()?;
    status_when(&agent, "both channels to fill", |status| {
        status.channels.values().all(|channel| channel.queued == 450)
    })?;
    // No sink commits, and yet the journal must learn of them.
    let journaled =
        || tailrace_channel::read_stored(&os_disk(), &[agent.path("journal")], ChannelKind::Memory);
    running.wait_for(
        "the journal",
        || matches!(journaled(), Ok(Some(stored)) if stored.accounts.numbered == 450),
    )?;
    running.kill()?;
    assert_eq!(status(&agent)?.channels["ch"].forgotten, 450);

    agent.configure(config(&[RULES, VOLATILE, SECOND]))?;
    agent.run_until_idle()?;
    let ledger = status(&agent)?;
    let (source, memory) = (&ledger.sources["src"], &ledger.channels["ch"]);
    assert_eq!((source.accepted, &source.dropped), (500, &counts([("sevens", 50)])));
    assert_eq!((&source.channels, source.ignored_repeats), (&counts([("ch", 450), ("ch2", 450)]), 500));
    assert_eq!(
        (memory.accepted, memory.delivered, memory.forgotten, memory.possible_repeats),
        (900, 450, 450, 0)
    );
    assert_eq!(ledger.channels["ch2"].queued, 450);
    Ok(())
}

#[test]
fn a_selector_and_a_full_optional_channel_are_accounted_for() -> Result<()> {
    let selector = "agent.sources.src.selector.type = multiplexing\nagent.sources.src.selector.header = timestamp
        agent.sources.src.selector.mapping.0 = ch\nagent.sources.src.selector.mapping.1 = ch
        agent.sources.src.selector.optional.1 = ch2\nagent.channels.ch2.capacity = 10\nagent.channels.ch2.keep-alive = 0";
    let agent = fed(&[RULES, SECOND, selector], 1000)?;
    agent.run_until_idle()?;
    let ledger = status(&agent)?;
    let source = &ledger.sources["src"];
    assert_eq!((source.accepted, source.passed), (1000, 200));
    assert_eq!(source.dropped, counts([("sevens", 100), ("unrouted", 700)]));
    assert_eq!(source.channels["ch2"] + source.counts["dropped_optional_ch2"], 100);
    assert_eq!((ledger.channels["ch"].delivered, agent.lines("out").len()), (200, 200));
    Ok(())
}

#[test]
fn kills_leave_a_group_on_either_channel_balanced() -> Result<()> {
    let member: String =
        config(&[]).split_inclusive('\n').filter(|line| line.starts_with("agent.sinks.sink.")).collect();
    let member = member.replace(".sink.", ".sink2.").replace("/out", "/out/2");
    let group = "agent.sinks = sink sink2\nagent.sinkgroups = g\nagent.sinkgroups.g.sinks = sink sink2
        agent.sinkgroups.g.processor.type = load_balance";
    for channel in ["", VOLATILE] {
        let agent = fed(&[&member, group, channel], 0)?;
        for life in 0..4 {
            agent.append("in/a.log", workload::lines(life * 3000..(life + 1) * 3000))?;
            let mut running = agent.start()?;
            let written =
                || agent.files("out").iter().flat_map(std::fs::metadata).map(|file| file.len()).sum::<u64>();
            running.wait_for("some output", || written() > (life * 3000 + 1000) * 380)?;
            running.kill()?;
            status(&agent)?;
        }
        agent.run_until_idle()?;
        let ledger = status(&agent)?;
        let (written, channel) = (agent.lines("out").len() as u64, &ledger.channels["ch"]);
        assert_eq!((ledger.sources["src"].accepted, channel.queued), (12_000, 0));
        assert_eq!((channel.delivered, channel.possible_repeats), (written, written - 12_000));
        assert_eq!(ledger.sinks["sink2"].delivered, agent.lines("out/2").len() as u64);
    }
    Ok(())
}

#[test]
fn a_loss_found_at_the_start_is_still_known_after_a_kill() -> Result<()> {
    let agent = fed(&[], 100)?;
    let running = agent.start()?;
    status_when(&agent, "a commit", |status| status.sinks["sink"].delivered == 100)?;
    running.kill()?;
    agent.files("out").iter().try_for_each(std::fs::remove_file)?;
    let running = agent.start()?;
    let is_stored = |file: &PathBuf| {
        std::fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains("lost_files"))
    };
    tailrace_testkit::wait_for("the count on disk", || agent.files("state").iter().any(is_stored))?;
    running.kill()?;
    assert_eq!(status(&agent)?.sinks["sink"].lost["lost_files"], 1);
    Ok(())
}

#[test]
fn a_sinks_rules_are_named_and_outlive_it() -> Result<()> {
    let rule = "agent.sinks.sink.interceptors = threes\nagent.sinks.sink.interceptors.threes.type = regex_filter
        agent.sinks.sink.interceptors.threes.regex = 3 crc=\nagent.sinks.sink.interceptors.threes.excludeEvents = true";
    let agent = fed(&[rule], 100)?;
    agent.run_until_idle()?;
    agent.configure(config(&["agent.sinks"]))?;
    let ledger = status(&agent)?;
    assert_eq!(
        (ledger.channels["ch"].delivered, &ledger.channels["ch"].dropped),
        (90, &counts([("sink.threes", 10)]))
    );
    assert!(ledger.sinks["sink"].removed);
    Ok(())
}

#[test]
fn reading_the_folders_changes_nothing_and_needs_no_lock() -> Result<()> {
    let agent = fed(&["agent.sinks"], 100)?;
    agent.run_until_idle()?;
    agent.append("state/data/segment-0000000001.log", "a write that a crash cut off")?;
    let contents = || -> BTreeMap<PathBuf, _> {
        let files =
            files_under(&agent.path("state")).into_iter().filter(|file| !file.ends_with("tailrace.reserve"));
        files.map(|file| (file.clone(), std::fs::read(file).ok())).collect()
    };
    let (before, _lock) = (contents(), os_disk().lock(&agent.path("state/data/tailrace.lock"))?);
    let ledger = status(&agent)?;
    assert_eq!((ledger.state, ledger.channels["ch"].queued), (State::Unreachable, 100));
    assert!(ledger.channels["ch"].oldest_seconds.is_some() && contents() == before);
    Ok(())
}

#[test]
fn an_imbalance_is_shown_and_fails_the_command() -> Result<()> {
    use tailrace_core::channel::{Channel, Resumed};

    let agent = fed(&["agent.sinks"], 100)?;
    agent.run_until_idle()?;
    // Releases ten events as a faulty sink would, without saying what became of them.
    let config = tailrace_channel::Config::file(vec![agent.path("state/data")]);
    let channel =
        tailrace_channel::LocalChannel::open(os_disk(), tailrace_core::testing::SimHost::new(1), config)?;
    let Resumed::Ready(mut lease) = channel.consumer("faulty").resume()? else { panic!("an intent is open") };
    lease.take(10, std::time::Duration::ZERO)?;
    lease.release(Default::default())?;
    channel.close()?;
    let output = agent.command(["status", "-f", "flume.conf"]).output()?;
    let text = String::from_utf8(output.stdout)?;
    assert_eq!(output.status.code(), Some(3));
    assert!(text.contains("DOES NOT BALANCE") && text.contains(" 10  UNEXPLAINED"), "{text}");
    Ok(())
}

fn os_disk() -> std::sync::Arc<dyn tailrace_disk::Disk> {
    std::sync::Arc::new(tailrace_disk::OsDisk)
}
