//! The syslog, netcat and beats sources.
//!
//! Each protocol is a parser that does no I/O, so that it can be fuzzed, and a short loop that feeds
//! it from a socket.

mod beats;
mod netcat;
mod peer;
mod syslog;
#[cfg(test)]
mod testing;
mod udp;

use tailrace_core::plan::Registry;

/// Adds this crate's sources.
pub fn register(registry: &mut Registry) {
    registry.sources.extend([
        syslog::TCP,
        syslog::MULTIPORT,
        syslog::UDP,
        netcat::TCP,
        netcat::UDP,
        beats::SOURCE,
    ]);
}

/// The error that ends a connection whose client broke the protocol or a limit.
fn refusal(why: impl Into<String>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, why.into())
}
