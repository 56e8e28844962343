//! The markers of the `jdbc` sink.

use tailrace_testkit::Result;
use tailrace_testkit::postgres::Postgres;
use tailrace_testkit::release::{Fixture, LOG, lines};

#[test]
fn a_marker_in_postgres_settles_the_intent() -> Result<()> {
    let postgres = Postgres::shared()?;
    postgres.create_database("upgraded")?;
    a_marker_settles_the_intent("postgres", &postgres.url("upgraded"), "text", |sql| {
        postgres.psql("upgraded", sql)
    })
}

/// `name_type` is the type that the release gave the marker's name on this server.
pub fn a_marker_settles_the_intent(
    fixture: &str,
    url: &str,
    name_type: &str,
    sql: impl Fn(&str) -> Result<String>,
) -> Result<()> {
    sql("CREATE TABLE upgraded (seq bigint)")?;
    let mut fixture = Fixture::open(fixture, |old| {
        old.use_server(url)?;
        old.feed(LOG, lines(0..10))?;
        old.run_until_idle()?;
        old.feed(LOG, lines(10..20))?;
        old.kill_in_commit()?;
        let marker = "concat('(''', name, ''', ', epoch, ', ', reached, ')')";
        let rows = sql("SELECT concat('INSERT INTO upgraded VALUES (', seq, ');') FROM upgraded")?;
        let markers = sql(&format!("SELECT {marker} FROM tailrace_commits WHERE name LIKE '%upgraded%'"))?;
        old.write("dump.sql", format!("{rows}\nINSERT INTO tailrace_commits VALUES {markers};\n")).map(drop)
    })?;
    assert_eq!(fixture.unsettled("ch", "sink")?, 10);
    if fixture.is_restored() {
        let columns = format!("name {name_type} PRIMARY KEY, epoch bigint NOT NULL, reached bigint NOT NULL");
        sql(&format!(
            "CREATE TABLE IF NOT EXISTS tailrace_commits ({columns}); {}",
            fixture.read("dump.sql")?
        ))?;
    }

    fixture.use_server(url)?;
    fixture.append(LOG, lines(20..30))?;
    fixture.carry_on()?;
    assert_eq!(sql("SELECT concat('{\"seq\":', seq, '}') FROM upgraded ORDER BY seq")? + "\n", lines(0..30));
    assert_eq!(fixture.delivered("ch")?, 30);
    Ok(())
}
