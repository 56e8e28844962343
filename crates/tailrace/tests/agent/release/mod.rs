//! What a release stored opens whole in this build and is carried on.
//!
//! Each test opens a fixture of `tests/fixtures/v1`. The closure beside its name tells how the release came to
//! write it, and does not run unless the fixtures' README is followed.

mod channels;
mod sinks;
mod spooldir;
mod taildir;

use std::ops::Range;

use tailrace_testkit::Result;
use tailrace_testkit::release::{Fixture, lines, sorted};

/// Requires that `out` holds exactly these lines, and that the ledger counts as many over both builds.
#[track_caller]
fn assert_delivered(fixture: &Fixture, numbers: Range<u64>) -> Result<()> {
    assert_eq!(fixture.published("out")?, sorted(&lines(numbers.clone())));
    assert_eq!(fixture.delivered("ch")?, numbers.end - numbers.start);
    Ok(())
}
