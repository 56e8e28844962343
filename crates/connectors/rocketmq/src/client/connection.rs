//! One socket to a server, on which every exchange has a deadline.

use std::io;
use std::time::Duration;

use tailrace_net::{Address, BlockingStream};

use super::frame::{Credentials, Reply, Request};

/// Servers close a connection after two idle minutes.
const STALE_AFTER: Duration = Duration::from_secs(60);

/// After an error it must be dropped.
pub struct Connection {
    stream: BlockingStream,
    next_id: i32,
}

impl Connection {
    pub fn open(address: &str, timeout: Duration) -> io::Result<Self> {
        let address = Address::parse(address, None).map_err(io::Error::other)?;
        Ok(Self { stream: BlockingStream::connect(&address, timeout, timeout)?, next_id: 0 })
    }

    pub fn is_stale(&self) -> bool {
        self.stream.idle_time() >= STALE_AFTER
    }

    /// Sends all requests before it waits, and returns their replies in the same order.
    pub fn exchange(
        &mut self,
        requests: &[Request<'_>],
        credentials: Option<&Credentials>,
    ) -> io::Result<Vec<Reply>> {
        let (first, mut frames) = (self.next_id, Vec::new());
        for request in requests {
            request.encode(self.next_id, credentials, &mut frames)?;
            self.next_id = self.next_id.wrapping_add(1);
        }
        self.stream.send(&frames)?;
        let mut replies: Vec<_> = requests.iter().map(|_| None).collect();
        while replies.iter().any(Option::is_none) {
            if let Some(reply) = Reply::read(&mut self.stream)?
                && let Some(slot) = replies.get_mut(reply.id.wrapping_sub(first) as usize)
            {
                *slot = Some(reply);
            }
        }
        Ok(replies.into_iter().flatten().collect())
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
