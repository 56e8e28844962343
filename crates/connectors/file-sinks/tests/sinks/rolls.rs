//! When files are finished, and when their lines can be seen.

use tailrace_core::sink::Urgency;
use tailrace_core::{Batch, Result};

use crate::driver::{assert_files, files, simulated, with_header};

#[test]
fn by_count_across_batches_with_one_journal_write() -> Result<()> {
    let (mut sink, disk) = simulated(&[("hdfs.rollCount", "2")]);
    sink.write(&Batch::of(["1", "2", "3"]))?;
    assert_eq!((sink.idle(0)?, sink.idle(200)?), (Urgency::Normal, Urgency::Now));
    sink.checkpoint(false)?;
    sink.write(&Batch::of(["4", "5"]))?;
    sink.checkpoint(true)?;
    let expected = [
        ("/out/FlumeData.T001", "1\n2\n"),
        ("/out/FlumeData.T002", "3\n4\n"),
        ("/out/FlumeData.T003", "5\n"),
    ];
    assert_files(&disk, &expected);
    assert_eq!((sink.recorder.writes, sink.recorder.state.len()), (1, 0));
    Ok(())
}

#[test]
fn by_size_of_bodies_with_the_event_that_reaches_it() -> Result<()> {
    let (mut sink, disk) = simulated(&[("hdfs.rollSize", "4")]);
    sink.write(&Batch::of(["abc", "d", "efg", "hijkl", "m"]))?;
    sink.checkpoint(true)?;
    assert_eq!(files(&disk).into_values().collect::<Vec<_>>(), ["abc\nd\n", "efg\nhijkl\n", "m\n"]);
    Ok(())
}

#[test]
fn by_interval_and_by_idleness() -> Result<()> {
    for (key, first) in [("hdfs.rollInterval", "1\n2\n"), ("hdfs.idleTimeout", "1\n2\n3\n")] {
        let (mut sink, disk) = simulated(&[(key, "3")]);
        for body in ["1", "2", "3"] {
            sink.write(&Batch::of([body]))?;
            sink.idle(2000)?;
        }
        sink.idle(1000)?;
        assert_eq!(sink.idle(200)?, Urgency::Now);
        sink.checkpoint(false)?;
        assert_eq!(files(&disk)["/out/FlumeData.T001"], first);
        assert_eq!(sink.idle(0)?, Urgency::Normal);
    }
    Ok(())
}

#[test]
fn the_file_written_longest_ago_makes_room() -> Result<()> {
    let (mut sink, disk) = simulated(&[("hdfs.filePrefix", "%{to}"), ("hdfs.maxOpenFiles", "2")]);
    sink.write(&with_header("to", &[("a", "1"), ("b", "2"), ("a", "3"), ("c", "4")]))?;
    sink.checkpoint(false)?;
    let published: Vec<_> = files(&disk).into_keys().filter(|path| !path.ends_with(".tmp")).collect();
    assert_eq!(published, ["/out/b.T002"]);
    Ok(())
}

#[test]
fn a_line_is_visible_under_the_in_use_name_once_the_channel_is_empty() -> Result<()> {
    let keys = [("hdfs.inUsePrefix", "_"), ("hdfs.fileSuffix", ".log"), ("hdfs.inUseSuffix", ".open")];
    let (mut sink, disk) = simulated(&keys);
    sink.write(&Batch::of(["one"]))?;
    sink.idle(0)?;
    let (path, text) = files(&disk).pop_first().unwrap();
    let digits = path.strip_prefix("/out/_FlumeData.T001").unwrap().strip_suffix(".log.open").unwrap();
    assert!(digits.bytes().all(|byte| byte.is_ascii_digit()) && text == "one\n", "{path}: {text}");
    sink.checkpoint(true)?;
    assert_files(&disk, &[("/out/FlumeData.T001.log", "one\n")]);
    Ok(())
}

#[test]
fn thousands_of_open_files_hold_little_in_memory() -> Result<()> {
    let (mut sink, disk) = simulated(&[("hdfs.filePrefix", "%{to}")]);
    let (buckets, body): (Vec<_>, _) = ((0..5000).map(|n| n.to_string()).collect(), "x".repeat(499));
    let batch = with_header("to", &buckets.iter().map(|to| (&**to, &*body)).collect::<Vec<_>>());
    for round in 1..=5 {
        sink.write(&batch)?;
        let on_disk: usize = disk.files("/out").values().map(Vec::len).sum();
        assert!(round * 5000 * 500 - on_disk <= 4 << 20);
    }
    sink.checkpoint(true)?;
    let files = files(&disk);
    assert!(files.len() == 5000 && files.values().all(|text| text.len() == 2500));
    Ok(())
}
