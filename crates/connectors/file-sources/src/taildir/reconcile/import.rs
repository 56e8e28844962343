//! Taking over from Flume, and from the release that stored version 1 of the cursors.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::logs::Log;
use super::stray::{Decision, open_seen};
use super::{Scan, ScanKind};
use crate::compressed::Format;
use crate::shown;
use crate::taildir::content::{Content, SAMPLE_BYTES, Sample, Stat};
use crate::taildir::rotation::is_compressed_name;
use crate::taildir::state::Role;
use crate::taildir::stream::Stream;
use crate::taildir::survey::Survey;

impl Scan<'_> {
    /// Makes streams of Flume's positions, also for files that were renamed after Flume last saw them.
    pub(super) fn import(&mut self, survey: &Survey) {
        let ScanKind::First(positions) = &mut self.kind else { return };
        let mut positions: HashMap<_, _> = positions.drain(..).map(|entry| (entry.inode, entry)).collect();
        if positions.is_empty() {
            return;
        }
        for (path, entry) in &survey.files {
            let Ok(stat) = Stat::of(path) else { continue };
            let Some(imported) = positions.get(&stat.id.inode) else { continue };
            let (file, position) = (Path::new(&imported.file), imported.pos);
            let Some(home) = self.home_of_imported(file, path) else { continue };
            let log = Log {
                home: home.into(),
                label: file.into(),
                group: self.config.group_of(file),
                since: stat.modified.min(stat.changed),
                floor: self.table.start.horizon,
                is_new: true,
            };
            let matched = entry.matched.as_ref();
            let added = open_seen(path, stat).and_then(|(mut content, stat)| {
                let position = position_in(&mut content, &stat, position, path)?;
                let state = self.new_state(path, stat, matched, Some(&log));
                self.add(state, content, position, matched, Some(&log), false)
            });
            if let Err(cause) = added {
                // The position must outlive the error, or the file would be read from its start once it can be.
                self.note_error(path, &cause);
                let state = self.new_state(path, stat, matched, Some(&log));
                let id = self.new_id(&state, true);
                self.table.add(id, Stream::new(state, position.min(stat.size), log.group, self.now));
            }
            positions.remove(&stat.id.inode);
        }
    }

    /// The log's path, if the file at `path` can be the one that Flume read as `file`. Flume keeps nothing else but
    /// the inode, which an unrelated file may have been given since.
    fn home_of_imported(&self, file: &Path, path: &Path) -> Option<PathBuf> {
        if file.canonicalize().is_ok_and(|real| real == path) {
            return Some(path.to_owned());
        }
        let home = file.parent()?.canonicalize().ok()?.join(file.file_name()?);
        let is_rotation = self.layout.owners(path).originals(path).contains(&home);
        (is_rotation && !is_compressed_name(path)).then_some(home)
    }

    /// The position file shows until when the release ran. If a log had been read to its end by then, so had the
    /// rotations that were there, even one that was compressed after the log's last write.
    pub(super) fn upgrade_floors(&mut self) {
        let ScanKind::Upgrading(position_file) = self.kind else { return };
        for stream in self.table.streams.values_mut() {
            let was_drained = stream.is_live() && stream.unread_bytes() == 0;
            // Every cursor is stored again, in today's form.
            let generation = &mut stream.edit().generation;
            if was_drained && let Some(file) = position_file {
                generation.floor = generation.floor.max(file.modified);
            }
        }
    }

    /// The release knew only gzip, and took other compressed files for text. They must not be read again.
    pub(super) fn upgrade_misread(&mut self) {
        if !matches!(self.kind, ScanKind::Upgrading(_)) {
            return;
        }
        for at in 0..self.strays.len() {
            // A stray that cannot be opened is reported when it is judged.
            let _ = self.find_misread_stream(at);
        }
        for stream in self.table.streams.values_mut().filter(|stream| !stream.is_missing()) {
            // A file that cannot be opened now is reported at its turn.
            let _ = stream.with_content(false, |stream, content, _| {
                if was_misread(content)? {
                    stream.state.role = Role::Misread;
                    stream.state.head = content.head().unwrap_or_default();
                    stream.state.tail = Sample::default();
                    stream.state.lookahead = Sample::default();
                }
                Ok(())
            });
        }
    }

    /// Gives such a file back to its stream if it has a new inode, as after a restore. The stream knows it by its
    /// compressed bytes, which no other step looks at.
    fn find_misread_stream(&mut self, at: usize) -> io::Result<()> {
        let stray = &self.strays[at];
        if stray.matched.is_none() {
            return Ok(());
        }
        let (content, stat) = stray.open()?;
        if !was_misread(&content)? {
            return Ok(());
        }
        let start = content.read_raw(0, SAMPLE_BYTES)?;
        let is_owner = |stream: &Stream| {
            let head = stream.state.head.whole;
            stream.is_missing() && !head.is_empty() && head.begins(&start)
        };
        let Some((&id, stream)) = self.table.streams.iter_mut().find(|(_, stream)| is_owner(stream)) else {
            return Ok(());
        };
        stream.state.stat = stat;
        stream.state.overwritten = false;
        let (path, matched) = (stray.path.clone(), stray.matched.clone());
        self.strays[at].decision = Decision::Done;
        self.settle(id, &path, matched);
        Ok(())
    }
}

/// Flume's position as one in the content. Flume counts the bytes of the file, even of a compressed one.
fn position_in(content: &mut Content, stat: &Stat, position: u64, path: &Path) -> io::Result<u64> {
    let length = content.length(stat)?;
    if position > stat.size && !content.is_compressed() {
        tracing::warn!("{} is shorter than its imported position, and is read from its start", shown(path));
        return Ok(0);
    }
    Ok(if position == stat.size { length } else { position.min(length) })
}

fn was_misread(content: &Content) -> io::Result<bool> {
    Ok(content.format_now()?.is_some_and(|format| format != Format::Gzip))
}
