//! Writing one HDFS file.

use std::sync::Arc;

use bytes::Bytes;
use hdfs_native::HdfsError;
use hdfs_native::file::FileWriter;
use tailrace_core::{Error, Result};

use super::Connection;
use crate::{Output, Synced};

/// Hadoop's smallest block by default. A shorter file need not ask for its block size.
const BLOCK_BYTES_MIN: u64 = 1 << 20;
/// The most bytes under one deadline.
const WRITE_BYTES_MAX: u64 = 1 << 20;

pub(super) struct HdfsFile {
    writer: FileWriter,
    connection: Arc<Connection>,
    path: String,
    len: u64,
    synced_len: u64,
    block_bytes: Option<u64>,
}

impl HdfsFile {
    pub fn new(connection: Arc<Connection>, path: &str, writer: FileWriter) -> Self {
        Self { writer, connection, path: path.to_owned(), len: 0, synced_len: 0, block_bytes: None }
    }

    fn block_bytes(&mut self) -> Result<u64> {
        if self.block_bytes.is_none() && self.len >= BLOCK_BYTES_MIN {
            self.block_bytes = self.connection.status(&self.path)?.and_then(|status| status.blocksize);
        }
        Ok(self.block_bytes.unwrap_or_default().max(BLOCK_BYTES_MIN))
    }
}

impl Output for HdfsFile {
    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let block_bytes = self.block_bytes()?;
            let used = self.len % block_bytes;
            // `hsync` covers only the current block, so a full one is synced before the next begins.
            if used == 0 {
                self.sync()?;
            }
            let (now, later) =
                bytes.split_at(bytes.len().min((block_bytes - used).min(WRITE_BYTES_MAX) as usize));
            self.connection.call(
                "write",
                &self.path,
                self.writer.write_bytes(Bytes::copy_from_slice(now)),
            )?;
            self.len += now.len() as u64;
            bytes = later;
        }
        Ok(())
    }

    /// The client has no `hflush`.
    fn flush(&mut self) -> Result<()> {
        self.sync().map(drop)
    }

    fn sync(&mut self) -> Result<Synced> {
        if self.synced_len == self.len {
            return Ok(Synced::Done);
        }
        let synced = self.connection.call("sync", &self.path, async {
            match self.writer.hsync().await {
                // Only an erasure-coded file refuses in this way.
                Err(HdfsError::OperationFailed(_)) => Ok(Synced::OnlyByClosing),
                outcome => outcome.map(|()| Synced::Done),
            }
        })?;
        if synced == Synced::Done {
            self.synced_len = self.len;
        }
        Ok(synced)
    }

    fn moved(&mut self, path: &str) {
        path.clone_into(&mut self.path);
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.connection.call("close", &self.path, self.writer.close())?;
        // A writer that has lost its lease may close without an error.
        match self.connection.status(&self.path)? {
            Some(status) if status.length as u64 == self.len => Ok(()),
            _ => Err(Error::retry(format!(
                "{} does not hold the {} bytes that were written; something else moved or closed it",
                self.connection.uri(&self.path),
                self.len
            ))),
        }
    }
}
