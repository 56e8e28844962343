//! How much of its past a table keeps, by who created it.

use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotReference, SnapshotRetention};
use serde_json::{Value, json};
use tailrace_core::{Host, RealHost};
use tailrace_iceberg_table::new_table_properties;

use crate::fixture::*;

const AGE: &str = "history.expire.max-snapshot-age-ms";
const COUNT: &str = "tailrace.history.keep-snapshots";
const NO_GRACE: &[(&str, &str)] = &[("upkeep.gracePeriod", "0")];
const MINUTE_MS: i64 = 60_000;

/// A table with the properties that a sink with these keys would create it with.
fn ours(keys: &[(&str, &str)]) -> Fixture {
    let fixture = Fixture::new();
    let updates = new_table_properties(Default::default(), &options(keys).upkeep);
    fixture.update([TableUpdate::SetProperties { updates }]);
    fixture
}

/// Gives each snapshot the time that `when` makes of its sequence number and its present time.
fn redate(fixture: &Fixture, when: impl Fn(i64, i64) -> i64) {
    let table = fixture.load().metadata;
    fixture.edit(|json| {
        for list in ["snapshots", "snapshot-log"] {
            for entry in json[list].as_array_mut().unwrap() {
                let snapshot = table.snapshot_by_id(entry["snapshot-id"].as_i64().unwrap()).unwrap();
                entry["timestamp-ms"] = when(snapshot.sequence_number(), snapshot.timestamp_ms()).into();
            }
        }
    });
}

/// The start of the hour that many before the present one.
fn hours_ago(hours: i64) -> i64 {
    (RealHost::default().unix_millis() / (60 * MINUTE_MS) - hours) * 60 * MINUTE_MS
}

fn tags(fixture: &Fixture) -> Vec<String> {
    let table = json!(*fixture.load().metadata);
    let mut names: Vec<_> =
        table["refs"].as_object().unwrap().keys().filter(|name| *name != "main").cloned().collect();
    names.sort();
    names
}

#[test]
fn the_table_of_another_keeps_five_days_unless_the_user_gives_a_count() {
    let fixture = Fixture::new();
    append(&mut fixture.writer(1, &[]), 0..1);
    append_in(&mut fixture.writer(2, &[]), part(1), 1..2);
    fixture.add_snapshots(1100);
    let (old, recent) = (hours_ago(121), hours_ago(118));
    redate(&fixture, |sequence, _| if sequence == 1 { old } else { recent });
    fixture.maintain(NO_GRACE);
    assert_eq!((fixture.sequences(), tags(&fixture)), (Vec::from_iter(2..=1102), vec![]));
    fixture.maintain(&[("upkeep.keepSnapshots", "1090")]);
    assert_eq!(fixture.sequences(), Vec::from_iter(13..=1102));
    fixture.set(AGE, "864000000");
    fixture.maintain(&[("upkeep.keepSnapshots", "1080")]);
    assert_eq!(fixture.sequences(), Vec::from_iter(23..=1102));
    fixture.holds(0..2);
}

#[test]
fn a_table_of_ours_can_go_back_to_each_hour_of_five_days() {
    let fixture = ours(&[("upkeep.keepSnapshots", "1")]);
    let properties = fixture.load().metadata.properties().clone();
    assert_eq!([&properties[AGE], &properties[COUNT]], ["432000000", "1"]);
    append_each(&mut fixture.writer(1, &[]), 0..7);
    let times = [(200, 10), (150, 10), (100, 10), (100, 20), (50, 10), (50, 20), (49, 10)]
        .map(|(hours, minutes)| hours_ago(hours) + minutes * MINUTE_MS);
    redate(&fixture, |sequence, _| times[sequence as usize - 1]);

    // The second is over five days old, but was current until four days ago. The eighth merges the files.
    fixture.maintain(NO_GRACE);
    assert_eq!((fixture.sequences(), tags(&fixture).len()), (vec![2, 4, 6, 7, 8], 4));
    assert_eq!(fixture.unused(), [].into());

    redate(&fixture, |_, time| time - 30 * 60 * MINUTE_MS);
    fixture.maintain(NO_GRACE);
    assert_eq!((fixture.sequences(), fixture.unused()), (vec![4, 6, 7, 8], [].into()));

    let oldest = fixture.load().metadata.snapshot_for_ref(&tags(&fixture)[0]).unwrap().snapshot_id();
    let reference = SnapshotReference::new(oldest, SnapshotRetention::branch(None, None, None));
    fixture.update([TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference }]);
    fixture.holds(0..4);
}

#[test]
fn a_tag_is_named_for_the_hour_at_which_its_snapshot_was_current() {
    let fixture = ours(&[]);
    append_each(&mut fixture.writer(1, &[]), 0..1);
    append_in(&mut fixture.writer(2, &[]), part(1), 1..2);
    // 2026-01-01T00:30:00Z
    redate(&fixture, |sequence, time| if sequence == 1 { 1_767_227_400_000 } else { time });
    fixture.maintain(&[]);
    assert_eq!(tags(&fixture), ["tailrace-hour-2026-01-01-01"]);
}

#[test]
fn an_age_that_someone_sets_on_a_table_of_ours_keeps_every_snapshot() {
    let fixture = ours(&[("upkeep.keepSnapshots", "1")]);
    append_each(&mut fixture.writer(1, &[]), 0..3);
    fixture.set(AGE, "86400000");
    fixture.maintain(HASTY);
    assert_eq!(fixture.sequences(), [1, 2, 3, 4]);
}

#[test]
fn a_table_of_the_first_release_is_ours_and_one_that_only_copies_its_properties_is_not() {
    const OF_JAVA: &str = "f79c3e09-677c-4bbd-a479-3f349cb785e7";
    type Change = fn(&mut Value);
    let changes: [(Change, usize); 3] = [
        (|_| {}, 1000),
        (|table| table["properties"]["owner"] = json!("ann"), 1003),
        (|table| table["table-uuid"] = json!(OF_JAVA), 1003),
    ];
    for (change, kept) in changes {
        let fixture = ours(&[]);
        fixture.update([TableUpdate::RemoveProperties { removals: vec![AGE.into(), COUNT.into()] }]);
        append(&mut fixture.writer(1, &[]), 0..1);
        fixture.add_snapshots(1002);
        fixture.edit(change);
        fixture.maintain(NO_GRACE);
        assert_eq!(fixture.sequences().len(), kept);
    }
}

#[test]
fn a_long_history_asks_for_fewer_commits_and_names_the_property() {
    let fixture = Fixture::new();
    append(&mut fixture.writer(1, &[]), 0..1);
    fixture.add_snapshots(2999);
    let advice = |keys: &[(&str, &str)]| {
        let table = fixture.open(1, keys).unwrap();
        (table.spacing().alone.as_secs(), table.warnings().concat())
    };
    assert_eq!(advice(&[]), (0, String::new()));
    fixture.add_snapshots(200);
    let (seconds, warning) = advice(&[]);
    assert!(seconds == 10 && warning.contains("10 s") && warning.contains(AGE), "{seconds} {warning}");
    let counted = [("upkeep.keepSnapshots", "5000")];
    assert_eq!(advice(&counted), (0, String::new()));
    fixture.set("gc.enabled", "false");
    let (seconds, warning) = advice(&counted);
    assert!(seconds == 10 && warning.contains("gc.enabled"), "{seconds} {warning}");
}

#[test]
fn metadata_files_that_pile_up_are_warned_of_until_the_owner_has_chosen() {
    const DELETE: &str = "write.metadata.delete-after-commit.enabled";
    let fixture = Fixture::new();
    let warnings = || fixture.open(1, &[]).unwrap().warnings().concat();
    fixture.set("owner", "ann");
    assert_eq!(warnings(), "");
    fixture.edit(|table| table["metadata-log"] = json!(vec![&table["metadata-log"][0]; 100]));
    assert!(warnings().contains(DELETE));
    fixture.set(DELETE, "false");
    assert_eq!(warnings(), "");
}
