//! Fluent Bit on the reference job, as safe as it can be set: its buffer is synced and its output is not.

use std::process::Command;

use anyhow::Result;
use tailrace_testkit::{Agent, Process, Usage};

use super::timing::watch_peer;
use crate::probe;
use crate::scenario::Run;

const CONFIG: &str = "
[SERVICE]
    flush {flush}
    storage.path state
    storage.sync full
    storage.checksum on
[INPUT]
    name tail
    path in/*.log
    read_from_head true
    db positions.db
    buffer_chunk_size 1M
    buffer_max_size 1M
    storage.type filesystem
[OUTPUT]
    name file
    match *
    path out
    file lines
    format template
    template {log}
";

/// What a run measures, which decides how often Fluent Bit flushes.
#[derive(Clone, Copy)]
pub enum Tuning {
    /// Large chunks.
    Throughput,
    /// A line waits for the next flush, so a long interval would be all that is measured.
    Latency,
}

/// Starts it in an agent's folder, or says that it is absent.
pub fn start(run: &Run, folder: &Agent, tuning: Tuning) -> Result<Option<Process>> {
    let Some(program) = run.peer("fluent-bit") else {
        println!("ABSENT Fluent Bit; pass --peer fluent-bit=FILE");
        return Ok(None);
    };
    let flush_seconds = match tuning {
        Tuning::Throughput => "0.2",
        Tuning::Latency => "0.01",
    };
    let config = folder.write("fluent-bit.conf", CONFIG.replace("{flush}", flush_seconds))?;
    folder.mkdir("out")?;
    let mut command = Command::new(std::path::absolute(program)?);
    folder.prepare(command.arg("-c").arg(config));
    Process::spawn(&mut command, &folder.path("logs"), "fluent-bit").map(Some)
}

/// Times it on the run's input, until its last byte.
pub fn time(run: &Run) -> Result<Option<Usage>> {
    let folder = run.agent_with_input("fluent-bit", "")?;
    run.flush()?;
    run.input.warm()?;
    let Some(mut process) = start(run, &folder, Tuning::Throughput)? else { return Ok(None) };
    let usage = watch_peer(&mut process, |_| probe::bytes_in(&folder.path("out")) >= run.input.bytes)?;
    println!("Fluent Bit: {usage}");
    Ok(Some(usage))
}
