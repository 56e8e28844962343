//! Writing one HDFS file, through blocking calls.

use std::sync::Arc;

use tailrace_core::{ErrorKind, Result};

use super::connection::Connection;
use super::write::{Redundancy, Writer};
use crate::{Output, Synced};

pub(super) struct HdfsFile {
    writer: Writer,
    connection: Arc<Connection>,
    path: String,
    len: u64,
    synced_len: u64,
}

impl HdfsFile {
    pub fn create(connection: Arc<Connection>, path: &str, redundancy: Redundancy) -> Result<Self> {
        let writer = connection
            .call("create", path, async |cluster, path| Writer::create(cluster, path, redundancy).await)?;
        Ok(Self { writer, connection, path: path.to_owned(), len: 0, synced_len: 0 })
    }
}

impl Output for HdfsFile {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.connection.wait("write", &self.path, self.writer.write(bytes))?;
        self.len += bytes.len() as u64;
        Ok(())
    }

    /// Readers that go by a file's length see only what the NameNode was told of, which takes a sync.
    fn flush(&mut self) -> Result<()> {
        self.sync().map(drop)
    }

    fn sync(&mut self) -> Result<Synced> {
        if self.synced_len == self.len {
            return Ok(Synced::Done);
        }
        let synced = self.connection.wait("sync", &self.path, self.writer.sync())?;
        if synced == Synced::Done {
            self.synced_len = self.len;
        }
        Ok(synced)
    }

    fn moved(&mut self, path: &str) {
        path.clone_into(&mut self.path);
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.connection.wait("close", &self.path, self.writer.close())?;
        // A writer that has lost its lease may close without an error.
        match self.connection.status(&self.path)? {
            Some(status) if status.len == self.len => Ok(()),
            _ => Err(ErrorKind::Conflict.retry(format!(
                "{} does not hold the {} bytes that were written; something else moved or closed it",
                self.connection.uri(&self.path),
                self.len
            ))),
        }
    }
}
