//! Tailrace takes over folders that real Flume wrote.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tailrace_storage::{HdfsOptions, Local, Storage, join};
use tailrace_testkit::hdfs::Hdfs;
use tailrace_testkit::{Agent, Audit, BASELINE, Process, Result, Signal, amend, flume, run, workload};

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

/// Does what the manual says: an interrupted rename can hang Flume, and leave a working file in `out`.
fn stop_busy(mut flume: Process, storage: &dyn Storage, out: &str) -> Result<()> {
    flume.signal(Signal::TERM)?;
    // This ends early, with an error, when Flume exits. If it does not, dropping it kills it.
    _ = flume.wait_within("Flume to exit", Duration::from_secs(20), || false);
    drop(flume);
    for name in storage.list(out)? {
        if let Some(finished) = name.strip_suffix(".tmp") {
            println!("Flume left {name}");
            storage.rename(&join(out, &name), &join(out, finished))?;
        }
    }
    Ok(())
}

/// Also shows what the import made of the batch that Flume was writing.
fn expect_backlog(log: &str) -> Result<()> {
    anyhow::ensure!(log.contains("importing ") && !log.contains("importing 0 "), "no backlog: {log}");
    log.lines().filter(|line| line.contains("flume-backlog")).for_each(|line| println!("{line}"));
    Ok(())
}

/// Replaces a running Flume by Tailrace, while lines from `first` on are being appended to `file`.
/// Returns the number of the last, plus one.
fn swap(agent: &Agent, flume: Process, file: &str, first: u64, config: &str) -> Result<u64> {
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
        stop_busy(flume, &Local::os(), &agent.path("out").to_string_lossy())?;
        let flumes_output = agent.files("out");
        agent.configure(config)?;
        let mut tailrace = agent.start()?;
        tailrace.wait_for("more output", || agent.files("out").len() > flumes_output.len() + 10)?;
        expect_backlog(&tailrace.terminate()?)
    };
    let (written, outcome) = std::thread::scope(|scope| {
        let (writer, outcome) = (scope.spawn(write), replace());
        is_done.store(true, Ordering::Relaxed);
        (writer.join().unwrap(), outcome)
    });
    outcome?;
    agent.run_until_idle()?;
    Ok(written)
}

#[test]
fn a_live_swap_during_an_outage_delivers_every_line_once() -> Result<()> {
    let config = amend(&amend(BASELINE, STALLING), "agent.sinks.sink.hdfs.rollCount = 200");
    let (agent, flume) = stalled(&config)?;
    let written = swap(&agent, flume, "in/held.log", 5000, &amend(&config, MENDED))?;
    Audit::of_folder(written, agent.path("out"))?.exactly_once()
}

/// SIGTERM makes Flume's sink roll back the batch that it is writing, and leave the written part.
#[test]
fn a_live_swap_of_a_busy_sink_delivers_every_line_once() -> Result<()> {
    // Small files make the sink slower than the source, so Flume is stopped with a backlog. Their size
    // puts rolls within batches.
    let config = amend(BASELINE, "agent.sinks.sink.hdfs.rollCount = 70");
    let agent = Agent::new(&config)?;
    agent.write("in/access.log", workload::lines(0..20_000))?;
    let mut flume = flume::start(&agent)?;
    flume.wait_for("some output", || agent.files("out").len() > 20)?;
    let written = swap(&agent, flume, "in/access.log", 20_000, &config)?;
    Audit::of_folder(written, agent.path("out"))?.exactly_once()
}

/// Lets Flume store `lines` without a sink, and stops it while the sink of `config` works through them.
fn stop_while_draining(
    agent: &Agent,
    config: &str,
    lines: u64,
    storage: &dyn Storage,
    out: &str,
) -> Result<()> {
    const BUSY_BYTES: usize = 400_000;
    agent.mkdir("in")?;
    agent.configure(amend(config, "agent.sinks\nagent.sources.src.writePosInterval = 100"))?;
    let mut flume = flume::start(agent)?;
    hold(agent, &mut flume, 0..lines)?;
    flume.terminate()?;
    agent.configure(config)?;
    let mut flume = flume::start(agent)?;
    flume.wait_for("some output", || {
        let size = |name: &String| storage.read_end(&join(out, name), BUSY_BYTES).map_or(0, |end| end.len());
        storage.list(out).unwrap().iter().map(size).sum::<usize>() >= BUSY_BYTES
    })?;
    // HDFS shows a file's bytes at a roll, and the stop should come among the appends after it.
    let last_take =
        || agent.files("state/data").iter().filter_map(|log| log.metadata().ok()?.modified().ok()).max();
    for _ in 0..5 {
        let seen = last_take();
        flume.wait_for("another take", || last_take() > seen)?;
    }
    stop_busy(flume, storage, out)?;
    expect_backlog(&agent.run_until_idle()?)
}

#[test]
fn a_swap_of_a_busy_file_roll_sink_delivers_every_line_once() -> Result<()> {
    let rolling =
        "agent.sinks.sink.hdfs\nagent.sinks.sink.type = file_roll\nagent.sinks.sink.sink.directory = out";
    let agent = Agent::new(BASELINE)?;
    agent.mkdir("out")?;
    stop_while_draining(
        &agent,
        &amend(BASELINE, rolling),
        60_000,
        &Local::os(),
        &agent.path("out").to_string_lossy(),
    )?;
    Audit::of_folder(60_000, agent.path("out"))?.exactly_once()
}

#[test]
fn a_swap_of_a_busy_sink_on_hdfs_delivers_every_line_once() -> Result<()> {
    let (hdfs, agent) = (Hdfs::shared()?, Agent::new(BASELINE)?);
    let keys =
        format!("agent.sinks.sink.hdfs.path = {}\nagent.sinks.sink.hdfs.rollCount = 2030", hdfs.url("/swap"));
    let storage = tailrace_storage::Hdfs::open(&hdfs.url(""), &HdfsOptions::default())?;
    stop_while_draining(&agent, &amend(BASELINE, &keys), 20_000, &storage, "/swap")?;
    hdfs.audit(20_000, "/swap")?.exactly_once()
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
