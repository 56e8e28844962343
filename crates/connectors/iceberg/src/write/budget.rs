//! The memory and descriptors that all of a sink's files share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A sink's allowances. Clones share them.
#[derive(Clone)]
pub(crate) struct Budget {
    /// Bytes of rows that are not yet encoded. Beyond the limit they are encoded, however few a partition has.
    pub rows: Allowance,
    /// Bytes of encoded rows and of their metadata in memory. Beyond the limit the checkpoint comes early.
    pub encoded: Allowance,
    /// Columns of row groups that stay open, each with a page and a compressor.
    pub open_columns: Allowance,
    /// Files that are written to before the checkpoint, each with a descriptor or a part of an upload.
    pub open_files: Allowance,
    /// Partitions with rows. Beyond the limit the checkpoint comes early.
    pub partitions: Allowance,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            rows: Allowance::new(48 << 20),
            encoded: Allowance::new(48 << 20),
            open_columns: Allowance::new(96),
            open_files: Allowance::new(8),
            partitions: Allowance::new(10_000),
        }
    }
}

/// How much of something is in use.
#[derive(Clone)]
pub(crate) struct Allowance {
    used: Arc<AtomicUsize>,
    pub limit: usize,
}

/// A share of an [`Allowance`], given back on drop.
pub(crate) struct Share {
    used: Arc<AtomicUsize>,
    amount: usize,
}

impl Allowance {
    pub fn new(limit: usize) -> Self {
        Self { used: Arc::default(), limit }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn is_spent(&self) -> bool {
        self.used() > self.limit
    }

    /// Takes a share even beyond the limit.
    pub fn take(&self, amount: usize) -> Share {
        self.used.fetch_add(amount, Relaxed);
        Share { used: self.used.clone(), amount }
    }

    /// Takes a share if it is within the limit.
    pub fn try_take(&self, amount: usize) -> Option<Share> {
        let share = self.take(amount);
        if self.is_spent() { None } else { Some(share) }
    }
}

impl Share {
    pub fn resize(&mut self, amount: usize) {
        self.used.fetch_add(amount, Relaxed);
        self.used.fetch_sub(std::mem::replace(&mut self.amount, amount), Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
    }
}
