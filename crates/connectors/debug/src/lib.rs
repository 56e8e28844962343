//! The seq and stress sources and the logger and null sinks.

mod generators;
mod sinks;

use tailrace_core::plan::Registry;

/// Adds this crate's components.
pub fn register(registry: &mut Registry) {
    registry.sources.extend([generators::SEQ, generators::STRESS]);
    registry.sinks.extend([sinks::LOGGER, sinks::NULL]);
}
