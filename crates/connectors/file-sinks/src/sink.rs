//! The sink behind both `hdfs` and `file_roll`.
//!
//! ```text
//! write    encode into each bucket's open file; a full or expired one moves to `rolled`
//! prepare  sync the files and their folders; close the rolled ones; return lengths and renames
//! commit   append the additions; rename, never over another file; sync the folders
//! ```
//!
//! A checkpoint is not a roll: an open file only has its committed length recorded, and recovery cuts
//! it back to that. Files are kept in ordered maps and time comes from the host, so that a simulated
//! disk sees the same calls for the same seed.
//!
//! A local file that is open under its final name is never cut back, since its readers would see lines
//! twice. Its new bytes go to an [`Addition`](crate::records::Addition), which the commit appends.
//!
//! For Parquet and ORC the open file is a spool. Once that has rolled it stays on record while the [`Converter`]
//! makes the file, and a later checkpoint publishes the file and removes the spool.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::sink::{Recorder, SinkContext};
use tailrace_core::{Batch, Event, Host, Reason, Result, Tally};
use tailrace_formats::{Admission, FileType, Format};
use tailrace_storage::{Output, Storage, concurrently, split};

use crate::converter::Converter;
use crate::draft::{Content, Draft, Reservation};
use crate::folders::Folders;
use crate::naming::{InUse, Naming, WorkingNames};
use crate::partitions::{Metastore, Partitions};
use crate::records::{Conversion, HiveTable, Name};
use crate::rolls::Rolls;
use crate::task::Runner;

mod checkpoint;
#[cfg(feature = "columnar")]
mod rows;

/// How long a rolled file waits for others to share its checkpoint.
const PUBLISH_DELAY: Duration = Duration::from_millis(200);
/// So many rolled files get their checkpoint at once.
pub(crate) const ROLLED_MAX: usize = 1024;
/// Up to so many files may keep their buffers, which are bounded one by one.
const FEW_FILES: usize = 8;
/// What more files than that may hold in memory between them.
const HELD_BYTES_MAX: usize = 4 << 20;
/// A flush that takes longer is followed by a rest, so that a busy sink does not spend its time flushing.
const QUICK_FLUSH: Duration = Duration::from_millis(5);

/// What the two sink types configure alike.
#[derive(Clone)]
pub(crate) struct Options {
    pub file_type: FileType,
    pub rolls: Rolls,
    pub in_use: InUse,
    pub metastore: Metastore,
    /// What the URIs of folders start with, and the table whose partitions they are.
    pub table: Option<(String, HiveTable)>,
}

impl Options {
    /// For a sink without a table. It may still have partitions on record.
    pub fn new(file_type: FileType, rolls: Rolls, in_use: InUse) -> Self {
        let timeout = Duration::from_millis(Metastore::TIMEOUT_MILLIS);
        Self {
            file_type,
            rolls,
            in_use,
            metastore: Metastore { timeout, ..Metastore::default() },
            table: None,
        }
    }
}

pub(crate) struct FileSink {
    storage: Arc<dyn Storage>,
    naming: Box<dyn Naming>,
    working: WorkingNames,
    file_type: FileType,
    table: Option<(String, HiveTable)>,
    converter: Converter,
    partitions: Partitions,
    rolls: Rolls,
    host: Arc<dyn Host>,
    tally: Tally,
    started: Duration,
    folders: Folders,
    /// By bucket, followed by a NUL and the events' kind if that is not 0.
    open: BTreeMap<String, Draft>,
    /// Finished files that wait for a checkpoint.
    rolled: Vec<Draft>,
    /// The key of the last file that filled up.
    last_full: Option<String>,
    /// No open file expires before this.
    next_expiry: Duration,
    writes: u64,
    pending: Pending,
    next_flush: Duration,
    /// When the last checkpoint began.
    last_checkpoint: Duration,
    /// Before this, additions wait for the usual checkpoint.
    next_append: Duration,
    /// Finished files, kept open until the commit has appended their last bytes.
    closing: Vec<Box<dyn Output>>,
}

/// What has built up since the last checkpoint, and so is left for the next one.
#[derive(Default)]
struct Pending {
    /// When the first rolled file should be published.
    publish_at: Option<Duration>,
    /// About how much memory the written events may still take.
    held_bytes: usize,
    is_unflushed: bool,
    /// Whether a file waits to get its final name.
    wants_reservation: bool,
    /// Whether an addition holds events.
    wants_append: bool,
}

impl FileSink {
    pub fn new(
        storage: Box<dyn Storage>,
        naming: impl Naming + 'static,
        options: Options,
        context: SinkContext,
    ) -> Self {
        let storage: Arc<dyn Storage> = storage.into();
        Self {
            converter: Converter::new(storage.clone()),
            partitions: Partitions::new(options.metastore, Runner::of(&*storage), context.tally.clone()),
            storage,
            naming: Box::new(naming),
            working: WorkingNames::new(&options.in_use, &context),
            file_type: options.file_type,
            table: options.table,
            rolls: options.rolls,
            started: context.host.now(),
            host: context.host,
            tally: context.tally,
            folders: Folders::default(),
            open: BTreeMap::new(),
            rolled: Vec::new(),
            last_full: None,
            next_expiry: Duration::MAX,
            writes: 0,
            pending: Pending::default(),
            next_flush: Duration::ZERO,
            last_checkpoint: Duration::ZERO,
            next_append: Duration::ZERO,
            closing: Vec::new(),
        }
    }

    /// Sets `key` to that of the event's file, or says why the event can have none.
    fn key(&mut self, event: Event<'_>, unix_millis: i64, key: &mut String) -> Result<Result<(), Reason>> {
        key.clear();
        if let Err(reason) = self.naming.bucket(event, unix_millis, key) {
            return Ok(Err(reason));
        }
        match self.file_type.format().map_or(Ok(Admission::Kind(0)), |format| format.admit(event))? {
            Admission::Kind(0) => {}
            Admission::Kind(kind) => _ = write!(key, "\0{kind}"),
            Admission::Refused(reason) => return Ok(Err(reason.into())),
        }
        Ok(Ok(()))
    }

    /// Gives `take` each run of events that share a key, and rejects the events that can have none.
    pub fn for_runs(
        &mut self,
        batch: &Batch,
        recorder: &mut dyn Recorder,
        mut take: impl FnMut(&mut Self, &str, Batch, &mut dyn Recorder) -> Result<()>,
    ) -> Result<()> {
        let admits_all = self.file_type.format().is_none_or(|format| format.admits_all(batch));
        // The first event of a uniform batch answers for all, so the loop looks at no other.
        let step = if admits_all && self.naming.is_uniform(batch) { batch.len().max(1) } else { 1 };
        let unix_millis = self.host.unix_millis();
        // Events from `start` on belong to a run under `run_key`.
        let (mut start, mut run_key, mut key) = (0, String::new(), String::new());
        for (index, event) in batch.iter().enumerate().take(batch.len() / step) {
            let verdict = self.key(event, unix_millis, &mut key)?;
            if verdict.is_ok() && key == run_key {
                continue;
            }
            if start < index {
                take(self, &run_key, batch.slice(start..index), recorder)?;
            }
            start = index;
            match verdict {
                Ok(()) => std::mem::swap(&mut key, &mut run_key),
                Err(reason) => {
                    start += step;
                    batch.slice(index..start).iter().for_each(|event| recorder.reject(event, &reason));
                }
            }
        }
        if start < batch.len() {
            take(self, &run_key, batch.slice(start..batch.len()), recorder)?;
        }
        Ok(())
    }

    /// Writes events that share a key, to as many files as they fill.
    fn write_run(
        &mut self,
        key: &str,
        mut events: Batch,
        now: Duration,
        recorder: &mut dyn Recorder,
    ) -> Result<()> {
        while !events.is_empty() {
            let Some(file) = self.open.get_mut(key) else {
                if let Err(reason) = self.begin_file(key, now)? {
                    events.iter().for_each(|event| recorder.reject(event, &reason));
                    break;
                }
                continue;
            };
            let count = self.rolls.admit(file, &events);
            let rest = events.slice(count..events.len());
            let part = events.slice(0..count);
            if file.would_overflow(part.size()) {
                self.folders.provide([&*file], &self.working.affixes, &*self.storage, recorder)?;
                file.make(&*self.storage)?;
            }
            file.write(&part)?;
            self.pending.wants_append |= file.addition.is_some();
            self.note_write(key, now);
            events = rest;
        }
        Ok(())
    }

    /// Restarts the idle timer of a file that has been written, and rolls it if it is full.
    fn note_write(&mut self, key: &str, now: Duration) {
        let Some(file) = self.open.get_mut(key) else { return };
        self.writes += 1;
        file.last_write = (now, self.writes);
        self.next_expiry = self.next_expiry.min(self.rolls.expiry(file));
        if self.rolls.is_full(file) {
            self.roll(key, now);
            self.last_full = Some(key.to_owned());
        }
    }

    /// The working path and the content of a new file.
    fn new_content(&self, name: &Name) -> Result<(String, Content), String> {
        let path = self.working.path(name)?;
        Ok(match &self.file_type {
            FileType::Events(format) => (path, Content::Events(format.encoder(&self.host))),
            FileType::Rows(layout) => {
                let in_folder = |(address, table)| (format!("{address}{}", split(&name.before).0), table);
                let partition = self.table.clone().map(in_folder);
                let conversion = Conversion { output: path, layout: *layout, last_block: 0, partition };
                (self.working.spool(name)?, Content::Rows(conversion))
            }
        })
    }

    fn trailer(&self) -> &'static [u8] {
        self.file_type.format().map_or(&[], Format::trailer)
    }

    /// Opens a file for `key`, or says why its events can have none.
    fn begin_file(&mut self, key: &str, now: Duration) -> Result<Result<(), Reason>> {
        let bucket = key.split('\0').next().unwrap_or_default();
        let follows = self.last_full.take_if(|full| full == key).is_some();
        let name = self.naming.next(bucket, self.host.unix_millis(), follows);
        let ((working_path, content), name) = match name.and_then(|name| Ok((self.new_content(&name)?, name)))
        {
            Ok(named) => named,
            Err(reason) => return Ok(Err(reason.into())),
        };
        if let Some(depth) = self.naming.fixed_depth()
            && self.folders.is_blocked(split(&name.before).0, depth, &*self.storage)?
        {
            return Ok(Err("a header in its path names a file, where a folder is needed".into()));
        }
        if self.open.len() >= self.rolls.open_files {
            let stalest = self.open.iter().min_by_key(|(_, file)| file.last_write.1);
            if let Some(key) = stalest.map(|(key, _)| key.clone()) {
                self.roll(&key, now);
            }
        }
        self.pending.wants_reservation |= self.working.reserves;
        let reservation =
            if self.working.reserves { Reservation::Wanted { collisions: 0 } } else { Reservation::Never };
        let due = self.rolls.due(self.started, now);
        self.open.insert(key.to_owned(), Draft::new(working_path, name, reservation, content, due));
        Ok(Ok(()))
    }

    fn roll(&mut self, key: &str, now: Duration) {
        self.rolled.extend(self.open.remove(key));
        self.pending.publish_at.get_or_insert(now + PUBLISH_DELAY);
    }

    fn roll_expired(&mut self, now: Duration) {
        if now < self.next_expiry {
            return;
        }
        let expired = self.open.extract_if(.., |_, file| self.rolls.expiry(file) <= now);
        for (_, file) in expired {
            self.rolled.push(file);
            self.pending.publish_at.get_or_insert(now + PUBLISH_DELAY);
        }
        self.next_expiry =
            self.open.values().map(|file| self.rolls.expiry(file)).min().unwrap_or(Duration::MAX);
    }

    /// Runs `on_open` for the open files that `wanted` picks, and with `close` set closes the rolled ones.
    fn for_files(
        &mut self,
        wanted: impl Fn(&Draft) -> bool,
        close: bool,
        recorder: &mut dyn Recorder,
        on_open: impl Fn(&mut Draft, &dyn Storage) -> Result<()> + Sync,
    ) -> Result<()> {
        let (storage, trailer) = (&*self.storage, self.trailer());
        // Readers of a few rolled files need not wait, but many would each hold a socket until closed.
        let counts_as_open = self.rolled.len() <= FEW_FILES;
        let rolled = self.rolled.iter_mut().filter(|file| !file.is_closed());
        let rolled =
            rolled.filter(|file| close || (counts_as_open && wanted(file))).map(|file| (file, close));
        let open = self.open.values_mut().filter(|file| wanted(file)).map(|file| (file, false));
        let files: Vec<_> = rolled.chain(open).collect();
        let drafts = files.iter().map(|(file, _)| &**file);
        self.folders.provide(drafts, &self.working.affixes, storage, recorder)?;
        let work = |(file, close): (&mut Draft, bool)| {
            if close { file.close(storage, trailer) } else { on_open(file, storage) }
        };
        concurrently(storage, files, work).map(drop)
    }

    /// Notes that `bytes` were written, and frees the memory that many files hold between them.
    fn limit_memory(&mut self, bytes: usize, recorder: &mut dyn Recorder) -> Result<()> {
        self.pending.held_bytes += bytes;
        if self.pending.held_bytes <= HELD_BYTES_MAX {
            return Ok(());
        }
        self.pending.held_bytes = 0;
        let holding =
            self.open.values().chain(&self.rolled).filter(|file| file.is_dirty && !file.is_closed());
        if holding.count() <= FEW_FILES {
            return Ok(());
        }
        let empty =
            |file: &mut Draft, storage: &dyn Storage| file.end_block().and_then(|()| file.flush(storage));
        self.for_files(|file| file.is_dirty, true, recorder, empty)
    }

    fn flush(&mut self, now: Duration, recorder: &mut dyn Recorder) -> Result<()> {
        // Nobody reads an addition.
        self.for_files(|file| file.is_unflushed && file.addition.is_none(), false, recorder, Draft::flush)?;
        self.pending.is_unflushed = false;
        let took = self.host.now().saturating_sub(now);
        self.next_flush = if took > QUICK_FLUSH { now + took * 4 } else { now };
        Ok(())
    }
}
