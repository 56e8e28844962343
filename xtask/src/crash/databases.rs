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
use tailrace_testkit::{Agent, Audit, BASELINE, amend};

use super::kills::Kills;
use crate::input::Format;
use crate::scenario::{Run, Scenario};

const KILLS: u64 = 10;

const fn scenario(name: &'static str, about: &'static str, run: fn(&mut Run) -> Result<()>) -> Scenario {
    Scenario { name, about, lines: 500_000, format: Format::Text, run }
}

pub const ALL: &[Scenario] = &[
    scenario("postgres", "taildir to PostgreSQL: 10 kills and the server's", |run| {
        let server = Postgres::start()?;
        server.psql("postgres", "CREATE TABLE events (id bigserial PRIMARY KEY, body text)")?;
        crash(run, server)
    }),
    scenario("mariadb", "taildir to MariaDB: 10 kills and the server's", |run| {
        let server = MariaDb::start()?;
        server.sql("CREATE TABLE events (id serial PRIMARY KEY, body text)")?;
        crash(run, server)
    }),
    scenario("opensearch", "taildir to OpenSearch: 10 kills and the node's", |run| {
        let node = OpenSearch::start()?;
        let fields = json!({"headers": {"properties": {"byteoffset": {"type": "long"}}}});
        let settings = json!({"refresh_interval": "50ms"});
        node.request(
            "PUT /events",
            &json!({"settings": settings, "mappings": {"dynamic": false, "properties": fields}}),
        )?;
        crash(run, node)
    }),
    scenario(
        "doris-model",
        "taildir to a model of Doris that drops answers: 10 kills and an outage",
        |run| {
            let doris = Doris::start(&["body STRING"])?;
            doris.drop_answers(23);
            crash(run, doris)
        },
    ),
];

/// A destination with a table or index `events`, which keeps each line as `body`.
trait Server: Send {
    /// The keys of the sink.
    fn keys(&self) -> Vec<(&'static str, String)>;
    /// The last line that a reader sees.
    fn newest(&self) -> Result<String>;
    fn audit(&self, audit: &mut Audit) -> Result<()>;
    fn set_running(&mut self, running: bool) -> Result<()>;
}

fn crash(run: &mut Run, server: impl Server) -> Result<()> {
    let keys = server.keys().into_iter().chain([("checkpointInterval", "50ms".into())]);
    let keys: String = keys.map(|(key, value)| format!("agent.sinks.sink.{key} = {value}\n")).collect();
    let changes = format!("agent.sinks.sink.hdfs\nagent.sources.src.byteOffsetHeader = true\n{keys}");
    let agent = run.agent("agent", &amend(BASELINE, &changes))?;
    let (seen, server, is_over) = (agent.mkdir("seen")?, Mutex::new(server), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| follow(&server, &agent, &is_over));
        let outcome = Kills::new(run, &agent, &seen, KILLS).and_then(|mut kills| {
            kills.until(KILLS / 2)?;
            kills.during(|append| {
                [false, true]
                    .into_iter()
                    .try_for_each(|running| append().and_then(|()| lock(&server).set_running(running)))
            })?;
            kills.finish(run)
        });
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
        let newest = lock(server).newest().ok().filter(|line| *line != last);
        if let Some(line) = newest.filter(|line| agent.append("seen/lines", format!("{line}\n")).is_ok()) {
            last = line;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn lock<T>(server: &Mutex<T>) -> MutexGuard<'_, T> {
    server.lock().unwrap_or_else(PoisonError::into_inner)
}

const NEWEST: &str = "SELECT body FROM events ORDER BY id DESC LIMIT 1";

fn jdbc_keys(url: String, user: &str, password: &str) -> Vec<(&'static str, String)> {
    let keys = [("type", "jdbc"), ("url", &url), ("user", user), ("password", password), ("table", "events")];
    keys.map(|(key, value)| (key, value.to_owned())).into()
}

fn body(row: &Value) -> &str {
    row["body"].as_str().unwrap_or_default()
}

impl Server for Postgres {
    fn keys(&self) -> Vec<(&'static str, String)> {
        jdbc_keys(self.url("postgres"), Self::USER, Self::PASSWORD)
    }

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
    fn keys(&self) -> Vec<(&'static str, String)> {
        jdbc_keys(self.url(), Self::USER, Self::PASSWORD)
    }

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
    fn keys(&self) -> Vec<(&'static str, String)> {
        vec![("type", "elasticsearch".into()), ("url", self.url()), ("index", "events".into())]
    }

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
    fn keys(&self) -> Vec<(&'static str, String)> {
        [self.keys(), vec![("type", "doris".into())]].concat()
    }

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
