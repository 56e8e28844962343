//! Pauses between attempts, and logging a lasting failure without flooding the log.

use std::time::Duration;

use tailrace_core::{Error, Result};

/// How often the same error is logged again.
const REMINDER: Duration = Duration::from_secs(60);
/// Whatever the configuration says, a failure is not retried in a tight loop.
const SHORTEST: Duration = Duration::from_millis(100);

pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    streak: Option<Streak>,
}

struct Streak {
    since: Duration,
    attempts: u32,
    retry_at: Duration,
    logged: (Duration, Error),
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(SHORTEST, Duration::from_secs(5))
    }
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest: longest.max(SHORTEST), streak: None }
    }

    /// Notes a failure and returns the pause, or the error itself if trying again cannot help.
    pub fn fail(&mut self, error: Error, now: Duration) -> Result<Duration> {
        if !error.is_retryable() {
            return Err(error);
        }
        let streak = self.streak.get_or_insert_with(|| {
            tracing::error!(kind = error.kind().field(), "{error}; retrying");
            Streak { since: now, attempts: 0, retry_at: now, logged: (now, error.clone()) }
        });
        let pause = self.first.saturating_mul(2u32.saturating_pow(streak.attempts)).min(self.longest);
        (streak.attempts, streak.retry_at) = (streak.attempts.saturating_add(1), now + pause);
        let quiet = if error == streak.logged.1 { REMINDER } else { self.longest.min(REMINDER) };
        if now >= streak.logged.0 + quiet && streak.attempts > 1 {
            let seconds = (now - streak.since).as_secs();
            tracing::error!(kind = error.kind().field(), "{error}; still retrying after {seconds} s");
            streak.logged = (now, error);
        }
        Ok(pause)
    }

    pub fn succeed(&mut self, now: Duration) {
        if let Some(streak) = self.streak.take() {
            let seconds = (now - streak.since).as_secs();
            tracing::info!("working again after {seconds} s and {} failed attempts", streak.attempts);
        }
    }

    /// What is left of the current pause.
    pub fn remaining(&self, now: Duration) -> Option<Duration> {
        self.streak.as_ref().map(|streak| streak.retry_at.saturating_sub(now)).filter(|rest| !rest.is_zero())
    }

    /// When the current run of failures began.
    pub fn since(&self) -> Option<Duration> {
        self.streak.as_ref().map(|streak| streak.since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ceiling_of_zero_still_pauses() {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::ZERO);
        assert_eq!(backoff.fail(tailrace_core::ErrorKind::Other.retry("down"), Duration::ZERO), Ok(SHORTEST));
    }
}
