//! Events that a sink can never deliver.
//!
//! They travel in the sink's intent. Once that commits, and before it is released, they are put into
//! a second channel that no sink takes from, with the checkpoint's number as their mark, so a crash
//! neither loses nor repeats them. A replay moves them back under a mark of its own.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_core::channel::{
    Channel, ChannelContext, Deposit, Proposal, REPLAY_SOURCE as REPLAY, SourceUpdate, StreamUpdate, Ticket,
};
use tailrace_core::plan::{ChannelNode, Opener};
use tailrace_core::source::Cursor;
use tailrace_core::{Batch, BatchBuilder, Context, Counts, Error, Event, Host, Origin, Result};

use crate::port;

/// The headers that a dead letter carries while it is in the store.
const LABELS: [&str; 4] = ["tailrace.sink", "tailrace.reason", "tailrace.rejectedAt", "tailrace.idPrefix"];
/// Holds the number below which dead letters are to be replayed.
const REQUEST_FILE: &str = "tailrace.replay-request";

/// Consecutive dead letters that have everything but the events in common.
#[derive(Debug, Clone)]
pub struct DeadLetters {
    /// The number of the first. Numbers are never used twice.
    pub first: u64,
    /// The sink that rejected them.
    pub sink: String,
    /// Why.
    pub reason: String,
    /// When.
    pub unix_millis: i64,
    /// The events as the sink saw them.
    pub batch: Batch,
}

/// A channel's dead letters, oldest first. It works whether or not an agent is running.
pub fn list(
    name: &str,
    node: &ChannelNode,
    host: Arc<dyn Host>,
) -> Result<impl Iterator<Item = Result<DeadLetters>> + use<>> {
    let stored = (node.plan.read_dead_letters)(port::context(name, node, host))?;
    Ok(stored.flat_map(|found| match found {
        Ok((first, batch)) => unlabel(first, &batch).into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    }))
}

/// Asks the agent to put all of a channel's dead letters back into it, and returns how many there
/// are. A running agent does so within a second, and a stopped one at its next start.
pub fn request_replay(name: &str, node: &ChannelNode, host: Arc<dyn Host>) -> Result<u64> {
    let (mut count, mut end) = (0, 0);
    for letters in list(name, node, host)? {
        let letters = letters?;
        (count, end) = (count + letters.batch.len() as u64, letters.first + letters.batch.len() as u64);
    }
    if count > 0 {
        let path = node.dir().join(REQUEST_FILE);
        std::fs::write(&path, format!("{end}\n")).context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(count)
}

/// The events that a sink has rejected since its last checkpoint.
#[derive(Default)]
pub(crate) struct Rejected(BatchBuilder);

impl Rejected {
    pub fn push(&mut self, event: Event<'_>, sink: &str, reason: &str, unix_millis: i64) {
        let (id, time) = (event.id(), (unix_millis - unix_millis % 1000).to_string());
        self.0.push_event(event);
        let id_prefix = id.rsplit_once(':').map_or("", |(prefix, _)| prefix);
        LABELS
            .iter()
            .zip([sink, reason, &time, id_prefix])
            .for_each(|(name, value)| self.0.header(name, value));
    }

    pub fn len(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn size(&self) -> usize {
        self.0.size()
    }

    pub fn encode(self) -> Result<Option<(Vec<u8>, bytes::Bytes)>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let mut index = Vec::new();
        let bodies = self.0.finish().encode(&mut index)?;
        Ok(Some((index, bodies)))
    }
}

fn unlabel(first: u64, stored: &Batch) -> Vec<DeadLetters> {
    let labels = |event: Event<'_>| LABELS.map(|name| event.header(name).unwrap_or_default().into_owned());
    let events: Vec<_> = stored.iter().map(|event| (labels(event), event)).collect();
    let mut next = first;
    let letters = |run: &[([String; 4], Event<'_>)]| {
        let [sink, reason, time, id_prefix] = run[0].0.clone();
        let mut builder = BatchBuilder::default();
        builder.origin(Origin { id_prefix, ..Origin::default() });
        run.iter().for_each(|(_, event)| builder.push_event(*event));
        let batch = builder.finish().without_headers(|name| LABELS.contains(&name));
        next += run.len() as u64;
        DeadLetters {
            first: next - run.len() as u64,
            sink,
            reason,
            unix_millis: time.parse().unwrap_or(0),
            batch,
        }
    };
    events.chunk_by(|a, b| a.0 == b.0).map(letters).collect()
}

/// One channel's dead letters. Its folder is made when the first arrives.
pub struct Store {
    open: Opener<ChannelContext, dyn Channel>,
    context: ChannelContext,
    request: PathBuf,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    channel: Option<Box<dyn Channel>>,
    /// The last put of a replay, whose letters stay in the store until it is safe.
    replayed: Option<Ticket>,
    last_warning: Option<Duration>,
}

impl Store {
    /// Opens nothing yet.
    pub fn new(node: &ChannelNode, context: ChannelContext) -> Self {
        let (open, request) = (node.plan.open_dead_letters.clone(), node.dir().join(REQUEST_FILE));
        Self { open, context, request, inner: Mutex::default() }
    }

    /// Stores the dead letters of a committed checkpoint, unless it already has them.
    pub fn keep(&self, channel_id: u128, sink: &str, checkpoint: u64, proposal: &Proposal) -> Result<()> {
        let Some((index, bodies)) = &proposal.dead_letters else { return Ok(()) };
        let Inner { channel, replayed, last_warning } = &mut *self.inner.lock();
        let store = self.opened(channel)?;
        let stream = format!("{channel_id:032x}");
        // This also retries a failed write, while which the store admits nothing.
        store.sync()?;
        if mark(store, sink, &stream) >= checkpoint {
            return Ok(());
        }
        let deposit = deposit(Batch::decode(index, bodies.clone())?, stream, checkpoint);
        // A replay into a memory channel waits for this very sink, so the sink must not wait for it.
        let stored = match replayed {
            Some(_) => store.overfill(sink, &deposit, Duration::ZERO),
            None => store.put(sink, &deposit, Duration::ZERO),
        };
        if stored?.is_none() {
            return Err(Error::retry(format!(
                "the dead-letter store of channel \"{}\" is full, so the sink pauses; see why with `tailrace \
                 dead-letters list`, then mend the cause and replay them, or raise deadLetterCapacity",
                self.context.name
            )));
        }
        let now = self.context.host.now();
        if last_warning.is_none_or(|last| now >= last + Duration::from_secs(60)) {
            *last_warning = Some(now);
            let reason = deposit.batch.get(0).and_then(|event| event.header(LABELS[1])).unwrap_or_default();
            let (new, held) = (deposit.batch.len(), store.status().queued);
            tracing::warn!(
                "{new} events became dead letters ({reason}); `tailrace dead-letters list` shows all {held}"
            );
        }
        store.sync()
    }

    /// Does what it can of a requested replay without waiting, and returns whether some is left.
    pub(crate) fn replay_into(&self, target: &dyn Channel) -> Result<bool> {
        let shown = self.request.display();
        let end = match std::fs::read_to_string(&self.request) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            text => text.context(|| format!("cannot read {shown}"))?,
        };
        // Without its line end the request is still being written.
        let Some(end) = end.strip_suffix('\n').and_then(|end| end.parse().ok()) else { return Ok(false) };
        let is_unfinished = self.replay_below(end, target)?;
        if !is_unfinished {
            std::fs::remove_file(&self.request).context(|| format!("cannot remove {shown}"))?;
            tracing::info!("the dead letters of channel \"{}\" are back in it", self.context.name);
        }
        Ok(is_unfinished)
    }

    fn replay_below(&self, end: u64, target: &dyn Channel) -> Result<bool> {
        let Inner { channel, replayed, .. } = &mut *self.inner.lock();
        let store = self.opened(channel)?;
        let stream = format!("{:032x}", store.id());
        loop {
            if let Some(ticket) = *replayed {
                target.sync()?;
                if !target.is_safe(ticket) {
                    return Ok(true);
                }
                store.release(REPLAY, Counts::new())?;
                *replayed = None;
                store.sync()?;
                store.maintain(Duration::ZERO)?;
            }
            // Look at the oldest letters, then take as many of them as the target has.
            let oldest = store.take(REPLAY, usize::MAX, Duration::ZERO)?.unwrap_or_default();
            let first = store.next_checkpoint(REPLAY).spans.first().map_or(end, |span| span.start);
            store.rollback(REPLAY);
            let oldest = oldest.slice(0..end.saturating_sub(first) as usize);
            if oldest.is_empty() {
                return Ok(false);
            }
            let held = mark(target, REPLAY, &stream).saturating_sub(first) as usize;
            let mut moved = held.min(oldest.len());
            for letters in unlabel(first + moved as u64, &oldest.slice(moved..usize::MAX)) {
                let count = letters.batch.len();
                let deposit = deposit(letters.batch, stream.clone(), letters.first + count as u64);
                // A full store pauses the sink, which fills the channel, so room might never come.
                if target.overfill(REPLAY, &deposit, Duration::ZERO)?.is_none() {
                    break;
                }
                moved += count;
            }
            if moved == 0 {
                return Ok(true);
            }
            *replayed = store.take(REPLAY, moved, Duration::ZERO)?.map(|_| target.latest());
        }
    }

    /// Closes the store if it was opened.
    pub fn close(&self) -> Result<()> {
        self.inner.lock().channel.take().map_or(Ok(()), |store| store.close())
    }

    fn opened<'a>(&self, slot: &'a mut Option<Box<dyn Channel>>) -> Result<&'a dyn Channel> {
        let channel = slot.take().map_or_else(|| (self.open)(self.context.clone()), Ok)?;
        Ok(&**slot.insert(channel))
    }
}

fn mark(channel: &dyn Channel, source: &str, stream: &str) -> u64 {
    channel.source(source).and_then(|record| Some(record.streams.get(stream)?.mark)).unwrap_or(0)
}

fn deposit(batch: Batch, stream: String, position: u64) -> Deposit {
    let streams = vec![(stream, StreamUpdate::Cursor(Cursor { position, state: Vec::new() }))];
    Deposit { batch, update: SourceUpdate { streams, counts: Counts::new() } }
}
