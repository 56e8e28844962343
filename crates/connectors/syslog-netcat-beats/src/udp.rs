//! Receiving datagrams, and counting those that are lost.
//!
//! A UDP sender cannot be slowed, so the socket is always drained, and what finds no room is counted.
//! The kernel drops datagrams too, when the socket's buffer fills during a burst, and is asked how many.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use rustix::net::{RecvFlags, recv, sockopt};
use tailrace_core::settings::Settings;
use tailrace_core::source::SourceContext;
use tailrace_core::{BatchBuilder, Context, ErrorKind, Result};
use tailrace_net::{Intake, Limits, Listener};
use tokio::net::UdpSocket;

const DATAGRAM_BYTES_MAX: usize = 1 << 16;
const BATCH_BYTES: usize = 256 << 10;
const DATAGRAMS_PER_BATCH: usize = 4096;
const BUFFER_BYTES: usize = 8 << 20;
/// How long a stopping source goes on reading from senders that never pause.
const DRAIN: Duration = Duration::from_millis(500);

/// Turns datagrams into events.
pub(crate) trait Datagrams: Send + 'static {
    fn add(
        &mut self,
        datagram: &[u8],
        peer: SocketAddr,
        to: &mut BatchBuilder,
    ) -> impl Future<Output = ()> + Send;
}

/// Where to listen.
#[derive(Clone)]
pub(crate) struct Udp {
    host: String,
    port: u16,
    buffer_bytes: Option<usize>,
}

impl Udp {
    pub(crate) fn configure(settings: &mut Settings, host_key: &str) -> Self {
        let host = settings.key(host_key, "The address to listen on.").text("0.0.0.0");
        let port = settings.listening_port(&host, "The UDP port to listen on.");
        crate::refuse_tls(settings);
        let help = "The kernel's buffer for bursts. `net.core.rmem_max` caps it, unless the agent has `CAP_NET_ADMIN`.";
        let bytes = settings.key("receiveBufferBytes", help).within(4096..=1 << 30, BUFFER_BYTES);
        Self { host, port, buffer_bytes: settings.has("receiveBufferBytes").then_some(bytes) }
    }

    pub(crate) fn open(&self, context: &SourceContext, datagrams: impl Datagrams) -> Result<Listener> {
        let listener = Listener::new(context, Limits::default())?;
        let _entered = tailrace_net::runtime()?.enter();
        let socket = self.bind().context(|| format!("cannot listen on UDP {}:{}", self.host, self.port))?;
        let intake = listener.intake().clone();
        listener.intake().spawn(Receiver { socket, drops_counted: 0, datagrams, intake }.run());
        Ok(listener)
    }

    fn bind(&self) -> io::Result<UdpSocket> {
        let socket = std::net::UdpSocket::bind(tailrace_net::local_address(&self.host, self.port)?)?;
        socket.set_nonblocking(true)?;
        let bytes = self.buffer_bytes.unwrap_or(BUFFER_BYTES);
        // The usual `net.core.rmem_max` holds only a few hundred messages. A privileged agent may exceed it.
        if sockopt::set_socket_recv_buffer_size_force(&socket, bytes).is_err() {
            sockopt::set_socket_recv_buffer_size(&socket, bytes)?;
        }
        // Linux reports twice what it granted.
        let granted = sockopt::socket_recv_buffer_size(&socket)? / 2;
        if let Some(wanted) = self.buffer_bytes.filter(|wanted| granted < *wanted) {
            tracing::warn!(
                "receiveBufferBytes is {wanted}, but the kernel allows {granted}; raise net.core.rmem_max"
            );
        }
        if let Err(cause) = kernel_drops(&socket) {
            tracing::warn!(
                "datagrams that the kernel drops are not counted, which needs Linux 4.12: {cause}"
            );
        }
        tracing::info!("listening on UDP {}", socket.local_addr()?);
        UdpSocket::from_std(socket)
    }
}

struct Receiver<D> {
    socket: UdpSocket,
    drops_counted: u32,
    datagrams: D,
    intake: Intake,
}

impl<D: Datagrams> Receiver<D> {
    async fn run(mut self) {
        let mut buffer = vec![0; DATAGRAM_BYTES_MAX];
        let mut each_second = tokio::time::interval(Duration::from_secs(1));
        let mut has_traffic = false;
        while !self.intake.is_stopping() {
            tokio::select! {
                () = self.intake.stopping() => {}
                _ = each_second.tick(), if has_traffic => {
                    has_traffic = false;
                    self.count_kernel_drops();
                    each_second.reset();
                }
                _ = self.socket.readable() => {
                    has_traffic = true;
                    self.receive(&mut buffer).await;
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
        let deadline = Instant::now() + DRAIN;
        while Instant::now() < deadline
            && tokio::time::timeout(Duration::from_millis(10), self.socket.readable()).await.is_ok()
        {
            self.receive(&mut buffer).await;
        }
        self.count_unread();
        self.count_kernel_drops();
    }

    /// Counts the datagrams that the stop had no time to read, since closing the socket discards them.
    fn count_unread(&self) {
        // Senders may go on for ever.
        let deadline = Instant::now() + DRAIN / 2;
        let mut lost = 0;
        while Instant::now() < deadline && recv(&self.socket, &mut [0; 1], RecvFlags::DONTWAIT).is_ok() {
            lost += 1;
        }
        if lost > 0 {
            self.intake.tally().add_loss("at_stop", lost);
            tracing::warn!(
                kind = ErrorKind::Loss.field(),
                "{lost} datagrams were still unread when the source stopped"
            );
        }
    }

    /// Hands over one batch of what has arrived.
    async fn receive(&mut self, buffer: &mut [u8]) {
        let mut builder = BatchBuilder::default();
        for _ in 0..DATAGRAMS_PER_BATCH {
            match self.socket.try_recv_from(buffer) {
                Ok((length, peer)) => {
                    let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                    self.datagrams.add(&buffer[..length], peer, &mut builder).await;
                }
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => break,
                Err(cause) => {
                    self.intake.warn(cause.kind().into(), format_args!("cannot receive a datagram: {cause}"))
                }
            }
            if builder.size() >= BATCH_BYTES {
                break;
            }
        }

        let events = builder.len() as u64;
        if events > 0 && !self.intake.inbox().try_send(builder.finish()) {
            self.intake.tally().add_loss("channel_full", events);
            self.intake.warn(
                ErrorKind::Loss,
                "events are being lost: the channel is full, and UDP senders cannot be slowed",
            );
        }
    }

    fn count_kernel_drops(&mut self) {
        let total = kernel_drops(&self.socket).unwrap_or(self.drops_counted);
        let lost = total.wrapping_sub(std::mem::replace(&mut self.drops_counted, total));
        if lost > 0 {
            self.intake.tally().add_loss("in_kernel", lost.into());
            tracing::warn!(
                kind = ErrorKind::Loss.field(),
                "the kernel dropped {lost} datagrams; raise receiveBufferBytes and net.core.rmem_max"
            );
        }
    }
}

/// How many datagrams the kernel has dropped for this socket. The other ways to ask can miss a loss:
/// `SO_RXQ_OVFL` needs a later datagram, and `/proc/net/udp` skips rows while other sockets close.
#[allow(unsafe_code, reason = "no safe wrapper offers SO_MEMINFO")]
fn kernel_drops(socket: &impl AsRawFd) -> io::Result<u32> {
    const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
    let mut counters = [0_u32; DROPS + 1];
    let mut size = size_of_val(&counters) as libc::socklen_t;
    let (socket, into) = (socket.as_raw_fd(), counters.as_mut_ptr().cast());
    // SAFETY: the call writes at most `size` bytes to `counters`, and both outlive it.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_MEMINFO, into, &raw mut size) } {
        0 => Ok(counters[DROPS]),
        _ => Err(io::Error::last_os_error()),
    }
}
