//! Carries the events that a source's interceptors reject into the dead letters, exactly once.
//!
//! The dead letters are a log of their own, so no one write can both advance the source's position and add to
//! them. The rejected events therefore go into the same frame as the position, as the cursor of a stream that
//! the source never sees: the outbox. Once that frame is synced they are copied to the dead letters under the
//! cursor's position as their mark, and the cursor is emptied. After a crash the copy is simply tried again.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tailrace_core::channel::{Channel, SourceRecord, StreamUpdate};
use tailrace_core::source::{Cursor, StreamName};
use tailrace_core::stored::Stored;
use tailrace_core::{Batch, ErrorKind, Result};

use super::lot;
use super::store::{IfFull, Store, cursor, deposit};

/// Starts the names of the streams that the runtime keeps among a source's own.
const RUNTIME_STREAM: &str = "(tailrace) ";

pub(crate) fn runtime_stream(name: &str) -> StreamName {
    format!("{RUNTIME_STREAM}{name}")
}

pub(crate) fn is_runtime_stream(name: &str) -> bool {
    name.starts_with(RUNTIME_STREAM)
}

/// Empties what a crash left in a channel's outboxes, also in those of sources that are not configured any more.
pub(crate) fn empty_outboxes(channel: &dyn Channel, store: &Store) -> Result<()> {
    for source in channel.accounts().sources.keys() {
        let mut record = channel.producer(source).stored();
        Outbox::of_source(source).empty(channel, store, &mut record)?;
        Outbox::of_replay(source).empty(channel, store, &mut record)?;
    }
    Ok(())
}

/// An encoded [`lot`].
#[derive(Serialize, Deserialize)]
struct Contents {
    index: Vec<u8>,
    bodies: Bytes,
}

impl Stored for Contents {
    const NAME: &'static str = "outbox of dead letters";
    const VERSION: u8 = 1;
}

/// Holds one lot of rejected events at a time. A source and its replay run side by side, so each has its own.
pub(crate) struct Outbox {
    source: String,
    stream: StreamName,
}

impl Outbox {
    pub fn of_source(source: &str) -> Self {
        Self { source: source.to_owned(), stream: runtime_stream("rejected") }
    }

    pub fn of_replay(source: &str) -> Self {
        Self { source: source.to_owned(), stream: runtime_stream("rejected again") }
    }

    /// The update that puts events into the outbox, which must be empty.
    pub fn fill(
        &self,
        channel: &dyn Channel,
        store: &Store,
        record: &SourceRecord,
        events: &[Batch],
    ) -> Result<(StreamName, StreamUpdate)> {
        // The store can be ahead of a channel that was damaged, or that keeps its events off the disk.
        let stored =
            cursor(&*store.opened()?.producer(&self.source), &self.stream_in_store(channel)).position;
        let last = record.streams.get(&self.stream).map_or(0, |stream| stream.mark).max(stored);
        let (index, bodies) = lot::encode(events)?;
        let state = Contents { index, bodies }.to_bytes()?;
        Ok((self.stream.clone(), StreamUpdate::Cursor(Cursor { position: last + 1, state })))
    }

    /// Moves whatever is in the outbox to the dead letters. `record` is what the channel holds for the source.
    pub fn empty(&self, channel: &dyn Channel, store: &Store, record: &mut SourceRecord) -> Result<()> {
        let Some(stream) = record.streams.get(&self.stream) else { return Ok(()) };
        let Cursor { position, state } = &stream.cursor;
        if state.is_empty() {
            return Ok(());
        }
        let Contents { index, bodies } = Contents::from_bytes(state)?;
        // Were the frame lost in a power cut, the source would read these events and reject them again.
        channel.sync()?;
        let events = lot::decode(&index, bodies)?;
        // The router has checked for room before it filled the outbox.
        store.put(&self.source, &self.stream_in_store(channel), *position, &events, IfFull::Overfill)?;

        let emptied =
            deposit(Batch::default(), &self.stream, Cursor { position: *position, state: Vec::new() });
        if channel.producer(&self.source).overfill(&emptied, Duration::ZERO)?.is_none() {
            let name = &store.context.name;
            return Err(ErrorKind::Other.retry(format!("channel \"{name}\" cannot be written")));
        }
        record.apply(&emptied.update);
        Ok(())
    }

    fn stream_in_store(&self, channel: &dyn Channel) -> String {
        format!("{:032x} {}", channel.id(), self.stream)
    }
}
