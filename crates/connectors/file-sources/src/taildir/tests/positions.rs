//! Flume's position file.

use std::os::unix::fs::MetadataExt;

use super::*;

fn entry(rig: &Rig, name: &str, pos: u64) -> String {
    let inode = fs::metadata(rig.path(name)).unwrap().ino();
    format!(r#"{{"inode":{inode},"pos":{pos},"file":"{}"}}"#, rig.path(name).display())
}

fn saved(rig: &Rig) -> Option<String> {
    fs::read_to_string(rig.path("../positions.json")).ok()
}

#[test]
fn it_is_imported_at_the_first_start_only() {
    let mut rig = Rig::new(r"app\.log");
    rig.append("app.log", "1\n2\n");
    let positions = format!("[{}]", entry(&rig, "app.log", 2));
    rig.append("../positions.json", &positions);
    rig.run_until_idle();
    assert_eq!(saved(&rig).unwrap(), format!("[{}]", entry(&rig, "app.log", 4)));

    rig.append("app.log", "3\n4\n");
    fs::write(rig.path("../positions.json"), format!("[{}]", entry(&rig, "app.log", 6))).unwrap();
    rig.run_until_idle();
    assert_eq!(rig.lines(), ["2", "3", "4"]);
}

#[test]
fn a_file_rotated_after_flume_stopped_is_finished() {
    let mut rig = Rig::new(r"app\.log");
    rig.append("app.log.2", "history\n");
    rig.append("app.log", "1\n2\n");
    rig.append("../positions.json", format!("[{}]", entry(&rig, "app.log", 2)));
    rig.rename("app.log", "app.log.1");
    rig.append("app.log", "3\n");
    rig.settle();
    assert_eq!(rig.lines(), ["2", "3"]);
}

#[test]
fn entries_that_do_not_fit_are_not_applied_and_a_cut_file_gives_its_whole_ones() {
    let mut rig = Rig::new(".*");
    for name in ["fits", "short", "other", "cut"] {
        rig.append(name, format!("read\n{name}\n"));
    }
    let elsewhere = entry(&rig, "other", 5).replace("other", "gone");
    let entries =
        [entry(&rig, "fits", 5), entry(&rig, "short", 500), elsewhere, entry(&rig, "cut", 5)].join(",");
    rig.append("../positions.json", format!("[{}", &entries[..entries.len() - 9]));
    rig.run_until_idle();
    assert_eq!(rig.lines().iter().filter(|line| *line == "read").count(), 3);
    assert_eq!(rig.events.len(), 7);
}

#[test]
fn it_shows_only_safe_positions() {
    let mut rig = Rig::new("log");
    rig.append("log", "1\n");
    rig.pass(4);
    rig.is_syncing = false;
    rig.append("log", "2\n");
    rig.pass(4);
    rig.stop();
    assert_eq!((rig.events.len(), saved(&rig).unwrap()), (2, format!("[{}]", entry(&rig, "log", 2))));
}

#[test]
fn it_is_not_read_as_a_log() {
    let mut rig = Rig::new(".*");
    let inside = rig.path("positions.json");
    rig = rig.with("positionFile", inside.to_str().unwrap());
    rig.append("log", "1\n");
    rig.settle();
    assert!(inside.exists());
    assert_eq!(rig.lines(), ["1"]);
}

#[test]
fn skip_to_end_skips_only_what_the_first_start_finds() {
    let mut rig = Rig::new(".*").with("skipToEnd", "true");
    rig.append("old", "skipped\n");
    rig.drain();
    rig.append("old", "1\n");
    rig.drain();
    rig.crash();
    rig.append("new", "2\n");
    rig.drain();
    assert_eq!(rig.lines(), ["1", "2"]);
}
