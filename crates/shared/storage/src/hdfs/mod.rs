//! HDFS, without a JVM.
//!
//! `hadoop-native` logs in to a NameNode and carries calls, and `hdfs-native` reads files. Failing over between
//! NameNodes and [writing](write) are done here. The writer of `hdfs-native` can neither exclude a DataNode nor
//! abandon a block, does not sync the blocks that it ends, and gives every erasure code the parity of one.
//!
//! A cut copies the good part of a file and renames it over the file, which also works where a trailer must follow.

mod cluster;
mod connection;
mod defaults;
mod errors;
mod exclusions;
mod kms;
mod messages;
mod mounts;
mod name_nodes;
mod objects;
mod options;
mod output;
mod write;

use std::sync::Arc;
use std::time::{Duration, Instant};

use connection::Connection;
use errors::thrown;
pub(crate) use mounts::Mounts;
pub use options::{HdfsOptions, Keytab};
use output::HdfsFile;
use tailrace_core::{ErrorKind, Result};
use write::Redundancy;

use crate::{Objects, Output, Renamed, Storage, join, split};

const CONCURRENCY: usize = 64;
const COPY_BYTES: u64 = 1 << 20;
/// Lease recovery waits for a DataNode's heartbeat, and for another's if that one is dead.
const LEASE_WAIT: Duration = Duration::from_secs(120);

/// One HDFS name service, NameNode or ViewFS mount table.
pub struct Hdfs {
    connection: Arc<Connection>,
}

impl Hdfs {
    /// A client for an address such as `hdfs://nn1:8020`. It connects at its first call.
    pub fn open(address: &str, options: &HdfsOptions) -> Result<Self> {
        // Each open file holds a socket.
        tailrace_net::raise_file_limit();
        Ok(Self { connection: Arc::new(Connection::open(address, options)?) })
    }

    /// Closes a file under its writer, which can then add nothing. Until then its length means little.
    fn take_lease(&self, path: &str) -> Result<()> {
        let connection = &self.connection;
        let (start, mut pause) = (Instant::now(), Duration::from_millis(250));
        while !connection
            .call("recover the lease of", path, async |cluster, path| cluster.recover_lease(path).await)?
        {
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
        let reader = connection.reader(from)?;
        // The reader leaves out an unfinished block without a word.
        if (reader.file_length() as u64) < len {
            let why = format!("not all of {} can be read yet", connection.uri(from));
            return Err(ErrorKind::Server.retry(why));
        }
        let mut copy = self.create(to)?;
        for offset in (0..len).step_by(COPY_BYTES as usize) {
            copy.write(&connection.read(from, &reader, offset, COPY_BYTES.min(len - offset))?)?;
        }
        copy.write(trailer)?;
        copy.close()
    }
}

impl Storage for Hdfs {
    fn create_dir(&self, dir: &str) -> Result<()> {
        self.connection.call("make the folder", dir, async |cluster, dir| cluster.make_dirs(dir).await)
    }

    fn create(&self, path: &str) -> Result<Box<dyn Output>> {
        Ok(Box::new(HdfsFile::create(self.connection.clone(), path, Redundancy::OfFolder)?))
    }

    fn create_syncable(&self, path: &str) -> Result<Box<dyn Output>> {
        Ok(Box::new(HdfsFile::create(self.connection.clone(), path, Redundancy::Replicas)?))
    }

    fn list(&self, dir: &str) -> Result<Vec<String>> {
        if !self.exists(dir)? {
            return Ok(Vec::new());
        }
        self.connection.children(dir).map(|entry| Ok(entry?.0)).collect()
    }

    fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.len(path)?.is_some())
    }

    fn is_dir(&self, path: &str) -> Result<Option<bool>> {
        Ok(self.connection.status(path)?.map(|status| status.is_dir()))
    }

    fn read_at(&self, path: &str, offset: u64, len: usize) -> Result<Vec<u8>> {
        self.read(path, Some(offset..offset + len as u64)).map(Vec::from)
    }

    fn read_end(&self, path: &str, len: usize) -> Result<Vec<u8>> {
        let reader = self.connection.reader(path)?;
        let whole = reader.file_length() as u64;
        let len = whole.min(len as u64);
        if len == 0 {
            return Ok(Vec::new());
        }
        Ok(self.connection.read(path, &reader, whole - len, len)?.into())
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
            self.connection.call_with("replace", [path, &copy], async |cluster, path, copy| {
                cluster.rename(copy, path, true).await
            })?;
        }
        Ok(found)
    }

    fn rename(&self, from: &str, to: &str) -> Result<Renamed> {
        self.connection.call_with("rename", [from, to], async |cluster, from, to| {
            let Err(error) = cluster.rename(from.clone(), to, false).await else { return Ok(Renamed::Done) };
            // A missing source and a missing target folder give the same error, and a call that
            // was sent again after a failover may trip over its own success. So look.
            match thrown(&error) {
                Some(_) if cluster.status(from).await?.is_none() => Ok(Renamed::SourceMissing),
                Some("FileAlreadyExistsException") => Ok(Renamed::TargetExists),
                _ => Err(error),
            }
        })
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.connection.call("remove", path, async |cluster, path| cluster.delete(path).await)
    }

    /// The NameNode syncs its edit log before it answers.
    fn sync_dir(&self, _dir: &str) -> Result<()> {
        Ok(())
    }

    fn concurrency(&self) -> usize {
        CONCURRENCY
    }
}
