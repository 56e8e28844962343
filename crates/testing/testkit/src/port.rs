//! Loopback ports for servers under test.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::ops::Range;

use anyhow::{Result, bail};

/// Below the kernel's ephemeral range, so that no client socket takes a port while its server restarts.
const PORTS: Range<u16> = 20_000..22_000;

/// A port that is free on 127.0.0.1 for TCP and UDP. No other test is given it until this process exits.
pub fn free_port() -> Result<u16> {
    let locks = crate::target_dir().join("ports");
    fs::create_dir_all(&locks)?;
    let first = fastrand::u16(PORTS);
    for port in (first..PORTS.end).chain(PORTS.start..first) {
        let lock = File::create(locks.join(port.to_string()))?;
        let address = (Ipv4Addr::LOCALHOST, port);
        if lock.try_lock().is_ok() && TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok() {
            std::mem::forget(lock);
            return Ok(port);
        }
    }
    bail!("no free loopback port in {PORTS:?}")
}

/// Whether something accepts TCP connections on this port of 127.0.0.1.
pub fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}
