//! The files in `packaging`, read by the programs that they are written for.

use std::path::{Path, PathBuf};
use std::process::Command;

use tailrace_testkit::{Agent, Audit, BASELINE, Result, Scratch, run, workload, workspace_root};

const BINARY: &str = env!("CARGO_BIN_EXE_tailrace");

fn packaged(name: &str) -> PathBuf {
    workspace_root().join("packaging").join(name)
}

/// The image's entry point, as the container runs it.
fn entrypoint(folder: &Scratch, sink: &str, to: &str) -> Command {
    let programs = Path::new(BINARY).with_file_name("");
    let mut command = Command::new(packaged("docker/entrypoint"));
    command.env("PATH", format!("{}:/usr/bin:/bin", programs.display())).env_remove("JAVA_OPTS");
    command
        .env("TAILRACE_FILES", folder.path("in/.*[.]log"))
        .env("TAILRACE_SINK", sink)
        .env("TAILRACE_TO", to);
    command.current_dir(folder.root());
    command
}

#[test]
fn each_alert_fires_on_its_fault_and_not_on_health() -> Result<()> {
    run(Command::new("promtool").args(["test", "rules"]).arg(packaged("prometheus/alerts_test.yml")))
        .map(drop)
}

#[test]
fn the_alerts_use_metrics_that_the_agent_exports() -> Result<()> {
    let port = tailrace_testkit::free_port()?;
    let agent = Agent::new(BASELINE)?
        .arg("-Dflume.monitoring.type=http")
        .arg("-Dtailrace.monitoring.bind=127.0.0.1")
        .arg(format!("-Dflume.monitoring.port={port}"));
    agent.write("in/access.log", workload::lines(0..10))?;
    let mut running = agent.start()?;
    running.wait_for("output", || agent.lines("out").len() == 10)?;
    running.wait_for_port(port)?;
    let metrics =
        run(Command::new("curl").arg("-sf").arg(format!("http://127.0.0.1:{port}/metrics/prometheus")))?;
    let (metrics, rules) =
        (String::from_utf8(metrics)?, std::fs::read_to_string(packaged("prometheus/alerts.yml"))?);
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    // A healthy agent has no diagnosis and no fact, and the bare prefix starts a pattern.
    let absent = ["tailrace_", "tailrace_diagnosis", "tailrace_verdict_fact"];
    let names: Vec<_> =
        words.filter(|word| word.starts_with("tailrace_") && !absent.contains(word)).collect();
    assert!(names.len() > 5);
    for name in names.into_iter().chain(["tailrace_channel_lost_total"]) {
        assert!(metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "no {name}");
    }
    Ok(())
}

#[test]
fn variables_configure_the_container() -> Result<()> {
    let folder = Scratch::new()?;
    folder.write("in/access.log", workload::lines(0..1000))?;
    run(entrypoint(&folder, "Files", "file:out/%Y").args(["agent", "--until-idle"]))?;
    Audit::of_folder(1000, folder.path("out"))?.exactly_once()?;
    for (sink, to) in [("iceberg", "warehouse"), ("kafka", "127.0.0.1:9092"), ("avro", "127.0.0.1")] {
        let report = String::from_utf8(run(entrypoint(&folder, sink, to).arg("check"))?)?;
        assert!(
            report.contains("logs -> disk -> out") && report.contains("0 errors, 0 warnings"),
            "{report}"
        );
    }
    let error = run(entrypoint(&folder, "hive", "x").arg("agent")).unwrap_err();
    assert!(format!("{error:#}").contains("it must be files, iceberg, kafka or avro"));
    Ok(())
}

#[test]
fn systemd_accepts_the_unit_and_the_agent_its_configuration() -> Result<()> {
    let folder = Scratch::new()?;
    let unit = std::fs::read_to_string(packaged("systemd/tailrace.service"))?;
    let unit = folder.write("tailrace.service", unit.replace("/usr/bin/tailrace", BINARY))?;
    let verified = Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(unit).output()?;
    let complaints = String::from_utf8(verified.stderr)?;
    assert!(verified.status.success() && !complaints.contains("tailrace.service"), "{complaints}");
    let report = run(Command::new(BINARY).args(["check", "-f"]).arg(packaged("systemd/flume.conf")))?;
    assert!(String::from_utf8(report)?.contains("exactly-once"));
    Ok(())
}

#[test]
fn man_shows_the_pages_and_bash_takes_the_completions() -> Result<()> {
    let folder = Scratch::new()?;
    run(Command::new(BINARY).arg("man-pages").arg(folder.root()))?;
    let page = run(Command::new("man").arg("-l").arg(folder.path("tailrace-agent.1")).env("LC_ALL", "C"))?;
    assert!(String::from_utf8(page)?.contains("--until-idle"));
    let script = r#"eval "$("$0" completions bash)"; COMP_WORDS=(tailrace sta); COMP_CWORD=1
        _tailrace tailrace sta tailrace; echo "${COMPREPLY[@]}""#;
    assert_eq!(run(Command::new("bash").args(["-c", script, BINARY]))?, b"status\n");
    Ok(())
}
