//! An agent with little or nothing to do.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use tailrace_testkit::{Agent, BASELINE, Process, Usage};

use crate::input::Feed;
use crate::probe;
use crate::scenario::Run;

const SAMPLES: u64 = 60;

pub fn idle(run: &mut Run) -> Result<()> {
    let (agent, process, _) = caught_up(run, run.input.lines)?;
    watch_idle(run, &process, 0.5)?;
    process.terminate()?;
    run.exactly_once(&agent.path("out"))
}

/// Judges that an idle agent uses under `percent_max` of a core, and returns what it has used in all.
pub fn watch_idle(run: &mut Run, process: &Process, percent_max: f64) -> Result<Usage> {
    let before = process.usage()?;
    sleep(Duration::from_secs(run.options.watch));
    let after = process.usage()?;
    let percent = 100.0 * (after.cpu - before.cpu).div_duration_f64(after.wall - before.wall);
    println!("after idling: {after}");
    run.at_most("idle CPU", percent, percent_max, "% of a core");
    Ok(after)
}

pub fn latency(run: &mut Run) -> Result<()> {
    let (agent, mut process, mut feed) = caught_up(run, run.input.lines.saturating_sub(SAMPLES).max(1))?;
    let mut millis = Vec::new();
    for sample in 0..SAMPLES {
        // Uneven pauses meet every phase of the agent's timers, and the long ones would show a back-off.
        sleep(Duration::from_millis(if sample % 20 == 0 { 3000 } else { fastrand::u64(..250) }));
        let start = Instant::now();
        feed.append(1)?;
        process.wait_for("the appended line", || probe::delivered(&agent.path("out")) == feed.sent)?;
        millis.push(start.elapsed().as_secs_f64() * 1000.0);
    }
    millis.sort_by(f64::total_cmp);
    println!("median of {SAMPLES} appends: {:.1} ms", millis[millis.len() / 2]);
    run.at_most("slowest append", millis[millis.len() - 1], 100.0, "ms");
    process.terminate()?;
    run.exactly_once(&agent.path("out"))
}

/// The reference flow, running, with the first `lines` lines delivered.
fn caught_up(run: &Run, lines: u64) -> Result<(Agent, Process, Feed)> {
    let agent = run.agent("tailrace", BASELINE)?;
    let mut feed = run.input.feed(&agent.path("in/access.log"))?;
    feed.append(lines)?;
    let mut process = agent.start()?;
    process.wait_for("the first lines", || probe::delivered(&agent.path("out")) == lines)?;
    Ok((agent, process, feed))
}
