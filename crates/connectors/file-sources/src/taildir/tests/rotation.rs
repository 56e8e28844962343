//! Each thing that can happen to a file, while the source runs, is behind and is stopped.

use std::io::Write;
use std::os::unix::fs::FileExt;

use super::story::*;
use super::*;
use tailrace_core::Count;

#[test]
fn rename() {
    for name in ["app.log.1", "app.log-20260101", "unrelated.txt"] {
        check_log(ALL, |story| {
            story.act(|rig| rig.rename("app.log", name));
            story.write("app.log", 5);
        });
    }
}

#[test]
fn several_renames_in_a_row() {
    check_log(ALL, |story| {
        for count in [1, 200, 30] {
            story.rotate();
            story.write("app.log", count);
        }
    });
}

#[test]
fn a_writer_keeps_appending_to_the_renamed_file() {
    check_log(ALL, |story| {
        story.rotate();
        story.write("app.log", 3);
        story.write("app.log.1", 3);
        story.rig.settle();
        story.catch_up();
        story.write("app.log.1", 3);
    });
}

#[test]
fn deletion_while_open() {
    check_log(&[Mode::Running, Mode::Behind], |story| {
        let mut writer = story.rig.writer("app.log");
        story.act(|rig| rig.remove("app.log"));
        story.write("app.log", 3);
        story.rig.pass(30);
        writer.write_all(story.text(4).as_bytes()).unwrap();
    });
}

#[test]
fn copytruncate() {
    for regrowth in [0, 3, 400] {
        check_log(ALL, |story| {
            story.copytruncate();
            story.write("app.log", regrowth);
        });
    }
}

#[test]
fn several_copytruncates_in_a_row() {
    check_log(ALL, |story| {
        for count in [300, 1, 20] {
            story.copytruncate();
            story.write("app.log", count);
        }
    });
}

#[test]
fn a_copy_under_any_name_gives_the_unread_part() {
    check(&[LOG], ALL, |story| {
        story.write("app.log", 3);
        story.catch_up();
        story.write("app.log", 3);
        story.act(|rig| rig.copy("app.log", "saved.txt"));
        story.act(|rig| rig.truncate("app.log"));
        story.write("app.log", 9);
    });
}

#[test]
fn lines_read_between_the_copy_and_the_truncation_do_not_make_the_copy_new() {
    check_log(ALL, |story| {
        story.act(|rig| rig.copy("app.log", "app.log.1"));
        story.write("app.log", 2);
        story.catch_up();
        story.act(|rig| rig.truncate("app.log"));
        story.write("app.log", 5);
    });
}

#[test]
fn truncation_and_regrowth_past_the_old_offset() {
    check_log(ALL, |story| {
        story.catch_up();
        let text = story.text(500);
        story.act(|rig| fs::write(rig.path("app.log"), text).unwrap());
    });
}

#[test]
fn rotation_into_gzip() {
    for rotate in [Story::rotate, Story::copytruncate] {
        check_log(ALL, |story| {
            for count in [40, 2, 90] {
                rotate(story);
                story.compress();
                story.write("app.log", count);
            }
        });
    }
}

#[test]
fn a_generation_that_is_unpacked_by_hand_is_not_read_again() {
    for keeps_gzip in [false, true] {
        check_log(&[Mode::Running, Mode::Batched], |story| {
            story.rotate();
            let bytes = fs::read(story.rig.path("app.log.1")).unwrap();
            story.compress();
            story.rig.settle();
            for half in bytes.chunks(bytes.len().div_ceil(2)) {
                story.act(|rig| rig.append("app.log.1", half));
            }
            if !keeps_gzip {
                story.act(|rig| rig.remove("app.log.1.gz"));
            }
            story.write("app.log", 3);
        });
    }
}

#[test]
fn a_large_gzip_is_resumed_in_its_middle() {
    let mut rig = Rig::new(LOG);
    let lines: Vec<_> = (0..30_000).map(|number| format!("{number:060}")).collect();
    rig.append("app.log", lines.join("\n") + "\n");
    while rig.events.is_empty() {
        rig.step();
    }
    rig.crash();
    rig.compress("app.log", "app.log.1.gz");
    rig.step();
    rig.step();
    rig.crash();
    assert!(rig.events.len() < lines.len());
    rig.drain();
    assert!(rig.lines() == lines);
}

#[test]
fn history_is_not_read_even_when_it_is_compressed_later() {
    check(&[LOG], ALL, |story| {
        story.rig.append("app.log.1", "older\n");
        story.rig.compress("app.log.1", "app.log.1.gz");
        story.rig.append("app.log.1", "old\n");
        story.rig.append("app.log.lck", "not a log\n");
        story.write("app.log", 3);
        story.catch_up();
        story.compress();
        story.rotate();
        story.act(|rig| rig.append("app-2.log", "another program\n"));
        story.write("app.log", 3);
    });
}

#[test]
fn a_new_file_on_a_reused_inode() {
    check_log(ALL, |story| {
        // Once the source has closed the file, most file systems give its inode to the next one.
        story.rig.settle();
        story.catch_up();
        let text = story.text(400);
        story.act(|rig| {
            rig.remove("app.log");
            rig.append("app.log", text);
        });
    });
}

#[test]
fn generations_with_the_same_first_kilobyte() {
    for (rotate, read) in
        [(Story::rotate as fn(&mut Story), 0), (Story::copytruncate, 0), (Story::copytruncate, 9)]
    {
        check(&[LOG, LOG_AND_ROTATIONS], ALL, |story| {
            story.banner("app.log");
            story.write("app.log", read);
            story.catch_up();
            for count in [5, 20, 1] {
                story.write("app.log", count);
                rotate(story);
                story.banner("app.log");
            }
            story.write("app.log", 4);
        });
    }
}

#[test]
fn identical_files_are_each_read() {
    check(&[r".*\.log"], ALL, |story| {
        story.banner("a.log");
        story.banner("b.log");
        story.catch_up();
        story.banner("c.log");
        story.act(|rig| rig.remove("a.log"));
        story.banner("d.log");
        story.write("b.log", 2);
        story.write("c.log", 2);
    });
}

#[test]
fn a_tiny_file_grows() {
    check(&[LOG], &[Mode::Running, Mode::Behind, Mode::Stopped], |story| {
        let text = story.text(60);
        for piece in text.as_bytes().chunks(7) {
            story.act(|rig| rig.append("app.log", piece));
            story.catch_up();
        }
    });
}

#[test]
fn the_same_content_comes_back_under_a_new_inode() {
    check_log(ALL, |story| {
        story.rotate();
        story.write("app.log", 50);
        story.catch_up();
        story.write("app.log", 5);
        for name in ["app.log.1", "app.log"] {
            story.act(|rig| {
                rig.copy(name, "../restored");
                rig.rename("../restored", name);
            });
        }
        story.write("app.log", 5);
    });
}

#[test]
fn a_restored_file_is_rotated_before_the_next_look() {
    check_log(ALL, |story| {
        story.act(|rig| {
            rig.copy("app.log", "../restored");
            rig.rename("../restored", "app.log");
        });
        story.write("app.log", 5);
        story.rotate();
        story.write("app.log", 5);
    });
}

#[test]
fn the_same_content_comes_back_on_another_device() {
    check(&[r"volume/app\.log"], ALL, |story| {
        let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap().keep();
        story.rig.append("../first/app.log.1", "history\n");
        story.rig.link("../first", "volume");
        story.write("volume/app.log", 50);
        story.catch_up();
        story.write("volume/app.log", 5);
        story.act(|rig| {
            for name in ["app.log", "app.log.1"] {
                fs::copy(rig.path("volume").join(name), elsewhere.join(name)).unwrap();
            }
            fs::remove_dir_all(rig.path("../first")).unwrap();
            rig.link(elsewhere.to_str().unwrap(), "volume");
        });
        story.write("volume/app.log", 5);
        story.rig.settle();
        fs::remove_dir_all(elsewhere).unwrap();
    });
}

#[test]
fn a_volume_that_is_away_for_a_while_is_not_read_again() {
    let mut rig = Rig::new(r"volume/app\.log");
    let volume = tempfile::tempdir_in("/dev/shm").unwrap();
    let mounted = volume.path().join("mounted");
    fs::create_dir(&mounted).unwrap();
    rig.link(mounted.to_str().unwrap(), "volume");
    rig.append("volume/app.log", "1\n");
    rig.run_until_idle();
    // Without mounting anything: the nearest folder that is left leads to another device.
    let away = tempfile::tempdir_in("/dev/shm").unwrap();
    fs::rename(volume.path(), away.path().join("away")).unwrap();
    std::os::unix::fs::symlink(rig.dir.path(), volume.path()).unwrap();
    rig.settle();
    fs::remove_file(volume.path()).unwrap();
    fs::rename(away.path().join("away"), volume.path()).unwrap();
    rig.append("volume/app.log", "2\n");
    rig.settle();
    assert_eq!(rig.lines(), ["1", "2"]);
}

#[test]
fn the_same_content_is_put_back_piece_by_piece() {
    check_log(&[Mode::Running, Mode::Behind, Mode::Stopped], |story| {
        let bytes = fs::read(story.rig.path("app.log")).unwrap();
        story.act(|rig| rig.remove("app.log"));
        for piece in bytes.chunks(700) {
            story.act(|rig| rig.append("app.log", piece));
        }
        story.write("app.log", 5);
    });
}

#[test]
fn a_symbolic_link_is_repointed() {
    check(&["current"], ALL, |story| {
        story.rig.link("../days/monday", "current");
        story.write("../days/monday", 5);
        story.catch_up();
        story.write("../days/monday", 5);
        story.act(|rig| rig.append("../days/tuesday", ""));
        story.act(|rig| rig.link("../days/tuesday", "current"));
        story.write("../days/tuesday", 5);
        story.write("../days/monday", 1);
    });
}

#[test]
fn the_target_of_a_link_is_rotated_as_the_kubelet_does() {
    check(&[LOG], ALL, |story| {
        story.rig.link("../pod/0.log", "app.log");
        story.write("../pod/0.log", 5);
        story.catch_up();
        for name in ["../pod/0.log.20260101-120000", "../pod/0.log.20260101-130000"] {
            story.write("../pod/0.log", 5);
            story.act(|rig| rig.rename("../pod/0.log", name));
            story.write("../pod/0.log", 5);
            story.act(|rig| rig.compress(name, &format!("{name}.gz")));
        }
    });
}

#[test]
fn a_second_name_for_a_file_repeats_nothing() {
    check(&[r".*\.log"], ALL, |story| {
        story.write("a.log", 5);
        story.catch_up();
        story.act(|rig| rig.link("a.log", "soft.log"));
        story.act(|rig| fs::hard_link(rig.path("a.log"), rig.path("hard.log")).unwrap());
        story.write("a.log", 5);
        story.act(|rig| rig.remove("a.log"));
        story.write("hard.log", 5);
    });
}

#[test]
fn a_writer_without_append_mode_leaves_a_hole_after_copytruncate() {
    check_log(ALL, |story| {
        let mut offset = fs::metadata(story.rig.path("app.log")).unwrap().len();
        let writer = File::options().write(true).open(story.rig.path("app.log")).unwrap();
        for count in [3, 80, 2] {
            story.copytruncate();
            let text = story.text(count);
            story.act(|_| writer.write_all_at(text.as_bytes(), offset).unwrap());
            offset += text.len() as u64;
        }
    });
}

#[test]
fn what_vanished_unread_is_counted() {
    let mut rig = Rig::new(r".*\.log");
    rig.append("behind.log", "1\n2\n3\n");
    rig.step();
    rig.crash();
    rig.remove("behind.log");
    rig.append("unknown.log", "4\n");
    rig.settle();
    assert_eq!((rig.tally.get(Count::loss("bytes")), rig.tally.get(Count::loss("files"))), (6, 1));

    rig.crash();
    rig.append("unknown.log", "5\n");
    rig.truncate("unknown.log");
    rig.run_until_idle();
    assert_eq!(
        (rig.lines(), rig.tally.get(Count::PossibleLoss("vanished_files".into()))),
        (vec!["4".into()], 1)
    );
}

#[test]
fn a_closed_file_that_is_written_and_deleted_between_two_looks_is_counted() {
    let mut rig = Rig::new(r".*\.log");
    rig.append("quiet.log", "1\n");
    rig.append("written.log", "2\n");
    rig.settle();
    rig.append("written.log", "3\n");
    rig.remove("written.log");
    rig.remove("quiet.log");
    rig.settle();
    assert_eq!((rig.events.len(), rig.losses(), rig.streams()), (2, (1, 0), 0));
}

#[test]
fn rotated_lines_come_before_those_of_the_new_file() {
    let mut rig = Rig::new(LOG);
    let lines: Vec<_> = (0..40_000).map(|number| format!("{number:060}")).collect();
    rig.append("app.log", "");
    rig.drain();
    rig.crash();
    rig.append("app.log", lines[..30_000].join("\n") + "\n");
    rig.rename("app.log", "app.log.1");
    rig.append("app.log", lines[30_000..].join("\n") + "\n");
    rig.drain();
    assert!(rig.lines() == lines);
}

#[test]
fn unseen_rotations_can_be_left_alone() {
    let mut rig = Rig::new(LOG).with("readUnseenRotations", "false");
    rig.append("app.log", "1\n");
    rig.drain();
    rig.append("app.log.7", "not asked for\n");
    rig.append("app.log", "2\n");
    rig.rename("app.log", "app.log.1");
    rig.settle();
    assert_eq!(rig.lines(), ["1", "2"]);
}
