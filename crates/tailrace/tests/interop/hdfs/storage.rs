//! What the sink relies on from HDFS.

use tailrace_storage::{Renamed, Storage, concurrently};
use tailrace_testkit::Result;
use tailrace_testkit::hdfs::{Hadoop, Hdfs};

use super::{client, set};

#[test]
fn a_cut_fences_the_writer_and_leaves_the_committed_bytes() -> Result<()> {
    let hdfs = Hdfs::shared()?;
    let (old, new) = (client(hdfs)?, client(hdfs)?);
    let cases =
        [("1-longer", 4, ""), ("2-equal", 8, ""), ("3-trailer", 8, "end\n"), ("4-shorter", 9, "end\n")];
    concurrently(&new, cases, |(name, len, trailer)| {
        let path = format!("/cut/{name}");
        let mut writer = old.create(&path)?;
        writer.write(b"one\ntwo\n")?;
        writer.sync()?;
        // What an interrupted cut leaves.
        let _copy = old.create(&format!("/cut/.{name}.cut"))?;
        assert_eq!(new.cut(&path, len, trailer.as_bytes())?, Some(8));
        new.cut(&path, len, trailer.as_bytes())?;
        assert!(writer.write(b"late\n").and_then(|()| writer.sync()).is_err(), "{name}");
        Ok(())
    })?;
    assert_eq!(new.cut("/cut/missing", 1, b"")?, None);
    assert_eq!(new.list("/cut")?, cases.map(|(name, ..)| name));
    assert_eq!(
        String::from_utf8(hdfs.shell(&["-cat", "/cut/*"])?)?,
        "one\none\ntwo\none\ntwo\nend\none\ntwo\n"
    );
    Ok(())
}

#[test]
fn a_rename_tells_its_failures_apart() -> Result<()> {
    let storage = client(Hdfs::shared()?)?;
    for path in ["/rename/a", "/rename/b"] {
        storage.create(path)?.close()?;
    }
    assert!(storage.create("/rename/a").is_err());
    assert_eq!(storage.rename("/rename/a", "/rename/b")?, Renamed::TargetExists);
    assert!(storage.rename("/rename/a", "/rename/no/folder").is_err());
    assert_eq!(storage.rename("/rename/a", "/rename/c")?, Renamed::Done);
    assert_eq!(storage.rename("/rename/a", "/rename/c")?, Renamed::SourceMissing);
    assert!(storage.list("/rename/no")?.is_empty());
    Ok(())
}

#[test]
fn new_files_follow_the_clients_xml() -> Result<()> {
    let (hdfs, mut own) = (Hdfs::shared()?, Hadoop::new()?);
    set(&mut own.core_site, &[("fs.defaultFS", &hdfs.url("")), ("fs.permissions.umask-mode", "027")]);
    set(&mut own.hdfs_site, &[("dfs.replication", "2"), ("dfs.blocksize", "2M")]);
    own.save()?;
    let storage = client(&own)?;
    storage.create_dir("/modes")?;
    storage.create("/modes/file")?.close()?;
    assert_eq!(hdfs.shell(&["-stat", "%a %r %o", "/modes", "/modes/file"])?, b"750 0 0\n640 2 2097152\n");
    Ok(())
}
