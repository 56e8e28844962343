//! The cursors of `taildir`, and its position file.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::Value;
use tailrace_testkit::Result;
use tailrace_testkit::release::{Fixture, LOG, lines, sorted, utf16};

use super::assert_delivered;

#[test]
fn no_generation_that_was_read_or_passed_over_is_read_again() -> Result<()> {
    let fixture = Fixture::open("taildir-rotated", |old| {
        // These are history at the first start.
        for (name, seq) in [("in/app.log.7", 700), ("in/app.log.8", 800), ("in/app.log.9", 900)] {
            old.feed(name, lines(seq..seq + 10))?;
        }
        old.shell("gzip in/app.log.8; xz in/app.log.9")?;
        // The release reads each generation, and cannot follow the first four of these rotations.
        let rotations = [
            "xz <app.log >app.log.1.xz; touch -r app.log app.log.1.xz; rm app.log",
            "mv app.log app.log.2; zstd -q --rm app.log.2",
            "mv app.log app.log-20250101; bzip2 app.log-20250101",
            "mkdir old; mv app.log old/app.log.3",
            "mv app.log app.log.4; gzip app.log.4",
            "cp -p app.log app.log.5; : >app.log",
            "mv app.log app.log.6",
        ];
        for (rotation, start) in rotations.into_iter().zip((0..).step_by(10)) {
            old.feed(LOG, lines(start..start + 10))?;
            old.run_until_idle()?;
            old.shell(&format!("cd in; {rotation}"))?;
        }
        old.feed(LOG, lines(70..80))?;
        old.run_until_idle()?;
        // While the agent is stopped, the log grows and is rotated once more.
        old.feed(LOG, lines(80..90))?;
        old.shell("mv in/app.log in/app.log.0")?;
        old.feed(LOG, lines(90..100))
    })?;
    assert_eq!(fixture.delivered("ch")?, 80);

    fixture.carry_on()?;
    assert_delivered(&fixture, 0..100)
}

#[test]
fn compressed_files_that_the_pattern_matches_are_not_read_again() -> Result<()> {
    let fixture = Fixture::open("taildir-matched", |old| {
        for (generation, compress) in [(1, "gzip"), (2, "xz"), (3, "zstd -q --rm"), (4, "bzip2")] {
            old.feed(&format!("in/app.log.{generation}"), lines(generation * 100..generation * 100 + 50))?;
            old.shell(&format!("{compress} in/app.log.{generation}"))?;
        }
        old.feed(LOG, lines(0..10))?;
        old.run_until_idle()?;
        // The release sent the bytes of all but the gzip file as they are.
        old.shell("rm out/*")
    })?;
    fixture.append(LOG, lines(10..20))?;
    fixture.carry_on()?;
    assert_eq!(fixture.published("out")?, sorted(&lines(10..20)));
    Ok(())
}

#[test]
fn files_with_marks_and_unfinished_lines_go_on_where_they_were() -> Result<()> {
    let fixture = Fixture::open("taildir-text", |old| {
        old.feed("in/marked.log", format!("\u{feff}{}", lines(0..10).replace('\n', "\r\n")))?;
        old.feed("in/unfinished.log", lines(10..20).trim_end())?;
        old.feed("in/empty.log", "")?;
        old.feed("wide/app.log", utf16(&format!("\u{feff}{}", lines(20..30))))?;
        old.run_until_idle()?;
        old.shell("rm out/*")
    })?;
    assert_eq!(fixture.delivered("ch")?, 30);

    fixture.append("in/marked.log", lines(30..40).replace('\n', "\r\n"))?;
    fixture.append("in/unfinished.log", format!("\n{}", lines(40..50)))?;
    fixture.append("in/empty.log", lines(50..60))?;
    fixture.append("wide/app.log", utf16(&lines(60..70)))?;
    fixture.carry_on()?;
    assert_eq!(fixture.published("out")?, sorted(&lines(30..70)));
    Ok(())
}

#[test]
fn the_position_file_serves_when_the_channel_is_gone() -> Result<()> {
    let fixture = Fixture::open("position-file", |old| {
        old.feed(LOG, lines(0..10))?;
        old.run_until_idle()?;
        old.shell("rm -r positions.json.journal")
    })?;
    // This file knows a log by its inode alone, and a restored log has another.
    let mut positions: Value = serde_json::from_str(&fixture.read("positions.json")?)?;
    positions[0]["inode"] = fs::metadata(fixture.path(LOG))?.ino().into();
    fixture.write("positions.json", positions.to_string())?;

    fixture.append(LOG, lines(10..20))?;
    fixture.carry_on()?;
    assert_eq!(fixture.published("out")?, sorted(&lines(0..20)));
    Ok(())
}
