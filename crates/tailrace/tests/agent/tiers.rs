//! Hops between real agents, `avro-client`, and the three-tier example.

use std::process::Command;

use tailrace_testkit::{
    Agent, Audit, BASELINE, Process, Result, Scratch, amend, free_port, run, run_with_input, workload,
    workspace_root,
};

/// The baseline with a source of this kind in place of taildir, running.
fn collector(kind: &str, changes: &str) -> Result<(Agent, Process, u16)> {
    let port = free_port()?;
    let source = format!(
        "agent.sources.src.\nagent.sources.src.channels = ch\nagent.sources.src.type = {kind}
        agent.sources.src.bind = 127.0.0.1\nagent.sources.src.port = {port}"
    );
    let agent = Agent::new(amend(&amend(BASELINE, &source), changes))?;
    let mut process = agent.start()?;
    process.wait_for_port(port)?;
    Ok((agent, process, port))
}

/// The baseline with sinks `k0`, `k1` and so on of this kind in place of its own.
fn edge(kind: &str, ports: &[u16], changes: &str) -> Result<Agent> {
    let names: Vec<_> = (0..ports.len()).map(|index| format!("k{index}")).collect();
    let mut sinks = format!("agent.sinks.sink.\nagent.sinks = {}\n", names.join(" "));
    for (name, port) in names.iter().zip(ports) {
        for (key, value) in
            [("type", kind), ("channel", "ch"), ("hostname", "127.0.0.1"), ("port", &port.to_string())]
        {
            sinks += &format!("agent.sinks.{name}.{key} = {value}\n");
        }
    }
    Agent::new(amend(&amend(BASELINE, &sinks), changes))
}

fn audit(lines: u64, collectors: &[&Agent]) -> Result<Audit> {
    let mut audit = Audit::new(lines);
    collectors.iter().try_for_each(|collector| audit.add_folder(&collector.path("out")))?;
    Ok(audit)
}

#[test]
fn competing_sinks_deliver_once_through_kills_of_either_agent() -> Result<()> {
    // So small that the collector cuts each call, and is killed with part of one stored.
    let small = "agent.channels.ch.capacity = 300\nagent.sources.src.compression-type = deflate";
    let (collector, mut receiving, port) = collector("avro", small)?;
    let deflate = "agent.sinks.k0.compression-type = deflate\nagent.sinks.k1.compression-type = deflate";
    let edge = edge("avro", &[port, port], deflate)?;
    edge.mkdir("in")?;
    let mut sending = edge.start()?;
    for round in 0..4 {
        let before = collector.lines("out").len();
        edge.append("in/access.log", workload::lines(round * 5000..(round + 1) * 5000))?;
        sending.wait_for("more lines", || collector.lines("out").len() > before)?;
        if round % 2 == 0 {
            sending.kill()?;
            sending = edge.start()?;
        } else {
            receiving.kill()?;
            receiving = collector.start()?;
        }
    }
    sending.kill()?;
    assert!(edge.run_until_idle()?.contains("a Tailrace agent: exactly once"));
    receiving.terminate()?;
    collector.run_until_idle()?;
    audit(20_000, &[&collector])?.exactly_once()
}

#[test]
fn a_cloned_data_directory_is_not_taken_for_its_original() -> Result<()> {
    let (collector, receiving, port) = collector("avro", "")?;
    let (original, clone) = (edge("avro", &[port], "")?, edge("avro", &[port], "")?);
    original.write("in/a.log", workload::lines(0..100))?;
    original.run_until_idle()?;
    run(Command::new("cp").arg("-a").arg(original.path("state")).arg(clone.root()))?;
    original.append("in/a.log", workload::lines(100..200))?;
    clone.write("in/b.log", workload::lines(200..300))?;
    original.run_until_idle()?;
    clone.run_until_idle()?;
    receiving.terminate()?;
    collector.run_until_idle()?;
    audit(300, &[&collector])?.exactly_once()
}

#[test]
fn a_collector_that_is_down_for_good_keeps_only_what_its_disk_holds() -> Result<()> {
    let (killed, mut dying, killed_port) = collector("avro", "")?;
    let (survivor, surviving, port) = collector("avro", "")?;
    let group = "agent.sinkgroups = g\nagent.sinkgroups.g.sinks = k0 k1
        agent.sinkgroups.g.processor.type = failover\nagent.sinkgroups.g.processor.priority.k0 = 9
        agent.sinkgroups.g.processor.priority.k1 = 1\nagent.sinkgroups.g.processor.handOverAfter = 200ms";
    let edge =
        edge("avro", &[killed_port, port], &format!("{group}\nagent.sinks.k0.request-timeout = 1000"))?;
    edge.write("in/access.log", workload::lines(0..1000))?;
    let mut sending = edge.start()?;
    sending
        .wait_for("the first lines", || killed.lines("out").len() + survivor.lines("out").len() >= 1000)?;
    // Frozen first, so that the next events are bound to it and never confirmed.
    dying.signal(tailrace_testkit::Signal::STOP)?;
    edge.append("in/access.log", workload::lines(1000..2000))?;
    sending.wait_for_log("request-timeout")?;
    dying.kill()?;
    sending
        .wait_for("the other lines", || killed.lines("out").len() + survivor.lines("out").len() >= 2000)?;
    assert!(sending.terminate()?.contains("possible_repeats"));
    surviving.terminate()?;
    killed.run_until_idle()?;
    audit(2000, &[&killed, &survivor])?.at_least_once()
}

#[test]
fn a_peer_that_refuses_some_calls_gets_no_repeats() -> Result<()> {
    // Without a sink, the third call finds the channel full.
    let tight = "agent.channels.ch.capacity = 200\nagent.channels.ch.keep-alive = 0\nagent.sinks";
    let (collector, receiving, port) = collector("thrift", tight)?;
    let edge = edge(
        "thrift",
        &[port],
        "agent.channels.ch.transactionCapacity = 1000\nagent.sources.src.batchSize = 1000",
    )?;
    edge.write("in/access.log", workload::lines(0..1000))?;
    let mut sending = edge.start_with(&["--until-idle"])?;
    sending.wait_for_log("it refused 100 events")?;
    receiving.terminate()?;
    let sink: Vec<_> = BASELINE.lines().filter(|line| line.starts_with("agent.sinks")).collect();
    let roomy = format!("{}\nagent.channels.ch.capacity = 5000", sink.join("\n"));
    collector.configure(amend(&collector.read("flume.conf")?, &roomy))?;
    let receiving = collector.start()?;
    sending.finish()?;
    receiving.terminate()?;
    collector.run_until_idle()?;
    audit(1000, &[&collector])?.exactly_once()
}

#[test]
fn avro_client_sends_a_pipe_a_file_and_a_folder() -> Result<()> {
    let (collector, receiving, port) =
        collector("avro", "agent.sinks.sink.hdfs.path = file://${env:WORK}/out/%{zone}")?;
    let port = port.to_string();
    collector.write("headers", "# where from\nzone = eu\n")?;
    let client = |args: &[&str]| collector.command([&["avro-client", "-R", "headers"], args].concat());
    run_with_input(&mut client(&["-H", "127.0.0.1", "-p", &port]), workload::lines(0..12).as_bytes())?;

    collector.write(
        "windows.txt",
        format!("\u{feff}{}", workload::lines(12..20).replace('\n', "\r\n").trim_end()),
    )?;
    let down = free_port()?;
    let hosts = format!("hosts = a b\nhosts.a = 127.0.0.1:{down}\nhosts.b = 127.0.0.1:{port}");
    collector.write("client.properties", format!("client.type = default_failover\n{hosts}"))?;
    run(&mut client(&["-P", "client.properties", "-F", "windows.txt"]))?;

    collector.write("spool/one", workload::lines(20..300))?;
    let error =
        run(&mut client(&["-H", "127.0.0.1", "-p", &down.to_string(), "--dirname", "spool"])).unwrap_err();
    assert!(format!("{error:#}").contains("stopped after 0 acknowledged lines: cannot connect"), "{error:#}");
    let _writer = std::fs::File::options().append(true).open(collector.write("spool/two", "half a li")?)?;
    for _ in 0..2 {
        run(&mut client(&[
            "--host",
            "127.0.0.1",
            "--port",
            &port,
            "--batch-size",
            "250",
            "--dirname",
            "spool",
        ]))?;
    }
    assert_eq!(
        collector.files("spool"),
        ["spool/one.COMPLETED", "spool/two"].map(|name| collector.path(name))
    );
    receiving.terminate()?;
    collector.run_until_idle()?;
    Audit::of_folder(300, collector.path("out/eu"))?.exactly_once()
}

#[test]
fn the_three_tier_example_stores_every_line_once() -> Result<()> {
    let work = Scratch::new()?;
    let mut script = Command::new(workspace_root().join("examples/three-tier/run.sh"));
    script.env("TAILRACE", env!("CARGO_BIN_EXE_tailrace")).env("WORK", work.root()).env("HOME", work.root());
    for name in ["COLLECTOR1_PORT", "COLLECTOR2_PORT", "STORE_PORT"] {
        script.env(name, free_port()?.to_string());
    }
    let output = String::from_utf8(run(&mut script)?)?;
    assert!(output.contains("stored 200000 lines, 200000 distinct"), "{output}");
    Ok(())
}

#[test]
fn status_gives_the_guarantee_that_a_hops_other_end_allows() -> Result<()> {
    let guarantee = |agent: &Agent| agent.status().map(|status| status["flows"][0]["guarantee"].clone());
    let (collector, mut receiving, port) = collector("avro", "")?;
    receiving.wait_for_log("started")?;
    assert_eq!(guarantee(&collector)?, "unknown", "a connection without a call tells nothing");
    let edge = edge("avro", &[port], "")?;
    edge.write("in/access.log", workload::lines(0..10))?;
    let mut sending = edge.start()?;
    sending.wait_for("the lines", || collector.lines("out").len() == 10)?;
    assert_eq!([guarantee(&edge)?, guarantee(&collector)?], ["exactly-once"; 2]);
    sending.terminate()?;
    assert_eq!(guarantee(&edge)?, "exactly-once");

    // The client makes Flume's calls.
    let client = ["avro-client", "-H", "127.0.0.1", "-p", &port.to_string()];
    run_with_input(&mut collector.command(client), b"a line\n")?;
    assert_eq!(guarantee(&collector)?, "at-least-once");

    let other_port = format!("agent.sinks.k0.port = {}", free_port()?);
    edge.configure(amend(&edge.read("flume.conf")?, &other_port))?;
    assert_eq!(guarantee(&edge)?, "unknown");
    Ok(())
}
