//! The order of system calls in a real agent, as `strace` sees it.

use std::collections::HashMap;
use std::process::Command;

use tailrace_avro_thrift::Client;
use tailrace_core::Batch;
use tailrace_core::settings::Settings;
use tailrace_testkit::{Agent, Process, Result, free_port};

const CLIENTS: usize = 64;
const EVENTS_EACH: usize = 5;

#[test]
fn every_acknowledgement_follows_a_sync_and_64_clients_share_them() -> Result<()> {
    let port = free_port()?;
    let agent = Agent::new(format!(
        "a.sources = r\na.channels = c\na.sources.r.type = avro\na.sources.r.channels = c
        a.sources.r.bind = 127.0.0.1\na.sources.r.port = {port}\na.channels.c.type = file
        a.channels.c.checkpointDir = ${{env:WORK}}/checkpoint\na.channels.c.dataDirs = ${{env:WORK}}/data"
    ))?;
    // With -D the process that we hold is the agent. The delay makes every disk a slow one.
    let mut strace = Command::new("strace");
    strace.args("-D -f -qq -s 60 -o trace -e trace=recvfrom,sendto,fdatasync".split(' '));
    strace.args([
        "-e",
        "inject=fdatasync:delay_enter=50ms",
        env!("CARGO_BIN_EXE_tailrace"),
        "agent",
        "-f",
        "flume.conf",
    ]);
    agent.prepare(&mut strace);
    let mut process = Process::spawn(&mut strace, &agent.path("logs"), "agent")?;
    process.wait_for_port(port)?;
    let address = format!("127.0.0.1:{port}");
    std::thread::scope(|scope| {
        for _ in 0..CLIENTS {
            scope.spawn(|| {
                let mut client =
                    Client::configure(&mut Settings::of([("hosts", "h"), ("hosts.h", &address)]));
                (0..EVENTS_EACH).for_each(|_| client.send(&Batch::of(["event"])).unwrap());
            });
        }
    });
    process.terminate()?;

    // A call that another thread interrupts takes two lines, and only the first names its socket.
    let (mut sockets, mut sync_starts, mut requests) = (HashMap::new(), HashMap::new(), HashMap::new());
    let (mut synced_from, mut syncs, mut acknowledgements) = (0, 0, 0);
    let trace = agent.read("trace")?;
    for (number, line) in trace.lines().enumerate() {
        let (thread, call) = line.split_once(' ').unwrap_or_default();
        if let Some((name, arguments)) =
            call.trim_start().split_once('(').filter(|(name, _)| !name.contains(' '))
        {
            sockets.insert(thread, arguments.split(',').next());
            if name == "fdatasync" {
                sync_starts.insert(thread, number);
            }
        }
        if call.contains("fdatasync") && call.contains("= 0") {
            synced_from = synced_from.max(sync_starts[thread]);
            syncs += usize::from(!requests.is_empty());
        } else if call.contains("appendBatch") {
            requests.insert(sockets[thread], number);
        } else if call.contains("sendto(")
            && let Some(received) = requests.remove(&sockets[thread])
        {
            assert!(synced_from > received, "no sync lies between lines {received} and {number} of\n{trace}");
            acknowledgements += 1;
        }
    }
    println!("{acknowledgements} acknowledgements took {syncs} syncs");
    assert_eq!(acknowledgements, CLIENTS * EVENTS_EACH);
    assert!(syncs * 4 <= acknowledgements, "{syncs} syncs");
    Ok(())
}
