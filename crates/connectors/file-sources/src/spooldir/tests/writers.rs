//! Files that are written in the folder.

use super::*;
use tailrace_core::Count;

const POLICIES: [(&str, &str); 3] =
    [("deletePolicy", "never"), ("deletePolicy", "immediate"), ("trackingPolicy", "tracker_dir")];
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_file_that_is_open_for_writing_waits_and_holds_up_no_other() {
    let mut rig = Rig::with_writers(Writers::of, &[("deletePolicy", "immediate")]);
    let mut writer = rig.writer("a");
    writer.write_all(b"1\n2").unwrap();
    rig.drop_in("b", "b\n");
    assert_eq!((rig.run_for(HOUR), rig.names()), (vec!["b".to_owned()], vec!["a".to_owned()]));
    writer.write_all(b"2\n3").unwrap();
    drop(writer);
    assert_eq!(rig.run(), ["b", "1", "22", "3"]);
    assert!(rig.names().is_empty());
}

#[test]
fn a_file_that_is_opened_after_it_was_read_is_not_finished() {
    let mut rig = Rig::with_writers(Writers::of, &[("deletePolicy", "immediate")]);
    rig.drop_in("a", "1\n");
    while rig.batches().count() == 0 {
        rig.host.advance(SECOND);
        rig.step();
    }
    let mut writer = rig.writer("a");
    rig.run();
    assert_eq!(rig.names(), ["a"]);
    writer.write_all(b"2\n").unwrap();
    drop(writer);
    assert_eq!(rig.run(), ["1", "2"]);
}

#[test]
fn what_an_unseen_writer_adds_to_a_finished_file_is_read() {
    for policy in POLICIES {
        let mut rig = Rig::with_writers(|_| Writers::Unknown, &[policy, ("basenameHeader", "true")]);
        let mut writer = rig.writer("a");
        for bytes in ["", "1\n", "2", "\n3\n"] {
            writer.write_all(bytes.as_bytes()).unwrap();
            rig.run_for(120 * SECOND);
            assert_eq!(rig.path("a").exists(), policy.1 == "tracker_dir");
        }
        assert_eq!(rig.run_for(HOUR), ["1", "2", "3"], "{policy:?}");
        assert!(rig.batches().flat_map(Batch::iter).all(|event| event.header("basename").unwrap() == "a"));
        assert_eq!(rig.names().is_empty(), policy.1 == "immediate");
        assert!(rig.record().streams.is_empty());
    }
}

#[test]
fn a_quiet_log_that_is_moved_in_is_watched_however_old_it_is() {
    let mut rig = Rig::with_writers(|_| Writers::Unknown, &[("deletePolicy", "immediate")]);
    let mut writer = rig.writer(".log");
    writer.write_all(b"1\n").unwrap();
    writer.set_modified(std::time::UNIX_EPOCH).unwrap();
    fs::rename(rig.path(".log"), rig.path("a")).unwrap();
    rig.run();
    writer.write_all(b"2\n").unwrap();
    assert_eq!(rig.run(), ["1", "2"]);
}

#[test]
fn a_line_that_is_appended_in_two_goes_is_one_event_and_order_holds() {
    let mut rig = Rig::with_writers(|_| Writers::No, &[]);
    rig.append("a", "1\n2");
    assert_eq!(rig.run_for(4 * SECOND), ["1"]);
    rig.append("a", "2\n3");
    assert_eq!(rig.run_for(8 * SECOND), ["1", "22"]);
    rig.drop_in("b", "4\n");
    assert_eq!(rig.run(), ["1", "22", "3", "4"]);
}

#[test]
fn a_blob_that_is_copied_slowly_is_one_event() {
    let mut rig = Rig::with_writers(|_| Writers::Unknown, &[("deserializer", "BLOB")]);
    for part in ["1\n", "2\n", "3\n"] {
        rig.append("a", part);
        assert!(rig.run_for(20 * SECOND).is_empty());
    }
    assert_eq!(rig.run(), ["1\n2\n3\n"]);
}

#[test]
fn a_file_that_gets_its_size_before_its_content_waits_and_holds_up_no_other() {
    let kernels: [fn(&File) -> Writers; 2] = [|_| Writers::No, |_| Writers::Unknown];
    for writers_of in kernels {
        let mut rig = Rig::with_writers(writers_of, &[("deletePolicy", "immediate")]);
        let (mut writer, rest) = (File::create(rig.path("a")).unwrap(), "2".repeat(99));
        writer.set_len(102).unwrap();
        writer.write_all(b"1\n").unwrap();
        rig.drop_in("b", "b\n");
        // These zeros are never overwritten.
        let zeros = "\0".repeat(99);
        rig.drop_in("c", format!("c\n{zeros}"));
        assert_eq!(rig.run_for(120 * SECOND), ["b"]);
        writeln!(writer, "{rest}").unwrap();
        assert_eq!(rig.run(), ["b", "1", &rest]);
        // The simulated clock starts long before the real times of the files.
        rig.host.advance(std::time::UNIX_EPOCH.elapsed().unwrap());
        assert_eq!(rig.run_for(HOUR)[3..], ["c", &zeros]);
    }
}

#[test]
fn a_name_that_is_used_again_is_read_while_the_sink_is_behind() {
    let mut rig = Rig::new(&[("deletePolicy", "immediate")]);
    let look = |rig: &mut Rig| {
        rig.host.advance(SECOND);
        while rig.step() {}
    };
    for text in ["1\n", "2\n"] {
        rig.drop_in("a", text);
        look(&mut rig);
    }
    // These two overwrite the file in place.
    for text in ["33\n", "444\n"] {
        fs::write(rig.path("a"), text).unwrap();
        look(&mut rig);
    }
    assert_eq!(rig.run(), ["1", "2", "33", "444"]);
    assert_eq!((rig.names().len(), rig.record().streams.len()), (0, 0));
}

#[test]
fn a_steady_flow_of_files_without_a_last_line_end_is_kept_up_with() {
    for order in ["oldest", "youngest", "random"] {
        let mut rig = Rig::with_writers(|_| Writers::No, &[("consumeOrder", order)]);
        for number in 0..60 {
            let mut writer = rig.writer(&number.to_string());
            writer.write_all(b"x").unwrap();
            let now = Duration::from_millis(tailrace_core::Host::unix_millis(&*rig.host) as u64);
            writer.set_modified(std::time::UNIX_EPOCH + now).unwrap();
            while rig.step() {}
            rig.host.advance(SECOND);
        }
        assert!(rig.bodies().len() >= 45, "{order}: {}", rig.bodies().len());
    }
}

#[test]
fn every_line_of_unseen_writers_arrives_once_through_crashes() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let policy = POLICIES[seed as usize % 3];
        let mut rig = Rig::with_writers(|_| Writers::Unknown, &[policy]);
        // One writer keeps its file open, and the other opens its own anew for each write.
        let (mut kept_open, mut written) = (rig.writer("a"), Vec::new());
        for line in 0..40 {
            let (text, reopens) = (format!("line {line:02}\n"), rng.bool());
            let (start, end) = text.split_at(rng.usize(..text.len()));
            for part in [start, end] {
                if reopens {
                    rig.append("b", part);
                } else {
                    kept_open.write_all(part.as_bytes()).unwrap();
                }
                // A pause within a line stays below `lastLineTimeout`.
                for _ in 0..rng.usize(..30) {
                    match rng.u8(..20) {
                        0 => rig.crash(rng.usize(..3)),
                        1..5 => rig.sync(),
                        5..9 => rig.host.advance(SECOND),
                        _ => drop(rig.step()),
                    }
                }
            }
            written.push(text.trim_end().to_owned());
        }
        let mut read = rig.run_for(HOUR);
        read.sort();
        assert_eq!(read, written, "seed {seed}");
        assert_eq!(rig.names().is_empty(), policy.1 == "immediate", "seed {seed}");
        assert_eq!((rig.record().streams.len(), rig.tally.get(Count::loss("files"))), (0, 0), "seed {seed}");
    }
}
