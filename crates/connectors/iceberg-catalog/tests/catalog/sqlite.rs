//! The SQLite catalog, and through it the commit that the SQL and Hive catalogs share.

use iceberg::TableRequirement;
use tailrace_iceberg_catalog::{CatalogConfig, CommitError, Loaded};

use crate::{create, declare, set};

fn metadata_files(table: &Loaded) -> usize {
    table.files.list(table.metadata.location()).unwrap().len()
}

fn execute(dir: &tempfile::TempDir, sql: &str) {
    rusqlite::Connection::open(dir.path().join("catalog.db")).unwrap().execute_batch(sql).unwrap();
}

#[test]
fn racing_writers_create_one_table_and_lose_no_commit() {
    let dir = tempfile::tempdir().unwrap();
    let config = CatalogConfig::local(&dir.path().join("new/lake"));
    let count =
        |table: &Loaded| table.metadata.properties().get("count").map_or(0, |count| count.parse().unwrap());
    let add_five = || {
        let catalog = config.open().unwrap();
        let (mut table, mut added) = (create(&*catalog, "db.t"), 0);
        while added < 5 {
            table = match catalog.commit(&table, vec![], set("count", count(&table) + 1)) {
                Err(CommitError::Conflict(_)) => catalog.load(&table.ident).unwrap().unwrap(),
                outcome => outcome.inspect(|_| added += 1).unwrap(),
            };
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(add_five)));
    let table = create(&*config.open().unwrap(), "db.t");
    assert_eq!((count(&table), metadata_files(&table)), (20, 21));
}

#[test]
fn a_failed_requirement_or_a_recreated_table_is_a_conflict() {
    let dir = tempfile::tempdir().unwrap();
    let catalog = CatalogConfig::local(dir.path()).open().unwrap();
    let table = create(&*catalog, "db.t");
    let moved = TableRequirement::RefSnapshotIdMatch { r#ref: "main".into(), snapshot_id: Some(1) };
    assert!(matches!(catalog.commit(&table, vec![moved], set("a", 1)), Err(CommitError::Conflict(_))));

    execute(&dir, "DELETE FROM iceberg_tables");
    assert!(catalog.load(&table.ident).unwrap().is_none());
    assert_ne!(create(&*catalog, "db.t").metadata.uuid(), table.metadata.uuid());
    assert!(matches!(catalog.commit(&table, vec![], set("a", 1)), Err(CommitError::Conflict(_))));
}

#[test]
fn a_deleted_catalog_takes_no_commit_and_is_not_made_again_by_looking() {
    let dir = tempfile::tempdir().unwrap();
    let config = CatalogConfig::local(dir.path());
    let catalog = config.open().unwrap();
    let table = create(&*catalog, "db.t");
    std::fs::remove_file(dir.path().join("catalog.db")).unwrap();
    assert!(matches!(catalog.commit(&table, vec![], set("a", 1)), Err(CommitError::Failed(_))));
    assert!(config.open_existing().err().unwrap().to_string().contains("no catalog at"));
}

#[test]
fn old_metadata_goes_when_the_table_asks() {
    let dir = tempfile::tempdir().unwrap();
    let catalog = CatalogConfig::local(dir.path()).open().unwrap();
    let mut updates = set("write.metadata.delete-after-commit.enabled", true);
    updates.extend(
        [set("write.metadata.previous-versions-max", 2), set("write.metadata.compression-codec", "gzip")]
            .concat(),
    );
    let mut table = catalog.commit(&create(&*catalog, "db.t"), vec![], updates).unwrap();
    for number in 0..5 {
        table = catalog.commit(&table, vec![], set("a", number)).unwrap();
    }
    assert_eq!(metadata_files(&table), 3);
    let again = CatalogConfig::local(dir.path()).open().unwrap().load(&table.ident).unwrap().unwrap();
    assert_eq!(again.metadata.properties()["a"], "4");
}

#[test]
fn lists_its_own_tables_in_either_layout() {
    let dir = tempfile::tempdir().unwrap();
    let open = |name| {
        declare(&[("warehouse", dir.path().to_str().unwrap()), ("catalogName", name)]).0.open().unwrap()
    };
    let names = || open("default").list().unwrap().iter().map(ToString::to_string).collect::<Vec<_>>();
    create(&*open("other"), "db.theirs");
    let nested = create(&*open("default"), "a.b.c");
    assert_eq!(nested.metadata.location(), format!("file://{}/a/b/c", dir.path().display()));
    execute(&dir, "INSERT INTO iceberg_tables VALUES ('default', 'db', 'view', 'x', NULL, 'VIEW')");
    assert_eq!(names(), ["a.b.c"]);

    execute(
        &dir,
        "DELETE FROM iceberg_tables WHERE table_name = 'view'; ALTER TABLE iceberg_tables DROP iceberg_type",
    );
    create(&*open("default"), "db.t");
    assert_eq!(names(), ["a.b.c", "db.t"]);
}
