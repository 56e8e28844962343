//! Calls to a Hive Metastore.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tailrace_core::{Error, Result, printable};

use super::thrift::{self, Struct};
use crate::CommitError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that has been idle for longer may have been closed under us.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest reply, which is room for the names of 100,000 tables.
const REPLY_BYTES_MAX: u64 = 16 << 20;

/// The metastores of one cluster, as `host:port`, of which the first that answers is used.
pub(super) struct Client {
    servers: Vec<String>,
    /// Where in `servers` a connection is tried first. It moves on when a call gets no answer.
    first: AtomicUsize,
    timeout: Duration,
    idle: Mutex<Option<(TcpStream, Instant)>>,
}

/// What a call returned or threw.
pub(super) enum Answer {
    /// Its field 0 is the result, if the method has one.
    Returned(Struct),
    /// With the exception's number among those that the method declares.
    Threw(i16, Error),
}

impl Client {
    pub fn new(servers: Vec<String>, timeout: Duration) -> Self {
        Self { servers, first: AtomicUsize::new(0), timeout, idle: Mutex::default() }
    }

    /// Makes a call. An error says whether the server may have acted on it.
    pub fn attempt(&self, method: &str, arguments: Struct) -> Result<Answer, CommitError> {
        let kept = self.idle.lock().take().filter(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
        let socket = kept.map_or_else(|| self.connect(), |(socket, _)| Ok(socket));
        let socket = socket.map_err(|cause| CommitError::Failed(self.explain(method, &cause)))?;
        let exchange = || {
            (&socket).write_all(&thrift::call(method, arguments))?;
            let input = Timed { socket: &socket, deadline: Instant::now() + self.timeout };
            thrift::reply(&mut BufReader::new(input.take(REPLY_BYTES_MAX)))
        };
        let reply = exchange().map_err(|cause| {
            self.first.fetch_add(1, Ordering::Relaxed);
            CommitError::Unknown(self.explain(method, &cause))
        })?;
        *self.idle.lock() = Some((socket, Instant::now()));
        Ok(match reply.0.keys().find(|field| **field != 0) {
            Some(&field) => {
                let message =
                    reply.child(field).and_then(|exception| exception.text(1)).unwrap_or("it failed");
                Answer::Threw(field, self.explain(method, &io::Error::other(message)))
            }
            None => Answer::Returned(reply),
        })
    }

    /// Makes a call whose exception number `expected` is an answer, and gives `None` for that.
    pub fn call_unless(&self, expected: i16, method: &str, arguments: Struct) -> Result<Option<Struct>> {
        match self.attempt(method, arguments).map_err(CommitError::into_cause)? {
            Answer::Returned(reply) => Ok(Some(reply)),
            Answer::Threw(field, _) if field == expected => Ok(None),
            Answer::Threw(_, cause) => Err(cause),
        }
    }

    /// Makes a call for which any exception is an error.
    pub fn call(&self, method: &str, arguments: Struct) -> Result<Struct> {
        self.call_unless(0, method, arguments).map(Option::unwrap_or_default)
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut outcome = Err(io::Error::other("its host name is unknown"));
        let first = self.first.load(Ordering::Relaxed) % self.servers.len().max(1);
        let servers = self.servers[first..].iter().chain(&self.servers[..first]);
        for address in servers.flat_map(|server| server.to_socket_addrs().into_iter().flatten()) {
            outcome = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
            if outcome.is_ok() {
                break;
            }
        }
        let socket = outcome?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(self.timeout))?;
        Ok(socket)
    }

    fn explain(&self, method: &str, cause: &io::Error) -> Error {
        let why = match cause.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => "no answer in time".to_owned(),
            _ if tailrace_net::is_hang_up(cause) => {
                "it closed the connection; one that requires Kerberos or TLS is not supported".to_owned()
            }
            _ => printable(format!("{:.400}", cause.to_string().lines().next().unwrap_or_default())),
        };
        Error::retry(format!("the Hive Metastore at {} failed in {method}: {why}", self.servers.join(",")))
    }
}

/// A socket with one deadline for all its reads.
struct Timed<'a> {
    socket: &'a TcpStream,
    deadline: Instant,
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        self.socket.set_read_timeout(Some(left.ok_or(ErrorKind::TimedOut)?))?;
        self.socket.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn turns_from_a_metastore_that_accepts_and_never_answers() {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let servers = listeners.iter().map(|listener| listener.local_addr().unwrap().to_string());
        let client = Client::new(servers.collect(), Duration::from_millis(10));
        client.call("get_all_databases", Struct::new()).unwrap_err();
        assert_eq!(client.connect().unwrap().peer_addr().unwrap(), listeners[1].local_addr().unwrap());
    }
}
