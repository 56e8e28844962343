//! Asking an agent how it is.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::Context;
use tailrace_monitor::Snapshot;
use tailrace_testkit::{Agent, PATIENCE, Process, Result, free_port, poll};

/// What `status` says. It fails if the ledger does not balance.
pub fn status(agent: &Agent) -> Result<Snapshot> {
    Ok(serde_json::from_value(agent.status()?)?)
}

/// The first status of which `holds` is true.
pub fn status_when(agent: &Agent, what: &str, holds: impl Fn(&Snapshot) -> bool) -> Result<Snapshot> {
    let mut last = None;
    let found = poll(what, PATIENCE, || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        Ok(Some(last.insert(status(agent)?).clone()).filter(&holds))
    });
    found.with_context(|| format!("the last status was {last:#?}"))
}

/// Starts an agent with its monitoring port on loopback.
pub fn start_monitored(agent: &Agent) -> Result<(Process, u16)> {
    let port = free_port()?;
    let properties = ["-Dflume.monitoring.type=http", "-Dtailrace.monitoring.bind=127.0.0.1"];
    let mut running =
        agent.start_with(&[properties[0], properties[1], &format!("-Dflume.monitoring.port={port}")])?;
    running.wait_for_log("started")?;
    Ok((running, port))
}

/// An HTTP reply.
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

/// `request` is like `GET /metrics`.
pub fn ask(port: u16, request: &str, token: Option<&str>) -> Result<Reply> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let authorization = token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
    write!(stream, "{request} HTTP/1.1\r\nHost: agent\r\nConnection: close\r\n{authorization}\r\n")?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").context("the reply has no end of its head")?;
    let status = head.split(' ').nth(1).context("the reply has no status")?.parse()?;
    Ok(Reply { status, head: head.to_lowercase(), body: body.to_owned() })
}
