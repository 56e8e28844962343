//! Crashes, power cuts, failing disks and neighbours.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use tailrace_core::{Batch, Count, Result};
use tailrace_disk::{Disk, Existing, Fault, SimDisk};

use crate::driver::{Driver, assert_files, files, plan, simulated, with_header};

const SEEDS: u64 = 400;

/// Two agents with the same clock write to the same folders while the disk fails and the power goes.
fn story(seed: u64, skipped_sync: Option<&str>) -> Result<SimDisk, String> {
    let (disk, mut rng) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
    skipped_sync.inspect(|site| disk.skip_sync_at(site));
    let keys = [
        ("hdfs.path", "/out/%{bucket}"),
        ("hdfs.rollCount", ["0", "3", "8"][rng.usize(..3)]),
        ("hdfs.maxOpenFiles", ["2", "9"][rng.usize(..2)]),
        ("hdfs.rollInterval", "2"),
        [("hdfs.inUsePrefix", "_"), ("hdfs.inUsePrefix", "tmp/"), ("hdfs.emptyInUseSuffix", "true")]
            [rng.usize(..3)],
    ];
    let mut agents = [0, 1].map(|id| Driver::new(plan(&disk, &keys), id));
    let line = |id: usize, number: usize| format!("{id} {number:04}");
    // What a reader that follows the files under their final names has read.
    let mut read = BTreeMap::<String, String>::new();
    for _ in 0..60 {
        if rng.u8(..5) == 0 {
            disk.plan_fault(Some((rng.u64(..12), if rng.bool() { Fault::Halt } else { Fault::Error })));
        }
        let id = rng.usize(..2);
        let agent = &mut agents[id];
        // An error drops the sink, which is all that a caller does about it.
        _ = match rng.u8(..10) {
            0..5 => {
                let lines: Vec<_> = (0..rng.usize(1..6)).map(|n| line(id, agent.position() + n)).collect();
                let events: Vec<_> =
                    lines.iter().map(|line| (["a", "b", "c/d"][rng.usize(..3)], &**line)).collect();
                agent.write(&with_header("bucket", &events))
            }
            5 | 6 => agent.idle([0, 0, 1500][rng.usize(..3)]).map(drop),
            _ => agent.checkpoint(rng.u8(..6) == 0),
        };
        for (path, text) in files(&disk).into_iter().filter(|(path, _)| !path.ends_with(".tmp")) {
            // A failed sync or a power cut can leave zeros, which the next attempt replaces.
            let (old, new) = (read.entry(path).or_default(), text.split('\0').next().unwrap_or_default());
            if new.len() > old.len() {
                *old = new.to_owned();
            }
        }
        if disk.is_halted() || rng.u8(..15) == 0 {
            agents.iter_mut().for_each(Driver::crash);
            if rng.bool() { disk.power_cut() } else { disk.kill() }
        }
    }
    disk.plan_fault(None);
    for agent in &mut agents {
        agent.checkpoint(true).map_err(|error| error.to_string())?;
    }
    disk.power_cut();

    let files = files(&disk);
    let mut found: Vec<_> = files.values().flat_map(|text| text.lines()).collect();
    found.sort_unstable();
    let expected = (0..2).flat_map(|id| (0..agents[id].committed).map(move |number| line(id, number)));
    if !expected.eq(found) || files.iter().any(|(path, text)| path.ends_with(".tmp") || text.is_empty()) {
        return Err(format!("wrong output: {files:#?}"));
    }
    if let Some((path, text)) =
        read.iter().find(|(path, text)| files.get(*path).is_none_or(|last| !last.starts_with(*text)))
    {
        return Err(format!("a reader saw {text:?} in {path}, and that was taken back"));
    }
    match agents.iter().find(|agent| agent.context.tally.get(Count::loss("files")) > 0) {
        Some(_) => Err("a loss was reported".to_owned()),
        None => Ok(disk),
    }
}

#[test]
fn every_committed_event_is_published_once() {
    for seed in 0..SEEDS {
        story(seed, None).map(drop).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
    }
}

#[test]
fn a_seed_gives_the_same_trace_twice() {
    assert_eq!(story(7, None).unwrap().trace(), story(7, None).unwrap().trace());
}

#[test]
fn every_sync_is_needed() {
    let sites: BTreeSet<_> = (0..20).flat_map(|seed| story(seed, None).unwrap().sync_sites()).collect();
    assert_eq!(sites.len(), 7, "{sites:?}");
    for site in sites {
        assert!((0..SEEDS).any(|seed| story(seed, Some(&site)).is_err()), "nothing needs the sync at {site}");
    }
}

fn only_path(disk: &SimDisk) -> PathBuf {
    let files = disk.files("/out");
    assert_eq!(files.len(), 1, "{files:?}");
    files.into_keys().next().unwrap()
}

#[test]
fn a_file_that_a_later_checkpoint_does_not_mention_is_still_finished() -> Result<()> {
    let (mut sink, disk) = simulated(&[("hdfs.path", "/out/%{to}")]);
    for to in ["x", "y"] {
        sink.write(&with_header("to", &[(to, "kept")]))?;
        sink.checkpoint(false)?;
    }
    sink.write(&with_header("to", &[("y", "not committed"), ("z", "not committed")]))?;
    sink.idle(0)?;
    sink.crash();
    sink.start()?;
    assert_files(&disk, &[("/out/x/FlumeData.T001", "kept\n"), ("/out/y/FlumeData.T002", "kept\n")]);
    assert_eq!(sink.context.tally.get(Count::FILES), 2);
    Ok(())
}

#[test]
fn a_published_file_that_was_moved_away_is_not_written_again() -> Result<()> {
    let (mut sink, disk) = simulated(&[]);
    sink.write(&Batch::of(["one"]))?;
    sink.prepare(true)?;
    sink.crash();
    disk.rename(&only_path(&disk), "/out/taken".as_ref(), Existing::Keep).unwrap();
    sink.start()?;
    assert_files(&disk, &[("/out/taken", "one\n")]);
    assert_eq!(sink.context.tally.get(Count::loss("files")), 0);
    Ok(())
}

#[test]
fn an_open_file_that_is_missing_or_short_is_a_counted_loss() -> Result<()> {
    for (is_missing, lost_bytes) in [(true, 8), (false, 4)] {
        let (mut sink, disk) = simulated(&[]);
        sink.write(&Batch::of(["one", "two"]))?;
        sink.checkpoint(false)?;
        let path = only_path(&disk);
        if is_missing { disk.remove(&path) } else { disk.damage(&path, |bytes| bytes.truncate(4)) }.unwrap();
        sink.write(&Batch::of(["three"]))?;
        assert!(sink.checkpoint(false).unwrap_err().to_string().contains("something else"));
        sink.write(&Batch::of(["three"]))?;
        sink.checkpoint(true)?;
        let text: String = files(&disk).into_values().collect();
        assert_eq!(text, if is_missing { "three\n" } else { "one\nthree\n" });
        let tally = &sink.context.tally;
        assert_eq!((tally.get(Count::loss("files")), tally.get(Count::loss("bytes"))), (1, lost_bytes));
    }
    Ok(())
}

#[test]
fn events_outlive_a_file_that_is_taken_away_under_its_final_name() -> Result<()> {
    for is_after_intent in [false, true] {
        let (mut sink, disk) = simulated(&[("hdfs.emptyInUseSuffix", "true")]);
        sink.write(&Batch::of(["one"]))?;
        sink.checkpoint(false)?;
        let path = only_path(&disk);
        sink.write(&Batch::of(["two"]))?;
        if is_after_intent {
            sink.prepare(false)?;
            sink.crash();
        }
        disk.rename(&path, "/out/taken".as_ref(), Existing::Keep).unwrap();
        if !is_after_intent {
            assert!(sink.checkpoint(false).unwrap_err().to_string().contains("something else"));
            sink.write(&Batch::of(["two"]))?;
        }
        sink.checkpoint(true)?;
        assert_eq!(files(&disk).into_values().collect::<Vec<_>>(), ["two\n", "one\n"]);
    }
    Ok(())
}

#[test]
fn a_working_file_that_someone_renamed_is_never_deleted() -> Result<()> {
    let (mut sink, disk) = simulated(&[]);
    sink.write(&Batch::of(["one"]))?;
    sink.checkpoint(false)?;
    sink.crash();
    let path = only_path(&disk);
    disk.rename(&path, &path.with_extension(""), Existing::Keep).unwrap();
    sink.start()?;
    assert_eq!(only_path(&disk), path.with_extension(""));
    Ok(())
}

#[test]
fn old_files_are_finished_in_their_old_format_after_the_settings_change() -> Result<()> {
    let (mut sink, disk) = simulated(&[("hdfs.fileType", "CompressedStream"), ("hdfs.codeC", "lzop")]);
    sink.write(&Batch::of(["one"]))?;
    sink.checkpoint(false)?;
    let committed = disk.files("/out").into_values().next().unwrap();
    sink.crash();
    sink.plan = plan(&disk, &[("hdfs.path", "/elsewhere"), ("hdfs.inUseSuffix", ".open")]);
    sink.checkpoint(true)?;
    assert_eq!(only_path(&disk).extension().unwrap(), "lzo");
    assert_eq!(disk.files("/out").into_values().next().unwrap(), [&committed[..], &[0; 4]].concat());
    assert!(sink.recorder.state.keys().all(|key| key == "counter"), "{:?}", sink.recorder.state);
    Ok(())
}

#[test]
fn a_sink_that_keeps_failing_writes_to_the_journal_once() {
    let (mut sink, disk) = simulated(&[]);
    disk.set_capacity(0);
    for _ in 0..50 {
        sink.write(&Batch::of(["one"])).unwrap();
        sink.checkpoint(false).unwrap_err();
        sink.idle(1000).unwrap();
    }
    assert_eq!(sink.recorder.writes, 1);
    assert_files(&disk, &[]);
}

#[test]
fn names_keep_their_order_over_a_restart_that_is_behind_the_counter() -> Result<()> {
    let (mut sink, disk) = simulated(&[("hdfs.rollCount", "1")]);
    for run in [["a", "b", "c"], ["d", "e", "f"]] {
        sink.write(&Batch::of(run))?;
        sink.checkpoint(true)?;
    }
    assert_eq!(files(&disk).into_values().collect::<String>(), "a\nb\nc\nd\ne\nf\n");
    assert_eq!(disk.trace().iter().filter(|line| line.starts_with("rename")).count(), 6);
    Ok(())
}
