//! Staged files for S3, and tables as other people's readers see them.

use tailrace_testkit::Result;
use tailrace_testkit::release::{Fixture, LOG, lines};

#[cfg(feature = "s3")]
#[test]
fn staged_files_are_uploaded() -> Result<()> {
    use tailrace_testkit::release::sorted;
    use tailrace_testkit::s3::{S3, Server};

    let s3 = S3::shared(Server::Minio)?;
    let mut fixture = Fixture::open("s3", |old| {
        old.use_server(&s3.endpoint())?;
        old.feed(LOG, lines(0..20))?;
        old.kill_in_commit()
    })?;
    assert_eq!((fixture.unsettled("ch", "sink")?, fixture.lines("data/s3").len()), (20, 20));

    fixture.use_server(&s3.endpoint())?;
    fixture.append(LOG, lines(20..30))?;
    fixture.carry_on()?;
    s3.download("upgraded/", &fixture.path("out"))?;
    assert_eq!(fixture.published("out")?, sorted(&lines(0..30)));
    assert_eq!((fixture.files("data/s3"), fixture.delivered("ch")?), (vec![], 30));
    Ok(())
}

#[cfg(feature = "iceberg")]
#[test]
fn an_iceberg_table_with_inferred_columns_keeps_its_rows_and_gains_late_fields() -> Result<()> {
    use serde_json::json;
    use tailrace_testkit::iceberg::{Reader, TABLE, Table};

    let fixture = Fixture::restore("iceberg")?;
    fixture.append(LOG, "{\"seq\":20,\"user\":{\"name\":\"bob\",\"age\":7},\"late\":true}\n")?;
    fixture.carry_on()?;

    let old = (0..20).map(|seq| json!({ "seq": seq, "user": { "name": "ann", "age": null }, "late": null }));
    let new = json!({ "seq": 20, "user": { "name": "bob", "age": 7 }, "late": true });
    let rows = Table::sqlite(fixture.path("warehouse"), TABLE).rows(Reader::Python)?;
    assert_eq!(rows, old.chain([new]).collect::<Vec<_>>());
    Ok(())
}

#[cfg(feature = "paimon")]
#[test]
fn a_paimon_table_takes_the_commit_that_has_a_ticket() -> Result<()> {
    use tailrace_testkit::paimon::Paimon;

    let fixture = Fixture::open("paimon", |old| {
        old.feed(LOG, lines(10..20))?;
        old.run_until_idle()?;
        old.feed(LOG, lines(20..30))?;
        old.kill_in_commit()
    })?;
    assert_eq!(fixture.unsettled("ch", "sink")?, 10);

    fixture.append(LOG, lines(30..40))?;
    fixture.carry_on()?;
    let rows = Paimon::shared()?.rows(&fixture.path("warehouse/db.db/logs"))?;
    assert_eq!(rows, (10..40).map(|seq| seq.to_string()).collect::<Vec<_>>());
    assert_eq!(fixture.delivered("ch")?, 30);
    Ok(())
}
