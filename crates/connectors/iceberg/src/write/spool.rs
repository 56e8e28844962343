//! A file that exists only once it has to.

use std::io::{self, Write};

use tailrace_core::{Context, Result};
use tailrace_iceberg_catalog::{Files, NewFile};

use super::budget::{Budget, Share};

/// The size of a write to storage.
const WRITE_BYTES: usize = 1 << 20;

/// Keeps a file's bytes in memory until they are many and a descriptor is free, or the file ends. So a
/// thousand partitions do not hold a thousand descriptors or uploads.
pub(super) struct Spool {
    pub path: String,
    files: Files,
    budget: Budget,
    buffer: Vec<u8>,
    buffered: Share,
    file: Option<NewFile>,
    descriptor: Option<Share>,
}

impl Spool {
    pub fn new(path: String, files: Files, budget: Budget) -> Self {
        let buffered = budget.encoded.take(0);
        Self { path, files, budget, buffer: Vec::new(), buffered, file: None, descriptor: None }
    }

    /// Makes the file durable, and returns its size.
    pub fn finish(&mut self) -> Result<u64> {
        self.write_out()?.finish()
    }

    fn write_out(&mut self) -> Result<NewFile> {
        let mut file = self.file.take().map_or_else(|| self.files.create(&self.path), Ok)?;
        file.write_all(&self.buffer).context(|| format!("cannot write {}", self.path))?;
        self.buffer.clear();
        self.buffer.shrink_to(2 * WRITE_BYTES);
        Ok(file)
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= WRITE_BYTES {
            self.descriptor = self.descriptor.take().or_else(|| self.budget.open_files.try_take(1));
            if self.descriptor.is_some() {
                self.file = Some(self.write_out().map_err(io::Error::other)?);
            }
        }
        self.buffered.resize(self.buffer.capacity());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
