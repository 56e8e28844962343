//! Parquet and ORC files as PyArrow reads them, and their partitions in a real metastore.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, thread};

use serde_json::{Value, json};
use tailrace_testkit::catalogs::{Hive, HiveVersion};
use tailrace_testkit::columnar::{self, NewTable};
use tailrace_testkit::hdfs::Hdfs;
use tailrace_testkit::{Agent, BASELINE, Result, amend, is_hidden, prefixed, workload};

const FILE_TYPES: [&str; 2] = ["Parquet", "ORC"];

/// The reference flow as JSON into `file_type`, with its default rolls and with these keys of the sink.
fn config(file_type: &str, keys: &str) -> String {
    let own = format!("hdfs.roll\nhdfs.fileType = {file_type}\nformat = json");
    amend(&amend(BASELINE, &prefixed("agent.sinks.sink", &own)), &prefixed("agent.sinks.sink", keys))
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// The same object with a null in each field.
fn nulls(row: &Value) -> Value {
    row.as_object().into_iter().flatten().map(|(name, _)| (name.clone(), Value::Null)).collect()
}

#[test]
fn every_type_reads_back_field_for_field() -> Result<()> {
    let schema = "schema = ok boolean, i int, l long, f float, d double, small decimal(5,2), wide decimal(38,10), \
        s string, b binary, x fixed(2), u uuid, day date, t time, wall timestamp, at timestamptz, \
        old timestamptz, tags list<string>, m map<string,long>, deep struct<a int, b list<struct<c timestamptz>>>";
    let event = json!({
        "ok": true, "i": i32::MIN, "l": i64::MAX, "f": 1.5, "d": -0.1, "small": "-0.05",
        "wide": "1234567890123456789012345678.0123456789", "s": "é\n", "b": "AP8=", "x": "AQI=",
        "u": "00010203-0405-0607-0809-0a0b0c0d0e0f", "day": "1969-07-20", "t": "23:59:00.500000",
        "wall": "2026-01-31T23:59:00.000100", "at": "2026-02-01T01:59:00.5+02:00", "old": "1901-02-03T04:05:06.789012Z",
        "tags": ["a", null], "m": {"k": 7}, "deep": {"a": null, "b": [{"c": "2014-12-31T23:59:59.9Z"}, null]},
    });
    let mut row = event.clone();
    let spelled = json!({
        "b": "00ff", "x": "0102", "u": "000102030405060708090a0b0c0d0e0f", "at": "2026-01-31T23:59:00.500000",
        "old": "1901-02-03T04:05:06.789012", "m": [["k", 7]],
        "deep": {"a": null, "b": [{"c": "2014-12-31T23:59:59.900000"}, null]},
    });
    row.as_object_mut().unwrap().extend(spelled.as_object().unwrap().clone());
    for file_type in FILE_TYPES {
        let agent = Agent::new(config(file_type, schema))?;
        agent.write("in/access.log", lines(&[event.clone(), json!({}), event.clone()]))?;
        agent.run_until_idle()?;
        if file_type == "ORC" {
            row["t"] = json!(86_340_500_000_i64);
        }
        assert_eq!(
            columnar::rows(&agent.path("out"))?,
            [row.clone(), nulls(&row), row.clone()],
            "{file_type}"
        );
    }
    Ok(())
}

/// Kills an agent that has committed rows, and lets the next finish its file and write more.
fn deliver_over_a_kill(agent: &Agent) -> Result<()> {
    let append = |lines: std::ops::Range<u64>| {
        agent.append("in/access.log", lines.map(|seq| workload::json_line(seq) + "\n").collect::<String>())
    };
    append(0..1000)?;
    let mut running = agent.start()?;
    let has_committed = || agent.status().is_ok_and(|status| status["sinks"]["sink"]["delivered"] == 1000);
    running.wait_for("a commit", has_committed)?;
    append(1000..2000)?;
    running.kill()?;
    agent.run_until_idle().map(drop)
}

fn assert_each_row_once(agent: &Agent) -> Result<()> {
    let rows = columnar::rows(&agent.path("out"))?;
    assert!(rows.iter().map(|row| row["seq"].as_u64()).eq((0..2000).map(Some)), "{} rows", rows.len());
    assert_eq!(rows[1999], serde_json::from_str::<Value>(&workload::json_line(1999))?);
    Ok(())
}

#[test]
fn orc_files_on_hdfs_survive_a_kill() -> Result<()> {
    let hdfs = Hdfs::shared()?;
    let keys = format!("hdfs.path = {}\nhdfs.rollCount = 700", hdfs.url("/columnar"));
    let agent = Agent::new(config("ORC", &keys))?.env("HADOOP_CONF_DIR", hdfs.conf_dir());
    deliver_over_a_kill(&agent)?;
    hdfs.download("/columnar", &agent.path("out"))?;
    assert_each_row_once(&agent)
}

#[cfg(feature = "s3")]
#[test]
fn parquet_files_on_s3_survive_a_kill() -> Result<()> {
    use tailrace_testkit::s3::{S3, Server};

    let s3 = S3::shared(Server::Minio)?;
    let access = tailrace_testkit::key_lines(&s3.sink_keys());
    let keys = format!("{access}\nhdfs.path = s3a://{}/columnar\nhdfs.rollCount = 700", S3::BUCKET);
    let agent = Agent::new(config("Parquet", &keys))?;
    deliver_over_a_kill(&agent)?;
    assert!(agent.files("state/data/s3").is_empty());
    s3.download("columnar/", &agent.path("out"))?;
    assert_each_row_once(&agent)
}

/// The URI of a relay to the metastore. It hangs up on new connections while `is_up` is false.
fn relay(hive: &Hive, is_up: Arc<AtomicBool>) -> Result<String> {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0")?, hive.uri().replace("thrift://", ""));
    let uri = format!("thrift://{}", listener.local_addr()?);
    thread::spawn(move || -> Result<()> {
        for client in listener.incoming().filter(|_| is_up.load(Ordering::SeqCst)) {
            let (client, server) = (client?, TcpStream::connect(&server)?);
            for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
                thread::spawn(move || {
                    io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write))
                });
            }
        }
        Ok(())
    });
    Ok(uri)
}

/// Gives events the header `app` from their field of that name.
const APP_HEADER: &str = "agent.sources.src.interceptors = app
    agent.sources.src.interceptors.app.type = regex_extractor
    agent.sources.src.interceptors.app.regex = \"app\":\"([^\"]*)\"
    agent.sources.src.interceptors.app.serializers = s
    agent.sources.src.interceptors.app.serializers.s.name = app";

fn fill_a_table(hive: &Hive, file_type: &str) -> Result<()> {
    let (name, is_up) = (file_type.to_lowercase(), Arc::new(AtomicBool::new(true)));
    let keys = format!(
        "hive.table = default.{name}\nhdfs.path = file://${{env:WORK}}/out/site=7/app=%{{app}}\nhdfs.rollCount = 1"
    );
    let agent = Agent::new(amend(&config(file_type, &keys), APP_HEADER))?;
    let site =
        format!("<c><property name='hive.metastore.uris' value='{}'/></c>", relay(hive, is_up.clone())?);
    agent.write("hive/hive-site.xml", site)?;
    let (location, conf) = (format!("file://{}", agent.path("out").display()), agent.path("hive"));
    let agent = agent.env("HIVE_CONF_DIR", conf);
    let columns =
        "n tinyint; m smallint; code varchar(3); price decimal(5,2); at timestamp; seen array<timestamp>";
    let partition_keys = "site int; app string";
    let table = NewTable {
        name: &name,
        file_type,
        location: &location,
        columns,
        partition_keys,
        ..NewTable::default()
    };
    columnar::create_tables(hive, &[table])?;
    let event = |app: &str, code: &str| {
        let at = "2026-01-31T23:59:00.5Z";
        json!({"app": app, "N": -3, "m": 300, "code": code, "price": -1.5, "at": at, "seen": [null, "1901-02-03T04:05:06Z"]})
    };
    let published = || agent.files("out").iter().filter(|file| !is_hidden(file)).count();

    agent.write("in/access.log", lines(&[event("web", "abc"), event("web", "too long")]))?;
    let preview =
        String::from_utf8(agent.command(["test", "-f", "flume.conf", "in/access.log"]).output()?.stdout)?;
    assert!(preview.contains("decimal(5,2)") && preview.contains("field \"code\""), "{preview}");
    let mut running = agent.start()?;
    running
        .wait_for("a partition", || columnar::partitions(hive, &name).is_ok_and(|found| found.len() == 1))?;
    // Files are published while the metastore is down, and the agent dies before it can register them.
    is_up.store(false, Ordering::SeqCst);
    agent.append("in/access.log", lines(&[event("a/b:c%", "abc"), event("", "abc")]))?;
    running.wait_for("files in new folders", || published() == 3)?;
    running.wait_for_log("the files are safe, and the sink tries again")?;
    running.kill()?;
    is_up.store(true, Ordering::SeqCst);
    agent.run_until_idle()?;

    let partition = |value: &str, folder: &str| {
        (
            vec!["7".to_owned(), value.to_owned()],
            format!("file:{}/site=7/app={folder}", agent.path("out").display()),
        )
    };
    let default = "__HIVE_DEFAULT_PARTITION__";
    let expected =
        [partition(default, default), partition("a/b:c%", "a%2Fb%3Ac%25"), partition("web", "web")];
    assert_eq!(columnar::partitions(hive, &name)?, expected);
    let at = "2026-01-31T23:59:00.500000";
    let row = json!({"n": -3, "m": 300, "code": "abc", "price": "-1.50", "at": at, "seen": [null, "1901-02-03T04:05:06"]});
    assert_eq!(columnar::rows(&agent.path("out"))?, [row.clone(), row.clone(), row]);
    assert!(agent.output("dead-letters list")?.contains("field \"code\""));
    Ok(())
}

fn refuse_tables(hive: &Hive) -> Result<()> {
    let agent = Agent::new(BASELINE)?;
    agent.write("in/access.log", "{}\n")?;
    let location = format!("file://{}", agent.path("out").display());
    let plain = NewTable {
        name: "plain",
        file_type: "ORC",
        location: &location,
        columns: "n int",
        ..NewTable::default()
    };
    let daily = NewTable { name: "daily", partition_keys: "dt date", ..plain };
    columnar::create_tables(
        hive,
        &[plain, daily, NewTable { name: "acid", is_transactional: true, ..plain }],
    )?;
    let keys = |table: &str| format!("hive.metastore = {}\nhive.table = {table}", hive.uri());
    for (table, file_type, reason) in [
        ("absent", "ORC", "has no such table"),
        ("acid", "ORC", "it is transactional (ACID)"),
        ("plain", "Parquet", "set hdfs.fileType = ORC"),
        ("daily", "ORC", "/out/dt=VALUE"),
    ] {
        agent.configure(config(file_type, &keys(table)))?;
        let mut running = agent.start()?;
        running.wait_for_log(reason)?;
        running.kill()?;
    }
    // The event has waited in the channel.
    agent.configure(config("ORC", &keys("plain")))?;
    agent.run_until_idle()?;
    assert_eq!(columnar::rows(&agent.path("out"))?, [json!({"n": null})]);
    Ok(())
}

#[test]
fn hive_3_gives_the_columns_and_gets_every_partition() -> Result<()> {
    let hive = Hive::start(HiveVersion::V3)?;
    fill_a_table(&hive, "Parquet")?;
    refuse_tables(&hive)
}

#[test]
fn hive_4_gives_the_columns_and_gets_every_partition() -> Result<()> {
    fill_a_table(&Hive::start(HiveVersion::V4)?, "ORC")
}
