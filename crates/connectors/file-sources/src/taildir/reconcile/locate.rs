//! Step 1: finding each stream's file by its inode.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::stray::Stray;
use super::{Scan, ScanKind};
use crate::taildir::content::{Content, FileId, Stat, is_deleted};
use crate::taildir::hold::Held;
use crate::taildir::state::{Role, StreamId};
use crate::taildir::stream::{Presence, Unseen};
use crate::taildir::survey::{Entry, Owners, Survey};

/// The streams whose file is not where it was, by its inode. One whose file is gone may share that with one
/// whose file was made since.
type Displaced = HashMap<u64, Vec<StreamId>>;

impl Scan<'_> {
    /// Settles the streams whose inode is found, notes that the others are missing, and collects the strays.
    pub(super) fn locate(&mut self, survey: &mut Survey, held: Vec<Held>) {
        let held = merged(self.before.held.iter().cloned().chain(held));
        let mut displaced = self.settle_unmoved(survey);
        self.settle_moved(survey, &held, &mut displaced);
        for id in displaced.values().flatten() {
            if let Some(stream) = self.table.streams.get_mut(id).filter(|stream| !stream.is_missing()) {
                stream.lose_file(self.now);
                self.changed.push(*id);
            }
        }
        self.drop_second_names();
        self.place_held(held, &displaced);
        for (_, stream) in self.table.among(&self.changed) {
            self.logs.note_name(stream);
        }
    }

    /// Takes the files that are where their streams left them out of the survey.
    fn settle_unmoved(&mut self, Survey { files, unreadable, .. }: &mut Survey) -> Displaced {
        let mut displaced = Displaced::new();
        for id in self.table.streams.keys().copied().collect::<Vec<_>>() {
            let Some(stream) = self.table.streams.get(&id) else { continue };
            let (path, inode) = (stream.state.path.clone(), stream.state.stat.id.inode);
            // A folder that cannot be listed says nothing about its files, so their streams stay as they are.
            if !unreadable.is_empty() && path.ancestors().any(|folder| unreadable.contains_key(folder)) {
                files.remove(&*path);
                continue;
            }
            // Writes to a file in its place are noticed without a scan, so one that had none needs no `stat`.
            let is_quiet = matches!(self.kind, ScanKind::Routine)
                && stream.presence() == Presence::Present
                && stream.unseen() == Unseen::Nothing
                && stream.is_read()
                && stream.is_live();
            if let Some(entry) = files.get(&*path)
                && ((is_quiet && entry.inode == inode) || self.stays_with(id, &path, entry))
            {
                self.settle(id, &path, files.remove(&*path).and_then(|entry| entry.matched));
            } else {
                displaced.entry(inode).or_default().push(id);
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
        // Content that has lost its file may be in a file of any name.
        let wants_all = survey.searched.is_some() || !self.truncated.is_empty();
        let mut owners_by_folder = HashMap::<PathBuf, Owners>::new();
        for (path, entry) in files {
            let folder = path.parent().unwrap_or(&path);
            let owners =
                owners_by_folder.entry(folder.to_owned()).or_insert_with(|| self.layout.owners(&path));
            let is_rotation = || {
                let originals = owners.originals(&path);
                self.logs.first_of(&originals).is_some() || originals.iter().any(|log| new_logs.contains(log))
            };
            let is_wanted = entry.matched.is_some()
                || displaced.contains_key(&entry.inode)
                || held.contains(&entry.inode)
                || self.before.undecided.contains_key(&path)
                || is_rotation();
            if !is_wanted && !wants_all {
                continue;
            }
            let stat = match Stat::of(&path) {
                Ok(stat) => stat,
                // A file that may be anyone's is no concern of this source's.
                Err(_) if !is_wanted => continue,
                Err(cause) => {
                    self.note_error(&path, &cause);
                    continue;
                }
            };
            let candidates = displaced.get(&stat.id.inode).cloned().unwrap_or_default();
            match candidates.into_iter().find(|id| self.stays_with(*id, &path, &entry)) {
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
        let settled: HashMap<FileId, &Path> =
            self.table.present().map(|(_, stream)| (stream.state.stat.id, &*stream.state.path)).collect();
        let matched: HashSet<FileId> =
            self.strays.iter().filter(|stray| stray.matched.is_some()).map(|stray| stray.stat.id).collect();
        let mut kept = HashSet::new();
        for stray in std::mem::take(&mut self.strays) {
            let file = stray.stat.id;
            let has_better_name = stray.matched.is_none() && matched.contains(&file);
            if let Some(path) = settled.get(&file) {
                // After a rename it is the stream that has the stale name.
                if !Stat::of(path).is_ok_and(|stat| stat.id.is(file)) {
                    self.outcome.scan_by(self.now);
                }
            } else if !has_better_name && kept.insert(file) {
                self.strays.push(stray);
            }
        }
    }

    /// Gives each held file to its stream or its stray. One that has neither is a stray that has left the folders.
    fn place_held(&mut self, held: Vec<Held>, displaced: &Displaced) {
        if held.is_empty() {
            return;
        }
        let present: HashSet<FileId> = self.table.present().map(|(_, stream)| stream.state.stat.id).collect();
        let strays: HashMap<FileId, usize> =
            self.strays.iter().enumerate().map(|(index, stray)| (stray.stat.id, index)).collect();
        for held in held {
            let mut streams = displaced.get(&held.stat.id.inode).into_iter().flatten();
            if present.contains(&held.stat.id) {
                self.held_by_streams.push(held);
            } else if let Some(at) = strays.get(&held.stat.id) {
                self.give_to_stray(*at, held);
            } else if streams.any(|id| self.give_to_stream(*id, &held)) {
                // That stream reads the deleted file to its end.
            } else if !held.is_removed && !is_deleted(&held.file) {
                // It may have been renamed while its folder was being listed.
                self.outcome.held.push(Held { is_removed: true, ..held });
                self.outcome.scan_by(self.now);
            } else {
                let mut stray =
                    Stray::new(held.path.clone(), held.stat, None, self.layout.owners(&held.path));
                stray.is_removed = true;
                self.strays.push(stray);
                self.give_to_stray(self.strays.len() - 1, held);
            }
        }
    }

    fn give_to_stray(&mut self, at: usize, mut held: Held) {
        let stray = &mut self.strays[at];
        if let Some(origin) = &held.origin {
            // The watcher goes by the name alone, and this decides whether a group would have read the file.
            stray.once_matched =
                self.layout.match_at(self.config, origin.link.as_ref().unwrap_or(&origin.path));
            if stray.once_matched.is_none() && self.logs.at(&origin.path).is_none() {
                held.origin = None;
            }
        }
        stray.held = Some(held);
    }

    /// Returns whether a file that has left the folders still holds the content of this stream, which reads it.
    fn give_to_stream(&mut self, id: StreamId, held: &Held) -> bool {
        let Some(stream) = self.table.streams.get_mut(&id) else { return false };
        if !stream.is_read() || !stream.owns(&held.stat) {
            return false;
        }
        let Ok((mut content, stat)) = Content::of(held.file.clone()) else { return false };
        // It may have been truncated and written again before it was deleted. An error is left to its turn.
        if !stream.is_intact(&mut content, &stat).unwrap_or(true) {
            self.note_overwritten(id);
            return false;
        }
        stream.found_deleted(&held.path, &stat, self.now);
        if stream.content.is_none() {
            self.table.hold(id, content);
        }
        self.changed.push(id);
        true
    }

    /// Whether the stream stays with the file at `path`. A stream whose role no longer fits its file is retired,
    /// which makes the file a stray that is judged afresh.
    fn stays_with(&mut self, id: StreamId, path: &Path, entry: &Entry) -> bool {
        let is_there = self.check(id, path).unwrap_or_else(|cause| {
            // An error is no evidence of a change, and each read checks the content anyway.
            self.note_error(path, &cause);
            cause.kind() != io::ErrorKind::NotFound
        });
        if !is_there {
            return false;
        }
        let Some(stream) = self.table.streams.get_mut(&id) else { return false };
        // A file that was moved away has come back.
        if stream.state.role == Role::Gone {
            stream.edit().role = Role::Followed;
            self.changed.push(id);
        }
        let has_new_role = match stream.state.role {
            // A file that was passed over as history may be asked for by name later.
            Role::Old => entry.matched.is_some(),
            // A mirror has put it in the place of its original.
            Role::CopyOf(_) => *path == *stream.state.home,
            Role::Followed | Role::Gone | Role::Misread => false,
        };
        if has_new_role {
            self.table.retire(id);
        }
        !has_new_role
    }

    /// Whether the file at `path` is the stream's own and still holds its content.
    fn check(&mut self, id: StreamId, path: &Path) -> io::Result<bool> {
        let Some(stream) = self.table.streams.get_mut(&id) else { return Ok(false) };
        let stat = Stat::of(path)?;
        if !stream.owns(&stat) {
            return Ok(false);
        }
        let is_written = !stat.is_unwritten_since(&stream.state.stat);
        if is_written || stream.unread_bytes() > 0 {
            self.changed.push(id);
        }
        if !is_written && stream.presence() == Presence::Present {
            // A reboot may have renumbered the device.
            stream.state.stat.id = stat.id;
            stream.seen_to_end();
            return Ok(true);
        }
        // A copy that has changed was still being made, or is a log of its own after all.
        if is_written && matches!(stream.state.role, Role::CopyOf(_)) {
            self.table.retire(id);
            return Ok(false);
        }
        let (mut content, stat) = Content::open(path)?;
        // Another file may have taken the name since the `stat`.
        if !stream.owns(&stat) {
            return Ok(false);
        }
        // A compressor's output was taken for a log while it was still empty.
        if stream.position == 0 && stream.has_turned_compressed(&content, &stat)? {
            self.table.retire(id);
            return Ok(false);
        }
        if is_written {
            stream.may_have_grown();
        }
        // A copy that this scan meets can only be recognised by a head that is up to date.
        let intact = stream.with_longer_head(&mut content, |stream, content| {
            Ok(stream.is_intact(content, &stat)?.then_some(()))
        })?;
        if intact.is_none() {
            self.note_overwritten(id);
        } else if stream.is_read() {
            stream.state.stat.id = stat.id;
            self.changed.push(id);
        } else {
            // No turn will measure this file.
            stream.state.length = content.length(&stat)?;
            stream.state.stat = stat;
        }
        Ok(intact.is_some())
    }

    fn note_overwritten(&mut self, id: StreamId) {
        let Some(stream) = self.table.streams.get_mut(&id) else { return };
        stream.edit().overwritten = true;
        stream.content = None;
        self.truncated.insert(stream.state.path.clone(), id);
    }
}

/// One record for each file, with its first origin, its last name and its present size.
fn merged(held: impl Iterator<Item = Held>) -> Vec<Held> {
    let mut files = Vec::<Held>::new();
    let mut by_id = HashMap::new();
    for mut held in held {
        held.stat = Stat::of_file(&held.file).unwrap_or(held.stat);
        let at = *by_id.entry(held.stat.id).or_insert(files.len());
        match files.get_mut(at) {
            Some(known) => *known = Held { origin: known.origin.take().or(held.origin), ..held },
            None => files.push(held),
        }
    }
    files
}
