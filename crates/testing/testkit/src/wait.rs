//! Waiting for a condition instead of for a time.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// How long a condition may take before a test gives up. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls `condition` until it holds. `what` completes the sentence "gave up waiting for ...".
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    poll(what, PATIENCE, || Ok(condition().then_some(())))
}

/// Polls `probe` until it gives a value or an error, for at most `limit`.
pub fn poll<T>(what: &str, limit: Duration, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        let waited = start.elapsed();
        ensure!(waited < limit, "gave up waiting for {what} after {limit:?}");
        // Backing off in proportion keeps short waits precise and long ones cheap.
        std::thread::sleep((waited / 50).clamp(Duration::from_micros(500), Duration::from_millis(50)));
    }
}
