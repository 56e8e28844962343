//! The taildir, spooldir and exec sources.

mod compressed;
mod exec;
mod sample;
mod spooldir;
mod taildir;
#[cfg(test)]
mod tests;
mod writers;

pub use sample::unpacked;
pub use taildir::{FileChoice, TAILDIR};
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

/// Says which of a CSV file's first rows make no event, since nothing else shows that.
fn note_header(step: &tailrace_records::Step, file: &str, tally: &Tally) {
    if step.is_header_assumed {
        tracing::info!(
            "{file} holds only text, and its first full row is taken for the header; if it has none, set \
             deserializer.columns"
        );
    }
    if step.title_rows > 0 {
        let rows = tailrace_core::counted_as(step.title_rows as u64, "row", "rows");
        tracing::info!(
            "{file} has a title of {rows} above its header; if that is wrong, set deserializer.headerLine"
        );
        tally.add_figure("title_rows", step.title_rows as u64);
    }
}

/// A file's time in nanoseconds since 1970, from the two parts that `stat` gives.
fn nanos(seconds: i64, fraction: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(fraction)
}

/// When a file was made, if its file system keeps that.
fn born_nanos(metadata: &std::fs::Metadata) -> Option<i64> {
    Some(metadata.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos() as i64)
}
