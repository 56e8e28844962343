//! The `avro` and `thrift` sinks.
//!
//! Towards Java, events are sent as they are written and a checkpoint only waits for the last reply.
//! Towards Tailrace they are held until the intent is on disk: see [`crate::hop`].

use std::time::Duration;

use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, Delivery, SinkPlan};
use tailrace_core::settings::Settings;
use tailrace_core::sink::{
    Checkpoint, Intent, Journal, Outcome, Prepared, Replay, Sink, SinkContext, State, Urgency,
};
use tailrace_core::{Batch, Error, Result};

use crate::calls::Calls;
use crate::frame::Framing;
use crate::hop::{Sender, Terms};
use crate::link::{Dialect, Link, Peer};

/// The `avro` sink.
pub const AVRO_SINK: Component<SinkPlan> = Component {
    name: "avro",
    classes: &["org.apache.flume.sink.AvroSink"],
    summary: "Sends to an avro source: exactly once to Tailrace, at least once to Flume.",
    configure: |settings| configure(settings, Framing::Avro),
};

/// The `thrift` sink.
pub const THRIFT_SINK: Component<SinkPlan> = Component {
    name: "thrift",
    classes: &["org.apache.flume.sink.ThriftSink"],
    summary: "Sends to a thrift source, at least once.",
    configure: |settings| configure(settings, Framing::Thrift),
};

fn configure(settings: &mut Settings, framing: Framing) -> SinkPlan {
    let host = settings.key("hostname", "The source's host.").required();
    let port = settings.key("port", "The source's port.").required();
    let peer = Peer::configure(settings, framing, host, port);
    let help = "Reconnect this often, to spread load behind a balancer; 0 for never.";
    let lifetime = settings.key("reset-connection-interval", help).seconds(0);
    let interval = settings.checkpoint_interval(Duration::from_secs(1));
    let (kind, delivery) = if framing == Framing::Avro {
        decline_client_keys(settings);
        ("avro", Delivery::Hop)
    } else {
        settings.no_effect("maxConnections", "a sink has one connection, as in Flume");
        settings.no_effect("connection-reset-interval", "Flume reads only reset-connection-interval too");
        ("thrift", Delivery::AtLeastOnce)
    };
    let destination = Destination { kind: kind.into(), address: peer.address() };
    let former = peer.clone();
    let mut plan = SinkPlan::new(delivery, destination, interval, move |context| {
        RpcSink::open(peer.clone(), lifetime, context)
    });
    plan.open_at = Some(std::sync::Arc::new(move |(context, address): (_, String)| {
        let parts =
            address.rsplit_once(':').and_then(|(host, port)| Some((host.to_owned(), port.parse().ok()?)));
        let mut peer = former.clone();
        (peer.host, peer.port) = parts.ok_or_else(|| Error::fatal(format!("{address} is not HOST:PORT")))?;
        Ok(Box::new(RpcSink::open(peer, lifetime, context)?))
    }));
    plan
}

/// Flume hands a sink's keys on to its RPC client, which has several hosts of its own.
fn decline_client_keys(settings: &mut Settings) {
    let parse = |text: &str| match text.eq_ignore_ascii_case("default") {
        true => Ok(()),
        false => {
            Err("only default is supported; use a sink for each host in a sink group, or a thrift sink"
                .into())
        }
    };
    settings
        .key("client.type", "Only `default`. Use a sink group for several hosts.")
        .parsed("default", parse);
    for key in ["hosts", "hosts.<alias>"] {
        settings.refused(key, "set hostname and port, with a sink for each host in a sink group");
    }
    for key in ["max-attempts", "host-selector", "backoff", "maxBackoff"] {
        settings.no_effect(key, "a sink has one host; a sink group has keys for several");
    }
    settings.no_effect("maxIoWorkers", "all connections share a few threads");
}

struct RpcSink {
    peer: Peer,
    lifetime: Duration,
    context: SinkContext,
    connection: Connection,
    calls: Calls,
    hop: Sender,
    has_written: bool,
}

struct Connection {
    link: Link,
    /// Set if the peer is Tailrace.
    terms: Option<Terms>,
    opened: Duration,
}

impl Connection {
    fn open(peer: &Peer, context: &SinkContext) -> Result<Self> {
        let (link, answer) = Link::open(peer, Some(Terms::OFFER))?;
        let terms =
            answer.map(|answer| Terms::read(&answer)).transpose().map_err(|cause| link.failure(cause))?;
        Ok(Self { link, terms, opened: context.host.now() })
    }

    fn announce(&self, peer: &Peer) {
        let promise = match (self.terms, peer.dialect) {
            (Some(_), _) => "a Tailrace agent: exactly once",
            (None, Dialect::Avro) => "a Flume agent: at least once",
            (None, Dialect::Thrift(_)) => "by Thrift: at least once",
        };
        tracing::info!("connected to {}, {promise}", peer.address());
    }
}

impl RpcSink {
    /// It connects now, so that a dead peer fails before any event is bound to it.
    fn open(peer: Peer, lifetime: Duration, context: SinkContext) -> Result<Self> {
        let connection = Connection::open(&peer, &context)?;
        connection.announce(&peer);
        let (calls, hop) = (Calls::new(&peer), Sender::new(&*context.host));
        Ok(Self { peer, lifetime, context, connection, calls, hop, has_written: false })
    }

    /// Replaces a connection that is old or was closed while idle. Nothing is in flight.
    fn refresh(&mut self) -> Result<()> {
        let age = self.context.host.now().saturating_sub(self.connection.opened);
        if self.connection.link.is_closed() || (!self.lifetime.is_zero() && age >= self.lifetime) {
            let old = std::mem::replace(&mut self.connection, Connection::open(&self.peer, &self.context)?);
            self.hop.reconnected();
            if old.terms.is_some() != self.connection.terms.is_some() {
                self.connection.announce(&self.peer);
            }
        }
        Ok(())
    }
}

impl Sink for RpcSink {
    fn write(&mut self, batch: &Batch, journal: &mut dyn Journal) -> Result<()> {
        if !std::mem::replace(&mut self.has_written, true) {
            self.refresh()?;
        }
        match self.connection.terms {
            Some(terms) => self.hop.hold(batch, terms, journal),
            None => self.calls.append(batch, &mut self.connection.link),
        }
    }

    fn poll(&mut self, idle: bool, _: &mut dyn Journal) -> Result<Urgency> {
        Ok(if idle && self.has_written { Urgency::Now } else { Urgency::Normal })
    }

    fn prepare(&mut self, _: &Checkpoint, _: bool, _: &mut dyn Journal) -> Result<Prepared> {
        let Connection { link, terms, .. } = &mut self.connection;
        let has_written = std::mem::take(&mut self.has_written);
        match terms.filter(|_| has_written) {
            // The last moment at which another sink can take the events without a risk of repeats.
            Some(_) if link.is_closed() => Err(link.failure("it closed the connection")),
            Some(terms) => self.hop.prepare(terms),
            None => self.calls.flush(link).map(|()| Prepared::default()),
        }
    }

    fn commit(&mut self, intent: &Intent) -> Result<()> {
        if intent.prepared.value.is_empty() {
            Ok(())
        } else {
            self.hop.commit(intent, &mut self.connection.link)
        }
    }

    fn resolve(&mut self, intent: &Intent, events: &mut dyn Replay) -> Result<Outcome> {
        let Connection { link, terms, .. } = &mut self.connection;
        if intent.prepared.value.is_empty() {
            // A Java peer had acknowledged everything before the intent was made.
        } else if terms.is_some() {
            self.hop.resend(intent, events, link)?;
        } else {
            tracing::warn!(
                "{} is no longer Tailrace, so unconfirmed events may arrive twice",
                self.peer.address()
            );
            while let Some((_, batch)) = events.next()? {
                self.calls.append(&batch, link)?;
                self.context.tally.add("possible_repeats", batch.len() as u64);
            }
            self.calls.flush(link)?;
        }
        Ok(Outcome::Committed)
    }

    fn recover(&mut self, state: &State, _: &mut dyn Journal) -> Result<()> {
        self.hop.recover(state)
    }
}
