//! The `iceberg` sink in the real binary. Other people's readers look at its tables in the interop tests.

use std::fs;
use std::process::Command;

use tailrace_testkit::iceberg::config;
use tailrace_testkit::{Agent, Process, Result, amend, run, run_with_input, workload};

fn json_lines(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|seq| workload::json_line(seq) + "\n").collect()
}

fn data_files(agent: &Agent) -> usize {
    agent.files("warehouse/db/logs/data").len()
}

#[test]
fn a_misfit_is_dead_lettered_with_its_field_and_test_foresees_it() -> Result<()> {
    let agent = Agent::new(config(""))?;
    let input = json_lines(0..2) + "{\"seq\":2,\"status\":\"teapot\"}\n";
    let trial = run_with_input(&mut agent.command(["test", "-f", "flume.conf"]), input.as_bytes())?;
    let trial = String::from_utf8(trial)?;
    assert!(trial.contains("table db.logs") && trial.contains("field \"status\""), "{trial}");
    assert!(!agent.path("warehouse").exists());

    agent.write("in/access.log", input)?;
    let log = agent.run_until_idle()?;
    assert!(
        log.contains("delivered 2") && log.contains("dead_lettered 1") && log.contains("files 1"),
        "{log}"
    );
    let letters = String::from_utf8(run(&mut agent.command(["dead-letters", "list", "-f", "flume.conf"]))?)?;
    assert!(letters.contains("field \"status\"") && !letters.contains("teapot"), "{letters}");
    Ok(())
}

#[test]
fn an_instant_before_1970_can_be_a_partition() -> Result<()> {
    let agent = Agent::new(config("partitionBy = ts"))?;
    agent.write("in/access.log", "{\"seq\":0,\"ts\":\"1969-12-31T23:59:59.5Z\"}\n")?;
    assert!(agent.run_until_idle()?.contains("delivered 1"));
    assert_eq!(data_files(&agent), 1);
    Ok(())
}

#[test]
fn a_thousand_partitions_need_no_thousand_descriptors() -> Result<()> {
    let agent =
        Agent::new(config("partitionBy = truncate(2, seq)\ncheckpointInterval = 5m\nupkeep = false"))?;
    agent.write("in/access.log", json_lines(0..2000))?;
    let tailrace = agent.command(["agent", "-f", "flume.conf", "--until-idle"]);
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh"]).arg(tailrace.get_program());
    agent.prepare(limited.args(tailrace.get_args()));
    let log = Process::spawn(&mut limited, &agent.path("logs"), "agent")?.finish()?;
    assert!(log.contains("delivered 2000") && !log.contains("WARN"), "{log}");
    assert_eq!(data_files(&agent), 1000);
    Ok(())
}

#[test]
fn a_channel_restored_from_an_old_copy_stops_the_sink_before_it_writes() -> Result<()> {
    let agent = Agent::new(config("upkeep = false"))?;
    agent.write("in/access.log", json_lines(0..10))?;
    agent.run_until_idle()?;
    run(Command::new("cp").arg("-a").arg(agent.path("state")).arg(agent.path("backup")))?;
    agent.append("in/access.log", json_lines(10..20))?;
    agent.run_until_idle()?;

    fs::remove_dir_all(agent.path("state"))?;
    fs::rename(agent.path("backup"), agent.path("state"))?;
    let error = agent.run_until_idle().unwrap_err().to_string();
    assert!(error.contains("restored from an old copy") && error.contains("acceptTableState"), "{error}");
    assert_eq!(data_files(&agent), 2);
    Ok(())
}

#[test]
fn status_names_a_sibling_and_counts_rounded_times() -> Result<()> {
    let agent = Agent::new(config("schema\npartitionBy = day(time)"))?;
    agent.write("in/access.log", "")?;
    for price in ["1", "1.5"] {
        let line = format!("{{\"time\":\"2026-03-31T03:17:37.260514789Z\",\"price\":{price}}}\n");
        agent.append("in/access.log", line)?;
        agent.run_until_idle()?;
    }
    let status = String::from_utf8(run(&mut agent.command(["status", "-f", "flume.conf"]))?)?;
    for line in ["2  delivered", "1  values_in_sibling:price__double", "2  rounded_times"] {
        assert!(status.contains(line), "{status}");
    }
    Ok(())
}

#[test]
fn check_says_where_json_header_and_a_column_read_one_field_in_different_zones() -> Result<()> {
    let header = "interceptors = j\ninterceptors.j.type = json_header\ninterceptors.j.timeField = ts\n\
        interceptors.j.timeFormat = yyyy-MM-dd HH:mm:ss";
    for (host_zone, of_source, of_sink, warns) in [
        ("Asia/Shanghai", "", "", true),
        ("Europe/London", "", "schema", true),
        ("UTC", "interceptors.j.timeZone = GMT+8", "", true),
        ("UTC", "", "", false),
        ("Asia/Shanghai", "", "timeZone = GMT+8", false),
        ("Asia/Shanghai", "interceptors.j.timeZone = UTC", "", false),
        ("Asia/Shanghai", "interceptors.j.timeFormat = yyyy-MM-dd'T'HH:mmXXX", "", false),
        ("Asia/Shanghai", "", "schema = seq long, ts string", false),
    ] {
        let source =
            |keys: &str| -> String { keys.lines().map(|key| format!("agent.sources.src.{key}\n")).collect() };
        let agent = Agent::new(amend(&amend(&config(of_sink), &source(header)), &source(of_source)))?;
        let output =
            agent.command(["check", "-f", "flume.conf", "--format", "json"]).env("TZ", host_zone).output()?;
        let report = String::from_utf8(output.stdout)?;
        assert!(output.status.success(), "{report}");
        assert_eq!(
            report.contains("the same timeZone"),
            warns,
            "{host_zone} {of_source} {of_sink}: {report}"
        );
    }
    Ok(())
}
