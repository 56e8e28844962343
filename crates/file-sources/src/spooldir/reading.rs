//! The file that is being read.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;

use tailrace_core::source::SourceContext;
use tailrace_core::{Batch, Origin};

use super::config::Config;
use super::content::Content;
use super::place::{Place, Stamp};
use super::records::Records;
use crate::shown;

pub(super) struct Reading {
    /// Relative to the spool folder.
    pub path: PathBuf,
    /// The file when it was opened.
    pub stamp: Stamp,
    /// Shares its offset with the handle that `records` reads.
    file: File,
    records: Records,
}

/// How a file compares with what was read of it before.
pub(super) enum Comparison {
    /// More must be read to tell.
    Undecided,
    Same,
    Different,
}

impl Reading {
    pub fn open(config: &Config, path: PathBuf, stamp: Stamp) -> io::Result<Self> {
        let file = File::open(config.spool_dir.join(&path))?;
        let content = Content::open(file.try_clone()?, config.deserializer)?;
        Ok(Self { path, stamp, file, records: Records::new(content, config.deserializer) })
    }

    /// Moves one piece towards `place`. Reading up to it, in place of seeking, serves compressed and
    /// multi-byte content alike, and proves that this is still the content that was handed over.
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
        let (had_split, events) = (self.records.has_split, self.records.read(&context.tally));
        if Stamp::of(&self.file.metadata()?) != self.stamp {
            return Ok(None);
        }
        let (mut events, path) = (events?, config.spool_dir.join(&self.path));
        if self.records.has_split && !had_split {
            tracing::warn!(
                "{} has an event above the deserializer's maxLineLength or maxBlobLength, which is split",
                shown(&path)
            );
        }
        let Records { position, checksum, .. } = self.records;
        let is_complete = self.records.is_exhausted();
        if is_complete && position == 0 {
            // Flume reports an empty file with one empty event.
            events.push(b"");
        }
        for (header, value) in
            [(&config.file_header, Some(path.as_os_str())), (&config.basename_header, path.file_name())]
        {
            if let (Some(header), Some(value)) = (header, value) {
                events.common_header(header, &value.to_string_lossy());
            }
        }
        let Stamp { inode, born_nanos, modified_nanos, .. } = self.stamp;
        let id_prefix =
            format!("{}:{inode:x}-{:x}-{modified_nanos:x}", context.host.name(), born_nanos.unwrap_or(0));
        events.origin(Origin { id_prefix, offset_header: None, id_header: config.id_header.clone() });
        Ok(Some((
            events.finish(),
            Place { stamp: self.stamp, position, checksum, is_complete, ..from.clone() },
        )))
    }

    pub fn unread_bytes(&self) -> u64 {
        self.stamp.size.saturating_sub((&self.file).stream_position().unwrap_or(0))
    }
}
