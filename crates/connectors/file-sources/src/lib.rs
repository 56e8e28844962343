//! The taildir, spooldir and exec sources.

mod compressed;
mod exec;
mod spooldir;
mod taildir;
mod writers;

use tailrace_core::plan::Registry;
pub use writers::Writers;

/// Adds this crate's components.
pub fn register(registry: &mut Registry) {
    registry.sources.extend([exec::EXEC, spooldir::SPOOLDIR, taildir::TAILDIR]);
}

/// A path for a message. Whoever writes the files chooses their names.
fn shown(path: &std::path::Path) -> String {
    tailrace_core::printable(path.as_os_str().as_encoded_bytes())
}
