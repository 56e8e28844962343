//! How many clients a source has, by the kernel's table of sockets.

use std::fs::File;
use std::io::{BufRead, BufReader};

const ESTABLISHED: &str = "01";

/// The open TCP connections to a local port. 0 without `/proc`.
pub(crate) fn open_to(port: u16) -> u64 {
    let end = format!(":{port:04X}");
    let is_client = |line: &String| {
        let mut fields = line.split_ascii_whitespace();
        fields.nth(1).is_some_and(|local| local.ends_with(&end)) && fields.nth(1) == Some(ESTABLISHED)
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|path| File::open(path).ok());
    tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok)).filter(is_client).count()
        as u64
}
