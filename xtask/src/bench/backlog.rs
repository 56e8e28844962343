//! What a backlog costs while the sink cannot deliver it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use tailrace_testkit::{Agent, BASELINE, Process, amend, wait_for};

use super::reference::RESIDENT_MIB_MAX;
use crate::probe;
use crate::scenario::Run;

pub fn failing_sink(run: &mut Run) -> Result<()> {
    let agent = run.agent("tailrace", BASELINE)?;
    let mut feed = run.input.feed(&agent.path("in/access.log"))?;
    let first_half = feed.append(run.input.lines / 2)?;
    let mut process = start_blocked(&agent)?;
    wait_until_read(&agent, &mut process, first_half)?;

    let before = channel_bytes(&agent)?;
    sleep(Duration::from_secs(run.options.watch));
    let after = channel_bytes(&agent)?;
    ensure!(
        process.log().contains(&*agent.path("out").to_string_lossy()),
        "the sink never reported its failure"
    );
    let what = format!("growth in {} s with no new events", run.options.watch);
    run.judge(&what, format!("{} bytes", after.saturating_sub(before)), "none", after <= before);

    let second_half = feed.append(feed.left())?;
    wait_until_read(&agent, &mut process, run.input.bytes)?;
    let growth = channel_bytes(&agent)?.saturating_sub(after);
    run.at_most("growth with new events", growth as f64 / second_half as f64, 1.05, "times their size");

    fs::remove_file(agent.path("out"))?;
    process.wait_for("the sink to recover", || probe::delivered(&agent.path("out")) == run.input.lines)?;
    process.terminate()?;
    run.exactly_once(&agent.path("out"))
}

pub fn held(run: &mut Run) -> Result<()> {
    let config = amend(BASELINE, &format!("agent.channels.ch.capacity = {}", run.input.lines));
    let agent = run.agent_with_input("tailrace", &config)?;
    let mut process = start_blocked(&agent)?;
    wait_until_read(&agent, &mut process, run.input.bytes)?;
    let filling = process.usage()?;
    process.kill()?;
    println!(
        "filling: {filling}; the channel holds {} MB",
        probe::bytes_in(&agent.path("state")) / 1_000_000
    );
    run.at_most("resident memory while filling", filling.resident_mib, RESIDENT_MIB_MAX, "MiB");

    fs::remove_file(agent.path("in/access.log"))?;
    fs::remove_file(agent.path("out"))?;
    run.flush()?;
    for file in agent.files("state") {
        rustix::fs::fadvise(File::open(file)?, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    let process = agent.start_with(&["--until-idle"])?;
    wait_for("the first line after the restart", || probe::delivered(&agent.path("out")) > 0)?;
    run.at_most("first delivery after kill -9, from a cold cache", process.age().as_secs_f64(), 1.0, "s");
    let draining = process.measure()?;
    println!("draining: {draining}");
    run.at_most("resident memory while draining", draining.resident_mib, RESIDENT_MIB_MAX, "MiB");
    run.exactly_once(&agent.path("out"))
}

/// A file where the output folder should be stops the sink even when it runs as root.
fn start_blocked(agent: &Agent) -> Result<Process> {
    agent.write("out", "")?;
    agent.start()
}

fn wait_until_read(agent: &Agent, process: &mut Process, bytes: u64) -> Result<()> {
    let position = format!("\"pos\":{bytes},");
    process.wait_within("the input to reach the channel", Duration::from_secs(1800), || {
        agent.read("state/taildir_position.json").is_ok_and(|positions| positions.contains(&position))
    })
}

/// Counts the bytes that are not zero, since a file's length hides what is written into space set aside earlier.
fn channel_bytes(agent: &Agent) -> Result<u64> {
    let mut count = 0;
    for path in [agent.files("state/data"), agent.files("state/checkpoint")].concat() {
        let mut file = BufReader::new(File::open(path)?);
        while let bytes @ [_, ..] = file.fill_buf()? {
            let length = bytes.len();
            count += (length - memchr::memchr_iter(0, bytes).count()) as u64;
            file.consume(length);
        }
    }
    Ok(count)
}
