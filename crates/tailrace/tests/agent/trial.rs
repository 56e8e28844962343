//! `tailrace test` beside the agent: both get the same input, and must make the same of it.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tailrace_testkit::iceberg::config;
use tailrace_testkit::{Agent, Result, amend, free_port, prefixed, run, run_with_input, wait_for};

const SPOOLDIR: &str =
    "filegroups\npositionFile\nbatchSize\ntype = spooldir\nspoolDir = ${env:WORK}/in\nlastLineTimeout = 0\n";
const EVENTS: &str = "format\nschema = body string, headers map<string,string>";

/// An agent that writes to a table, with these changes to the keys of its source and its sink.
fn agent(source: &str, sink: &str) -> Result<Agent> {
    let agent = Agent::new(amend(&config(sink), &prefixed("agent.sources.src", source)))?;
    agent.mkdir("tmp")?;
    let temporary = agent.path("tmp");
    Ok(agent.env("TMPDIR", temporary))
}

pub fn objects(lines: &[u8]) -> Result<Vec<Value>> {
    Ok(serde_json::Deserializer::from_slice(lines).into_iter().collect::<Result<_, _>>()?)
}

/// What `test` says of a sample. It must leave every file as it was.
fn trial(agent: &Agent, sample: &[u8]) -> Result<Vec<Value>> {
    let path = agent.write("in/sample.log", sample)?;
    let files = || -> Result<Vec<_>> {
        agent.files("").into_iter().map(|file| Ok((std::fs::read(&file)?, file))).collect()
    };
    let before = files()?;
    let said = run(agent.command(["test", "-f", "flume.conf", "--format", "json"]).arg(path))?;
    assert!(files()? == before && agent.path("tmp").read_dir()?.next().is_none());
    objects(&said)
}

fn sink(outcome: &Value) -> &Value {
    &outcome["channels"][0]["sinks"][0]
}

fn sorted(values: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by_key(Value::to_string);
    values
}

/// Requires that the agent makes the rows and dead letters that `test` foresees, and returns what `test` said.
#[track_caller]
fn compare(agent: &Agent, sample: &[u8]) -> Result<Vec<Value>> {
    let outcomes = trial(agent, sample)?;
    let (mut rows, mut reasons) = (Vec::new(), Vec::new());
    for outcome in &outcomes {
        let at_sink = outcome.get("at_end").unwrap_or(sink(outcome));
        for stage in [outcome, at_sink].into_iter().chain(at_sink["results"].as_array().into_iter().flatten())
        {
            rows.extend(stage.get("row").cloned());
            reasons.extend(stage["dead_letter"].as_str());
        }
    }
    agent.run_until_idle()?;
    let written = objects(agent.output("iceberg head --rows 100 --format json")?.as_bytes())?;
    assert_eq!(sorted(rows), sorted(written));
    let letters = objects(agent.output("dead-letters show --format json")?.as_bytes())?;
    let mut stored: Vec<_> = letters.iter().filter_map(|letter| letter["reason"].as_str()).collect();
    stored.sort();
    reasons.sort();
    let agree = reasons.len() == stored.len() && reasons.iter().zip(&stored).all(|(a, b)| a.starts_with(b));
    assert!(agree, "{reasons:#?} {stored:#?}");
    Ok(outcomes)
}

/// Each outcome as `LINE BODY`.
fn events(outcomes: &[Value]) -> Vec<String> {
    outcomes.iter().map(|it| format!("{} {}", it["line"], it["body"].as_str().unwrap_or("-"))).collect()
}

#[test]
fn a_source_of_files_frames_the_sample_as_it_does_its_own_files() -> Result<()> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(b"a\nb\n")?;
    let utf16: Vec<u8> = "\u{feff}上\r\n海".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (long, packed) = ("x".repeat(64), packed.finish()?);
    let cri =
        "2026-01-01T00:00:00Z stdout P a\n2026-01-01T00:00:00Z stdout F b\n2026-01-01T00:00:01Z stderr F c\n";
    let multiline =
        "multiline.startPattern = ^2\nfileHeader = true\nbyteOffsetHeader = true\nheaders.f1.app = shop";
    let cases: [(String, Vec<u8>, &[&str]); 9] = [
        (multiline.into(), b"2 a\n at b\n2 c".into(), &["1 2 a\n at b", "3 2 c"]),
        ("containerFormat = auto".into(), cri.into(), &["1 ab", "3 c"]),
        ("maxLineBytes = 64".into(), format!("{long}y\nz\n").into(), &[&format!("1 {long}"), "1 y", "2 z"]),
        ("inputCharset = ISO-8859-1".into(), b"f\xfcr\n".into(), &["1 für"]),
        (String::new(), utf16.clone(), &["1 上", "2 海"]),
        (String::new(), packed, &["1 a", "2 b"]),
        (format!("{SPOOLDIR}basenameHeader = true\nfileHeader = true"), utf16, &["1 上", "2 海"]),
        (format!("{SPOOLDIR}deserializer = BLOB\ndeletePolicy = immediate"), b"a\nb\n".into(), &["1 a\nb\n"]),
        (
            "filegroups\npositionFile\ntype = exec\ncommand = cat in/sample.log".into(),
            b"a\rb\nc".into(),
            &["1 a", "1 b", "2 c"],
        ),
    ];
    for (source, sample, expected) in cases {
        assert_eq!(events(&compare(&agent(&source, EVENTS)?, &sample)?), expected, "{source}");
    }
    Ok(())
}

#[test]
fn records_and_lines_of_a_format_are_the_agents_rows() -> Result<()> {
    let csv = "Title\nn,note\n1,\"a\nb\"\n2,c,stray\n3,d\n";
    let cases: [(&str, &str, &[u64]); 2] =
        [("CSV", csv, &[3, 5, 6]), ("JSON", "[\n{\"n\":1},\n\n{\"n\":\n2}]", &[2, 4])];
    for source in ["", SPOOLDIR] {
        for (deserializer, sample, lines) in cases {
            let agent = agent(&format!("{source}deserializer = {deserializer}"), "schema")?;
            let outcomes = compare(&agent, sample.as_bytes())?;
            assert_eq!(outcomes.iter().map(|it| it["line"].as_u64().unwrap()).collect::<Vec<_>>(), lines);
        }
    }
    let agent = agent("multiline.startPattern = ^[0-9]", "schema\nformat = log4j\nlogFormat = %d %p %m%n")?;
    let outcomes =
        compare(&agent, b"2026-01-31 23:59:00,123 WARN no\njava.lang.Error\n\tat a.B.c(B.java:1)\n7 junk")?;
    assert_eq!(sink(&outcomes[0])["columns_from"], "configuration");
    assert!(sink(&outcomes[1])["dead_letter"].to_string().contains("column 1"));
    Ok(())
}

#[test]
fn a_listener_parses_the_sample_as_a_clients_messages() -> Result<()> {
    let source = format!(
        "filegroups\npositionFile\nbatchSize\ntype = syslogtcp\nhost = 127.0.0.1\nport = {}",
        free_port()?
    );
    let outcomes =
        trial(&agent(&source, EVENTS)?, b"<34>Oct 11 22:14:15 web one\n<34>Oct 11 22:14:15 db two")?;
    assert_eq!(events(&outcomes), ["1 one", "2 two"]);
    assert_eq!(outcomes[1]["headers"]["host"], "db");
    Ok(())
}

#[test]
fn slow_input_is_answered_as_it_comes_and_each_event_once() -> Result<()> {
    let exec = "filegroups\npositionFile\ntype = exec\ncommand = touch ran";
    let lines = (["a\n", "b\n", "c"], &["1 a", "2 b", "3 c"]);
    let records = (["2 a\n at b\n2 c\n", "2 d\n", ""], &["1 2 a\n at b", "3 2 c", "4 2 d"]);
    let table =
        (["n,m\n1,2\n", "3,4\n", "5,6"], &[r#"2 {"n":1,"m":2}"#, r#"3 {"n":3,"m":4}"#, r#"4 {"n":5,"m":6}"#]);
    for (source, (pieces, expected)) in [
        ("", lines),
        (SPOOLDIR, lines),
        (exec, lines),
        ("multiline.startPattern = ^2", records),
        ("deserializer = CSV", table),
    ] {
        let agent = agent(source, EVENTS)?;
        let mut command = agent.command(["test", "-f", "flume.conf", "--format", "json"]);
        let mut child = command.stdin(Stdio::piped()).stdout(File::create(agent.path("said"))?).spawn()?;
        let mut input = child.stdin.take().unwrap();
        for (answers, piece) in pieces.into_iter().enumerate() {
            wait_for("an answer", || agent.read("said").is_ok_and(|said| said.lines().count() >= answers))?;
            input.write_all(piece.as_bytes())?;
        }
        drop(input);
        assert!(child.wait()?.success() && !agent.path("ran").exists());
        assert_eq!(events(&objects(agent.read("said")?.as_bytes())?), expected, "{source}");
    }
    Ok(())
}

#[test]
fn a_secret_with_a_quote_is_masked_in_a_row() -> Result<()> {
    let keys = format!("{EVENTS}\nuri = http://127.0.0.1:{}\ntoken = ${{env:TOKEN}}", free_port()?);
    let (agent, secret) = (agent("", &keys)?, r#"open"sesame\7"#);
    let mut command = agent.command(["test", "-f", "flume.conf"]);
    let text = String::from_utf8(run_with_input(command.env("TOKEN", secret), secret.as_bytes())?)?;
    assert!(text.contains(r#"= "****""#) && !text.contains("sesame"), "{text}");
    Ok(())
}

#[test]
fn rows_have_inferred_columns_and_then_those_of_the_table() -> Result<()> {
    let agent = agent("", "schema\npartitionBy = day(ts)")?;
    let first = "{\"ts\":\"2026-01-31 23:00:00\",\"n\":3}\nnot json\n{\"ts\":1769900400,\"n\":4}\n";
    let outcomes = compare(&agent, first.as_bytes())?;
    let row = sink(&outcomes[0]);
    assert_eq!(
        (&row["columns_from"], &row["remark"]),
        (&json!("sample"), &json!("the table does not exist yet"))
    );
    assert_eq!(
        row["columns"],
        json!([{ "name": "ts", "type": "timestamptz" }, { "name": "n", "type": "long" }])
    );
    assert!(sink(&outcomes[1])["dead_letter"].is_string());

    let later = &trial(&agent, b"{\"n\":2.5}")?[0];
    assert_eq!(sink(later)["columns_from"], "table");
    assert_eq!(sink(later)["row"], json!({ "ts": null, "n": null, "n__double": 2.5 }));
    let text = run_with_input(&mut agent.command(["test", "-f", "flume.conf"]), b"{\"n\":1}\n{\"n\":2}")?;
    let text = String::from_utf8(text)?;
    assert_eq!(text.matches("(the columns are those of the existing table)").count(), 1, "{text}");
    assert!(text.ends_with("      n   long        = 2\n"), "{text}");
    Ok(())
}

#[test]
fn a_catalog_that_cannot_be_reached_gets_a_remark() -> Result<()> {
    let keys = format!("uri = thrift://127.0.0.1:{}\nschema = n int", free_port()?);
    let outcomes = trial(&agent("", &keys)?, b"{\"n\":1}\n{\"n\":\"x\"}")?;
    let fits = sink(&outcomes[0]);
    assert_eq!((&fits["columns_from"], &fits["row"]), (&json!("configuration"), &json!({ "n": 1 })));
    assert!(fits["remark"].to_string().contains("the table cannot be read"), "{fits}");
    assert!(sink(&outcomes[1])["dead_letter"].to_string().contains("not a whole number"));
    Ok(())
}

#[cfg(all(feature = "script", feature = "stateful"))]
#[test]
fn a_sinks_interceptors_run() -> Result<()> {
    let keys = "schema\ninterceptors = once double\ninterceptors.once.type = dedup\ninterceptors.once.field = n\n\
        interceptors.double.type = script\n\
        interceptors.double.source = .body = encode_json({\"n\": 2 * to_int!(parse_json!(.body).n)})";
    let outcomes = compare(&agent("", keys)?, b"{\"n\":1}\n{\"n\":1}\n{\"n\":\"many\"}\n")?;
    assert_eq!(sink(&outcomes[0])["event"]["body"], "{\"n\":2}");
    assert_eq!(sink(&outcomes[1]), &json!({ "name": "sink", "dropped_by": "once" }));
    assert!(sink(&outcomes[2])["dead_letter"].to_string().contains("many"), "{outcomes:#?}");

    let keys = "schema\ninterceptors = w\ninterceptors.w.type = window\ninterceptors.w.size = 1s\n\
        interceptors.w.allowedLateness = 0s\ninterceptors.w.timeField = t\ninterceptors.w.closeAtIdle = true";
    let outcomes = compare(&agent("", keys)?, b"{\"t\":1000}\n{\"t\":1500}\n{\"t\":2500}\n")?;
    assert_eq!(sink(&outcomes[0])["merged_by"], "w");
    assert_eq!(sink(&outcomes[2])["results"][0]["row"]["count"], 2);
    assert_eq!(outcomes[3]["at_end"]["results"][0]["row"]["count"], 1);
    Ok(())
}

#[cfg(feature = "script")]
#[test]
fn a_scripts_own_error_is_shown_whatever_becomes_of_the_event() -> Result<()> {
    for (on_error, field) in [("deadLetter", "dead_letter"), ("drop", "failures"), ("pass", "failures")] {
        let keys = format!(
            "interceptors = s\ninterceptors.s.type = script\ninterceptors.s.onError = {on_error}\n\
             interceptors.s.source = .body = to_int!(.body)"
        );
        let outcomes = compare(&agent(&keys, EVENTS)?, b"seven\n8\n")?;
        assert!(outcomes[0][field].to_string().contains("seven"), "{outcomes:#?}");
        assert_eq!(outcomes[1].get(field), None);
    }
    Ok(())
}

#[test]
fn a_file_format_says_what_it_cannot_hold() -> Result<()> {
    let keys = "warehouse\ntable\nformat\nschema\ntype = file_roll\nsink.directory = ${env:WORK}/out\n\
        sink.serializer = org.apache.flume.sink.hdfs.AvroEventSerializer$Builder";
    let outcomes = trial(&agent("", keys)?, b"x\n")?;
    assert!(sink(&outcomes[0])["dead_letter"].to_string().contains("schema"), "{outcomes:#?}");
    Ok(())
}

#[test]
fn a_sample_that_the_source_would_set_aside_fails_after_its_good_events() -> Result<()> {
    let agent = agent(&format!("{SPOOLDIR}decodeErrorPolicy = FAIL"), EVENTS)?;
    let sample = agent.write("in/sample.log", b"good\n\xff\n")?;
    let output = agent.command(["test", "-f", "flume.conf"]).arg(sample).output()?;
    let [said, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(said.starts_with("line 1: good") && output.status.code() == Some(1), "{said}");
    assert!(error.contains("in/sample.log"), "{error}");
    assert!(error.contains("check inputCharset") && error.contains("set such a file aside"), "{error}");
    Ok(())
}
