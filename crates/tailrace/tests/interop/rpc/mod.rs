//! Avro and Thrift against real Flume, its SDK and its Log4j appender, and TLS with real key stores.

mod keys;
mod syncs;

use keys::Keys;
use tailrace_testkit::{Agent, Audit, Java, Result, flume, free_port, run, workload};

const LINES: u64 = 1000;

/// An agent's configuration, made of separate flows that each have a memory channel.
#[derive(Default)]
struct Flows {
    names: Vec<String>,
    keys: String,
}

impl Flows {
    /// `source` and `sink` are `key=value` pairs separated by white space.
    fn add(&mut self, name: &str, source: &str, sink: &str) {
        self.names.push(name.to_owned());
        let (source, sink) = (format!("channels={name} {source}"), format!("channel={name} {sink}"));
        for (kind, pairs) in
            [("sources", &*source), ("sinks", &sink), ("channels", "type=memory capacity=10000")]
        {
            self.keys.extend(pairs.split_whitespace().map(|pair| format!("a.{kind}.{name}.{pair}\n")));
        }
    }

    /// The agent, with `in/access.log`.
    fn agent(&self) -> Result<Agent> {
        let names = self.names.join(" ");
        let agent = Agent::new(format!(
            "a.sources = {names}\na.channels = {names}\na.sinks = {names}\n{}",
            self.keys
        ))?;
        agent.write("in/access.log", workload::lines(0..LINES))?;
        Ok(agent)
    }
}

fn tail(name: &str) -> String {
    let files = "filegroups=f filegroups.f=${env:WORK}/in/access.log headers.f.zone=eu";
    format!("type=taildir {files} positionFile=${{env:WORK}}/{name}/positions.json")
}

fn listen(kind: &str, port: u16, keys: &str) -> String {
    format!("type={kind} bind=127.0.0.1 port={port} {keys}")
}

fn send(kind: &str, port: u16, keys: &str) -> String {
    format!("type={kind} hostname=127.0.0.1 port={port} {keys}")
}

fn store(folder: &str) -> String {
    let text = "hdfs.fileType=DataStream hdfs.rollSize=0 hdfs.rollCount=0 hdfs.rollInterval=0";
    format!("type=hdfs hdfs.path=file://${{env:WORK}}/out/{folder} {text}")
}

/// Each flow goes from Tailrace's sink to Flume's source, and from Flume's sink to Tailrace's source.
#[test]
fn events_and_headers_pass_through_real_flume_and_back() -> Result<()> {
    let keys = Keys::new()?;
    let (jks, pkcs12) =
        (keys.tls("keystore", "self.jks"), keys.tls("keystore", "self.p12") + " keystore-type=PKCS12");
    let trust = keys.tls("truststore", "trust.jks");
    let deflate = "compression-type=deflate";
    let variants = [
        ("avro", String::new(), String::new()),
        ("avro", deflate.to_owned(), deflate.to_owned()),
        ("avro", jks.clone(), trust.clone()),
        ("avro", format!("{pkcs12} include-protocols=TLSv1.2"), trust.clone()),
        ("avro", format!("{jks} {deflate}"), format!("{trust} {deflate}")),
        ("thrift", String::new(), String::new()),
        ("thrift", "protocol=binary".to_owned(), "protocol=binary".to_owned()),
        ("thrift", jks, trust),
    ];
    let (mut ours, mut theirs, mut ports) = (Flows::default(), Flows::default(), Vec::new());
    for (index, (kind, source, sink)) in variants.iter().enumerate() {
        let (there, back, name) = (free_port()?, free_port()?, format!("v{index}"));
        ours.add(&format!("{name}out"), &tail(&name), &send(kind, there, sink));
        theirs.add(&name, &listen(kind, there, source), &send(kind, back, sink));
        ours.add(&format!("{name}in"), &listen(kind, back, source), &store(&format!("{name}/%{{zone}}")));
        ports.push(there);
    }
    let (ours, theirs) = (ours.agent()?, theirs.agent()?);
    let mut flume = flume::start(&theirs)?;
    ports.into_iter().try_for_each(|port| flume.wait_for_port(port))?;
    let mut tailrace = ours.start()?;
    let folders: Vec<_> = (0..variants.len()).map(|index| ours.path(format!("out/v{index}/eu"))).collect();
    for folder in &folders {
        tailrace.wait_for(&folder.to_string_lossy(), || ours.lines(folder).len() as u64 >= LINES)?;
    }
    flume.kill()?;
    assert!(tailrace.terminate()?.contains("a Flume agent: at least once"));
    folders.iter().try_for_each(|folder| Audit::of_folder(LINES, folder)?.exactly_once())
}

#[test]
fn flumes_sdk_and_log4j_appender_send_to_us() -> Result<()> {
    let (mut flows, ports) = (Flows::default(), [free_port()?, free_port()?]);
    for (kind, port) in ["avro", "thrift"].into_iter().zip(ports) {
        let sink = store("%{flume.client.log4j.logger.name}") + &format!(" hdfs.filePrefix={kind}");
        flows.add(kind, &listen(kind, port, ""), &sink);
    }
    let agent = flows.agent()?;
    let mut tailrace = agent.start()?;
    ports.into_iter().try_for_each(|port| tailrace.wait_for_port(port))?;
    let mut clients =
        Java::with(&flume::JARS)?.program("crates/tailrace/tests/interop/rpc/SdkClients.java")?;
    run(clients.arg(agent.path("in/access.log")).args(ports.map(|port| port.to_string())))?;
    tailrace.wait_for("every line", || agent.lines("out").len() as u64 >= 4 * LINES)?;
    tailrace.terminate()?;
    let audit = |name| Audit::of_folder(LINES, agent.path("out").join(name))?.exactly_once();
    ["avro", "thrift", "generic", "log4j"].into_iter().try_for_each(audit)
}

#[test]
fn tls_admits_only_peers_that_it_can_verify() -> Result<()> {
    let keys = Keys::new()?;
    let (show, trust) = (|file| keys.tls("keystore", file), |file| keys.tls("truststore", file));
    let issued = format!("{} keyFile={}", show("issued.pem"), keys.path("issued.key"));
    let mutual = format!("{issued} {} needClientAuth=true", trust("ca.pem"));
    let client = |identity: &str| format!("{} {identity}", trust("ca.pem"));
    let inside = "compression-type=deflate compressInsideTls=true";
    let cases = [
        (issued.clone(), trust("ca.pem"), None),
        (issued.clone(), trust("ca.p12"), None),
        (issued.clone(), trust("trust.jks"), Some("truststore must hold")),
        (issued.clone(), "ssl=true".to_owned(), Some("truststore must hold")),
        (issued.clone(), String::new(), Some("cannot connect")),
        (format!("{issued} compression-type=deflate"), client(inside), None),
        (
            format!("{issued} exclude-protocols=TLSv1.2"),
            client("include-protocols=TLSv1.2"),
            Some("handshake failed"),
        ),
        (show("other.p12"), trust("ca.pem"), Some("verifyHostname = false")),
        (show("other.p12"), client("verifyHostname=false"), None),
        (show("self.jks"), "ssl=true trust-all-certs=true".to_owned(), None),
        (show("self.jks"), format!("ssl=true truststore={}", keys.path("trust.jks")), None),
        (show("ec.jks"), trust("ec.jks"), None),
        (show("ec.p12"), trust("ec.p12"), None),
        (mutual.clone(), client(&show("other.p12")), None),
        (mutual.clone(), client(""), Some("cannot connect")),
        (mutual, client(&show("self.jks")), Some("cannot connect")),
        (format!("{issued} {} needClientAuth=true", trust("trust.jks")), client(&show("self.jks")), None),
    ];
    let (mut flows, mut ports) = (Flows::default(), Vec::new());
    for (index, (source, ..)) in cases.iter().enumerate() {
        flows.add(&format!("c{index}"), &listen("avro", *ports.push_mut(free_port()?), source), "type=null");
    }
    let agent = flows.agent()?;
    agent.write("line", "one\n")?;
    let mut tailrace = agent.start()?;
    for ((source, sink, refusal), port) in cases.iter().zip(ports) {
        tailrace.wait_for_port(port)?;
        agent.write("client", format!("hosts=h hosts.h=127.0.0.1:{port} {sink}").replace(' ', "\n"))?;
        let outcome = run(&mut agent.command(["avro-client", "-P", "client", "-F", "line"]));
        match (outcome.map_err(|error| format!("{error:#}")), refusal) {
            (Ok(_), None) => {}
            (Err(error), Some(refusal)) if error.contains(refusal) => {}
            (outcome, _) => panic!("source {source}, client {sink}: {outcome:?}"),
        }
    }
    let admitted = cases.iter().filter(|(.., refusal)| refusal.is_none()).count();
    assert!(tailrace.terminate()?.contains(&format!("delivered {admitted} events")));
    Ok(())
}

#[test]
fn key_stores_fall_back_to_properties_and_variables_and_a_wrong_password_is_named() -> Result<()> {
    let (keys, port, mut flows) = (Keys::new()?, free_port()?, Flows::default());
    flows.add("f", &listen("avro", port, "ssl=true"), "type=null");
    let agent = flows.agent()?.env("FLUME_SSL_KEYSTORE_PATH", keys.path("self.jks"));
    let agent = agent.env("FLUME_SSL_KEYSTORE_PASSWORD", "not-the-password");
    let error = format!("{:#}", agent.run_until_idle().unwrap_err());
    assert!(error.contains("keystore-password is wrong") && !error.contains("not-the-password"), "{error}");

    let mut tailrace =
        agent.start_with(&[&format!("-Djavax.net.ssl.keyStorePassword={}", keys::PASSWORD)])?;
    tailrace.wait_for_port(port)?;
    agent.write("client", format!("hosts=h\nhosts.h=127.0.0.1:{port}\nssl=true"))?;
    let mut client = agent.command(["avro-client", "-P", "client", "-F", "in/access.log"]);
    client
        .env_remove("FLUME_SSL_KEYSTORE_PATH")
        .arg(format!("-Djavax.net.ssl.trustStore={}", keys.path("trust.jks")));
    run(&mut client)?;
    assert!(tailrace.terminate()?.contains(&format!("delivered {LINES} events")));
    Ok(())
}
