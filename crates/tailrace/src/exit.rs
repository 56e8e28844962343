//! The exit codes that `status` and `--until-idle` have beyond success.

/// The work could not be finished.
pub const FAILURE: u8 = 1;
/// The ledger does not balance.
pub const UNBALANCED: u8 = 3;
/// Data is known to be lost.
pub const LOSS: u8 = 4;
/// Nothing is known to be lost, and yet not all is well.
pub const NOT_WELL: u8 = 5;
