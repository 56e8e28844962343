//! Flume's record of the file that it was reading: an Avro container that names the file in its header
//! and gains an offset at each commit.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use tailrace_formats::avro;

use super::config::{Config, Deserializer};
use super::content::Content;
use super::place::{Bom, Place, Stamp};
use super::records::Records;

const AVRO_SYNC_BYTES: u64 = 16;

pub(super) struct FlumePosition {
    /// Flume's record itself.
    pub path: PathBuf,
    /// The file it is about, relative to the spool folder.
    pub target: PathBuf,
    offset: u64,
}

impl FlumePosition {
    /// `None` if there is none, or it is about another folder.
    pub fn read(config: &Config) -> io::Result<Option<Self>> {
        let path = config.tracker_dir.join(".flumespool-main.meta");
        if Stamp::at(&path)?.is_none_or(|stamp| stamp.size == 0) {
            return Ok(None);
        }
        let mut reader = avro::Reader::new(BufReader::new(File::open(&path)?))?;
        let named = String::from_utf8_lossy(reader.metadata("file").unwrap_or_default()).into_owned();
        let mut offset = 0;
        // A kill may have torn the last block.
        while let Ok(Some(block)) = reader.next_block() {
            if let Some(Ok(datum)) = block.data_of(reader.schema()).take_while(Result::is_ok).last() {
                offset = u64::try_from(avro::Decoder::new(datum).long()?).unwrap_or(0);
            }
        }
        Ok(within(Path::new(&named), &config.spool_dir).map(|target| Self { path, target, offset }))
    }

    /// Flume's offset as a place in the file's content.
    pub fn place(&self, config: &Config) -> io::Result<Option<Place>> {
        let path = config.spool_dir.join(&self.target);
        let fits = |stamp: &Stamp| (1..=stamp.size).contains(&self.offset);
        let Some(stamp) = Stamp::at(&path)?.filter(fits) else { return Ok(None) };
        // In an Avro file Flume notes where the sync marker before its current block begins.
        let is_avro = matches!(config.deserializer, Deserializer::Avro { .. });
        let head = File::open(path)?.take(self.offset + if is_avro { AVRO_SYNC_BYTES } else { 0 });
        let content = Content::open(Box::new(head), config.deserializer, Bom::Honoured)?;
        let mut records = Records::new(content, config.deserializer, Default::default());
        while !records.is_exhausted() {
            records.skip_towards(u64::MAX)?;
        }
        let Records { position, checksum, .. } = records;
        Ok(Some(Place { position, checksum, ..Place::start_of(&self.target, stamp) }))
    }
}

/// Flume writes the path as it was configured, so it may be relative or lead through a link.
fn within(file: &Path, spool_dir: &Path) -> Option<PathBuf> {
    let spool_dir = spool_dir.canonicalize().ok()?;
    let root =
        file.ancestors().skip(1).find(|folder| folder.canonicalize().is_ok_and(|real| real == spool_dir));
    match root {
        Some(root) => file.strip_prefix(root).ok().map(Path::to_owned),
        // Flume ran in another working directory.
        None if file.is_relative() => file.file_name().map(PathBuf::from),
        None => None,
    }
}
