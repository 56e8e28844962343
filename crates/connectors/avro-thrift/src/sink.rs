//! The `avro` and `thrift` sinks.
//!
//! Towards Tailrace, events are held until the intent is on disk: see [`crate::hop`].
//!
//! Towards Java they are sent as they are written. One write may take many calls, and if a later call
//! fails, rolling back would repeat the earlier ones, for ever if the peer has room for only a few. So
//! such a checkpoint goes ahead, with an intent that says from where on its events are still to be sent.
//!
//! Either way the events are sent again from the channel, or behind interceptors from a [copy](crate::copy).
//! Where that copy may not be stored, a failed call does roll the checkpoint back.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, Delivery, SinkPlan};
use tailrace_core::settings::Settings;
use tailrace_core::sink::{
    Checkpoint, InDoubt, Outcome, Preparation, Recorder, Replay, SinkContext, State, Transactional, Urgency,
};
use tailrace_core::stored::Stored;
use tailrace_core::{Batch, Count, Error, ErrorKind, Result};
use tailrace_net::Address;

use crate::calls::{Calls, refusal};
use crate::client::Spread;
use crate::copy::Copied;
use crate::frame::Framing;
use crate::hop::{Binding, Sender, Terms};
use crate::link::{Dialect, Link, Peer};

/// A checkpoint's events are in memory until they are sent.
const CHECKPOINT_BYTES: usize = 8 << 20;
/// Behind interceptors they are also in the intent, which should stay small.
const COPIED_CHECKPOINT_BYTES: usize = 1 << 20;

/// The `avro` sink.
pub const AVRO_SINK: Component<SinkPlan> = Component {
    name: "avro",
    classes: &["org.apache.flume.sink.AvroSink"],
    summary: "Sends to an avro source: exactly once to Tailrace, at least once to Flume.",
    configure: configure_avro,
};

/// The `thrift` sink.
pub const THRIFT_SINK: Component<SinkPlan> = Component {
    name: "thrift",
    classes: &["org.apache.flume.sink.ThriftSink"],
    summary: "Sends to a thrift source, at least once.",
    configure: |settings| configure(settings, "thrift", Framing::Thrift, Spread::First),
};

fn configure(settings: &mut Settings, kind: &str, framing: Framing, spread: Spread) -> SinkPlan {
    let address = address(settings, spread);
    let peer = Peer::configure(settings, framing, address);
    let help = "Reconnect this often, to spread load behind a balancer; 0 for never.";
    let lifetime = settings.key("reset-connection-interval", help).lenient().seconds(0);
    let interval = settings.checkpoint_interval(Duration::from_secs(1));
    let delivery = if framing == Framing::Avro {
        Delivery::Hop
    } else {
        settings.no_effect("maxConnections", "a sink has one connection, as in Flume");
        settings.no_effect("connection-reset-interval", "Flume reads only reset-connection-interval too");
        Delivery::AtLeastOnce
    };
    let destination = Destination { kind: kind.into(), address: peer.address.to_string() };
    let route = Route { peer, lifetime, resent: Arc::default() };
    let former = route.clone();
    let open = move |context| RpcSink::open(route.clone(), context);
    let mut plan = SinkPlan::transactional(delivery, destination, interval, open);
    plan.open_at = Some(Arc::new(move |(context, address): (_, String)| {
        let mut route = Route { resent: Arc::default(), ..former.clone() };
        route.peer.address = Address::parse(&address, None)
            .map_err(|why| ErrorKind::Configuration.fatal(format!("cannot send to {address}: {why}")))?;
        Ok(Box::new(RpcSink::open(route, context)?))
    }));
    plan
}

/// Flume hands a sink's keys on to its RPC client, so those can change the protocol.
fn configure_avro(settings: &mut Settings) -> SinkPlan {
    for key in ["max-attempts", "host-selector", "backoff", "maxBackoff"] {
        settings.no_effect(key, "a sink has one host; a sink group has keys for several");
    }
    settings.no_effect("maxIoWorkers", "all connections share a few threads");
    let (framing, spread) = crate::client::configure_type(settings);
    configure(settings, "avro", framing, spread)
}

/// The one source to send to. As in Flume, `hostname` and `port` are the default of `hosts.h1`.
fn address(settings: &mut Settings, spread: Spread) -> Address {
    let host = settings.key("hostname", "The source's host.").required();
    let port = settings.key("port", "The source's port.").required();
    let help = "Names the `hosts.<alias>` to send to instead. Use a sink group for several.";
    let aliases: Vec<String> = settings.key("hosts", help).or(vec!["h1".to_owned()]);
    let addresses = settings.family("hosts.<alias>", "A source's HOST:PORT.");
    if aliases.len() > 1 && spread != Spread::First {
        settings
            .error("hosts", "hosts names several sources, but a sink sends to one")
            .help("give each a sink of its own, in a failover or load_balance sink group");
    } else if aliases.len() > 1 {
        settings.warn("hosts", "only the first of hosts is used, as in Flume");
    }
    let alias = aliases.first().map_or("h1", String::as_str);
    let key = format!("hosts.{alias}");
    match addresses.iter().find(|(name, _)| name == alias).map(|(_, text)| Address::parse(text, None)) {
        Some(Ok(address)) => return address,
        Some(Err(why)) => _ = settings.error(&key, format!("{key} is set, but {why}")),
        None if alias != "h1" => _ = settings.error("hosts", format!("{key} is required")),
        None => {}
    }
    Address { host, port }
}

/// What an intent has yet to send.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Unsent {
    /// All its events, to a Tailrace peer.
    Hop(Binding),
    /// Those from this index on, in Flume's calls.
    From(u64),
    /// One of the others, for events that interceptors gave out.
    Intercepted(Box<Unsent>, Copied),
    /// Like `From`, but without those that this `maxFrameBytes` made dead letters.
    FromWithin { index: u64, frame_limit: u64 },
}

impl Stored for Unsent {
    const NAME: &'static str = "avro or thrift sink intent";
    const VERSION: u8 = 1;
}

/// What the instances of one sink share.
#[derive(Clone)]
struct Route {
    peer: Peer,
    lifetime: Duration,
    /// A channel's id, one of its checkpoints, and the index up to which that has been sent again.
    resent: Arc<Mutex<(u128, u64, u64)>>,
}

struct RpcSink {
    route: Route,
    context: SinkContext,
    link: Link,
    connected_at: Duration,
    hop: Sender,
    current: Current,
}

/// The checkpoint in progress.
#[derive(Default)]
struct Current {
    calls: Calls,
    /// Why a call failed after others had succeeded.
    failure: Option<Error>,
    /// Whether an event was too large for a call.
    has_skipped: bool,
    /// The size of what was written.
    bytes: usize,
    /// Those events, if the channel does not have them.
    intercepted: Vec<Batch>,
}

/// Logs what a new connection promises.
fn announce(link: &Link) {
    let promise = match (link.terms, link.peer.dialect) {
        (Some(_), _) => "a Tailrace agent: exactly once",
        (None, Dialect::Avro) => "a Flume agent: at least once",
        (None, Dialect::Thrift(_)) => "by Thrift: at least once",
    };
    tracing::info!("connected to {}, {promise}", link.peer.address);
}

/// Opens a connection, and counts it so that `status` can tell what the hop promises.
fn connect(peer: &Peer, context: &SinkContext) -> Result<Link> {
    let link = Link::open(peer, Some(Terms::OFFER))?;
    if matches!(peer.dialect, Dialect::Avro) {
        context.tally.add(if link.terms.is_some() { Count::EXACT_HOPS } else { Count::PLAIN_HOPS }, 1);
    }
    Ok(link)
}

impl RpcSink {
    /// It connects now, so that a dead peer fails before any event is bound to it.
    fn open(route: Route, context: SinkContext) -> Result<Self> {
        let link = connect(&route.peer, &context)?;
        announce(&link);
        let hop = Sender::new(&*context.host);
        Ok(Self { route, link, connected_at: context.host.now(), context, hop, current: Current::default() })
    }

    /// Replaces a connection that is old or was closed while idle. Nothing is in flight.
    fn refresh(&mut self) -> Result<()> {
        let Route { peer, lifetime, .. } = &self.route;
        let age = self.context.host.now().saturating_sub(self.connected_at);
        if self.link.is_closed() || (!lifetime.is_zero() && age >= *lifetime) {
            let old = std::mem::replace(&mut self.link, connect(peer, &self.context)?);
            self.connected_at = self.context.host.now();
            self.hop.reconnected();
            if old.terms.is_some() != self.link.terms.is_some() {
                announce(&self.link);
            }
        }
        Ok(())
    }

    /// Makes calls, and keeps a failure for the commit if a rollback would repeat events.
    fn call(&mut self, calls: impl FnOnce(&mut Calls, &mut Link) -> Result<()>) -> Result<()> {
        let current = &mut self.current;
        if current.failure.is_none()
            && let Err(error) = calls(&mut current.calls, &mut self.link)
        {
            let cannot_send_rest = self.context.is_intercepted && self.context.is_volatile;
            if current.calls.stored == 0 || cannot_send_rest {
                return Err(error);
            }
            current.failure = Some(error);
        }
        Ok(())
    }

    /// Sends events in Flume's calls, and makes dead letters of those that fit none.
    fn call_with(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        let Peer { dialect, frame_limit, .. } = self.route.peer;
        for event in batch.iter() {
            if let Some(reason) = refusal(event, dialect, frame_limit) {
                recorder.reject(event, &reason);
                self.current.has_skipped = true;
                self.current.calls.skip();
            } else {
                self.call(|calls, link| calls.append(event, link))?;
            }
        }
        Ok(())
    }

    /// Ends the checkpoint's writes, and returns what the intent will have to send.
    fn unsent(&mut self, preparation: &mut Preparation<'_>) -> Result<Option<Unsent>> {
        if let Some(terms) = self.link.terms {
            // The last moment at which another sink can take the events without a risk of repeats.
            if self.link.is_closed() {
                return Err(self.link.failure("it closed the connection"));
            }
            return Ok(Some(Unsent::Hop(self.hop.prepare(terms, &mut preparation.changes)?)));
        }
        self.call(Calls::flush)?;
        let index = std::mem::take(&mut self.current.calls).stored;
        let unsent = if std::mem::take(&mut self.current.has_skipped) {
            Unsent::FromWithin { index, frame_limit: self.route.peer.frame_limit as u64 }
        } else {
            Unsent::From(index)
        };
        Ok(self.current.failure.is_some().then_some(unsent))
    }

    /// Sends what an intent has yet to send.
    fn send_again(&mut self, checkpoint: u64, unsent: Unsent, events: &mut dyn Replay) -> Result<Outcome> {
        match (unsent, self.link.terms) {
            (Unsent::Intercepted(_, copy), _) if copy.is_obsolete(events)? => Ok(Outcome::Committed),
            (Unsent::Intercepted(unsent, mut copy), _) => self.send_again(checkpoint, *unsent, &mut copy),
            (Unsent::From(index), _) => self.call_again(checkpoint, index, None, events),
            (Unsent::FromWithin { index, frame_limit }, _) => {
                self.call_again(checkpoint, index, Some(frame_limit as usize), events)
            }
            (Unsent::Hop(binding), Some(terms)) => {
                self.hop.resend(&binding, terms, events, &mut self.link).map(|()| Outcome::Committed)
            }
            (Unsent::Hop(_), None) => {
                let peer = &self.route.peer.address;
                tracing::warn!(
                    "{peer} is no longer Tailrace, so events that it did not confirm may arrive twice"
                );
                self.call_again(checkpoint, 0, None, events)
            }
        }
    }

    /// Sends an intent's events from index `from` on in Flume's calls. The intent holds the dead letters of
    /// those that were beyond `rejecting_limit`.
    fn call_again(
        &mut self,
        checkpoint: u64,
        from: u64,
        rejecting_limit: Option<usize>,
        events: &mut dyn Replay,
    ) -> Result<Outcome> {
        let Route { peer, resent, .. } = &self.route;
        let channel = self.context.channel_id;
        let mut resent = resent.lock();
        if (resent.0, resent.1) != (channel, checkpoint) {
            *resent = (channel, checkpoint, from);
        }
        // A connection on which a hop was agreed takes no such calls.
        let mut plain = self.link.terms.map(|_| Link::open(peer, None)).transpose()?;
        let link = plain.as_mut().unwrap_or(&mut self.link);
        while let Some((index, batch)) = events.next()? {
            let first = resent.2.max(index);
            let rest = batch.slice((first - index) as usize..batch.len());
            let mut calls = Calls::default();
            let mut send = || {
                for event in rest.iter() {
                    let is_beyond = |limit| refusal(event, peer.dialect, limit).is_some();
                    if rejecting_limit.is_some_and(is_beyond) {
                        calls.skip();
                    } else if is_beyond(peer.frame_limit) {
                        // The limit was lowered since. Only an event that is taken again can become a dead letter.
                        return Ok(Outcome::Aborted);
                    } else {
                        calls.append(event, link)?;
                    }
                }
                calls.flush(link).map(|()| Outcome::Committed)
            };
            let outcome = send();
            resent.2 = first + calls.stored;
            if outcome? == Outcome::Aborted {
                // The next checkpoint may have this one's number, and begins with events that it has sent.
                *resent = Default::default();
                return Ok(Outcome::Aborted);
            }
        }
        Ok(Outcome::Committed)
    }
}

impl Transactional for RpcSink {
    type Staged = Unsent;

    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        if self.current.bytes == 0 {
            self.refresh()?;
        }
        self.current.bytes += batch.size();
        if self.context.is_intercepted {
            self.current.intercepted.push(batch.clone());
        }
        match self.link.terms {
            Some(terms) => self.hop.hold(batch, terms, recorder),
            None => self.call_with(batch, recorder),
        }
    }

    fn poll(&mut self, idle: bool, _: &mut dyn Recorder) -> Result<Urgency> {
        let limit = if self.context.is_intercepted { COPIED_CHECKPOINT_BYTES } else { CHECKPOINT_BYTES };
        // What Java has stored is repeated by a crash until it is released.
        let is_due =
            (idle && self.current.bytes > 0) || self.current.bytes >= limit || self.current.calls.stored > 0;
        Ok(if is_due { Urgency::Now } else { Urgency::Normal })
    }

    fn prepare(&mut self, preparation: &mut Preparation<'_>) -> Result<Option<Unsent>> {
        if std::mem::take(&mut self.current.bytes) == 0 {
            return Ok(None);
        }
        let intercepted = std::mem::take(&mut self.current.intercepted);
        let Some(mut unsent) = self.unsent(preparation)? else { return Ok(None) };
        if self.context.is_intercepted {
            let copy = Copied::new(&intercepted, preparation.checkpoint)?;
            unsent = Unsent::Intercepted(Box::new(unsent), copy);
        }
        Ok(Some(unsent))
    }

    fn commit(&mut self, _: &Checkpoint, mut unsent: Unsent) -> Result<()> {
        // This instance still holds the events, and has no need of the copy.
        if let Unsent::Intercepted(inner, _) = unsent {
            unsent = *inner;
        }
        match unsent {
            Unsent::Hop(binding) => self.hop.commit(&binding, &mut self.link),
            // The next instance resolves the intent by sending the rest.
            _ => self.current.failure.take().map_or(Ok(()), Err),
        }
    }

    fn resolve(&mut self, InDoubt { checkpoint, events }: InDoubt<'_>, unsent: Unsent) -> Result<Outcome> {
        // Without a copy the index may count events that the channel never held, and the rest would go out
        // past the interceptors. Such calls are at least once, so all the events can be taken again.
        if self.context.is_intercepted && matches!(unsent, Unsent::From(_) | Unsent::FromWithin { .. }) {
            return Ok(Outcome::Aborted);
        }
        self.send_again(checkpoint.number, unsent, events)
    }

    fn recover(&mut self, state: &State, _: &mut dyn Recorder) -> Result<()> {
        self.hop.recover(state)
    }
}
