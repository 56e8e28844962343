//! Keeping a sink's tally and the counts in its channel in step, so that the ledger adds up.

use tailrace_core::channel::Consumer;
use tailrace_core::{Count, Counts, Fate, Result, Tally};

/// Knows which part of a sink's tally its channel already has.
pub struct Counter {
    pub tally: Tally,
    /// The tally as of the last checkpoint.
    saved: Counts,
    /// The tally as of the last look for losses. Those are saved apart, since an intent may be aborted.
    searched: Counts,
}

/// What the interceptors did with a checkpoint's events.
#[derive(Default)]
pub struct ChainCounts {
    /// How many came from the channel.
    pub taken: u64,
    /// What each interceptor counted, in their order.
    pub links: Vec<Counts>,
    /// How many reached the sink.
    pub written: u64,
}

impl Counter {
    pub fn new(tally: Tally) -> Self {
        Self { saved: tally.counts(), searched: tally.counts(), tally }
    }

    /// A checkpoint's counts, with one fate for each event that it took. They belong to it however it ends.
    /// `rejected` is how many events the interceptors and the sink rejected.
    pub fn of_checkpoint(&mut self, chain: ChainCounts, rejected: u64) -> Counts {
        let mut counts = self.tally.since(&mut self.saved);
        counts.retain(|count, _| !count.is_bad_news());

        let by_interceptors: u64 = chain.links.iter().map(|link| link.get(Fate::DeadLettered)).sum();
        let mut by_sink = counts.extract(is_dropped_by_sink);
        by_sink.add(Fate::DeadLettered, rejected.saturating_sub(by_interceptors));
        by_sink.add(Fate::Delivered, chain.written.saturating_sub(by_sink.values().sum()));

        // Events meet their fates in order, so whatever is left once every taken event has one was made on
        // the way.
        let mut left = chain.taken;
        for (count, &events) in chain.links.iter().chain([&by_sink]).flat_map(|stage| stage.iter()) {
            let Count::Fate(fate) = count else {
                counts.add(count.clone(), events);
                continue;
            };
            let from_channel = events.min(left);
            left -= from_channel;
            counts.add(fate.clone(), from_channel);
            counts.add(Count::Results(fate.clone()), events - from_channel);
        }
        counts
    }

    /// Brings the tally up to date with a checkpoint that has committed. The sink has raised the rest itself.
    pub fn raise_committed(&mut self, counts: &Counts) {
        let mut counts = counts.clone();
        counts.retain(|count, _| {
            matches!(count, Count::Fate(_) | Count::Results(_) | Count::Noted(_))
                && !is_dropped_by_sink(count)
        });
        self.raise_saved(&counts);
    }

    /// Raises counts that the channel already has.
    pub fn raise_saved(&mut self, counts: &Counts) {
        for (count, amount) in counts.iter() {
            self.tally.add(count.clone(), *amount);
        }
        self.saved.add_all(counts);
    }

    /// Follows a failure. The next sink will drop the same events again, and the channel must count them once.
    pub fn roll_back(&mut self) {
        self.saved.append(&mut self.tally.counts().extract(is_dropped_by_sink));
    }

    /// Gives the channel the losses that it does not have yet.
    pub fn save_losses(&mut self, consumer: &dyn Consumer) -> Result<()> {
        let mut searched = self.searched.clone();
        let losses = self.tally.since(&mut searched).extract(Count::is_bad_news);
        if !losses.is_empty() {
            consumer.save_counts(losses)?;
        }
        self.searched = searched;
        Ok(())
    }
}

/// Whether a count reports events that a rule of the sink itself removed.
fn is_dropped_by_sink(count: &Count) -> bool {
    matches!(count, Count::Fate(Fate::Dropped(_)))
}
