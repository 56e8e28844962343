//! Writing one HDFS file.
//!
//! `hsync` covers only the current block, which is enough: this client, unlike Java's, has the DataNodes
//! sync every block that it ends. For the same reason a close needs no `hsync` before it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hdfs_native::HdfsError;
use hdfs_native::file::FileWriter;
use tailrace_core::{ErrorKind, Result};

use super::connection::{Connection, is_out_of_room};
use crate::{Output, Synced};

/// The most bytes under one deadline.
const WRITE_BYTES_MAX: usize = 1 << 20;
/// How long a file waits for room while no other closes. Freed room shows with a DataNode's next heartbeat,
/// which by default comes every 3 s.
const ROOM_WAIT: Duration = Duration::from_secs(10);
const ROOM_PAUSE: Duration = Duration::from_millis(500);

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

    /// Writes the first byte, which gets the file its first block.
    ///
    /// The NameNode sets aside a whole block for each open file, however small. So a cluster with room for
    /// the data may have none for all the files of a checkpoint at once, and they must take turns. Only this
    /// write can be repeated: after a later refusal the client has forgotten the block before.
    fn begin(&mut self, byte: u8) -> Result<()> {
        let (connection, start) = (&self.connection, Instant::now());
        loop {
            let may_wait = connection.last_close.lock().max(start).elapsed() < ROOM_WAIT;
            let write = async {
                match self.writer.write_bytes(Bytes::copy_from_slice(&[byte])).await {
                    Err(error) if may_wait && is_out_of_room(&error) => Ok(false),
                    outcome => outcome.map(|_| true),
                }
            };
            if connection.call("write", &self.path, write)? {
                self.len = 1;
                return Ok(());
            }
            std::thread::sleep(ROOM_PAUSE);
        }
    }
}

impl Output for HdfsFile {
    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        if let (0, [first, rest @ ..]) = (self.len, bytes) {
            self.begin(*first)?;
            bytes = rest;
        }
        for part in bytes.chunks(WRITE_BYTES_MAX) {
            let write = self.writer.write_bytes(Bytes::copy_from_slice(part));
            self.connection.call("write", &self.path, write)?;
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
        *self.connection.last_close.lock() = Instant::now();
        // A writer that has lost its lease may close without an error.
        match self.connection.status(&self.path)? {
            Some(status) if status.length as u64 == self.len => Ok(()),
            _ => Err(ErrorKind::Conflict.retry(format!(
                "{} does not hold the {} bytes that were written; something else moved or closed it",
                self.connection.uri(&self.path),
                self.len
            ))),
        }
    }
}
