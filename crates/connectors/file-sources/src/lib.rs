//! The taildir, spooldir and exec sources.

mod compressed;
mod exec;
mod sample;
mod spooldir;
mod taildir;
mod writers;

pub use sample::unpacked;
use tailrace_core::plan::Registry;
use tailrace_core::{ErrorKind, Tally};
pub use writers::Writers;

/// Adds this crate's components.
pub fn register(registry: &mut Registry) {
    registry.sources.extend([exec::EXEC, spooldir::SPOOLDIR, taildir::TAILDIR]);
}

/// A path for a message. Whoever writes the files chooses their names.
fn shown(path: &std::path::Path) -> String {
    tailrace_core::printable(path.as_os_str().as_encoded_bytes())
}

/// Logs a known loss and counts it. An amount that is not known is zero.
fn lost(tally: &Tally, files: u64, bytes: u64, message: &str) {
    tracing::error!(kind = ErrorKind::Loss.field(), "{message}");
    tally.add_loss("files", files);
    tally.add_loss("bytes", bytes);
}

/// A file's time in nanoseconds since 1970, from the two parts that `stat` gives.
fn nanos(seconds: i64, fraction: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(fraction)
}

/// When a file was made, if its file system keeps that.
fn born_nanos(metadata: &std::fs::Metadata) -> Option<i64> {
    Some(metadata.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos() as i64)
}
