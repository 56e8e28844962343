//! Finding each stream's file by its inode.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::stray::{Stray, originals_in};
use super::{Occasion, Scan};
use crate::taildir::content::{Content, FileId, Stat, is_deleted};
use crate::taildir::hold::Held;
use crate::taildir::state::{Role, StreamId};
use crate::taildir::stream::{Beyond, Whereabouts};
use crate::taildir::survey::{Entry, Layout, Survey};

/// The streams whose file is not where it was, by its inode. One whose file is gone may share that with one
/// whose file was made since.
type Displaced = HashMap<u64, Vec<StreamId>>;

impl Scan<'_> {
    /// Settles the streams whose inode is found, marks the others missing, and collects the strays.
    pub(super) fn locate(&mut self, survey: &mut Survey, held: Vec<Held>) {
        let held = merged(self.before.held.iter().cloned().chain(held));
        let mut displaced = self.settle_unmoved(survey);
        self.settle_moved(survey, &held, &mut displaced);
        for id in displaced.values().flatten() {
            let Some(stream) = self.table.streams.get_mut(id).filter(|stream| !stream.is_missing()) else {
                continue;
            };
            (stream.whereabouts, stream.ahead_until) = (Whereabouts::Missing(self.now), u64::MAX);
            stream.deleted_at =
                stream.content.as_ref().and_then(|held| held.stat().ok()).map(|stat| stat.changed);
            self.stirred.push(*id);
        }
        self.drop_second_names();
        self.place_held(held, &displaced, &survey.layout);
        for stream in self.stirred.iter().filter_map(|id| self.table.streams.get(id)) {
            self.families.note_name(stream);
        }
    }

    /// Takes the files that are where their streams left them out of the survey.
    fn settle_unmoved(&mut self, Survey { files, unreadable, .. }: &mut Survey) -> Displaced {
        let is_routine = matches!(self.occasion, Occasion::Routine);
        let mut displaced = Displaced::new();
        for id in self.table.streams.keys().copied().collect::<Vec<_>>() {
            let Some(stream) = self.table.streams.get_mut(&id) else { continue };
            let (path, inode) = (stream.state.path.clone(), stream.state.stat.id.inode);
            if stream.state.role == Role::Gone && !stream.is_missing() {
                stream.whereabouts = Whereabouts::Missing(self.now);
            }
            if !unreadable.is_empty() && path.ancestors().any(|folder| unreadable.contains_key(folder)) {
                files.remove(&*path);
                continue;
            }
            // Writes to a file in its place are noticed without a scan, so one that had none needs no `stat`.
            let is_quiet = is_routine
                && stream.whereabouts == Whereabouts::Present
                && stream.beyond == Beyond::Nothing
                && stream.is_read()
                && path == stream.state.home;
            let is_there = files
                .get(&*path)
                .is_some_and(|entry| (is_quiet && entry.inode == inode) || self.is_at(id, &path, entry));
            match is_there.then(|| files.remove(&*path)).flatten() {
                Some(entry) => self.settle(id, &path, entry.matched),
                None => displaced.entry(inode).or_default().push(id),
            }
        }
        displaced
    }

    /// Gives the other files to the streams that were renamed, or makes strays of them.
    fn settle_moved(&mut self, survey: &mut Survey, held: &[Held], displaced: &mut Displaced) {
        let mut files: Vec<_> = std::mem::take(&mut survey.files).into_iter().collect();
        files.sort_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str()));
        let new_logs: HashSet<PathBuf> =
            files.iter().filter(|(_, entry)| entry.matched.is_some()).map(|(path, _)| path.clone()).collect();
        let held: HashSet<u64> = held.iter().map(|held| held.stat.id.inode).collect();
        let is_searching = survey.searched.is_some() || !self.truncated.is_empty();
        let mut owners_by_folder = HashMap::<PathBuf, Rc<[PathBuf]>>::new();
        for (path, entry) in files {
            let folder = path.parent().unwrap_or(&path);
            let owners = owners_by_folder
                .entry(folder.to_owned())
                .or_insert_with(|| survey.layout.owners(folder).into());
            let is_rotation = || {
                let originals = originals_in(&path, owners);
                self.families.first_of(&originals).is_some()
                    || originals.iter().any(|log| new_logs.contains(log))
            };
            let is_wanted = entry.matched.is_some()
                || displaced.contains_key(&entry.inode)
                || held.contains(&entry.inode)
                || self.before.undecided.contains_key(&path)
                || is_rotation();
            if !is_wanted && !is_searching {
                continue;
            }
            let stat = match Stat::of(&path) {
                Ok(stat) => stat,
                Err(cause) => {
                    // A file that may be anyone's is no trouble of this source's.
                    if is_wanted {
                        self.trouble(&path, &cause);
                    }
                    continue;
                }
            };
            let candidates = displaced.get(&stat.id.inode).cloned().unwrap_or_default();
            match candidates.into_iter().find(|id| self.is_at(*id, &path, &entry)) {
                Some(id) => {
                    displaced.entry(stat.id.inode).or_default().retain(|other| *other != id);
                    self.settle(id, &path, entry.matched);
                }
                None => self.strays.push(Stray::new(path, stat, entry.matched, owners.clone())),
            }
        }
    }

    /// A hard link, or a file that was renamed while its folder was being listed, is not a new file.
    fn drop_second_names(&mut self) {
        if self.strays.is_empty() {
            return;
        }
        let settled = self.table.streams.values().filter(|stream| !stream.is_missing());
        let mut taken: HashMap<_, _> =
            settled.map(|stream| (stream.state.stat.id, Some(&stream.state.path))).collect();
        let mut is_stale = false;
        // Names that a group matches come first, so that they are the ones kept.
        for matched in [true, false] {
            self.strays.retain(|stray| {
                if stray.matched.is_some() != matched {
                    return true;
                }
                let first = taken.get(&stray.stat.id).copied();
                taken.entry(stray.stat.id).or_insert(None);
                if let Some(Some(path)) = first {
                    is_stale |= !Stat::of(path).is_ok_and(|stat| stat.id.is(stray.stat.id));
                }
                first.is_none()
            });
        }
        if is_stale {
            self.again_at(self.now);
        }
    }

    /// Gives each held file to its stream or its stray. One that has neither is a stray that has left the folders.
    fn place_held(&mut self, held: Vec<Held>, displaced: &Displaced, layout: &Layout) {
        if held.is_empty() {
            return;
        }
        let present = self.table.streams.iter().filter(|(_, stream)| !stream.is_missing());
        let present: HashMap<FileId, StreamId> =
            present.map(|(id, stream)| (stream.state.stat.id, *id)).collect();
        let strays: HashMap<FileId, usize> =
            self.strays.iter().enumerate().map(|(index, stray)| (stray.stat.id, index)).collect();
        for mut held in held {
            if present.contains_key(&held.stat.id) {
                self.held_by_streams.push(held);
                continue;
            }
            let mut owners = displaced.get(&held.stat.id.inode).into_iter().flatten();
            if !strays.contains_key(&held.stat.id) && owners.any(|id| self.take_held(*id, &held)) {
                continue;
            }
            if !strays.contains_key(&held.stat.id) && !held.is_removed && !is_deleted(&held.file) {
                // It may have been renamed while its folder was being listed.
                self.outcome.held.push(Held { is_removed: true, ..held });
                self.again_at(self.now);
                continue;
            }
            // The watcher goes by the name alone, and this decides whether a group would have read the file.
            let claim = held.origin.as_ref().and_then(|origin| {
                layout.claim_to(self.config, origin.link.as_ref().unwrap_or(&origin.path))
            });
            held.origin.take_if(|origin| claim.is_none() && self.families.at(&origin.path).is_none());
            let index = strays.get(&held.stat.id).copied().unwrap_or(self.strays.len());
            if index == self.strays.len() {
                let owners = layout.owners(held.path.parent().unwrap_or(&held.path)).into();
                let mut stray = Stray::new(held.path.clone(), held.stat, None, owners);
                stray.is_removed = true;
                self.strays.push(stray);
            }
            (self.strays[index].held, self.strays[index].claimed) = (Some(held), claim);
        }
    }

    /// Returns whether a file that has left the folders still holds the content of this stream, which reads it.
    fn take_held(&mut self, id: StreamId, held: &Held) -> bool {
        let Some(stream) = self.table.streams.get_mut(&id) else { return false };
        if !stream.is_read() || !stream.owns(&held.stat) {
            return false;
        }
        let Ok((mut content, stat)) = Content::of(held.file.clone()) else { return false };
        if !stream.is_intact(&mut content, &stat).unwrap_or(true) {
            self.overwritten(id);
            return false;
        }
        if *stream.state.path != *held.path {
            (stream.state.path, stream.unsaved) = (held.path.as_path().into(), true);
        }
        (stream.deleted_at, stream.active_at, stream.ahead_until) = (Some(stat.changed), self.now, u64::MAX);
        if stream.content.is_none() {
            self.table.hold(id, content, self.config.max_open_files);
        }
        self.stirred.push(id);
        true
    }

    /// Whether the file at `path` is the stream's own and still holds its content.
    fn is_at(&mut self, id: StreamId, path: &Path, entry: &Entry) -> bool {
        let is_at = self.check(id, path).unwrap_or_else(|cause| {
            // An error is no evidence of a change, and each read checks the content anyway.
            self.trouble(path, &cause);
            cause.kind() != io::ErrorKind::NotFound
        });
        let Some(state) = self.table.streams.get_mut(&id).map(|stream| &mut stream.state).filter(|_| is_at)
        else {
            return false;
        };
        let is_judged_afresh = match state.role {
            // A file that was passed over as history may be asked for by name later.
            Role::Old => entry.matched.is_some(),
            // A mirror has put it in the place of its original.
            Role::CopyOf(_) => *path == *state.home,
            Role::Gone => {
                state.role = Role::Followed;
                self.table.unsaved.insert(id);
                self.stirred.push(id);
                false
            }
            Role::Followed | Role::Misread => false,
        };
        if is_judged_afresh {
            self.table.retire(id);
        }
        !is_judged_afresh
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
            (stream.state.stat.id, stream.beyond) = (stat.id, Beyond::Nothing);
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
        if stream.position == 0 && stream.has_turned_compressed(&content, &stat)? {
            self.table.retire(id);
            return Ok(false);
        }
        if !is_unwritten && stream.beyond == Beyond::Nothing {
            stream.beyond = Beyond::Unknown;
        }
        // A copy that this scan meets can only be recognised by a head that is up to date.
        let is_intact = stream.with_longer_head(&mut content, |stream, content| {
            Ok(stream.is_intact(content, &stat)?.then_some(()))
        })?;
        if is_intact.is_none() {
            self.overwritten(id);
        } else if !stream.is_read() {
            (stream.state.stat, stream.state.length) = (stat, content.length(&stat)?);
        } else {
            stream.state.stat.id = stat.id;
            self.stirred.push(id);
        }
        Ok(is_intact.is_some())
    }

    fn overwritten(&mut self, id: StreamId) {
        let Some(stream) = self.table.streams.get_mut(&id) else { return };
        (stream.state.overwritten, stream.content, stream.unsaved) = (true, None, true);
        self.truncated.insert(stream.state.path.clone(), id);
    }
}

/// One record for each file, with its first origin, its last name and its present size.
fn merged(held: impl Iterator<Item = Held>) -> Vec<Held> {
    let (mut files, mut by_id) = (Vec::<Held>::new(), HashMap::new());
    for mut held in held {
        held.stat = Stat::of_file(&held.file).unwrap_or(held.stat);
        match by_id.get(&held.stat.id).and_then(|index: &usize| files.get_mut(*index)) {
            Some(known) => *known = Held { origin: known.origin.take().or(held.origin), ..held },
            None => {
                by_id.insert(held.stat.id, files.len());
                files.push(held);
            }
        }
    }
    files
}
