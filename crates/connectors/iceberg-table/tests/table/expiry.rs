//! Expiry keeps what the table and its readers need, and deletes the rest.

use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotReference, SnapshotRetention};

use crate::fixture::*;

/// A table with the snapshots 1 to 6, of which the last has merged the files of the others.
fn merged() -> Fixture {
    let fixture = Fixture::new();
    append_each(&mut fixture.writer(1, &[]), 0..5);
    fixture.maintain(&[]);
    fixture
}

fn point(fixture: &Fixture, name: &str, sequence: i64, retention: SnapshotRetention) {
    let table = fixture.load().metadata;
    let snapshot = table.snapshots().find(|snapshot| snapshot.sequence_number() == sequence).unwrap();
    let reference = SnapshotReference::new(snapshot.snapshot_id(), retention);
    fixture.update([TableUpdate::SetSnapshotRef { ref_name: name.into(), reference }]);
}

/// Runs upkeep without the sweep for orphans, and checks that just the files in use are left.
#[track_caller]
fn keeps(fixture: &Fixture, count: &str, grace: &str, sequences: &[i64]) {
    fixture.maintain(&[("upkeep.keepSnapshots", count), ("upkeep.gracePeriod", grace)]);
    assert_eq!(fixture.sequences(), sequences);
    assert_eq!(fixture.unused(), [].into());
}

#[test]
fn the_newest_are_kept_and_all_that_are_in_their_grace_period() {
    let fixture = merged();
    keeps(&fixture, "1", "1h", &[1, 2, 3, 4, 5, 6]);
    keeps(&fixture, "3", "0", &[4, 5, 6]);
    keeps(&fixture, "1", "0", &[6]);
    fixture.holds(0..5);
}

#[test]
fn tags_and_branches_keep_their_snapshots_and_files() {
    let fixture = merged();
    point(&fixture, "audit", 1, SnapshotRetention::Tag { max_ref_age_ms: None });
    point(&fixture, "brief", 2, SnapshotRetention::Tag { max_ref_age_ms: Some(1) });
    point(&fixture, "side", 4, SnapshotRetention::branch(Some(2), None, None));
    keeps(&fixture, "1", "0", &[1, 3, 4, 6]);
    assert!(fixture.load().metadata.snapshot_for_ref("brief").is_none());

    fixture.update([TableUpdate::RemoveSnapshotRef { ref_name: "side".into() }]);
    keeps(&fixture, "1", "0", &[1, 3, 4, 6]);
    fixture.set("history.expire.max-snapshot-age-ms", "1");
    keeps(&fixture, "1", "0", &[1, 6]);
}

#[test]
fn a_tag_made_during_expiry_is_honoured() {
    let fixture = merged();
    let rival = fixture.clone();
    let tag = move || point(&rival, "late", 2, SnapshotRetention::Tag { max_ref_age_ms: None });
    fixture.next_commit(Mishap::Overtaken(Box::new(tag)));
    keeps(&fixture, "1", "0", &[2, 6]);
}

#[test]
fn the_count_comes_before_a_tables_age_but_not_before_its_other_properties() {
    let fixture = merged();
    fixture.set("history.expire.max-snapshot-age-ms", "1");
    keeps(&fixture, "1000", "0", &[1, 2, 3, 4, 5, 6]);
    fixture.set("history.expire.max-snapshot-age-ms", "3600000");
    fixture.set("gc.enabled", "False");
    keeps(&fixture, "1", "0", &[1, 2, 3, 4, 5, 6]);
    fixture.set("gc.enabled", "true");
    fixture.set("history.expire.min-snapshots-to-keep", "2");
    keeps(&fixture, "1", "0", &[5, 6]);
}

#[test]
fn commits_leave_the_retention_of_the_main_branch_as_it_is() {
    let fixture = merged();
    point(&fixture, MAIN_BRANCH, 6, SnapshotRetention::branch(Some(3), None, None));
    append_in(&mut fixture.writer(2, &[]), part(1), 5..6);
    keeps(&fixture, "1", "0", &[5, 6, 7]);
}

#[test]
fn files_that_a_rollback_brings_back_are_kept() {
    let fixture = Fixture::new();
    append_each(&mut fixture.writer(1, &[]), 0..2);
    fixture.maintain(&[]);
    point(&fixture, MAIN_BRANCH, 2, SnapshotRetention::branch(None, None, None));
    fixture.set("history.expire.max-snapshot-age-ms", "1");
    fixture.maintain(HASTY);
    assert_eq!(fixture.unused(), [].into());
    fixture.holds(0..2);
}
