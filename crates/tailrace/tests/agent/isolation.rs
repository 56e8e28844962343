//! Trouble in one flow, beside the reference flow, and signals at awkward moments.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use tailrace_monitor::Snapshot;
use tailrace_monitor::snapshot::Condition;
use tailrace_testkit::{
    Agent, Audit, BASELINE, Process, Result, Signal, amend, certify, free_port, prefixed, workload,
};

use crate::monitoring::probe::{ask, start_monitored, status_when};

/// The reference flow, and these sources feeding a second channel that is emptied into nothing.
fn beside_the_baseline(sources: &[(&str, String)]) -> String {
    let names: Vec<_> = sources.iter().map(|(name, _)| *name).collect();
    let mut changes = format!(
        "agent.sources = src {}\nagent.channels = ch other\nagent.sinks = sink drain
        agent.channels.other.type = memory\nagent.sinks.drain.type = null\nagent.sinks.drain.channel = other\n",
        names.join(" ")
    );
    for (name, keys) in sources {
        changes += &prefixed(&format!("agent.sources.{name}"), &format!("channels = other\n{keys}"));
    }
    amend(BASELINE, &changes)
}

fn has(status: &Snapshot, condition: Condition, component: &str) -> bool {
    status.diagnoses.iter().any(|found| found.condition == condition && found.component == component)
}

#[test]
fn a_source_that_needs_a_person_is_shown_as_stopped_and_a_reload_starts_it() -> Result<()> {
    let port = free_port()?;
    let keys = format!(
        "type = http\nbind = 127.0.0.1\nport = {port}\nssl = true\nkeystore = server.pem\nkeyFile = server.key"
    );
    let agent = Agent::new(beside_the_baseline(&[("web", keys)]))?;
    let (mut running, monitoring) = start_monitored(&agent)?;
    let status = status_when(&agent, "the stop", |status| has(status, Condition::Stopped, "source web"))?;
    assert!(status.stopped[0].message.contains("server.pem"), "{:?}", status.stopped);
    assert!(ask(monitoring, "GET /metrics/prometheus", None)?.body.contains("tailrace_stopped_components 1"));
    assert!(!ask(monitoring, "GET /api/snapshot", None)?.body.contains("server.pem"));
    agent.write("in/access.log", workload::lines(0..10))?;
    running.wait_for("the other flow's lines", || agent.lines("out").len() == 10)?;

    certify(&agent)?;
    running.signal(Signal::HUP)?;
    running.wait_for_port(port)?;
    status_when(&agent, "nothing stopped", |status| status.stopped.is_empty())?;
    running.terminate().map(drop)
}

#[test]
fn idle_clients_of_one_listener_starve_no_file_and_no_other_listener() -> Result<()> {
    let (flooded, calm) = (free_port()?, free_port()?);
    let syslog = |port| format!("type = syslogtcp\nhost = 127.0.0.1\nport = {port}");
    let agent = Agent::new(beside_the_baseline(&[("flooded", syslog(flooded)), ("calm", syslog(calm))]))?;
    let tailrace = agent.command(["agent", "-f", "flume.conf"]);
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 200 && exec "$@""#, "sh"]).arg(tailrace.get_program());
    agent.prepare(command.args(tailrace.get_args()));
    let mut running = Process::spawn(&mut command, &agent.path("logs"), "agent")?;
    running.wait_for_port(flooded)?;
    running.wait_for_port(calm)?;

    let connect = |port| TcpStream::connect(("127.0.0.1", port));
    let _idle = (0..220).map(|_| connect(flooded)).collect::<Result<Vec<_>, _>>()?;
    status_when(&agent, "the refusals", |status| {
        // Only recent refusals are diagnosed.
        drop(connect(flooded));
        has(status, Condition::RefusedClients, "source flooded")
    })?;
    connect(calm)?.write_all(b"<13>still heard\n")?;
    agent.write("in/access.log", workload::lines(0..100))?;
    let status = status_when(&agent, "both other flows", |status| {
        status.sinks["drain"].delivered == 1 && status.sinks["sink"].delivered == 100
    })?;
    assert!(status.sources["flooded"].counts["refused_at_file_limit"] > 100, "{:?}", status.sources);
    Ok(())
}

#[test]
fn a_destination_that_never_answers_is_diagnosed_and_does_not_hold_up_the_end() -> Result<()> {
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let keys = format!(
        "type = http\nchannel = ch\nendpoint = http://{}/\nrequestTimeout = 600000",
        silent.local_addr()?
    );
    let agent =
        Agent::new(amend(BASELINE, &format!("agent.sinks.sink.\n{}", prefixed("agent.sinks.sink", &keys))))?;
    agent.write("in/access.log", workload::lines(0..10))?;
    let running = agent.start()?;
    status_when(&agent, "the silence", |status| has(status, Condition::SilentDestination, "sink sink"))?;
    assert!(running.terminate()?.contains("sink \"sink\" has been stuck in one call"));
    agent.configure(BASELINE)?;
    agent.run_until_idle()?;
    Audit::of_folder(10, agent.path("out"))?.exactly_once()
}

#[test]
fn a_hang_up_while_the_launcher_runs_does_not_end_the_agent() -> Result<()> {
    let agent = Agent::new(BASELINE)?.arg("-c").arg("conf");
    agent.write("conf/flume-env.sh", "kill -HUP $$ && touch signalled\n")?;
    agent.write("in/access.log", workload::lines(0..10))?;
    agent.run_until_idle()?;
    assert!(agent.path("signalled").exists());
    Audit::of_folder(10, agent.path("out"))?.exactly_once()
}

#[test]
fn a_reload_that_hangs_in_a_config_filter_does_not_hold_up_a_clean_stop() -> Result<()> {
    let agent = Agent::new(BASELINE)?;
    agent.write("in/access.log", workload::lines(0..10))?;
    agent.write("wait.sh", "touch waiting\nwhile kill -0 $PPID; do sleep 0.1; done")?;
    let mut running = agent.start()?;
    running.wait_for("the lines", || agent.lines("out").len() == 10)?;
    let filter = "agent.configfilters = x\nagent.configfilters.x.type = external
        agent.configfilters.x.command = sh wait.sh\nagent.sinks.sink.hdfs.filePrefix = ${x[a]}";
    agent.configure(amend(BASELINE, filter))?;
    running.signal(Signal::HUP)?;
    running.wait_for("the filter", || agent.path("waiting").exists())?;
    assert!(!running.terminate()?.contains("not reloaded"));
    Audit::of_folder(10, agent.path("out"))?.exactly_once()
}
