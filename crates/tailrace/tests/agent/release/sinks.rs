//! What sinks and their interceptors keep in the channel, and beside their output.

use tailrace_testkit::release::{Fixture, LOG, lines, sorted};
use tailrace_testkit::{Result, free_port};

use super::assert_delivered;

#[test]
fn open_files_are_cut_to_their_records_and_published() -> Result<()> {
    let fixture = Fixture::open("open-files", |old| {
        old.mkdir("rolled")?;
        old.feed(LOG, lines(0..10))?;
        let running = old.await_delivery(old.start()?, "ch", 10)?;
        old.await_delivery(running, "plain", 10)?.kill().map(drop)
    })?;
    // As a kill leaves them between two checkpoints.
    for file in [fixture.files("out"), fixture.files("rolled")].concat() {
        fixture.append(file, "not committed")?;
    }

    fixture.append(LOG, lines(10..20))?;
    fixture.carry_on()?;
    assert_eq!(fixture.published("rolled")?, sorted(&lines(0..20)));
    fixture.shell("gunzip out/*.gz")?;
    assert_delivered(&fixture, 0..20)
}

#[test]
fn a_counter_that_ran_ahead_of_the_clock_is_not_used_again() -> Result<()> {
    let fixture = Fixture::open("file-counter", |old| {
        old.feed(LOG, lines(0..10))?;
        // On a clock that stands still, the second file's number is ahead of it.
        let clock = "NO_FAKE_STAT=1 faketime --exclude-monotonic -f '2100-01-01 00:00:00'";
        old.shell(&format!("{clock} $TAILRACE_RELEASE agent -f flume.conf --until-idle"))
    })?;
    let last_name = fixture.files("out").pop();
    fixture.shell("mv out collected")?;

    fixture.append(LOG, lines(10..20))?;
    fixture.carry_on()?;
    assert_eq!(fixture.published("out")?, sorted(&lines(10..20)));
    assert!(last_name.is_some_and(|last| fixture.files("out")[0] > last), "{:?}", fixture.files("out"));
    Ok(())
}

#[test]
fn a_hop_sends_its_intent_again_and_the_receiver_knows_it() -> Result<()> {
    let port = free_port()?;
    let mut fixture = Fixture::open("hop", |old| {
        old.use_port(port)?;
        old.feed(LOG, lines(0..10))?;
        old.await_delivery(old.start()?, "ch", 10)?.terminate()?;
        old.feed(LOG, lines(10..20))?;
        old.kill_in_commit()?;
        // The sender is put back, as if it had been killed before the receiver's answer came.
        old.shell("cp -a edge in-doubt")?;
        old.await_delivery(old.start()?, "ch", 20)?.terminate()?;
        old.shell("rm -r edge; mv in-doubt edge")
    })?;
    assert_eq!((fixture.unsettled("edge", "out")?, fixture.delivered("ch")?), (10, 20));

    fixture.use_port(port)?;
    fixture.append(LOG, lines(20..30))?;
    let running = fixture.await_delivery(fixture.start()?, "edge", 30)?;
    fixture.await_delivery(running, "ch", 30)?.terminate()?;
    fixture.require_drained()?;
    assert_eq!(fixture.inspect()?["ch"]["sources"]["in"]["counts"]["ignored_repeats"], 10);
    assert_delivered(&fixture, 0..30)
}

#[cfg(feature = "stateful")]
#[test]
fn dedup_remembers_its_keys_and_an_open_window_its_totals() -> Result<()> {
    const STATE: &str = "data/interceptors/sink/once";
    let fixture = Fixture::open("stateful", |old| {
        // The first keys move on to the tables, and the last stay in the log of changes.
        old.feed("in/first", lines(0..400))?;
        let mut running = old.start()?;
        running.wait_for("the tables", || old.path(STATE).join("tables").exists())?;
        old.write("in/second", lines(400..410))?;
        running.wait_for("the next log", || old.path(STATE).join("changes-1").exists())?;
        running.terminate().map(drop)
    })?;
    assert!(["tables", "changes-1"].iter().all(|name| fixture.path(STATE).join(name).exists()));

    // A number is also its event's time in milliseconds, so 1000 closes the window.
    fixture.write("in/more", lines(0..500) + &lines(1000..1001))?;
    fixture.carry_on()?;
    let totals = r#""count":500,"seq_count":500,"seq_sum":124750,"seq_min":0,"seq_max":499"#;
    assert_eq!(fixture.published("out")?, [format!(r#"{{"window_start":0,"window_end":1000,{totals}}}"#)]);
    assert_eq!(fixture.inspect()?["ch"]["sinks"]["sink"]["counts"]["dropped_by_once"], 410);
    Ok(())
}

/// The interop tests read the values of this table.
#[cfg(feature = "iceberg")]
#[test]
fn an_iceberg_table_with_inferred_columns_takes_the_staged_commit() -> Result<()> {
    let fixture = Fixture::open("iceberg", |old| {
        let with_user = |numbers| lines(numbers).replace('}', r#","user":{"name":"ann"}}"#);
        old.feed(LOG, with_user(0..10))?;
        old.run_until_idle()?;
        old.feed(LOG, with_user(10..20))?;
        old.kill_in_commit()
    })?;
    let rows = || fixture.tool("iceberg status").map(|status| status[0]["tables"][0]["rows"].as_u64());
    assert_eq!((rows()?, fixture.unsettled("ch", "sink")?), (Some(10), 10));

    fixture.append(LOG, lines(20..30))?;
    fixture.carry_on()?;
    assert_eq!((rows()?, fixture.delivered("ch")?), (Some(30), 30));
    Ok(())
}

#[cfg(feature = "doris")]
#[test]
fn a_precommitted_doris_load_is_committed() -> Result<()> {
    let doris = tailrace_testkit::doris::Doris::start(&["seq BIGINT"])?;
    let mut fixture = Fixture::open("doris", |old| {
        old.use_port(doris.port())?;
        old.feed(LOG, lines(0..10))?;
        old.kill_in_commit()
    })?;
    assert_eq!(fixture.unsettled("ch", "sink")?, 10);
    if fixture.is_restored() {
        doris.precommit(1, (0..10).map(|seq| serde_json::json!({ "seq": seq })).collect());
    }

    fixture.use_port(doris.port())?;
    fixture.append(LOG, lines(10..20))?;
    fixture.carry_on()?;
    let rows: String = doris.with_rows(|rows| rows.iter().map(|row| format!("{row}\n")).collect());
    assert_eq!((rows, doris.open_transactions(), fixture.delivered("ch")?), (lines(0..20), 0, 20));
    Ok(())
}
