//! Lending batches to someone who watches.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};

use parking_lot::Mutex;
use tailrace_core::Batch;

/// How many batches wait for a watcher. Each keeps its buffer alive.
const DEPTH: usize = 4;

/// Costs one atomic read while nobody watches, and never waits for anyone who does.
#[derive(Default)]
pub(crate) struct Tap {
    is_open: AtomicBool,
    watchers: Mutex<Vec<SyncSender<Batch>>>,
}

impl Tap {
    pub fn open(&self) -> Receiver<Batch> {
        let (sender, receiver) = sync_channel(DEPTH);
        let mut watchers = self.watchers.lock();
        // An idle component would otherwise never forget those that have left.
        watchers.retain(|watcher| is_heard(watcher, &Batch::default()));
        watchers.push(sender);
        self.is_open.store(true, Ordering::Relaxed);
        receiver
    }

    pub fn offer(&self, batch: &Batch) {
        if self.is_open.load(Ordering::Relaxed)
            && !batch.is_empty()
            && let Some(mut watchers) = self.watchers.try_lock()
        {
            watchers.retain(|watcher| is_heard(watcher, batch));
            self.is_open.store(!watchers.is_empty(), Ordering::Relaxed);
        }
    }
}

fn is_heard(watcher: &SyncSender<Batch>, batch: &Batch) -> bool {
    !matches!(watcher.try_send(batch.clone()), Err(TrySendError::Disconnected(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watcher_that_does_not_read_holds_nothing_up_and_is_forgotten_when_it_leaves() {
        let (tap, batch) = (Tap::default(), Batch::of(["event"]));
        let watcher = tap.open();
        (0..100).for_each(|_| tap.offer(&batch));
        assert_eq!(watcher.try_iter().count(), DEPTH);
        drop(watcher);
        tap.offer(&batch);
        assert!(!tap.is_open.load(Ordering::Relaxed));
    }
}
