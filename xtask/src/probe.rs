//! Looks at a running agent from outside, trusting nothing that it says about itself.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result};
use tailrace_testkit::{Agent, Process, files_under, is_hidden, sequence_number};

/// One more than the highest line number that ends any file below `folder`, finished or not; 0 if there is none.
pub fn delivered(folder: &Path) -> u64 {
    files_under(folder).iter().filter_map(|file| last_number(file)).max().map_or(0, |seq| seq + 1)
}

fn last_number(path: &Path) -> Option<u64> {
    // Room for a cut line and a block of padding after the last whole line.
    const TAIL: u64 = 16 << 10;
    let mut file = File::open(path).ok()?;
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL))).ok()?;
    let mut tail = Vec::new();
    file.take(TAIL).read_to_end(&mut tail).ok()?;
    tail.rsplit(|&byte| byte == b'\n').find_map(sequence_number)
}

/// The total length of the visible files below `folder`.
pub fn bytes_in(folder: &Path) -> u64 {
    let visible = files_under(folder).into_iter().filter(|file| !is_hidden(file));
    visible.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
}

/// How many bytes the process has read from files.
pub fn bytes_read(process: &Process) -> Result<u64> {
    io_counter(process, "rchar: ")
}

/// How many bytes the process has written to files.
pub fn bytes_written(process: &Process) -> Result<u64> {
    io_counter(process, "wchar: ")
}

fn io_counter(process: &Process, name: &str) -> Result<u64> {
    let counters = fs::read_to_string(format!("/proc/{}/io", process.id()))?;
    Ok(counters.lines().find_map(|line| line.strip_prefix(name)).context("no such counter")?.parse()?)
}

/// Whether SIGSTOP has taken effect, which is some time after it is sent.
pub fn is_stopped(process: &Process) -> Result<bool> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    Ok(status.lines().any(|line| line.starts_with("State:\tT")))
}

/// Whether the agent has a file of its own open: anything below `state/`, its home folder or a spool's tracker.
pub fn has_state_open(agent: &Agent, process: &Process) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.id())).into_iter().flatten().flatten();
    let mut targets = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
    let folders = ["state", "home", "in/.flumespool"].map(|folder| agent.path(folder));
    targets.any(|target| folders.iter().any(|folder| target.starts_with(folder)))
}
