//! A client's connection to a source.

use std::io;
use std::pin::Pin;
use std::task::{Context as TaskContext, Waker};
use std::time::Duration;

use tailrace_core::settings::Settings;
use tailrace_core::{Context, Error, ErrorKind, Result};
use tailrace_net::{Address, ClientTls, Connector, Stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};

use crate::avro::codec::Greeting;
use crate::deflate::{self, Deflated};
use crate::frame::{Framing, Scan};
use crate::hop::message::Terms;
use crate::thrift::codec::Protocol;
use crate::wire::{Input, invalid};

const LONGEST_REPLY_BYTES: usize = 1 << 20;
const DEFAULT_TIMEOUT_MILLIS: u64 = 20_000;
/// The largest frame that Java's Thrift library reads.
const THRIFT_FRAME_BYTES: usize = 16_384_000;

/// Which of Flume's protocols a source speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Avro,
    Thrift(Protocol),
}

/// A source to send to, and how.
#[derive(Clone)]
pub struct Peer {
    pub(crate) address: Address,
    pub(crate) dialect: Dialect,
    pub(crate) batch_size: usize,
    /// The largest of Flume's calls that it takes.
    pub(crate) frame_limit: usize,
    connect_timeout: Duration,
    request_timeout: Duration,
    tls: ClientTls,
    compression: Option<Compression>,
}

#[derive(Clone, Copy)]
struct Compression {
    level: u32,
    is_inside_tls: bool,
}

impl Peer {
    /// Declares and reads the keys that sinks share with Flume's RPC client.
    pub(crate) fn configure(settings: &mut Settings, framing: Framing, address: Address) -> Self {
        let help = "The most events in one call. Between Tailrace agents calls are sized in bytes instead.";
        let batch_size = settings.key("batch-size", help).lenient().batch_size(100);
        let help = "The largest call that the source takes. A Tailrace `avro` source states its own instead.";
        let usual = if framing == Framing::Thrift { THRIFT_FRAME_BYTES } else { 64 << 20 };
        let frame_limit = settings.key("maxFrameBytes", help).within(64 << 10..=512 << 20, usual);
        let connect_timeout =
            timeout(settings, "connect-timeout", "How long connecting may take, with handshakes.");
        let request_timeout = timeout(settings, "request-timeout", "How long to wait for a reply.");
        let (dialect, compression) = match framing {
            Framing::Avro => (Dialect::Avro, compression(settings)),
            Framing::Thrift => {
                let keys = ["client-principal", "client-keytab", "server-principal"];
                crate::thrift::refuse_kerberos(settings, &keys);
                (Dialect::Thrift(protocol(settings)), None)
            }
        };
        let tls = ClientTls::configure(settings);
        Self { address, dialect, batch_size, frame_limit, connect_timeout, request_timeout, tls, compression }
    }

    async fn layers(&self, tls: &Connector) -> io::Result<Stream> {
        let Address { host, port } = &self.address;
        let socket = tailrace_net::connect(host, *port).await?;
        match self.compression {
            None => tls.secure(socket, host).await,
            Some(Compression { level, is_inside_tls: true }) => {
                Ok(Box::new(Deflated::new(tls.secure(socket, host).await?, Some(level))))
            }
            Some(Compression { level, .. }) => tls.secure(Deflated::new(socket, Some(level)), host).await,
        }
    }
}

fn timeout(settings: &mut Settings, key: &str, help: &str) -> Duration {
    let timeout = settings.key(key, help).lenient().millis(DEFAULT_TIMEOUT_MILLIS);
    if timeout >= Duration::from_secs(1) {
        return timeout;
    }
    settings.warn(
        key,
        format!("{key} is in milliseconds and below 1000; using {DEFAULT_TIMEOUT_MILLIS}, as Flume does"),
    );
    Duration::from_millis(DEFAULT_TIMEOUT_MILLIS)
}

fn compression(settings: &mut Settings) -> Option<Compression> {
    let is_on = deflate::configure(settings);
    let level =
        settings.key("compression-level", "From 0, none, to 9, the smallest.").lenient().within(0..=9, 6);
    let help =
        "Compress before encrypting, as Flume 1.9 expects. Flume 1.11 does it afterwards, to no avail.";
    let is_inside_tls = settings.key("compressInsideTls", help).flag(false);
    is_on.then_some(Compression { level, is_inside_tls })
}

fn protocol(settings: &mut Settings) -> Protocol {
    let key = settings.key("protocol", "The Thrift protocol, which a Java source must be set to as well.");
    let protocol = key.choice([("compact", Protocol::Compact), ("binary", Protocol::Binary)]);
    // A Java peer that is configured with the same spelling speaks compact.
    if protocol == Protocol::Binary
        && settings.entries.get("protocol").is_some_and(|entry| entry.value != "binary")
    {
        settings
            .warn("protocol", "protocol counts as binary only in lower case; using compact, as Flume does");
        return Protocol::Compact;
    }
    protocol
}

/// An open connection. Each call blocks for at most the request timeout.
pub struct Link {
    stream: Stream,
    framing: Framing,
    pub peer: Peer,
    /// Set if a hop was offered, and the peer is Tailrace.
    pub terms: Option<Terms>,
    sent: u32,
    answered: u32,
}

impl Link {
    /// Connects and shakes hands.
    pub fn open(peer: &Peer, hop_offer: Option<&[u8]>) -> Result<Self> {
        let tls = peer.tls.open()?;
        let framing = if peer.dialect == Dialect::Avro { Framing::Avro } else { Framing::Thrift };
        let connect = async {
            let mut stream = peer.layers(&tls).await?;
            if framing == Framing::Thrift {
                return Ok((stream, None));
            }
            write(&mut stream, &framing.wrap(0, &[&Greeting::write(hop_offer)])).await?;
            let answer = read(&mut stream, framing, 0).await?;
            Ok((stream, Greeting::read_answer(&mut Input(&answer))?.map(Terms::read).transpose()?))
        };
        let late =
            "no answer within connect-timeout; check the address, and ssl and compression-type on both sides";
        let (stream, terms) = run(peer.connect_timeout, late, connect)
            .context(|| format!("cannot connect to {}", peer.address))?;
        Ok(Self { stream, framing, peer: peer.clone(), terms, sent: 0, answered: 0 })
    }

    /// The serial number of the next call.
    pub fn next_serial(&self) -> u32 {
        self.sent.wrapping_add(1)
    }

    /// How many calls await their reply.
    pub fn in_flight(&self) -> u32 {
        self.sent.wrapping_sub(self.answered)
    }

    /// Sends `parts` as one call.
    pub fn send(&mut self, parts: &[&[u8]]) -> Result<()> {
        self.sent = self.next_serial();
        let frame = self.framing.wrap(self.sent, parts);
        let late = "it took nothing within request-timeout; its channel may be full";
        run(self.peer.request_timeout, late, write(&mut self.stream, &frame))
            .map_err(|cause| self.failure(cause))
    }

    /// Waits for the reply to the oldest unanswered call, and returns what `decode` makes of it.
    pub fn receive<T>(&mut self, decode: impl FnOnce(&[u8]) -> io::Result<T>) -> Result<T> {
        self.answered = self.answered.wrapping_add(1);
        let reply = async { decode(&read(&mut self.stream, self.framing, self.answered).await?) };
        let late = "no reply within request-timeout; its channel may be full";
        run(self.peer.request_timeout, late, reply).map_err(|cause| self.failure(cause))
    }

    /// Whether the peer is known to have left. No call may be in flight.
    pub fn is_closed(&mut self) -> bool {
        let mut context = TaskContext::from_waker(Waker::noop());
        Pin::new(&mut self.stream).poll_read(&mut context, &mut ReadBuf::new(&mut [0])).is_ready()
    }

    /// An error that names the peer.
    pub fn failure(&self, cause: impl std::fmt::Display) -> Error {
        ErrorKind::Server.retry(format!("cannot send to {}: {cause}", self.peer.address))
    }
}

fn run<T>(timeout: Duration, late: &str, step: impl Future<Output = io::Result<T>>) -> Result<T> {
    match tailrace_net::runtime()?.block_on(async { tokio::time::timeout(timeout, step).await }) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(cause)) if tailrace_net::is_hang_up(&cause) => Err(ErrorKind::ConnectionReset
            .retry("it closed the connection; if it did not stop, its log says why")),
        Ok(Err(cause)) => Err(ErrorKind::Server.unless_told_by(&cause).retry(cause)),
        Err(_) => Err(ErrorKind::TimedOut.retry(late)),
    }
}

async fn write(stream: &mut Stream, frame: &[u8]) -> io::Result<()> {
    stream.write_all(frame).await?;
    stream.flush().await
}

async fn read(stream: &mut Stream, framing: Framing, serial: u32) -> io::Result<Vec<u8>> {
    let (mut scan, mut bytes) = (Scan::new(framing, LONGEST_REPLY_BYTES), Vec::new());
    loop {
        let (held, needed) = (bytes.len(), scan.needed(&bytes)?);
        if needed == held {
            break;
        }
        bytes.resize(needed, 0);
        stream.read_exact(&mut bytes[held..]).await?;
    }
    let frame = scan.frame(&bytes)?;
    if framing == Framing::Avro && frame.serial != serial {
        return Err(invalid("the reply does not answer the call"));
    }
    Ok(frame.payload.into_owned())
}
