//! Finding each stream's file by its inode.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::adopt::Families;
use super::{Occasion, Scan, Stray};
use crate::taildir::content::{Content, FileId, Stat};
use crate::taildir::rotation::originals;
use crate::taildir::state::{Role, StreamId};
use crate::taildir::stream::Whereabouts;
use crate::taildir::survey::{Entry, Survey};

impl Scan<'_> {
    /// Settles the streams whose inode is found, marks the others missing, and collects the strays.
    pub(super) fn locate(&mut self, survey: Survey, families: &Families) {
        let Survey { mut files, unreadable, .. } = survey;
        let is_routine = matches!(self.occasion, Occasion::Routine);
        let mut displaced = Vec::new();
        for id in self.table.streams.keys().copied().collect::<Vec<_>>() {
            let Some(stream) = self.table.streams.get(&id) else { continue };
            let (path, known) = (stream.state.path.clone(), stream.state.stat.id);
            if !unreadable.is_empty() && path.ancestors().any(|folder| unreadable.contains_key(folder)) {
                files.remove(&*path);
                continue;
            }
            let is_watched =
                stream.whereabouts == Whereabouts::Present && stream.is_read() && path == stream.state.home;
            let is_there = files.get(&*path).is_some_and(|entry| {
                // Writes to a file in its place are noticed without a scan, so it needs no `stat`.
                is_routine && is_watched && entry.inode == known.inode || self.is_at(id, &path, entry)
            });
            match is_there.then(|| files.remove(&*path)).flatten() {
                Some(entry) => self.settle(id, &path, entry.matched),
                None => displaced.push(id),
            }
        }

        // A stream whose file is gone may share its inode with one whose file was made since.
        let (mut by_inode, mut searched) = (HashMap::<u64, Vec<StreamId>>::new(), HashSet::new());
        for (id, stream) in displaced.iter().filter_map(|id| Some((*id, self.table.streams.get(id)?))) {
            by_inode.entry(stream.state.stat.id.inode).or_default().push(id);
            searched.extend(stream.state.path.parent().map(Path::to_owned));
        }
        let mut displaced: HashSet<StreamId> = displaced.into_iter().collect();
        let new_logs: HashSet<PathBuf> =
            files.iter().filter(|(_, entry)| entry.matched.is_some()).map(|(path, _)| path.clone()).collect();
        for (path, entry) in files {
            let originals = originals(&path);
            let matters = entry.matched.is_some()
                || by_inode.contains_key(&entry.inode)
                || path.parent().is_some_and(|folder| searched.contains(folder))
                || families.first_of(&originals).is_some()
                || originals.iter().any(|original| new_logs.contains(original));
            let Some(stat) =
                matters.then(|| Stat::of(&path).map_err(|cause| self.trouble(&path, &cause)).ok()).flatten()
            else {
                continue;
            };
            let mut owners = by_inode.get(&stat.id.inode).into_iter().flatten();
            match owners.find(|id| displaced.contains(id) && self.is_at(**id, &path, &entry)) {
                Some(id) => {
                    displaced.remove(id);
                    self.settle(*id, &path, entry.matched);
                }
                None => drop(
                    self.strays
                        .insert(path, Stray { stat, matched: entry.matched, originals, copy_of: None }),
                ),
            }
        }
        for id in displaced {
            let Some(stream) = self.table.streams.get_mut(&id).filter(|stream| !stream.is_missing()) else {
                continue;
            };
            (stream.whereabouts, stream.ahead_until) = (Whereabouts::Missing(self.now), u64::MAX);
            self.stirred.push(id);
        }
        self.drop_second_names();
    }

    /// A hard link, or a file that was renamed while its folder was being listed, is not a new file.
    fn drop_second_names(&mut self) {
        if self.strays.is_empty() {
            return;
        }
        let key = |id: FileId| (id.device, id.inode, id.born);
        let settled = self.table.streams.values().filter(|stream| !stream.is_missing());
        let mut taken: HashMap<_, _> =
            settled.map(|stream| (key(stream.state.stat.id), Some(&stream.state.path))).collect();
        let mut stale = Vec::new();
        // Names that a group matches come first, so that they are the ones kept.
        for matched in [true, false] {
            self.strays.retain(|_, stray| {
                if stray.matched.is_some() != matched {
                    return true;
                }
                let first = taken.get(&key(stray.stat.id)).copied();
                taken.entry(key(stray.stat.id)).or_insert(None);
                let is_elsewhere = |path: &&std::sync::Arc<Path>| {
                    !Stat::of(path).is_ok_and(|stat| stat.id.is(stray.stat.id))
                };
                stale.extend(first.flatten().filter(is_elsewhere).cloned());
                first.is_none()
            });
        }
        if !stale.is_empty() {
            self.again_at(self.now);
        }
    }

    /// Whether the file at `path` is the stream's own and still holds its content.
    fn is_at(&mut self, id: StreamId, path: &Path, entry: &Entry) -> bool {
        let is_at = self.check(id, path).unwrap_or_else(|cause| {
            // An error is no evidence of a change, and each read checks the content anyway.
            self.trouble(path, &cause);
            cause.kind() != io::ErrorKind::NotFound
        });
        // A file that was passed over as history may be asked for by name later.
        let is_old = self.table.streams.get(&id).is_some_and(|stream| stream.state.role == Role::Old);
        if is_at && is_old && entry.matched.is_some() {
            self.table.retire(id);
            return false;
        }
        is_at
    }

    fn check(&mut self, id: StreamId, path: &Path) -> io::Result<bool> {
        let Some(stream) = self.table.streams.get_mut(&id) else { return Ok(false) };
        let stat = Stat::of(path)?;
        if !stream.owns(&stat) {
            return Ok(false);
        }
        let is_unwritten = stat.is_unwritten_since(&stream.state.stat);
        if !is_unwritten || stream.unread_bytes() > 0 {
            self.stirred.push(id);
        }
        if is_unwritten && stream.whereabouts == Whereabouts::Present {
            (stream.state.stat.id, stream.saw_end) = (stat.id, true);
            return Ok(true);
        }
        if !is_unwritten && matches!(stream.state.role, Role::CopyOf(_)) {
            // It was still being made, or is a log of its own after all. It is judged afresh.
            self.table.retire(id);
            return Ok(false);
        }
        let (mut content, stat) = Content::open(path)?;
        if !stream.owns(&stat) {
            return Ok(false);
        }
        let is_intact = stream.is_intact(&mut content, &stat)?;
        stream.saw_end &= is_unwritten;
        if !is_intact {
            (stream.state.overwritten, stream.content, stream.unsaved) = (true, None, true);
        } else if !stream.is_read() {
            stream.state.stat = stat;
        } else {
            stream.state.stat.id = stat.id;
            self.stirred.push(id);
        }
        Ok(is_intact)
    }
}
