//! What a stream's cursor holds besides its position.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_core::Result;
use tailrace_core::source::Cursor;
use tailrace_core::stored::{Encoded, Stored};
use tailrace_records::Progress;

use super::content::{Head, Sample, Stat};
use super::framing::Seam;

/// A stream's identity. In hex it is the stream's name, and the middle of an event's id.
pub type StreamId = u64;

pub fn stream_name(id: StreamId) -> String {
    format!("{id:016x}")
}

/// Why a file is tracked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// It is read.
    Followed,
    /// It repeats that stream, which moves to it if the original is truncated or deleted.
    CopyOf(StreamId),
    /// It was rotated away before the source first saw its log, and must not pass for a new generation.
    Old,
    /// Its file is gone. It is remembered in case a copy turns up, as it does in a mirror that is being updated.
    Gone,
    /// It is compressed, and a release that did not know the format has read its bytes as text. What it holds was
    /// delivered before it was compressed, or is history.
    Misread,
}

/// All that is needed to find a stream's content again, under any name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub role: Role,
    /// Where the content was last seen, without symbolic links.
    #[serde(with = "path_bytes")]
    pub path: Arc<Path>,
    /// Where the newest generation of this log is written. Streams with one home belong to one log.
    #[serde(with = "path_bytes")]
    pub home: Arc<Path>,
    /// The path by which a group last matched the file or its log. It goes into headers.
    #[serde(with = "path_bytes")]
    pub label: Arc<Path>,
    /// The log's time of modification when it was first seen. Older files are history.
    pub since: i64,
    /// The file when it last held this content.
    pub stat: Stat,
    /// Whether that file is known to hold other content now.
    pub overwritten: bool,
    /// How much content is known to exist.
    pub length: u64,
    /// The first bytes of the content.
    pub head: Head,
    /// The bytes before the position.
    pub tail: Sample,
    /// Bytes beyond the position that a copy or a channel already holds. Without them, a log that starts
    /// each generation with the same banner could be truncated unnoticed.
    pub lookahead: Sample,
    /// An offset that ends a line and a record because the writer paused there. It is stored before
    /// those events, so that a replay cuts them in the same place however the file has grown.
    pub cut: Option<u64>,
    pub seam: Seam,
    pub generation: Generation,
    /// The unfinished end of the generation before. It goes before the bytes at the position.
    pub carried: Vec<u8>,
    /// What the content before the position says about the rest of a CSV or JSON file.
    pub progress: Option<Progress>,
}

/// A generation's place in its log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation {
    /// Orders the generations of one log.
    pub number: u64,
    /// From this file time on, the log's rotations have been looked for under every name and in every place.
    /// Those that are older and have no stream were either read and forgotten, or are history.
    pub floor: i64,
    pub gap: Gap,
    /// Whether its writer went on from the generation before without noticing, as under `copytruncate`.
    pub is_seamless: bool,
}

/// Whether generations that the source never saw may have come before this one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gap {
    #[default]
    None,
    /// Yes. It was first seen at this file time.
    Until(i64),
    /// Yes, and more may come: it is empty, so a rotation would leave no trace in it.
    Open,
}

impl State {
    pub fn cursor(&self, position: u64) -> Result<Cursor> {
        Ok(Cursor { position, state: self.to_bytes()? })
    }

    /// Notes that the file is no longer empty, so that another rotation would show in it.
    pub fn close_gap(&mut self) {
        if self.generation.gap == Gap::Open {
            self.generation.gap = Gap::Until(self.stat.changed);
        }
    }
}

impl Stored for State {
    const NAME: &'static str = "taildir cursor";
    const VERSION: u8 = 3;

    fn migrate(older: Encoded<'_>) -> Result<Self> {
        if older.version == 2 {
            return older.read_followed_by(&None::<Progress>);
        }
        if older.version != 1 {
            return Err(older.unknown());
        }
        // Version 2 added two fields at the end, and version 3 one more.
        let mut state: Self =
            older.read_followed_by(&(Generation::default(), Vec::<u8>::new(), None::<Progress>))?;
        // Version 1 forgot a generation that went to another folder, and must not meet it as a new one.
        state.generation.floor = state.stat.modified;
        state.generation.gap = if state.head.whole.is_empty() { Gap::Open } else { Gap::None };
        Ok(state)
    }
}

/// The cursor that belongs to no file. It shows that the first start is over, even if that found no files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    /// A hash of the patterns.
    pub patterns: u64,
    /// A file time. Of the files that these patterns lead to, none that was written later has been forgotten.
    pub horizon: i64,
}

impl Start {
    pub const STREAM: &'static str = "start";
}

impl Stored for Start {
    const NAME: &'static str = "taildir start";
    const VERSION: u8 = 1;
}

/// Serde's own form of a path refuses names that are not UTF-8.
mod path_bytes {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Path>, D::Error> {
        Ok(Path::new(OsStr::from_bytes(&Vec::deserialize(deserializer)?)).into())
    }
}

#[cfg(test)]
mod tests {
    use super::super::content::FileId;
    use super::*;

    #[test]
    fn reads_versions_1_and_2() {
        let bytes = b"\x01\x01\x07\x04/a.1\x02/a\x02/l\x06\x01\x02\x01\x06\x04\x0a\x0c\x01\x04\
                      \x00\x04\x09\x00\x02\x08\x01\x02\x03\x00\x00\x00\x01\x04\x02";
        let sample = |start, len, hash| Sample { start, len, hash };
        let expected = State {
            role: Role::CopyOf(7),
            path: Path::new("/a.1").into(),
            home: Path::new("/a").into(),
            label: Path::new("/l").into(),
            since: 3,
            stat: Stat {
                id: FileId { device: 1, inode: 2, born: Some(3) },
                size: 4,
                modified: 5,
                changed: 6,
            },
            overwritten: true,
            length: 4,
            head: Head { whole: sample(0, 4, 9), first_line: sample(0, 2, 8) },
            tail: sample(1, 2, 3),
            lookahead: Sample::default(),
            cut: Some(4),
            seam: Seam::Unterminated,
            generation: Generation { floor: 5, ..Generation::default() },
            carried: Vec::new(),
            progress: None,
        };
        assert_eq!(State::from_bytes(bytes), Ok(expected.clone()));

        let bytes = [&[2], &bytes[1..], b"\x03\x0a\x00\x01\x01x"].concat();
        let generation = Generation { number: 3, is_seamless: true, ..expected.generation };
        assert_eq!(State::from_bytes(&bytes), Ok(State { generation, carried: b"x".into(), ..expected }));
    }
}
