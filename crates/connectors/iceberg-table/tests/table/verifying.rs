//! Every file that a snapshot uses is looked for, once.

use crate::fixture::*;

#[test]
fn files_that_are_missing_or_cut_short_are_named_with_their_snapshot() {
    let fixture = Fixture::new();
    append_each(&mut fixture.writer(1, &[]), 0..3);
    let (earlier, first_list) = (fixture.files(), fixture.load().metadata.history()[0].snapshot_id);
    fixture.maintain(&[]);
    // Each of the four snapshots has added a manifest list, a manifest and a data file.
    let whole = fixture.verify();
    assert_eq!((whole.files, whole.bad_files), (12, 0));

    let (table, merged) = (fixture.load().metadata, fixture.files().remove(0));
    let first_list = table.snapshot_by_id(first_list).unwrap().manifest_list();
    std::fs::write(local(merged.file_path()), "cut").unwrap();
    for path in [earlier[0].file_path(), first_list] {
        std::fs::remove_file(local(path)).unwrap();
    }
    let found = fixture.verify();
    let named: Vec<_> =
        found.examples.iter().map(|bad| (&*bad.path, bad.found_bytes, bad.is_current)).collect();
    assert_eq!(
        named,
        [
            (merged.file_path(), Some(3), true),
            (earlier[0].file_path(), None, false),
            (first_list, None, false)
        ]
    );
    assert_eq!((found.files, found.bad_files), (12, 3));
}

#[test]
fn a_missing_file_is_found_although_a_snapshot_that_shares_it_expires_meanwhile() {
    let fixture = Fixture::new();
    let mut table = fixture.writer(1, &[]);
    append(&mut table, 0..1);
    let (first, shared) = (fixture.head(), fixture.files().remove(0));
    append(&mut table, 1..2);
    let snapshot_ids = vec![fixture.head().snapshot_id()];
    fixture.maintain(&[]);
    std::fs::remove_file(local(shared.file_path())).unwrap();
    let before = fixture.load();
    fixture.update([iceberg::TableUpdate::RemoveSnapshots { snapshot_ids }]);
    *fixture.catalog.outdated.lock() = Some(before);
    let found = fixture.verify().examples;
    let named: Vec<_> = found.iter().map(|bad| (&*bad.path, bad.snapshot)).collect();
    assert_eq!(named, [(shared.file_path(), first.snapshot_id())]);
}
