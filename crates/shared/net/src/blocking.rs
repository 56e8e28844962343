//! A connection for clients that need neither TLS nor the async runtime.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use crate::Address;
use crate::address::without_brackets;

/// A blocking connection on which each exchange, a request with its reply, has one deadline.
///
/// Every read expects a reply, so the end of the stream is an error. After any error it must be dropped.
pub struct BlockingStream {
    socket: TcpStream,
    timeout: Duration,
    exchange_start: Instant,
}

impl BlockingStream {
    /// Connects to the first address of the host that answers within `connect_timeout`.
    pub fn connect(address: &Address, connect_timeout: Duration, timeout: Duration) -> io::Result<Self> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for resolved in (without_brackets(&address.host), address.port).to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&resolved, connect_timeout));
        }
        let socket = outcome?;
        socket.set_nodelay(true)?;
        Ok(Self { socket, timeout, exchange_start: Instant::now() })
    }

    /// Sends a request. Its reply must be read within the timeout, which starts now.
    pub fn send(&mut self, request: &[u8]) -> io::Result<()> {
        self.exchange_start = Instant::now();
        let mut unsent = request;
        while !unsent.is_empty() {
            self.socket.set_write_timeout(Some(self.time_left()?))?;
            match self.socket.write(unsent) {
                Ok(bytes) => unsent = &unsent[bytes..],
                Err(cause) if is_cut_short(&cause) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    /// The time since the last request. Servers close connections that are idle for long.
    pub fn idle_time(&self) -> Duration {
        self.exchange_start.elapsed()
    }

    fn time_left(&self) -> io::Result<Duration> {
        match self.timeout.saturating_sub(self.exchange_start.elapsed()) {
            Duration::ZERO => {
                Err(io::Error::new(ErrorKind::TimedOut, format!("no answer within {:?}", self.timeout)))
            }
            left => Ok(left),
        }
    }
}

impl Read for BlockingStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            self.socket.set_read_timeout(Some(self.time_left()?))?;
            match self.socket.read(buffer) {
                Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection")),
                Err(cause) if is_cut_short(&cause) => {}
                outcome => return outcome,
            }
        }
    }
}

/// Whether a signal or the socket's timeout ended a call. The deadline then decides whether to go on.
fn is_cut_short(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn connect(timeout: Duration) -> (BlockingStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = Address::parse(&listener.local_addr().unwrap().to_string(), None).unwrap();
        let stream = BlockingStream::connect(&address, Duration::from_secs(120), timeout).unwrap();
        (stream, listener.accept().unwrap().0)
    }

    #[test]
    fn a_server_that_takes_nothing_meets_the_deadline() {
        let (mut stream, _server) = connect(Duration::from_millis(50));
        assert_eq!(stream.send(&vec![0; 64 << 20]).unwrap_err().kind(), ErrorKind::TimedOut);
    }

    #[test]
    fn the_end_of_the_stream_is_a_hang_up() {
        let (mut stream, mut server) = connect(Duration::from_secs(120));
        server.write_all(b"ok").unwrap();
        drop(server);
        let mut reply = Vec::new();
        assert!(crate::is_hang_up(&stream.read_to_end(&mut reply).unwrap_err()));
        assert_eq!(reply, b"ok");
    }
}
