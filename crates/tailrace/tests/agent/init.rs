//! From a file to its rows in three commands: `init`, a run with `--until-idle`, and `iceberg head`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tailrace_testkit::{Agent, Result};

use crate::recipes::assert_rows;
use crate::trial::objects;

const COMBINED: &str = r#"10.0.0.1 - - [31/Jan/2026:23:59:00 +0000] "GET /a HTTP/1.1" 200 5 "-" "curl""#;
const TIME: &str = "2026-01-31 23:59:00+00:00";
const TIME_IN_MILLIS: &str = "2026-01-31 23:59:00.123+00:00";

fn with_file(name: &str, content: impl AsRef<[u8]>) -> Result<Agent> {
    let agent = Agent::new("")?;
    agent.write(format!("in/{name}"), content)?;
    Ok(agent)
}

/// Runs `tailrace init ARGS > flume.conf`, and returns its exit status and what it says.
fn init(agent: &Agent, args: &[impl AsRef<OsStr>]) -> Result<(i32, String)> {
    let output = agent.command(["init"]).args(args).stdout(File::create(agent.config_path())?).output()?;
    Ok((output.status.code().unwrap(), String::from_utf8(output.stderr)?))
}

/// Takes the three steps, and requires these rows, no warning, and the input as it was. Returns what `init` said.
#[track_caller]
fn load(agent: &Agent, args: &[impl AsRef<OsStr>], expected: &[Value]) -> Result<String> {
    let input = || -> Result<Vec<_>> {
        agent.files("in").into_iter().map(|file| Ok((std::fs::read(&file)?, file))).collect()
    };
    let before = input()?;
    let (code, said) = init(agent, args)?;
    assert!(code == 0 && said.contains("tailrace iceberg head -f flume.conf"), "{said}");
    assert!(agent.files("home").is_empty());
    let report = agent.output("check")?;
    assert!(report.contains("0 warnings") && report.contains("exactly-once"), "{report}");
    agent.run_until_idle()?;
    assert_rows(&objects(agent.output("iceberg head --format json")?.as_bytes())?, expected);
    assert!(input()? == before);
    let (_, dir) = said.lines().find_map(|line| line.split_once("the agent's state go in ")).unwrap();
    let is_named =
        |file: &PathBuf| file.starts_with(dir) || file.starts_with(agent.path("home/.flume/rosters"));
    assert!(agent.files("home").iter().all(is_named), "{:?}", agent.files("home"));
    Ok(said)
}

/// The same for one file, all of which must fit. `words` are among those that `init` says.
#[track_caller]
fn check(name: &str, content: impl AsRef<[u8]>, words: &[&str], expected: &[Value]) -> Result<()> {
    let said = load(&with_file(name, content)?, &[format!("in/{name}")], expected)?;
    assert!(
        said.contains("100% of the sample fits") && words.iter().all(|word| said.contains(word)),
        "{said}"
    );
    Ok(())
}

#[track_caller]
fn assert_refused(agent: &Agent, path: &str, words: &str) -> Result<()> {
    let (code, said) = init(agent, &[path])?;
    assert!(code == 1 && said.contains(words) && agent.read("flume.conf")?.is_empty(), "{said}");
    Ok(())
}

#[test]
fn json_lines_with_a_blank_line_and_no_last_newline() -> Result<()> {
    let content =
        "{\"id\":1700000000,\"ts\":1769903940,\"at\":{\"city\":\"Oslo\"}}\n\n{\"id\":2,\"ts\":1769903941}";
    let rows = [json!({ "id": 1_700_000_000, "ts": TIME, "at": { "city": "Oslo" } }), json!({ "id": 2 })];
    check("app.log", content, &["JSON Lines", "day(ts)"], &rows)
}

#[test]
fn a_json_array() -> Result<()> {
    let content = "[\n  {\"@timestamp\": \"2026-01-31T23:59:00Z\",\n   \"n\": 1},\n  {\"@timestamp\": \"2025-01-01T00:00:00Z\"}\n]";
    let rows = [json!({ "@timestamp": TIME, "n": 1 }), json!({ "n": null })];
    check("export.json", content, &["in an array", "month(@timestamp)"], &rows)
}

#[test]
fn a_nested_time_is_found() -> Result<()> {
    let content = r#"{"born":"1970-01-02","meta":{"timestamp":"2026-01-31 23:59:00"}}"#;
    let row = json!({ "meta": { "timestamp": TIME } });
    check("a.json", content, &["day(meta.timestamp)", "read as UTC"], &[row])?;
    let content = r#"{"user":{"created_at":"2001-01-01T00:00:00Z"},"paid_on":"2026-01-31T23:59:00Z"}"#;
    check("a.json", content, &["day(paid_on)"], &[json!({ "paid_on": TIME })])
}

#[test]
fn a_file_of_several_years_is_not_partitioned_by_day() -> Result<()> {
    let access = format!("{}\n{COMBINED}\n", COMBINED.replace("2026", "2022"));
    let (_, said) = init(&with_file("a", access)?, &["in/a"])?;
    assert!(said.contains("month(time)"), "{said}");
    // The sample ends after 83 of the 333 days.
    let hourly: String =
        (0..8000).map(|hour| format!("{{\"ts\":{}}}\n", 1_600_000_000 + hour * 3600)).collect();
    let (_, said) = init(&with_file("a", hourly)?, &["in/a"])?;
    assert!(said.contains("month(ts)"), "{said}");
    Ok(())
}

#[test]
fn stated_partitions_keep_the_zone_and_a_title_is_reported_once() -> Result<()> {
    let agent = with_file("a.csv", "Orders;;\nat;n;m\n2026-01-31 23:59:00;1;2\n")?;
    let (_, said) = init(&agent, &["in/a.csv", "--set", "partitionBy=hour(at)"])?;
    assert!(said.contains("Partitions: hour(at)") && said.contains("read as UTC"), "{said}");
    assert_eq!(said.matches("has a title").count(), 1, "{said}");
    Ok(())
}

#[test]
fn csv_and_tsv() -> Result<()> {
    let content = "Orders;;\r\nzip;total;Order date\r\n01067;1.234,50;31.01.2026\r\n80331;9,99;01.02.2026";
    let rows = [
        json!({ "zip": "01067", "total": 1234.5, "Order date": "2026-01-31 00:00:00+00:00" }),
        json!({ "total": 9.99 }),
    ];
    check("orders.csv", content, &["CSV with semicolons", "day(Order date)"], &rows)?;
    let rows = [json!({ "time": TIME, "level": "INFO", "n": 1 })];
    check("export", "time\tlevel\tn\n2026-01-31 23:59:00\tINFO\t1\n", &["TSV", "read as UTC"], &rows)
}

#[test]
fn access_logs() -> Result<()> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(COMBINED.as_bytes())?;
    let row = json!({ "time": TIME, "status": 200, "path": "/a", "user_agent": "curl" });
    check(
        "access.log.2.gz",
        packed.finish()?,
        &["combined format", "day(time)"],
        std::slice::from_ref(&row),
    )?;
    check("access.log", COMBINED, &["combined format"], &[row])?;

    let content = format!("shop:443 {COMBINED} \"10.0.0.2\" rt=0.5 urt=\"0.1, 0.2\" HIT\n");
    let row = json!({
        "host": "shop", "client": "10.0.0.1", "forwarded_for": "10.0.0.2", "request_time": 0.5,
        "upstream_response_time": "0.1, 0.2", "extra_1": "HIT",
    });
    check("access.log", content, &["further fields"], &[row])?;
    let rows = [json!({ "extra": "0.1 a" }), json!({ "extra": "0.2" })];
    check("access.log", format!("{COMBINED} 0.1 a\n{COMBINED} 0.2\n"), &["called extra"], &rows)
}

#[test]
fn layouts_of_java_with_stack_traces() -> Result<()> {
    let trace = "java.io.IOException: no\n\tat a.B.c(B.java:1)";
    let logger = format!("{:40}", "a.B");
    for (head, time) in [
        ("2026-01-31 23:59:00,123 [main] WARN  a.B -".to_owned(), TIME_IN_MILLIS),
        ("2026-01-31 23:59:00,123 WARN a.B:".to_owned(), TIME_IN_MILLIS),
        ("23:59:00.123 [main] WARN  a.B -".to_owned(), "23:59:00.123"),
        (format!("2026-01-31 23:59:00.123  WARN 42 --- [           main] {logger} :"), TIME_IN_MILLIS),
        (
            format!("2026-02-01T00:59:00.123+01:00  WARN 42 --- [shop] [           main] {logger} :"),
            TIME_IN_MILLIS,
        ),
        ("[WARN ] 2026-01-31 23:59:00.123 [main] a.B -".to_owned(), TIME_IN_MILLIS),
    ] {
        let rows = [
            json!({ "time": time, "level": "WARN", "logger": "a.B", "message": "one, two", "stack_trace": null }),
            json!({ "message": "it failed", "stack_trace": trace }),
        ];
        check("app.log", format!("{head} one, two\n{head} it failed\n{trace}"), &["in the layout"], &rows)?;
    }
    Ok(())
}

#[test]
fn a_level_that_python_pads_leaves_no_spaces_in_the_message() -> Result<()> {
    let content = "2026-01-31 23:59:00,123 INFO     one\n2026-01-31 23:59:00,123 WARNING  two\n";
    let rows =
        [json!({ "level": "INFO", "message": "one" }), json!({ "level": "WARNING", "message": "two" })];
    check("app.log", content, &["%-8p"], &rows)
}

#[test]
fn an_error_log_of_nginx_takes_levels_that_the_sample_lacks() -> Result<()> {
    let agent = with_file("error.log", "2026/01/31 23:59:00 [error] 7#7: no\n")?;
    load(&agent, &["in/error.log"], &[json!({ "time": TIME, "level": "error", "message": "7#7: no" })])?;
    agent.append("in/error.log", "2026/01/31 23:59:01 [warn] 7#7: hm\n")?;
    agent.run_until_idle()?;
    assert!(agent.output("iceberg head")?.contains("warn"));
    Ok(())
}

#[test]
fn logfmt_syslog_and_plain_lines() -> Result<()> {
    let row = json!({ "time": TIME, "msg": "a, b", "took": 12 });
    check("app.log", "time=2026-01-31T23:59:00Z msg=\"a, b\" took=12", &["logfmt", "day(time)"], &[row])?;
    let row = json!({ "time": TIME, "host": "box", "app": "sshd", "message": "ERROR no" });
    check("syslog", "2026-01-31T23:59:00+00:00 box sshd[7]: ERROR no", &["syslog"], &[row])?;
    check("syslog", "Jan  1 00:00:01 box cron: ran\n", &["syslog", "no zone"], &[json!({ "app": "cron" })])?;
    let rows = [json!({ "body": "one, two" }), json!({ "body": "two, three" })];
    check("notes.txt", "one, two\ntwo, three", &["plain lines", "day(timestamp)"], &rows)
}

#[test]
fn container_logs() -> Result<()> {
    let cri = "2026-01-31T23:59:00Z stderr P a\n2026-01-31T23:59:00Z stderr F b\n";
    check(
        "0.log",
        cri,
        &["container's log with plain"],
        &[json!({ "time": TIME, "stream": "stderr", "body": "ab" })],
    )?;
    let docker = |line: &str| json!({ "log": format!("{line}\n"), "stream": "stdout", "time": "2026-01-31T23:59:00Z" });
    let row = json!({ "n": 1, "container_time": TIME });
    check("a-json.log", docker("{\"n\":1}").to_string(), &["container's log with JSON"], &[row])?;
    let row = json!({ "status": 200, "stream": "stdout" });
    check("a-json.log", docker(COMBINED).to_string(), &["container's log with an access log"], &[row])
}

#[test]
fn a_folder_or_a_pattern_takes_files_of_one_kind() -> Result<()> {
    let folder = || -> Result<Agent> {
        let agent = with_file("a.csv", "n,name\n1,x\n")?;
        agent.write("in/b.csv", "name,n\ny,2\n")?;
        agent.write("in/.hidden", "other")?;
        Ok(agent)
    };
    let agent = folder()?;
    let rows = [json!({ "n": 1, "source_file": agent.path("in/a.csv") }), json!({ "n": 2, "name": "y" })];
    load(&agent, &["in"], &rows)?;

    let agent = folder()?;
    agent.write("in/access.log", COMBINED)?;
    assert_refused(&agent, "in", "the files are not alike")?;
    load(&agent, &["i?/[a-b].c*"], &[json!({ "n": 1 }), json!({ "n": 2 })]).map(drop)
}

#[test]
fn any_character_in_a_path_means_itself() -> Result<()> {
    for name in [&b"a #b,${x}\\ (1)[2]*?+^$|\n\t'\"\xe2\x80\x9c\xe6\x97\xa5 "[..], b"caf\xe9", b"**"] {
        let (agent, name) = (Agent::new("")?, OsStr::from_bytes(name));
        let path = Path::new("in").join(name).join(name);
        agent.write(&path, "wanted\n")?;
        // What a wildcard in the folder or in the name would match.
        let longer = OsStr::from_bytes(&[name.as_bytes(), b"x"].concat()).to_owned();
        agent.write(path.with_file_name(&longer), "other\n")?;
        agent.write(Path::new("in").join(longer).join(name), "another\n")?;
        load(&agent, &[path], &[json!({ "body": "wanted" })])?;
    }
    Ok(())
}

#[test]
fn an_ambiguous_sample_is_refused_with_the_key_that_settles_it() -> Result<()> {
    let mixed = format!("{COMBINED}\n{{\"n\":1}}\n");
    for (name, content, key, setting, row) in [
        (
            "a.csv",
            &b"day,n\n03/04/2026,1\n"[..],
            "deserializer.dateOrder",
            "day_first",
            json!({ "day": "2026-04-03 00:00:00+00:00" }),
        ),
        ("a.csv", b"city,n\nK\xf6ln,1\n", "inputCharset", "windows-1252", json!({ "city": "Köln" })),
        ("a.csv", b"1,2\n", "deserializer.columns", "a,b", json!({ "a": 1, "b": 2 })),
        ("a.log", mixed.as_bytes(), "format", "json", json!({ "n": 1 })),
    ] {
        let (agent, path) = (with_file(name, content)?, format!("in/{name}"));
        assert_refused(&agent, &path, key)?;
        load(&agent, &[&path, "--set", &format!("{key}={setting}")], &[row])?;
    }
    Ok(())
}

#[test]
fn what_is_not_a_log_is_refused() -> Result<()> {
    assert_refused(&with_file("a", "\n")?, "in/a", "holds no text yet")?;
    assert_refused(&with_file("a", b"\x7fELF\x02\x01\x01\0\0\0")?, "in/a", "it is not text")?;
    assert_refused(&with_file("a", "x\ry\r")?, "in/a", "CR alone")?;
    assert_refused(&with_file("a", "x")?, "in/b", "cannot read in/b")?;
    assert_refused(&with_file("a", "x")?, "in/*.log", "there is no file to read")
}

#[test]
fn the_share_that_fits_comes_with_the_first_line_that_does_not() -> Result<()> {
    let agent = with_file("access.log", format!("{COMBINED}\n").repeat(9) + "junk\n")?;
    let said = load(&agent, &["in/access.log"], &vec![json!({ "status": 200 }); 9])?;
    assert!(
        said.contains("90% of the sample fits: 9 of 10 events") && said.contains("is line 10 of"),
        "{said}"
    );
    Ok(())
}

#[test]
fn configurations_that_are_saved_over_each_other_load_each_file_once() -> Result<()> {
    for more in [&[][..], &["--dir", "lake"]] {
        let agent = with_file("a.log", "one\n")?;
        agent.write("in/b.log", "two\n")?;
        for (path, body) in [("in/a.log", "one"), ("in/b.log", "two"), ("in/a.log", "one")] {
            assert_eq!(init(&agent, &[&[path], more].concat())?.0, 0);
            agent.run_until_idle()?;
            assert_rows(
                &objects(agent.output("iceberg head --format json")?.as_bytes())?,
                &[json!({ "body": body })],
            );
        }
    }
    Ok(())
}
