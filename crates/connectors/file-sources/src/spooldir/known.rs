//! The files that the source has begun or set aside, and the streams that stand for them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::source::{SourceContext, StreamName};
use tailrace_core::stored::Stored;
use tailrace_core::{Reason, Result, Tally};

use super::config::Config;
use super::folder::{Folder, Trace};
use super::place::{Bom, Place, Stamp};
use crate::{lost, shown};

/// How long a file that was seen changing must stay the same before it is taken up again.
pub(super) const REST: Duration = Duration::from_secs(5);

/// Lists the streams that ended after the last put of a clean stop. Without it, a finished file that
/// is renamed back in order to be sent again would look like one whose renaming a crash prevented.
const ENDED_FILE: &str = "tailrace-ended";
/// Starts a line of that file for a stream whose file was finished and is still watched.
const WATCHED_PREFIX: &str = "watched ";

pub(super) struct KnownFiles {
    config: Arc<Config>,
    tally: Tally,
    pub files: BTreeMap<PathBuf, Entry>,
    /// Streams to retire, once the folder is synced.
    pub ended: Vec<StreamName>,
    last_serial: u64,
}

pub(super) struct Entry {
    /// `None` until it is announced.
    pub stream: Option<StreamName>,
    pub place: Place,
    pub status: Status,
    /// The last problem reported, so that a lasting one is reported once.
    pub problem: Option<Reason>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    /// To be read when its turn comes.
    Ready,
    /// Wholly sent, and waiting for this receipt.
    Sent(u64),
    /// Finished, and watched for a writer that the kernel cannot see.
    Watched,
    /// Skipped until then, or until it has changed from `seen` and come to rest.
    Aside { seen: Stamp, until: Duration },
}

impl Entry {
    pub fn new(stream: Option<StreamName>, place: Place) -> Self {
        Self { stream, place, status: Status::Ready, problem: None }
    }
}

impl KnownFiles {
    pub fn resume(config: Arc<Config>, context: &SourceContext, folder: &mut Folder) -> Result<Self> {
        let noted_at_stop = std::fs::read_to_string(config.state_dir.join(ENDED_FILE)).unwrap_or_default();
        let noted_at_stop: HashSet<&str> = noted_at_stop.lines().collect();
        let tally = context.tally.clone();
        let mut known = Self { config, tally, files: BTreeMap::new(), ended: Vec::new(), last_serial: 0 };
        let mut streams = Vec::new();
        for (stream, cursor) in &context.resume {
            streams.push((stream.clone(), Place::from_bytes(&cursor.state)?));
        }
        streams.sort_by_key(|(_, place)| place.serial);
        for (stream, mut place) in streams {
            known.last_serial = place.serial;
            let mut has_ended = noted_at_stop.contains(stream.as_str());
            // Finishing a file stores no cursor, so the folder has to show whether that happened.
            if !has_ended && place.is_complete && place.spooled_as.is_none() {
                let was_finished = noted_at_stop.contains(format!("{WATCHED_PREFIX}{stream}").as_str());
                // A file that cannot be looked at must not keep the others from being read.
                match folder.trace(&place, &stream, was_finished).unwrap_or(Trace::None) {
                    Trace::Renamed(path) => place.finish_as(&path),
                    Trace::Tracked => has_ended = true,
                    Trace::None => has_ended = was_finished,
                }
            }
            // While no channel has an event of the file, nothing depends on how it was decoded.
            if place.position == 0 && context.marks.get(&stream).and_then(|marks| marks.last()) <= Some(&0) {
                place.bom = Bom::Honoured;
            }
            known.forget(place.path());
            if has_ended {
                known.ended.push(stream);
            } else {
                known.files.insert(place.path().to_owned(), Entry::new(Some(stream), place));
            }
        }
        Ok(known)
    }

    /// Notes the streams that could not be retired, and those of finished files. The folder must have been synced.
    pub fn note_ended(&self) -> std::io::Result<()> {
        let watched = self.finished().filter_map(|(_, entry)| entry.stream.as_ref());
        let watched = watched.map(|stream| format!("{WATCHED_PREFIX}{stream}"));
        let lines: Vec<_> = self.ended.iter().cloned().chain(watched).collect();
        if lines.is_empty() {
            return Ok(());
        }
        std::fs::create_dir_all(&self.config.state_dir)?;
        std::fs::write(self.config.state_dir.join(ENDED_FILE), lines.join("\n"))
    }

    /// The files that have been finished and not yet let go. No listing of the folder shows them.
    pub fn finished(&self) -> impl Iterator<Item = (&PathBuf, &Entry)> {
        self.files.iter().filter(|(_, entry)| entry.place.spooled_as.is_some())
    }

    /// Keeps a file under the name that finishing has given it, which frees its old name for another file.
    pub fn note_finished(&mut self, from: &Path, to: &Path) {
        self.forget(to);
        if let Some(mut entry) = self.files.remove(from) {
            entry.place.finish_as(to);
            self.files.insert(to.to_owned(), entry);
        }
    }

    pub fn set_status(&mut self, path: &Path, status: Status) {
        if let Some(entry) = self.files.get_mut(path) {
            entry.status = status;
        }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// Ends the stream of the file at `path`, if it has one.
    pub fn forget(&mut self, path: &Path) {
        self.ended.extend(self.files.remove(path).and_then(|entry| entry.stream));
    }

    /// Skips a file for now and says why, unless that has been said.
    pub fn set_aside(&mut self, path: &Path, seen: Stamp, until: Duration, problem: Reason) {
        let unread = || Entry::new(None, Place::start_of(path, seen));
        let entry = self.files.entry(path.to_owned()).or_insert_with(unread);
        entry.status = Status::Aside { seen, until };
        if entry.problem.as_ref() != Some(&problem) {
            let mut name = shown(&self.config.spool_dir.join(entry.place.spooled_path()));
            if entry.place.spooled_as.is_some() {
                name += &format!(", renamed to {},", shown(path));
            }
            tracing::warn!(kind = problem.kind.field(), "{name} is set aside: {}", problem.text);
            self.tally.add_figure("files_set_aside", 1);
            entry.problem = Some(problem);
        }
    }

    /// The paths of announced files by inode, for [`is_due`](Self::is_due). Finished files are left out, since
    /// one that is renamed back is to be sent again.
    pub fn by_inode(&self) -> HashMap<u64, PathBuf> {
        let announced =
            self.files.iter().filter(|(_, entry)| entry.stream.is_some() && entry.place.spooled_as.is_none());
        announced.map(|(path, entry)| (entry.place.stamp.inode, path.clone())).collect()
    }

    /// Whether a file that is in the folder should be read now.
    pub fn is_due(
        &mut self,
        path: &Path,
        stamp: Stamp,
        inodes: &HashMap<u64, PathBuf>,
        now: Duration,
    ) -> bool {
        self.notice_rename(path, stamp, inodes);
        let Some(entry) = self.files.get_mut(path) else { return true };
        match &mut entry.status {
            Status::Ready => true,
            // A receipt takes as long as the sink does, and by then a third file may have taken this name.
            Status::Sent(_) if stamp != entry.place.stamp => {
                entry.status = Status::Ready;
                true
            }
            Status::Sent(_) | Status::Watched => false,
            Status::Aside { seen, until } => {
                if *seen != stamp {
                    (*seen, *until) = (stamp, now + REST);
                }
                now >= *until
            }
        }
    }

    /// A producer that renames `a.part` to `a` after we have begun it has not made a second file.
    pub fn notice_rename(&mut self, to: &Path, stamp: Stamp, inodes: &HashMap<u64, PathBuf>) {
        let Some(from) = inodes.get(&stamp.inode).filter(|_| !self.files.contains_key(to)) else { return };
        let is_it = self.files.get(from).is_some_and(|entry| stamp.is_same_file(entry.place.stamp));
        let left_behind = Stamp::at(&self.config.spool_dir.join(from));
        let has_left = left_behind.is_ok_and(|found| found.is_none_or(|found| found.inode != stamp.inode));
        if is_it
            && has_left
            && let Some(mut entry) = self.files.remove(from)
        {
            entry.place.path = Place::start_of(to, stamp).path;
            entry.status = Status::Ready;
            self.files.insert(to.to_owned(), entry);
        }
    }

    /// Forgets the files that have left the folder, and reports those that took unread events along.
    pub fn sweep(&mut self) {
        let root = &self.config.spool_dir;
        let is_gone = |path: &PathBuf, entry: &mut Entry| {
            !matches!(entry.status, Status::Sent(_) | Status::Watched)
                && matches!(Stamp::at(&root.join(path)), Ok(None))
        };
        for (path, entry) in self.files.extract_if(.., is_gone) {
            if entry.stream.is_some() && !entry.place.is_complete {
                let (path, read) = (shown(&root.join(path)), entry.place.position);
                let message =
                    format!("{path} was removed after {read} bytes of it were read; the rest is lost");
                lost(&self.tally, 1, 0, &message);
            }
            self.ended.extend(entry.stream);
        }
    }
}
