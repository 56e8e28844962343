//! The frames that are not yet synced, and writing them out.
//!
//! Appending is arithmetic under the channel's lock; the I/O happens outside it. There is one [`Write`] at
//! a time, and one sync, which covers every frame written before it. A write may go on beside a sync, so a
//! client that waits only for its frame to be written does not wait for the disk.
//!
//! A frame stays in memory until it is synced. After a failed write or sync nothing in the page cache can
//! be trusted, so the next write reopens the segment, cuts it back to what was synced and writes those
//! frames again. A failure thus stalls the channel, and takes nothing back unless the process ends first.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_disk::{Appender, Disk, PendingSync};

use crate::frame::{Address, HEADER_BYTES, Payload};
use crate::segment::{self, PREAMBLE_BYTES};

/// The most unsynced bytes before puts wait.
pub(crate) const WINDOW_BYTES: u64 = 8 << 20;
/// Half the window, so that sources fill one half while the other goes to disk.
const FLUSH_BYTES: u64 = WINDOW_BYTES / 2;
/// What a queued frame costs in memory beside its payload.
const ENTRY_OVERHEAD: u64 = 256;

/// A point between two frames.
#[derive(Debug, Clone)]
pub(crate) struct Position {
    /// How many frames this process has appended before it.
    pub records: u64,
    /// How many events the channel has before it.
    pub events: u64,
    pub segment: u64,
    pub path: Arc<Path>,
    pub offset: u64,
}

struct Entry {
    header: [u8; HEADER_BYTES],
    payload: Payload,
    end: Position,
}

impl Entry {
    fn weight(&self) -> u64 {
        (self.payload.meta.len() + self.payload.body.len()) as u64 + ENTRY_OVERHEAD
    }
}

pub(crate) struct Log {
    channel: u128,
    unsynced: VecDeque<Arc<Entry>>,
    unsynced_bytes: u64,
    pub appended: Position,
    pub written: Position,
    pub synced: Position,
    /// The file at `written`. It is absent before the first write, during one, and after a failure.
    file: Option<Box<dyn Appender>>,
    pub is_writing: bool,
    is_syncing: bool,
}

/// Whether a write is to be followed by a sync. None is, while another sync is under way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syncs {
    Never,
    /// If the log could otherwise not go on: its window is filling, or a new segment waits.
    IfNeeded,
    Always,
}

/// Frames to write without the lock.
pub(crate) struct Write {
    channel: u128,
    entries: Vec<Arc<Entry>>,
    from: Position,
    pub to: Position,
    /// Whether the segment was made since the last sync, so that its name needs one too.
    new_name: bool,
    pub syncs: bool,
    file: Option<Box<dyn Appender>>,
}

/// The sync that follows a [`Write`], also without the lock.
pub(crate) struct Syncing {
    file: PendingSync,
    /// The folder of a new segment.
    dir: Option<PathBuf>,
}

impl Log {
    /// A log whose synced frames end at `end`.
    pub fn new(channel: u128, end: Position) -> Self {
        Self {
            channel,
            unsynced: VecDeque::new(),
            unsynced_bytes: 0,
            appended: end.clone(),
            written: end.clone(),
            synced: end,
            file: None,
            is_writing: false,
            is_syncing: false,
        }
    }

    /// Queues a frame that follows `first_event` events.
    pub fn append(&mut self, payload: Payload, first_event: u64) {
        let Position { segment, offset, .. } = self.appended;
        let header =
            payload.header(first_event, if self.synced.segment == segment { self.synced.offset } else { 0 });
        self.appended.records += 1;
        self.appended.events = header.end_event();
        self.appended.offset += header.frame_len();
        let header = header.encode(Address { channel: self.channel, segment, offset });
        let entry = Entry { header, payload, end: self.appended.clone() };
        self.unsynced_bytes += entry.weight();
        self.unsynced.push_back(Arc::new(entry));
    }

    /// Queues the start of the next segment. It has the summary twice, since every older frame may
    /// be deleted and nothing else could then stand in for a damaged copy.
    pub fn roll(&mut self, path: PathBuf, summary: Payload, events: u64) {
        self.appended.segment += 1;
        (self.appended.path, self.appended.offset) = (path.into(), PREAMBLE_BYTES);
        self.append(summary.clone(), events);
        self.append(summary, events);
    }

    pub fn is_full(&self) -> bool {
        self.unsynced_bytes >= WINDOW_BYTES
    }

    /// Whether another thread is writing or syncing.
    pub fn is_busy(&self) -> bool {
        self.is_writing || self.is_syncing
    }

    /// Picks the next frames to write, if there is anything to do. They go back to [`Self::end_write`].
    pub fn begin_write(&mut self, syncs: Syncs) -> Option<Write> {
        // Without a file the segment would be cut, and the sync under way would vouch for what was cut off.
        if self.is_writing || (self.is_syncing && self.file.is_none()) {
            return None;
        }
        let mut unwritten =
            self.unsynced.range((self.written.records - self.synced.records) as usize..).peekable();
        let is_dirty = self.written.records > self.synced.records;
        // A segment is synced before the next one exists, so only the newest can have a torn tail.
        let segment = match unwritten.peek() {
            Some(next) if !is_dirty => next.end.segment,
            _ => self.written.segment,
        };
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = unwritten.next_if(|entry| entry.end.segment == segment && bytes < FLUSH_BYTES)
        {
            bytes += entry.weight();
            entries.push(entry.clone());
        }
        let syncs = match syncs {
            _ if self.is_syncing => false,
            Syncs::Never => false,
            Syncs::IfNeeded => self.unsynced_bytes >= FLUSH_BYTES || segment < self.appended.segment,
            Syncs::Always => true,
        };
        if entries.is_empty() && !(syncs && is_dirty) {
            return None;
        }
        self.is_writing = true;
        self.is_syncing |= syncs;
        let to = entries.last().map_or(&self.written, |last| &last.end).clone();
        let (from, new_name) = (self.written.clone(), segment > self.synced.segment);
        Some(Write { channel: self.channel, entries, from, to, new_name, syncs, file: self.file.take() })
    }

    /// If the write succeeded and has a sync, that goes back to [`Self::end_sync`].
    pub fn end_write(&mut self, write: Write, failure: Option<&io::Error>) {
        self.is_writing = false;
        if let Some(cause) = failure {
            if write.syncs {
                self.is_syncing = false;
            }
            // Neither of these has harmed what was written. Those frames may be acknowledged, and if they were
            // cut off, writing them again could fail for the same reason.
            if !is_disk_full(cause) && !lacks_descriptors(cause) {
                self.written = self.synced.clone();
            }
        } else if write.from.records == self.written.records {
            (self.file, self.written) = (write.file, write.to);
        }
        // Otherwise a sync failed meanwhile, and these frames follow some that must be written again.
    }

    /// Ends the sync of everything up to `end`.
    pub fn end_sync(&mut self, end: &Position, failure: Option<&io::Error>) {
        self.is_syncing = false;
        if let Some(cause) = failure {
            // Without a descriptor the folder's sync never began, and can simply be tried again.
            if !lacks_descriptors(cause) {
                (self.file, self.written) = (None, self.synced.clone());
            }
        } else if end.records <= self.written.records {
            let covered = self.unsynced.drain(..(end.records - self.synced.records) as usize);
            self.unsynced_bytes -= covered.map(|entry| entry.weight()).sum::<u64>();
            self.synced = end.clone();
        }
        // Otherwise a write failed meanwhile, and its error may have been meant for this sync.
    }
}

pub(crate) fn is_disk_full(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn lacks_descriptors(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

impl Write {
    /// Hands the frames to the system, and returns the sync if one is to follow.
    pub fn run(&mut self, disk: &dyn Disk) -> io::Result<Option<Syncing>> {
        let path = &self.to.path;
        let file = match self.file.take() {
            _ if self.to.segment > self.from.segment => {
                // An earlier attempt may have left a part of it.
                disk.remove(path)?;
                let mut file = disk.create(path)?;
                file.append(&segment::preamble(self.channel))?;
                file
            }
            Some(file) => file,
            None => disk.reopen(path, self.from.offset)?,
        };
        let file = self.file.insert(file);
        for entry in &self.entries {
            file.append(&entry.header)?;
            file.append(&entry.payload.meta)?;
            file.append(&entry.payload.body)?;
        }
        if !self.syncs {
            return file.flush().map(|()| None);
        }
        let dir = if self.new_name { path.parent().map(Path::to_owned) } else { None };
        Ok(Some(Syncing { file: file.begin_sync()?, dir }))
    }
}

impl Syncing {
    pub fn run(self, disk: &dyn Disk) -> io::Result<()> {
        (self.file)()?;
        match self.dir {
            Some(dir) => disk.sync_dir(&dir),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tailrace_disk::SimDisk;

    use super::*;
    use crate::summary::Record;

    /// A log in whose first segment two frames are written and about to be synced, and a third waits.
    fn log_in_a_sync(disk: &SimDisk) -> (Log, Position) {
        let start = Position { records: 0, events: 0, segment: 0, path: Path::new("").into(), offset: 0 };
        let (mut log, payload) = (Log::new(1, start), Record::Closed.payload().unwrap());
        log.roll("/segment".into(), payload.clone(), 0);
        let mut write = log.begin_write(Syncs::Always).unwrap();
        assert!(write.run(disk).unwrap().is_some());
        let end = write.to.clone();
        log.end_write(write, None);
        log.append(payload, 0);
        (log, end)
    }

    fn write_beside_the_sync(log: &mut Log, disk: &SimDisk) -> Write {
        let mut write = log.begin_write(Syncs::Always).unwrap();
        assert!(write.run(disk).unwrap().is_none());
        write
    }

    fn written_and_synced(log: &Log) -> (u64, u64) {
        (log.written.records, log.synced.records)
    }

    #[test]
    fn a_write_goes_on_beside_a_sync_that_does_not_cover_it() {
        let disk = SimDisk::new(1);
        let (mut log, end) = log_in_a_sync(&disk);
        let write = write_beside_the_sync(&mut log, &disk);
        log.end_write(write, None);
        assert_eq!(written_and_synced(&log), (3, 0));
        log.end_sync(&end, None);
        assert_eq!(written_and_synced(&log), (3, 2));
    }

    #[test]
    fn a_write_beside_a_failed_sync_does_not_count() {
        let disk = SimDisk::new(1);
        let (mut log, end) = log_in_a_sync(&disk);
        let write = write_beside_the_sync(&mut log, &disk);
        log.end_sync(&end, Some(&ErrorKind::Other.into()));
        log.end_write(write, None);
        assert_eq!(written_and_synced(&log), (0, 0));
        assert_eq!(log.begin_write(Syncs::Always).unwrap().entries.len(), 3);
    }

    #[test]
    fn a_lack_of_descriptors_takes_back_no_write() {
        let (mut log, end) = log_in_a_sync(&SimDisk::new(1));
        log.end_sync(&end, Some(&io::Error::from_raw_os_error(libc::EMFILE)));
        assert_eq!(written_and_synced(&log), (2, 0));
    }

    #[test]
    fn a_sync_beside_a_failed_write_counts_only_if_the_disk_was_full() {
        for (cause, expected) in [(ErrorKind::Other, (0, 0)), (ErrorKind::StorageFull, (2, 2))] {
            let disk = SimDisk::new(1);
            let (mut log, end) = log_in_a_sync(&disk);
            let write = write_beside_the_sync(&mut log, &disk);
            log.end_write(write, Some(&cause.into()));
            assert!(log.begin_write(Syncs::Never).is_none(), "the segment was reopened under the sync");
            log.end_sync(&end, None);
            assert_eq!(written_and_synced(&log), expected);
        }
    }
}
