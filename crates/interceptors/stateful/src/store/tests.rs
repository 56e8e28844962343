use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tailrace_disk::{OsDisk, SimDisk};

use super::{Options, Position, Store};

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

/// Spills after about 40 keys.
fn small() -> Options {
    Options { disk: Arc::new(OsDisk), memory_bytes: 8000 }
}

fn contents(store: &Store, limit: usize) -> Model {
    let (mut found, mut after) = (Model::new(), Some(Vec::new()));
    while let Some(key) = after {
        let page = store.page(&key, limit).unwrap();
        found.extend(page.entries.iter().map(|(key, value)| (key.to_vec(), value.to_vec())));
        after = page.next.map(|next| next.to_vec());
    }
    found
}

fn fill(store: &mut Store, keys: std::ops::Range<u32>) -> Position {
    keys.for_each(|key| store.set(&key.to_be_bytes(), Some(b"v")));
    let position = store.prepare(7).unwrap();
    store.commit().unwrap();
    position
}

fn refusal(dir: &Path, position: Position) -> String {
    let error = Store::open(&small(), dir.to_owned(), Some(position)).err().unwrap();
    assert!(!error.is_retryable());
    error.to_string()
}

#[test]
fn it_matches_a_map_through_spills_aborts_and_crashes() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let open = |position| Store::open(&small(), dir.path().to_owned(), position).unwrap();
    let (mut store, mut position, mut committed) = (open(None), None, Model::new());
    for checkpoint in 1..80 {
        let mut model = committed.clone();
        for _ in 0..rng.usize(..40) {
            let (key, value) =
                (vec![rng.u8(..150); 1 + rng.usize(..2) * 30], vec![rng.u8(..); rng.usize(..30)]);
            assert_eq!(store.get(&key).unwrap().as_deref(), model.get(&key).map(Vec::as_slice));
            let value = Some(value).filter(|_| rng.u8(..3) > 0);
            store.set(&key, value.as_deref());
            match value {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
        }
        // How far the checkpoint gets: nowhere, prepared, committed in the channel, here too, and no crash.
        let reach = rng.u8(..8);
        let prepared = (reach >= 1).then(|| store.prepare(checkpoint).unwrap());
        if reach >= 2 {
            (position, committed) = (prepared, model);
        }
        if reach >= 3 {
            store.commit().unwrap();
        }
        if reach < 5 {
            drop(store);
            store = open(position);
        }
        assert_eq!(contents(&store, rng.usize(1..50)), committed, "checkpoint {checkpoint}");
    }
    assert!(position.unwrap().generation >= 8, "{position:?}");
    assert!(std::fs::read_dir(dir.path()).unwrap().count() <= 3, "old logs are left");
}

#[test]
fn what_was_prepared_survives_a_power_cut() {
    for seed in 0..50 {
        let disk = SimDisk::new(seed);
        let options = Options { disk: Arc::new(disk.clone()), memory_bytes: 1 << 20 };
        let mut position = None;
        for round in 0..3 {
            let mut store = Store::open(&options, "/a/b".into(), position).unwrap();
            assert_eq!(contents(&store, 100).len(), round as usize * 20);
            position = Some(fill(&mut store, round * 20..round * 20 + 20));
            fill(&mut store, 100..110);
            disk.power_cut();
        }
    }
}

#[test]
fn a_checkpoint_writes_only_its_changes() {
    let options = Options { disk: Arc::new(SimDisk::new(0)), memory_bytes: 1 << 20 };
    let mut store = Store::open(&options, "/a".into(), None).unwrap();
    let before = fill(&mut store, 0..1000);
    (0..500).for_each(|_| store.set(b"same", Some(b"v")));
    assert_eq!(store.prepare(8).unwrap().log_bytes - before.log_bytes, 8 + 4 + 1);
}

#[test]
fn a_wiped_or_damaged_folder_is_reported() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(&small(), dir.path().to_owned(), None).unwrap();
    fill(&mut store, 0..100);
    let position = fill(&mut store, 100..105);
    drop(store);

    let log = dir.path().join("changes-1");
    let mut bytes = std::fs::read(&log).unwrap();
    bytes[9] ^= 1;
    std::fs::write(&log, bytes).unwrap();
    assert!(
        refusal(dir.path(), position)
            .contains("at checkpoint 7, but its log of changes is missing or damaged")
    );
    std::fs::remove_dir_all(dir.path()).unwrap();
    assert!(refusal(dir.path(), position).contains("its tables are missing"));
}

#[test]
fn tables_that_are_ahead_of_the_checkpoint_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(&small(), dir.path().to_owned(), None).unwrap();
    fill(&mut store, 0..100);
    let early = fill(&mut store, 100..105);
    let late = fill(&mut store, 105..200);
    drop(store);
    assert_eq!(early.generation, late.generation);
    assert!(refusal(dir.path(), early).contains("from another time"));
    assert_eq!(contents(&Store::open(&small(), dir.path().to_owned(), Some(late)).unwrap(), 50).len(), 200);
}

/// Where the fixture stands: the keys 0 to 99 have just moved into the tables.
const SPILLED: Position = Position { checkpoint: 7, generation: 1, log_bytes: 0, checksum: 0 };

/// A copy of the tables that this format's first release made.
fn fixture() -> tempfile::TempDir {
    fn copy(from: &Path, to: &Path) {
        std::fs::create_dir_all(to).unwrap();
        for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            if from.is_dir() { copy(&from, &to) } else { _ = std::fs::copy(from, to).unwrap() }
        }
    }
    let dir = tempfile::tempdir().unwrap();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/tables-v1"), &dir.path().join("tables"));
    dir
}

#[test]
fn stored_tables_still_open_and_newer_ones_are_refused() {
    let dir = fixture();
    let store = Store::open(&small(), dir.path().to_owned(), Some(SPILLED)).unwrap();
    let expected: Model = (0..100_u32).map(|key| (key.to_be_bytes().to_vec(), b"v".to_vec())).collect();
    assert_eq!(contents(&store, 30), expected);
    drop(store);
    std::fs::write(dir.path().join("tables/version"), b"FJL\x04").unwrap();
    assert!(refusal(dir.path(), SPILLED).contains("from a later release"));
}

#[test]
fn a_missing_or_shortened_file_of_the_tables_is_not_waited_for() {
    for name in ["version", "keyspaces/1/current", "keyspaces/1/tables/0"] {
        for is_removed in [true, false] {
            let dir = fixture();
            let path = dir.path().join("tables").join(name);
            if is_removed { std::fs::remove_file(path) } else { std::fs::write(path, b"x") }.unwrap();
            assert!(refusal(dir.path(), SPILLED).contains("restore that folder"), "{name}");
        }
    }
}
