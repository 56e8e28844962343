//! The exec, seq and stress sources and the logger and null sinks.

mod exec;
mod generators;
mod sinks;

use tailrace_core::plan::Registry;

/// The size at which a put is handed over.
const PUT_BYTES: usize = 512 << 10;

/// Adds this crate's components.
pub fn register(registry: &mut Registry) {
    registry.sources.extend([exec::EXEC, generators::SEQ, generators::STRESS]);
    registry.sinks.extend([sinks::LOGGER, sinks::NULL]);
}
