//! The taildir and spooldir sources.

mod spooldir;
mod taildir;

use tailrace_core::plan::Registry;

/// Adds this crate's components.
pub fn register(registry: &mut Registry) {
    registry.sources.push(spooldir::SPOOLDIR);
    registry.sources.push(taildir::TAILDIR);
}
