//! HDFS, without a JVM.
//!
//! Three facts about the client shape this module. It cannot truncate, so a cut copies the good part
//! and renames it over the file. Most closes sleep for half a second, so concurrency is high. And it
//! can wait for ever, so every call has our own deadline.

mod connection;
mod defaults;
mod objects;
mod output;

use std::sync::Arc;
use std::time::{Duration, Instant};

use connection::Connection;
pub use connection::{HdfsOptions, Keytab};
use defaults::Defaults;
use hdfs_native::HdfsError;
use output::HdfsFile;
use tailrace_core::{ErrorKind, Result};

use crate::{Objects, Output, Renamed, Storage, join, split};

const CONCURRENCY: usize = 64;
const COPY_BYTES: u64 = 1 << 20;
/// Lease recovery waits for a DataNode's heartbeat, and for another's if that one is dead.
const LEASE_WAIT: Duration = Duration::from_secs(120);

/// One HDFS name service, NameNode or ViewFS mount table.
pub struct Hdfs {
    connection: Arc<Connection>,
    defaults: Defaults,
}

impl Hdfs {
    /// A client for an address such as `hdfs://nn1:8020`. It connects at its first call.
    pub fn open(address: &str, options: &HdfsOptions) -> Result<Self> {
        // Each open file holds a socket.
        tailrace_net::raise_file_limit();
        let defaults = Defaults::new(&options.hadoop)?;
        Ok(Self { defaults, connection: Arc::new(Connection::open(address, options)?) })
    }

    /// Closes a file under its writer, which can then add nothing. Until then its length means little.
    fn take_lease(&self, path: &str) -> Result<()> {
        let connection = &self.connection;
        let (start, mut pause) = (Instant::now(), Duration::from_millis(250));
        while !connection.call("recover the lease of", path, connection.client.recover_lease(path))? {
            if start.elapsed() > LEASE_WAIT {
                return Err(ErrorKind::TimedOut.retry(format!(
                    "the NameNode has not closed {} after {} s; check that its DataNodes are up",
                    connection.uri(path),
                    LEASE_WAIT.as_secs()
                )));
            }
            // Older NameNodes start the recovery afresh at every call, so the pauses must grow.
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_secs(8));
        }
        Ok(())
    }

    fn copy(&self, from: &str, len: u64, trailer: &[u8], to: &str) -> Result<()> {
        let connection = &self.connection;
        let reader = connection.call("open", from, connection.client.read(from))?;
        // The reader leaves out an unfinished block without a word.
        if (reader.file_length() as u64) < len {
            let why = format!("not all of {} can be read yet", connection.uri(from));
            return Err(ErrorKind::Server.retry(why));
        }
        let mut copy = self.create(to)?;
        for offset in (0..len).step_by(COPY_BYTES as usize) {
            let read = reader.read_range(offset as usize, COPY_BYTES.min(len - offset) as usize);
            copy.write(&connection.call("read", from, read)?)?;
        }
        copy.write(trailer)?;
        copy.close()
    }
}

impl Storage for Hdfs {
    fn create_dir(&self, dir: &str) -> Result<()> {
        let mkdirs = self.connection.client.mkdirs(dir, self.defaults.dir_mode, true);
        self.connection.call("make the folder", dir, mkdirs)
    }

    fn create(&self, path: &str) -> Result<Box<dyn Output>> {
        let create = self.connection.client.create(path, &self.defaults.file);
        let writer = self.connection.call("create", path, create)?;
        Ok(Box::new(HdfsFile::new(self.connection.clone(), path, writer)))
    }

    fn list(&self, dir: &str) -> Result<Vec<String>> {
        if !self.exists(dir)? {
            return Ok(Vec::new());
        }
        self.connection.children(dir).map(|entry| Ok(split(&entry?.path).1.to_owned())).collect()
    }

    fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.len(path)?.is_some())
    }

    fn is_dir(&self, path: &str) -> Result<Option<bool>> {
        Ok(self.connection.status(path)?.map(|status| status.isdir))
    }

    fn read_end(&self, path: &str, len: usize) -> Result<Vec<u8>> {
        let connection = &self.connection;
        let reader = connection.call("open", path, connection.client.read(path))?;
        let len = len.min(reader.file_length());
        if len == 0 {
            return Ok(Vec::new());
        }
        Ok(connection.call("read", path, reader.read_range(reader.file_length() - len, len))?.into())
    }

    fn cut(&self, path: &str, len: u64, trailer: &[u8]) -> Result<Option<u64>> {
        let (dir, name) = split(path);
        // Named after the file, so that the next attempt finds what this one leaves.
        let copy = join(dir, &format!(".{name}.cut"));
        self.remove(&copy)?;
        if !self.exists(path)? {
            return Ok(None);
        }
        self.take_lease(path)?;
        let found = self.len(path)?;
        if found > Some(len) || (found == Some(len) && !trailer.is_empty()) {
            self.copy(path, len, trailer, &copy)?;
            self.connection.call("replace", path, self.connection.client.rename(&copy, path, true))?;
        }
        Ok(found)
    }

    fn rename(&self, from: &str, to: &str) -> Result<Renamed> {
        let client = &self.connection.client;
        self.connection.call("rename", from, async {
            match client.rename(from, to, false).await {
                Ok(()) => Ok(Renamed::Done),
                // A missing source and a missing target folder give the same error, and a call that
                // was sent again after a failover may trip over its own success. So look.
                Err(error @ (HdfsError::RPCError(..) | HdfsError::AlreadyExists(_))) => {
                    match (client.get_file_info(from).await, error) {
                        (Err(HdfsError::FileNotFound(_)), _) => Ok(Renamed::SourceMissing),
                        (Ok(_), HdfsError::AlreadyExists(_)) => Ok(Renamed::TargetExists),
                        (_, error) => Err(error),
                    }
                }
                Err(error) => Err(error),
            }
        })
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.connection.call("remove", path, self.connection.client.delete(path, false)).map(drop)
    }

    /// The NameNode syncs its edit log before it answers.
    fn sync_dir(&self, _dir: &str) -> Result<()> {
        Ok(())
    }

    fn concurrency(&self) -> usize {
        CONCURRENCY
    }
}
