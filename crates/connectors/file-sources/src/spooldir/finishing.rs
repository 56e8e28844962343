//! What becomes of a file whose events are safe.
//!
//! A writer that has a file open keeps writing to it under any name, and after it is deleted. So a file is
//! always renamed first, to a hidden name if it is to be deleted, and is let go only when it can have no
//! writer. The kernel usually says so at once. Where it cannot, the file is *watched* until it has been quiet
//! for `lateWriteTimeout`. It keeps its stream meanwhile, and whatever is written to it is read.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tailrace_core::ErrorKind;

use super::known::Status;
use super::place::Stamp;
use super::{RETRY_AFTER, Spooldir, folder};
use crate::writers::Writers;

/// Bounds the cursors in a channel and the cost of a listing. Beyond it, the oldest file is let go early.
const WATCHED_FILES_MAX: usize = 4096;

/// A file that has been renamed, and may still have a writer.
pub(super) struct Watched {
    path: PathBuf,
    until: Duration,
}

impl Spooldir {
    /// Renames, deletes or tracks a file, if it is still as it was read.
    pub(super) fn finish(&mut self, path: &Path) {
        if let Err(cause) = self.try_finish(path) {
            self.cannot_finish(path, &cause);
        }
        while self.watched.len() > WATCHED_FILES_MAX
            && let Some(oldest) = self.watched.pop_front()
        {
            self.review(Watched { until: Duration::ZERO, ..oldest });
        }
    }

    /// Finds the watched files that have been written to, and lets go of those whose time is over.
    pub(super) fn review_watched(&mut self) {
        for watched in std::mem::take(&mut self.watched) {
            let Some(entry) = self.known.files.get(&watched.path) else { continue };
            let stamp = entry.place.stamp;
            match Stamp::at(&self.config.spool_dir.join(&watched.path)) {
                Ok(Some(found)) if found == stamp && self.context.host.now() < watched.until => {
                    self.watched.push_back(watched);
                }
                // Someone has put another file under the finished name.
                Ok(Some(found)) if !found.is_same_file(stamp) && !folder::is_hidden(&watched.path) => {
                    self.known.forget(&watched.path);
                }
                _ => self.review(watched),
            }
        }
    }

    fn try_finish(&mut self, path: &Path) -> io::Result<()> {
        let Some(entry) = self.known.files.get_mut(path) else { return Ok(()) };
        // Unless it gets further, the next listing finds out what has happened to it.
        entry.status = Status::Ready;
        let (place, stream) = (entry.place.clone(), entry.stream.clone().unwrap_or_default());
        let Some((file, writers, stamp)) = self.inspect(path)? else { return Ok(()) };
        if writers == Writers::Yes || !stamp.is_same_file(place.stamp) {
            return Ok(());
        }
        if stamp != place.stamp {
            self.changing(path, stamp);
            return Ok(());
        }
        let now = self.context.host.now();
        let watch_for = self.config.late_write_timeout.saturating_sub(self.untouched_for(&file, now));
        // An SMB server may refuse to rename a file that is open.
        drop(file);
        let mut path = path.to_owned();
        if place.spooled_as.is_none() {
            // Left behind, Flume's offset could be applied to the next file of this name.
            if let Some(flume) = self.flume_position.take_if(|flume| flume.target == path) {
                let _ = std::fs::remove_file(flume.path);
            }
            let may_have_writer = writers == Writers::Unknown && !watch_for.is_zero();
            let new_path = self.folder.complete(&place, &stream, may_have_writer)?;
            self.context.tally.add_figure("files_completed", 1);
            let Some(new_path) = new_path else {
                self.known.forget(&path);
                return Ok(());
            };
            self.known.note_finished(&path, &new_path);
            path = new_path;
        }
        // Asking again catches a writer that came just before the renaming. None can come after it.
        self.known.set_status(&path, Status::Watched);
        self.review(Watched { path, until: now.saturating_add(watch_for) });
        Ok(())
    }

    /// Has a watched file read further, watched for longer or let go.
    fn review(&mut self, watched: Watched) {
        let path = &watched.path;
        let entry = self.known.files.get(path).filter(|entry| entry.status == Status::Watched);
        let Some(read) = entry.map(|entry| entry.place.stamp) else { return };
        let (_, writers, stamp) = match self.inspect(path) {
            Ok(Some(found)) => found,
            Ok(None) => return self.known.forget(path),
            Err(cause) => return self.cannot_finish(path, &cause),
        };
        if writers == Writers::Yes || !stamp.looks_like(read) {
            self.known.set_status(path, Status::Ready);
        } else if writers == Writers::Unknown && self.context.host.now() < watched.until {
            self.watched.push_back(watched);
        } else {
            match self.folder.let_go(path) {
                Ok(()) => self.known.forget(path),
                Err(cause) => self.cannot_finish(path, &cause),
            }
        }
    }

    fn cannot_finish(&mut self, path: &Path, cause: &io::Error) {
        let Some(stamp) = self.known.files.get(path).map(|entry| entry.place.stamp) else { return };
        let problem = format!("it has been read, but cannot be renamed, deleted or tracked: {cause}");
        let problem = ErrorKind::from(cause.kind()).reason(problem);
        self.known.set_aside(path, stamp, self.context.host.now() + RETRY_AFTER, problem);
    }
}
