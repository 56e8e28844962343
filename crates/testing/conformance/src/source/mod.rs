//! The checks that every source must pass.
//!
//! A source joins by implementing [`Subject`] and calling [`check`] from a test. The suite plays the runtime
//! and two channels against the real source and real input. It holds each put against the
//! [rules](tailrace_core::source), and at the end each channel must have every event once. Which checks apply
//! follows from the plan's [`Input`](tailrace_core::plan::Input).
//!
//! The source gets a simulated clock, which moves on by a second whenever it is idle.

mod channel;
mod checks;
mod driver;

use std::fmt::Display;
use std::ops::Range;

pub use checks::Check;
use tailrace_core::plan::SourcePlan;

use crate::Result;

/// A source and its input.
pub trait Subject: Sync {
    /// Starts over with new and empty input, and returns the source for it, as
    /// [`configure`](tailrace_core::testing::configure) makes it. One check may call it many times.
    fn plan(&mut self) -> Result<SourcePlan>;

    /// Adds one event for each number, with that number in decimal as its body. The numbers count up from 0.
    ///
    /// For a source that acknowledges, this is the client. It runs on a thread of its own, tries once, and
    /// succeeds only if the source says that the events are stored.
    fn feed(&self, numbers: Range<u64>) -> Result;

    /// Does whatever ends the streams that were fed, such as deleting files that the source holds open.
    /// Returns false if this source's streams never end.
    fn end_streams(&self) -> Result<bool> {
        Ok(false)
    }
}

/// Runs every check, and stops at the first that fails.
pub fn check(subject: &mut dyn Subject) -> Result {
    Check::ALL.into_iter().try_for_each(|check| check.run(subject))
}

fn require(holds: bool, complaint: impl Display) -> Result {
    if holds { Ok(()) } else { Err(complaint.to_string().into()) }
}

#[cfg(doctest)]
#[doc = include_str!("../../../../../docs/new-source.md")]
struct Guide;
