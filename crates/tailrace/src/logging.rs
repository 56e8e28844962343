//! Standard error, which log lines and the progress bar share. Secrets are masked on the way out.

use std::io::{self, Write};
use std::sync::OnceLock;

use indicatif::ProgressBar;
use parking_lot::RwLock;
use tailrace_config::Secrets;

/// Those of every configuration that has run, since a component that a reload stops may still log.
static SECRETS: RwLock<Secrets> = RwLock::new(Secrets::NONE);
static BAR: OnceLock<ProgressBar> = OnceLock::new();

pub fn start(level: tracing::Level) {
    tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(|| Stderr).init();
}

/// Masks these secrets from now on.
pub fn hide(secrets: Secrets) {
    SECRETS.write().merge(secrets);
}

/// Keeps log lines from tearing this bar.
pub fn show_above(bar: &ProgressBar) {
    BAR.get_or_init(|| bar.clone());
}

/// Writes to standard error. If that is closed or full, the agent still has events to deliver.
pub fn print(text: &str) {
    let text = SECRETS.read().mask(text);
    let write = || drop(io::stderr().write_all(text.as_bytes()));
    match BAR.get() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Gets one whole log line in each write.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        print(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
