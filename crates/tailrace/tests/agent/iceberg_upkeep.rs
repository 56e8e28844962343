//! `tailrace iceberg`, and upkeep within a running agent.

use serde_json::Value;
use tailrace_testkit::iceberg::config;
use tailrace_testkit::{Agent, Result, amend, run, workload};

/// An agent that has committed three files of ten lines.
fn with_three_files(keys: &str) -> Result<Agent> {
    let agent = Agent::new(config(&format!("format\nschema\n{keys}")))?;
    for start in [0, 10, 20] {
        agent.append("in/access.log", workload::lines(start..start + 10))?;
        agent.run_until_idle()?;
    }
    Ok(agent)
}

fn iceberg(agent: &Agent, arguments: &str) -> Result<String> {
    Ok(String::from_utf8(run(agent.command(["iceberg"]).args(arguments.split(' ')))?)?)
}

fn first_table(agent: &Agent, arguments: &str) -> Result<Value> {
    let mut json: Value = serde_json::from_str(&iceberg(agent, &format!("{arguments} --format json"))?)?;
    Ok(json["tables"][0].take())
}

#[test]
fn status_shows_what_maintain_does() -> Result<()> {
    // With an age the table gets no hourly tag, which a run across a full hour would make.
    let agent = with_three_files("tableProperties.history.expire.max-snapshot-age-ms = 1")?;
    let text = iceberg(&agent, "status -f flume.conf")?;
    for line in ["table db.logs", "rows          30", "of which 3 can be merged", "sink \"sink\" on"] {
        assert!(text.contains(line), "{text}");
    }
    assert!(iceberg(&agent, "maintain -f flume.conf --sink sink --only-quiet")?.contains("nothing was due"));

    let hasty = "--set upkeep.keepSnapshots=1 --set upkeep.gracePeriod=0";
    let table = first_table(&agent, &format!("maintain --warehouse warehouse --table db.logs {hasty}"))?;
    assert_eq!([&table["rows"], &table["data_files"], &table["snapshots"]], [30, 1, 1]);
    assert_eq!([&table["done"]["merged_files"], &table["done"]["expired_snapshots"]], [3, 3]);
    assert_eq!(agent.files("warehouse/db/logs/data").len(), 1);
    Ok(())
}

#[test]
fn an_agent_with_no_new_events_gives_a_quiet_partition_its_final_merge() -> Result<()> {
    let agent = with_three_files("")?;
    agent.configure(amend(&agent.read("flume.conf")?, "agent.sinks.sink.upkeep.quietAfter = 100ms"))?;
    let mut running = agent.start()?;
    let is_merged = |table: Value| table["data_files"] == 1 && table["rows"] == 30;
    running
        .wait_for("the final merge", || first_table(&agent, "status -f flume.conf").is_ok_and(is_merged))?;
    running.terminate().map(drop)
}

#[test]
fn status_verifies_on_request_that_the_files_exist() -> Result<()> {
    let agent = with_three_files("")?;
    let verified = first_table(&agent, "status -f flume.conf --verify")?["verified"].take();
    assert_eq!([&verified["files"], &verified["bad_files"]], [9, 0]);

    let lost = agent.files("warehouse/db/logs/data").remove(0);
    std::fs::remove_file(&lost)?;
    assert!(!iceberg(&agent, "status -f flume.conf")?.contains("verified"));
    let output = agent.command(["iceberg", "status", "-f", "flume.conf", "--verify"]).output()?;
    let text = String::from_utf8(output.stdout)?;
    assert_eq!(output.status.code(), Some(1), "{text}");
    assert!(text.contains("of which 1 bad") && text.contains(".parquet is missing; the current"), "{text}");
    Ok(())
}

#[test]
fn head_prints_the_newest_rows_with_their_types() -> Result<()> {
    let columns = "n int, ts timestamptz, text string, price decimal(9,2), ok boolean, day date, id uuid, \
        at struct<x: double, tags: list<string>>, more map<string, long>";
    let agent = Agent::new(config(&format!("schema = {columns}\npartitionBy = day(ts), bucket(4, n)")))?;
    let newest = r#"{"n":9,"ts":"2026-02-01 10:00:00.25+00:00","text":"a\u001b[2J\u009b\nb","price":-0.05,"ok":true,"day":"2026-02-01","id":"0193c7a2-52f1-7d0e-8a41-6b3f0c9d2e77","at":{"x":1.5,"tags":["p",null]},"more":{"k":3}}"#;
    let older = (0..9).map(|n| format!("{{\"n\":{n},\"ts\":\"2026-01-31T22:00:0{n}Z\"}}\n"));
    agent.append("in/access.log", format!("{newest}\n{}", older.collect::<String>()))?;
    agent.run_until_idle()?;

    let json = iceberg(&agent, "head -f flume.conf --rows 3 --format json")?;
    assert_eq!(json.lines().next(), Some(newest));
    let rows: Vec<Value> = json.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    assert_eq!(rows.iter().map(|row| &row["n"]).collect::<Vec<_>>(), [9, 8, 7]);

    let text = iceberg(&agent, "head --warehouse warehouse --table db.logs")?;
    assert!(text.starts_with("table db.logs: 10 rows, newest first by ts\nn  ts  "), "{text}");
    assert!(text.lines().count() == 12 && text.contains(r"a\u{1b}[2J\u{9b}\nb"), "{text}");
    Ok(())
}

#[test]
fn head_masks_a_secret_in_strings_and_leaves_numbers_whole() -> Result<()> {
    let agent = Agent::new(config(
        "schema = n long, text string, at struct<n int, tags list<string>>\n\
         s3.endpoint = http://127.0.0.1:1\ns3.accessKey = test\ns3.secretKey = 1234",
    ))?;
    let row = |secret: &str| {
        format!(r#"{{"n":91234,"text":"a{secret}","at":{{"n":12345,"tags":["\"","b{secret}"]}}}}"#) + "\n"
    };
    agent.append("in/access.log", row("1234"))?;
    agent.run_until_idle()?;
    assert_eq!(iceberg(&agent, "head -f flume.conf --format json")?, row("****"));
    assert!(iceberg(&agent, "head -f flume.conf")?.contains("91234  a****"));
    Ok(())
}

#[test]
fn a_pattern_stands_for_the_tables_that_match_it() -> Result<()> {
    let agent = with_three_files("table = db.logs_%Y")?;
    let table = first_table(&agent, "status -f flume.conf")?;
    assert!(table["table"].as_str().is_some_and(|name| name.starts_with("db.logs_2")), "{table}");
    Ok(())
}

#[test]
fn a_wrong_name_is_an_error_that_makes_nothing() -> Result<()> {
    let agent = with_three_files("")?;
    for (arguments, message) in [
        ("status --warehouse elsewhere --table db.logs", "elsewhere"),
        ("status --warehouse warehouse --table db.other", "no table db.other"),
        ("head -f flume.conf --table db.other", "no table db.other; a sink creates"),
        ("head -f flume.conf -n 5", "write --rows 5"),
        ("status --warehouse warehouse --table logs", "needs a namespace"),
        ("status -f flume.conf --sink other", "there are: sink"),
        ("maintain -f flume.conf --set upkeep.keep=1", "--set upkeep.keep is not a key"),
        ("maintain -f flume.conf --set targetFileSize=1MB", "a number of bytes"),
    ] {
        let output = agent.command(["iceberg"]).args(arguments.split(' ')).output()?;
        let error = String::from_utf8(output.stderr)?;
        assert!(output.status.code() == Some(1) && error.contains(message), "{arguments}: {error}");
    }
    assert!(!agent.path("elsewhere").exists());
    Ok(())
}
