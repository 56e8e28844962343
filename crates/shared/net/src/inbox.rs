//! The queue between connection tasks and the source's own thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tailrace_core::source::{Ack, Put};
use tailrace_core::{Batch, BatchBuilder, Error, ErrorKind, Host, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// The most bytes that wait for the source's thread. A larger put is admitted alone.
const CAPACITY_BYTES: usize = 16 << 20;
/// What a put costs besides its events.
const PUT_BYTES: usize = 512;
/// Unacknowledged batches below this size are merged, so that a line does not cost a frame.
const SMALL_BYTES: usize = 16 << 10;
const MERGED_BYTES: usize = 512 << 10;
/// How long an offer waits to be looked at. Flume's clients give up after 20 s, and one that has
/// given up sends the events again, so they must have been withdrawn by then.
const PATIENCE: Duration = Duration::from_secs(10);

/// Where connection tasks leave events, in order. Clones share it.
#[derive(Clone)]
pub struct Inbox(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    room: Arc<Semaphore>,
    host: Arc<dyn Host>,
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    next_number: u64,
}

struct Entry {
    number: u64,
    put: Put,
    _room: OwnedSemaphorePermit,
}

/// Room for one put, so that a task can fill it while holding a lock.
pub struct Room {
    inbox: Inbox,
    permit: OwnedSemaphorePermit,
}

/// The answer to a put that is on its way to the channels.
pub struct Receipt(oneshot::Receiver<Result<()>>);

impl Inbox {
    pub(crate) fn new(host: Arc<dyn Host>) -> Self {
        let room = Arc::new(Semaphore::new(CAPACITY_BYTES));
        Self(Arc::new(Shared { queue: Mutex::default(), changed: Condvar::new(), room, host }))
    }

    /// Queues events that nobody acknowledges. It waits while the channels are full, which
    /// slows a TCP sender down.
    pub async fn send(&self, batch: Batch) -> Result<()> {
        if !batch.is_empty() {
            self.reserve(batch.size()).await?.push(batch.into());
        }
        Ok(())
    }

    /// Like [`send`](Self::send), but returns false at once if there is no room.
    #[must_use = "the caller counts the loss"]
    pub fn try_send(&self, batch: Batch) -> bool {
        let permit = self.0.room.clone().try_acquire_many_owned(cost(batch.size()));
        permit.map(|permit| Room { inbox: self.clone(), permit }.push(batch.into())).is_ok()
    }

    /// Queues a client's batch whole, and returns once it is stored or has been refused because
    /// a channel stayed full.
    pub async fn offer(&self, batch: Batch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let full = || ErrorKind::ChannelFull.retry("the channel is full");
        let deadline = tokio::time::Instant::now() + PATIENCE;
        let refusable_since = Some(self.0.host.now());
        let room =
            tokio::time::timeout_at(deadline, self.reserve(batch.size())).await.map_err(|_| full())??;
        let (ack, mut receipt) = Receipt::new();
        let number = room.push(Put { ack: Some(ack), refusable_since, ..batch.into() });
        match tokio::time::timeout_at(deadline, receipt.outcome()).await {
            Ok(outcome) => outcome,
            Err(_) if self.withdraw(number) => Err(full()),
            Err(_) => receipt.outcome().await,
        }
    }

    /// Waits for room for a batch of this [`size`](Batch::size).
    pub async fn reserve(&self, bytes: usize) -> Result<Room> {
        let permit = self.0.room.clone().acquire_many_owned(cost(bytes)).await.map_err(|_| stopped())?;
        Ok(Room { inbox: self.clone(), permit })
    }

    fn withdraw(&self, number: u64) -> bool {
        let entries = &mut self.0.queue.lock().entries;
        let found = entries.binary_search_by_key(&number, |entry| entry.number);
        found.is_ok_and(|index| entries.remove(index).is_some())
    }

    /// The next put, waiting at most `wait` for one.
    pub(crate) fn take(&self, wait: Duration) -> Option<Put> {
        let deadline = Instant::now() + wait;
        let mut queue = self.0.queue.lock();
        while queue.entries.is_empty() && !self.0.changed.wait_until(&mut queue, deadline).timed_out() {}
        let first = queue.entries.pop_front()?.put;
        let (mut rest, mut bytes) = (Vec::new(), 0);
        while is_mergeable(&first) && bytes < MERGED_BYTES {
            let Some(next) = queue.entries.pop_front_if(|next| is_mergeable(&next.put)) else { break };
            bytes += next.put.batch.size();
            rest.push(next.put.batch);
        }
        drop(queue);
        if rest.is_empty() {
            return Some(first);
        }
        let mut merged = BatchBuilder::default();
        for event in [&first.batch].into_iter().chain(&rest).flat_map(Batch::iter) {
            merged.push_event(event);
        }
        Some(merged.finish().into())
    }

    /// Refuses further puts, and returns how many waiting events no client will send again.
    pub(crate) fn close(&self) -> u64 {
        self.0.room.close();
        let entries = std::mem::take(&mut self.0.queue.lock().entries);
        entries.iter().filter(|entry| entry.put.ack.is_none()).map(|entry| entry.put.batch.len() as u64).sum()
    }
}

impl Room {
    /// Queues a put that waits for room in the channels however long it takes.
    pub fn put(self, put: Put) -> Receipt {
        let (ack, receipt) = Receipt::new();
        self.push(Put { ack: Some(ack), ..put });
        receipt
    }

    fn push(self, put: Put) -> u64 {
        let mut queue = self.inbox.0.queue.lock();
        let number = queue.next_number;
        queue.next_number += 1;
        queue.entries.push_back(Entry { number, put, _room: self.permit });
        self.inbox.0.changed.notify_one();
        number
    }
}

impl Receipt {
    fn new() -> (Ack, Self) {
        let (sender, receiver) = oneshot::channel();
        (Ack::new(move |outcome| drop(sender.send(outcome))), Self(receiver))
    }

    /// Waits until the put is stored or has failed. It may be cancelled, and completes only once.
    pub async fn outcome(&mut self) -> Result<()> {
        (&mut self.0).await.unwrap_or_else(|_| Err(stopped()))
    }
}

fn cost(bytes: usize) -> u32 {
    bytes.saturating_add(PUT_BYTES).min(CAPACITY_BYTES) as u32
}

fn stopped() -> Error {
    ErrorKind::Other.retry("the source stopped before the events were known to be stored")
}

fn is_mergeable(put: &Put) -> bool {
    put.ack.is_none() && put.batch.size() < SMALL_BYTES && put.batch.origin().id_prefix.is_empty()
}
