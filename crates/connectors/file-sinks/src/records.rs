//! What a file sink keeps in its channel. Paths are whole, so they outlive a change of settings.

use std::fmt;

use serde::{Deserialize, Serialize};
use tailrace_core::Result;
use tailrace_core::stored::{Encoded, Stored};
use tailrace_formats::Columnar;

/// Followed by a folder: the [`Affixes`] of the files that the sink may have made there.
pub(crate) const FOLDER_KEY: &str = "folder/";
/// Followed by a working path: the [`FileRecord`] of a file that holds committed events.
pub(crate) const FILE_KEY: &str = "file/";
/// Followed by a folder's URI: the [`HiveTable`] that may lack it as a partition.
pub(crate) const PARTITION_KEY: &str = "partition/";
/// Followed by the folder before the path's first escape: its [`InferredColumns`].
#[cfg(feature = "columnar")]
pub(crate) const COLUMNS_KEY: &str = "columns/";
/// The [`Counter`].
pub(crate) const COUNTER_KEY: &str = "counter";

/// The path that a finished file should have. Its number rises if another writer has taken it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Name {
    pub before: String,
    pub number: u64,
    pub after: String,
}

impl Name {
    pub fn path(&self) -> String {
        format!("{}{}{}", self.before, self.number, self.after)
    }

    /// Steps over a taken name. The steps double, since another writer takes whole runs of numbers.
    pub fn skip(&mut self, collisions: u32) {
        self.number = self.number.saturating_add(1 << collisions.min(32));
    }
}

/// What tells one sink's working files from everything else in a folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Affixes {
    pub prefix: String,
    /// Digits that no other sink has.
    pub tag: String,
    pub suffix: String,
}

impl Affixes {
    pub fn matches(&self, name: &str) -> bool {
        name.starts_with(&self.prefix) && name.contains(&self.tag) && name.ends_with(&self.suffix)
    }
}

/// A file with committed events that is not yet published.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FileRecord {
    /// Its first `len` bytes are committed. If it `reserves` its final name, it has that once its working path is gone.
    Open { name: Name, reserves: bool, len: u64, trailer: Vec<u8> },
    /// Recovery has finished it, so if its working path is gone it has been published.
    Sealed { name: Name },
    /// It is the spool of a Parquet or ORC file, open or not. Its first `len` bytes are committed.
    Spool { name: Name, len: u64, conversion: Conversion },
}

/// How a spool becomes its file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Conversion {
    /// The file's working path.
    pub output: String,
    pub layout: Columnar,
    /// Where in the spool its last block starts.
    pub last_block: u64,
    /// The URI of the file's folder, and the table of which that is a partition.
    pub partition: Option<(String, HiveTable)>,
}

/// A table in a Hive Metastore.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct HiveTable {
    /// Those of the metastore.
    pub uris: String,
    pub database: String,
    pub name: String,
}

impl fmt::Display for HiveTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.name)
    }
}

/// A block of a spool that has the columns and no rows.
#[cfg(feature = "columnar")]
#[derive(Serialize, Deserialize)]
pub(crate) struct InferredColumns(pub Vec<u8>);

/// The highest number in a published name. Fast rolls take it past the clock that it starts from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counter(pub u64);

/// A hidden file with the next bytes of a file that already has its final name.
///
/// Readers may be following that file, so it must never hold a byte that recovery would take back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Addition {
    pub path: String,
    pub target: Name,
    /// The target's committed length, and so the offset at which these bytes belong.
    pub at: u64,
}

/// How one checkpoint moves working files into place.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Renames {
    /// Finished files, which get their name or the next free one.
    pub publish: Vec<(String, Name)>,
    /// Open files that are to be written under their final path, if that is free.
    pub reserve: Vec<(String, String)>,
    /// What is to be appended to files that have their final path.
    pub additions: Vec<Addition>,
    /// The spools of the finished files.
    pub remove: Vec<String>,
}

impl Stored for Affixes {
    const NAME: &'static str = "file sink folder";
    const VERSION: u8 = 1;
}

impl Stored for FileRecord {
    const NAME: &'static str = "file sink file";
    const VERSION: u8 = 2;

    /// Version 1 had no spools.
    fn migrate(older: Encoded<'_>) -> Result<Self> {
        if older.version == 1 { older.read() } else { Err(older.unknown()) }
    }
}

impl Stored for HiveTable {
    const NAME: &'static str = "file sink partition";
    const VERSION: u8 = 1;
}

#[cfg(feature = "columnar")]
impl Stored for InferredColumns {
    const NAME: &'static str = "file sink columns";
    const VERSION: u8 = 1;
}

impl Stored for Counter {
    const NAME: &'static str = "file sink counter";
    const VERSION: u8 = 1;
}

impl Stored for Renames {
    const NAME: &'static str = "file sink commit";
    const VERSION: u8 = 3;

    fn migrate(older: Encoded<'_>) -> Result<Self> {
        let none: Vec<String> = Vec::new();
        match older.version {
            1 => older.read_followed_by(&(&none, &none)),
            2 => older.read_followed_by(&none),
            _ => Err(older.unknown()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_version_1_wrote() {
        let name = Name { before: "/o/a.".into(), number: 300, after: ".gz".into() };
        let affixes = Affixes { prefix: "_".into(), tag: "42".into(), suffix: ".tmp".into() };
        assert_eq!(Affixes::from_bytes(b"\x01\x01_\x0242\x04.tmp"), Ok(affixes));
        let open = FileRecord::Open { name: name.clone(), reserves: true, len: 7, trailer: vec![0] };
        assert_eq!(FileRecord::from_bytes(b"\x01\x00\x05/o/a.\xac\x02\x03.gz\x01\x07\x01\x00"), Ok(open));
        let sealed = FileRecord::Sealed { name: name.clone() };
        assert_eq!(FileRecord::from_bytes(b"\x01\x01\x05/o/a.\xac\x02\x03.gz"), Ok(sealed));
        assert_eq!(Counter::from_bytes(b"\x01\xac\x02"), Ok(Counter(300)));
        let (publish, reserve) = (vec![("/t".into(), name)], vec![("/u".into(), "/v".into())]);
        let renames = Renames { publish, reserve, ..Renames::default() };
        assert_eq!(
            Renames::from_bytes(b"\x01\x01\x02/t\x05/o/a.\xac\x02\x03.gz\x01\x02/u\x02/v"),
            Ok(renames)
        );
    }

    #[test]
    fn reads_a_commit_of_version_2() {
        let target = Name { before: "/o/a.".into(), number: 3, after: String::new() };
        let additions = vec![Addition { path: "/t".into(), target, at: 7 }];
        let renames = Renames { additions, ..Renames::default() };
        assert_eq!(Renames::from_bytes(b"\x02\x00\x00\x01\x02/t\x05/o/a.\x03\x00\x07"), Ok(renames));
    }
}
