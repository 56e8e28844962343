use tailrace_core::Batch;
use tailrace_core::sink::Checkpoint;
use tailrace_core::testing::{MemoryRecorder, SimHost};
use tailrace_core::trial::{Columns, Row};
use tailrace_testkit::postgres::Postgres;
use tailrace_testkit::{Agent, Audit, BASELINE, Result, Scratch, amend, certify, workload};

use super::{Database, Restartable, assert_letters};

impl Database for Postgres {
    fn url(&self) -> String {
        self.url("postgres")
    }

    fn sql(&self, sql: &str) -> Result<String> {
        self.psql("postgres", sql)
    }
}

impl Restartable for Postgres {
    fn set_running(&mut self, running: bool) -> Result<()> {
        if running { self.resume() } else { self.stop() }
    }
}

/// A database of one test in the shared server.
struct Own(&'static Postgres, &'static str);

impl Own {
    fn new(name: &'static str) -> Result<Self> {
        let server = Postgres::shared()?;
        server.create_database(name).map(|()| Self(server, name))
    }
}

impl Database for Own {
    fn url(&self) -> String {
        self.0.url(self.1)
    }

    fn sql(&self, sql: &str) -> Result<String> {
        self.0.psql(self.1, sql)
    }
}

#[test]
fn conforms() -> Result<()> {
    super::conforms(&mut Postgres::start()?)
}

#[test]
fn upserts_in_order() -> Result<()> {
    super::upserts_in_order(&Own::new("jdbc_upsert")?)
}

#[test]
fn stops_when_its_marker_is_wrong() -> Result<()> {
    super::stops_when_its_marker_is_wrong(&Own::new("jdbc_marker")?)
}

#[test]
fn a_null_is_written_and_a_missing_field_takes_the_default() -> Result<()> {
    super::a_null_is_written_and_a_missing_field_takes_the_default(&Own::new("jdbc_nulls")?)
}

#[test]
fn a_preview_foresees_the_dead_letters_and_makes_no_table() -> Result<()> {
    let database = Own::new("jdbc_preview")?;
    database.sql("CREATE TABLE t (n int NOT NULL DEFAULT 7, name varchar(2))")?;
    let bodies = [r#"{"n":"1"}"#, r#"{"n":null}"#, r#"{"name":"long"}"#, "{}"];
    let mut previewer = database.plan("t", &[])?.previewer.unwrap()(&*SimHost::new(1));
    let mut foreseen = Vec::new();
    for (at, preview) in
        previewer.preview(&Batch::of(bodies).iter().collect::<Vec<_>>(), 0).into_iter().enumerate()
    {
        assert_eq!(preview.columns, Columns::Table);
        if let Row::Rejected(why) = preview.row {
            foreseen.push((at, why));
        }
    }
    assert_eq!(database.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'")?.trim(), "1");
    assert_eq!((foreseen.len(), foreseen), (2, database.deliver("t", &[], &bodies)?));
    Ok(())
}

#[test]
fn the_oldest_version_is_written() -> Result<()> {
    let server = Postgres::start_oldest()?;
    super::upserts_in_order(&server)?;
    super::a_null_is_written_and_a_missing_field_takes_the_default(&server)?;
    super::stops_when_its_marker_is_wrong(&server)?;
    obeys_row_security(&server)
}

#[test]
fn row_security_refuses_only_the_rows_that_break_a_policy() -> Result<()> {
    obeys_row_security(&Own::new("jdbc_policies")?)
}

fn obeys_row_security(database: &dyn Database) -> Result<()> {
    database.sql(&format!(
        "CREATE USER tenant PASSWORD '{}'; GRANT CREATE ON SCHEMA public TO tenant; \
         CREATE TABLE t (id serial, k int PRIMARY KEY, owner text DEFAULT current_user, note text); \
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT INSERT ON t TO tenant; GRANT USAGE ON t_id_seq TO tenant; \
         INSERT INTO t (k, owner) VALUES (0, 'other')",
        Postgres::PASSWORD
    ))?;
    let insert = [("user", "tenant"), ("markerTable", "tenant_marks")];
    let upsert = [insert[0], insert[1], ("mode", "upsert")];
    let stall = |keys: &[_]| database.deliver("t", keys, &[r#"{"k":1}"#]).unwrap_err().to_string();
    assert!(stall(&insert).contains("no policy allows this user to INSERT"));

    database.sql("CREATE POLICY adds ON t FOR INSERT TO tenant WITH CHECK (owner = current_user)")?;
    let bodies = [r#"{"k":3}"#, r#"{"k":1}"#, r#"{"k":2,"owner":"hunter2"}"#, r#"{"k":4,"owner":null}"#];
    assert_letters(&database.deliver("t", &insert, &bodies)?, &[(2, "policy"), (3, "policy")]);
    // A missing right has the same code as a policy's refusal.
    assert!(stall(&upsert).contains("permission denied"));
    database.sql("GRANT SELECT, UPDATE ON t TO tenant; CREATE POLICY reads ON t FOR SELECT USING (true)")?;
    assert!(stall(&upsert).contains("no policy allows this user to UPDATE"));

    database.sql("CREATE POLICY own ON t USING (owner = current_user)")?;
    let bodies = [r#"{"k":0,"note":"hunter2"}"#, r#"{"k":1,"note":"new"}"#];
    assert_letters(&database.deliver("t", &upsert, &bodies)?, &[(0, "policy")]);
    assert_eq!(
        database.sql("SELECT k, owner, note FROM t ORDER BY id")?,
        "0|other|\n3|tenant|\n1|tenant|new"
    );
    Ok(())
}

#[test]
fn values_arrive_as_they_were_sent() -> Result<()> {
    let database = Own::new("jdbc_values")?;
    database.sql(
        r#"CREATE SCHEMA "My.App"; CREATE DOMAIN small AS int2; CREATE TABLE "My.App"."T""1" (
           "Odd ""name""" text, n small, d numeric(6,2), f float8, ok bool, at timestamptz, day date, doc jsonb,
           tags text[], sizes int[], ip inet, raw bytea)"#,
    )?;
    let body = r#"{"Odd \"name\"":"a\tb\\N\r\n\\.\n日","n":-7,"d":12.5,"f":1e-3,"ok":true,"at":"2026-01-01T01:00:00.25+01:00",
        "day":"2026-02-28","doc":"text","tags":["a,\"b\\",null,"NULL"],"sizes":[],"ip":"::1","raw":"AFwK"}"#;
    assert_letters(&database.deliver(r#""My.App"."T""1""#, &[], &[body, "{}"])?, &[]);
    let expected = concat!(
        r#"{"Odd \"name\"":"a\tb\\N\r\n\\.\n日","n":-7,"d":12.50,"f":0.001,"ok":true,"at":"2026-01-01T00:00:00.25+00:00","#,
        r#""day":"2026-02-28","doc":"text","tags":["a,\"b\\",null,"NULL"],"sizes":[],"ip":"::1","raw":"\\x005c0a"}"#,
        "\n{}"
    );
    assert_eq!(database.sql(r#"SELECT json_strip_nulls(row_to_json(t)) FROM "My.App"."T""1" t"#)?, expected);
    Ok(())
}

#[test]
fn times_are_rounded_down_and_rest_keeps_what_has_no_column() -> Result<()> {
    let database = Own::new("jdbc_rest")?;
    database.sql("CREATE TABLE t (a timestamp(0), b timestamp(3), c timestamp, d time(0), e timetz(2), f time, _rest jsonb)")?;
    let time = "2026-12-31 23:59:59.999999999";
    let body = format!(
        r#"{{"a":"{time}","b":"{time}","c":"{time}","d":"11:59:59.9 PM","e":"23:59:59.999+02","f":"{time}","x":1,"x":2}}"#
    );
    assert_letters(&database.deliver("t", &[], &[&body])?, &[]);
    assert_eq!(
        database.sql("SELECT * FROM t")?,
        r#"2026-12-31 23:59:59|2026-12-31 23:59:59.999|2026-12-31 23:59:59.999999|23:59:59|23:59:59.99+02|23:59:59.999999|{"x": 1, "x__2": 2}"#
    );
    Ok(())
}

#[test]
fn the_server_fills_defaults_and_generated_columns() -> Result<()> {
    let database = Own::new("jdbc_defaults")?;
    database.sql(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, n int NOT NULL DEFAULT 5, level text DEFAULT 'info', \
         twice int GENERATED ALWAYS AS (n * 2) STORED)",
    )?;
    let bodies = [r#"{"n":1,"id":9,"twice":9}"#, "{}", r#"{"n":2,"level":"warn"}"#, r#"{"level":null}"#];
    assert_letters(&database.deliver("T", &[], &bodies)?, &[]);
    assert_eq!(
        database.sql("SELECT n, level, twice, id < 5 FROM t ORDER BY n, level")?,
        "1|info|2|t\n2|warn|4|t\n5|info|10|t\n5||10|t"
    );
    Ok(())
}

#[test]
fn each_bad_row_is_a_dead_letter_by_itself() -> Result<()> {
    let database = Own::new("jdbc_bad")?;
    database.sql(
        "CREATE TABLE hosts (name text PRIMARY KEY); INSERT INTO hosts VALUES ('a'); \
         CREATE TABLE t (n int PRIMARY KEY, host text REFERENCES hosts DEFERRABLE INITIALLY DEFERRED, ip inet, s varchar(7))",
    )?;
    let bodies = [
        r#"{"n":1,"host":"a"}"#,
        r#"{"n":1,"s":"hunter2"}"#,
        r#"{"n":2,"host":"hunter2"}"#,
        r#"{"n":3}"#,
        r#"{"n":4,"ip":"hunter2"}"#,
        r#"{"n":5,"s":"a\u0000"}"#,
        r#"{"n":6,"s":"hunter2 "}"#,
        r#"{"n":"hunter2"}"#,
        r#"{"n":7}"#,
    ];
    let expected =
        [(1, "t_pkey"), (2, "foreign key"), (4, "22P02"), (5, "character"), (6, "\"s\""), (7, "\"n\"")];
    assert_letters(&database.deliver("t", &[], &bodies)?, &expected);
    assert_eq!(database.sql("SELECT n FROM t ORDER BY n")?, "1\n3\n7");
    Ok(())
}

#[test]
fn a_type_or_trigger_with_an_unusual_code_blocks_nothing() -> Result<()> {
    let database = Own::new("jdbc_codes")?;
    database.sql(
        "CREATE TABLE t (n int, words tsvector); CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
         ASSERT NEW.n <> 2; IF NEW.n = 3 THEN RAISE SQLSTATE '45000'; END IF; \
         IF NEW.n = 5 THEN EXECUTE 'not sql'; END IF; RETURN NEW; END $$; \
         CREATE TRIGGER guard BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION guard()",
    )?;
    let bodies = [r#"{"n":1,"words":"'hunter2"}"#, r#"{"n":2}"#, r#"{"n":3}"#, r#"{"n":4}"#];
    assert_letters(&database.deliver("t", &[], &bodies)?, &[(0, "type"), (1, "trigger"), (2, "trigger")]);
    // The same code from a broken trigger is not the row's fault.
    assert!(database.deliver("t", &[], &[r#"{"n":5}"#]).unwrap_err().to_string().contains("42601"));
    assert_eq!(database.sql("SELECT n FROM t")?, "4");
    Ok(())
}

#[test]
fn a_fault_of_the_table_makes_no_dead_letter() -> Result<()> {
    let database = Own::new("jdbc_table_faults")?;
    database.sql("CREATE TABLE spent (id smallserial, n int); SELECT setval('spent_id_seq', 32767)")?;
    let error = database.deliver("spent", &[], &[r#"{"n":1}"#]).unwrap_err();
    assert!(error.to_string().contains("reached maximum value"), "{error}");

    database.sql("CREATE TABLE grown (n int)")?;
    let (mut sink, mut recorder) = (database.open("grown", &[])?, MemoryRecorder::default());
    database.sql("ALTER TABLE grown ADD m int NOT NULL")?;
    let body = r#"{"n":1,"m":2}"#;
    sink.write(&Batch::of([body]), &mut recorder)?;
    assert!(sink.prepare(&Checkpoint::default(), false, &mut recorder).unwrap_err().is_retryable());
    drop(sink);
    assert_letters(&database.deliver("grown", &[], &[body])?, &[]);
    Ok(())
}

#[test]
fn rows_that_span_messages_and_statements_arrive_whole() -> Result<()> {
    let database = Own::new("jdbc_long")?;
    database.sql("CREATE TABLE t (n int CHECK (n <> 3), s text)")?;
    let bodies: Vec<_> = (0..6).map(|n| format!(r#"{{"n":{n},"s":"{}"}}"#, "日".repeat(50_000))).collect();
    let bodies: Vec<_> = bodies.iter().map(String::as_str).collect();
    assert_letters(&database.deliver("t", &[("batchSize", "2")], &bodies)?, &[(3, "check")]);
    assert_eq!(database.sql("SELECT n FROM t WHERE s = repeat('日', 50000) ORDER BY n")?, "0\n1\n2\n4\n5");
    Ok(())
}

#[test]
fn plain_writes_show_long_before_their_checkpoint() -> Result<()> {
    let database = Own::new("jdbc_plain")?;
    database.sql("CREATE TABLE t (timestamp timestamptz, headers jsonb, body text)")?;
    let (url, user, password) = (database.url(), Postgres::USER, Postgres::PASSWORD);
    let keys = format!(
        "agent.sinks.sink.hdfs\nagent.sinks.sink.type = jdbc\nagent.sinks.sink.url = {url}?user={user}&password={password}
        agent.sinks.sink.table = t\nagent.sinks.sink.exactlyOnce = false\nagent.sinks.sink.checkpointInterval = 60m"
    );
    let agent = Agent::new(amend(BASELINE, &keys))?;
    let mut running = agent.start()?;
    for (from, to) in [(0, 500), (500, 501)] {
        agent.append("in/access.log", workload::lines(from..to))?;
        running.wait_for("the rows", || {
            database.sql("SELECT count(*) FROM t").is_ok_and(|n| n == to.to_string())
        })?;
    }
    assert!(!running.terminate()?.contains(password));
    assert_eq!(database.sql("SELECT to_regclass('tailrace_commits')")?, "");
    Audit::of_text(501, database.sql("SELECT body FROM t")? + "\n").exactly_once()
}

#[test]
fn tls_checks_what_sslmode_says() -> Result<()> {
    let (server, stranger) = (Postgres::start_with_tls()?, Scratch::new()?);
    certify(&stranger)?;
    server.sql("CREATE TABLE t (n int)")?;
    let (ours, theirs) = (server.authority(), stranger.path("ca.pem"));
    for (host, mode, authority, refusal) in [
        ("127.0.0.1", "verify-full", &ours, None),
        ("localhost", "verify-ca", &ours, None),
        ("127.0.0.1", "prefer", &theirs, None),
        ("localhost", "verify-full", &ours, Some("must name the host")),
        ("127.0.0.1", "require", &theirs, Some("invalid peer certificate")),
        ("127.0.0.1", "disable", &ours, Some("no encryption")),
    ] {
        let port = server.port();
        let url = format!(
            "jdbc:postgresql://{host}:{port}/postgres?sslmode={mode}&sslrootcert={}",
            authority.display()
        );
        let error = server.deliver("t", &[("url", &url)], &["{}"]).err().map(|error| error.to_string());
        let fits = error
            .as_ref()
            .zip(refusal)
            .map_or(error.is_none() && refusal.is_none(), |(got, want)| got.contains(want));
        assert!(fits, "{url}: {error:?}");
    }
    assert_eq!(server.sql("SELECT count(*) FROM t")?, "3");
    Ok(())
}
