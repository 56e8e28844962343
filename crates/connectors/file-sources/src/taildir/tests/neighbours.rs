//! Files of other programs that start like a log, or are named like its rotations.

use super::story::*;
use super::*;

#[test]
fn a_log_with_a_similar_name_and_the_same_plain_start_is_read_within_seconds() {
    let (header, heartbeats) = ("#Version: 1.0\n#Fields: date time\n", "ok\n".repeat(600));
    let with_row = format!("{header}row\n");
    let pairs =
        [(header, header), (header, &with_row), (&heartbeats, &heartbeats[..1500]), ("a,b\n1,2\n", "a,b\n")];
    for name in ["app-2.log", "app-error.log", "worker/app.log"] {
        for (first, second) in pairs {
            let mut rig = Rig::new(r"**/.*\.log");
            rig.append("app.log", first);
            rig.drain();
            rig.append(name, second);
            rig.pass(10);
            assert_eq!(rig.lines().join("\n") + "\n", [first, second].concat(), "{name}");
        }
    }
}

#[test]
fn a_copy_that_stays_beside_its_log_is_not_read() {
    for (name, count) in [("app.log.saved", 1), ("app-saved.log", 5), ("saved/app.log", 200)] {
        check(&["**/.*"], ALL, |story| {
            story.write("app.log", count);
            story.catch_up();
            story.act(|rig| rig.copy("app.log", name));
        });
    }
}

#[test]
fn a_shared_header_does_not_make_another_file_the_logs_copy() {
    for name in ["app-private.csv", "salaries.csv", "tenant/app.csv"] {
        for destroy in [Rig::truncate, Rig::remove] {
            check(&[r"app\.csv"], ALL, |story| {
                story.rig.append(name, "a,b\nnot,asked for\n");
                story.rig.let_file_time_pass();
                story.rig.append("app.csv", "a,b\n");
                story.written.push("a,b".into());
                story.catch_up();
                story.act(|rig| destroy(rig, "app.csv"));
            });
        }
    }
}

#[test]
fn a_log_of_which_one_line_is_known_is_found_in_its_copy() {
    for (first, name) in [("a,b", "app-7.log"), ("12:00:00 started", "saved")] {
        check(&[LOG], ALL, |story| {
            story.rig.append("app.log", format!("{first}\n"));
            story.written.push(first.into());
            story.catch_up();
            story.write("app.log", 3);
            story.act(|rig| rig.copy("app.log", name));
            story.act(|rig| rig.truncate("app.log"));
        });
    }
}

#[test]
fn a_subfolder_that_the_log_is_not_rotated_into_is_left_alone() {
    for (opening, is_rotated) in [(0, false), (3, false), (3, true)] {
        check(&[LOG], ALL, |story| {
            story.write("app.log", opening);
            story.catch_up();
            if is_rotated {
                story.rotate();
                story.write("app.log", 3);
            }
            story.rig.let_file_time_pass();
            for name in ["worker/app.2026-01-01.log", "restored/app.log.1"] {
                story.act(|rig| rig.append(name, format!("line 0000 of the story\nfrom {name}\n")));
            }
        });
    }
}

#[test]
fn a_log_that_was_empty_is_first_rotated_into_a_subfolder_and_compressed_later() {
    check(&[LOG], ALL, |story| {
        story.write("app.log", 0);
        story.catch_up();
        story.write("app.log", 3);
        story.act(|rig| rig.copy("app.log", "old/app.log.1"));
        story.act(|rig| rig.truncate("app.log"));
        story.rig.let_file_time_pass();
        story.act(|rig| rig.compress("old/app.log.1", "old/app.log.1.gz"));
    });
}

#[test]
fn an_unseen_rotation_does_not_wait_for_a_log_that_holds_part_of_a_line() {
    let mut rig = Rig::new(LOG);
    rig.append("app.log", "");
    rig.run_until_idle();
    rig.append("app.log.1", "line 1\n");
    rig.append("app.log", "line");
    rig.drain();
    assert_eq!(rig.lines(), ["line 1"]);
}
