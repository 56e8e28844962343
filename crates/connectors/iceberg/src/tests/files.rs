//! Partitions, files and memory.

use std::collections::BTreeSet;
use std::ops::Range;

use iceberg::spec::{Literal, Struct};
use parquet::basic::Compression;

use super::*;
use crate::write::Allowance;
use tailrace_core::Count;

/// About 1 KB each, with a key below `keys`.
fn padded(numbers: Range<u64>, keys: u64) -> Batch {
    let body = |seq: u64| format!(r#"{{"seq":{seq},"key":{},"pad":"{seq:x>1000}"}}"#, seq % keys);
    Batch::of(numbers.map(body))
}

const PADDED: &str = "schema = seq long, key long, pad string\npartitionBy = key";

fn assert_one_file_for_each_key(rig: &Rig, keys: u64, events: u64) {
    let table = rig.table(TABLE);
    let files = data_files(&table);
    assert_eq!(files.len() as u64, keys);
    let mut seqs = Vec::new();
    for file in &files {
        for row in rows_of(&table, file) {
            assert_eq!(*file.partition(), Struct::from_iter([row["key"].as_i64().map(Literal::long)]));
            seqs.extend(row["seq"].as_u64());
        }
    }
    seqs.sort_unstable();
    assert!(seqs.into_iter().eq(0..events));
    assert_eq!(rig.context.tally.get(Count::FILES), keys);
    assert_eq!(
        rig.context.tally.get(Count::figure("bytes_written")),
        files.iter().map(DataFile::file_size_in_bytes).sum::<u64>()
    );
}

#[test]
fn several_threads_write_one_file_for_each_partition() {
    let mut rig = Rig::new(PADDED);
    (0..12).for_each(|n| _ = rig.write(&padded(n * 500..(n + 1) * 500, 2)));
    rig.commit();
    assert_one_file_for_each_key(&rig, 2, 6000);
}

#[test]
fn rows_of_many_partitions_are_encoded_when_memory_runs_short() {
    let mut rig = Rig::new(PADDED);
    rig.budget.rows = Allowance::new(256 << 10);
    for n in 0..4 {
        rig.write(&padded(n * 1100..(n + 1) * 1100, 100));
        while rig.budget.partitions.used() == 0 || rig.budget.encoded.used() == 0 {
            rig.write(&Batch::default());
            std::thread::yield_now();
        }
    }
    rig.commit();
    assert_one_file_for_each_key(&rig, 100, 4400);
    let table = rig.table(TABLE);
    assert!(reader(&table, &data_files(&table)[0]).metadata().num_row_groups() > 1);
    let Budget { rows, encoded, open_columns, open_files, partitions } = rig.budget;
    assert_eq!([rows, encoded, open_columns, open_files, partitions].map(|part| part.used()), [0; 5]);
}

#[test]
fn a_spent_budget_or_a_full_file_brings_the_checkpoint_forward() {
    let limits: [fn(&mut Rig); 3] = [
        |rig| rig.budget.partitions = Allowance::new(0),
        |rig| {
            (rig.budget.rows, rig.budget.encoded, rig.budget.open_columns) = [0; 3].map(Allowance::new).into()
        },
        |rig| rig.set("targetFileSize = 1024"),
    ];
    for limit in limits {
        let mut rig = Rig::new(&format!("{PADDED}\nthreads = 1"));
        limit(&mut rig);
        // More jobs than may wait for the thread, so that it has done some however seldom it runs.
        assert!((0..30).any(|n| rig.write(&padded(n * 1100..(n + 1) * 1100, 1)) == Urgency::Now));
        rig.commit();
        assert_eq!(rig.write(&Batch::default()), Urgency::Normal);
    }
}

#[test]
fn times_before_1970_and_absent_structs_find_their_partitions() {
    let mut rig =
        Rig::new("schema = ts timestamptz, at struct<zone int not null>\npartitionBy = day(ts), at.zone");
    rig.deliver([r#"{"ts":"1969-12-30T23:59:59.5Z"}"#, r#"{"at":{"zone":0}}"#]);
    let partitions: Vec<_> =
        data_files(&rig.table(TABLE)).iter().map(|file| file.partition().clone()).collect();
    assert_eq!(partitions.len(), 2);
    assert!(partitions.contains(&Struct::from_iter([Some(Literal::date(-2)), None])), "{partitions:?}");
    assert!(partitions.contains(&Struct::from_iter([None, Some(Literal::int(0))])), "{partitions:?}");
}

#[test]
fn a_partition_value_stays_inside_the_table() {
    let mut rig = Rig::new("schema = seq long, key string\npartitionBy = key");
    let keys = ["../../../out", "..", "", "a/b", "%2F\\u0000\\n", &"é".repeat(500)];
    rig.deliver(keys.iter().zip(0..).map(|(key, seq)| format!(r#"{{"seq":{seq},"key":"{key}"}}"#)));
    let data = rig.warehouse.path().join("db/t/data").canonicalize().unwrap();
    let folder = |file: &DataFile| {
        let path = Path::new(file.file_path().trim_start_matches("file://")).canonicalize().unwrap();
        path.ancestors().nth(2).unwrap().to_owned()
    };
    assert_eq!(data_files(&rig.table(TABLE)).iter().map(folder).collect::<BTreeSet<_>>(), [data].into());
    assert_eq!(rig.seqs(TABLE), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn only_columns_that_repeat_get_a_dictionary_and_the_table_picks_the_codec() {
    let mut rig = Rig::new("tableProperties.write.parquet.compression-codec = snappy");
    rig.write(&padded(0..500, 5));
    rig.commit();
    let table = rig.table(TABLE);
    let footer = reader(&table, &data_files(&table)[0]).metadata().clone();
    let chunks = footer.row_group(0).columns().iter();
    assert!(chunks.clone().all(|chunk| chunk.compression() == Compression::SNAPPY));
    let has_dictionary: Vec<_> = chunks.map(|chunk| chunk.dictionary_page_offset().is_some()).collect();
    assert_eq!(has_dictionary, [false, true, false]);
}
