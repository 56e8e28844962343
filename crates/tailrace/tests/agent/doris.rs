//! The doris sink against a model of Doris. No real server is involved.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use tailrace_conformance::Subject;
use tailrace_core::channel::{Channel, Deposit, Proposal, Resumed};
use tailrace_core::plan::SinkPlan;
use tailrace_core::sink::{Checkpoint, Intent, Outcome, Sink};
use tailrace_core::testing::{MemoryRecorder, NoReplay, SimHost, configure, sink_context};
use tailrace_core::trial::{Columns, Row};
use tailrace_core::{Batch, BatchBuilder, Counts, Fate};
use tailrace_disk::OsDisk;
use tailrace_testkit::doris::Doris;
use tailrace_testkit::{Agent, Audit, BASELINE, Result, Signal, amend, key_lines, prefixed, workload};

use crate::monitoring::probe::{ask, start_monitored, status_when};

const COLUMNS: [&str; 4] = ["seq BIGINT NOT NULL", "name VARCHAR(4)", "at DATETIMEV2", "doc VARIANT"];

fn plan(doris: &Doris, keys: &[(&str, &str)]) -> Result<SinkPlan> {
    let own = doris.keys();
    let own = own.iter().map(|(key, value)| (*key, value.as_str()));
    let keys: Vec<_> = own.chain([("format", "json")]).chain(keys.iter().copied()).collect();
    Ok(configure(&tailrace_doris::COMPONENT, &keys)?)
}

fn open(doris: &Doris, keys: &[(&str, &str)]) -> Result<Box<dyn Sink>> {
    Ok((plan(doris, keys)?.open)(sink_context(SimHost::new(1)))?)
}

fn prepare(sink: &mut dyn Sink, bodies: &[&str], recorder: &mut MemoryRecorder) -> Result<Intent> {
    sink.write(&Batch::of(bodies), recorder)?;
    let checkpoint = Checkpoint { number: 1, ..Checkpoint::default() };
    Ok(Intent { prepared: sink.prepare(&checkpoint, false, recorder)?, checkpoint })
}

fn numbers(doris: &Doris) -> Vec<u64> {
    doris.with_rows(|rows| rows.iter().filter_map(|row| row["seq"].as_u64()).collect())
}

struct Conforming(Doris, &'static str);

impl Subject for Conforming {
    fn plan(&mut self) -> tailrace_conformance::Result<SinkPlan> {
        Ok(plan(&self.0, &[("exactlyOnce", self.1)])?)
    }

    fn bad_event(&self, batch: &mut BatchBuilder) {
        batch.push(br#"{"seq":9999,"name":"too long"}"#);
    }

    fn delivered(&mut self) -> tailrace_conformance::Result<Vec<u64>> {
        Ok(numbers(&self.0))
    }

    fn take_down(&mut self) -> tailrace_conformance::Result {
        self.0.set_down(true);
        Ok(())
    }

    fn bring_up(&mut self) -> tailrace_conformance::Result {
        self.0.set_down(false);
        Ok(())
    }
}

#[test]
fn a_stated_null_is_sent_and_a_missing_field_is_left_to_the_default() -> Result<()> {
    for (as_missing, expected) in [("false", r#"{"name":null,"seq":1}"#), ("true", r#"{"seq":1}"#)] {
        let (doris, mut recorder) = (Doris::start(&COLUMNS)?, MemoryRecorder::default());
        let mut sink = open(&doris, &[("nullAsMissing", as_missing)])?;
        let intent = prepare(&mut *sink, &[r#"{"seq":1,"name":null}"#], &mut recorder)?;
        sink.commit(&intent)?;
        let expected: serde_json::Value = serde_json::from_str(expected)?;
        assert_eq!(doris.with_rows(|rows| rows.to_vec()), [expected]);
    }
    Ok(())
}

#[test]
fn a_registry_that_fails_in_the_middle_of_a_batch_loses_and_repeats_nothing() -> Result<()> {
    for exactly_once in ["true", "false"] {
        let registry = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}", registry.local_addr()?);
        std::thread::spawn(move || {
            let schema = r#"{"type":"record","name":"R","fields":[{"name":"seq","type":"long"}]}"#;
            let body = serde_json::json!({ "schema": schema }).to_string();
            for (at, mut stream) in registry.incoming().flatten().enumerate() {
                _ = BufReader::new(&stream).lines().map_while(std::io::Result::ok).find(String::is_empty);
                let (status, length) = (if at == 1 { 503 } else { 200 }, body.len());
                _ = write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {length}\r\n\r\n{body}");
            }
        });
        let (doris, mut recorder) = (Doris::start(&COLUMNS)?, MemoryRecorder::default());
        let keys = [("format", "avro"), ("schemaRegistry.url", &url), ("exactlyOnce", exactly_once)];
        let bodies = ["\0\0\0\0\x01\x02", "\0\0\0\0\x02\x04"];
        let error = open(&doris, &keys)?.write(&Batch::of(bodies), &mut recorder).unwrap_err();
        assert!(error.is_retryable(), "{error}");

        let mut sink = open(&doris, &keys)?;
        let intent = prepare(&mut *sink, &bodies, &mut recorder)?;
        sink.commit(&intent)?;
        assert_eq!((numbers(&doris), recorder.rejected.len()), (vec![1, 2], 0));
    }
    Ok(())
}

#[test]
fn a_null_for_a_column_that_takes_none_is_rejected_with_the_remedy() -> Result<()> {
    let doris = Doris::start(&["seq BIGINT NOT NULL", "name VARCHAR(4) NOT NULL"])?;
    let (mut sink, mut recorder) = (open(&doris, &[])?, MemoryRecorder::default());
    let events = [r#"{"seq":1,"name":null}"#, r#"{"seq":2,"name":"b"}"#];
    let intent = prepare(&mut *sink, &events, &mut recorder)?;
    sink.commit(&intent)?;
    assert_eq!(doris.with_rows(|rows| rows.to_vec()), [serde_json::json!({"seq": 2, "name": "b"})]);
    let [(_, reason)] = &recorder.rejected[..] else { panic!("one event should be rejected") };
    assert!(reason.contains(r#""name" is null"#) && reason.contains("nullAsMissing"));

    // Only Doris can tell what an expression makes of the null.
    let mut sink = open(&doris, &[("properties.columns", "seq, name, name = ifnull(name, '')")])?;
    sink.write(&Batch::of(events), &mut recorder)?;
    assert_eq!(recorder.rejected.len(), 1);
    Ok(())
}

#[test]
fn a_preview_has_the_tables_columns_and_loads_nothing() -> Result<()> {
    let (doris, batch) = (Doris::start(&COLUMNS)?, Batch::of([r#"{"seq":"1","other":2}"#]));
    let preview = || -> Result<_> {
        let mut previewer = plan(&doris, &[])?.previewer.unwrap()(&*SimHost::new(1));
        let preview = previewer.preview(&batch.iter().collect::<Vec<_>>(), 0).remove(0);
        let Row::Cells(cells) = preview.row else { panic!("{preview:?}") };
        let cells: Vec<_> = cells.iter().map(|cell| format!("{} {}", cell.column, cell.json)).collect();
        Ok((preview.columns, preview.remark.is_some(), cells.join(", ")))
    };
    assert_eq!(preview()?, (Columns::Table, false, "seq 1, name null, at null, doc null".into()));
    doris.set_down(true);
    assert_eq!(preview()?, (Columns::Sample, true, "seq \"1\", other 2".into()));
    assert_eq!(doris.loads(), 0);
    Ok(())
}

#[test]
fn conforms() -> Result<()> {
    for exactly_once in ["true", "false"] {
        tailrace_conformance::check(&mut Conforming(Doris::start(&COLUMNS)?, exactly_once)).unwrap();
    }
    Ok(())
}

#[test]
fn filtered_rows_are_found_and_the_rest_commit_together() -> Result<()> {
    let (doris, mut recorder) = (Doris::start(&COLUMNS)?, MemoryRecorder::default());
    let mut sink = open(&doris, &[])?;
    let bodies = [
        r#"{"seq":1,"at":"2026-01-01T01:00:00+01:00","doc":{"a":[1]}}"#,
        "{}",
        r#"{"seq":2}"#,
        r#"{"seq":3,"name":"longer"}"#,
        "no",
    ];
    let intent = prepare(&mut *sink, &bodies, &mut recorder)?;
    assert_eq!((numbers(&doris), doris.open_transactions()), (vec![], 1));
    sink.commit(&intent)?;
    let expected =
        serde_json::json!([{"seq": 1, "at": "2026-01-01 00:00:00", "doc": {"a": [1]}}, {"seq": 2}]);
    assert_eq!(doris.with_rows(|rows| serde_json::Value::from(rows)), expected);
    let rejected: Vec<_> = recorder.rejected.iter().map(|(body, _)| &body[..]).collect();
    assert_eq!(rejected, [bodies[4], bodies[1], bodies[3]].map(str::as_bytes));
    Ok(())
}

#[test]
fn a_row_that_a_proxy_finds_too_large_is_a_dead_letter() -> Result<()> {
    let (doris, mut recorder) = (Doris::start(&COLUMNS)?, MemoryRecorder::default());
    doris.limit_loads(1000);
    let mut sink = open(&doris, &[])?;
    let large = format!(r#"{{"seq":2,"doc":"{}"}}"#, "x".repeat(1000));
    let intent = prepare(&mut *sink, &[r#"{"seq":1}"#, &large, r#"{"seq":3}"#], &mut recorder)?;
    sink.commit(&intent)?;
    assert_eq!(numbers(&doris), [1, 3]);
    assert!(
        matches!(&recorder.rejected[..], [(body, why)] if body == large.as_bytes() && why.contains("413"))
    );

    let error = prepare(&mut *sink, &[r#"{"seq":4}"#; 200], &mut recorder).unwrap_err();
    assert!(error.to_string().contains("lower batchBytes"), "{error}");
    assert_eq!((recorder.rejected.len(), doris.open_transactions()), (1, 0));
    Ok(())
}

#[test]
fn a_column_called_rest_keeps_the_fields_that_have_no_other() -> Result<()> {
    let rest = serde_json::json!({"late": {"a": [1]}, "seq": 1});
    for (column, expected) in [("_rest STRING", rest.to_string().into()), ("_rest JSON", rest)] {
        let doris = Doris::start(&["seq BIGINT", column])?;
        let (mut sink, mut recorder) = (open(&doris, &[])?, MemoryRecorder::default());
        let bodies = [r#"{"late":{"a":[1]},"seq":1,"seq":2}"#, r#"{"seq":3}"#];
        let intent = prepare(&mut *sink, &bodies, &mut recorder)?;
        sink.commit(&intent)?;
        let expected = serde_json::json!([{"seq": 2, "_rest": expected}, {"seq": 3}]);
        assert_eq!(doris.with_rows(|rows| serde_json::Value::from(rows)), expected);
    }
    Ok(())
}

#[test]
fn a_load_left_without_an_intent_is_aborted() -> Result<()> {
    let (doris, recorder) = (Doris::start(&COLUMNS)?, &mut MemoryRecorder::default());
    prepare(&mut *open(&doris, &[])?, &[r#"{"seq":1}"#], recorder)?;
    let mut sink = open(&doris, &[])?;
    let intent = prepare(&mut *sink, &[r#"{"seq":1}"#, r#"{"seq":2}"#], recorder)?;
    sink.commit(&intent)?;
    assert_eq!((numbers(&doris), doris.open_transactions()), (vec![1, 2], 0));
    Ok(())
}

#[test]
fn plain_loads_under_one_checkpoint_number_have_labels_of_their_own() -> Result<()> {
    let doris = Doris::start(&COLUMNS)?;
    let mut sink = open(&doris, &[("exactlyOnce", "false")])?;
    for body in [r#"{"seq":1}"#, r#"{"seq":2}"#] {
        prepare(&mut *sink, &[body], &mut MemoryRecorder::default())?;
    }
    assert_eq!((numbers(&doris), doris.refused_labels()), (vec![1, 2], 0));
    Ok(())
}

#[test]
fn a_commit_that_timed_out_is_taken_again_and_a_forgotten_one_needs_a_person() -> Result<()> {
    let doris = Doris::start(&COLUMNS)?;
    let mut sink = open(&doris, &[])?;
    let intent = prepare(&mut *sink, &[r#"{"seq":1}"#], &mut MemoryRecorder::default())?;
    doris.time_out();
    assert!(sink.commit(&intent).unwrap_err().is_retryable());
    assert_eq!(open(&doris, &[])?.resolve(&intent, &mut NoReplay)?, Outcome::Aborted);
    doris.forget();
    let error = open(&doris, &[])?.resolve(&intent, &mut NoReplay).unwrap_err();
    assert!(!error.is_retryable() && error.to_string().contains("forgottenCommit = resend"), "{error}");
    for (word, outcome) in [("resend", Outcome::Aborted), ("skip", Outcome::Committed)] {
        assert_eq!(open(&doris, &[("forgottenCommit", word)])?.resolve(&intent, &mut NoReplay)?, outcome);
    }
    Ok(())
}

/// An agent whose sink has a commit of two events in doubt, which Doris has forgotten.
fn with_forgotten_commit(doris: &Doris, changes: &str) -> Result<Agent> {
    let keys: String =
        doris.keys().iter().map(|(key, value)| format!("agent.sinks.sink.{key} = {value}\n")).collect();
    let sink = format!(
        "agent.sinks.sink.\nagent.sinks.sink.type = doris\nagent.sinks.sink.channel = ch
        agent.sinks.sink.format = json\n{keys}{changes}"
    );
    let agent = Agent::new(amend(BASELINE, &sink))?;
    agent.mkdir("in")?;
    leave_intent(&agent, doris, &[r#"{"seq":1}"#, r#"{"seq":2}"#])?;
    doris.time_out();
    doris.forget();
    Ok(agent)
}

#[test]
fn a_forgotten_commit_can_be_resolved_by_hand_while_the_agent_runs() -> Result<()> {
    let doris = Doris::start(&COLUMNS)?;
    let listener = "agent.sources = src net\nagent.sources.net.type = netcat\nagent.sources.net.channels = ch
        agent.sources.net.bind = 127.0.0.1\nagent.sources.net.port = 0";
    let agent = with_forgotten_commit(&doris, listener)?;
    let mut running = agent.start()?;
    status_when(&agent, "the stop", |status| !status.stopped.is_empty())?;
    let said = agent.output("channel resolve sink aborted")?;
    assert!(said.contains("2 events to be delivered again"), "{said}");
    running.signal(Signal::HUP)?;
    running.wait_for("the rows", || numbers(&doris) == [1, 2])?;
    running.terminate().map(drop)
}

#[test]
fn a_forgotten_commit_that_is_skipped_is_a_possible_loss_in_the_status_and_the_metrics() -> Result<()> {
    let doris = Doris::start(&COLUMNS)?;
    let agent = with_forgotten_commit(&doris, "agent.sinks.sink.forgottenCommit = skip")?;
    let (running, port) = start_monitored(&agent)?;
    status_when(&agent, "the count", |status| !status.sinks["sink"].possibly_lost.is_empty())?;
    let metrics = ask(port, "GET /metrics/prometheus", None)?.body;
    let series = r#"tailrace_sink_possibly_lost_total{sink="sink",channel="ch",what="possible_losses"} 2"#;
    assert!(metrics.contains(series), "{metrics}");
    running.terminate()?;
    let text = String::from_utf8(agent.command(["status", "-f", "flume.conf"]).output()?.stdout)?;
    assert!(text.contains("!           2  possible_losses"), "{text}");
    Ok(())
}

#[test]
fn a_commit_in_doubt_is_settled_in_the_former_database_but_never_without_a_login() -> Result<()> {
    let doris = Doris::start(&COLUMNS)?;
    let agent = Agent::new(BASELINE)?;
    leave_intent(&agent, &doris, &[r#"{"seq":1}"#])?;
    let refusal = format!("{:#}", agent.run_until_idle().unwrap_err());
    assert!(refusal.contains("--abandon sink") && agent.files("out").is_empty(), "{refusal}");

    let keys = format!("hdfs.\ntype = doris\n{}", key_lines(&doris.keys()));
    let moved = "agent.sinks.sink.table = other.events";
    agent.configure(amend(&amend(BASELINE, &prefixed("agent.sinks.sink", &keys)), moved))?;
    agent.run_until_idle()?;
    assert_eq!(numbers(&doris), [1]);
    Ok(())
}

/// Leaves the agent's channel as a crash between an intent and its commit does.
fn leave_intent(agent: &Agent, doris: &Doris, bodies: &[&str]) -> Result<()> {
    let config = tailrace_channel::Config::file(vec![agent.path("state/data")]);
    let channel = tailrace_channel::LocalChannel::open(Arc::new(OsDisk), SimHost::new(1), config)?;
    channel
        .producer("src")
        .put(&Deposit { batch: Batch::of(bodies), ..Deposit::default() }, Duration::ZERO)?;
    let Resumed::Ready(mut lease) = channel.consumer("sink").resume()? else {
        panic!("a new channel has no intent")
    };
    lease.take(bodies.len(), Duration::ZERO)?;
    let prepared = prepare(&mut *open(doris, &[])?, bodies, &mut MemoryRecorder::default())?.prepared;
    let counts = Counts::of(Fate::Delivered, bodies.len() as u64);
    lease.intend(&plan(doris, &[])?.destination, Proposal { prepared, counts, dead_letters: None })?;
    Ok(channel.close()?)
}

#[test]
fn mistakes_are_explained() -> Result<()> {
    let doris = Doris::start(&COLUMNS)?;
    for (key, value, expected) in [
        ("password", "hunter2", "Access denied"),
        ("table", "logs.other", "table not found"),
        ("table", "events", "database.name"),
        ("url", "http://root:hunter2@127.0.0.1:1", "use the keys user and password"),
        ("properties.Max_Filter_Ratio", "1", "cannot be set"),
        ("properties.fuzzy_parse", "true", "cannot be set"),
    ] {
        let message = open(&doris, &[(key, value)]).err().unwrap().to_string();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
    Ok(())
}

#[test]
fn an_agent_delivers_once_when_answers_are_lost() -> Result<()> {
    let doris = Doris::start(&["timestamp DATETIMEV2", "headers MAP", "body STRING"])?;
    doris.drop_answers(4);
    let keys = doris.keys().into_iter().chain([("type", "doris".into()), ("batchBytes", "1".into())]);
    let keys: String = keys.map(|(key, value)| format!("agent.sinks.sink.{key} = {value}\n")).collect();
    let agent = Agent::new(amend(BASELINE, &format!("agent.sinks.sink.hdfs\n{keys}")))?;
    let mut running = agent.start()?;
    for part in 0..4 {
        agent.append("in/access.log", workload::lines(part * 50..part * 50 + 50))?;
        running.wait_for("the rows", || doris.with_rows(<[_]>::len) as u64 >= part * 50 + 50)?;
    }
    running.kill()?;
    doris.drop_answers(0);
    agent.run_until_idle()?;
    let logs = agent.lines("logs").concat();
    assert!(logs.contains("failed") && !logs.contains("only-for-tests"), "{logs}");
    let mut audit = Audit::new(200);
    doris.with_rows(|rows| {
        rows.iter().for_each(|row| audit.add_event(row["body"].as_str().unwrap().as_bytes()))
    });
    audit.exactly_once()
}
