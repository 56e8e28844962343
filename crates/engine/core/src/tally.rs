//! Named counts of what happened to events.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// Counts by name, such as `accepted` or `lost_bytes`.
pub type Counts = BTreeMap<String, u64>;

/// One component's counts since the agent started. Clones share them.
///
/// The runtime also saves each increase in the component's channel, and the agent prints the counts
/// when it ends. Add once per batch, not per event. A name that starts with `lost` reports data that
/// is gone; one that starts with `dropped` reports events that a rule removed.
#[derive(Debug, Clone, Default)]
pub struct Tally(Arc<Mutex<Counts>>);

impl Tally {
    /// Raises the count called `name`.
    pub fn add(&self, name: &str, amount: u64) {
        if amount == 0 {
            return;
        }
        let mut counts = self.0.lock();
        match counts.get_mut(name) {
            Some(count) => *count = count.saturating_add(amount),
            None => drop(counts.insert(name.to_owned(), amount)),
        }
    }

    /// The count called `name`, or 0.
    pub fn get(&self, name: &str) -> u64 {
        self.0.lock().get(name).copied().unwrap_or(0)
    }

    /// Every count.
    pub fn counts(&self) -> Counts {
        self.0.lock().clone()
    }

    /// The increases since `seen`, which is brought up to date.
    pub fn since(&self, seen: &mut Counts) -> Counts {
        let mut increases = Counts::new();
        for (name, &count) in self.0.lock().iter() {
            let before = seen.get(name).copied().unwrap_or(0);
            if count > before {
                increases.insert(name.clone(), count - before);
                seen.insert(name.clone(), count);
            }
        }
        increases
    }
}
