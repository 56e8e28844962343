//! A sorted map whose changes commit with a sink's checkpoints.
//!
//! Recent changes are in memory and in a [`Log`]. A checkpoint appends its changes to the log, and the
//! channel stores only the log's length and checksum. So its cost follows the changes, and one that
//! does not commit is undone by cutting the log back.
//!
//! When memory or the log is full, the committed changes move into [`Tables`] in one atomic step and
//! the next *generation* of the log begins. The tables never hold anything uncommitted, and they name
//! the last log that they took in, which settles a crash between that step and the next checkpoint.

mod log;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as MapEntry;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;

pub use fjall::Slice;
use serde::{Deserialize, Serialize};
use tailrace_core::settings::Settings;
use tailrace_core::{Context, Error, ErrorKind, Result};
use tailrace_disk::{Disk, create_dir_all};

use self::log::Log;
use self::tables::{Intake, Tables};

/// About what the map spends on an entry, besides long keys and values.
const ENTRY_BYTES: usize = 96;
/// A [`Slice`] holds this many bytes without an allocation.
const INLINE_BYTES: usize = 20;
const TABLES: &str = "tables";

/// Where a store keeps its files, and how much memory it may use.
#[derive(Clone)]
pub struct Options {
    pub disk: Arc<dyn Disk>,
    /// Half is for recent changes, and half for reading the tables.
    pub memory_bytes: usize,
}

impl Options {
    pub fn declare(settings: &mut Settings, disk: Arc<dyn Disk>) -> Self {
        let help = "About how much memory its state may use. The rest goes to disk, in the channel's folder.";
        Self { disk, memory_bytes: settings.key("memoryBytes", help).within(1 << 16..=1 << 40, 96 << 20) }
    }
}

/// What a checkpoint keeps of a store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    checkpoint: u64,
    generation: u64,
    log_bytes: u64,
    checksum: u64,
}

pub struct Store {
    options: Options,
    dir: PathBuf,
    log: Log,
    /// Made at the first spill.
    tables: Option<Tables>,
    /// Every change that the tables lack.
    recent: BTreeMap<Slice, Entry>,
    recent_bytes: usize,
    /// The keys changed since the last checkpoint.
    changed: Vec<Slice>,
    /// A generation whose log is needed until a checkpoint names its successor.
    superseded: Option<u64>,
}

struct Entry {
    /// `None` if it was removed.
    value: Option<Slice>,
    is_changed: bool,
}

impl Store {
    /// The store as it was at `committed`. Without that, an empty one.
    pub fn open(options: &Options, dir: PathBuf, committed: Option<Position>) -> Result<Self> {
        let (disk, position) = (&*options.disk, committed.unwrap_or_default());
        create_dir_all(disk, &dir).context(|| format!("cannot make {}", dir.display()))?;
        // The tables' library makes its files with the usual permissions, so the folder must keep others out.
        if let (Some(parent), Some(own_name)) = (dir.parent(), dir.file_name())
            && let Err(error) = disk.make_private(parent, &|name| own_name == name)
        {
            tracing::warn!("other users may be able to read the state in {}: {error}", dir.display());
        }
        let has_tables =
            disk.size(&dir.join(TABLES)).context(|| format!("cannot read {}", dir.display()))?.is_some();
        let mut store = Self {
            log: Log::new(options.disk.clone(), &dir, position.generation),
            options: options.clone(),
            dir,
            tables: None,
            recent: BTreeMap::new(),
            recent_bytes: 0,
            changed: Vec::new(),
            superseded: None,
        };
        if committed.is_none() && disk.list(&store.dir).is_ok_and(|names| !names.is_empty()) {
            tracing::warn!(
                "no committed checkpoint names the files in {}, so it starts empty",
                store.dir.display()
            );
        }
        let mut taken_in = None;
        if has_tables && position.generation > 0 {
            taken_in = store.tables.insert(store.open_tables()?).last_intake()?;
        }
        if taken_in == Some(Intake { generation: position.generation, checksum: position.checksum }) {
            store.start_generation();
        } else if taken_in.map(|intake| intake.generation) != position.generation.checked_sub(1) {
            return Err(store.missing(&position, "its tables are missing or from another time"));
        } else if !store.replay(&position)? {
            return Err(store.missing(&position, "its log of changes is missing or damaged"));
        } else if has_tables && position.generation == 0 {
            // The first log has everything, and the first spill may have been cut short.
            let tables = store.dir.join(TABLES);
            std::fs::remove_dir_all(&tables).context(|| format!("cannot remove {}", tables.display()))?;
        }
        store.log.remove_all_but(position.generation)?;
        Ok(store)
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        match (self.recent.get(key), &self.tables) {
            (Some(entry), _) => Ok(entry.value.clone()),
            (None, Some(tables)) => tables.get(key),
            (None, None) => Ok(None),
        }
    }

    /// Sets a key, which is never empty, or with `None` removes it.
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        let key = Slice::from(key);
        if self.remember(key.clone(), Entry { value: value.map(Slice::from), is_changed: true }) {
            self.changed.push(key);
        }
    }

    /// Looks at about `limit` entries after the key `after`, in order. Returns those that exist, and
    /// the key to go on from unless that was the end.
    pub fn page(&self, after: &[u8], limit: usize) -> Result<Page> {
        let stored = self.tables.as_ref().map_or(Ok(Vec::new()), |tables| tables.page(after, limit))?;
        let recent = self.recent.range::<[u8], _>((Bound::Excluded(after), Bound::Unbounded)).take(limit);
        let recent: Vec<_> = recent.map(|(key, entry)| (key.clone(), entry.value.clone())).collect();
        // Beyond the end of a full list, what the other list holds may be out of date or incomplete.
        let ends = [stored.get(limit - 1).map(|(key, _)| key), recent.get(limit - 1).map(|(key, _)| key)];
        let next = ends.into_iter().flatten().min().cloned();
        let mut merged: BTreeMap<_, _> = stored.into_iter().map(|(key, value)| (key, Some(value))).collect();
        merged.extend(recent);
        let entries = merged.into_iter().filter(|(key, _)| next.as_ref().is_none_or(|next| key <= next));
        Ok(Page { entries: entries.filter_map(|(key, value)| Some((key, value?))).collect(), next })
    }

    /// Whether it waits for a checkpoint in order to free memory.
    pub fn is_full(&self) -> bool {
        self.recent_bytes.max(self.log.len as usize) >= self.options.memory_bytes / 2
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Makes the changes durable, and returns what the checkpoint must keep for them to count.
    pub fn prepare(&mut self, checkpoint: u64) -> Result<Position> {
        for key in std::mem::take(&mut self.changed) {
            if let Some(entry) = self.recent.get_mut(&key) {
                entry.is_changed = false;
                self.log.append(&key, entry.value.as_deref())?;
            }
        }
        let (log_bytes, checksum) = self.log.sync()?;
        Ok(Position { checkpoint, generation: self.log.generation, log_bytes, checksum })
    }

    /// Follows a [`prepare`](Self::prepare) whose checkpoint has committed.
    pub fn commit(&mut self) -> Result<()> {
        if self.superseded.take().is_some() {
            self.log.remove_all_but(self.log.generation)?;
        }
        if self.is_full() {
            let tables = self.tables.take().map_or_else(|| self.open_tables(), Ok)?;
            let changes = std::mem::take(&mut self.recent).into_iter().map(|(key, entry)| (key, entry.value));
            let intake = Intake { generation: self.log.generation, checksum: self.log.checksum() };
            self.tables.insert(tables).take_in(intake, changes)?;
            self.start_generation();
        }
        Ok(())
    }

    fn start_generation(&mut self) {
        let generation = *self.superseded.insert(self.log.generation);
        self.log = Log::new(self.options.disk.clone(), &self.dir, generation + 1);
        self.recent_bytes = 0;
    }

    /// Reads the committed part of the log into memory, and returns whether it was whole.
    fn replay(&mut self, position: &Position) -> Result<bool> {
        let Some(bytes) = self.log.resume(position.log_bytes, position.checksum)? else { return Ok(false) };
        for (key, value) in log::changes(&bytes) {
            self.remember(key.into(), Entry { value: value.map(Slice::from), is_changed: false });
        }
        Ok(true)
    }

    /// Returns whether the key had not changed since the last checkpoint.
    fn remember(&mut self, key: Slice, entry: Entry) -> bool {
        let heap = |slice: &Slice| if slice.len() > INLINE_BYTES { slice.len() + 24 } else { 0 };
        self.recent_bytes += entry.value.as_ref().map_or(0, heap);
        match self.recent.entry(key) {
            MapEntry::Occupied(mut place) => {
                let old = place.insert(entry);
                self.recent_bytes -= old.value.as_ref().map_or(0, heap);
                !old.is_changed
            }
            MapEntry::Vacant(place) => {
                self.recent_bytes += ENTRY_BYTES + heap(place.key());
                place.insert(entry);
                true
            }
        }
    }

    fn open_tables(&self) -> Result<Tables> {
        Tables::open(self.dir.join(TABLES), self.options.memory_bytes as u64 / 2)
    }

    fn missing(&self, position: &Position, what: &str) -> Error {
        ErrorKind::Damage.fatal(format!(
            "{} should hold what it remembered at checkpoint {}, but {what}; restore that folder, or give the \
             interceptor a new name to go on without it",
            self.dir.display(),
            position.checkpoint
        ))
    }
}

/// What [`Store::page`] found.
pub struct Page {
    pub entries: Vec<(Slice, Slice)>,
    pub next: Option<Slice>,
}
