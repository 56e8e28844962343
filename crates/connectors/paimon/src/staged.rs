//! What a checkpoint's intent holds.

use std::path::{Path, PathBuf};

use paimon::CommitMessage;
use paimon::table::COMMIT_MESSAGE_SERIALIZER_VERSION;
use serde::{Deserialize, Serialize};
use tailrace_core::stored::Stored;
use tailrace_core::{Context, Result};

/// Data files that are synced and not yet part of a snapshot.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staged {
    /// The newest snapshot before the intent, or 0.
    pub base: u64,
    /// The table's `bucket` option, by which the rows were placed.
    pub buckets: i32,
    /// Relative to the table, unless they are outside it.
    files: Vec<PathBuf>,
    /// The version of Paimon's own encoding of `messages`.
    message_version: i32,
    messages: Vec<Vec<u8>>,
}

impl Stored for Staged {
    const NAME: &'static str = "paimon commit";
    const VERSION: u8 = 1;
}

impl Staged {
    pub fn new(
        root: &Path,
        base: u64,
        buckets: i32,
        files: &[PathBuf],
        messages: &[CommitMessage],
    ) -> Result<Self> {
        let files = files.iter().map(|file| file.strip_prefix(root).unwrap_or(file).to_owned()).collect();
        let messages: paimon::Result<_> = messages.iter().map(CommitMessage::serialize).collect();
        let messages = messages.context(|| "cannot encode a commit")?;
        Ok(Self { base, buckets, files, message_version: COMMIT_MESSAGE_SERIALIZER_VERSION, messages })
    }

    pub fn messages(&self) -> Result<Vec<CommitMessage>> {
        let decode = |bytes: &Vec<u8>| CommitMessage::deserialize(self.message_version, bytes);
        self.messages.iter().map(decode).collect::<paimon::Result<_>>().context(|| "cannot decode a commit")
    }

    pub fn files(&self, root: &Path) -> impl Iterator<Item = PathBuf> {
        self.files.iter().map(move |file| root.join(file))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_still_opens_and_a_newer_one_is_refused() {
        let files = vec!["b/f".into()];
        let expected = Staged { base: 9, buckets: -1, files, message_version: 14, messages: vec![vec![7]] };
        assert_eq!(Staged::from_bytes(b"\x01\x09\x01\x01\x03b/f\x1c\x01\x01\x07").unwrap(), expected);
        assert!(Staged::from_bytes(b"\x02").unwrap_err().to_string().contains("format version 2"));
    }
}
