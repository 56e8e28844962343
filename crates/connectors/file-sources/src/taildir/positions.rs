//! Flume's position file: read at the first start, and kept up to date so that Flume can take over again.
//!
//! It only ever shows positions whose events are safe. Were it ahead, wiping the channel or going back
//! to Flume would skip lines.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tailrace_core::{Context, ErrorKind, Result, counted_as};
use tailrace_java::{Charset, to_utf8};

use super::state::{Role, StreamId};
use super::stream::Stream;
use crate::shown;

/// One file in the position file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Position {
    pub inode: u64,
    pub pos: u64,
    pub file: String,
}

/// The entries of a position file. Flume rewrites it in place, so the whole entries of a cut one count.
pub fn import(path: &Path) -> Result<Vec<Position>> {
    let bytes = match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.context(|| format!("cannot read the position file {}", shown(path)))?,
    };
    let text = to_utf8(&bytes, Charset::UTF_8);
    let text = text.trim_ascii();
    let cause = match serde_json::from_slice(text) {
        Ok(positions) => return Ok(positions),
        Err(_) if text.is_empty() => return Ok(Vec::new()),
        Err(cause) => cause,
    };
    let entry_at =
        |start: usize| serde_json::Deserializer::from_slice(&text[start..]).into_iter().next()?.ok();
    let positions: Vec<_> = memchr::memchr_iter(b'{', text).filter_map(entry_at).collect();
    tracing::warn!(
        kind = ErrorKind::Damage.field(),
        "the position file {} is damaged: {cause}; {} usable, and other files count as unread",
        shown(path),
        counted_as(positions.len(), "entry is", "entries are")
    );
    Ok(positions)
}

#[derive(Default)]
pub struct PositionFile {
    /// Without a path nothing is kept.
    path: Option<PathBuf>,
    safe: BTreeMap<StreamId, Position>,
    /// Changes by the receipt of the put that carries them.
    pending: VecDeque<(u64, StreamId, Option<Position>)>,
    on_disk: OnDisk,
}

/// How the file stands to the safe positions.
#[derive(Default, PartialEq, Eq)]
enum OnDisk {
    #[default]
    Current,
    Stale,
    /// It is stale, and an error in writing it has been reported.
    Failing,
}

impl PositionFile {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { path, ..Self::default() }
    }

    /// Notes what a put says about a stream. `None` stands for a retired one.
    pub fn note(&mut self, receipt: u64, id: StreamId, stream: Option<&Stream>) {
        if self.path.is_none() {
            return;
        }
        let entry = stream.and_then(|Stream { state, position, is_matched, .. }| {
            let is_listed = *is_matched && state.role == Role::Followed && !state.overwritten;
            // Flume would take an offset into unpacked bytes for a truncation, and read the file again.
            let pos = if *position == state.length { state.stat.size.min(*position) } else { *position };
            is_listed.then(|| Position {
                inode: state.stat.id.inode,
                pos,
                file: state.label.to_string_lossy().into(),
            })
        });
        self.pending.push_back((receipt, id, entry));
    }

    pub fn on_safe(&mut self, receipt: u64) {
        while let Some((_, id, entry)) = self.pending.pop_front_if(|(carrier, ..)| *carrier <= receipt) {
            if self.on_disk == OnDisk::Current {
                self.on_disk = OnDisk::Stale;
            }
            match entry {
                Some(entry) => self.safe.insert(id, entry),
                None => self.safe.remove(&id),
            };
        }
    }

    /// Writes the file if it is out of date. A failure stops nothing, since the channel holds the positions.
    pub fn save(&mut self) {
        let (Some(path), OnDisk::Stale | OnDisk::Failing) = (&self.path, &self.on_disk) else { return };
        let outcome = self.write(path);
        if let (Err(cause), OnDisk::Stale) = (&outcome, &self.on_disk) {
            tracing::warn!(
                kind = ErrorKind::from(cause.kind()).field(),
                "cannot write the position file {}: {cause}; no line is at risk, but Flume could not resume from it",
                shown(path)
            );
        }
        self.on_disk = if outcome.is_ok() { OnDisk::Current } else { OnDisk::Failing };
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        let text = serde_json::to_vec(&Vec::from_iter(self.safe.values()))?;
        path.parent().map(fs::create_dir_all).transpose()?;
        let temporary = path.with_added_extension("tmp");
        let mut file = File::create(&temporary)?;
        file.write_all(&text)?;
        file.sync_data()?;
        fs::rename(temporary, path)
    }
}
