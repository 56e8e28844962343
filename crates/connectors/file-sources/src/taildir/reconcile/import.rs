//! Taking over from Flume, and from the release that stored version 1 of the cursors.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::family::Family;
use super::stray::{Fate, open_seen};
use super::{Occasion, Scan};
use crate::compressed::Format;
use crate::shown;
use crate::taildir::content::{Content, SAMPLE_BYTES, Sample, Stat};
use crate::taildir::positions::Position;
use crate::taildir::rotation::{is_compressed_name, originals};
use crate::taildir::state::Role;
use crate::taildir::stream::{Stream, Whereabouts};
use crate::taildir::survey::{Match, Survey};

impl Scan<'_> {
    /// Makes streams of Flume's positions, also for files that were renamed after Flume last saw them.
    pub(super) fn import(&mut self, survey: &Survey) {
        let Occasion::FirstEver(positions) = &mut self.occasion else { return };
        let mut positions: HashMap<u64, Position<PathBuf>> =
            positions.drain(..).map(|entry| (entry.inode, entry)).collect();
        if positions.is_empty() {
            return;
        }
        for (path, entry) in &survey.files {
            let Ok(stat) = Stat::of(path) else { continue };
            let Some(Position { pos, file, .. }) = positions.get(&stat.id.inode) else { continue };
            let folder = file.parent().and_then(|folder| folder.canonicalize().ok());
            let home = folder.zip(file.file_name()).map(|(folder, name)| folder.join(name));
            let is_rotation_of = |home: &Path| {
                let is_near = || {
                    survey
                        .layout
                        .owners(path.parent().unwrap_or(path))
                        .iter()
                        .any(|owner| Some(&**owner) == home.parent())
                };
                originals(path).iter().any(|original| original.file_name() == home.file_name()) && is_near()
            };
            // Flume keeps nothing but the inode, which an unrelated file may have been given since.
            let home = match home {
                _ if file.canonicalize().is_ok_and(|real| real == *path) => path.clone(),
                Some(home) if is_rotation_of(&home) && !is_compressed_name(path) => home,
                _ => continue,
            };
            let family = Family {
                home: home.into(),
                label: file.as_path().into(),
                group: self.config.group_of(file),
                since: stat.modified.min(stat.changed),
                floor: self.table.start.horizon,
                is_new: true,
            };
            let (position, matched) = (*pos, entry.matched.as_ref());
            if let Err(cause) = self.import_file(path, stat, position, matched, &family) {
                // The position must outlive the error, or the file would be read from its start once it can be.
                self.trouble(path, &cause);
                let state = self.new_state(path, stat, matched, Some(&family));
                let id = self.new_id(&state, true);
                self.table.add(id, Stream::new(state, position.min(stat.size), family.group, self.now));
            }
            positions.remove(&stat.id.inode);
        }
    }

    fn import_file(
        &mut self,
        path: &Path,
        seen: Stat,
        position: u64,
        matched: Option<&Match>,
        family: &Family,
    ) -> io::Result<()> {
        let (mut content, stat) = open_seen(path, seen)?;
        let length = content.length(&stat)?;
        let position = if position == stat.size {
            length
        } else if position < stat.size || content.is_compressed() {
            position.min(length)
        } else {
            tracing::warn!(
                "{} is shorter than its imported position, and is read from its start",
                shown(path)
            );
            0
        };
        let state = self.new_state(path, stat, matched, Some(family));
        self.add(state, content, position, matched, Some(family), Whereabouts::Present)?;
        Ok(())
    }

    /// The position file shows until when the release ran. If a log had been read to its end by then, so had the
    /// rotations that were there, even one that was compressed after the log's last write.
    pub(super) fn upgrade_floors(&mut self) {
        let Occasion::Upgrading(position_file) = self.occasion else { return };
        for stream in self.table.streams.values_mut() {
            stream.unsaved = true;
            if let Some(file) = position_file.filter(|_| stream.is_at_home() && stream.unread_bytes() == 0) {
                stream.state.lineage.floor = stream.state.lineage.floor.max(file.modified);
            }
        }
    }

    /// The release knew only gzip, and took other compressed files for text. They must not be read again.
    pub(super) fn upgrade_misread(&mut self) {
        if !matches!(self.occasion, Occasion::Upgrading(_)) {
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
                    let state = &mut stream.state;
                    (state.role, state.tail, state.witness) =
                        (Role::Misread, Sample::default(), Sample::default());
                    state.head = content.head().unwrap_or_default();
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
        (stream.state.stat, stream.state.overwritten) = (stat, false);
        let (path, matched) = (stray.path.clone(), stray.matched.clone());
        self.strays[at].fate = Fate::Taken;
        self.settle(id, &path, matched);
        Ok(())
    }
}

fn was_misread(content: &Content) -> io::Result<bool> {
    Ok(content.format_now()?.is_some_and(|format| format != Format::Gzip))
}
