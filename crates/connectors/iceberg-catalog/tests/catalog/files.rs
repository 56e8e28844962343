//! Local files, directly and through the Iceberg library.

use std::io::Write;

use futures::executor::block_on;
use tailrace_iceberg_catalog::{Files, from_iceberg};

#[test]
fn writes_reads_lists_and_deletes_under_any_spelling() {
    let (dir, files) = (tempfile::tempdir().unwrap(), Files::default());
    let root = dir.path().display();
    let mut file = files.create(&format!("file://{root}/t/p=a%2Fb c/1")).unwrap();
    file.write_all(b"abcdef").unwrap();
    assert_eq!(file.finish(), Ok(6));
    assert_eq!(std::fs::read(dir.path().join("t/p=a%2Fb c/1")).unwrap(), b"abcdef");

    for folder in [format!("{root}/t"), format!("file:{root}/t/"), format!("file://{root}/t")] {
        let [listed] = &files.list(&folder).unwrap()[..] else { panic!("{folder}") };
        assert!(
            listed.uri.starts_with(&folder) && listed.size == 6 && listed.modified_ms > 1 << 40,
            "{listed:?}"
        );
        assert_eq!(files.read_range(&listed.uri, 2..4).unwrap(), "cd");
    }
    let uri = format!("{root}/t/p=a%2Fb c/1");
    assert!(files.read_range(&uri, 2..u64::MAX).unwrap_err().to_string().contains("shorter"));
    assert!(files.write(&uri, b"other").is_err(), "nothing is overwritten");
    (0..2).for_each(|_| files.delete(&uri).unwrap());
    assert_eq!((files.size(&uri), files.list(&format!("{root}/none"))), (Ok(None), Ok(vec![])));
}

#[test]
fn notices_what_was_removed_under_it() {
    let (dir, files) = (tempfile::tempdir().unwrap(), Files::default());
    let folder = dir.path().join("data");
    let file = files.create(&format!("{}/1", folder.display())).unwrap();
    std::fs::remove_dir_all(&folder).unwrap();
    files.write(&format!("{}/2", folder.display()), b"x").unwrap();
    assert!(file.finish().unwrap_err().to_string().contains("removed"));
}

#[test]
fn errors_pass_through_the_library_unchanged() {
    let files = Files::default();
    for uri in ["/no/such/file", "gs://bucket/file"] {
        let error = block_on(files.file_io().new_input(uri).unwrap().read()).unwrap_err();
        assert_eq!(from_iceberg(error), files.read(uri).unwrap_err());
    }
}
