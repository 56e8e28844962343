//! The reference flow cut in two by an Avro hop.

use anyhow::Result;
use tailrace_testkit::{Agent, BASELINE, Process, amend};

/// The reference flow's source and channel, with an `avro` sink (`k0`, `k1` and so on) for each port.
pub fn edge(ports: &[u16]) -> String {
    let (mut names, mut sinks) = (String::new(), String::new());
    for (index, port) in ports.iter().enumerate() {
        names += &format!(" k{index}");
        for key in ["type = avro", "channel = ch", "hostname = 127.0.0.1", &format!("port = {port}")] {
            sinks += &format!("agent.sinks.k{index}.{key}\n");
        }
    }
    amend(BASELINE, &format!("agent.sinks.sink.\nagent.sinks ={names}\n{sinks}"))
}

/// The reference flow's channel and sink, behind an `avro` source.
pub fn collector(port: u16) -> String {
    let keys = ["type = avro", "channels = ch", "bind = 127.0.0.1", &format!("port = {port}")];
    amend(
        BASELINE,
        &keys
            .iter()
            .fold("agent.sources.src.".to_owned(), |all, key| format!("{all}\nagent.sources.src.{key}")),
    )
}

/// Starts a collector and waits until it listens.
pub fn start(collector: &Agent, port: u16) -> Result<Process> {
    let mut process = collector.start()?;
    process.wait_for_port(port)?;
    Ok(process)
}
