//! The sink with Paimon's Java library as reader, compactor and rival.

#[path = "../common/mod.rs"]
mod common;

use common::{Driver, numbered, plan, table};
use tailrace_core::sink::Outcome;
use tailrace_testkit::paimon::Paimon;
use tailrace_testkit::{Result, Scratch, wait_for};

const NUMBERS: [(&str, &str); 1] = [("schema", "seq long")];

fn numbers(work: &Scratch) -> Result<Vec<u64>> {
    let rows = Paimon::shared()?.rows(&table(work))?;
    let mut numbers = rows.iter().map(|row| row.parse()).collect::<Result<Vec<u64>, _>>()?;
    numbers.sort_unstable();
    Ok(numbers)
}

#[test]
fn paimon_reads_every_type_from_a_partitioned_table() -> Result<()> {
    let work = Scratch::new()?;
    let schema = "host string, n int, ok boolean, ratio double, price decimal(9,2), day date, at timestamptz, \
                  tags list<string>, labels map<string,string>";
    let mut driver =
        Driver::open(&plan(&work, &[("schema", schema), ("partitionBy", "host, day")])?, "sink")?;
    let full = r#"{"host":"a/日","n":-1,"ok":true,"ratio":0.5,"price":12.30,"day":"1970-01-03",
        "at":"2026-01-02T03:04:05.000006Z","tags":["x","y"],"labels":{"k":"v"}}"#;
    driver.commit(&[full, r#"{"host":"b"}"#, r#"{"n":"one"}"#])?;
    let expected = [
        "a/日|-1|true|0.5|12.30|2|2026-01-02T03:04:05.000006|[x, y]|[k]=[v]",
        "b|null|null|null|null|null|null|null|null",
    ];
    assert_eq!(Paimon::shared()?.rows(&table(&work))?, expected);
    assert_eq!(driver.recorder.rejected.len(), 1);
    Ok(())
}

#[test]
fn paimon_reads_whole_events() -> Result<()> {
    let work = Scratch::new()?;
    Driver::open(&plan(&work, &[("format", "event")])?, "sink")?.commit(&["a line"])?;
    assert_eq!(Paimon::shared()?.rows(&table(&work))?, ["2026-01-01T00:00|[]=[]|a line"]);
    Ok(())
}

#[test]
fn paimon_keeps_the_last_row_of_a_key_whoever_wrote_it() -> Result<()> {
    let (work, java) = (Scratch::new()?, Paimon::shared()?);
    let keys = [("schema", "id long, v string"), ("primaryKey", "id"), ("buckets", "3")];
    let plan = plan(&work, &[&keys[..], &[("tableOptions.changelog-producer", "input")]].concat())?;
    let (mut one, mut other) = (Driver::open(&plan, "one")?, Driver::open(&plan, "other")?);
    let row = |id: u32, v: &str| format!(r#"{{"id":{id},"v":"{v}"}}"#);
    other.commit(&[row(1, "a")])?;
    one.commit(&[
        row(1, "b"),
        row(1, "c"),
        row(2, "a"),
        row(2, "b"),
        row(3, "a"),
        r#"{"v":"no key"}"#.into(),
    ])?;
    other.commit(&[row(1, "d")])?;
    assert_eq!(java.rows(&table(&work))?, ["1|d", "2|b", "3|a"]);
    assert_eq!(one.recorder.rejected.len(), 1);
    let changes = ["+I 1|a", "+I 1|b", "+I 1|c", "+I 1|d", "+I 2|a", "+I 2|b", "+I 3|a"];
    assert_eq!(java.changes(&table(&work))?, changes);

    java.compact_and_expire(&table(&work))?;
    one.commit(&[row(2, "c")])?;
    assert_eq!(java.rows(&table(&work))?, ["1|d", "2|c", "3|a"]);
    Ok(())
}

#[test]
fn paimon_joins_two_streams_in_a_table_of_its_own_making() -> Result<()> {
    let (work, java) = (Scratch::new()?, Paimon::shared()?);
    java.create_orders(&table(&work))?;
    let plan = plan(&work, &[("primaryKey", "id"), ("mergeEngine", "partial-update")])?;
    let (mut orders, mut payments) = (Driver::open(&plan, "orders")?, Driver::open(&plan, "payments")?);
    let ordered = orders.prepare(&[
        r#"{"id":1,"item":"tea"}"#,
        r#"{"id":2,"item":"jam"}"#,
        r#"{"id":4,"item":"marmalade"}"#,
    ])?;
    payments.commit(&[r#"{"id":1,"paid":5}"#, r#"{"id":3,"paid":7}"#])?;
    orders.sink.commit(&ordered)?;
    assert_eq!(orders.recorder.rejected.len(), 1, "item is a VARCHAR(5)");
    assert_eq!(java.rows(&table(&work))?, ["1|tea|5", "2|jam|null", "3|null|7"]);
    assert_eq!(
        java.changes(&table(&work))?,
        ["+I 1|null|5", "+I 1|tea|null", "+I 2|jam|null", "+I 3|null|7"]
    );

    java.compact_and_expire(&table(&work))?;
    payments.commit(&[r#"{"id":2,"paid":6}"#])?;
    assert_eq!(java.rows(&table(&work))?, ["1|tea|5", "2|jam|6", "3|null|7"]);
    Ok(())
}

#[test]
fn paimon_expiry_does_not_hide_what_became_of_an_intent() -> Result<()> {
    let (work, java) = (Scratch::new()?, Paimon::shared()?);
    let keys = [NUMBERS[0], ("tableOptions.bucket", "1"), ("tableOptions.bucket-key", "seq")];
    let plan = plan(&work, &keys)?;
    let [mut done, mut undone, mut other] =
        ["done", "undone", "other"].map(|name| Driver::open(&plan, name).unwrap());
    let (committed, pending) = (done.commit(&numbered(0..2))?, undone.prepare(&numbered(2..4))?);
    (4..10).try_for_each(|seq| other.commit(&numbered(seq..seq + 1)).map(drop))?;
    java.compact_and_expire(&table(&work))?;
    assert!(!table(&work).join("snapshot/snapshot-1").exists());

    for _ in 0..2 {
        assert_eq!(
            (done.restart(&committed)?, undone.restart(&pending)?),
            (Outcome::Committed, Outcome::Committed)
        );
        assert_eq!(numbers(&work)?, Vec::from_iter(0..10));
    }
    Ok(())
}

#[test]
fn paimon_and_the_sink_race_and_lose_nothing() -> Result<()> {
    let (work, java) = (Scratch::new()?, Paimon::shared()?);
    let mut driver = Driver::open(&plan(&work, &NUMBERS)?, "sink")?;
    let ours = std::thread::scope(|scope| -> Result<u64> {
        let rival = scope.spawn(|| java.append(&table(&work), 40));
        wait_for("the rival", || rival.is_finished() || table(&work).join("snapshot/snapshot-1").exists())?;
        let mut seq = 40;
        while !rival.is_finished() && seq < 140 {
            driver.commit(&numbered(seq..seq + 1))?;
            seq += 1;
        }
        rival.join().unwrap().map(|()| seq)
    })?;
    assert!(ours > 40, "the sink never raced");
    assert_eq!(numbers(&work)?, Vec::from_iter(0..ours));
    Ok(())
}
