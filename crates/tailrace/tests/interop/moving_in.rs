//! Tailrace takes over folders that real Flume wrote.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tailrace_testkit::{
    Agent, Audit, BASELINE, Process, Result, amend, flume, is_hidden, run, sequence_number, workload,
};

/// Flume delivers `in/first.log`. The lines of `in/held.log` lack the time that the path needs, so it
/// takes them and rolls back without end, as it does when HDFS is down.
const STALLING: &str = "
agent.sources.src.filegroups = first held
agent.sources.src.filegroups.f1
agent.sources.src.filegroups.first = ${env:WORK}/in/first.log
agent.sources.src.filegroups.held = ${env:WORK}/in/held.log
agent.sources.src.headers.first.timestamp = 0
agent.sources.src.headers.held.topic = web
agent.sources.src.writePosInterval = 100
agent.sources.src.maxBackoffSleep = 100
agent.channels.ch.dataDirs = ${env:WORK}/state/data,${env:WORK}/state/data2
agent.channels.ch.checkpointInterval = 1000
agent.channels.ch.minimumRequiredSpace = 1048576
agent.sinks.sink.hdfs.path = file://${env:WORK}/out/%Y-%{topic}
agent.sinks.sink.hdfs.idleTimeout = 1";

const MENDED: &str = "agent.sinks.sink.hdfs.useLocalTimeStamp = true
agent.sinks.sink.hdfs.path = file://${env:WORK}/out/rest-%{topic}";

fn hold(agent: &Agent, flume: &mut Process, lines: Range<u64>) -> Result<()> {
    agent.append("in/held.log", workload::lines(lines))?;
    let position = format!("\"pos\":{},", agent.path("in/held.log").metadata()?.len());
    flume.wait_for("Flume to store every line", || {
        agent.read("state/taildir_position.json").is_ok_and(|json| json.contains(&position))
    })
}

/// A running Flume that has delivered lines 0 to 999 and holds those up to 4,999.
fn stalled(config: &str) -> Result<(Agent, Process)> {
    let agent = Agent::new(config)?;
    agent.write("in/first.log", workload::lines(0..1000))?;
    let mut flume = flume::start(&agent)?;
    flume.wait_for("the first lines", || {
        Audit::of_folder(1000, agent.path("out")).and_then(|audit| audit.exactly_once()).is_ok()
    })?;
    hold(&agent, &mut flume, 1000..5000)?;
    flume.wait_for_log("Expected timestamp")?;
    Ok((agent, flume))
}

fn is_ours(path: &std::path::Path) -> bool {
    let mut names = path.iter().skip_while(|name| *name != "state").map(|name| name.to_string_lossy());
    names.any(|name| name.starts_with("segment-") || name.starts_with("tailrace"))
}

fn flumes_files(agent: &Agent) -> BTreeMap<PathBuf, Vec<u8>> {
    let files =
        ["state/data", "state/data2", "state/checkpoint"].into_iter().flat_map(|dir| agent.files(dir));
    let theirs = files.filter(|path| !is_ours(path));
    theirs.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn refusal(agent: &Agent) -> Result<String> {
    let mut process = agent.start_with(&["--until-idle"])?;
    assert_eq!(process.wait()?.code(), Some(1), "{}", process.log());
    Ok(process.log())
}

#[test]
fn a_stopped_flumes_backlog_arrives_once_through_kills_and_another_run_of_flume() -> Result<()> {
    let config = amend(&amend(BASELINE, STALLING), "agent.channels.ch.maxFileSize = 300000");
    let (agent, flume) = stalled(&config)?;
    assert!(refusal(&agent)?.contains("Flume is still running"));
    flume.terminate()?;
    let before = flumes_files(&agent);

    // With a small channel and small files, the import takes long enough to be interrupted.
    let slow = "agent.channels.ch.capacity = 100\nagent.sinks.sink.hdfs.rollCount = 50";
    let mended = amend(&amend(&config, MENDED), slow);
    agent.configure(&mended)?;
    for files in [1, 15, 30] {
        let mut running = agent.start()?;
        running.wait_for("more output", || agent.files("out").len() > files + 2)?;
        running.kill()?;
    }
    agent.run_until_idle()?;
    assert!(agent.run_until_idle()?.contains("was imported earlier"));
    Audit::of_folder(5000, agent.path("out"))?.exactly_once()?;
    assert!(flumes_files(&agent) == before, "Flume's files were changed");

    agent.configure(&config)?;
    let mut flume = flume::start(&agent)?;
    hold(&agent, &mut flume, 5000..6000)?;
    flume.terminate()?;
    // Without the file, the new lines can come only from Flume's logs.
    fs::remove_file(agent.path("in/held.log"))?;
    agent.configure(mended.replace(".ch.", ".renamed.").replace("= ch\n", "= renamed\n"))?;
    agent.run_until_idle()?;
    Audit::of_folder(6000, agent.path("out"))?.exactly_once()
}

#[test]
fn a_killed_flumes_backlog_arrives_in_order_with_or_without_its_checkpoint() -> Result<()> {
    let config = amend(BASELINE, STALLING);
    let (agent, mut flume) = stalled(&config)?;
    let checkpoints = |flume: &Process| flume.log().matches("Updating checkpoint metadata").count();
    let seen = checkpoints(&flume);
    tailrace_testkit::wait_for("a checkpoint", || checkpoints(&flume) > seen)?;
    hold(&agent, &mut flume, 5000..6000)?;
    flume.kill()?;

    agent.configure(amend(&config, MENDED))?;
    fs::remove_dir_all(agent.path("in"))?;
    for has_checkpoint in [true, false] {
        let log = agent.run_until_idle()?;
        assert_eq!(log.contains("cannot use Flume's checkpoint"), !has_checkpoint, "{log}");
        assert!(agent.lines("out/rest-web").into_iter().eq((1000..6000).map(workload::line)));
        Audit::of_folder(6000, agent.path("out"))?.exactly_once()?;

        agent.files("state").into_iter().filter(|path| is_ours(path)).try_for_each(fs::remove_file)?;
        fs::remove_dir_all(agent.path("out/rest-web"))?;
        agent.write("state/checkpoint/checkpoint.meta", "")?;
    }
    Ok(())
}

#[test]
fn after_a_kill_in_mid_stream_the_import_equals_flumes_own_replay() -> Result<()> {
    // The sink is always within a take, and the source within a put that waits for room. The small
    // capacity also makes the checkpoint's ring wrap around.
    let busy = "agent.channels.ch.capacity = 450
agent.channels.ch.checkpointInterval = 1000
agent.sinks.sink.hdfs.rollCount = 10";
    let agent = Agent::new(amend(BASELINE, busy))?;
    agent.write("in/access.log", workload::lines(0..50_000))?;
    let mut flume = flume::start(&agent)?;
    let has_open =
        |kind| agent.path(format!("state/checkpoint/{kind}")).metadata().is_ok_and(|it| it.len() > 16);
    flume.wait_for("a checkpoint with open takes", || {
        agent.files("out").len() > 200 && has_open("inflighttakes")
    })?;
    let files = agent.files("out").len();
    flume.wait_for("a commit after it", || agent.files("out").len() > files + 30)?;
    flume.kill()?;

    let draining = "agent.sources
agent.channels.ch.capacity = 450
agent.sinks.sink.hdfs
agent.sinks.sink.type = file_roll
agent.sinks.sink.sink.directory = drained";
    agent.configure(amend(BASELINE, draining))?;
    agent.run_until_idle()?;
    let mut ours = agent.lines("drained");
    fs::remove_dir_all(agent.path("drained"))?;
    agent.mkdir("drained")?;
    let mut flume = flume::start(&agent)?;
    flume.wait_for_log(&format!("Queue Size after replay: {} ", ours.len()))?;
    flume.wait_for("Flume to drain", || agent.lines("drained").len() >= ours.len())?;
    flume.terminate()?;
    let mut theirs = agent.lines("drained");
    ours.sort();
    theirs.sort();
    assert!(!ours.is_empty() && ours == theirs);
    Ok(())
}

/// Replaces a running Flume by Tailrace, while lines from `first` on are being appended to `file`.
/// Returns the number of the last, plus one, and the files that Flume wrote.
fn swap(agent: &Agent, flume: Process, file: &str, first: u64, config: &str) -> Result<(u64, Vec<PathBuf>)> {
    let is_done = AtomicBool::new(false);
    let write = || {
        let mut next = first;
        while !is_done.load(Ordering::Relaxed) {
            agent.append(file, workload::lines(next..next + 5)).unwrap();
            next += 5;
            std::thread::sleep(Duration::from_millis(10));
        }
        next
    };
    let replace = || {
        flume.terminate()?;
        let flumes_output = agent.files("out");
        agent.configure(config)?;
        let mut tailrace = agent.start()?;
        tailrace.wait_for("more output", || agent.files("out").len() > flumes_output.len() + 10)?;
        let log = tailrace.terminate()?;
        anyhow::ensure!(log.contains("importing ") && !log.contains("importing 0 "), "no backlog: {log}");
        Ok(flumes_output)
    };
    let (written, flumes_output) = std::thread::scope(|scope| {
        let (writer, outcome) = (scope.spawn(write), replace());
        is_done.store(true, Ordering::Relaxed);
        (writer.join().unwrap(), outcome)
    });
    let flumes_output = flumes_output?;
    agent.run_until_idle()?;
    Ok((written, flumes_output))
}

#[test]
fn a_live_swap_during_an_outage_delivers_every_line_once() -> Result<()> {
    let config = amend(&amend(BASELINE, STALLING), "agent.sinks.sink.hdfs.rollCount = 200");
    let (agent, flume) = stalled(&config)?;
    let (written, _) = swap(&agent, flume, "in/held.log", 5000, &amend(&config, MENDED))?;
    Audit::of_folder(written, agent.path("out"))?.exactly_once()
}

/// SIGTERM makes Flume's sink roll back the batch that it is writing, and leave the written part.
#[test]
fn a_live_swap_of_a_busy_sink_repeats_only_the_batch_that_flume_left_uncommitted() -> Result<()> {
    const BATCH: u64 = 100;
    // Small files make the sink slower than the source, so Flume is stopped with a backlog.
    let config = amend(BASELINE, "agent.sinks.sink.hdfs.rollCount = 100");
    let agent = Agent::new(&config)?;
    agent.write("in/access.log", workload::lines(0..20_000))?;
    let mut flume = flume::start(&agent)?;
    flume.wait_for("some output", || agent.files("out").len() > 20)?;
    let (written, theirs) = swap(&agent, flume, "in/access.log", 20_000, &config)?;

    let numbers = |is_flumes: bool| {
        let files = agent.files("out").into_iter().filter(|file| theirs.contains(file) == is_flumes);
        let text: String =
            files.filter(|file| !is_hidden(file)).map(|file| agent.read(file).unwrap()).collect();
        let mut numbers: Vec<_> = text.lines().filter_map(|line| sequence_number(line.as_bytes())).collect();
        numbers.sort_unstable();
        numbers
    };
    let (by_flume, by_tailrace) = (numbers(true), numbers(false));
    let (flumes_end, our_start) = (by_flume.len() as u64, by_tailrace[0]);
    assert!(by_flume.into_iter().eq(0..flumes_end) && by_tailrace.into_iter().eq(our_start..written));
    assert!((our_start..=our_start + BATCH).contains(&flumes_end), "{flumes_end} and {our_start}");
    Ok(())
}

#[test]
fn a_spooled_file_continues_where_flume_stopped() -> Result<()> {
    let spooling = "agent.sources.src.
agent.sources.src.type = spooldir
agent.sources.src.channels = ch
agent.sources.src.spoolDir = in
agent.channels.ch.capacity = 1000
agent.channels.ch.keep-alive = 0";
    let config = amend(BASELINE, spooling);
    let agent = Agent::new(amend(&config, "agent.sinks"))?;
    agent.write("in/a", workload::lines(0..300))?;
    agent.write("in/b", workload::lines(300..3000))?;
    let mut flume = flume::start(&agent)?;
    flume.wait_for_log("The channel is full")?;
    flume.terminate()?;

    agent.configure(config)?;
    assert!(agent.run_until_idle()?.contains("continuing b where Flume stopped"));
    assert!(agent.path("in/b.COMPLETED").exists());
    Audit::of_folder(3000, agent.path("out"))?.exactly_once()
}

#[test]
fn an_encrypted_log_is_refused_by_name() -> Result<()> {
    let encrypting = "agent.sinks
agent.sources.src.writePosInterval = 100
agent.channels.ch.encryption.activeKey = key-0
agent.channels.ch.encryption.cipherProvider = AESCTRNOPADDING
agent.channels.ch.encryption.keyProvider = JCEKSFILE
agent.channels.ch.encryption.keyProvider.keyStoreFile = keys
agent.channels.ch.encryption.keyProvider.keyStorePasswordFile = password
agent.channels.ch.encryption.keyProvider.keys = key-0";
    let agent = Agent::new(amend(BASELINE, encrypting))?;
    agent.write("password", "only-a-test")?;
    agent.mkdir("in")?;
    let options = "-genseckey -alias key-0 -keyalg AES -keysize 128 -keystore keys -storetype jceks \
                   -storepass only-a-test -keypass only-a-test";
    run(Command::new("keytool").args(options.split_whitespace()).current_dir(agent.root()))?;
    let mut flume = flume::start(&agent)?;
    hold(&agent, &mut flume, 0..10)?;
    flume.terminate()?;

    agent.configure(BASELINE)?;
    assert!(refusal(&agent)?.contains("log-1 is encrypted"));
    Ok(())
}
