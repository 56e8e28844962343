//! Pointing a sink elsewhere and back, by reload, by restart and after a kill.

use std::fs;
use std::process::Command;

use tailrace_testkit::{
    Agent, Audit, BASELINE, PATIENCE, Process, Result, Signal, amend, poll, prefixed, run, workload,
};

use crate::monitoring::probe::status_when;

/// A sink by its name and keys.
type Sink = (&'static str, &'static str);

const TABLE_A: Sink = ("sink", "type = iceberg\nwarehouse = ${env:WORK}/a\ntable = db.t\nupkeep = false");
const TABLE_B: Sink = ("sink", "type = iceberg\nwarehouse = ${env:WORK}/b\ntable = db.t\nupkeep = false");
/// [`TABLE_A`], through a symbolic link.
const ALIAS: Sink = ("sink", "type = iceberg\nwarehouse = ${env:WORK}/link\ntable = db.t\nupkeep = false");
const RENAMED: Sink = ("other", TABLE_A.1);
/// Its files stay open until it stops.
const FILES: Sink = (
    "sink",
    "type = hdfs\nhdfs.path = file://${env:WORK}/out\nhdfs.fileType = DataStream
    hdfs.rollInterval = 0\nhdfs.rollSize = 0\nhdfs.rollCount = 0",
);
const ROLL: Sink = ("sink", "type = file_roll\nsink.directory = ${env:WORK}/out\nsink.rollInterval = 0");
const NULL: Sink = ("sink", "type = null");

#[derive(Debug, Clone, Copy)]
enum By {
    Reload,
    Restart,
    Kill,
}

/// An agent that delivers one line to each sink that it is given.
struct Tour {
    agent: Agent,
    running: Option<Process>,
    lines: u64,
}

impl Tour {
    fn new() -> Result<Self> {
        let agent = Agent::new("")?;
        std::os::unix::fs::symlink(agent.mkdir("a")?, agent.path("link"))?;
        agent.write("in/access.log", "")?;
        Ok(Self { agent, running: None, lines: 0 })
    }

    fn configure(&self, (name, keys): Sink) -> Result<()> {
        let keys = format!("channel = ch\ncheckpointInterval = 10ms\n{keys}");
        let keys = prefixed(&format!("agent.sinks.{name}"), &keys);
        self.agent.configure(amend(BASELINE, &format!("agent.sinks.sink.\nagent.sinks = {name}\n{keys}")))
    }

    fn point_at(&mut self, sink: Sink, by: By) -> Result<()> {
        self.configure(sink)?;
        match (self.running.take(), by) {
            (Some(mut running), By::Reload) => {
                let reloads = |running: &Process| running.log().matches("configuration reloaded").count();
                let before = reloads(&running);
                running.signal(Signal::HUP)?;
                poll("the reload", PATIENCE, || Ok((reloads(&running) > before).then_some(())))?;
                self.running = Some(running);
                return Ok(());
            }
            (Some(running), By::Restart) => _ = running.terminate()?,
            (Some(running), By::Kill) => _ = running.kill()?,
            (None, _) => {}
        }
        self.running.insert(self.agent.start_with(&["--no-reload-conf"])?).wait_for_log("\" started")
    }

    fn visit(&mut self, sink: Sink, by: By) -> Result<()> {
        self.point_at(sink, by)?;
        self.add_line()?;
        status_when(&self.agent, "the line", |status| status.channels["ch"].delivered == self.lines).map(drop)
    }

    fn add_line(&mut self) -> Result<()> {
        self.lines += 1;
        self.agent.append("in/access.log", workload::lines(self.lines - 1..self.lines))
    }

    fn stop(&mut self) -> Result<String> {
        self.running.take().map_or(Ok(String::new()), Process::terminate)
    }

    /// Each commit has one row, and so one file.
    fn rows(&self, warehouse: &str) -> usize {
        self.agent.files(format!("{warehouse}/db/t/data")).len()
    }
}

#[test]
fn a_table_takes_its_sink_back_after_any_detour() -> Result<()> {
    let route = [TABLE_A, TABLE_B, TABLE_A, TABLE_B, FILES, TABLE_A, RENAMED, TABLE_A, ALIAS, TABLE_A];
    for by in [By::Reload, By::Restart, By::Kill] {
        let mut tour = Tour::new()?;
        for sink in route {
            tour.visit(sink, by)?;
        }
        tour.stop()?;
        assert_eq!((tour.rows("a"), tour.rows("b")), (7, 2), "{by:?}");
        assert_eq!(tour.agent.lines("out"), [workload::line(4)], "{by:?}");
    }
    Ok(())
}

#[test]
fn open_files_are_published_when_no_sink_of_their_type_is_left() -> Result<()> {
    let mut tour = Tour::new()?;
    for sink in [FILES, ROLL, FILES, ROLL, FILES] {
        tour.visit(sink, By::Kill)?;
    }
    tour.point_at(NULL, By::Kill)?;
    let open =
        tour.agent.files("out").into_iter().filter(|file| file.extension().is_some_and(|it| it == "tmp"));
    assert_eq!(open.count(), 0);
    Audit::of_folder(5, tour.agent.path("out"))?.exactly_once()
}

#[test]
fn files_that_cannot_be_finished_are_named_at_each_start_and_wait_for_the_sink_s_return() -> Result<()> {
    let mut tour = Tour::new()?;
    tour.visit(FILES, By::Kill)?;
    tour.running.take().map(Process::kill).transpose()?;
    fs::rename(tour.agent.path("out"), tour.agent.path("away"))?;
    // A link to itself fails every call, as a file system that is down does.
    std::os::unix::fs::symlink("out", tour.agent.path("out"))?;
    for _ in 0..2 {
        tour.visit(TABLE_A, By::Restart)?;
        let log = tour.stop()?;
        assert!(log.contains("are still open"), "{log}");
    }

    fs::remove_file(tour.agent.path("out"))?;
    fs::rename(tour.agent.path("away"), tour.agent.path("out"))?;
    tour.point_at(FILES, By::Restart)?;
    let is_published =
        || tour.agent.files("out").iter().all(|file| file.extension().is_none_or(|it| it != "tmp"));
    poll("the file", PATIENCE, || Ok(is_published().then_some(())))?;
    assert_eq!((tour.agent.lines("out"), tour.rows("a")), (vec![workload::line(0)], 2));
    Ok(())
}

#[test]
fn files_that_were_left_open_are_never_removed_as_holding_nothing_committed() -> Result<()> {
    for (detour, next) in [(None, FILES), (None, ROLL), (Some(NULL), FILES)] {
        let mut tour = Tour::new()?;
        tour.visit(FILES, By::Kill)?;
        tour.running.take().map(Process::kill).transpose()?;
        let left = tour.agent.files("out");
        if let Some(detour) = detour {
            fs::rename(tour.agent.path("out"), tour.agent.path("away"))?;
            std::os::unix::fs::symlink("out", tour.agent.path("out"))?;
            tour.point_at(detour, By::Restart)?;
            tour.stop()?;
            fs::remove_file(tour.agent.path("out"))?;
            fs::rename(tour.agent.path("away"), tour.agent.path("out"))?;
        }
        tour.configure(NULL)?;
        let log = tour.agent.start_with(&["--until-idle", "--abandon", "sink"])?.finish()?;
        assert!(!log.contains("no sink of that name"), "{log}");

        // The recovery after this kill looks through the same folder.
        tour.visit(next, By::Restart)?;
        tour.visit(next, By::Kill)?;
        assert_eq!(fs::read_to_string(&left[0])?, workload::lines(0..1), "{detour:?} {next:?}");
    }
    Ok(())
}

#[cfg(feature = "kafka")]
#[test]
fn a_sink_that_was_only_finished_is_no_reader_of_a_kafka_channel() -> Result<()> {
    let mut tour = Tour::new()?;
    tour.visit(FILES, By::Kill)?;
    tour.running.take().map(Process::kill).transpose()?;
    let broker = std::net::TcpListener::bind("127.0.0.1:0")?;
    let changes = format!(
        "agent.sinks\nagent.sinks.sink.\nagent.channels.ch.\nagent.channels.ch.type = kafka
        agent.channels.ch.journalDir = ${{env:WORK}}/state/data\nagent.channels.ch.kafka.bootstrap.servers = {}",
        broker.local_addr()?
    );
    tour.agent.configure(amend(BASELINE, &changes))?;
    tour.running.insert(tour.agent.start()?).wait_for_log("\" started")?;
    let log = tour.stop()?;
    assert!(log.contains("finished 1 file") && !log.contains("queued 1"), "{log}");
    Ok(())
}

#[test]
fn a_channel_restored_from_an_old_copy_is_noticed_after_a_detour_too() -> Result<()> {
    for later in [TABLE_A, ALIAS] {
        let mut tour = Tour::new()?;
        for sink in [TABLE_A, ALIAS, TABLE_B] {
            tour.visit(sink, By::Reload)?;
        }
        tour.stop()?;
        run(Command::new("cp").arg("-a").arg(tour.agent.path("state")).arg(tour.agent.path("backup")))?;
        tour.visit(later, By::Restart)?;
        tour.stop()?;

        fs::remove_dir_all(tour.agent.path("state"))?;
        fs::rename(tour.agent.path("backup"), tour.agent.path("state"))?;
        tour.configure(TABLE_A)?;
        let error = tour.agent.run_until_idle().unwrap_err().to_string();
        assert!(error.contains("restored from an old copy"), "{error}");
        assert_eq!(tour.rows("a"), 3);
    }
    Ok(())
}
