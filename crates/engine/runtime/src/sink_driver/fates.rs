//! Giving each event that a checkpoint took exactly one count, so that the ledger adds up.

use tailrace_core::Counts;

pub const DELIVERED: &str = "delivered";
pub const DEAD_LETTERED: &str = "dead_lettered";
/// Starts the counts of events that interceptors made, which no channel ever held.
const RESULTS: &str = "results_";

/// What became of a checkpoint's events.
pub struct Fates {
    /// How many came from the channel.
    pub taken: u64,
    /// What the interceptors counted, in their order.
    pub intercepted: Vec<(String, u64)>,
    /// How many reached the sink.
    pub written: u64,
    /// How many the interceptors and the sink rejected.
    pub rejected: u64,
}

impl Fates {
    /// Adds them to what the sink itself counted. Events meet their fates in order, so whatever is
    /// left once every taken event has one was made on the way.
    pub fn add_to(self, counts: &mut Counts) {
        counts.retain(|name, _| name != DELIVERED && name != DEAD_LETTERED);
        let mut fates = self.intercepted;
        let by_interceptors: u64 =
            fates.iter().filter(|(name, _)| name == DEAD_LETTERED).map(|(_, n)| n).sum();
        let mut by_sink: Vec<_> = counts.extract_if(.., |name, _| is_dropped(name)).collect();
        by_sink.push((DEAD_LETTERED.to_owned(), self.rejected.saturating_sub(by_interceptors)));
        let delivered = self.written.saturating_sub(by_sink.iter().map(|(_, events)| events).sum());
        fates.extend(by_sink.into_iter().chain([(DELIVERED.to_owned(), delivered)]));

        let mut left = self.taken;
        for (name, events) in fates {
            let is_fate = is_fate(&name);
            let taken = if is_fate { events.min(left) } else { events };
            left -= if is_fate { taken } else { 0 };
            for (name, events) in [(format!("{RESULTS}{name}"), events - taken), (name, taken)] {
                if events > 0 {
                    *counts.entry(name).or_default() += events;
                }
            }
        }
    }
}

/// Whether a sink's count is of events that it took from its channel for good.
pub fn is_fate(name: &str) -> bool {
    name == DELIVERED || name == DEAD_LETTERED || is_dropped(name) || name.starts_with("merged_by_")
}

/// Whether a count reports events that a rule removed.
pub fn is_dropped(name: &str) -> bool {
    name.starts_with("dropped")
}

/// Whether the driver raises this count when a checkpoint commits, and not the sink as it goes.
pub fn is_raised_at_commit(name: &str) -> bool {
    name == DELIVERED || name == DEAD_LETTERED || name.starts_with(RESULTS) || name.contains("_by_")
}
