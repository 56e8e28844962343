//! The `dedup` and `window` interceptors of a sink.
//!
//! Both keep their state in a sorted map (`store`) whose changes commit with the sink's checkpoints,
//! so a crash takes events and state back to the same point.

mod dedup;
mod store;
#[cfg(test)]
mod tests;
mod window;

pub use dedup::{DEDUP, dedup_on_disk};
use tailrace_core::plan::Registry;
pub use window::{WINDOW, window_on_disk};

/// Adds this crate's interceptors.
pub fn register(registry: &mut Registry) {
    registry.interceptors.extend([DEDUP, WINDOW]);
}
