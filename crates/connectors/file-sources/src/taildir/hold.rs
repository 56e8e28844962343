//! Keeping files open from the moment they appear, so that none is deleted before a scan has judged it.
//!
//! The holder decides nothing about content. It follows names through the kernel's notifications, and gives the
//! next scan each file with the name that it has now and the log's name that it had before.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::config::Config;
use super::content::{Stat, open_file};
use super::rotation::words;

/// The most losses that are remembered between two scans. Beyond it the count falls short.
const MISSED_MAX: usize = 100_000;

/// Why a folder is watched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// Files in it are read.
    Logs,
    /// Logs may be rotated into it. Writes there, and files that are named after no log, are ignored.
    Rotations,
}

/// An open file that a scan has yet to judge.
#[derive(Debug, Clone)]
pub struct Held {
    pub file: Arc<File>,
    /// The file when it was last looked at.
    pub stat: Stat,
    /// The last name that it was seen under.
    pub path: PathBuf,
    pub origin: Option<Origin>,
    /// Whether it is known to have lost that name.
    pub is_removed: bool,
}

/// The first name that a file was seen under which may be a log's.
#[derive(Debug, Clone)]
pub struct Origin {
    pub path: PathBuf,
    /// A new symbolic link that led to that name.
    pub link: Option<PathBuf>,
    /// Whether it was made under that name, and not moved there or known from before.
    pub is_created: bool,
}

/// How content was written and then vanished, without ever having been open here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    /// The file came and went.
    WholeFile,
    /// The file was there before, and went after a write.
    LastWrite,
    /// The file was truncated when it had this size.
    Truncated(u64),
}

impl Miss {
    /// How much content there was, where that is known.
    pub fn size(&self) -> Option<u64> {
        if let Self::Truncated(size) = self { Some(*size) } else { None }
    }
}

/// All that the holder has for a scan.
#[derive(Debug, Default)]
pub struct Seen {
    pub held: Vec<Held>,
    /// By the log's name.
    pub missed: Vec<(PathBuf, Miss)>,
}

/// What a scan tells the holder.
#[derive(Debug, Default)]
pub struct Known {
    /// The files that are read, and the logs' own names.
    pub paths: HashSet<Arc<Path>>,
    /// The first word of each of those names. A file with one of them in its name may be a rotation.
    pub words: HashSet<Vec<u8>>,
    /// The logs whose rotation the scan has dealt with, even if the notification of it came later.
    pub rotated: HashSet<Arc<Path>>,
}

/// An open file, and how it was when it was last looked at.
pub type Opened = (Arc<File>, Stat);

/// A file that something has happened to.
#[derive(Debug, Default)]
struct Tracked {
    /// `None` until it is opened, and if it cannot be.
    open: Option<Opened>,
    origin: Option<Origin>,
    is_written: bool,
    /// Whether it has this name since after the last scan.
    is_new_here: bool,
}

/// What the notifications since the last scan have said about each name.
#[derive(Default)]
pub struct Holder {
    config: Arc<Config>,
    known: Known,
    files: HashMap<PathBuf, Tracked>,
    /// The files to open or to measure once the notifications in hand are read.
    changed: HashSet<PathBuf>,
    /// Files between the two halves of a rename, by the number that the halves share.
    moving: HashMap<u32, (PathBuf, Tracked)>,
    /// The source's own descriptors, which save opening a busy file for each write.
    lent: HashMap<PathBuf, Weak<File>>,
    /// The links with a log's name that were made since the last scan, by their targets.
    links: HashMap<PathBuf, PathBuf>,
    removed: Seen,
    /// The size of the held files that came and went since the last scan.
    pub removed_bytes: u64,
}

impl Holder {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, ..Self::default() }
    }

    /// Like the other notifications of names, it returns whether the file may have to do with a log.
    pub fn created(&mut self, path: &Path, interest: Interest) -> bool {
        // The listing of a new folder may have found it already.
        if self.files.get(path).is_some_and(|tracked| tracked.is_new_here) {
            return true;
        }
        self.arrive(path, None, true, interest)
    }

    /// If `path` is a link with a log's name, takes its target for a log and returns that.
    pub fn follow_link(&mut self, path: &Path) -> Option<PathBuf> {
        if !self.is_log(path) || !path.is_symlink() {
            return None;
        }
        let target = path.canonicalize().ok()?;
        self.known.words.extend(words(&target).next().map(<[u8]>::to_vec));
        self.links.insert(target.clone(), path.to_owned());
        Some(target)
    }

    /// Notes a file in a folder that was not watched.
    pub fn found(&mut self, path: &Path, interest: Interest) {
        if !self.files.contains_key(path) {
            self.arrive(path, None, false, interest);
        }
    }

    pub fn moved_from(&mut self, path: &Path, cookie: u32) -> bool {
        let Some(tracked) = self.leave(path) else { return false };
        self.moving.insert(cookie, (path.to_owned(), tracked));
        true
    }

    pub fn moved_to(&mut self, path: &Path, cookie: u32, interest: Interest) -> bool {
        let tracked = self.moving.remove(&cookie).map(|(_, tracked)| tracked);
        self.arrive(path, tracked, false, interest)
    }

    pub fn deleted(&mut self, path: &Path) -> bool {
        let Some(tracked) = self.leave(path) else { return false };
        self.remove(path.to_owned(), tracked);
        true
    }

    pub fn written(&mut self, path: &Path) {
        if let Some(tracked) = self.files.get_mut(path) {
            tracked.is_written = true;
        } else {
            let Some(tracked) = self.track(path) else { return };
            self.files.insert(path.to_owned(), Tracked { is_written: true, ..tracked });
        }
        if !self.changed.contains(path) {
            self.changed.insert(path.to_owned());
        }
    }

    /// Opens and measures the files that have changed. Returns whether one of them was truncated.
    pub fn open_files(&mut self) -> bool {
        // These have gone to a folder that is not watched.
        for (_, (path, tracked)) in std::mem::take(&mut self.moving) {
            self.remove(path, tracked);
        }
        let mut is_any_truncated = false;
        for path in std::mem::take(&mut self.changed) {
            let Some(tracked) = self.files.get_mut(&path) else { continue };
            let Some((file, known)) = &mut tracked.open else {
                tracked.open = open_if_room(&self.config, &path);
                continue;
            };
            let Ok(stat) = Stat::of_file(file) else { continue };
            let size = std::mem::replace(known, stat).size;
            if tracked.is_new_here && Stat::of(&path).is_ok_and(|there| !there.id.is(stat.id)) {
                // A rename came between a notification and the opening, so either file may be the one meant.
                let (file, origin) = (file.clone(), tracked.origin.clone());
                self.removed.held.push(Held { file, stat, path: path.clone(), origin, is_removed: false });
                tracked.open = open_if_room(&self.config, &path);
            } else if stat.size < size {
                is_any_truncated = true;
                self.miss(path, Miss::Truncated(size));
            }
        }
        is_any_truncated
    }

    /// Lets go of a written file if `take` names a descriptor of the source's for it.
    pub fn offer(&mut self, path: &Path, take: impl FnOnce(Option<&Opened>) -> Option<Arc<File>>) {
        // Only a scan may say whose file a new one is.
        let known = self.files.get(path).filter(|tracked| !tracked.is_new_here);
        if let Some(kept) = take(known.and_then(|tracked| tracked.open.as_ref())) {
            self.files.remove(path);
            self.lent.insert(path.to_owned(), Arc::downgrade(&kept));
        }
    }

    pub fn take(&mut self) -> Seen {
        let mut seen = std::mem::take(&mut self.removed);
        self.removed_bytes = 0;
        self.lent.retain(|_, file| file.strong_count() > 0);
        for (path, tracked) in std::mem::take(&mut self.files) {
            if let Some((file, stat)) = tracked.open {
                seen.held.push(Held { file, stat, path, origin: tracked.origin, is_removed: false });
            }
        }
        seen
    }

    pub fn learn(&mut self, known: Known) {
        // The scan has dealt with a truncation that was noticed only while it ran.
        self.removed.missed.retain(|(path, miss)| miss.size().is_none() || !known.rotated.contains(&**path));
        self.links
            .retain(|target, _| !known.paths.contains(target.as_path()) && self.files.contains_key(target));
        self.known = known;
    }

    /// Whether a file of this name may be one to read. Only a scan knows which patterns lead to its folder.
    fn is_log(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        if self.known.paths.contains(path) || self.links.contains_key(path) {
            return true;
        }
        let is_matched = self.config.groups.iter().any(|group| group.pattern.matches_name(name));
        is_matched && !self.config.excludes(path) && !self.config.is_own_file(path)
    }

    fn may_be_rotation(&self, path: &Path) -> bool {
        words(path).any(|word| self.known.words.contains(word)) && !self.config.is_own_file(path)
    }

    /// The record of a file that was there at the last scan, if it is a log.
    fn track(&self, path: &Path) -> Option<Tracked> {
        let lent = self.lent.get(path).and_then(Weak::upgrade);
        if lent.is_none() && !self.is_log(path) {
            return None;
        }
        // It is measured with the other changed files.
        let open = lent.map(|file| (file, Stat::default()));
        Some(Tracked { open, origin: Some(self.origin(path, false)), ..Tracked::default() })
    }

    fn origin(&self, path: &Path, is_created: bool) -> Origin {
        Origin { path: path.to_owned(), link: self.links.get(path).cloned(), is_created }
    }

    fn leave(&mut self, path: &Path) -> Option<Tracked> {
        let tracked = self.files.remove(path).or_else(|| self.track(path));
        self.lent.remove(path);
        tracked
    }

    fn arrive(&mut self, path: &Path, moved: Option<Tracked>, is_created: bool, interest: Interest) -> bool {
        let is_log = interest == Interest::Logs && self.is_log(path);
        if let Some(mut replaced) = self.leave(path) {
            // A mirror puts each new version of a file in the place of the one before, which loses no write.
            let is_moved_in = moved.as_ref().is_some_and(|moved| {
                moved.origin.as_ref().is_none_or(|origin| !self.known.paths.contains(&*origin.path))
            });
            if is_log && is_moved_in {
                replaced.is_written = false;
            }
            self.remove(path.to_owned(), replaced);
        }
        if moved.is_none() && !is_log && !self.may_be_rotation(path) {
            return false;
        }
        let mut tracked = Tracked { is_new_here: true, ..moved.unwrap_or_default() };
        if is_log && tracked.origin.is_none() {
            tracked.origin = Some(self.origin(path, is_created));
        }
        self.files.insert(path.to_owned(), tracked);
        self.changed.insert(path.to_owned());
        true
    }

    /// Notes that a file has lost its last name in the watched folders.
    fn remove(&mut self, path: PathBuf, tracked: Tracked) {
        let is_created = tracked.origin.as_ref().is_some_and(|origin| origin.is_created);
        match (tracked.open, tracked.origin) {
            (Some((file, stat)), origin) => {
                self.removed_bytes += if is_created { stat.size } else { 0 };
                self.removed.held.push(Held { file, stat, path, origin, is_removed: true });
            }
            (None, Some(origin)) if tracked.is_written => {
                self.miss(origin.path, if is_created { Miss::WholeFile } else { Miss::LastWrite });
            }
            (None, _) => {}
        }
    }

    fn miss(&mut self, path: PathBuf, how: Miss) {
        if self.removed.missed.len() < MISSED_MAX {
            self.removed.missed.push((path, how));
        }
    }
}

/// Opens a regular file, unless descriptors are running short.
fn open_if_room(config: &Config, path: &Path) -> Option<Opened> {
    // Opening a pipe or a device could have effects of its own, and a link's target is held under its own name.
    if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
        return None;
    }
    let file = open_file(path).ok().filter(|file| config.has_room_for(file))?;
    let stat = Stat::of_file(&file).ok()?;
    Some((Arc::new(file), stat))
}
