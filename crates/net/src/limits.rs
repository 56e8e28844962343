//! What clients may use of a listener.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tailrace_core::settings::Settings;

/// What a connection may hold outside the budget, so that small messages always get through.
pub(crate) const FREE_BYTES: usize = 16 << 10;

/// The limits of one source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// The most open connections.
    pub connections: usize,
    /// The most bytes of unfinished messages, over all connections.
    pub receiving_bytes: usize,
    /// How long a client may pause within a message or a handshake, or leave a reply unread.
    pub stall: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { connections: 10_000, receiving_bytes: 256 << 20, stall: Duration::from_secs(30) }
    }
}

impl Limits {
    /// Declares and reads `maxConnections`, `maxReceivingBytes` and `stallTimeout`.
    pub fn configure(settings: &mut Settings) -> Self {
        let default = Self::default();
        let connections = settings
            .key("maxConnections", "The most open connections. Further ones are closed at once.")
            .within(1..=1_000_000, default.connections);
        let receiving_bytes = settings
            .key("maxReceivingBytes", "The most memory for unfinished messages, over all connections.")
            .within(1 << 20..=1 << 40, default.receiving_bytes);
        let stall = settings
            .key("stallTimeout", "How long a client may pause within a message. Idle clients may stay.")
            .seconds(default.stall.as_secs());
        if stall.is_zero() {
            settings.error("stallTimeout", "stallTimeout is 0, but it must be longer");
        }
        Self { connections, receiving_bytes, stall }
    }
}

/// One holder's part of [`Limits::receiving_bytes`], given back when it is dropped.
#[derive(Debug)]
pub struct Charge {
    left: Arc<AtomicUsize>,
    held: usize,
}

impl Charge {
    pub(crate) fn new(left: Arc<AtomicUsize>) -> Self {
        Self { left, held: 0 }
    }

    /// Says how many bytes are held now. It refuses and does not wait, because holders of half a
    /// message each would wait for one another.
    pub fn set(&mut self, bytes: usize) -> io::Result<()> {
        let wanted = bytes.saturating_sub(FREE_BYTES);
        if wanted != self.held {
            self.left.try_update(Relaxed, Relaxed, |left| (left + self.held).checked_sub(wanted)).map_err(|_| {
                let why = "unfinished messages have used up maxReceivingBytes; raise it or send smaller batches";
                io::Error::new(io::ErrorKind::OutOfMemory, why)
            })?;
            self.held = wanted;
        }
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.left.fetch_add(self.held, Relaxed);
    }
}
