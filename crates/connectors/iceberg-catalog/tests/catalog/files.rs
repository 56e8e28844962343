//! Local files.

use std::io::Write;

use tailrace_iceberg_catalog::Files;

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
            listed.path.starts_with(&folder) && listed.len == 6 && listed.modified_ms > 1 << 40,
            "{listed:?}"
        );
        assert_eq!(files.read_range(&listed.path, 2..4).unwrap(), "cd");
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
fn metadata_is_read_plain_or_compressed_and_storage_errors_stay_as_they_are() {
    let (dir, files) = (tempfile::tempdir().unwrap(), Files::default());
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(b"[7]").unwrap();
    let read = |name: &str, bytes: &[u8]| {
        let uri = format!("{}/{name}", dir.path().display());
        files.write(&uri, bytes).unwrap();
        files.read_metadata::<Vec<u8>>(&uri).map_err(|error| error.kind())
    };
    assert_eq!(read("plain", b"[7]"), Ok(vec![7]));
    assert_eq!(read("packed", &packed.finish().unwrap()), Ok(vec![7]));
    assert_eq!(read("cut", b"[7"), Err(tailrace_core::ErrorKind::Damage));
    for uri in ["/no/such/file", "gs://bucket/file"] {
        assert_eq!(files.read_metadata::<Vec<u8>>(uri).unwrap_err(), files.read(uri).unwrap_err());
    }
}
