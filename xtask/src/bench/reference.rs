//! The reference flow beside its bare I/O and beside Fluent Bit and Flume.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tailrace_testkit::{Audit, BASELINE, Process, Scratch, Usage, flume};

use super::fluent_bit;
use super::timing::{flume_jvm, take_turns, time_tailrace, typical, watch_peer};
use crate::probe;
use crate::scenario::Run;

pub const RESIDENT_MIB_MAX: f64 = 48.0;

/// Hadoop's local file system holds back a file's last bytes until it is closed, a minute later.
const FLUME_HOLDS_BACK: u64 = 64 << 10;

pub fn run(run: &mut Run) -> Result<()> {
    let (mut ours, mut limits, mut rivals) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..run.options.rounds {
        let agent = run.agent_with_input("tailrace", BASELINE)?;
        let bare = Scratch::kept(&run.folder.path("limit"))?;
        run.settle()?;
        let (tailrace, limit) = (time_tailrace(&agent)?, time_limit(run, &bare)?);
        println!("Tailrace: {tailrace}\nbare I/O: {limit}");
        Audit::of_folder(run.input.lines, agent.path("out"))?.exactly_once()?;
        ours.push(tailrace);
        limits.push(limit);
        rivals.extend(fluent_bit::time(run)?);
    }
    let (ours, limit) = (typical(&ours)?, typical(&limits)?);
    println!("median of Tailrace: {ours}\nmedian of the bare I/O: {limit}");
    run.exactly_once(&run.folder.path("tailrace/out"))?;
    run.at_most("wall time", ours.wall.div_duration_f64(limit.wall), 1.5, "times the bare I/O");
    run.at_most("CPU time", ours.cpu.div_duration_f64(limit.cpu), 5.0, "times the bare I/O");
    run.at_most("resident memory", ours.resident_mib, RESIDENT_MIB_MAX, "MiB");
    if let Some(other) = run.peer("tailrace") {
        compare_builds(run, &std::path::absolute(other)?)?;
    }
    if let Ok(rival) = typical(&rivals) {
        println!("median of Fluent Bit: {rival}");
        run.at_least("speed", rival.wall.div_duration_f64(ours.wall), 3.0, "times Fluent Bit's");
        run.at_most("CPU time", ours.cpu.div_duration_f64(rival.cpu), 0.25, "times Fluent Bit's");
    }
    if !run.options.no_flume {
        let flume = time_flume(run)?;
        run.at_least("speed", flume.wall.div_duration_f64(ours.wall), 50.0, "times Flume's");
    }
    Ok(())
}

/// A difference of 5% is within the noise of a few runs, so each build runs five times for each of `--rounds`.
fn compare_builds(run: &mut Run, other: &Path) -> Result<()> {
    let sides = [("this", BASELINE), ("other", BASELINE)];
    let [ours, theirs] = take_turns(run, sides, 5 * run.options.rounds, |side, mut agent| {
        if side == 1 {
            agent.swap_binary(other.to_owned());
        }
        time_tailrace(&agent)
    })?;
    run.at_most("wall time", ours.wall.div_duration_f64(theirs.wall), 1.05, "times the other build's");
    Ok(())
}

pub fn time_limit(run: &Run, folder: &Scratch) -> Result<Usage> {
    run.input.warm()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("limit").arg(&run.input.path).arg(folder.root());
    Process::spawn(&mut command, folder.root(), "limit")?.measure()
}

fn time_flume(run: &Run) -> Result<Usage> {
    let (agent, jvm) = (run.agent_with_input("flume", BASELINE)?, flume_jvm()?);
    run.settle()?;
    let mut flume = flume::start_on(jvm, &agent)?;
    let enough = run.input.bytes.saturating_sub(FLUME_HOLDS_BACK).max(1);
    let usage = watch_peer(&mut flume, |_| probe::bytes_in(&agent.path("out")) >= enough)?;
    println!("Flume: {usage}");
    Ok(usage)
}
