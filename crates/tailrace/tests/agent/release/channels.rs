//! File channels, the journals of memory channels, and dead letters.

use tailrace_testkit::release::{Fixture, LOG, lines, sorted};
use tailrace_testkit::{Result, flume};

use super::assert_delivered;

#[test]
fn a_file_channel_settles_its_intent_and_delivers_its_backlog() -> Result<()> {
    let fixture = Fixture::open("file-channel", |old| {
        old.feed(LOG, lines(0..10))?;
        old.run_until_idle()?;
        old.feed(LOG, lines(10..20))?;
        old.kill_in_commit()?;
        // A sink that cannot rename keeps its intent open, while the source fills the channel.
        old.feed(LOG, lines(20..60))?;
        let mut running = old.start_with_fault("renameat2", "error=EIO")?;
        running.wait_for_log("has no room")?;
        running.kill().map(drop)
    })?;
    let held: Vec<_> = fixture.tool("channel dump")?.iter().map(|event| event["body"].clone()).collect();
    assert_eq!(held, sorted(&lines(10..30)));
    assert_eq!(fixture.unsettled("ch", "sink")?, 10);

    fixture.append(LOG, lines(60..70))?;
    fixture.carry_on()?;
    assert_delivered(&fixture, 0..70)
}

#[test]
fn a_memory_channel_goes_on_from_its_journal() -> Result<()> {
    let fixture = Fixture::open("memory-journal", |old| {
        old.feed(LOG, lines(0..10))?;
        let mut running = old.start()?;
        let position = format!("\"pos\":{},", lines(0..10).len());
        running
            .wait_for("the position", || old.read("positions.json").is_ok_and(|it| it.contains(&position)))?;
        running.kill().map(drop)
    })?;
    assert!(fixture.published("out").is_err(), "only the journal knows of the open file");

    fixture.append(LOG, lines(10..20))?;
    fixture.carry_on()?;
    assert_delivered(&fixture, 0..20)
}

#[test]
fn a_memory_channel_settles_an_intent_whose_events_died_with_the_release() -> Result<()> {
    let fixture = Fixture::open("memory-intent", |old| {
        old.feed(LOG, lines(0..10))?;
        old.run_until_idle()?;
        old.feed(LOG, lines(10..20))?;
        old.kill_in_commit()
    })?;
    assert_eq!(fixture.unsettled("ch", "sink")?, 10);

    fixture.run_until_idle()?;
    // The release stored a position only after the commit. Nothing says which lines its intent holds, so those
    // are read again, as they were by the release itself.
    assert_eq!(fixture.published("out")?, sorted(&(lines(0..20) + &lines(10..20))));
    Ok(())
}

#[test]
fn a_journal_in_the_home_folder_is_found_and_tail_does_not_start_over() -> Result<()> {
    let fixture = Fixture::open("memory-exec", |old| {
        old.feed(LOG, lines(0..30))?;
        old.await_delivery(old.start()?, "ch", 10)?.kill().map(drop)
    })?;
    assert!(fixture.published("out").is_err(), "only the journal knows of the open file");

    // The release kept no position for `tail`, which begins with the last ten lines.
    fixture.append(LOG, lines(30..40))?;
    fixture.await_delivery(fixture.start()?, "ch", 20)?.terminate()?;
    fixture.require_drained()?;
    assert_delivered(&fixture, 20..40)
}

#[test]
fn dead_letters_are_shown_and_replayed() -> Result<()> {
    let fixture = Fixture::open("dead-letters", |old| {
        old.feed(LOG, lines(0..10))?;
        old.run_until_idle().map(drop)
    })?;
    let letters = fixture.tool("dead-letters show")?;
    let bodies: Vec<_> = letters.iter().filter_map(|letter| letter["body"].as_str()).collect();
    assert_eq!(bodies, sorted(&lines(0..10)));
    assert!(letters.iter().all(|letter| letter["reason"].to_string().contains("timestamp")), "{letters:?}");

    fixture.with_changes("a.sinks.sink.hdfs.useLocalTimeStamp = true", |mended| {
        mended.tool("dead-letters replay")?;
        mended.carry_on()
    })?;
    assert_eq!(fixture.tool("dead-letters list")?.len(), 0);
    assert_delivered(&fixture, 0..10)
}

#[test]
fn an_import_of_flumes_backlog_goes_on() -> Result<()> {
    let fixture = Fixture::open("flume-import", |old| {
        old.feed(LOG, lines(0..5))?;
        let mut running = flume::start(old)?;
        running.wait_for("the first batch", || old.lines("out").len() == 5)?;
        // Flume writes the second batch up to the line without a time, and then gives all of it back.
        old.feed(LOG, lines(5..10) + "no time\n" + &lines(10..50))?;
        running.wait_for_log("Expected timestamp")?;
        running.terminate()?;
        // Flume fills a log with a megabyte of padding.
        old.shell(r"LC_ALL=C sed -i 's/\x80*$//' data/log-1")?;
        let small = "a.sources\na.channels.ch.capacity = 5\na.channels.ch.transactionCapacity = 5";
        old.with_changes(small, |old| {
            let mut running = old.start_with_fault("fdatasync", "delay_enter=1s")?;
            let has_events = || old.read("data/segment-0000000001.log").is_ok_and(|log| log.contains("seq"));
            running.wait_for("the first events", has_events)?;
            running.kill().map(drop)
        })
    })?;
    let imported = fixture.inspect()?["ch"]["accepted"].as_u64();
    assert!(imported.is_some_and(|events| (1..41).contains(&events)), "the import is in its middle");

    fixture.with_changes("a.sources", Fixture::carry_on)?;
    assert_eq!(fixture.published("out")?, sorted(&lines(0..50)));
    assert_eq!(fixture.tool("dead-letters show")?.len(), 1);
    Ok(())
}

#[test]
fn a_channel_does_not_leave_flumes_backlog_before_it_is_imported() -> Result<()> {
    const MOVED: &str = "a.sources\na.channels.ch.dataDirs = ${env:WORK}/elsewhere";
    let fixture = Fixture::restore("flume-import")?;
    // The release kept no roster, so this build must have run once. A full channel keeps the import unfinished.
    // It has no sink, since even one that fails makes room with each event that it takes.
    let stuck = "a.sinks\na.sources.src.filegroups.f = ${env:WORK}/in/none.log
        a.sources.src.positionFile = ${env:WORK}/none.json
        a.channels.ch.capacity = 5\na.channels.ch.transactionCapacity = 5";
    fixture.with_changes(stuck, |fixture| {
        let mut running = fixture.start()?;
        running.wait_for_log("\" started")?;
        running.wait_for_log("importing")?;
        assert!(!running.terminate()?.contains("backlog has been read"));
        Ok(())
    })?;
    fixture.with_changes(MOVED, |fixture| {
        let refusal = fixture.start_with(&["--until-idle"])?.finish_with(&[1])?;
        assert!(refusal.contains("has yet to import the rest of Flume's backlog"), "{refusal}");
        Ok(())
    })?;
    fixture.with_changes("a.sources", Fixture::carry_on)?;
    fixture.with_changes(MOVED, Fixture::carry_on)?;
    assert_eq!(fixture.published("out")?, sorted(&lines(0..50)));
    Ok(())
}
