//! Putting dead letters into their store.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_core::channel::{Channel, ChannelContext, Deposit, Proposal, SourceUpdate, StreamUpdate};
use tailrace_core::plan::{ChannelNode, Opener};
use tailrace_core::source::Cursor;
use tailrace_core::{Batch, Counts, Error, Result};

use super::replay::Unconfirmed;
use super::{REASON_LABEL, REQUEST_FILE};

/// One channel's dead letters. Its folder is made when the first arrives.
pub struct Store {
    open: Opener<ChannelContext, dyn Channel>,
    pub(super) context: ChannelContext,
    pub(super) request: PathBuf,
    channel: Mutex<Option<Arc<dyn Channel>>>,
    /// The last puts of a replay, whose letters stay in the store until they are safe.
    pub(super) unconfirmed: Mutex<Option<Unconfirmed>>,
    last_warning: Mutex<Option<Duration>>,
}

/// What a put does when the store is at its capacity.
#[derive(Clone, Copy)]
enum IfFull {
    Fail,
    Overfill,
}

impl Store {
    /// Opens nothing yet.
    pub fn new(node: &ChannelNode, context: ChannelContext) -> Self {
        Self {
            open: node.plan.open_dead_letters.clone(),
            context,
            request: node.dir().join(REQUEST_FILE),
            channel: Mutex::default(),
            unconfirmed: Mutex::default(),
            last_warning: Mutex::default(),
        }
    }

    /// Stores the dead letters of a committed checkpoint, unless it already has them.
    pub fn keep(&self, channel_id: u128, sink: &str, checkpoint: u64, proposal: &Proposal) -> Result<()> {
        let Some((index, bodies)) = &proposal.dead_letters else { return Ok(()) };
        // A replay into a memory channel waits for this very sink, so the sink must not wait for it.
        let if_full = if self.unconfirmed.lock().is_some() { IfFull::Overfill } else { IfFull::Fail };
        let events = Batch::decode(index, bodies.clone())?;
        self.put(sink, &format!("{channel_id:032x}"), checkpoint, events, if_full)
    }

    /// Fails if a source must pause before it rejects these events.
    pub(crate) fn check_room(&self, events: &Batch) -> Result<()> {
        let store = self.opened()?;
        if store.status().queued > 0 && store.room(events) < events.len() {
            return Err(self.full("source"));
        }
        Ok(())
    }

    /// Stores a lot of a source's dead letters, unless it already has them. They have [room](Self::check_room).
    pub(crate) fn keep_from_source(&self, source: &str, stream: &str, lot: u64, events: Batch) -> Result<()> {
        self.put(source, stream, lot, events, IfFull::Overfill)
    }

    /// The number of the last lot that was stored from a stream, or 0.
    pub(crate) fn last_lot(&self, sender: &str, stream: &str) -> Result<u64> {
        Ok(cursor(&*self.opened()?, sender, stream).position)
    }

    fn put(&self, sender: &str, stream: &str, lot: u64, events: Batch, if_full: IfFull) -> Result<()> {
        let store = self.opened()?;
        // This also retries a failed write, while which the store admits nothing.
        store.sync()?;
        if self.last_lot(sender, stream)? >= lot {
            return Ok(());
        }
        let deposit = deposit(events, stream, Cursor { position: lot, state: Vec::new() });
        let stored = match if_full {
            IfFull::Fail => store.put(sender, &deposit, Duration::ZERO)?.ok_or_else(|| self.full("sink")),
            IfFull::Overfill => store.overfill(sender, &deposit, Duration::ZERO)?.ok_or_else(|| {
                Error::retry(format!(
                    "the dead letters of channel \"{}\" cannot be written",
                    self.context.name
                ))
            }),
        };
        stored?;
        self.warn_of(&deposit.batch, store.status().queued);
        store.sync()
    }

    fn full(&self, who: &str) -> Error {
        Error::retry(format!(
            "the dead-letter store of channel \"{}\" is full, so the {who} pauses; see why with `tailrace \
             dead-letters list`, then mend the cause and replay them, or raise deadLetterCapacity",
            self.context.name
        ))
    }

    /// Logs new dead letters, at most once a minute.
    fn warn_of(&self, events: &Batch, held: u64) {
        let now = self.context.host.now();
        let mut last_warning = self.last_warning.lock();
        if last_warning.is_none_or(|last| now >= last + Duration::from_secs(60)) {
            *last_warning = Some(now);
            let reason = events.get(0).and_then(|event| event.header(REASON_LABEL)).unwrap_or_default();
            let new = events.len();
            tracing::warn!(
                "{new} events became dead letters ({reason}); `tailrace dead-letters list` shows all {held}"
            );
        }
    }

    /// Closes the store if it was opened.
    pub fn close(&self) -> Result<()> {
        self.channel.lock().take().map_or(Ok(()), |store| store.close())
    }

    pub(super) fn opened(&self) -> Result<Arc<dyn Channel>> {
        let mut slot = self.channel.lock();
        if let Some(channel) = &*slot {
            return Ok(channel.clone());
        }
        Ok(slot.insert((self.open)(self.context.clone())?.into()).clone())
    }
}

/// What a channel holds for one of a sender's streams.
pub(super) fn cursor(channel: &dyn Channel, sender: &str, stream: &str) -> Cursor {
    let found = channel.source(sender).and_then(|mut record| record.streams.remove(stream));
    found.unwrap_or_default().cursor
}

pub(super) fn deposit(batch: Batch, stream: &str, cursor: Cursor) -> Deposit {
    let streams = vec![(stream.to_owned(), StreamUpdate::Cursor(cursor))];
    Deposit { batch, update: SourceUpdate { streams, counts: Counts::default() } }
}
