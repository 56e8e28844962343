//! The reference flow cut in two by an Avro hop.

use anyhow::Result;
use tailrace_testkit::{Agent, BASELINE, Process, amend, prefixed};

/// The reference flow's source and channel, with an `avro` sink (`k0`, `k1` and so on) for each port.
pub fn edge(ports: &[u16]) -> String {
    let (mut names, mut sinks) = (String::new(), String::new());
    for (index, port) in ports.iter().enumerate() {
        names += &format!(" k{index}");
        let keys = format!("type = avro\nchannel = ch\nhostname = 127.0.0.1\nport = {port}");
        sinks += &prefixed(&format!("agent.sinks.k{index}"), &keys);
    }
    amend(BASELINE, &format!("agent.sinks.sink.\nagent.sinks ={names}\n{sinks}"))
}

/// The reference flow's channel and sink, behind an `avro` source.
pub fn collector(port: u16) -> String {
    let keys = format!("type = avro\nchannels = ch\nbind = 127.0.0.1\nport = {port}");
    amend(BASELINE, &format!("agent.sources.src.\n{}", prefixed("agent.sources.src", &keys)))
}

/// Starts a collector and waits until it listens.
pub fn start(collector: &Agent, port: u16) -> Result<Process> {
    let mut process = collector.start()?;
    process.wait_for_port(port)?;
    Ok(process)
}
