//! What a sink that makes rows asks of its files, which are spools.

use tailrace_core::sink::Recorder;
use tailrace_core::{ErrorKind, Reason, Result};

use super::FileSink;
use crate::task::Runner;

impl FileSink {
    pub fn runner(&self) -> Runner {
        Runner::of(&*self.storage)
    }

    /// The size at which a file rolls, or 0.
    pub fn roll_bytes(&self) -> u64 {
        self.rolls.body_bytes
    }

    /// Has spools roll once their rows took this much memory.
    pub fn set_roll_bytes(&mut self, row_bytes: u64) {
        self.rolls.body_bytes = row_bytes;
    }

    /// See [`Converter::sizes`](crate::converter::Converter::sizes).
    pub fn converted_sizes(&self) -> impl Iterator<Item = (u64, u64)> {
        self.converter.sizes()
    }

    pub fn roll_all(&mut self) {
        let now = self.host.now();
        while let Some(key) = self.open.keys().next().cloned() {
            self.roll(&key, now);
        }
    }

    /// Says how many of these rows belong in the bucket's file, or why it can have none. Their block must follow.
    pub fn admit_rows(&mut self, bucket: &str, rows: usize, row_bytes: u64) -> Result<Result<usize, Reason>> {
        let now = self.host.now();
        self.roll_expired(now);
        loop {
            if let Some(file) = self.open.get_mut(bucket) {
                return Ok(Ok(self.rolls.admit_rows(file, rows, row_bytes)));
            }
            if let Err(reason) = self.begin_file(bucket, now)? {
                return Ok(Err(reason));
            }
        }
    }

    /// Writes the rows that were last admitted.
    pub fn write_block(&mut self, bucket: &str, block: &[u8], recorder: &mut dyn Recorder) -> Result<()> {
        let file = self.open.get_mut(bucket).ok_or_else(|| ErrorKind::Bug.retry("rows have no open file"))?;
        if file.would_overflow(block.len()) {
            self.folders.provide([&*file], &self.working.affixes, &*self.storage, recorder)?;
            file.make(&*self.storage)?;
        }
        file.write_block(block)?;
        self.note_write(bucket, self.host.now());
        self.limit_memory(block.len(), recorder)
    }
}
