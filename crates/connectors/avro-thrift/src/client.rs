//! The sender behind `tailrace avro-client`.

use tailrace_core::settings::Settings;
use tailrace_core::{Batch, ErrorKind, Result};
use tailrace_net::Address;

use crate::calls::Calls;
use crate::frame::Framing;
use crate::link::{Link, Peer};

/// Sends batches at least once, configured like Flume's RPC client.
pub struct Client {
    peers: Vec<Peer>,
    current: usize,
    spread: Spread,
    links: Vec<Option<Link>>,
}

/// How a client uses its `hosts`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spread {
    First,
    Failover,
    Balance,
}

/// Declares and reads `client.type`.
pub fn configure_type(settings: &mut Settings) -> (Framing, Spread) {
    settings.key("client.type", "The protocol, and how `hosts` are used.").choice([
        ("default", (Framing::Avro, Spread::First)),
        ("default_failover", (Framing::Avro, Spread::Failover)),
        ("default_loadbalance", (Framing::Avro, Spread::Balance)),
        ("thrift", (Framing::Thrift, Spread::First)),
    ])
}

impl Client {
    /// Reads `client.type`, `hosts`, `hosts.ALIAS` and the keys of a sink. Problems are reported to
    /// `settings`.
    pub fn configure(settings: &mut Settings) -> Self {
        let (framing, spread) = configure_type(settings);
        let most_hosts = if spread == Spread::First { 1 } else { usize::MAX };
        let aliases: Vec<String> = settings.key("hosts", "Names for the sources, such as h1 h2.").required();
        let shared = Peer::configure(settings, framing, Address::default());
        let peer = |alias: &String| {
            let parse = |text: &str| {
                let mut peer = shared.clone();
                peer.address = Address::parse(text, None)?;
                Ok(peer)
            };
            settings
                .key(&format!("hosts.{alias}"), "The source's HOST:PORT.")
                .needed()
                .parsed("address", parse)
        };
        let peers: Vec<_> = aliases.iter().take(most_hosts).filter_map(peer).collect();
        Self { links: peers.iter().map(|_| None).collect(), peers, current: 0, spread }
    }

    /// The most events in one call.
    pub fn batch_size(&self) -> usize {
        self.peers.first().map_or(1, |peer| peer.batch_size)
    }

    /// Returns once a source has stored the events. It tries each source once.
    pub fn send(&mut self, batch: &Batch) -> Result<()> {
        let mut failures = Vec::new();
        for _ in 0..self.peers.len() {
            let outcome = self.send_to_current(batch);
            if outcome.is_err() || self.spread == Spread::Balance {
                self.current = (self.current + 1) % self.peers.len();
            }
            match outcome {
                Ok(()) => return Ok(()),
                Err(failure) => failures.push(failure),
            }
        }
        let kind = failures.first().map_or(ErrorKind::Configuration, |failure| failure.kind());
        Err(kind.retry(failures.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")))
    }

    fn send_to_current(&mut self, batch: &Batch) -> Result<()> {
        let (peer, slot) = (&self.peers[self.current], &mut self.links[self.current]);
        if slot.as_mut().is_some_and(Link::is_closed) {
            *slot = None;
        }
        let mut link = match slot.take() {
            Some(link) => link,
            None => Link::open(peer, None)?,
        };
        let mut calls = Calls::default();
        for event in batch.iter() {
            calls.append(event, &mut link)?;
        }
        calls.flush(&mut link)?;
        *slot = Some(link);
        Ok(())
    }
}
