//! What an Avro hop and its idle clients cost.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tailrace_testkit::{BASELINE, Usage, free_port, workload};

use super::timing::{time_tailrace, typical};
use crate::scenario::Run;
use crate::{probe, tiers};

pub fn one_hop(run: &mut Run) -> Result<()> {
    let (mut singles, mut pairs) = (Vec::new(), Vec::new());
    for _ in 0..run.options.rounds {
        let single = run.agent_with_input("single", BASELINE)?;
        run.settle()?;
        let (single, pair) = (time_tailrace(&single)?, time_pair(run)?);
        println!("one agent:  {single}\ntwo agents: {pair}");
        singles.push(single);
        pairs.push(pair);
    }
    let (single, pair) = (typical(&singles)?, typical(&pairs)?);
    println!("median of one agent: {single}\nmedian of two agents: {pair}");
    run.exactly_once(&run.folder.path("collector/out"))?;
    run.at_most("wall time", pair.wall.div_duration_f64(single.wall), 2.5, "times one agent's");
    Ok(())
}

/// From the edge's start to the exit of the collector, which has then synced and closed its output.
fn time_pair(run: &Run) -> Result<Usage> {
    let port = free_port()?;
    let edge = run.agent_with_input("edge", &tiers::edge(&[port]))?;
    let collector = run.agent("collector", &tiers::collector(port))?;
    let mut receiving = tiers::start(&collector, port)?;
    run.settle()?;
    let start = Instant::now();
    let sender = time_tailrace(&edge)?;
    receiving.wait_for("the last line", || probe::bytes_in(&collector.path("out")) >= run.input.bytes)?;
    let receiver = receiving.usage()?;
    receiving.terminate()?;
    // Memory is that of the larger agent.
    Ok(Usage { wall: start.elapsed(), cpu: sender.cpu + receiver.cpu, ..typical(&[sender, receiver])? })
}

pub fn connections(run: &mut Run) -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let port = free_port()?;
    let collector = run.agent("collector", &tiers::collector(port))?;
    let mut process = tiers::start(&collector, port)?;
    let mut clients = Vec::new();
    for number in 0..run.input.lines {
        let client = clients.push_mut(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?);
        client.set_read_timeout(Some(Duration::from_secs(60)))?;
        client.write_all(&first_call(workload::line(number).as_bytes()))?;
    }
    // The frame's header, the handshake's answer and the status.
    clients.iter_mut().try_for_each(|client| client.read_exact(&mut [0; 12 + 4 + 3]))?;
    process.wait_for("every line", || collector.lines("out").len() >= clients.len())?;
    let open = clients.iter().filter(|client| is_open(client)).count();
    run.at_least("connections still open", open as f64, clients.len() as f64, "clients");
    let usage = process.usage()?;
    println!("the collector: {usage}");
    run.at_most("resident memory", usage.resident_mib, 100.0, "MiB");
    process.terminate()?;
    run.exactly_once(&collector.path("out"))
}

fn is_open(client: &TcpStream) -> bool {
    let peeked = client.set_nonblocking(true).and_then(|()| client.peek(&mut [0]));
    peeked.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

/// A handshake and an `append`, as Flume's SDK sends them. The body is from 64 to 8,191 bytes long.
fn first_call(body: &[u8]) -> Vec<u8> {
    let hash = 0x86aadae2c45474c0fe93ffd0f2350a65_u128.to_be_bytes();
    let length = [(body.len() << 1) as u8 | 0x80, (body.len() >> 6) as u8];
    let call = [&hash[..], &[0], &hash, &[0], b"\0\x0cappend\0", &length, body].concat();
    [[1, 1, call.len() as u32].map(u32::to_be_bytes).concat(), call].concat()
}
