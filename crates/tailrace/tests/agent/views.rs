//! `tailrace top`, `tap` and `demo`.

use serde_json::Value;
use tailrace_testkit::{Agent, BASELINE, Process, Result, run, wait_for, workload};

fn output(agent: &Agent, args: &str) -> Result<String> {
    Ok(String::from_utf8(run(&mut agent.command(args.split(' ')))?)?)
}

fn spawn(agent: &Agent, args: &str) -> Result<Process> {
    Process::spawn(&mut agent.command(args.split(' ')), &agent.path("logs"), "view")
}

/// The baseline, running, with 1,234 lines delivered.
fn running() -> Result<(Agent, Process)> {
    let agent = Agent::new(BASELINE)?;
    agent.write("in/a.log", workload::lines(0..1234))?;
    let mut process = agent.start()?;
    let is_delivered =
        |text: String| text.lines().any(|line| line.starts_with("sink ") && line.contains(" 1,234 "));
    process
        .wait_for("top to show the lines", || output(&agent, "top -f flume.conf").is_ok_and(is_delivered))?;
    Ok((agent, process))
}

#[test]
fn top_prints_plain_frames_to_a_pipe() -> Result<()> {
    let (agent, process) = running()?;
    let text = output(&agent, "top -f flume.conf --count 2 --interval 100ms")?;
    assert_eq!(text.matches("the ledger adds up").count(), 2, "{text}");
    assert!(!text.contains('\x1b'), "{text:?}");
    process.terminate()?;
    let error = output(&agent, "top -f flume.conf").unwrap_err().to_string();
    assert!(error.contains("not running"), "{error}");
    Ok(())
}

#[test]
fn tap_shows_events_and_nothing_that_a_terminal_would_obey() -> Result<()> {
    const BODY: &str = "\x1b[2J\u{9b}1m\u{202e}\x7f 日本 \\u0041";
    let (agent, _process) = running()?;
    let sample = |args: &str| -> Result<String> {
        let mut tap = spawn(&agent, &format!("tap -f flume.conf --count 3 --rate 1000 {args}"))?;
        wait_for("three events", || {
            agent.append("in/a.log", format!("{BODY}\n")).is_err() || !tap.is_running()
        })?;
        let log = tap.finish()?;
        assert_eq!(log.lines().count(), 3, "{log}");
        assert!(!log.contains(['\x1b', '\u{9b}', '\u{202e}', '\x7f']), "{log:?}");
        Ok(log)
    };
    assert!(sample("src")?.contains(r"\u{1b}[2J\u{9b}1m\u{202e}\u{7f} 日本"));
    for line in sample("channel.ch --format json")?.lines() {
        assert_eq!(serde_json::from_str::<Value>(line)?["body"], BODY);
    }
    let error = output(&agent, "tap -f flume.conf nothing").unwrap_err().to_string();
    assert!(error.contains("src"), "{error}");
    Ok(())
}

#[cfg(feature = "iceberg")]
mod demo {
    use tailrace_testkit::Signal;

    use super::*;

    fn status(agent: &Agent) -> Result<Value> {
        let mut status = agent.command(["status", "-f", "tailrace-demo/demo.conf", "--format", "json"]);
        Ok(serde_json::from_slice(&status.output()?.stdout)?)
    }

    #[test]
    fn it_continues_after_a_kill_and_ends_with_the_ledger() -> Result<()> {
        let agent = Agent::new("")?;
        let mut first = spawn(&agent, "demo --rate 1000")?;
        first.wait_for_log("http://127.0.0.1:")?;
        let error = output(&agent, "demo --seconds 1").unwrap_err().to_string();
        assert!(error.contains("another"), "{error}");
        first.wait_for("some traffic", || agent.lines("tailrace-demo/logs").len() > 200)?;
        first.kill()?;
        agent.append("tailrace-demo/logs/web/0.log", "{\"seq\":")?;

        let mut second = spawn(&agent, "demo --rate 3000")?;
        second.wait_for("a malformed line", || agent.lines("tailrace-demo/logs/web").len() > 1100)?;
        second.signal(Signal::INT)?;
        let log = second.finish()?;

        let lines = agent.lines("tailrace-demo/logs");
        let kept = lines.iter().filter(|line| !line.contains("/healthz"));
        let (misfits, rows): (Vec<_>, Vec<_>) = kept.partition(|line| line.contains("\"-\""));
        let ledger = status(&agent)?;
        assert!(!misfits.is_empty() && ledger["balanced"] == true, "{log}");
        assert_eq!(ledger["sinks"]["table"]["delivered"], rows.len(), "{log}");
        assert_eq!(ledger["sinks"]["table"]["dead_lettered"], misfits.len(), "{log}");
        assert!(log.replace(',', "").contains(&format!("The table holds {} rows", rows.len())), "{log}");
        Ok(())
    }

    #[test]
    fn its_configuration_can_be_changed_and_the_ledger_outlasts_a_merge() -> Result<()> {
        let agent = Agent::new("")?;
        let mut first = spawn(&agent, "demo")?;
        first.wait_for_log("Ctrl-C")?;
        first.terminate()?;
        agent.append("tailrace-demo/demo.conf", "demo.sinks.table.checkpointInterval = 50ms\n")?;
        let mut second = spawn(&agent, "demo --rate 200")?;
        let has_merged = |ledger: Value| ledger["sinks"]["table"]["counts"]["merges"].as_u64() > Some(0);
        second.wait_for("a merge of data files", || status(&agent).is_ok_and(has_merged))?;
        let log = second.terminate()?;
        assert_eq!(status(&agent)?["balanced"], true, "{log}");
        Ok(())
    }

    #[test]
    fn it_leaves_other_folders_alone() -> Result<()> {
        let agent = Agent::new("")?;
        agent.write("moved/demo.conf", "dir = /elsewhere\n")?;
        for (dir, expected) in [(".", "holds other files"), ("moved", "another place"), ("a,b", "cannot use")]
        {
            let error = output(&agent, &format!("demo --seconds 1 --dir {dir}")).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
        assert_eq!(agent.files("").len(), 2);
        Ok(())
    }
}
