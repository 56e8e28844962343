//! Lines and records whose end comes late, or in the next generation.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;

use super::story::*;
use super::*;

#[test]
fn a_line_waits_for_as_long_as_its_file_has_a_writer() {
    let mut rig = Rig::new(LOG);
    let mut writer = rig.writer("app.log");
    writer.write_all(b"one\ntw").unwrap();
    rig.pass(100_000);
    rig.run_until_idle();
    writer.write_all(b"o\nthr").unwrap();
    rig.rename("app.log", "app.log.1");
    rig.append("app.log", "new\n");
    rig.pass(100_000);
    writer.write_all(b"ee\nlast").unwrap();
    rig.pass(10);
    assert_eq!(rig.lines(), ["one", "two", "new", "three"]);
    drop(writer);
    rig.pass(10);
    assert_eq!(rig.lines()[4..], ["last"]);
}

#[test]
fn a_line_that_copytruncate_cuts_is_one_event_if_its_writer_stays() {
    check(&[LOG, LOG_AND_ROTATIONS], ALL, |story| {
        let mut writer = story.rig.writer("app.log");
        let text = story.text(20);
        let (first, rest) = text.as_bytes().split_at(30);
        writer.write_all(first).unwrap();
        story.catch_up();
        for piece in rest.chunks(100) {
            story.copytruncate();
            story.act(|_| writer.write_all(piece).unwrap());
        }
        story.rig.drain();
    });
    let mut rig = Rig::new(LOG);
    rig.append("app.log", "one\nno writer");
    rig.drain();
    rig.copy("app.log", "app.log.1");
    rig.truncate("app.log");
    rig.append("app.log", "two\n");
    rig.settle();
    assert_eq!(
        rig.lines().into_iter().collect::<BTreeSet<_>>(),
        ["one", "no writer", "two"].map(String::from).into()
    );
}

#[test]
fn a_container_record_that_spans_rotations_is_one_event_wherever_a_crash_comes() {
    let files = [
        "t stdout F one\nt stdout P t\nt stderr F aside\n",
        "t stdout P w\n",
        "",
        "t stdout F o\nt stdout F three\n",
    ];
    for steps in 0..8 {
        let mut rig = Rig::new(r"0\.log").with("containerFormat", "cri").with("idHeader", "id");
        rig.append("0.log", files[0]);
        rig.drain();
        for (number, text) in files.iter().enumerate().skip(1) {
            rig.rename("0.log", &format!("0.log.2026010{number}-000000"));
            let mut writer = rig.writer("0.log");
            if steps == 7 {
                rig.pass(1000);
            }
            writer.write_all(text.as_bytes()).unwrap();
            for _ in 0..steps {
                rig.step();
            }
            if steps < 7 {
                rig.crash();
            }
        }
        rig.settle();
        assert_eq!(rig.lines(), ["one", "two", "aside", "three"], "after {steps} steps");
        assert_eq!(rig.header("split"), [""; 4]);
        assert_eq!(rig.header("id").into_iter().collect::<BTreeSet<_>>().len(), 4);
    }
}

#[test]
fn a_container_record_that_is_never_ended_is_sent_once_the_runtime_has_gone() {
    let mut rig = Rig::new(r"0\.log").with("containerFormat", "cri");
    rig.append("0.log", "t stdout P half\n");
    rig.drain();
    rig.rename("0.log", "0.log.1");
    let writer = rig.writer("0.log");
    rig.settle();
    assert!(rig.events.is_empty());
    drop(writer);
    rig.settle();
    assert_eq!((rig.lines(), rig.header("split")), (vec!["half".into()], vec!["true"]));
}

#[test]
fn a_hole_that_is_filled_soon_is_read_in_order() {
    let text: String = (0..200).map(|number| format!("line {number:04}\n")).collect();
    // At the start, within the head, at the start of a line and inside one.
    for hole in [0..500, 20..300, 1500..1700, 1505..1703] {
        let mut rig = Rig::new(LOG);
        let file = File::create(rig.path("app.log")).unwrap();
        file.write_all_at(&text.as_bytes()[..hole.start], 0).unwrap();
        rig.drain();
        file.write_all_at(&text.as_bytes()[hole.end..], hole.end as u64).unwrap();
        rig.pass(if hole.start == 0 { 1 } else { 30 });
        file.write_all_at(text[hole.clone()].as_bytes(), hole.start as u64).unwrap();
        rig.settle();
        assert!(rig.lines() == text.lines().collect::<Vec<_>>(), "{hole:?}");
    }
}

#[test]
fn a_hole_that_is_filled_after_it_was_skipped_is_counted_and_repeats_nothing() {
    let mut rig = Rig::new(LOG);
    let file = File::create(rig.path("app.log")).unwrap();
    file.write_all_at(b"one\n", 0).unwrap();
    file.write_all_at(b"two\n", 24).unwrap();
    rig.settle();
    file.write_all_at(b"a line that is late\n", 4).unwrap();
    rig.append("app.log", "three\n");
    rig.settle();
    assert_eq!((rig.lines().join(" "), rig.losses()), ("one two three".into(), (0, 20)));
}

#[test]
fn the_late_newline_of_a_line_that_was_skipped_is_no_event() {
    let mut rig = Rig::new(LOG).with("skipToEnd", "true");
    rig.append("app.log", "old");
    rig.drain();
    rig.append("app.log", "\nnew\n");
    rig.drain();
    assert_eq!(rig.lines(), ["new"]);
}
