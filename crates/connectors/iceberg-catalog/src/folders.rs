//! Which files are a table's own, and whether it lets them be deleted.
//!
//! A table's metadata may name files that are not its own: those that were imported, and all that a clone
//! inherits from its source. So nothing is deleted merely because the table has stopped using it.

use iceberg::spec::TableMetadata;

/// The table property that has metadata files deleted as they leave the metadata log.
pub const DELETE_OLD_METADATA: &str = "write.metadata.delete-after-commit.enabled";

/// Where a table's new files go.
#[derive(Debug, Clone)]
pub struct Folders {
    /// The folder of data files.
    pub data: String,
    /// The folder of metadata files, manifests and manifest lists.
    pub metadata: String,
    /// The table's location, unless it writes elsewhere. A clone keeps the location of its source.
    location: Option<String>,
}

impl Folders {
    /// The folders that the table's properties and location give.
    pub fn of(table: &TableMetadata) -> Self {
        let stated =
            |key: &str| table.properties().get(key).map(|path| path.trim_end_matches('/').to_owned());
        let (data, metadata) = (stated("write.data.path"), stated("write.metadata.path"));
        let location = table.location().trim_end_matches('/');
        Self {
            location: (data.is_none() && metadata.is_none()).then(|| location.to_owned()),
            data: data.unwrap_or_else(|| format!("{location}/data")),
            metadata: metadata.unwrap_or_else(|| format!("{location}/metadata")),
        }
    }

    /// Whether a file lies in one of them.
    pub fn contain(&self, path: &str) -> bool {
        [&self.data, &self.metadata]
            .into_iter()
            .chain(&self.location)
            .any(|folder| below(folder, path).is_some())
    }

    /// Whether a file lies right in the metadata folder. A folder within that may be another table's.
    pub fn is_metadata(&self, path: &str) -> bool {
        below(&self.metadata, path).is_some_and(|rest| !rest.contains('/'))
    }
}

/// Whether snapshots may be expired and files deleted. A table that shares files with another forbids that.
pub fn may_delete(table: &TableMetadata) -> bool {
    // Nessie shows one of its branches, whose files the others share whatever `gc.enabled` says.
    !table.properties().contains_key("nessie.commit.id") && flag(table, "gc.enabled") != Some(false)
}

/// Whether the table asks for old metadata files to be deleted, and allows it.
pub fn deletes_old_metadata(table: &TableMetadata) -> bool {
    may_delete(table) && flag(table, DELETE_OLD_METADATA) == Some(true)
}

/// A switch among the table's properties, if it is set. As in Java, anything but `true` is off.
pub(crate) fn flag(table: &TableMetadata, key: &str) -> Option<bool> {
    table.properties().get(key).map(|value| value.eq_ignore_ascii_case("true"))
}

/// The rest of a path within a folder. Engines spell one folder in several ways, such as `file:/` and `file:///`.
fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    let ((our_system, folder), (system, path)) = (parts(folder), parts(path));
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?.strip_prefix('/')?;
    (system == our_system && rest.split('/').all(|part| part != "..")).then_some(rest)
}

/// A URI's scheme and host, and its path. Without a scheme it is local, as it is for [`Files`](crate::Files).
fn parts(uri: &str) -> ((String, &str), &str) {
    let (scheme, rest) = uri.split_once(':').filter(|_| !uri.starts_with('/')).unwrap_or(("file", uri));
    let (host, path) = match rest.strip_prefix("//").filter(|_| !uri.starts_with('/')) {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", rest),
    };
    let scheme = scheme.to_ascii_lowercase();
    let is_s3 = matches!(&*scheme, "s3a" | "s3n");
    ((if is_s3 { "s3".to_owned() } else { scheme }, host), path)
}

#[test]
fn a_path_is_below_a_folder_however_it_is_spelled_and_only_then() {
    assert_eq!(below("file:///lake/t", "file:/lake/t/data/a"), Some("data/a"));
    assert_eq!(below("s3://lake/t/", "s3a://lake/t/a"), Some("a"));
    assert_eq!(below("/lake/t", "file:///lake/t/a:/b"), Some("a:/b"));
    assert_eq!(below("s3n://lake", "S3://lake/a"), Some("a"));
    assert_eq!(below("hdfs://lake/t", "s3://lake/t/a").or(below("hdfs://lake/t", "hdfs:///lake/t/a")), None);
    for other in ["/lake/t2/a", "/lake/t/../u/a", "/lake/t", "/lake/a", "s3://lake/t/a", "hdfs:///lake/t/a"] {
        assert_eq!(below("file:///lake/t", other), None, "{other}");
    }
}
