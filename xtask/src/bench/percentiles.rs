//! How long a line takes from its log to the open output file, under a steady load.

use std::collections::VecDeque;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tailrace_testkit::{Agent, BASELINE, PATIENCE, Process};

use super::fluent_bit::{self, Tuning};
use crate::probe;
use crate::scenario::Run;

const LONGEST: Duration = Duration::from_secs(10);

pub fn run(run: &mut Run) -> Result<()> {
    for rate in [5000, 100_000] {
        let (ours, peer) = (run.agent("tailrace", BASELINE)?, run.agent("fluent-bit", "")?);
        [&ours, &peer].iter().try_for_each(|agent| agent.write("in/access.log", "").map(drop))?;
        let [.., slowest_in_100, _] = measure(run, "Tailrace", &ours, ours.start()?, rate)?;
        if let Some(process) = fluent_bit::start(run, &peer, Tuning::Latency)? {
            measure(run, "Fluent Bit", &peer, process, rate)?;
        }
        run.at_most(&format!("99th percentile at {rate}/s"), slowest_in_100, 100.0, "ms");
    }
    Ok(())
}

/// The median, the 90th and 99th percentiles and the maximum in milliseconds. Lines are appended every
/// millisecond, and count from when they were due, so a stall of this program is not left out.
fn measure(run: &Run, name: &str, agent: &Agent, mut process: Process, rate: u64) -> Result<[f64; 4]> {
    run.flush()?;
    run.input.warm()?;
    let (mut feed, out) = (run.input.feed(&agent.path("in/access.log"))?, agent.path("out"));
    let mut bytes = feed.append(1)?;
    process.wait_for("the first line", || probe::bytes_in(&out) >= bytes)?;
    let (each, started) = (rate / 1000, Instant::now());
    let ticks = (feed.left() / each).min(LONGEST.as_millis() as u64);
    let mut due = (0..ticks).map(|tick| started + Duration::from_millis(tick)).peekable();
    let (mut waiting, mut latencies) = (VecDeque::new(), Vec::new());
    while due.peek().is_some() || !waiting.is_empty() {
        ensure!(started.elapsed() < PATIENCE, "{name} did not deliver");
        while let Some(time) = due.next_if(|time| *time <= Instant::now()) {
            bytes += feed.append(each)?;
            waiting.push_back((time, bytes));
        }
        let delivered = probe::bytes_in(&out);
        while let Some((time, _)) = waiting.pop_front_if(|(_, end)| *end <= delivered) {
            latencies.push(time.elapsed().as_secs_f64() * 1000.0);
        }
        sleep(Duration::from_micros(300));
    }
    ensure!(!latencies.is_empty(), "the input is too short; raise --lines");
    latencies.sort_by(f64::total_cmp);
    let figures = [50, 90, 99, 100].map(|percent| latencies[(latencies.len() - 1) * percent / 100]);
    println!("{name} at {rate}/s, in ms (median, 90%, 99%, slowest): {figures:.1?}");
    Ok(figures)
}
