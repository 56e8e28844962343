//! One file that is being written.

use std::io::{self, Write};
use std::time::Duration;

use tailrace_core::{Batch, Error, ErrorKind, Result};
use tailrace_formats::Encoder;
use tailrace_storage::{Output, Storage, Synced};

use crate::records::{Addition, Conversion, FileRecord, Name};

/// What a file gathers before it writes. A smaller file is not even made until a flush or a
/// checkpoint, which can then make many at once.
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Draft {
    /// Where the file is made. See [`WorkingNames`](crate::naming::WorkingNames).
    pub working_path: String,
    pub name: Name,
    pub reservation: Reservation,
    /// Where new bytes wait for their commit, once a local file has its final name.
    pub addition: Option<Addition>,
    /// The file itself, while its bytes go to additions. Jobs that wait for a file's writer to close it must see one.
    pub held_open: Option<Box<dyn Output>>,
    /// Whether a checkpoint has covered the file, and so synced its name and recorded it.
    pub is_recorded: bool,
    /// Whether it has events that no checkpoint covers.
    pub is_dirty: bool,
    /// Whether it has events that no flush has passed on.
    pub is_unflushed: bool,
    pub events: u64,
    /// The size of its events' bodies, or of its rows in memory.
    pub body_bytes: u64,
    /// When the roll interval ends.
    pub due: Duration,
    /// When it was last written, and the place of that write among all the sink's.
    pub last_write: (Duration, u64),
    pub content: Content,
    outlet: Outlet,
}

/// What a draft holds.
pub(crate) enum Content {
    /// Events, as they will be published.
    Events(Box<dyn Encoder>),
    /// Blocks of rows: it is the spool of a Parquet or ORC file.
    Rows(Conversion),
}

/// Whether a file is written under its final name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reservation {
    /// No: it gets that name when it is finished.
    Never,
    /// From the next commit on.
    Wanted { collisions: u32 },
    /// It has the name.
    Held,
}

#[derive(Default)]
struct Outlet {
    stage: Stage,
    buffer: Vec<u8>,
    len: u64,
}

#[derive(Default)]
enum Stage {
    #[default]
    Unmade,
    Writing(Box<dyn Output>),
    Closed,
}

impl Draft {
    pub fn new(
        working_path: String,
        name: Name,
        reservation: Reservation,
        content: Content,
        due: Duration,
    ) -> Self {
        Self {
            working_path,
            name,
            reservation,
            addition: None,
            held_open: None,
            is_recorded: false,
            is_dirty: false,
            is_unflushed: false,
            events: 0,
            body_bytes: 0,
            due,
            last_write: Default::default(),
            content,
            outlet: Outlet::default(),
        }
    }

    /// The bytes of the file so far, written or not.
    pub fn len(&self) -> u64 {
        self.outlet.len
    }

    pub fn is_made(&self) -> bool {
        !matches!(self.outlet.stage, Stage::Unmade)
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.outlet.stage, Stage::Closed)
    }

    /// What the channel must know of it, once all its bytes are synced.
    pub fn record(&self, trailer: &[u8]) -> FileRecord {
        let (name, len, reserves) = (self.name.clone(), self.len(), self.reservation != Reservation::Never);
        match &self.content {
            Content::Events(_) => FileRecord::Open { name, reserves, len, trailer: trailer.to_vec() },
            Content::Rows(conversion) => FileRecord::Spool { name, len, conversion: conversion.clone() },
        }
    }

    /// Whether the file should be made before it is given so many bytes.
    pub fn would_overflow(&self, bytes: usize) -> bool {
        !self.is_made() && self.outlet.buffer.len() + bytes > BUFFER_BYTES
    }

    /// Makes the file if need be. Its folder must be on record.
    pub fn make(&mut self, storage: &dyn Storage) -> Result<()> {
        if !self.is_made() {
            let path = self.addition.as_ref().map_or(&self.working_path, |addition| &addition.path);
            self.outlet.stage = Stage::Writing(match self.content {
                Content::Events(_) => storage.create(path)?,
                // A spool that each checkpoint had to close would make tiny files.
                Content::Rows(_) => storage.create_syncable(path)?,
            });
        }
        Ok(())
    }

    pub fn write(&mut self, events: &Batch) -> Result<()> {
        let Content::Events(encoder) = &mut self.content else {
            return Err(ErrorKind::Bug.retry(format!("{} takes only rows", self.working_path)));
        };
        self.is_dirty = true;
        self.is_unflushed = true;
        encoder.write(events, &mut self.outlet).map_err(unwrap_error)
    }

    /// Adds a block to a spool.
    #[cfg(feature = "columnar")]
    pub fn write_block(&mut self, block: &[u8]) -> Result<()> {
        if let Content::Rows(conversion) = &mut self.content {
            conversion.last_block = self.outlet.len;
        }
        self.is_dirty = true;
        self.outlet.write_all(block).map_err(unwrap_error)
    }

    /// Makes the encoder give up what it holds back, at some cost in compression.
    pub fn end_block(&mut self) -> Result<()> {
        match &mut self.content {
            Content::Events(encoder) => encoder.checkpoint(&mut self.outlet).map_err(unwrap_error),
            Content::Rows(_) => Ok(()),
        }
    }

    /// Lets readers see what has been encoded.
    pub fn flush(&mut self, storage: &dyn Storage) -> Result<()> {
        self.drain(storage)?.flush()
    }

    /// Makes every event durable, if need be by closing the file.
    pub fn sync(&mut self, storage: &dyn Storage, trailer: &[u8]) -> Result<()> {
        self.end_block()?;
        if self.has_empty_addition() {
            return Ok(());
        }
        match self.drain(storage)?.sync()? {
            Synced::Done => Ok(()),
            Synced::OnlyByClosing => self.close(storage, trailer),
        }
    }

    /// Makes the file whole and durable.
    pub fn close(&mut self, storage: &dyn Storage, trailer: &[u8]) -> Result<()> {
        self.end_block()?;
        self.outlet.gather(trailer);
        if self.has_empty_addition() {
            self.outlet.stage = Stage::Closed;
            return Ok(());
        }
        self.drain(storage)?;
        match std::mem::replace(&mut self.outlet.stage, Stage::Closed) {
            Stage::Writing(output) => output.close(),
            Stage::Unmade | Stage::Closed => Ok(()),
        }
    }

    /// Notes that the file now has its final name.
    pub fn note_reserved(&mut self) {
        self.reservation = Reservation::Held;
        if let Stage::Writing(output) = &mut self.outlet.stage {
            output.moved(&self.name.path());
        }
    }

    /// Sends later bytes to `addition`. All earlier ones must be committed.
    pub fn continue_in(&mut self, addition: Addition) {
        let stage = std::mem::take(&mut self.outlet.stage);
        if let (None, Stage::Writing(output)) = (self.addition.replace(addition), stage) {
            self.held_open = Some(output);
        }
    }

    /// The addition, unless it is empty.
    pub fn pending_addition(&self) -> Option<&Addition> {
        self.addition.as_ref().filter(|addition| self.len() > addition.at)
    }

    /// An empty addition is never made, since no commit would remove it.
    fn has_empty_addition(&self) -> bool {
        self.addition.is_some() && self.pending_addition().is_none()
    }

    fn drain(&mut self, storage: &dyn Storage) -> Result<&mut dyn Output> {
        self.make(storage)?;
        self.is_unflushed = false;
        let Stage::Writing(output) = &mut self.outlet.stage else {
            return Err(ErrorKind::Bug.retry(format!("{} is already closed", self.working_path)));
        };
        // Taking the buffer frees it, so a quiet file costs no memory.
        output.write(&std::mem::take(&mut self.outlet.buffer))?;
        Ok(&mut **output)
    }
}

impl Outlet {
    fn gather(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
        self.len += bytes.len() as u64;
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.stage {
            Stage::Writing(output) if self.buffer.len() + bytes.len() > BUFFER_BYTES => {
                for part in [&self.buffer, bytes].into_iter().filter(|part| !part.is_empty()) {
                    output.write(part).map_err(io::Error::other)?;
                }
                self.buffer.clear();
                self.len += bytes.len() as u64;
            }
            _ => self.gather(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gets back a storage error that passed through an encoder.
fn unwrap_error(error: io::Error) -> Error {
    error
        .downcast()
        .unwrap_or_else(|other| ErrorKind::from(other.kind()).retry(other).within("cannot encode events"))
}
