//! The sender behind `tailrace avro-client`.

use tailrace_core::settings::Settings;
use tailrace_core::{Batch, Error, Result};

use crate::calls::Calls;
use crate::frame::Framing;
use crate::link::{Link, Peer};

/// Sends batches at least once, configured like Flume's RPC client.
pub struct Client {
    peers: Vec<Peer>,
    current: usize,
    is_balancing: bool,
    links: Vec<Option<Link>>,
}

impl Client {
    /// Reads `client.type`, `hosts`, `hosts.ALIAS` and the keys of a sink. Problems are reported to
    /// `settings`.
    pub fn configure(settings: &mut Settings) -> Self {
        let (framing, most_hosts, is_balancing) = settings.key("client.type", "How to send.").choice([
            ("default", (Framing::Avro, 1, false)),
            ("default_failover", (Framing::Avro, usize::MAX, false)),
            ("default_loadbalance", (Framing::Avro, usize::MAX, true)),
            ("thrift", (Framing::Thrift, 1, false)),
        ]);
        let aliases: Vec<String> = settings.key("hosts", "Names for the sources, such as h1 h2.").required();
        let shared = Peer::configure(settings, framing, String::new(), 0);
        let peer = |alias: &String| {
            let parse = |text: &str| {
                let (host, port) = text.rsplit_once(':').ok_or("it must be HOST:PORT")?;
                let mut peer = shared.clone();
                (peer.host, peer.port) =
                    (host.to_owned(), port.parse().map_err(|_| "its port is not a number")?);
                Ok(peer)
            };
            settings
                .key(&format!("hosts.{alias}"), "The source's HOST:PORT.")
                .needed()
                .parsed("address", parse)
        };
        let peers: Vec<_> = aliases.iter().take(most_hosts).filter_map(peer).collect();
        Self { links: peers.iter().map(|_| None).collect(), peers, current: 0, is_balancing }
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
            if outcome.is_err() || self.is_balancing {
                self.current = (self.current + 1) % self.peers.len();
            }
            match outcome {
                Ok(()) => return Ok(()),
                Err(failure) => failures.push(failure.to_string()),
            }
        }
        Err(Error::retry(failures.join("; ")))
    }

    fn send_to_current(&mut self, batch: &Batch) -> Result<()> {
        let (peer, slot) = (&self.peers[self.current], &mut self.links[self.current]);
        slot.take_if(|link| link.is_closed());
        let mut link = slot.take().map_or_else(|| Link::open(peer, None).map(|(link, _)| link), Ok)?;
        let mut calls = Calls::new(peer);
        calls.append(batch, &mut link)?;
        calls.flush(&mut link)?;
        *slot = Some(link);
        Ok(())
    }
}
