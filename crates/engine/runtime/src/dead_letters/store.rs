//! Putting dead letters into their store, and removing them from it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tailrace_core::channel::{
    Archive, Channel, ChannelContext, DeadLetterAccount, Deposit, Limits, Producer, Proposal, SourceUpdate,
    StreamUpdate, Ticket,
};
use tailrace_core::plan::ChannelNode;
use tailrace_core::source::Cursor;
use tailrace_core::stored::Stored;
use tailrace_core::{Batch, Counts, ErrorKind, Result};

use super::letter::unlabel;
use super::lot;
use super::request::{self, Action, Purpose, Requests, Step};
use super::warnings::Warnings;

/// One channel's dead letters. Its folder is made when the first arrives.
pub struct Store {
    node: ChannelNode,
    pub(crate) context: ChannelContext,
    pub(crate) requests: Requests,
    log: Mutex<Log>,
    /// Those of a reload, which `node` does not have.
    new_limits: Mutex<Option<Limits>>,
    pub(crate) unconfirmed: Mutex<Option<Unconfirmed>>,
    warnings: Mutex<Warnings>,
}

enum Log {
    /// With its counts, once they are known. While an agent runs, no command changes them.
    Closed(Option<DeadLetterAccount>),
    Open(Arc<dyn Archive>),
}

/// Letters that a replay has put back. They stay in the store until those puts are safe.
pub(crate) struct Unconfirmed {
    /// The id of their request.
    pub request: u64,
    pub letters: Vec<std::ops::Range<u64>>,
    /// Where the request goes on.
    pub offset: u64,
    pub puts: Vec<(Weak<dyn Channel>, Ticket)>,
}

/// How many of a lot's events the store has. It is the state of the lot's cursor until the store has all.
#[derive(Serialize, Deserialize)]
struct PartlyStored(usize);

impl Stored for PartlyStored {
    const NAME: &'static str = "position in a lot of dead letters";
    const VERSION: u8 = 1;
}

/// What a put does when the store is at its capacity.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfFull {
    Fail,
    Overfill,
}

impl Store {
    /// Opens nothing yet.
    pub fn new(node: &ChannelNode, context: ChannelContext) -> Self {
        Self {
            node: node.clone(),
            context,
            requests: Requests::of(node),
            log: Mutex::new(Log::Closed(None)),
            new_limits: Mutex::default(),
            unconfirmed: Mutex::default(),
            warnings: Mutex::default(),
        }
    }

    /// Stores the dead letters of a committed checkpoint, unless it already has them.
    pub fn keep(&self, channel_id: u128, sink: &str, checkpoint: u64, proposal: &Proposal) -> Result<()> {
        let Some((index, bodies)) = &proposal.dead_letters else { return Ok(()) };
        // A replay into a memory channel waits for this very sink, so the sink must not wait for it.
        let if_full = if self.unconfirmed.lock().is_some() { IfFull::Overfill } else { IfFull::Fail };
        let events = lot::decode(index, bodies.clone())?;
        self.put(sink, &format!("{channel_id:032x}"), checkpoint, &events, if_full)
    }

    /// Fails if the store is at its capacity. Below that it admits a lot of any size, or one that is larger than
    /// the capacity could never be stored. `who` is the kind of component that must then pause.
    pub(crate) fn check_room(&self, who: &str) -> Result<()> {
        let store = self.opened()?;
        let held = store.status().queued;
        if held == 0 || store.producer("").room(&Batch::of([""])) > 0 {
            return Ok(());
        }
        Err(ErrorKind::DeadLettersFull.retry(format!(
            "the dead-letter store of channel \"{}\" is full, so the {who} pauses; see why with `tailrace \
             dead-letters list`, then make room with `tailrace dead-letters replay`, `export` or `discard`, or \
             raise deadLetterCapacity",
            self.context.name
        )))
    }

    /// Stores those of a lot's dead letters that it does not have yet.
    pub(super) fn put(
        &self,
        sender: &str,
        stream: &str,
        lot: u64,
        batches: &[Batch],
        if_full: IfFull,
    ) -> Result<()> {
        let store = self.opened()?;
        // This also retries a failed write, while which the store admits nothing.
        store.sync()?;
        let producer = store.producer(sender);
        let Cursor { position, state } = cursor(&*producer, stream);
        let stored = if position < lot {
            0
        } else if position == lot && !state.is_empty() {
            PartlyStored::from_bytes(&state)?.0
        } else {
            return Ok(());
        };
        if stored == 0 && if_full == IfFull::Fail {
            self.check_room("sink")?;
        }

        let (total, mut end) = (batches.iter().map(Batch::len).sum::<usize>(), 0);
        for batch in batches {
            let new = batch.slice(stored.saturating_sub(end)..usize::MAX);
            end += batch.len();
            if new.is_empty() {
                continue;
            }
            let state = if end < total { PartlyStored(end).to_bytes()? } else { Vec::new() };
            self.append(&*producer, &deposit(new.clone(), stream, Cursor { position: lot, state }))?;
            let mut warnings = self.warnings.lock();
            for letters in unlabel(0, new) {
                warnings.note(letters);
            }
        }
        self.warn(self.context.host.now());
        store.sync()
    }

    /// Adds a frame to the store's log, whatever its capacity.
    pub(crate) fn append(&self, producer: &dyn Producer, deposit: &Deposit) -> Result<()> {
        if producer.overfill(deposit, Duration::ZERO)?.is_some() {
            return Ok(());
        }
        // No thread writes this log in the background, so its window of unsynced frames fills.
        self.opened()?.sync()?;
        let name = &self.context.name;
        let unwritable =
            || ErrorKind::Other.retry(format!("the dead letters of channel \"{name}\" cannot be written"));
        producer.overfill(deposit, Duration::ZERO)?.map(drop).ok_or_else(unwritable)
    }

    /// Logs the new dead letters whose reason was not logged in the minute before `now`.
    pub(crate) fn warn(&self, now: Duration) {
        let lines = self.warnings.lock().take_due(now);
        for line in lines {
            tracing::warn!(
                kind = ErrorKind::DeadLettered.field(),
                "{line}; see `tailrace dead-letters list`"
            );
        }
    }

    /// Carries out the requests to discard letters, and to remove those that were exported.
    pub fn remove_requested(&self) -> Result<()> {
        for request in self.requests.pending(Purpose::Remove)? {
            let store = self.opened()?;
            let mut steps = request.steps(0)?;
            while let Some(step) = steps.next()? {
                remove(&*store, &step)?;
            }
            store.reclaim()?;
            request::delete(&request.path)?;
        }
        Ok(())
    }

    /// What it holds, and what has left it. It is empty for as long as the store cannot be read.
    pub(crate) fn account(&self) -> DeadLetterAccount {
        match &mut *self.log.lock() {
            Log::Open(store) => DeadLetterAccount::of_store(store.accounts()),
            Log::Closed(known) => {
                if known.is_none() {
                    *known = (self.node.plan.count_dead_letters)(self.context.clone()).ok().map(|it| *it);
                }
                known.clone().unwrap_or_default()
            }
        }
    }

    /// Changes the most letters that it holds. It keeps those that it has.
    pub(crate) fn set_capacity(&self, capacity: u64) -> Result<()> {
        let (log, limits) = (self.log.lock(), Limits { capacity, ..Limits::default() });
        *self.new_limits.lock() = Some(limits);
        if let Log::Open(store) = &*log { store.set_limits(&limits) } else { Ok(()) }
    }

    /// Closes the store if it was opened.
    pub fn close(&self) -> Result<()> {
        self.warn(Duration::MAX);
        let mut log = self.log.lock();
        let Log::Open(store) = &*log else { return Ok(()) };
        let closed = store.close();
        *log = Log::Closed(Some(DeadLetterAccount::of_store(store.accounts())));
        closed
    }

    pub(crate) fn opened(&self) -> Result<Arc<dyn Archive>> {
        let mut log = self.log.lock();
        if let Log::Open(store) = &*log {
            return Ok(store.clone());
        }
        let store: Arc<dyn Archive> = match (self.node.plan.open_dead_letters)(self.context.clone()) {
            // A command that began before the agent started is removing letters.
            Err(error) if error.kind() == ErrorKind::FolderInUse => return Err(error.kind().retry(error)),
            opened => opened?.into(),
        };
        if let Some(limits) = *self.new_limits.lock() {
            store.set_limits(&limits)?;
        }
        *log = Log::Open(store.clone());
        Ok(store)
    }
}

/// Carries out a step if it is a removal. Doing so twice is harmless.
pub(crate) fn remove(store: &dyn Archive, step: &Step) -> Result<()> {
    let Action::Remove { removal, is_of_source } = step.action else { return Ok(()) };
    let account = if is_of_source { DeadLetterAccount::SOURCES } else { DeadLetterAccount::SINKS };
    store.remove(&step.numbers, account, Some(removal.fate()))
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
