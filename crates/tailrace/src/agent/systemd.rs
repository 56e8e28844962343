//! Telling systemd what the agent is doing, as `sd_notify(3)` describes.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

pub fn ready() {
    notify("READY=1");
}

pub fn reloading() {
    // `Type=notify-reload` uses the time to tell this reload from one that began before its signal.
    notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", monotonic_micros()));
}

/// `Instant` reads the same clock, but does not show it.
#[allow(unsafe_code)]
fn monotonic_micros() -> i128 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `now`, which outlives it.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    i128::from(now.tv_sec) * 1_000_000 + i128::from(now.tv_nsec) / 1000
}

pub fn stopping() {
    notify("STOPPING=1");
}

fn notify(state: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else { return };
    let send = || {
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&name)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(Duration::from_secs(5)))?;
        socket.send_to_addr(state.as_bytes(), &address)
    };
    if let Err(cause) = send() {
        tracing::warn!("cannot notify systemd at {}: {cause}", name.display());
    }
}
