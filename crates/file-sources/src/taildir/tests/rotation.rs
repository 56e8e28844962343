//! Each thing that can happen to a file, while the source runs, is behind and is stopped.

use std::io::Write;
use std::os::unix::fs::FileExt;

use super::*;

const LOG: &str = r"app\.log";
const LOG_AND_ROTATIONS: &str = r"app\.log.*";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// It reads all there is after each step.
    Running,
    /// It has its files open, and reads nothing until the story ends.
    Behind,
    Stopped,
    /// It is started anew after each step, and told to finish.
    Batched,
}

const ALL: &[Mode] = &[Mode::Running, Mode::Behind, Mode::Stopped, Mode::Batched];

/// Files being written and rotated, with a record of every line.
struct Story {
    rig: Rig,
    mode: Mode,
    written: Vec<String>,
}

impl Story {
    fn text(&mut self, count: usize) -> String {
        let first = self.written.len();
        self.written.extend((first..first + count).map(|number| format!("line {number:04} of the story")));
        self.written[first..].iter().map(|line| format!("{line}\n")).collect()
    }

    fn write(&mut self, name: &str, count: usize) {
        let text = self.text(count);
        self.act(|rig| rig.append(name, text));
    }

    fn banner(&mut self, name: &str) {
        let banner = "=".repeat(1500);
        self.act(|rig| rig.append(name, format!("{banner}\n")));
        self.written.push(banner);
    }

    fn act(&mut self, action: impl FnOnce(&Rig)) {
        action(&self.rig);
        match self.mode {
            Mode::Running => self.rig.drain(),
            Mode::Batched => self.rig.run_until_idle(),
            Mode::Behind | Mode::Stopped => {}
        }
    }

    /// Ends the opening of the story: the source reads what is there, and then falls behind or stops.
    fn catch_up(&mut self) {
        self.rig.drain();
        if matches!(self.mode, Mode::Stopped | Mode::Batched) {
            self.rig.crash();
        }
    }

    fn shift(&mut self, suffix: &str) {
        for number in (1..5).rev() {
            let (from, to) = (format!("app.log.{number}{suffix}"), format!("app.log.{}{suffix}", number + 1));
            if self.rig.path(&from).exists() {
                self.act(|rig| rig.rename(&from, &to));
            }
        }
    }

    fn rotate(&mut self) {
        self.shift("");
        self.act(|rig| rig.rename("app.log", "app.log.1"));
        self.act(|rig| rig.append("app.log", ""));
    }

    fn copytruncate(&mut self) {
        self.shift("");
        self.act(|rig| rig.copy("app.log", "app.log.1"));
        self.act(|rig| rig.truncate("app.log"));
    }

    fn compress(&mut self) {
        self.shift(".gz");
        let bytes = self.rig.deflated("app.log.1");
        for half in bytes.chunks(bytes.len().div_ceil(2)) {
            self.act(|rig| rig.append("app.log.1.gz", half));
        }
        self.act(|rig| rig.remove("app.log.1"));
    }
}

/// Tells a story in each mode and with each pattern, and expects every line once.
fn check(patterns: &[&str], modes: &[Mode], tell: impl Fn(&mut Story)) {
    for (pattern, &mode) in patterns.iter().flat_map(|pattern| modes.iter().map(move |mode| (pattern, mode)))
    {
        let mut story = Story { rig: Rig::new(pattern), mode, written: Vec::new() };
        tell(&mut story);
        let Story { mut rig, mut written, .. } = story;
        rig.settle();
        rig.crash();
        rig.settle();
        let mut lines = rig.lines();
        lines.sort();
        written.sort();
        let counts = (lines.len(), written.len());
        assert!(lines == written, "{mode:?} with {pattern}: read and written are {counts:?}\n{lines:?}");
        assert_eq!(rig.tally.get("lost_bytes"), 0, "{mode:?} with {pattern}");
    }
}

/// Like [`check`], for a story that starts with a log of which a part is unread.
fn check_log(modes: &[Mode], tell: impl Fn(&mut Story)) {
    for opening in [0, 2, 100] {
        check(&[LOG, LOG_AND_ROTATIONS], modes, |story| {
            story.write("app.log", opening);
            story.catch_up();
            story.write("app.log", 70);
            tell(story);
        });
    }
}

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
    rig.gzip("app.log", "app.log.1.gz");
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
        story.rig.gzip("app.log.1", "app.log.1.gz");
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
            story.act(|rig| rig.gzip(name, &format!("{name}.gz")));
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
    assert_eq!((rig.tally.get("lost_bytes"), rig.tally.get("lost_files")), (6, 1));

    rig.crash();
    rig.append("unknown.log", "5\n");
    rig.truncate("unknown.log");
    rig.run_until_idle();
    assert_eq!((rig.lines(), rig.tally.get("vanished_files"), rig.streams()), (vec!["4".into()], 1, 1));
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
    assert_eq!((rig.events.len(), rig.tally.get("vanished_files"), rig.streams()), (2, 1, 0));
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
