//! The sums that a channel's accounts must keep at every moment.

use tailrace_core::channel::{Accounts, WRITTEN_OFF};
use tailrace_runtime::passage;

/// The sum over a channel's sinks of the counts whose names start with one of `prefixes`.
pub fn total(accounts: &Accounts, prefixes: &[&str]) -> u64 {
    let counts = accounts.sinks.values().flat_map(|sink| &sink.counts);
    counts
        .filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)))
        .map(|(_, count)| count)
        .sum()
}

/// Whether every event that the channel numbered has exactly one fate, and every event that a source read.
pub fn check(channel: &str, accounts: &Accounts) -> Result<(), String> {
    let fates = total(accounts, &["delivered", "dead_lettered", "dropped", "merged_by_"]);
    let is_whole =
        accounts.numbered + total(accounts, &[WRITTEN_OFF]) == accounts.queued + accounts.gone + fates;
    let mut sources = accounts.sources.values();
    if is_whole
        && sources.all(|counts| passage::read(counts, channel) as i64 == passage::explained(counts, channel))
    {
        return Ok(());
    }
    let Accounts { numbered, queued, gone, sources, sinks, .. } = accounts;
    Err(format!(
        "the ledger of channel {channel} does not add up: {numbered} put, {queued} queued, {gone} gone, {sources:?}, {sinks:?}"
    ))
}
