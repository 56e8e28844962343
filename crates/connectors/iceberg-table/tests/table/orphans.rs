//! Only files that can never be committed are swept away.

use std::io::Read;
use std::time::{Duration, Instant};

use tailrace_core::sink::Outcome;

use crate::fixture::*;

#[test]
fn an_open_intent_keeps_its_files_at_any_age() {
    let fixture = Fixture::new();
    let mut table = fixture.writer(1, &[]);
    append(&mut table, 0..1);
    let intents = [(1, stage(&table, 1..2)), (2, stage(&fixture.writer(2, &[]), 2..3))];
    append(&mut fixture.writer(3, &[]), 3..4);
    assert_eq!(fixture.maintain(HASTY).get("deleted_orphans"), None);
    for (channel, staged) in intents {
        assert_eq!(fixture.open(channel, &[]).unwrap().resolve(&staged), Ok(Outcome::Committed));
    }
    fixture.holds(0..4);
}

#[test]
fn a_failed_checkpoint_is_swept_once_old_and_the_files_of_others_never() {
    let fixture = Fixture::new();
    let mut table = fixture.writer(1, &[]);
    stage(&table, 0..1);
    append(&mut table, 0..1);
    // The second is of an earlier table in the same folder.
    let other = Fixture::new().writer(1, &[]).layout().unwrap().new_path(&part(0));
    let loaded = fixture.load();
    let others = ["00000-0-spark.parquet", other.rsplit('/').next().unwrap()]
        .map(|name| format!("{}/data/{name}", loaded.metadata.location()));
    others.iter().for_each(|path| loaded.files.write(path, b"rows").unwrap());

    assert_eq!(fixture.maintain(&[]).get("deleted_orphans"), None);
    assert_eq!(fixture.maintain(HASTY)["deleted_orphans"], 2);
    assert_eq!(fixture.unused(), others.into());
    fixture.holds(0..1);
}

#[test]
fn a_running_sink_deletes_orphans_a_while_after_its_first_sweep() {
    let (fixture, started) = (Fixture::new(), Instant::now());
    let mut table = fixture.writer(1, &[("upkeep", "true"), ("upkeep.orphanAge", "800ms")]);
    stage(&table, 0..1);
    append(&mut table, 0..1);
    while !fixture.unused().is_empty() {
        assert!(started.elapsed() < Duration::from_secs(120), "no sweep");
        std::thread::sleep(Duration::from_millis(100));
    }
    assert!(started.elapsed() >= Duration::from_millis(5800), "the sweep comes after 5 s");
    fixture.holds(0..1);
}

#[test]
fn a_merge_whose_output_was_swept_does_not_commit() {
    let fixture = Fixture::new();
    append_each(&mut fixture.writer(1, &[]), 0..2);
    let sweeper = fixture.clone();
    let sweep = move || {
        // By its own table's target size the sweeper finds nothing to merge.
        sweeper.set("write.target-file-size-bytes", "1");
        assert_eq!(sweeper.maintain(&[("upkeep.orphanAge", "0")])["deleted_orphans"], 3);
    };
    fixture.next_commit(Mishap::Overtaken(Box::new(sweep)));
    assert_eq!(fixture.maintain(&[])["abandoned_merges"], 1);
    fixture.holds(0..2);
}

#[test]
fn old_metadata_files_go_only_if_the_table_asks() {
    let fixture = Fixture::new();
    fixture.set("write.metadata.previous-versions-max", "1");
    append_each(&mut fixture.writer(1, &[]), 0..3);
    let count = || {
        let files = std::fs::read_dir(fixture.folder.path().join("db/t/metadata")).unwrap();
        files.filter(|file| file.as_ref().unwrap().path().extension().unwrap() == "json").count()
    };
    fixture.maintain(&[("upkeep.orphanAge", "0")]);
    assert_eq!(count(), 6);
    fixture.set("write.metadata.delete-after-commit.enabled", "true");
    fixture.maintain(&[("upkeep.orphanAge", "0")]);
    assert_eq!(count(), 2);
}

#[test]
fn nothing_is_swept_through_an_old_copy_of_the_catalog() {
    for is_packed in [false, true] {
        let fixture = Fixture::new();
        append_each(&mut fixture.writer(1, &[]), 0..2);
        let loaded = fixture.load();
        // Two versions on, which the commit of a merge would make look like one.
        let newer = format!("{}/metadata/00004-later.metadata.json", loaded.metadata.location());
        let json = fixture.read(&loaded.metadata_location);
        loaded.files.write(&newer, &if is_packed { gzip(&json) } else { json.to_vec() }).unwrap();
        assert!(fixture.try_maintain(HASTY).unwrap_err().to_string().contains(&newer));
        assert_eq!(fixture.load().metadata_location, loaded.metadata_location);
    }
}

#[test]
fn only_a_later_version_that_is_shown_to_be_another_tables_allows_a_sweep() {
    let (fixture, other) = (Fixture::new(), Fixture::new());
    let loaded = fixture.load();
    let newer = format!("{}/metadata/00009-other.gz.metadata.json", loaded.metadata.location());
    loaded.files.write(&newer, &gzip(&other.read(&other.load().metadata_location))).unwrap();
    fixture.maintain(HASTY);
    std::fs::write(local(&newer), "unreadable").unwrap();
    assert!(fixture.try_maintain(HASTY).is_err());
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}
