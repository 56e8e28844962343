//! The syslog, netcat and beats sources with real senders, and beside Flume's own.

use std::io::Write;
use std::net::{TcpStream, UdpSocket};
use std::process::Command;

use tailrace_testkit::{
    Agent, Audit, Process, Result, amend, flume, free_port, run, run_with_input, workload, workspace_root,
};

const TLS: &str =
    "ssl = true; keystore = ${env:WORK}/cert.pem; keystore-type = PEM; keyFile = ${env:WORK}/key.pem";

fn make_certificate(agent: &Agent) -> Result<()> {
    let mut openssl = Command::new("openssl");
    openssl
        .current_dir(agent.root())
        .args("req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem".split(' '));
    run(openssl.args(["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"])).map(drop)
}

/// An agent with these sources, each a name and its keys, that writes headers and bodies to `out`.
fn agent(sources: &[(&str, String)]) -> Result<Agent> {
    let names: Vec<_> = sources.iter().map(|(name, _)| *name).collect();
    let mut changes = format!("a.sources.src\na.sources = {}\n", names.join(" "));
    changes += "a.sinks.sink.sink.serializer = header_and_text\n";
    for (name, keys) in sources {
        let host = if keys.contains("syslog") { "host" } else { "bind" };
        let keys = format!("{keys}; channels = ch; {host} = 127.0.0.1");
        changes.extend(keys.split(';').map(|key| format!("a.sources.{name}.{}\n", key.trim())));
    }
    let agent = Agent::new(amend(include_str!("../../agent/listeners.conf"), &changes))?;
    agent.mkdir("out")?;
    Ok(agent)
}

fn start(agent: &Agent, listeners: usize) -> Result<Process> {
    let mut running = agent.start()?;
    tailrace_testkit::wait_for("the ports", || {
        !running.is_running() || running.log().matches("listening on").count() == listeners
    })?;
    Ok(running)
}

fn collect(agent: &Agent, mut running: Process, count: usize) -> Result<Vec<String>> {
    running.wait_for("the events", || agent.lines("out").len() >= count)?;
    running.terminate()?;
    Ok(agent.lines("out"))
}

/// Requires each workload line once among the events with these headers, after `separator`.
fn audit(lines: &[String], headers: &[&str], separator: &str, count: u64) -> Result<()> {
    let mut audit = Audit::new(count);
    for line in lines.iter().filter(|line| headers.iter().all(|header| line.contains(header))) {
        audit.add_event(line.split_once(separator).map_or("", |(_, text)| text).as_bytes());
    }
    anyhow::Context::context(audit.exactly_once(), headers.join(" "))
}

#[test]
fn logger_in_every_mode() -> Result<()> {
    let port = free_port()?;
    let agent =
        agent(&["syslogtcp", "syslogudp"].map(|kind| (kind, format!("type = {kind}; port = {port}"))))?;
    let running = start(&agent, 2)?;
    let modes = ["--tcp", "--tcp --octet-count", "--udp"];
    let modes: Vec<_> = modes
        .iter()
        .flat_map(|mode| ["--rfc3164", "--rfc5424=notq"].map(|rfc| format!("{mode} {rfc}")))
        .collect();
    let before = std::time::UNIX_EPOCH.elapsed()?.as_secs();
    for (mode, local) in modes.iter().zip(0..) {
        let mut logger = Command::new("logger");
        logger.env("TZ", "UTC").args(mode.split(' '));
        logger.args(format!("-n 127.0.0.1 -P {port} -t app -p local{local}.err").split(' '));
        let lines: String = (0..20).map(|number| format!("text={}\n", workload::line(number))).collect();
        run_with_input(&mut logger, lines.as_bytes())?;
    }
    let times = before..=std::time::UNIX_EPOCH.elapsed()?.as_secs();
    let lines = collect(&agent, running, 120)?;
    for facility in 16..22 {
        audit(&lines, &[&format!("Facility={facility}"), "Severity=3", "host=", "} app"], "text=", 20)?;
    }
    for line in lines {
        // `logger` reads a coarse clock, which may be a little behind.
        let seconds = line.split_once("timestamp=").and_then(|(_, rest)| rest.get(..10)?.parse::<u64>().ok());
        assert!(
            seconds.is_some_and(|seconds| times.contains(&seconds) || times.contains(&(seconds + 1))),
            "{line}"
        );
    }
    Ok(())
}

#[test]
fn rsyslog_in_both_framings() -> Result<()> {
    const LINES: u64 = 5000;
    let (lines_port, counted_port) = (free_port()?, free_port()?);
    let keys = format!("type = multiport_syslogtcp; portHeader = port; ports = {lines_port} {counted_port}");
    let agent = agent(&[("syslog", keys)])?;
    let running = start(&agent, 2)?;

    let input: String = (0..LINES).map(|number| format!("text={}\n", workload::line(number))).collect();
    let (work, forward) = (agent.root().display(), r#"type="omfwd" protocol="tcp" target="127.0.0.1""#);
    let counted = r#"TCP_Framing="octet-counted" template="RSYSLOG_SyslogProtocol23Format""#;
    agent.write("app.log", input)?;
    let config = format!(
        r#"global(workDirectory="{work}" localHostname="web")
        module(load="imfile")
        input(type="imfile" file="{work}/app.log" tag="app:" facility="local1" severity="warning" ruleset="out")
        ruleset(name="out") {{
            action({forward} port="{lines_port}")
            action({forward} port="{counted_port}" {counted})
        }}
        *.* action(type="omfile" file="{work}/rsyslog.log")
        "#
    );
    let mut rsyslog = Command::new("/usr/sbin/rsyslogd");
    rsyslog.args(["-n", "-iNONE", "-f"]).arg(agent.write("rsyslog.conf", config)?);
    let rsyslog = Process::spawn(&mut rsyslog, &agent.path("logs"), "rsyslog")?;
    let lines = collect(&agent, running, 2 * LINES as usize)?;
    rsyslog.kill()?;
    [lines_port, counted_port].iter().try_for_each(|port| {
        audit(&lines, &[&format!("port={port}"), "Priority=140", "host=web", "} app"], "text=", LINES)
    })
}

#[test]
fn syslog_over_tls() -> Result<()> {
    let port = free_port()?;
    let agent = agent(&[("syslog", format!("type = syslogtcp; port = {port}; {TLS}"))])?;
    make_certificate(&agent)?;
    let running = start(&agent, 1)?;
    TcpStream::connect(("127.0.0.1", port))?.write_all(b"<13>1 - web in the clear\n")?;
    let client = format!("s_client -connect 127.0.0.1:{port} -CAfile cert.pem -verify_return_error");
    run_with_input(
        Command::new("openssl").current_dir(agent.root()).args(client.split(' ')),
        b"<13>1 - web secret\n",
    )?;
    let lines = collect(&agent, running, 1)?;
    assert!(matches!(&lines[..], [line] if line.ends_with("} secret")), "{lines:?}");
    Ok(())
}

#[test]
fn what_go_lumber_saw_acknowledged_survives_a_kill() -> Result<()> {
    let (port, tls_port) = (free_port()?, free_port()?);
    let agent = agent(&[
        ("plain", format!("type = beats; port = {port}; body = message")),
        ("secure", format!("type = beats; port = {tls_port}; body = message; {TLS}")),
    ])?;
    make_certificate(&agent)?;
    let source = workspace_root().join("crates/tailrace/tests/interop/listeners/lumberjack");
    let client = agent.path("lumberjack");
    assert!(run(Command::new("gofmt").arg("-l").arg(&source))?.is_empty(), "gofmt has changes");
    run(Command::new("go").current_dir(&source).arg("vet"))?;
    run(Command::new("go").current_dir(&source).args(["build", "-buildvcs=false", "-o"]).arg(&client))?;
    let runs = [
        (port, "-compression=0", 0..5000),
        (port, "-compression=3", 5000..10_000),
        (tls_port, "-ca=cert.pem", 10_000..12_000),
    ];
    for (port, option, numbers) in runs {
        let running = start(&agent, 2)?;
        let mut client = Command::new(&client);
        client.current_dir(agent.root()).args([&format!("-address=127.0.0.1:{port}"), option]);
        run_with_input(&mut client, workload::lines(numbers).as_bytes())?;
        running.kill()?;
    }
    agent.run_until_idle()?;
    audit(&agent.lines("out"), &["{host=web, timestamp=1767225600123} "], "} ", 12_000)
}

#[test]
fn flume_makes_the_same_events() -> Result<()> {
    // Flume leaks one message's `priority` and `version` into the next, so each has its own connection.
    const MESSAGES: [&str; 8] = [
        "<34>1 2003-10-11T22:14:15Z web.example.com su - ID47 - 'su root' failed",
        "<165>1 2003-08-24T05:14:15-07:00 192.0.2.1 app 8710 - [id@1 a=\"b\"] 日本語",
        "<13>2003-10-11T22:14:15+09:00 web no version",
        "<013>1 2003-10-11T22:14:15Z web  two spaces ",
        "<0>1 2003-10-11T22:14:15Z web ",
        "<>no priority",
        "<13>2003-10-11T22:14:15Z web a message that is longer than the limit of eighty bytes, and so is cut",
        "not syslog",
    ];
    let [single, kept, multi, custom, udp, netcat] = [(); 6].map(|()| free_port().unwrap());
    let peer = "clientIPHeader = ip; clientHostnameHeader = name";
    let layout = r"format.regex = <(\\d+)>()(\\S+) (\\w+): (.*); format.dateFormat = yyyy/MM/dd";
    let sources = [
        ("single", format!("type = syslogtcp; port = {single}; {peer}")),
        ("kept", format!("type = syslogtcp; port = {kept}; keepFields = priority version timestamp")),
        (
            "multi",
            format!("type = multiport_syslogtcp; ports = {multi}; portHeader = port; eventSize = 80; {peer}"),
        ),
        ("custom", format!("type = syslogtcp; port = {custom}; {layout}")),
        ("udp", format!("type = syslogudp; port = {udp}; keepFields = all")),
        ("netcat", format!("type = netcat; port = {netcat}; ack-every-event = false")),
    ];
    // In the agents' zone, since Flume puts a date of the year before into 1999.
    let today = String::from_utf8(run(Command::new("date")
        .envs([("LC_ALL", "C"), ("TZ", "Asia/Tokyo")])
        .arg("+<13>%b %e 12:00:00 web old"))?)?;
    let mut outputs = Vec::new();
    for is_flume in [true, false] {
        let agent = agent(&sources)?.env("TZ", "Asia/Tokyo");
        let mut running = if is_flume { flume::start(&agent)? } else { start(&agent, sources.len())? };
        let bound = format!("0100007F:{udp:04X} ");
        running.wait_for("UDP", || {
            ["udp", "udp6"]
                .iter()
                .any(|table| agent.read(format!("/proc/net/{table}")).is_ok_and(|all| all.contains(&bound)))
        })?;
        UdpSocket::bind("127.0.0.1:0")?.send_to(MESSAGES[0].as_bytes(), ("127.0.0.1", udp))?;
        let messages = MESSAGES.into_iter().chain([today.trim_end()]);
        let sends = messages.flat_map(|message| [single, kept, multi, netcat].map(|port| (port, message)));
        let sends: Vec<_> = sends.chain([(custom, "<13>2020/02/29 web: text")]).collect();
        for (port, message) in &sends {
            running.wait_for_port(*port)?;
            TcpStream::connect(("127.0.0.1", *port))?.write_all(format!("{message}\n").as_bytes())?;
        }
        let mut lines = collect(&agent, running, sends.len() + 2)?;
        // A deliberate difference: a message without a header gets its arrival time, where Flume gives none.
        for line in lines.iter_mut().filter(|line| !is_flume && line.contains("status=Invalid")) {
            let (headers, body) = line[1..].split_once("} ").unwrap();
            let (times, others): (Vec<_>, Vec<_>) =
                headers.split(", ").partition(|header| header.starts_with("timestamp="));
            assert_eq!(times.len(), 1, "{line}");
            *line = format!("{{{}}} {body}", others.join(", "));
        }
        lines.sort();
        outputs.push(lines);
    }
    let only =
        |one: usize| Vec::from_iter(outputs[one].iter().filter(|line| !outputs[1 - one].contains(line)));
    assert!(outputs[0] == outputs[1], "only Flume: {:#?}\nonly Tailrace: {:#?}", only(0), only(1));
    Ok(())
}
