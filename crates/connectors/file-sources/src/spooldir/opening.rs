//! Whether a file may be read now, and from where.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tailrace_core::Result;
use tailrace_core::source::Put;

use super::Spooldir;
use super::config::Deserializer;
use super::folder::TrackerFile;
use super::known::Entry;
use super::place::{Place, Stamp};
use super::reading::Reading;
use crate::writers::Writers;

/// A file that is being written and has been quiet for this long is worth a warning.
const STALLED_AFTER: Duration = Duration::from_secs(60);
/// No text, archive or Avro container ordinarily ends in this many zero bytes.
const UNFILLED_BYTES: usize = 32;

impl Spooldir {
    /// Opens a file, or returns the put that stands for it if it has already been read.
    pub(super) fn begin(&mut self, path: PathBuf, listed: Stamp) -> Result<Option<Put>> {
        let (file, writers, stamp) = match self.inspect(&path) {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(None),
            Err(cause) => return self.fail(&path, listed, &cause),
        };
        let seen_at = if stamp == listed { self.listed_at } else { self.context.host.now() };
        if writers == Writers::Yes {
            let problem = "a program has it open for writing; it will be read once that closes it";
            self.leave_to_writer(&path, stamp, seen_at, problem);
            return Ok(None);
        }
        if stamp != listed && !self.unsettled_for(stamp).is_zero() {
            self.changing(&path, stamp);
            return Ok(None);
        }
        if let Some(Entry { stream: Some(stream), place, .. }) = self.known.files.get(&path) {
            if place.spooled_as.is_some() {
                // A cursor with the new name must not outlive the renaming in a power cut.
                self.folder.sync()?;
            }
            if place.is_complete && place.stamp == stamp {
                let cursors = vec![(stream.clone(), place.cursor()?)];
                return Ok(Some(Put { cursors, receipt: Some(self.await_safety(path)), ..Put::default() }));
            }
        }
        if self.is_being_filled(&file, writers, stamp, seen_at) {
            let problem = "it ends in zero bytes, as an unfinished copy does; it will be read once they are \
                           overwritten, or once it has not changed for lateWriteTimeout";
            self.leave_to_writer(&path, stamp, seen_at, problem);
            return Ok(None);
        }
        match self.open_file(&path, file, stamp, seen_at) {
            Ok(()) => Ok(None),
            Err(cause) => self.fail(&path, stamp, &cause),
        }
    }

    /// A copy in progress is ordinary, and the next listing finds the file again. Only a stalled one is reported.
    fn leave_to_writer(&mut self, path: &Path, stamp: Stamp, seen_at: Duration, problem: &str) {
        if self.context.until_idle || self.quiet_for(stamp.modified_nanos, seen_at) >= STALLED_AFTER {
            self.known.set_aside(path, stamp, Duration::ZERO, problem.into());
        }
    }

    /// Whether a file seems to have been given its full size ahead of its content, as in a copy from Windows.
    fn is_being_filled(&self, file: &File, writers: Writers, stamp: Stamp, seen_at: Duration) -> bool {
        // A blob may end in anything.
        if matches!(self.config.deserializer, Deserializer::Blob { .. }) {
            return false;
        }
        let Some(offset) = stamp.size.checked_sub(UNFILLED_BYTES as u64) else { return false };
        let mut end = [0; UNFILLED_BYTES];
        // Reading the file will meet the same error, and report it.
        if file.read_exact_at(&mut end, offset).is_err() || end != [0; UNFILLED_BYTES] {
            return false;
        }
        let mut quiet = self.untouched_for(file, seen_at);
        if writers == Writers::No {
            quiet = quiet.max(self.quiet_for(stamp.modified_nanos, seen_at));
        }
        quiet < self.config.late_write_timeout
    }

    /// Opens a file and asks about its writers. `None` if it is gone.
    pub(super) fn inspect(&self, path: &Path) -> io::Result<Option<(File, Writers, Stamp)>> {
        let path = self.config.spool_dir.join(path);
        // Opening a pipe that has taken the name would block.
        let opened = path.metadata().and_then(|found| found.is_file().then(|| File::open(&path)).transpose());
        match opened {
            Ok(Some(file)) => {
                // In this order, a writer that has just closed the file shows in its stamp.
                let (writers, stamp) = ((self.writers_of)(&file), Stamp::of(&file.metadata()?));
                Ok(Some((file, writers, stamp)))
            }
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
            _ => Ok(None),
        }
    }

    /// Starts to read a file from where its stream or its tracker file ends, or else from its start.
    fn open_file(&mut self, path: &Path, file: File, stamp: Stamp, seen_at: Duration) -> io::Result<()> {
        let earlier = self.known.files.get(path);
        if let Some(Entry { stream: Some(stream), place, .. }) = earlier
            && place.may_continue_in(&file, stamp)?
        {
            let marks = self.context.marks.get(stream).cloned().unwrap_or_default();
            self.reading = Some(Reading::open(&self.config, file, stamp, seen_at, place, marks)?);
            return Ok(());
        }
        let place = match (self.folder.tracker_file(path)?, earlier) {
            (TrackerFile::Of(place), _) if place.position > 0 => Place { is_complete: false, stamp, ..place },
            (_, Some(earlier)) => earlier.place.start_over(&file, stamp)?,
            (_, None) => Place::start_of(path, stamp).start_over(&file, stamp)?,
        };
        // A problem that lasts is not reported again.
        let problem = earlier.and_then(|entry| entry.problem.clone());
        self.open_anew(path, Entry { problem, ..Entry::new(None, place) }, file, seen_at)
    }

    /// Reads the open file as a new one, since it does not begin with what was read before.
    pub(super) fn start_over(&mut self, reading: Reading, earlier: &Place) -> io::Result<()> {
        let place = earlier.start_over(&reading.file, reading.stamp)?;
        self.open_anew(&reading.path, Entry::new(None, place), reading.file, reading.seen_at)
    }

    /// Ends the stream that `path` has had. The new one is announced once reading has reached the entry's place.
    fn open_anew(&mut self, path: &Path, entry: Entry, file: File, seen_at: Duration) -> io::Result<()> {
        let place = entry.place.clone();
        self.known.forget(path);
        self.known.files.insert(path.to_owned(), entry);
        let reading = Reading::open(&self.config, file, place.stamp, seen_at, &place, BTreeSet::new())?;
        self.reading = Some(reading);
        Ok(())
    }
}
