//! The monitoring port, the control socket, the log and systemd.

pub mod probe;

use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixDatagram;

use probe::{ask, start_monitored, status, status_when};
use serde_json::Value;
use tailrace_monitor::Snapshot;
use tailrace_monitor::snapshot::{Sampled, State};
use tailrace_testkit::{Agent, BASELINE, PATIENCE, Result, Signal, amend, free_port, workload};

const TOKEN: &str = "a-token-only-for-tests";
const QUICK: &str = "agent.sinks.sink.checkpointInterval = 20ms";

fn netcat(port: u16) -> String {
    let source = format!(
        "agent.sources.src.\nagent.sources.src.type = netcat\nagent.sources.src.channels = ch
        agent.sources.src.bind = 127.0.0.1\nagent.sources.src.port = {port}"
    );
    amend(BASELINE, &source)
}

fn on_loopback(config: &str) -> Result<Agent> {
    Ok(Agent::new(config)?.arg("-Dflume.monitoring.type=http").arg("-Dtailrace.monitoring.bind=127.0.0.1"))
}

#[test]
fn the_port_serves_the_same_counts_in_every_format() -> Result<()> {
    let agent = Agent::new(amend(BASELINE, QUICK))?;
    agent.write("in/a.log", workload::lines(0..250))?;
    let (_running, port) = start_monitored(&agent)?;
    status_when(&agent, "delivery", |status| status.sinks["sink"].delivered == 250)?;

    let flume: Value = serde_json::from_str(&ask(port, "GET /metrics", None)?.body)?;
    assert_eq!(flume["SOURCE.src"]["EventAcceptedCount"], "250");
    assert_eq!(flume["CHANNEL.ch"]["EventTakeSuccessCount"], "250");
    assert_eq!(flume["CHANNEL.ch"]["ChannelFillPercentage"], "0.0");
    assert_eq!(flume["SINK.sink"]["EventDrainSuccessCount"], "250");

    let metrics = ask(port, "GET /metrics/prometheus", None)?.body;
    let value =
        |series: &str| metrics.lines().find_map(|line| line.strip_prefix(series)?.trim().parse::<f64>().ok());
    assert_eq!(value(r#"tailrace_sink_delivered_total{sink="sink",channel="ch"}"#), Some(250.0), "{metrics}");
    assert_eq!(value(r#"tailrace_source_lag_bytes{source="src"}"#), Some(0.0), "{metrics}");
    assert!(value(r#"tailrace_channel_fsync_seconds_count{channel="ch"}"#) >= Some(1.0), "{metrics}");
    assert!(
        value(r#"tailrace_sink_commit_seconds_count{sink="sink",channel="ch"}"#) >= Some(1.0),
        "{metrics}"
    );

    let snapshot: Snapshot = serde_json::from_str(&ask(port, "GET /api/snapshot", None)?.body)?;
    assert_eq!((snapshot.sources["src"].kind.as_str(), snapshot.channels["ch"].delivered), ("taildir", 250));
    assert_eq!(snapshot.flows[0].guarantee.to_string(), "exactly-once");
    assert_eq!(snapshot.history.sink_rate["sink"].len(), snapshot.history.unix_millis.len());

    assert!(ask(port, "GET /", None)?.head.contains("content-security-policy: default-src 'none'"));
    for (request, expected) in [
        ("GET /health", 200),
        ("GET /ready", 200),
        ("GET /nothing", 404),
        ("TRACE /metrics", 403),
        ("OPTIONS /metrics", 403),
        ("GET /api/dead-letters", 401),
    ] {
        assert_eq!(ask(port, request, None)?.status, expected, "{request}");
    }
    assert_eq!(ask(port, "GET /api/dead-letters", Some(""))?.status, 401);
    Ok(())
}

#[test]
fn event_text_takes_the_token() -> Result<()> {
    // The second word is taken for a time, so a warning and a reason quote it.
    let changes = r"agent.sources.src.interceptors = word
        agent.sources.src.interceptors.word.type = regex_extractor
        agent.sources.src.interceptors.word.regex = ^a (\\S+)
        agent.sources.src.interceptors.word.serializers = b
        agent.sources.src.interceptors.word.serializers.b.name = timestamp
        agent.sinks.sink.hdfs.path = file://${env:WORK}/out/%Y";
    let agent = Agent::new(amend(&amend(BASELINE, QUICK), changes))?.env("TAILRACE_MONITORING_TOKEN", TOKEN);
    agent.write("in/a.log", "a PRIVATE-time\n")?;
    let (_running, port) = start_monitored(&agent)?;
    status_when(&agent, "the dead letter", |status| !status.dead_letters.is_empty())?;
    let own = status_when(&agent, "the error", |status| {
        status.errors.iter().any(|error| error.message.contains("PRIVATE-time"))
    })?;
    assert!(own.detailed);

    for path in [
        "/metrics",
        "/metrics/prometheus",
        "/api/snapshot",
        "/ready",
        "/api/dead-letters",
        "/api/tap?component=sink",
    ] {
        let body = ask(port, &format!("GET {path}"), None)?.body;
        assert!(!body.contains("PRIVATE"), "{path}: {body}");
    }
    let open: Snapshot = serde_json::from_str(&ask(port, "GET /api/snapshot", None)?.body)?;
    assert!(!open.detailed && !open.errors.is_empty() && open.dead_letters[0].count == 1);
    assert_eq!(open.dead_letters[0].reason, "a problem with a timestamp");
    assert!(open.errors.iter().any(|error| error.message == "events became dead letters"), "{open:?}");
    for path in ["/api/snapshot", "/api/dead-letters", "/api/tap?component=sink"] {
        assert_eq!(ask(port, &format!("GET {path}"), Some("a-token-only-for-guess"))?.status, 401, "{path}");
    }
    assert!(ask(port, "GET /api/snapshot", Some(TOKEN))?.body.contains("PRIVATE-time"));
    let letters: Vec<Sampled> = serde_json::from_str(&ask(port, "GET /api/dead-letters", Some(TOKEN))?.body)?;
    assert_eq!(letters[0].body, "a PRIVATE-time");
    assert!(
        ask(port, "GET /api/tap?component=nobody", Some(TOKEN))?
            .body
            .contains("source.src, channel.ch, sink.sink")
    );
    Ok(())
}

#[test]
fn an_error_is_shown_by_its_kind_whatever_words_it_holds() -> Result<()> {
    let changes = "agent.sinks.sink.hdfs.path = file://${env:WORK}/json timed out/certificate";
    let agent = Agent::new(amend(&amend(BASELINE, QUICK), changes))?;
    agent.write("json timed out", "a file, where the sink needs a folder")?;
    agent.write("in/a.log", "a\n")?;
    let (running, port) = start_monitored(&agent)?;
    let own = status_when(&agent, "the error", |status| status.sinks["sink"].failing_seconds.is_some())?;
    let open: Value = serde_json::from_str(&ask(port, "GET /api/snapshot", None)?.body)?;
    let shown = ["message", "kind", "fault"].map(|field| &open["errors"][0][field]);
    assert_eq!(shown, ["no such file or folder", "not_found", "environment"], "{own:?}");
    assert!(running.log().contains("retrying") && !running.log().contains("kind="), "{}", running.log());
    Ok(())
}

#[test]
fn a_tap_samples_live_events() -> Result<()> {
    let source = "agent.sources.src.\nagent.sources.src.type = stress\nagent.sources.src.channels = ch
        agent.sources.src.size = 7\nagent.sources.src.maxEventsPerSecond = 2000";
    let agent = Agent::new(amend(BASELINE, source))?.env("TAILRACE_MONITORING_TOKEN", TOKEN);
    let (_running, port) = start_monitored(&agent)?;
    for (name, component) in [("src", "source src"), ("channel.ch", "channel ch"), ("sink", "sink sink")] {
        let reply = ask(port, &format!("GET /api/tap?component={name}"), Some(TOKEN))?;
        let events: Vec<Sampled> = serde_json::from_str(&reply.body)?;
        assert!((1..=100).contains(&events.len()), "{name}: {}", events.len());
        assert!(events.iter().all(|event| event.component == component && event.body_bytes == 7));
    }
    Ok(())
}

#[test]
fn the_lag_of_a_tailed_file_grows_while_the_channel_is_full() -> Result<()> {
    let agent = Agent::new(amend(BASELINE, "agent.sinks\nagent.channels.ch.capacity = 100"))?;
    agent.write("in/a.log", workload::lines(0..200))?;
    let _running = agent.start()?;
    status_when(&agent, "a full channel", |status| status.channels["ch"].fill == 1.0)?;
    let more = workload::lines(200..300);
    agent.append("in/a.log", &more)?;
    status_when(&agent, "the lag", |status| status.sources["src"].lag_bytes == Some(more.len() as u64))
        .map(drop)
}

#[test]
fn an_agent_is_ready_only_while_its_sources_work() -> Result<()> {
    let source_port = free_port()?;
    let taken = TcpListener::bind(("127.0.0.1", source_port))?;
    let agent = Agent::new(netcat(source_port))?;
    let (mut running, port) = start_monitored(&agent)?;
    let says = |text: &str| ask(port, "GET /ready", None).is_ok_and(|reply| reply.body.contains(text));
    running.wait_for("the agent to be unready", || says("source src is failing"))?;
    assert_eq!((ask(port, "GET /ready", None)?.status, ask(port, "GET /health", None)?.status), (503, 200));
    drop(taken);
    running.wait_for("the agent to be ready", || says("ready"))
}

#[test]
fn events_flow_without_the_port_and_a_taken_one_opens_once_it_is_free() -> Result<()> {
    let port = free_port()?;
    let taken = TcpListener::bind(("127.0.0.1", port))?;
    let agent = on_loopback(BASELINE)?.env("TAILRACE_MONITORING_TOKEN", "");
    agent.write("in/a.log", workload::lines(0..10))?;
    for (property, expected) in [
        ("-Dflume.monitoring.port=web", "is not a port"),
        ("-Dflume.monitoring.type=ganglia", "has no effect"),
    ] {
        let mut running = agent.start_with(&[property, "--until-idle"])?;
        assert!(running.wait()?.success() && running.log().contains(expected), "{}", running.log());
    }
    let mut running = agent.start_with(&[&format!("-Dflume.monitoring.port={port}")])?;
    running.wait_for_log("cannot open the monitoring port")?;
    agent.append("in/a.log", workload::lines(10..20))?;
    status_when(&agent, "delivery", |status| status.sinks["sink"].delivered == 20)?;
    drop(taken);
    running.wait_for_log("monitoring on")?;
    assert_eq!(ask(port, "GET /health", None)?.status, 200);
    Ok(())
}

#[test]
fn a_source_keeps_a_port_that_monitoring_wants_too() -> Result<()> {
    let port = free_port()?;
    let agent = on_loopback(&netcat(port))?;
    let mut running = agent.start_with(&[&format!("-Dflume.monitoring.port={port}")])?;
    running.wait_for_log("cannot open the monitoring port")?;
    assert_eq!(status(&agent)?.why_not_ready(), None);
    Ok(())
}

#[test]
fn an_avro_source_counts_its_clients() -> Result<()> {
    let source_port = free_port()?;
    let agent = Agent::new(amend(&netcat(source_port), "agent.sources.src.type = avro"))?;
    let (mut running, port) = start_monitored(&agent)?;
    running.wait_for_port(source_port)?;
    let has = |count: u8| {
        let text = format!(r#""OpenConnectionCount":"{count}""#);
        ask(port, "GET /METRICS", None).is_ok_and(|reply| reply.body.contains(&text))
    };
    let connect = || TcpStream::connect(("127.0.0.1", source_port));
    let clients = (connect()?, connect()?);
    running.wait_for("two clients", || has(2))?;
    drop(clients);
    running.wait_for("no client", || has(0))
}

#[test]
fn agents_of_one_name_each_answer_for_their_own_folders() -> Result<()> {
    let agents = [Agent::new(amend(BASELINE, QUICK))?, Agent::new(amend(BASELINE, QUICK))?];
    let _running = (agents[0].start()?, agents[1].start()?);
    for (agent, lines) in agents.iter().zip([3, 5]) {
        agent.write("in/a.log", workload::lines(0..lines))?;
        status_when(agent, "its own count", |status| {
            status.state == State::Running && status.sinks["sink"].delivered == lines
        })?;
    }
    Ok(())
}

#[test]
fn a_bad_token_is_named() -> Result<()> {
    let agent = on_loopback(BASELINE)?;
    agent.write("token", "short\r\n")?;
    for (property, expected) in [
        ("-Dtailrace.monitoring.tokenFile=token", "at least 16"),
        ("-Dtailrace.monitoring.tokenFile=absent", "cannot read the token in absent"),
    ] {
        let mut refused = agent.start_with(&[property])?;
        assert_eq!(refused.wait()?.code(), Some(1));
        assert!(refused.log().contains(expected), "{}", refused.log());
    }
    Ok(())
}

#[test]
fn systemd_hears_of_start_reload_and_stop_and_the_socket_follows_a_reload() -> Result<()> {
    let agent = Agent::new(BASELINE)?;
    let (path, mut buffer) = (agent.path("notify"), [0; 100]);
    let systemd = UnixDatagram::bind(&path)?;
    systemd.set_read_timeout(Some(PATIENCE))?;
    let mut next =
        || systemd.recv(&mut buffer).map(|len| String::from_utf8_lossy(&buffer[..len]).into_owned());
    let agent = agent.env("NOTIFY_SOCKET", path);
    let mut running = agent.start()?;
    assert_eq!(next()?, "READY=1");
    assert_eq!(status(&agent)?.state, State::Running);

    agent.configure(BASELINE.replace("/state/", "/elsewhere/"))?;
    running.signal(Signal::HUP)?;
    assert!(
        next()?.strip_prefix("RELOADING=1\nMONOTONIC_USEC=").is_some_and(|time| time.parse::<u64>().is_ok())
    );
    assert_eq!(next()?, "READY=1");
    assert_eq!(status(&agent)?.state, State::Running);
    running.terminate()?;
    assert_eq!(next()?, "STOPPING=1");
    assert_eq!(status(&agent)?.state, State::Stopped);
    Ok(())
}

#[test]
fn a_json_log_is_all_json_and_repeats_are_summarised() -> Result<()> {
    let port = free_port()?;
    let agent = Agent::new(netcat(port))?.env("TAILRACE_LOG_FORMAT", "json");
    let mut running = agent.start()?;
    running.wait_for_port(port)?;
    agent.configure(amend(&netcat(port), "agent.sinks.sink.type = misspelt"))?;
    let refusals = |log: &str| log.matches("not reloaded").count();
    for count in 1..=5 {
        running.signal(Signal::HUP)?;
        running.wait_for("the reload to be tried", || {
            agent.lines("logs").iter().filter(|line| line.contains("misspelt")).count() >= count
        })?;
    }
    let log = running.terminate()?;
    let lines = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    assert!(lines.iter().all(|line| line["time"].is_string() && line["message"].is_string()), "{log}");
    assert!(lines.iter().any(|line| line["source"] == "src" && line["level"] == "info"), "{log}");
    assert!(refusals(&log) == 4 && log.contains("(2 more times in "), "{log}");
    Ok(())
}

#[test]
fn until_idle_says_what_it_waits_for_and_abandon_says_when_it_has_nothing_to_do() -> Result<()> {
    let agent = Agent::new(BASELINE)?;
    agent.write("in/a.log", "an event\n")?;
    agent.write("out", "")?;
    let mut running = agent.start_with(&["--until-idle", "--abandon", "sink"])?;
    running.wait_for_log("--abandon sink: no sink of that name has an unsettled commit")?;
    running.wait_for_log("--until-idle is waiting while sink \"sink\" has been failing")?;
    std::fs::remove_file(agent.path("out"))?;
    running.finish().map(drop)
}
