//! Which files are read, in what turns, and what is remembered about them.

use tailrace_core::Count;
use tailrace_core::settings::{Settings, Severity};

use super::*;

fn sorted(rig: &Rig) -> Vec<String> {
    let mut lines = rig.lines();
    lines.sort();
    lines
}

#[test]
fn folders_may_hold_wildcards_and_appear_later() {
    let mut rig = Rig::new(r"later/pod-*/**/.*\.log").with("excludePattern", r"debug\.log|.*/skip/.*");
    rig.drain();
    let wanted = ["later/pod-1/a.log", "later/pod-2/x/y/z/b.log"];
    let unwanted = [
        "later/c.log",
        "later/job/d.log",
        "later/pod-1/debug.log",
        "later/pod-1/skip/e.log",
        "later/pod-1/f",
    ];
    for name in wanted.iter().chain(&unwanted) {
        rig.append(name, format!("{name}\n"));
    }
    std::os::unix::fs::symlink(rig.path("later"), rig.path("later/pod-1/loop")).unwrap();
    rig.pass(1);
    assert_eq!(sorted(&rig), wanted);
    rig.crash();
    rig.append(wanted[1], "more\n");
    rig.drain();
    assert_eq!(rig.lines()[2..], ["more"]);
}

#[test]
fn a_glob_gets_its_spelling_as_a_regex() {
    for (glob, severity, regex) in
        [("*.log", Severity::Error, r".*\\.log"), ("app*.log", Severity::Warning, r"app.*\\.log")]
    {
        let mut settings =
            Settings::of([("filegroups", "g".to_owned()), ("filegroups.g", format!("/{glob}"))]);
        (TAILDIR.configure)(&mut settings);
        let [problem] = &settings.problems[..] else { panic!("{:?}", settings.problems) };
        assert_eq!(problem.severity, severity);
        assert!(
            problem.help.as_ref().unwrap().ends_with(&format!("write filegroups.g = /{regex}")),
            "{problem:?}"
        );
    }
}

#[test]
fn a_pattern_that_matches_no_file_gets_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("pods/web/old.txt")).unwrap();
    std::fs::write(folder.path().join("pods/web/app.log"), "").unwrap();
    for (pattern, matches) in [
        ("pods/web/.*log", true),
        ("pods/*/app.log", true),
        ("**/app.log", true),
        ("pods/web/app", false),
        ("pods/.*log", false),
        ("*/app.log", false),
        ("**/.*txt", false),
    ] {
        let path = format!("{}/{pattern}", folder.path().display());
        let mut settings = Settings::of([("filegroups", "g"), ("filegroups.g", &path)]);
        (TAILDIR.configure)(&mut settings);
        let warns = settings.problems.iter().any(|problem| problem.message.contains("matches no file in"));
        assert_eq!(warns, !matches, "{pattern}");
    }
}

#[test]
fn headers_name_the_group_the_file_and_the_event() {
    let mut rig = Rig::new(r"app\.log")
        .with("headers.g.kind.of", "audit")
        .with("fileHeader", "true")
        .with("fileHeaderKey", "path")
        .with("idHeader", "id");
    rig.append("app.log", "a\nb\n");
    rig.drain();
    let first: Vec<String> = rig.header("id").into_iter().map(String::from).collect();
    assert!(first[1].starts_with("sim:") && first[1].ends_with(":2"), "{first:?}");

    rig.crash();
    rig.append("app.log", "c\n");
    rig.rename("app.log", "app.log.1");
    rig.drain();
    assert_eq!(rig.header("id")[2], first[1].strip_suffix('2').unwrap().to_owned() + "4");
    assert_eq!(rig.header("kind.of"), ["audit"; 3]);
    assert_eq!(rig.header("path"), [rig.path("app.log").to_str().unwrap(); 3]);
}

#[test]
fn a_busy_file_starves_no_other() {
    let mut rig = Rig::new(".*");
    let burst = format!("{}\n", "x".repeat(999)).repeat(2000);
    rig.append("busy", &burst);
    rig.step();
    rig.step();
    rig.append("quiet", "here\n");
    for _ in 0..3 {
        rig.append("busy", &burst);
        rig.step();
    }
    assert!(rig.lines().contains(&"here".to_owned()));
    assert!(rig.source.unwrap().backlog().unwrap().bytes() > Some(4_000_000));
}

#[test]
fn a_finishing_source_ends_although_its_file_keeps_growing() {
    let mut rig = Rig::new("log");
    rig.append("log", "a\nb");
    rig.open(true);
    while rig.step() {
        rig.append("log", "b\nb");
        assert!(rig.events.len() < 10);
    }
    assert!(rig.lines()[1..].iter().all(|line| line == "bb"), "{:?}", rig.lines());
}

#[test]
fn many_files_share_few_descriptors_and_are_forgotten_when_they_go() {
    let mut rig = Rig::new(".*").with("maxOpenFiles", "8");
    let held = |rig: &Rig| {
        let targets =
            fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        targets.filter(|target| target.starts_with(rig.path(""))).count()
    };
    for round in 0..5 {
        let names: Vec<_> = (0..300).map(|file| format!("{round}x{file}")).collect();
        names.iter().for_each(|name| rig.append(name, format!("{name}\n")));
        rig.pass(10);
        assert!(rig.streams() <= 308 && held(&rig) == 8, "{} streams, {} open", rig.streams(), held(&rig));
        names.iter().for_each(|name| rig.remove(name));
    }
    rig.settle();
    assert_eq!((rig.events.len(), rig.streams(), held(&rig)), (1500, 0, 0));
    assert_eq!(rig.tally.counts().by_name(), BTreeMap::new());
}

#[test]
fn the_last_file_of_a_log_is_forgotten_after_an_hour_of_silence_under_an_unrelated_name() {
    let mut rig = Rig::new("log");
    rig.append("log", "a\n");
    rig.drain();
    rig.rename("log", "done");
    rig.pass(3000);
    rig.append("done", "b\n");
    rig.pass(4000);
    assert_eq!((rig.lines().join(""), rig.streams()), ("ab".into(), 0));
}

#[test]
fn a_write_that_inotify_cannot_see_is_found_by_polling() {
    let mut rig = Rig::new("log");
    rig.append("log", "a\n");
    fs::hard_link(rig.path("log"), rig.path("../unwatched")).unwrap();
    rig.drain();
    rig.append("../unwatched", "b\n");
    rig.pass(1);
    assert_eq!(rig.lines(), ["a", "b"]);
}

#[test]
fn a_file_that_leaves_the_pattern_and_returns_is_not_read_again() {
    let mut rig = Rig::new("a|b");
    rig.append("a", "1\n");
    rig.run_until_idle();
    rig.append("a", "2\n");
    rig = rig.with("excludePattern", "a");
    rig.settle();
    assert_eq!(rig.lines(), ["1"]);
    rig.keys.remove("excludePattern");
    rig.run_until_idle();
    assert_eq!(rig.lines(), ["1", "2"]);
}

#[test]
fn gzip_files_are_inflated_one_at_a_time() {
    let mut rig = Rig::new(".*");
    for name in ["a", "b"] {
        rig.append(name, format!("{}\n", name.repeat(999)).repeat(1500));
        rig.compress(name, &format!("{name}.gz"));
    }
    rig.drain();
    let mut lines = rig.lines();
    lines.dedup();
    assert_eq!((rig.events.len(), lines.len()), (3000, 2));
}

#[test]
fn a_damaged_gzip_file_is_reported_and_the_others_go_on() {
    let mut rig = Rig::new(".*");
    rig.append("bad.gz", b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xff\xff\xff\xff\xff\xff");
    rig.append("good", "a\n");
    rig.settle();
    assert_eq!((rig.lines(), rig.tally.get(Count::figure("read_errors"))), (vec!["a".into()], 1));
}
