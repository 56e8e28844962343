//! A TCP relay on loopback that can lose a reply.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

/// More than a handshake, so a reply after this many bytes acknowledges events.
const EVENTS_BYTES: u64 = 2000;

/// Passes connections on to a port, until the program ends.
#[derive(Default)]
pub struct Relay {
    /// How many bytes clients have sent.
    pub carried: AtomicU64,
    /// Set it to have the next acknowledgement dropped and its connection cut, which clears it.
    pub cuts_next: AtomicBool,
}

impl Relay {
    /// Returns the relay and its port.
    pub fn start(to: u16) -> io::Result<(Arc<Self>, u16)> {
        let (listener, relay) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, Arc::new(Self::default()));
        let (port, shared) = (listener.local_addr()?.port(), relay.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let relay = shared.clone();
                thread::spawn(move || relay.serve(&client, &TcpStream::connect((Ipv4Addr::LOCALHOST, to))?));
            }
        });
        Ok((relay, port))
    }

    fn serve(&self, client: &TcpStream, server: &TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let unanswered = AtomicU64::new(0);
        thread::scope(|scope| {
            scope.spawn(|| {
                pump(client, server, |bytes| {
                    self.carried.fetch_add(bytes, SeqCst);
                    unanswered.fetch_add(bytes, SeqCst);
                    true
                })
            });
            pump(server, client, |_| {
                unanswered.swap(0, SeqCst) < EVENTS_BYTES || !self.cuts_next.swap(false, SeqCst)
            });
        });
        Ok(())
    }
}

/// Copies while `passes` agrees, then ends both connections.
fn pump(mut from: &TcpStream, mut to: &TcpStream, passes: impl Fn(u64) -> bool) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(bytes @ 1..) = from.read(&mut buffer)
        && passes(bytes as u64)
        && to.write_all(&buffer[..bytes]).is_ok()
    {}
    // Either may be gone already.
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
