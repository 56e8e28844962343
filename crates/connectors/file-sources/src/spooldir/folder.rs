//! The spool folder: which files wait in it, and what becomes of those that are finished.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, DirEntry, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_core::stored::Stored;
use tailrace_core::{Context, ErrorKind, Result};
use tailrace_java::Regex;

use super::config::{Completion, Config};
use super::place::{Place, Stamp};
use crate::shown;

/// Starts the name of a finished file that is about to be deleted. The rest is its stream's name.
const HIDDEN_PREFIX: &str = ".tailrace-deleting-";

pub(super) struct Folder {
    config: Arc<Config>,
    /// Folders whose entries we have changed since they were last synced.
    unsynced: BTreeSet<PathBuf>,
    /// What the last listing could not look at, so that each is reported once.
    unreadable: BTreeSet<PathBuf>,
}

/// What the tracker folder says about a file that was left in place.
#[derive(PartialEq, Eq)]
pub(super) enum TrackerFile {
    Absent,
    /// Flume's, which says only that the name was read.
    Bare,
    Of(Place),
}

/// What shows that an earlier run finished a file.
pub(super) enum Trace {
    /// The file itself, under this path.
    Renamed(PathBuf),
    /// Its tracker file.
    Tracked,
    /// It was not finished, or it is gone.
    None,
}

impl Folder {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, unsynced: BTreeSet::new(), unreadable: BTreeSet::new() }
    }

    /// Calls `visit` with the relative path of each file that is not known to be finished.
    pub fn list(&mut self, mut visit: impl FnMut(PathBuf, Stamp)) -> Result<()> {
        let root = &self.config.spool_dir;
        let (mut folders, mut unreadable) = (vec![PathBuf::new()], Vec::new());
        while let Some(folder) = folders.pop() {
            let listed = root.join(&folder).read_dir().and_then(|entries| {
                for entry in entries {
                    let entry = entry?;
                    let path = folder.join(entry.file_name());
                    match self.examine(&entry, &path, &mut folders) {
                        Ok(Some(stamp)) => visit(path, stamp),
                        Ok(None) => {}
                        Err(cause) => unreadable.push((path, cause)),
                    }
                }
                Ok(())
            });
            match listed {
                Err(cause) if folder != Path::new("") => unreadable.push((folder, cause)),
                listed => listed.context(|| format!("cannot list spoolDir {}", root.display()))?,
            }
        }
        unreadable.retain(|(_, cause)| cause.kind() != io::ErrorKind::NotFound);
        for (path, cause) in unreadable.iter().filter(|(path, _)| !self.unreadable.contains(path)) {
            tracing::warn!(
                kind = ErrorKind::from(cause.kind()).field(),
                "skipping {}: {cause}",
                shown(&root.join(path))
            );
        }
        self.unreadable = unreadable.into_iter().map(|(path, _)| path).collect();
        Ok(())
    }

    /// How many files and subfolders the last listing could not look at.
    pub fn unreadable_count(&self) -> u64 {
        self.unreadable.len() as u64
    }

    fn examine(
        &self,
        entry: &DirEntry,
        path: &Path,
        folders: &mut Vec<PathBuf>,
    ) -> io::Result<Option<Stamp>> {
        let (config, name) = (&*self.config, entry.file_name());
        let matches = |pattern: &Option<Regex>, default| match pattern {
            Some(regex) => regex.matches(name.as_bytes()).map_err(io::Error::other),
            None => Ok(default),
        };
        if name.as_bytes().starts_with(b".") {
            return Ok(None);
        }
        if entry.file_type()?.is_dir() {
            let is_ours = [&config.tracker_dir, &config.state_dir].contains(&&entry.path());
            if config.recursive && !is_ours && !matches(&config.ignore, false)? {
                folders.push(path.to_owned());
            }
            return Ok(None);
        }
        let is_finished = name.as_bytes().ends_with(config.suffix.as_bytes());
        if is_finished || !matches(&config.include, true)? || matches(&config.ignore, false)? {
            return Ok(None);
        }
        let metadata = entry.path().metadata()?;
        let stamp = Stamp::of(&metadata);
        let is_tracked = match self.tracker_file(path)? {
            TrackerFile::Absent => false,
            TrackerFile::Bare => true,
            TrackerFile::Of(place) => stamp.looks_like(place.stamp),
        };
        Ok((metadata.is_file() && !is_tracked).then_some(stamp))
    }

    pub fn tracker_file(&self, path: &Path) -> io::Result<TrackerFile> {
        if self.config.completion != Completion::Track {
            return Ok(TrackerFile::Absent);
        }
        match fs::read(self.tracker_path(path)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(TrackerFile::Absent),
            // Whatever else it holds, that it exists means that the file was read.
            read => Ok(Place::from_bytes(&read?).map_or(TrackerFile::Bare, TrackerFile::Of)),
        }
    }

    /// Renames, hides or tracks a file, and returns its new path if it has one. That is durable after
    /// [`sync`](Self::sync).
    pub fn complete(
        &mut self,
        place: &Place,
        stream: &str,
        may_have_writer: bool,
    ) -> io::Result<Option<PathBuf>> {
        let root = &self.config.spool_dir;
        let (mut changed, mut new_path) = (root.join(place.path()), None);
        match self.config.completion {
            Completion::Delete => {
                let hidden = hidden_path(place, stream);
                match fs::rename(&changed, root.join(&hidden)) {
                    Ok(()) => new_path = Some(hidden),
                    Err(cause) if may_have_writer => return Err(cause),
                    // A full disk or a mounted bucket may allow deleting and not renaming.
                    Err(_) => fs::remove_file(&changed)?,
                }
            }
            Completion::Rename => {
                let mut attempt = 0;
                while root.join(self.completed_path(place, attempt)).symlink_metadata().is_ok() {
                    attempt += 1;
                }
                let completed = self.completed_path(place, attempt);
                fs::rename(&changed, root.join(&completed))?;
                new_path = Some(completed);
            }
            Completion::Track => {
                changed = self.tracker_path(place.path());
                let replaces_one = changed.exists();
                changed.parent().map_or(Ok(()), fs::create_dir_all)?;
                let mut file = File::create(&changed)?;
                file.write_all(&place.to_bytes().map_err(io::Error::other)?)?;
                // A new one that loses its text still counts, but an old text must not come back.
                if replaces_one {
                    file.sync_data()?;
                }
                let made = changed.ancestors().skip(2).take(place.path().components().count());
                self.unsynced.extend(made.map(Path::to_owned));
            }
        }
        self.unsynced.extend(changed.parent().map(Path::to_owned));
        Ok(new_path)
    }

    /// Looks for what [`complete`](Self::complete) made of a file in an earlier run. `was_finished` says that
    /// it certainly ran, even if the file has its old name.
    pub fn trace(&mut self, place: &Place, stream: &str, was_finished: bool) -> io::Result<Trace> {
        let root = &self.config.spool_dir;
        // That run may have been killed before its sync.
        for path in [root.join(place.path()), self.tracker_path(place.path())] {
            self.unsynced.extend(path.parent().map(Path::to_owned));
        }
        if matches!(self.tracker_file(place.path())?, TrackerFile::Of(tracked) if tracked == *place) {
            return Ok(Trace::Tracked);
        }
        let is_it = |found: Option<Stamp>| found.is_some_and(|found| found.is_same_file(place.stamp));
        let is_at = |path: &Path| Stamp::at(&root.join(path)).map(is_it);
        if !was_finished && is_at(place.path())? {
            return Ok(Trace::None);
        }
        let hidden = hidden_path(place, stream);
        if Stamp::at(&root.join(&hidden))?.is_some() {
            return Ok(Trace::Renamed(hidden));
        }
        for attempt in 0.. {
            let path = self.completed_path(place, attempt);
            if is_at(&path)? {
                return Ok(Trace::Renamed(path));
            }
            // The older file that had the usual name may have been cleared away since.
            if attempt > 0 && root.join(&path).symlink_metadata().is_err() {
                break;
            }
        }
        Ok(Trace::None)
    }

    /// Deletes a finished file, if it was hidden for that.
    pub fn let_go(&mut self, path: &Path) -> io::Result<()> {
        if is_hidden(path) {
            let path = self.config.spool_dir.join(path);
            fs::remove_file(&path)?;
            self.unsynced.extend(path.parent().map(Path::to_owned));
        }
        Ok(())
    }

    /// Makes every completion so far survive a power cut.
    pub fn sync(&mut self) -> Result<()> {
        for folder in std::mem::take(&mut self.unsynced) {
            match File::open(&folder).and_then(|folder| folder.sync_all()) {
                // It has been removed, or is on a file system that cannot sync a folder.
                Err(cause)
                    if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidInput) => {}
                synced => synced.context(|| format!("cannot sync {}", shown(&folder)))?,
            }
        }
        Ok(())
    }

    /// The usual name at attempt 0, and then names for when an earlier file has that one.
    fn completed_path(&self, place: &Place, attempt: i64) -> PathBuf {
        let (suffix, millis) = (&self.config.suffix, place.stamp.modified_nanos / 1_000_000);
        match attempt {
            0 => followed_by(place.path(), suffix),
            _ => followed_by(place.path(), format!(".{}{suffix}", millis + attempt - 1)),
        }
    }

    fn tracker_path(&self, path: &Path) -> PathBuf {
        followed_by(&self.config.tracker_dir.join(path), &self.config.suffix)
    }
}

fn hidden_path(place: &Place, stream: &str) -> PathBuf {
    place.path().with_file_name(format!("{HIDDEN_PREFIX}{stream}"))
}

/// Whether a finished file waits to be deleted.
pub(super) fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(HIDDEN_PREFIX.as_bytes()))
}

fn followed_by(path: &Path, text: impl AsRef<OsStr>) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(text);
    name.into()
}
