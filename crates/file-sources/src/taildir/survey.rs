//! What the folders hold at one moment.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::config::Config;
use super::content::Stat;
use super::pattern::{Step, covers};
use super::watch::Watcher;

/// A regular file.
#[derive(Debug, Default)]
pub struct Entry {
    /// The inode according to the folder, which saves a `stat` when it is the expected one.
    pub inode: u64,
    pub matched: Option<Match>,
}

/// A group's claim to a file.
#[derive(Debug)]
pub struct Match {
    pub group: usize,
    /// The path as the pattern spells it, if that leads through a symbolic link.
    pub label: Option<PathBuf>,
}

/// The files in every folder that a pattern or a stream leads to, by their paths without symbolic links.
#[derive(Debug, Default)]
pub struct Survey {
    pub files: HashMap<PathBuf, Entry>,
    /// The folders that exist but could not be listed. Nothing may be concluded about their files.
    pub unreadable: BTreeMap<PathBuf, io::Error>,
    /// Folders and links as they were before they were looked into. A change calls for a new survey.
    pub landmarks: BTreeMap<PathBuf, Option<Stat>>,
    listings: HashMap<PathBuf, Rc<Listing>>,
}

#[derive(Debug, Default)]
struct Listing {
    files: Vec<OsString>,
    folders: Vec<OsString>,
    links: Vec<OsString>,
}

impl Survey {
    /// Lists the groups' folders and `also`. Each is watched before it is listed, so no change slips by.
    pub fn take(config: &Config, also: &BTreeSet<PathBuf>, watcher: &mut Watcher) -> Self {
        let mut walk = Walk { survey: Self::default(), config, watcher };
        for (group, pattern) in config.groups.iter().map(|group| &group.pattern).enumerate() {
            walk.descend(group, &pattern.root, &pattern.steps);
        }
        for folder in also {
            walk.list(folder);
        }
        let Walk { mut survey, watcher, .. } = walk;
        watcher.keep_only(|folder| survey.listings.contains_key(folder));
        survey.listings.clear();
        survey
    }
}

struct Walk<'a> {
    survey: Survey,
    config: &'a Config,
    watcher: &'a mut Watcher,
}

impl Walk<'_> {
    fn descend(&mut self, group: usize, folder: &Path, steps: &[Step]) {
        let Some((real, listing)) = self.list(folder) else { return };
        match steps.split_first() {
            None => self.claim(group, folder, &real, &listing),
            // Links to folders are not followed here, since they can form a loop.
            Some((Step::AnyDepth, rest)) => {
                self.descend(group, folder, rest);
                listing.folders.iter().for_each(|name| self.descend(group, &folder.join(name), steps));
            }
            Some((Step::Folder(glob), rest)) => {
                for name in listing.folders.iter().chain(&listing.links).filter(|name| covers(glob, name)) {
                    self.descend(group, &folder.join(name), rest);
                }
            }
        }
    }

    fn claim(&mut self, group: usize, folder: &Path, real: &Path, listing: &Listing) {
        let config = self.config;
        let is_wanted = |name: &&OsString| {
            config.groups[group].pattern.matches_name(name) && !config.excludes(&folder.join(name))
        };
        let is_linked = folder != real;
        for name in listing.files.iter().filter(is_wanted) {
            self.add_match(&real.join(name), Match { group, label: is_linked.then(|| folder.join(name)) });
        }
        for link in listing.links.iter().filter(is_wanted).map(|name| folder.join(name)) {
            self.mark(&link);
            let Ok(target) = link.canonicalize() else { continue };
            // The target is rotated in its own folder.
            target.parent().and_then(|folder| self.list(folder));
            if target.is_file() {
                self.survey.files.entry(target.clone()).or_default();
                self.add_match(&target, Match { group, label: Some(link) });
            }
        }
    }

    fn add_match(&mut self, path: &Path, matched: Match) {
        if let Some(entry) = self.survey.files.get_mut(path) {
            entry.matched.get_or_insert(matched);
        }
    }

    fn mark(&mut self, path: &Path) {
        self.survey.landmarks.entry(path.to_owned()).or_insert_with(|| Stat::landmark(path));
    }

    /// The folder's real path and its entries. Its files are added to the survey.
    fn list(&mut self, folder: &Path) -> Option<(PathBuf, Rc<Listing>)> {
        if let Some(listing) = self.survey.listings.get(folder) {
            return Some((folder.to_owned(), listing.clone()));
        }
        self.mark(folder);
        let real = folder.canonicalize().map_err(|cause| self.fail(folder, cause)).ok()?;
        if !self.survey.listings.contains_key(&real) {
            self.watcher.watch(&real);
            let listing = self.read(&real).map_err(|cause| self.fail(&real, cause)).ok()?;
            self.survey.listings.insert(real.clone(), Rc::new(listing));
        }
        let listing = self.survey.listings.get(&real)?.clone();
        Some((real, listing))
    }

    fn read(&mut self, folder: &Path) -> io::Result<Listing> {
        let mut listing = Listing::default();
        for entry in folder.read_dir()? {
            let entry = entry?;
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => listing.folders.push(entry.file_name()),
                Ok(kind) if kind.is_symlink() => listing.links.push(entry.file_name()),
                Ok(kind) if kind.is_file() && !self.config.is_own_file(&entry.path()) => {
                    self.survey.files.entry(entry.path()).or_default().inode = entry.ino();
                    listing.files.push(entry.file_name());
                }
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                _ => {}
            }
        }
        Ok(listing)
    }

    fn fail(&mut self, folder: &Path, cause: io::Error) {
        if !matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) {
            self.survey.unreadable.insert(folder.to_owned(), cause);
        }
    }
}
