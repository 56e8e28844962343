//! Crash runs into PostgreSQL, MariaDB, OpenSearch and the model of Doris.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tailrace_testkit::doris::Doris;
use tailrace_testkit::mariadb::MariaDb;
use tailrace_testkit::opensearch::OpenSearch;
use tailrace_testkit::postgres::Postgres;
use tailrace_testkit::{Agent, Audit, BASELINE, amend, key_lines, prefixed};

use super::kills::Kills;
use crate::scenario::Run;

const KILLS: u64 = 10;

pub fn postgres(run: &mut Run) -> Result<()> {
    let server = Postgres::start()?;
    server.psql("postgres", "CREATE TABLE events (id bigserial PRIMARY KEY, body text)")?;
    crash(run, &jdbc_keys(&server.url("postgres"), Postgres::USER, Postgres::PASSWORD), server)
}

pub fn mariadb(run: &mut Run) -> Result<()> {
    let server = MariaDb::start()?;
    server.sql("CREATE TABLE events (id serial PRIMARY KEY, body text)")?;
    crash(run, &jdbc_keys(&server.url(), MariaDb::USER, MariaDb::PASSWORD), server)
}

pub fn opensearch(run: &mut Run) -> Result<()> {
    let node = OpenSearch::start()?;
    let fields = json!({"headers": {"properties": {"byteoffset": {"type": "long"}}}});
    let mappings = json!({"dynamic": false, "properties": fields});
    node.request("PUT /events", &json!({"settings": {"refresh_interval": "50ms"}, "mappings": mappings}))?;
    crash(run, &format!("type = elasticsearch\nurl = {}\nindex = events", node.url()), node)
}

pub fn doris(run: &mut Run) -> Result<()> {
    let doris = Doris::start(&["body STRING"])?;
    doris.drop_answers(23);
    crash(run, &(key_lines(&doris.keys()) + "type = doris"), doris)
}

/// A destination with a table or index `events`, which keeps each line as `body`.
trait Server: Send {
    /// The last line that a reader sees.
    fn newest(&self) -> Result<String>;
    fn audit(&self, audit: &mut Audit) -> Result<()>;
    fn set_running(&mut self, running: bool) -> Result<()>;
}

fn crash(run: &mut Run, sink_keys: &str, server: impl Server) -> Result<()> {
    let keys = prefixed("agent.sinks.sink", &format!("hdfs\n{sink_keys}\ncheckpointInterval = 50ms"));
    let changes = format!("agent.sources.src.byteOffsetHeader = true\n{keys}");
    let agent = run.agent("agent", &amend(BASELINE, &changes))?;
    let (seen, server, is_over) = (agent.mkdir("seen")?, Mutex::new(server), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| follow(&server, &agent, &is_over));
        let outcome = Kills::new(run, &agent, &seen, KILLS)
            .and_then(|kills| kills.finish_with_outage(run, |running| lock(&server).set_running(running)));
        is_over.store(true, Ordering::Relaxed);
        outcome
    })?;
    let mut audit = Audit::new(run.input.lines);
    lock(&server).audit(&mut audit)?;
    run.judge_audit("audit", &audit);
    Ok(())
}

/// Keeps the newest delivered line in `seen/`, where [`Kills`] looks for it.
fn follow(server: &Mutex<impl Server>, agent: &Agent, is_over: &AtomicBool) {
    let mut last = String::new();
    while !is_over.load(Ordering::Relaxed) {
        // It fails while the server is down.
        let newest = lock(server).newest();
        if let Ok(line) = newest
            && line != last
            && agent.append("seen/lines", format!("{line}\n")).is_ok()
        {
            last = line;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn lock<T>(server: &Mutex<T>) -> MutexGuard<'_, T> {
    server.lock().unwrap_or_else(PoisonError::into_inner)
}

const NEWEST: &str = "SELECT body FROM events ORDER BY id DESC LIMIT 1";

/// The keys of a `jdbc` sink that writes to the table `events`.
pub fn jdbc_keys(url: &str, user: &str, password: &str) -> String {
    format!("type = jdbc\nurl = {url}\nuser = {user}\npassword = {password}\ntable = events")
}

fn body(row: &Value) -> &str {
    row["body"].as_str().unwrap_or_default()
}

impl Server for Postgres {
    fn newest(&self) -> Result<String> {
        self.psql("postgres", NEWEST)
    }

    fn audit(&self, audit: &mut Audit) -> Result<()> {
        audit.add((self.psql("postgres", "SELECT body FROM events")? + "\n").as_bytes())
    }

    fn set_running(&mut self, running: bool) -> Result<()> {
        if running { self.resume() } else { self.stop() }
    }
}

impl Server for MariaDb {
    fn newest(&self) -> Result<String> {
        self.sql(NEWEST)
    }

    fn audit(&self, audit: &mut Audit) -> Result<()> {
        audit.add((self.sql("SELECT body FROM events")? + "\n").as_bytes())
    }

    fn set_running(&mut self, running: bool) -> Result<()> {
        if running { self.resume() } else { self.stop() }
    }
}

impl Server for OpenSearch {
    fn newest(&self) -> Result<String> {
        let found = self
            .request("POST /events/_search", &json!({"size": 1, "sort": {"headers.byteoffset": "desc"}}))?;
        Ok(body(&found["hits"]["hits"][0]["_source"]).to_owned())
    }

    fn audit(&self, audit: &mut Audit) -> Result<()> {
        self.scan("events", |hit| audit.add_event(body(&hit["_source"]).as_bytes()))
    }

    fn set_running(&mut self, running: bool) -> Result<()> {
        if running { self.resume() } else { self.stop() }
    }
}

impl Server for Doris {
    fn newest(&self) -> Result<String> {
        Ok(self.with_rows(|rows| rows.last().map(body).unwrap_or_default().to_owned()))
    }

    fn audit(&self, audit: &mut Audit) -> Result<()> {
        self.with_rows(|rows| rows.iter().for_each(|row| audit.add_event(body(row).as_bytes())));
        Ok(())
    }

    fn set_running(&mut self, running: bool) -> Result<()> {
        self.set_down(!running);
        if !running {
            // The model has no start-up, so the outage lasts long enough to be met.
            std::thread::sleep(Duration::from_secs(1));
            self.time_out();
        }
        Ok(())
    }
}
