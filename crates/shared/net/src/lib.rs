//! Listeners, connections and TLS for the network components.
//!
//! A network source is a [`Listener`] and a function that serves one [`Connection`]:
//!
//! ```
//! # use tailrace_core::{Batch, source::SourceContext};
//! # use tailrace_net::{Connection, Limits, Listener, Reader, ServerTls};
//! fn open(context: SourceContext, limits: Limits, tls: &ServerTls) -> tailrace_core::Result<Listener> {
//!     let (listener, tls) = (Listener::new(&context, limits)?, tls.open()?);
//!     listener.serve_tcp("127.0.0.1", 0, move |Connection { socket, intake, .. }| {
//!         let tls = tls.clone();
//!         async move {
//!             let mut reader = Reader::new(tls.accept(socket, &intake).await?, &intake);
//!             while reader.fill().await? {
//!                 let batch = Batch::of([reader.buffered()]);
//!                 reader.consume(reader.buffered().len());
//!                 let stored = intake.inbox().offer(batch).await;
//!                 reader.reply(if stored.is_ok() { b"OK" } else { b"NO" }).await?;
//!             }
//!             Ok(())
//!         }
//!     })?;
//!     Ok(listener)
//! }
//! ```
//!
//! A sink calls [`connect`] and [`Connector::secure`] inside `runtime()?.block_on`, or uses a
//! [`BlockingStream`].

mod address;
mod blocking;
mod database_url;
mod inbox;
mod limits;
mod listener;
mod reader;
mod seats;
mod tls;

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

pub use address::{Address, split_port};
pub use blocking::BlockingStream;
pub use database_url::DatabaseUrl;
pub use inbox::{Inbox, Receipt, Room};
pub use limits::{Charge, Limits};
pub use listener::{Connection, Intake, Listener, bind_address, local_address};
pub use reader::Reader;
use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use seats::{Seat, Seats, file_limit, seated_clients};
use tailrace_core::{ErrorKind, Result};
pub use tls::{Acceptor, ClientTls, Connector, ServerTls, Store, Trust, Verification, crypto_provider};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

/// A two-way byte stream.
pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

/// A connection, with or without TLS.
pub type Stream = Box<dyn Io>;

/// The runtime that all network components share. It starts on first use, with at most four threads.
pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        raise_file_limit();
        let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("net")
            .enable_all()
            .build()
    });
    RUNTIME
        .as_ref()
        .map_err(|cause| ErrorKind::Other.fatal(format!("cannot start the network threads: {cause}")))
}

/// Raises the limit on open files to its maximum. The JVM does the same, so Flume's service files rely on it.
pub fn raise_file_limit() {
    let files = getrlimit(Resource::Nofile);
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }) {
        tracing::debug!("cannot raise the limit on open files: {cause}");
    }
}

/// Gives the process a TLS provider, for libraries that take no other. If it has one already, that serves.
pub fn install_tls_provider() {
    drop(crypto_provider().install_default());
}

/// Connects to the first address of `host` that answers. The caller sets the timeout.
pub async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((address::without_brackets(host), port)).await?;
    tune(&socket);
    Ok(socket)
}

/// Whether an error only says that the peer went away.
pub fn is_hang_up(cause: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(cause.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
}

/// Sends replies at once, and lets the kernel notice a peer that vanished while idle.
fn tune(socket: &TcpStream) {
    let tuned = sockopt::set_tcp_nodelay(socket, true)
        .and_then(|()| sockopt::set_socket_keepalive(socket, true))
        .and_then(|()| sockopt::set_tcp_keepidle(socket, Duration::from_secs(120)));
    if let Err(cause) = tuned {
        tracing::debug!("cannot set socket options: {cause}");
    }
}
