//! The file that is being read.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tailrace_core::source::SourceContext;
use tailrace_core::{Batch, Origin};
use tailrace_records::{Progress, looks_like_json};

use super::config::{Config, Deserializer};
use super::content::Content;
use super::place::{Place, Stamp};
use super::records::Records;
use crate::compressed::{Format, MAGIC_BYTES};
use crate::shown;

pub(super) struct Reading {
    /// Relative to the spool folder.
    pub path: PathBuf,
    /// The file when it was opened.
    pub stamp: Stamp,
    /// When it was first seen with that stamp.
    pub seen_at: Duration,
    /// Shares its offset with the handle that `records` reads.
    pub file: File,
    /// Whether all has been sent but a blob or a line without its end, which waits for
    /// [`release_unfinished`](Self::release_unfinished).
    pub holds_unfinished: bool,
    records: Records,
    is_compressed: bool,
    has_warned_of_bad_bytes: bool,
}

/// How a file compares with what was read of it before.
pub(super) enum Comparison {
    /// More must be read to tell.
    Undecided,
    Same,
    Different,
}

impl Reading {
    /// Starts to read `file`, which has `stamp`, in order to continue from `place`. `marks` are those of its stream.
    pub fn open(
        config: &Config,
        mut file: File,
        stamp: Stamp,
        seen_at: Duration,
        place: &Place,
        marks: BTreeSet<u64>,
    ) -> io::Result<Self> {
        file.rewind()?;
        let mut start = [0; MAGIC_BYTES];
        let length = file.read_at(&mut start, 0)?;
        let format = match config.deserializer {
            // A blob is the file as it is, so that compressed files can be shipped compressed.
            Deserializer::Blob { .. } => None,
            _ => Format::of(&start[..length]),
        };
        let input = match format {
            Some(format) => format.open(file.try_clone()?)?,
            None => Box::new(file.try_clone()?),
        };
        let content = Content::open(input, config.deserializer, place.bom)?;
        Ok(Self {
            path: place.path().to_owned(),
            stamp,
            seen_at,
            file,
            holds_unfinished: false,
            records: Records::new(content, config.deserializer, marks),
            is_compressed: format.is_some(),
            has_warned_of_bad_bytes: false,
        })
    }

    pub fn has_changed(&self) -> io::Result<bool> {
        Ok(Stamp::of(&self.file.metadata()?) != self.stamp)
    }

    /// Lets the next read send what was held back.
    pub fn release_unfinished(&mut self) {
        self.holds_unfinished = false;
        self.records.sends_unfinished = true;
    }

    /// Moves one piece towards `place`. Reading up to it, in place of seeking, serves compressed and
    /// multi-byte content alike, and proves that this is still the content that was sent.
    pub fn catch_up(&mut self, place: &Place) -> io::Result<Comparison> {
        if self.records.position < place.position && !self.records.is_exhausted() {
            self.records.skip_towards(place.position)?;
            return Ok(Comparison::Undecided);
        }
        let is_same = (self.records.position, self.records.checksum) == (place.position, place.checksum);
        Ok(if is_same { Comparison::Same } else { Comparison::Different })
    }

    /// The next events and the place after them, or `None` if the file has changed, in which case its
    /// last line may be half written.
    pub fn read(
        &mut self,
        from: &Place,
        config: &Config,
        context: &SourceContext,
    ) -> io::Result<Option<(Batch, Place)>> {
        let had_split = self.records.has_split;
        let path = config.spool_dir.join(from.spooled_path());
        let events = match &config.structured {
            Some(deserializer) => self
                .records
                .read_structured(deserializer, from.progress.as_ref(), &shown(&path), &context.tally)
                .map(|(events, progress)| (events, Some(progress))),
            None => self.records.read(&context.tally).map(|events| (events, None)),
        };
        // Asked before any error is reported, since a file that is being written may well look damaged.
        if self.has_changed()? {
            return Ok(None);
        }
        let (mut events, progress) = events?;
        if self.records.has_split && !had_split {
            tracing::warn!(
                "{} has an event above the deserializer's maxLineLength or maxBlobLength, which is split",
                shown(&path)
            );
        }
        if self.records.content.malformed_count() > 0 && !self.has_warned_of_bad_bytes {
            self.has_warned_of_bad_bytes = true;
            tracing::warn!("{} has bytes that are not in its charset; check inputCharset", shown(&path));
        }
        let Records { position, checksum, .. } = self.records;
        let is_complete =
            self.records.is_exhausted() && !progress.as_ref().is_some_and(Progress::is_in_array);
        self.holds_unfinished = self.records.holds_unfinished();
        if let Some(header) = &config.file_header {
            events.common_header(header, &path.to_string_lossy());
        }
        if let (Some(header), Some(name)) = (&config.basename_header, path.file_name()) {
            events.common_header(header, &name.to_string_lossy());
        }
        let Stamp { inode, born_nanos, modified_nanos, .. } = self.stamp;
        let id_prefix =
            format!("{}:{inode:x}-{:x}-{modified_nanos:x}", context.host.name(), born_nanos.unwrap_or(0));
        events.origin(Origin { id_prefix, offset_header: None, id_header: config.id_header.clone() });
        let batch = events.finish();
        if from.position == 0 && matches!(config.deserializer, Deserializer::Line { .. }) {
            warn_unless_lines(&batch, is_complete, &path);
        }
        Ok(Some((
            batch,
            Place { stamp: self.stamp, position, checksum, is_complete, progress, ..from.clone() },
        )))
    }

    /// A compressed file counts in full until it has been read, since its decoder does not say how far it is.
    pub fn unread_bytes(&self) -> u64 {
        let read = if self.is_compressed { 0 } else { (&self.file).stream_position().unwrap_or(0) };
        self.stamp.size.saturating_sub(read)
    }
}

/// Warns if a file's first lines show that it is not made of lines. They are sent all the same, since a flow may be
/// meant to copy such a file as it is.
fn warn_unless_lines(first: &Batch, is_complete: bool, path: &Path) {
    let start: Vec<u8> =
        first.iter().take(4).flat_map(|event| event.body().iter().take(64).copied()).collect();
    if start.starts_with(b"[") && looks_like_json(&start) {
        let path = shown(path);
        tracing::warn!(
            "{path} is a JSON array and is read as lines; for an event of each element, set deserializer = JSON"
        );
    } else if is_complete && first.len() == 1 && first.iter().any(|event| event.body().contains(&b'\r')) {
        tracing::warn!("{} is one event, since a CR without an LF does not end a line", shown(path));
    }
}
