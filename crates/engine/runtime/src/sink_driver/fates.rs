//! Giving each event that a checkpoint took exactly one count, so that the ledger adds up.

use tailrace_core::{Count, Counts, Fate};

/// What became of a checkpoint's events.
pub struct Fates {
    /// How many came from the channel.
    pub taken: u64,
    /// What the interceptors counted, in their order.
    pub intercepted: Vec<Counts>,
    /// How many reached the sink.
    pub written: u64,
    /// How many the interceptors and the sink rejected.
    pub rejected: u64,
}

impl Fates {
    /// Adds them to what the sink itself counted. Events meet their fates in order, so whatever is
    /// left once every taken event has one was made on the way.
    pub fn add_to(self, counts: &mut Counts) {
        let by_interceptors: u64 = self.intercepted.iter().map(|link| link.get(Fate::DeadLettered)).sum();
        let mut by_sink = counts.extract(is_dropped_by_sink);
        by_sink.add(Fate::DeadLettered, self.rejected.saturating_sub(by_interceptors));
        by_sink.add(Fate::Delivered, self.written.saturating_sub(by_sink.values().sum()));

        let mut left = self.taken;
        for (count, &events) in self.intercepted.iter().chain([&by_sink]).flat_map(|stage| stage.iter()) {
            let Count::Fate(fate) = count else {
                counts.add(count.clone(), events);
                continue;
            };
            let from_channel = events.min(left);
            left -= from_channel;
            counts.add(fate.clone(), from_channel);
            counts.add(Count::Results(fate.clone()), events - from_channel);
        }
    }
}

/// Whether a count reports events that a rule of the sink itself removed.
pub fn is_dropped_by_sink(count: &Count) -> bool {
    matches!(count, Count::Fate(Fate::Dropped(_)))
}

/// Whether the driver raises this count when a checkpoint commits, and not the sink as it goes.
pub fn is_raised_at_commit(count: &Count) -> bool {
    matches!(count, Count::Fate(_) | Count::Results(_) | Count::Noted(_)) && !is_dropped_by_sink(count)
}
