//! Parquet and ORC files, read back with the `parquet` and `orc-rust` crates.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tailrace_core::settings::Settings;
use tailrace_core::sink::Urgency;
use tailrace_core::{Batch, Count, Result};
use tailrace_disk::{Disk, Fault, SimDisk};

use crate::driver::{Driver, plan, simulated, with_header};

const FILE_TYPES: [&str; 2] = ["Parquet", "ORC"];
const SEEDS: u64 = 60;

/// A file's rows as JSON, or `None` if no reader takes it.
fn read(bytes: Vec<u8>) -> Option<Vec<String>> {
    let batches: Vec<RecordBatch> = if bytes.starts_with(b"ORC") {
        orc_rust::ArrowReaderBuilder::try_new(Bytes::from(bytes))
            .ok()?
            .build()
            .collect::<Result<_, _>>()
            .ok()?
    } else {
        let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(bytes)).ok()?.build().ok()?;
        reader.collect::<Result<_, _>>().ok()?
    };
    let json = |batch: &RecordBatch, row| {
        let mut text = Vec::new();
        tailrace_rows::write_json(batch, row, &mut text);
        String::from_utf8(text).unwrap()
    };
    Some(batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|row| json(batch, row))).collect())
}

/// The files that Spark and Hive would read.
fn visible(disk: &SimDisk) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = disk.files("/");
    files.retain(|path, _| !path.file_name().unwrap().to_string_lossy().starts_with('.'));
    files
}

/// The rows of each file, none of which may be hidden.
pub fn finished(disk: &SimDisk) -> Vec<Vec<String>> {
    assert_eq!(disk.files("/").len(), visible(disk).len(), "{:?}", disk.files("/").keys());
    visible(disk).into_values().map(|bytes| read(bytes).unwrap()).collect()
}

fn json(file_type: &str, keys: &[(&str, &str)]) -> (Driver, SimDisk) {
    simulated(&[&[("hdfs.fileType", file_type), ("format", "json")], keys].concat())
}

/// A sink writes while the disk fails, the power goes and its keys are edited.
fn story(seed: u64, skipped_sync: Option<&str>) -> Result<SimDisk, String> {
    let (disk, mut rng) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
    skipped_sync.inspect(|site| disk.skip_sync_at(site));
    let some_plan = |rng: &mut fastrand::Rng| {
        let keys = [
            ("hdfs.fileType", FILE_TYPES[rng.usize(..2)]),
            ("hdfs.codeC", "none"),
            ("hdfs.path", ["/out/%{bucket}", "/other/%{bucket}"][rng.usize(..2)]),
            ("hdfs.rollCount", ["0", "3", "8"][rng.usize(..3)]),
            ("hdfs.maxOpenFiles", ["2", "9"][rng.usize(..2)]),
            ("hdfs.rollInterval", "2"),
            ("format", "json"),
        ];
        plan(&disk, &keys)
    };
    let mut sink = Driver::new(some_plan(&mut rng), 1);
    let line = |number: usize| format!("{{\"n\":{number}}}");
    let mut seen = BTreeMap::new();
    for _ in 0..50 {
        if rng.u8(..4) == 0 {
            disk.plan_fault(Some((rng.u64(..16), if rng.bool() { Fault::Halt } else { Fault::Error })));
        }
        // An error drops the sink, which is all that a caller does about it.
        _ = match rng.u8(..10) {
            0..4 => {
                let lines: Vec<_> = (0..rng.usize(1..6)).map(|n| line(sink.position() + n)).collect();
                let events: Vec<_> =
                    lines.iter().map(|line| (["a", "b", "c/d"][rng.usize(..3)], &**line)).collect();
                sink.write(&with_header("bucket", &events))
            }
            4..7 => sink.idle([0, 0, 1500][rng.usize(..3)]).map(drop),
            _ => sink.checkpoint(rng.u8(..6) == 0),
        };
        seen.extend(visible(&disk).into_iter().map(|file| (file, ())));
        if disk.is_halted() || rng.u8(..15) == 0 {
            sink.crash();
            if rng.bool() {
                disk.power_cut()
            } else {
                disk.kill()
            }
            if rng.u8(..3) == 0 {
                sink.plan = some_plan(&mut rng);
            }
        }
    }
    disk.plan_fault(None);
    sink.checkpoint(true).map_err(|error| error.to_string())?;
    disk.power_cut();

    let files = disk.files("/");
    if let Some(((path, _), ())) = seen.iter().find(|((path, bytes), ())| files.get(path) != Some(bytes)) {
        return Err(format!("a reader saw {path:?} before it was final"));
    }
    if files.len() > visible(&disk).len() || sink.context.tally.counts().sum(Count::is_bad_news) > 0 {
        return Err(format!("working files are left, or a loss was reported: {:?}", files.keys()));
    }
    let mut found =
        files.into_values().map(read).collect::<Option<Vec<_>>>().ok_or("a file is unreadable")?.concat();
    found.sort_by_key(|row| (row.len(), row.clone()));
    if (0..sink.committed).map(line).eq(found.iter().cloned()) {
        Ok(disk)
    } else {
        Err(format!("wrong rows: {found:?}"))
    }
}

#[test]
fn every_committed_event_is_a_row_of_one_finished_file() {
    for seed in 0..SEEDS {
        story(seed, None).map(drop).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
    }
}

#[test]
fn a_file_needs_its_own_syncs() {
    let sites: BTreeSet<_> = (0..5).flat_map(|seed| story(seed, None).unwrap().sync_sites()).collect();
    let own: Vec<_> = sites.iter().filter(|site| site.contains("spool_file.rs")).collect();
    assert_eq!(own.len(), 2, "{sites:?}");
    for site in own {
        assert!((0..1000).any(|seed| story(seed, Some(site)).is_err()), "nothing needs the sync at {site}");
    }
}

#[test]
fn values_and_nulls_read_back_under_every_codec() -> Result<()> {
    let schema =
        "n long, ok boolean, price decimal(20,2), text string, tags list<int>, at struct<x double, y string>";
    let mut rng = fastrand::Rng::with_seed(1);
    let mut line = |n: i64| {
        let values = [
            [n, n / 200, rng.i64(..), i64::MIN][n as usize / 300 % 4].to_string(),
            rng.bool().to_string(),
            format!("{}.25", rng.i32(..)),
            format!("\"é{}\"", "x".repeat(rng.usize(..150))),
            ["[]", "[1,null,3]"][rng.usize(..2)].to_owned(),
            ["{\"x\":1.5,\"y\":null}", "{\"x\":null,\"y\":\"\"}"][rng.usize(..2)].to_owned(),
        ];
        let [n, ok, price, text, tags, at] =
            values.map(|value| if rng.u8(..9) == 0 { "null".to_owned() } else { value });
        format!(r#"{{"n":{n},"ok":{ok},"price":{price},"text":{text},"tags":{tags},"at":{at}}}"#)
    };
    let lines: Vec<_> = (0..5000).map(&mut line).collect();
    for (file_type, codec) in
        FILE_TYPES.into_iter().flat_map(|of| ["none", "snappy", "gzip", "zstd"].map(|codec| (of, codec)))
    {
        let (mut sink, disk) = json(file_type, &[("schema", schema), ("hdfs.codeC", codec)]);
        for part in lines.chunks(1499) {
            sink.write(&Batch::of(part))?;
            sink.checkpoint(false)?;
        }
        sink.checkpoint(true)?;
        let rows = finished(&disk).concat();
        assert_eq!(rows.len(), lines.len());
        assert_eq!(rows.iter().zip(&lines).find(|(row, line)| row != line), None, "{file_type} {codec}");
    }
    Ok(())
}

#[test]
fn a_parquet_chunk_with_a_nan_states_no_bounds() -> Result<()> {
    let schema = "a double, at struct<x float, y list<double>>, m map<string,double>, z double";
    let (mut sink, disk) = json("Parquet", &[("schema", schema)]);
    for value in ["1", "\"NaN\"", "2"] {
        let line = format!(r#"{{"a":{value},"at":{{"x":1,"y":[{value}]}},"m":{{"k":{value}}},"z":1}}"#);
        sink.write(&Batch::of([line]))?;
        sink.checkpoint(false)?;
    }
    sink.checkpoint(true)?;
    let file = Bytes::from(visible(&disk).into_values().next().unwrap());
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
    let chunks = reader.metadata().row_group(0).columns().iter();
    let stated = chunks.map(|chunk| [chunk.statistics().is_some(), chunk.column_index_offset().is_some()]);
    assert_eq!(stated.collect::<Vec<_>>(), [false, true, false, true, false, true].map(|has| [has; 2]));
    assert_eq!(finished(&disk).concat().len(), 3);
    Ok(())
}

#[test]
fn orc_refuses_just_the_times_that_it_cannot_hold() -> Result<()> {
    let line = |time: &str| format!(r#"{{"at":"{time}Z"}}"#);
    let held = ["1969-12-31T23:59:58.5", "1969-12-31T23:59:59.000999", "1970-01-01T00:00:00"].map(line);
    let lines = [&held[..], &["1969-12-31T23:59:59.001", "1969-12-31T23:59:59.999999"].map(line)].concat();
    for (file_type, rows) in [("Parquet", 5), ("ORC", 3)] {
        let (mut sink, disk) = json(file_type, &[("schema", "at timestamptz")]);
        sink.write(&Batch::of(&lines))?;
        sink.checkpoint(true)?;
        let found = finished(&disk).concat();
        assert!(found[0].contains("23:59:58.5") && found[1].contains("23:59:59.000999"), "{found:?}");
        assert_eq!((found.len(), sink.recorder.rejected.len()), (rows, 5 - rows));
        assert!(sink.recorder.rejected.iter().all(|(_, reason)| reason.contains("ORC cannot hold")));
    }
    Ok(())
}

#[test]
fn files_reach_their_size_in_one_row_group_however_often_checkpoints_come() -> Result<()> {
    const TARGET: usize = 40_000;
    for (file_type, per_checkpoint) in [("Parquet", 20), ("ORC", 20), ("Parquet", 3000), ("ORC", 3000)] {
        let (mut sink, disk) = json(file_type, &[("hdfs.rollSize", &TARGET.to_string())]);
        let line = |n: u64| {
            format!(r#"{{"n":{n},"path":"/shop/basket/{:x}"}}"#, fastrand::Rng::with_seed(n).u128(..))
        };
        for part in (0..6000).map(line).collect::<Vec<_>>().chunks(per_checkpoint) {
            sink.write(&Batch::of(part))?;
            sink.checkpoint(false)?;
            sink.idle(0)?;
        }
        sink.checkpoint(true)?;
        let mut files: Vec<_> = visible(&disk).into_values().collect();
        files.pop();
        let sizes: Vec<_> = files.iter().map(Vec::len).collect();
        let is_near = |size: &usize| size.abs_diff(TARGET) < TARGET / 10;
        assert!(sizes.len() >= 2 && sizes.iter().all(is_near), "{file_type} {per_checkpoint}: {sizes:?}");
        let file = Bytes::from(files.remove(0));
        let groups = match ParquetRecordBatchReaderBuilder::try_new(file.clone()) {
            Ok(reader) => reader.metadata().num_row_groups(),
            Err(_) => {
                orc_rust::ArrowReaderBuilder::try_new(file).unwrap().file_metadata().stripe_metadatas().len()
            }
        };
        assert_eq!(groups, 1);
    }
    Ok(())
}

#[test]
fn a_file_stays_hidden_for_ten_minutes_by_default() -> Result<()> {
    let disk = SimDisk::new(0);
    let mut settings = Settings::of([("hdfs.path", "/out"), ("hdfs.fileType", "parquet")]);
    let mut sink =
        Driver::new(tailrace_file_sinks::hdfs_on_disk(&mut settings, std::sync::Arc::new(disk.clone())), 1);
    assert!(settings.problems.is_empty(), "{:?}", settings.problems);
    sink.write(&Batch::of(vec!["a line of text"; 200]))?;
    sink.checkpoint(false)?;
    assert_eq!((sink.idle(599_000)?, visible(&disk).len()), (Urgency::Normal, 0));
    sink.idle(1000)?;
    // One checkpoint closes the spool, and the next publishes its file.
    for _ in 0..5 {
        if sink.idle(100)? == Urgency::Now {
            sink.checkpoint(false)?;
        }
    }
    assert_eq!(visible(&disk).into_keys().next().unwrap().extension().unwrap(), "parquet");
    let rows = finished(&disk).concat();
    assert!(
        rows.len() == 200 && rows[0].ends_with(r#""headers":{},"body":"a line of text"}"#),
        "{}",
        rows[0]
    );
    Ok(())
}

#[test]
fn an_event_that_does_not_fit_is_a_dead_letter_and_counts_for_no_roll() -> Result<()> {
    let (mut sink, disk) =
        json("ORC", &[("schema", "n int"), ("hdfs.rollCount", "2"), ("hdfs.path", "/out/%{to}")]);
    let events = [
        ("a", r#"{"n":1}"#),
        ("a", r#"{"n":"x"}"#),
        ("..", r#"{"n":9}"#),
        ("b", "text"),
        ("a", r#"{"n":2}"#),
    ];
    sink.write(&with_header("to", &events))?;
    sink.write(&with_header("to", &[("a", r#"{"n":3}"#)]))?;
    sink.checkpoint(true)?;
    assert_eq!(finished(&disk), [vec![r#"{"n":1}"#, r#"{"n":2}"#], vec![r#"{"n":3}"#]]);
    let reasons: Vec<_> = sink.recorder.rejected.iter().map(|(_, reason)| reason).collect();
    let expected = ["has a .. in it", "field \"n\" is not a whole number", "is not a JSON object"];
    assert!(
        reasons.len() == 3 && reasons.iter().zip(expected).all(|(found, part)| found.contains(part)),
        "{reasons:?}"
    );
    Ok(())
}

#[test]
fn inferred_columns_grow_within_a_file_and_keep_their_types_over_a_restart() -> Result<()> {
    for file_type in FILE_TYPES {
        let (mut sink, disk) = json(file_type, &[]);
        for line in ["no JSON yet", r#"{"a":1,"list":[{"x":1}]}"#, r#"{"list":[{"y":true}],"late":"z"}"#] {
            sink.write(&Batch::of([line]))?;
            sink.checkpoint(false)?;
        }
        sink.crash();
        sink.write(&Batch::of([r#"{"a":"text"}"#]))?;
        sink.checkpoint(true)?;
        let first = [
            r#"{"a":1,"list":[{"x":1,"y":null}],"late":null}"#,
            r#"{"a":null,"list":[{"x":null,"y":true}],"late":"z"}"#,
        ];
        assert_eq!(
            finished(&disk),
            [&first[..], &[r#"{"a":null,"list":null,"late":null,"a__string":"text"}"#]]
        );
        assert_eq!(sink.recorder.rejected.len(), 1);
    }
    Ok(())
}

#[test]
fn a_format_gives_the_columns_and_none_is_ever_widened() -> Result<()> {
    let keys = [("hdfs.fileType", "Parquet"), ("format", "access_log")];
    let (mut sink, disk) = simulated(&keys);
    sink.write(&Batch::of(["junk", r#"::1 - - [31/Jan/2026:23:59:00 +0000] "GET /a HTTP/1.1" 200 5"#]))?;
    sink.checkpoint(true)?;
    sink.plan = plan(&disk, &[keys[0], ("format", "json")]);
    sink.write(&Batch::of([r#"{"status":5000000000}"#]))?;
    sink.checkpoint(true)?;
    let rows = finished(&disk).concat();
    assert!(rows[0].contains(r#""status":200"#) && rows[0].contains(r#""path":"/a""#), "{rows:?}");
    assert!(
        rows[1].contains(r#""status":null"#) && rows[1].contains(r#""status__long":5000000000"#),
        "{rows:?}"
    );
    assert_eq!(sink.recorder.rejected.len(), 1);
    Ok(())
}

#[test]
fn a_spool_is_finished_by_a_sink_that_has_gone_over_to_text() -> Result<()> {
    let (mut sink, disk) = json("ORC", &[]);
    sink.write(&Batch::of([r#"{"n":1}"#]))?;
    sink.checkpoint(false)?;
    sink.crash();
    sink.plan = plan(&disk, &[("hdfs.path", "/elsewhere")]);
    sink.start()?;
    assert_eq!(finished(&disk), [[r#"{"n":1}"#]]);
    Ok(())
}

#[test]
fn damage_to_a_spool_costs_only_the_blocks_that_it_hits_and_is_counted() -> Result<()> {
    type Harm = fn(&mut Vec<u8>);
    let harms: [(Harm, &[u8]); 3] =
        [(|bytes| bytes[20] ^= 1, &[2, 3]), (|bytes| _ = bytes.pop(), &[1, 2]), (|bytes| bytes.fill(0), &[])];
    for (harm, kept) in harms {
        let (mut sink, disk) = json("Parquet", &[]);
        for n in 1..=3 {
            sink.write(&Batch::of([format!("{{\"n\":{n}}}")]))?;
            sink.checkpoint(false)?;
        }
        sink.crash();
        let spool = disk.files("/").into_keys().next().unwrap();
        disk.damage(&spool, harm).unwrap();
        sink.start()?;
        assert_eq!(
            finished(&disk).concat(),
            kept.iter().map(|n| format!("{{\"n\":{n}}}")).collect::<Vec<_>>()
        );
        assert!(sink.context.tally.get(Count::loss("bytes")) > 0 && disk.size(&spool).unwrap().is_none());
    }
    Ok(())
}

#[test]
fn keys_that_cannot_work_are_named() {
    let problems = |keys: &[(&str, &str)]| {
        let mut settings =
            Settings::of([("hdfs.path", "/out"), ("hdfs.fileType", "ORC")].iter().chain(keys).copied());
        tailrace_file_sinks::hdfs_on_disk(&mut settings, std::sync::Arc::new(SimDisk::new(0)));
        format!("{:?}", settings.problems)
    };
    for (keys, expected) in [
        (&[("hdfs.codeC", "lzop")][..], "for Parquet and ORC it must be one of"),
        (&[("schema", "n long")], "set format = json"),
        (&[("unknownFields", "add")], "adds only to columns that it inferred"),
        (&[("hive.table", "logs.access")], "set hive.metastore = thrift://"),
        (&[("hive.table", "a.b.c")], "it must be NAME or DATABASE.NAME"),
        (&[("hdfs.inUsePrefix", "open-")], "Hive and Spark see its open files"),
        (&[("hdfs.fileType", "DataStream"), ("timeZone", "?")], "did you mean \\\"hdfs.timeZone"),
    ] {
        assert!(problems(keys).contains(expected), "{expected}: {}", problems(keys));
    }
}
