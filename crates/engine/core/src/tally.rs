//! The counts that a running component keeps.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Count, Counts};

/// One component's counts since the agent started. Clones share them.
///
/// The runtime also saves each increase in the component's channel, and the agent prints the counts
/// when it ends. Add once per batch, not per event.
#[derive(Debug, Clone, Default)]
pub struct Tally(Arc<Mutex<Counts>>);

impl Tally {
    /// Raises a count.
    pub fn add(&self, count: impl Into<Count>, amount: u64) {
        self.0.lock().add(count, amount);
    }

    /// Raises a [plain figure](Count::Figure).
    pub fn add_figure(&self, name: &'static str, amount: u64) {
        self.add(Count::figure(name), amount);
    }

    /// Raises a [known loss](Count::Loss), which users see as `lost_WHAT`.
    pub fn add_loss(&self, what: &'static str, amount: u64) {
        self.add(Count::loss(what), amount);
    }

    /// Raises a [possible loss](Count::PossibleLoss).
    pub fn add_possible_loss(&self, name: &'static str, amount: u64) {
        self.add(Count::PossibleLoss(name.into()), amount);
    }

    /// The amount of one count, or 0.
    pub fn get(&self, count: impl Into<Count>) -> u64 {
        self.0.lock().get(count)
    }

    /// Every count.
    pub fn counts(&self) -> Counts {
        self.0.lock().clone()
    }

    /// The increases since `seen`, which is brought up to date.
    pub fn since(&self, seen: &mut Counts) -> Counts {
        let mut increases = Counts::default();
        for (count, amount) in self.0.lock().iter() {
            increases.add(count.clone(), amount.saturating_sub(seen.get(count.clone())));
        }
        seen.add_all(&increases);
        increases
    }
}
