//! Taking dead letters out of their store again.
//!
//! Those of a sink go back into the channel. Those of a source have not passed all its interceptors, so they
//! must never go straight into a channel: a router of their own takes them through the rest of the interceptors
//! and the selector. Each channel records the number of the last letter that it got, and the letters leave the
//! store only once they are safe in all, so a crash neither loses nor repeats them.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_core::channel::{Channel, Lease, REPLAY_SOURCE as REPLAY, Resumed, Ticket};
use tailrace_core::plan::SourceNode;
use tailrace_core::source::{Cursor, Positions, Progress, Put};
use tailrace_core::stored::Stored;
use tailrace_core::{Batch, BatchBuilder, Context, Counts, ErrorKind, Result, Tally};

use crate::dead_letters::{
    CAUSE_HEADER, ROUTE_LABELS, Rejecter, Unconfirmed, cursor, deposit, runtime_stream, unlabel,
};
use crate::router::Router;
use crate::{OpenChannel, Pipeline};

/// The store's own stream, for letters that go back to its end.
const KEPT_STREAM: &str = "kept";
/// How much is moved before waiting for it to be safe. It goes into a channel even beyond its capacity.
const ROUND_BYTES: usize = 1 << 20;

/// The parts of an agent that a replay can send events through.
pub struct Flows<'a> {
    /// The sources by name.
    pub sources: BTreeMap<&'a str, &'a SourceNode>,
    /// The open channels by name.
    pub channels: BTreeMap<&'a str, &'a Arc<OpenChannel>>,
}

/// The puts that must be safe before their letters leave the store.
type Puts = Vec<(Weak<dyn Channel>, Ticket)>;

/// The number of the letter after the last that a channel got back. It is the state of the replay's cursor, whose
/// position counts those letters for the ledger. A cursor without a state got every letter below its position.
#[derive(Serialize, Deserialize)]
struct NextLetter(u64);

impl Stored for NextLetter {
    const NAME: &'static str = "replay position";
    const VERSION: u8 = 1;
}

impl Flows<'_> {
    /// Does what it can of the requested replays without waiting, and returns whether some is left.
    pub fn replay_dead_letters(&self) -> Result<bool> {
        let mut is_unfinished = false;
        for channel in self.channels.values() {
            is_unfinished |= self.replay_requested(channel)?;
        }
        Ok(is_unfinished)
    }

    fn replay_requested(&self, home: &Arc<OpenChannel>) -> Result<bool> {
        let request = &home.dead_letters.request;
        let shown = request.display();
        let end = match std::fs::read_to_string(request) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            text => text.context(|| format!("cannot read {shown}"))?,
        };
        // Without its line end the request is still being written.
        let Some(end) = end.strip_suffix('\n').and_then(|end| end.parse().ok()) else { return Ok(false) };
        let store = home.dead_letters.opened()?;
        let mut replay = Replay { flows: self, home, store: &*store, router: None, kept: BTreeMap::new() };
        let is_unfinished = replay.run_below(end)?;
        for (source, count) in replay.kept {
            tracing::warn!(
                "{count} dead letters stay in the store: they have yet to pass the interceptors of source \
                 \"{source}\", and there is no such source; put it back and replay them again"
            );
        }
        if !is_unfinished {
            std::fs::remove_file(request).context(|| format!("cannot remove {shown}"))?;
            tracing::info!("the dead letters of channel \"{}\" are replayed", home.name);
        }
        Ok(is_unfinished)
    }
}

/// One turn of the replay of one channel's dead letters.
struct Replay<'a> {
    flows: &'a Flows<'a>,
    home: &'a Arc<OpenChannel>,
    store: &'a dyn Channel,
    /// The router of the last letters from a source. The next are likely to need the same.
    router: Option<(Rejecter, Router)>,
    /// How many letters stay in the store, by the source that they lack.
    kept: BTreeMap<String, usize>,
}

impl Replay<'_> {
    /// Returns whether some letters below `end` are left.
    fn run_below(&mut self, end: u64) -> Result<bool> {
        let stream = runtime_stream(&format!("replay of {:032x}", self.store.id()));
        loop {
            if !self.release_confirmed()? {
                return Ok(true);
            }
            // Look at the oldest letters, then take as many of them as their channels have.
            let (first, oldest) = self.oldest()?;
            let oldest = oldest.slice(0..end.saturating_sub(first) as usize);
            if oldest.is_empty() {
                return Ok(false);
            }
            let mut puts = Puts::new();
            let mut moved = 0;
            for letters in unlabel(first, &oldest, &ROUTE_LABELS) {
                let count = letters.batch.len();
                let events = letters.batch.without_headers(|name| name == CAUSE_HEADER);
                let is_moved = match &letters.by {
                    Rejecter::Sink(_) => self.put_back(letters.first, &events, &mut puts)?,
                    Rejecter::Source { name, .. } => match self.router_for(&letters.by)? {
                        Some(router) => route(router, &stream, letters.first, events, &mut puts)?,
                        None => self.keep(name, letters.first, &oldest.slice(moved..moved + count))?,
                    },
                };
                if !is_moved {
                    // A router that still has a put in hand can take no other.
                    self.router = None;
                    break;
                }
                moved += count;
            }
            if moved == 0 {
                return Ok(true);
            }
            let mut letters = self.lease()?;
            while moved > 0
                && let Some(taken) = letters.take(moved, Duration::ZERO)?
            {
                moved -= taken.len();
            }
            *self.home.dead_letters.unconfirmed.lock() = Some(Unconfirmed { letters, puts });
        }
    }

    /// The first number and the events of the oldest consecutive letters, which are left in the store.
    ///
    /// Letters that came one at a time are in a frame each. They are joined, because in a memory channel each
    /// round waits for a sink to commit.
    fn oldest(&self) -> Result<(u64, Batch)> {
        let mut lease = self.lease()?;
        let mut first = 0;
        let mut joined = BatchBuilder::default();
        while let Some(frame) = lease.take(usize::MAX, Duration::ZERO)? {
            let spans = lease.checkpoint().spans;
            // Damage can leave a gap in the numbers.
            let [span] = &spans[..] else { break };
            if !joined.is_empty() && joined.size() + frame.size() > ROUND_BYTES {
                break;
            }
            first = span.start;
            for event in frame.iter() {
                joined.push_event(event);
            }
        }
        Ok((first, joined.finish()))
    }

    fn lease(&self) -> Result<Box<dyn Lease>> {
        match self.store.consumer(REPLAY).resume()? {
            Resumed::Ready(lease) => Ok(lease),
            Resumed::InDoubt(_) => {
                Err(ErrorKind::Bug.fatal("the dead letters hold an intent, which no replay makes"))
            }
        }
    }

    /// Removes the letters that were taken last from the store. Returns false while they are not yet safe.
    fn release_confirmed(&self) -> Result<bool> {
        let mut slot = self.home.dead_letters.unconfirmed.lock();
        let Some(unconfirmed) = &*slot else { return Ok(true) };
        for (channel, ticket) in &unconfirmed.puts {
            let Some(channel) = channel.upgrade() else {
                // A reload has closed that channel. Its successor's mark will tell whether it has them.
                *slot = None;
                return Ok(true);
            };
            channel.sync()?;
            if !channel.producer(REPLAY).is_safe(*ticket) {
                return Ok(false);
            }
        }
        if let Some(confirmed) = slot.take() {
            confirmed.letters.release(Counts::default())?;
        }
        self.store.sync()?;
        self.store.maintain(Duration::ZERO)?;
        Ok(true)
    }

    /// Puts a sink's letters, numbered from `first`, into the channel. Returns whether it has them.
    fn put_back(&self, first: u64, events: &Batch, puts: &mut Puts) -> Result<bool> {
        let producer = self.home.producer(REPLAY);
        let stream = format!("{:032x}", self.store.id());
        let Cursor { position, state } = cursor(&*producer, &stream);
        let next = if state.is_empty() { position } else { NextLetter::from_bytes(&state)?.0 };
        let new = events.slice(next.saturating_sub(first) as usize..usize::MAX);
        if !new.is_empty() {
            let state = NextLetter(first + events.len() as u64).to_bytes()?;
            let cursor = Cursor { position: position + new.len() as u64, state };
            // A full store pauses the sink, which fills the channel, so room might never come.
            if producer.overfill(&deposit(new, &stream, cursor), Duration::ZERO)?.is_none() {
                return Ok(false);
            }
        }
        puts.push((self.home.downgrade(), producer.latest()));
        Ok(true)
    }

    /// The router for letters from a source, unless that source is not there.
    fn router_for(&mut self, by: &Rejecter) -> Result<Option<&mut Router>> {
        if self.router.as_ref().is_some_and(|(last, _)| last == by) {
            return Ok(self.router.as_mut().map(|(_, router)| router));
        }
        self.router = None;
        let Rejecter::Source { name, trail } = by else { return Ok(None) };
        let Some(node) = self.flows.sources.get(name.as_str()) else { return Ok(None) };
        let open = |name: &String| self.flows.channels.get(name.as_str()).map(|channel| Arc::clone(channel));
        let Some(channels) = node.channels.iter().map(open).collect() else { return Ok(None) };
        let host = self.home.dead_letters.context.host.clone();
        let tally = Tally::default();
        let pipeline = Pipeline::resume(node, trail, host.clone(), tally.clone())?;
        let router = Router::new(name, pipeline, channels, host, tally).for_replay_from(&self.home.name);
        Ok(Some(&mut self.router.insert((by.clone(), router)).1))
    }

    /// Moves letters, with their labels, to the end of the store, so that they do not hold up those behind them.
    fn keep(&mut self, source: &str, first: u64, labelled: &Batch) -> Result<bool> {
        let producer = self.store.producer(REPLAY);
        let next = cursor(&*producer, KEPT_STREAM).position;
        let new = labelled.slice(next.saturating_sub(first) as usize..usize::MAX);
        if new.is_empty() {
            return Ok(true);
        }
        let count = new.len();
        let end = Cursor { position: first + labelled.len() as u64, state: Vec::new() };
        if producer.overfill(&deposit(new, KEPT_STREAM, end), Duration::ZERO)?.is_none() {
            return Ok(false);
        }
        *self.kept.entry(source.to_owned()).or_default() += count;
        Ok(true)
    }
}

/// Sends a source's letters through its interceptors and selector. Returns whether its channels have them.
fn route(router: &mut Router, stream: &str, first: u64, events: Batch, puts: &mut Puts) -> Result<bool> {
    let at = |position| Cursor { position, state: Vec::new() };
    let end = at(first + events.len() as u64);
    router.offer(Put {
        cursors: vec![(stream.to_owned(), at(first))],
        progress: Some(Progress { stream: stream.to_owned(), positions: Positions::From(first), end }),
        ..events.into()
    });
    if !router.pump(Duration::ZERO)? {
        return Ok(false);
    }
    puts.extend(router.tickets().map(|(channel, ticket)| (channel.downgrade(), ticket)));
    Ok(true)
}
