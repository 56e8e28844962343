//! The counts that say what became of a source's events on the way to one channel.
//!
//! They are stored in the same frame as the events, so they hold across a crash:
//!
//! ```text
//! read + replayed_from_* + added_by_* = accepted + dropped_by_* + dead_lettered_in_* + dropped_unrouted
//!                                       + routed_elsewhere + dropped_optional_CHANNEL + lost_oversized
//! ```

use tailrace_core::Counts;

/// Events that the source handed over and the channel had not seen.
pub const READ: &str = "read";
/// Events that the channel stored.
pub const ACCEPTED: &str = "accepted";
/// Precedes the name of an interceptor that returned more events than it got.
pub const ADDED_BY: &str = "added_by_";
/// Precedes the name of an interceptor that returned fewer.
pub const DROPPED_BY: &str = "dropped_by_";
/// Precedes the name of the channel whose dead letters got the events that an interceptor rejected.
pub const DEAD_LETTERED_IN: &str = "dead_lettered_in_";
/// Precedes the name of the channel from whose dead letters such events came back to the interceptors.
pub const REPLAYED_FROM: &str = "replayed_from_";
/// Events for which the selector had no channel.
pub const UNROUTED: &str = "dropped_unrouted";
/// Events that the selector gave only to other channels.
pub const ELSEWHERE: &str = "routed_elsewhere";
/// Precedes the name of an optional channel that was full.
pub const SKIPPED: &str = "dropped_optional_";
/// Events of a batch that was too large to store.
pub const OVERSIZED: &str = "lost_oversized";
/// Events that came again and were recognised. They are beside the equation.
pub const REPEATS: &str = "ignored_repeats";

/// Whether a count is a term of the equation.
pub fn is_term(name: &str) -> bool {
    [READ, ACCEPTED, UNROUTED, ELSEWHERE, OVERSIZED].contains(&name)
        || [ADDED_BY, DROPPED_BY, SKIPPED, DEAD_LETTERED_IN, REPLAYED_FROM]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

/// How many events the source must have read, going by the other terms.
pub fn explained(counts: &Counts, channel: &str) -> i64 {
    let signed = |(name, count): (&String, &u64)| match name.strip_prefix(SKIPPED) {
        Some(skipped) if skipped != channel => 0,
        _ if name == READ || !is_term(name) => 0,
        _ if name.starts_with(ADDED_BY) || name.starts_with(REPLAYED_FROM) => -(*count as i64),
        _ => *count as i64,
    };
    counts.iter().map(signed).sum()
}

/// How many events the source has read. Release 0.1 stored only the other terms.
pub fn read(counts: &Counts, channel: &str) -> u64 {
    counts.get(READ).copied().unwrap_or_else(|| explained(counts, channel).max(0) as u64)
}

/// Raises a count, and makes no entry for zero.
pub(crate) fn add(counts: &mut Counts, name: &str, amount: usize) {
    if amount > 0 {
        *counts.entry(name.to_owned()).or_default() += amount as u64;
    }
}
