//! Time and memory used by a child process, as the kernel counts them.

use std::fs::{self, File};
use std::io::Seek;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use anyhow::{Context, Result, ensure};

const SAMPLE_EVERY: Duration = Duration::from_millis(10);

/// What a process has used since it started.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Elapsed time.
    pub wall: Duration,
    /// User and system time of all its threads.
    pub cpu: Duration,
    /// The most memory it had resident, in MiB.
    pub resident_mib: f64,
    /// The most resident memory that no file backed, such as heap and stacks, in MiB. A peak between two samples
    /// is missed.
    pub anonymous_mib: f64,
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3} s wall, {:.2} s CPU, ", self.wall.as_secs_f64(), self.cpu.as_secs_f64())?;
        write!(f, "{:.1} MiB resident, {:.1} MiB anonymous", self.resident_mib, self.anonymous_mib)
    }
}

/// Measures one child process for as long as it lives.
#[derive(Debug)]
pub(crate) struct Meter {
    pid: u32,
    pub(crate) started: Instant,
    anonymous_kib: Arc<AtomicU64>,
}

impl Meter {
    /// The kernel keeps no peak of anonymous memory, so this starts a thread that samples it.
    pub(crate) fn start(pid: u32, started: Instant) -> Result<Self> {
        // An open file stays with this process, even once its id has gone to another.
        let mut status = File::open(format!("/proc/{pid}/status"))?;
        let anonymous_kib = Arc::new(AtomicU64::new(0));
        let peak = anonymous_kib.clone();
        thread::spawn(move || -> Result<()> {
            // Reading fails once the process has ended, which ends the thread.
            loop {
                thread::sleep(SAMPLE_EVERY);
                status.rewind()?;
                peak.fetch_max(kib_in(&status, "RssAnon:")?, Relaxed);
            }
        });
        Ok(Self { pid, started, anonymous_kib })
    }

    pub(crate) fn so_far(&self) -> Result<Usage> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid))?;
        // The name in brackets may hold spaces. `utime` and `stime` are the 12th and 13th fields after it.
        let fields = stat.rsplit_once(')').context("malformed stat file")?.1.split_whitespace();
        let ticks: u64 = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
        let resident_kib = kib_in(&File::open(format!("/proc/{}/status", self.pid))?, "VmHWM:")?;
        // These counts are in USER_HZ, which Linux fixes at 100.
        Ok(self.usage(Duration::from_millis(ticks * 10), resident_kib))
    }

    /// Blocks until the child exits, and leaves it to be reaped by its owner.
    ///
    /// The kernel starts a child's peak memory at its parent's, so a parent that measures must stay small.
    #[allow(unsafe_code, reason = "only the raw system call reports usage without reaping")]
    pub(crate) fn at_exit(&self) -> Result<Usage> {
        let pid = self.pid;
        // SAFETY: both structures are plain data, valid when zeroed, and outlive the call that fills them.
        let (status, used) = unsafe {
            let (mut info, mut used): (libc::siginfo_t, libc::rusage) = std::mem::zeroed();
            let options = libc::WEXITED | libc::WNOWAIT;
            (libc::syscall(libc::SYS_waitid, libc::P_PID, pid, &raw mut info, options, &raw mut used), used)
        };
        ensure!(status == 0, "cannot wait for process {pid}: {}", io::Error::last_os_error());
        let time = |t: libc::timeval| Duration::new(t.tv_sec as u64, t.tv_usec as u32 * 1000);
        Ok(self.usage(time(used.ru_utime) + time(used.ru_stime), used.ru_maxrss as u64))
    }

    fn usage(&self, cpu: Duration, resident_kib: u64) -> Usage {
        let resident_mib = resident_kib as f64 / 1024.0;
        let anonymous_mib = self.anonymous_kib.load(Relaxed) as f64 / 1024.0;
        Usage { wall: self.started.elapsed(), cpu, resident_mib, anonymous_mib }
    }
}

/// A memory figure from a process's `status` file.
fn kib_in(status: &File, field: &str) -> Result<u64> {
    let text = io::read_to_string(status)?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)).context("the process has ended")?;
    Ok(value.trim_end_matches("kB").trim().parse()?)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use crate::{Process, Result, Scratch, wait_for};

    #[test]
    fn the_peak_of_anonymous_memory_outlives_the_process() -> Result<()> {
        let folder = Scratch::new()?;
        let script =
            "held=$(head -c 16777216 /dev/zero | tr '\\0' x); until [ -e done ]; do sleep 0.05; done";
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(folder.root());
        let process = Process::spawn(&mut command, folder.root(), "sh")?;
        wait_for("a sample of 16 MiB", || process.usage().is_ok_and(|usage| usage.anonymous_mib >= 16.0))?;
        folder.write("done", "")?;
        let usage = process.measure()?;
        assert!(usage.anonymous_mib >= 16.0 && usage.resident_mib >= 16.0, "{usage}");
        Ok(())
    }
}
