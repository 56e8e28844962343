//! Putting dead letters into their store.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_core::channel::{
    Channel, ChannelContext, Deposit, Lease, Producer, Proposal, SourceUpdate, StreamUpdate, Ticket,
};
use tailrace_core::plan::{ChannelNode, Opener};
use tailrace_core::source::Cursor;
use tailrace_core::{Batch, Counts, Error, ErrorKind, Result};

use super::{REASON_LABEL, REQUEST_FILE};

/// One channel's dead letters. Its folder is made when the first arrives.
pub struct Store {
    open: Opener<ChannelContext, dyn Channel>,
    pub(crate) context: ChannelContext,
    pub(crate) request: PathBuf,
    channel: Mutex<Option<Arc<dyn Channel>>>,
    pub(crate) unconfirmed: Mutex<Option<Unconfirmed>>,
    last_warning: Mutex<Option<Duration>>,
}

/// Letters that a replay has put back. They stay in the store until those puts are safe.
pub(crate) struct Unconfirmed {
    pub letters: Box<dyn Lease>,
    pub puts: Vec<(Weak<dyn Channel>, Ticket)>,
}

/// What a put does when the store is at its capacity.
#[derive(Clone, Copy)]
pub(super) enum IfFull {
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
    pub(crate) fn check_room(&self, source: &str, events: &Batch) -> Result<()> {
        let store = self.opened()?;
        if store.status().queued > 0 && store.producer(source).room(events) < events.len() {
            return Err(self.full("source"));
        }
        Ok(())
    }

    /// Stores a lot of dead letters, unless it already has them.
    pub(super) fn put(
        &self,
        sender: &str,
        stream: &str,
        lot: u64,
        events: Batch,
        if_full: IfFull,
    ) -> Result<()> {
        let store = self.opened()?;
        // This also retries a failed write, while which the store admits nothing.
        store.sync()?;
        let producer = store.producer(sender);
        if cursor(&*producer, stream).position >= lot {
            return Ok(());
        }
        let deposit = deposit(events, stream, Cursor { position: lot, state: Vec::new() });
        let name = &self.context.name;
        let unwritable =
            || ErrorKind::Other.retry(format!("the dead letters of channel \"{name}\" cannot be written"));
        match if_full {
            IfFull::Fail => producer.put(&deposit, Duration::ZERO)?.ok_or_else(|| self.full("sink"))?,
            IfFull::Overfill => producer.overfill(&deposit, Duration::ZERO)?.ok_or_else(unwritable)?,
        };
        self.warn_of(&deposit.batch, store.status().queued);
        store.sync()
    }

    fn full(&self, who: &str) -> Error {
        ErrorKind::DeadLettersFull.retry(format!(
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
                kind = ErrorKind::DeadLettered.field(),
                "{new} events became dead letters ({reason}); `tailrace dead-letters list` shows all {held}"
            );
        }
    }

    /// Closes the store if it was opened.
    pub fn close(&self) -> Result<()> {
        // Their lease would keep the store's folder locked.
        *self.unconfirmed.lock() = None;
        self.channel.lock().take().map_or(Ok(()), |store| store.close())
    }

    pub(crate) fn opened(&self) -> Result<Arc<dyn Channel>> {
        let mut slot = self.channel.lock();
        if let Some(channel) = &*slot {
            return Ok(channel.clone());
        }
        Ok(slot.insert((self.open)(self.context.clone())?.into()).clone())
    }
}

/// What a channel holds for one of a sender's streams.
pub(crate) fn cursor(producer: &dyn Producer, stream: &str) -> Cursor {
    producer.stored().streams.remove(stream).unwrap_or_default().cursor
}

/// Events with the cursor of one stream.
pub(crate) fn deposit(batch: Batch, stream: &str, cursor: Cursor) -> Deposit {
    let streams = vec![(stream.to_owned(), StreamUpdate::Cursor(cursor))];
    Deposit { batch, update: SourceUpdate { streams, counts: Counts::default() } }
}
