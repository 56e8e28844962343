//! The syslog, netcat and beats sources: acknowledgements, full channels and limits.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream, UdpSocket};
use std::time::Duration;

use tailrace_testkit::{Agent, Audit, PATIENCE, Process, Result, Signal, amend, free_port, workload};

use crate::monitoring::probe::status;

/// Changes that leave a small channel with nothing to empty it.
const NO_SINK: &str = "a.sinks";

struct Listening {
    agent: Agent,
    running: Process,
    port: u16,
    config: String,
}

impl Listening {
    /// Starts a source with these keys. `changes` hold until [`Self::restore`].
    fn start(keys: &str, changes: &str) -> Result<Self> {
        let port = free_port()?;
        let host = if keys.contains("syslog") { "host" } else { "bind" };
        let keys = format!("{keys} {host}=127.0.0.1 port={port}");
        let keys: String = keys.split_whitespace().map(|key| format!("a.sources.src.{key}\n")).collect();
        let capacity = "a.channels.ch.capacity = 10000\na.channels.ch.transactionCapacity = 10000";
        let config = amend(include_str!("listeners.conf"), &(keys + capacity));
        let agent = Agent::new(amend(&config, changes))?;
        let mut running = agent.start()?;
        running.wait_for_log("listening on")?;
        Ok(Self { agent, running, port, config })
    }

    fn restore(&mut self) -> Result<()> {
        self.agent.configure(&self.config)?;
        self.running.signal(Signal::HUP)
    }

    fn connect(&self, first: impl AsRef<[u8]>) -> Result<TcpStream> {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.write_all(first.as_ref())?;
        Ok(socket)
    }

    fn send_datagrams(&self, datagram: &[u8], count: u64) -> Result<u16> {
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        (0..count).try_for_each(|_| socket.send_to(datagram, ("127.0.0.1", self.port)).map(drop))?;
        Ok(socket.local_addr()?.port())
    }

    fn wait_for_lines(&mut self, count: usize) -> Result<()> {
        self.running.wait_for("the events", || self.agent.lines("out").len() >= count)
    }

    /// Stops the agent and delivers what is left. Returns the log of the first run, and the output.
    fn finish(self) -> Result<(String, Vec<String>)> {
        let log = self.running.terminate()?;
        self.agent.configure(&self.config)?;
        self.agent.run_until_idle()?;
        Ok((log, self.agent.lines("out")))
    }
}

/// A count in the summary that the agent prints last.
fn count(log: &str, name: &str) -> u64 {
    let summary = log.lines().rfind(|line| line.contains("source src: accepted")).unwrap_or_default();
    let after = summary.split_once(&format!(" {name} ")).map_or("0", |(_, after)| after);
    after.split(',').next().and_then(|number| number.parse().ok()).unwrap()
}

/// What the agent says before it closes the connection.
fn last_words(mut socket: TcpStream) -> String {
    let mut words = Vec::new();
    if let Err(cause) = socket.read_to_end(&mut words) {
        assert_eq!(cause.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&words).into_owned()
}

fn beats_window(bodies: &[&str]) -> Vec<u8> {
    let number = |number: usize| (number as u32).to_be_bytes();
    let frames = bodies.iter().zip(1..).map(|(body, sequence)| {
        [b"2J".as_slice(), &number(sequence), &number(body.len()), body.as_bytes()].concat()
    });
    b"2W".iter().copied().chain(number(bodies.len())).chain(frames.flatten()).collect()
}

fn beats_ack(socket: &mut TcpStream) -> Result<u32> {
    let mut frame = [0; 6];
    socket.read_exact(&mut frame)?;
    let [b'2', b'A', sequence @ ..] = frame else { anyhow::bail!("{frame:?} is no acknowledgement") };
    Ok(u32::from_be_bytes(sequence))
}

#[test]
fn netcat_lines_that_got_ok_survive_a_kill() -> Result<()> {
    let source = Listening::start("type=netcat", NO_SINK)?;
    let answers = BufReader::new(source.connect(workload::lines(0..500))?).lines().take(500);
    assert_eq!(answers.collect::<Result<Vec<_>, _>>()?, ["OK"; 500]);
    source.running.kill()?;
    source.agent.configure(&source.config)?;
    source.agent.run_until_idle()?;
    Audit::of_folder(500, source.agent.path("out"))?.exactly_once()
}

#[test]
fn netcat_refuses_a_long_line_and_keeps_an_unfinished_one() -> Result<()> {
    let source = Listening::start("type=netcat max-line-length=5 encoding=ISO-8859-1", "")?;
    let words = last_words(source.connect(b"caf\xe9\n12345\n")?);
    assert_eq!(words, "OK\nFAILED: Event exceeds the maximum length (5 chars, including newline)\n");
    let socket = source.connect("end")?;
    socket.shutdown(Shutdown::Write)?;
    assert_eq!(last_words(socket), "OK\n");
    let (log, lines) = source.finish()?;
    assert_eq!(lines, ["café", "end"]);
    assert_eq!((count(&log, "failed_connections"), count(&log, "lost_bytes")), (1, 6));
    Ok(())
}

#[test]
fn a_full_channel_slows_a_syslog_sender_and_loses_nothing() -> Result<()> {
    let mut source = Listening::start("type=syslogtcp", NO_SINK)?;
    let mut socket = source.connect("")?;
    socket.set_write_timeout(Some(Duration::from_millis(500)))?;
    let (mut sent, mut unsent) = (0, Vec::new());
    loop {
        if unsent.is_empty() {
            let message = |number| format!("<13>Jan  1 00:00:00 web {}\n", workload::line(number));
            unsent = (sent..sent + 100).map(message).collect::<String>().into_bytes();
            sent += 100;
        }
        assert!(sent < 1_000_000, "the sender was never slowed");
        let Ok(written) = socket.write(&unsent) else { break };
        unsent.drain(..written);
    }
    source.restore()?;
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.write_all(&unsent)?;
    socket.shutdown(Shutdown::Write)?;
    last_words(socket);
    let (_, lines) = source.finish()?;
    Audit::of_text(sent, lines.join("\n") + "\n").exactly_once()
}

#[test]
fn a_stop_with_a_full_channel_stores_what_waits_in_the_sockets() -> Result<()> {
    let source = Listening::start("type=syslogtcp", NO_SINK)?;
    let mut socket = source.connect("")?;
    socket.set_write_timeout(Some(Duration::from_millis(500)))?;
    let message = |number| format!("<13>Jan  1 00:00:00 web {}\n", workload::line(number));
    // Sends until the agent takes no more. The last message may be cut, and is then stored as far as it came.
    let whole = (0..).find(|number| socket.write_all(message(*number).as_bytes()).is_err()).unwrap();
    drop(socket);
    let (_, mut lines) = source.finish()?;
    lines.truncate(whole as usize);
    Audit::of_text(whole, lines.join("\n") + "\n").exactly_once()
}

#[test]
fn bad_syslog_clients_are_refused_while_others_go_on() -> Result<()> {
    let mut source = Listening::start("type=syslogtcp eventSize=100000 stallTimeout=200ms", "")?;
    let mut good = source.connect("<13>1 - web half")?;
    last_words(source.connect("2147483648 <13>1 - web x")?);
    last_words(source.connect(format!("90000 <13>1 - web {}", "x".repeat(20_000)))?);
    good.write_all(b" and whole\n")?;
    source.wait_for_lines(2)?;
    let (log, lines) = source.finish()?;
    assert_eq!(lines, ["x".repeat(20_000), "half and whole".to_owned()]);
    assert!(log.contains("announces 2147483648 bytes"), "{log}");
    assert_eq!((count(&log, "failed_connections"), count(&log, "incomplete")), (2, 1));
    Ok(())
}

#[test]
fn long_messages_stay_whole_when_together_they_exceed_the_memory_limit() -> Result<()> {
    for (keys, header) in [("type=syslogtcp", "<13>1 - web "), ("type=netcat ack-every-event=false", "")] {
        let mut source = Listening::start(&format!("{keys} maxReceivingBytes=1048576"), "")?;
        let texts = ["a", "b", "c", "d", "e", "f"].map(|letter| letter.repeat(1_500_000));
        let send = |text: &String| source.connect(format!("{header}{text}\n")).unwrap();
        std::thread::scope(|scope| {
            for text in &texts {
                scope.spawn(|| send(text));
            }
        });
        source.wait_for_lines(texts.len())?;
        let (log, mut lines) = source.finish()?;
        lines.sort();
        assert!(lines == texts, "{log}");
    }
    Ok(())
}

#[test]
fn syslog_messages_in_any_layout_reach_a_dated_folder() -> Result<()> {
    let sink = "a.sinks.sink.sink.\na.sinks.sink.type = hdfs\na.sinks.sink.hdfs.fileType = DataStream
        a.sinks.sink.hdfs.path = file://${env:WORK}/out/%Y%m%d";
    let messages =
        ["<11>failed\n  at line 3", "<190>7: Mar  8 18:55:31.306: %SEC-6-LOG: denied", "no priority"];
    for kind in ["syslogtcp", "syslogudp"] {
        let mut source = Listening::start(&format!("type={kind}"), sink)?;
        let closed = messages.map(|message| format!("{message}\0"));
        if kind == "syslogtcp" {
            source.connect(closed.concat())?;
        } else {
            for message in closed {
                source.send_datagrams(message.as_bytes(), 1)?;
            }
        }
        source.wait_for_lines(4)?;
        source.running.terminate()?;
        let (mut found, mut sent) =
            (source.agent.lines("out"), Vec::from_iter(messages.iter().flat_map(|text| text.lines())));
        found.sort();
        sent.sort();
        assert_eq!(found, sent);
    }
    Ok(())
}

#[test]
fn a_stop_stores_the_messages_of_clients_that_were_not_yet_accepted() -> Result<()> {
    let mut source = Listening::start("type=syslogtcp", "")?;
    source.running.signal(Signal::STOP)?;
    for _ in 0..500 {
        source.connect("<13>1 - web text\n")?;
    }
    source.running.signal(Signal::TERM)?;
    source.running.signal(Signal::CONT)?;
    source.running.finish()?;
    source.agent.run_until_idle()?;
    assert_eq!(source.agent.lines("out"), ["text"; 500]);
    Ok(())
}

#[test]
fn datagrams_that_the_kernel_drops_are_counted() -> Result<()> {
    let mut source = Listening::start("type=syslogudp receiveBufferBytes=4096", "")?;
    source.running.signal(Signal::STOP)?;
    source.send_datagrams(b"<13>1 - web text", 2000)?;
    source.running.signal(Signal::CONT)?;
    source.running.wait_for_log("the kernel dropped")?;
    let (log, lines) = source.finish()?;
    assert!(!lines.is_empty() && lines.iter().all(|line| line == "text"));
    assert_eq!(lines.len() as u64 + count(&log, "lost_in_kernel"), 2000);
    Ok(())
}

#[test]
fn datagrams_that_find_the_channel_full_are_counted() -> Result<()> {
    let small = format!("{NO_SINK}\na.channels.ch.capacity = 10\na.channels.ch.transactionCapacity = 10");
    let source = Listening::start("type=netcatudp", &small)?;
    let mut sent = 0;
    tailrace_testkit::wait_for("a full channel", || {
        sent += 8;
        source.send_datagrams(&[b'x'; 60_000], 8).is_err() || source.running.log().contains("channel is full")
    })?;
    let (log, lines) = source.finish()?;
    let lost = ["lost_channel_full", "lost_in_kernel", "lost_at_stop"].map(|name| count(&log, name));
    assert!(lost[0] > 0, "{log}");
    assert_eq!(lines.len() as u64 + lost.iter().sum::<u64>(), sent, "{log}");
    Ok(())
}

#[test]
fn losses_to_a_full_channel_are_still_known_after_a_kill() -> Result<()> {
    let memory =
        "a.channels.ch.\na.channels.ch.type = memory\na.channels.ch.journalDir = ${env:WORK}/journal";
    for kind in ["", memory] {
        let small = "a.channels.ch.capacity = 10\na.channels.ch.transactionCapacity = 10";
        let source = Listening::start("type=netcatudp", &format!("{NO_SINK}\n{kind}\n{small}"))?;
        let is_stored = |file: &std::path::PathBuf| {
            let has_count = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains("lost_channel_full");
            file.to_string_lossy().contains("segment-") && std::fs::read(file).is_ok_and(has_count)
        };
        tailrace_testkit::wait_for("the count on disk", || {
            source.send_datagrams(&[b'x'; 60_000], 8).is_err() || source.agent.files("").iter().any(is_stored)
        })?;
        source.running.kill()?;
        assert!(status(&source.agent)?.sources["src"].lost["lost_channel_full"] > 0);
    }
    Ok(())
}

#[test]
fn netcatudp_keeps_every_line_of_a_datagram() -> Result<()> {
    let headers = "a.sinks.sink.sink.serializer = header_and_text";
    let mut source = Listening::start("type=netcatudp remoteAddress=from", headers)?;
    let port = source.send_datagrams(b"one\ntwo\n", 1)?;
    source.wait_for_lines(2)?;
    assert_eq!(source.finish()?.1, ["one", "two"].map(|line| format!("{{from=/127.0.0.1:{port}}} {line}")));
    Ok(())
}

#[test]
fn a_beat_gets_heartbeats_while_the_channel_is_full() -> Result<()> {
    let mut source = Listening::start("type=beats", NO_SINK)?;
    let mut socket = source.connect(beats_window(&["{}"; 10_000]))?;
    while beats_ack(&mut socket)? != 10_000 {}
    socket.write_all(&beats_window(&["1", "2"]))?;
    assert_eq!(beats_ack(&mut socket)?, 0);
    source.restore()?;
    while beats_ack(&mut socket)? != 2 {}
    assert_eq!(source.finish()?.1[9999..], ["{}", "1", "2"]);
    Ok(())
}

#[test]
fn bad_beats_are_refused_while_others_go_on() -> Result<()> {
    let source = Listening::start("type=beats stallTimeout=200ms", "")?;
    let mut good = source.connect("")?;
    for bad in [&b"2W\0\0\0\x012J\0\0\0\x01\x80\0\0\0"[..], b"GET / HTTP/1.1\r\n", b"2W\0\0\0\x01"] {
        assert_eq!(last_words(source.connect(bad)?), "");
    }
    good.write_all(&beats_window(&["{}"]))?;
    while beats_ack(&mut good)? != 1 {}
    let (log, lines) = source.finish()?;
    assert_eq!((count(&log, "failed_connections"), lines), (3, vec!["{}".to_owned()]));
    Ok(())
}
