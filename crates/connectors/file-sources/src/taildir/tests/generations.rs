//! A generation is known by its content, wherever it goes, whatever it is called and however it is packed.

use super::story::*;
use super::*;
use tailrace_core::Count;

const EVERYTHING: &str = "**/.*";

fn check_names(names: &[&str], modes: &[Mode], rotate: impl Fn(&mut Story, &str)) {
    for name in names {
        check(&[LOG, EVERYTHING], modes, |story| {
            story.write("app.log", 5);
            story.catch_up();
            for number in 8..11 {
                story.write("app.log", 30);
                rotate(story, &name.replace('N', &number.to_string()));
            }
            story.write("app.log", 5);
        });
    }
}

const NAMES: [&str; 6] =
    ["app-N.log", "N_app.log", "old/app.log.N", "2026/01/N/app.log", "old/app-N.txt", "app.log.copyN"];

#[test]
fn renames_to_any_name_and_into_subfolders() {
    check_names(&[&NAMES[..], &["archive-N"]].concat(), ALL, |story, name| {
        story.act(|rig| rig.rename("app.log", name));
    });
}

#[test]
fn copies_under_any_name_and_in_subfolders() {
    for destroy in [Rig::truncate, Rig::remove] {
        check_names(&NAMES, ALL, |story, name| {
            let bytes = story.rig.read("app.log");
            let mut copy = story.rig.writer(name);
            for piece in [&bytes[..0], &bytes[..9], &bytes[9..100], &bytes[100..]] {
                story.act(|_| copy.write_all(piece).unwrap());
            }
            drop(copy);
            story.act(|rig| destroy(rig, "app.log"));
        });
    }
}

#[test]
fn a_matching_copy_under_an_unrelated_name_waits_for_the_truncation() {
    check_names(&["archive-N"], &[Mode::Behind, Mode::Stalled, Mode::Stopped], |story, name| {
        story.act(|rig| rig.copy("app.log", name));
        story.act(|rig| rig.truncate("app.log"));
    });
    let mut rig = Rig::new(".*");
    rig.append("app.log", "1\n2\n");
    rig.drain();
    rig.copy("app.log", "saved");
    rig.drain();
    rig.truncate("app.log");
    rig.settle();
    assert_eq!(rig.lines(), ["1", "2"]);
}

#[test]
fn each_compression() {
    for suffix in READABLE {
        check_names(&["app.log.N", "old/app-N.log"], ALL, |story, name| {
            story.act(|rig| rig.rename("app.log", name));
            let packed = pack(suffix, &story.rig.read(name));
            for piece in [&packed[..0], &packed[..2], &packed[2..40], &packed[40..]] {
                story.act(|rig| rig.append(&format!("{name}.{suffix}"), piece));
            }
            story.act(|rig| rig.remove(name));
        });
    }
}

#[test]
fn compressed_bytes_are_no_events_whatever_the_name() {
    let mut rig = Rig::new(".*");
    rig.append("lz4", b"\x04\x22\x4d\x18\x64\x40\xa7\nbinary\n");
    rig.append("slow", "");
    rig.drain();
    for byte in pack("xz", b"a\n") {
        rig.append("slow", [byte]);
        rig.drain();
    }
    rig.settle();
    assert_eq!(
        (rig.lines(), rig.losses(), rig.tally.get(Count::figure("read_errors"))),
        (vec!["a".into()], (0, 0), 1)
    );
}

#[test]
fn a_configured_olddir() {
    let mut rig = Rig::new(LOG).with("olddir", "../archive");
    rig.append("../archive/app.log.0", "history\n");
    rig.append("app.log", "1\n");
    rig.run_until_idle();
    for number in ["2", "3"] {
        rig.append("app.log", format!("{number}\n"));
        rig.compress("app.log", &format!("../archive/app.log.{number}.zst"));
    }
    rig.append("app.log", "4\n");
    rig.run_until_idle();
    assert_eq!(rig.lines(), ["1", "2", "3", "4"]);
}

#[test]
fn a_mirror_that_is_updated_file_by_file() {
    for (order, pause) in [([0, 1, 2], 0), ([2, 1, 0], 0), ([0, 1, 2], 40), ([2, 1, 0], 40)] {
        check(&[LOG, ".*"], ALL, |story| {
            let mut generations = vec![story.text(3)];
            story.rig.append("app.log", &generations[0]);
            story.catch_up();
            for round in 0..4 {
                generations[0] += &story.text(60);
                if round != 1 {
                    generations.insert(0, story.text(2));
                }
                for (number, text) in
                    order.into_iter().filter_map(|number| Some((number, generations.get(number)?)))
                {
                    let name = ["app.log", "app.log.1", "app.log.2"][number];
                    let temporary = format!(".{name}.Xq3f9a");
                    let mut copy = story.rig.writer(&temporary);
                    for piece in text.as_bytes().chunks(text.len() / 2 + 1) {
                        story.act(|_| copy.write_all(piece).unwrap());
                    }
                    drop(copy);
                    story.act(|rig| rig.rename(&temporary, name));
                    if story.mode == Mode::Running {
                        story.rig.pass(pause);
                    }
                }
                story.catch_up();
            }
        });
    }
}

#[test]
fn a_mirror_that_is_overwritten_in_place() {
    check(&[LOG], &[Mode::Running], |story| {
        story.write("app.log", 200);
        let (text, mut file) =
            (story.text(60), File::options().write(true).open(story.rig.path("app.log")).unwrap());
        story.act(|_| file.write_all(text.as_bytes()).unwrap());
        story.act(|_| file.set_len(text.len() as u64).unwrap());
    });
}

#[test]
fn a_log_that_comes_and_is_rotated_between_two_looks() {
    let mut rig = Rig::new(r".*\.log");
    rig.append("app.log.2", "history\n");
    rig.run_until_idle();
    rig.append("app.log", "1\n");
    rig.rename("app.log", "app.log.1");
    rig.append("app.log", "2\n");
    rig.run_until_idle();
    assert_eq!(rig.lines(), ["1", "2"]);
}

#[test]
fn the_rotations_of_a_log_that_new_patterns_bring_in_are_history() {
    let mut rig = Rig::new(r".*\.log").with("excludePattern", "app.*");
    rig.run_until_idle();
    rig.append("app.log.1", "history\n");
    rig.append("app.log", "1\n");
    rig.keys.remove("excludePattern");
    rig.run_until_idle();
    assert_eq!(rig.lines(), ["1"]);
}

#[test]
fn other_files_near_a_log_are_left_alone() {
    check(&[LOG], ALL, |story| {
        story.rig.append("old/app.log.7", "history\n");
        story.rig.append("old/app-7.log", "history\n");
        story.write("app.log", 3);
        story.catch_up();
        story.act(|rig| rig.append("worker/app.log", "another program\n"));
        story.act(|rig| rig.append("worker/app.log.1", "its rotation\n"));
        story.act(|rig| rig.append("old/web-8.log", "a third program\n"));
        story.act(|rig| rig.rename("app.log", "old/app-8.log"));
        story.write("app.log", 3);
    });
}

#[test]
fn history_that_is_unpacked_and_a_rotation_that_is_copied_are_not_new() {
    let mut rig = Rig::new(LOG);
    rig.append("app.log.9.gz", pack("gz", b"history\n"));
    rig.set_modified("app.log.9.gz", SystemTime::UNIX_EPOCH);
    rig.append("app.log", "1\n");
    rig.drain();
    rig.rename("app.log", "app.log.1");
    rig.append("app.log", "2\n");
    rig.drain();
    rig.let_file_time_pass();
    rig.append("app.log.9", "history\n");
    rig.copy("app.log.1", "app.log.5");
    rig.settle();
    assert_eq!(rig.lines(), ["1", "2"]);
}

#[test]
fn generations_that_are_equal_are_each_read() {
    let mut rig = Rig::new(LOG_AND_ROTATIONS);
    rig.append("app.log", "alive\nwell\n");
    rig.drain();
    for number in 1..4 {
        rig.rename("app.log", &format!("app.log.{number}"));
        rig.append("app.log", "alive\nwell\n");
        rig.watch();
    }
    rig.settle();
    assert_eq!(rig.events.len(), 8);
}
