//! The receiving side of a hop.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tailrace_core::source::{Cursor, Positions, Progress, Put, SourceContext, StreamName};
use tailrace_core::stored::Stored;
use tailrace_core::{Host, Repeat, Result};
use tailrace_net::{Intake, Reader, Receipt, Stream};
use tokio::sync::oneshot;

use super::message::{Arrival, Message};
use crate::frame::{Framing, Scan};
use crate::wire::invalid;

/// Beyond this many streams, those that were used longest ago are forgotten.
const MOST_STREAMS: usize = 50_000;
/// Reading pauses at this many unanswered calls.
const MOST_UNANSWERED: usize = 256;
/// Bounds the receipts of a call that is made of very many tiny runs.
const MOST_RECEIPTS: usize = 4096;

/// When a stream last brought events, in milliseconds since 1970.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct LastUse(i64);

impl Stored for LastUse {
    const NAME: &'static str = "avro source cursor";
    const VERSION: u8 = 1;
}

/// The streams of one source.
pub struct Receiver {
    table: Mutex<Table>,
    host: Arc<dyn Host>,
}

#[derive(Default)]
struct Table {
    streams: HashMap<StreamName, Entry>,
    /// Forgotten streams, which the next put retires.
    ended: Vec<StreamName>,
}

#[derive(Default)]
struct Entry {
    /// Everything below has been queued. `None` until the stream is announced.
    position: Option<u64>,
    used_millis: i64,
    attachments: usize,
    has_successor: bool,
    /// Dropping it ends the latest connection. A sender has one at a time, so when it attaches again
    /// the old one is dead, and would otherwise hold memory for as long as the channel is full.
    _fence: Option<oneshot::Sender<()>>,
}

/// One connection's hold on a stream.
struct Attachment<'a> {
    receiver: &'a Receiver,
    name: StreamName,
    fenced: oneshot::Receiver<()>,
}

/// A call that is answered once all its puts are stored.
struct Unanswered {
    serial: u32,
    receipts: VecDeque<Receipt>,
}

impl Receiver {
    pub fn new(context: &SourceContext) -> Result<Self> {
        let mut table = Table::default();
        for (name, cursor) in &context.resume {
            let LastUse(used_millis) = LastUse::from_bytes(&cursor.state)?;
            let entry = Entry { position: Some(cursor.position), used_millis, ..Entry::default() };
            table.streams.insert(name.clone(), entry);
        }
        Ok(Self { table: Mutex::new(table), host: context.host.clone() })
    }

    /// Serves a sender from the end of the handshake on.
    pub async fn serve(
        &self,
        mut reader: Reader<Stream>,
        intake: &Intake,
        frame_limit: usize,
    ) -> io::Result<()> {
        let mut attachment: Option<Attachment<'_>> = None;
        let mut unanswered = VecDeque::new();
        let mut scan = Scan::new(Framing::Avro, frame_limit);
        let mut is_reading = true;
        while is_reading || !unanswered.is_empty() {
            let may_read = is_reading && unanswered.len() < MOST_UNANSWERED;
            tokio::select! {
                biased;
                () = fenced(&mut attachment) => break,
                (serial, outcome) = next_answer(&mut unanswered) => {
                    let reason = outcome.as_ref().err().map(ToString::to_string).unwrap_or_default();
                    reader.reply(&Framing::Avro.wrap(serial, &[reason.as_bytes()])).await?;
                    outcome.map_err(io::Error::other)?;
                    continue;
                }
                is_whole = scan.receive(&mut reader), if may_read => is_reading = is_whole?,
            }
            if !is_reading {
                continue;
            }
            let frame = scan.frame(reader.buffered())?;
            let mut call = Unanswered { serial: frame.serial, receipts: VecDeque::new() };
            match Message::read(&frame.payload)? {
                Message::Attach { stream, succeeds } => {
                    // First, so that a stream this connection resent can be forgotten as it is succeeded.
                    drop(attachment.take());
                    attachment = Some(self.attach(stream, succeeds));
                }
                Message::Events(mut runs) => {
                    let Attachment { name, fenced, .. } =
                        attachment.as_mut().ok_or_else(|| invalid("events came before their stream"))?;
                    while let Some(arrival) = runs.next()? {
                        tokio::select! {
                            biased;
                            _ = &mut *fenced => return Ok(()),
                            receipt = self.put(name, arrival, intake) => {
                                call.receipts.push_back(receipt.map_err(io::Error::other)?);
                            }
                        }
                        if call.receipts.len() > MOST_RECEIPTS {
                            call.await_receipts(MOST_RECEIPTS / 2).await.map_err(io::Error::other)?;
                        }
                    }
                }
            }
            let bytes = frame.bytes;
            reader.consume(bytes);
            unanswered.push_back(call);
            scan = Scan::new(Framing::Avro, frame_limit);
        }
        Ok(())
    }

    fn attach(&self, stream: u128, succeeds: u128) -> Attachment<'_> {
        let [name, predecessor] = [stream, succeeds].map(|id| format!("{id:032x}"));
        let (fence, fenced) = oneshot::channel();
        let mut table = self.table.lock();
        table.ended.retain(|ended| *ended != name);
        let entry = table.streams.entry(name.clone()).or_default();
        entry.attachments += 1;
        entry._fence = Some(fence);
        if let Some(entry) = table.streams.get_mut(&predecessor) {
            entry.has_successor = true;
            table.forget_if_over(&predecessor);
        }
        table.sweep();
        Attachment { receiver: self, name, fenced }
    }

    /// Queues the part of a run that is new. Positions may jump, where the sender handed events to
    /// another sink or lost them.
    async fn put(&self, name: &str, arrival: Arrival, intake: &Intake) -> Result<Receipt> {
        let Arrival { position, batch, weight } = arrival;
        let now = self.host.unix_millis();
        let state = LastUse(now).to_bytes()?;
        let cursor = |position| Cursor { position, state: state.clone() };
        if self.table.lock().streams.get(name).is_none_or(|entry| entry.position.is_none()) {
            let room = intake.inbox().reserve(0).await?;
            self.table.lock().streams.entry(name.to_owned()).or_default().position.get_or_insert_with(|| {
                room.put(Put { cursors: vec![(name.to_owned(), cursor(0))], ..Put::default() });
                0
            });
        }

        let room = intake.inbox().reserve(weight).await?;
        // Under the lock, so that puts from two connections reach the inbox in the order of positions.
        let mut table = self.table.lock();
        let retired = std::mem::take(&mut table.ended);
        let entry = table.streams.entry(name.to_owned()).or_default();
        let reached = entry.position.unwrap_or(0);
        let repeats = reached.saturating_sub(position).min(batch.len() as u64);
        let end = reached.max(position + batch.len() as u64);
        (entry.position, entry.used_millis) = (Some(end), now);
        // If it goes on, then the successor was a clone's.
        entry.has_successor &= end == reached;
        intake.tally().add(Repeat::Ignored, repeats);
        // Even a put with nothing new is queued: its answer follows the sync of the first copy.
        let batch = batch.slice(repeats as usize..batch.len());
        let positions = Positions::From(end - batch.len() as u64);
        let progress = Some(Progress { stream: name.to_owned(), positions, end: cursor(end) });
        Ok(room.put(Put { batch, progress, retired, ..Put::default() }))
    }
}

impl Table {
    fn forget_if_over(&mut self, name: &str) {
        let is_over =
            |entry: &Entry| entry.attachments == 0 && (entry.has_successor || entry.position.is_none());
        if self.streams.get(name).is_some_and(is_over) {
            self.forget(name);
        }
    }

    fn forget(&mut self, name: &str) {
        if self.streams.remove(name).is_some_and(|entry| entry.position.is_some()) {
            self.ended.push(name.to_owned());
        }
    }

    /// Makes room in a crowded table. Age alone forgets nothing: however long a sender stays away, it may
    /// return with a checkpoint in doubt.
    fn sweep(&mut self) {
        if self.streams.len() <= MOST_STREAMS {
            return;
        }
        let idle = self.streams.iter().filter(|(_, entry)| entry.attachments == 0);
        let mut idle: Vec<_> = idle.map(|(name, entry)| (entry.used_millis, name.clone())).collect();
        idle.sort_unstable();
        for (_, name) in idle.iter().take(MOST_STREAMS / 10) {
            self.forget(name);
        }
    }
}

impl Drop for Attachment<'_> {
    fn drop(&mut self) {
        let mut table = self.receiver.table.lock();
        if let Some(entry) = table.streams.get_mut(&self.name) {
            entry.attachments -= 1;
            table.forget_if_over(&self.name);
        }
    }
}

impl Unanswered {
    /// It may be cancelled.
    async fn await_receipts(&mut self, leaving: usize) -> Result<()> {
        while self.receipts.len() > leaving {
            let outcome = self.receipts[0].outcome().await;
            self.receipts.pop_front();
            outcome?;
        }
        Ok(())
    }
}

/// Waits until the oldest call can be answered. It may be cancelled.
async fn next_answer(unanswered: &mut VecDeque<Unanswered>) -> (u32, Result<()>) {
    let Some(call) = unanswered.front_mut() else { return std::future::pending().await };
    let answer = (call.serial, call.await_receipts(0).await);
    unanswered.pop_front();
    answer
}

async fn fenced(attachment: &mut Option<Attachment<'_>>) {
    match attachment {
        Some(attachment) => drop((&mut attachment.fenced).await),
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowded_table_retires_the_idle_streams_that_were_used_longest_ago() {
        let mut table = Table::default();
        for number in 0..=MOST_STREAMS as i64 {
            table.sweep();
            let attachments = usize::from(number == 0);
            let entry = Entry { position: Some(1), used_millis: number, attachments, ..Entry::default() };
            table.streams.insert(number.to_string(), entry);
        }
        assert!(table.ended.is_empty());
        table.sweep();
        assert!(table.ended.into_iter().eq((1..=MOST_STREAMS / 10).map(|number| number.to_string())));
    }

    #[test]
    fn version_1_is_still_read() {
        assert_eq!(LastUse::from_bytes(&[1, 0xd8, 4]).unwrap(), LastUse(300));
    }
}
