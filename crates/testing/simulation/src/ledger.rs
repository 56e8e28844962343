//! The sums that a channel's accounts must keep at every moment.

use tailrace_core::channel::Accounts;
use tailrace_core::{Count, Fate};

/// The sum of the wanted counts over a channel's sinks.
pub fn total(accounts: &Accounts, is_wanted: fn(&Count) -> bool) -> u64 {
    accounts.sinks.values().map(|sink| sink.counts.sum(is_wanted)).sum()
}

/// Whether every event that the channel numbered has exactly one fate, and every event that a source read.
pub fn check(channel: &str, accounts: &Accounts) -> Result<(), String> {
    let fates = total(accounts, Count::is_release);
    let is_whole = accounts.numbered + total(accounts, |count| *count == Count::Fate(Fate::WrittenOff))
        == accounts.queued + accounts.gone + fates;
    let mut sources = accounts.sources.values();
    if is_whole && sources.all(|counts| counts.get(Fate::Read) as i64 == counts.explained_reads(channel)) {
        return Ok(());
    }
    let Accounts { numbered, queued, gone, sources, sinks, .. } = accounts;
    Err(format!(
        "the ledger of channel {channel} does not add up: {numbered} put, {queued} queued, {gone} gone, {sources:?}, {sinks:?}"
    ))
}
