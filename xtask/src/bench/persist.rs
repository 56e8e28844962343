//! What it costs that a memory channel writes its events to disk.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Result, ensure};
use tailrace_testkit::{Agent, BASELINE, Usage, amend, free_port};

use super::timing::{take_turns, time_tailrace};
use crate::crash::local::MEMORY;
use crate::crash::usual;
use crate::scenario::Run;

pub fn usual_flow(run: &mut Run) -> Result<()> {
    judge(run, &usual::config(usual::TAILDIR), time_tailrace)
}

pub fn bulk(run: &mut Run) -> Result<()> {
    judge(run, &amend(BASELINE, MEMORY), time_tailrace)
}

pub fn client(run: &mut Run) -> Result<()> {
    let port = free_port()?;
    let netcat = format!(
        "{MEMORY}\nagent.sources.src.\nagent.sources.src.channels = ch\nagent.sources.src.type = netcat
        agent.sources.src.bind = 127.0.0.1\nagent.sources.src.port = {port}"
    );
    let lines = std::fs::read_to_string(&run.input.path)?;
    judge(run, &amend(BASELINE, &netcat), |agent| time_client(agent, port, &lines))
}

/// Times `config` as it is and with `persist = false`.
fn judge(run: &mut Run, config: &str, time: impl Fn(&Agent) -> Result<Usage>) -> Result<()> {
    let sides = [("default", config), ("volatile", &amend(config, "agent.channels.ch.persist = false"))];
    let [persisted, volatile] = take_turns(run, sides, 3 * run.options.rounds, |_, agent| time(&agent))?;
    run.exactly_once(&run.folder.path("default/out"))?;
    run.exactly_once(&run.folder.path("volatile/out"))?;
    let ratio = persisted.wall.div_duration_f64(volatile.wall);
    run.at_most("wall time", ratio, 1.25, "times that with persist = false");
    Ok(())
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
