//! Child processes that cannot outlive their test, and that explain themselves when it fails.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::usage::{Meter, Usage};
use crate::wait::{PATIENCE, poll};

/// A running program whose standard output and error go to one log file. Killed on drop.
///
/// Every error from its methods ends with the last lines of that log.
#[derive(Debug)]
pub struct Process {
    child: Child,
    log: PathBuf,
    meter: Meter,
}

impl Process {
    /// Starts `command`, logging to the first unused `NAME-N.log` in `folder`.
    pub fn spawn(command: &mut Command, folder: &Path, name: &str) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let mut names = (1..100_000).map(|n| folder.join(format!("{name}-{n}.log")));
        let (file, log) = names
            .find_map(|path| Some((File::create_new(&path).ok()?, path)))
            .with_context(|| format!("cannot create a log in {}", folder.display()))?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let started = Instant::now();
        let child = command.spawn().with_context(|| cannot_run(command))?;
        Ok(Self { meter: Meter::start(child.id(), started)?, child, log })
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The time since just before it was started.
    pub fn age(&self) -> Duration {
        self.meter.started.elapsed()
    }

    /// All that it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Waits until `condition` holds, and fails at once if the process exits first.
    pub fn wait_for(&mut self, what: &str, condition: impl FnMut() -> bool) -> Result<()> {
        self.wait_within(what, PATIENCE, condition)
    }

    /// [`Self::wait_for`] with a limit of the caller's choice.
    pub fn wait_within(
        &mut self,
        what: &str,
        limit: Duration,
        mut condition: impl FnMut() -> bool,
    ) -> Result<()> {
        let outcome = poll(what, limit, || match (self.child.try_wait()?, condition()) {
            (_, true) => Ok(Some(())),
            (None, false) => Ok(None),
            (Some(status), false) => bail!("the process ended ({status}) while we waited for {what}"),
        });
        outcome.map_err(|error| self.explain(error))
    }

    /// Waits until the log contains `text`.
    pub fn wait_for_log(&mut self, text: &str) -> Result<()> {
        let log = self.log.clone();
        let found = || String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).contains(text);
        self.wait_for(&format!("{text:?} in the log"), found)
    }

    /// Waits until this loopback port accepts a connection.
    pub fn wait_for_port(&mut self, port: u16) -> Result<()> {
        self.wait_for(&format!("port {port} to open"), || crate::is_listening(port))
    }

    /// Sends a signal. It is an error if the process has already exited.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if let Some(status) = self.child.try_wait()? {
            return Err(self.explain(anyhow!("the process ended ({status}) before {signal:?}")));
        }
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Waits for the exit, whatever its status.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        poll("the process to exit", PATIENCE, || Ok(self.child.try_wait()?))
            .map_err(|error| self.explain(error))
    }

    /// Waits for the exit, requires status 0, and returns the log.
    pub fn finish(self) -> Result<String> {
        self.finish_with(&[0])
    }

    /// Waits for the exit, requires one of these statuses, and returns the log.
    pub fn finish_with(mut self, codes: &[i32]) -> Result<String> {
        let status = self.wait()?;
        ensure!(
            status.code().is_some_and(|code| codes.contains(&code)),
            self.explain(anyhow!("the process ended with {status}"))
        );
        Ok(self.log())
    }

    /// Sends SIGTERM, requires exit status 0 (or 143, which a JVM gives after a clean stop), and returns the log.
    pub fn terminate(mut self) -> Result<String> {
        self.signal(Signal::TERM)?;
        let status = self.wait()?;
        ensure!(matches!(status.code(), Some(0 | 143)), self.explain(anyhow!("SIGTERM ended in {status}")));
        Ok(self.log())
    }

    /// `kill -9`, returning the log. It is an error if the process had already exited.
    pub fn kill(mut self) -> Result<String> {
        self.signal(Signal::KILL)?;
        self.wait()?;
        Ok(self.log())
    }

    /// What the running process has used so far.
    pub fn usage(&self) -> Result<Usage> {
        self.meter.so_far().map_err(|error| self.explain(error))
    }

    /// Waits without limit or polling for exit status 0, and returns what the process used in its life.
    pub fn measure(self) -> Result<Usage> {
        let usage = self.meter.at_exit()?;
        self.finish()?;
        Ok(usage)
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        anyhow!("{error:#}\n--- end of {} ---\n{}", self.log.display(), last_lines(&self.log()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", self.explain(anyhow!("a test failed while this process ran")));
        }
    }
}

/// Runs `command` to its end and returns its standard output. Any status but 0 is an error that quotes it.
pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    run_with_input(command, b"")
}

/// [`run`], with `input` as standard input.
pub fn run_with_input(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    // A file rather than a pipe, which would deadlock with a child that answers as it reads.
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input)?;
    stdin.rewind()?;
    let output = command.stdin(stdin).output().with_context(|| cannot_run(command))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(
        output.status.success(),
        "{command:?} ended with {}\n{}\n{}",
        output.status,
        last_lines(&stdout),
        last_lines(&stderr)
    );
    Ok(output.stdout)
}

/// `curl` for a server on loopback. It fails on an answer of 400 or above, and prints that answer.
pub(crate) fn curl() -> Command {
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--fail-with-body", "--noproxy", "*", "--max-time", &PATIENCE.as_secs().to_string()]);
    curl
}

/// A static is never dropped, so a shell cleans up when its input, held open by this process, closes.
pub(crate) fn remove_at_exit(folder: &Path, servers: impl Iterator<Item = u32>) -> Result<()> {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"read -r _; kill -9 "$@"; rm -rf "$0""#]).arg(folder);
    shell.args(servers.map(|id| id.to_string()));
    std::mem::forget(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    Ok(())
}

fn cannot_run(command: &Command) -> String {
    format!("cannot run {}; is it installed?", command.get_program().display())
}

fn last_lines(text: &str) -> String {
    let lines: Vec<&str> = text.lines().collect();
    let last = lines[lines.len().saturating_sub(40)..].iter();
    last.map(|line| format!("{line:.400}\n")).collect()
}
