//! A command, and everything it starts, as one process group that cannot outlive the agent.
//!
//! `PR_SET_PDEATHSIG` reaches only the direct child, so after a `kill -9` both halves of
//! `tail -F | grep` would stay. Instead the group's leader is a small shell that waits on a pipe from
//! the agent. The kernel closes that pipe however the agent ends, and the shell then ends the group.
//! Until we reap the leader its number cannot be reused, so our own signals never reach a stranger.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

const KEEPER: &str = "trap '' HUP INT TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";

/// A running command. Dropping it kills whatever is left of the group.
pub(super) struct Group {
    keeper: Child,
    pub(super) command: Child,
}

impl Group {
    pub(super) fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut keeper = Command::new("/bin/sh")
            .args(["-c", KEEPER])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|cause| io::Error::other(format!("/bin/sh is needed to watch over it: {cause}")))?;
        match command.process_group(Pid::from_child(&keeper).as_raw_pid()).spawn() {
            Ok(command) => Ok(Self { keeper, command }),
            Err(cause) => {
                let _ = keeper.kill().and_then(|()| keeper.wait());
                Err(cause)
            }
        }
    }

    /// Signals every member. It is no error that none is left.
    pub(super) fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.keeper), signal);
    }

    /// How the command ended, if it does so within `patience`.
    pub(super) fn status_within(&mut self, patience: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            match self.command.try_wait() {
                Ok(None) if start.elapsed() < patience => std::thread::sleep(Duration::from_millis(2)),
                outcome => return outcome.ok().flatten(),
            }
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        // The command may have left the group, or become a user whom we cannot signal.
        let _ = self.command.kill();
        if self.status_within(Duration::from_secs(1)).is_none() {
            tracing::warn!("cannot end process {}; end it by hand", self.command.id());
        }
        let _ = self.keeper.wait();
    }
}
