use tailrace_core::Batch;
use tailrace_core::sink::Checkpoint;
use tailrace_core::testing::MemoryRecorder;
use tailrace_testkit::mariadb::MariaDb;
use tailrace_testkit::{Result, Scratch, certify};

use super::{Database, Restartable, assert_letters};

impl Database for MariaDb {
    fn url(&self) -> String {
        self.url()
    }

    fn sql(&self, sql: &str) -> Result<String> {
        self.sql(sql)
    }
}

impl Restartable for MariaDb {
    fn set_running(&mut self, running: bool) -> Result<()> {
        if running { self.resume() } else { self.stop() }
    }
}

#[test]
fn conforms() -> Result<()> {
    let mut server = MariaDb::start()?;
    let error = server.open("t", &[("url", &format!("{}?sslMode=REQUIRED", server.url()))]).err().unwrap();
    assert!(error.to_string().contains("does not have this capability"), "{error}");
    crate::release::jdbc::a_marker_settles_the_intent("mariadb", &server.url(), "varbinary(1024)", |sql| {
        server.sql(sql)
    })?;
    super::conforms(&mut server)
}

/// One server for all of these, since it is slow to set up.
#[test]
fn writes_over_tls() -> Result<()> {
    let server = MariaDb::start_with_tls()?;
    tls_checks_what_ssl_mode_says(&server)?;
    values_arrive_as_they_were_sent(&server)?;
    nothing_is_cut_to_fit(&server)?;
    only_the_rows_own_fault_makes_a_dead_letter(&server)?;
    super::upserts_in_order(&server)?;
    super::stops_when_its_marker_is_wrong(&server)?;
    server.sql("CREATE TABLE loose (n int) ENGINE=MyISAM")?;
    assert!(server.open("loose", &[]).err().unwrap().to_string().contains("ENGINE=InnoDB"));
    Ok(())
}

fn tls_checks_what_ssl_mode_says(server: &MariaDb) -> Result<()> {
    let stranger = Scratch::new()?;
    certify(&stranger)?;
    server.sql("CREATE TABLE secured (id serial)")?;
    let (ours, theirs) = (server.authority(), stranger.path("ca.pem"));
    for (host, mode, authority, is_taken) in [
        ("127.0.0.1", "VERIFY_IDENTITY", &ours, true),
        ("127.0.0.1", "REQUIRED", &theirs, true),
        ("localhost", "VERIFY_IDENTITY", &ours, false),
        ("127.0.0.1", "VERIFY_CA", &theirs, false),
        ("127.0.0.1", "DISABLED", &ours, false),
    ] {
        let url = format!(
            "{}?sslMode={mode}&serverSslCert={}",
            server.url().replace("127.0.0.1", host),
            authority.display()
        );
        let outcome = server.deliver("secured", &[("url", &url)], &["{}"]);
        assert_eq!(outcome.is_ok(), is_taken, "{url}: {outcome:?}");
    }
    assert_eq!(server.sql("SELECT id FROM secured")?, "1\n2");
    Ok(())
}

fn values_arrive_as_they_were_sent(server: &MariaDb) -> Result<()> {
    server.sql(
        "CREATE TABLE `a.b``c` (`odd `` ?:name` text, big bigint unsigned, d decimal(6,2), ok boolean, at timestamp(3) NULL, \
         doc json, raw blob, level varchar(9) NOT NULL DEFAULT 'info', twice decimal(7,2) AS (d * 2), took time(1))",
    )?;
    let body = r#"{"odd ` ?:name":"');--\\\u0000😀\\","big":18446744073709551615,"d":12.5,"ok":true,
        "at":"2026-01-01T01:00:00.250999999+01:00","doc":{"a":[1]},"raw":"AFwK","twice":1,"took":"100:59:59.99"}"#;
    assert_letters(&server.deliver("logs.`a.b``c`", &[], &[body])?, &[]);
    assert_eq!(
        server.sql("SELECT * FROM `a.b``c`")?,
        "');--\\\0😀\\\t18446744073709551615\t12.50\t1\t2026-01-01 00:00:00.250\t{\"a\":[1]}\t\0\\\n\tinfo\t25.00\t100:59:59.9"
    );
    Ok(())
}

fn only_the_rows_own_fault_makes_a_dead_letter(server: &MariaDb) -> Result<()> {
    server.sql("CREATE TABLE grown (n int)")?;
    let (mut sink, mut recorder) = (server.open("grown", &[])?, MemoryRecorder::default());
    server.sql("ALTER TABLE grown ADD m int NOT NULL")?;
    let body = r#"{"n":1,"m":2}"#;
    sink.write(&Batch::of([body]), &mut recorder)?;
    assert!(sink.prepare(&Checkpoint::default(), false, &mut recorder).unwrap_err().is_retryable());
    assert_letters(&server.deliver("grown", &[], &[body])?, &[]);
    server.sql(
        "CREATE TRIGGER guard BEFORE INSERT ON grown FOR EACH ROW SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 30001",
    )?;
    assert_letters(&server.deliver("grown", &[], &[body])?, &[(0, "trigger")]);

    server.sql(
        "CREATE TABLE spent (id tinyint AUTO_INCREMENT KEY, n int); INSERT INTO spent VALUES (127, 0)",
    )?;
    let error = server.deliver("spent", &[], &[r#"{"n":1}"#]).unwrap_err();
    assert!(error.to_string().contains("Out of range"), "{error}");

    server.sql("CREATE TABLE derived (doc text, level text AS (JSON_EXTRACT(doc, '$.level')) STORED)")?;
    assert_letters(
        &server.deliver("derived", &[], &[r#"{"doc":"{}"}"#, r#"{"doc":"{hunter2"}"#])?,
        &[(1, "JSON")],
    );
    Ok(())
}

fn nothing_is_cut_to_fit(server: &MariaDb) -> Result<()> {
    server.sql(
        "CREATE TABLE narrow (n tinyint PRIMARY KEY, s tinytext, v varchar(7), e enum('a'), l text CHARSET latin1, m longtext)",
    )?;
    let long =
        |n: u8, column: &str, bytes: usize| format!(r#"{{"n":{n},"{column}":"{}"}}"#, "x".repeat(bytes));
    let bodies = [
        r#"{"n":1}"#,
        r#"{"n":1,"s":"hunter2"}"#,
        r#"{"n":300}"#,
        &long(2, "s", 256),
        r#"{"n":3,"v":"hunter2 "}"#,
        r#"{"n":4,"e":"hunter2"}"#,
        r#"{"n":5,"l":"日"}"#,
        &long(6, "m", 600_000),
        &long(7, "m", 600_000),
        &long(8, "m", 1_100_000),
    ];
    let expected = [
        (1, "unique"),
        (2, "range"),
        (3, "long"),
        (4, "\"v\""),
        (5, "type"),
        (6, "type"),
        (9, "max_allowed_packet"),
    ];
    assert_letters(&server.deliver("narrow", &[], &bodies)?, &expected);
    assert_eq!(server.sql("SELECT n FROM narrow ORDER BY n")?, "1\n6\n7");
    Ok(())
}
