//! The frames that are not yet synced, and writing them out.
//!
//! Appending is arithmetic under the channel's lock; the I/O happens outside it, a [`Flush`] at a
//! time, and one sync covers every frame in the flush. A frame stays in memory until it is synced.
//! After a failed write or sync nothing in the page cache can be trusted, so the next flush reopens
//! the segment, cuts it back to what was synced and writes those frames again. A failure thus stalls
//! the channel but never takes back what it has accepted.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_disk::{Appender, Disk};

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
    /// The file at `written`. It is absent before the first flush, during one, and after a failure.
    file: Option<Box<dyn Appender>>,
    flushing: bool,
}

/// I/O to do without the lock.
pub(crate) struct Flush {
    channel: u128,
    entries: Vec<Arc<Entry>>,
    from: Position,
    pub to: Position,
    /// Whether the segment was made since the last sync, so that its name needs one too.
    new_name: bool,
    pub sync: bool,
    file: Option<Box<dyn Appender>>,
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
            flushing: false,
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

    pub fn is_flushing(&self) -> bool {
        self.flushing
    }

    /// Claims the next piece of I/O, if there is any. The result goes back to [`Self::end_flush`].
    pub fn begin_flush(&mut self, sync: bool) -> Option<Flush> {
        if self.flushing {
            return None;
        }
        let mut unwritten =
            self.unsynced.range((self.written.records - self.synced.records) as usize..).peekable();
        let is_dirty = self.written.records > self.synced.records;
        // A segment is synced before the next one exists, so only the newest can have a torn tail.
        let segment =
            unwritten.peek().filter(|_| !is_dirty).map_or(self.written.segment, |next| next.end.segment);
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = unwritten.next_if(|entry| entry.end.segment == segment && bytes < FLUSH_BYTES)
        {
            bytes += entry.weight();
            entries.push(entry.clone());
        }
        let sync = sync || self.is_full() || segment < self.appended.segment;
        if entries.is_empty() && !(sync && is_dirty) {
            return None;
        }
        self.flushing = true;
        let to = entries.last().map_or(&self.written, |last| &last.end).clone();
        let (from, new_name) = (self.written.clone(), segment > self.synced.segment);
        Some(Flush { channel: self.channel, entries, from, to, new_name, sync, file: self.file.take() })
    }

    pub fn end_flush(&mut self, flush: Flush, succeeded: bool) {
        self.flushing = false;
        if !succeeded {
            self.written = self.synced.clone();
            return;
        }
        (self.file, self.written) = (flush.file, flush.to);
        if flush.sync {
            let covered = self.unsynced.drain(..(self.written.records - self.synced.records) as usize);
            self.unsynced_bytes -= covered.map(|entry| entry.weight()).sum::<u64>();
            self.synced = self.written.clone();
        }
    }
}

impl Flush {
    pub fn run(&mut self, disk: &dyn Disk) -> io::Result<()> {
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
        if !self.sync {
            return file.flush();
        }
        file.sync()?;
        match path.parent() {
            Some(dir) if self.new_name => disk.sync_dir(dir),
            _ => Ok(()),
        }
    }
}
