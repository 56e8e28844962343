//! Time and memory used by a child process, as the kernel counts them.

use std::time::{Duration, Instant};
use std::{fmt, fs, io};

use anyhow::{Context, Result, ensure};

/// What a process has used since it started.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Elapsed time.
    pub wall: Duration,
    /// User and system time of all its threads.
    pub cpu: Duration,
    /// The most memory it had resident, in MiB.
    pub peak_mib: f64,
}

impl Usage {
    pub(crate) fn so_far(pid: u32, started: Instant) -> Result<Self> {
        let wall = started.elapsed();
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        // The name in brackets may hold spaces. `utime` and `stime` are the 12th and 13th fields after it.
        let fields = stat.rsplit_once(')').context("malformed stat file")?.1.split_whitespace();
        let ticks: u64 = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the process has ended")?;
        let peak_kib: f64 = peak.trim_end_matches("kB").trim().parse()?;
        // These counts are in USER_HZ, which Linux fixes at 100.
        Ok(Self { wall, cpu: Duration::from_millis(ticks * 10), peak_mib: peak_kib / 1024.0 })
    }

    /// Blocks until the child exits, and leaves it to be reaped by its owner.
    ///
    /// The kernel starts a child's peak memory at its parent's, so a parent that measures must stay small.
    #[allow(unsafe_code, reason = "only the raw system call reports usage without reaping")]
    pub(crate) fn at_exit(pid: u32, started: Instant) -> Result<Self> {
        // SAFETY: both structures are plain data, valid when zeroed, and outlive the call that fills them.
        let (status, used) = unsafe {
            let (mut info, mut used): (libc::siginfo_t, libc::rusage) = std::mem::zeroed();
            let options = libc::WEXITED | libc::WNOWAIT;
            (libc::syscall(libc::SYS_waitid, libc::P_PID, pid, &raw mut info, options, &raw mut used), used)
        };
        ensure!(status == 0, "cannot wait for process {pid}: {}", io::Error::last_os_error());
        let time = |t: libc::timeval| Duration::new(t.tv_sec as u64, t.tv_usec as u32 * 1000);
        let cpu = time(used.ru_utime) + time(used.ru_stime);
        Ok(Self { wall: started.elapsed(), cpu, peak_mib: used.ru_maxrss as f64 / 1024.0 })
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (wall, cpu) = (self.wall.as_secs_f64(), self.cpu.as_secs_f64());
        write!(f, "{wall:.3} s wall, {cpu:.2} s CPU, {:.1} MiB", self.peak_mib)
    }
}
