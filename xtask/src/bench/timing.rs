//! Timed runs of Tailrace and of Flume.

use std::time::Duration;

use anyhow::{Context, Result};
use tailrace_testkit::{Agent, Java, Process, Usage, flume};

use crate::scenario::Run;

/// Runs the agent with `--until-idle`, timed to its exit.
pub fn time_tailrace(agent: &Agent) -> Result<Usage> {
    agent.start_with(&["--until-idle"])?.measure()
}

/// A JVM for a Flume that is being timed.
pub fn flume_jvm() -> Result<Java> {
    Ok(Java::with(&flume::JARS)?.full_speed())
}

/// A peer never exits by itself, so its clock stops when `done` holds. Asks seldom, to leave it the cores.
pub fn watch_peer(peer: &mut Process, mut done: impl FnMut(&Process) -> bool) -> Result<Usage> {
    tailrace_testkit::poll("the peer to deliver", Duration::from_secs(1800), || {
        anyhow::ensure!(peer.is_running(), "the peer exited; see its file in logs/");
        done(peer).then(|| peer.usage()).transpose()
    })
}

/// The median wall time and CPU time of some runs, with the highest memory.
pub fn typical(runs: &[Usage]) -> Result<Usage> {
    let median = |of: fn(&Usage) -> Duration| {
        let mut times: Vec<Duration> = runs.iter().map(of).collect();
        times.sort();
        times.get(times.len() / 2).copied().context("nothing was timed")
    };
    let resident_mib = runs.iter().map(|run| run.resident_mib).fold(0.0, f64::max);
    let anonymous_mib = runs.iter().map(|run| run.anonymous_mib).fold(0.0, f64::max);
    Ok(Usage { wall: median(|run| run.wall)?, cpu: median(|run| run.cpu)?, resident_mib, anonymous_mib })
}

/// Times two configurations on the same input, each in a sub-folder of the given name, and returns what is
/// [`typical`] of each. Telling two short runs apart takes many rounds, so there are three for each of `--rounds`.
pub fn compare(run: &Run, configs: [(&str, &str); 2]) -> Result<[Usage; 2]> {
    take_turns(run, configs, 3 * run.options.rounds, |_, agent| time_tailrace(&agent))
}

/// [`compare`], where `time` runs the agent of side 0 or 1.
///
/// There is one pause before all rounds. The sides take turns to go first, which shares out whatever one run leaves
/// in the caches.
pub fn take_turns(
    run: &Run,
    configs: [(&str, &str); 2],
    rounds: u32,
    time: impl Fn(usize, Agent) -> Result<Usage>,
) -> Result<[Usage; 2]> {
    let mut runs = [Vec::new(), Vec::new()];
    run.settle()?;
    for round in 0..rounds as usize {
        for side in [round % 2, 1 - round % 2] {
            let (name, config) = configs[side];
            let agent = run.agent_with_input(name, config)?;
            run.flush()?;
            let usage = time(side, agent)?;
            println!("{name:>8}: {usage}");
            runs[side].push(usage);
        }
    }
    let medians = [typical(&runs[0])?, typical(&runs[1])?];
    configs.iter().zip(medians).for_each(|((name, _), median)| println!("median of {name}: {median}"));
    Ok(medians)
}
