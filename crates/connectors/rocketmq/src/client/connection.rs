//! One socket to a server, on which every exchange has a deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::frame::{Credentials, Reply, Request};

/// Servers close a connection after two idle minutes.
const STALE_AFTER: Duration = Duration::from_secs(60);

/// After an error it must be dropped.
pub struct Connection {
    stream: TcpStream,
    timeout: Duration,
    last_use: Instant,
    next_id: i32,
}

impl Connection {
    pub fn open(address: &str, timeout: Duration) -> io::Result<Self> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
        }
        let stream = outcome?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, timeout, last_use: Instant::now(), next_id: 0 })
    }

    pub fn is_stale(&self) -> bool {
        self.last_use.elapsed() >= STALE_AFTER
    }

    /// Sends all requests before it waits, and returns their replies in the same order.
    pub fn exchange(
        &mut self,
        requests: &[Request<'_>],
        credentials: Option<&Credentials>,
    ) -> io::Result<Vec<Reply>> {
        self.last_use = Instant::now();
        let (first, mut frames) = (self.next_id, Vec::new());
        for request in requests {
            request.encode(self.next_id, credentials, &mut frames)?;
            self.next_id = self.next_id.wrapping_add(1);
        }
        self.write_all(&frames)?;
        let mut replies: Vec<_> = requests.iter().map(|_| None).collect();
        while replies.iter().any(Option::is_none) {
            if let Some(reply) = Reply::read(self)?
                && let Some(slot) = replies.get_mut(reply.id.wrapping_sub(first) as usize)
            {
                *slot = Some(reply);
            }
        }
        Ok(replies.into_iter().flatten().collect())
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        match self.timeout.saturating_sub(self.last_use.elapsed()) {
            Duration::ZERO => Err(self.explain(ErrorKind::WouldBlock.into())),
            left => Ok(Some(left)),
        }
    }

    fn explain(&self, error: io::Error) -> io::Error {
        match error.kind() {
            ErrorKind::WouldBlock => io::Error::other(format!("no answer within {:?}", self.timeout)),
            _ => error,
        }
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(self.time_left()?)?;
        match self.stream.read(buffer) {
            Ok(0) => Err(io::Error::other("it closed the connection")),
            outcome => outcome.map_err(|error| self.explain(error)),
        }
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.time_left()?)?;
        self.stream.write(bytes).map_err(|error| self.explain(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_server_meets_the_deadline() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mut connection = Connection::open(&address, Duration::from_millis(200)).unwrap();
        let error = connection.exchange(&[Request::new(1, b"")], None).unwrap_err();
        assert_eq!(error.to_string(), "no answer within 200ms");
    }
}
