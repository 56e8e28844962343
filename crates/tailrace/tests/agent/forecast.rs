//! `tailrace plan`, and its forecasts against real runs.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use serde_json::Value;
use tailrace_testkit::{Agent, BASELINE, Result, amend, free_port, run, workspace_root};

fn text(agent: &Agent, args: &str) -> Result<String> {
    let mut command = agent.command(["plan", "-f", "flume.conf"]);
    Ok(String::from_utf8(run(command.args(args.split(' ')))?)?)
}

fn plan(agent: &Agent, args: &str) -> Result<Value> {
    Ok(serde_json::from_str::<Value>(&text(agent, &format!("{args} --format json"))?)?["agents"].take())
}

#[track_caller]
fn assert_near(forecast: &Value, measured: usize, tolerance: f64) {
    let forecast = forecast.as_f64().expect("a number");
    assert!(
        (forecast / measured as f64 - 1.0).abs() <= tolerance,
        "forecast {forecast}, measured {measured}"
    );
}

/// Lines whose bodies have 1,200 bytes.
fn lines(count: usize) -> String {
    (0..count).map(|number| format!("{number:01200}\n")).collect()
}

fn sizes(agent: &Agent, folder: &str, part_of_name: &str) -> Vec<usize> {
    let files = agent.files(folder).into_iter().filter(|file| file.to_string_lossy().contains(part_of_name));
    files.filter_map(|file| Some(file.metadata().ok()?.len() as usize)).collect()
}

fn three_tiers() -> Result<Agent> {
    let agent = Agent::new(std::fs::read(workspace_root().join("examples/three-tier/flume.conf"))?)?;
    Ok(agent.env("COLLECTOR1_PORT", "4541").env("COLLECTOR2_PORT", "4542").env("STORE_PORT", "4543"))
}

#[test]
fn rates_follow_groups_and_hops_through_three_tiers() -> Result<()> {
    let agents = plan(&three_tiers()?, "--rate 1000 --size 1200 --outage 4h --copies edge1=10")?;
    let seen = agents.as_array().into_iter().flatten().map(|agent| {
        let channel = &agent["channels"][0];
        let (rate, peak) = (&channel["events_per_second"], &channel["peak_events_per_second"]);
        format!("{} {} {rate} {peak}", agent["tier"], agent["name"].as_str().unwrap_or_default())
    });
    let expected = [
        "1 edge1 1000.0 1000.0",
        "1 edge2 1000.0 1000.0",
        "2 collector1 5000.0 11000.0",
        "2 collector2 6000.0 11000.0",
        "3 store 11000.0 11000.0",
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected);
    assert_eq!(agents[4]["channels"][0]["capacity_needed"], 11_000 * (4 * 3600 + 1));
    assert_eq!(agents[4]["sinks"][0]["freshness_seconds"], 3.0);
    Ok(())
}

#[test]
fn a_channel_is_sized_for_the_loss_of_one_copy_or_of_all() -> Result<()> {
    let args = "--rate 1000 --size 1200 --copies collector1=2 --copies store=2";
    let agents = plan(&three_tiers()?, args)?;
    let peaks = [3, 4].map(|index| {
        let channel = &agents[index]["channels"][0];
        let (rate, peak) = (&channel["events_per_second"], &channel["peak_events_per_second"]);
        format!("{rate} {peak} {}", channel["peak_without"].as_str().unwrap_or_default())
    });
    assert_eq!(peaks, ["1500.0 2000.0 collector1", "1000.0 2000.0 one copy of store"]);
    Ok(())
}

#[test]
fn the_text_names_what_is_too_small_and_what_is_assumed() -> Result<()> {
    let report = text(&three_tiers()?, "--rate 5000 --size 1200 --outage 4h --drain-rate 10000")?;
    for expected in [
        "Tier 2: collector1, 2,500 events/s",
        "sized for 10,000 while collector2 is down",
        "72,005,000 needed, 1,000,000 configured",
        "full after 3 min",
        "sink to1 (avro to collector1): stands by",
        "never: --drain-rate is not above the rate",
        "Each sink writes 1 folder or partition at a time",
        "5 channels would fill up",
    ] {
        assert!(report.contains(expected), "no {expected:?} in\n{report}");
    }
    Ok(())
}

#[test]
fn a_port_that_several_agents_have_is_settled_by_name_or_by_the_user() -> Result<()> {
    let agent = three_tiers()?.env("COLLECTOR2_PORT", "4541");
    let config = agent.read("flume.conf")?;
    agent.configure(amend(&config, "edge1.sinks.to2.hostname = collector2.example.com"))?;
    let report = text(&agent, "--rate 10 --size 10 --hop edge1.to1=collector1")?;
    assert!(report.contains("sink to1 (avro to collector1): 5.0 events/s"), "{report}");
    assert!(report.contains("sink to2 (avro to collector2): 5.0 events/s"), "{report}");
    assert!(report.contains("edge2.to2 sends to no agent of this file"), "{report}");
    Ok(())
}

#[test]
fn bad_arguments_are_named() -> Result<()> {
    let agent = Agent::new(BASELINE)?;
    for (args, expected) in [
        ("--rate 0 --size 1", "must be a number from"),
        ("--rate NaN --size 1", "must be a number from"),
        ("--rate 1 --size 1 --outage soon", "with a unit"),
        ("--rate 1 --size 1 --copies edge=2", "names no agent: edge"),
        ("--rate 1 --size 1 --hop agent.k9=store", "no such sink"),
    ] {
        let error = text(&agent, args).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    Ok(())
}

#[test]
fn a_backlog_takes_the_forecast_disk() -> Result<()> {
    for size in [40, 1200] {
        let source = format!(
            "agent.sinks\nagent.sources.src.\nagent.sources.src.channels = ch\nagent.sources.src.type = stress
            agent.sources.src.size = {size}\nagent.sources.src.maxEventsPerSecond = 5000
            agent.sources.src.maxTotalEvents = 5000"
        );
        let agent = Agent::new(amend(BASELINE, &source))?;
        let forecast = plan(&agent, &format!("--rate 5000 --size {size} --outage 1s"))?;
        agent.run_until_idle()?;
        let used = sizes(&agent, "state/data", "segment-").iter().sum();
        assert_near(&forecast[0]["channels"][0]["disk"]["backlog_bytes"], used, 0.05);
    }
    Ok(())
}

#[test]
fn a_memory_channel_fills_when_forecast() -> Result<()> {
    let memory = "agent.sinks\nagent.channels.ch.\nagent.channels.ch.type = memory
        agent.channels.ch.capacity = 100000\nagent.channels.ch.byteCapacity = 3000000";
    let agent = Agent::new(amend(BASELINE, memory))?;
    let channel = plan(&agent, "--rate 1 --size 1200 --outage 1h")?[0]["channels"][0].take();
    agent.write("in/a.log", lines(4000))?;
    let mut running = agent.start_with(&["--until-idle"])?;
    running.wait()?;
    let log = running.log();
    let held =
        log.split("channel ch: queued ").nth(1).and_then(|rest| rest.split([',', '\n']).next()?.parse().ok());
    assert_near(&channel["full_after_seconds"], held.expect(&log), 0.01);
    assert_eq!(channel["is_enough"], false);
    Ok(())
}

#[test]
fn a_day_of_events_makes_the_forecast_files() -> Result<()> {
    for rolls in ["agent.sinks.sink.hdfs.rollSize = 100000", "agent.sinks.sink.hdfs.rollCount = 90"] {
        let agent = Agent::new(amend(BASELINE, &format!("agent.sinks.sink.hdfs.rollInterval = 0\n{rolls}")))?;
        let files = plan(&agent, "--rate 0.05 --size 1200")?[0]["sinks"][0]["files"].take();
        agent.write("in/a.log", lines(4320))?;
        agent.run_until_idle()?;
        let made = sizes(&agent, "out", "FlumeData");
        assert_near(&files["per_day"], made.len(), 0.02);
        assert_near(&files["bytes"], made[0], 0.001);
    }
    Ok(())
}

#[test]
fn hourly_folders_make_the_forecast_files() -> Result<()> {
    let hourly = "agent.sinks.sink.hdfs.rollInterval = 0\nagent.sinks.sink.hdfs.rollCount = 100
        agent.sinks.sink.hdfs.path = file://${env:WORK}/out/%Y%m%d%H\nagent.sources.src.interceptors = time
        agent.sources.src.interceptors.time.type = json_header\nagent.sources.src.interceptors.time.timeField = ts";
    let agent = Agent::new(amend(BASELINE, hourly))?;
    let line = |number: u64| format!("{{\"ts\":{}}}\n", 1_699_920_000_000 + number * 20_000);
    let files = plan(&agent, "--rate 0.05 --size 20")?[0]["sinks"][0]["files"].take();
    agent.write("in/a.log", (0..4320).map(line).collect::<String>())?;
    agent.run_until_idle()?;
    let made = sizes(&agent, "out", "FlumeData");
    assert_near(&files["per_day"], made.len(), 0.001);
    assert_near(&files["bytes"], made.iter().sum::<usize>() / made.len(), 0.001);
    Ok(())
}

/// Relays one connection to a port. The thread returns how many bytes the client sent.
fn meter(target: u16) -> Result<(u16, JoinHandle<io::Result<u64>>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    let relay = move || {
        let (client, server) = (listener.accept()?.0, TcpStream::connect(("127.0.0.1", target))?);
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            let sent = io::copy(&mut &client, &mut &server);
            server.shutdown(Shutdown::Both).and(sent)
        })
    };
    Ok((port, thread::spawn(relay)))
}

#[test]
fn a_hop_carries_the_forecast_bytes() -> Result<()> {
    let port = free_port()?;
    let (metered, relay) = meter(port)?;
    let config = |target: u16| {
        let sink = format!(
            "agent.sinks.sink.\nagent.sinks.sink.type = avro\nagent.sinks.sink.channel = ch
            agent.sinks.sink.hostname = 127.0.0.1\nagent.sinks.sink.port = {target}
            store.sources = in\nstore.channels = ch\nstore.sinks = out\nstore.channels.ch.type = file
            store.sources.in.type = avro\nstore.sources.in.channels = ch\nstore.sources.in.bind = 127.0.0.1
            store.sources.in.port = {port}\nstore.sinks.out.type = null\nstore.sinks.out.channel = ch"
        );
        amend(BASELINE, &sink)
    };
    let (edge, store) =
        (Agent::new(config(metered))?.arg("-nagent"), Agent::new(config(port))?.arg("-nstore"));
    let forecast = plan(&store, "--rate 5000 --size 1200")?;
    let mut receiving = store.start()?;
    receiving.wait_for_port(port)?;
    edge.write("in/a.log", lines(5000))?;
    edge.run_until_idle()?;
    let sent = relay.join().expect("the relay")? as usize;
    assert_near(&forecast[0]["sinks"][0]["bytes_per_second"], sent, 0.01);
    assert_near(&forecast[1]["hop_bytes_per_second"], sent, 0.01);
    Ok(())
}
