//! The memory channel through stops, reloads and kills.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::Range;

use tailrace_testkit::{
    Agent, Audit, BASELINE, PATIENCE, Process, Result, Signal, amend, free_port, workload,
};

use crate::monitoring::probe::{status, status_when};

const MEMORY: &str = "agent.channels.ch.\nagent.channels.ch.type = memory";
const ROOMY: &str = "agent.channels.ch.capacity = 1000";
const NO_SINK: &str = "agent.sinks";
const NOT_PERSISTED: &str = "agent.channels.ch.persist = false";

fn config(changes: &[&str]) -> String {
    changes.iter().fold(amend(BASELINE, MEMORY), |config, change| amend(&config, change))
}

/// An agent whose source is netcat, which acknowledges each line.
struct Listening {
    agent: Agent,
    port: u16,
}

impl Listening {
    fn new(changes: &[&str]) -> Result<Self> {
        let listening = Self { agent: Agent::new("")?, port: free_port()? };
        listening.configure(changes)?;
        Ok(listening)
    }

    fn configure(&self, changes: &[&str]) -> Result<()> {
        let netcat = format!(
            "agent.sources.src.\nagent.sources.src.channels = ch\nagent.sources.src.type = netcat
            agent.sources.src.bind = 127.0.0.1\nagent.sources.src.port = {}",
            self.port
        );
        self.agent.configure(config(&[&[netcat.as_str(), ROOMY], changes].concat()))
    }

    /// Starts the agent, and returns once it has acknowledged these lines.
    fn start_and_send(&self, lines: Range<u64>) -> Result<Process> {
        let mut running = self.agent.start()?;
        running.wait_for_port(self.port)?;
        let mut socket = TcpStream::connect(("127.0.0.1", self.port))?;
        socket.write_all(workload::lines(lines.clone()).as_bytes())?;
        for reply in BufReader::new(socket).lines().take(lines.count()) {
            assert_eq!(reply?, "OK");
        }
        Ok(running)
    }

    /// Runs with a sink until it has delivered `lines`, and requires each of them once.
    fn delivers(&self, lines: u64, changes: &[&str]) -> Result<()> {
        self.configure(changes)?;
        let running = self.agent.start()?;
        status_when(&self.agent, "the backlog", |status| status.channels["ch"].delivered == lines)?;
        running.terminate()?;
        Audit::of_folder(lines, self.agent.path("out"))?.exactly_once()
    }

    /// Whether a file of the channel holds the text of an event.
    fn has_events_on_disk(&self) -> bool {
        let has_event = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains(" crc=");
        self.agent.files("home").iter().any(|file| std::fs::read(file).is_ok_and(has_event))
    }
}

#[test]
fn what_was_acknowledged_survives_a_kill_a_stop_and_a_reload() -> Result<()> {
    let listening = Listening::new(&[NO_SINK])?;
    listening.start_and_send(0..100)?.kill()?;
    assert!(listening.has_events_on_disk());
    listening.start_and_send(100..200)?.terminate()?;

    let mut running = listening.start_and_send(200..300)?;
    listening.configure(&[NO_SINK, "agent.channels.ch.capacity = 2000"])?;
    running.signal(Signal::HUP)?;
    running.wait_for_log("configuration reloaded")?;
    running.kill()?;

    let channel = &status(&listening.agent)?.channels["ch"];
    assert_eq!((channel.kind.as_str(), channel.queued, channel.forgotten), ("memory", 300, 0));
    listening.delivers(300, &[])
}

#[test]
fn limits_are_reloaded_with_the_events_and_the_clients_kept() -> Result<()> {
    let file = "agent.channels.ch.type = file";
    for kind in ["", NOT_PERSISTED, file] {
        let listening = Listening::new(&[NO_SINK, kind, "agent.channels.ch.capacity = 10"])?;
        let mut running = listening.start_and_send(0..10)?;
        let mut client = TcpStream::connect(("127.0.0.1", listening.port))?;
        client.set_read_timeout(Some(PATIENCE))?;
        let mut replies = BufReader::new(client.try_clone()?).lines();
        client.write_all(workload::lines(10..11).as_bytes())?;

        // The first is below what the channel holds, and the second has room for the line that waits.
        for (capacity, queued) in [(5, 10), (11, 11)] {
            listening.configure(&[NO_SINK, kind, &format!("agent.channels.ch.capacity = {capacity}")])?;
            running.signal(Signal::HUP)?;
            status_when(&listening.agent, "the reload", |status| {
                (status.channels["ch"].capacity, status.channels["ch"].queued) == (capacity, queued)
            })?;
        }
        assert_eq!(replies.next().transpose()?.as_deref(), Some("OK"), "{kind}");
        assert_eq!(running.log().matches("listening on").count(), 1, "{kind}");

        listening.configure(&[kind])?;
        running.signal(Signal::HUP)?;
        status_when(&listening.agent, "the backlog", |status| status.channels["ch"].delivered == 11)?;
        running.terminate()?;
        Audit::of_folder(11, listening.agent.path("out"))?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_reload_that_would_lose_events_in_memory_is_refused() -> Result<()> {
    let listening = Listening::new(&[NO_SINK, NOT_PERSISTED])?;
    let mut running = listening.start_and_send(0..100)?;
    listening.configure(&[NO_SINK, NOT_PERSISTED, "agent.channels.ch.journalDir = ${env:WORK}/elsewhere"])?;
    running.signal(Signal::HUP)?;
    running.wait_for_log("holds 100 events that changing it would lose")?;
    listening.configure(&[NOT_PERSISTED])?;
    running.signal(Signal::HUP)?;
    status_when(&listening.agent, "the backlog", |status| status.channels["ch"].delivered == 100)?;
    running.terminate()?;
    Audit::of_folder(100, listening.agent.path("out"))?.exactly_once()
}

#[test]
fn without_persist_events_stay_off_the_disk_and_status_names_the_risk() -> Result<()> {
    let listening = Listening::new(&[NO_SINK, NOT_PERSISTED])?;
    listening.start_and_send(0..100)?.terminate()?;
    assert!(!listening.has_events_on_disk());
    let text = String::from_utf8(listening.agent.command(["status", "-f", "flume.conf"]).output()?.stdout)?;
    assert!(text.contains("persist = false: a crash loses the queued events"), "{text}");

    // They stay forgotten, and are not taken for damage, once the key is gone.
    listening.configure(&[NO_SINK])?;
    listening.start_and_send(100..150)?.kill()?;
    let channel = &status(&listening.agent)?.channels["ch"];
    assert_eq!(
        (channel.forgotten, channel.lost, channel.queued, channel.in_memory_only),
        (100, 0, 50, false)
    );
    Ok(())
}

#[test]
fn a_backlog_on_disk_is_delivered_after_persist_is_turned_off() -> Result<()> {
    let listening = Listening::new(&[NO_SINK])?;
    listening.start_and_send(0..100)?.kill()?;
    listening.configure(&[NO_SINK, NOT_PERSISTED])?;
    listening.start_and_send(100..150)?.kill()?;
    listening.delivers(100, &[NOT_PERSISTED])
}

#[test]
fn a_tailed_file_arrives_once_through_kills() -> Result<()> {
    const LINES: u64 = 3000;
    let agent = Agent::new(config(&["agent.sinks.sink.checkpointInterval = 5ms"]))?;
    for life in 0..6 {
        agent.append("in/a.log", workload::lines(life * LINES..(life + 1) * LINES))?;
        let mut running = agent.start()?;
        let written =
            || agent.files("out").iter().flat_map(std::fs::metadata).map(|file| file.len()).sum::<u64>();
        running.wait_for("some output", || written() > (life * LINES + LINES / 3) * 380)?;
        running.kill()?;
    }
    agent.run_until_idle()?;
    let channel = &status(&agent)?.channels["ch"];
    assert_eq!((channel.accepted, channel.delivered, channel.possible_repeats), (6 * LINES, 6 * LINES, 0));
    Audit::of_folder(6 * LINES, agent.path("out"))?.exactly_once()
}
