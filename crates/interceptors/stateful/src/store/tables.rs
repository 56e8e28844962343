//! The part of a store that has left memory: an LSM tree that is only ever loaded in bulk.
//!
//! Each load is one sorted table, which appears wholly or not at all and is synced when the call
//! returns. The tree's own journal and memory table stay empty.

use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use fjall::config::{PartitioningPolicy, PinningPolicy};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode, Slice};
use tailrace_core::{Context, Error, ErrorKind, Result};
use tailrace_disk::{Disk, OsDisk};

/// Holds the last [`Intake`], as two numbers of eight bytes with the lowest first. Every other key starts with [`ENTRY`].
const GENERATION: &[u8] = b"g";
const ENTRY: u8 = b'e';
const OPEN_FILES: usize = 64;

/// Names a log that the tables took in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Intake {
    pub generation: u64,
    pub checksum: u64,
}

pub struct Tables {
    dir: PathBuf,
    entries: Keyspace,
    /// Runs the compaction thread, and holds the folder's lock.
    database: Database,
}

impl Tables {
    pub fn open(dir: PathBuf, cache_bytes: u64) -> Result<Self> {
        // Filters and indexes go through the cache in small pieces, so that memory does not grow with the keys.
        let options = || {
            KeyspaceCreateOptions::default()
                .filter_block_pinning_policy(PinningPolicy::all(false))
                .index_block_pinning_policy(PinningPolicy::all(false))
                .filter_block_partitioning_policy(PartitioningPolicy::all(true))
                .index_block_partitioning_policy(PartitioningPolicy::all(true))
        };
        let builder = Database::builder(&dir).cache_size(cache_bytes).worker_threads(1);
        let opened = builder.max_cached_files(Some(OPEN_FILES)).open();
        let opened = opened.and_then(|database| Ok((database.keyspace("entries", options)?, database)));
        let (entries, database) = opened.map_err(|cause| explain(&dir, &cause))?;
        // The library does not sync the name of a tree that it makes. Nor does it sync the last load
        // again, which a killed process may have left in the page cache.
        for folder in entries.path().ancestors().take(2).chain(dir.parent()) {
            OsDisk.sync_dir(folder).context(|| format!("cannot sync {}", folder.display()))?;
        }
        Ok(Self { dir, entries, database })
    }

    /// The last log that was taken in.
    pub fn last_intake(&self) -> Result<Option<Intake>> {
        let stored = self.entries.get(GENERATION).map_err(|cause| explain(&self.dir, &cause))?;
        Ok(stored.and_then(|bytes| {
            let [generation, checksum] =
                [*bytes.first_chunk()?, *bytes.last_chunk()?].map(u64::from_le_bytes);
            Some(Intake { generation, checksum })
        }))
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        self.entries.get(stored_key(key)).map_err(|cause| explain(&self.dir, &cause))
    }

    /// The first `limit` entries after the key `after`.
    pub fn page(&self, after: &[u8], limit: usize) -> Result<Vec<(Slice, Slice)>> {
        let range =
            self.entries.range((Bound::Excluded(stored_key(after)), Bound::Excluded(vec![ENTRY + 1])));
        let entries =
            range.take(limit).map(|entry| entry.into_inner().map(|(key, value)| (key[1..].into(), value)));
        entries.collect::<fjall::Result<_>>().map_err(|cause| explain(&self.dir, &cause))
    }

    /// Adds a generation's changes, which come in order of their keys.
    pub fn take_in(
        &self,
        intake: Intake,
        changes: impl Iterator<Item = (Slice, Option<Slice>)>,
    ) -> Result<()> {
        let load = || {
            // A failed compaction ends the library's thread, and a load would not say so. The error
            // leads to a new start, with a new thread.
            self.database.persist(PersistMode::Buffer)?;
            let mut table = self.entries.start_ingestion()?;
            for (key, value) in changes {
                let key = stored_key(&key);
                match value {
                    Some(value) => table.write(key, value)?,
                    // Most keys that come and go never reach the tables, and should leave nothing in them.
                    None if self.entries.contains_key(&key)? => table.write_tombstone(key)?,
                    None => {}
                }
            }
            let numbers = [intake.generation, intake.checksum].map(u64::to_le_bytes);
            table.write(GENERATION, numbers.as_flattened())?;
            table.finish()
        };
        load().map_err(|cause| explain(&self.dir, &cause))
    }
}

fn stored_key(key: &[u8]) -> Vec<u8> {
    [&[ENTRY], key].concat()
}

fn explain(dir: &Path, cause: &fjall::Error) -> Error {
    use io::ErrorKind::{AlreadyExists, InvalidData, InvalidInput, NotFound, UnexpectedEof};
    /// How a missing or shortened file shows. Waiting would not mend it.
    const DAMAGE: [io::ErrorKind; 5] = [NotFound, AlreadyExists, UnexpectedEof, InvalidData, InvalidInput];
    let dir = dir.display();
    match cause {
        fjall::Error::Io(cause) | fjall::Error::Storage(fjall::LsmError::Io(cause))
            if !DAMAGE.contains(&cause.kind()) =>
        {
            ErrorKind::from(cause.kind()).retry(format!("cannot use the tables in {dir}: {cause}"))
        }
        fjall::Error::Locked => ErrorKind::FolderInUse.retry(format!("the tables in {dir} are in use by another process")),
        fjall::Error::Poisoned => ErrorKind::Other.retry(format!("a write to the tables in {dir} has failed")),
        _ => ErrorKind::Damage.fatal(format!(
            "the tables in {dir} are damaged, or from a later release ({cause}); restore that folder, or give \
             the interceptor a new name to go on without it"
        )),
    }
}
