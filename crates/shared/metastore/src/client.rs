//! Calls to a Hive Metastore.

use std::io::{self, BufReader, Read};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_core::{Error, ErrorKind, Result, printable};
use tailrace_net::{Address, BlockingStream};

use crate::thrift::{self, Struct, Value};

const DEFAULT_PORT: u16 = 9083;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that has been idle for longer may have been closed under us.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest reply, which is room for the names of 100,000 tables.
const REPLY_BYTES_MAX: u64 = 16 << 20;

/// The metastores of one cluster, of which the first that answers is used.
pub struct Client {
    servers: Vec<Address>,
    /// Where in `servers` a connection is tried first. It moves on when a call gets no answer.
    first: AtomicUsize,
    timeout: Duration,
    /// As whom the metastore makes folders for us.
    user: Option<String>,
    idle: Mutex<Option<BlockingStream>>,
}

/// What a call returned or threw.
pub enum Answer {
    /// Its field 0 is the result, if the method has one.
    Returned(Struct),
    /// With the exception's number among those that the method declares.
    Threw(i16, Error),
}

/// Why a call got no answer.
pub enum CallError {
    /// It never reached a metastore.
    Unsent(Error),
    /// A metastore may have acted on it, or may yet.
    Unanswered(Error),
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        let (CallError::Unsent(cause) | CallError::Unanswered(cause)) = error;
        cause
    }
}

/// Reads a value of `hive.metastore.uris`. The error completes "KEY is VALUE, but ".
pub fn parse_uris(text: &str) -> Result<Vec<Address>, String> {
    let server = |uri: &str| {
        let (_, rest) =
            uri.trim().split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("thrift"))?;
        let authority = rest.split(['/', '?', '#']).next().filter(|text| !text.contains(['@', ' ']))?;
        Address::parse(authority, Some(DEFAULT_PORT)).ok().filter(|server| !server.host.is_empty())
    };
    let servers: Option<_> = text.split(',').map(server).collect();
    servers.ok_or("it must look like thrift://HOST:9083, with commas between several".into())
}

impl Client {
    /// A client that connects at its first call.
    pub fn new(servers: Vec<Address>, timeout: Duration, user: Option<String>) -> Self {
        Self { servers, first: AtomicUsize::new(0), timeout, user, idle: Mutex::default() }
    }

    /// Makes a call. An error says whether the server may have acted on it.
    pub fn attempt(&self, method: &str, arguments: Struct) -> Result<Answer, CallError> {
        let kept = self.idle.lock().take().filter(|stream| stream.idle_time() < IDLE_TIMEOUT);
        let stream = kept.map_or_else(|| self.open(), Ok);
        let mut stream = stream.map_err(|cause| CallError::Unsent(self.explain(method, &cause)))?;
        let reply = self.exchange(&mut stream, method, arguments);
        let reply = reply.map_err(|cause| CallError::Unanswered(self.explain(method, &cause)))?;
        *self.idle.lock() = Some(stream);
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
        match self.attempt(method, arguments)? {
            Answer::Returned(reply) => Ok(Some(reply)),
            Answer::Threw(field, _) if field == expected => Ok(None),
            Answer::Threw(_, cause) => Err(cause),
        }
    }

    /// Makes a call for which any exception is an error.
    pub fn call(&self, method: &str, arguments: Struct) -> Result<Struct> {
        self.call_unless(0, method, arguments).map(Option::unwrap_or_default)
    }

    fn exchange(&self, stream: &mut BlockingStream, method: &str, arguments: Struct) -> io::Result<Struct> {
        let sent = stream.send(&thrift::call(method, arguments));
        let reply = sent.and_then(|()| thrift::reply(&mut BufReader::new(stream.take(REPLY_BYTES_MAX))));
        if reply.is_err() {
            self.first.fetch_add(1, Ordering::Relaxed);
        }
        reply
    }

    /// A connection that knows our user. Otherwise the metastore makes folders as its own, and we may be denied them.
    fn open(&self) -> io::Result<BlockingStream> {
        let mut stream = self.connect()?;
        if let Some(user) = &self.user {
            // The file system finds the user's groups itself.
            let arguments = Struct::new().with(1, &**user).with(2, Value::texts(&[]));
            match self.exchange(&mut stream, "set_ugi", arguments) {
                // Like Hive's own client, we go on with a server that does not know the call.
                Err(cause) if cause.kind() == io::ErrorKind::Other => return self.connect(),
                outcome => drop(outcome?),
            }
        }
        Ok(stream)
    }

    fn connect(&self) -> io::Result<BlockingStream> {
        let mut outcome = Err(io::Error::other("uri names none"));
        let first = self.first.load(Ordering::Relaxed) % self.servers.len().max(1);
        for server in self.servers[first..].iter().chain(&self.servers[..first]) {
            outcome = outcome.or_else(|_| BlockingStream::connect(server, CONNECT_TIMEOUT, self.timeout));
        }
        outcome
    }

    fn explain(&self, method: &str, cause: &io::Error) -> Error {
        let why = if tailrace_net::is_hang_up(cause) {
            "it closed the connection; one that requires Kerberos or TLS is not supported".to_owned()
        } else {
            printable(format!("{:.400}", cause.to_string().lines().next().unwrap_or_default()))
        };
        let servers: Vec<_> = self.servers.iter().map(Address::to_string).collect();
        ErrorKind::Server
            .unless_told_by(cause)
            .retry(format!("the Hive Metastore at {} failed in {method}: {why}", servers.join(",")))
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn turns_from_a_metastore_that_accepts_and_never_answers() {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let servers = listeners.iter().map(|listener| Address {
            host: "127.0.0.1".into(),
            port: listener.local_addr().unwrap().port(),
        });
        let client = Client::new(servers.collect(), Duration::from_millis(10), None);
        client.call("get_all_databases", Struct::new()).unwrap_err();
        let _stream = client.connect().unwrap();
        listeners[1].set_nonblocking(true).unwrap();
        let start = std::time::Instant::now();
        while listeners[1].accept().is_err() {
            assert!(start.elapsed() < Duration::from_secs(120), "the second metastore got no connection");
            std::thread::yield_now();
        }
    }
}
