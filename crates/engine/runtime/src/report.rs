//! The figures of an agent's run.

use std::collections::BTreeMap;

use tailrace_core::Counts;
use tailrace_core::channel::Status;

/// What has happened since the agent started.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// The sources by name.
    pub sources: BTreeMap<String, SourceReport>,
    /// The channels by name.
    pub channels: BTreeMap<String, Status>,
    /// Each sink's counts, `delivered` and `dead_lettered` among them.
    pub sinks: BTreeMap<String, Counts>,
}

/// One source's part of a [`Report`].
#[derive(Debug, Clone, Default)]
pub struct SourceReport {
    /// Its counts. `accepted` includes events that were then dropped by a rule.
    pub counts: Counts,
    /// How many bytes of input are known to be unread.
    pub backlog_bytes: Option<u64>,
}
