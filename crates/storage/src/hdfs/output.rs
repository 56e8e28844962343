//! Writing one HDFS file.
//!
//! `hsync` covers only the current block, which is enough: this client, unlike Java's, has the DataNodes
//! sync every block that it ends. For the same reason a close needs no `hsync` before it.

use std::sync::Arc;

use bytes::Bytes;
use hdfs_native::HdfsError;
use hdfs_native::file::FileWriter;
use tailrace_core::{Error, Result};

use super::Connection;
use crate::{Output, Synced};

/// The most bytes under one deadline.
const WRITE_BYTES_MAX: usize = 1 << 20;

pub(super) struct HdfsFile {
    writer: FileWriter,
    connection: Arc<Connection>,
    path: String,
    len: u64,
    synced_len: u64,
}

impl HdfsFile {
    pub fn new(connection: Arc<Connection>, path: &str, writer: FileWriter) -> Self {
        Self { writer, connection, path: path.to_owned(), len: 0, synced_len: 0 }
    }
}

impl Output for HdfsFile {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        for part in bytes.chunks(WRITE_BYTES_MAX) {
            self.connection.call(
                "write",
                &self.path,
                self.writer.write_bytes(Bytes::copy_from_slice(part)),
            )?;
            self.len += part.len() as u64;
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
