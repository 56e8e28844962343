//! Kills an agent again and again, and counts only the kills that are shown to have interrupted it.
//!
//! A fast agent spends most of any timed interval idle, so a kill on a timer proves little. Here the input grows
//! while the agent runs, and each kill is aimed and then checked:
//!
//! - **In flight.** The agent follows a trickle for long enough to checkpoint, then meets a burst, and dies at a
//!   random point of reading it. The kill counts if the kernel says that the agent had read from the burst, and
//!   the destination afterwards lacks the burst's last line.
//! - **In recovery.** The agent is started after a kill that left lines undelivered, and dies just after opening
//!   its state. The kill counts if the destination holds no newer line than it did before.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use tailrace_testkit::{Agent, PATIENCE, Process, Signal};

use crate::input::Feed;
use crate::probe;
use crate::scenario::Run;

/// Runs of an agent that tails `in/access.log`, each ended by `kill -9`.
pub struct Kills<'a> {
    agent: &'a Agent,
    destination: &'a Path,
    feed: Feed,
    rng: Rng,
    wanted: u64,
    in_flight: u64,
    in_recovery: u64,
    uncounted: u64,
}

impl<'a> Kills<'a> {
    /// Plans `wanted` kills. `destination` is a local folder in whose files delivered lines appear as text.
    pub fn new(run: &Run, agent: &'a Agent, destination: &'a Path, wanted: u64) -> Result<Self> {
        let (feed, rng) = (run.input.feed(&agent.path("in/access.log"))?, run.rng());
        Ok(Self { agent, destination, feed, rng, wanted, in_flight: 0, in_recovery: 0, uncounted: 0 })
    }

    /// Goes on until `count` kills have counted, about one in five of them in recovery.
    pub fn until(&mut self, count: u64) -> Result<()> {
        while self.counted() < count {
            let process = self.start_delivering()?;
            let interrupted = self.kill_in_flight(process)?;
            if interrupted && self.counted() < count && self.in_recovery * 4 < self.in_flight - 1 {
                self.kill_in_recovery()?;
            }
        }
        Ok(())
    }

    /// [`Self::finish`], with an outage halfway: `set_running` stops the destination and starts it again, with new
    /// lines before each call. The same process must then deliver them all, and is killed like any other.
    pub fn finish_with_outage(
        mut self,
        run: &mut Run,
        mut set_running: impl FnMut(bool) -> Result<()>,
    ) -> Result<()> {
        self.until(self.wanted / 2)?;
        let mut process = self.start_delivering()?;
        let lines = self.share() / 2;
        self.feed.append(lines)?;
        set_running(false)?;
        println!("stopped the server");
        self.feed.append(lines)?;
        set_running(true)?;
        process
            .wait_for("delivery after the outage", || probe::delivered(self.destination) == self.feed.sent)?;
        self.kill_in_flight(process)?;
        self.finish(run)
    }

    /// Makes the remaining kills, then lets the agent deliver the rest of the input and exit.
    pub fn finish(mut self, run: &mut Run) -> Result<()> {
        self.until(self.wanted)?;
        self.feed.append(self.feed.left())?;
        self.agent.run_until_idle()?;
        let Self { in_flight, in_recovery, uncounted, wanted, .. } = self;
        let figure =
            format!("{in_flight} in flight, {in_recovery} in recovery, {uncounted} more not counted");
        run.judge("kills", figure, format!("{wanted} counted"), self.counted() >= wanted);
        Ok(())
    }

    fn counted(&self) -> u64 {
        self.in_flight + self.in_recovery
    }

    /// The lines that one life may use, leaving some for kills that will not count.
    fn share(&self) -> u64 {
        (self.feed.left() / (self.wanted.saturating_sub(self.counted()) + 4)).max(40)
    }

    fn start_delivering(&mut self) -> Result<Process> {
        let mut process = self.agent.start()?;
        self.feed.append(1)?;
        process.wait_for("the backlog to be delivered", || {
            probe::delivered(self.destination) == self.feed.sent
        })?;
        Ok(process)
    }

    fn kill_in_flight(&mut self, mut process: Process) -> Result<bool> {
        let share = self.share();
        let pause = Duration::from_millis(self.rng.u64(..150));
        for _ in 0..10 {
            self.feed.append(share / 40)?;
            sleep(pause);
        }
        // Stopped, the agent cannot keep pace with the writer, and so meets the whole burst at once.
        process.signal(Signal::STOP)?;
        spin("the agent to stop", || probe::is_stopped(&process))?;
        let already_read = probe::bytes_read(&process)?;
        let burst = self.feed.append(share * 3 / 4)?;
        let aim = already_read + self.rng.u64(burst / 8..=burst);
        process.signal(Signal::CONT)?;
        spin("the agent to read the burst", || Ok(probe::bytes_read(&process)? >= aim))?;
        process.kill()?;

        let undelivered = self.feed.sent - probe::delivered(self.destination);
        *if undelivered > 0 { &mut self.in_flight } else { &mut self.uncounted } += 1;
        println!("killed while reading: {undelivered} of {} lines undelivered", self.feed.sent);
        Ok(undelivered > 0)
    }

    fn kill_in_recovery(&mut self) -> Result<()> {
        let before = probe::delivered(self.destination);
        let process = self.agent.start()?;
        spin("the agent to open its state", || Ok(probe::has_state_open(self.agent, &process)))?;
        sleep(Duration::from_micros(self.rng.u64(..8000)));
        let age = process.age();
        process.kill()?;

        let resumed = probe::delivered(self.destination) > before;
        *if resumed { &mut self.uncounted } else { &mut self.in_recovery } += 1;
        println!(
            "killed {age:.1?} after a restart: delivery had {}resumed",
            if resumed { "" } else { "not " }
        );
        Ok(())
    }
}

/// Polls far more often than a test would, since a burst is gone in milliseconds.
pub fn spin(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !condition()? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}; see the newest file in logs/");
        sleep(Duration::from_micros(50));
    }
    Ok(())
}
