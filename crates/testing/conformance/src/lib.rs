//! The checks that every sink must pass. Those for sources are in [`source`].
//!
//! A sink joins by implementing [`Subject`] and calling [`check`] from a test. The suite plays the
//! runtime's side of the commit protocol against the real sink and a real destination, drops the sink
//! at the worst moments, and reads the destination back. What it expects follows the plan's
//! [`Delivery`](tailrace_core::plan::Delivery): nothing may be lost, and only an at-least-once sink
//! may repeat.
//!
//! All checks share one destination. Each uses numbers of its own and a new channel incarnation.

mod checks;
mod driver;
pub mod source;

use std::time::Duration;

pub use checks::Check;
use tailrace_core::BatchBuilder;
use tailrace_core::plan::SinkPlan;

/// The result of a call to a [`Subject`], or of a check.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A sink and its destination, which starts empty.
pub trait Subject {
    /// The sink, as [`configure`](tailrace_core::testing::configure) makes it from its component and keys.
    fn plan(&mut self) -> Result<SinkPlan>;

    /// Adds one event that carries `number`. The suite gives it an id and a `timestamp` header.
    fn good_event(&self, number: u64, batch: &mut BatchBuilder) {
        batch.push(format!(r#"{{"seq":{number}}}"#).as_bytes());
    }

    /// Adds one event that can never be delivered, or none if the sink takes anything. If it carries a
    /// number, choose 9999, which no check uses.
    fn bad_event(&self, batch: &mut BatchBuilder);

    /// The number of every event that a reader of the destination sees, as often as it sees it. An event
    /// without a number is an error: skipping it would hide a bad event that was delivered.
    fn delivered(&mut self) -> Result<Vec<u64>>;

    /// Makes every call to the destination fail, also on connections that are open.
    fn take_down(&mut self) -> Result;

    /// Brings the destination back at the same address, with what it had committed.
    fn bring_up(&mut self) -> Result;

    /// Whether a repeat overwrites the first copy, so that even an at-least-once sink may show none.
    fn overwrites_repeats(&self) -> bool {
        false
    }

    /// How long the sink may keep failing while its destination is up.
    fn patience(&self) -> Duration {
        Duration::from_secs(60)
    }
}

/// Runs every check, and stops at the first that fails.
pub fn check(subject: &mut dyn Subject) -> Result {
    Check::ALL.into_iter().try_for_each(|check| check.run(subject))
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/connectors.md")]
struct Guide;
