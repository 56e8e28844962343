//! Moving a stream that has lost its file to another with the same content.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::adopt::{Families, open_seen};
use super::{Scan, TIME_SLACK};
use crate::taildir::content::{Content, Sample, Stat};
use crate::taildir::kinship::{Kin, kin, may_become_heir, starts_with};
use crate::taildir::rotation::{is_gzip_name, is_rotation};
use crate::taildir::state::{Role, StreamId};
use crate::taildir::stream::Whereabouts;
use crate::taildir::survey::Match;

/// How long a new file at a stream's path may take to catch up with the old content.
const REFILL: Duration = Duration::from_secs(2);

/// The strays by what could connect them with a stream.
#[derive(Default)]
struct Index {
    by_label: HashMap<PathBuf, PathBuf>,
    by_original: HashMap<PathBuf, Vec<PathBuf>>,
    by_folder: HashMap<PathBuf, Vec<PathBuf>>,
    gzip_by_folder: HashMap<PathBuf, Vec<PathBuf>>,
}

impl Scan<'_> {
    pub(super) fn inherit(&mut self, families: &Families) {
        let missing = self.table.streams.iter().filter(|(_, stream)| stream.is_missing());
        // A stream that has read little would fit many files, so those with more evidence choose first.
        let mut missing: Vec<_> = missing
            .map(|(id, stream)| {
                (
                    matches!(stream.state.role, Role::CopyOf(_)),
                    Reverse(stream.position),
                    stream.state.stat.modified,
                    *id,
                )
            })
            .collect();
        if missing.is_empty() {
            return;
        }
        missing.sort();
        let index = self.index(families);
        let mut copies: HashMap<StreamId, Vec<(Reverse<u64>, StreamId)>> = HashMap::new();
        for (id, stream) in self.table.streams.iter().filter(|(_, stream)| !stream.is_missing()) {
            if let Role::CopyOf(original) = stream.state.role {
                copies.entry(original).or_default().push((Reverse(stream.position), *id));
            }
        }
        for (.., id) in missing {
            let Some(stream) = self.table.streams.get(&id) else { continue };
            // Behind a link, "the same path" may lead to another folder now.
            let relinked =
                index.by_label.get(&*stream.state.label).filter(|_| stream.state.path == stream.state.home);
            let path = relinked.map_or_else(|| stream.state.path.to_path_buf(), PathBuf::clone);
            if !stream.is_orphan() {
                let _taken = self.offer_stray(id, &path)
                    || self.rotations(id, &index).iter().any(|rotation| self.offer_stray(id, rotation));
                continue;
            }
            let mut copies = copies.remove(&id).unwrap_or_default();
            copies.sort();
            // Truncating and compressing leave the content in a rotation. Otherwise a new inode means that the
            // files were restored, and the content is likeliest to be where it was.
            let overwritten = stream.state.overwritten;
            let is_compressed = |path: &Path| {
                is_gzip_name(path) || self.strays.contains_key(&path.with_added_extension("gz"))
            };
            let (before, after): (Vec<_>, Vec<_>) = self
                .rotations(id, &index)
                .into_iter()
                .partition(|rotation| overwritten || is_compressed(rotation));
            let _taken = before.iter().any(|rotation| self.offer_stray(id, rotation))
                || !overwritten && self.offer_stray(id, &path)
                || after.iter().any(|rotation| self.offer_stray(id, rotation))
                || copies.iter().any(|(_, copy)| self.offer_copy(id, *copy))
                || overwritten && self.offer_stray(id, &path);
        }
    }

    fn index(&self, families: &Families) -> Index {
        let mut index = Index::default();
        for (path, stray) in &self.strays {
            if let Some(Match { label, .. }) = &stray.matched {
                index.by_label.insert(label.as_ref().unwrap_or(path).clone(), path.clone());
            }
            for original in &stray.originals {
                index.by_original.entry(original.clone()).or_default().push(path.clone());
            }
            // Another log's files are never on offer, though they may well start alike.
            if families.first_of(std::slice::from_ref(path)).or(families.first_of(&stray.originals)).is_some()
            {
                continue;
            }
            let folder = path.parent().unwrap_or(path);
            index.by_folder.entry(folder.to_owned()).or_default().push(path.clone());
            if is_gzip_name(path) {
                index.gzip_by_folder.entry(folder.to_owned()).or_default().push(path.clone());
            }
        }
        index
    }

    /// The strays that a rotation could have made of a stream's file, oldest first. A file that was
    /// truncated was copied first, under any name. One that is gone was compressed, or keeps its name.
    fn rotations(&self, id: StreamId, index: &Index) -> Vec<PathBuf> {
        let Some(stream) = self.table.streams.get(&id) else { return Vec::new() };
        let state = &stream.state;
        let any_name = if stream.state.overwritten { &index.by_folder } else { &index.gzip_by_folder };
        let lists = [
            index.by_original.get(&*state.home),
            index.by_original.get(&*state.path),
            state.path.parent().and_then(|folder| any_name.get(folder)),
        ];
        let others = lists.into_iter().flatten().flatten().filter(|path| **path != *state.home);
        let mut found: Vec<_> = others
            .filter_map(|path| Some((self.strays.get(path)?.stat.modified, path)))
            .filter(|(modified, _)| {
                modified.saturating_add(TIME_SLACK) >= state.since.min(state.stat.modified)
            })
            .collect();
        found.sort();
        found.dedup();
        found.into_iter().map(|(_, path)| path.clone()).collect()
    }

    /// Returns whether the stream took the stray at `path`.
    fn offer_stray(&mut self, id: StreamId, path: &Path) -> bool {
        let Some(stat) = self.strays.get(path).map(|stray| stray.stat) else { return false };
        if self.outcome.undecided.contains_key(path) {
            return false;
        }
        self.try_stray(id, path, stat).unwrap_or_else(|cause| {
            self.postpone(path, stat, &cause);
            false
        })
    }

    fn try_stray(&mut self, id: StreamId, path: &Path, seen: Stat) -> io::Result<bool> {
        let Some(stream) = self.table.streams.get_mut(&id) else { return Ok(false) };
        let (mut content, stat) = open_seen(path, seen)?;
        let is_successor = *stream.state.path == *path && stream.state.path == stream.state.home;
        if stream.content.is_some() {
            // The deleted file may hold more than had been seen of it.
            stream
                .with_content(true, |stream, held, _| stream.with_longer_head(held, |_, _| Ok(Some(()))))?;
        }
        let mut kin = kin(stream, &mut content, &stat)?;
        // A copy that went on after it was noted may hold lines that its original no longer has.
        if matches!(stream.state.role, Role::CopyOf(_))
            && kin != Kin::Stranger
            && content.length(&stat)? != stream.state.length
        {
            return Ok(false);
        }
        if let Some(held) = stream.content.as_mut().filter(|_| kin == Kin::Heir) {
            let held_stat = held.stat()?;
            // A deleted file that is still open may still be written, so a mere copy cannot stand in for it.
            let is_copy = is_rotation(path, &stream.state.home)
                && *path != *stream.state.path
                && content.length(&stat)? <= held_stat.size;
            if is_copy || !starts_with(&mut content, held, &held_stat)? {
                kin = Kin::Stranger;
            }
        }
        // The file that is written next must show every mark, since its length proves nothing.
        let marks_end = stream.state.witness.end().max(stream.state.head.whole.end());
        if kin == Kin::Heir && !(is_successor && content.length(&stat)? < marks_end) {
            let length = content.length(&stat)?;
            let matched = self.strays.remove(path).and_then(|stray| stray.matched);
            self.move_to(id, path, stat, length, matched);
            return Ok(true);
        }
        if !is_successor {
            let is_read = kin == Kin::EarlyCopy && is_rotation(path, &stream.state.home);
            if let Some(stray) = self.strays.get_mut(path).filter(|_| is_read) {
                stray.copy_of = Some(id);
            }
        } else if let Whereabouts::Missing(since) = stream.whereabouts
            && self.now < since + REFILL
            && !self.context.until_idle
            && may_become_heir(stream, &mut content, &stat)?
        {
            self.outcome.undecided.insert(path.to_owned(), stat);
            self.again_at(since + REFILL);
        }
        Ok(false)
    }

    /// Returns whether the stream took the file of a copy that was noted earlier.
    fn offer_copy(&mut self, id: StreamId, copy_id: StreamId) -> bool {
        let (Some(stream), Some(copy)) = (self.table.streams.get(&id), self.table.streams.get(&copy_id))
        else {
            return false;
        };
        let (path, length) = (copy.state.path.clone(), copy.state.length);
        let label = Some(copy.state.label.to_path_buf());
        let matched = copy.group.filter(|_| copy.is_matched).map(|group| Match { group, label });
        let judge = |(mut content, stat): (Content, Stat)| {
            // Only a finished copy may be taken; one that was noted half-made is judged afresh first.
            let is_same = stat.is_unwritten_since(&copy.state.stat);
            Ok((is_same.then_some(kin(stream, &mut content, &stat)?), stat))
        };
        match open_seen(&path, copy.state.stat).and_then(judge) {
            Ok((Some(Kin::Heir), stat)) => {
                self.table.retire(copy_id);
                self.move_to(id, &path, stat, length, matched);
                return true;
            }
            Ok((Some(_), _)) => {
                // The copy holds nothing unread, and shows that this was a rotation.
                if let Some(stream) = self.table.streams.get_mut(&id) {
                    stream.saw_end = true;
                }
            }
            Ok((None, _)) => self.suspect(copy_id),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => self.suspect(copy_id),
            Err(cause) => self.trouble(&path, &cause),
        }
        false
    }

    /// Has the next scan, which follows at once, check a stream's file.
    pub(super) fn suspect(&mut self, id: StreamId) {
        if let Some(stream) = self.table.streams.get_mut(&id).filter(|stream| !stream.is_missing()) {
            stream.whereabouts = Whereabouts::Suspect;
        }
        self.again_at(self.now);
    }

    fn move_to(&mut self, id: StreamId, path: &Path, stat: Stat, length: u64, matched: Option<Match>) {
        let truncated = self.table.streams.get(&id).filter(|stream| stream.state.overwritten);
        if let Some(stream) = truncated.filter(|stream| length < stream.state.length) {
            self.report_loss(stream, length);
        }
        self.table.close(id);
        let Some(stream) = self.table.streams.get_mut(&id) else { return };
        let state = &mut stream.state;
        if length < state.head.whole.end() {
            state.head.whole = state.head.first_line;
        }
        (state.stat, state.length, state.witness) = (stat, length, Sample::default());
        state.overwritten = false;
        state.cut.take_if(|cut| *cut > length);
        (stream.unsaved, stream.saw_end, stream.stop_at) = (true, false, None);
        stream.ahead_until = if *state.home == *path { 0 } else { length };
        self.settle(id, path, matched);
        self.stirred.push(id);
    }
}
