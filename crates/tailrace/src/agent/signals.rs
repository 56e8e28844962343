//! SIGHUP, SIGINT and SIGTERM.

use std::io;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::low_level::exit;
use tailrace_core::ErrorKind;
use tailrace_runtime::StopRequest;
use tracing::{error, info};

/// Why the main thread wakes.
pub enum Wake {
    Reload,
    Stop,
}

/// While this exists SIGHUP does nothing, where it would end the process.
///
/// That state survives `exec`, so it also covers the shell that reads `flume-env.sh`. The signals that it swallows
/// are not needed, because the configuration is read only after [`forward`] has taken over.
pub struct HangUpsIgnored(libc::sighandler_t);

#[allow(unsafe_code)]
impl HangUpsIgnored {
    pub fn begin() -> Self {
        // SAFETY: no handler is installed.
        Self(unsafe { libc::signal(SIGHUP, libc::SIG_IGN) })
    }

    /// Gives the signal back the effect that the process inherited.
    pub fn end(self) {
        // SAFETY: a process inherits only `SIG_DFL` or `SIG_IGN`, so no handler is installed.
        unsafe { libc::signal(SIGHUP, self.0) };
    }
}

/// Turns signals into wakes. The first that asks for a stop also makes the `stop` request, and sets a time limit.
pub fn forward(wake: mpsc::Sender<Wake>, stop: StopRequest) -> io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let (begin, begun) = mpsc::channel();
    thread::Builder::new().name("time limit".into()).spawn(move || exit_if_overdue(&begun))?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        let mut stopping = false;
        for signal in &mut signals {
            if signal == SIGHUP {
                drop(wake.send(Wake::Reload));
            } else if std::mem::replace(&mut stopping, true) {
                // To the channels this is a crash, which they are built to survive.
                exit(128 + signal);
            } else {
                stop.make();
                _ = begin.send(());
                drop(wake.send(Wake::Stop));
                info!("stopping: committing and closing; a second signal exits at once");
            }
        }
    })?;
    Ok(())
}

/// The runtime keeps its own limit. This one is for a main thread that is stuck, as on a disk during the start.
fn exit_if_overdue(begun: &mpsc::Receiver<()>) {
    if begun.recv().is_err() {
        return;
    }
    thread::sleep(StopRequest::LIMIT + Duration::from_secs(1));
    // On another thread, since the log may be what is stuck.
    drop(thread::Builder::new().spawn(|| {
        error!(
            kind = ErrorKind::TimedOut.field(),
            "the agent is stuck and ends without closing; the next start recovers as after a crash"
        );
    }));
    thread::sleep(Duration::from_millis(250));
    exit(1);
}

/// Does work that may hang on a thread of its own. Returns `None` if the agent is to stop before it is done.
pub fn unless_stopped<T: Send + 'static>(
    stop: &StopRequest,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Option<T>> {
    /// As much as the main thread has, since scripts are compiled here.
    const STACK_BYTES: usize = 8 << 20;
    let (done, outcome) = mpsc::channel();
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || drop(done.send(work())))?;
    while !stop.is_made() {
        match outcome.recv_timeout(Duration::from_millis(100)) {
            Ok(value) => return Ok(Some(value)),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                return Err(io::Error::other("it met a bug in Tailrace"));
            }
        }
    }
    Ok(None)
}
