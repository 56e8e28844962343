//! What the folders hold at one moment.
//!
//! Every survey lists the folders that a pattern or a stream leads to. A *search* adds the places that a log may
//! have been rotated into: the subfolders of its folder, and `olddir`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::config::Config;
use super::content::Stat;
use super::hold::Interest;
use super::pattern::{Step, covers};
use super::rotation::originals;
use super::watch::Watcher;

/// How far below a log's folder or an `olddir` a search goes. `archive/2026/01/31` is this deep.
const SEARCH_DEPTH: usize = 4;
/// A search ends after this many subfolders, or files in them. The nearest come first.
const SEARCH_FOLDERS: usize = 2_000;
const SEARCH_FILES: usize = 50_000;

/// A regular file.
#[derive(Debug, Default)]
pub struct Entry {
    /// The inode according to the folder, which saves a `stat` when it is the expected one.
    pub inode: u64,
    pub matched: Option<Match>,
}

/// The group that matches a file.
#[derive(Debug, Clone)]
pub struct Match {
    pub group: usize,
    /// The path as the pattern spells it, if that leads through a symbolic link.
    pub label: Option<PathBuf>,
}

/// The files in the folders, by their paths without symbolic links.
#[derive(Debug, Default)]
pub struct Survey {
    pub files: HashMap<PathBuf, Entry>,
    /// The folders that exist but could not be listed. Nothing may be concluded about their files.
    pub unreadable: BTreeMap<PathBuf, io::Error>,
    /// Folders and links as they were before they were looked into. A change calls for a new survey.
    pub stamps: BTreeMap<PathBuf, Option<Stat>>,
    pub layout: Layout,
    /// The folders that only the search has listed, if there was one.
    pub searched: Option<HashSet<PathBuf>>,
    /// Whether the search ended at a limit.
    pub is_cut_short: bool,
    listings: HashMap<PathBuf, Rc<Listing>>,
}

/// How the folders belong together.
#[derive(Debug, Default)]
pub struct Layout {
    /// The folders in which logs are written, with each group that looks there and its spelling of the folder.
    log_folders: BTreeMap<PathBuf, Vec<(usize, PathBuf)>>,
    /// For each `olddir`, the folders whose logs go there.
    olddirs: BTreeMap<PathBuf, Vec<PathBuf>>,
}

/// The folders whose logs may have been rotated into a file's folder, nearest first.
#[derive(Debug, Clone, Default)]
pub struct Owners(Rc<[PathBuf]>);

#[derive(Debug, Default)]
struct Listing {
    files: Vec<OsString>,
    folders: Vec<OsString>,
    links: Vec<OsString>,
}

impl Survey {
    /// Lists the groups' folders, those of the streams' `homes`, and `also`. Each is watched before it is listed,
    /// so no change slips by.
    pub fn take(config: &Config, homes: &BTreeSet<&Path>, also: &BTreeSet<&Path>, watcher: &Watcher) -> Self {
        let mut survey = Self::default();
        let mut walk = Walk { survey: &mut survey, config, watcher };
        for (group, pattern) in config.groups.iter().map(|group| &group.pattern).enumerate() {
            walk.descend(group, &pattern.root, &pattern.steps);
        }
        for folder in homes.union(also) {
            walk.list(folder);
        }
        let Layout { log_folders, olddirs } = &mut survey.layout;
        for folder in homes {
            log_folders.entry(folder.to_path_buf()).or_default();
        }
        for folder in log_folders.keys() {
            for olddir in config.olddirs.iter().filter_map(|olddir| folder.join(olddir).canonicalize().ok()) {
                olddirs.entry(olddir).or_default().push(folder.clone());
            }
        }
        survey
    }

    pub fn search(&mut self, config: &Config, watcher: &Watcher) {
        Walk { survey: self, config, watcher }.search();
    }

    /// The folders listed so far.
    pub fn folders(&self) -> BTreeSet<PathBuf> {
        self.listings.keys().cloned().collect()
    }

    /// Ends the watches of the folders that are of no more interest.
    pub fn finish(&mut self, watcher: &Watcher) {
        let listings = std::mem::take(&mut self.listings);
        // Without a search, nothing is known about the folders that only a search lists.
        watcher.keep_only(|folder, interest| {
            listings.contains_key(folder) || (interest == Interest::Rotations && self.searched.is_none())
        });
    }
}

impl Layout {
    pub fn owners(&self, file: &Path) -> Owners {
        let folder = file.parent().unwrap_or(file);
        let mut owners = Vec::new();
        for above in folder.ancestors().take(SEARCH_DEPTH + 1) {
            if above == folder || self.log_folders.contains_key(above) {
                owners.push(above.to_owned());
            }
            owners.extend(self.olddirs.get(above).into_iter().flatten().cloned());
        }
        Owners(owners.into())
    }

    /// Whether `folder` is an `olddir` of the log at `home`, or is below one.
    pub fn is_in_olddir(&self, folder: &Path, home: &Path) -> bool {
        let mut owners = folder.ancestors().filter_map(|above| self.olddirs.get(above)).flatten();
        owners.any(|owner| Some(owner.as_path()) == home.parent())
    }

    /// The group that would match a file at this path, which need not exist.
    pub fn match_at(&self, config: &Config, path: &Path) -> Option<Match> {
        let (folder, name) = (path.parent()?, path.file_name()?);
        for (group, spelling) in self.log_folders.get(folder).into_iter().flatten() {
            let label = spelling.join(name);
            if config.groups[*group].pattern.matches_name(name) && !config.excludes(&label) {
                return Some(Match { group: *group, label: Some(label) });
            }
        }
        // The folder may have gone with the file.
        config.group_of(path).map(|group| Match { group, label: Some(path.to_owned()) })
    }
}

impl Owners {
    /// Whether the log at `home` is written in one of them.
    pub fn include(&self, home: &Path) -> bool {
        self.0.iter().any(|owner| Some(owner.as_path()) == home.parent())
    }

    /// The files of which `file` could be a rotation, in its own folder and then in the others.
    pub fn originals(&self, file: &Path) -> Vec<PathBuf> {
        let beside = originals(file);
        let names = || beside.iter().filter_map(|original| original.file_name());
        self.0.iter().flat_map(|owner| names().map(|name| owner.join(name))).collect()
    }
}

struct Walk<'a> {
    survey: &'a mut Survey,
    config: &'a Config,
    watcher: &'a Watcher,
}

impl Walk<'_> {
    fn descend(&mut self, group: usize, folder: &Path, steps: &[Step]) {
        let Some((real, listing)) = self.list(folder) else { return };
        match steps.split_first() {
            None => self.match_files(group, folder, &real, &listing),
            // Links to folders are not followed here, since they can form a loop.
            Some((Step::AnyDepth, rest)) => {
                self.descend(group, folder, rest);
                for name in &listing.folders {
                    self.descend(group, &folder.join(name), steps);
                }
            }
            Some((Step::Folder(glob), rest)) => {
                for name in listing.folders.iter().chain(&listing.links).filter(|name| covers(glob, name)) {
                    self.descend(group, &folder.join(name), rest);
                }
            }
        }
    }

    fn match_files(&mut self, group: usize, folder: &Path, real: &Path, listing: &Listing) {
        let config = self.config;
        self.survey.layout.log_folders.entry(real.to_owned()).or_default().push((group, folder.to_owned()));
        let is_wanted = |name: &&OsString| {
            config.groups[group].pattern.matches_name(name) && !config.excludes(&folder.join(name))
        };
        let is_linked = folder != real;
        for name in listing.files.iter().filter(is_wanted) {
            self.add_match(&real.join(name), Match { group, label: is_linked.then(|| folder.join(name)) });
        }
        for link in listing.links.iter().filter(is_wanted).map(|name| folder.join(name)) {
            self.stamp(&link);
            let Ok(target) = link.canonicalize() else { continue };
            // The target is rotated in its own folder.
            if let Some((folder, _)) = target.parent().and_then(|folder| self.list(folder)) {
                self.survey.layout.log_folders.entry(folder).or_default();
            }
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

    fn stamp(&mut self, path: &Path) {
        self.survey.stamps.entry(path.to_owned()).or_insert_with(|| Stat::stamp(path));
    }

    /// The folder's real path and its entries. Its files are added to the survey.
    fn list(&mut self, folder: &Path) -> Option<(PathBuf, Rc<Listing>)> {
        if let Some(listing) = self.survey.listings.get(folder) {
            return Some((folder.to_owned(), listing.clone()));
        }
        self.stamp(folder);
        let real = folder.canonicalize().map_err(|cause| self.fail(folder, cause)).ok()?;
        if !self.survey.listings.contains_key(&real) {
            self.read(&real, Interest::Logs).map_err(|cause| self.fail(&real, cause)).ok()?;
        }
        let listing = self.survey.listings.get(&real)?.clone();
        Some((real, listing))
    }

    fn search(&mut self) {
        let Layout { log_folders, olddirs } = &self.survey.layout;
        let mut queue: VecDeque<_> =
            olddirs.keys().chain(log_folders.keys()).map(|root| (root.clone(), 0)).collect();
        let (mut searched, mut visited, mut files) = (HashSet::new(), HashSet::new(), 0);
        while let Some((folder, depth)) = queue.pop_front() {
            if !visited.insert(folder.clone()) {
                continue;
            }
            if !self.survey.listings.contains_key(&folder) {
                if depth > 0 && (searched.len() >= SEARCH_FOLDERS || files >= SEARCH_FILES) {
                    self.survey.is_cut_short = true;
                    break;
                }
                // Another volume may be slow or may hang, and nobody has asked for it.
                let device = |folder: &Path| Stat::of(folder).ok().map(|stat| stat.id.device);
                if depth > 0 && device(&folder) != folder.parent().and_then(device) {
                    continue;
                }
                match self.read(&folder, Interest::Rotations) {
                    Ok(listing) if depth > 0 => files += listing.files.len(),
                    Err(cause) if depth == 0 => self.fail(&folder, cause),
                    // A subfolder that cannot be read is someone else's, as `lost+found` is.
                    _ => {}
                }
                searched.insert(folder.clone());
            }
            if depth < SEARCH_DEPTH
                && let Some(listing) = self.survey.listings.get(&folder)
            {
                queue.extend(listing.folders.iter().map(|name| (folder.join(name), depth + 1)));
            }
        }
        self.survey.searched = Some(searched);
    }

    fn read(&mut self, folder: &Path, interest: Interest) -> io::Result<Rc<Listing>> {
        self.watcher.watch(folder, interest);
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
        let listing = Rc::new(listing);
        self.survey.listings.insert(folder.to_owned(), listing.clone());
        Ok(listing)
    }

    fn fail(&mut self, folder: &Path, cause: io::Error) {
        if !matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) {
            self.survey.unreadable.insert(folder.to_owned(), cause);
        }
    }
}
