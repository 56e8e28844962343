//! Carrying out the requests to replay dead letters.
//!
//! Those of a sink go back into a channel. Those of a source have not passed all its interceptors, so they
//! must never go straight into a channel: a router of their own takes them through the rest of the interceptors
//! and the selector.
//!
//! A request is worked off in rounds. Each channel records how far in the request it has got, and the letters of a
//! round leave the store only once they are safe in all, so a crash neither loses nor repeats them. The store then
//! records where the next round begins.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_core::channel::{Archive, Channel, Deposit, REPLAY_SOURCE as REPLAY, StreamUpdate, Ticket};
use tailrace_core::plan::{AgentPlan, ChannelNode, SourceNode};
use tailrace_core::source::{Cursor, Positions, Progress, Put, StreamName};
use tailrace_core::stored::{Encoded, Stored};
use tailrace_core::{Batch, Result, Tally, counted_as};
use tailrace_disk::{Disk, OsDisk};

use crate::dead_letters::request::{self, Action, Request};
use crate::dead_letters::{
    Draft, Purpose, Route, Unconfirmed, cursor, deposit, list, lot, remove, runtime_stream,
};
use crate::edit::{Profile, inputs};
use crate::router::Router;
use crate::{OpenChannel, Pipeline};

/// How much is moved before waiting for it to be safe. It goes into a channel even beyond its capacity.
const ROUND_BYTES: u64 = 1 << 20;
/// A reload or a stop waits for a turn to end.
const ROUNDS_PER_TURN: usize = 16;

/// The parts of an agent that a replay can send events through.
pub struct Flows<'a> {
    /// The sources by name.
    pub sources: BTreeMap<&'a str, &'a SourceNode>,
    /// The open channels by name.
    pub channels: BTreeMap<&'a str, &'a Arc<OpenChannel>>,
}

/// The puts that must be safe before their letters leave the store.
type Puts = Vec<(Weak<dyn Channel>, Ticket)>;

/// How far a channel has got in the last request that put a sink's letters into it. It is the state of the
/// replay's cursor, whose position counts the letters of all requests for the ledger.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Place {
    request: u64,
    /// The events of a step have positions that count up from the number of its first letter.
    next: u64,
}

impl Stored for Place {
    const NAME: &'static str = "replay position";
    const VERSION: u8 = 2;

    fn migrate(older: Encoded<'_>) -> Result<Self> {
        match older.version {
            1 => Ok(Self { request: 0, next: older.read()? }),
            _ => Err(older.unknown()),
        }
    }
}

impl Flows<'_> {
    /// Does what it can of the requests for dead letters without waiting, and returns whether some is left.
    pub fn replay_dead_letters(&self) -> Result<bool> {
        let mut outcome = Ok(false);
        for home in self.channels.values() {
            // The trouble of one channel holds up no other.
            let own = self.tend(home);
            outcome = outcome.and_then(|is_unfinished| Ok(own? || is_unfinished));
        }
        outcome
    }

    fn tend(&self, home: &Arc<OpenChannel>) -> Result<bool> {
        let letters = &home.dead_letters;
        letters.warn(letters.context.host.now());
        letters.remove_requested()?;
        adopt_request_of_first_release(home)?;
        for request in letters.requests.pending(Purpose::Replay)? {
            let store = letters.opened()?;
            let mut replay = Replay { flows: self, home, store: &*store, request: &request, router: None };
            if replay.take_turn()? {
                return Ok(true);
            }
            request::delete(&request.path)?;
            replay.forget_positions()?;
            tracing::info!("the dead letters of channel \"{}\" are replayed", home.name);
        }
        Ok(false)
    }

    /// The channel with this id, or else the one with this name.
    fn channel(&self, name: &str, id: Option<u128>) -> Option<&OpenChannel> {
        let by_id = self.channels.values().find(|channel| Some(channel.id()) == id);
        by_id.or_else(|| self.channels.get(name)).map(|channel| &***channel)
    }
}

/// The identities of the sources that have fed a channel and that the plan still has, under whatever name. The plan
/// need not have run yet.
pub fn continued_sources(plan: &AgentPlan, node: &ChannelNode) -> Result<BTreeSet<u64>> {
    let disk: Arc<dyn Disk> = Arc::new(OsDisk);
    let stored = tailrace_channel::read_stored(&disk, node.dirs(), node.plan.kind)?.unwrap_or_default();
    let planned = plan.sources.values().flat_map(inputs).collect();
    let mut identities = BTreeSet::new();
    for (name, record) in &stored.sources {
        if let Some(profile) = Profile::read(record)?
            && (plan.sources.contains_key(name) || !profile.inputs.is_disjoint(&planned))
        {
            identities.insert(profile.identity);
        }
    }
    Ok(identities)
}

/// What the source with this identity is called today, if it has fed the channel.
fn name_of(identity: u64, channel: &OpenChannel) -> Result<Option<String>> {
    for (name, record) in channel.sources() {
        if Profile::read(&record)?.is_some_and(|profile| profile.identity == identity) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// Rewrites a request that the first release left. It may be half done, so it keeps the positions that it had.
fn adopt_request_of_first_release(home: &OpenChannel) -> Result<()> {
    let (requests, host) = (&home.dead_letters.requests, &home.dead_letters.context.host);
    let Some(end) = requests.of_first_release()? else { return Ok(()) };
    let _lock = requests.lock()?;
    let mut draft = Draft::new(requests)?;
    for letters in list(&home.name, &home.node, host.clone())? {
        let letters = letters?.part(0..end);
        if letters.batch.is_empty() {
            break;
        }
        draft.replay(&letters, &Route::back_to(&letters.by))?;
    }
    draft.submit_as(0)?;
    request::delete(&requests.first_release_file)
}

/// One turn of one request.
struct Replay<'a> {
    flows: &'a Flows<'a>,
    home: &'a Arc<OpenChannel>,
    store: &'a dyn Archive,
    request: &'a Request,
    /// The router of the last letters from a source. The next are likely to need the same.
    router: Option<(Route, Router)>,
}

/// What came of sending the letters of a step.
enum Sent {
    All,
    /// A channel can store nothing for the moment.
    NotYet,
    /// The configuration has lost their source or channel since the request was made.
    Nowhere,
}

impl Replay<'_> {
    /// Returns whether some of the request is left.
    fn take_turn(&mut self) -> Result<bool> {
        for _ in 0..ROUNDS_PER_TURN {
            if !self.release_confirmed()? {
                return Ok(true);
            }
            let start = cursor(&*self.store.producer(REPLAY), &self.stream()).position;
            let mut steps = self.request.steps(start)?;
            let request = self.request.id;
            let mut round = Unconfirmed { request, letters: Vec::new(), offset: start, puts: Puts::new() };
            while round.offset < start + ROUND_BYTES {
                let Some(step) = steps.next()? else {
                    if round.offset == start {
                        return Ok(false);
                    }
                    break;
                };
                if let Action::Replay { route, index, bodies } = &step.action {
                    let first = step.numbers.first().map_or(0, |range| range.start);
                    match self.send(route, first, lot::decode(index, bodies.clone())?, &mut round.puts)? {
                        Sent::All => round.letters.extend(step.numbers),
                        Sent::NotYet => break,
                        Sent::Nowhere => warn_of_staying(route, step.numbers.into_iter().flatten().count()),
                    }
                } else {
                    remove(self.store, &step)?;
                }
                round.offset = steps.offset;
            }
            if round.offset == start {
                return Ok(true);
            }
            *self.home.dead_letters.unconfirmed.lock() = Some(round);
        }
        Ok(true)
    }

    /// Removes the letters of the last round from the store. Returns false while they are not yet safe.
    fn release_confirmed(&self) -> Result<bool> {
        let mut slot = self.home.dead_letters.unconfirmed.lock();
        let Some(round) = &*slot else { return Ok(true) };
        for (channel, ticket) in &round.puts {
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
        self.store.remove(&round.letters, REPLAY, None)?;
        // A person may have deleted their request meanwhile.
        if round.request == self.request.id {
            let next = Cursor { position: round.offset, state: Vec::new() };
            let progress = deposit(Batch::default(), &self.stream(), next);
            self.home.dead_letters.append(&*self.store.producer(REPLAY), &progress)?;
        }
        self.store.reclaim()?;
        *slot = None;
        Ok(true)
    }

    /// Sends the events of a step, the first of which has the position `next`.
    fn send(&mut self, route: &Route, mut next: u64, batches: Vec<Batch>, puts: &mut Puts) -> Result<Sent> {
        let stream = self.stream();
        for events in batches {
            let first = next;
            next += events.len() as u64;
            let is_sent = match route {
                Route::Home => self.put_back(self.home, first, &events, puts)?,
                Route::Channel { name, id } => match self.flows.channel(name, *id) {
                    Some(channel) => self.put_back(channel, first, &events, puts)?,
                    None => return Ok(Sent::Nowhere),
                },
                Route::Source { .. } => match self.router_for(route)? {
                    Some(router) => route_again(router, &stream, first, events, puts)?,
                    None => return Ok(Sent::Nowhere),
                },
            };
            if !is_sent {
                // A router that still has a put in hand can take no other.
                self.router = None;
                return Ok(Sent::NotYet);
            }
        }
        Ok(Sent::All)
    }

    /// Puts a sink's letters, with positions from `first`, into a channel. Returns whether it has them.
    fn put_back(&self, channel: &OpenChannel, first: u64, events: &Batch, puts: &mut Puts) -> Result<bool> {
        let producer = channel.producer(REPLAY);
        let stream = format!("{:032x}", self.store.id());
        let Cursor { position, state } = cursor(&*producer, &stream);
        // The first release replayed every letter in order, so its position alone said how far it had got.
        let place =
            if state.is_empty() { Place { request: 0, next: position } } else { Place::from_bytes(&state)? };
        let next = if place.request == self.request.id { place.next } else { 0 };
        let new = events.slice(next.saturating_sub(first) as usize..usize::MAX);
        if !new.is_empty() {
            let state = Place { request: self.request.id, next: first + events.len() as u64 }.to_bytes()?;
            let cursor = Cursor { position: position + new.len() as u64, state };
            // A full store pauses the sink, which fills the channel, so room might never come.
            if producer.overfill(&deposit(new, &stream, cursor), Duration::ZERO)?.is_none() {
                return Ok(false);
            }
        }
        puts.push((channel.downgrade(), producer.latest()));
        Ok(true)
    }

    /// The router for letters from a source, unless that source is not there.
    fn router_for(&mut self, route: &Route) -> Result<Option<&mut Router>> {
        if self.router.as_ref().is_some_and(|(last, _)| last == route) {
            return Ok(self.router.as_mut().map(|(_, router)| router));
        }
        self.router = None;
        let Route::Source { name, identity, trail } = route else { return Ok(None) };
        // Another source may have its name by now, and lack the mask that the letters have yet to pass.
        let name = match identity {
            Some(identity) => name_of(*identity, self.home)?,
            None => Some(name.clone()),
        };
        let Some(name) = &name else { return Ok(None) };
        let Some(node) = self.flows.sources.get(name.as_str()) else { return Ok(None) };
        let open = |name: &String| self.flows.channels.get(name.as_str()).map(|channel| Arc::clone(channel));
        let Some(channels) = node.channels.iter().map(open).collect() else { return Ok(None) };
        let host = self.home.dead_letters.context.host.clone();
        let tally = Tally::default();
        let pipeline = Pipeline::resume(node, trail, host.clone(), tally.clone())?;
        let router = Router::new(name, pipeline, channels, host, tally).for_replay_from(&self.home.name);
        Ok(Some(&mut self.router.insert((route.clone(), router)).1))
    }

    /// What the request is called among the streams of a source, and in the store.
    fn stream(&self) -> StreamName {
        match self.request.id {
            0 => self.stream_prefix(),
            id => format!("{} {id:016x}", self.stream_prefix()),
        }
    }

    fn stream_prefix(&self) -> StreamName {
        runtime_stream(&format!("replay of {:032x}", self.store.id()))
    }

    /// Retires the streams of the store's requests, none of which is under way. What a crash or a failing disk
    /// leaves of them goes after the next request.
    fn forget_positions(&self) -> Result<()> {
        let mut producers = vec![self.store.producer(REPLAY)];
        for channel in self.flows.channels.values() {
            producers.extend(self.flows.sources.keys().map(|source| channel.producer(source)));
        }
        let prefix = self.stream_prefix();
        for producer in producers {
            let streams = producer.stored().streams.into_keys().filter(|name| name.starts_with(&prefix));
            let mut retirement = Deposit::default();
            retirement.update.streams = streams.map(|name| (name, StreamUpdate::Retire)).collect();
            if !retirement.update.streams.is_empty() {
                producer.overfill(&retirement, Duration::ZERO)?;
            }
        }
        Ok(())
    }
}

/// Sends a source's letters through its interceptors and selector. Returns whether its channels have them.
fn route_again(
    router: &mut Router,
    stream: &str,
    first: u64,
    events: Batch,
    puts: &mut Puts,
) -> Result<bool> {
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

fn warn_of_staying(route: &Route, letters: usize) {
    let (missing, flag) = match route {
        Route::Source { name, .. } => (format!("source \"{name}\""), "--to-source"),
        Route::Channel { name, .. } => (format!("channel \"{name}\""), "--to-sink"),
        Route::Home => return,
    };
    let letters = counted_as(letters, "dead letter stays", "dead letters stay");
    tracing::warn!("{letters} in the store, since {missing} is gone; replay again with {flag}");
}

#[test]
fn version_1_is_read() {
    assert_eq!(Place::from_bytes(b"\x01\xac\x02"), Ok(Place { request: 0, next: 300 }));
}
