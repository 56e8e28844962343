//! What it costs that a memory channel writes its events to disk.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Result, ensure};
use tailrace_testkit::{Agent, BASELINE, Usage, amend, free_port};

use super::timing::{compare, take_turns};
use crate::crash::usual;
use crate::input::Format;
use crate::scenario::{Run, Scenario};

const FLOW: Scenario = Scenario {
    name: "persist",
    about: "taildir, a default memory channel and default rolls, against persist = false",
    lines: 30_000,
    format: Format::Text,
    run: |run| {
        let taildir = "type = taildir\nfilegroups = f1\nfilegroups.f1 = ${env:WORK}/in/access.log";
        let times = compare(run, sides(&with_and_without(&usual::config(taildir))))?;
        judge(run, times)
    },
};

pub const ALL: &[Scenario] = &[
    FLOW,
    Scenario {
        name: "persist-bulk",
        about: "the same with the reference flow's large files",
        lines: 1_000_000,
        run: |run| {
            let times = compare(run, sides(&with_and_without(&amend(BASELINE, MEMORY))))?;
            judge(run, times)
        },
        ..FLOW
    },
    Scenario {
        name: "persist-client",
        about: "a netcat client that waits for each line's OK, against persist = false",
        lines: 50_000,
        run: client,
        ..FLOW
    },
];

const MEMORY: &str = "agent.channels.ch.\nagent.channels.ch.type = memory";

fn with_and_without(config: &str) -> [String; 2] {
    [config.to_owned(), amend(config, "agent.channels.ch.persist = false")]
}

fn sides([persisted, volatile]: &[String; 2]) -> [(&str, &str); 2] {
    [("default", persisted), ("volatile", volatile)]
}

fn judge(run: &mut Run, [persisted, volatile]: [Usage; 2]) -> Result<()> {
    run.exactly_once(&run.folder.path("default/out"))?;
    run.exactly_once(&run.folder.path("volatile/out"))?;
    run.at_most(
        "wall time",
        persisted.wall.div_duration_f64(volatile.wall),
        1.25,
        "times that with persist = false",
    );
    Ok(())
}

fn client(run: &mut Run) -> Result<()> {
    let port = free_port()?;
    let netcat = format!(
        "{MEMORY}\nagent.sources.src.\nagent.sources.src.channels = ch\nagent.sources.src.type = netcat
        agent.sources.src.bind = 127.0.0.1\nagent.sources.src.port = {port}"
    );
    let configs = with_and_without(&amend(BASELINE, &netcat));
    let lines = std::fs::read_to_string(&run.input.path)?;
    let rounds = 3 * run.options.rounds;
    let times = take_turns(run, sides(&configs), rounds, |_, agent| time_client(&agent, port, &lines))?;
    judge(run, times)
}

/// The wall time is the client's, from its first line to the last OK.
fn time_client(agent: &Agent, port: u16, lines: &str) -> Result<Usage> {
    let mut process = agent.start()?;
    process.wait_for_port(port)?;
    let socket = TcpStream::connect(("127.0.0.1", port))?;
    socket.set_nodelay(true)?;
    let (mut replies, mut reply) = (BufReader::new(&socket), String::new());
    let began = Instant::now();
    for line in lines.split_inclusive('\n') {
        (&socket).write_all(line.as_bytes())?;
        reply.clear();
        replies.read_line(&mut reply)?;
        ensure!(reply == "OK\n", "the agent answered {reply:?}");
    }
    let usage = Usage { wall: began.elapsed(), ..process.usage()? };
    process.terminate()?;
    Ok(usage)
}
