//! The cursors and markers of `spooldir`. The release split lines at 2,048, and kept CRs and byte order marks.

use tailrace_testkit::Result;
use tailrace_testkit::release::{Fixture, lines, sorted, utf16};

/// Two lines, one of 5,000 characters that are nowhere the same, and eight more, as Windows saves them.
fn windows_text() -> String {
    let long: String = (0..1000).map(|number| format!("{number:04} ")).collect();
    format!("\u{feff}{}{long}\n{}", lines(0..2), lines(2..10)).replace('\n', "\r\n")
}

/// Requires that the events, in their order, hold each character of `text` once, and that none is empty.
#[track_caller]
fn assert_each_character_once(fixture: &Fixture, text: &str) {
    let bare = |text: &str| text.replace(['\u{feff}', '\r', '\n'], "");
    let events: Vec<_> = fixture.lines("out").iter().map(|event| bare(event)).collect();
    assert_eq!(events.concat(), bare(text));
    assert!(!events.contains(&String::new()), "{events:?}");
}

#[test]
fn a_file_goes_on_in_the_middle_of_a_split_line() -> Result<()> {
    let fixture = Fixture::open("spooldir-split", |old| {
        old.feed("in/a", windows_text())?;
        old.with_changes("a.sinks", |old| {
            let mut running = old.start()?;
            running.wait_for_log("has no room")?;
            running.kill().map(drop)
        })
    })?;
    let held = fixture.tool("channel dump")?;
    let lengths: Vec<_> = held.iter().filter_map(|event| event["body"].as_str()).map(str::len).collect();
    assert_eq!(lengths[2..], [2048, 2048], "the channel ends inside the long line");

    fixture.carry_on()?;
    assert_each_character_once(&fixture, &windows_text());
    assert!(fixture.path("in/a.COMPLETED").exists());
    Ok(())
}

#[test]
fn a_file_that_a_bad_byte_set_aside_goes_on_after_what_was_sent() -> Result<()> {
    let fixture = Fixture::open("spooldir-aside", |old| {
        old.feed("in/a", [windows_text().as_bytes(), b"bad \xff\r\nlast\r\n"].concat())?;
        old.run_until_idle().map(drop)
    })?;
    assert_each_character_once(&fixture, &windows_text());
    fixture.shell("rm out/*")?;

    fixture.carry_on()?;
    assert_eq!(fixture.lines("out"), ["bad \u{fffd}", "last"]);
    assert!(fixture.path("in/a.COMPLETED").exists());
    Ok(())
}

#[test]
fn files_with_markers_send_only_what_is_appended() -> Result<()> {
    let fixture = Fixture::open("spooldir-markers", |old| {
        for name in ["in/untouched", "in/touched", "in/grown", "in/packed"] {
            old.feed(name, windows_text())?;
        }
        old.shell("gzip in/packed")?;
        old.feed("in/empty", "")?;
        old.feed("wide/grown", utf16(&format!("\u{feff}{}", lines(0..10))))?;
        old.run_until_idle()?;
        old.shell("rm out/*")
    })?;
    let before = fixture.delivered("ch")?;

    fixture.shell("touch in/touched in/packed.gz")?;
    fixture.append("in/grown", lines(10..20))?;
    fixture.append("in/empty", lines(20..30))?;
    fixture.append("wide/grown", utf16(&lines(30..40)))?;
    fixture.carry_on()?;
    assert_eq!(fixture.published("out")?, sorted(&lines(10..40)));
    assert_eq!(fixture.delivered("ch")?, before + 30);
    Ok(())
}
