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
use tailrace_core::settings::Settings;

/// The default limit on a syslog message or a netcat line. It lies far above a stack trace or a Windows event,
/// and a source's `maxReceivingBytes` bounds what all its connections hold together.
const EVENT_SIZE_DEFAULT: usize = 16 << 20;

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

/// Flume ignores `ssl` on these sources, which leaves its user believing that they are encrypted.
fn refuse_tls(settings: &mut Settings) {
    if settings.key("ssl", "Must be false: this source has no TLS.").protection(false) {
        settings
            .error("ssl", "ssl is true, but this source has no TLS")
            .help("use a syslogtcp or an http source");
    }
}

/// The error that ends a connection whose client broke the protocol or a limit.
fn refusal(why: impl Into<String>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, why.into())
}
