//! Files that are deleted before the source has looked at them.

use super::story::*;
use super::*;

#[test]
fn generations_that_come_and_go_while_the_channel_is_full_arrive_in_order() {
    for (pattern, rotated) in
        [(LOG, "app.log.1"), (LOG_AND_ROTATIONS, "app.log.1"), (LOG, "old/x"), (LOG, "../x")]
    {
        let mut rig = Rig::new(pattern).with("maxOpenFiles", "2");
        rig.append("app.log", "0\n");
        rig.drain();
        for number in 1..=40 {
            rig.rename("app.log", rotated);
            rig.append("app.log", format!("{number}\n"));
            rig.watch();
        }
        assert!(rig.source.as_ref().unwrap().backlog().unwrap().bytes() > Some(80));
        rig.settle();
        assert_eq!(rig.lines(), (0..=40).map(|number| number.to_string()).collect::<Vec<_>>(), "{rotated}");
        assert_eq!(rig.losses(), (0, 0));
    }
}

#[test]
fn copies_that_come_and_go_while_the_channel_is_full() {
    for (copy, last) in [("app.log.1", "app.log.1.gz"), ("old/app-1.log", "old/app-1.log.xz")] {
        check(&[LOG, "**/.*"], &[Mode::Running, Mode::Stalled], |story| {
            story.write("app.log", 5);
            story.catch_up();
            for _ in 0..5 {
                story.write("app.log", 5);
                story.act(|rig| rig.copy("app.log", copy));
                story.act(|rig| rig.truncate("app.log"));
                story.act(|rig| rig.compress(copy, last));
                story.act(|rig| rig.remove(last));
            }
        });
    }
}

#[test]
fn a_held_generation_and_the_copy_that_outlives_it_are_one() {
    check(&[LOG, "**/.*"], &[Mode::Stalled], |story| {
        story.write("app.log", 5);
        story.catch_up();
        for number in 1..4 {
            story.act(|rig| rig.rename("app.log", "app.log.1"));
            story.write("app.log", 5);
            story.act(|rig| rig.copy("app.log.1", &format!("old/app.log.{number}")));
            story.act(|rig| rig.remove("app.log.1"));
        }
    });
}

#[test]
fn a_closed_file_and_a_new_folder_are_held_too() {
    check(&[r"**/.*\.log"], &[Mode::Stalled], |story| {
        story.write("quiet.log", 2);
        story.rig.settle();
        story.write("quiet.log", 2);
        story.write("pod/a/0.log", 2);
        story.write("pod/a/0.log", 2);
        story.act(|rig| rig.remove("quiet.log"));
        story.act(|rig| fs::remove_dir_all(rig.path("pod")).unwrap());
    });
}

#[test]
fn the_target_of_a_new_link_is_held_through_its_rotations() {
    for is_removed in [false, true] {
        check(&[r".*\.log"], &[Mode::Stalled], |story| {
            story.catch_up();
            story.write("../pod/0.log", 2);
            story.act(|rig| rig.link("../pod/0.log", "pod.log"));
            for _ in 0..3 {
                story.act(|rig| rig.rename("../pod/0.log", "../pod/0.log.1"));
                story.write("../pod/0.log", 2);
            }
            if is_removed {
                story.act(|rig| rig.remove("pod.log"));
                story.act(|rig| fs::remove_dir_all(rig.path("../pod")).unwrap());
            }
        });
    }
}

#[test]
fn the_watchers_thread_holds_files_while_nobody_polls() {
    let mut rig = Rig::new(LOG);
    rig.drain();
    rig.source.as_mut().unwrap().poll(Duration::from_millis(1)).unwrap();
    rig.append("app.log", "1\n");
    let links =
        || fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let is_held = (0..60_000).any(|_| {
        std::thread::sleep(Duration::from_millis(1));
        links().any(|target| target == rig.path("app.log"))
    });
    assert!(is_held);
    rig.remove("app.log");
    rig.settle();
    assert_eq!(rig.lines(), ["1"]);
}

#[test]
fn generations_that_were_never_open_are_counted() {
    let mut rig = Rig::new(LOG);
    rig.append("app.log", "0\n");
    rig.drain();
    // The whole agent is frozen, and one rotation is kept.
    for number in 1..=5 {
        rig.compress("app.log", "../new.gz");
        rig.rename("../new.gz", "app.log.1.gz");
        rig.append("app.log", format!("{number}\n"));
    }
    rig.settle();
    assert_eq!((rig.lines().join(""), rig.losses()), ("045".into(), (3, 0)));
}

#[test]
fn what_is_truncated_away_while_the_channel_is_full_is_counted() {
    let mut rig = Rig::new(LOG);
    rig.append("app.log", "0\n");
    rig.drain();
    for text in ["11\n", "222\n"] {
        rig.append("app.log", text);
        rig.watch();
        rig.truncate("app.log");
        rig.watch();
    }
    rig.append("app.log", "3\n");
    rig.settle();
    assert_eq!((rig.lines().join(""), rig.losses()), ("03".into(), (2, 7)));

    rig.truncate("app.log");
    rig.settle();
    assert_eq!(rig.losses(), (2, 7));
}

#[test]
fn held_files_that_a_stop_lets_go_are_counted() {
    for is_announcement_dropped in [false, true] {
        let mut rig = Rig::new(LOG);
        rig.append("app.log", "0\n");
        rig.drain();
        for number in 1..=4 {
            rig.append("app.log", "x\n");
            rig.rename("app.log", "app.log.1");
            rig.append("app.log", format!("{number}\n"));
            rig.watch();
        }
        if is_announcement_dropped {
            rig.poll();
        }
        rig.stop();
        rig.settle();
        assert_eq!((rig.lines().join(""), rig.losses()), ("03x4".into(), (3, 10)));
    }
}

#[test]
fn a_stop_rescues_held_files_and_leaves_the_others_to_the_next_start() {
    for polls in 0..6 {
        let mut rig = Rig::new(LOG);
        rig.append("app.log", "0\n");
        rig.drain();
        assert!(!rig.source.as_mut().unwrap().begin_rescue());
        for number in 1..=4 {
            rig.append("app.log", "x");
            rig.rename("app.log", "app.log.1");
            rig.append("app.log", format!("{number}\n"));
            rig.watch();
        }
        // The last of these puts is in hand when the stop comes.
        let mut in_hand = None;
        for _ in 0..polls {
            in_hand.take().into_iter().for_each(|put| rig.store(put, None));
            in_hand = rig.poll();
        }
        assert!(rig.source.as_mut().unwrap().begin_rescue());
        in_hand.into_iter().for_each(|put| rig.store(put, None));
        while rig.step() {}
        if polls == 0 {
            assert_eq!(rig.lines().join(" "), "0 x 1 x 2 x");
        }
        rig.stop();
        rig.settle();
        let mut lines = rig.lines();
        lines.sort();
        assert_eq!((lines.join(""), rig.losses()), ("01234xxxx".into(), (0, 0)), "{polls}");
    }
}

#[test]
fn a_stop_rescues_no_file_that_has_left_a_copy() {
    let mut rig = Rig::new(LOG);
    rig.append("app.log", "0\n");
    rig.drain();
    rig.append("app.log", "1\n");
    rig.compress("app.log", "app.log.1.gz");
    rig.append("app.log", "2\n");
    rig.watch();
    rig.source.as_mut().unwrap().begin_rescue();
    while rig.step() {}
    assert_eq!(rig.lines(), ["0"]);
    rig.stop();
    rig.settle();
    assert_eq!((rig.lines().join(""), rig.losses()), ("012".into(), (0, 0)));
}

#[test]
fn a_stop_rescues_a_generation_that_waits_for_one_which_is_read_and_deleted() {
    let mut rig = Rig::new(LOG).with("containerFormat", "cri");
    rig.append("app.log", "t stdout F 0\n");
    rig.drain();
    for number in 1..=4 {
        rig.rename("app.log", "app.log.1");
        rig.append("app.log", format!("t stdout F {number}\n"));
        rig.watch();
    }
    assert!(rig.source.as_mut().unwrap().begin_rescue());
    rig.drain();
    rig.stop();
    rig.settle();
    assert_eq!((rig.lines().join(""), rig.losses()), ("01234".into(), (0, 0)));
}
