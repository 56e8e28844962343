//! The `spooldir` source: whole files, each read once and then renamed, deleted or tracked.
//!
//! Each file is a stream with a random name, so a name that is used again is a new stream. A file
//! passes through four steps, and a crash between any two repeats only a harmless one:
//!
//! 1. Its stream is announced, and its events are put. The last put says that it is complete.
//! 2. The runtime reports that put safe. Later files are read in the meantime.
//! 3. The file is renamed or deleted, or gets a tracker file, if it is still the file that was read.
//! 4. The folder is synced, and only then is the stream retired.
//!
//! A file that is open for writing is left alone. One that cannot be read, or that changes, stays where it
//! is and keeps its stream. Once it has been mended or has come to rest, it continues after the last event
//! that was sent.
//!
//! | Module | Its job |
//! |---|---|
//! | [`config`] | the keys |
//! | [`folder`], [`queue`] | what the folder holds, and which file is next |
//! | [`known`], [`place`] | the files that were begun or set aside, and what is stored about each |
//! | [`opening`], [`reading`], [`finishing`] | whether a file may be read, reading it, and step 3 |
//! | [`content`], [`records`], [`cutting`] | from a file to bytes, and from bytes to events |
//! | [`flume`] | where Flume stopped |
//! | [`unread`] | what is left, for `status` |
//! | [`sample`] | the source on a sample, for `tailrace test` |

mod config;
mod content;
mod cutting;
mod finishing;
mod flume;
mod folder;
mod known;
mod opening;
mod place;
mod queue;
mod reading;
mod records;
mod sample;
#[cfg(test)]
mod tests;
mod unread;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use config::{Config, Order};
use finishing::Watched;
use flume::FlumePosition;
use folder::{Folder, TrackerFile};
use known::{Entry, KnownFiles, REST, Status};
use place::{Place, Stamp};
use queue::{Queue, Rank};
use reading::{Comparison, Reading};
use tailrace_core::plan::{Component, Input, MeasureUnread, Sampling, SourcePlan};
use tailrace_core::source::{Backlog, Poll, Positions, Progress, Put, Source, SourceContext};
use tailrace_core::{ErrorKind, Result};

use crate::writers::Writers;
use crate::{nanos, shown};

pub(crate) const SPOOLDIR: Component<SourcePlan> = Component {
    name: "spooldir",
    classes: &["org.apache.flume.source.SpoolDirectorySource"],
    summary: "Reads whole files that are placed in a folder, and renames, deletes or tracks each.",
    configure: |settings| {
        let config = Arc::new(Config::read(settings));
        let state_dir = Some(config.state_dir.clone());
        let reads = vec![format!("spooldir {}", tailrace_core::absolute(&config.spool_dir).display())];
        let has_lines = matches!(config.deserializer, config::Deserializer::Line { .. });
        let reads_bare_lines = has_lines || config.structured.is_some();
        let splits_records = has_lines && config.structured.is_none();
        let measured = config.clone();
        let unread: MeasureUnread =
            Arc::new(move |context| Spooldir::measure_unread(measured.clone(), context));
        let sampled = config.clone();
        let sampling =
            Sampling::File(Arc::new(move |(context, file)| sample::open(&sampled, context, &file)));
        let plan = SourcePlan::new(Input::Replayable, move |context| Spooldir::open(config.clone(), context));
        let plan = SourcePlan { sampling: Some(sampling), splits_records, ..plan };
        let state_dir_prefix = Some(config::STATE_DIR_PREFIX);
        SourcePlan { state_dir, state_dir_prefix, reads, reads_bare_lines, unread: Some(unread), ..plan }
    },
};

/// Bounds the cursors in a channel, while its sinks are behind.
const SENT_FILES_MAX: usize = 4096;
/// While busy, this many finished files share one sync of the folder.
const RETIRE_TOGETHER: usize = 256;
/// The pause before a file that met an I/O error is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// How long a file must be quiet before a last line without its end counts as whole. A writer that is
/// appending with `>>` has the file closed between its writes.
const LAST_LINE_TIMEOUT: Duration = Duration::from_secs(5);
/// The same where a stalled copy may have the file open unseen.
const LAST_LINE_TIMEOUT_UNSEEN: Duration = Duration::from_secs(30);

struct Spooldir {
    config: Arc<Config>,
    context: SourceContext,
    folder: Folder,
    known: KnownFiles,
    queue: Queue,
    /// [`Writers::of`], unless a test stands in for a kernel that cannot say.
    writers_of: fn(&File) -> Writers,
    /// When the files in the queue were seen.
    listed_at: Duration,
    /// `None` before the first listing.
    next_listing: Option<Duration>,
    reading: Option<Reading>,
    /// Files that wait for their receipt, oldest first.
    sent: VecDeque<(u64, PathBuf)>,
    last_receipt: u64,
    /// Finished files that may still have a writer, oldest first.
    watched: VecDeque<Watched>,
    flume_position: Option<FlumePosition>,
    /// A put that must be the first.
    first_put: Option<Put>,
}

impl Spooldir {
    fn open(config: Arc<Config>, context: SourceContext) -> Result<Self> {
        if !config.spool_dir.is_dir() {
            let folder = config.spool_dir.display();
            return Err(ErrorKind::NotFound.retry(format!("spoolDir {folder} is not a folder; create it")));
        }
        let mut folder = Folder::new(config.clone());
        let mut source = Self {
            known: KnownFiles::resume(config.clone(), &context, &mut folder)?,
            folder,
            queue: Queue::default(),
            writers_of: Writers::of,
            listed_at: Duration::ZERO,
            next_listing: None,
            reading: None,
            sent: VecDeque::new(),
            last_receipt: 0,
            watched: VecDeque::new(),
            flume_position: None,
            first_put: None,
            config,
            context,
        };
        match source.flume_place() {
            Ok(Some(place)) => {
                let path = place.path().to_owned();
                tracing::info!("continuing {} where Flume stopped", shown(&path));
                source.known.files.insert(path.clone(), Entry::new(None, place));
                source.first_put = source.announce(&path)?;
            }
            Err(cause) if !source.context.has_history => {
                let folder = source.config.tracker_dir.display();
                if cause.raw_os_error().is_some() {
                    return Err(ErrorKind::from(cause.kind())
                        .retry(format!("cannot read Flume's position in {folder}: {cause}")));
                }
                tracing::warn!(
                    "Flume's position in {folder} is unusable ({cause}); its file is read from the start"
                );
            }
            _ => {}
        }
        Ok(source)
    }

    /// Where Flume stopped, if this is the first start.
    fn flume_place(&mut self) -> io::Result<Option<Place>> {
        self.flume_position = FlumePosition::read(&self.config)?;
        let Some(position) = &self.flume_position else { return Ok(None) };
        if self.context.has_history || self.folder.tracker_file(&position.target)? != TrackerFile::Absent {
            return Ok(None);
        }
        position.place(&self.config)
    }

    fn list(&mut self) -> Result<()> {
        let start = self.context.host.now();
        self.review_watched();
        let Self { config, context, folder, known, .. } = self;
        let (inodes, mut queue) = (known.by_inode(), Queue::default());
        // A finished file that has been written to is read on under its new name, which no listing shows.
        let written_late: Vec<_> = known
            .finished()
            .filter(|(_, entry)| entry.status != Status::Watched)
            .filter_map(|(path, _)| Some((path.clone(), Stamp::at(&config.spool_dir.join(path)).ok()??)))
            .collect();
        let mut visit = |path: PathBuf, stamp| {
            if known.is_due(&path, stamp, &inodes, start) {
                // Flume compares milliseconds, and goes by name within one.
                let millis = stamp.modified_nanos / 1_000_000;
                let rank = match (known.files.get(&path), config.order) {
                    (Some(Entry { stream: Some(_), .. }), _) => Rank::Begun,
                    (_, Order::Oldest) => Rank::New(millis),
                    (_, Order::Youngest) => Rank::New(-millis),
                    (_, Order::Random) => Rank::New(context.host.random() as i64),
                };
                queue.push(rank, path, stamp);
            }
        };
        for (path, stamp) in written_late {
            visit(path, stamp);
        }
        folder.list(visit)?;
        known.sweep();
        queue.sort();
        self.queue = queue;
        // A folder full of old files is listed less often, so that looking stays cheap.
        let end = context.host.now();
        self.listed_at = end;
        self.next_listing =
            Some(end + config.poll_delay.max(10 * (end - start)).max(Duration::from_millis(10)));
        Ok(())
    }

    /// How long until the folder should be listed again. `None` for not before the queue has changed.
    fn until_listing(&self) -> Option<Duration> {
        let is_drained = self.queue.peek().is_none();
        match self.next_listing {
            Some(_) if is_drained && self.queue.is_partial => Some(Duration::ZERO),
            Some(_) if self.context.until_idle => None,
            Some(due) if is_drained => Some(due.saturating_sub(self.context.host.now())),
            // A new file goes to the front under `youngest`, but not while the front one settles:
            // a steady producer would then keep every file waiting.
            Some(due) if self.config.order == Order::Youngest && self.queue.is_begun => {
                Some(due.max(self.queue.closed_until).saturating_sub(self.context.host.now()))
            }
            Some(_) => None,
            None => Some(Duration::ZERO),
        }
    }

    /// The time since one of a file's times. `None` if that lies in the future, by another machine's clock.
    fn age(&self, unix_nanos: i64) -> Option<Duration> {
        let millis = self.context.host.unix_millis() - unix_nanos / 1_000_000;
        u64::try_from(millis).ok().map(Duration::from_millis)
    }

    /// How much longer a file must be left alone.
    fn unsettled_for(&self, stamp: Stamp) -> Duration {
        self.age(stamp.modified_nanos)
            .map_or(Duration::ZERO, |age| self.config.settle_time.saturating_sub(age))
    }

    /// The [`age`](Self::age) of a file's time, but at least the time for which the file has been seen unchanged.
    fn quiet_for(&self, unix_nanos: i64, seen_at: Duration) -> Duration {
        self.age(unix_nanos).unwrap_or_default().max(self.context.host.now().saturating_sub(seen_at))
    }

    /// How long a file has been neither written to nor moved. Where writers cannot be seen, an old
    /// modification time proves little: a quiet log may have been moved in while its program has it open.
    fn untouched_for(&self, file: &File, seen_at: Duration) -> Duration {
        let changed_seconds = file.metadata().map_or(i64::MAX, |metadata| metadata.ctime());
        // The fraction is rounded up.
        self.quiet_for(nanos(changed_seconds.saturating_add(1), 0), seen_at)
    }

    /// Decides about the unfinished last event of the open file, and returns how much longer that must wait.
    /// Later files wait with it, so that `consumeOrder` holds. They age meanwhile, so the waits do not add up.
    fn await_last_event(&mut self) -> Duration {
        let Some(mut reading) = self.reading.take_if(|reading| reading.holds_unfinished) else {
            return Duration::ZERO;
        };
        let (default, quiet) = match (self.writers_of)(&reading.file) {
            Writers::Yes => return Duration::ZERO,
            Writers::No => (LAST_LINE_TIMEOUT, self.quiet_for(reading.stamp.modified_nanos, reading.seen_at)),
            Writers::Unknown => {
                (LAST_LINE_TIMEOUT_UNSEEN, self.untouched_for(&reading.file, reading.seen_at))
            }
        };
        let mut left = self.config.last_line_timeout.unwrap_or(default).saturating_sub(quiet);
        // The next read sends nothing from a file that has changed, and reports it.
        if left.is_zero() || !matches!(reading.has_changed(), Ok(false)) {
            reading.release_unfinished();
            left = Duration::ZERO;
        }
        // The files behind it get as much time again. Otherwise, under `youngest`, each wait would be
        // followed by that of a newer file.
        let closed_until = self.context.host.now().saturating_add(left.saturating_mul(2));
        self.queue.closed_until = self.queue.closed_until.max(closed_until);
        self.reading = Some(reading);
        left
    }

    /// Does one piece of work on the open file.
    fn advance(&mut self, mut reading: Reading) -> Result<Option<Put>> {
        let (path, stamp) = (reading.path.clone(), reading.stamp);
        let Some(entry) = self.known.files.get_mut(&path) else { return Ok(None) };
        let stream = match (reading.catch_up(&entry.place), &entry.stream) {
            (Ok(Comparison::Same), Some(stream)) => stream.clone(),
            (Ok(Comparison::Same), None) => {
                self.reading = Some(reading);
                return self.announce(&path);
            }
            (Ok(Comparison::Undecided), _) => {
                self.reading = Some(reading);
                return Ok(None);
            }
            (Ok(Comparison::Different), stream) => {
                if stream.is_some() && !entry.place.is_complete {
                    let path = shown(&self.config.spool_dir.join(&path));
                    tracing::warn!(
                        "{path} was replaced before all of it was read; reading the new one from its start"
                    );
                    self.context.tally.add_possible_loss("files_replaced", 1);
                }
                let earlier = entry.place.clone();
                return match self.start_over(reading, &earlier) {
                    Ok(()) => Ok(None),
                    Err(cause) => self.fail(&path, stamp, &cause),
                };
            }
            (Err(cause), _) => return self.fail(&path, stamp, &cause),
        };
        let (batch, place) = match reading.read(&entry.place, &self.config, &self.context) {
            Ok(Some(read)) => read,
            Ok(None) => {
                self.changing(&path, stamp);
                return Ok(None);
            }
            Err(cause) => return self.fail(&path, stamp, &cause),
        };
        let (end, is_complete) = (place.cursor()?, place.is_complete);
        entry.place = place;
        let mut put = Put::from(batch);
        if put.batch.is_empty() {
            put.cursors.push((stream, end));
        } else {
            put.progress = Some(Progress { stream, positions: Positions::Offsets, end });
        }
        if is_complete {
            put.receipt = Some(self.await_safety(path));
        } else {
            self.reading = Some(reading);
        }
        Ok(Some(put))
    }

    fn announce(&mut self, path: &Path) -> Result<Option<Put>> {
        let serial = self.known.next_serial();
        let stream = format!("{:016x}", self.context.host.random());
        let Some(entry) = self.known.files.get_mut(path) else { return Ok(None) };
        entry.place.serial = serial;
        entry.stream = Some(stream.clone());
        Ok(Some(Put { cursors: vec![(stream, entry.place.cursor()?)], ..Put::default() }))
    }

    fn await_safety(&mut self, path: PathBuf) -> u64 {
        self.last_receipt += 1;
        self.known.set_status(&path, Status::Sent(self.last_receipt));
        self.sent.push_back((self.last_receipt, path));
        self.last_receipt
    }

    /// Sets aside a file that has changed while it was being read.
    fn changing(&mut self, path: &Path, stamp: Stamp) {
        let problem = "it is still being written, and will be continued once it rests; write files elsewhere \
                       and move them in when they are whole";
        self.known.set_aside(path, stamp, self.context.host.now() + REST, problem.into());
    }

    /// Sets aside a file that cannot be read. An error of the system may pass, but bad content does not.
    fn fail(&mut self, path: &Path, stamp: Stamp, cause: &io::Error) -> Result<Option<Put>> {
        let (until, outlook) = match cause.raw_os_error() {
            Some(_) => (self.context.host.now() + RETRY_AFTER, "it will be tried again"),
            None => (Duration::MAX, "once it is mended, it continues after the last event read"),
        };
        let kind = ErrorKind::BadInput.unless_told_by(cause);
        self.known.set_aside(path, stamp, until, kind.reason(format!("{cause} ({outlook})")));
        Ok(None)
    }

    /// Step 4.
    fn retire(&mut self) -> Result<Poll> {
        self.folder.sync()?;
        Ok(Poll::Put(Put { retired: std::mem::take(&mut self.known.ended), ..Put::default() }))
    }
}

impl Source for Spooldir {
    fn poll(&mut self, wait: Duration) -> Result<Poll> {
        /// Lets the runtime look at its stop signal during a long catch-up.
        const STEPS_MAX: usize = 64;
        if let Some(put) = self.first_put.take() {
            return Ok(Poll::Put(put));
        }
        // A file that starts over must have its new stream before the old one goes.
        if self.known.ended.len() >= RETIRE_TOGETHER && self.reading.is_none() {
            return self.retire();
        }
        for _ in 0..STEPS_MAX {
            let held_for = self.await_last_event();
            if !held_for.is_zero() {
                std::thread::sleep(held_for.min(wait));
                break;
            }
            // How long the next file must still settle, if there is one.
            let pause = self.queue.peek().map(|next| self.unsettled_for(next));
            let put = if let Some(reading) = self.reading.take() {
                self.advance(reading)?
            } else if self.until_listing() == Some(Duration::ZERO) {
                self.list()?;
                None
            } else if pause == Some(Duration::ZERO)
                && self.sent.len() < SENT_FILES_MAX
                && let Some((path, listed)) = self.queue.pop()
            {
                self.begin(path, listed)?
            } else if !self.known.ended.is_empty() {
                return self.retire();
            } else if pause.is_none() && self.context.until_idle {
                return Ok(Poll::Finished);
            } else {
                let pause = pause.filter(|pause| !pause.is_zero()).or(self.until_listing());
                std::thread::sleep(pause.map_or(wait, |pause| pause.min(wait)));
                break;
            };
            if let Some(put) = put {
                return Ok(Poll::Put(put));
            }
        }
        Ok(Poll::Idle)
    }

    fn on_safe(&mut self, receipt: u64) {
        while let Some((awaited, path)) = self.sent.pop_front_if(|(awaited, _)| *awaited <= receipt) {
            if self.known.files.get(&path).is_some_and(|entry| entry.status == Status::Sent(awaited)) {
                self.finish(&path);
            }
        }
    }

    fn close(&mut self) {
        // After a failure here the next start finds the same streams, and sees that their files are gone.
        let synced = self.folder.sync().map_err(io::Error::other);
        if let Err(cause) = synced.and_then(|()| self.known.note_ended()) {
            tracing::warn!("cannot note the finished files in {}: {cause}", self.config.state_dir.display());
        }
        if let Err(cause) = self.note_set_aside() {
            tracing::debug!(
                "cannot note the files that are set aside, so status will call them unread: {cause}"
            );
        }
    }

    fn set_aside(&self) -> u64 {
        self.files_set_aside().count() as u64 + self.folder.unreadable_count()
    }

    fn backlog(&self) -> Option<Backlog> {
        Some(Backlog::Bytes(
            self.queue.bytes.saturating_add(self.reading.as_ref().map_or(0, Reading::unread_bytes)),
        ))
    }
}
