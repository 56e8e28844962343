//! Tables on HDFS and S3.

use tailrace_iceberg::catalog::Loaded;
use tailrace_testkit::hdfs::Hdfs;
use tailrace_testkit::iceberg::{Reader, Table};
use tailrace_testkit::{Result, Scratch};

use super::{Keys, LINES, TABLE, agent, deliver, keys, load, open};

/// Fills a table in `warehouse`, whose catalog is in `folder`.
fn fill(folder: &Scratch, warehouse: &str, access: Keys) -> Result<Table> {
    let uri = format!("jdbc:sqlite:{}", folder.path("catalog.db").display());
    let keys = [keys(&[("warehouse", warehouse), ("uri", &uri)]), access].concat();
    let catalog = open(&keys)?;
    deliver(&agent(&keys)?, &*catalog)?;
    check_files(&load(&*catalog)?)?;
    Ok(Table::sqlite(folder.root(), TABLE).with("warehouse", warehouse))
}

/// What upkeep needs: a file of several parts, a range of it, a listing with times, and deletion.
fn check_files(Loaded { files, metadata, .. }: &Loaded) -> Result<()> {
    let folder = format!("{}/scratch", metadata.location());
    let (uri, bytes) = (format!("{folder}/k=a%2Fb c+é/large"), b"0123456789".repeat(900_000));
    files.write(&uri, &bytes)?;
    files.write(&format!("{folder}-beside"), b"x")?;
    assert_eq!(files.read_range(&uri, 8_388_605..8_388_611)?, "567890");
    assert!(files.read_range(&uri, 8_999_999..9_000_001).is_err());

    let [listed] = &files.list(&folder)?[..] else { panic!("{:?}", files.list(&folder)) };
    assert_eq!((&listed.path, listed.len), (&uri, 9_000_000));
    assert!((listed.modified_ms - metadata.last_updated_ms()).abs() < 600_000, "{listed:?}");
    (0..2).try_for_each(|_| files.delete(&uri))?;
    assert_eq!((files.size(&uri)?, files.list(&folder)?), (None, vec![]));
    Ok(())
}

#[test]
fn a_table_on_hdfs_holds_each_row_once() -> Result<()> {
    let folder = Scratch::new()?;
    fill(&folder, &Hdfs::shared()?.url("/iceberg"), vec![])?.audit(Reader::Java, LINES)?.exactly_once()
}

#[test]
#[cfg(feature = "s3")]
fn a_table_on_s3_holds_each_row_once() -> Result<()> {
    use tailrace_testkit::s3::{S3, Server};
    for (server, scheme) in [(Server::Minio, "s3"), (Server::Seaweed, "s3a")] {
        let (s3, folder) = (S3::shared(server)?, Scratch::new()?);
        let table = fill(&folder, &format!("{scheme}://{}/iceberg", S3::BUCKET), s3.sink_keys())?;
        table
            .on_s3(&s3.endpoint(), S3::ACCESS_KEY, S3::SECRET_KEY)
            .audit(Reader::Python, LINES)?
            .exactly_once()?;
    }
    Ok(())
}
